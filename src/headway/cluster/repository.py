"""Store the hosts whose collectors report to this server, and read what a collector forwards."""

import secrets

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from headway.model.events import Event, Instant
from headway.model.records import Terminal
from headway.storage import key_value
from headway.storage.codec import decode_event
from headway.storage.concurrency import locks
from headway.storage.queries import decode_terminal
from headway.storage.schema import events, notes, operations
from headway.storage.time_shift import ClockStep

RUNTIME = "headway collect"
"""The runtime of the run that represents a host's outage."""
QUIET_AFTER_S = 10.0
"""After this long without a report, a run's silence is blamed on its host."""

_PREFIX = "host:"


class Host(msgspec.Struct):
    name: str
    writer: str
    seen_at: Instant
    conversations: list[str] = []
    """The operations whose processes were alive at the last report."""
    outage: str | None = None
    """The id of the run that represents the current outage."""


def get(connection: sa.Connection, name: str) -> Host | None:
    return key_value.read(connection, _PREFIX + name, Host)


def get_for_update(connection: sa.Connection, name: str) -> Host | None:
    locks.lock(connection, ("report of", name))
    return get(connection, name)


def is_quiet(connection: sa.Connection, name: str, now: Instant) -> bool:
    host = get(connection, name)
    return host is not None and now - host.seen_at > QUIET_AFTER_S


def all_hosts(connection: sa.Connection) -> list[Host]:
    query = sa.select(notes.c.value).where(notes.c.name.startswith(_PREFIX))
    return [msgspec.json.decode(value, type=Host) for value in connection.scalars(query)]


def save(connection: sa.Connection, host: Host) -> None:
    key_value.write(connection, _PREFIX + host.name, host)


def shift(connection: sa.Connection, step: ClockStep) -> None:
    for host in all_hosts(connection):
        save(connection, replace(host, seen_at=host.seen_at + step.by_s))


def delete(connection: sa.Connection, name: str) -> None:
    connection.execute(notes.delete().where(notes.c.name == _PREFIX + name))


def database_id(connection: sa.Connection) -> str:
    """Return the id that tells this database from one that replaces it, creating it on first use."""
    locks.lock(connection, ("database_id",))
    if (id := key_value.read(connection, "database_id", str)) is None:
        key_value.write(connection, "database_id", id := secrets.token_hex(8))
    return id


def log_after(connection: sa.Connection, number: int, limit: int) -> tuple[list[Event], int]:
    """Return the events after this row number, and the number to continue from. The database must not be shared."""
    # SQLite uses the highest numbers again once retention has dropped their rows.
    number = min(number, connection.scalar(sa.select(sa.func.max(events.c.id))) or 0)
    query = sa.select(events.c.id, events.c.body, operations.c.name, events.c.observed_at)
    query = query.join_from(events, operations, events.c.operation_id == operations.c.id)
    rows = connection.execute(query.where(events.c.id > number).order_by(events.c.id).limit(limit)).all()
    return [decode_event(body, name, at) for _, body, name, at in rows], rows[-1].id if rows else number


def live_terminals(connection: sa.Connection, also: list[str]) -> dict[str, Terminal]:
    """Return the terminals whose process is alive, and those of the operations in `also`, without their addresses."""
    query = sa.select(operations.c.name, operations.c.terminal, operations.c.alive)
    query = query.where(sa.or_(operations.c.alive, operations.c.name.in_(also)), operations.c.terminal.is_not(None))
    return {name: replace(decode_terminal(stored), alive=alive) for name, stored, alive in connection.execute(query)}
