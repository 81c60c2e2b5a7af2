"""The schedules page: the latest runs of each recurring job."""

from collections import Counter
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

MAX_JOBS = 100
MAX_SLOTS = 14


class Job(NamedTuple):
    name: str
    schedule: Schedule | None
    """None if only the job's runtime knows its schedule."""
    next_at: datetime | None
    runs: list[RunRecord]

    @property
    def needs_attention(self) -> bool:
        return any(run.attention for run in self.runs)


@get("/schedules", include_in_schema=False)
async def schedules_page(monitor: NamedDependency[Monitor]) -> rendering.Html:
    jobs = await monitor.query(_jobs, monitor.config.tasks)
    return await rendering.page(monitor, "schedules.html", jobs=jobs, slots=MAX_SLOTS, max_jobs=MAX_JOBS)


def _jobs(connection: sa.Connection, tasks: Sequence[Task]) -> list[Job]:
    now, jobs = clock.now(), []
    scheduled = [(task, task.schedule) for task in tasks if task.schedule]
    named = {job_of(task) for task, _ in scheduled}
    shown = [job for place, job in enumerate(fleet.jobs(connection)) if place < MAX_JOBS or job[0] in named]
    latest = {job: fleet.latest_of_job(connection, *job, now, MAX_SLOTS) for job in shown}
    for task, schedule in scheduled:
        # A task's runs may have other job names than the task's.
        own = [job for job, runs in latest.items() if runs[-1].task == task.name]
        own = own or [job for job, runs in latest.items() if job[0] == job_of(task) and not runs[-1].task]
        runs = sorted((run for job in own for run in latest.pop(job)), key=lambda run: run.started_at)
        slot = next(slots_after(schedule, now), None)
        jobs.append(Job(task.name, schedule, as_datetime(slot.at) if slot else None, runs[-MAX_SLOTS:]))
    namesakes = Counter([*(job.name for job in jobs), *(name for name, _ in latest)])
    for (name, project), runs in latest.items():
        jobs.append(Job(f"{name} in {project}" if project and namesakes[name] > 1 else name, None, None, runs))
    return sorted(jobs, key=lambda job: (not job.needs_attention, job.name.casefold()))
