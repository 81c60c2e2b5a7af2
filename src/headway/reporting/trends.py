"""A task's latest runs, the changes of version among them, and whether it has got worse.

Only runs with the latest run's four versions are compared, so an edited check is never taken for a worse agent. A
regression must be both large and unlikely to be chance.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import sqlalchemy as sa

from headway.model.ledger import VERSIONS, Sample
from headway.model.period_report import Measure, Regression
from headway.reporting.significance import fisher_p, mann_whitney_p
from headway.storage import ledger_queries
from headway.storage.ledger_queries import Bounds

MAX_TASKS = 200
MAX_RUNS = 120
LATEST = (5, 15, 40)
"""The numbers of latest runs that are tested against those before them."""
MIN_BEFORE = 10
MIN_RUNS = LATEST[0] + MIN_BEFORE
ALPHA = 0.01 / len(LATEST)
MIN_DROP = 0.2
MIN_RATIO = 1.5
_MIN_RISE: dict[Measure, float] = {"duration": 1.0, "cost": 0.001}


class Mark(NamedTuple):
    place: int
    """The first run with the new versions."""
    changed: list[str]


class Trend(NamedTuple):
    task: str
    project: str | None
    """Only for a job whose name another project uses too."""
    samples: list[Sample]
    marks: list[Mark]
    comparable: int
    """How many of its runs have the latest versions."""
    regressions: list[Regression]

    @property
    def name(self) -> str:
        return f"{self.task} in {self.project}" if self.project else self.task


def find_trends(connection: sa.Connection, bounds: Bounds) -> list[Trend]:
    """Return the trends, up to the period's end, of the tasks and jobs that ran in it."""
    found = [
        (labels, samples)
        for series in ledger_queries.active_series(connection, bounds, MAX_TASKS)
        if (labels := ledger_queries.series_labels(connection, series, bounds.end))
        and (samples := ledger_queries.samples(connection, series, bounds.end, MAX_RUNS))
    ]
    names = [labels.task for labels, _ in found]
    trends = [
        trend_of(labels.task, labels.project if names.count(labels.task) > 1 else None, samples, labels.owner)
        for labels, samples in found
    ]
    return sorted(trends, key=lambda trend: (not trend.regressions, trend.name.casefold()))


def trend_of(task: str, project: str | None, samples: list[Sample], owner: str | None = None) -> Trend:
    versions = _known_versions(samples)
    marks = [
        Mark(place, [name for name, old, new in zip(VERSIONS, before, after, strict=True) if old != new])
        for place, (before, after) in enumerate(pairwise(versions), start=1)
        if before != after
    ]
    comparable = [sample for sample, its in zip(samples, versions, strict=True) if its == versions[-1]]
    trend = Trend(task, project, samples, marks, len(comparable), [])
    return trend._replace(regressions=list(_regressions(trend.name, owner, comparable)))


def _known_versions(samples: Sequence[Sample]) -> list[tuple[int | None, ...]]:
    """Return each run's versions. One that it does not show is the previous run's, or at the start the first known."""
    columns = zip(*(sample.versions for sample in samples), strict=True)
    latest, found = tuple(next((each for each in column if each is not None), None) for column in columns), []
    for sample in samples:
        if sample.versions != latest:
            latest = tuple(old if new is None else new for old, new in zip(latest, sample.versions, strict=True))
        found.append(latest)
    return found


def _regressions(task: str, owner: str | None, samples: Sequence[Sample]) -> Iterator[Regression]:
    # A run that fails early is not a cheap one, and a person's prompts differ too much to compare.
    alike = [each for each in samples if each.succeeded and not each.is_conversation]
    measures: dict[Measure, list[float]] = {
        "success": [float(each.succeeded) for each in samples],
        "duration": [each.duration_s for each in alike if each.duration_s is not None],
        "cost": [each.usd for each in alike if each.usd is not None],
    }
    for measure, values in measures.items():
        splits = [(values[:-size], values[-size:]) for size in LATEST if len(values) >= size + MIN_BEFORE]
        worse = [(p, *split) for split in splits if (p := _p_value(measure, *split)) < ALPHA]
        # A task that has recovered is not getting worse, although its longer stretches still look so.
        if worse and _is_much_worse(measure, (worst := min(worse))[1], values[-LATEST[0] :]):
            p_value, before, after = worst
            yield Regression(
                task=task,
                measure=measure,
                before=_level(measure, before),
                after=_level(measure, after),
                runs_before=len(before),
                runs_after=len(after),
                p_value=p_value,
                owner=owner,
            )


def _level(measure: Measure, values: Sequence[float]) -> float:
    return sum(values) / len(values) if measure == "success" else median(values)


def _is_much_worse(measure: Measure, before: Sequence[float], after: Sequence[float]) -> bool:
    old, new = _level(measure, before), _level(measure, after)
    if measure == "success":
        return round(old - new, 9) >= MIN_DROP
    return new >= MIN_RATIO * old and new - old >= _MIN_RISE[measure]


def _p_value(measure: Measure, before: Sequence[float], after: Sequence[float]) -> float:
    if not _is_much_worse(measure, before, after):
        return 1.0
    if measure == "success":
        return fisher_p(before.count(0), len(before), after.count(0), len(after))
    return mann_whitney_p(before, after)
