"""Find the logs among files and folders, detect each one's format, and read them."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from headway.model import events as ev
from headway.model.records import Problem
from headway.runtimes.api import Batch, BatchBuilder, Environment, File, LogReader, Runtime, Sample
from headway.runtimes.health import LogHealth
from headway.runtimes.registry import describe_error, is_built_in, load_runtimes, validate
from headway.runtimes.shared import Use
from headway.runtimes.tail import (
    READ_ERRORS,
    JsonLines,
    cause_of,
    decode_object,
    decompressed,
    is_compressed,
    signature,
    without_bom,
)

_DATABASE_SUFFIX, _DATABASE_MAGIC = ".sqlite", b"SQLite format 3\0"
_LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz", ".jsonl.zst", _DATABASE_SUFFIX)
_IGNORED_FOLDERS = frozenset({".git", ".venv", "node_modules", "__pycache__"})
_HEAD_BYTES = 4096
# Most files show their format at once, but a transcript can open with a long stretch of bookkeeping.
_SAMPLE_SIZES = (4, 2000)
# An agent writes its own log, so nothing in one may speak for a verifier, the operator or the server.
_PRIVILEGED = (ev.OutcomeChecked, ev.ContractBound, ev.Dismissed, ev.MonitorBlind)

LogKey = tuple[str, Hashable]
"""The runtime's name, and its own key for the log."""
ReaderState = tuple[LogReader, set[Path], LogHealth, list[Use]]
"""A reader, the files that it was given, and what it has found."""


