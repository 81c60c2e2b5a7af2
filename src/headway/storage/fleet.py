"""The dashboard's queries. The database does the counting and the limiting, and only a page's rows are decoded."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import sqlalchemy as sa
from msgspec import Struct

from headway.engine.run import ATTENTION_EXPIRES_S
from headway.model.events import Instant, RunKey
from headway.model.records import FOLLOW_UPS, OperationRecord, RunRecord
from headway.model.verdicts import ENDED, State
from headway.storage import event_log, queries
from headway.storage.database import select_in
from headway.storage.queries import FOLLOW_UP_RANK, ROW_IDS, RUNS, decode_terminal, record_of
from headway.storage.schema import escape_nul, events, operations, runs

Section = Literal["needs_you", "follow_up", "your_turn", "working", "waiting", "finished"]

FINISHED_LOOKED_AT = 1000
OPEN_MEMBERS = 30
RECENT_MEMBERS = 4
PARENTS_FOLLOWED = 3
CHOICES_FROM_LATEST = 2000
CHOICES = 100
LABELS = ("runtime", "project", "task")

Condition = sa.ColumnElement[bool]

_IDS = 16 * ROW_IDS  # Above any row id, with room for a rank within a section.
_RUNS_IN_A_ROW = 50  # The runs allowed for each row of an earlier page.
_ALIVE = operations.c.alive == sa.true()
# Listing every state lets the database use the index on state and attention.
_ATTENTION = sa.and_(runs.c.state.in_(get_args(State)), runs.c.attention == sa.true())
_JOB_RESULT = sa.and_(runs.c.job.is_not(None), runs.c.state.in_(sorted(ENDED)))
_ON_PERSON = runs.c.reason.in_(("needs_human", "human_overdue"))
_SEARCHED = (runs.c.agent, runs.c.run, runs.c.project, runs.c.job, runs.c.task, runs.c.runtime, runs.c.reason)


class FleetFilter(Struct, frozen=True, kw_only=True):
    """The dashboard's filters. A field that is not set matches every run."""

    words: Sequence[str] = ()
    titled: Mapping[str, Sequence[RunKey]] = {}
    """By word, the runs whose title holds it."""
    state: str | None = None
    follow_up: str | None = None
    runtime: str | None = None
    project: str | None = None
    task: str | None = None


class Pick(NamedTuple):
    """An operation that has a row on the page."""

    operation_id: int
    run_id: int  # The latest of its runs that belong in the section.
    repeats: int = 1  # How many ended runs of that run's job need attention.


class Picks(NamedTuple):
    total: int
    rows: list[Pick]
    is_capped: bool = False  # Older runs were not searched, so there may be more than `total`.


class Members(NamedTuple):
    total: int
    runs: dict[int, RunRecord]  # By row id, the oldest first.


def pick(
    connection: sa.Connection, only: Section | None, wanted: FleetFilter, now: Instant, limit: int, skip: int = 0
) -> dict[Section, Picks]:
    """Return the rows of one section, or of all. An operation goes in the first section that a matching run fits."""
    filters, fits = _conditions(connection, wanted), _section_conditions(now)
    found: dict[Section, Picks] = {}
    if only in (None, "needs_you"):
        found["needs_you"] = _attention_rows(connection, filters, limit, skip)
    if only not in ("needs_you", "finished"):
        found |= _open_rows(connection, fits, filters, limit, skip)
    if only in (None, "finished"):
        # Finished runs are most of the store, so only a filtered search of this one section scans them all.
        depth = None if only and filters else FINISHED_LOOKED_AT + _RUNS_IN_A_ROW * skip
        found["finished"] = _finished_rows(connection, fits, filters, depth, limit, skip)
    return {only: found[only]} if only else found


