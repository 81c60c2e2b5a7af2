"""Go through an operation's evidence for a page, without doing so again at every refresh."""

import time
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from headway.engine.aliases import by_true_operation
from headway.model.events import Event
from headway.storage import event_log, fleet

KEPT = 8
REPLAYING_TAKES_AT_MOST = 0.1
"""Of the time, however long the log is and however fast it grows."""
CHEAP_S = 0.05

Result = TypeVar("Result")


class _Kept(NamedTuple, Generic[Result]):
    result: Result
    events: int
    good_until: float


class Replays(Generic[Result]):
    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept[Result]] = {}
        self._one_at_a_time = Lock()

    def get(
        self, connection: sa.Connection, operation: str, part: Hashable, replay: Callable[[list[Event]], Result]
    ) -> Result:
        """`part` tells apart the things that are made from one operation."""
        groups = event_log.joined(connection, event_log.named(connection, [operation]))
        group = groups[0] if groups else {}
        key, events = (connection.engine.url, operation, part), fleet.count_events(connection, group)
        with self._one_at_a_time:
            kept = self._kept.pop(key, None)
            if not kept or (kept.events != events and time.monotonic() >= kept.good_until):
                began = time.thread_time()
                log = [event for log in event_log.load(connection, group).values() for event in log]
                result = replay(by_true_operation(log).get(operation, []))
                rest_s = max(time.thread_time() - began - CHEAP_S, 0) / REPLAYING_TAKES_AT_MOST
                kept = _Kept(result, events, time.monotonic() + rest_s)
            self._kept[key] = kept
            if len(self._kept) > KEPT:
                del self._kept[next(iter(self._kept))]
            return kept.result
