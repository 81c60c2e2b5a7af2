"""The base class for a plug-in whose runtime writes one JSON record a line. See docs/guides/runtime-plugin.md."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from fnmatch import fnmatch
from glob import has_magic
from itertools import takewhile
from pathlib import Path
from typing import Any

from xxhash import xxh32_hexdigest

from headway.model.events import Event, Instant
from headway.model.parsing import instant
from headway.runtimes.api import Batch, Environment, File, LogReader, Sample
from headway.runtimes.builder import RunBuilder
from headway.runtimes.registry import describe_error, validate
from headway.runtimes.tail import BoundedReader, JsonLines, changed_since, decode_object

__all__ = ["JsonlRuntime", "Record", "RunBuilder"]

Record = dict[str, Any]


class JsonlRuntime(ABC):
    """A runtime with one log in each file that matches `glob`."""

    name: str
    glob: str

    @abstractmethod
    def handle(self, record: Record, run: RunBuilder) -> None:
        """Tell the run's builder what the record says."""

    def recognizes(self, record: Record) -> bool | None:
        """Return whether a record is in this format. By default only `glob` decides."""
        return None

    def time_of(self, record: Record) -> object:
        """Return the record's time: ISO 8601 with a zone, or a number of seconds or milliseconds since 1970."""
        return record["timestamp"]

    def run_of(self, record: Record) -> str | int | None:
        """Return the id of the record's run, or None for the run of the record before. By default a file is one run."""
        return None

    def operation_of(self, record: Record) -> str | int | None:
        """Return the id that the record's run shares with those it works with. By default a run works alone."""
        return None

    @property
    def suffix(self) -> str:
        return Path(self.glob).suffix

    def folders(self) -> list[Path]:
        *parents, _ = Path(self.glob).expanduser().absolute().parts
        return [Path(*takewhile(lambda part: not has_magic(part), parents))]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        [folder] = self.folders()
        pattern = Path(self.glob).expanduser().absolute().relative_to(folder)
        return changed_since(filter(Path.is_file, folder.glob(str(pattern))), since)

    def detect(self, sample: Sample) -> Hashable | None:
        path = sample.file.path.resolve()
        in_place = sample.file.is_in(self.folders()[0]) and fnmatch(sample.file.path.name, Path(self.glob).name)
        answers = {self.recognizes(record) for record in sample.records}
        return str(path) if any(answers) or (in_place and False not in answers) else None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        return _JsonlReader(self, environment)


class _ValidatingBuilder(RunBuilder):
    def _emit(self, event: Event) -> None:
        super()._emit(validate(event))


class _JsonlReader(BoundedReader):
    def __init__(self, runtime: JsonlRuntime, environment: Environment) -> None:
        super().__init__(environment)
        self._runtime = runtime
        self._runs: dict[tuple[str, str], RunBuilder] = {}
        self._current: RunBuilder | None = None

    def add(self, file: File) -> None:
        self._lines = JsonLines(file, self._batch, self._restart)
        # Files in different folders may have one name.
        self._file_id = f"{file.path.stem}-{xxh32_hexdigest(os.fsencode(file.path.resolve()))}"

    def _restart(self) -> None:
        self._runs, self._current = {}, None

    def _scan(self) -> Iterator[None]:
        for line, record in self._lines.read(decode_object):
            try:
                if record is not None:
                    self._handle(record, line)
            except Exception as error:
                self._lines.report(line, describe_error(self._runtime, error))
            yield

    def _handle(self, record: Record, line: int) -> None:
        time = self._runtime.time_of(record)
        try:
            at = instant(time)
        except ValueError as error:
            self._lines.report(line, str(error))
            return
        self._batch.advance_to(at)
        run = self._current = self._run_of(record)
        run.now = at
        self._runtime.handle(record, run)

    def _run_of(self, record: Record) -> RunBuilder:
        named = self._runtime.run_of(record)
        if named is None and self._current:
            return self._current
        run, operation = self._file_id if named is None else str(named), self._runtime.operation_of(record)
        key = run if operation is None else str(operation), run
        if key not in self._runs:
            source = f"{self._runtime.name}/log"
            self._runs[key] = _ValidatingBuilder(self._batch, source=source, operation=key[0], run=run)
        return self._runs[key]

    def settle(self, now: Instant) -> Batch:
        return Batch()
