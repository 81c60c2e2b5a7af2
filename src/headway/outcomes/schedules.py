"""Record a missed run for each slot of a schedule that passes with no run.

If Headway was down during a slot, it first takes time to read what was spooled or logged meanwhile. Of several such
slots in a row with no run, only the last is recorded: a laptop's night is one alert.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from math import inf
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from headway.auth.guests import is_guest
from headway.auth.ownership import writer_of
from headway.config import Task
from headway.config.schedule import CLOCK_CHANGE_S, Schedule, Slot, slot_name, slots_after
from headway.config.values import version_of
from headway.engine.run import RunState
from headway.model.events import DEFAULT_WINDOW_S, Cancelled, Event, Instant, RunKey, SlotMissed, Started
from headway.model.parsing import instant
from headway.model.records import RunRecord
from headway.outcomes.matching import Labels, job_of, matches, owes_the_outcome, sole_name
from headway.server.pipeline import Pipeline
from headway.storage import key_value
from headway.storage.queries import began_between
from headway.storage.time_shift import ClockStep

SOURCE = "headway/schedule"
ADAPTER = "schedule/1"
# A run that starts at the last moment still has to be read and judged.
SETTLES_IN_S = 5.0
LOOKS_BACK_AT_MOST_S = 40 * 86400.0
MISSES_REMEMBERED = 50

_KEY = "schedules"
_STALE_AFTER_S = 3600.0


class _ScheduleState(Struct):
    times: str
    """A hash of the cron line and zone. Changing them starts a new schedule, which has missed nothing yet."""
    through: Instant
    """Every slot up to here is settled."""
    job: str | None = None
    missed: list[Slot] = []
    project: str | None = None
    """This and `job` are those of the latest run. A miss takes them, so that the job's next success resolves it."""


