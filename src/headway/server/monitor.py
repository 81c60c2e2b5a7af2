"""Give the desk a thread and a clock, and run the jobs beside it.

One thread does all the writing and judging, so nothing needs a lock. Two busy threads would also be slower than
one: SQLite gives up the interpreter lock at every row, and has to wait to get it back.

A *job* is an `async def job(monitor)` that runs as long as the server does, listed in `jobs.py`. It acts on a run
only by adding evidence. What it has to work with:

- `monitor.desk.listeners`: functions that are called on the desk's thread with the runs just judged. They may
  return events, and wake their job through `monitor.loop.call_soon_threadsafe`. A `Run` is the judge's own: read
  it there, and keep only its events, which are frozen.
- `await monitor.record(events)` commits evidence. An id that is already used is a repeat, and is dropped.
- `await monitor.at_desk(function, ...)` runs anything on that thread: `desk.current` for one run as of now,
  `desk.judge_again` to hear of runs again after a restart, `store.notes` for a little state of its own.
- `await monitor.query(function, ...)` reads the store beside the desk, as with `queries.find_runs`, and
  `monitor.write` changes it in one transaction at the desk.
- `monitor.config`, which a job may replace, and `monitor.folders`, where each run works.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from headway.client import home
from headway.config import Config
from headway.model.events import Event
from headway.otlp.receiver import Receiver
from headway.runtimes.api import Environment
from headway.runtimes.processes import is_alive
from headway.server import clock
from headway.server.evaluator import Evaluator
from headway.server.tailer import FollowedOperations, Tailer
from headway.storage import replicas
from headway.storage.database import Database, StoreUnavailable
from headway.storage.event_log import Append

TICK_S = 1.0
OPERATIONS_JUDGED_AT_ONCE = 250
JUDGING_YIELDS_FOR_S = 3.0
BYTES_QUEUED_AT_MOST = 64 << 20
REQUESTS_QUEUED_AT_MOST = 500
JOB_RESTARTS_AFTER_S = 5.0

_GLANCE_S = 0.05
_SATURATED = 0.6

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
Job = Callable[["Monitor"], Coroutine[Any, Any, None]]

_log = logging.getLogger(__name__)


class Overloaded(Exception):
    """More is queued than the desk can take in soon."""


class Monitor:
    def __init__(
        self, data: Path, config: Config, config_path: Path | None = None, database: str | None = None
    ) -> None:
        """`config_path` is where the configuration is, or would be. `database` is a PostgreSQL URL."""
        self.data, self.config, self.config_path = data, config, config_path
        key = home.key(str(data))
        self.database = Database(database or data / "headway.db")
        if self.database.is_shared:
            clock.follow(*self._in_transaction(replicas.read_clock))
            key = self._in_transaction(lambda connection: replicas.agree_on_key(connection, key))
            _keep_key(data, key)
        self.environment = Environment(key=key, is_alive=is_alive)
        self.pending: list[Event] = []
        self.started_at = clock.now()
        self.desk = Evaluator(self.database, self.started_at, lambda: self.config)
        self.follower = Tailer(self.desk, self.environment, data)
        self.folders = self.follower.run_folders
        self.followed = FollowedOperations(self.folders)
        self.receiver = Receiver(self.environment, self.followed)
        self.store_fault: str | None = None
        """Why the latest write failed, if it did."""
        self.channel_faults: dict[str, str] = {}
        """By channel of alerts, why it is failing."""
        self.url: str | None = None
        self.is_collector = False
        self.stopping = False
        self.lead_changed = asyncio.Event()
        self.loop: asyncio.AbstractEventLoop
        self._thread = ThreadPoolExecutor(1, "desk")
        self._queue: deque[tuple[Callable[[], Any], bool, Future[Any]]] = deque()
        self._bytes_queued = 0
        self._taking_in_s = 0.0
        self._evidence_came = asyncio.Event()
        self._judged = asyncio.Event()

    @asynccontextmanager
    async def running(self, jobs: Sequence[Job]) -> AsyncIterator[None]:
        self.loop = asyncio.get_running_loop()
        tasks = [asyncio.create_task(self._keep_running(job)) for job in (*jobs, Monitor._judge_what_is_due)]
        try:
            yield
        finally:
            self.stopping = True
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(StoreUnavailable):
                await self.at_desk(self.desk.presence.note, clock.now())
            self._thread.shutdown()
            self.database.close()

    async def _keep_running(self, job: Job) -> None:
        while True:
            try:
                return await job(self)
            except StoreUnavailable as error:
                self._note_store_fault(str(error))
                await asyncio.sleep(TICK_S)
                continue
            except Exception:
                self.desk.complain(f"the job {job.__name__.strip('_')} failed, and was started again")
            await asyncio.sleep(JOB_RESTARTS_AFTER_S)

    async def at_desk(
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        try:
            return await asyncio.wrap_future(self._thread.submit(work, *args, **kwargs))
        finally:
            self._evidence_came.set()

    async def query(
        self,
        read: Callable[Concatenate[sa.Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        return await asyncio.to_thread(self._in_transaction, lambda connection: read(connection, *args, **kwargs))

    async def write(
        self,
        change: Callable[Concatenate[sa.Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        return await self.at_desk(self._in_transaction, lambda connection: change(connection, *args, **kwargs))

    def _in_transaction(self, work: Callable[[sa.Connection], Result]) -> Result:
        with self.database.transaction() as connection:
            return work(connection)

    async def record(self, events: Iterable[Event]) -> None:
        await self.take_in(lambda: self.pending.extend(events), derived=True)

    async def take_in(self, read: Callable[[], Result], *, derived: bool, size: int = 0) -> Result:
        """Have `read` leave events in `pending`, and return its result once they are committed.

        `size` is how many bytes a sender has it holding until then. Headway's own evidence is never turned away.
        """
        if size and (self._bytes_queued > BYTES_QUEUED_AT_MOST or len(self._queue) > REQUESTS_QUEUED_AT_MOST):
            raise Overloaded
        done: Future[Result] = Future()
        done.set_running_or_notify_cancel()
        self._bytes_queued += size
        self._queue.append((read, derived, done))
        self._thread.submit(self._commit_queue)
        try:
            return await asyncio.wrap_future(done)
        finally:
            self._bytes_queued -= size
            self._evidence_came.set()

    def _commit_queue(self) -> None:
        """All that is waiting shares one transaction, and so one wait for the disk."""
        began, batches, results = time.monotonic(), [], []
        for _ in range(len(self._queue)):
            read, derived, done = self._queue.popleft()
            self.pending = []
            try:
                results.append((done, read()))
                batches.append(Append(self.pending, derived))
            except Exception as error:
                done.set_exception(error)
        self.pending = []
        try:
            if any(batch.events for batch in batches):
                self.desk.store(batches)
                self._note_store_fault(None)
        except Exception as error:
            self._note_store_fault(str(error) if isinstance(error, StoreUnavailable) else type(error).__name__)
            for done, _ in results:
                done.set_exception(error)
        else:
            for done, result in results:
                done.set_result(result)
        self._taking_in_s += time.monotonic() - began

    def _note_store_fault(self, fault: str | None) -> None:
        if fault and fault != self.store_fault:
            _log.error("Cannot write to the database: %s", fault)
        self.store_fault = fault

    async def _judge_what_is_due(self) -> None:
        desk = self.desk
        # The first pause also lets every job put its listener in place for the first verdicts.
        while True:
            await self._yield_to_a_flood()
            due = list((await self.at_desk(self._due)).items())
            for start in range(0, len(due), OPERATIONS_JUDGED_AT_ONCE):
                await self.at_desk(self._judge, dict(due[start : start + OPERATIONS_JUDGED_AT_ONCE]))
                self._judged.set()
                self._judged = asyncio.Event()
            self._evidence_came.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(desk.next_due - clock.now(), TICK_S)):
                    await self._evidence_came.wait()

    def _due(self) -> dict[int, str]:
        if self.store_fault:
            self.desk.presence.note(clock.now())
            self._note_store_fault(None)
        return self.desk.due(clock.now())

    def _judge(self, operations: dict[int, str]) -> None:
        self.desk.judge(operations, clock.now())
        self._note_store_fault(None)

    async def _yield_to_a_flood(self) -> None:
        """Writing a verdict costs more than ten events. So while evidence floods in, let it gather for a moment."""
        deadline = time.monotonic() + JUDGING_YIELDS_FOR_S
        while time.monotonic() < deadline:
            began, before = time.monotonic(), self._taking_in_s
            await asyncio.sleep(_GLANCE_S)
            await self.at_desk(int)
            if self._taking_in_s - before < _SATURATED * (time.monotonic() - began):
                return

    async def next_verdicts(self, within_s: float) -> None:
        """Wait until something has been judged, or for so long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                await self._judged.wait()


def _keep_key(data: Path, key: bytes) -> None:
    """Hooks on this host must fingerprint as the server does."""
    if home.key(str(data)) != key:
        (draft := data / "key.new").unlink(missing_ok=True)
        home.write_private(str(draft), key + b"\n", durable=True)
        draft.replace(data / "key")
