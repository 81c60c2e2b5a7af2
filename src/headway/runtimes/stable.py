"""Write one run's events under ids that follow from what the events say.

A log is read again after a restart, and by then a price, a job's name or the log itself may have changed. Such an
event gets a new id instead of contradicting the old one, and the judge merges the two by call, wait and request.
"""

from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from headway.model.events import Event, Instant
from headway.runtimes.api import BatchBuilder

_encode = msgspec.msgpack.Encoder(order="sorted").encode


class StableWriter:
    def __init__(self, batch: BatchBuilder, *, source: str, operation: str, run: str) -> None:
        self.operation, self.run = operation, run
        self.last_at: Instant = 0.0
        self._last_id: str | None = None
        self._noted: set[str] = set()
        self._batch, self._source = batch, source

    def write(self, kind: type[Event], at: Instant, **fields: Any) -> None:
        """Add the next step of the log. It depends on the one before."""
        self.last_at = max(self.last_at, at)
        fields |= {"event_at": at, "depends_on": (self._last_id,) if self._last_id else ()}
        self._last_id = self._id(kind, "", fields)
        self._add(kind, self._last_id, self.last_at, fields)

    def note(self, kind: type[Event], about: str, at: Instant, *, id: str | None = None, **fields: Any) -> None:
        """Add, once, what was learned beside the log. No step depends on it, so when it is learned changes none."""
        id = id or self._id(kind, about, fields)
        if id not in self._noted:
            self._noted.add(id)
            self._add(kind, id, at, fields)

    def _id(self, kind: type[Event], about: str, fields: dict[str, Any]) -> str:
        return f"{kind.__struct_config__.tag}:{xxh3_64_hexdigest(_encode((self.run, about, fields)))}"

    def _add(self, kind: type[Event], id: str, at: Instant, fields: dict[str, Any]) -> None:
        self._batch.events.append(
            kind(id=id, run=self.run, operation=self.operation, source=self._source, observed_at=at, **fields)
        )