class ScheduleMonitor:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._downtime = pipeline, pipeline.downtime
        self._tasks: Sequence[Task] | None = None
        self._scheduled: list[tuple[Task, Schedule]] = []
        self._next: dict[str, Instant] = {}
        with pipeline.database.transaction() as connection:
            self._states = key_value.read(connection, _KEY, dict[str, _ScheduleState]) or {}

    @property
    def next_due(self) -> Instant:
        return min(self._next.values(), default=inf)

    def use_tasks(self, tasks: Sequence[Task], now: Instant) -> None:
        """Follow the schedules of these tasks from now on."""
        if tasks is self._tasks:
            return
        scheduled, states = [(task, task.schedule) for task in tasks if task.schedule], {}
        for task, schedule in scheduled:
            times, known = version_of(schedule.expression.split(), schedule.timezone), self._states.get(task.name)
            states[task.name] = known if known and known.times == times else _ScheduleState(times, now)
        if states != self._states:
            self._save(states, [])
        self._tasks, self._scheduled, self._next = tasks, scheduled, dict.fromkeys(states, now)

    def tick(self, now: Instant) -> None:
        for task, schedule in self._scheduled:
            if self._next[task.name] <= now:
                # If the host has just woken, its sleep must be on record first.
                self._downtime.tick(now)
                self._settle(task, schedule, now)

    def _settle(self, task: Task, schedule: Schedule, now: Instant) -> None:
        state = self._states[task.name]
        slots = slots_after(schedule, max(state.through, now - LOOKS_BACK_AT_MOST_S))
        if due := list(takewhile(lambda slot: self._judged_at(slot, task) <= now, slots)):
            starts = self._runs_of(task, due[0].opens_at, due[-1].closes_at)
            missed = list(self._missed(due, [run.started_at.timestamp() for run in starts]))
            state = replace(state, through=due[-1].at, missed=[*state.missed, *missed][-MISSES_REMEMBERED:])
            state = replace(state, job=starts[-1].job, project=starts[-1].project) if starts else state
            events = [event for slot in missed for event in self._missed_run(task, schedule, slot, state, now)]
            self._save(self._states | {task.name: state}, events)
        following = next(slots_after(schedule, max(state.through, now - LOOKS_BACK_AT_MOST_S)), None)
        self._next[task.name] = self._judged_at(following, task) if following else inf

    def _missed(self, slots: list[Slot], starts: list[Instant]) -> Iterator[Slot]:
        unseen: Slot | None = None
        for slot in slots:
            while starts and starts[0] < slot.opens_at:
                starts.pop(0)
            if starts and slot.is_filled_by(starts[0]):
                continue
            if self._watched_since(slot) > slot.closes_at:
                unseen = slot
            else:
                yield slot
        if unseen:
            yield unseen

    def _watched_since(self, slot: Slot) -> Instant:
        """Return the end of Headway's last downtime during the slot."""
        gaps = (gap for gap in self._downtime.blind if gap.observed_at - (gap.elapsed_s or 0) < slot.closes_at)
        return max((gap.observed_at for gap in gaps if gap.observed_at > slot.opens_at), default=-inf)

    def _judged_at(self, slot: Slot, task: Task) -> Instant:
        catching_up_s = min(task.window or inf, DEFAULT_WINDOW_S)
        return max(slot.closes_at, self._watched_since(slot) + catching_up_s) + SETTLES_IN_S

    def _runs_of(self, task: Task, start: Instant, end: Instant) -> list[RunRecord]:
        with self._pipeline.database.transaction() as connection:
            runs = began_between(connection, start, end)
            runs = [run for run in runs if not is_slot(run) and self._is_of(task, run, run.key)]
            # A guest's run that has no start has no host to tell it by.
            return [run for run in runs if not is_guest(writer_of(connection, *run.key))]

    def _is_of(self, task: Task, run: Labels, key: RunKey) -> bool:
        return owes_the_outcome(task, run) and matches(task, run, self._pipeline.folders.get(key))

    def _missed_run(
        self, task: Task, schedule: Schedule, slot: Slot, state: _ScheduleState, now: Instant
    ) -> Iterable[Event]:
        """Yield a missed run's events. They are dated at the slot's end, so that any later success resolves it."""
        names = _names(task, schedule, slot)
        yield Started(
            id="slot",
            observed_at=slot.closes_at,
            agent=sole_name(task.match.agent) or task.name,
            runtime=sole_name(task.match.runtime),
            project=sole_name(task.match.project) or state.project,
            task=task.name,
            job=state.job or job_of(task),
            owner=task.owner,
            unattended=True,
            versions={"adapter": ADAPTER, "schedule": version_of(schedule)},
            **names,
        )
        unwatched_s = max(min(self._watched_since(slot), slot.closes_at) - slot.opens_at, 0) or None
        yield SlotMissed(id="missed", observed_at=slot.closes_at, depends_on=("slot",), elapsed_s=unwatched_s, **names)
        # Attention lapses a day after a run's last evidence, and a miss that is noticed late is news all the same.
        if now - slot.closes_at > _STALE_AFTER_S:
            yield SlotMissed(id="noticed", observed_at=now, depends_on=("missed",), elapsed_s=unwatched_s, **names)

    def _save(self, states: dict[str, _ScheduleState], events: list[Event]) -> None:
        # Evidence first: a crash in between repeats ids, which are dropped.
        self._pipeline.ingestor.record(events)
        with self._pipeline.database.transaction() as connection:
            key_value.write(connection, _KEY, states)
        self._states = states

    def on_verdict(self, run: RunState, now: Instant) -> None:
        """Withdraw a miss if its run turns out to have happened after all."""
        started = run.summary.started
        for task, schedule in self._scheduled if started and started.source != SOURCE else ():
            state = self._states[task.name]
            slot = next((slot for slot in state.missed if slot.is_filled_by(run.summary.began_at)), None)
            if slot and started and self._is_of(task, replace(started, agent=started.agent or run.id), run.key):
                names = _names(task, schedule, slot)
                withdrawn = Cancelled(id="withdrawn", observed_at=now, reason="its run was reported late", **names)
                rest = [other for other in state.missed if other != slot]
                self._save(self._states | {task.name: replace(state, missed=rest)}, [withdrawn])


def shift(connection: sa.Connection, step: ClockStep) -> None:
    """Settle the slots before a step of the clock, whose runs have moved with it and no longer fit them."""
    # Cron does not repeat jobs after a small step back, and treats a large one as the right time.
    through = step.at if -CLOCK_CHANGE_S < step.by_s < 0 else step.at + step.by_s
    states = key_value.read(connection, _KEY, dict[str, _ScheduleState]) or {}
    key_value.write(
        connection, _KEY, {name: replace(each, through=through, missed=[]) for name, each in states.items()}
    )


def is_slot(run: RunRecord) -> bool:
    """Return whether the record stands for a missed slot, and not for a real run."""
    return run.versions.adapter == ADAPTER


def due_at(run: RunRecord) -> Instant:
    """Return when the run began, or for a missed slot when it should have. Its id ends in `@` and that time."""
    began_at, (_, has_time, time) = run.started_at.timestamp(), run.run.rpartition("@")
    if run.state == "missed" and has_time:
        with suppress(ValueError):
            at = instant(int(time) if time.isdecimal() else time)
            return at if 0 <= began_at - at <= LOOKS_BACK_AT_MOST_S else began_at
    return began_at


def _names(task: Task, schedule: Schedule, slot: Slot) -> dict[str, Any]:
    name = slot_name(task.name, schedule, slot)
    return {"run": name, "operation": name, "source": SOURCE}
