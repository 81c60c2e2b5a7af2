"""The hosts whose collectors report to this server, and the log as a collector reads it."""

import msgspec
import sqlalchemy as sa

from headway.model.events import Event, Instant
from headway.storage import key_value
from headway.storage.codec import decode_event
from headway.storage.schema import events, operations
from headway.storage.schema import notes as notes_table

RUNTIME = "headway collect"
"""That of the run which stands for a host's silence."""
QUIET_AFTER_S = 10.0
"""Past this, a run's silence is put down to its host."""

_PREFIX = "host:"


class Host(msgspec.Struct):
    name: str
    writer: str
    seen_at: Instant
    conversations: list[str] = []
    """The operations whose processes it last said were alive."""
    outage: str | None = None
    """The run that stands for its silence, while that lasts."""


def get(connection: sa.Connection, name: str) -> Host | None:
    return key_value.read(connection, _PREFIX + name, Host)


def is_quiet(connection: sa.Connection, name: str, now: Instant) -> bool:
    host = get(connection, name)
    return host is not None and now - host.seen_at > QUIET_AFTER_S


def every(connection: sa.Connection) -> list[Host]:
    query = sa.select(notes_table.c.value).where(notes_table.c.name.startswith(_PREFIX))
    return [msgspec.json.decode(value, type=Host) for value in connection.scalars(query)]


def save(connection: sa.Connection, host: Host) -> None:
    key_value.write(connection, _PREFIX + host.name, host)


def forget(connection: sa.Connection, name: str) -> None:
    connection.execute(notes_table.delete().where(notes_table.c.name == _PREFIX + name))


def log_after(connection: sa.Connection, number: int, limit: int) -> tuple[list[Event], int]:
    """The next events of a lone server's log, and the number to go on from."""
    # SQLite uses the highest numbers again once retention has dropped their rows.
    number = min(number, connection.scalar(sa.select(sa.func.max(events.c.id))) or 0)
    query = sa.select(events.c.id, events.c.body, operations.c.name, events.c.observed_at)
    query = query.join_from(events, operations, events.c.operation_id == operations.c.id)
    rows = connection.execute(query.where(events.c.id > number).order_by(events.c.id).limit(limit)).all()
    return [decode_event(body, name, at) for _, body, name, at in rows], rows[-1].id if rows else number


def live_terminals(connection: sa.Connection, also: list[str]) -> list[tuple[str, bytes, bool | None]]:
    chosen = sa.or_(operations.c.alive, operations.c.name.in_(also))
    query = sa.select(operations.c.name, operations.c.terminal, operations.c.alive)
    return list(connection.execute(query.where(chosen, operations.c.terminal.is_not(None))).tuples())
