"""Which verdicts differ when the same runs are judged under two configurations."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from headway.model.records import Change, Problem, Report, RunRecord
from headway.model.verdicts import TROUBLED, Finding, State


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
