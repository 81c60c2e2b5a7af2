"""Store runs' ledgers, and keep track of the operations that were stored before there were any."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from headway.model.ledger import Ledger, main_model
from headway.storage import key_value
from headway.storage.database import insert, select_in
from headway.storage.event_log import Operations
from headway.storage.schema import counters, ledgers, operations, runs

_MISSING_UP_TO = "ledgers_missing_up_to"

_encode = msgspec.msgpack.Encoder().encode


def save(connection: sa.Connection, found: Iterable[tuple[int, Ledger]]) -> None:
    """Store ledgers, each given with its operation's id."""
    if rows := [_row(id, ledger) for id, ledger in found]:
        statement = insert(connection, ledgers)
        values = {column.name: statement.excluded[column.name] for column in ledgers.c if not column.primary_key}
        connection.execute(statement.on_conflict_do_update(index_elements=["operation_id", "run"], set_=values), rows)


def _row(operation_id: int, ledger: Ledger) -> dict[str, Any]:
    labels, charges = ledger.labels, ledger.charges
    has_several_models = len({charge.model for charge in charges}) > 1
    return {
        "operation_id": operation_id,
        "run": ledger.run,
        "agent": labels.agent,
        "runtime": labels.runtime,
        "project": labels.project,
        "task": labels.task,
        "job": labels.job,
        "model": main_model(charges) if has_several_models else charges[0].model if charges else None,
        "has_several_models": has_several_models,
        "state": ledger.outcome.state,
        "outcome": _encode(ledger.outcome),
        "began_at": ledger.began_at,
        "ended_at": ledger.ended_at,
        "usd": sum(charge.usd for charge in charges),
        "stalled_usd": sum(charge.stalled_usd for charge in charges),
        "family_usd": ledger.family_usd,
        "unpriced": sum(charge.unpriced for charge in charges),
        "family_unpriced": ledger.family_unpriced,
        "waited_until": ledger.waited_until,
        "concern": ledger.concern,
        "series": _series_id(ledger.series) if ledger.series else None,
        "sample": ledger.sample and _encode(ledger.sample),
        "charges": _encode(charges),
        "spans": _encode(ledger.spans),
    }


@lru_cache(maxsize=1024)
def _series_id(series: tuple[str, str | None]) -> int:
    """Hash a series, since two names can be too long for one of PostgreSQL's index entries."""
    return xxh3_64_intdigest(_encode(series)) >> 1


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
    key_value.lock(connection)
    names = sa.select(runs.c.operation_id, runs.c.run)
    stored = {tuple(row) for row in select_in(connection, names, runs.c.operation_id, {id for id, _ in found})}
    if rows := [_row(id, ledger) for id, ledger in found if (id, ledger.run) in stored]:
        connection.execute(insert(connection, ledgers).on_conflict_do_nothing(), rows)
    connection.execute(counters.update().where(counters.c.name == _MISSING_UP_TO).values(value=min(derived) - 1))
