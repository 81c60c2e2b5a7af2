"""Give each span and log record of an export to the mapper that knows its sender."""

from collections.abc import Container
from operator import attrgetter

from msgspec import Struct

from headway.model.events import Instant
from headway.otlp import dialects
from headway.otlp.export import Export, LogRecord, Span, Tables
from headway.otlp.mapper import SpanMapper
from headway.runtimes.api import BatchBuilder
from headway.runtimes.capabilities import SendsTelemetry, TelemetryMapper
from headway.runtimes.registry import load_runtimes

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)


class RuntimeTelemetry(Struct):
    """One runtime's part of an export."""

    mapper: TelemetryMapper
    spans: list[Span]
    records: list[LogRecord]

    def map(self, export: Export, received_at: Instant | None) -> None:
        """Map the spans, then the log records, both in order of time. Record the invalid ones in the export."""
        for span in sorted(self.spans, key=lambda span: (span.end, -span.start)):
            try:
                self.mapper.map_span(span, received_at)
            except Exception as error:
                export.reject("span", span.position, _cause(error))
        self.mapper.look_ahead(self.records)
        for record in sorted(self.records, key=attrgetter("at")):
            try:
                if not record.at and received_at is None:
                    raise ValueError("it has no time")
                self.mapper.map_record(record, received_at)
            except Exception as error:
                export.reject("log record", record.position, _cause(error))


class Router:
    """Holds the runtimes' mappers, which add to a batch."""

    def __init__(self, batch: BatchBuilder, followed: Container[str]) -> None:
        senders = [runtime for runtime in load_runtimes()[0] if isinstance(runtime, SendsTelemetry)]
        self._mappers = [runtime.telemetry_mapper(batch, followed) for runtime in senders]
        log = {name: name for mapper in self._mappers for name in mapper.log_attributes}
        span = {name: name for mapper in self._mappers for name in mapper.span_attributes}
        prefixes = tuple(prefix for mapper in self._mappers for prefix in mapper.span_prefixes)
        self.tables = Tables(dialects.RESOURCE, dialects.SPAN, dialects.SPAN_EVENT, log, span, prefixes)

    def split(self, export: Export) -> list[RuntimeTelemetry]:
        """Empty an export that has been through `map_frameworks`, and return each runtime's part of it."""
        parts = []
        for mapper in self._mappers if export.spans or export.records else ():
            spans = [span for span in export.spans if span.name.startswith(mapper.span_prefixes)]
            if (records := list(filter(mapper.owns, export.records))) or spans:
                parts.append(RuntimeTelemetry(mapper, spans, records))
        export.spans, export.records = [], []
        return parts


def map_frameworks(mapper: SpanMapper, export: Export, tables: Tables, received_at: Instant | None) -> None:
    """Map the spans and metrics of agent frameworks, and leave in the export what belongs to runtimes.

    `received_at` is None for a file, whose records are observed at their own times.
    """
    framework_spans: list[Span] = []
    runtime_spans: list[Span] = []
    prefixes, needs_time = tables.runtime_prefixes, received_at is None
    for span in export.spans:
        if error := _validate(span, needs_time):
            export.reject("span", span.position, error)
        else:
            (runtime_spans if span.name.startswith(prefixes) else framework_spans).append(span)
    mapper.map_spans(framework_spans, export, received_at)
    for resource, at in export.metrics:
        mapper.map_metrics(resource, at, received_at)
    export.spans, export.metrics = runtime_spans, []


def _cause(error: Exception) -> str:
    """Say why a mapper rejected an item. A bug's own message is left out, because it can quote the item."""
    return str(error) if isinstance(error, ValueError) else f"its runtime's mapper raised {type(error).__name__}"


def _validate(span: Span, needs_time: bool) -> str | None:
    """Return why the span cannot be used, or None."""
    if len(span.trace_id) != 16 or span.trace_id == _NO_TRACE:
        return "its trace id must be 16 bytes, not all zero"
    if len(span.span_id) != 8 or span.span_id == _NO_SPAN:
        return "its span id must be 8 bytes, not all zero"
    if len(span.parent_id) not in (0, 8) or span.parent_id == span.span_id:
        return "its parent's id must be the 8 bytes of another span"
    return "it has no end time" if needs_time and not span.end else None
