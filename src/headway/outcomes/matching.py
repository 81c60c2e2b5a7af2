"""Find the task that a run belongs to, and the folder in which that task's checks run."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

from msgspec.structs import asdict, replace

from headway.auth.guests import is_guest
from headway.client.git_project import work_tree
from headway.client.home import read_text
from headway.config.schema import Match, Task
from headway.model.events import Started
from headway.model.records import RunRecord
from headway.runtimes.registry import default_agents

Labels = Started | RunRecord
"""Either has the labels that a task can match."""


def task_for(tasks: Iterable[Task], run: Labels, folder: str | None) -> Task | None:
    """Return the task that the run names, else the first that matches it. A guard gives way to a promise."""
    matching = [task for task in tasks if matches(task, run, folder)]
    named = next((task for task in matching if is_named(task, run.task)), None)
    task = named or next(iter(matching), None)
    if task and len(matching) > 1 and not is_promise(task, run):
        # Otherwise a repository's tests would verify a run that lacks the outcome of its own task.
        task = next((each for each in matching if (each.checks or each.schedule) and is_promise(each, run)), task)
    # A subagent that did its own small part is not a false success for lacking the whole task's result.
    if task and not owes_the_outcome(task, run):
        return replace(task, checks=(), progress=(), schedule=None)
    return task


def owes_the_outcome(task: Task, run: Labels) -> bool:
    """Return whether the run does the whole task. A subagent does so only if the task singles it out."""
    return bool(not run.parent or task.match.agent or task.match.task)


def matches(task: Task, run: Labels, folder: str | None) -> bool:
    if is_guest(run.host):
        return False
    if is_named(task, run.task):
        return True
    if not all(_fits(_label(run, key), patterns) for key, patterns in asdict(task.match).items() if patterns):
        return False
    if matches_by_folder(task):
        return bool(task.folder and folder and (_folder_within(task.folder, folder) or _in_worktree(task, folder)))
    return task.match != Match()


def _label(run: Labels, key: str) -> str | None:
    """Return the label that a task matches. A wrapped run that is named after its task matches as its command."""
    label: str | None = getattr(run, key)
    return (run.command or label) if key == "agent" and isinstance(run, RunRecord) else label


def is_named(task: Task, name: str | None) -> bool:
    return name is not None and normalize("NFC", name) == normalize("NFC", task.name)


def matches_by_folder(task: Task) -> bool:
    return task.folder is not None and ("*" in task.folder or task.worktrees or task.match == Match())


def _fits(label: str | None, patterns: Iterable[str]) -> bool:
    return label is not None and any(like(label, pattern) for pattern in patterns)


def like(text: str, pattern: str) -> bool:
    """Match a pattern in which only `*` is special, since real names hold brackets."""
    text, pattern = normalize("NFC", text), normalize("NFC", pattern)
    first, *middle = map(re.escape, pattern.split("*"))
    # Atomic groups rule out backtracking, so that no name can make this slow.
    rest = "".join(f"(?>.*?{part})" for part in middle[:-1]) + "".join(f".*{part}" for part in middle[-1:])
    return re.fullmatch(first + rest, text, re.DOTALL) is not None


def _folder_within(pattern: str, folder: str) -> Path | None:
    """Return the folder, or the parent of it, that fits the pattern. Links and `..` cannot lead outside."""
    if not os.path.isabs(folder) or "\0" in folder:
        return None
    parts = Path(pattern).parts
    fixed = next((index for index, part in enumerate(parts) if "*" in part), len(parts))
    wanted = (*Path(os.path.realpath(Path(*parts[:fixed]))).parts, *parts[fixed:])
    found = Path(os.path.realpath(folder)).parts[: len(wanted)]
    return Path(*found) if len(found) == len(wanted) and all(map(like, found, wanted)) else None


def folder_for(task: Task, run_folder: str | None) -> Path | None:
    """Return the folder in which the task's checks and probes run, if it is known."""
    if task.folder and "*" not in task.folder:
        return (run_folder and _in_worktree(task, run_folder)) or Path(task.folder)
    if not run_folder or not os.path.isabs(run_folder):
        return None
    return _folder_within(task.folder, run_folder) if task.folder else Path(run_folder)


def _in_worktree(task: Task, run_folder: str) -> Path | None:
    """Return the task's folder as it is in the run's worktree, if the task covers that worktree."""
    if not task.folder or "*" in task.folder or not os.path.isabs(run_folder) or "\0" in run_folder:
        return None
    named, own = work_tree(task.folder), work_tree(run_folder)
    if not (named and own and (task.worktrees or _folder_within(task.folder, run_folder))):
        return None
    is_other_tree = os.path.realpath(named) != os.path.realpath(own) and _repository(named) == _repository(own)
    folder = os.path.normpath(os.path.join(own, os.path.relpath(task.folder, named)))
    return Path(folder) if is_other_tree else None


def _repository(top: str) -> str:
    """Return the git folder that a work tree shares with others. Any folder can name one, so git's link back counts."""
    git = os.path.join(top, ".git")
    if os.path.isfile(git):
        own = os.path.join(top, (read_text(git) or "").removeprefix("gitdir: "))
        back, common = (read_text(os.path.join(own, name)) for name in ("gitdir", "commondir"))
        if back and common and os.path.realpath(os.path.join(own, back)) == os.path.realpath(git):
            git = os.path.join(own, common) if os.path.normpath(common) == "../.." else git
    return os.path.realpath(git)


def is_promise(task: Task, run: Labels) -> bool:
    """Return whether the task singles the run out, by the run's own labels. Otherwise it only guards a place."""
    names_agent = bool(task.match.agent) and (_label(run, "agent") or run.run) not in default_agents()
    return bool(is_named(task, run.task) or task.schedule or task.match.job or task.match.task or names_agent)


def allows_commands(task: Task, run: Labels) -> bool:
    """Return whether the operator chose the folder. A command runs code from it, so an agent's word is not enough."""
    return bool(task.folder) or _fits(run.project, task.match.project)


def job_of(task: Task) -> str:
    """Return the job that a scheduled task's runs and missed slots share, so that the next success resolves them."""
    return sole_name(task.match.job) or task.name


def sole_name(patterns: Sequence[str]) -> str | None:
    """Return the one name that the patterns match, if they match only one."""
    return patterns[0] if len(patterns) == 1 and "*" not in patterns[0] else None
