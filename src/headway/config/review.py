"""Review a configuration before it is used: warn about its tasks, and compare its verdicts with another's."""

import os
import re
import shutil
from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headway.config.checks import Check, Probe, runs_a_command
from headway.config.schema import VARIABLE, Match, Task
from headway.model.records import Change, Problem, Report, RunRecord
from headway.model.verdicts import TROUBLED, Finding, Reason, State

_SHELL_WORDS = {".", "case", "cd", "command", "eval", "exec", "exit", "export", "for", "if", "read", "set", "source"}
_SHELL_WORDS |= {"time", "trap", "type", "ulimit", "umask", "unset", "until", "while"}


def task_warnings(task: Task) -> Iterator[str]:
    """Yield a warning for each thing in a valid task that will probably not work as intended."""
    definitions = (*task.checks, *task.progress)
    if task.match == Match() and not task.folder:
        yield "it has no `match` or `folder`, so it applies only to runs that name it, as `headway run --task` does"
    elif not (task.folder or task.match.project) and any(map(runs_a_command, definitions)):
        yield "a server will not run its commands until it has a `folder`, or a `project` in its `match`"
    if task.folder and "*" not in task.folder and not os.path.isdir(task.folder):
        yield f"its folder {task.folder} does not exist"
    for definition in definitions:
        if program := _missing_program(definition, task):
            yield f"{definition.title} runs {program}, which does not exist here"
        addresses = msgspec.json.encode([getattr(definition, key, "") for key in ("url", "lists", "headers")])
        for name in dict.fromkeys(VARIABLE.findall(addresses.decode())):
            if not os.environ.get(name):
                yield f"{definition.title} needs the environment variable {name}, which is not set here"


def _missing_program(definition: Check | Probe, task: Task) -> str | None:
    """Return the program that a command starts with, if it is plain that there is no such program."""
    line, argv = getattr(definition, "shell", None), getattr(definition, "argv", ())
    word = re.match(r"\s*([\w~./+-]+)(?:\s|$)", line or "")
    program = argv[0] if argv else word[1] if word and word[1] not in _SHELL_WORDS else None
    if program is None:
        return None
    path = os.path.expanduser(program)
    if "/" in path and not os.path.isabs(path):
        if not task.folder or "*" in task.folder:
            return None
        path = os.path.join(task.folder, path)
    return None if shutil.which(path) else program


class Side(Struct, frozen=True):
    """A run's verdict under one of the two configurations."""

    state: State
    reason: Reason
    attention: bool
    findings: list[Finding]
    task: str | None
    alarms: list[Change]
    """The first time of each troubled verdict. A run that ended well may have been called stuck on the way."""


class Difference(Struct, frozen=True):
    run: str
    operation: str
    agent: str
    old: Side
    new: Side


class Comparison(Struct, frozen=True):
    now: datetime
    compared: int
    changes: list[Difference]
    problems: list[Problem]


def compare(old: Report, new: Report) -> Comparison:
    """Return the runs whose verdicts differ between two reports on the same events. A change of task alone is none."""
    before = {run.key: _side(run) for run in old.runs}
    both = [Difference(r.run, r.operation, r.agent, before[r.key], _side(r)) for r in new.runs if r.key in before]
    changes = [each for each in both if replace(each.old, task=each.new.task) != each.new]
    return Comparison(new.now, len(both), changes, new.problems)


def _side(run: RunRecord) -> Side:
    alarms: dict[Reason, Change] = {}
    for change in run.history:
        if change.state in TROUBLED:
            alarms.setdefault(change.reason, change)
    return Side(run.state, run.reason, run.attention, run.findings, run.task, list(alarms.values()))
