"""The schedules page: the latest runs of each recurring job."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency

from headway.config.schedule import Schedule, slots_after
from headway.config.schema import Task
from headway.model.events import Instant
from headway.model.records import RunRecord
from headway.model.time import as_datetime
from headway.outcomes.matching import job_of, owes_the_outcome, task_for
from headway.outcomes.schedules import due_at, is_slot
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage.jobs import JobKey, find_jobs, latest_runs
from headway.web.bodies import AnyRequest
from headway.web.pages import rendering
from headway.web.pages.offers import offer_for

MAX_JOBS = 100
MAX_SLOTS = 14


class Entry(NamedTuple):
    """A run, or a slot that had none."""

    at: datetime
    run: RunRecord


class Job(NamedTuple):
    """One row. All its times are in one zone: the schedule's, or else the server's."""

    name: str
    schedule: Schedule | None
    """None if only the job's runtime knows its schedule."""
    entries: list[Entry]
    last_ran_at: datetime | None
    next_at: datetime | None

    @property
    def needs_attention(self) -> bool:
        return any(entry.run.attention for entry in self.entries)


@get("/schedules", include_in_schema=False)
async def schedules_page(request: AnyRequest, monitor: NamedDependency[Monitor]) -> rendering.Html:
    jobs, is_capped = await monitor.query(load_jobs, monitor.config.tasks, clock.now())
    context = {"jobs": jobs, "slots": MAX_SLOTS, "max_jobs": MAX_JOBS if is_capped else None}
    return await rendering.page(monitor, "schedules.html", offer=await offer_for(request, monitor), **context)


def load_jobs(connection: sa.Connection, tasks: Sequence[Task], now: Instant) -> tuple[list[Job], bool]:
    """Return the rows, and whether some jobs that have no schedule were left out."""
    scheduled = {task.name: task for task in tasks if task.schedule}
    of_task: dict[str, list[RunRecord]] = {name: [] for name in scheduled}
    of_job: dict[JobKey, list[RunRecord]] = {}
    keys, named = find_jobs(connection), set(map(job_of, scheduled.values()))
    shown = [key for at, key in enumerate(keys) if at < MAX_JOBS or key.task in scheduled or key.job in named]
    for key in shown:
        for run in _recent_runs(connection, key, now):
            # A run from before its task was written is bound to none.
            task = scheduled.get(run.task) if run.task else task_for(scheduled.values(), run, None)
            if task and owes_the_outcome(task, run):
                of_task[task.name].append(run)
            elif not (task and run.parent):
                of_job.setdefault(key, []).append(run)
    jobs = [_job(name, task.schedule, of_task[name], now) for name, task in scheduled.items()]
    jobs += [_job(name, None, of_job[key], now) for key, name in _names(list(of_job), list(scheduled)).items()]
    return sorted(jobs, key=lambda job: (not job.needs_attention, job.name.casefold())), len(shown) < len(keys)


def _recent_runs(connection: sa.Connection, key: JobKey, now: Instant) -> list[RunRecord]:
    """Return the job's latest runs and missed slots, with its last real run even if that came before them all."""
    found = latest_runs(connection, key, now, MAX_SLOTS)
    if any(map(_is_withdrawn, found)):
        found = latest_runs(connection, key, now, 2 * MAX_SLOTS)
    found = [run for run in found if not _is_withdrawn(run)]
    if all(run.state == "missed" for run in found):
        found += [run for run in latest_runs(connection, key, now, MAX_SLOTS, with_missed=False) if not is_slot(run)]
    return found


def _is_withdrawn(run: RunRecord) -> bool:
    """Return whether this stood for a missed slot, whose run was reported after all."""
    return is_slot(run) and run.state != "missed"


def _job(name: str, schedule: Schedule | None, runs: list[RunRecord], now: Instant) -> Job:
    def local(at: Instant) -> datetime:
        return as_datetime(at).astimezone(ZoneInfo(schedule.timezone) if schedule else None)

    entries = [Entry(local(due_at(run)), run) for run in sorted(runs, key=due_at)]
    last_ran_at = next((entry.at for entry in reversed(entries) if entry.run.state != "missed"), None)
    slot = next(slots_after(schedule, now), None) if schedule else None
    return Job(name, schedule, entries[-MAX_SLOTS:], last_ran_at, local(slot.at) if slot else None)


def _names(keys: list[JobKey], taken: list[str]) -> dict[JobKey, str]:
    """Name each job, with its project and then its task wherever that tells it from another."""
    names = {key: key.job for key in keys}
    for label, word in (("project", "in"), ("task", "of")):
        namesakes = Counter([*taken, *names.values()])
        for key, name in names.items():
            if namesakes[name] > 1 and (value := getattr(key, label)):
                names[key] = f"{name} {word} {value}"
    return names
