"""Cache what a page computes from an operation's whole log, so that a refresh need not replay it."""

import time
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from headway.engine.aliases import by_true_operation
from headway.model.events import Event
from headway.storage import event_log, fleet

MAX_ENTRIES = 8
# A replay that takes longer than CHEAP_S is reused even if the log grows, so that replays take this share of the time.
MAX_TIME_SHARE = 0.1
CHEAP_S = 0.05

Result = TypeVar("Result")


class _Entry(NamedTuple, Generic[Result]):
    result: Result
    event_count: int
    reuse_until: float


class ReplayCache(Generic[Result]):
    """An LRU cache of replays. It runs one replay at a time."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry[Result]] = {}
        self._lock = Lock()

    def get(
        self, connection: sa.Connection, operation: str, part: Hashable, replay: Callable[[list[Event]], Result]
    ) -> Result:
        """Return `replay` of the operation's events. `part` distinguishes several results for one operation."""
        groups = event_log.linked_groups(connection, event_log.named(connection, [operation]))
        group = groups[0] if groups else {}
        key, event_count = (connection.engine.url, operation, part), fleet.count_events(connection, group)
        with self._lock:
            entry = self._entries.pop(key, None)
            if not entry or (entry.event_count != event_count and time.monotonic() >= entry.reuse_until):
                started = time.thread_time()
                events = [event for log in event_log.load(connection, group).values() for event in log]
                result = replay(by_true_operation(events).get(operation, []))
                pause_s = max(time.thread_time() - started - CHEAP_S, 0) / MAX_TIME_SHARE
                entry = _Entry(result, event_count, time.monotonic() + pause_s)
            self._entries[key] = entry
            if len(self._entries) > MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
            return entry.result
