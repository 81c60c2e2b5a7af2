"""Find the run that leads each row of the fleet, and count and list the runs that belong under it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from headway.engine.judge import MAX_DEPTH
from headway.model.events import Instant
from headway.model.records import RunRecord
from headway.storage.database import select_in
from headway.storage.fleet import REPEATS, by_row
from headway.storage.queries import RUNS, record_of
from headway.storage.schema import runs
from headway.storage.search import Condition

MAX_LISTED = 10

Relation = Literal["grouped", "blocked", "subagents", "others"]
"""In its group; queued behind it; its descendants; or elsewhere in its operation."""


class Listed(NamedTuple):
    total: int = 0
    runs: Sequence[RunRecord] = ()
    """Up to `MAX_LISTED` of them, open ones by preference, the oldest first."""


def leads(connection: sa.Connection, picks: Sequence[int], filters: Sequence[Condition]) -> dict[int, int]:
    """Return each run's top ancestor, or itself. One that does not match, or has a row of its own, ends the search."""
    columns = runs.c.id, runs.c.operation_id, runs.c.parent
    start = sa.select(runs.c.id.label("pick"), *columns, sa.literal_column("0", sa.Integer).label("depth"))
    up = start.where(runs.c.id.in_(picks), runs.c.parent.is_not(None)).cte(recursive=True)
    is_parent = sa.and_(runs.c.operation_id == up.c.operation_id, runs.c.run == up.c.parent)
    # Senders choose `parent`, so it may form a cycle.
    step = sa.select(up.c.pick, *columns, up.c.depth + 1).join_from(up, runs, is_parent).where(up.c.depth < MAX_DEPTH)
    up = up.union_all(step.where(by_row(~runs.c.attention, *filters)))
    found = connection.execute(sa.select(up.c.pick, up.c.id).where(up.c.depth > 0).order_by(up.c.depth)).all()
    return {id: id for id in picks} | dict(found)


def records(connection: sa.Connection, ids: Sequence[int], now: Instant) -> dict[int, RunRecord]:
    return {row.id: record_of(row, now) for row in select_in(connection, RUNS, runs.c.id, ids)}


def listed_under(
    connection: sa.Connection,
    lead_ids: Sequence[int],
    groups: Mapping[str, int],
    filters: Sequence[Condition],
    now: Instant,
    *,
    with_ended: bool,
) -> dict[int, dict[Relation, Listed]]:
    """Return the matching runs under each lead. `groups` has the leads that stand for a group, by its key.

    An operation's earlier, finished runs are among the "others" only `with_ended`.
    """
    parts = _relations(lead_ids, groups, filters, with_ended)
    every = sa.union_all(*(part.add_columns(sa.literal(name).label("relation")) for name, part in parts.items()))
    each = every.subquery()
    within = each.c.lead, each.c.relation
    ranked = sa.select(
        each,
        sa.func.count().over(partition_by=within).label("total"),
        sa.func.row_number().over(partition_by=within, order_by=(each.c.is_open.desc(), each.c.id.desc())).label("at"),
    ).subquery()
    rows = connection.execute(sa.select(ranked).where(ranked.c.at <= MAX_LISTED).order_by(ranked.c.id)).all()
    loaded = records(connection, list({row.id for row in rows}), now)
    found: dict[int, dict[Relation, Listed]] = {}
    # On PostgreSQL an operation can expire between two queries.
    for row in (row for row in rows if row.id in loaded):
        so_far = found.setdefault(row.lead, {}).get(row.relation, Listed())
        found[row.lead][row.relation] = Listed(row.total, [*so_far.runs, loaded[row.id]])
    return found


def _relations(
    lead_ids: Sequence[int], groups: Mapping[str, int], filters: Sequence[Condition], with_ended: bool
) -> dict[Relation, sa.Select[Any, Any, Any]]:
    """Return a query for each relation: the lead's id, the run's id, and whether the run is open."""
    is_open = sa.or_(runs.c.attention, runs.c.state.in_(("working", "waiting")))

    def listing(lead: sa.ColumnElement[int]) -> sa.Select[Any, Any, Any]:
        return sa.select(lead.label("lead"), runs.c.id, is_open.label("is_open"))

    # The runs that the rows stand for.
    columns = runs.c.id, runs.c.operation_id, runs.c.run, sa.and_(runs.c.attention, REPEATS).label("repeats")
    of_group = sa.case(dict(groups), value=runs.c.group_key) if groups else runs.c.id
    shown = sa.union(
        sa.select(runs.c.id.label("lead"), *columns).where(runs.c.id.in_(lead_ids)),
        sa.select(of_group, *columns).where(runs.c.group_key.in_(groups), by_row(runs.c.attention)),
    ).cte()
    # Repeated failures do not stand for their operations, whose other runs have rows of their own.
    homes = sa.select(shown.c.operation_id, sa.func.min(shown.c.lead).label("lead")).where(~shown.c.repeats)
    home = homes.group_by(shown.c.operation_id).subquery()

    family = sa.select(shown.c.lead, shown.c.id, shown.c.operation_id, shown.c.run).where(shown.c.id == shown.c.lead)
    down = family.cte(recursive=True)
    is_child = sa.and_(runs.c.operation_id == down.c.operation_id, runs.c.parent == down.c.run)
    down = down.union(sa.select(down.c.lead, *columns[:3]).join_from(down, runs, is_child))

    is_behind = sa.and_(runs.c.operation_id == shown.c.operation_id, runs.c.root_cause == shown.c.run)
    blocked = listing(shown.c.lead).join_from(shown, runs, is_behind).where(by_row(~runs.c.attention, *filters))
    is_current = sa.true() if with_ended else is_open
    return {
        "grouped": listing(shown.c.lead)
        .join_from(shown, runs, runs.c.id == shown.c.id)
        .where(runs.c.id != shown.c.lead),
        "blocked": blocked,
        "subagents": listing(down.c.lead)
        .join_from(down, runs, runs.c.id == down.c.id)
        .where(runs.c.id != down.c.lead, by_row(*filters)),
        "others": listing(home.c.lead)
        .join_from(home, runs, runs.c.operation_id == home.c.operation_id)
        .where(by_row(~runs.c.attention, is_current, *filters), runs.c.id.not_in(sa.select(down.c.id)))
        .where(runs.c.id.not_in(blocked.with_only_columns(runs.c.id).correlate(None))),
    }
