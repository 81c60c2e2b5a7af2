"""Give a wrapped command's checks what a server would know: the start of its workspace, and its neighbours."""

import mmap
import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from threading import Event as Flag
from threading import Thread

from msgspec.structs import replace

from headway.config.checks import Check, is_manual
from headway.engine.judge import Judge
from headway.engine.report import judge_all
from headway.engine.run import RunState
from headway.model.events import Instant
from headway.model.records import Process
from headway.outcomes import git
from headway.outcomes.binding import folder_of
from headway.outcomes.checks.called import calls_of
from headway.outcomes.checks.run import files_before
from headway.outcomes.context import CheckContext
from headway.outcomes.workspace.changes import Start
from headway.outcomes.workspace.host import Host, WrappedCommand
from headway.outcomes.workspace.inspection import Inspection, note_start
from headway.outcomes.workspace.parties import Party, party_of, promised_paths, workspace_name
from headway.outcomes.workspace.snapshot import top_of
from headway.runtimes.api import Batch, Environment, File
from headway.runtimes.logs import Logs
from headway.runtimes.processes import is_alive
from headway.wrapper import RUN_VARIABLE
from headway.wrapper.joining import Joiner
from headway.wrapper.plan import Plan, task_context_in

HEAD_START_S = 0.25
"""The longest that the command waits for the first look at its workspace."""
QUIET_WITHIN_S, QUIET_POLL_S = 10.0, 0.5

Placed = list[tuple[Check, CheckContext]]


class Surroundings:
    def __init__(self, plan: Plan, host: Host, hash_key: bytes, joiner: Joiner, cancelled: Flag) -> None:
        self._plan, self._host, self._hash_key, self._joiner, self._cancelled = plan, host, hash_key, joiner, cancelled
        self._starts: dict[Path, Future[Start | None]] = {}
        self._checks: Placed = []
        self._attempts = 0
        started, fingerprints = plan.started, host.fingerprints
        self._command = WrappedCommand(
            run=started.run,
            parent=os.environ.get(RUN_VARIABLE),
            process=Process(os.getpid(), seen_at=started.observed_at),
            workspace=workspace_name(plan.task_context.folder, fingerprints),
            promises=promised_paths(((check, context.folder) for check, context in plan.checks), fingerprints),
            began_at=started.observed_at,
        )

    def before_command(self) -> None:
        """Note the workspace and the checked files, and tell other runs on this host that this one is at work."""
        context, self._attempts = self._plan.task_context, self._attempts + 1
        if context.needs_workspace and context.folder and not self._starts:
            noted = self._starts[context.folder] = Future()
            Thread(target=lambda: noted.set_result(note_start(self._host, context)), daemon=True).start()
        checks = [(check, each) for check, each in self._plan.checks if each.guards or not is_manual(check)]
        # A task's checks share one context.
        contexts = {id(each): each for _, each in checks}
        contexts = {key: replace(each, before=files_before(each.checks, each)) for key, each in contexts.items()}
        self._checks = [(check, contexts[id(each)]) for check, each in checks]
        wait(self._starts.values(), HEAD_START_S)
        began_at = time.time() if self._attempts == 1 else self._command.began_at
        self._announce(began_at=began_at, ended_at=None, only_waited=False)

    def after_command(self, *, only_waited: bool) -> None:
        self._announce(ended_at=time.time(), only_waited=only_waited)

    def _announce(self, **changes: object) -> None:
        self._command = replace(self._command, **changes)
        self._host.commands.put(self._command.run, self._command)

    def checks(self, run: RunState, judge: Judge, argv: Sequence[str]) -> tuple[Placed, Inspection]:
        """Return the checks, placed where the run worked, and what they will know of it."""
        command, task_context = self._command, self._plan.task_context
        span = command.began_at, command.ended_at or time.time()
        party = replace(party_of(run, judge, span[1]), began_at=span[0], spans=(span,))
        moved_to = folder_of(run.key, judge.aliases, self._joiner.folders)
        is_elsewhere = moved_to and task_context.folder and top_of(Path(moved_to)) != top_of(task_context.folder)
        place = (moved_to and is_elsewhere and task_context_in(self._plan, moved_to)) or task_context
        others = [task_context.folder, *(self._worktrees_named_in(argv) if task_context.needs_workspace else ())]
        inspection = Inspection(
            self._host,
            party,
            self._neighbours,
            starts=self._starts,
            calls=calls_of(run),
            fallbacks=list(filter(None, others)),
            only_waited=command.only_waited,
            reuses_results=self._attempts == 1,
        )
        placed = []
        for check, context in self._checks:
            if context.task == task_context.task and place is not task_context:
                context = replace(context, folder=place.folder, no_folder_because=place.no_folder_because, before={})
            placed.append((check, replace(context, inspection=inspection, cancelled=self._cancelled, commands_ran=[])))
        return placed, inspection

    def _worktrees_named_in(self, argv: Sequence[str]) -> list[Path | None]:
        """Return the task's folder in each other worktree whose name is in the command line."""
        context, words = self._plan.task_context, set(re.split(r"[^\w.-]+", " ".join(argv)))
        trees = git.worktrees(top_of(context.folder), context) if context.folder else []
        places = (task_context_in(self._plan, str(tree)) for tree in trees if tree.name in words)
        return [place.folder for place in places if place]

    def wait_for_quiet(self, inspection: Inspection) -> bool:
        """Wait a little for the neighbours that were at work, and return whether they have stopped."""
        give_up_at = time.monotonic() + QUIET_WITHIN_S
        while inspection.awaited and time.monotonic() < give_up_at and not self._cancelled.wait(QUIET_POLL_S):
            neighbours = (each for hint in inspection.hints for each in self._neighbours(hint))
            if not any(each.is_active and each.id in inspection.awaited for each in neighbours):
                return True
        return False

    def _neighbours(self, hint: str, _workspace: str | None = None) -> list[Party]:
        own = self._command
        related = (own.run, own.parent)
        commands = [each for each in self._host.commands.all() if each.run not in related and each.parent != own.run]
        return [each.as_party() for each in commands] + self._agents(hint, time.time())

    def _agents(self, hint: str, now: Instant) -> list[Party]:
        """Return the runs in the runtimes' logs that have changed since the command began."""
        logs, found = Logs(Environment(key=self._hash_key, is_alive=is_alive), only_runtimes=True), Batch()
        for path in logs.log_paths(self._command.began_at):
            if path not in self._joiner.files and _may_mention(path, hint):
                logs.add(File(path, path.name))
        for batch in logs.read_to_end():
            found.extend(batch)
        for key in logs:
            found.extend(logs.settle(key, now))
        inner = {event.operation for event in self._joiner.events}
        return [
            party_of(run, judge, now, workspace=workspace_name(found.folders.get(run.key), self._host.fingerprints))
            for judge in judge_all([event for event in found.events if event.operation not in inner], now)
            for run in judge.runs.values()
            if not run.parent
        ]


def _may_mention(log: Path, name: str) -> bool:
    """Return whether a log may be about a file or folder. Searching it costs far less than parsing it."""
    word = max(re.findall(r"[\w.-]+", name, re.ASCII), key=len, default="")
    with suppress(OSError, ValueError), log.open("rb") as file:
        if log.suffix == ".jsonl":
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.find(word.encode()) >= 0
    return True
