"""Query an operation's runs by how much they need a person."""

from collections.abc import Iterable

import sqlalchemy as sa

from headway.model.events import Instant, RunKey
from headway.model.verdicts import ENDED
from headway.storage.database import select_in
from headway.storage.queries import ROW_IDS, RUNS, URGENCY_RANK, Page, record_of
from headway.storage.schema import operations, runs

_IS_STUCK = runs.c.state.in_(("stuck", "unreachable"))
_URGENCY = sa.case(
    (sa.and_(runs.c.attention, runs.c.state != "uncertain"), 6 - URGENCY_RANK),
    (_IS_STUCK, 3),
    (runs.c.attention, 2),
    (runs.c.state.not_in([*sorted(ENDED), "uncertain"]), 1),
    else_=0,
)


def runs_of(connection: sa.Connection, operation: str, now: Instant, limit: int, before: int | None = None) -> Page:
    """Return a page of an operation's runs: those in trouble, then the open ones, then the rest, each newest first."""
    position = (sa.cast(_URGENCY, sa.BigInteger) * ROW_IDS + runs.c.id).label("position")
    query = RUNS.add_columns(position).where(operations.c.name == operation).order_by(position.desc()).limit(limit + 1)
    rows = connection.execute(query if before is None else query.where(position < before)).all()
    cursor = str(rows[limit - 1].position) if len(rows) > limit else None
    return Page([record_of(row, now) for row in rows[:limit]], cursor)


def in_trouble(connection: sa.Connection, names: Iterable[str]) -> set[RunKey]:
    """Return the runs of these operations that need attention or are stuck."""
    query = sa.select(operations.c.name, runs.c.run).join_from(runs, operations, runs.c.operation_id == operations.c.id)
    found = select_in(connection, query.where(sa.or_(runs.c.attention, _IS_STUCK)), operations.c.name, names)
    return {(operation, run) for operation, run in found}
