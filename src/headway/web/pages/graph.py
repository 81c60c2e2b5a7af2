"""Lay out a wait graph. Waiters go to the left of their blockers, and the members of a cycle share a column."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Literal, NamedTuple

import sqlalchemy as sa

from headway.engine.explain import short_id
from headway.engine.graphs import strongly_connected_components
from headway.model.events import RunKey
from headway.model.records import EdgeRecord, OperationRecord, RunRecord
from headway.recovery.deadlock import blocker_of, deadlocks, waiter_of, waits_to_break
from headway.server import clock
from headway.storage import fleet, urgency
from headway.web.pages import labels

MAX_EDGES = 60
WIDTH, HEIGHT = 184, 58
LINE_LENGTH = 15

_MARGIN, _COLUMN, _GAP, _GAP_IN_CYCLE, _CURVE, _FRAME = 16, WIDTH + 132, 16, 68, 64, 14
_WAYPOINT = "waypoint"
_TAG_LENGTH = 9
_CROWDED_ABOVE = 16
_CROWDED_HEIGHT = 560  # As in details.css.
_LABEL, _BREAK_LABEL = (60, 18), (80, 34)
_REACHES = (64, 36, 50, 76)
"""How far the curves beside a stack swing out. They take turns, so that they do not run together."""
_ALONG_A_CURVE = (0.5, 0.42, 0.58, 0.34, 0.66, 0.26, 0.74)

NodeId = tuple[str, str, str]
"""A node's blocker type, its operation if it is an agent, and its name."""
Stack = tuple[NodeId, ...]
"""One node, or a strongly connected component, drawn from top to bottom."""
Mark = Literal["plain", "cycle", "break"]


class Node(NamedTuple):
    x: float
    y: float
    type: str
    name: str
    run: RunRecord | None
    lines: Sequence[labels.Line] = ()
    """Its name, shortened to fit."""
    tag: str = ""
    """Tells it from other runs of the same agent."""


class Arrow(NamedTuple):
    edge: EdgeRecord
    waiter: Node
    blocker: Node
    mark: Mark
    path: str
    label_x: float
    label_y: float
    has_label: bool = True
    """False if there was no free place for it."""


class Frame(NamedTuple):
    """The box around a cycle."""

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
    label_size: tuple[int, int] = _LABEL
    break_label_size: tuple[int, int] = _BREAK_LABEL

    @property
    def is_crowded(self) -> bool:
        return len(self.arrows) > _CROWDED_ABOVE

    @property
    def has_tall_frame(self) -> bool:
        return any(frame.y + frame.height > _CROWDED_HEIGHT for frame in self.frames)


def build(connection: sa.Connection, operations: Sequence[OperationRecord]) -> Graph | None:
    """Return the graph of operations that are judged together, or None if nothing waits."""
    if not (edges := [edge for operation in operations for edge in operation.edges]):
        return None
    cycles, now = deadlocks(operations), clock.now()
    breaks = [edge for edge in waits_to_break(connection, cycles[:MAX_EDGES]) if edge]
    in_cycles = [edge for cycle in cycles for edge in cycle.edges]
    others = _by_urgency(edges, urgency.in_trouble(connection, [operation.operation for operation in operations]))
    drawn = list(dict.fromkeys([*breaks, *in_cycles, *others]))[:MAX_EDGES]
    runs = fleet.named_runs(connection, [end(edge) for edge in drawn for end in (waiter_of, blocker_of)], now)
    return _layout(drawn, set(in_cycles), breaks, runs)._replace(at=now, undrawn=len(set(edges)) - len(drawn))


def _by_urgency(edges: list[EdgeRecord], in_trouble: set[RunKey]) -> list[EdgeRecord]:
    """Put first one wait of each run that is in trouble, then waits on people and external systems, then the rest."""
    firsts: dict[RunKey, EdgeRecord] = {}
    for edge in edges:
        for key in (waiter_of(edge), blocker_of(edge))[: 2 if edge.blocker_type == "agent" else 1]:
            if key in in_trouble:
                firsts.setdefault(key, edge)
    rest = sorted(edges, key=lambda e: (e.blocker_type == "agent" and not e.authority, blocker_of(e) not in in_trouble))
    return [*firsts.values(), *rest]


