"""Decide on a recovery, and hand it out once. It all runs on the desk's thread, and judges the run again first."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from headway.config.checks import asks_a_person
from headway.engine.run import RunState
from headway.model.events import CONTRACT, Instant
from headway.model.time import as_datetime
from headway.outcomes.binding import FOLDER_KNOWN_WITHIN_S
from headway.outcomes.matching import matches_by_folder
from headway.recovery import repository, routing
from headway.recovery.model import Baseline, Recovery, Refused, Result, Via
from headway.server.evaluator import RETRY_AFTER_S, Evaluator
from headway.storage import event_log, key_value


class NoSuchRecovery(Refused):
    pass


def approve(desk: Evaluator, id: int, by: str, message: str | None, now: Instant) -> Recovery:
    run = _judged_again(desk, id, now)
    with _changing(desk, id) as (connection, recovery):
        recovery.approve(by, now, message)
        if recovery.way.via == "paste":
            _begin(desk, connection, recovery, run, now)
            recovery.finish("taken", f"{by} gives it to the agent", now)
    return recovery


def reject(desk: Evaluator, id: int, by: str, now: Instant) -> Recovery:
    with _changing(desk, id) as (_, recovery):
        recovery.reject(by, now)
    return recovery


def begin(desk: Evaluator, id: int, now: Instant) -> Recovery | None:
    """Commit that its delivery has begun. Whoever is given the recovery delivers it, and nobody else ever is."""
    try:
        run = _judged_again(desk, id, now)
        with _changing(desk, id) as (connection, recovery):
            limit = desk.recoveries.config().recoveries_per_hour
            if recovery.is_ready and repository.sent_lately(connection, now) >= limit:
                note = f"It was not sent: the fleet has had its {limit:,} for this hour (`recoveries_per_hour`)."
                recovery.close("ineffective", now, note)
            else:
                _begin(desk, connection, recovery, run, now)
    except Refused:
        return None
    return recovery if recovery.is_live else None


def finish(desk: Evaluator, id: int, result: Result, note: str, now: Instant) -> Recovery:
    with _changing(desk, id) as (_, recovery):
        recovery.finish(result, note, now)
    # The run may have acted on it before this word came.
    desk.current(*recovery.key, now)
    return recovery


def take(desk: Evaluator, operation: str, run: str, via: Via, now: Instant) -> list[Recovery]:
    return [begun for each in ready_for(desk, operation, run, via, now) if (begun := begin(desk, each.id, now))]


def ready_for(desk: Evaluator, operation: str, run: str, via: Via, now: Instant) -> list[Recovery]:
    """What is approved for the run that goes by this name, and for no other."""
    if not (current := desk.current(operation, run, now)):
        return []
    with desk.database.transaction() as connection:
        return [each for each in _live(connection, current) if each.is_ready and each.way.via == via]


def is_worth_waiting(desk: Evaluator, operation: str, run: str, via: Via, now: Instant) -> bool:
    """Whether a run that is about to end may yet be reopened or retried."""
    config, current = desk.recoveries.config(), desk.current(operation, run, now)
    if not (current and (started := current.summary.started)):
        return False
    with desk.database.transaction() as connection:
        if any(each.way.via == via and each.baseline is None for each in _live(connection, current)):
            return True
    if via != "stop_hook":
        return False
    task, summary = routing.task_of(config, current), current.summary
    if CONTRACT not in (started.versions or {}):
        may_match = task.hold_stop if task else any(each.hold_stop and matches_by_folder(each) for each in config.tasks)
        return may_match and now < summary.began_at + FOLDER_KNOWN_WITHIN_S + 1
    if not (task and routing.holds_its_stop(task, current)) or current.verdict.reason != "check_pending":
        return False
    answered = {name for name, check in summary.independent_checks().items() if check.counts}
    owed = {check.title for check in task.checks if not asks_a_person(check)}
    return bool(owed.intersection(summary.promised_checks) - answered)


def addressed(connection: sa.Connection, operations: Sequence[str], via: Via) -> set[str]:
    """Those of the operations for which something may be ready. Nearly always that takes one look at an index."""
    if not (names := set(repository.ready(connection, [via]).values())):
        return set()
    groups = event_log.joined(connection, event_log.named(connection, names))
    return {name for group in groups for name in group.values()}.intersection(operations)


def look_at_what_is_due(desk: Evaluator, due: Sequence[Recovery], now: Instant) -> None:
    for each in due:
        if desk.current(*each.key, now) is not None:
            continue
        with _changing(desk, each.id) as (connection, recovery):
            if recovery.is_live and event_log.named(connection, [recovery.operation]):
                recovery.due_at = as_datetime(now + RETRY_AFTER_S)
            elif recovery.is_live:
                recovery.close("superseded", now, "The run is no longer stored.")


def _live(connection: sa.Connection, run: RunState) -> list[Recovery]:
    return [
        each for each in repository.of_operations(connection, [run.operation], only_live=True) if each.run == run.id
    ]


def _begin(desk: Evaluator, connection: sa.Connection, recovery: Recovery, run: RunState | None, now: Instant) -> None:
    if recovery.is_ready and (run is None or run.key != recovery.key):
        raise Refused("its run cannot be judged just now")
    steps, usd = (run.summary.steps, run.summary.spend.usd) if run else (0, 0.0)
    recovery.begin(Baseline(as_datetime(now), steps, usd))
    desk.incidents.note_treatment(connection, recovery.incident, recovery.key, now)


def _judged_again(desk: Evaluator, id: int, now: Instant) -> RunState | None:
    with desk.database.transaction() as connection:
        recovery = _found(connection, id)
    return desk.current(*recovery.key, now)


@contextmanager
def _changing(desk: Evaluator, id: int) -> Iterator[tuple[sa.Connection, Recovery]]:
    with desk.database.transaction() as connection:
        key_value.lock(connection)
        recovery = _found(connection, id)
        entries = len(recovery.log)
        yield connection, recovery
        desk.recoveries.save(connection, recovery, entries)


def _found(connection: sa.Connection, id: int) -> Recovery:
    if not (recovery := repository.get_recovery(connection, id)):
        raise NoSuchRecovery(f"there is no recovery {id}")
    return recovery
