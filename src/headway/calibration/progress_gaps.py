"""Measure how long a run went without progress: the limits that it would just have reached.

The run's evidence is folded again and the rules' own summary is read, so a stretch begins and ends exactly where the
window does. Two things renew the window only for some of its lengths: a call that outlasts it, and a wait that
lapses with it. Neither is credited here, so that *every* longer window keeps the run quiet.
"""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from headway.engine import rules
from headway.engine.fold import POLL_WAIT, Fold
from headway.engine.order import Entry
from headway.engine.summary import Summary
from headway.model.events import Instant, WaitStarted
from headway.model.time import Moment


class ProgressGaps(Struct):
    """The longest stretch by each measure. They need not be the same stretch."""

    seconds: float = 0.0
    steps: int = 0
    usd: float = 0.0
    tokens: int = 0
    priced: bool = True
    """Every request had a known price."""
    made_calls: bool = False


def longest_gaps(entries: Sequence[Entry]) -> ProgressGaps:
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
        run.window_s = inf  # Whatever the run states, a contract would overrule it.
        if run.proof:
            break
        longest.steps = max(longest.steps, run.steps_since_progress)
        longest.usd = max(longest.usd, run.spend.usd_since_progress)
        longest.tokens = max(longest.tokens, run.spend.tokens_since_progress)
    longest.priced, longest.made_calls = run.spend.unpriced <= 0, run.steps > 0
    return longest


def _window_used(run: Summary, start: Instant, end: Instant) -> float:
    """How much of the window is gone at the end of a time in which no evidence came."""
    now = Moment(start)
    if rules.verified(run, now) or rules.ended(run, now):
        return 0.0
    if rules.waiting(run, now):
        # A poll is a wait with no due time: the run must be heard from again within the window.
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
