"""Carry out what people and agents' processes ask of recoveries.

A step that depends on a run's state evaluates its operation first. That lets the reconciler supersede a recovery whose
run has moved on, before anything is approved or delivered.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from headway.config import Task
from headway.config.checks import Check, asks_a_person
from headway.engine.run import RunState
from headway.incidents.grouping import Incidents
from headway.model.events import CONTRACT, Instant, RunKey
from headway.model.time import as_datetime
from headway.outcomes.binder import FOLDER_KNOWN_WITHIN_S
from headway.outcomes.context import CheckContext
from headway.outcomes.matching import allows_commands, folder_for, matches_by_folder
from headway.recovery import repository, routing
from headway.recovery.model import Baseline, Recovery, Refused, Result, Via
from headway.recovery.proposals import Candidate, WaitKey
from headway.recovery.reconciler import Reconciler
from headway.server.evaluator import RETRY_AFTER_S
from headway.server.pipeline import Pipeline
from headway.storage import event_log, key_value
from headway.storage.queries import Filter, find_runs

# A run's first file can be older than the arrival of its start.
START_ARRIVES_WITHIN_S = 5.0
DELIVERS_AFTER_DOWNTIME_S = 5.0
DEADLOCKED_RUNS_AT_MOST = 1000

InputChecks = dict[WaitKey, tuple[Check, CheckContext]]


class NoSuchRecovery(Refused):
    pass


class Dispatcher:
    def __init__(self, pipeline: Pipeline, reconciler: Reconciler, incidents: Incidents) -> None:
        self._pipeline, self._evaluator, self._database = pipeline, pipeline.evaluator, pipeline.database
        self._reconciler, self._incidents = reconciler, incidents
        self._inputs_checked: WeakKeyDictionary[RunState, Instant] = WeakKeyDictionary()

    def approve(self, id: int, by: str, message: str | None, now: Instant) -> Recovery:
        run = self._evaluate_run_of(id, now)
        with self._changing(id) as (connection, recovery):
            recovery.approve(by, now, message)
            if recovery.way.via == "paste":
                self._begin(connection, recovery, run, now)
                recovery.finish("taken", f"{by} gives it to the agent", now)
        return recovery

    def reject(self, id: int, by: str, now: Instant) -> Recovery:
        with self._changing(id) as (_, recovery):
            recovery.reject(by, now)
        return recovery

    def begin(self, id: int, now: Instant) -> tuple[Recovery, Task | None] | None:
        """Commit that delivery has begun. Only one caller is ever given the recovery, with the task as approved."""
        try:
            run = self._evaluate_run_of(id, now)
            config = self._pipeline.configs.latest
            with self._changing(id) as (connection, recovery):
                limit = config.recoveries_per_hour
                if recovery.is_ready and repository.sent_lately(connection, now) >= limit:
                    note = f"It was not sent: the fleet has had its {limit:,} for this hour (`recoveries_per_hour`)."
                    recovery.close("ineffective", now, note)
                else:
                    self._begin(connection, recovery, run, now)
        except Refused:
            return None
        return (recovery, routing.task_of(config, run)) if recovery.is_live and run else None

    def finish(self, id: int, result: Result, note: str, now: Instant) -> Recovery:
        with self._changing(id) as (_, recovery):
            recovery.finish(result, note, now)
        # The run may have acted on the message before this confirmation came.
        self._evaluator.evaluate_now([recovery.operation], now)
        return recovery

    def take(self, key: RunKey, via: Via, now: Instant) -> list[Recovery]:
        """Begin and return the approved recoveries that this run's process fetches."""
        return [begun[0] for each in self.ready_for(key, via, now) if (begun := self.begin(each.id, now))]

    def ready_for(self, key: RunKey, via: Via, now: Instant) -> list[Recovery]:
        """Return the recoveries that are approved for the run of this name, as of its last evaluation."""
        run = self._evaluator.read_run(key, now)
        return [each for each in self._live(run, via) if each.is_ready] if run else []

    def is_worth_waiting(self, key: RunKey, via: Via, now: Instant) -> bool:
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
        automatic = {check.title for check in task.checks if not asks_a_person(check)}
        return bool(automatic.intersection(summary.promised_checks) - answered)

    def evaluate(self, operation: str, now: Instant) -> None:
        """Bring an operation's recoveries up to date with its evidence."""
        self._evaluator.evaluate_now([operation], now)

    def apply_deadlines(self, due: Sequence[Recovery], now: Instant) -> None:
        """Move on the recoveries whose time limit has come."""
        for each in due:
            self.evaluate(each.operation, now)
            if self._evaluator.read_run(each.key, now) is not None:
                continue
            with self._changing(each.id) as (connection, recovery):
                if recovery.is_live and event_log.named(connection, [recovery.operation]):
                    recovery.due_at = as_datetime(now + RETRY_AFTER_S)
                elif recovery.is_live:
                    recovery.close("superseded", now, "The run is no longer stored.")

    def may_deliver(self, now: Instant) -> bool:
        """Return False just after downtime, when the spool and the logs may yet show that a run has moved on."""
        return now >= self._pipeline.downtime.watching_since + DELIVERS_AFTER_DOWNTIME_S

    def input_checks(self, now: Instant) -> dict[RunKey, InputChecks]:
        """Return, by deadlock, the checks of awaited inputs that its proposal is waiting for."""
        config, found = self._pipeline.configs.latest, dict[RunKey, InputChecks]()
        if not any(task.recovery.inputs for task in config.tasks):
            return found
        with self._database.transaction() as connection:
            stuck = find_runs(connection, Filter(reason="stale_cycle", attention=True), now, DEADLOCKED_RUNS_AT_MOST)
        for cycle in filter(None, (self._deadlock_led_by(run.key, now) for run in stuck.runs)):
            if now - self._inputs_checked.get(cycle.run, 0) < RETRY_AFTER_S:
                continue
            with self._database.transaction() as connection:
                inputs = self._reconciler.awaited_inputs(connection, cycle, now)
            began_at = min(run.summary.began_at for run in cycle.members) - START_ARRIVES_WITHIN_S
            for wait, (run, task, check) in inputs.items():
                folder, started = folder_for(task, self._pipeline.folders.get(run.key)), run.summary.started
                allowed = bool(started and allows_commands(task, started))
                context = CheckContext(folder=folder, began_at=began_at, allows_commands=allowed)
                found.setdefault(cycle.run.key, {})[wait] = check, context
        return found

    def propose_release(self, key: RunKey, inputs: Mapping[WaitKey, bool], now: Instant) -> None:
        """Propose a way out of a deadlock, now that it is known which awaited inputs exist."""
        self.evaluate(key[0], now)
        if cycle := self._deadlock_led_by(key, now):
            with self._database.transaction() as connection:
                key_value.lock(connection)
                if not self._reconciler.propose(connection, [cycle], now, inputs):
                    self._inputs_checked[cycle.run] = now

    def _deadlock_led_by(self, key: RunKey, now: Instant) -> Candidate | None:
        judge = self._evaluator.read_judge(key[0], now)
        if not (judge and (run := judge.runs.get(key))) or run.verdict.reason != "stale_cycle":
            return None
        return cycle if (cycle := Candidate(judge, run)).members[0] is run else None

    def _live(self, run: RunState, via: Via) -> list[Recovery]:
        with self._database.transaction() as connection:
            live = repository.of_operations(connection, [run.operation], only_live=True)
        return [each for each in live if each.run == run.id and each.way.via == via]

    def _begin(self, connection: sa.Connection, recovery: Recovery, run: RunState | None, now: Instant) -> None:
        if recovery.is_ready and (run is None or run.key != recovery.key):
            raise Refused("its run cannot be judged just now")
        steps, usd = (run.summary.steps, run.summary.spend.usd) if run else (0, 0.0)
        recovery.begin(Baseline(as_datetime(now), steps, usd))
        self._incidents.note_treatment(connection, recovery.incident, recovery.key, now)

    def _evaluate_run_of(self, id: int, now: Instant) -> RunState | None:
        """Evaluate the operation of a recovery's run again, and return the run."""
        with self._database.transaction() as connection:
            recovery = _found(connection, id)
        is_reconciled = self._evaluator.evaluate_now([recovery.operation], now)
        return self._evaluator.read_run(recovery.key, now) if is_reconciled else None

    @contextmanager
    def _changing(self, id: int) -> Iterator[tuple[sa.Connection, Recovery]]:
        with self._database.transaction() as connection:
            key_value.lock(connection)
            recovery = _found(connection, id)
            entries = len(recovery.log)
            yield connection, recovery
            self._reconciler.save(connection, recovery, entries)


def addressed(connection: sa.Connection, operations: Sequence[str], via: Via) -> set[str]:
    """Return those of the operations for which a recovery may be ready. Nearly always that is one index lookup."""
    if not (names := set(repository.ready(connection, [via]).values())):
        return set()
    groups = event_log.joined(connection, event_log.named(connection, names))
    return {name for group in groups for name in group.values()}.intersection(operations)


def _found(connection: sa.Connection, id: int) -> Recovery:
    if not (recovery := repository.get_recovery(connection, id)):
        raise NoSuchRecovery(f"there is no recovery {id}")
    return recovery
