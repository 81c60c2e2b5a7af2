"""Lay out the History page's charts. Shapes are SVG paths, since the pages' policy allows no inline style."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, tzinfo
from math import ceil, floor
from statistics import median
from typing import NamedTuple

from headway.engine.explain import cost_text, counted, dollars, listing
from headway.model.events import Instant
from headway.model.period_report import Totals
from headway.model.time import duration_text
from headway.model.verdicts import State
from headway.reporting import wording
from headway.reporting.days import day_of, midnight
from headway.reporting.lanes import Lane, Lanes, merged
from headway.reporting.trends import MIN_RUNS, Trend

WIDTH, HEIGHT = 1000, 100
"""The size of a chart in its own units. The browser stretches it to fit."""
THINNEST = 2.5
MAX_TICKS = 8
MIN_SLOTS = 30
MARKS_NAMED = 3

_TICK_STEPS_S = (60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 14400)
# By what is drawn: the kinds of span, their top and their height. Each has its own shape, and later ones cover earlier.
_LANE_SHAPES = {
    "other": (("other",), 46, 8),
    "working": (("working",), 22, 56),
    "asking": (("asking", "question"), 34, 32),
    "unanswered": (("unanswered",), 8, 84),
    "stuck": (("stuck",), 8, 84),
}
_DAY_PARTS: dict[str, Iterable[State]] = {
    "failed": wording.WENT_WRONG,
    "verified": {"verified"},
    "unverified": {"unverified"},
    "uncertain": {"uncertain"},
    "cancelled": {"cancelled"},
    "working": {"working", "waiting"},
}
_CHANGES = {"adapter": "adapter", "progress": "definition of progress", "checks": "checks", "rules": "rules"}


class DrawnLane(NamedTuple):
    lane: Lane
    paths: dict[str, str]
    failures: list[str]
    """Their places, as percentages."""
    description: str


class LaneChart(NamedTuple):
    lanes: list[DrawnLane]
    ticks: list[tuple[str, str]]
    """Each with its place as a percentage, and its time of day."""
    grid: str
    total: int
    is_capped: bool


class DrawnDay(NamedTuple):
    day: date
    paths: dict[str, str]
    cost: str
    description: str


class DayChart(NamedTuple):
    days: list[DrawnDay]
    most_runs: int
    highest_usd: float
    runs: int
    cost: str | None


class Panel(NamedTuple):
    measure: str
    figure: str
    paths: dict[str, str]
    is_worse: bool


class TrendChart(NamedTuple):
    trend: Trend
    slots: int
    panels: list[Panel]
    marks: str
    changes: list[str]
    too_few: str | None
    since: str


def day_text(day: date, today: date | None = None) -> str:
    return f"{day:%a} {day.day} {day:%b}" + (f" {day.year}" if today and today.year != day.year else "")


def _box(left: float, top: float, width: float, height: float) -> str:
    return f"M{left:.1f} {top:.1f}h{width:.1f}v{height:.1f}h{-width:.1f}z"


def lane_chart(found: Lanes, zone: tzinfo | None) -> LaneChart:
    """Draw the lanes on an axis that covers just the time in which something happened."""
    if not found.shown:
        return LaneChart([], [], "", 0, found.is_capped)
    times = [at for lane in found.shown for span in lane.spans for at in (span.start, span.end)]
    times += [at for lane in found.shown for at in lane.failures]
    ticks = _ticks(min(times), max(times), zone)
    start, length = ticks[0], ticks[-1] - ticks[0]

    def place(at: Instant) -> float:
        return min((at - start) / length * WIDTH, WIDTH - THINNEST)

    def path(lane: Lane, kinds: Sequence[str], top: int, height: int) -> str:
        places = [(place(span.start), place(span.end)) for span in lane.spans if span.kind in kinds]
        boxes = merged([(left, max(right, left + THINNEST)) for left, right in places])
        return "".join(_box(left, top, right - left, height) for left, right in boxes)

    drawn = [
        DrawnLane(
            lane,
            {name: drawing for name, shape in _LANE_SHAPES.items() if (drawing := path(lane, *shape))},
            sorted({f"{place(at) / WIDTH:.1%}" for at in lane.failures}),
            _describe_lane(lane, zone),
        )
        for lane in found.shown
    ]
    labels = [(f"{(at - start) / length:.2%}", _clock(at, zone)) for at in ticks]
    grid = "".join(f"M{(at - start) / length * WIDTH:.1f} 0v{HEIGHT}" for at in ticks)
    return LaneChart(drawn, labels, grid, found.total, found.is_capped)


def _ticks(first: Instant, last: Instant, zone: tzinfo | None) -> list[Instant]:
    """Return evenly spaced times, counted from a midnight, that reach from before the first to after the last."""
    step = next((each for each in _TICK_STEPS_S if last - first <= each * MAX_TICKS), _TICK_STEPS_S[-1])
    origin = midnight(day_of(first, zone), zone)
    lowest, highest = floor((first - origin) / step), ceil((last - origin) / step)
    return [origin + number * step for number in range(lowest, max(highest, lowest + 1) + 1)]


def _clock(at: Instant, zone: tzinfo | None) -> str:
    return f"{datetime.fromtimestamp(at, zone):%H:%M}"


def _describe_lane(lane: Lane, zone: tzinfo | None) -> str:
    first, last = min(span.start for span in lane.spans), max(span.end for span in lane.spans)
    worked_s = sum(end - start for start, end in merged([(s.start, s.end) for s in lane.spans if s.kind == "working"]))
    lengths = {"worked": worked_s, "waited on you": lane.waiting_s, "stuck": lane.stuck_s}
    parts = [f"{counted(lane.runs, 'run')} from {_clock(first, zone)} to {_clock(last, zone)}"]
    parts += [f"{words} for {wording.hours(seconds)}" for words, seconds in lengths.items() if seconds >= 1]
    parts += ["a wait was never answered"] if any(span.kind == "unanswered" for span in lane.spans) else []
    parts += [f"{len(lane.failures):,} ended badly"] if lane.failures else []
    return "; ".join(parts)


def day_chart(days: Sequence[date], totals: Sequence[Totals]) -> DayChart:
    most_runs, highest_usd = max(each.runs for each in totals), max(each.cost_usd or 0 for each in totals)
    drawn = []
    for day, its in zip(days, totals, strict=True):
        counts = {part: sum(its.states.get(state, 0) for state in states) for part, states in _DAY_PARTS.items()}
        heights = {part: max(runs / most_runs * HEIGHT, THINNEST) for part, runs in counts.items() if runs}
        # One failure among thousands of runs must still show, so the bar's other parts make room for it.
        scale, top, paths = min(HEIGHT / (sum(heights.values()) or 1), 1), float(HEIGHT), {}
        for part, height in heights.items():
            paths[part] = _box(0, top := top - height * scale, WIDTH, height * scale)
        height = max(its.cost_usd / highest_usd * HEIGHT, THINNEST) if its.cost_usd else 0
        description = f"{day_text(day)}: {wording.states_text(its) or 'no runs'}"
        description += f"; cost {wording.cost_figure(its)}" if its.cost_usd != 0 else ""
        drawn.append(DrawnDay(day, paths, _box(0, HEIGHT - height, WIDTH, height) if height else "", description))
    usd, unpriced = sum(each.cost_usd or 0 for each in totals), sum(each.unpriced_requests for each in totals)
    runs = sum(each.runs for each in totals)
    return DayChart(drawn, most_runs, highest_usd, runs, cost_text(usd, unpriced) if usd else None)


def trend_chart(trend: Trend, zone: tzinfo | None) -> TrendChart:
    """Draw a task's runs as bars, the latest on the right."""
    samples = trend.samples
    slots = max(len(samples), MIN_SLOTS)
    first, worse = slots - len(samples), {each.measure for each in trend.regressions}

    def bars(heights: Iterable[float | None], base: int) -> dict[str, str]:
        paths: dict[str, list[str]] = {}
        for place, (sample, height) in enumerate(zip(samples, heights, strict=True), start=first):
            if height is not None:
                paths.setdefault("good" if sample.succeeded else "bad", []).append(f"M{place}.5 {base}v{-height:.0f}")
        return {name: "".join(parts) for name, parts in paths.items()}

    def scaled(values: Sequence[float | None]) -> dict[str, str]:
        highest = max(filter(None, values), default=1.0)
        return bars((value if value is None else max(value / highest * 92, 4) for value in values), HEIGHT)

    drawings = {
        "success": bars((42 if each.succeeded else -42 for each in samples), HEIGHT // 2),
        "duration": scaled([each.duration_s for each in samples]),
        "cost": scaled([each.usd for each in samples]),
    }
    changes = [
        f"{listing([_CHANGES[name] for name in changed])} changed on {day_text(day_of(samples[place].at, zone))}"
        for place, changed in trend.marks[-MARKS_NAMED:]
    ]
    changes[:0] = [counted(earlier, "earlier change")] if (earlier := len(trend.marks) - MARKS_NAMED) > 0 else []
    too_few = f"{trend.comparable} of the {MIN_RUNS} needed" + (" with these versions" if trend.marks else "")
    return TrendChart(
        trend=trend,
        slots=slots,
        panels=[Panel(name, _figure(trend, name), paths, name in worse) for name, paths in drawings.items()],
        marks="".join(f"M{first + mark.place} 0v{HEIGHT}" for mark in trend.marks),
        changes=changes,
        too_few=too_few if trend.comparable < MIN_RUNS else None,
        since=day_text(day_of(samples[0].at, zone)),
    )


def _figure(trend: Trend, measure: str) -> str:
    """Return a measure's level in the runs that got worse, or else in all that are drawn."""
    worse = next((each for each in trend.regressions if each.measure == measure), None)
    if measure == "success":
        runs = worse.runs_after if worse else len(trend.samples)
        passed = round(worse.after * runs) if worse else sum(each.succeeded for each in trend.samples)
        return f"{passed} of {'the last ' if worse else ''}{runs}"
    text = dollars if measure == "cost" else duration_text
    values = [each.usd if measure == "cost" else each.duration_s for each in trend.samples]
    if worse:
        return f"now {text(worse.after)}"
    return f"median {text(median(known))}" if (known := [each for each in values if each is not None]) else "unknown"
