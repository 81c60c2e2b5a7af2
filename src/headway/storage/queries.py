"""Query the stored verdicts."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from headway.engine.attention import URGENCY
from headway.engine.report import Assessment
from headway.model.events import Instant
from headway.model.records import FOLLOW_UPS, OperationRecord, RunRecord, Terminal
from headway.model.verdicts import ON_PERSON
from headway.storage import key_value
from headway.storage.concurrency.revisions import UNNUMBERED
from headway.storage.database import select_in
from headway.storage.schema import UNJUDGED, escape_nul, operations, runs

_decode_assessment = msgspec.msgpack.Decoder(Assessment).decode
decode_terminal = msgspec.msgpack.Decoder(Terminal).decode
_decode_operation = msgspec.msgpack.Decoder(OperationRecord).decode

RUNS = sa.select(
    runs.c.id, runs.c.revision, runs.c.assessment, runs.c.attention, operations.c.terminal, operations.c.alive
).join_from(runs, operations, runs.c.operation_id == operations.c.id)
FOLLOW_UP_RANK = sa.case(
    {name: rank for rank, name in enumerate(FOLLOW_UPS)}, value=runs.c.follow_up, else_=len(FOLLOW_UPS)
)
URGENCY_RANK = sa.case((runs.c.reason.in_(ON_PERSON), 1), else_=sa.case(URGENCY, value=runs.c.state, else_=2))
"""`attention.urgency`, for the database."""
ROW_IDS = 2**48  # Above any row id.
Order = Literal["newest", "follow_up", "urgency"]

_POSITION: dict[Order, sa.ColumnElement[int]] = {
    "newest": runs.c.id,
    "follow_up": (len(FOLLOW_UPS) - sa.cast(FOLLOW_UP_RANK, sa.BigInteger)) * ROW_IDS + runs.c.id,
    "urgency": sa.cast(sa.case((runs.c.attention, 4 - URGENCY_RANK), else_=0), sa.BigInteger) * ROW_IDS + runs.c.id,
}
_YOUR_TURN = sa.and_(runs.c.awaits_prompt, operations.c.alive.is_(True))


class Filter(Struct, frozen=True, kw_only=True):
    """Conditions on runs. A field that is not set matches every run."""

    states: Sequence[str] = ()
    follow_ups: Sequence[str] = ()
    reason: str | None = None
    attention: bool | None = None
    your_turn: bool | None = None
    operation: str | None = None
    run: str | None = None
    agent: str | None = None
    runtime: str | None = None
    project: str | None = None
    job: str | None = None
    task: str | None = None
    name: str | None = None  # An agent's name, OPERATION/RUN, or the start of a run's or an operation's id.
    since: Instant | None = None


class Page(Struct, frozen=True):
    runs: list[RunRecord]
    next: str | None


class Stats(Struct, frozen=True):
    events: int
    runs: dict[str, int]  # By state.
    attention: int
    unjudged: int  # Operations with events that their verdicts do not reflect yet.


def find_runs(
    connection: sa.Connection,
    wanted: Filter,
    now: Instant,
    limit: int,
    before: int | None = None,
    order: Order = "newest",
) -> Page:
    """Return a page of runs, the newest first or by rank. Pages follow row ids, so new runs do not shift them."""
    position = _POSITION[order].label("position")
    query = RUNS.add_columns(position).where(*_conditions(wanted)).order_by(position.desc()).limit(limit + 1)
    rows = connection.execute(query if before is None else query.where(position < before)).all()
    cursor = str(rows[limit - 1].position) if len(rows) > limit else None
    return Page([record_of(row, now) for row in rows[:limit]], cursor)


def _conditions(wanted: Filter) -> list[sa.ColumnElement[bool]]:
    exact = ("reason", "attention", "run", "runtime", "project", "job", "task")
    conditions = [runs.c[name] == value for name in exact if (value := getattr(wanted, name)) is not None]
    if wanted.agent is not None:
        conditions.append(_is_called(wanted.agent))
    if wanted.follow_ups:
        conditions.append(runs.c.follow_up.in_(wanted.follow_ups))
    if wanted.states:
        conditions.append(runs.c.state.in_(wanted.states))
    if wanted.operation is not None:
        conditions.append(operations.c.name == wanted.operation)
    if wanted.your_turn is not None:
        conditions.append(_YOUR_TURN if wanted.your_turn else ~_YOUR_TURN)
    if wanted.since is not None:
        conditions.append(runs.c.last_evidence_at >= wanted.since)
    if name := wanted.name:
        length = len(escape_nul(name))
        begins = [sa.func.substr(id, 1, length, type_=id.type) == name for id in (runs.c.run, operations.c.name)]
        ends = sa.func.substr(runs.c.run, 29, type_=runs.c.run.type) == name  # A UUIDv7 is shown by its end.
        conditions.append(sa.or_(_is_called(name), operations.c.name + "/" + runs.c.run == name, *begins, ends))
    return conditions


def _is_called(name: str) -> sa.ColumnElement[bool]:
    return sa.or_(runs.c.agent == name, runs.c.command == name)


def changed_runs(connection: sa.Connection, after: int, now: Instant, limit: int) -> list[tuple[int, RunRecord]]:
    """Return the runs whose verdict, attention or follow-up changed after a revision, each with its latest revision."""
    query = RUNS.where(runs.c.revision > after, runs.c.revision < UNNUMBERED).order_by(runs.c.revision).limit(limit)
    return [(row.revision, record_of(row, now)) for row in connection.execute(query).all()]


def record_of(row: Any, now: Instant) -> RunRecord:
    """Decode a row of `RUNS`. The attention column wins over the record's, since a job's success may clear it."""
    terminal = replace(decode_terminal(row.terminal), alive=row.alive) if row.terminal else None
    record = _decode_assessment(row.assessment).as_of(now, terminal)
    return record if record.attention == row.attention else replace(record, attention=row.attention)


def find_operations(connection: sa.Connection, names: Sequence[str]) -> list[OperationRecord]:
    query = sa.select(operations.c.record).where(operations.c.record.is_not(None))
    return [_decode_operation(row.record) for row in select_in(connection, query, operations.c.name, names)]


def stats(connection: sa.Connection) -> Stats:
    counts = sa.select(runs.c.state, runs.c.attention, sa.func.count()).group_by(runs.c.state, runs.c.attention)
    by_state, attention = dict[str, int](), 0
    for state, needs_attention, number in connection.execute(counts):
        by_state[state] = by_state.get(state, 0) + number
        attention += number if needs_attention else 0
    unjudged = connection.scalar(sa.select(sa.func.count()).where(operations.c.due_at <= UNJUDGED)) or 0
    return Stats(key_value.read_total(connection, "events"), by_state, attention, unjudged)


def began_between(connection: sa.Connection, start: Instant, end: Instant, task: str | None = None) -> list[RunRecord]:
    query = sa.select(runs.c.assessment).where(runs.c.started_at.between(start, end)).order_by(runs.c.started_at)
    rows = connection.scalars(query.where(runs.c.task == task) if task else query)
    return [_decode_assessment(row).record for row in rows]
