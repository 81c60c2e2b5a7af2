"""Named JSON values and counters that outlive a restart."""

import secrets
from functools import cache
from typing import TypeVar

import msgspec
import sqlalchemy as sa

from headway.storage.concurrency import locks
from headway.storage.database import insert, insert_in
from headway.storage.schema import counters, notes

Value = TypeVar("Value")

# It need not wait for the disk: the commit that stores the id also flushes all that was logged before it.
_NEXT_ID = sa.text(
    "insert into counters values (:name, 1) on conflict (name) do update set value = counters.value + 1"
    " returning value, set_config('synchronous_commit', 'off', true)"
)
_READ = sa.select(notes.c.value).where(notes.c.name == sa.bindparam("name"))
_INCREMENT = sa.text("update counters set value = value + :more where name = :name returning value")
_IS_PART = "(name = :name or name like :name || ':%')"
_ADD_TO_FREE_PART = sa.text(
    "update counters set value = value + :more"
    f" where name = (select name from counters where {_IS_PART} limit 1 for update skip locked)"
)
_TOTAL = sa.text(f"select sum(value) from counters where {_IS_PART}")


def read(connection: sa.Connection, name: str, kind: type[Value]) -> Value | None:
    stored = connection.scalar(_READ, {"name": name})
    return None if stored is None else msgspec.json.decode(stored, type=kind)


def write(connection: sa.Connection, name: str, value: object) -> None:
    connection.execute(_upsert_note(connection.dialect.name), {"name": name, "value": msgspec.json.encode(value)})


@cache
def _upsert_note(dialect: str) -> sa.Insert:
    row = insert_in(dialect, notes)
    return row.on_conflict_do_update(index_elements=["name"], set_={"value": row.excluded.value})


def increment(connection: sa.Connection, name: str, more: int) -> int:
    """Add to a counter, and return its new value. The counter stays locked until the transaction ends."""
    value: int | None = connection.scalar(_INCREMENT, {"name": name, "more": more})
    if value is None:
        connection.execute(insert(connection, counters).on_conflict_do_nothing().values(name=name, value=0))
        return increment(connection, name, more)
    return value


def next_id(connection: sa.Connection, name: str) -> int:
    """Return a counter's next value. A replica takes it outside the transaction, so a rollback leaves a gap."""
    if not locks.is_shared(connection):
        return increment(connection, name, 1)
    with connection.engine.connect() as own:
        return int(own.execution_options(isolation_level="AUTOCOMMIT").scalar(_NEXT_ID, {"name": name}))


def add_to_total(connection: sa.Connection, name: str, more: int) -> None:
    """Add to a total. It has a row for each transaction that has added at the same time, so that none waits."""
    if not locks.is_shared(connection):
        increment(connection, name, more)
    elif not connection.execute(_ADD_TO_FREE_PART, {"name": name, "more": more}).rowcount:
        connection.execute(counters.insert().values(name=f"{name}:{secrets.token_hex(8)}", value=more))


def read_total(connection: sa.Connection, name: str) -> int:
    return int(connection.scalar(_TOTAL, {"name": name}) or 0)


def read_counter(connection: sa.Connection, name: str) -> int:
    """Return a counter's value."""
    return connection.scalar(sa.select(counters.c.value).where(counters.c.name == name)) or 0
