"""Write one run's events from a log whose order is the run's order."""

from typing import Any, TypeVar

from headway.model.events import Event, Instant
from headway.runtimes.api import BatchBuilder

Kind = TypeVar("Kind", bound=Event)


class RunWriter:
    def __init__(self, batch: BatchBuilder, *, source: str, operation: str, run: str) -> None:
        self.operation, self.run = operation, run
        self.last: Event | None = None
        self._batch, self._source = batch, source

    def write(self, kind: type[Kind], id: str, at: Instant, *, after: Event | None = None, **fields: Any) -> Kind:
        """Each event depends on the one before it, and on `after`, its cause in another run."""
        causes: tuple[str, ...] = ()
        observed_at = at
        for cause in (self.last, after):
            if cause is not None:
                causes += (cause.id,)
                # Judging as of any time must never see an effect without its cause.
                if cause.observed_at > observed_at:
                    observed_at = cause.observed_at
        # Adding to the dictionary at hand is much cheaper than merging it into a new one.
        fields["id"], fields["run"], fields["operation"] = id, self.run, self.operation
        fields["source"], fields["depends_on"] = self._source, causes
        fields["observed_at"], fields["event_at"] = observed_at, at
        event = self.last = kind(**fields)
        self._batch.events.append(event)
        return event
