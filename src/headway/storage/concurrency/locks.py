"""Locks that last until their transaction ends. On SQLite each is granted at once.

What has a row is locked by that row, and anything else by name. A transaction takes them in this order: the global
lock, operations, jobs, incidents' causes, incidents. Everyone shares the global lock, except rare work that changes
rows all over the database. Where the order cannot be kept, a deadlock ends in `Contended`.
"""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from headway.storage.database import select_in

Name = tuple[str, ...]

SHORT_WAIT_S = 0.5
"""How long work that can be tried again waits for a lock. Nothing else runs on the writer's thread meanwhile."""
MAX_NAMES = 1000
"""By default, PostgreSQL has room for about 6,400 locks in all."""

_GLOBAL = 0x4857_0003
_SHARE_GLOBAL = f"pg_advisory_xact_lock_shared({_GLOBAL})"
_LOCK = sa.text(
    f"select {_SHARE_GLOBAL} union all select pg_advisory_xact_lock(key) from unnest(cast(:keys as bigint[])) as key"
)
_TRY_LOCK = sa.text(
    f"select pg_try_advisory_xact_lock_shared({_GLOBAL})"
    " union all select pg_try_advisory_xact_lock(key) from unnest(cast(:keys as bigint[])) as key"
)


def is_shared(connection: sa.Connection) -> bool:
    return connection.dialect.name == "postgresql"


def limit_waits(connection: sa.Connection, wait_s: float = SHORT_WAIT_S) -> None:
    """Have this transaction end in `Contended` if it waits longer than this for any lock."""
    if is_shared(connection):
        # To PostgreSQL, 0 means for ever.
        connection.execute(sa.select(sa.func.set_config("lock_timeout", f"{max(wait_s * 1000, 1):.0f}", True)))


def lock(connection: sa.Connection, *names: Name) -> None:
    """Share the global lock, and lock these names."""
    if len(names) > MAX_NAMES:
        lock_all(connection)
    elif is_shared(connection):
        connection.execute(_LOCK, {"keys": _keys(names)})


def try_lock(connection: sa.Connection, *names: Name) -> bool:
    """Do as `lock` does, but return False instead of waiting."""
    return not is_shared(connection) or all(connection.scalars(_TRY_LOCK, {"keys": _keys(names)}).all())


def lock_all(connection: sa.Connection) -> None:
    """Take the global lock, which stands for every name."""
    if is_shared(connection):
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_GLOBAL)))


def lock_rows(
    connection: sa.Connection,
    table: sa.Table,
    ids: Iterable[int],
    *conditions: sa.ColumnElement[bool],
    wait: bool = True,
) -> set[int]:
    """Lock the rows that exist and meet the conditions, and return their ids. Without `wait`, skip locked ones."""
    rows = sa.select(table.c.id).where(*conditions).order_by(table.c.id).with_for_update(skip_locked=not wait)
    return {row.id for row in select_in(connection, rows, table.c.id, sorted(ids))}


def _keys(names: Iterable[Name]) -> list[int]:
    return sorted({xxh3_64_intdigest(msgspec.msgpack.encode(name)) - 2**63 for name in names})
