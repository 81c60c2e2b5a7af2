"""Read what a collector's file exporter writes."""

from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from headway.model.events import Instant
from headway.model.records import Problem
from headway.otlp import frames, from_json
from headway.otlp.export import Export
from headway.otlp.router import TABLES, Reader
from headway.runtimes import tail
from headway.runtimes.api import Batch, BatchBuilder, Environment, File

_HEAD_BYTES = 4096

Complain = Callable[[str], None]


class OtlpLog:
    def __init__(self, environment: Environment) -> None:
        self._batch = BatchBuilder(environment)
        self._reader = Reader(self._batch, environment.followed)
        self._files: list[tail.JsonLines | frames.Frames] = []
        self._held: list[tuple[Instant, Export, Complain]] = []

    def add(self, file: File) -> None:
        with file.path.open("rb") as stream:
            is_binary = frames.is_binary(stream.read(_HEAD_BYTES))
        self._files.append(frames.Frames(file) if is_binary else tail.JsonLines(file, self._batch))

    def read(self) -> Batch:
        for file in self._files:
            try:
                records = file.read() if isinstance(file, frames.Frames) else file.read(tail.decode_object)
                for number, record in records:
                    if record is not None:
                        self._take(record, partial(self._complain, file.file, number))
            except OSError as error:
                self._complain(file.file, None, tail.cause_of(error))
            except ValueError as error:
                self._complain(file.file, None, str(error))
        return self._batch.build()

    def _take(self, record: object, complain: Complain) -> None:
        try:
            for export in _exports(record):
                self._reader.take_frameworks(export, None)
                if times := [span.end for span in export.spans] + [each.at for each in export.records]:
                    self._batch.latest = max(self._batch.latest, *times)
                    self._held.append((max(times), export, complain))
                elif export.rejected:
                    complain(export.complaint)
        except ValueError as error:
            complain(str(error))

    def settle(self, now: Instant) -> Batch:
        """What a runtime's telemetry adds depends on whether its own log was read, so it is taken after all logs."""
        held, self._held = self._held, []
        for _, export, complain in sorted(held, key=lambda each: each[0]):
            self._reader.take_runtimes(export, None)
            if export.rejected:
                complain(export.complaint)
        return self._batch.build()

    def _complain(self, file: File, line: int | None, cause: str) -> None:
        self._batch.problems.append(Problem(file.name, line, cause))


def _exports(record: object) -> Iterator[Export]:
    if isinstance(record, bytes):
        data = frames.unpacked(record)
        if not data.startswith(b"{"):
            from headway.otlp import from_protobuf

            yield from_protobuf.decode_any(data, TABLES)
            return
        record = tail.decode(data, msgspec.json.decode)
    signals = [signal for signal, key in from_json.TOP_KEYS.items() if isinstance(record, dict) and key in record]
    if not signals and record != {}:
        raise ValueError("not an OTLP export: it has no `resourceSpans`, `resourceLogs` or `resourceMetrics`")
    for signal in signals:
        yield from_json.decode(signal, record, TABLES)
