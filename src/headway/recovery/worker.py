"""The lead's job: make the server's own deliveries, keep recoveries to their limits, and look for awaited inputs."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any, TypeVar

import sqlalchemy as sa

from headway.config import Task
from headway.config.checks import Check
from headway.model.events import Instant
from headway.outcomes.checks.run import attempt
from headway.outcomes.context import CheckContext
from headway.outcomes.matching import allows_commands, folder_for
from headway.recovery import dispatch, proposals, repository, routing, transports
from headway.recovery.model import Recovery, Refused, Via
from headway.recovery.proposals import Candidate, Inputs, Key
from headway.server import clock
from headway.server.evaluator import Evaluator
from headway.server.monitor import Monitor
from headway.storage import event_log
from headway.storage.database import StoreUnavailable

LOOK_EVERY_S = 1.0
# After an absence, the spool and the logs may yet show that a run has moved on.
SENDS_AGAIN_AFTER_S = 5.0
# A run's first file can be older than the arrival of its start.
START_IS_HEARD_WITHIN_S = 5.0
SENT_BY_THE_SERVER: tuple[Via, ...] = ("command", "webhook", "openclaw")

Result = TypeVar("Result")
Looks = dict[tuple[str, str, str], tuple[Check, CheckContext]]


async def run_recoveries(monitor: Monitor) -> None:
    desk = monitor.desk
    under_way: dict[object, asyncio.Task[None]] = {}

    def start(name: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in under_way:
            under_way[name] = asyncio.create_task(work())

    try:
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            for name in [name for name, task in under_way.items() if task.done()]:
                with suppress(StoreUnavailable):
                    under_way.pop(name).result()
            due, ready, asked = await monitor.query(_work, clock.now())
            if due:
                await monitor.at_desk(_at_present, dispatch.look_at_what_is_due, desk, due)
            for id in ready if clock.now() >= desk.recoveries.watching_since + SENDS_AGAIN_AFTER_S else ():
                start(id, partial(_deliver, monitor, id))
            for key in asked:
                start(key, partial(_inquire, monitor, key))
    finally:
        for task in under_way.values():
            task.cancel()


def _work(connection: sa.Connection, now: Instant) -> tuple[list[Recovery], list[int], list[Key]]:
    ready = list(repository.ready(connection, SENT_BY_THE_SERVER))
    return repository.due(connection, now), ready, proposals.inquiries(connection)


def _at_present(work: Callable[..., Result], *arguments: object) -> Result:
    """The time is read on the desk's thread, after whatever was queued ahead."""
    return work(*arguments, clock.now())


async def _aside(work: Callable[[], Result]) -> Result:
    """On a thread that holds up neither other work nor the server's exit."""
    done: Future[Result] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    Thread(target=run, name="headway-recovery", daemon=True).start()
    return await asyncio.wrap_future(done)


def _begin(desk: Evaluator, id: int, now: Instant) -> tuple[Recovery, Task | None] | None:
    config = desk.recoveries.config()
    with desk.database.transaction() as connection:
        recovery = repository.get_recovery(connection, id)
    run = desk.current(*recovery.key, now) if recovery else None
    # The command that is run must be the one that was compared with the approval.
    if run is None or desk.recoveries.config() is not config:
        return None
    begun = dispatch.begin(desk, id, now)
    return (begun, routing.task_of(config, run)) if begun else None


async def _deliver(monitor: Monitor, id: int) -> None:
    if not (begun := await monitor.at_desk(_at_present, _begin, monitor.desk, id)):
        return
    result, note = await _aside(partial(transports.deliver, *begun))
    while True:
        try:
            await monitor.at_desk(_at_present, dispatch.finish, monitor.desk, id, result, note)
        except StoreUnavailable:
            await asyncio.sleep(LOOK_EVERY_S)
            continue
        except Refused:
            pass  # It took so long that the doubt is on record.
        return


async def _inquire(monitor: Monitor, key: Key) -> None:
    looks = await monitor.at_desk(_at_present, inputs_to_look_for, monitor.desk, monitor.folders, key)
    findings = await asyncio.gather(*(_aside(partial(attempt, *look)) for look in looks.values()))
    found = {wait: finding.result == "passed" for wait, finding in zip(looks, findings, strict=True)}
    await monitor.at_desk(_at_present, propose_knowing, monitor.desk, key, found)


def inputs_to_look_for(desk: Evaluator, folders: Mapping[Key, str], key: Key, now: Instant) -> Looks:
    with desk.database.transaction() as connection:
        named = event_log.named(connection, [key[0]])
    judges = (outcome.judge for outcome in desk.judge(named, now, only_if_due=False))
    cycle = next((Candidate(judge, judge.runs[key]) for judge in judges if key in judge.runs), None)
    if cycle is None or cycle.run.verdict.reason != "stale_cycle":
        return {}
    began_at, looks = min(run.summary.began_at for run in cycle.members) - START_IS_HEARD_WITHIN_S, {}
    for each in proposals.edges_of(cycle):
        run, task, started = each.run, routing.task_of(desk.recoveries.config(), each.run), each.run.summary.started
        if task and started and each.edge and (check := task.recovery.inputs.get(each.edge.wait.event.reason or "")):
            folder = folder_for(task, folders.get(run.key))
            site = CheckContext(folder=folder, began_at=began_at, allows_commands=allows_commands(task, started))
            looks[(*run.key, each.edge.wait.event.wait)] = check, site
    return looks


def propose_knowing(desk: Evaluator, key: Key, found: Inputs, now: Instant) -> None:
    desk.recoveries.inputs[key] = found
    try:
        desk.current(*key, now)
    finally:
        desk.recoveries.inputs.clear()
    with desk.database.transaction() as connection:
        proposals.drop_inquiry(connection, key)
