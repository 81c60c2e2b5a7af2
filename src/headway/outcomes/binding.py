"""Give each run the contract that was in force when it started, and find that contract again later."""

from itertools import product
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from headway.config import Task
from headway.engine.run import RunState
from headway.model.events import (
    CONTRACT,
    FOLDER,
    ClaimedDone,
    ContractBound,
    Instant,
    SlotMissed,
    Started,
    WaitEnded,
    has_contract,
)
from headway.outcomes.context import NO_FOLDER, CheckContext
from headway.outcomes.matching import (
    ANOTHER_WORKTREE,
    allows_commands,
    contract,
    folder_for,
    is_in_another_worktree,
    matches_by_folder,
    task_for,
    versions_of,
)
from headway.runtimes.claude_code.hook import reporter
from headway.server.config_history import ConfigHistory
from headway.server.evaluator import Evaluator
from headway.storage import event_log

FRESH_S = 600.0
"""Past this, today's files say too little about what a run left behind."""
FOLDER_KNOWN_WITHIN_S = 5.0

Folders = dict[tuple[str, str], str]


class Binding(Struct, frozen=True):
    task: Task
    """With only those of the run's checks and probes whose definitions are still known."""
    folder: Path | None
    allows_commands: bool
    no_folder_because: str
    is_ours: bool
    """If not, a wrapper applied the task, and runs its checks and probes itself."""
    contracts: tuple[str, ...]
    """The ids of its `contract_bound` events, which stay the same if the run is renamed."""

    def site(self, began_at: Instant) -> CheckContext:
        return CheckContext(
            folder=self.folder,
            began_at=began_at,
            allows_commands=self.allows_commands,
            no_folder_because=self.no_folder_because,
        )


class Binder:
    def __init__(self, desk: Evaluator, editions: ConfigHistory, folders: Folders) -> None:
        self.undecided: set[str] = set()
        """Operations to judge afresh soon, whether or not more evidence comes."""
        self._desk, self._editions, self._folders = desk, editions, folders
        self._unmatched: WeakKeyDictionary[RunState, tuple[Started, str | None]] = WeakKeyDictionary()
        self._found: WeakKeyDictionary[RunState, tuple[Started, str | None, Binding | None]] = WeakKeyDictionary()

    def bind(self, run: RunState, now: Instant) -> ContractBound | None:
        summary, started = run.summary, run.summary.started
        tasks = self._editions.as_of(summary.began_at).tasks
        if not (tasks and started) or started.host or has_contract(started) or isinstance(summary.ending, SlotMissed):
            return None
        folder = self._folder_of(run)
        if self._unmatched.get(run) == (started, folder) or not _is_current(run, now):
            return None
        # A hook may say that a run has started just before its transcript says where.
        is_early = folder is None and started.source == reporter.SOURCE
        if is_early and now < summary.began_at + FOLDER_KNOWN_WITHIN_S and any(map(matches_by_folder, tasks)):
            self.undecided.add(run.operation)
            return None
        if not (task := task_for(tasks, replace(started, agent=run.agent), folder)):
            self._unmatched[run] = started, folder
            return None
        if summary.proof:
            # It passed its own checks before its contract could add to them. Only judging afresh undoes that.
            self.undecided.add(run.operation)
        return contract(task, started)

    def _folder_of(self, run: RunState) -> str | None:
        """A wrapper's events name no folder, but the log of a runtime inside it does, under that runtime's names."""
        started = run.summary.started
        if run.key not in self._folders and run.summary.is_wrapped and started and started.runtime:
            with self._desk.database.transaction() as connection:
                [case] = self._desk.cases.open(connection, event_log.named(connection, [run.operation]))
            aliases = case.judge.aliases
            for key in product(aliases.operations, [alias for _, alias in aliases.runs]):
                if key in self._folders and aliases.true_name(*key) == run.key:
                    return self._folders.setdefault(run.key, self._folders[key])
        return self._folders.get(run.key)

    def binding(self, run: RunState) -> Binding | None:
        started = run.summary.started
        if not (started and has_contract(started)) or started.host:
            return None
        known, folder = self._found.get(run), self._folder_of(run)
        if known is None or known[0] is not started or known[1] != folder:
            known = self._found[run] = started, folder, self._look_up(run, started, folder)
        return known[2]

    def _look_up(self, run: RunState, started: Started, run_folder: str | None) -> Binding | None:
        if not (task := self._task_of(started)):
            return None
        origin, *others = (entry.event for entry in run.entries if has_contract(entry.event))
        folder, because = folder_for(task, run_folder), NO_FOLDER
        if is_in_another_worktree(task, started):
            folder, because = None, ANOTHER_WORKTREE
        ids = tuple(event.id for event in (origin, *others) if isinstance(event, ContractBound))
        return Binding(task, folder, allows_commands(task, started), because, origin.id in ids, ids)

    def _task_of(self, started: Started) -> Task | None:
        """Commands are never stored. So after an edit and a restart, only the unedited definitions can be run."""
        stated = started.versions or {}
        if task := self._editions.task(stated[CONTRACT]):
            return task
        task = next((task for task in self._editions.latest.tasks if task.name == started.task), None)
        if task is None or (current := versions_of(task))[FOLDER] != stated[FOLDER]:
            return None
        return replace(
            task,
            checks=tuple(check for check in task.checks if stated.get(f"check:{check.title}") == check.hash),
            progress=task.progress if current.get("progress") == stated.get("progress") else (),
        )


def _is_current(run: RunState, now: Instant) -> bool:
    summary = run.summary
    if summary.claim:
        return now - ready_at(run, summary.claim) < FRESH_S
    return now - (summary.ending.observed_at if summary.ending else summary.evidence_at) < FRESH_S


def ready_at(run: RunState, claim: ClaimedDone) -> Instant:
    """When the claim stood with no wait open, or will."""
    summary = run.summary
    times = [claim.observed_at, *(w.since + summary.window_s for w in summary.waits.values() if w.event.lapses)]
    for entry in reversed(run.entries):
        if entry.event.id == claim.id:
            break
        if isinstance(entry.event, WaitEnded):
            times.append(entry.event.observed_at)
    return max(times)