class Logs:
    """Groups files into logs, and holds a reader for each log. Iterating gives the logs' keys."""

    def __init__(
        self, environment: Environment, *, only_runtimes: bool = False, on_size: Callable[[int], None] | None = None
    ) -> None:
        """Use `only_runtimes` where no person names the files: an agent could put a passed check among its logs."""
        runtimes, self.problems = load_runtimes()
        self.runtimes = [runtime for runtime in runtimes if not only_runtimes or runtime.folders()]
        self.size = 0
        """The size in bytes of all the files added."""
        self.health: dict[LogKey, LogHealth] = {}
        self.environment = environment
        self._on_size = on_size
        self._logs: dict[LogKey, tuple[Runtime, dict[Path, File]]] = {}
        self._readers: dict[LogKey, LogReader] = {}
        self._sizes = Counter[LogKey]()
        self._uses: dict[LogKey, list[Use]] = {}

    def __iter__(self) -> Iterator[LogKey]:
        return iter(self._logs)

    def folders(self) -> list[Path]:
        """Return the folders in which the runtimes keep their logs, whether or not they exist."""
        return [folder for runtime in self.runtimes for folder in runtime.folders()]

    def watched_folders(self) -> list[Path]:
        """Return the folders in which a change may mean that a log has changed."""
        return [folder for each in self.runtimes for folder in getattr(each, "watched_folders", each.folders)()]

    def log_paths(self, since: ev.Instant) -> list[Path]:
        """Return the files in those folders that have changed since then, or whose process may be alive."""
        paths: list[Path] = []
        for runtime in self.runtimes:
            with _contained(runtime, runtime.name, self.problems):
                paths += _oldest_first(runtime.log_paths(since))
        return paths

    def add_named(self, file: File) -> None:
        """Add a file or folder that a person named. An unknown format is a problem, never all quiet."""
        if not file.path.is_dir():
            self.add(file, report_unknown=True)
            return
        keys = [self.add(File(path, str(path))) for path in _oldest_first(self._walk(file.path))]
        if not any(keys):
            self._report(file.name, "this folder holds no log in a format that Headway reads")

    def add(self, file: File, *, report_unknown: bool = False) -> LogKey | None:
        """Add a file to its log, and return that log's key. Return None if it is no log."""
        try:
            found = self._detect(file, report_unknown)
            size, path = file.path.stat().st_size, file.path.resolve()
        except READ_ERRORS as error:
            self._report(file.name, cause_of(error))
            return None
        if found is None:
            return None
        runtime, key = found
        with _contained(runtime, file.name, self.problems):
            _, files = log = self._logs.get(key) or (runtime, {})
            reader = self._readers[key] if files else runtime.reader(key[1], self.environment)
            if path not in files:
                reader.add(file)
                self._logs[key], self._readers[key], files[path] = log, reader, file
                self.health.setdefault(key, LogHealth(runtime))
                self.size += size
                self._sizes[key] += size
                if self._on_size and self.is_portable(key):
                    self._on_size(size)
            return key
        return None

    def read(self, key: LogKey) -> Batch:
        """Return the log's next batch. Call again while it `has_more`, before any newer log: that may be a fork."""
        return self._batch_of(key, lambda reader: reader.read())

    def read_to_end(self) -> Iterator[Batch]:
        """Yield the batches of every log until none has more."""
        for key in self:
            while (batch := self.read(key)).has_more:
                yield batch
            yield batch

    def settle(self, key: LogKey, now: ev.Instant) -> Batch:
        """Return what follows from the time and from live processes, once the log is read to its end."""
        return self._batch_of(key, lambda reader: reader.settle(now))

    def forget(self, key: LogKey) -> None:
        """Drop the log's reader. Its files are read from the start if they are added again."""
        del self._logs[key], self._readers[key], self.health[key], self._sizes[key]
        self._uses.pop(key, None)

    def close(self, key: LogKey) -> None:
        """Drop the reader of a log that another process has read. `open` gives it a new one."""
        del self._readers[key]

    def is_portable(self, key: LogKey) -> bool:
        """Return whether the log's reader may run in another process, or be pickled.

        Such a reader learns of other logs only through `Environment.facts`, and holds nothing open.
        """
        runtime = self._logs[key][0]
        return is_built_in(runtime) and getattr(runtime, "has_portable_readers", False)

    def size_of(self, key: LogKey) -> int:
        return self._sizes[key]

    def files_of(self, key: LogKey) -> dict[Path, File]:
        return self._logs[key][1]

    def uses_of(self, key: LogKey) -> list[Use]:
        """Return what the log has asked of the shared facts, and told them."""
        return self._uses.setdefault(key, [])

    def open(self, key: LogKey, files: dict[Path, File], state: ReaderState | None = None) -> None:
        """Give a portable log a reader that is new, or that goes on from an earlier one's state."""
        runtime = next(each for each in self.runtimes if each.name == key[0])
        reader, known, health, uses = state or (runtime.reader(key[1], self.environment), (), LogHealth(runtime), [])
        for path, file in files.items():
            if path not in known:
                reader.add(file)
        self.environment.facts.repeat(uses)
        self._logs[key], self._readers[key] = (runtime, files), reader
        self.health[key], self._uses[key] = health, uses

    def state_of(self, key: LogKey) -> ReaderState:
        return self._readers[key], set(self.files_of(key)), self.health[key], self.uses_of(key)

    def shared_by_readers(self, key: LogKey) -> dict[str, object]:
        """Return by name the objects that a log's reader may refer to, but does not own."""
        runtime, environment = self._logs[key][0], self.environment
        caches = {name: each for name, each in vars(runtime).items() if not isinstance(each, float | int | str | None)}
        helpers = {"fingerprints": environment.fingerprints, "prices": environment.prices}
        return {"runtime": runtime, "environment": environment, "is_alive": environment.is_alive, **helpers, **caches}

    def take_problems(self) -> list[Problem]:
        """Return, once, the problems met in loading runtimes and in finding and adding files."""
        problems, self.problems = self.problems, []
        return problems

    def _batch_of(self, key: LogKey, action: Callable[[LogReader], Batch]) -> Batch:
        self.environment.facts.uses = self.uses_of(key)
        self.health[key].add(batch := self._checked(key, action))
        return batch

    def _checked(self, key: LogKey, action: Callable[[LogReader], Batch]) -> Batch:
        (runtime, files), reader = self._logs[key], self._readers[key]
        if is_built_in(runtime):
            return action(reader)
        name, failed = next(iter(files.values())).name, Batch()
        with _contained(runtime, name, failed.problems):
            batch = action(reader)
            allowed = [validate(event) for event in batch.events if not isinstance(event, _PRIVILEGED)]
            if len(allowed) < len(batch.events):
                batch.problems.append(Problem(name, None, "a check, contract or dismissal in a log is ignored"))
            batch.events = allowed
            return batch
        return failed

    def _walk(self, top: Path) -> Iterator[Path]:
        suffixes = (*_LOG_SUFFIXES, *filter(None, (getattr(runtime, "suffix", "") for runtime in self.runtimes)))
        for folder, folders, names in os.walk(top, onerror=lambda e: self._report(str(e.filename), cause_of(e))):
            folders[:] = [name for name in folders if name not in _IGNORED_FOLDERS]
            # A runtime's hidden files hold its credentials, not its logs.
            paths = (Path(folder, name) for name in names if name[0] != "." and name.lower().endswith(suffixes))
            yield from filter(Path.is_file, paths)

    def _detect(self, file: File, report_unknown: bool) -> tuple[Runtime, LogKey] | None:
        head, scratch = _head(file.path), BatchBuilder(self.environment)
        is_database = file.path.suffix == _DATABASE_SUFFIX or head.startswith(_DATABASE_MAGIC)
        if not is_database and not without_bom(head).strip() and len(head) < _HEAD_BYTES:
            return None
        # A database has no lines to sample, and may hold credentials.
        lines = islice(JsonLines(file, scratch).read(decode_object), 0 if is_database else _SAMPLE_SIZES[-1])
        unread, records = (record for _, record in lines if record is not None), list[dict[str, object]]()
        runtimes, failures = self._in_order_of_detection(file), list[Problem]()
        for size in _SAMPLE_SIZES:
            records += islice(unread, size)
            for runtime in runtimes:
                with _contained(runtime, file.name, failures):
                    if (key := runtime.detect(Sample(file, head, records, size == _SAMPLE_SIZES[-1]))) is not None:
                        return runtime, (runtime.name, key)
        # A plug-in that trips on another runtime's file does no harm, but this one may be its own.
        self.problems += failures[:1] if report_unknown or any(map(file.is_in, runtimes[0].folders())) else []
        if report_unknown and scratch.problems and not records:
            first = scratch.problems[0]
            self.problems.append(Problem(file.name, first.line, f"{first.cause}; no line could be read"))
        elif report_unknown:
            formats = ", ".join(runtime.name for runtime in self.runtimes)
            cause = "its name is not that of a database" if is_database else "nothing in it is in a format"
            self._report(file.name, f"{cause} that Headway reads ({formats})")
        return None

    def _in_order_of_detection(self, file: File) -> list[Runtime]:
        """Put first the runtime whose folder holds the file, then plug-ins, which may resemble built-in formats."""

        def rank(runtime: Runtime) -> tuple[int, bool]:
            depth = max((len(folder.parts) for folder in runtime.folders() if file.is_in(folder)), default=0)
            return -depth, is_built_in(runtime)

        return self.runtimes if all(map(is_built_in, self.runtimes)) else sorted(self.runtimes, key=rank)

    def _report(self, name: str, cause: str) -> None:
        self.problems.append(Problem(name, None, cause))


@contextmanager
def _contained(runtime: Runtime, name: str, problems: list[Problem]) -> Iterator[None]:
    """Turn a plug-in's exception into a problem, so that other logs are still read."""
    try:
        yield
    except Exception as error:
        if is_built_in(runtime):
            raise
        problems.append(Problem(name, None, describe_error(runtime, error)))


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        if is_compressed(stream):
            with decompressed(stream) as unpacked:
                return unpacked.read1(_HEAD_BYTES)
        return stream.read(_HEAD_BYTES)


def _oldest_first(paths: Iterable[Path]) -> list[Path]:
    """Sort files so that rows which a fork copied are met in their original before the copy."""
    return sorted(paths, key=lambda path: ((signature(path) or (0,))[0], path))
