"""Decode OTLP's protobuf encoding, and encode its responses."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from headway.otlp.export import STATUS_ERROR, Export, Fields, LogRecord, Origin, Signal, Span, Table, Tables


def decode(signal: Signal, body: bytes, tables: Tables) -> Export:
    try:
        return _DECODERS[signal](body, tables)
    except DecodeError:
        raise ValueError(f"not a protobuf export of {signal}") from None


def decode_any(body: bytes, tables: Tables) -> Export:
    """Decode a file's export, which does not name its signal. Only the right signal's decoder finds times in it."""
    for signal in _DECODERS:
        with suppress(DecodeError):
            export = _DECODERS[signal](body, tables)
            times = [len(span.trace_id) == 16 and span.end for span in export.spans]
            if any(times + [record.at for record in export.records] + [at for _, at in export.metrics]):
                return export
    raise ValueError("not a protobuf export of traces, logs or metrics")


def partial_success(rejected: int, message: str) -> bytes:
    # The three signals' responses differ only in a field's name, which protobuf does not send.
    partial = traces.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message)
    return bytes(traces.ExportTraceServiceResponse(partial_success=partial).SerializeToString())


def status(message: str) -> bytes:
    # google.rpc.Status would need another package. This message has its text in field 2 as well.
    return bytes(traces.ExportTracePartialSuccess(error_message=message).SerializeToString())


def message_of_status(body: bytes) -> str:
    return str(traces.ExportTracePartialSuccess.FromString(body).error_message)


def _traces(body: bytes, tables: Tables) -> Export:
    export, position, prefixes = Export(), count(1), tables.runtime_prefixes
    for group in traces.ExportTraceServiceRequest.FromString(body).resource_spans:
        resource = _fields(group.resource.attributes, tables.resource)
        for scoped in group.scope_spans:
            origin = Origin(resource, scoped.scope.name, scoped.scope.version)
            export.spans += [
                Span(
                    origin,
                    span.trace_id,
                    span.span_id,
                    span.parent_span_id,
                    (name := span.name),
                    span.start_time_unix_nano / 1e9,
                    span.end_time_unix_nano / 1e9,
                    span.flags,
                    span.status.code == STATUS_ERROR,
                    _fields(span.attributes, tables.runtime_span if name.startswith(prefixes) else tables.span),
                    [(each.name, _fields(each.attributes, tables.span_event)) for each in events]
                    if (events := span.events)
                    else [],
                    next(position),
                )
                for span in scoped.spans
            ]
    return export


def _logs(body: bytes, tables: Tables) -> Export:
    export, position = Export(), count(1)
    for group in logs.ExportLogsServiceRequest.FromString(body).resource_logs:
        resource = _fields(group.resource.attributes, tables.resource)
        for scoped in group.scope_logs:
            origin = Origin(resource, scoped.scope.name, scoped.scope.version)
            for record in scoped.log_records:
                at = (record.time_unix_nano or record.observed_time_unix_nano) / 1e9
                fields = _fields(record.attributes, tables.log)
                export.records.append(LogRecord(origin, record.trace_id, record.span_id, at, fields, next(position)))
    return export


def _metrics(body: bytes, tables: Tables) -> Export:
    export = Export()
    for group in metrics.ExportMetricsServiceRequest.FromString(body).resource_metrics:
        times = [
            point.time_unix_nano
            for scoped in group.scope_metrics
            for metric in scoped.metrics
            if (kind := metric.WhichOneof("data"))
            for point in getattr(metric, kind).data_points[:1]
        ]
        export.metrics.append((_fields(group.resource.attributes, tables.resource), max(times, default=0) / 1e9))
    return export


def _fields(attributes: Iterable[KeyValue], table: Table) -> Fields:
    # A slice builds all the elements in one call into protobuf, where iterating makes a call for each.
    return {
        name: (value := pair.value).string_value or value.int_value or _value(value)
        for pair in attributes[:]  # type: ignore[index]
        if (name := table.get(pair.key))
    }


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: _value(pair.value) for pair in value.kvlist_value.values}
    if kind == "bytes_value":
        return value.bytes_value.hex()
    return getattr(value, kind) if kind else None


_DECODERS: dict[Signal, Callable[[bytes, Tables], Export]] = {"traces": _traces, "logs": _logs, "metrics": _metrics}
