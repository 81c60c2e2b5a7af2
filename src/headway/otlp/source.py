"""Know a collector's file by its beginning."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from headway.model.events import Instant
from headway.otlp.frames import is_binary
from headway.runtimes.api import Environment, LogReader, Sample

_TOP_KEYS = frozenset({"resourceSpans", "resourceLogs", "resourceMetrics"})


class OtlpRuntime:
    name = "otlp"

    def folders(self) -> list[Path]:
        return []

    def log_paths(self, since: Instant) -> Iterable[Path]:
        return ()

    def detect(self, sample: Sample) -> Hashable | None:
        is_otlp = is_binary(sample.head) or any(not _TOP_KEYS.isdisjoint(record) for record in sample.records)
        # All such files are one log: a collector splits a trace by signal, and again whenever it rotates.
        return self.name if is_otlp else None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs does not pay for it.
        from headway.otlp.file_reader import OtlpLog

        return OtlpLog(environment)
