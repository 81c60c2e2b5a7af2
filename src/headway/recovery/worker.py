"""Approve, hand out and deliver recoveries: the `Dispatcher` on the writer's thread, and the leader's job around it.

A step that depends on a run's state evaluates its operation first. That lets the reconciler supersede a recovery whose
run has moved on, before anything is approved or delivered.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from headway.config import Task
from headway.config.checks import Check, is_manual
from headway.engine.run import RunState
from headway.incidents.grouping import Incidents
from headway.model.events import CONTRACT, Instant, RunKey
from headway.model.time import as_datetime
from headway.outcomes.binder import FOLDER_KNOWN_WITHIN_S
from headway.outcomes.checks.run import attempt
from headway.outcomes.context import CheckContext
from headway.outcomes.matching import allows_commands, folder_for, matches_by_folder
from headway.recovery import repository, routing, transports
from headway.recovery.model import Baseline, DeliveryStatus, InboxVia, Recovery, Refused
from headway.recovery.reconciler import Candidate, InputsFound, Reconciler, WaitKey
from headway.recovery.routing import Router
from headway.server.evaluator import RETRY_AFTER_S
from headway.server.pipeline import Pipeline
from headway.server.threads import Confined, on_own_thread
from headway.storage import event_log, replicas
from headway.storage.concurrency import locks
from headway.storage.database import StoreUnavailable, retried
from headway.storage.queries import Filter, find_runs

POLL_S = 1.0
START_ARRIVES_WITHIN_S = 5.0  # A run can write a file before its start event arrives.
DELIVERS_AFTER_DOWNTIME_S = 5.0
MAX_DEADLOCKED_RUNS = 1000

InputChecks = dict[WaitKey, tuple[Check, CheckContext]]


class NoSuchRecovery(Refused):
    pass


class Dispatcher:
    def __init__(self, pipeline: Pipeline, reconciler: Reconciler, incidents: Incidents) -> None:
        self._pipeline, self._evaluator, self._database = pipeline, pipeline.evaluator, pipeline.database
        self._reconciler, self._incidents = reconciler, incidents
        self.router = reconciler.router
        self._already_checked: dict[RunKey, object] = {}
        """For each deadlock whose checks led to no proposal, its state then. They run again only once it changes."""

    @retried
    def approve(self, id: int, by: str, message: str | None, now: Instant) -> Recovery:
        run = self._evaluate_run_of(id, now)
        with self._changing(id) as (connection, recovery):
            recovery.approve(by, now, message)
            if recovery.route.via == "paste":
                self._begin(connection, recovery, run, now)
                recovery.finish("taken", f"{by} gives it to the agent", now)
        return recovery

    @retried
    def reject(self, id: int, by: str, now: Instant) -> Recovery:
        with self._changing(id) as (_, recovery):
            recovery.reject(by, now)
        return recovery

    @retried
    def begin(self, id: int, now: Instant) -> tuple[Recovery, Task | None] | None:
        """Commit that delivery has begun. Only one caller is ever given the recovery, with the task as approved."""
        try:
            run = self._evaluate_run_of(id, now)
            config = self._pipeline.configs.latest
            with self._changing(id) as (connection, recovery):
                limit = config.recoveries_per_hour
                locks.lock(connection, ("recoveries_per_hour",))
                if recovery.is_ready and repository.count_recently_sent(connection, now) >= limit:
                    note = f"It was not sent: the fleet has had its {limit:,} for this hour (`recoveries_per_hour`)."
                    recovery.close("ineffective", now, note)
                else:
                    self._begin(connection, recovery, run, now)
        except Refused:
            return None
        return (recovery, routing.task_of(config, run)) if recovery.is_live and run else None

    def finish(self, id: int, status: DeliveryStatus, note: str, now: Instant) -> Recovery:
        with self._changing(id) as (_, recovery):
            recovery.finish(status, note, now)
        # The run may have acted on the message before this confirmation came.
        self.evaluate(recovery.operation, now)
        return recovery

    def take(self, key: RunKey, via: InboxVia, now: Instant) -> list[Recovery]:
        """Begin and return the approved recoveries that this run's process fetches."""
        return [begun[0] for each in self.ready_for(key, via, now) if (begun := self.begin(each.id, now))]

    def ready_for(self, key: RunKey, via: InboxVia, now: Instant) -> list[Recovery]:
        """Return the recoveries that are approved for the run of this name, as of its last evaluation."""
        run = self._evaluator.read_run(key, now)
        is_confirmed = run and run.verdict.state != "uncertain"
        return [each for each in self._live(run, via) if each.is_ready] if run and is_confirmed else []

    def is_worth_waiting(self, key: RunKey, via: InboxVia, now: Instant) -> bool:
        """Return whether a run that is about to end may yet be reopened or retried, as of its last evaluation."""
        config, run = self._pipeline.configs.latest, self._evaluator.read_run(key, now)
        if not (run and (started := run.summary.started)):
            return False
        if any(each.baseline is None for each in self._live(run, via)):
            return True
        if via != "stop_hook":
            return False
        task, summary = routing.task_of(config, run), run.summary
        if CONTRACT not in (started.versions or {}):
            may_match = task.hold_stop if task else any(t.hold_stop and matches_by_folder(t) for t in config.tasks)
            return may_match and now < summary.began_at + FOLDER_KNOWN_WITHIN_S + 1
        if not (task and routing.holds_its_stop(task, run)) or run.verdict.reason != "check_pending":
            return False
        answered = {name for name, check in summary.independent_checks().items() if check.counts}
        automatic = {check.title for check in task.checks if not is_manual(check)}
        return bool(automatic.intersection(summary.promised_checks) - answered)

    def evaluate(self, operation: str, now: Instant) -> None:
        """Bring an operation's recoveries up to date with its evidence."""
        self._evaluator.evaluate_now([operation], now)

    def apply_deadlines(self, now: Instant) -> None:
        """Advance or close the recoveries whose deadline has passed."""
        with self._database.transaction() as connection:
            due = repository.due(connection, now)
            busy = replicas.busy(connection, {each.operation for each in due})
        for each in due:
            if each.operation in busy:
                continue
            self.evaluate(each.operation, now)
            if self._evaluator.read_run(each.key, now) is not None:
                continue
            with self._changing(each.id) as (connection, recovery):
                if recovery.is_live and event_log.named(connection, [recovery.operation]):
                    recovery.due_at = as_datetime(now + RETRY_AFTER_S)
                elif recovery.is_live:
                    recovery.close("superseded", now, "The run is no longer stored.")

    def ready_to_send(self, now: Instant) -> list[int]:
        """Return the ids of the recoveries that the server should deliver now."""
        # Just after downtime, the spool and the logs may yet show that a run has moved on.
        if now < self._pipeline.downtime.watching_since + DELIVERS_AFTER_DOWNTIME_S:
            return []
        with self._database.transaction() as connection:
            return list(repository.ready(connection, ["command", "webhook", *self.router.delivering]))

    def input_checks(self, now: Instant) -> dict[RunKey, InputChecks]:
        """Return the checks of awaited inputs that each deadlock's proposal is waiting for, by its first member."""
        if not any(task.recovery.inputs for task in self._pipeline.configs.latest.tasks):
            return {}
        with self._database.transaction() as connection:
            stuck = find_runs(connection, Filter(reason="stale_cycle", attention=True), now, MAX_DEADLOCKED_RUNS).runs
            busy = replicas.busy(connection, {run.operation for run in stuck})
        found, checked = {}, self._already_checked
        self._already_checked = {key: state for key, state in checked.items() if key[0] in busy}
        for cycle in filter(None, (self._deadlock_at(run.key, now) for run in stuck if run.operation not in busy)):
            key = cycle.run.key
            if (checks := self._checks_for(cycle)) and checked.get(key) == self._state_of(cycle):
                self._already_checked[key] = checked[key]
            elif checks:
                found[key] = checks
        return found

    def _checks_for(self, cycle: Candidate) -> InputChecks:
        with self._database.transaction() as connection:
            inputs = self._reconciler.awaited_inputs(connection, cycle)
        began_at, checks = min(run.summary.began_at for run in cycle.members) - START_ARRIVES_WITHIN_S, {}
        for wait, (task, check) in inputs.items():
            folder, started = self._pipeline.folders.get(wait[:2]), cycle.judge.runs[wait[:2]].summary.started
            allowed = bool(started and allows_commands(task, started))
            context = CheckContext(folder=folder_for(task, folder), began_at=began_at, allows_commands=allowed)
            checks[wait] = check, context
        return checks

    def _state_of(self, cycle: Candidate) -> object:
        waits = [wait.event for run in cycle.members for wait in run.summary.waits.values()]
        return self._pipeline.configs.latest, waits

    def propose_release(self, key: RunKey, inputs: InputsFound, now: Instant) -> None:
        """Propose a way out of a deadlock, now that it is known which awaited inputs exist."""
        self.evaluate(key[0], now)
        if cycle := self._deadlock_at(key, now):
            with self._database.transaction() as connection:
                replicas.lock_operations(connection, {run.operation for run in cycle.members})
                is_proposed = self._reconciler.propose(connection, [cycle], now, inputs)
            if not is_proposed:
                self._already_checked[key] = self._state_of(cycle)

    def _deadlock_at(self, key: RunKey, now: Instant) -> Candidate | None:
        """Return the deadlock whose first member is this run, if there is one."""
        judge = self._evaluator.read_judge(key[0], now)
        if not (judge and (run := judge.runs.get(key))) or run.verdict.reason != "stale_cycle":
            return None
        return cycle if (cycle := Candidate(judge, run)).members[0] is run else None

    def _live(self, run: RunState, via: InboxVia) -> list[Recovery]:
        with self._database.transaction() as connection:
            live = repository.of_operations(connection, [run.operation], only_live=True)
        return [each for each in live if each.run == run.id and each.route.via == via]

    def _begin(self, connection: sa.Connection, recovery: Recovery, run: RunState | None, now: Instant) -> None:
        if recovery.is_ready and (run is None or run.key != recovery.key):
            raise Refused("its run cannot be judged just now")
        # Only the doubt after Headway's downtime keeps a recovery alive while its run is uncertain.
        if recovery.is_ready and run and run.verdict.state == "uncertain":
            raise Refused("Headway was away, and needs up to one window to confirm that its run is still stuck")
        steps, usd = (run.summary.steps, run.summary.spend.usd) if run else (0, 0.0)
        recovery.begin(Baseline(as_datetime(now), steps, usd))
        self._incidents.note_delivery(connection, recovery.incident, recovery.key, now)

    def _evaluate_run_of(self, id: int, now: Instant) -> RunState | None:
        """Evaluate a recovery's operation again, and return its run. Return None if the evaluation fails."""
        with self._database.transaction() as connection:
            recovery = _found(connection, id)
        is_reconciled = self._evaluator.evaluate_now([recovery.operation], now)
        return self._evaluator.read_run(recovery.key, now) if is_reconciled else None

    @contextmanager
    def _changing(self, id: int) -> Iterator[tuple[sa.Connection, Recovery]]:
        with self._database.transaction() as connection:
            # The recovery has a lock of its own too, since it can outlive its operation's row.
            locks.lock(connection, ("recovery", str(id)))
            replicas.lock_operations(connection, [_found(connection, id).operation])
            recovery = _found(connection, id)
            entries = len(recovery.log)
            yield connection, recovery
            self._reconciler.save(connection, recovery, entries)


