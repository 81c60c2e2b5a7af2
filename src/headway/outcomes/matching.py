"""Which task a run belongs to, what that task promises for it, and in which folder."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol
from unicodedata import normalize

from msgspec.structs import asdict, replace

from headway.client.git_project import git_project
from headway.config.schema import Match, Task
from headway.config.values import version_of
from headway.model.events import CONTRACT, FOLDER, ContractBound, Event, Started

SOURCE = "headway/contract"
ANOTHER_WORKTREE = "the run is in another worktree than its task's `folder`; make that a pattern with `*`"


class Labels(Protocol):
    """What a run's start and its record have in common."""

    @property
    def agent(self) -> str | None: ...
    @property
    def runtime(self) -> str | None: ...
    @property
    def project(self) -> str | None: ...
    @property
    def job(self) -> str | None: ...
    @property
    def task(self) -> str | None: ...
    @property
    def parent(self) -> str | None: ...


def task_for(tasks: Iterable[Task], run: Labels, folder: str | None) -> Task | None:
    """The task that the run names, else the first that matches it."""
    matching = [task for task in tasks if matches(task, run, folder)]
    named = next((task for task in matching if is_named(task, run.task)), None)
    task = named or next(iter(matching), None)
    # A helper that did its own small part is not a false success for lacking the whole task's result.
    if task and run.parent and not (task.match.agent or task.match.task):
        return replace(task, checks=(), progress=(), schedule=None)
    return task


def matches(task: Task, run: Labels, folder: str | None) -> bool:
    if is_named(task, run.task):
        return True
    if not all(_fits(getattr(run, key), patterns) for key, patterns in asdict(task.match).items() if patterns):
        return False
    if matches_by_folder(task):
        return bool(task.folder and folder and _folder_within(task.folder, folder))
    return task.match != Match()


def is_named(task: Task, name: str | None) -> bool:
    return name is not None and normalize("NFC", name) == normalize("NFC", task.name)


def matches_by_folder(task: Task) -> bool:
    return task.folder is not None and ("*" in task.folder or task.match == Match())


def _fits(label: str | None, patterns: Iterable[str]) -> bool:
    return label is not None and any(_like(label, pattern) for pattern in patterns)


def _like(text: str, pattern: str) -> bool:
    """Only `*` is special: a name is free to hold brackets."""
    text, pattern = normalize("NFC", text), normalize("NFC", pattern)
    first, *middle = map(re.escape, pattern.split("*"))
    # Each part but the last takes its earliest place and keeps it, so that no name can make this slow.
    rest = "".join(f"(?>.*?{part})" for part in middle[:-1]) + "".join(f".*{part}" for part in middle[-1:])
    return re.fullmatch(first + rest, text, re.DOTALL) is not None


def _folder_within(pattern: str, folder: str) -> Path | None:
    """The folder or the parent of it that fits. Links and `..` are resolved first, so neither leads outside."""
    if not os.path.isabs(folder) or "\0" in folder:
        return None
    parts = Path(pattern).parts
    fixed = next((index for index, part in enumerate(parts) if "*" in part), len(parts))
    wanted = (*Path(os.path.realpath(Path(*parts[:fixed]))).parts, *parts[fixed:])
    found = Path(os.path.realpath(folder)).parts[: len(wanted)]
    return Path(*found) if len(found) == len(wanted) and all(map(_like, found, wanted)) else None


def folder_for(task: Task, run_folder: str | None) -> Path | None:
    """Where the task's checks and probes look."""
    if task.folder and "*" not in task.folder:
        return Path(task.folder)
    if not run_folder or not os.path.isabs(run_folder):
        return None
    return _folder_within(task.folder, run_folder) if task.folder else Path(run_folder)


def is_in_another_worktree(task: Task, started: Started) -> bool:
    """Green tests in the main checkout say nothing of the worktree in which a run made its changes."""
    if not (started.worktree and task.folder) or "*" in task.folder:
        return False
    place = git_project(task.folder)
    return place.project == started.project and place.worktree != started.worktree


def allows_commands(task: Task, run: Labels) -> bool:
    """A command runs code from its folder, so an agent's word alone must not choose that folder."""
    return bool(task.folder) or _fits(run.project, task.match.project)


def job_of(task: Task) -> str:
    """What a scheduled task's runs and missed slots share, so that the next success mends them."""
    return sole_name(task.match.job) or task.name


def sole_name(patterns: Sequence[str]) -> str | None:
    return patterns[0] if len(patterns) == 1 and "*" not in patterns[0] else None


def versions_of(task: Task) -> dict[str, str]:
    versions = {CONTRACT: task.hash, FOLDER: version_of(task.folder)}
    if task.progress:
        versions["progress"] = version_of(*task.progress)
    return versions | {f"check:{check.title}": check.hash for check in task.checks}


def contract(task: Task, started: Started) -> ContractBound:
    """Dated as the start that it amends, so that the whole run is judged by it."""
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


def with_limits(
    events: Sequence[Event], tasks: Sequence[Task], folders: Mapping[tuple[str, str], str]
) -> Sequence[Event]:
    """For reading logs afterwards. No check or probe is promised: today's files say nothing of an earlier run."""
    if not tasks:
        return events
    bound: dict[tuple[str, str], ContractBound] = {}
    for event in events:
        if type(event) is not Started or (key := (event.operation, event.run)) in bound:
            continue
        if task := task_for(tasks, event, folders.get(key)):
            bound[key] = contract(replace(task, checks=(), progress=()), event)
    return [*events, *bound.values()]
