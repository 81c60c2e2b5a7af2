"""The transactional outbox: an entry is written with the change that causes it, and marked once it is sent.

An entry that was attempted is never deleted when it is withdrawn, because it may have arrived. Keeping sent entries
ensures that each kind of alert goes to each channel only once.
"""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any, NamedTuple

import sqlalchemy as sa

from headway.model.events import Instant
from headway.storage.database import chunks, insert, select_in
from headway.storage.schema import incident_operations, incidents, operations, outbox
from headway.storage.time_shift import ClockStep

NO_INCIDENT = 0
SETBACK = "recovery"
"""Begins the kind `recovery:<id>:<log entry>`. No change to the incident withdraws such an entry."""
GIVEN_UP_AFTER_S = 7 * 24 * 3600.0
WITHDRAWN = inf
"""The `due_at` of an attempted entry that is no longer to be sent."""


class OutboxEntry(NamedTuple):
    incident_id: int
    kind: str
    channel: str
    due_at: Instant
    attempts: int = 0
    failures: int = 0
    """The attempts that certainly did not arrive."""
    sent_at: Instant | None = None

    @property
    def may_have_arrived(self) -> bool:
        return self.sent_at is not None or self.attempts > self.failures


_OTHER_INCIDENTS, _OTHER_ENTRIES = incidents.alias(), outbox.alias()
_ENTRIES = sa.select(*(outbox.c[name] for name in OutboxEntry._fields))
_KEY = OutboxEntry._fields[:3]
_IS_ENTRY = [outbox.c[name] == sa.bindparam(f"its_{name}") for name in _KEY]


def of_incidents(connection: sa.Connection, ids: Iterable[int]) -> dict[int, list[OutboxEntry]]:
    found: dict[int, list[OutboxEntry]] = {}
    for row in select_in(connection, _ENTRIES.order_by(outbox.c.id), outbox.c.incident_id, ids):
        found.setdefault(row.incident_id, []).append(OutboxEntry(*row))
    return found


def enqueue(connection: sa.Connection, entries: Sequence[OutboxEntry]) -> None:
    if entries:
        connection.execute(insert(connection, outbox).on_conflict_do_nothing(), [each._asdict() for each in entries])


def delete(connection: sa.Connection, entries: Sequence[OutboxEntry]) -> None:
    _execute(connection, outbox.delete().where(*_IS_ENTRY), entries)


def delete_unsent(connection: sa.Connection, incident_ids: Iterable[int], channel: str) -> None:
    for chunk in chunks(incident_ids):
        own = outbox.c.incident_id.in_(chunk), outbox.c.channel == channel
        connection.execute(outbox.delete().where(*own, outbox.c.sent_at.is_(None)))


def rename_channel(connection: sa.Connection, old: str, new: str) -> None:
    """Give one channel's entries to another, apart from those that it has already."""
    own = outbox.alias()
    has_it = sa.exists().where(
        own.c.incident_id == outbox.c.incident_id, own.c.kind == outbox.c.kind, own.c.channel == new
    )
    connection.execute(outbox.update().where(outbox.c.channel == old, ~has_it).values(channel=new))


def _due(now: Instant) -> sa.ColumnElement[bool]:
    return sa.and_(outbox.c.sent_at.is_(None), outbox.c.due_at <= now, outbox.c.due_at > now - GIVEN_UP_AFTER_S)


def channels_due(connection: sa.Connection, now: Instant) -> dict[str, bool]:
    """Return the channels that have entries due, and whether each has one that was never attempted."""
    query = sa.select(outbox.c.channel, sa.func.min(outbox.c.attempts)).where(_due(now)).group_by(outbox.c.channel)
    return {channel: not attempts for channel, attempts in connection.execute(query)}


def due(connection: sa.Connection, channel: str, now: Instant) -> list[OutboxEntry]:
    query = _ENTRIES.where(_due(now), outbox.c.channel == channel).order_by(outbox.c.due_at, outbox.c.id)
    return [OutboxEntry(*row) for row in connection.execute(query).all()]


def incidents_due(connection: sa.Connection, channel: str, now: Instant) -> set[int]:
    return set(connection.scalars(sa.select(outbox.c.incident_id).where(_due(now), outbox.c.channel == channel)))


def operations_due(connection: sa.Connection, channel: str, now: Instant) -> list[tuple[int, str, Instant]]:
    """Return (incident, operation, time of its last evidence) for the incidents that have entries due."""
    ids = sa.select(outbox.c.incident_id).where(_due(now), outbox.c.channel == channel)
    query = sa.select(incident_operations.c.incident_id, operations.c.name, operations.c.last_evidence_at)
    query = query.join_from(incident_operations, operations, incident_operations.c.operation == operations.c.name)
    rows = connection.execute(query.where(incident_operations.c.incident_id.in_(ids)))
    return [(id, name, at or 0.0) for id, name, at in rows]


def overtaken(connection: sa.Connection, channel: str, now: Instant, *, sent: bool) -> list[int]:
    """Return the incidents whose `resolved` is due, and whose cause's next incident is sent to the channel, or due."""
    later, told = _OTHER_INCIDENTS, _OTHER_ENTRIES
    is_back = sa.exists().where(
        later.c.cause == incidents.c.cause,
        later.c.id > incidents.c.id,
        told.c.incident_id == later.c.id,
        told.c.channel == channel,
        told.c.sent_at.is_not(None) if sent else told.c.due_at.between(now - GIVEN_UP_AFTER_S, now),
    )
    query = sa.select(incidents.c.id).join_from(outbox, incidents, outbox.c.incident_id == incidents.c.id)
    resolved = _due(now), outbox.c.channel == channel, outbox.c.kind == "resolved"
    return list(connection.scalars(query.where(*resolved, is_back)))


def mark_attempted(connection: sa.Connection, entries: Sequence[OutboxEntry]) -> None:
    _update(connection, entries, attempts=outbox.c.attempts + 1)


def mark_failed(connection: sa.Connection, entries: Sequence[OutboxEntry]) -> None:
    _update(connection, entries, failures=outbox.c.failures + 1)


def mark_sent(connection: sa.Connection, entries: Sequence[OutboxEntry], now: Instant) -> None:
    _update(connection, entries, sent_at=now)


def shift(connection: sa.Connection, step: ClockStep) -> None:
    moved = {name: outbox.c[name] + step.by_s for name in ("due_at", "sent_at")}
    connection.execute(
        outbox.update().where(sa.or_(outbox.c.sent_at.is_(None), step.covers(outbox.c.sent_at))).values(moved)
    )


def _update(connection: sa.Connection, entries: Sequence[OutboxEntry], **values: object) -> None:
    _execute(connection, outbox.update().where(*_IS_ENTRY).values(values), entries)


def _execute(connection: sa.Connection, statement: sa.Executable, entries: Sequence[OutboxEntry]) -> None:
    rows: list[dict[str, Any]] = [{f"its_{name}": getattr(entry, name) for name in _KEY} for entry in entries]
    if rows:
        connection.execute(statement, rows)
