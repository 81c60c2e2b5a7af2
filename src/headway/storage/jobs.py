"""Query the runs of recurring jobs."""

from typing import NamedTuple

import sqlalchemy as sa

from headway.model.events import Instant
from headway.model.records import RunRecord
from headway.storage.queries import RUNS, record_of
from headway.storage.schema import runs


class JobKey(NamedTuple):
    """Jobs of one name are still apart if their runs are in other projects, or belong to other tasks."""

    job: str
    project: str | None
    task: str | None


def find_jobs(connection: sa.Connection) -> list[JobKey]:
    """Return the jobs that have runs, the most recently run first."""
    labels = runs.c.job, runs.c.project, runs.c.task
    query = sa.select(*labels).where(runs.c.job.is_not(None)).group_by(*labels)
    return [JobKey(*row) for row in connection.execute(query.order_by(sa.func.max(runs.c.started_at).desc()))]


def latest_runs(
    connection: sa.Connection, key: JobKey, now: Instant, limit: int, *, with_missed: bool = True
) -> list[RunRecord]:
    """Return a job's latest runs, the oldest first."""
    query = RUNS.where(runs.c.job == key.job, runs.c.project == key.project, runs.c.task == key.task)
    query = query if with_missed else query.where(runs.c.state != "missed")
    query = query.order_by(runs.c.started_at.desc(), runs.c.id.desc()).limit(limit)
    return [record_of(row, now) for row in reversed(connection.execute(query).all())]
