"""The configurations that have been in force since the server started. A bad edit leaves the last good one."""

import logging
import os
from collections import deque
from math import inf
from pathlib import Path

from headway.config import Config, Task, load
from headway.model.events import Instant

EDITIONS_KEPT = 100
# Saving a file empties it first.
EMPTY_IS_MEANT_AFTER_S = 2.0

_log = logging.getLogger(__name__)


class ConfigHistory:
    def __init__(self, config: Config, path: Path | None, problems: deque[str]) -> None:
        self.latest = config
        self._path, self._problems = path, problems
        self._history: deque[tuple[Instant, Config]] = deque([(-inf, config)], maxlen=EDITIONS_KEPT)
        self._by_hash = {task.hash: task for task in config.tasks}
        self._signature: tuple[int, ...] | None = None
        self._problem: str | None = None

    def as_of(self, at: Instant) -> Config:
        return next((config for since, config in reversed(self._history) if since <= at), self._history[0][1])

    def task(self, hash: str) -> Task | None:
        return self._by_hash.get(hash)

    def refresh(self, now: Instant) -> None:
        if self._path is None:
            return
        try:
            status = os.stat(self._path)
        except OSError:
            if self._signature:
                self._note(f"{self._path.name} is gone")
            self._signature = None
            return
        signature = (status.st_ino, status.st_size, status.st_ctime_ns)
        if signature == self._signature or (not status.st_size and 0 <= now - status.st_ctime < EMPTY_IS_MEANT_AFTER_S):
            return
        self._signature = signature
        try:
            config = load(self._path)
        except ValueError as error:
            self._note(str(error).replace(str(self._path), self._path.name))
            return
        self._note(None)
        if config != self.latest:
            # In force from when it was saved, so that a run which starts before it is noticed has it too.
            self._history.append((min(status.st_ctime, now), config))
            self._by_hash |= {task.hash: task for task in config.tasks}
            self.latest = config

    def _note(self, mistake: str | None) -> None:
        if self._problem and self._problem in self._problems:
            self._problems.remove(self._problem)
        self._problem = mistake and f"the last good configuration is still in force: {mistake}"
        if self._problem:
            self._problems.append(self._problem)
            _log.warning(self._problem)
