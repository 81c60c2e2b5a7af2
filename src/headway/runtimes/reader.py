"""What every source is given, and where it leaves what it finds."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from math import inf
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from headway.detection.fingerprint import Fingerprinter
from headway.model.events import Event, Instant
from headway.model.records import Problem, Process, Terminal
from headway.runtimes.prices import Prices


class ReadContext:
    def __init__(self, *, key: bytes = b"", is_alive: Callable[[Process], bool | None] = lambda _: None) -> None:
        self.fingerprints = Fingerprinter(key)
        self.prices = Prices()
        self.is_alive = is_alive
        self.events: list[Event] = []
        self.problems: list[Problem] = []
        self.skipped: Counter[str] = Counter()
        """Records of unknown types, by type."""
        self.terminals: dict[str, Terminal] = {}
        """By operation."""
        self.folders: dict[tuple[str, str], str] = {}
        """By operation and run, where it works. These are local paths, so they never enter evidence or a reply."""
        self.latest: Instant = -inf
        """The latest time in the input that no event carries yet."""
        self.on_read: Callable[[int], None] = lambda size: None


class File(Struct, frozen=True):
    path: Path
    name: str
    """What messages call it."""


class Sample(Struct, frozen=True):
    """The beginning of a file, to tell its format by."""

    file: File
    head: bytes
    records: list[dict[str, Any]]
    is_whole: bool
    """No more of the file will be sampled."""


class LogReader(Protocol):
    """Files that must be read together, such as a conversation and its subagents.

    `check` reads a log once and `serve` keeps reading it. Reading it again from the start must give the same ids.
    """

    def add(self, file: File) -> None: ...

    def read(self) -> None:
        """Take in what was written since the last call."""

    def settle(self, now: Instant) -> bool:
        """Add what follows from the time and from live processes. Return whether it is worth asking again."""


class Source(Protocol):
    name: str

    def usual_folders(self) -> list[Path]:
        """Where this runtime keeps its logs, whether or not they exist."""

    def recent_files(self, since: Instant) -> Iterable[Path]:
        """The logs in the usual folders that have changed since then, or whose process may be alive."""

    def log_key(self, sample: Sample) -> Hashable | None:
        """What the file has in common with the others of its log, or None if it is not in this format."""

    def open(self, key: Hashable) -> LogReader: ...
