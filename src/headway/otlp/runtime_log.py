"""What the telemetry of Claude Code and of Codex share: each is a second channel beside a log on disk."""

from typing import Any

from xxhash import xxh3_64_hexdigest

from headway.model import events as ev
from headway.runtimes.api import BatchBuilder


class RecordWriter:
    """Writes the events of one record. Their ids follow from the record's key, their kind and their run."""

    def __init__(
        self, batch: BatchBuilder, source: str, operation: str, identity: object, at: float, received_at: float | None
    ) -> None:
        self.key = xxh3_64_hexdigest(repr((operation, identity, at)).encode())
        self.operation, self.at = operation, at
        self._batch, self._source = batch, source
        self._observed_at = at if received_at is None else received_at

    def write(self, kind: type[ev.Event], run: str, about: str = "", /, **fields: Any) -> None:
        """`about` must hold whatever else the event says that the record alone does not."""
        # Events of one instant are taken in the order of their ids, and a start belongs first.
        tag = "begun" if kind is ev.Started else kind.__struct_config__.tag
        self._batch.events.append(
            kind(
                id=f"{self.key}:{tag}:{xxh3_64_hexdigest(f'{run} {about}'.encode())}",
                run=run,
                operation=self.operation,
                source=self._source,
                observed_at=self._observed_at,
                event_at=self.at or None,
                **fields,
            )
        )

    def join_operation(self, operation: str) -> None:
        """The record's operation is part of that one."""
        link = ev.Joined(
            id=f"{self.operation}>>{operation}",
            run=operation,
            operation=operation,
            source=self._source,
            observed_at=self._observed_at,
            alias_operation=self.operation,
        )
        self._batch.events.append(link)
