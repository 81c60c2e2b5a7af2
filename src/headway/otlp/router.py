"""Give each span and log record of an export to the mapper that knows its sender."""

from collections.abc import Container

from headway.model.events import Instant
from headway.otlp import dialects
from headway.otlp.export import Export, Span, Tables
from headway.otlp.mapper import SpanMapper
from headway.runtimes.api import BatchBuilder
from headway.runtimes.capabilities import SendsTelemetry
from headway.runtimes.registry import load_runtimes

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)


class Router:
    """Adds exports' events to a batch. `received_at` is None for a file, whose records are observed at their times."""

    def __init__(self, batch: BatchBuilder, followed: Container[str]) -> None:
        self.frameworks = SpanMapper(batch)
        senders = [runtime for runtime in load_runtimes()[0] if isinstance(runtime, SendsTelemetry)]
        self._mappers = [runtime.telemetry_mapper(batch, followed) for runtime in senders]
        attributes = {name: name for mapper in self._mappers for name in mapper.attributes}
        prefixes = tuple(prefix for mapper in self._mappers for prefix in mapper.span_prefixes)
        self.tables = Tables(dialects.RESOURCE, dialects.SPAN, dialects.SPAN_EVENT, attributes, prefixes)

    def map_frameworks(self, export: Export, received_at: Instant | None) -> None:
        """Map the spans and metrics of agent frameworks. Leave in the export only what `map_runtimes` reads."""
        spans, export.spans = export.spans, []
        framework_spans: list[Span] = []
        for span in spans:
            if error := _validate(span, needs_time=received_at is None):
                export.reject("span", span.position, error)
            else:
                (export.spans if span.name.startswith(self.tables.runtime_spans) else framework_spans).append(span)
        self.frameworks.map_spans(framework_spans, export, received_at)
        for resource, at in export.metrics:
            self.frameworks.map_metrics(resource, at, received_at)
        export.records = [each for each in export.records if any(mapper.owns(each) for mapper in self._mappers)]

    def map_runtimes(self, export: Export, received_at: Instant | None) -> None:
        """Map the runtimes' own telemetry: each runtime's spans, then its log records, both in order of time."""
        spans = sorted(export.spans, key=lambda span: (span.end, -span.start))
        for mapper in self._mappers:
            for span in spans:
                if span.name.startswith(mapper.span_prefixes):
                    mapper.map_span(span, received_at)
            records = sorted(filter(mapper.owns, export.records), key=lambda record: record.at)
            mapper.look_ahead(records)
            for record in records:
                try:
                    if not record.at and received_at is None:
                        raise ValueError("it has no time")
                    mapper.map_record(record, received_at)
                except ValueError as error:
                    export.reject("log record", record.position, error)


def _validate(span: Span, *, needs_time: bool) -> str | None:
    """Return why the span cannot be used, or None."""
    if len(span.trace_id) != 16 or span.trace_id == _NO_TRACE:
        return "its trace id must be 16 bytes, not all zero"
    if len(span.span_id) != 8 or span.span_id == _NO_SPAN:
        return "its span id must be 8 bytes, not all zero"
    if len(span.parent_id) not in (0, 8) or span.parent_id == span.span_id:
        return "its parent's id must be the 8 bytes of another span"
    return "it has no end time" if needs_time and not span.end else None
