"""Bind the server's runs to the tasks that were in force when they started, and find those tasks again later."""

from threading import Event as Flag
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from headway.config import Task
from headway.engine.aliases import Aliases
from headway.engine.run import RunState
from headway.model import events as ev
from headway.model.events import Instant, RunKey, Started
from headway.outcomes.binding import Folders, bind, context_for, folder_of, versions_of
from headway.outcomes.context import CheckContext
from headway.outcomes.matching import is_promise, matches_by_folder
from headway.server.config_history import ConfigHistory

FRESH_S = 600.0
"""After this long, today's files say too little about what a run left behind."""
FOLDER_KNOWN_WITHIN_S = 5.0


class Binding(Struct, frozen=True):
    task: Task
    """With only those of the run's checks and probes whose definitions are still known."""
    context: CheckContext
    is_wrappers: bool
    """`headway run` applied the task, and runs its checks and probes itself."""
    contract_ids: tuple[str, ...]
    """The ids of the run's `contract_bound` events, which stay the same if the run is renamed."""

    def new_context(self, began_at: Instant, like: CheckContext | None = None) -> CheckContext:
        """Return a context that can be cancelled on its own."""
        return replace(like or self.context, began_at=began_at, cancelled=Flag(), commands_ran=[])


class Binder:
    def __init__(self, configs: ConfigHistory, folders: Folders) -> None:
        self._configs, self._folders = configs, folders
        self._awaiting_folder: dict[RunKey, Instant] = {}
        self._tried: WeakKeyDictionary[RunState, tuple[Started, str | None, bool]] = WeakKeyDictionary()
        self._bindings: WeakKeyDictionary[RunState, tuple[Started, str | None, Binding | None]] = WeakKeyDictionary()

    def bind(self, run: RunState, aliases: Aliases, now: Instant) -> ev.ContractBound | None:
        """Return the contract that the run still lacks, if any."""
        started, began_at = run.summary.started, run.summary.began_at
        if not (started and (tasks := self._configs.as_of(began_at).tasks)):
            return None
        folder, can_check = self._folder_of(run, aliases), is_fresh(run, now)
        if self._tried.get(run) == (started, folder, can_check):
            return None
        # A hook may say that a run has started just before its log says where.
        may_learn_folder = folder is None and ev.is_hook(started.source) and any(map(matches_by_folder, tasks))
        if may_learn_folder and now < began_at + FOLDER_KNOWN_WITHIN_S:
            self._awaiting_folder[run.key] = began_at + FOLDER_KNOWN_WITHIN_S
            return None
        self._awaiting_folder.pop(run.key, None)
        self._tried[run] = started, folder, can_check
        return bind(started, tasks, folder, can_check=can_check)

    def take_overdue(self, now: Instant) -> set[str]:
        """Return the operations with a run that has waited long enough for its folder, and stop waiting."""
        overdue = {operation for (operation, _), at in self._awaiting_folder.items() if at <= now}
        self._awaiting_folder = {key: at for key, at in self._awaiting_folder.items() if at > now}
        return overdue

    def binding(self, run: RunState, aliases: Aliases) -> Binding | None:
        """Return the definitions behind the run's contract, if it has one that this server can act on."""
        started = run.summary.started
        if not (started and ev.has_contract(started)) or started.host:
            return None
        known, folder = self._bindings.get(run), self._folder_of(run, aliases)
        if known is None or known[0] is not started or known[1] != folder:
            known = self._bindings[run] = started, folder, self._look_up(run, started, folder)
        return known[2]

    def _folder_of(self, run: RunState, aliases: Aliases) -> str | None:
        return folder_of(run.key, aliases, self._folders) if run.summary.is_wrapped else self._folders.get(run.key)

    def _look_up(self, run: RunState, started: Started, folder: str | None) -> Binding | None:
        if not (task := self._task_of(started)):
            return None
        events = [entry.event for entry in run.entries if ev.has_contract(entry.event)]
        ids = tuple(event.id for event in events if isinstance(event, ev.ContractBound))
        # A contract names its task, so only the run's own starts can tell whether it carried that name.
        own_task = next((e.task for each in run.entries if type(e := each.event) is Started and e.task), None)
        context = context_for(task, started, folder, promises=is_promise(task, replace(started, task=own_task)))
        return Binding(task, context, events[0].id not in ids, ids)

    def _task_of(self, started: Started) -> Task | None:
        """Return the contract's task. Definitions are never stored, so a restart loses those that were edited."""
        stated = started.versions or {}
        if task := self._configs.task(stated[ev.CONTRACT]):
            return task
        task = next((task for task in self._configs.latest.tasks if task.name == started.task), None)
        if task is None or (current := versions_of(task))[ev.FOLDER] != stated[ev.FOLDER]:
            return None
        return replace(
            task,
            checks=tuple(check for check in task.checks if stated.get(f"check:{check.title}") == check.hash),
            progress=task.progress if current.get("progress") == stated.get("progress") else (),
        )


def is_fresh(run: RunState, now: Instant) -> bool:
    summary = run.summary
    if isinstance(summary.ending, ev.SlotMissed):
        return False
    if summary.claim:
        return now - checkable_since(run, summary.claim) < FRESH_S
    return now - (summary.ending.observed_at if summary.ending else summary.evidence_at) < FRESH_S


def checkable_since(run: RunState, claim: ev.ClaimedDone) -> Instant:
    """Return when the claim first stood with no wait open, or will."""
    summary = run.summary
    times = [claim.observed_at, *(w.since + summary.window_s for w in summary.waits.values() if w.event.lapses)]
    for entry in reversed(run.entries):
        if entry.event.id == claim.id:
            break
        if isinstance(entry.event, ev.WaitEnded):
            times.append(entry.event.observed_at)
    return max(times)
