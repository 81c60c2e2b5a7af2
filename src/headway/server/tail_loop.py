"""The job that drives the follower: at once when a file changes, and every so often regardless."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import watchfiles

from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.tailer import Tailer
from headway.storage.database import StoreUnavailable

POLL_EVERY_S = 2.0
# Notices of change get lost: on network disks, and past the system's limit on watches.
SEARCH_EVERY_S = 30.0
SEARCHING_TAKES_AT_MOST = 0.05
"""Of the time."""


class _Watch:
    def __init__(self, follower: Tailer) -> None:
        self.changed = asyncio.Event()
        self.saw_a_stranger = True
        self._follower = follower
        self._folders: list[Path] = []
        self._task: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()

    async def cover(self, folders: list[Path]) -> None:
        if folders != self._folders:
            await self.stop()
            self._folders, self.saw_a_stranger, self._stop = folders, True, asyncio.Event()
            self._task = asyncio.create_task(self._listen()) if folders else None

    async def stop(self) -> None:
        self._stop.set()
        if self._task:
            await self._task

    async def _listen(self) -> None:
        with suppress(OSError, RuntimeError):
            changes = watchfiles.awatch(
                *self._folders, debounce=200, stop_event=self._stop, watch_filter=None, ignore_permission_denied=True
            )
            async for batch in changes:
                self.saw_a_stranger |= not all(self._follower.is_reading(path) for _, path in batch)
                self.changed.set()


async def follow_logs(monitor: Monitor) -> None:
    follower, watch = monitor.follower, _Watch(monitor.follower)
    searched_at, search_took = -SEARCH_EVERY_S, 0.0

    def search() -> float:
        began = time.thread_time()
        follower.discover(clock.now(), monitor.config.retention_s)
        return time.thread_time() - began

    try:
        while True:
            watch.changed.clear()
            await watch.cover(follower.folders)
            search_at = searched_at + (
                search_took / SEARCHING_TAKES_AT_MOST if watch.saw_a_stranger else SEARCH_EVERY_S
            )
            if time.monotonic() >= search_at:
                watch.saw_a_stranger = False
                search_took, searched_at = await monitor.at_desk(search), time.monotonic()
            for name in await monitor.at_desk(follower.worth_reading, clock.now()):
                await monitor.at_desk(_read, monitor, name)
            with suppress(TimeoutError):
                soon = max(search_at - time.monotonic(), 0.05) if watch.saw_a_stranger else POLL_EVERY_S
                async with asyncio.timeout(min(soon, POLL_EVERY_S)):
                    await watch.changed.wait()
    finally:
        await watch.stop()
        await monitor.at_desk(follower.save)


def _read(monitor: Monitor, name: str) -> None:
    try:
        monitor.follower.read(name, clock.now())
    except StoreUnavailable:
        raise
    except Exception:
        # One log that trips its source must not keep the others from being read.
        monitor.desk.complain("a log could not be read, so its runs may be missing or out of date")


async def save_places(monitor: Monitor) -> None:
    while True:
        await asyncio.sleep(SEARCH_EVERY_S)
        await monitor.at_desk(monitor.follower.save)