def _layout(
    edges: list[EdgeRecord], in_cycles: set[EdgeRecord], breaks: list[EdgeRecord], runs: Mapping[RunKey, RunRecord]
) -> Graph:
    framed = {_ends(edge)[0] for edge in edges if edge in in_cycles}
    routes = _routes(edges)
    nodes: dict[NodeId, Node] = {}
    frames: list[Frame] = []
    for x, y, stack in _positions(_blockers(routes)):
        for at, name in enumerate(stack):
            run = runs.get(name[1:]) if name[0] == "agent" else None
            nodes[name] = Node(x, y + at * (HEIGHT + _GAP_IN_CYCLE), name[0], run.agent if run else name[2], run)
        if framed.intersection(stack):
            is_stale = any((run := nodes[name].run) and run.reason == "stale_cycle" for name in stack)
            size = WIDTH + _CURVE + 2 * _FRAME + 32, _height(stack) + 3.5 * _FRAME
            frames.append(Frame(x - _FRAME, y - 2.5 * _FRAME, *size, is_stale))
    nodes = _with_names(nodes)
    drawn = [node for node in nodes.values() if node.type != _WAYPOINT]
    outgoing, curves = Counter(route[0] for route in routes), Counter[float]()
    places = labels.FreePlaces([labels.Box(node.x, node.y, WIDTH, HEIGHT) for node in drawn])
    arrows = []
    # The waits to break come first, so their labels always find a place.
    for edge, route in zip(edges, routes, strict=True):
        stops = [nodes[name] for name in route]
        is_stale = stops[0].run is not None and stops[0].run.reason == "stale_cycle"
        mark: Mark = "break" if is_stale and edge in breaks else "cycle" if edge in in_cycles else "plain"
        if stops[1].x > stops[0].x:
            path, spots = _arrow_across(stops, fans_out=outgoing[route[0]] > 1)
        else:
            path, spots = _arrow_within(stops[0], stops[1], curves)
        spot = places.take(spots, _BREAK_LABEL if mark == "break" else _LABEL, by_force=mark == "break")
        arrows.append(Arrow(edge, stops[0], stops[-1], mark, path, *(spot or spots[0]), has_label=spot is not None))
    right = max(node.x + WIDTH + (_CURVE + _FRAME + 32) * (name in outgoing) for name, node in nodes.items())
    bottom = max(node.y for node in nodes.values()) + HEIGHT + _FRAME
    return Graph(right + _MARGIN, bottom + _MARGIN, drawn, arrows, frames)


def _with_names(nodes: dict[NodeId, Node]) -> dict[NodeId, Node]:
    """Give each node a text that fits in it and that no other node has."""
    real = {id: node for id, node in nodes.items() if node.type != _WAYPOINT}
    texts = labels.shortened([short_id(node.name) for node in real.values()], 2 * LINE_LENGTH)
    namesakes = Counter(node.name for node in real.values() if node.run)
    twins = {id: node.run for id, node in real.items() if node.run and namesakes[node.name] > 1}
    # Runs of different operations may also share their id.
    ids = Counter(run.run for run in twins.values())
    tag_of = {id: short_id(run.run if ids[run.run] == 1 else run.operation) for id, run in twins.items()}
    tags = labels.shortened(tag_of.values(), _TAG_LENGTH)
    return nodes | {
        id: node._replace(
            lines=labels.wrapped(texts[short_id(node.name)], LINE_LENGTH), tag=tags.get(tag_of.get(id, ""), "")
        )
        for id, node in real.items()
    }


def _ends(edge: EdgeRecord) -> tuple[NodeId, NodeId]:
    on_agent = edge.blocker_type == "agent"
    return ("agent", *waiter_of(edge)), (edge.blocker_type, blocker_of(edge)[0] if on_agent else "", edge.blocker)


