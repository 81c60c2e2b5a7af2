"""Take the body of an OTLP/HTTP request, and make its reply."""

from codecs import BOM_UTF8
from collections.abc import Container, Iterable

import msgspec

from headway.model.events import Event, Instant, WaitStarted
from headway.otlp import from_json, from_protobuf
from headway.otlp.export import Export, Signal
from headway.otlp.router import TABLES, Reader
from headway.runtimes import tail
from headway.runtimes.api import BatchBuilder, Environment
from headway.runtimes.body_limits import MAX_RECORDS

_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}


class Receiver:
    """Remembers the traces in flight, so one receiver serves all requests, one at a time."""

    def __init__(self, environment: Environment, followed: Container[str]) -> None:
        """`followed` holds the operations whose own log is read, which tells their starts and ends better."""
        self._batch = BatchBuilder(environment)
        self._reader = Reader(self._batch, followed)

    def recall(self, waits: Iterable[WaitStarted]) -> None:
        """After a restart, take the stored waits that are still open, so that later spans can end them."""
        self._reader.agents.recall(waits)

    def receive(self, signal: Signal, body: bytes, *, is_json: bool, received_at: Instant) -> tuple[bytes, list[Event]]:
        """Return the reply and the body's events. Raise ValueError if it cannot be decoded."""
        if is_json:
            document = tail.decode(body.removeprefix(BOM_UTF8) or b"{}", msgspec.json.decode)
            export = from_json.decode(signal, document, TABLES, most=MAX_RECORDS)
        else:
            export = from_protobuf.decode(signal, body, TABLES)
        try:
            self._reader.take_frameworks(export, received_at)
            self._reader.take_runtimes(export, received_at)
        finally:
            # Also after an error, or these events would be taken for the next request's.
            events = self._batch.build().events
        return _reply(signal, export, is_json=is_json), events


def _reply(signal: Signal, export: Export, *, is_json: bool) -> bytes:
    if not export.rejected:
        return b"{}" if is_json else b""
    if not is_json:
        return from_protobuf.partial_success(export.rejected, export.complaint)
    partial = {_REJECTED[signal]: str(export.rejected), "errorMessage": export.complaint}
    return msgspec.json.encode({"partialSuccess": partial})


def status_reply(message: str, *, is_json: bool) -> bytes:
    """The google.rpc.Status that is the body of an error."""
    return msgspec.json.encode({"message": message}) if is_json else from_protobuf.status(message)
