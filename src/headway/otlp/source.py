"""Know a collector's file by its beginning."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from headway.model.events import Instant
from headway.otlp.frames import is_binary
from headway.runtimes.reader import LogReader, ReadContext, Sample

_TOP_KEYS = frozenset({"resourceSpans", "resourceLogs", "resourceMetrics"})


class OtlpSource:
    name = "otlp"

    def __init__(self, intake: ReadContext) -> None:
        self._intake = intake

    def usual_folders(self) -> list[Path]:
        return []

    def recent_files(self, since: Instant) -> Iterable[Path]:
        return ()

    def log_key(self, sample: Sample) -> Hashable | None:
        is_otlp = is_binary(sample.head) or any(not _TOP_KEYS.isdisjoint(record) for record in sample.records)
        # All such files are one log: a collector splits a trace by signal, and again whenever it rotates.
        return self.name if is_otlp else None

    def open(self, key: Hashable) -> LogReader:
        # Imported late, so that a check of other logs does not pay for it.
        from headway.otlp.file_reader import OtlpLog

        return OtlpLog(self._intake)
