"""A decoded OTLP export request, the same for either encoding."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

Signal = Literal["traces", "logs", "metrics"]
Fields = dict[str, Any]
"""The attributes that were decoded, under the names that their table gives them."""
Table = Mapping[str, str]

TOP_KEYS: dict[Signal, str] = {"traces": "resourceSpans", "logs": "resourceLogs", "metrics": "resourceMetrics"}
STATUS_ERROR = 2
PARENT_IS_REMOTE = 0x200
_MAX_ERRORS = 5
_BATCH_KEYS = frozenset({"scopeSpans", "instrumentationLibrarySpans"})


def without_tempo_layout(document: Any) -> Any:
    """Return a trace from Tempo's API as an export request, and any other document unchanged."""
    if not isinstance(document, dict) or TOP_KEYS["traces"] in document:
        return document
    if isinstance(trace := document.get("trace"), dict) and trace.keys() & {TOP_KEYS["traces"], "batches"}:
        return without_tempo_layout(trace)
    batches = document.get("batches")
    groups = batches if isinstance(batches, list) else []
    is_trace = any(isinstance(group, dict) and group.keys() & _BATCH_KEYS for group in groups)
    return {TOP_KEYS["traces"]: batches} if is_trace else document


class Tables(Struct, frozen=True):
    """Which attributes to decode, and the field that each becomes. Decoding them all would be much slower."""

    resource: Table
    span: Table
    span_event: Table
    log: Table
    runtime_span: Table
    """Used instead of `span` for the spans whose names start with one of `runtime_prefixes`."""
    runtime_prefixes: tuple[str, ...]


class Origin(Struct):
    """The process and the instrumentation library that made a record."""

    resource: Fields
    scope: str
    scope_version: str


class Span(Struct, gc=False):
    origin: Origin
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: str
    start: float
    end: float
    flags: int
    has_error: bool
    fields: Fields
    events: list[tuple[str, Fields]]
    position: int


class LogRecord(Struct, gc=False):
    origin: Origin
    trace_id: bytes
    span_id: bytes
    at: float
    fields: Fields
    position: int


class Export(Struct):
    spans: list[Span] = []
    records: list[LogRecord] = []
    metrics: list[tuple[Fields, float]] = []
    """Each resource that sent metrics, with the time at which it collected them."""
    rejected: int = 0
    errors: list[str] = []

    def reject(self, item: str, position: int, cause: object) -> None:
        self.rejected += 1
        if len(self.errors) < _MAX_ERRORS:
            self.errors.append(f"{item} {position}: {cause}")

    @property
    def error_message(self) -> str:
        omitted = self.rejected - len(self.errors)
        return "; ".join(self.errors) + (f"; and {omitted} more" if omitted else "")
