"""Move stored times by a step of the clock, so that ages and order stay as they were.

Only the last day is moved, with whatever needs attention. Older history keeps the dates that it was given.
"""

from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from headway.model.events import Instant
from headway.storage import event_log
from headway.storage.database import chunks
from headway.storage.schema import UNJUDGED, blind_periods, events, operations, runs

RECENT_S = 24 * 3600.0

_UNTICKED_S = 600.0  # Evidence can be stored after the last reading that is known.

Value = TypeVar("Value")


class ClockStep(NamedTuple):
    at: Instant
    """The last reading before the step."""
    by_s: float
    """Negative if the clock was set back."""

    def covers(self, time: sa.ColumnElement[Instant]) -> sa.ColumnElement[bool]:
        """Return the condition that a stored time is in the day before the step."""
        return time.between(self.at - RECENT_S, self.at + _UNTICKED_S)


def shifted(value: Value, by_s: float) -> Value:
    """Return a copy of a record with all its datetimes moved, including those of the records within it."""
    if isinstance(value, datetime):
        return value + timedelta(seconds=by_s)
    if isinstance(value, list):
        return [shifted(item, by_s) for item in value]  # type: ignore[return-value]
    if isinstance(value, Struct):
        return replace(value, **{name: shifted(field, by_s) for name, field in asdict(value).items()})
    return value


def shift_events(connection: sa.Connection, step: ClockStep, before_row: int | None) -> list[int]:
    """Move the events of the recent operations, have those judged again, and return their ids.

    Events from `before_row` on may have been stored after the step. They are moved if their time fits the old clock.
    """
    middle = step.at + step.by_s / 2
    fits_old_clock = events.c.observed_at > middle if step.by_s < 0 else events.c.observed_at < middle
    is_old = sa.true() if before_row is None else sa.or_(events.c.id < before_row, fits_old_clock)
    is_moved = sa.or_(
        step.covers(operations.c.last_evidence_at),
        operations.c.due_at <= UNJUDGED,
        operations.c.id.in_(sa.select(runs.c.operation_id).where(runs.c.attention)),
    )
    query = sa.select(operations.c.id).where(is_moved).order_by(operations.c.id).with_for_update()
    for chunk in chunks(ids := list(connection.scalars(query))):
        moved = events.update().where(events.c.operation_id.in_(chunk), is_old)
        connection.execute(moved.values(observed_at=events.c.observed_at + step.by_s))
        connection.execute(operations.update().where(operations.c.id.in_(chunk)).values(due_at=UNJUDGED))
    return ids


def shift_runs(connection: sa.Connection, step: ClockStep, operation_ids: list[int]) -> None:
    """Move the starts by which a job's runs are compared, since they are not all judged again at once."""
    for chunk in chunks(operation_ids):
        moved = runs.update().where(runs.c.operation_id.in_(chunk))
        connection.execute(moved.values(started_at=runs.c.started_at + step.by_s))


def shift_blind_periods(connection: sa.Connection, step: ClockStep) -> None:
    recent = blind_periods.delete().where(step.covers(blind_periods.c.ended_at)).returning(*blind_periods.c)
    for ended_at, length_s in connection.execute(recent).all():
        event_log.add_blind_period(connection, ended_at + step.by_s, length_s)
