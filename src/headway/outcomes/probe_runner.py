"""Read a run's progress probes at intervals, and record what is new. The server and `headway run` both use this."""

import heapq
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from math import inf
from threading import Event as Flag

from headway.config import Task
from headway.model.events import Event, Instant, RunKey
from headway.outcomes.context import CallSoon, CheckContext
from headway.outcomes.probes import ProbeReader, Reading

READINGS_AT_ONCE = 64

OnAttempt = Callable[[Task, ProbeReader], None]
"""Called after each attempt to read a probe, so that its `problem` can be shown or cleared."""


class Watch:
    """The probes of one run."""

    def __init__(self, key: RunKey, task: Task, context: CheckContext) -> None:
        self.key, self.task, self.context = key, task, context
        self.until: Instant = inf
        self.has_baselines = Flag()
        """Set once each probe has had its first attempt."""
        self.unread = {probe.title for probe in task.progress}


class ProbeRunner:
    """Only its owner calls it, and calls `tick` when `next_due` comes. Readings come back through `call_soon`."""

    def __init__(
        self, record: Callable[[list[Event]], object], call_soon: CallSoon, on_attempt: OnAttempt, hash_key: bytes
    ) -> None:
        self.watches: dict[str, Watch] = {}
        self._record, self._call_soon, self._on_attempt, self._hash_key = record, call_soon, on_attempt, hash_key
        self._due: list[tuple[Instant, int, str, Watch, ProbeReader]] = []
        self._numbers = count()
        self._threads = ThreadPoolExecutor(READINGS_AT_ONCE, "headway-probe")

    @property
    def next_due(self) -> Instant:
        return self._due[0][0] if self._due else inf

    def start(self, id: str, key: RunKey, task: Task, context: CheckContext, window_s: float) -> Watch:
        """Start reading the task's probes for a run, until `stop(id)` or the watch's `until`."""
        watch = self.watches[id] = Watch(key, task, context)
        for probe in task.progress:
            self._threads.submit(self._read, id, watch, ProbeReader(probe, context, window_s, self._hash_key))
        return watch

    def tick(self, now: Instant) -> None:
        while self.next_due <= now:
            _, _, id, watch, reader = heapq.heappop(self._due)
            if watch.context.cancelled.is_set():
                continue
            if now < watch.until:
                self._threads.submit(self._read, id, watch, reader)
            else:
                self.stop(id)

    def stop(self, id: str) -> None:
        self.watches.pop(id).context.cancelled.set()

    def stop_all(self) -> None:
        for id in list(self.watches):
            self.stop(id)

    def _read(self, id: str, watch: Watch, reader: ProbeReader) -> None:
        reading = reader.read()
        if not watch.context.cancelled.is_set():
            self._call_soon(partial(self._on_reading, id, watch, reader, reading))

    def _on_reading(self, id: str, watch: Watch, reader: ProbeReader, reading: Reading | None, now: Instant) -> None:
        if watch.context.cancelled.is_set():
            return
        if reading:
            self._record([reader.to_event(reading, watch.key, now)])
        heapq.heappush(self._due, (now + reader.pause_s, next(self._numbers), id, watch, reader))
        self._on_attempt(watch.task, reader)
        watch.unread.discard(reader.probe.title)
        if not watch.unread:
            watch.has_baselines.set()
