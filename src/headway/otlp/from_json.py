"""Decode OTLP's JSON encoding. Its ids are hex, which protobuf's own JSON parser would misread as base64."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from headway.otlp.export import STATUS_ERROR, Export, Fields, LogRecord, Origin, Signal, Span, Table, Tables
from headway.runtimes.body_limits import TooLarge

TOP_KEYS: dict[Signal, str] = {"traces": "resourceSpans", "logs": "resourceLogs", "metrics": "resourceMetrics"}

_DEEPEST_VALUE = 32
_METRIC_KINDS = ("sum", "gauge", "histogram", "exponentialHistogram", "summary")

Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)] | None
Shape = TypeVar("Shape")


class _Message(Struct, rename="camel"):
    """Any field may be null, which stands for its default."""


class _Pair(_Message):
    key: str | None = None
    value: dict[str, Any] | None = None


class _Described(_Message):
    """A resource, a scope or a span's event."""

    name: str | None = None
    version: str | None = None
    attributes: list[_Pair] | None = None


class _Status(_Message):
    code: int | str | None = None


class _Span(_Described):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: Nanoseconds = None
    end_time_unix_nano: Nanoseconds = None
    flags: int | None = None
    status: _Status | None = None
    events: list[_Described] | None = None


class _Record(_Described):
    """A log record or a metric's data point."""

    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: Nanoseconds = None
    observed_time_unix_nano: Nanoseconds = None


class _Points(_Message):
    data_points: list[Any] | None = None


class _Scoped(_Message):
    scope: _Described | None = None
    spans: list[Any] | None = None
    log_records: list[Any] | None = None
    metrics: list[dict[str, Any]] | None = None


class _Group(_Message):
    resource: _Described | None = None
    scope_spans: list[_Scoped] | None = None
    scope_logs: list[_Scoped] | None = None
    scope_metrics: list[_Scoped] | None = None


class _Request(_Message):
    resource_spans: list[_Group] | None = None
    resource_logs: list[_Group] | None = None
    resource_metrics: list[_Group] | None = None


def decode(signal: Signal, document: object, tables: Tables, *, most: int | None = None) -> Export:
    request, export = _as(_Request, document), Export()
    assert isinstance(document, dict)
    if document and TOP_KEYS[signal] not in document and any(key.startswith("resource") for key in document):
        raise ValueError(f"an export of {signal} needs `{TOP_KEYS[signal]}`")
    if most and _count_records(request) > most:
        raise TooLarge(f"{most:,} records")
    if signal == "traces":
        export.spans = _each(export, "span", _span, request.resource_spans, tables)
    elif signal == "logs":
        export.records = _each(export, "log record", _record, request.resource_logs, tables)
    else:
        export.measured = [
            (_resource(group, tables), max(_times(group), default=0) / 1e9) for group in request.resource_metrics or ()
        ]
    return export


def _count_records(request: _Request) -> int:
    groups = [*(request.resource_spans or ()), *(request.resource_logs or ()), *(request.resource_metrics or ())]
    scopes = [each for g in groups for kind in (g.scope_spans, g.scope_logs, g.scope_metrics) for each in kind or ()]
    records = sum(len(kind) for each in scopes for kind in (each.spans, each.log_records, each.metrics) if kind)
    return max(len(groups), len(scopes), records)


def _as(shape: type[Shape], value: object) -> Shape:
    try:
        # Not strict, because 64-bit numbers come as strings.
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _each(
    export: Export,
    item: str,
    read: Callable[[object, Origin, Tables, int], Shape],
    groups: list[_Group] | None,
    tables: Tables,
) -> list[Shape]:
    found, position = [], 0
    for group in groups or ():
        resource = _resource(group, tables)
        for scoped in group.scope_spans or group.scope_logs or ():
            scope = scoped.scope or _Described()
            origin = Origin(resource, scope.name or "", scope.version or "")
            for value in scoped.spans or scoped.log_records or ():
                position += 1
                try:
                    found.append(read(value, origin, tables, position))
                except ValueError as error:
                    export.reject(item, position, error)
    return found


def _resource(group: _Group, tables: Tables) -> Fields:
    return _fields(group.resource, tables.resource) if group.resource else {}


def _span(value: object, origin: Origin, tables: Tables, position: int) -> Span:
    span = _as(_Span, value)
    return Span(
        origin,
        _id(span.trace_id, "traceId"),
        _id(span.span_id, "spanId"),
        _id(span.parent_span_id, "parentSpanId"),
        span.name or "",
        (span.start_time_unix_nano or 0) / 1e9,
        (span.end_time_unix_nano or 0) / 1e9,
        span.flags or 0,
        span.status is not None and span.status.code in (STATUS_ERROR, str(STATUS_ERROR), "STATUS_CODE_ERROR"),
        _fields(span, tables.span),
        [(event.name or "", _fields(event, tables.span_event)) for event in span.events or ()],
        position,
    )


def _record(value: object, origin: Origin, tables: Tables, position: int) -> LogRecord:
    record = _as(_Record, value)
    at = (record.time_unix_nano or record.observed_time_unix_nano or 0) / 1e9
    trace_id, span_id = _id(record.trace_id, "traceId"), _id(record.span_id, "spanId")
    return LogRecord(origin, trace_id, span_id, at, _fields(record, tables.log), position)


def _times(group: _Group) -> Iterator[int]:
    for scoped in group.scope_metrics or ():
        for metric in scoped.metrics or ():
            for data in filter(None, map(metric.get, _METRIC_KINDS)):
                for point in (_as(_Points, data).data_points or [])[:1]:
                    yield _as(_Record, point).time_unix_nano or 0


def _id(text: str | None, name: str) -> bytes:
    try:
        return bytes.fromhex(text or "")
    except ValueError:
        raise ValueError(f"`{name}` is not hexadecimal") from None


def _fields(holder: _Described, table: Table) -> Fields:
    return {name: _plain(pair.value, 0) for pair in holder.attributes or () if (name := table.get(pair.key or ""))}


class _Values(_Message):
    values: list[dict[str, Any]] | None = None


def _plain(value: dict[str, Any] | None, depth: int) -> Any:
    if depth > _DEEPEST_VALUE:
        raise ValueError(f"an attribute is nested more than {_DEEPEST_VALUE} deep")
    for kind, inner in (value or {}).items():
        if inner is None:
            continue
        if kind in ("stringValue", "boolValue"):
            return inner
        if kind in ("intValue", "doubleValue"):
            return _as(int, inner) if kind == "intValue" else _as(float, inner)
        if kind == "bytesValue":
            return b64decode(_as(str, inner)).hex()
        if kind == "arrayValue":
            return [_plain(item, depth + 1) for item in _as(_Values, inner).values or ()]
        if kind == "kvlistValue":
            pairs = _as(list[_Pair], _as(_Values, inner).values or [])
            return {pair.key or "": _plain(pair.value, depth + 1) for pair in pairs}
    return None
