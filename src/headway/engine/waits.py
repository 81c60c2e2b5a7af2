"""The wait graph: who waits on whom, and whether the wait can still end.

Nodes are runs and edges are their open waits. A cycle is evidence, not a verdict: it is a deadlock only when
nobody outside can release it and none of its members has made progress lately. A run queued behind a troubled
one is not blamed. It keeps waiting and names its root cause, so that one trouble makes one alert.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from headway.engine.graphs import strongly_connected_components
from headway.engine.run import RunState
from headway.engine.summary import Wait
from headway.model.events import Instant, ListedWait
from headway.model.time import Moment
from headway.model.verdicts import ENDED, TROUBLED, Reason, Verdict, verdict

# Two agents that answer each other form a cycle for an instant.
CYCLE_SETTLES_S = 10.0
YEAR_S = 365 * 86400.0


class Edge(Struct, frozen=True):
    wait: Wait
    blocker: RunState | None
    """None for a person, an external system, or an agent that was never seen."""

    @property
    def on_agent(self) -> bool:
        return self.wait.event.blocker_type == "agent" and not self.wait.event.needs_person

    @property
    def on_external(self) -> bool:
        return self.wait.event.blocker_type == "external" and not self.wait.event.needs_person

    @property
    def blocker_unknown(self) -> bool:
        return self.on_agent and self.blocker is None and not isinstance(self.wait.event, ListedWait)


class Cycle(Struct, frozen=True):
    members: list[RunState]
    """In the order of their waits, from the first by name."""
    reason: Reason


class WaitGraph:
    def __init__(
        self, waiters: Iterable[RunState], find: Callable[[RunState, Wait], RunState | None], now: Moment
    ) -> None:
        self._now = now
        self.edges = {
            run: [Edge(wait, find(run, wait)) for wait in run.summary.open_waits(now)]
            for run in sorted(waiters, key=lambda run: run.key)
        }
        self.cycles = self._find_cycles()
        self.cycle_of = {member: cycle for cycle in self.cycles for member in cycle.members}

    def judge(self, run: RunState) -> Verdict:
        for rule in (self._on_person, self._in_cycle, self._blocker_ended, self._overdue, self._unaccounted):
            if answer := rule(run, self.edges[run]):
                return answer
        external = next((edge for edge in self.edges[run] if edge.on_external), None)
        return _because("on_external", external) if external else _because("on_agent", self.edges[run][0])

    def _on_person(self, run: RunState, edges: list[Edge]) -> Verdict | None:
        asked = [edge for edge in edges if edge.wait.event.needs_person]
        if overdue := self._overdue(run, asked):
            return verdict("human_overdue", overdue.subject)
        return _because("needs_human", asked[0]) if asked else None

    def _in_cycle(self, run: RunState, edges: list[Edge]) -> Verdict | None:
        if cycle := self.cycle_of.get(run):
            return _because(cycle.reason, next(e for e in edges if e.blocker and self.cycle_of.get(e.blocker) is cycle))
        return None

    def _blocker_ended(self, run: RunState, edges: list[Edge]) -> Verdict | None:
        ended: list[tuple[Instant, Edge]] = []
        for edge in edges:
            if edge.blocker and edge.blocker.own.state in ENDED:
                ended.append((_ended_at(edge.blocker), edge))
            elif edge.on_agent and not (edge.blocker_unknown and self._is_old(run, edge)):
                return None
        if not ended:
            return None
        # A run that gathers several results has nothing to do until the last of them.
        at, edge = max(ended, key=lambda pair: pair[0])
        return None if run.summary.within_window(at, self._now) else _because("blocker_ended", edge)

    def _overdue(self, run: RunState, edges: list[Edge]) -> Verdict | None:
        for edge in edges:
            if edge.wait.due_at is not None and self._now.reached(edge.wait.due_at):
                return _because("wait_overdue", edge)
        return None

    def _unaccounted(self, run: RunState, edges: list[Edge]) -> Verdict | None:
        for edge in edges:
            if edge.blocker_unknown and self._is_old(run, edge):
                return _because("blocker_unknown", edge)
        for edge in edges:
            if edge.on_external and edge.wait.due_at is None and self._is_old(run, edge):
                return _because("wait_without_deadline", edge)
        return None

    def _is_old(self, run: RunState, edge: Edge) -> bool:
        return not run.summary.within_window(edge.wait.since, self._now)

    def _find_cycles(self) -> list[Cycle]:
        # Whoever also waits on a person or on the outside world can still be released.
        held = {run: edges for run, edges in self.edges.items() if all(edge.on_agent for edge in edges)}
        while len(held) > 1 or any(edge.blocker is run for run, edges in held.items() for edge in edges):
            tangles = [set(knot) for knot in strongly_connected_components(_blockers(held))]
            binding = {run: _binding_edges(run, held[run], tangle) for tangle in tangles for run in tangle}
            if all(len(edges) == len(held[run]) for run, edges in binding.items()):
                return [self._judge_cycle(tangle, binding) for tangle in tangles]
            held = {run: binding[run] for run in held if run in binding}
        return []

    def _judge_cycle(self, members: set[RunState], edges: Mapping[RunState, list[Edge]]) -> Cycle:
        summaries = [run.summary for run in members]
        progress = [run.began_at if run.progress_at is None else run.progress_at for run in summaries]
        waits = [edge.wait.since for run in members for edge in edges[run] if edge.blocker in members]
        stale_at = max(max(progress) + max(run.window_s for run in summaries), max(waits) + CYCLE_SETTLES_S)
        error_s = max(run.clock_error_s for run in summaries)
        now = self._now
        doubtful = (
            any(run.summary.faults or run.own.state == "unreachable" for run in members)
            or not now.reached(max(progress + waits))
            or now.reached(min(progress + waits) + YEAR_S)
            or now.reached(stale_at - error_s) != now.reached(stale_at + error_s)
        )
        reason: Reason = "cycle_unproven" if doubtful else "stale_cycle" if now.reached(stale_at) else "fresh_cycle"
        return Cycle(_walk(members, edges), reason)

    def root_causes(self) -> dict[RunState, RunState]:
        """For each run that merely waits, the nearest run down its chain that is in trouble or waits on a person."""
        queued_behind: dict[RunState, list[RunState]] = {}
        for run, blockers in _blockers(self.edges).items():
            if run.verdict.state == "waiting" and not run.verdict.needs_person:
                for blocker in blockers:
                    queued_behind.setdefault(blocker, []).append(run)
        causes: dict[RunState, RunState] = {}
        queue = deque((run, run) for run in queued_behind if run.verdict.state in TROUBLED or run.verdict.needs_person)
        while queue:
            blocker, cause = queue.popleft()
            for run in queued_behind.get(blocker, ()):
                if run not in causes:
                    causes[run] = cause
                    queue.append((run, cause))
        return causes


def _because(reason: Reason, edge: Edge) -> Verdict:
    return verdict(reason, edge.wait.event.wait)


def _blockers(edges: Mapping[RunState, list[Edge]]) -> dict[RunState, list[RunState]]:
    return {run: [edge.blocker for edge in its_edges if edge.blocker] for run, its_edges in edges.items()}


def _ended_at(run: RunState) -> Instant:
    """Asked only of a run that has ended."""
    ending = run.summary.ending or run.summary.claim
    return ending.observed_at if ending else run.summary.life_at


def ended_before(run: RunState, at: Instant) -> bool:
    return run.own.state in ENDED and _ended_at(run) < at


def _binding_edges(run: RunState, edges: list[Edge], tangle: set[RunState]) -> list[Edge]:
    """Leave out the waits of each group that can reach its quorum outside the tangle."""
    outside = Counter(edge.wait.event.group for edge in edges if edge.blocker not in tangle)

    def can_be_released(wait: Wait) -> bool:
        group, quorum = wait.event.group, wait.event.quorum
        return bool(group and quorum and outside[group] + run.summary.waits_ended.get(group, 0) >= quorum)

    return [edge for edge in edges if not can_be_released(edge.wait)]


def _walk(members: set[RunState], edges: Mapping[RunState, list[Edge]]) -> list[RunState]:
    visited: dict[RunState, None] = {}
    ahead = [min(members, key=lambda run: run.key)]
    while ahead:
        if (run := ahead.pop()) not in visited:
            visited[run] = None
            ahead += [edge.blocker for edge in reversed(edges[run]) if edge.blocker and edge.blocker in members]
    return list(visited)
