"""Set a run's activity against its useful progress and its spend, on one axis of time."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from headway.engine.fold import Fold
from headway.engine.order import CausalOrder
from headway.engine.summary import Summary
from headway.engine.timeline import detail_of
from headway.model.events import DEFAULT_WINDOW_S, Event, Instant
from headway.model.records import RunRecord
from headway.model.time import as_datetime
from headway.model.verdicts import ENDED
from headway.web.pages.words import look_of

COLUMNS = 60

# Round widths, so that the bars keep their places while a run goes on.
_COLUMN_S = (0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 21600)


class Sample(NamedTuple):
    """What one event added."""

    at: Instant
    calls: int
    progress: int
    usd: float
    tokens: int


class Cited(NamedTuple):
    at: datetime
    kind: str
    detail: str
    source: str


class Replay(NamedTuple):
    samples: list[Sample]
    cited: dict[str, Cited]


class Lane(NamedTuple):
    values: list[float]
    """One for each column that time has reached."""
    total: float
    peak: float


class Stretch(NamedTuple):
    """In columns."""

    start: float
    width: float
    look: str


class Chart(NamedTuple):
    start: datetime
    middle: datetime
    end: datetime
    column_s: float
    calls: Lane
    progress: Lane
    spend: Lane
    """A running sum: of dollars where every price is known, else of tokens."""
    verdicts: list[Stretch]


def replay(events: Iterable[Event], run: RunRecord) -> Replay:
    """Through the judge's own fold, so that the chart counts as progress just what the verdict does."""
    order = CausalOrder()
    order.add(events)
    entries = [entry for entry in order.entries if entry.event.run == run.run]
    summary = Summary(run.started_at.timestamp(), DEFAULT_WINDOW_S)
    fold, spend, cited = Fold(summary, {}), summary.spend, set(run.evidence)
    found = Replay([], {})

    def totals() -> tuple[int, float, int]:
        tokens = spend.input_tokens + spend.output_tokens + spend.cache_read_tokens + spend.cache_write_tokens
        return summary.steps, spend.usd, tokens

    for entry in entries:
        event, before = entry.event, totals()
        fold.apply(entry)
        after, progressed = totals(), summary.progress is event
        if progressed or after != before:
            calls, usd, tokens = after[0] - before[0], after[1] - before[1], after[2] - before[2]
            found.samples.append(Sample(event.observed_at, calls, int(progressed), usd, tokens))
        if event.id in cited and not entry.rejected:
            found.cited[event.id] = Cited(as_datetime(event.observed_at), event.kind, detail_of(event), event.source)
    return found


def chart(samples: Sequence[Sample], run: RunRecord, now: Instant) -> Chart:
    start, end = run.started_at.timestamp(), run.last_evidence_at.timestamp()
    if run.state not in ENDED and (run.attention or run.state in ("working", "waiting")):
        end = max(end, now)
    least_s = max(end - start, 0) / (COLUMNS - 1)
    column_s = next((width for width in _COLUMN_S if width >= least_s), ceil(least_s / 86400) * 86400)
    reached = int(max(end - start, 0) / column_s) + 1

    def column(at: Instant) -> float:
        return min(max((at - start) / column_s, 0), reached - 0.5)

    calls, progress, spend = ([0.0] * reached for _ in range(3))
    for sample in samples:
        at = int(column(sample.at))
        calls[at] += sample.calls
        progress[at] += sample.progress
        spend[at] += sample.tokens if run.cost_usd is None else sample.usd
    spent = list(accumulate(spend))
    changes = [column(change.at.timestamp()) for change in run.history]
    looks = map(look_of, run.history)
    return Chart(
        start=as_datetime(start),
        middle=as_datetime(start + column_s * COLUMNS / 2),
        end=as_datetime(start + column_s * COLUMNS),
        column_s=column_s,
        calls=Lane(calls, sum(calls), max(calls)),
        progress=Lane(progress, sum(progress), max(progress)),
        spend=Lane(spent, spent[-1], max(spent)),
        verdicts=[Stretch(a, b - a, look) for a, b, look in zip(changes, [*changes[1:], reached], looks, strict=False)],
    )
