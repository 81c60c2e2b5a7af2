"""Dismiss runs and incidents, and undo that. Each function runs on the writer's thread, and waits for the verdicts."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from headway.engine.explain import short_id, state_text
from headway.incidents import repository
from headway.incidents.grouping import Incidents
from headway.model.events import Dismissed, Instant, RunKey
from headway.model.records import Dismissal, RunRecord
from headway.model.time import as_datetime
from headway.server.pipeline import Pipeline
from headway.storage import key_value, search
from headway.storage.database import select_in
from headway.storage.queries import RUNS, record_of
from headway.storage.schema import runs


class HasChanged(Exception):
    """A run is no longer as the person saw it. Nothing was dismissed."""


class Done(NamedTuple):
    id: int | None
    """The dismissal's number, or None if there was nothing to do."""
    runs: list[RunKey]


def dismiss(
    pipeline: Pipeline,
    keys: Collection[RunKey],
    by: str,
    now: Instant,
    *,
    seen: int | None = None,
    with_groups: bool = False,
) -> Done:
    """Dismiss those of these runs that need attention or have a follow-up, and on request the rest of their groups.

    `seen` is the revision at which the person saw them. A run that joined a group after it is left alone.
    """
    listed = _listed(pipeline, keys, now)
    if seen is not None and (changed := next((run for revision, run in listed if revision > seen), None)):
        raise HasChanged(
            f"{short_id(changed.agent)} has just changed, so nothing was dismissed. It is {state_text(changed.state)}."
        )
    if with_groups and (groups := {run.group for _, run in listed if run.group}):
        with pipeline.database.transaction() as connection:
            rows = select_in(connection, RUNS.where(runs.c.attention), runs.c.group_key, groups)
            members = [record_of(row, now).key for row in rows]
        listed += _listed(pipeline, set(members).difference(keys), now)
    return _dismiss_unchanged(pipeline, listed, by, now, seen)


def dismiss_whole(
    pipeline: Pipeline, incidents: Incidents, id: int, by: str, now: Instant, seen: int | None = None
) -> Done:
    """Dismiss an incident's open runs, and close it unless some got into trouble after the revision `seen`."""
    with pipeline.database.transaction() as connection:
        incident = repository.get_incident(connection, id)
    listed = _listed(pipeline, [run.key for run in incident.runs if run.status == "open"] if incident else [], now)
    done = _dismiss_unchanged(pipeline, listed, by, now, seen)
    if len(done.runs) == len(listed):
        # Members that are recovering need no attention, and would keep it active.
        with pipeline.database.transaction() as connection:
            at = as_datetime(now)
            incidents.amend(connection, id, dismissed_at=at, dismissal=Dismissal(done.id, by, at))
    return done


def undo(pipeline: Pipeline, by: str, now: Instant, *, id: int | None = None, keys: Collection[RunKey] = ()) -> Done:
    """Take back the dismissal of these runs, or else the one with this number, or else the latest that still holds."""
    with pipeline.database.transaction() as connection:
        if keys:
            rows = select_in(connection, RUNS, runs.c.id, search.row_ids(connection, keys))
        else:
            latest = sa.select(sa.func.max(runs.c.dismissal)).where(runs.c.dismissal > 0)
            id = id or connection.scalar(latest)
            rows = select_in(connection, RUNS.order_by(runs.c.id), runs.c.dismissal, [id] if id else [])
        found = [run for row in rows if (run := record_of(row, now)).dismissal]
    return Done(id if found else None, _record(pipeline, found, by, now, is_undo=True).runs)


def _listed(pipeline: Pipeline, keys: Collection[RunKey], now: Instant) -> list[tuple[int, RunRecord]]:
    """Return those of these runs that there is a reason to dismiss, up to date and each with its revision."""
    names = {operation for operation, _ in keys}
    if outdated := {id: name for id, name in pipeline.evaluator.due(now).items() if name in names}:
        pipeline.evaluator.evaluate(outdated, now, wait=True)
    with pipeline.database.transaction() as connection:
        rows = select_in(connection, RUNS.order_by(runs.c.id), runs.c.id, search.row_ids(connection, keys))
        found = [(row.revision, record_of(row, now)) for row in rows]
    return [(revision, run) for revision, run in found if run.attention or run.follow_up]


def _dismiss_unchanged(
    pipeline: Pipeline, listed: Iterable[tuple[int, RunRecord]], by: str, now: Instant, seen: int | None
) -> Done:
    return _record(pipeline, [run for revision, run in listed if seen is None or revision <= seen], by, now)


def _record(pipeline: Pipeline, found: Sequence[RunRecord], by: str, now: Instant, *, is_undo: bool = False) -> Done:
    if not found:
        return Done(None, [])
    with pipeline.database.transaction() as connection:
        number = key_value.next_id(connection, "dismissals")
    events = [
        Dismissed(
            id=f"dismissal:{number}:{index}",
            run=run.run,
            operation=run.operation,
            source="headway",
            observed_at=now,
            by=by,
            dismissal=number,
            seen_reason=run.reason,
            quiet_s=max(now - run.last_evidence_at.timestamp(), 0),
            undo=is_undo,
        )
        for index, run in enumerate(found)
    ]
    pipeline.ingestor.record(events)
    pipeline.evaluator.evaluate_now({run.operation for run in found}, now)
    return Done(number, [run.key for run in found])
