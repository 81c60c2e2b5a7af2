"""Elect the replica that runs the jobs which must not run twice. A lone server is always the leader."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from headway.server import clock
from headway.server.monitor import Job, Monitor
from headway.storage import replicas
from headway.storage.database import Database

POLL_S = 1.0
CLOCK_READ_EVERY_S = 10.0


class Leadership:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_leader = not database.is_shared
        self._changed = asyncio.Event()

    async def contend(self) -> None:
        """Keep trying to take the leader lock, and to hold it."""
        if not self._database.is_shared:
            return
        lock, thread = replicas.LeaderLock(self._database), ThreadPoolExecutor(1, "leader")
        try:
            while True:
                self._set(await asyncio.wrap_future(thread.submit(lock.hold)))
                await asyncio.sleep(POLL_S)
        finally:
            self._set(False)
            thread.submit(lock.release)
            thread.shutdown(wait=False)

    def _set(self, is_leader: bool) -> None:
        if is_leader != self._is_leader:
            self._is_leader = is_leader
            changed, self._changed = self._changed, asyncio.Event()
            changed.set()

    def job(self, as_leader: Job, otherwise: Job | None = None) -> Job:
        """Return a job that runs `as_leader` while this server leads, and `otherwise` while it does not."""

        async def run() -> None:
            while True:
                changed, work = self._changed, as_leader if self._is_leader else otherwise
                if work is None:
                    await changed.wait()
                    continue
                working, waiting = asyncio.create_task(work()), asyncio.create_task(changed.wait())
                try:
                    await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    waiting.cancel()
                    working.cancel()
                    # Awaiting the task itself would confuse its cancellation with the server's stop.
                    await asyncio.wait([working])
                if not working.cancelled():
                    working.result()
                if not changed.is_set():
                    return

        return run


async def follow_database_clock(monitor: Monitor) -> None:
    while monitor.database.is_shared:
        await asyncio.sleep(CLOCK_READ_EVERY_S)
        clock.follow(*await monitor.query(replicas.read_clock))
