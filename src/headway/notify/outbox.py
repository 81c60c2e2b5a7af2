"""The transactional outbox: an entry is written with the change that causes it, and marked once it is sent.

An attempted entry is never withdrawn, because it may have arrived. Keeping it also ensures that each kind of alert
goes to each channel only once.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from headway.model.events import Instant
from headway.storage.database import chunks, insert
from headway.storage.schema import outbox

NO_INCIDENT = 0
SETBACK = "recovery"
"""Begins the kind `recovery:<id>:<log entry>`. No change to the incident withdraws such an entry."""
GIVEN_UP_AFTER_S = 24 * 3600.0


class OutboxEntry(NamedTuple):
    incident_id: int
    kind: str
    channel: str
    due_at: Instant


def withdraw(connection: sa.Connection, incident_ids: Iterable[int]) -> dict[int, set[str]]:
    """Delete the entries not yet attempted. Return the channels that may have been notified, by incident."""
    notified: dict[int, set[str]] = {}
    for chunk in chunks(incident_ids):
        own = outbox.c.incident_id.in_(chunk)
        connection.execute(outbox.delete().where(own, outbox.c.attempts == 0, ~outbox.c.kind.startswith(SETBACK)))
        for id, channel in connection.execute(sa.select(outbox.c.incident_id, outbox.c.channel).where(own)):
            notified.setdefault(id, set()).add(channel)
    return notified


def enqueue(connection: sa.Connection, entries: Sequence[OutboxEntry]) -> None:
    if entries:
        rows = [entry._asdict() | {"attempts": 0} for entry in entries]
        connection.execute(insert(connection, outbox).on_conflict_do_nothing(), rows)


def _due(now: Instant) -> sa.ColumnElement[bool]:
    return sa.and_(outbox.c.sent_at.is_(None), outbox.c.due_at <= now, outbox.c.due_at > now - GIVEN_UP_AFTER_S)


def channels_due(connection: sa.Connection, now: Instant) -> set[str]:
    return set(connection.scalars(sa.select(outbox.c.channel).where(_due(now)).distinct()))


def due(connection: sa.Connection, channel: str, now: Instant) -> list[OutboxEntry]:
    columns = sa.select(*(outbox.c[name] for name in OutboxEntry._fields))
    query = columns.where(_due(now), outbox.c.channel == channel).order_by(outbox.c.due_at, outbox.c.id)
    return [OutboxEntry(*row) for row in connection.execute(query).all()]


def mark_attempted(connection: sa.Connection, entries: Sequence[OutboxEntry]) -> None:
    _update(connection, entries, attempts=outbox.c.attempts + 1)


def mark_sent(connection: sa.Connection, entries: Sequence[OutboxEntry], now: Instant) -> None:
    _update(connection, entries, sent_at=now)


def _update(connection: sa.Connection, entries: Sequence[OutboxEntry], **values: object) -> None:
    names = OutboxEntry._fields[:3]
    statement = outbox.update().where(*(outbox.c[name] == sa.bindparam(f"its_{name}") for name in names))
    rows = [{f"its_{name}": getattr(entry, name) for name in names} for entry in entries]
    connection.execute(statement.values(values), rows)
