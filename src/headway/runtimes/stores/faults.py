"""Report the stores that cannot be read, and make the runs that depend on them `uncertain` until they can."""

from collections.abc import Iterable

from msgspec import Struct

from headway.engine.order import UNREAD
from headway.model.events import Instant
from headway.runtimes.api import BatchBuilder, File
from headway.runtimes.builder import RunBuilder

# A store that was readable a moment ago is most likely only busy.
GRACE_S = 30.0


class Fault(Struct):
    cause: str
    is_transient: bool
    has_grace: bool
    since: Instant | None = None
    marked: dict[RunBuilder, str] = {}
    """The runs made uncertain, each with the id of the event that it awaits."""


class StoreFaults:
    def __init__(self, batch: BatchBuilder) -> None:
        self.by_file: dict[File, Fault] = {}
        self._batch = batch
        self._was_read: set[File] = set()

    @property
    def unread(self) -> set[File]:
        """The stores whose last read failed, and that are worth trying again."""
        return {file for file, fault in self.by_file.items() if fault.is_transient}

    def read_failed(self, file: File, cause: str) -> None:
        self._record(file, Fault(cause, is_transient=True, has_grace=file in self._was_read))

    def read_succeeded(self, file: File, version_fault: str | None) -> None:
        self._was_read.add(file)
        if version_fault:
            self._record(file, Fault(version_fault, is_transient=False, has_grace=False))
        elif fault := self.by_file.pop(file, None):
            self._batch.withdraw(file, fault.cause)
            for run, awaited in fault.marked.items():
                run.heartbeat(id=awaited, at=run.last_at, note=True)

    def _record(self, file: File, fault: Fault) -> None:
        known = self.by_file.get(file)
        if known and known.cause == fault.cause:
            return
        self._batch.report(file, None, fault.cause)
        if known:
            self._batch.withdraw(file, known.cause)
            fault.since, fault.marked = known.since, known.marked
        self.by_file[file] = fault

    def mark(self, file: File, runs: Iterable[RunBuilder], now: Instant) -> None:
        fault = self.by_file[file]
        fault.since = fault.since or now
        if not fault.has_grace or now >= fault.since + GRACE_S:
            for run in runs:
                if run not in fault.marked:
                    fault.marked[run] = mark_uncertain(run, file.path.name[:64], fault.since)


def mark_uncertain(run: RunBuilder, missing: str, since: Instant) -> str:
    """Make the run await what is missing, and return the id of the event that would end that."""
    awaited = f"{UNREAD}{missing}: for run {run.id[:64]} at {since:.0f}"
    run.await_event(awaited)
    return awaited
