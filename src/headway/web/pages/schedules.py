"""The schedules page: each recurring job's latest runs at a glance."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency

from headway.config.schedule import Schedule, slots_after
from headway.config.schema import Task
from headway.model.records import RunRecord
from headway.model.time import as_datetime
from headway.outcomes.matching import job_of
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet
from headway.web.pages import rendering

JOBS_SHOWN = 100
SLOTS_SHOWN = 14


class Job(NamedTuple):
    name: str
    schedule: Schedule | None
    """None for a job that only its runtime has the schedule of."""
    next_at: datetime | None
    runs: list[RunRecord]

    @property
    def needs_attention(self) -> bool:
        return any(run.attention for run in self.runs)


@get("/schedules", include_in_schema=False)
async def schedules_page(monitor: NamedDependency[Monitor]) -> rendering.Html:
    jobs = await monitor.query(_jobs, monitor.config.tasks)
    return await rendering.page(monitor, "schedules.html", jobs=jobs, slots=SLOTS_SHOWN, most=JOBS_SHOWN)


def _jobs(connection: sa.Connection, tasks: Sequence[Task]) -> list[Job]:
    now, jobs = clock.now(), []
    scheduled = [(task, task.schedule) for task in tasks if task.schedule]
    names = dict.fromkeys([*(job_of(task) for task, _ in scheduled), *fleet.jobs(connection, JOBS_SHOWN)])
    latest = {name: fleet.latest_of_job(connection, name, now, SLOTS_SHOWN) for name in names}
    for task, schedule in scheduled:
        # A run that names a job of its own keeps that name under its task.
        own = [name for name, runs in latest.items() if name == job_of(task) or (runs and runs[-1].task == task.name)]
        runs = sorted((run for name in own for run in latest.pop(name)), key=lambda run: run.started_at)
        slot = next(slots_after(schedule, now), None)
        jobs.append(Job(task.name, schedule, as_datetime(slot.at) if slot else None, runs[-SLOTS_SHOWN:]))
    jobs += [Job(name, None, None, runs) for name, runs in latest.items()]
    return sorted(jobs, key=lambda job: (not job.needs_attention, job.name.casefold()))
