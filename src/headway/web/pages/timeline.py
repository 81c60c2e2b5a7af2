"""Lay out a causal timeline: a lane for each run and source, a row for each event, and a line for each cause."""

from collections.abc import Iterable
from typing import NamedTuple

from headway.engine.timeline import Inversion, OperationTimeline, Step, names_of, timeline_of, wording
from headway.model.events import Event

PAGE_SIZE = 100
MAX_LANES = 12
MAX_FLAGGED = 5
ROW_HEIGHT, LANE_WIDTH = 30, 22

_HIDDEN_KINDS = ("heartbeat", "usage")
_MAX_INHERITED_CAUSES = 8


class Row(NamedTuple):
    step: Step
    causes: tuple[int, ...]
    """The indexes of the rows that caused it, directly or through hidden events."""
    faults: list[str]
    inversions: list[Inversion]


class History(NamedTuple):
    """All the rows of an operation, with counts for the heading."""

    rows: list[Row]
    events: int
    faults: int
    inversions: int
    names: dict[str, str]
    """By run."""
    index_of: dict[str, int]
    """By event, its row."""
    flagged: list[Row]
    """The rows that have a fault or an inversion."""

    def words(self, step: Step) -> tuple[str, str]:
        return wording(step.kind, step.detail, self.names)

    def page_of(self, event: str) -> int:
        """Return the `until` of a page that shows the event amid its neighbours."""
        return max(self.index_of[event] + PAGE_SIZE // 2, PAGE_SIZE)


class PlacedRow(NamedTuple):
    row: Row
    lane: int
    x: float
    y: float
    is_concurrent: bool
    """No chain of causes links it to the row above."""


class Line(NamedTuple):
    path: str
    lane: int
    is_broken: bool
    """Events are missing between its ends."""


class Layout(NamedTuple):
    lanes: list[tuple[str, str]]
    """The run and source of each lane. Those beyond MAX_LANES share the last one."""
    rows: list[PlacedRow]
    lines: list[Line]
    first: int
    width: float
    height: float


def history(operation: str, events: Iterable[Event]) -> History:
    timeline = timeline_of({operation: events}).operations[0]
    counts = len(timeline.faults), len(timeline.inversions)
    rows = _rows(timeline)
    index_of = {row.step.id: index for index, row in enumerate(rows)}
    flagged = [row for row in rows if row.faults or row.inversions]
    return History(rows, len(timeline.events), *counts, names_of(timeline), index_of, flagged)


def _rows(timeline: OperationTimeline) -> list[Row]:
    faults: dict[str, list[str]] = {}
    inversions: dict[str, list[Inversion]] = {}
    for fault in timeline.faults:
        faults.setdefault(fault.event, []).append(fault.fault)
    for inversion in timeline.inversions:
        inversions.setdefault(inversion.effect, []).append(inversion)
    mentioned = {*faults, *inversions, *(inversion.cause for inversion in timeline.inversions)}
    rows: list[Row] = []
    rows_of: dict[str, tuple[int, ...]] = {}
    for step in timeline.events:
        causes = tuple(sorted({row for cause in step.causes for row in rows_of.get(cause, ())}))
        if step.kind in _HIDDEN_KINDS and step.id not in mentioned:
            rows_of[step.id] = causes[-_MAX_INHERITED_CAUSES:]
        else:
            rows_of[step.id] = (len(rows),)
            rows.append(Row(step, causes, faults.get(step.id, []), inversions.get(step.id, [])))
    return rows


def layout(history: History, until: int | None = None) -> Layout:
    """Lay out one page: the rows before index `until`, or the last rows."""
    end = min(until or len(history.rows), len(history.rows))
    first = max(end - PAGE_SIZE, 0)
    lane_of: dict[tuple[str, str], int] = {}
    placed: list[PlacedRow] = []
    lines: list[Line] = []
    for index, row in enumerate(history.rows[first:end], first):
        lane = min(lane_of.setdefault((row.step.run, row.step.source), len(lane_of)), MAX_LANES - 1)
        # In a causal order, two neighbouring rows can only be linked directly.
        is_concurrent = index > first and index - 1 not in row.causes
        current = PlacedRow(row, lane, (lane + 1) * LANE_WIDTH, (index - first + 0.5) * ROW_HEIGHT, is_concurrent)
        is_broken = "sequence_gap" in row.faults
        for cause in row.causes:
            if cause < first:
                lines.append(Line(f"M{current.x} 0V{current.y}", lane, is_broken))
            else:
                source, between = placed[cause - first], placed[cause - first + 1 :]
                lines.append(Line(_path(source, current, between), source.lane, is_broken and source.lane == lane))
        placed.append(current)
    width = (min(len(lane_of), MAX_LANES) + 1) * LANE_WIDTH
    return Layout(list(lane_of), placed, lines, first, width, len(placed) * ROW_HEIGHT)


def names_on(page: Layout, history: History) -> list[str]:
    """Return the names that a page shows: those of its runs, and of what they wait on."""
    words = (history.words(each.row.step) for each in page.rows)
    return [*(history.names[run] for run, _ in page.lanes), *(detail for kind, detail in words if kind == "waits on")]


def _path(cause: PlacedRow, effect: PlacedRow, between: list[PlacedRow]) -> str:
    """Return a line's SVG path. It avoids other events' dots, since crossing one would imply an order."""
    x, turn = cause.x, effect.y - ROW_HEIGHT
    path = f"M{x} {cause.y}"
    if any(other.lane == cause.lane for other in between):
        x -= LANE_WIDTH / 2
        path += f"Q{x} {cause.y + 6} {x} {cause.y + ROW_HEIGHT / 2}"
        turn += ROW_HEIGHT / 4
    return f"{path}V{turn}C{x} {turn + 20} {effect.x} {effect.y - 20} {effect.x} {effect.y}"
