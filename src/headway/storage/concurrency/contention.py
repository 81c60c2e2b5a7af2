"""Keep an operation that needs another replica's lock from holding up those that were evaluated with it."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from headway.model.events import Instant
from headway.storage.concurrency.locks import SHORT_WAIT_S
from headway.storage.event_log import Operations

SPLIT_INTO = 8
RETRIED_ALONE_AFTER_S = 1.0


class _Failure(NamedTuple):
    at: Instant
    among: int
    """The number of operations in the evaluation."""


class Contention:
    """The operations whose evaluation was rolled back. They are tried in ever smaller pieces, without waiting."""

    def __init__(self) -> None:
        self._failures: dict[int, _Failure] = {}

    def wait_s(self, piece: Operations) -> float:
        """Return how long an evaluation of these operations may wait for a lock."""
        return SHORT_WAIT_S if self._failures.keys().isdisjoint(piece) else 0.0

    def failed(self, piece: Operations, now: Instant) -> None:
        self._failures |= dict.fromkeys(piece, _Failure(now, len(piece)))

    def succeeded(self, ids: Iterable[int]) -> None:
        for id in ids if self._failures else ():
            self._failures.pop(id, None)

    def split_off(self, due: Operations, now: Instant) -> list[Operations]:
        """Remove these operations from `due`, and return the pieces in which to try them now."""
        self._failures = {id: failure for id, failure in self._failures.items() if id in due}
        by_size: dict[int, Operations] = {}
        for id, failure in self._failures.items():
            name = due.pop(id)
            if failure.among > 1 or abs(now - failure.at) >= RETRIED_ALONE_AFTER_S:
                by_size.setdefault(max(failure.among // SPLIT_INTO, 1), {})[id] = name
        return [
            dict(islice(some.items(), start, start + size))
            for size, some in by_size.items()
            for start in range(0, len(some), size)
        ]
