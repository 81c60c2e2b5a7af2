"""Have the server note each run's workspace and checked files as it starts, off the writer's thread."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from headway.config.checks import runs_a_command
from headway.model.events import Instant
from headway.outcomes.checks.run import files_before
from headway.outcomes.context import CheckContext, NotedFiles
from headway.outcomes.workspace.changes import Start
from headway.outcomes.workspace.host import Host
from headway.outcomes.workspace.inspection import note_start
from headway.outcomes.workspace.snapshot import changed_at

RUNS_KEPT = 1000
NOTED_AT_ONCE = 4


class RunStart:
    """The first look at each folder in which one run has worked."""

    def __init__(self) -> None:
        self.contexts: dict[Path | None, CheckContext] = {}
        self.workspaces: dict[Path, Future[Start | None]] = {}
        self.files: dict[Path | None, dict[str, NotedFiles]] = {}
        """Filled in by another thread."""
        self.noting: list[Future[Any]] = []
        self.claim: tuple[str, Instant] | None = None
        """The claim that was last checked, and when that was first done."""


class Starts:
    """Runs are known by their contract's id, which a change of their name does not affect."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._runs: dict[str, RunStart] = {}
        self._threads = ThreadPoolExecutor(NOTED_AT_ONCE, "headway-note")

    def of(self, contract: str) -> RunStart:
        if contract not in self._runs and len(self._runs) >= RUNS_KEPT:
            del self._runs[next(iter(self._runs))]
        return self._runs.setdefault(contract, RunStart())

    def forget(self, contract: str) -> None:
        self._runs.pop(contract, None)

    def note(self, contract: str, context: CheckContext) -> None:
        """Start noting the context's folder, unless that has been done for this run."""
        start, folder = self.of(contract), context.folder
        if folder in start.contexts or not can_check(context):
            return
        start.contexts[folder] = context
        start.noting.append(self._threads.submit(_note_files, context, start.files.setdefault(folder, {})))
        if folder and context.needs_workspace:
            start.workspaces[folder] = self._threads.submit(note_start, self._host, context)
            start.noting.append(start.workspaces[folder])


def can_check(context: CheckContext) -> bool:
    return context.allows_commands or not any(map(runs_a_command, context.checks))


def _note_files(context: CheckContext, before: dict[str, NotedFiles]) -> None:
    for pattern, noted in files_before(context.checks, context).items():
        # Otherwise the run was there first, and only the files' own times can tell.
        if all(changed_at(Path(os.path.realpath(path))) < context.began_at for path in noted):
            before[pattern] = noted
