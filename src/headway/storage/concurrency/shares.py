"""Divide the operations among the replicas, so that each keeps only its own judges in memory and up to date.

Shares only save work. While they overlap, as when a replica joins, the operations' row locks keep verdicts right.
"""

from contextlib import suppress
from math import inf
from typing import NamedTuple

import sqlalchemy as sa

from headway.model.events import Instant
from headway.storage import key_value
from headway.storage.database import Database

RENEWED_EVERY_S = 1.0
LAPSES_AFTER_S = 5.0

_SLOT_LOCKS = 0x4857_0004
_HELD_SLOTS = sa.text(
    f"select objid from pg_locks where locktype = 'advisory' and classid = {_SLOT_LOCKS} and objsubid = 2 and granted"
    " and database = (select oid from pg_database where datname = current_database()) order by objid"
)


class Share(NamedTuple):
    """The operations whose id leaves the remainder `rank` when divided by `replicas`."""

    rank: int
    replicas: int


EVERYTHING = Share(0, 1)


class Membership:
    """A replica's slot. It counts while its session holds the slot's lock and its evaluation loop renews it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: sa.Connection | None = None
        self._slot, self._share = 0, EVERYTHING
        self._renewed_at = -inf
        database.before_close.append(self.leave)

    def share(self, now: Instant) -> Share:
        """Return this replica's share, joining the others if need be. One that cannot join judges everything."""
        if self._database.is_shared and abs(now - self._renewed_at) >= RENEWED_EVERY_S:
            try:
                self._share, self._renewed_at = self._renew(self._connection or self._join(), now), now
            except sa.exc.DBAPIError:
                self.leave()
        return self._share

    def keep_alive(self, now: Instant) -> None:
        if self._connection:
            self.share(now)

    def _join(self) -> sa.Connection:
        self._connection = connection = self._database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        # A renewal is worthless after a crash, so it need not wait for the disk.
        connection.exec_driver_sql("set synchronous_commit = off")
        self._slot = 0
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_SLOT_LOCKS, self._slot))):
            self._slot += 1
        return connection

    def _renew(self, connection: sa.Connection, now: Instant) -> Share:
        def is_alive(slot: int) -> bool:
            return abs(now - (key_value.read(connection, f"replica:{slot}", Instant) or -inf)) < LAPSES_AFTER_S

        key_value.write(connection, f"replica:{self._slot}", now)
        others = [slot for slot in connection.scalars(_HELD_SLOTS).all() if slot != self._slot and is_alive(slot)]
        return Share(sum(slot < self._slot for slot in others), len(others) + 1)

    def leave(self) -> None:
        connection, self._connection, self._share, self._renewed_at = self._connection, None, EVERYTHING, -inf
        if connection:
            with suppress(sa.exc.DBAPIError):
                connection.invalidate()
                connection.close()
