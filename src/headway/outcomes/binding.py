"""Bind a run to its task. `check`, `serve`, `collect` and `headway run` all do so here.

The result is a contract: an event that states the task's limits and promises, dated at the run's start. Limits always
bind. Checks and probes are promised only while they can be run, because today's files say nothing of an old run.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from headway.client.git_project import git_project, work_tree
from headway.config import Task
from headway.config.values import version_of
from headway.engine.aliases import Aliases
from headway.engine.summary import merge_starts
from headway.model import events as ev
from headway.model.events import ContractBound, RunKey, Started
from headway.outcomes.context import CheckContext
from headway.outcomes.matching import allows_commands, folder_for, job_of, task_for

SOURCE = "headway/contract"
ANOTHER_WORKTREE = "the run is in another worktree than its task's `folder`; set `worktrees = true` in that task"

Folders = Mapping[RunKey, str]
"""Where each run works, under the name that its log gave it."""


def bind(started: Started, tasks: Sequence[Task], folder: str | None, *, can_check: bool) -> ContractBound | None:
    """Return the contract that a run with these labels still lacks, if any."""
    # A collector binds the runs of its own host.
    if started.host or not (task := task_for(tasks, replace(started, agent=started.agent or started.run), folder)):
        return None
    limits = replace(task, checks=(), progress=())
    if not ev.has_contract(started):
        return contract(task if can_check else limits, started)
    bound_to = (started.versions or {})[ev.CONTRACT]
    if can_check and task != limits and bound_to == limits.hash and started.source != ev.WRAPPER:
        # The run was first seen late, and has since come back to life.
        whole = contract(task, started)
        return replace(whole, versions={**versions_of(task), ev.COMPLETES: bound_to})
    return None


def bind_limits(events: Sequence[ev.Event], tasks: Sequence[Task], folders: Folders) -> list[ContractBound]:
    """Return the contracts for a whole body of evidence that is read after the fact."""
    if not tasks:
        return []
    ordered, aliases = sorted(events, key=attrgetter("observed_at")), Aliases()
    aliases.learn(ordered)
    starts: dict[RunKey, Started] = {}
    bound = set()
    for event in aliases.apply([event for event in ordered if isinstance(event, Started)]):
        key = event.operation, event.run
        if isinstance(event, ContractBound):
            bound.add(key)
        elif isinstance(event, Started):
            starts[key] = merge_starts(starts[key], event) if key in starts else event
    folders = {aliases.true_name(*key): folder for key, folder in folders.items()} | dict(folders)
    contracts = (bind(starts[key], tasks, folders.get(key), can_check=False) for key in starts if key not in bound)
    return list(filter(None, contracts))


def folder_of(key: RunKey, aliases: Aliases, folders: Folders) -> str | None:
    """Return the run's folder. A wrapped run has none of its own, but the runtime inside it has, under an alias."""
    names = product([key[0], *aliases.operations], [alias for _, alias in aliases.runs])
    return folders.get(key) or next(
        (folders[name] for name in names if name in folders and aliases.true_name(*name) == key), None
    )


def contract(task: Task, started: Started) -> ContractBound:
    """Return the task's terms as an event. It has the start's time, so that the whole run is judged by it."""
    return ContractBound(
        id=f"contract:{version_of(started.operation, started.run, task)}",
        run=started.run,
        operation=started.operation,
        source=SOURCE,
        observed_at=started.observed_at,
        depends_on=(started.id,),
        task=task.name,
        job=job_of(task) if task.schedule and not started.job else None,
        owner=task.owner,
        unattended=task.unattended or task.schedule is not None,
        window_s=task.window,
        window_steps=task.window_steps,
        infer_progress=task.infer_progress,
        spend_without_progress_usd=task.spend_without_progress_usd,
        spend_without_progress_tokens=task.spend_without_progress_tokens,
        checks=tuple(check.title for check in task.checks),
        metrics=tuple(probe.title for probe in task.progress),
        versions=versions_of(task),
    )


def versions_of(task: Task) -> dict[str, str]:
    """Return the hashes that a contract stores in place of the task's definitions."""
    versions = {ev.CONTRACT: task.hash, ev.FOLDER: version_of(task.folder)}
    if task.progress:
        versions["progress"] = version_of(*task.progress)
    return versions | {f"check:{check.title}": check.hash for check in task.checks}


def context_for(task: Task, started: Started, run_folder: str | None, *, promises: bool) -> CheckContext:
    """Return where and how the task's checks and probes run for this run."""
    folder = folder_for(task, run_folder)
    if folder and task.match.project and not (task.folder or promises):
        # It guards the whole project, of which a subfolder's tests say too little.
        folder = Path(work_tree(str(folder)) or folder)
    context = CheckContext(
        folder=folder,
        began_at=started.observed_at,
        allows_commands=allows_commands(task, started),
        names_folder=task.folder is not None,
        task=task.name,
        checks=task.checks,
        guards=not promises,
        is_unattended=started.unattended or task.unattended,
    )
    if started.worktree and task.folder and context.folder == Path(task.folder):
        # Green tests in the main checkout say nothing of the worktree in which the run made its changes.
        place = git_project(task.folder)
        if place.project == started.project and place.worktree != started.worktree:
            return replace(context, folder=None, no_folder_because=ANOTHER_WORKTREE)
    return context
