"""Share the reading of logs, and other independent work, between this process and workers.

The result is always what this process would get alone, and it does again whatever a worker fails at.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Generic, Self, TypeVar

from headway.model.events import Instant
from headway.runtimes.api import Batch, Environment, File
from headway.runtimes.logs import LogKey, Logs
from headway.runtimes.shared import SharedFacts, Use
from headway.workers import Worker, WorkerFailed, spare_cores

BYTES_PER_WORKER = 4 << 20
"""A worker takes about as long to start as this much takes to read."""
WORKERS_AT_MOST = 3
REPLACED_AFTER_BYTES = 128 << 20
"""Only its exit gives back the memory that a worker has used to read more than this."""

Item = TypeVar("Item")
Result = TypeVar("Result")


class Pool:
    """The workers of one command. They start as the input turns out to be large, and nothing waits for them to."""

    def __init__(self) -> None:
        self.workers: dict[Worker, Future[None]] = {}
        """Each with the result of its start."""
        self._may_start = min(spare_cores(), WORKERS_AT_MOST)
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._may_start = 0
        while self.workers:
            self.workers.popitem()[0].close()

    def expect(self, environment: Environment, more: int) -> None:
        """Count more bytes of logs, and start as many workers as all of them can use."""
        self._size += more
        while self._may_start and self._size > BYTES_PER_WORKER * (len(self.workers) + 1) ** 2:
            self._may_start -= 1
            if worker := self._start():
                self.workers[worker] = worker.hold_new(Logs, environment)

    def hold(self, value: object) -> None:
        """Give each worker a copy of this to work on, in place of the logs that it has read."""
        for worker in list(self.workers):
            if self._size <= REPLACED_AFTER_BYTES:
                worker.hold(value)
                continue
            del self.workers[worker]
            worker.close()
            if new := self._start():
                self.workers[new] = new.hold(value)

    def _start(self) -> Worker | None:
        try:
            return Worker(["headway.api"])
        except WorkerFailed:
            return None

    def share(
        self,
        items: Sequence[Item],
        size: Callable[[Item], int],
        here: Callable[[Item], Result],
        there: Callable[[Worker, Item], Future[Result]],
    ) -> Iterator[tuple[Item, Worker | None, Result]]:
        """Yield each item with the worker that took it, if any, and its result, as they are finished."""
        queue = _Queue(items, size, there)
        item = queue.take()
        for worker, started in self.workers.items():
            started.add_done_callback(partial(queue.on_start, worker))
        for _ in items:
            if item and queue.results.empty():
                yield item[0], None, here(item[0])
                item = queue.take()
                continue
            taken, worker, done = queue.results.get()
            yield (taken, None, here(taken)) if done.exception() else (taken, worker, done.result())


class _Queue(Generic[Item, Result]):
    """Hands out items, the largest first, so that all the processes finish together."""

    def __init__(
        self, items: Sequence[Item], size: Callable[[Item], int], there: Callable[[Worker, Item], Future[Result]]
    ) -> None:
        self.results: SimpleQueue[tuple[Item, Worker, Future[Result]]] = SimpleQueue()
        self._items, self._size, self._there = deque(sorted(items, key=size, reverse=True)), size, there
        self._left = sum(map(size, items))
        self._pending: dict[Worker, int] = {}
        self._lock = Lock()

    def take(self, *, share_at_most: float = 1.0) -> tuple[Item] | None:
        with self._lock:
            if not self._items or self._size(self._items[0]) > share_at_most * self._left:
                return None
            self._left -= self._size(self._items[0])
            return (self._items.popleft(),)

    def on_start(self, worker: Worker, started: Future[None]) -> None:
        if not started.exception():
            self._feed(worker)

    def _feed(self, worker: Worker) -> None:
        """Give a worker an item, and small ones in reserve, since this thread may be slow to get its turn."""
        while (pending := self._count(worker, 0)) < 3 and (item := self.take(share_at_most=0.1 if pending else 1.0)):
            self._count(worker, 1)
            try:
                done = self._there(worker, item[0])
            except Exception as error:
                (done := Future()).set_exception(error)
            done.add_done_callback(partial(self._on_done, worker, item[0]))

    def _count(self, worker: Worker, more: int) -> int:
        with self._lock:
            self._pending[worker] = self._pending.get(worker, 0) + more
            return self._pending[worker]

    def _on_done(self, worker: Worker, item: Item, done: Future[Result]) -> None:
        self.results.put((item, worker, done))
        # A worker that has failed keeps its count, so it is given little more.
        if not done.exception():
            self._count(worker, -1)
            self._feed(worker)


class SharedReading:
    """Reads logs to their ends and settles them, with a pool's help."""

    def __init__(self, logs: Logs, pool: Pool) -> None:
        self._logs, self._environment, self._pool = logs, logs.environment, pool
        self._elsewhere: dict[LogKey, tuple[Worker, Batch]] = {}

    def read(self, on_bytes: Callable[[int], None]) -> Iterator[Batch]:
        """Yield the logs' batches in the logs' order."""
        logs = self._logs
        keys = [key for key in logs if logs.is_portable(key)] if self._pool.workers else []
        apart = {}
        for key, worker, result in self._pool.share(
            keys if len(keys) > 1 else [],
            logs.size_of,
            lambda key: _read_apart(logs, key, None, on_bytes),
            lambda worker, key: worker.submit(_read_apart, key, logs.files_of(key)),
        ):
            apart[key] = worker, *result
            if worker:
                logs.close(key)
                on_bytes(result[0].size)
        facts = self._environment.facts = SharedFacts()
        for key in list(logs):
            if key not in apart:
                yield _read(logs, key, on_bytes)
                continue
            worker, batch, uses = apart.pop(key)
            if facts.agrees_with(uses):
                facts.repeat(uses)
                if worker:
                    self._elsewhere[key] = worker, batch
                    logs.health[key].add(batch)
                yield batch
            else:
                logs.open(key, logs.files_of(key))
                yield _read(logs, key)

    def settle(self, now: Instant) -> Iterator[Batch]:
        by_worker: dict[Worker, list[LogKey]] = {}
        for key, (worker, _) in self._elsewhere.items():
            by_worker.setdefault(worker, []).append(key)
        asked = {each: each.submit(_settle, keys, self._environment.facts, now) for each, keys in by_worker.items()}
        own = {key: self._logs.settle(key, now) for key in self._logs if key not in self._elsewhere}
        for key in self._logs:
            if key in own:
                yield own[key]
                continue
            worker, first = self._elsewhere[key]
            if asked[worker].exception():
                yield self._settle_here(key, first, now)
            else:
                self._logs.health[key].add(batch := asked[worker].result()[key])
                yield batch

    def _settle_here(self, key: LogKey, first: Batch, now: Instant) -> Batch:
        """Settle a log whose worker is gone. That takes reading it again, and it may have grown."""
        self._logs.open(key, self._logs.files_of(key))
        known, again = {event.id for event in first.events}, _read(self._logs, key)
        batch = Batch([event for event in again.events if event.id not in known], terminals=again.terminals)
        batch.extend(self._logs.settle(key, now))
        return batch


def _read(logs: Logs, key: LogKey, on_bytes: Callable[[int], None] = lambda _: None) -> Batch:
    whole = Batch(has_more=True)
    while whole.has_more:
        whole.extend(batch := logs.read(key))
        on_bytes(batch.size)
    return whole


def _read_apart(
    logs: Logs, key: LogKey, files: dict[Path, File] | None, on_bytes: Callable[[int], None] = lambda _: None
) -> tuple[Batch, list[Use]]:
    """Read a log as if there were no other, and return what it would have had to share with them."""
    logs.environment.facts = SharedFacts()
    if files:
        logs.open(key, files)
    return _read(logs, key, on_bytes), logs.uses_of(key)


def _settle(logs: Logs, keys: list[LogKey], facts: SharedFacts, now: Instant) -> dict[LogKey, Batch]:
    logs.environment.facts = facts
    return {key: logs.settle(key, now) for key in keys}
