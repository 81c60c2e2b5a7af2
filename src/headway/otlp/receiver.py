"""Take the body of an OTLP/HTTP request, and make its reply."""

from codecs import BOM_UTF8
from collections.abc import Iterable

import msgspec

from headway.model.events import Instant, WaitStarted
from headway.otlp import from_json, from_protobuf
from headway.otlp.export import Signal
from headway.otlp.router import TABLES, Reader
from headway.runtimes import tail
from headway.runtimes.body_limits import MAX_RECORDS
from headway.runtimes.reader import ReadContext

_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}


class Receiver:
    """Remembers the traces in flight, so one receiver serves all requests, one at a time."""

    def __init__(self, intake: ReadContext) -> None:
        self._reader = Reader(intake)

    def recall(self, waits: Iterable[WaitStarted]) -> None:
        """After a restart, take the stored waits that are still open, so that later spans can end them."""
        self._reader.agents.recall(waits)

    def receive(self, signal: Signal, body: bytes, *, is_json: bool, received_at: Instant) -> bytes:
        """Add the body's evidence to the intake and return the response. Raise ValueError if it cannot be decoded."""
        if is_json:
            document = tail.decode(body.removeprefix(BOM_UTF8) or b"{}", msgspec.json.decode)
            export = from_json.decode(signal, document, TABLES, most=MAX_RECORDS)
        else:
            export = from_protobuf.decode(signal, body, TABLES)
        self._reader.take_frameworks(export, received_at)
        self._reader.take_runtimes(export, received_at)
        if not export.rejected:
            return b"{}" if is_json else b""
        if not is_json:
            return from_protobuf.partial_success(export.rejected, export.complaint)
        partial = {_REJECTED[signal]: str(export.rejected), "errorMessage": export.complaint}
        return msgspec.json.encode({"partialSuccess": partial})


def status_reply(message: str, *, is_json: bool) -> bytes:
    """The google.rpc.Status that is the body of an error."""
    return msgspec.json.encode({"message": message}) if is_json else from_protobuf.status(message)
