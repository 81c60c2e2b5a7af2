"""Give the pipeline its thread and clock, and run jobs beside it.

One thread, the writer, does all the writing and evaluating, so nothing in the pipeline needs a lock. Two busy threads
would also be slower than one: SQLite releases the interpreter lock at every row, and must wait to get it back.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from headway.config import Config
from headway.install.commands import ServerOptions
from headway.model.events import Instant
from headway.server.downtime import BACKLOG_PAUSES_AT_MOST_S
from headway.server.ingest import IngestQueue
from headway.server.pipeline import Pipeline
from headway.server.threads import Confined, wait_for
from headway.storage.database import StoreUnavailable, retried
from headway.storage.event_log import Operations

POLL_S, SHARED_POLL_S = 0.5, 0.25
"""How often to look for passed deadlines, and for what other replicas have stored."""
PAUSE_S = 0.05
GATHERS_FOR_S, SHARED_GATHERS_FOR_S = 0.5, 3.0
"""How long a flood of evidence may put off an evaluation. A replica cannot judge ahead, so it waits longer."""
STORE_RETRIED_AFTER_S = 1.0
JOB_RESTARTS_AFTER_S = 5.0

Result = TypeVar("Result")
Args = ParamSpec("Args")
Query = Callable[Concatenate[sa.Connection, Args], Result]
Job = Callable[[], Coroutine[Any, Any, None]]
"""Runs on the event loop for as long as the server does, and is started again if it raises."""


class Monitor:
    """The event loop's way to the pipeline and the database."""

    def __init__(self, data: Path, pipeline: Pipeline) -> None:
        self.data, self.database, self.diagnostics = data, pipeline.database, pipeline.diagnostics
        self.started_at = pipeline.downtime.ticked_at
        self.titles = pipeline.titles
        """Only for readers on this host, and for channels that ask for them."""
        self.url: str | None = None
        self.options = ServerOptions(str(data))
        self.is_collector = False
        self.stopping = False
        self._writer = ThreadPoolExecutor(1, "writer")
        self.pipeline = self.confine(pipeline)
        self.ingest = IngestQueue(self.confine(pipeline.ingestor), self._note_write)
        self._configs, self._has_backlog = pipeline.configs, pipeline.downtime.is_catching_up
        self._loop: asyncio.AbstractEventLoop | None = None
        self.has_work = asyncio.Event()
        """Set when some operation may have become due."""
        self.needs_loader = asyncio.Event()
        self._evaluated = asyncio.Event()
        pipeline.ingestor.listeners.append(lambda _: self._on_loop(self.has_work.set))

    @property
    def config(self) -> Config:
        return self._configs.latest

    @property
    def store_fault(self) -> str | None:
        """Why the latest write failed, if it did."""
        return self.diagnostics.get("database", "write")

    def is_catching_up(self, now: Instant) -> bool:
        """Return whether earlier evidence may still be on its way. This does not wait for the busy writer."""
        return 0 <= now - self.started_at < BACKLOG_PAUSES_AT_MOST_S or self._has_backlog(now)

    def confine(self, owned: Result) -> Confined[Result]:
        """Return a handle that reaches this object only on the writer's thread."""
        return Confined(self._writer, owned)

    async def query(self, read: Query[Args, Result], *args: Args.args, **kwargs: Args.kwargs) -> Result:
        """Call `read(connection, ...)` in a transaction, without waiting for the writer."""
        return await asyncio.to_thread(self._in_transaction, read, *args, **kwargs)

    async def write(self, change: Query[Args, Result], *args: Args.args, **kwargs: Args.kwargs) -> Result:
        """Call `change(connection, ...)` in a transaction, on the writer's thread."""
        return await asyncio.wrap_future(self._writer.submit(self._in_transaction, change, *args, **kwargs))

    @retried
    def _in_transaction(self, work: Query[Args, Result], /, *args: Args.args, **kwargs: Args.kwargs) -> Result:
        with self.database.transaction() as connection:
            return work(connection, *args, **kwargs)

    def call_soon(self, work: Callable[[Instant], None]) -> None:
        """From any thread, have the writer call `work(now)`, and again for as long as the database is unavailable."""

        def attempt(_: Pipeline, now: Instant) -> None:
            try:
                work(now)
            except StoreUnavailable:
                self._on_loop(
                    lambda: asyncio.get_running_loop().call_later(STORE_RETRIED_AFTER_S, self.call_soon, work)
                )
            except Exception:
                self.diagnostics.report_error("result", "the result of a check or probe could not be recorded")

        with suppress(RuntimeError):  # The writer has shut down.
            self.pipeline.submit(attempt)

    def _on_loop(self, work: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            if self._loop:
                self._loop.call_soon_threadsafe(work)

    async def next_verdicts(self, within_s: float) -> None:
        """Wait until something has been evaluated, or for this long."""
        await wait_for(self._evaluated, within_s)

    @asynccontextmanager
    async def running(self, jobs: Mapping[str, Job]) -> AsyncIterator[None]:
        """Run the jobs and the evaluation loop, and close the database after them."""
        self._loop = asyncio.get_running_loop()
        jobs = {**jobs, "evaluation": self._evaluate_what_is_due}
        tasks = [asyncio.create_task(self._keep_running(name, job)) for name, job in jobs.items()]
        try:
            yield
        finally:
            self.stopping = True
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(StoreUnavailable):
                await self.pipeline.call(lambda pipeline, now: pipeline.downtime.save(now))
            self._writer.shutdown()
            self.database.close()

    async def _keep_running(self, name: str, job: Job) -> None:
        while True:
            try:
                return await job()
            except StoreUnavailable as error:
                self._note_write(error)
                await asyncio.sleep(STORE_RETRIED_AFTER_S)
            except Exception:
                self.diagnostics.report_error(("job", name), f"the job {name!r} failed, and was started again")
                await asyncio.sleep(JOB_RESTARTS_AFTER_S)

    def _note_write(self, error: Exception | None) -> None:
        cause = str(error) if isinstance(error, StoreUnavailable) else type(error).__name__
        self.diagnostics.set("database", "write", cause if error else None)

    async def _evaluate_what_is_due(self) -> None:
        has_more = False
        while True:
            if not has_more:
                await self._let_evidence_gather()
            self.has_work.clear()
            has_more, is_busy = False, self.ingest.is_flooded
            for piece in await self.pipeline.call(partial(self._plan, is_busy)):
                has_more |= await self.pipeline.call(partial(self._evaluate, piece))
                self._evaluated.set()
                self._evaluated = asyncio.Event()
            if not (has_more or is_busy):
                await wait_for(self.has_work, SHARED_POLL_S if self.database.is_shared else POLL_S)

    def _plan(self, is_busy: bool, pipeline: Pipeline, now: Instant) -> list[Operations]:
        if self.store_fault:
            # A small write shows whether the fault is over.
            pipeline.downtime.save(now)
            self._note_write(None)
        pipeline.evaluator.tick(now)
        if pipeline.judges.has_retired:
            self._on_loop(self.needs_loader.set)
        return pipeline.evaluator.plan(now, is_busy=is_busy)

    def _evaluate(self, piece: Operations, pipeline: Pipeline, now: Instant) -> bool:
        pipeline.evaluator.evaluate(piece, now)
        if pipeline.evaluator.loading:
            self._on_loop(self.needs_loader.set)
        return pipeline.evaluator.has_unsaved_changes

    async def _let_evidence_gather(self) -> None:
        """While evidence floods in, judge it in memory only: a verdict costs more to store than ten events to judge.

        The first pause also lets every job start before the first verdicts.
        """
        deadline = time.monotonic() + (SHARED_GATHERS_FOR_S if self.database.is_shared else GATHERS_FOR_S)
        if not self.ingest.is_flooded:
            await asyncio.sleep(PAUSE_S)
        while self.ingest.is_flooded and time.monotonic() < deadline:
            self.has_work.clear()
            if not await self.pipeline.call(lambda pipeline, now: pipeline.evaluator.judge_ahead(now)):
                await wait_for(self.has_work, PAUSE_S)
