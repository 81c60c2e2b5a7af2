"""How replicas share one PostgreSQL: by its own locks, and nothing else.

Whoever adds to an operation or judges it holds its row. So its events are numbered in the order of their commits,
and a judge that is in memory can catch up by number. Rows are locked in the order of their ids, and counters after.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

import sqlalchemy as sa

from headway.model.events import Event, Instant
from headway.storage import event_log, key_value
from headway.storage.codec import decode_event
from headway.storage.database import Database, chunks
from headway.storage.event_log import Operations
from headway.storage.schema import operations

_LEAD_LOCK = 0x4857_0002

_SINCE = sa.text(
    "select e.id, e.operation_id, e.observed_at, e.body from events e"
    " join unnest(cast(:ids as bigint[]), cast(:seen as bigint[])) as known (id, seen)"
    " on e.operation_id = known.id and e.id > known.seen order by e.id"
)


def claim(connection: sa.Connection, wanted: Operations, due_by: Instant | None) -> list[Operations]:
    """Lock operations with those that they are judged with, and return the groups.

    With `due_by`, pass over what another replica holds or has judged meanwhile. Without, wait for it.
    """

    def lock(ids: set[int], *conditions: sa.ColumnElement[bool]) -> set[int]:
        rows = sa.select(operations.c.id).where(*conditions).order_by(operations.c.id)
        rows = rows.with_for_update(skip_locked=due_by is not None)
        return {
            id for chunk in chunks(sorted(ids)) for id in connection.scalars(rows.where(operations.c.id.in_(chunk)))
        }

    held = lock(set(wanted), *([] if due_by is None else [operations.c.due_at <= due_by]))
    taken = {id: wanted[id] for id in held}
    groups = event_log.joined(connection, taken)
    if others := {id for group in groups for id in group} - held:
        held |= lock(others)
        # Until they were locked, they could gain links of their own.
        groups = event_log.joined(connection, taken)
    return [group for group in groups if group.keys() <= held]


def events_since(connection: sa.Connection, names: Operations, seen: Mapping[int, int]) -> list[tuple[int, int, Event]]:
    """`seen` is the number of each operation's last known event. Return the number, operation and event of the rest."""
    rows = connection.execute(_SINCE, {"ids": list(seen), "seen": list(seen.values())}).all() if seen else []
    return [(number, id, decode_event(body, names[id], observed_at)) for number, id, observed_at, body in rows]


def agree_on_key(connection: sa.Connection, own: bytes) -> bytes:
    """The first replica's fingerprint key becomes everyone's, or a loop that reached several would not show."""
    key_value.lock(connection)
    if (agreed := key_value.read(connection, "fingerprint_key", bytes)) is None:
        key_value.write(connection, "fingerprint_key", agreed := own)
    return agreed


def read_clock(connection: sa.Connection) -> tuple[Instant, float, float]:
    """The database's time, and this host's just before and after."""
    asked_at = time.time()
    reading = connection.scalar(sa.text("select extract(epoch from clock_timestamp())"))
    return float(reading), asked_at, time.time()


class LeaderLock:
    """A lock that one replica holds for as long as its connection lives."""

    def __init__(self, database: Database) -> None:
        self._engine = database.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._connection: sa.Connection | None = None
        self._held = False

    def hold(self) -> bool:
        """Take it if it is free, and return whether it is this replica's."""
        try:
            self._connection = self._connection or self._engine.connect()
            question = sa.true() if self._held else sa.func.pg_try_advisory_lock(_LEAD_LOCK)
            self._held = bool(self._connection.scalar(sa.select(question)))
        except sa.exc.DBAPIError:
            self.release()
        return self._held

    def release(self) -> None:
        connection, self._connection, self._held = self._connection, None, False
        if connection:
            with suppress(sa.exc.DBAPIError):
                connection.invalidate()
                connection.close()
