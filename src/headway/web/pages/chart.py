"""Compute a run's chart: its calls, progress, spend and verdict over time."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from headway.engine.fold import Fold
from headway.engine.order import CausalOrder
from headway.engine.summary import Summary
from headway.engine.timeline import agents_of, detail_of, wording
from headway.model.events import DEFAULT_WINDOW_S, Event, Instant
from headway.model.records import RunRecord
from headway.model.time import as_datetime
from headway.model.verdicts import ENDED
from headway.web.pages.formatting import badge_of

COLUMNS = 60

# Round column widths keep the bars in place while a run goes on.
_COLUMN_WIDTHS_S = (0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 21600)


class Sample(NamedTuple):
    """What one event added to the run's totals."""

    at: Instant
    calls: int
    progress: int
    usd: float
    tokens: int


class CitedEvent(NamedTuple):
    at: datetime
    kind: str
    detail: str


class Replay(NamedTuple):
    samples: list[Sample]
    cited: dict[str, CitedEvent]


class Series(NamedTuple):
    values: list[float]
    """One value for each column up to the present."""
    total: float


class Period(NamedTuple):
    """A period with one verdict, measured in columns."""

    start: float
    width: float
    badge: str


class Chart(NamedTuple):
    start: datetime
    middle: datetime
    end: datetime
    column_s: float
    calls: Series
    progress: Series
    spend: Series
    """A running total: in dollars if any cost is known, and otherwise in tokens."""
    verdicts: list[Period]


def replay(events: Iterable[Event], run: RunRecord) -> Replay:
    """Replay a run through the engine's fold, so that the chart counts the same progress as the verdict."""
    order = CausalOrder()
    order.add(events)
    entries = [entry for entry in order.entries if entry.event.run == run.run]
    summary = Summary(run.started_at.timestamp(), DEFAULT_WINDOW_S)
    fold, spend, cited = Fold(summary, {}), summary.spend, set(run.evidence)
    result, agents = Replay([], {}), agents_of(entry.event for entry in order.entries)

    def totals() -> tuple[int, float, int]:
        tokens = spend.input_tokens + spend.output_tokens + spend.cache_read_tokens + spend.cache_write_tokens
        return summary.steps, spend.usd, tokens

    for entry in entries:
        event, before = entry.event, totals()
        fold.apply(entry)
        after, progressed = totals(), summary.progress is event
        if progressed or after != before:
            calls, usd, tokens = after[0] - before[0], after[1] - before[1], after[2] - before[2]
            result.samples.append(Sample(event.observed_at, calls, int(progressed), usd, tokens))
        if event.id in cited and not entry.rejected:
            words = wording(event.kind, detail_of(event), agents)
            result.cited[event.id] = CitedEvent(as_datetime(event.observed_at), *words)
    return result


def chart(samples: Sequence[Sample], run: RunRecord, now: Instant) -> Chart:
    start, end = run.started_at.timestamp(), run.last_evidence_at.timestamp()
    if run.state not in ENDED and (run.attention or run.state in ("working", "waiting")):
        end = max(end, now)
    min_width_s = max(end - start, 0) / (COLUMNS - 1)
    column_s = next((width for width in _COLUMN_WIDTHS_S if width >= min_width_s), ceil(min_width_s / 86400) * 86400)
    used_columns = int(max(end - start, 0) / column_s) + 1

    def column(at: Instant) -> float:
        return min(max((at - start) / column_s, 0), used_columns - 0.5)

    calls, progress, spend = ([0.0] * used_columns for _ in range(3))
    for sample in samples:
        index = int(column(sample.at))
        calls[index] += sample.calls
        progress[index] += sample.progress
        spend[index] += sample.tokens if run.cost_usd is None else sample.usd
    spent = list(accumulate(spend))
    changes = [column(change.at.timestamp()) for change in run.history]
    periods = zip(changes, [*changes[1:], used_columns], run.history, strict=False)
    return Chart(
        start=as_datetime(start),
        middle=as_datetime(start + column_s * COLUMNS / 2),
        end=as_datetime(start + column_s * COLUMNS),
        column_s=column_s,
        calls=Series(calls, sum(calls)),
        progress=Series(progress, sum(progress)),
        spend=Series(spent, spent[-1]),
        verdicts=[Period(left, right - left, badge_of(change)) for left, right, change in periods],
    )
