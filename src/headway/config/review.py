"""What is valid in a task, and yet will not do what its author hopes."""

import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec
from msgspec import Struct

from headway.config.checks import runs_a_command
from headway.config.schema import Match, Task
from headway.model.records import Change, Problem, Report, RunRecord
from headway.model.verdicts import TROUBLED, Finding, State


def cautions(task: Task) -> Iterator[str]:
    definitions = (*task.checks, *task.progress)
    if task.match == Match() and not task.folder:
        yield "it has no `match` or `folder`, so it applies only to runs that name it, as `headway run --task` does"
    elif not (task.folder or task.match.project) and any(map(runs_a_command, definitions)):
        yield "a server will not run its commands until it has a `folder`, or a `project` in its `match`"
    if task.folder and "*" not in task.folder and not os.path.isdir(task.folder):
        yield f"its folder {task.folder} does not exist"
    for definition in definitions:
        addresses = msgspec.json.encode([getattr(definition, key, "") for key in ("url", "lists", "headers")])
        for name in dict.fromkeys(re.findall(r"\$\{(\w+)\}", addresses.decode())):
            if not os.environ.get(name):
                yield f"{definition.title} needs the environment variable {name}, which is not set here"


class Side(Struct, frozen=True):
    state: State
    reason: str
    attention: bool
    findings: list[Finding]
    task: str | None
    alarms: list[Change]
    """The first time of each troubled verdict. A run that ended well may have been called stuck on the way."""

    def reads_as(self, other: "Side") -> bool:
        one, two = ((side.reason, side.attention, side.findings, side.alarms) for side in (self, other))
        return one == two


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
    before = {(run.operation, run.run): _side(run) for run in old.runs}
    pairs = [(run, before[key]) for run in new.runs if (key := (run.operation, run.run)) in before]
    differences = (Difference(run.run, run.operation, run.agent, side, _side(run)) for run, side in pairs)
    return Comparison(
        new.now, len(pairs), [each for each in differences if not each.old.reads_as(each.new)], new.problems
    )


def _side(run: RunRecord) -> Side:
    return Side(run.state, run.reason, run.attention, run.findings, run.task, _alarms(run.history))


def _alarms(history: Iterable[Change]) -> list[Change]:
    first: dict[str, Change] = {}
    for change in history:
        if change.state in TROUBLED:
            first.setdefault(change.reason, change)
    return list(first.values())
