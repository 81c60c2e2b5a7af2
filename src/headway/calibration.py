"""Propose windows and spend limits from past runs. No I/O.

The good runs are grouped by the work that they do, and each run's longest gaps without progress are measured. If n runs
and the next one are exchangeable, the next is equally likely to take any rank among the n + 1. So it exceeds the k-th
largest of the n with probability at most k / (n + 1), whatever their distribution (split conformal prediction). A
false-alarm rate therefore allows floor(rate * (n + 1)) ranks. The limits share them, so that the chance of reaching
*any* limit is within the rate.
"""

from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from itertools import count
from math import ceil, floor, inf

from msgspec import Struct

from headway.engine import rules
from headway.engine.calls import POLL_WAIT
from headway.engine.fold import Fold
from headway.engine.order import Entry
from headway.engine.run import RunState
from headway.engine.summary import Summary
from headway.model.events import Instant, Started, WaitStarted
from headway.model.records import Problem
from headway.model.time import Moment

# A history of fast runs should not turn one slow reply, or one repeated read, into an alarm.
SHORTEST_WINDOW_S = 60
FEWEST_STEPS = 3

_WHOLE_MINUTES_FROM_S = 600
_round_up = Context(prec=2, rounding=ROUND_CEILING).create_decimal_from_float
_NAME_LENGTH = 120

Labels = tuple[tuple[str, str], ...]


class ProgressGaps(Struct):
    """A run's longest gap without progress by each measure. They need not be the same gap."""

    seconds: float = 0.0
    steps: int = 0
    usd: float = 0.0
    tokens: int = 0
    priced: bool = True  # Every request had a known price.
    made_calls: bool = False


def longest_gaps(entries: Sequence[Entry]) -> ProgressGaps:
    """Measure a run's gaps by folding its events again, so that each gap starts and ends where the window does.

    A call that outlasts the window and a wait that lapses with it renew only windows of certain lengths. Neither counts
    here, so that *every* longer window raises no alarm.
    """
    clock = entries[0].event.observed_at
    run, longest = Summary(clock, inf), ProgressGaps()
    fold = Fold(run, {})
    for entry in entries:
        event = entry.event
        if event.observed_at > clock:
            longest.seconds = max(longest.seconds, _window_used(run, clock, event.observed_at))
            clock = event.observed_at
        if isinstance(event, WaitStarted) and event.lapses:
            continue
        fold.apply(entry)
        run.window_s = inf  # Whatever the run states, a contract would override it.
        if run.proof:
            break
        longest.steps = max(longest.steps, run.steps_since_progress)
        longest.usd = max(longest.usd, run.spend.usd_since_progress)
        longest.tokens = max(longest.tokens, run.spend.tokens_since_progress)
    longest.priced, longest.made_calls = run.spend.unpriced <= 0, run.steps > 0
    return longest


def _window_used(run: Summary, start: Instant, end: Instant) -> float:
    """Return how many seconds of the window are used at the end of a period without events."""
    now = Moment(start)
    if rules.verified(run, now) or rules.ended(run, now):
        return 0.0
    if rules.waiting(run, now):
        # A poll is a wait with no due time: the run must report again within the window.
        return end - run.waits[POLL_WAIT].since if POLL_WAIT in run.waits else 0.0
    if rules.claimed(run, now):
        return 0.0
    used = end - run.window_began_at
    for call in run.calls.values():
        if call.event.timeout_s is None:
            used = min(used, end - call.since)
        elif end <= call.since + call.event.timeout_s:
            return 0.0
    return used


class Limits(Struct, frozen=True):
    window_s: int
    window_steps: int | None = None
    spend_without_progress_usd: float | None = None
    spend_without_progress_tokens: int | None = None


def runs_needed(runs: Sequence[ProgressGaps], rate: Fraction) -> int:
    """Return how many runs the rate requires. Each limit takes at least one rank."""
    return ceil(len(_measures(runs)) / rate) - 1


