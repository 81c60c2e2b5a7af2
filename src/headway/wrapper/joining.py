"""Find the logs of the runtimes that a wrapped command starts, and make their runs part of the wrapper's."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from glob import glob
from pathlib import Path

import psutil

from headway.model.events import Event, Instant, Joined, RunKey, Started
from headway.model.records import Process
from headway.runtimes.api import Batch, Environment, File, ProcessLogs
from headway.runtimes.logs import Logs
from headway.runtimes.processes import is_alive

OPEN_FILES_EVERY_S = 2.0
READ_EVERY_S = 1.0


class Joiner:
    def __init__(self, started: Started, environment: Environment) -> None:
        self.events: list[Event] = []
        """The runtimes' own events, for the wrapper's verdict. They are not sent: a server reads the logs itself."""
        self.folders: dict[RunKey, str] = {}
        self._started = started
        self._logs = Logs(environment, only_runtimes=True)
        self._runtimes = [runtime for runtime in self._logs.runtimes if isinstance(runtime, ProcessLogs)]
        self._descendants: dict[Process, bool] = {}
        self._patterns: dict[str, bool] = {}
        """The glob pattern of each log that a child process announced, and whether that log was found."""
        self.files: set[Path] = set()
        self._joined: set[tuple[str, str]] = set()
        self._listed_at = self._read_at = 0.0

    def look(self, now: Instant, *, last: bool = False) -> list[Event]:
        """Read the child processes' logs, and return the links that join their new runs to the wrapper's."""
        for runtime in self._runtimes:
            for pattern in runtime.process_logs(self._is_child):
                self._patterns.setdefault(pattern, False)
        if abs(now - self._listed_at) >= OPEN_FILES_EVERY_S:
            self._listed_at = now
            self._follow(self._open_logs())
        if not last and abs(now - self._read_at) < READ_EVERY_S:
            return []
        self._read_at = now
        for pattern, was_found in self._patterns.items():
            self._patterns[pattern] = was_found or self._follow(map(Path, glob(pattern, include_hidden=True)))
        found = Batch()
        for batch in self._logs.read_to_end():
            found.extend(batch)
        for key in self._logs:
            found.extend(self._logs.settle(key, now))
        self.events += found.events
        self.folders |= found.folders
        return [link for event in found.events if type(event) is Started for link in self._links(event, now)]

    def _is_child(self, process: Process) -> bool:
        if process not in self._descendants:
            self._descendants[process] = _is_descendant(process.pid)
        # A killed process leaves its files behind, and its id may since have gone to one of ours.
        return self._descendants[process] and bool(is_alive(process))

    def _open_logs(self) -> Iterator[Path]:
        """Yield the logs in the runtimes' folders that a child process has open for writing."""
        folders = [folder.resolve() for folder in self._logs.folders() if folder.is_dir()]
        for process in psutil.Process().children(recursive=True) if folders else ():
            with suppress(psutil.Error):
                for file in process.open_files():
                    path, is_written = Path(file.path), getattr(file, "mode", "r") != "r"
                    if is_written and path.suffix == ".jsonl" and any(map(path.is_relative_to, folders)):
                        yield path

    def _follow(self, paths: Iterable[Path]) -> bool:
        """Start reading the files that are logs, and return whether any is."""
        found = {path for path in set(paths) if path in self.files or self._logs.add(File(path, path.name))}
        self.files |= found
        return bool(found)

    def _links(self, child: Started, now: Instant) -> Iterator[Joined]:
        wrapper, key = self._started, (child.operation, child.run)
        # A resumed conversation holds earlier prompts too, and a subagent stays a run of its wrapper.
        if child.parent or child.observed_at < wrapper.observed_at or key in self._joined:
            return
        self._joined.add(key)
        id = f"{wrapper.run}:joined:{len(self._joined)}"
        link = partial(Joined, run=wrapper.run, operation=wrapper.operation, source=wrapper.source, observed_at=now)
        yield link(id=id, alias=child.run, alias_operation=child.operation)
        # If an earlier wrapper has taken the conversation into its operation, this run follows it there.
        later = now + 0.001
        yield link(id=f"{id}:back", operation=child.operation, observed_at=later, alias_operation=wrapper.operation)


def _is_descendant(pid: int) -> bool:
    try:
        return any(parent.pid == os.getpid() for parent in psutil.Process(pid).parents())
    except psutil.Error:
        return False
