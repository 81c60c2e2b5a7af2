"""Keep an object on a thread of the server while it has little to do, and in a worker process while it has much."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from headway.workers import Worker, WorkerFailed, spare_cores

LOAD_WINDOW_S = 1.0
BUSY_SHARE = 0.15
"""Of that window. More work than this starts the worker."""
IDLE_AFTER_S = 30.0
"""The worker is stopped once no window has been that busy for this long."""
HUNG_AFTER_S = 30.0
"""A worker that takes longer to answer is killed. The requests that wait for it would soon shut out all others."""
RETRY_AFTER_S = 60.0

Held = TypeVar("Held")
Result = TypeVar("Result")


class Offloaded(Generic[Held]):
    """Calls functions on the object, one at a time and in order. It belongs to the event loop.

    If the worker dies, the calls that it had fail with `WorkerFailed`, and a new object takes the place of its own.
    """

    def __init__(self, build: Callable[[], Held], name: str, *, modules: tuple[str, ...] = ()) -> None:
        """A worker imports `modules` before it is given any work."""
        self.worker: Worker | None = None
        self._build, self._modules = build, modules
        self._held = build()
        self._thread = ThreadPoolExecutor(1, name)
        self._turn = asyncio.Lock()
        self._is_busy = asyncio.Event()
        self._window_began_at = self._busy_at = self._spent_s = 0.0

    async def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(object, *arguments)`."""
        async with self._turn:
            if worker := self.worker:
                # The next call need not wait for this one's result, so the worker always has its next one at hand.
                done = worker.submit(_timed, function, *arguments)
            else:
                done = self._thread.submit(_timed, self._held, function, *arguments)
                await asyncio.wait([waiting := asyncio.wrap_future(done)])
        try:
            result: Result
            result, spent_s = await (_answer(worker, done) if worker else waiting)
        except WorkerFailed:
            self.worker = None if self.worker is worker else self.worker
            raise
        self._add_load(spent_s)
        return result

    def _add_load(self, spent_s: float) -> None:
        if (now := time.monotonic()) > self._window_began_at + LOAD_WINDOW_S:
            self._window_began_at, self._spent_s, spent_s = now, 0.0, min(spent_s, BUSY_SHARE * LOAD_WINDOW_S / 2)
        self._spent_s += spent_s
        if self._spent_s > BUSY_SHARE * LOAD_WINDOW_S:
            self._busy_at = now
            self._is_busy.set()

    async def follow_load(self) -> None:
        """Start and stop the worker for as long as the server runs."""
        while spare_cores():
            await self._is_busy.wait()
            try:
                await self._use_a_worker()
            except (WorkerFailed, RecursionError):
                logging.getLogger("headway").warning("A worker process failed, so the server does its work for now.")
                await asyncio.sleep(RETRY_AFTER_S)
            self._is_busy.clear()

    async def _use_a_worker(self) -> None:
        worker = await asyncio.to_thread(Worker, self._modules)
        try:
            await self.move_to(worker)
            while self.worker and time.monotonic() < self._busy_at + IDLE_AFTER_S:
                await asyncio.sleep(LOAD_WINDOW_S)
            await self.move_back(worker)
        finally:
            self.worker = None
            worker.close()

    async def move_to(self, worker: Worker) -> None:
        await _answer(worker, worker.started)
        async with self._turn:
            # On the object's thread, where a cancelled call may still be running.
            sent = await asyncio.wrap_future(self._thread.submit(worker.hold, self._held))
            await _answer(worker, sent)
            self.worker, self._held = worker, self._build()

    async def move_back(self, worker: Worker) -> None:
        async with self._turn:
            self._held, self.worker = await _answer(worker, worker.fetch()), None


async def _answer(worker: Worker, done: Future[Result]) -> Result:
    timer = asyncio.get_running_loop().call_later(HUNG_AFTER_S, worker.kill)
    try:
        return await asyncio.wrap_future(done)
    finally:
        timer.cancel()


def _timed(held: object, function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    began = time.thread_time()
    return function(held, *arguments), time.thread_time() - began
