"""Take each record once, and answer a redelivery with the events that the first delivery gave."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from headway.model.events import Event, Instant
from headway.otlp.lru import LruCache
from headway.runtimes.api import BatchBuilder

RECORDS_REMEMBERED = 16_000

Record = TypeVar("Record")


class DeduplicationCache:
    """Memory has moved on since the first delivery. But that may never have been stored, so silence will not do."""

    def __init__(self, batch: BatchBuilder) -> None:
        self._batch = batch
        self._given: LruCache[str, tuple[Event, ...]] = LruCache(RECORDS_REMEMBERED)

    def take(self, key: str, read: Callable[[Record], None], record: Record, received_at: Instant | None) -> None:
        events = self._batch.events
        given = self._given.get(key)
        if given is None:
            before = len(events)
            read(record)
            self._given.put(key, tuple(events[before:]))
        elif received_at is not None:
            events += [replace(event, observed_at=received_at) for event in given]
