"""Store verdicts, and the time at which each operation must be judged again."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import inf
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, UnsetType

from headway.engine.attention import job_name
from headway.engine.report import Assessment, Successes, awaits_prompt, is_cleared, latest_successes, succeeded
from headway.model.events import Instant, RunKey
from headway.model.records import OperationRecord, Terminal, began
from headway.storage import search
from headway.storage.concurrency import locks, revisions
from headway.storage.concurrency.shares import EVERYTHING, Share
from headway.storage.database import chunks, insert_in, select_in
from headway.storage.event_log import Operations
from headway.storage.schema import UNJUDGED, ledgers, operations, runs

AWAITS_LEADER = UNJUDGED - 1
"""The `due_at` of an operation that a replica has judged, but whose contracts only the leader can apply."""

_encode = msgspec.msgpack.Encoder().encode
_UPDATE_OPERATION = operations.update().where(operations.c.id == sa.bindparam("row"))
_DUE = (
    sa.select(operations.c.id, operations.c.name)
    .where(operations.c.due_at.between(sa.bindparam("from"), sa.bindparam("now")))
    .order_by(operations.c.due_at)
)


class Judged(NamedTuple):
    operation_id: int
    record: OperationRecord | UnsetType | None  # Unset if unchanged, and None if it turned out to be an alias.
    due_at: Instant
    last_evidence_at: Instant
    assessments: Sequence[Assessment]  # Of the runs that may have changed.
    renamed: Sequence[str] = ()  # The runs that turned out to be aliases.


def due(connection: sa.Connection, now: Instant, leads: bool = True, share: Share = EVERYTHING) -> Operations:
    """Return the operations that have new events or a passed deadline, the longest overdue first."""
    query = _DUE
    if share != EVERYTHING:
        query = query.where(sa.or_(operations.c.id % share.replicas == share.rank, operations.c.due_at < UNJUDGED))
    return dict(connection.execute(query, {"from": -inf if leads else UNJUDGED, "now": now}).all())


def set_due(connection: sa.Connection, ids: Iterable[int], at: Instant) -> None:
    for chunk in chunks(ids):
        connection.execute(operations.update().where(operations.c.id.in_(chunk)).values(due_at=at))


def set_unjudged(connection: sa.Connection, ids: Iterable[int]) -> None:
    """Make operations due, apart from those that another replica has locked or that the leader is to judge."""
    if locks.is_shared(connection):
        is_judged = sa.or_(operations.c.due_at.is_(None), operations.c.due_at > UNJUDGED)
        ids = locks.lock_rows(connection, operations, ids, is_judged, wait=False)
    set_due(connection, ids, UNJUDGED)


def awaiting_leader(connection: sa.Connection, ids: Iterable[int]) -> list[int]:
    query = sa.select(operations.c.id).where(operations.c.due_at < UNJUDGED)
    return [row.id for row in select_in(connection, query, operations.c.id, ids)] if locks.is_shared(connection) else []


def save(connection: sa.Connection, judged: Sequence[Judged], now: Instant = inf) -> set[RunKey]:
    """Store operations' records and their runs' assessments, and return which of those runs need attention."""
    if not judged:
        return set()
    connection.execute(
        _UPDATE_OPERATION,
        [
            {
                "row": each.operation_id,
                "due_at": None if each.due_at == inf else each.due_at,
                "last_evidence_at": each.last_evidence_at,
            }
            for each in judged
        ],
    )
    if described := [each for each in judged if each.record is not UNSET]:
        records = [{"row": each.operation_id, "record": each.record and _encode(each.record)} for each in described]
        connection.execute(_UPDATE_OPERATION, records)
    for each in judged:
        if each.record is None or each.renamed:
            _delete_aliases(connection, each)
    rows = {a.record.key: _row(each.operation_id, a) for each in judged for a in each.assessments}
    if rows:
        successes = latest_successes(assessment.record for each in judged for assessment in each.assessments)
        _clear_jobs(connection, list(rows.values()), successes, now)
        _save_runs(connection, list(rows.values()))
    return {key for key, row in rows.items() if row["attention"]}


def _delete_aliases(connection: sa.Connection, judged: Judged) -> None:
    for table in (runs, ledgers):
        own = table.delete().where(table.c.operation_id == judged.operation_id)
        if judged.record is None:
            connection.execute(own)
        for chunk in chunks(judged.renamed):
            connection.execute(own.where(table.c.run.in_(chunk)))


def _row(operation_id: int, assessment: Assessment) -> dict[str, Any]:
    run = assessment.record
    return {
        "operation_id": operation_id,
        "run": run.run,
        "agent": run.agent,
        "state": run.state,
        "reason": run.reason,
        "attention": run.attention,
        "succeeded": succeeded(run),
        "awaits_prompt": awaits_prompt(run),
        "follow_up": run.follow_up,
        "command": run.command,
        "since": began(run).timestamp(),
        "group_key": run.group,
        "dismissal": (run.dismissal.id or 0) if run.dismissal else None,
        "parent": run.parent,
        "root_cause": run.root_cause,
        "search": search.search_text(search.searched_names(run)),
        "runtime": run.runtime,
        "project": run.project,
        "job": run.job,
        "task": run.task,
        "started_at": run.started_at.timestamp(),
        "last_evidence_at": run.last_evidence_at.timestamp(),
        "assessment": _encode(assessment),
    }


def _save_runs(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    """Upsert runs. A run gets a new revision only if its reason, attention, follow-up or question changed."""
    for row, revision in zip(rows, revisions.take(connection, len(rows)), strict=True):
        row["revision"] = revision
    connection.execute(_upsert_runs(connection.dialect.name, tuple(rows[0])), rows)


@cache
def _upsert_runs(dialect: str, columns: tuple[str, ...]) -> sa.Insert:
    """Building this takes longer than storing a run with it."""
    statement = insert_in(dialect, runs)
    new = statement.excluded
    changed = sa.or_(
        runs.c.reason != new.reason, runs.c.attention != new.attention, runs.c.follow_up.is_distinct_from(new.follow_up)
    )
    changed |= sa.and_(new.attention, runs.c.since != new.since)
    values: dict[str, Any] = {name: new[name] for name in columns if name not in ("operation_id", "run")}
    values["revision"] = sa.case((changed, new.revision), else_=runs.c.revision)
    return statement.on_conflict_do_update(index_elements=["operation_id", "run"], set_=values)


def _clear_jobs(connection: sa.Connection, rows: list[dict[str, Any]], successes: Successes, now: Instant) -> None:
    """Clear the attention of runs, in `rows` or stored, whose job has since succeeded. `successes` is among `rows`.

    A job's runs are judged separately, so only the store sees them together.
    """
    troubled, succeeding = [row for row in rows if row["job"] and row["attention"]], {name[0] for name in successes}
    if not (jobs := succeeding | {row["job"] for row in troubled}):
        return
    # A failure and a success that two replicas judge at once must see each other.
    locks.lock(connection, *(("runs of", job) for job in jobs))
    # A success in the future is from before the clock was set back by days.
    stored = sa.select(runs.c.job, runs.c.task, runs.c.project, sa.func.max(runs.c.started_at))
    stored = stored.where(runs.c.succeeded, runs.c.started_at <= now).group_by(runs.c.job, runs.c.task, runs.c.project)
    latest = {name: dict(by_project) for name, by_project in successes.items()}
    for job, task, project, at in select_in(connection, stored, runs.c.job, jobs):
        by_project = latest.setdefault(job_name(job, task), {})
        by_project[project] = max(at, by_project.get(project, -inf))

    def is_over(run: Mapping[Any, Any]) -> bool:
        by_project = latest.get(job_name(run["job"], run["task"]), {})
        return is_cleared(run["started_at"], run["project"], run["state"], by_project)

    for row in troubled:
        row["attention"] = not is_over(row)
    flagged = sa.select(runs.c.id, runs.c.job, runs.c.task, runs.c.started_at, runs.c.project, runs.c.state)
    found = select_in(connection, flagged.where(runs.c.attention), runs.c.job, succeeding)
    _clear(connection, [row.id for row in found if is_over(row._mapping)])


def clear_attention(connection: sa.Connection, keys: Iterable[RunKey]) -> None:
    """Take runs out of attention until they are next saved."""
    _clear(connection, search.row_ids(connection, keys))


def _clear(connection: sa.Connection, ids: list[int]) -> None:
    if ids:
        numbered = zip(ids, revisions.take(connection, len(ids)), strict=True)
        changes = [{"row": id, "attention": False, "revision": revision} for id, revision in numbered]
        connection.execute(runs.update().where(runs.c.id == sa.bindparam("row")), changes)


def save_terminals(connection: sa.Connection, terminals: Mapping[str, Terminal]) -> None:
    if terminals:
        connection.execute(
            operations.update().where(operations.c.name == sa.bindparam("operation")),
            [{"operation": name, "terminal": _encode(each), "alive": each.alive} for name, each in terminals.items()],
        )


def mark_terminals_unknown(connection: sa.Connection, names: list[str] | None = None) -> None:
    """Mark these operations' processes, or all the live ones, as unknown, since nothing watches them any more."""
    chosen = operations.c.alive if names is None else operations.c.name.in_(names)
    connection.execute(operations.update().where(chosen).values(alive=None))
