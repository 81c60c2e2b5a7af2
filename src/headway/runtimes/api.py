"""The interface between Headway and a runtime: what a runtime provides, what it is given, and what it returns."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from headway.detection.fingerprint import Fingerprinter
from headway.model.events import Event, Instant
from headway.model.records import Problem, Process, Terminal
from headway.runtimes.prices import Prices
from headway.runtimes.shared import SharedFacts


def _cannot_tell(_: Process) -> None:
    return None


class Environment:
    """What readers need from the host. It is long-lived, and used by one thread."""

    def __init__(
        self,
        *,
        key: bytes = b"",
        is_alive: Callable[[Process], bool | None] = _cannot_tell,
        followed: Container[str] = (),
    ) -> None:
        self.fingerprints = Fingerprinter(key)
        self.prices = Prices()
        self.is_alive = is_alive
        self.facts = SharedFacts()
        self.round: int | None = None
        """If set, the logs that are read under one number may share a brief look at the host's processes."""
        self.followed = followed
        """The operations whose own log is read. A file of telemetry about them adds only what the log lacks."""


class File(Struct, frozen=True):
    path: Path
    name: str
    """What messages call the file."""

    def is_in(self, folder: Path) -> bool:
        return self.path.absolute().is_relative_to(folder) or self.path.resolve().is_relative_to(folder.resolve())


@dataclass
class Batch:
    """What one read of a log returns."""

    events: list[Event] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of records of each unknown type."""
    terminals: dict[str, Terminal] = field(default_factory=dict)
    """Where a person can find each operation."""
    folders: dict[tuple[str, str], str] = field(default_factory=dict)
    """The working folder, by operation and run. Local paths are private: they never enter an event or a reply."""
    latest: Instant = -inf
    """The latest time in the input, which may be one that no event carries."""
    size: int = 0
    """The number of bytes read."""
    has_more: bool = False
    """`read` stopped at its limit. Read again before calling `settle`."""
    unsettled: bool = False
    """A later `settle` may add events even if the log does not change."""
    titles: dict[tuple[str, str], str] = field(default_factory=dict)
    """By operation and run. They are content: they never enter an event."""
    records: int = 0
    """The number of records read, known or not, if the reader counts them."""
    withdrawn: list[Problem] = field(default_factory=list)
    """Problems of earlier batches that are over, such as a database that is no longer locked."""

    def extend(self, later: "Batch") -> None:
        """Add a later batch to this one."""
        self.events += later.events
        self.problems += later.problems
        self.skipped.update(later.skipped)
        for operation, new in later.terminals.items():
            # A copy of a log may lack the process and the resume command that its original gave.
            old = self.terminals.get(operation, new)
            self.terminals[operation] = max(new, old, key=lambda each: (bool(each.resume), bool(each.pid)))
        self.folders |= later.folders
        self.titles |= later.titles
        self.records += later.records
        self.withdrawn += later.withdrawn
        self.latest, self.size = max(self.latest, later.latest), self.size + later.size
        self.has_more, self.unsettled = later.has_more, self.unsettled or later.unsettled


class BatchBuilder(Batch):
    """Collects one reader's output until the reader returns it. It is never shared between readers."""

    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self.environment = environment

    def report(self, file: File, line: int | None, cause: str) -> None:
        self.problems.append(Problem(file.name, line, cause))

    def withdraw(self, file: File, cause: str) -> None:
        """Say that a problem which was reported for the whole file is over."""
        self.withdrawn.append(Problem(file.name, None, cause))

    def skip(self, runtime: str, record_type: str) -> None:
        self.skipped[f"{runtime} {record_type[:64] or '(no type)'}"] += 1

    def advance_to(self, *times: Instant) -> None:
        self.latest = max((self.latest, *times))

    def build(self, *, has_more: bool = False, unsettled: bool = False) -> Batch:
        """Return all that was collected, and start an empty batch."""
        found = self.events, self.problems, self.skipped, self.terminals, self.folders, self.latest, self.size
        batch = Batch(*found, has_more, unsettled, self.titles, self.records, self.withdrawn)
        super().__init__()
        return batch


class Sample(Struct, frozen=True):
    """The beginning of a file, from which its format is detected."""

    file: File
    head: bytes
    records: list[dict[str, Any]]
    is_whole: bool
    """No larger sample of this file will follow."""


class LogReader(Protocol):
    """Reads one log: the files that belong together, such as a conversation and its subagents.

    `check` reads a log once and `serve` keeps reading it. Reading it again from the start must give the same ids.
    """

    def add(self, file: File) -> None: ...

    def read(self) -> Batch:
        """Return a limited batch of what was written since the last call."""

    def settle(self, now: Instant) -> Batch:
        """Return the events that follow from the time and from live processes."""


@runtime_checkable
class Runtime(Protocol):
    """A format of logs. Its class takes no arguments, and is listed in the entry-point group `headway.runtimes`."""

    name: str

    def folders(self) -> list[Path]:
        """Return the folders to watch for logs, whether or not they exist. A plain file format has none.

        They are watched with all that is in them. Where that is too much, add a method `watched_folders`.
        """

    def log_paths(self, since: Instant) -> Iterable[Path]:
        """Return the files in those folders that have changed since then, or whose process may be alive."""

    def detect(self, sample: Sample) -> Hashable | None:
        """Return the key that all files of the sample's log share, or None for another format.

        The server stores the key's `repr`, so that must be the same in every process and release.
        """

    def reader(self, key: Hashable, environment: Environment) -> LogReader: ...


@runtime_checkable
class ProcessLogs(Protocol):
    """Optional, for a runtime that does not keep its log open: it lets `headway run` find a command's logs."""

    def process_logs(self, is_wanted: Callable[[Process], bool]) -> Iterable[str]:
        """Return a glob pattern for the log of each running process that is wanted. The log may not exist yet."""
