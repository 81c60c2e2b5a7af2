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
from headway.otlp.source import OtlpSource
from headway.runtimes.claude_code.reader import ClaudeCodeSource
from headway.runtimes.codex.reader import CodexSource
from headway.runtimes.native.reader import NativeSource
from headway.runtimes.openclaw.runtime import OpenClawSource
from headway.runtimes.reader import File, LogReader, ReadContext, Sample, Source
from headway.runtimes.tail import GZIP_MAGIC, UNREADABLE, JsonLines, cause_of

LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz")
DATABASE_SUFFIX = ".sqlite"

_HEAD_BYTES = 4096
# Most files show their format at once. A transcript can open with a long stretch of bookkeeping.
_SAMPLE_SIZES = (4, 2000)
_NEVER_LOGS = frozenset({".git", ".venv", "node_modules", "__pycache__"})


def all_sources(intake: ReadContext) -> list[Source]:
    return [source(intake) for source in (NativeSource, ClaudeCodeSource, CodexSource, OpenClawSource, OtlpSource)]


class Logs:
    """The logs that a set of files make up."""

    def __init__(self, intake: ReadContext, *, only_runtimes: bool = False) -> None:
        """Use `only_runtimes` where no person names the files: an agent could put a passed check among its logs."""
        self.sources = [source for source in all_sources(intake) if not only_runtimes or source.usual_folders()]
        self.by_key: dict[tuple[str, Hashable], LogReader] = {}
        self.size = 0
        self._intake = intake
        self._known: set[Path] = set()

    def add_usual(self, since: Instant) -> None:
        for source in self.sources:
            self._add_found(source.recent_files(since))

    def add_named(self, file: File) -> None:
        """Add what a person named. Not understanding it is a problem, for it must never pass as all quiet."""
        if not file.path.is_dir():
            self.add(file, must_understand=True)
        elif not self._add_found(self._walk(file.path)):
            self._complain(file, "this folder holds no log in a format that Headway reads")

    def add(self, file: File, *, must_understand: bool = False) -> tuple[str, Hashable] | None:
        """Return the key of the file's log, if it has one."""
        try:
            found = self._recognise(file, must_understand)
            size, path = file.path.stat().st_size, file.path.resolve()
        except UNREADABLE as error:
            self._complain(file, cause_of(error))
            return None
        if found is None:
            return None
        source, key = found
        if (source.name, key) not in self.by_key:
            self.by_key[source.name, key] = source.open(key)
        if path not in self._known:
            self._known.add(path)
            self.by_key[source.name, key].add(file)
            self.size += size
        return source.name, key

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

    def _recognise(self, file: File, must_understand: bool) -> tuple[Source, Hashable] | None:
        head = _head(file.path)
        if file.path.suffix == DATABASE_SUFFIX:
            return self._recognise_database(Sample(file, head, [], is_whole=True), must_understand)
        if not head.removeprefix(BOM_UTF8).strip() and len(head) < _HEAD_BYTES:
            return None
        scratch = ReadContext()
        lines = islice(JsonLines(file, scratch).read(msgspec.json.decode), _SAMPLE_SIZES[-1])
        records = (record for _, record in lines if isinstance(record, dict))
        sample = Sample(file, head, [], is_whole=False)
        for size in _SAMPLE_SIZES:
            sample = Sample(file, head, [*sample.records, *islice(records, size)], size == _SAMPLE_SIZES[-1])
            for source in self.sources:
                if (key := source.log_key(sample)) is not None:
                    return source, key
        if must_understand and scratch.problems and not sample.records:
            first = scratch.problems[0]
            self._intake.problems.append(Problem(file.name, first.line, f"{first.cause}; no line could be read"))
        elif must_understand:
            formats = ", ".join(source.name for source in self.sources)
            self._complain(file, f"nothing in it is in a format that Headway reads ({formats})")
        return None

    def _recognise_database(self, sample: Sample, must_understand: bool) -> tuple[Source, Hashable] | None:
        """A database has no lines to sample, and may hold credentials."""
        for source in self.sources:
            if (key := source.log_key(sample)) is not None:
                return source, key
        if must_understand:
            self._complain(
                sample.file, "the only databases that Headway reads are OpenClaw's, named `openclaw*.sqlite`"
            )
        return None

    def _complain(self, file: File, cause: str) -> None:
        self._intake.problems.append(Problem(file.name, None, cause))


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
