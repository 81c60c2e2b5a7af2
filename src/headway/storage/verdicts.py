"""Write down what was concluded, and when it must be looked at again."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from headway.engine.report import Assessment, succeeded
from headway.model.events import Instant
from headway.model.records import OperationRecord, Terminal
from headway.model.verdicts import ENDED
from headway.storage import key_value
from headway.storage.database import chunks, insert
from headway.storage.event_log import Operations
from headway.storage.schema import UNJUDGED, operations, runs

LEFT_TO_THE_LEAD = UNJUDGED - 1
"""The `due_at` of an operation that a replica has judged, but whose contracts only the lead can apply."""

_encode = msgspec.msgpack.Encoder().encode


class Judged(NamedTuple):
    operation_id: int
    record: OperationRecord | None
    """None for a name that turned out to be another operation's."""
    due_at: Instant
    last_evidence_at: Instant
    assessments: Sequence[Assessment]
    """Of the runs that may read differently."""
    renamed: Sequence[str] = ()
    """Runs that turned out to be part of another."""


def due(connection: sa.Connection, now: Instant, leads: bool = True) -> Operations:
    """The operations that have new evidence or whose deadline has passed, the longest overdue first."""
    query = sa.select(operations.c.id, operations.c.name).order_by(operations.c.due_at)
    return dict(connection.execute(query.where(operations.c.due_at.between(-inf if leads else UNJUDGED, now))).all())


def next_due(connection: sa.Connection) -> Instant:
    at = connection.scalar(sa.select(sa.func.min(operations.c.due_at)))
    return inf if at is None else float(at)


def set_due(connection: sa.Connection, ids: Iterable[int], at: Instant) -> None:
    for chunk in chunks(ids):
        connection.execute(operations.update().where(operations.c.id.in_(chunk)).values(due_at=at))


def save(connection: sa.Connection, judged: Sequence[Judged]) -> set[tuple[str, str]]:
    """Return, by operation and id, the runs among these that need attention."""
    if not judged:
        return set()
    key_value.lock(connection)
    connection.execute(
        operations.update().where(operations.c.id == sa.bindparam("row")),
        [
            {
                "row": each.operation_id,
                "due_at": None if each.due_at == inf else each.due_at,
                "last_evidence_at": each.last_evidence_at,
                "record": each.record and _encode(each.record),
            }
            for each in judged
        ],
    )
    for each in judged:
        if each.record is None:
            connection.execute(runs.delete().where(runs.c.operation_id == each.operation_id))
        for chunk in chunks(each.renamed):
            connection.execute(runs.delete().where(runs.c.operation_id == each.operation_id, runs.c.run.in_(chunk)))
    if rows := [_row(each.operation_id, assessment) for each in judged for assessment in each.assessments]:
        _forgive_mended_jobs(connection, rows)
        _save_runs(connection, rows)
    records = (assessment.record for each in judged for assessment in each.assessments)
    return {(run.operation, run.run) for run, row in zip(records, rows, strict=True) if row["attention"]}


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
        "awaits_prompt": run.state in ENDED and not (run.closed or run.parent or run.unattended),
        "runtime": run.runtime,
        "project": run.project,
        "job": run.job,
        "task": run.task,
        "started_at": run.started_at.timestamp(),
        "last_evidence_at": run.last_evidence_at.timestamp(),
        "assessment": _encode(assessment),
    }


def _save_runs(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    for row, revision in zip(rows, _revisions(connection, len(rows)), strict=True):
        row["revision"] = revision
    statement = insert(connection, runs)
    new = statement.excluded
    changed = sa.or_(runs.c.reason != new.reason, runs.c.attention != new.attention)
    values: dict[str, Any] = {name: new[name] for name in rows[0] if name not in ("operation_id", "run")}
    values["revision"] = sa.case((changed, new.revision), else_=runs.c.revision)
    connection.execute(statement.on_conflict_do_update(index_elements=["operation_id", "run"], set_=values), rows)


def _revisions(connection: sa.Connection, number: int) -> range:
    last = key_value.count(connection, "revision", number)
    return range(last - number + 1, last + 1)


def _forgive_mended_jobs(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    """A job's trouble leaves attention once a later run succeeds. Its runs are judged apart, so that is done here."""
    by_job: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        if row["job"] and (row["attention"] or row["succeeded"]):
            by_job.setdefault(row["job"], []).append(row)
    for job, own in by_job.items():
        stored = connection.scalar(sa.select(sa.func.max(runs.c.started_at)).where(runs.c.job == job, runs.c.succeeded))
        mended_at = max([stored or -inf, *(row["started_at"] for row in own if row["succeeded"])])
        for row in own:
            row["attention"] &= row["started_at"] >= mended_at or row["state"] == "waiting"
        earlier = sa.select(runs.c.id).where(runs.c.job == job, runs.c.started_at < mended_at)
        if ids := connection.scalars(earlier.where(runs.c.attention, runs.c.state != "waiting")).all():
            changes = zip(ids, _revisions(connection, len(ids)), strict=True)
            connection.execute(
                runs.update().where(runs.c.id == sa.bindparam("row")),
                [{"row": id, "attention": False, "revision": revision} for id, revision in changes],
            )


def save_terminals(connection: sa.Connection, terminals: Mapping[str, Terminal]) -> None:
    if terminals:
        connection.execute(
            operations.update().where(operations.c.name == sa.bindparam("operation")),
            [{"operation": name, "terminal": _encode(each), "alive": each.alive} for name, each in terminals.items()],
        )


def doubt_terminals(connection: sa.Connection, names: list[str] | None = None) -> None:
    """That a process was alive when it was last watched says nothing of now. With no names, doubt all the living."""
    chosen = operations.c.alive if names is None else operations.c.name.in_(names)
    connection.execute(operations.update().where(chosen).values(alive=None))
