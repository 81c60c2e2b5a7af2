"""The dashboard's queries. The database does the counting and the limiting, and only a page's rows are decoded."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import sqlalchemy as sa

from headway.engine.run import ATTENTION_EXPIRES_S
from headway.model.events import Instant, RunKey
from headway.model.records import FOLLOW_UPS, OperationRecord, RunRecord
from headway.model.verdicts import ENDED, IN_CYCLE, State
from headway.storage import event_log, queries
from headway.storage.database import select_in
from headway.storage.queries import FOLLOW_UP_RANK, ROW_IDS, RUNS, URGENCY_RANK, record_of
from headway.storage.schema import events, operations, runs
from headway.storage.search import ALIVE, LABELS, Condition

Section = Literal["needs_you", "follow_up", "your_turn", "working", "waiting", "finished"]

FINISHED_COUNTED = 1000
CHOICES_FROM_LATEST = 2000
CHOICES = 100
STILL_ACTIVE_S = 900.0

REPEATS = sa.and_(runs.c.group_key.is_not(None), runs.c.state.in_(sorted(ENDED)))
"""The run is one of a job's or a service's repeated failures."""

_IDS = 16 * ROW_IDS  # Above any row id, with room for a rank within a section.
_RUNS_IN_A_ROW = 50  # The runs allowed for each row of an earlier page.
# Listing every state lets the database use the index on state and attention.
_ATTENTION = sa.and_(runs.c.state.in_(get_args(State)), runs.c.attention == sa.true())


class Pick(NamedTuple):
    """A row of the page."""

    run_id: int  # The latest of its runs that belong in the section, or the first of a cycle.
    group: str | None = None  # Set if the row stands for a whole group.
    since: Instant | None = None  # In "Needs you", when the oldest of its troubles began.


class Picks(NamedTuple):
    total: int
    rows: list[Pick]
    is_capped: bool = False  # Older runs were not counted, so there are more than `total`.


def pick(
    connection: sa.Connection,
    only: Section | None,
    filters: Sequence[Condition],
    now: Instant,
    limit: int,
    skip: int = 0,
    *,
    is_search: bool = False,
) -> dict[Section, Picks]:
    """Return the rows of one section, or of all. An operation goes in the first section that a matching run fits.

    A search gives each repeated failure its own row, since only some of them may match.
    """
    fits = _section_conditions(now)
    # Repeated failures have a row, but it does not stand for the rest of their operations.
    claims: dict[Section, Condition] = {**fits, "needs_you": sa.and_(_ATTENTION, ~REPEATS)}
    found: dict[Section, Picks] = {}
    if only in (None, "needs_you"):
        found["needs_you"] = _attention_rows(connection, filters, limit, skip, is_search)
    if only not in ("needs_you", "finished"):
        found |= _open_rows(connection, claims, filters, limit, skip)
    if only in (None, "finished"):
        is_open, is_elsewhere = sa.or_(*fits.values()), sa.or_(*(claims if is_search else fits).values())
        found["finished"] = _finished_rows(connection, is_open, is_elsewhere, filters, limit, skip)
    return {only: found[only]} if only else found


def by_row(*conditions: Condition) -> Condition:
    """Put conditions inside a CASE, so that the database tests them on the rows that it has, and uses no index."""
    return sa.case((sa.and_(sa.true(), *conditions), 1), else_=0) == 1


def _section_conditions(now: Instant) -> dict[Section, Condition]:
    # Once the question at the end of a chain has expired, the runs that wait behind it are hidden too.
    is_current = sa.or_(runs.c.reason == "on_external", runs.c.last_evidence_at > now - ATTENTION_EXPIRES_S)
    is_alive, later = runs.c.operation_id.in_(sa.select(operations.c.id).where(ALIVE)), runs.alias()
    return {
        "needs_you": _ATTENTION,
        "follow_up": sa.and_(
            runs.c.follow_up.is_not(None),  # So that the condition is never null, and can be negated.
            runs.c.follow_up.in_(FOLLOW_UPS),  # So that the index is used.
            ~runs.c.attention,
            sa.or_(runs.c.last_evidence_at > now - ATTENTION_EXPIRES_S, is_alive),
            ~sa.exists().where(
                later.c.job == runs.c.job,
                later.c.project.is_not_distinct_from(runs.c.project),
                sa.func.coalesce(later.c.task, later.c.job) == sa.func.coalesce(runs.c.task, runs.c.job),
                later.c.started_at > runs.c.started_at,
            ),
        ),
        "your_turn": sa.and_(is_alive, runs.c.awaits_prompt, ~runs.c.attention),
        "working": runs.c.state == "working",
        "waiting": sa.and_(runs.c.state == "waiting", is_current),
    }


def _open_rows(
    connection: sa.Connection, fits: dict[Section, Condition], filters: Sequence[Condition], limit: int, skip: int
) -> dict[Section, Picks]:
    """Return the sections of open operations that need no attention, in one pass over open runs.

    The newest run is first. Follow-ups are in the order of their rank, and then of their last evidence.
    """
    # Pack the section and the run into one number, whose minimum is an operation's first section and latest run.
    places = {section: (rank + 1) * _IDS - runs.c.id for rank, section in enumerate(fits)}
    places["follow_up"] -= (len(FOLLOW_UPS) - sa.cast(FOLLOW_UP_RANK, sa.BigInteger)) * ROW_IDS
    placed = sa.union_all(
        *(sa.select(runs.c.operation_id, places[each].label("place")).where(fits[each], *filters) for each in fits)
    ).subquery()
    place = sa.func.min(placed.c.place)
    best = sa.select(placed.c.operation_id, place.label("place")).group_by(placed.c.operation_id).cte()
    total = sa.select(sa.func.count()).select_from(best)
    ended_at = sa.select(runs.c.last_evidence_at).where(runs.c.id == ROW_IDS - best.c.place % ROW_IDS).scalar_subquery()
    sections = []
    for rank, section in list(enumerate(fits))[1:]:
        within = best.c.place.between(rank * _IDS, (rank + 1) * _IDS - 1)
        query = sa.select(best, total.where(within).correlate(None).scalar_subquery().label("total")).where(within)
        if section == "follow_up":
            query = query.add_columns(ended_at.label("at")).order_by(best.c.place // ROW_IDS, sa.desc("at"))
        else:
            query = query.add_columns(sa.literal_column("0").label("at"))
        sections.append(sa.select(query.order_by(best.c.place).limit(limit).offset(skip).subquery()))
    rows = connection.execute(sa.union_all(*sections)).all()
    rows = sorted(rows, key=lambda row: (row.place // ROW_IDS, -row.at, row.place))
    found = {}
    for rank, section in list(enumerate(fits))[1:]:
        own = [row for row in rows if row.place // _IDS == rank]
        picks = [Pick(-row.place % ROW_IDS) for row in own]
        found[section] = Picks(own[0].total if own else 0, picks)
    return found


def _attention_rows(
    connection: sa.Connection, filters: Sequence[Condition], limit: int, skip: int, is_search: bool
) -> Picks:
    """Return a row for each group and each other run that needs attention: by `urgency`, and then the oldest first."""
    group = sa.case((~REPEATS, runs.c.group_key)) if is_search else runs.c.group_key
    marked = (
        sa.select(
            runs.c.id,
            runs.c.since,
            group.label("group_key"),
            sa.case((group.is_(None), runs.c.id)).label("alone"),
            sa.case((runs.c.reason.in_(IN_CYCLE), runs.c.id)).label("in_cycle"),
            URGENCY_RANK.label("urgency"),
        )
        .where(_ATTENTION, *filters)
        .subquery()
    )
    lead = sa.func.coalesce(sa.func.min(marked.c.in_cycle), sa.func.max(marked.c.id))
    since = sa.func.min(marked.c.since)
    query = sa.select(lead, marked.c.group_key, since, sa.func.count().over())
    query = query.group_by(marked.c.group_key, marked.c.alone).order_by(sa.func.min(marked.c.urgency), since, lead)
    rows = connection.execute(query.limit(limit).offset(skip)).all()
    return Picks(rows[0][3] if rows else 0, [Pick(*row[:3]) for row in rows])


def _finished_rows(
    connection: sa.Connection,
    is_open: Condition,
    is_elsewhere: Condition,
    filters: Sequence[Condition],
    limit: int,
    skip: int,
) -> Picks:
    """Return the operations that no other section has, the latest first. All runs are searched, but not all counted."""
    depth = FINISHED_COUNTED + _RUNS_IN_A_ROW * skip
    searched = sa.select(runs.c.operation_id, runs.c.id, runs.c.last_evidence_at).where(~is_open)
    if filters and connection.dialect.name == "sqlite":
        # By themselves, the filters need only the index `runs_searched`.
        searched = searched.where(runs.c.id.in_(sa.select(runs.c.id).where(*filters).correlate(None)))
    else:
        searched = searched.where(*filters)
    while True:
        # The limit keeps the database from scanning all runs by operation, which it would do for the GROUP BY.
        recent = searched.order_by(runs.c.id.desc()).limit(depth + 1).cte()
        latest = sa.func.max(recent.c.id).label("id"), sa.func.max(recent.c.last_evidence_at).label("at")
        each = sa.select(recent.c.operation_id, *latest).group_by(recent.c.operation_id).subquery()
        has_a_row = sa.exists().where(runs.c.operation_id == each.c.operation_id, by_row(is_elsewhere, *filters))
        kept = sa.select(each.c.id, each.c.at, sa.func.count().over().label("total")).where(~has_a_row)
        page = kept.order_by(each.c.at.desc(), each.c.id.desc()).limit(limit).offset(skip).subquery()
        counted = sa.select(sa.func.count().label("runs")).select_from(recent).subquery()
        query = sa.select(counted, page).outerjoin_from(counted, page, sa.true())
        rows = connection.execute(query.order_by(page.c.at.desc(), page.c.id.desc())).all()
        total, is_capped = rows[0].total or 0, rows[0].runs > depth
        # A few long conversations can hold all the runs that were counted.
        if total > skip + limit or not is_capped:
            return Picks(total, [Pick(row.id) for row in rows if row.id], is_capped)
        depth *= 8


def count_stuck_though_dismissed(connection: sa.Connection, now: Instant) -> int:
    """Count the runs that were dismissed while stuck, and are still active."""
    is_live = runs.c.state == "stuck", runs.c.last_evidence_at > now - STILL_ACTIVE_S
    return connection.scalar(sa.select(sa.func.count()).where(runs.c.dismissal.is_not(None), *is_live)) or 0


def choices(connection: sa.Connection) -> dict[str, list[str]]:
    """Return the labels of the latest runs, for the filters to offer."""
    latest = sa.select(*(runs.c[name] for name in LABELS)).order_by(runs.c.id.desc()).limit(CHOICES_FROM_LATEST)
    rows = connection.execute(sa.select(latest.subquery()).distinct().limit(10 * CHOICES)).all()
    return {name: sorted({row[at] for row in rows if row[at]})[:CHOICES] for at, name in enumerate(LABELS)}


def is_empty(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(runs.c.id).limit(1)) is None


def judged_together(connection: sa.Connection, names: Iterable[str]) -> list[list[OperationRecord]]:
    """Return the records of these operations and of all that are linked to them, group by group."""
    groups = event_log.linked_groups(connection, event_log.named(connection, names))
    every = [name for group in groups for name in group.values()]
    records = {record.operation: record for record in queries.find_operations(connection, every)}
    return [[records[name] for name in sorted(group.values()) if name in records] for group in groups]


def named_runs(connection: sa.Connection, keys: Iterable[RunKey], now: Instant) -> dict[RunKey, RunRecord]:
    """Look up runs by key, leaving out those that are not stored."""
    by_operation: dict[str, set[str]] = {}
    for operation, run in keys:
        by_operation.setdefault(operation, set()).add(run)
    found = (
        record_of(row, now)
        for operation, names in by_operation.items()
        for row in select_in(connection, RUNS.where(operations.c.name == operation), runs.c.run, names)
    )
    return {run.key: run for run in found}


def count_events(connection: sa.Connection, wanted: event_log.Operations) -> int:
    query = sa.select(sa.func.count()).select_from(events)
    return sum(number for (number,) in select_in(connection, query, events.c.operation_id, wanted))
