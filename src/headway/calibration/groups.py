"""Pick out the good runs, group those that do the same work, and propose limits for each group."""

from collections.abc import Iterable
from fractions import Fraction
from math import inf

from msgspec import Struct

from headway.calibration.limits import Limits, choose_limits, runs_needed
from headway.calibration.progress_gaps import ProgressGaps, longest_gaps
from headway.engine.run import RunState
from headway.model.events import Instant, Started
from headway.model.records import Problem

_NAME_LENGTH = 120

Labels = tuple[tuple[str, str], ...]


class GoodRun(Struct, frozen=True):
    labels: Labels
    verified: bool
    stretches: ProgressGaps


class Group(Struct, frozen=True):
    name: str
    match: dict[str, str]
    verified: int
    finished: int
    """Runs that claimed to be done, with no check."""
    needed: int
    limits: Limits | None


class Calibration(Struct, frozen=True):
    false_alarm_rate: float
    proposed: list[Group]
    """The narrowest match first."""
    refused: list[Group]
    left_out: int
    """Runs that are not known to be good."""
    problems: list[Problem] = []


def calibrate(runs: Iterable[RunState], rate: Fraction, since: Instant | None = None) -> Calibration:
    measured = [good_run(run) for run in runs if run.summary.evidence_at >= (since or -inf)]
    by_labels = _grouped((run for run in measured if run), rate)
    groups: list[Group] = []
    names: set[str] = set()
    for labels, members in sorted(by_labels.items(), key=lambda item: (_breadth(item[0]), item[0])):
        name = _unused_name(dict(labels), names)
        names.add(name)
        verified = [run for run in members if run.verified]
        # A run that only said "done" may have been stuck, so it is used only where it is needed.
        used = verified if _are_enough(verified, rate) else members
        stretches = [run.stretches for run in used]
        needed, limits = runs_needed(stretches, rate), choose_limits(stretches, rate)
        groups.append(Group(name, dict(labels), len(verified), len(used) - len(verified), needed, limits))
    proposed = [group for group in groups if group.limits]
    refused = sorted((group for group in groups if not group.limits), key=lambda g: -g.verified - g.finished)
    return Calibration(float(rate), proposed, refused, measured.count(None))


def good_run(run: RunState) -> GoodRun | None:
    """The run's measures, if it was verified, or finished with no sign of failure."""
    summary, state = run.summary, run.verdict.state
    if summary.started and (state == "verified" or (state == "unverified" and not summary.claimed_after)):
        return GoodRun(_labels(summary.started), state == "verified", longest_gaps(run.entries))
    return None


def _labels(started: Started) -> Labels:
    if started.task:
        return (("task", started.task),)
    if started.job:
        return (("job", started.job),)
    # A coding agent has one name wherever it works, and its pace is that of the project's builds and tests.
    stated = {"agent": started.agent, "runtime": started.runtime, "project": started.project}
    return tuple((label, value) for label, value in stated.items() if value)


def _grouped(runs: Iterable[GoodRun], rate: Fraction) -> dict[Labels, list[GoodRun]]:
    """By their labels. An agent's projects that have too few runs each are taken together."""
    narrow: dict[Labels, list[GoodRun]] = {}
    for run in runs:
        narrow.setdefault(run.labels, []).append(run)
    groups: dict[Labels, list[GoodRun]] = {}
    for labels, members in narrow.items():
        anywhere = tuple(pair for pair in labels if pair[0] != "project")
        groups.setdefault(labels if _are_enough(members, rate) else anywhere or labels, []).extend(members)
    return groups


def _are_enough(runs: list[GoodRun], rate: Fraction) -> bool:
    return len(runs) >= runs_needed([run.stretches for run in runs], rate)


def _breadth(labels: Labels) -> tuple[bool, bool, int]:
    match = dict(labels)
    return "task" not in match, "job" not in match, -len(match)


def _unused_name(match: dict[str, str], taken: set[str]) -> str:
    who = next((value for label, value in match.items() if label != "project"), "runs")
    name = stem = (f"{who} in {match['project']}" if "project" in match else who)[:_NAME_LENGTH]
    number = 1
    while name in taken:
        number += 1
        name = f"{stem} {number}"
    return name
