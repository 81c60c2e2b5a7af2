"""Say which stores could not be read, and keep the runs that rest on them from looking healthy.

Such a run gets an event that depends on a reading of the store. Until that reading comes the run is `uncertain`,
and names it as missing.
"""

from collections.abc import Iterable

from msgspec import Struct, field

from headway.engine.order import UNREAD
from headway.model import events as ev
from headway.model.records import Problem
from headway.runtimes.api import BatchBuilder, File
from headway.runtimes.openclaw.turn import Run

# A store that was readable a moment ago is most likely only busy.
PATIENCE_S = 30.0


class Trouble(Struct):
    cause: str
    may_pass: bool
    is_urgent: bool
    since: ev.Instant | None = None
    marked: dict[Run, str] = field(default_factory=dict)


class Doubts:
    def __init__(self, batch: BatchBuilder) -> None:
        self.troubles: dict[File, Trouble] = {}
        self._batch = batch
        self._was_read: set[File] = set()

    @property
    def may_pass(self) -> bool:
        return any(trouble.may_pass for trouble in self.troubles.values())

    def unreadable(self, file: File, cause: str) -> None:
        self._keep(file, Trouble(cause, may_pass=True, is_urgent=file not in self._was_read))

    def read(self, file: File, newness: str | None) -> None:
        self._was_read.add(file)
        if newness:
            self._keep(file, Trouble(newness, may_pass=False, is_urgent=True))
        elif trouble := self.troubles.pop(file, None):
            for run, awaited in trouble.marked.items():
                run.note(ev.Heartbeat, "", run.last_at, id=awaited)

    def _keep(self, file: File, trouble: Trouble) -> None:
        known = self.troubles.get(file)
        if known and known.cause == trouble.cause:
            return
        self._batch.problems.append(Problem(file.name, None, trouble.cause))
        if known:
            trouble.since, trouble.marked = known.since, known.marked
        self.troubles[file] = trouble

    def mark(self, file: File, runs: Iterable[Run], now: ev.Instant) -> None:
        trouble = self.troubles[file]
        trouble.since = trouble.since or now
        if trouble.is_urgent or now >= trouble.since + PATIENCE_S:
            for run in runs:
                if run not in trouble.marked:
                    trouble.marked[run] = doubt(run, file.path.name[:64], trouble.since)


def doubt(run: Run, missing: str, since: ev.Instant) -> str:
    """Return the id of the event that would settle it."""
    awaited = f"{UNREAD}{missing}: for run {run.run[:64]} at {since:.0f}"
    # At the time of its last step, so that it says nothing new of the run's life.
    run.note(ev.Heartbeat, "", run.last_at, depends_on=(awaited,))
    return awaited
