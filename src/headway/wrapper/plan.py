"""What a wrapped command promises: its task's terms, and the expectations on the command line."""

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
from headway.model.events import WRAPPER, Event, Instant, Started
from headway.model.parsing import label, quoted
from headway.outcomes.matching import (
    ANOTHER_WORKTREE,
    contract,
    folder_for,
    is_in_another_worktree,
    is_named,
    job_of,
    task_for,
)

HEARTBEAT_S = 15.0


class Expectations(Struct, frozen=True):
    files: Sequence[str] = ()
    commands: Sequence[str] = ()
    urls: Sequence[str] = ()


class Plan(Struct, frozen=True):
    started: Started
    task: Task | None
    task_folder: Path | None
    expected: dict[str, Check]
    """By how the person spelt each, which only their own terminal is shown."""
    folder: Path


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
    """Raise ValueError before the command starts, if it could only be checked wrongly."""
    folder, run = Path.cwd(), os.urandom(8).hex()
    place = git_project(str(folder))
    started = Started(
        id=f"{run}:started",
        run=run,
        operation=run,
        source=WRAPPER,
        observed_at=now,
        event_at=now,
        agent=_name(agent or PurePath(command).name) or "command",
        heartbeat_s=HEARTBEAT_S,
        unattended=unattended,
        project=_name(place.project),
        worktree=_name(place.worktree),
        task=_name(task_name),
        versions={"adapter": "run/1"},
    )
    task = task_for(config.tasks, started, str(folder))
    if task_name is not None and not (task and is_named(task, started.task)):
        _allow_as_a_label(task_name, config, expectations)
    task_folder = folder_for(task, str(folder)) if task else None
    if task and task_folder is None:
        raise ValueError(f"this folder does not fit the `folder` of the task {quoted(task.name)}")
    if task and is_in_another_worktree(task, started):
        raise ValueError(ANOTHER_WORKTREE)
    started = _under(task, started) if task else replace(started, job=started.task)
    expected = dict(_expected(expectations, set(started.checks)))
    if len(started.checks) + len(expected) > MAX_DEFINITIONS:
        raise ValueError(f"a run may have {MAX_DEFINITIONS} checks at most")
    started = replace(
        started,
        window_s=window_s or started.window_s,
        checks=(*started.checks, *(check.title for check in expected.values())),
        versions=(started.versions or {}) | {f"check:{check.title}": check.hash for check in expected.values()},
    )
    return Plan(started, task, task_folder, expected, folder)


def _name(text: str | None) -> str | None:
    """A file's name need not be valid text, and an event's must be."""
    return label(text and text.encode(errors="replace").decode().strip())


def _allow_as_a_label(name: str, config: Config, expectations: Expectations) -> None:
    """A slip in the name must not quietly drop the task's checks."""
    if close := nearest(name, [task.name for task in config.tasks]):
        raise ValueError(f"there is no task {quoted(name)}; did you mean {close!r}?")
    if not any(asdict(expectations).values()):
        raise ValueError(
            f"there is no task {quoted(name)}. Define it in headway.toml (see `headway init` and --config),"
            " or say what to check with --expect-file, --expect-command or --expect-url"
        )


def _under(task: Task, started: Started) -> Started:
    terms = contract(task, started)
    stated = {name: value for name, value in asdict(terms).items() if value and name not in Event.__struct_fields__}
    stated |= {"job": job_of(task), "versions": (started.versions or {}) | (terms.versions or {})}
    return replace(started, **stated)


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
    """A check's name is evidence, so it holds no folder, command line or address."""
    if flag == "file":
        return FileCheck(name=PurePath(value).name.strip()[:150] or None, path=value)
    return CommandCheck(shell=value) if flag == "command" else HttpCheck(name="url", url=value.strip())
