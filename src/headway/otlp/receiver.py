"""Turn the body of an OTLP request into events and a response."""

from collections.abc import Container, Iterable

import msgspec

from headway.model.events import Event, Instant, WaitStarted
from headway.otlp import from_json, from_protobuf
from headway.otlp.export import Export, Signal
from headway.otlp.router import Router
from headway.runtimes import tail
from headway.runtimes.api import BatchBuilder, Environment
from headway.runtimes.body_limits import MAX_RECORDS

_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}


class Receiver:
    """Keeps the state of traces in flight, so one receiver must serve all requests, one at a time."""

    def __init__(self, environment: Environment, followed: Container[str], waits: Iterable[WaitStarted] = ()) -> None:
        """`followed` holds the operations whose own log is read, which tells their starts and ends better.

        `waits` are the stored waits that are still open after a restart, so that later spans can end them.
        """
        self._batch = BatchBuilder(environment)
        self._router = Router(self._batch, followed)
        self._router.frameworks.restore(waits)

    def receive(self, signal: Signal, body: bytes, *, is_json: bool, received_at: Instant) -> tuple[bytes, list[Event]]:
        """Return the response and the body's events. Raise ValueError if the body cannot be decoded."""
        if is_json:
            document = tail.decode(tail.without_bom(body) or b"{}", msgspec.json.decode)
            export = from_json.decode(signal, document, self._router.tables, max_records=MAX_RECORDS)
        else:
            export = from_protobuf.decode(signal, body, self._router.tables)
        try:
            for part in self._router.map_frameworks(export, received_at):
                part.map(export, received_at)
        finally:
            # Empty the batch after an error too, or its events would be returned with the next request's.
            events = self._batch.build().events
        return _response(signal, export, is_json=is_json), events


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