def choose_limits(runs: Sequence[ProgressGaps], rate: Fraction) -> Limits | None:
    """Return limits that the next run exceeds with probability at most `rate`, or None with too few runs."""
    if len(runs) < runs_needed(runs, rate):
        return None
    measures, ranks = _measures(runs), floor(rate * (len(runs) + 1))
    quantiles: dict[str, float] = {}
    for index, measure in enumerate(measures):
        rank = ranks // len(measures) + (index < ranks % len(measures))
        quantiles[measure] = sorted(getattr(run, measure) for run in runs)[-rank]
    # Where most runs spent nothing the quantile is 0, and a limit of 0 would mean no limit.
    usd, tokens = quantiles.get("usd"), quantiles.get("tokens")
    return Limits(
        _window_above(quantiles["seconds"]),
        max(int(quantiles["steps"]) + 1, FEWEST_STEPS) if "steps" in quantiles else None,
        float(_round_up(usd)) if usd else None,
        int(_round_up(tokens)) if tokens else None,
    )


def _measures(runs: Sequence[ProgressGaps]) -> list[str]:
    """Return the fields of `ProgressGaps` that these runs have data for."""
    measures = ["seconds"]
    if any(run.made_calls for run in runs):
        measures.append("steps")
    if all(run.priced for run in runs) and any(run.usd for run in runs):
        measures.append("usd")
    elif any(run.tokens for run in runs):
        measures.append("tokens")
    return measures


def _window_above(seconds: float) -> int:
    # Reaching the window uses it up, so it must be strictly longer.
    unit = 60 if seconds >= _WHOLE_MINUTES_FROM_S else 5
    return max((floor(seconds / unit) + 1) * unit, SHORTEST_WINDOW_S)


class GoodRun(Struct, frozen=True):
    labels: Labels
    verified: bool
    gaps: ProgressGaps


class Group(Struct, frozen=True):
    name: str
    match: dict[str, str]
    verified: int
    finished: int  # Runs that claimed to be done, with no check.
    needed: int
    limits: Limits | None


class Calibration(Struct, frozen=True):
    false_alarm_rate: float
    proposed: list[Group]  # The narrowest match first.
    refused: list[Group]
    left_out: int  # Runs that are not known to be good.
    problems: list[Problem] = []


def calibrate(runs: Iterable[RunState], rate: Fraction, since: Instant | None = None) -> Calibration:
    """Group the good runs, and propose limits for each group that has enough of them."""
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
        gaps = [run.gaps for run in used]
        needed, limits = runs_needed(gaps, rate), choose_limits(gaps, rate)
        groups.append(Group(name, dict(labels), len(verified), len(used) - len(verified), needed, limits))
    proposed = [group for group in groups if group.limits]
    refused = sorted((group for group in groups if not group.limits), key=lambda g: -g.verified - g.finished)
    return Calibration(float(rate), proposed, refused, measured.count(None))


def good_run(run: RunState) -> GoodRun | None:
    """Return the run's labels and gaps if it was verified, or finished with no sign of failure."""
    summary, state = run.summary, run.verdict.state
    if summary.started and (state == "verified" or (state == "unverified" and not summary.claimed_after)):
        return GoodRun(_labels(summary.started), state == "verified", longest_gaps(run.entries))
    return None


def _labels(started: Started) -> Labels:
    if started.task:
        return (("task", started.task),)
    if started.job:
        return (("job", started.job),)
    # A coding agent has one name wherever it works, and its speed depends on the project's builds and tests.
    stated = {"agent": started.agent, "runtime": started.runtime, "project": started.project}
    return tuple((label, value) for label, value in stated.items() if value)


def _grouped(runs: Iterable[GoodRun], rate: Fraction) -> dict[Labels, list[GoodRun]]:
    """Group runs by their labels, pooling those of an agent's projects that have too few runs each."""
    narrow: dict[Labels, list[GoodRun]] = {}
    for run in runs:
        narrow.setdefault(run.labels, []).append(run)
    groups: dict[Labels, list[GoodRun]] = {}
    for labels, members in narrow.items():
        anywhere = tuple(pair for pair in labels if pair[0] != "project")
        groups.setdefault(labels if _are_enough(members, rate) else anywhere or labels, []).extend(members)
    return groups


def _are_enough(runs: list[GoodRun], rate: Fraction) -> bool:
    return len(runs) >= runs_needed([run.gaps for run in runs], rate)


def _breadth(labels: Labels) -> tuple[bool, bool, int]:
    match = dict(labels)
    return "task" not in match, "job" not in match, -len(match)


def _unused_name(match: dict[str, str], taken: set[str]) -> str:
    who = next((value for label, value in match.items() if label != "project"), "runs")
    stem = (f"{who} in {match['project']}" if "project" in match else who)[:_NAME_LENGTH]
    names = (stem if number == 1 else f"{stem} {number}" for number in count(1))
    return next(name for name in names if name not in taken)
