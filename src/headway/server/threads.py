"""Reach other threads from the event loop, and wait for them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from threading import Thread
from typing import Generic, TypeVar

from headway.model.events import Instant
from headway.server import clock

Owned = TypeVar("Owned", covariant=True)
Result = TypeVar("Result")


class Confined(Generic[Owned]):
    """A handle on an object that can be reached only on its own thread, and so needs no lock."""

    def __init__(self, thread: Executor, owned: Owned) -> None:
        self._thread, self._owned = thread, owned

    def submit(self, work: Callable[[Owned, Instant], Result]) -> Future[Result]:
        """Queue `work(object, now)` on the object's thread. The clock is read there, when its turn comes."""
        return self._thread.submit(lambda: work(self._owned, clock.now()))

    def wait_for(self, work: Callable[[Owned, Instant], Result]) -> Result:
        """Do as `call` does, from a thread that may block."""
        return self.submit(work).result()

    async def call(self, work: Callable[[Owned, Instant], Result]) -> Result:
        """Run `work(object, now)` on the object's thread, and return its result."""
        return await asyncio.wrap_future(self.submit(work))


async def on_own_thread(work: Callable[[], Result]) -> Result:
    """Run blocking work on a new thread, so that if it hangs it holds up neither other work nor the server's exit."""
    done: Future[Result] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    Thread(target=run, name="headway-blocking", daemon=True).start()
    return await asyncio.wrap_future(done)


async def wait_for(event: asyncio.Event, timeout_s: float) -> None:
    """Wait until the event is set, or for this long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