def _section_conditions(now: Instant) -> dict[Section, Condition]:
    # Once the question at the end of a chain has expired, the runs that wait behind it are hidden too.
    is_current = sa.or_(runs.c.reason == "on_external", runs.c.last_evidence_at > now - ATTENTION_EXPIRES_S)
    is_alive, later = runs.c.operation_id.in_(sa.select(operations.c.id).where(_ALIVE)), runs.alias()
    return {
        "needs_you": _ATTENTION,
        "follow_up": sa.and_(
            runs.c.follow_up.is_not(None),
            ~runs.c.attention,
            sa.or_(runs.c.last_evidence_at > now - ATTENTION_EXPIRES_S, is_alive),
            ~sa.exists().where(
                later.c.job == runs.c.job,
                later.c.project.is_not_distinct_from(runs.c.project),
                later.c.started_at > runs.c.started_at,
            ),
        ),
        "your_turn": sa.and_(is_alive, runs.c.awaits_prompt),
        "working": runs.c.state == "working",
        "waiting": sa.and_(runs.c.state == "waiting", is_current),
    }


def _conditions(connection: sa.Connection, wanted: FleetFilter) -> list[Condition]:
    conditions = [runs.c[name] == value for name in ("state", "follow_up", *LABELS) if (value := getattr(wanted, name))]
    if not wanted.words:
        return conditions
    alive = sa.select(operations.c.id, operations.c.terminal).where(_ALIVE)
    terminals = {id: (decode_terminal(terminal).name or "").casefold() for id, terminal in connection.execute(alive)}
    operation = sa.select(operations.c.name).where(operations.c.id == runs.c.operation_id).scalar_subquery()
    texts = [sa.type_coerce(text, sa.Text) for text in (*_SEARCHED, operation)]
    for word in wanted.words:
        named: Condition = runs.c.operation_id.in_([id for id, name in terminals.items() if word.casefold() in name])
        if keys := wanted.titled.get(word):
            owners = sa.select(operations.c.id).where(operations.c.name.in_({name for name, _ in keys}))
            named |= sa.and_(runs.c.operation_id.in_(owners), runs.c.run.in_({run for _, run in keys}))
        conditions.append(sa.or_(named, *(text.icontains(escape_nul(word), autoescape=True) for text in texts)))
    return conditions


def _open_rows(
    connection: sa.Connection, fits: dict[Section, Condition], filters: list[Condition], limit: int, skip: int
) -> dict[Section, Picks]:
    """Return the sections of open operations that need no attention, in one pass over open runs.

    The newest run is first. Follow-ups are in the order of their rank, and then of their last evidence.
    """
    # A job's row shows only its latest failure, so it does not replace the rows of its other operations.
    fits = fits | {"needs_you": sa.and_(_ATTENTION, ~_JOB_RESULT)}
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
        picks = [Pick(row.operation_id, -row.place % ROW_IDS) for row in own]
        found[section] = Picks(own[0].total if own else 0, picks)
    return found


def _attention_rows(connection: sa.Connection, filters: list[Condition], limit: int, skip: int) -> Picks:
    """Return the rows that need attention: questions first, `uncertain` last, then by age. A job takes one row."""
    job = sa.case((_JOB_RESULT, runs.c.job))
    marked = (
        sa.select(
            runs.c.id,
            runs.c.started_at,
            job.label("job"),
            sa.case((_JOB_RESULT, runs.c.project)).label("project"),
            sa.case((job.is_(None), runs.c.operation_id)).label("operation_id"),
            sa.case((_ON_PERSON, 0), (runs.c.state == "uncertain", 2), else_=1).label("rank"),
        )
        .where(_ATTENTION, *filters)
        .subquery()
    )
    latest = sa.func.max(marked.c.id)
    query = (
        sa.select(latest, sa.func.count(marked.c.job), sa.func.count().over())
        .group_by(marked.c.job, marked.c.project, marked.c.operation_id)
        .order_by(sa.func.min(marked.c.rank), sa.func.min(marked.c.started_at), latest)
    )
    rows = connection.execute(query.limit(limit).offset(skip)).all()
    owners = sa.select(runs.c.id, runs.c.operation_id).where(runs.c.id.in_([row[0] for row in rows]))
    operation_of = dict(connection.execute(owners).all())
    return Picks(rows[0][2] if rows else 0, [Pick(operation_of[id], id, max(repeats, 1)) for id, repeats, _ in rows])


