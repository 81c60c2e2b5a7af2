"""Lay out a causal timeline: a lane for each run and source, a row for each event, and a line for each cause."""

from collections.abc import Iterable
from typing import NamedTuple

from headway.engine.timeline import Inversion, OperationTimeline, Step, timeline_of
from headway.model.events import Event

ROWS = 100
LANES = 12
ROW_HEIGHT, LANE_WIDTH = 30, 22

_ROUTINE = ("heartbeat", "usage")
_CAUSES_CARRIED = 8


class Row(NamedTuple):
    step: Step
    causes: tuple[int, ...]
    """The numbers of the rows that led to it, directly or through events that are left out."""
    faults: list[str]
    inversions: list[Inversion]


class Story(NamedTuple):
    rows: list[Row]
    events: int
    status: str
    faults: int
    inversions: int
    agents: dict[str, str]


class Placed(NamedTuple):
    row: Row
    lane: int
    x: float
    y: float
    is_concurrent: bool
    """No chain of causes joins it to the row above."""


class Line(NamedTuple):
    path: str
    lane: int
    is_broken: bool
    """Events are missing along it."""


class Lanes(NamedTuple):
    names: list[tuple[str, str]]
    """A run and a source. Those past the last lane share it."""
    rows: list[Placed]
    lines: list[Line]
    first: int
    width: float
    height: float


def story(operation: str, events: Iterable[Event]) -> Story:
    timeline = timeline_of({operation: events}).operations[0]
    counts = len(timeline.faults), len(timeline.inversions)
    return Story(_rows(timeline), len(timeline.events), timeline.status, *counts, timeline.agents)


def _rows(timeline: OperationTimeline) -> list[Row]:
    faults: dict[str, list[str]] = {}
    inversions: dict[str, list[Inversion]] = {}
    for fault in timeline.faults:
        faults.setdefault(fault.event, []).append(fault.fault)
    for inversion in timeline.inversions:
        inversions.setdefault(inversion.effect, []).append(inversion)
    rows: list[Row] = []
    stands_for: dict[str, tuple[int, ...]] = {}
    for step in timeline.events:
        causes = tuple(sorted({row for cause in step.causes for row in stands_for.get(cause, ())}))
        if step.kind in _ROUTINE and step.id not in faults and step.id not in inversions:
            stands_for[step.id] = causes[-_CAUSES_CARRIED:]
        else:
            stands_for[step.id] = (len(rows),)
            rows.append(Row(step, causes, faults.get(step.id, []), inversions.get(step.id, [])))
    return rows


def layout(told: Story, until: int | None = None) -> Lanes:
    """The rows before number `until`, or the last ones."""
    end = min(until or len(told.rows), len(told.rows))
    first = max(end - ROWS, 0)
    lane_of: dict[tuple[str, str], int] = {}
    placed: list[Placed] = []
    lines: list[Line] = []
    for number, row in enumerate(told.rows[first:end], first):
        lane = min(lane_of.setdefault((row.step.run, row.step.source), len(lane_of)), LANES - 1)
        # In a causal order, only a direct edge can join two neighbours.
        is_concurrent = number > first and number - 1 not in row.causes
        here = Placed(row, lane, (lane + 1) * LANE_WIDTH, (number - first + 0.5) * ROW_HEIGHT, is_concurrent)
        is_broken = "sequence_gap" in row.faults
        for cause in row.causes:
            if cause < first:
                lines.append(Line(f"M{here.x} 0V{here.y}", lane, is_broken))
            else:
                source, between = placed[cause - first], placed[cause - first + 1 :]
                lines.append(Line(_path(source, here, between), source.lane, is_broken and source.lane == lane))
        placed.append(here)
    width = (min(len(lane_of), LANES) + 1) * LANE_WIDTH
    return Lanes(list(lane_of), placed, lines, first, width, len(placed) * ROW_HEIGHT)


def _path(cause: Placed, effect: Placed, between: list[Placed]) -> str:
    """A line through another event's dot would claim an order that nobody knows, so it goes round."""
    x, turn = cause.x, effect.y - ROW_HEIGHT
    path = f"M{x} {cause.y}"
    if any(other.lane == cause.lane for other in between):
        x -= LANE_WIDTH / 2
        path += f"Q{x} {cause.y + 6} {x} {cause.y + ROW_HEIGHT / 2}"
        turn += ROW_HEIGHT / 4
    return f"{path}V{turn}C{x} {turn + 20} {effect.x} {effect.y - 20} {effect.x} {effect.y}"
