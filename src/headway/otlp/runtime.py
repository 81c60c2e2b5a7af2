"""Recognise the files that an OpenTelemetry collector's file exporter writes."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from headway.model.events import Instant
from headway.otlp.export import TOP_KEYS, without_tempo_layout
from headway.runtimes.api import Environment, LogReader, Sample
from headway.runtimes.tail import ZSTD_MAGIC

# In a binary file, each export follows its length, and may be compressed.
LENGTH_BYTES = 4
MAX_EXPORT_BYTES = 64 << 20


class OtlpRuntime:
    name = "otlp"

    def folders(self) -> list[Path]:
        return []

    def log_paths(self, since: Instant) -> Iterable[Path]:
        return ()

    def detect(self, sample: Sample) -> Hashable | None:
        """Return one key for all OTLP files: a collector splits a trace by signal, and again whenever it rotates."""
        is_json = any(key in without_tempo_layout(record) for record in sample.records for key in TOP_KEYS.values())
        return self.name if is_json or is_binary(sample.head) else None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs starts faster.
        from headway.otlp.file_reader import OtlpReader

        return OtlpReader(environment)


def is_binary(head: bytes) -> bool:
    """Return whether a file that begins so is one protobuf request, or a series of length-prefixed exports."""
    length, body = int.from_bytes(head[:LENGTH_BYTES]), head[LENGTH_BYTES:]
    return _is_protobuf(head) or (length <= MAX_EXPORT_BYTES and (body.startswith(ZSTD_MAGIC) or _is_protobuf(body)))


def _is_protobuf(data: bytes) -> bool:
    # Every export starts with the tag of field 1, and every resource has a `service.name`.
    return data.startswith(b"\n") and b"\n\x0cservice.name\x12" in data
