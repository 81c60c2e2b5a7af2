"""Find the deadlocks in stored operations, and choose the wait to break in each."""

from collections import Counter
from collections.abc import Callable, Sequence

import sqlalchemy as sa
from msgspec import Struct

from headway.engine.graphs import strongly_connected_components
from headway.model.events import RunKey
from headway.model.records import EdgeRecord, OperationRecord
from headway.recovery import repository

# Each try searches the whole deadlock for cycles.
EDGES_TRIED = 25


class Deadlock(Struct, frozen=True):
    """Runs that wait on each other, and the waits between them."""

    members: list[RunKey]
    edges: list[EdgeRecord]


def waiter_of(edge: EdgeRecord) -> RunKey:
    return edge.operation_id, edge.waiter


def blocker_of(edge: EdgeRecord) -> RunKey:
    return edge.blocker_operation or edge.operation_id, edge.blocker


def deadlocks(operations: Sequence[OperationRecord]) -> list[Deadlock]:
    """Return the deadlocks of operations that are judged together.

    They are computed from the edges, because a record lists a cycle's members without their operations.
    """
    edges = []
    for operation in operations:
        members = {member for cycle in operation.cycles for member in cycle}
        edges += [e for e in operation.edges if e.blocker_type == "agent" and {e.waiter, e.blocker} <= members]
    found = [Deadlock(members, []) for members in _cycles(edges)]
    deadlock_of = {member: deadlock for deadlock in found for member in deadlock.members}
    for edge in edges:
        if (deadlock := deadlock_of.get(waiter_of(edge))) and deadlock is deadlock_of.get(blocker_of(edge)):
            deadlock.edges.append(edge)
    return found


def waits_to_break(connection: sa.Connection, found: Sequence[Deadlock]) -> list[EdgeRecord | None]:
    """Return the wait to show for each deadlock: the one that its latest proposal chose, or else the best.

    Only a proposal knows which inputs exist and which runs can be reached, so nothing chooses again once there is one.
    """
    operations = {operation for deadlock in found for operation, _ in deadlock.members}
    releases = [each for each in repository.of_operations(connection, operations) if each.action == "release"]
    latest = {(each.key, each.wait): each for each in sorted(releases, key=lambda each: each.id)}

    def choose(deadlock: Deadlock) -> EdgeRecord | None:
        proposed = {
            recovery.id: edge
            for edge in deadlock.edges
            # A wait's id can be used again, in a later deadlock.
            if (recovery := latest.get((waiter_of(edge), edge.wait))) and edge.since <= recovery.proposed_at
        }
        return proposed[max(proposed)] if proposed else edge_to_break(deadlock.edges)

    return list(map(choose, found))


def edge_to_break(
    edges: Sequence[EdgeRecord], drawbacks: Callable[[EdgeRecord], tuple[bool, ...]] = lambda _: ()
) -> EdgeRecord | None:
    """Return the best wait of a deadlock to end. It is never a wait on a person, or for a person's authority.

    Prefer a wait whose end leaves no cycle, then the fewest `drawbacks`, then a waiter's only wait. Among equals take
    the newest, which closed the cycle and has the least work depending on it.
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
        if not _cycles([other for other in edges if other is not edge]):
            return edge
    return next(iter(ranked), None)


def _cycles(edges: Sequence[EdgeRecord]) -> list[list[RunKey]]:
    blockers: dict[RunKey, list[RunKey]] = {}
    for edge in edges:
        blockers.setdefault(waiter_of(edge), []).append(blocker_of(edge))
    return strongly_connected_components(blockers)
