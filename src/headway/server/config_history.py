"""Reload `headway.toml` when it changes, and remember which version was in force when."""

import os
from collections import deque
from math import inf
from pathlib import Path

from headway.config import Config, Task, load
from headway.model.events import Instant
from headway.server.diagnostics import Diagnostics

VERSIONS_KEPT = 100
# An editor empties a file before it writes it.
EMPTY_FILE_GRACE_S = 2.0


class ConfigHistory:
    """The configurations since the server started. A bad edit leaves the last good one in force."""

    def __init__(self, config: Config, path: Path | None, diagnostics: Diagnostics) -> None:
        self.latest = config
        self._path, self._diagnostics = path, diagnostics
        self._history: deque[tuple[Instant, Config]] = deque([(-inf, config)], maxlen=VERSIONS_KEPT)
        self._tasks_by_hash = {task.hash: task for task in config.tasks}
        self._signature: tuple[int, ...] | None = None

    def as_of(self, at: Instant) -> Config:
        return next((config for since, config in reversed(self._history) if since <= at), self._history[0][1])

    def task(self, hash: str) -> Task | None:
        """Return the task with this hash, from any version."""
        return self._tasks_by_hash.get(hash)

    def shift(self, by_s: float) -> None:
        """Follow a step of the clock."""
        self._history = deque(((since + by_s, config) for since, config in self._history), maxlen=VERSIONS_KEPT)

    def reload(self, now: Instant) -> None:
        """Read the file again if it has changed."""
        if self._path is None:
            return
        try:
            status = os.stat(self._path)
        except OSError:
            if self._signature:
                self._set_problem(f"{self._path.name} is gone")
            self._signature = None
            return
        signature = (status.st_ino, status.st_size, status.st_ctime_ns)
        if signature == self._signature or (not status.st_size and 0 <= now - status.st_ctime < EMPTY_FILE_GRACE_S):
            return
        self._signature = signature
        try:
            config = load(self._path)
        except ValueError as error:
            self._set_problem(str(error).replace(str(self._path), self._path.name))
            return
        self._set_problem(None)
        if config != self.latest:
            # In force from when it was saved, so that a run which starts before the edit is noticed has it too.
            self._history.append((min(status.st_ctime, now), config))
            self._tasks_by_hash |= {task.hash: task for task in config.tasks}
            self.latest = config

    def _set_problem(self, cause: str | None) -> None:
        self._diagnostics.set("config", "file", cause and f"the last good configuration is still in force: {cause}")
