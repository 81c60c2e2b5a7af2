"""Lay out a wait graph: waiters to the left of what they wait on, and the members of a cycle in one column."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Literal, NamedTuple

import sqlalchemy as sa

from headway.engine.graphs import strongly_connected_components
from headway.model.records import EdgeRecord, OperationRecord, RunRecord
from headway.recovery.deadlock import Deadlock, RunKey, blocker_of, deadlocks, edge_to_break, waiter_of
from headway.server import clock
from headway.storage import fleet

EDGES_DRAWN = 60
WIDTH, HEIGHT = 184, 48

_MARGIN, _COLUMN, _GAP, _GAP_IN_CYCLE, _BOW, _FRAME = 16, WIDTH + 132, 16, 68, 64, 14
_PASSAGE = "passage"

Name = tuple[str, str, str]
"""A blocker's type, its operation if it is an agent, and its name."""
Stack = tuple[Name, ...]
"""A lone node, or a knot of them."""
Mark = Literal["plain", "cycle", "break"]


class Node(NamedTuple):
    x: float
    y: float
    type: str
    name: str
    run: RunRecord | None


class Arrow(NamedTuple):
    edge: EdgeRecord
    waiter: Node
    blocker: Node
    mark: Mark
    path: str
    label_x: float
    label_y: float


class Frame(NamedTuple):
    """Around a cycle."""

    x: float
    y: float
    width: float
    height: float
    is_stale: bool


class Graph(NamedTuple):
    width: float
    height: float
    nodes: list[Node]
    arrows: list[Arrow]
    frames: list[Frame]
    at: float = 0.0
    undrawn: int = 0
    node_width: int = WIDTH
    node_height: int = HEIGHT


def read(connection: sa.Connection, operations: Sequence[OperationRecord]) -> Graph | None:
    """Of operations that are judged together. None if nothing waits."""
    edges, cycles = [edge for operation in operations for edge in operation.edges], deadlocks(operations)
    drawn, breaks = _worth_drawing(edges, cycles)
    now = clock.now()
    runs = fleet.named_runs(connection, [end(edge) for edge in drawn for end in (waiter_of, blocker_of)], now)
    return (
        _layout(drawn, cycles, breaks, runs)._replace(at=now, undrawn=len(set(edges)) - len(drawn)) if drawn else None
    )


def _worth_drawing(
    edges: Sequence[EdgeRecord], cycles: Sequence[Deadlock]
) -> tuple[list[EdgeRecord], list[EdgeRecord]]:
    """The edges that fit, the telling ones first; and those among them that would break their cycles."""
    breaks = [edge for cycle in cycles[:EDGES_DRAWN] if (edge := edge_to_break(cycle.edges))]
    in_cycles = [edge for cycle in cycles for edge in cycle.edges]
    others = sorted(edges, key=lambda edge: edge.blocker_type == "agent" and edge.authority is None)
    return list(dict.fromkeys([*breaks, *in_cycles, *others]))[:EDGES_DRAWN], breaks


def _layout(
    edges: Sequence[EdgeRecord],
    cycles: Sequence[Deadlock],
    breaks: Sequence[EdgeRecord],
    runs: Mapping[RunKey, RunRecord],
) -> Graph:
    in_cycles = {edge for cycle in cycles for edge in cycle.edges}
    framed = {_ends(edge)[0] for edge in edges if edge in in_cycles}
    ways = _ways(edges)
    nodes: dict[Name, Node] = {}
    frames: list[Frame] = []
    for x, y, stack in _places(_blockers(ways)):
        for at, name in enumerate(stack):
            run = runs.get(name[1:]) if name[0] == "agent" else None
            nodes[name] = Node(x, y + at * (HEIGHT + _GAP_IN_CYCLE), name[0], run.agent if run else name[2], run)
        if framed.intersection(stack):
            is_stale = any((run := nodes[name].run) and run.reason == "stale_cycle" for name in stack)
            size = WIDTH + _BOW + 2 * _FRAME + 32, _height(stack) + 3.5 * _FRAME
            frames.append(Frame(x - _FRAME, y - 2.5 * _FRAME, *size, is_stale))
    leaving = Counter(way[0] for way in ways)
    arrows = []
    for edge, way in zip(edges, ways, strict=True):
        stops = [nodes[name] for name in way]
        is_stale = stops[0].run is not None and stops[0].run.reason == "stale_cycle"
        mark: Mark = "break" if is_stale and edge in breaks else "cycle" if edge in in_cycles else "plain"
        route = _across(stops, fans_out=leaving[way[0]] > 1) if stops[1].x > stops[0].x else _within(*stops)
        arrows.append(Arrow(edge, stops[0], stops[-1], mark, *route))
    right = max(node.x + WIDTH + (_BOW + _FRAME + 32) * (name in leaving) for name, node in nodes.items())
    bottom = max(node.y for node in nodes.values()) + HEIGHT + _FRAME
    drawn = [node for node in nodes.values() if node.type != _PASSAGE]
    return Graph(right + _MARGIN, bottom + _MARGIN, drawn, arrows, frames)


