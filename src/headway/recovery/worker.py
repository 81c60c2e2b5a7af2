"""The leader's job: make the server's own deliveries, keep recoveries to their limits, and check awaited inputs."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from headway.model.events import Instant, RunKey
from headway.outcomes.checks.run import attempt
from headway.recovery import repository, transports
from headway.recovery.dispatch import Dispatcher, InputChecks
from headway.recovery.model import Recovery, Refused, Via
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.threads import Confined, on_own_thread
from headway.storage.database import StoreUnavailable

POLL_S = 1.0
SENT_BY_THE_SERVER: tuple[Via, ...] = ("command", "webhook", "openclaw")


async def run_recoveries(monitor: Monitor, dispatcher: Confined[Dispatcher]) -> None:
    running: dict[object, asyncio.Task[None]] = {}

    def start(name: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in running:
            running[name] = asyncio.create_task(work())

    try:
        while True:
            await asyncio.sleep(POLL_S)
            for name in [name for name, task in running.items() if task.done()]:
                with suppress(StoreUnavailable):
                    running.pop(name).result()
            due, ready = await monitor.query(_due_and_ready, clock.now())
            if due:
                await dispatcher.call(partial(_apply_deadlines, due))
            for id in ready if await dispatcher.call(Dispatcher.may_deliver) else ():
                start(id, partial(_deliver, dispatcher, id))
            for key, checks in (await dispatcher.call(Dispatcher.input_checks)).items():
                start(key, partial(_check_inputs, dispatcher, key, checks))
    finally:
        for task in running.values():
            task.cancel()


def _due_and_ready(connection: sa.Connection, now: Instant) -> tuple[list[Recovery], list[int]]:
    return repository.due(connection, now), list(repository.ready(connection, SENT_BY_THE_SERVER))


def _apply_deadlines(due: list[Recovery], dispatcher: Dispatcher, now: Instant) -> None:
    dispatcher.apply_deadlines(due, now)


async def _deliver(dispatcher: Confined[Dispatcher], id: int) -> None:
    if not (begun := await dispatcher.call(lambda each, now: each.begin(id, now))):
        return
    result, note = await on_own_thread(partial(transports.deliver, *begun))
    while True:
        try:
            await dispatcher.call(lambda each, now: each.finish(id, result, note, now))
        except StoreUnavailable:
            await asyncio.sleep(POLL_S)
            continue
        except Refused:
            pass  # It took so long that its result is already recorded as unknown.
        return


async def _check_inputs(dispatcher: Confined[Dispatcher], key: RunKey, checks: InputChecks) -> None:
    reports = await asyncio.gather(*(on_own_thread(partial(attempt, *each)) for each in checks.values()))
    inputs = {wait: report.result == "passed" for wait, report in zip(checks, reports, strict=True)}
    await dispatcher.call(lambda each, now: each.propose_release(key, inputs, now))
