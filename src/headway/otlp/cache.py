"""Bounded caches: an LRU cache, and one that de-duplicates redelivered records."""

from collections.abc import Callable
from typing import Generic, TypeVar, TypeVarTuple

from msgspec.structs import replace

from headway.model.events import Event, Instant
from headway.runtimes.api import BatchBuilder

MAX_RECORDS = 16_000

Key = TypeVar("Key")
Value = TypeVar("Value")
Args = TypeVarTuple("Args")


class LruCache(Generic[Key, Value]):
    """Keeps at least the `size` most recently used entries, and at most twice as many."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._young: dict[Key, Value] = {}
        self._old: dict[Key, Value] = {}

    def get(self, key: Key) -> Value | None:
        value = self._young.get(key)
        if value is None and key in self._old:
            value = self.put(key, self._old.pop(key))
        return value

    def put(self, key: Key, value: Value) -> Value:
        if len(self._young) >= self._size:
            self._old, self._young = self._young, {}
        self._young[key] = value
        return value

    def drop(self, key: Key) -> None:
        self._young.pop(key, None)
        self._old.pop(key, None)


class DeduplicationCache:
    """Maps each record once, because the mapper's state has moved on by the time a record is redelivered."""

    def __init__(self, batch: BatchBuilder) -> None:
        self._batch = batch
        self._events: LruCache[str, tuple[Event, ...]] = LruCache(MAX_RECORDS)

    def map_once(self, key: str, received_at: Instant | None, function: Callable[[*Args], None], *args: *Args) -> None:
        """Call the function for a new key. On redelivery, emit its events again: the first write may have failed."""
        events, cached = self._batch.events, self._events.get(key)
        if cached is None:
            before = len(events)
            function(*args)
            self._events.put(key, tuple(events[before:]))
        elif received_at is not None:
            events += [replace(event, observed_at=received_at) for event in cached]
