"""Elect the replica that runs the jobs which must not run twice. A lone server is always the leader."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf

from headway.server import clock
from headway.server.monitor import Job, Monitor
from headway.storage import replicas
from headway.storage.database import Database

POLL_S = 0.25
HANDOVER_S = 0.6
"""How long a free lock is left for a leader that has only lost its connection."""
GRACE_S = 20.0
"""How long a leader goes on while it cannot tell who holds the lock. The database takes as long to miss a lost host."""
CLOCK_READ_EVERY_S = 10.0


class Election:
    """Decides whether this replica leads. The lead outlasts a dropped connection, so that no job is restarted."""

    def __init__(self, lock: replicas.LeaderLock) -> None:
        self._lock = lock
        self._held_at = self._unavailable_at = -inf

    def leads(self, now: float) -> bool:
        """Try to take or to keep the lock. This blocks."""
        was_leader = now - self._held_at < GRACE_S
        may_take = was_leader or now - self._unavailable_at >= HANDOVER_S
        is_available = self._lock.hold(keep=may_take)
        if is_available and may_take:
            self._held_at = now
            return True
        if not is_available:
            self._unavailable_at = now
        if is_available is False:
            self._held_at = -inf
        return was_leader and is_available is None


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
        election = Election(lock)
        try:
            while True:
                self._set(await asyncio.wrap_future(thread.submit(election.leads, time.monotonic())))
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
