"""Read the files that an OpenTelemetry collector's file exporter writes: JSON lines, or binary frames."""

from collections.abc import Iterator

import msgspec

from headway.model.events import Instant
from headway.otlp import from_json
from headway.otlp.export import TOP_KEYS, Export, Tables, without_tempo_layout
from headway.otlp.mapper import SpanMapper
from headway.otlp.router import Router, RuntimeTelemetry, map_frameworks
from headway.otlp.runtime import LENGTH_BYTES, MAX_EXPORT_BYTES, is_binary
from headway.runtimes import tail
from headway.runtimes.api import Batch, Environment, File

_HEAD_BYTES = 4096


class OtlpReader(tail.BoundedReader):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._frameworks, self._router = SpanMapper(self._batch), Router(self._batch, environment.followed)
        self._files: list[tail.JsonLines | _Frames] = []
        self._deferred: list[tuple[Instant, list[RuntimeTelemetry], Export, File, int]] = []
        """For each export with runtimes' telemetry: its latest time, that telemetry, and where it was read."""

    def add(self, file: File) -> None:
        with file.path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        self._files.append(_Frames(file) if is_binary(head) else tail.JsonLines(file, self._batch))

    def _scan(self) -> Iterator[None]:
        for each in self._files:
            try:
                for line, record in each.read() if isinstance(each, _Frames) else each.read(tail.decode_object):
                    if record is not None:
                        self._map(record, each.file, line)
                    yield
            except (OSError, ValueError) as error:
                cause = tail.cause_of(error) if isinstance(error, OSError) else str(error)
                self._batch.report(each.file, None, cause)

    def settle(self, now: Instant) -> Batch:
        """Map the runtimes' telemetry. It comes last, because it adds less where a runtime's own log was read."""
        deferred, self._deferred = self._deferred, []
        for _, parts, export, file, line in sorted(deferred, key=lambda each: each[0]):
            for part in parts:
                part.map(export, None)
            if export.rejected:
                self._batch.report(file, line, export.error_message)
        return self._batch.build()

    def _map(self, record: object, file: File, line: int) -> None:
        try:
            for export in _decode(record, self._router.tables):
                map_frameworks(self._frameworks, export, self._router.tables, None)
                if parts := self._router.split(export):
                    times = [span.end for part in parts for span in part.spans]
                    times += [each.at for part in parts for each in part.records]
                    self._batch.latest = max(self._batch.latest, *times)
                    self._deferred.append((max(times), parts, export, file, line))
                elif export.rejected:
                    self._batch.report(file, line, export.error_message)
        except ValueError as error:
            self._batch.report(file, line, str(error))


class _Frames:
    """A binary file that may still be growing, and may be truncated or replaced."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._inode, self._offset, self._count = -1, 0, 0

    def read(self) -> Iterator[tuple[int, bytes]]:
        """Yield each new frame with its number. A single saved request has no length before it, and is one frame."""
        status = self.file.path.stat()
        if status.st_ino != self._inode or status.st_size < self._offset:
            self._inode, self._offset, self._count = status.st_ino, 0, 0
        with self.file.path.open("rb") as stream:
            stream.seek(self._offset)
            while len(head := stream.read(LENGTH_BYTES)) == LENGTH_BYTES:
                if (length := int.from_bytes(head)) > MAX_EXPORT_BYTES:
                    is_at_start, self._offset = not self._offset, status.st_size
                    if not is_at_start:
                        raise ValueError(f"it is damaged after export {self._count}")
                    yield 1, head + stream.read()
                    return
                if len(frame := stream.read(length)) < length:
                    return
                self._offset, self._count = stream.tell(), self._count + 1
                yield self._count, frame


def _decode(record: object, tables: Tables) -> Iterator[Export]:
    if isinstance(record, bytes):
        data = _decompress(record) if record.startswith(tail.ZSTD_MAGIC) else record
        if not data.startswith(b"{"):
            from headway.otlp import from_protobuf

            yield from_protobuf.decode_any(data, tables)
            return
        record = tail.decode(data, msgspec.json.decode)
    record = without_tempo_layout(record)
    signals = [signal for signal, key in TOP_KEYS.items() if isinstance(record, dict) and key in record]
    if not signals and record != {}:
        raise ValueError("not an OTLP export: it has no `resourceSpans`, `resourceLogs` or `resourceMetrics`")
    for signal in signals:
        yield from_json.decode(signal, record, tables)


def _decompress(frame: bytes) -> bytes:
    import zstandard

    try:
        data = zstandard.ZstdDecompressor().stream_reader(frame).read(MAX_EXPORT_BYTES + 1)
    except zstandard.ZstdError:
        raise ValueError("its compression is damaged") from None
    if len(data) > MAX_EXPORT_BYTES:
        raise ValueError(f"an export is larger than {MAX_EXPORT_BYTES >> 20} MiB")
    return data
