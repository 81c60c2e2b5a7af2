"""Notice the slots that pass with no run.

A slot that Headway did not watch to its end is judged only after it has had time to read what was spooled or logged
meanwhile. Of several such slots in a row with no run, the last stands for all: a laptop's night is one alert.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headway.config import Task
from headway.config.schedule import Schedule, Slot, slot_name, slots_after
from headway.config.values import version_of
from headway.engine.run import RunState
from headway.model.events import DEFAULT_WINDOW_S, Cancelled, Event, Instant, SlotMissed, Started
from headway.model.records import RunRecord
from headway.outcomes.binding import Folders
from headway.outcomes.matching import Labels, job_of, matches, sole_name
from headway.server.evaluator import Evaluator
from headway.storage import key_value
from headway.storage.event_log import Append
from headway.storage.queries import began_between

SOURCE = "headway/schedule"
ADAPTER = "schedule/1"
# A run that starts at the last moment still has to be read and judged.
SETTLES_IN_S = 5.0
LOOKS_BACK_AT_MOST_S = 40 * 86400.0
MISSES_REMEMBERED = 50

_NOTE = "schedules"
_STALE_AFTER_S = 3600.0


class _Ledger(Struct):
    times: str
    """A hash of the cron line and zone. Other times are another schedule, which owes nothing for the past."""
    through: Instant
    """Every slot up to here is settled."""
    job: str | None = None
    missed: list[Slot] = []


class ScheduleMonitor:
    """Its methods run on the desk's thread."""

    def __init__(self, desk: Evaluator, folders: Folders) -> None:
        self._desk, self._folders = desk, folders
        self._tasks: Sequence[Task] | None = None
        self._scheduled: list[tuple[Task, Schedule]] = []
        self._next: dict[str, Instant] = {}
        with desk.database.transaction() as connection:
            self._ledgers = key_value.read(connection, _NOTE, dict[str, _Ledger]) or {}

    @property
    def next_due(self) -> Instant:
        return min(self._next.values(), default=inf)

    def adopt(self, tasks: Sequence[Task], now: Instant) -> None:
        if tasks is self._tasks:
            return
        scheduled, ledgers = [(task, task.schedule) for task in tasks if task.schedule], {}
        for task, schedule in scheduled:
            times, known = version_of(schedule.expression.split(), schedule.timezone), self._ledgers.get(task.name)
            ledgers[task.name] = known if known and known.times == times else _Ledger(times, now)
        if ledgers != self._ledgers:
            self._save(ledgers, [])
        self._tasks, self._scheduled, self._next = tasks, scheduled, dict.fromkeys(ledgers, now)

    def tick(self, now: Instant) -> None:
        for task, schedule in self._scheduled:
            if self._next[task.name] <= now:
                self._desk.be_present(now)
                self._settle(task, schedule, now)

    def _settle(self, task: Task, schedule: Schedule, now: Instant) -> None:
        ledger = self._ledgers[task.name]
        slots = slots_after(schedule, max(ledger.through, now - LOOKS_BACK_AT_MOST_S))
        if due := list(takewhile(lambda slot: self._judged_at(slot, task) <= now, slots)):
            starts = self._runs_of(task, due[0].opens_at, due[-1].closes_at)
            missed = list(self._missed(due, [run.started_at.timestamp() for run in starts]))
            job = starts[-1].job if starts else ledger.job
            ledger = _Ledger(ledger.times, due[-1].at, job, [*ledger.missed, *missed][-MISSES_REMEMBERED:])
            events = [event for slot in missed for event in self._missed_run(task, schedule, slot, job, now)]
            self._save(self._ledgers | {task.name: ledger}, events)
        following = next(slots_after(schedule, max(ledger.through, now - LOOKS_BACK_AT_MOST_S)), None)
        self._next[task.name] = self._judged_at(following, task) if following else inf

    def _missed(self, slots: list[Slot], starts: list[Instant]) -> Iterator[Slot]:
        unseen: Slot | None = None
        for slot in slots:
            while starts and starts[0] < slot.opens_at:
                starts.pop(0)
            if starts and slot.is_filled_by(starts[0]):
                continue
            if self._sighted_at(slot) > slot.closes_at:
                unseen = slot
            else:
                yield slot
        if unseen:
            yield unseen

    def _sighted_at(self, slot: Slot) -> Instant:
        """The end of Headway's last absence during the slot."""
        gaps = (gap for gap in self._desk.blind if gap.observed_at - (gap.elapsed_s or 0) < slot.closes_at)
        return max((gap.observed_at for gap in gaps if gap.observed_at > slot.opens_at), default=-inf)

    def _judged_at(self, slot: Slot, task: Task) -> Instant:
        catching_up_s = min(task.window or inf, DEFAULT_WINDOW_S)
        return max(slot.closes_at, self._sighted_at(slot) + catching_up_s) + SETTLES_IN_S

    def _runs_of(self, task: Task, start: Instant, end: Instant) -> list[RunRecord]:
        with self._desk.database.transaction() as connection:
            runs = began_between(connection, start, end)
        return [run for run in runs if not is_slot(run) and self._is_of(task, run, (run.operation, run.run))]

    def _is_of(self, task: Task, run: Labels, key: tuple[str, str]) -> bool:
        # The helper of a run that is still going from last time is no new firing.
        is_firing = not run.parent or task.match.agent or task.match.task
        return bool(is_firing) and matches(task, run, self._folders.get(key))

    def _missed_run(self, task: Task, schedule: Schedule, slot: Slot, job: str | None, now: Instant) -> Iterable[Event]:
        """Dated at the slot's end, so that any run of the job that began later and succeeded mends it."""
        names = _names(task, schedule, slot)
        yield Started(
            id="slot",
            observed_at=slot.closes_at,
            agent=sole_name(task.match.agent) or task.name,
            runtime=sole_name(task.match.runtime),
            project=sole_name(task.match.project),
            task=task.name,
            job=job or job_of(task),
            owner=task.owner,
            unattended=True,
            versions={"adapter": ADAPTER, "schedule": version_of(schedule)},
            **names,
        )
        unwatched_s = max(min(self._sighted_at(slot), slot.closes_at) - slot.opens_at, 0) or None
        yield SlotMissed(id="missed", observed_at=slot.closes_at, depends_on=("slot",), elapsed_s=unwatched_s, **names)
        # Attention lapses a day after a run's last evidence, and a miss that is noticed late is news all the same.
        if now - slot.closes_at > _STALE_AFTER_S:
            yield SlotMissed(id="noticed", observed_at=now, depends_on=("missed",), elapsed_s=unwatched_s, **names)

    def _save(self, ledgers: dict[str, _Ledger], events: list[Event]) -> None:
        # Evidence first: a crash in between repeats ids, which are dropped.
        if events:
            self._desk.store([Append(events, derived=True)])
        with self._desk.database.transaction() as connection:
            key_value.write(connection, _NOTE, ledgers)
        self._ledgers = ledgers

    def hear(self, run: RunState, now: Instant) -> None:
        """Withdraw a miss if its run turns out to have happened after all."""
        started = run.summary.started
        for task, schedule in self._scheduled if started and started.source != SOURCE else ():
            ledger = self._ledgers[task.name]
            slot = next((slot for slot in ledger.missed if slot.is_filled_by(run.summary.began_at)), None)
            if slot and started and self._is_of(task, replace(started, agent=run.agent), run.key):
                names = _names(task, schedule, slot)
                withdrawn = Cancelled(id="withdrawn", observed_at=now, reason="its run was reported late", **names)
                rest = [other for other in ledger.missed if other != slot]
                self._save(self._ledgers | {task.name: replace(ledger, missed=rest)}, [withdrawn])


def is_slot(run: RunRecord) -> bool:
    return run.versions.adapter == ADAPTER


def _names(task: Task, schedule: Schedule, slot: Slot) -> dict[str, Any]:
    name = slot_name(task.name, schedule, slot)
    return {"run": name, "operation": name, "source": SOURCE}
