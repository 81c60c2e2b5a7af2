"""Choose limits that a run like the given ones stays within, but for a stated share of runs.

If n runs and the next one are exchangeable, the next is as likely to take any rank among the n + 1. So it exceeds
the k-th largest of the n with probability at most k / (n + 1), whatever their distribution (split conformal
prediction). A rate therefore buys floor(rate * (n + 1)) ranks. The limits share them, so that the chance of
reaching *any* of the limits is within the rate.
"""

from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from math import ceil, floor

from msgspec import Struct

from headway.calibration.progress_gaps import ProgressGaps

# A history of brisk runs should not make one slow reply, or one second look, an alarm.
SHORTEST_WINDOW_S = 60
FEWEST_STEPS = 3

_WHOLE_MINUTES_FROM_S = 600
_round_up = Context(prec=2, rounding=ROUND_CEILING).create_decimal_from_float


class Limits(Struct, frozen=True):
    window_s: int
    window_steps: int | None = None
    spend_without_progress_usd: float | None = None
    spend_without_progress_tokens: int | None = None


def runs_needed(runs: Sequence[ProgressGaps], rate: Fraction) -> int:
    """Each limit takes one rank at least."""
    return ceil(len(_measures(runs)) / rate) - 1


def choose_limits(runs: Sequence[ProgressGaps], rate: Fraction) -> Limits | None:
    """None with too few runs."""
    if len(runs) < runs_needed(runs, rate):
        return None
    measures, ranks = _measures(runs), floor(rate * (len(runs) + 1))
    quantiles: dict[str, float] = {}
    for index, measure in enumerate(measures):
        rank = ranks // len(measures) + (index < ranks % len(measures))
        quantiles[measure] = sorted(getattr(run, measure) for run in runs)[-rank]
    # Where most runs spent nothing the quantile is 0, and a limit of 0 would be none at all.
    usd, tokens = quantiles.get("usd"), quantiles.get("tokens")
    return Limits(
        _window_above(quantiles["seconds"]),
        max(int(quantiles["steps"]) + 1, FEWEST_STEPS) if "steps" in quantiles else None,
        float(_round_up(usd)) if usd else None,
        int(_round_up(tokens)) if tokens else None,
    )


def _measures(runs: Sequence[ProgressGaps]) -> list[str]:
    """The fields of `Stretches` that these runs say something about."""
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
