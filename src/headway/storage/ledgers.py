"""Store runs' ledgers, and keep track of what they do not cover."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from headway.model.events import Instant
from headway.model.ledger import Ledger, main_model
from headway.storage import key_value
from headway.storage.concurrency import locks
from headway.storage.database import select_in
from headway.storage.event_log import Operations
from headway.storage.schema import counters, escape_nul, ledgers, operations, runs

_MISSING_UP_TO = "ledgers_missing_up_to"
_WATCHED_SINCE = "watched_since"

_COLUMNS = [column.name for column in ledgers.c]
_REPLACE = "do update set " + ", ".join(f"{name} = excluded.{name}" for name in _COLUMNS[2:])

_encode = msgspec.msgpack.Encoder().encode


def save(connection: sa.Connection, found: Iterable[tuple[int, Ledger]]) -> None:
    """Store ledgers, each given with its operation's id."""
    _insert(connection, found, _REPLACE)


def _insert(connection: sa.Connection, found: Iterable[tuple[int, Ledger]], on_conflict: str) -> None:
    # Use the driver directly: this runs with every verdict, and SQLAlchemy's work on each row would double its cost.
    if rows := [_row(id, ledger) for id, ledger in found]:
        marks = ", ".join(["?" if connection.dialect.paramstyle == "qmark" else "%s"] * len(_COLUMNS))
        insert = f"insert into ledgers ({', '.join(_COLUMNS)}) values ({marks})"
        connection.exec_driver_sql(f"{insert} on conflict (operation_id, run) {on_conflict}", rows)


def _row(operation_id: int, ledger: Ledger) -> tuple[object, ...]:
    """Return a ledger's values in the order of the table's columns."""
    charges = ledger.charges
    models = {charge.model for charge in charges}
    model = main_model(charges) if len(models) > 1 else next(iter(models), None)
    return (
        operation_id,
        *[name and escape_nul(name) for name in (ledger.run, *ledger.labels, model)],
        len(models) > 1,
        ledger.outcome.state,
        _encode(ledger.outcome),
        ledger.began_at,
        ledger.ended_at,
        sum(charge.usd for charge in charges),
        sum(charge.stalled_usd for charge in charges),
        ledger.family_usd,
        sum(charge.unpriced for charge in charges),
        ledger.family_unpriced,
        ledger.waited_until,
        ledger.concern,
        ledger.series and _series_id(ledger.series),
        ledger.sample and _encode(ledger.sample),
        _encode(charges),
        _encode(ledger.spans),
    )


@lru_cache(maxsize=1024)
def _series_id(series: tuple[str, str | None]) -> int:
    """Hash a series, since two names can be too long for one of PostgreSQL's index entries."""
    return xxh3_64_intdigest(_encode(series)) >> 1


def note_start(connection: sa.Connection, now: Instant) -> None:
    """Remember when a server first ran on this database. For an upgraded one, its first run's start stands in."""
    if watched_since(connection) is None:
        is_upgraded = connection.scalar(sa.select(counters.c.name).where(counters.c.name == _MISSING_UP_TO))
        first_at = connection.scalar(sa.select(sa.func.min(runs.c.started_at))) if is_upgraded else None
        key_value.write(connection, _WATCHED_SINCE, min(first_at or now, now))


def watched_since(connection: sa.Connection) -> Instant | None:
    return key_value.read(connection, _WATCHED_SINCE, Instant)


def missing(connection: sa.Connection, limit: int) -> Operations:
    """Return the latest of the operations whose ledgers have yet to be derived."""
    query = sa.select(operations.c.id, operations.c.name).where(_is_missing(connection))
    return dict(connection.execute(query.order_by(operations.c.id.desc()).limit(limit)).all())


def count_missing(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(_is_missing(connection))) or 0


def _is_missing(connection: sa.Connection) -> sa.ColumnElement[bool]:
    return operations.c.id <= key_value.read_counter(connection, _MISSING_UP_TO)


def save_missing(connection: sa.Connection, derived: Operations, found: Sequence[tuple[int, Ledger]]) -> None:
    """Store the ledgers of what `missing` returned. Since then, a run may have been deleted or got a newer ledger."""
    locks.lock_rows(connection, operations, {id for id, _ in found})
    names = sa.select(runs.c.operation_id, runs.c.run)
    stored = {tuple(row) for row in select_in(connection, names, runs.c.operation_id, {id for id, _ in found})}
    _insert(connection, [(id, ledger) for id, ledger in found if (id, ledger.run) in stored], "do nothing")
    connection.execute(counters.update().where(counters.c.name == _MISSING_UP_TO).values(value=min(derived) - 1))
