"""Turn the body of an OTLP request into events and a response, in two stages.

Both keep the state of traces in flight, so one pair of receivers must serve all of a sender's requests, in order.
"""

from collections.abc import Container, Iterable

import msgspec

from headway.model.events import Event, Instant, WaitStarted
from headway.otlp import from_json, from_protobuf
from headway.otlp.export import Export, Signal, Tables
from headway.otlp.mapper import SpanMapper
from headway.otlp.router import Router, map_frameworks
from headway.runtimes import tail
from headway.runtimes.api import BatchBuilder, Environment
from headway.runtimes.body_limits import MAX_RECORDS
from headway.runtimes.prices import Rates

Request = tuple[Signal, bytes, bool, Instant]
"""The signal, the body, whether that is JSON, and when it was received."""
Mapped = tuple[Export, list[Event]]

_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}


class FrameworkReceiver:
    """Decodes exports, and maps agent frameworks' spans. It can be pickled, to go on in another process."""

    def __init__(self, key: bytes, tables: Tables, waits: Iterable[WaitStarted] = ()) -> None:
        """`waits` are the stored waits that are still open after a restart, so that later spans can end them."""
        self.environment = Environment(key=key)
        self._batch, self._tables = BatchBuilder(self.environment), tables
        self._mapper = SpanMapper(self._batch)
        self._mapper.restore(waits)

    def receive(self, signal: Signal, body: bytes, is_json: bool, received_at: Instant) -> Mapped:
        """Return what is left of the export, and the events. Raise ValueError if the body cannot be decoded."""
        export = decode(signal, body, is_json, self._tables)
        try:
            map_frameworks(self._mapper, export, self._tables, received_at)
        finally:
            # Empty the batch after an error too, or its events would be returned with the next request's.
            events = self._batch.build().events
        return export, events


def receive_from(
    receivers: dict[str, FrameworkReceiver], sender: str, request: Request, rates: Rates, new: FrameworkReceiver | None
) -> Mapped | None:
    """Give a request to its sender's receiver, or to `new` if it has none. Return None if there is neither."""
    if not (receiver := receivers.setdefault(sender, new) if new else receivers.get(sender)):
        return None
    receiver.environment.prices.own = rates
    return receiver.receive(*request)


class RuntimeReceiver:
    """Maps the telemetry of runtimes, and writes the response."""

    def __init__(self, environment: Environment, followed: Container[str]) -> None:
        """`followed` holds the operations whose own log is read, which tells their starts and ends better."""
        self._batch = BatchBuilder(environment)
        self._router = Router(self._batch, followed)
        self.tables = self._router.tables

    def receive(self, signal: Signal, export: Export, is_json: bool, received_at: Instant) -> tuple[bytes, list[Event]]:
        """Return the response, and the events of what a `FrameworkReceiver` has left."""
        try:
            for part in self._router.split(export):
                part.map(export, received_at)
        finally:
            events = self._batch.build().events
        return _response(signal, export, is_json=is_json), events


def decode(signal: Signal, body: bytes, is_json: bool, tables: Tables) -> Export:
    if not is_json:
        return from_protobuf.decode(signal, body, tables)
    document = tail.decode(tail.without_bom(body) or b"{}", msgspec.json.decode)
    return from_json.decode(signal, document, tables, max_records=MAX_RECORDS)


def _response(signal: Signal, export: Export, *, is_json: bool) -> bytes:
    if not export.rejected:
        return b"{}" if is_json else b""
    if not is_json:
        return from_protobuf.partial_success(export.rejected, export.error_message)
    partial = {_REJECTED[signal]: str(export.rejected), "errorMessage": export.error_message}
    return msgspec.json.encode({"partialSuccess": partial})


def status_response(message: str, *, is_json: bool) -> bytes:
    """Encode the google.rpc.Status that is the body of an error response."""
    return msgspec.json.encode({"message": message}) if is_json else from_protobuf.status(message)
