"""Two one-sided tests of whether later observations are worse than earlier ones."""

from collections import Counter
from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist


def fisher_p(failed_before: int, runs_before: int, failed_after: int, runs_after: int) -> float:
    """Fisher's exact test: the chance that at least this many of all the failures fall among the later runs."""
    failed, runs = failed_before + failed_after, runs_before + runs_after
    ways = sum(
        comb(failed, number) * comb(runs - failed, runs_after - number)
        for number in range(failed_after, min(failed, runs_after) + 1)
    )
    return ways / comb(runs, runs_after)


def mann_whitney_p(before: Sequence[float], after: Sequence[float]) -> float:
    """The Mann-Whitney U test that later values are larger, by the normal approximation with ties and continuity."""
    pairs, size = len(before) * len(after), len(before) + len(after)
    u = sum((later > earlier) + (later == earlier) / 2 for earlier in before for later in after)
    ties = sum(count**3 - count for count in Counter([*before, *after]).values())
    variance = pairs / 12 * (size + 1 - ties / (size * (size - 1)))
    return NormalDist().cdf((pairs / 2 + 0.5 - u) / sqrt(variance)) if variance > 0 else 1.0
