"""Give ids to the events that a runtime's telemetry mapper makes from one log record or span."""

from collections.abc import Sequence
from typing import TypedDict

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from headway.model import events as ev
from headway.runtimes.api import BatchBuilder


class Envelope(TypedDict):
    """The fields that every event needs, to pass to its class with `**`."""

    id: str
    run: str
    operation: str
    source: str
    observed_at: ev.Instant
    event_at: ev.Instant | None


class RecordWriter:
    """Writes one record's events: `out.add(Failed(**out.envelope(run), reason="timeout"))`.

    An event's id comes from the record's key, the event's kind and its run, so a redelivery gives the same ids.
    """

    def __init__(
        self, batch: BatchBuilder, source: str, operation: str, identity: object, at: float, received_at: float | None
    ) -> None:
        """The `repr` of `identity` must tell the record from the operation's others that have the same time."""
        self.key = xxh3_64_hexdigest(repr((operation, identity, at)).encode())
        self.operation, self.at, self.received_at = operation, at, received_at
        self._batch, self._source = batch, source
        self._observed_at = at if received_at is None else received_at

    def envelope(self, run: str) -> Envelope:
        return {
            "id": "",
            "run": run,
            "operation": self.operation,
            "source": self._source,
            "observed_at": self._observed_at,
            "event_at": self.at or None,
        }

    def add(self, event: ev.Event, *, varies_with: str = "") -> None:
        """Give the event its id and add it. `varies_with` must hold whatever it says that the record alone does not."""
        # Events with the same time are ordered by id, and "begun" sorts a start first.
        kind = "begun" if isinstance(event, ev.Started) else event.kind
        digest = xxh3_64_hexdigest(f"{event.run} {varies_with}".encode())
        self._batch.events.append(replace(event, id=f"{self.key}:{kind}:{digest}"))

    def add_usage(
        self, run: str, model: str | None, tokens: Sequence[int], request: str | None = None, cost: float | None = None
    ) -> None:
        """Add a model request with its input, output, cache-read and cache-write tokens. Price it if it has no cost."""
        usage = ev.Usage(
            **self.envelope(run),
            request=request,
            model=model,
            input_tokens=tokens[0],
            output_tokens=tokens[1],
            cache_read_tokens=tokens[2],
            cache_write_tokens=tokens[3],
            cost_usd=self._batch.environment.prices.cost(model, self.at, *tokens) if cost is None else cost,
        )
        self.add(usage)

    def add_unseen_reply(self, run: str, prompt: str, output_tokens: int) -> None:
        """Add a reply that another followed with no call or prompt between. Its length stands in for its text."""
        fingerprints = self._batch.environment.fingerprints
        content = fingerprints.from_text(prompt), fingerprints.from_text(str(output_tokens))
        reply = ev.Replied(**self.envelope(run), input=content[0], output=content[1])
        self.add(reply, varies_with=f"{prompt} {output_tokens}")

    def join_operation(self, parent: str) -> None:
        """Make the record's operation part of another."""
        joined = ev.Joined(**self.envelope(parent), alias_operation=self.operation)
        self._batch.events.append(replace(joined, id=f"{self.operation}>>{parent}", operation=parent, event_at=None))