def _routes(edges: Sequence[EdgeRecord]) -> list[list[NodeId]]:
    """Return each edge's nodes, with a waypoint in each column that it crosses so that it never runs behind a node."""
    ends = [list(_ends(edge)) for edge in edges]
    column_of = {name: column for stack, column in _columns(_blockers(ends)).items() for name in stack}
    return [
        [
            waiter,
            *((_WAYPOINT, str(number), str(at)) for at in range(column_of[waiter] - column_of[blocker] - 1)),
            blocker,
        ]
        for number, (waiter, blocker) in enumerate(ends)
    ]


def _blockers(routes: Sequence[list[NodeId]]) -> dict[NodeId, list[NodeId]]:
    blockers: dict[NodeId, list[NodeId]] = {name: [] for route in routes for name in route}
    for route in routes:
        for waiter, blocker in pairwise(route):
            blockers[waiter].append(blocker)
    return blockers


def _columns(blockers: Mapping[NodeId, list[NodeId]]) -> dict[Stack, int]:
    """Return each stack's column, counted from the right. A stack goes just left of its leftmost blocker."""
    stack_of: dict[NodeId, Stack] = {name: (name,) for name in blockers}
    for component in strongly_connected_components(blockers):
        stack_of |= dict.fromkeys(component, _stack(component, blockers))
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


def _positions(blockers: Mapping[NodeId, list[NodeId]]) -> Iterator[tuple[float, float, Stack]]:
    """Yield the position of each stack. It is level with its highest blocker, if there is room."""
    columns = _columns(blockers)
    leftmost = max(columns.values())
    top_of: dict[NodeId, float] = {}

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


def _stack(component: Sequence[NodeId], blockers: Mapping[NodeId, list[NodeId]]) -> Stack:
    """Order a component so that, where possible, each member is above the one that it waits on."""
    visited: dict[NodeId, None] = {}
    pending = [min(component)]
    while pending:
        if (name := pending.pop()) not in visited:
            visited[name] = None
            pending += [blocker for blocker in blockers[name] if blocker in component]
    return tuple(visited)


def _arrow_across(stops: Sequence[Node], *, fans_out: bool) -> tuple[str, list[labels.Point]]:
    """Return the SVG path of an arrow between columns, and the place for its label, which no other arrow shares."""
    first, second = stops[:2]
    path = f"M{first.x + WIDTH} {first.y + HEIGHT / 2}"
    for start, end in pairwise(stops):
        y, to_y = start.y + HEIGHT / 2, end.y + HEIGHT / 2
        bend = start.x + WIDTH + 4 if fans_out and start is first else end.x - 60
        path += f"H{bend}C{bend + 28} {y} {bend + 16} {to_y} {bend + 44} {to_y}H{end.x - 2}"
    if len(stops) > 2:
        return path, [(second.x + WIDTH / 2, second.y + HEIGHT / 2)]
    return path, [(second.x - 50, second.y + HEIGHT / 2) if fans_out else (first.x + WIDTH + 40, first.y + HEIGHT / 2)]


def _arrow_within(start: Node, end: Node, curves: Counter[float]) -> tuple[str, list[labels.Point]]:
    """Return the SVG path of an arrow within a stack, and the places for its label. `curves` counts them by column."""
    if end.y - start.y == HEIGHT + _GAP_IN_CYCLE:
        middle = start.x + WIDTH / 2
        return f"M{middle} {start.y + HEIGHT}V{end.y - 2}", [(middle, start.y + HEIGHT + _GAP_IN_CYCLE / 2 - 4)]
    reach = _REACHES[curves[start.x] % len(_REACHES)]
    curves[start.x] += 1
    x, y, to_y = start.x + WIDTH, start.y + HEIGHT / 2 + 12, end.y + HEIGHT / 2 - 12
    bulge = x + reach * 4 / 3
    spots = [(x + 4 * reach * t * (1 - t), y + (to_y - y) * t * t * (3 - 2 * t)) for t in _ALONG_A_CURVE]
    return f"M{x} {y}C{bulge} {y} {bulge} {to_y} {x + 2} {to_y}", spots
