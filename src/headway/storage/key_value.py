"""Named JSON values and counters that outlive a restart."""

from typing import TypeVar

import msgspec
import sqlalchemy as sa

from headway.storage.database import insert
from headway.storage.schema import counters, notes

Value = TypeVar("Value")


def read(connection: sa.Connection, name: str, kind: type[Value]) -> Value | None:
    stored = connection.scalar(sa.select(notes.c.value).where(notes.c.name == name))
    return None if stored is None else msgspec.json.decode(stored, type=kind)


def write(connection: sa.Connection, name: str, value: object) -> None:
    row = insert(connection, notes).values(name=name, value=msgspec.json.encode(value))
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_={"value": row.excluded.value}))


def increment(connection: sa.Connection, name: str, more: int) -> int:
    """Add to a counter, and return its new value."""
    update = counters.update().where(counters.c.name == name).values(value=counters.c.value + more)
    value: int | None = connection.scalar(update.returning(counters.c.value))
    if value is None:
        connection.execute(insert(connection, counters).on_conflict_do_nothing().values(name=name, value=0))
        return increment(connection, name, more)
    return value


def lock(connection: sa.Connection) -> None:
    """Block other replicas from changing verdicts, incidents or the outbox until this transaction ends."""
    if connection.dialect.name == "postgresql":
        increment(connection, "revision", 0)


def read_counter(connection: sa.Connection, name: str) -> int:
    """Return a counter's value."""
    return connection.scalar(sa.select(counters.c.value).where(counters.c.name == name)) or 0