def _finished_rows(
    connection: sa.Connection,
    fits: dict[Section, Condition],
    filters: list[Condition],
    depth: int | None,
    limit: int,
    skip: int,
) -> Picks:
    """Return the operations with no open run, among the latest `depth` runs that are not open."""
    is_open = sa.or_(*fits.values())
    too_old = sa.select(runs.c.id).where(~is_open).order_by(runs.c.id.desc()).limit(1).offset(depth)
    cutoff = connection.scalar(too_old) if depth else None
    searched = sa.select(runs.c.operation_id, runs.c.id).where(~is_open, *filters, runs.c.id > (cutoff or 0))
    # The limit keeps the database from scanning all runs by operation, which it would do for the GROUP BY.
    recent = searched.order_by(runs.c.id.desc()).limit(depth or _IDS).subquery()
    ended = sa.select(recent.c.operation_id, sa.func.max(recent.c.id).label("id")).group_by(recent.c.operation_id)
    each = ended.subquery()
    # Inside a CASE, so that it is looked up by operation and never by state.
    fitting = sa.case((sa.and_(is_open, *filters), 1), else_=0) == 1
    has_a_row = sa.exists().where(runs.c.operation_id == each.c.operation_id, fitting)
    query = sa.select(each, sa.func.count().over()).where(~has_a_row).order_by(each.c.id.desc())
    rows = connection.execute(query.limit(limit).offset(skip)).all()
    return Picks(rows[0][2] if rows else 0, [Pick(operation, run) for operation, run, _ in rows], cutoff is not None)


def members(connection: sa.Connection, picks: Sequence[Pick], now: Instant) -> dict[int, Members]:
    """Return the runs to show for each operation: the picked ones, the open or recent ones, and their parents."""
    is_open = sa.or_(runs.c.attention, runs.c.state.in_(("working", "waiting")))
    own = runs.c.operation_id
    ranked = (
        sa.select(
            runs.c.id,
            own,
            is_open.label("is_open"),
            sa.func.row_number()
            .over(partition_by=own, order_by=(runs.c.attention.desc(), is_open.desc(), runs.c.id))
            .label("urgency"),
            sa.func.row_number().over(partition_by=own, order_by=runs.c.id.desc()).label("age"),
            sa.func.count().over(partition_by=own).label("total"),
        )
        .where(own.in_({each.operation_id for each in picks}))
        .subquery()
    )
    shown = sa.or_(
        sa.and_(ranked.c.is_open, ranked.c.urgency <= OPEN_MEMBERS),
        ranked.c.age <= RECENT_MEMBERS,
        ranked.c.id.in_([each.run_id for each in picks]),
    )
    chosen = connection.execute(sa.select(ranked.c.id, ranked.c.operation_id, ranked.c.total).where(shown)).all()
    found = {operation: Members(total, {}) for _, operation, total in chosen}
    wanted: Condition = runs.c.id.in_([row.id for row in chosen])
    for _ in range(1 + PARENTS_FOLLOWED):
        for row in connection.execute(RUNS.add_columns(own).where(wanted)).all():
            found[row.operation_id].runs[row.id] = record_of(row, now)
        absent = [
            sa.and_(own == operation, runs.c.run.in_(parents))
            for operation, (_, known) in found.items()
            if (parents := {run.parent for run in known.values() if run.parent} - {run.run for run in known.values()})
        ]
        if not absent:
            break
        wanted = sa.or_(*absent)
    return {operation: Members(total, dict(sorted(known.items()))) for operation, (total, known) in found.items()}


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


def jobs(connection: sa.Connection) -> list[tuple[str, str | None]]:
    """Return the name and project of the jobs that have runs, the most recently run first."""
    query = sa.select(runs.c.job, runs.c.project).where(runs.c.job.is_not(None)).group_by(runs.c.job, runs.c.project)
    return [
        (job, project) for job, project in connection.execute(query.order_by(sa.func.max(runs.c.started_at).desc()))
    ]


def latest_of_job(
    connection: sa.Connection, job: str, project: str | None, now: Instant, limit: int
) -> list[RunRecord]:
    """Return a job's latest runs, the oldest first."""
    query = RUNS.where(runs.c.job == job, runs.c.project == project)
    query = query.order_by(runs.c.started_at.desc(), runs.c.id.desc()).limit(limit)
    return [record_of(row, now) for row in reversed(connection.execute(query).all())]


def count_events(connection: sa.Connection, wanted: event_log.Operations) -> int:
    query = sa.select(sa.func.count()).select_from(events)
    return sum(number for (number,) in select_in(connection, query, events.c.operation_id, wanted))
