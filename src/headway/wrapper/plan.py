"""Work out what a wrapped command promises, from its task and the --expect options."""

import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path, PurePath

from msgspec import Struct
from msgspec.structs import asdict, replace

from headway.client.git_project import git_project
from headway.config import Config, Task
from headway.config.checks import Check, CommandCheck, FileCheck, HttpCheck
from headway.config.schema import MAX_DEFINITIONS
from headway.config.values import BadValue, nearest
from headway.engine.summary import with_contract
from headway.model.events import COMMAND, WRAPPER, Instant, Started
from headway.model.parsing import label, quoted
from headway.outcomes.binding import ANOTHER_WORKTREE, context_for, contract
from headway.outcomes.context import CheckContext
from headway.outcomes.matching import is_named, is_promise, job_of, task_for

HEARTBEAT_S = 15.0


class Expectations(Struct, frozen=True):
    files: Sequence[str] = ()
    commands: Sequence[str] = ()
    urls: Sequence[str] = ()


class Plan(Struct, frozen=True):
    started: Started
    task: Task | None
    task_context: CheckContext
    checks: list[tuple[Check, CheckContext]]
    """The task's checks, and then those of the command line."""
    expected: dict[str, Check]
    """The latter, by how the person typed each. Only their own terminal is shown that."""


def plan(
    config: Config,
    *,
    command: str,
    task_name: str | None,
    agent: str | None,
    expectations: Expectations,
    window_s: float | None,
    unattended: bool,
    now: Instant,
) -> Plan:
    """Return the run's start and checks. Raise ValueError if the command could only be checked wrongly."""
    folder, run = Path.cwd(), os.urandom(8).hex()
    place = git_project(str(folder))
    name = _name(agent or PurePath(command).name) or "command"
    started = Started(
        id=f"{run}:started",
        run=run,
        operation=run,
        source=WRAPPER,
        observed_at=now,
        event_at=now,
        agent=name,
        heartbeat_s=HEARTBEAT_S,
        unattended=unattended,
        project=_name(place.project),
        worktree=_name(place.worktree),
        task=_name(task_name),
        versions={"adapter": "run/1"} | ({} if agent else {COMMAND: name}),
    )
    task = task_for(config.tasks, started, str(folder))
    if task_name is not None and not (task and is_named(task, started.task)):
        _allow_as_a_label(task_name, config, expectations)
    context = here = CheckContext(folder=folder, began_at=now)
    if task:
        # Whoever types the command has chosen its folder, so the task's commands may run there.
        context = replace(
            context_for(task, started, str(folder), promises=is_promise(task, started)), allows_commands=True
        )
        if context.no_folder_because == ANOTHER_WORKTREE:
            raise ValueError(ANOTHER_WORKTREE)
        if context.folder is None:
            raise ValueError(f"this folder does not fit the `folder` of the task {quoted(task.name)}")
        started = with_contract(started, contract(task, started))
    job = job_of(task) if task else started.task
    # A guard meets every command in its repository, and one's success must not clear another's failure.
    started = replace(started, job=_name(f"{job}: {name}") if context.guards else job)
    expected = dict(_expected(expectations, set(started.checks)))
    if len(started.checks) + len(expected) > MAX_DEFINITIONS:
        raise ValueError(f"a run may have {MAX_DEFINITIONS} checks at most")
    started = replace(
        started,
        window_s=window_s or started.window_s,
        checks=(*started.checks, *(check.title for check in expected.values())),
        versions=(started.versions or {}) | {f"check:{check.title}": check.hash for check in expected.values()},
    )
    checks = [(check, context) for check in task.checks] if task else []
    return Plan(
        started,
        task,
        context,
        checks + [(check, replace(here, checks=(check,))) for check in expected.values()],
        expected,
    )


def task_context_in(planned: Plan, folder: str) -> CheckContext | None:
    """Return where the task's checks run for work in another worktree. Another repository is not its concern."""
    place, task = git_project(folder), planned.task
    moved = replace(planned.started, project=_name(place.project), worktree=_name(place.worktree))
    if task is None or moved.project != planned.started.project:
        return None
    return context_for(task, moved, folder, promises=not planned.task_context.guards)


def _name(text: str | None) -> str | None:
    """Return the text as a label. A file's name need not be valid Unicode, and a label must be."""
    return label(text and text.encode(errors="replace").decode().strip())


def _allow_as_a_label(name: str, config: Config, expectations: Expectations) -> None:
    """Refuse an unknown task name unless it is plainly a mere label: a typo must not drop the task's checks."""
    if close := nearest(name, [task.name for task in config.tasks]):
        raise ValueError(f"there is no task {quoted(name)}; did you mean {close!r}?")
    if not any(asdict(expectations).values()):
        raise ValueError(
            f"there is no task {quoted(name)}. Define it in headway.toml (see `headway init` and --config),"
            " or say what to check with --expect-file, --expect-command or --expect-url"
        )


def _expected(expectations: Expectations, taken: set[str]) -> Iterator[tuple[str, Check]]:
    def unused(name: str) -> str:
        names = (name if number == 1 else f"{name} {number}" for number in count(1))
        taken.add(free := next(each for each in names if each not in taken))
        return free

    for flag, values in zip(("file", "command", "url"), asdict(expectations).values(), strict=True):
        for value in dict.fromkeys(values):
            if not value.strip():
                raise ValueError(f"--expect-{flag} is empty; is a shell variable unset?")
            if value.encode(errors="replace").decode() != value:
                raise ValueError(f"--expect-{flag} is not UTF-8 text")
            try:
                check = _check(flag, value)
            except BadValue as error:
                raise ValueError(f"--expect-{flag} {quoted(value)}: {error}") from None
            yield f"--expect-{flag} {value}", replace(check, name=unused(check.title))


def _check(flag: str, value: str) -> Check:
    """Return an option's check. Its name becomes evidence, so it holds no folder, command line or address."""
    if flag == "file":
        return FileCheck(name=PurePath(value).name.strip()[:150] or None, path=value)
    return CommandCheck(shell=value) if flag == "command" else HttpCheck(name="url", url=value.strip())