def addressed(connection: sa.Connection, operations: Sequence[str], via: InboxVia) -> set[str]:
    """Return the operations for which a recovery may be ready. That nearly always takes one index lookup."""
    if not (names := set(repository.ready(connection, [via]).values())):
        return set()
    groups = event_log.linked_groups(connection, event_log.named(connection, names))
    return {name for group in groups for name in group.values()}.intersection(operations)


def _found(connection: sa.Connection, id: int) -> Recovery:
    if not (recovery := repository.get_recovery(connection, id)):
        raise NoSuchRecovery(f"there is no recovery {id}")
    return recovery


async def run_recoveries(dispatcher: Confined[Dispatcher]) -> None:
    """The leader's job: apply deadlines, make the server's own deliveries, and check deadlocks' awaited inputs."""
    router = await dispatcher.call(lambda each, _: each.router)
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
            await dispatcher.call(Dispatcher.apply_deadlines)
            for id in await dispatcher.call(Dispatcher.ready_to_send):
                start(id, partial(_deliver, dispatcher, router, id))
            for key, checks in (await dispatcher.call(Dispatcher.input_checks)).items():
                start(key, partial(_check_inputs, dispatcher, key, checks))
    finally:
        for task in running.values():
            task.cancel()


async def _deliver(dispatcher: Confined[Dispatcher], router: Router, id: int) -> None:
    if not (begun := await dispatcher.call(lambda each, now: each.begin(id, now))):
        return
    status, note = await on_own_thread(partial(transports.deliver, router, *begun))
    while True:
        try:
            await dispatcher.call(lambda each, now: each.finish(id, status, note, now))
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
