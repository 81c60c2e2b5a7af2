"""The job that drives the tailer: at once when a file changes, and every so often regardless."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import watchfiles

from headway.model.events import Instant
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.tail.tailer import Tailer
from headway.server.threads import Confined, wait_for

POLL_S = 2.0
# Change notifications get lost on network disks, and past the system's limit on watches.
SEARCH_EVERY_S = 30.0
SEARCH_SHARE_OF_TIME = 0.05
SAVE_EVERY_S = 30.0


class _FolderWatcher:
    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self._paths: set[str] = set()
        self._folders: list[Path] = []
        self._task: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()

    async def watch(self, folders: list[Path]) -> bool:
        """Watch these folders from now on, and return whether they are others than before."""
        if folders == self._folders:
            return False
        await self.stop()
        self._folders, self._stop = folders, asyncio.Event()
        self._task = asyncio.create_task(self._listen()) if folders else None
        await asyncio.sleep(0)  # Let it start listening, or a file that appears just after the search would be missed.
        return True

    def take_changed_paths(self) -> set[str]:
        self.changed.clear()
        paths, self._paths = self._paths, set()
        return paths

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
                self._paths.update(path for _, path in batch)
                self.changed.set()


async def tail_logs(monitor: Monitor, tailer: Confined[Tailer]) -> None:
    watcher, has_new_files = _FolderWatcher(), True
    searched_at, search_took, saved_at, polled_at = -SEARCH_EVERY_S, 0.0, time.monotonic(), -POLL_S

    def has_unknown(paths: Iterable[str], each: Tailer, _: Instant) -> bool:
        return not all(map(each.is_reading, paths))

    def search(each: Tailer, now: Instant) -> float:
        began = time.thread_time()
        each.discover(now, monitor.config.retention_s)
        return time.thread_time() - began

    def read(among: set[str] | None, each: Tailer, now: Instant) -> None:
        each.environment.prices.own = monitor.config.rates
        for name in each.logs_to_read(now, among):
            if not monitor.stopping:
                each.read(name, clock.now(), lambda: monitor.stopping)

    try:
        while True:
            changed = watcher.take_changed_paths()
            # A file that is no log, such as a process's status, may be about any of them.
            reads_all = bool(changed) and await tailer.call(partial(has_unknown, changed))
            has_new_files |= reads_all
            if reads_all or time.monotonic() >= polled_at + POLL_S:
                has_new_files |= await watcher.watch(await tailer.call(lambda each, _: each.folders()))
                reads_all = True
            search_at = searched_at + (search_took / SEARCH_SHARE_OF_TIME if has_new_files else SEARCH_EVERY_S)
            if time.monotonic() >= search_at:
                search_took, searched_at, has_new_files = await tailer.call(search), time.monotonic(), False
                reads_all = True
            polled_at = time.monotonic() if reads_all else polled_at
            await tailer.call(partial(read, None if reads_all else changed))
            if time.monotonic() - saved_at >= SAVE_EVERY_S:
                await tailer.call(lambda each, _: each.save())
                saved_at = time.monotonic()
            next_at = min(polled_at + POLL_S, search_at) if has_new_files else polled_at + POLL_S
            await wait_for(watcher.changed, max(next_at - time.monotonic(), 0.05))
    finally:
        await watcher.stop()
        await tailer.call(lambda each, _: each.save(is_last=True))
