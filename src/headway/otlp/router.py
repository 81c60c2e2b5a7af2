"""Hand each record of an export to the part that knows its sender."""

from collections.abc import Container

from headway.model.events import Instant
from headway.otlp import dialects
from headway.otlp.export import Export, Span, Tables
from headway.otlp.mapper import Agents
from headway.runtimes.api import BatchBuilder
from headway.runtimes.claude_code import telemetry
from headway.runtimes.codex import telemetry as codex

TABLES = Tables(dialects.RESOURCE, dialects.SPAN | telemetry.SPAN, dialects.SPAN_EVENT, telemetry.LOG | codex.LOG)

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)


class Reader:
    """Without a time of receipt, each record is observed at its own time."""

    def __init__(self, batch: BatchBuilder, followed: Container[str]) -> None:
        self.agents = Agents(batch)
        self._claude_code, self._codex = telemetry.ClaudeCode(batch, followed), codex.Codex(batch, followed)

    def take_frameworks(self, export: Export, received_at: Instant | None) -> None:
        """Take the spans and metrics of agent frameworks, and leave in the export what `take_runtimes` reads."""
        spans, export.spans = export.spans, []
        ours = []
        for span in spans:
            if fault := _fault(span, needs_time=received_at is None):
                export.reject("span", span.position, fault)
            elif span.name.startswith(telemetry.SPAN_PREFIX):
                export.spans.append(span)
            else:
                ours.append(span)
        self.agents.take(ours, export, received_at)
        for resource, at in export.measured:
            self.agents.show_life(resource, at, received_at)
        export.records = [each for each in export.records if telemetry.is_sender(each) or codex.is_sender(each)]

    def take_runtimes(self, export: Export, received_at: Instant | None) -> None:
        """Take the telemetry of Claude Code and Codex."""
        for span in sorted(export.spans, key=lambda span: (span.end, -span.start)):
            self._claude_code.take_span(span, received_at)
        self._claude_code.look_ahead(export.records)
        for record in sorted(export.records, key=lambda record: record.at):
            try:
                if not record.at and received_at is None:
                    raise ValueError("it has no time")
                (self._codex if codex.is_sender(record) else self._claude_code).take_record(record, received_at)
            except ValueError as error:
                export.reject("log record", record.position, error)


def _fault(span: Span, *, needs_time: bool) -> str | None:
    if len(span.trace_id) != 16 or span.trace_id == _NO_TRACE:
        return "its trace id must be 16 bytes, not all zero"
    if len(span.span_id) != 8 or span.span_id == _NO_SPAN:
        return "its span id must be 8 bytes, not all zero"
    if len(span.parent_id) not in (0, 8) or span.parent_id == span.span_id:
        return "its parent's id must be the 8 bytes of another span"
    return "it has no end time" if needs_time and not span.end else None
