"""Find the logs among files and folders, and tell each one's format by its content."""

import gzip
import os
from codecs import BOM_UTF8
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from headway.model.events import Instant
from headway.model.records import Problem
from headway.runtimes.api import Batch, BatchBuilder, Environment, File, LogReader, Runtime, Sample
from headway.runtimes.registry import load_runtimes
from headway.runtimes.tail import GZIP_MAGIC, UNREADABLE, JsonLines, cause_of

LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz")
DATABASE_SUFFIX = ".sqlite"

_HEAD_BYTES = 4096
# Most files show their format at once. A transcript can open with a long stretch of bookkeeping.
_SAMPLE_SIZES = (4, 2000)
_NEVER_LOGS = frozenset({".git", ".venv", "node_modules", "__pycache__"})

LogKey = tuple[str, Hashable]
"""The runtime's name, and its own key for the log."""


class Logs:
    """Groups files into logs, and holds a reader for each log. Iterating gives the logs' keys."""

    def __init__(self, environment: Environment, *, only_runtimes: bool = False) -> None:
        """Use `only_runtimes` where no person names the files: an agent could put a passed check among its logs."""
        runtimes, self._problems = load_runtimes()
        self.runtimes = [runtime for runtime in runtimes if not only_runtimes or runtime.folders()]
        self.size = 0
        """The size in bytes of all the files added."""
        self._environment = environment
        self._readers: dict[LogKey, LogReader] = {}
        self._paths: dict[LogKey, set[Path]] = {}

    def __iter__(self) -> Iterator[LogKey]:
        return iter(self._readers)

    def folders(self) -> list[Path]:
        """Return the folders in which the runtimes keep their logs, whether or not they exist."""
        return [folder for runtime in self.runtimes for folder in runtime.folders()]

    def log_paths(self, since: Instant) -> list[Path]:
        """Return the files in those folders that have changed since then, or whose process may be alive."""
        return [path for runtime in self.runtimes for path in runtime.log_paths(since)]

    def read(self, key: LogKey) -> Batch:
        """Return the log's next batch. Call again while it `has_more`."""
        return self._readers[key].read()

    def settle(self, key: LogKey, now: Instant) -> Batch:
        """Return what follows from the time and from live processes, once the log is read to its end."""
        return self._readers[key].settle(now)

    def forget(self, key: LogKey) -> None:
        """Drop the log's reader. Its files are read from the start if they are added again."""
        del self._readers[key], self._paths[key]

    def take_problems(self) -> list[Problem]:
        """Return, once, the problems met in loading runtimes and in finding and adding files."""
        problems, self._problems = self._problems, []
        return problems

    def add_usual(self, since: Instant) -> None:
        for runtime in self.runtimes:
            self._add_found(runtime.log_paths(since))

    def add_named(self, file: File) -> None:
        """Add what a person named. Not understanding it is a problem, for it must never pass as all quiet."""
        if not file.path.is_dir():
            self.add(file, must_understand=True)
        elif not self._add_found(self._walk(file.path)):
            self._complain(file, "this folder holds no log in a format that Headway reads")

    def add(self, file: File, *, must_understand: bool = False) -> LogKey | None:
        """Return the key of the file's log, if it has one."""
        try:
            found = self._recognise(file, must_understand)
            size, path = file.path.stat().st_size, file.path.resolve()
        except UNREADABLE as error:
            self._complain(file, cause_of(error))
            return None
        if found is None:
            return None
        runtime, key = found[0], (found[0].name, found[1])
        if key not in self._readers:
            self._readers[key], self._paths[key] = runtime.reader(key[1], self._environment), set()
        if path not in self._paths[key]:
            self._paths[key].add(path)
            self._readers[key].add(file)
            self.size += size
        return key

    def _add_found(self, paths: Iterable[Path]) -> bool:
        # Oldest first, so that rows which a fork copied are met in their original before the copy.
        keys = [self.add(File(path, str(path))) for path in sorted(paths, key=_age_and_name)]
        return any(keys)

    def _walk(self, top: Path) -> Iterator[Path]:
        def unreadable(error: OSError) -> None:
            self._complain(File(top, str(error.filename)), cause_of(error))

        for folder, folders, names in os.walk(top, onerror=unreadable):
            folders[:] = [name for name in folders if name not in _NEVER_LOGS]
            # A runtime's hidden files hold its credentials, not its logs.
            wanted = (name for name in names if name.lower().endswith((*LOG_SUFFIXES, DATABASE_SUFFIX)))
            paths = (Path(folder, name) for name in wanted if name[0] != ".")
            yield from filter(Path.is_file, paths)

    def _recognise(self, file: File, must_understand: bool) -> tuple[Runtime, Hashable] | None:
        head = _head(file.path)
        if file.path.suffix == DATABASE_SUFFIX:
            return self._recognise_database(Sample(file, head, [], is_whole=True), must_understand)
        if not head.removeprefix(BOM_UTF8).strip() and len(head) < _HEAD_BYTES:
            return None
        scratch = BatchBuilder(self._environment)
        lines = islice(JsonLines(file, scratch).read(msgspec.json.decode), _SAMPLE_SIZES[-1])
        records = (record for _, record in lines if isinstance(record, dict))
        sample = Sample(file, head, [], is_whole=False)
        for size in _SAMPLE_SIZES:
            sample = Sample(file, head, [*sample.records, *islice(records, size)], size == _SAMPLE_SIZES[-1])
            for runtime in self.runtimes:
                if (key := runtime.detect(sample)) is not None:
                    return runtime, key
        if must_understand and scratch.problems and not sample.records:
            first = scratch.problems[0]
            self._problems.append(Problem(file.name, first.line, f"{first.cause}; no line could be read"))
        elif must_understand:
            formats = ", ".join(runtime.name for runtime in self.runtimes)
            self._complain(file, f"nothing in it is in a format that Headway reads ({formats})")
        return None

    def _recognise_database(self, sample: Sample, must_understand: bool) -> tuple[Runtime, Hashable] | None:
        """A database has no lines to sample, and may hold credentials."""
        for runtime in self.runtimes:
            if (key := runtime.detect(sample)) is not None:
                return runtime, key
        if must_understand:
            self._complain(
                sample.file, "the only databases that Headway reads are OpenClaw's, named `openclaw*.sqlite`"
            )
        return None

    def _complain(self, file: File, cause: str) -> None:
        self._problems.append(Problem(file.name, None, cause))


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        if stream.peek(2).startswith(GZIP_MAGIC):
            with gzip.open(stream) as unpacked:
                return unpacked.read1(_HEAD_BYTES)
        return stream.read(_HEAD_BYTES)


def _age_and_name(path: Path) -> tuple[float, Path]:
    with suppress(OSError):
        return path.stat().st_mtime, path
    return 0.0, path
