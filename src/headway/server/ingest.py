"""Append evidence to the log. Everything that the server learns passes through here."""

import asyncio
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from math import exp
from typing import Any, TypeVar

from msgspec.structs import replace

from headway.model.events import Event, Instant, MonitorBlind
from headway.server import late_evidence
from headway.server.clock_steps import IGNORED_S
from headway.server.downtime import Downtime
from headway.server.threads import Confined
from headway.storage import event_log, verdicts
from headway.storage.database import Database, retried
from headway.storage.event_log import Append, Appended

BYTES_QUEUED_AT_MOST = 64 << 20
REQUESTS_QUEUED_AT_MOST = 500
FLOOD_EVENTS_PER_S, FLOOD_SHARE_OF_TIME = 2000, 0.6
FLOOD_PAUSES_AT_MOST_S = 0.03

Result = TypeVar("Result")


class Overloaded(Exception):
    """More is queued than the writer can store soon."""


class Ingestor:
    def __init__(self, database: Database, downtime: Downtime) -> None:
        self.listeners: list[Callable[[Appended], None]] = []
        """Called after each commit that stored a new event."""
        self._database, self._downtime = database, downtime

    @retried
    def append(self, batches: Sequence[Append], *, defer_until: Instant | None = None) -> list[Event]:
        """Commit events, and return those that were new. Their operations are due now, or at `defer_until`."""
        if not any(batch.events for batch in batches):
            return []
        with self._database.transaction() as connection:
            appended = event_log.append(connection, batches)
            if periods := self._late(batches, appended.events):
                appended = appended._replace(
                    events=appended.events + event_log.append(connection, [Append(periods, derived=True)]).events
                )
            if defer_until is not None:
                operations = event_log.named(connection, {event.operation for event in appended.events})
                verdicts.set_due(connection, operations, defer_until)
        for listener in self.listeners if appended.events else ():
            listener(appended)
        return appended.events

    def _late(self, batches: Sequence[Append], new: list[Event]) -> list[MonitorBlind]:
        """Return the blind periods that senders' new events show. A log's old rows were readable all along."""
        now, first_started_at = self._downtime.ticked_at, self._downtime.first_started_at
        if not (periods := late_evidence.blind_periods(new, now, first_started_at)):
            return []
        sent = {event.operation for batch in batches if not batch.derived for event in batch.events}
        return [each for each in periods if each.operation in sent]

    def record(self, events: Sequence[Event]) -> list[Event]:
        """Commit events that Headway made itself. One whose id is already stored is a repeat, and is dropped."""
        return self.append([Append(events, derived=True)])


class IngestQueue:
    """Group commit: all the requests that are waiting share one transaction, and so one wait for the disk."""

    def __init__(self, ingestor: Confined[Ingestor], on_commit: Callable[[Exception | None], None]) -> None:
        self._load = 0.0
        """The requests of about the last second, as a share of what counts as a flood."""
        self._committed_at = 0.0
        self._ingestor, self._on_commit = ingestor, on_commit
        self._queue: deque[tuple[Callable[[], tuple[Any, Append]], Future[Any]]] = deque()
        self._bytes_queued = self._requests_queued = 0

    @property
    def is_flooded(self) -> bool:
        """Whether evidence has been arriving fast, and more is on its way."""
        quiet_s = time.monotonic() - self._committed_at
        return self._load * exp(-quiet_s) > 1 and (self._requests_queued > 0 or quiet_s < FLOOD_PAUSES_AT_MOST_S)

    @contextmanager
    def admitting(self, size: int) -> Iterator[None]:
        """Count a sender's request and its bytes until it is committed, or raise Overloaded."""
        if size and (self._bytes_queued > BYTES_QUEUED_AT_MOST or self._requests_queued > REQUESTS_QUEUED_AT_MOST):
            raise Overloaded
        self._bytes_queued, self._requests_queued = self._bytes_queued + size, self._requests_queued + 1
        try:
            yield
        finally:
            self._bytes_queued, self._requests_queued = self._bytes_queued - size, self._requests_queued - 1

    async def submit(self, parse: Callable[[], tuple[Result, Append]]) -> Result:
        """Call `parse` on the writer's thread, and return its result once its events are committed."""
        done: Future[Result] = Future()
        done.set_running_or_notify_cancel()
        self._queue.append((parse, done))
        self._ingestor.submit(self._commit)
        return await asyncio.wrap_future(done)

    def _commit(self, ingestor: Ingestor, now: Instant) -> None:
        began, batches, results = time.monotonic(), [], []
        for _ in range(len(self._queue)):
            parse, done = self._queue.popleft()
            try:
                result, batch = parse()
            except Exception as error:
                release_frames(error)
                done.set_exception(error)
            else:
                batches.append(_no_later_than(now, batch))
                results.append((done, result))
        try:
            ingestor.append(batches)
        except Exception as error:
            self._on_commit(error)
            for done, _ in results:
                done.set_exception(error)
        else:
            if any(batch.events for batch in batches):
                self._on_commit(None)
            for done, result in results:
                done.set_result(result)
        ended, events = time.monotonic(), sum(len(batch.events) for batch in batches)
        added = max(events / FLOOD_EVENTS_PER_S, (ended - began) / FLOOD_SHARE_OF_TIME)
        if events:
            self._load, self._committed_at = self._load * exp(self._committed_at - ended) + added, ended


def _no_later_than(now: Instant, batch: Append) -> Append:
    """Date again the events of a request that was waiting while the clock was set back."""
    if all(event.observed_at <= now + IGNORED_S for event in batch.events):
        return batch
    return batch._replace(events=[replace(event, observed_at=min(event.observed_at, now)) for event in batch.events])


def release_frames(error: BaseException | None) -> None:
    """Free a traceback's variables. They would hold a refused body until the next garbage collection."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__context__, error = None, error.__context__
