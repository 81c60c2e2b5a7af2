"""Coordinate the replicas that share one PostgreSQL database, using only its locks.

A replica locks an operation's row to append to it or to judge it. So its events' row ids follow the order of their
commits, and a cached judge can catch up by row id. The lock also covers the operation's recoveries.
"""

import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

import sqlalchemy as sa

from headway.model.events import Event, Instant
from headway.storage import event_log, key_value
from headway.storage.codec import decode_event
from headway.storage.concurrency import locks
from headway.storage.database import Database
from headway.storage.event_log import Operations
from headway.storage.schema import operations

_LEADER_LOCK = 0x4857_0002

_UNSEEN = (
    "events e join unnest(cast(:ids as bigint[]), cast(:seen as bigint[])) as known (id, seen)"
    " on e.operation_id = known.id and e.id > known.seen"
)
_SINCE = sa.text(f"select e.id, e.operation_id, e.observed_at, e.body from {_UNSEEN} order by e.id")
_COUNT_SINCE = sa.text(f"select e.operation_id, count(*) from {_UNSEEN} group by e.operation_id")


def claim(connection: sa.Connection, wanted: Operations, due_by: Instant | None) -> list[Operations]:
    """Lock operations and all that are linked to them, and return the groups that are fully locked.

    With `due_by`, skip the operations that another replica has locked or has judged meanwhile. Without it, wait.
    """

    def lock(ids: set[int], *conditions: sa.ColumnElement[bool]) -> set[int]:
        return locks.lock_rows(connection, operations, ids, *conditions, wait=due_by is None)

    locks.lock(connection)
    held = lock(set(wanted), *([] if due_by is None else [operations.c.due_at <= due_by]))
    taken = {id: wanted[id] for id in held}
    groups = event_log.linked_groups(connection, taken)
    if others := {id for group in groups for id in group} - held:
        held |= lock(others)
        # They may have gained links of their own before they were locked.
        groups = event_log.linked_groups(connection, taken)
    return [group for group in groups if group.keys() <= held]


def lock_operations(connection: sa.Connection, names: Iterable[str]) -> None:
    if locks.is_shared(connection):
        locks.lock(connection)
        locks.lock_rows(connection, operations, event_log.named(connection, names))


def busy(connection: sa.Connection, names: Iterable[str]) -> set[str]:
    """Return the operations that could not be evaluated just now without waiting for another replica."""
    if not locks.is_shared(connection):
        return set()
    groups = event_log.linked_groups(connection, event_log.named(connection, names))
    free = locks.lock_rows(connection, operations, (id for group in groups for id in group), wait=False)
    return {name for group in groups if not group.keys() <= free for name in group.values()}


def count_since(connection: sa.Connection, seen: Mapping[int, int]) -> dict[int, int]:
    """Return, by operation, the number of events that `events_since` would."""
    rows = connection.execute(_COUNT_SINCE, {"ids": list(seen), "seen": list(seen.values())}).all() if seen else []
    return {row[0]: row[1] for row in rows}


def events_since(connection: sa.Connection, names: Operations, seen: Mapping[int, int]) -> list[tuple[int, int, Event]]:
    """Return (row id, operation id, event) for the events after the row id that `seen` gives for each operation."""
    rows = connection.execute(_SINCE, {"ids": list(seen), "seen": list(seen.values())}).all() if seen else []
    return [(number, id, decode_event(body, names[id], observed_at)) for number, id, observed_at, body in rows]


def agree_on_key(connection: sa.Connection, own: bytes) -> bytes:
    """Return the shared fingerprint key, storing `own` if there is none. With two keys, a loop could go unseen."""
    locks.lock(connection, ("fingerprint_key",))
    if (agreed := key_value.read(connection, "fingerprint_key", bytes)) is None:
        key_value.write(connection, "fingerprint_key", agreed := own)
    return agreed


def read_clock(connection: sa.Connection) -> tuple[Instant, float, float]:
    """Return the database's time, and this host's time just before and just after reading it."""
    asked_at = time.time()
    reading = connection.scalar(sa.text("select extract(epoch from clock_timestamp())"))
    return float(reading), asked_at, time.time()


class LeaderLock:
    """An advisory lock that one replica holds for as long as its connection is open."""

    def __init__(self, database: Database) -> None:
        self._engine = database.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._connection: sa.Connection | None = None
        self._held = False
        self._own_lock = secrets.randbits(63)
        """Held with the leader's lock. It shows whether the session of a dropped connection still exists."""

    def hold(self, *, keep: bool = True) -> bool | None:
        """Acquire the lock if it is free. Return whether this replica holds it, or None if that is not known.

        Without `keep`, only find out whether it could.
        """
        # If the connection has dropped, a new one may still be in time.
        for _ in range(2 if self._connection else 1):
            try:
                return self._hold(keep)
            except sa.exc.DBAPIError:
                self.release()
        return None

    def _hold(self, keep: bool) -> bool | None:
        self._connection = connection = self._connection or self._engine.connect()
        if self._held:
            return bool(connection.scalar(sa.select(sa.true())))
        if not keep:
            return bool(connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(_LEADER_LOCK))))
        if not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(self._own_lock))):
            return None
        self._held = bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_LEADER_LOCK))))
        if not self._held:
            connection.execute(sa.select(sa.func.pg_advisory_unlock(self._own_lock)))
        return self._held

    def release(self) -> None:
        connection, self._connection, self._held = self._connection, None, False
        if connection:
            with suppress(sa.exc.DBAPIError):
                connection.invalidate()
                connection.close()