def _ends(edge: EdgeRecord) -> tuple[Name, Name]:
    on_agent = edge.blocker_type == "agent"
    return ("agent", *waiter_of(edge)), (edge.blocker_type, blocker_of(edge)[0] if on_agent else "", edge.blocker)


def _ways(edges: Sequence[EdgeRecord]) -> list[list[Name]]:
    """Each edge's stops. It keeps a place in each column that it crosses, so that it never runs behind a node."""
    ends = [list(_ends(edge)) for edge in edges]
    column_of = {name: column for stack, column in _columns(_blockers(ends)).items() for name in stack}
    return [
        [
            waiter,
            *((_PASSAGE, str(number), str(at)) for at in range(column_of[waiter] - column_of[blocker] - 1)),
            blocker,
        ]
        for number, (waiter, blocker) in enumerate(ends)
    ]


def _blockers(ways: Sequence[list[Name]]) -> dict[Name, list[Name]]:
    blockers: dict[Name, list[Name]] = {name: [] for way in sorted(ways) for name in way}
    for way in ways:
        for waiter, blocker in pairwise(way):
            blockers[waiter].append(blocker)
    return blockers


def _columns(blockers: Mapping[Name, list[Name]]) -> dict[Stack, int]:
    """Counted from the right. Each stack goes just left of its nearest blocker."""
    stack_of: dict[Name, Stack] = {name: (name,) for name in blockers}
    for knot in strongly_connected_components(blockers):
        stack_of |= dict.fromkeys(knot, _in_order(knot, blockers))
    awaited = {
        stack: [stack_of[blocker] for name in stack for blocker in blockers[name] if blocker not in stack]
        for stack in stack_of.values()
    }
    columns: dict[Stack, int] = {}
    for stack in TopologicalSorter(awaited).static_order():
        columns[stack] = max((columns[other] + 1 for other in awaited[stack]), default=0)
    return {stack: columns[stack] for stack in awaited}


def _height(stack: Stack) -> float:
    return len(stack) * (HEIGHT + _GAP_IN_CYCLE) - _GAP_IN_CYCLE


def _places(blockers: Mapping[Name, list[Name]]) -> Iterator[tuple[float, float, Stack]]:
    """Each stack is level with its highest blocker, if there is room."""
    columns = _columns(blockers)
    leftmost = max(columns.values())
    top_of: dict[Name, float] = {}

    def level(stack: Stack) -> float:
        return min((top_of[blocker] for name in stack for blocker in blockers[name] if blocker in top_of), default=0)

    for column in range(leftmost + 1):
        free: float = _MARGIN
        for stack in sorted((each for each in columns if columns[each] == column), key=level):
            frame = _FRAME * any(blocker in stack for blocker in blockers[stack[0]])
            y = max(free + 2.5 * frame, level(stack))
            yield _MARGIN + _FRAME + (leftmost - column) * _COLUMN, y, stack
            top_of |= {name: y + at * (HEIGHT + _GAP_IN_CYCLE) for at, name in enumerate(stack)}
            free = y + _height(stack) + frame + _GAP


def _in_order(knot: Sequence[Name], blockers: Mapping[Name, list[Name]]) -> Stack:
    """Each member above the one that it waits on, as far as that can be."""
    walked: dict[Name, None] = {}
    ahead = [min(knot)]
    while ahead:
        if (name := ahead.pop()) not in walked:
            walked[name] = None
            ahead += [blocker for blocker in blockers[name] if blocker in knot]
    return tuple(walked)


def _across(stops: Sequence[Node], *, fans_out: bool) -> tuple[str, float, float]:
    """An arrow's path, and the middle of its label, which sits where the arrow runs alone."""
    first, second = stops[:2]
    path = f"M{first.x + WIDTH} {first.y + HEIGHT / 2}"
    for start, end in pairwise(stops):
        y, to_y = start.y + HEIGHT / 2, end.y + HEIGHT / 2
        bend = start.x + WIDTH + 4 if fans_out and start is first else end.x - 60
        path += f"H{bend}C{bend + 28} {y} {bend + 16} {to_y} {bend + 44} {to_y}H{end.x - 2}"
    if len(stops) > 2:
        return path, second.x + WIDTH / 2, second.y + HEIGHT / 2
    return (
        (path, second.x - 50, second.y + HEIGHT / 2) if fans_out else (path, first.x + WIDTH + 40, first.y + HEIGHT / 2)
    )


def _within(start: Node, end: Node) -> tuple[str, float, float]:
    """The same, between two members of a stack."""
    if end.y - start.y == HEIGHT + _GAP_IN_CYCLE:
        middle = start.x + WIDTH / 2
        return f"M{middle} {start.y + HEIGHT}V{end.y - 2}", middle, start.y + HEIGHT + _GAP_IN_CYCLE / 2 - 4
    x, y, to_y = start.x + WIDTH, start.y + HEIGHT / 2 + 12, end.y + HEIGHT / 2 - 12
    bow = x + _BOW * 4 / 3 - 16
    return f"M{x} {y}C{bow} {y} {bow} {to_y} {x + 2} {to_y}", x + _BOW - 12, (y + to_y) / 2
