"""Which wait of a deadlock to break."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from headway.engine.graphs import strongly_connected_components
from headway.model.records import EdgeRecord, OperationRecord

# Each try walks the whole tangle.
EDGES_TRIED = 25

RunKey = tuple[str, str]
"""An operation, and a run in it."""


class Deadlock(Struct, frozen=True):
    """Runs that wait on each other, and the waits between them."""

    members: list[RunKey]
    edges: list[EdgeRecord]


def waiter_of(edge: EdgeRecord) -> RunKey:
    return edge.operation_id, edge.waiter


def blocker_of(edge: EdgeRecord) -> RunKey:
    return edge.blocker_operation or edge.operation_id, edge.blocker


def deadlocks(operations: Sequence[OperationRecord]) -> list[Deadlock]:
    """The cycles of operations that are judged together. A record names their members without their operations."""
    edges = []
    for operation in operations:
        members = {member for cycle in operation.cycles for member in cycle}
        edges += [e for e in operation.edges if e.blocker_type == "agent" and {e.waiter, e.blocker} <= members]
    found = [Deadlock(knot, []) for knot in _knots(edges)]
    tangle_of = {member: tangle for tangle in found for member in tangle.members}
    for edge in edges:
        if (tangle := tangle_of.get(waiter_of(edge))) and tangle is tangle_of.get(blocker_of(edge)):
            tangle.edges.append(edge)
    return found


def edge_to_break(
    edges: Sequence[EdgeRecord], drawbacks: Callable[[EdgeRecord], tuple[bool, ...]] = lambda _: ()
) -> EdgeRecord | None:
    """Rank the waits of one cycle. A wait on a person, or for a person's authority, is never the answer.

    Best is a wait whose end leaves no cycle. Next, the one with the least `drawbacks`, and one that alone holds its
    waiter. Then the newest, which closed the cycle and has had the least built on it.
    """
    held_by = Counter(map(waiter_of, edges))
    ranked = sorted(
        (edge for edge in edges if edge.blocker_type == "agent" and edge.authority is None),
        key=lambda edge: (
            drawbacks(edge),
            held_by[waiter_of(edge)] > 1,
            -edge.since.timestamp(),
            waiter_of(edge),
            blocker_of(edge),
        ),
    )
    for edge in ranked[:EDGES_TRIED]:
        if not _knots([other for other in edges if other is not edge]):
            return edge
    return next(iter(ranked), None)


def _knots(edges: Sequence[EdgeRecord]) -> list[list[RunKey]]:
    blockers: dict[RunKey, list[RunKey]] = {}
    for edge in edges:
        blockers.setdefault(waiter_of(edge), []).append(blocker_of(edge))
    return strongly_connected_components(blockers)
