"""Decode OTLP's JSON encoding. Its ids are hex, but base64 where protobuf's own JSON printer wrote them."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from headway.otlp.export import (
    STATUS_ERROR,
    TOP_KEYS,
    Export,
    Fields,
    LogRecord,
    Origin,
    Signal,
    Span,
    Table,
    Tables,
    without_tempo_layout,
)
from headway.runtimes.body_limits import TooLarge

_MAX_DEPTH = 32
_UNPADDED_BASE64_LENGTHS = (11, 22)  # Of a span's id and a trace's.
_METRIC_KINDS = ("sum", "gauge", "histogram", "exponentialHistogram", "summary")

Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)] | None
Shape = TypeVar("Shape")


class _Message(Struct, rename="camel"):
    """Any field may be null, which stands for its default."""


class _KeyValue(_Message):
    key: str | None = None
    value: dict[str, Any] | None = None


class _Attributed(_Message):
    """A message with attributes: a resource, a scope or a span's event."""

    name: str | None = None
    version: str | None = None
    attributes: list[_KeyValue] | None = None


class _Status(_Message):
    code: int | str | None = None


class _Record(_Attributed):
    """A log record or a metric's data point."""

    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: Nanoseconds = None
    observed_time_unix_nano: Nanoseconds = None


class _Span(_Attributed):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: Nanoseconds = None
    end_time_unix_nano: Nanoseconds = None
    flags: int | None = None
    status: _Status | None = None
    events: list[_Attributed] | None = None


class _Points(_Message):
    data_points: list[Any] | None = None


class _Values(_Message):
    values: list[dict[str, Any]] | None = None


class _Scope(_Message):
    scope: _Attributed | None = None
    instrumentation_library: _Attributed | None = None
    spans: list[Any] | None = None
    log_records: list[Any] | None = None
    metrics: list[dict[str, Any]] | None = None


class _Resource(_Message):
    resource: _Attributed | None = None
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None  # The earlier name, which Tempo still writes.
    scope_logs: list[_Scope] | None = None
    scope_metrics: list[_Scope] | None = None

    def __post_init__(self) -> None:
        self.scope_spans = self.scope_spans or self.instrumentation_library_spans


class _Request(_Message):
    resource_spans: list[_Resource] | None = None
    resource_logs: list[_Resource] | None = None
    resource_metrics: list[_Resource] | None = None


def decode(signal: Signal, document: object, tables: Tables, *, max_records: int | None = None) -> Export:
    """Raise ValueError if the document is not an export. An invalid record is only rejected."""
    document = without_tempo_layout(document)
    request, export = _convert(_Request, document), Export()
    assert isinstance(document, dict)
    if document and TOP_KEYS[signal] not in document and any(key.startswith("resource") for key in document):
        raise ValueError(f"an export of {signal} needs `{TOP_KEYS[signal]}`")
    if max_records and _count_records(request) > max_records:
        raise TooLarge(f"{max_records:,} records")
    if signal == "traces":
        export.spans = _decode_each(export, "span", _span, request.resource_spans, tables)
    elif signal == "logs":
        export.records = _decode_each(export, "log record", _record, request.resource_logs, tables)
    else:
        for group in request.resource_metrics or ():
            resource = _fields(group.resource or _Attributed(), tables.resource)
            export.metrics.append((resource, max(_metric_times(group), default=0) / 1e9))
    return export


def _count_records(request: _Request) -> int:
    groups = [*(request.resource_spans or ()), *(request.resource_logs or ()), *(request.resource_metrics or ())]
    scopes = [each for g in groups for kind in (g.scope_spans, g.scope_logs, g.scope_metrics) for each in kind or ()]
    records = sum(len(kind) for each in scopes for kind in (each.spans, each.log_records, each.metrics) if kind)
    return max(len(groups), len(scopes), records)


def _convert(shape: type[Shape], value: object) -> Shape:
    return msgspec.convert(value, shape, strict=False)  # Not strict, because 64-bit numbers come as strings.


def _decode_each(
    export: Export,
    item: str,
    decode_one: Callable[[object, Origin, Tables, int], Shape],
    groups: list[_Resource] | None,
    tables: Tables,
) -> list[Shape]:
    found, position = [], 0
    for group in groups or ():
        resource = _fields(group.resource or _Attributed(), tables.resource)
        for scoped in group.scope_spans or group.scope_logs or ():
            scope = scoped.scope or scoped.instrumentation_library or _Attributed()
            origin = Origin(resource, scope.name or "", scope.version or "")
            for value in scoped.spans or scoped.log_records or ():
                position += 1
                try:
                    found.append(decode_one(value, origin, tables, position))
                except ValueError as error:
                    export.reject(item, position, error)
    return found


def _span(value: object, origin: Origin, tables: Tables, position: int) -> Span:
    span = _convert(_Span, value)
    name, prefixes = span.name or "", tables.runtime_prefixes
    return Span(
        origin,
        _id(span.trace_id, "traceId"),
        _id(span.span_id, "spanId"),
        _id(span.parent_span_id, "parentSpanId"),
        name,
        (span.start_time_unix_nano or 0) / 1e9,
        (span.end_time_unix_nano or 0) / 1e9,
        span.flags or 0,
        span.status is not None and span.status.code in (STATUS_ERROR, str(STATUS_ERROR), "STATUS_CODE_ERROR"),
        _fields(span, tables.runtime_span if name.startswith(prefixes) else tables.span),
        [(event.name or "", _fields(event, tables.span_event)) for event in span.events or ()],
        position,
    )


def _record(value: object, origin: Origin, tables: Tables, position: int) -> LogRecord:
    record = _convert(_Record, value)
    at = (record.time_unix_nano or record.observed_time_unix_nano or 0) / 1e9
    trace_id, span_id = _id(record.trace_id, "traceId"), _id(record.span_id, "spanId")
    return LogRecord(origin, trace_id, span_id, at, _fields(record, tables.log), position)


def _metric_times(group: _Resource) -> Iterator[int]:
    for scoped in group.scope_metrics or ():
        for metric in scoped.metrics or ():
            for data in filter(None, map(metric.get, _METRIC_KINDS)):
                for point in (_convert(_Points, data).data_points or [])[:1]:
                    yield _convert(_Record, point).time_unix_nano or 0


def _id(text: str | None, name: str) -> bytes:
    try:
        if text and (text.endswith("=") or len(text) in _UNPADDED_BASE64_LENGTHS):
            return b64decode(text.ljust(len(text) + -len(text) % 4, "="), altchars="-_", validate=True)
        return bytes.fromhex(text or "")
    except ValueError:
        raise ValueError(f"`{name}` is neither hexadecimal nor base64") from None


def _fields(message: _Attributed, table: Table) -> Fields:
    return {name: _value(pair.value, 0) for pair in message.attributes or () if (name := table.get(pair.key or ""))}


def _value(value: dict[str, Any] | None, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError(f"an attribute is nested more than {_MAX_DEPTH} deep")
    for kind, inner in (value or {}).items():
        if inner is None:
            continue
        if kind in ("stringValue", "boolValue"):
            return inner
        if kind in ("intValue", "doubleValue"):
            return _convert(int, inner) if kind == "intValue" else _convert(float, inner)
        if kind == "bytesValue":
            return b64decode(_convert(str, inner)).hex()
        if kind == "arrayValue":
            return [_value(item, depth + 1) for item in _convert(_Values, inner).values or ()]
        if kind == "kvlistValue":
            pairs = _convert(list[_KeyValue], _convert(_Values, inner).values or [])
            return {pair.key or "": _value(pair.value, depth + 1) for pair in pairs}
    return None
