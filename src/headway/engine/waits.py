"""The wait graph: which run waits on which, and whether each wait can still end.

Nodes are runs, and edges are their open waits. A cycle is a deadlock only if nobody outside it can release it and none
of its members has made progress lately. A run that waits behind a troubled one is not blamed. It stays `waiting` and
names its root cause, so that one problem makes one alert.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from headway.engine.graphs import strongly_connected_components
from headway.engine.run import RunState
from headway.engine.summary import OpenWait
from headway.model.events import Instant, ListedWait
from headway.model.time import Moment
from headway.model.verdicts import ENDED, TROUBLED, Reason, Verdict, verdict

WAIT_SETTLES_S = 10.0  # Two agents that answer each other form a cycle for an instant.
IMPLAUSIBLE_AGE_S = 365 * 86400.0  # A wait or progress time that is older suggests a wrong clock.


class Edge(Struct, frozen=True):
    wait: OpenWait
    blocker: RunState | None  # None for a person, an external system, or an agent that was never seen.

    @property
    def on_agent(self) -> bool:
        return self.wait.event.blocker_type == "agent" and not self.wait.event.needs_person

    @property
    def on_external(self) -> bool:
        return self.wait.event.blocker_type == "external" and not self.wait.event.needs_person

    @property
    def blocker_unknown(self) -> bool:
        return self.on_agent and self.blocker is None and not isinstance(self.wait.event, ListedWait)

    def verdict(self, reason: Reason) -> Verdict:
        return verdict(reason, self.wait.event.wait)


class Cycle(Struct, frozen=True):
    members: list[RunState]  # In the order of their waits, starting from the lowest key.
    reason: Reason


class WaitGraph:
    def __init__(
        self, waiters: Iterable[RunState], find_blocker: Callable[[RunState, OpenWait], RunState | None], now: Moment
    ) -> None:
        self._now = now
        self.edges = {
            run: [Edge(wait, find_blocker(run, wait)) for wait in run.summary.open_waits(now)]
            for run in sorted(waiters, key=lambda run: run.key)
        }
        self.cycles = self._find_cycles()
        self.cycle_of = {member: cycle for cycle in self.cycles for member in cycle.members}

    def evaluate(self, run: RunState) -> Verdict:
        """Return the verdict of a waiting run. The first case that applies wins."""
        edges = self.edges[run]
        if on_person := [edge for edge in edges if edge.wait.event.needs_person]:
            overdue = self._first_overdue(on_person)
            return overdue.verdict("human_overdue") if overdue else on_person[0].verdict("needs_human")
        if cycle := self.cycle_of.get(run):
            return next(e for e in edges if e.blocker and self.cycle_of.get(e.blocker) is cycle).verdict(cycle.reason)
        if (ended := self._last_ended(run)) is not None:
            return ended.verdict("blocker_ended")
        if overdue := self._first_overdue(edges):
            return overdue.verdict("wait_overdue")
        for edge in edges:
            if edge.blocker_unknown and self._is_old(run, edge):
                return edge.verdict("blocker_unknown")
        external = [edge for edge in edges if edge.on_external]
        for edge in external:
            if edge.wait.due_at is None and self._is_old(run, edge):
                return edge.verdict("wait_without_deadline")
        return external[0].verdict("on_external") if external else edges[0].verdict("on_agent")

    def view_of(self, run: RunState) -> object:
        """Return what a waiter's record and incident say of other runs, or None if that is too much to compare."""
        if run in self.cycle_of or run.verdict.reason == "blocker_ended":
            return None
        blockers = [(edge, edge.blocker and edge.blocker.agent) for edge in self.edges[run]]
        return blockers, (cause := run.root_cause), cause and (cause.agent, cause.verdict)

    def _last_ended(self, run: RunState) -> Edge | None:
        """Return the edge to the blocker that ended last, if all of them ended over a window ago.

        A run that gathers several results has nothing to do until the last one is in.
        """
        ended: list[tuple[Instant, Edge]] = []
        for edge in self.edges[run]:
            if edge.blocker and edge.blocker.own.state in ENDED:
                ended.append((_ended_at(edge.blocker), edge))
            elif edge.on_agent and not (edge.blocker_unknown and self._is_old(run, edge)):
                return None
        if not ended:
            return None
        at, edge = max(ended, key=lambda pair: pair[0])
        # Asking for the result of a run that ended long ago is a wait too, for an instant.
        has_held = self._now.reached(max(each.wait.since for _, each in ended) + WAIT_SETTLES_S)
        return edge if has_held and not run.summary.within_window(at, self._now) else None

    def _first_overdue(self, edges: list[Edge]) -> Edge | None:
        return next((e for e in edges if e.wait.due_at is not None and self._now.reached(e.wait.due_at)), None)

    def _is_old(self, run: RunState, edge: Edge) -> bool:
        return not run.summary.within_window(edge.wait.since, self._now)

    def _find_cycles(self) -> list[Cycle]:
        """Return the cycles that nothing outside can release, removing releasable edges until none is left."""
        # A run that also waits on a person or an external system can still be released.
        blocked = {run: edges for run, edges in self.edges.items() if all(edge.on_agent for edge in edges)}
        while len(blocked) > 1 or any(edge.blocker is run for run, edges in blocked.items() for edge in edges):
            components = [set(each) for each in strongly_connected_components(_blockers(blocked))]
            binding = {run: _binding_edges(run, blocked[run], members) for members in components for run in members}
            if all(len(edges) == len(blocked[run]) for run, edges in binding.items()):
                return [Cycle(_in_wait_order(each, binding), self._cycle_reason(each, binding)) for each in components]
            blocked = {run: binding[run] for run in blocked if run in binding}
        return []

    def _cycle_reason(self, members: set[RunState], edges: Mapping[RunState, list[Edge]]) -> Reason:
        summaries, now = [run.summary for run in members], self._now
        progress = [run.began_at if run.progress_at is None else run.progress_at for run in summaries]
        waits = [edge.wait.since for run in members for edge in edges[run] if edge.blocker in members]
        stale_at = max(max(progress) + max(run.window_s for run in summaries), max(waits) + WAIT_SETTLES_S)
        error_s = max(run.clock_error_s for run in summaries)
        is_doubtful = (
            any(run.summary.faults or run.own.state == "unreachable" for run in members)
            or not now.reached(max(progress + waits))
            or now.reached(min(progress + waits) + IMPLAUSIBLE_AGE_S)
            or now.reached(stale_at - error_s) != now.reached(stale_at + error_s)
        )
        return "cycle_unproven" if is_doubtful else "stale_cycle" if now.reached(stale_at) else "fresh_cycle"

    def root_causes(self) -> dict[RunState, RunState]:
        """Map each run that merely waits to the nearest run down its chain that is troubled or waits on a person."""
        waiters_of: dict[RunState, list[RunState]] = {}
        for run, blockers in _blockers(self.edges).items():
            if run.verdict.state == "waiting" and not run.verdict.needs_person:
                for blocker in blockers:
                    waiters_of.setdefault(blocker, []).append(run)
        causes: dict[RunState, RunState] = {}
        queue = deque((run, run) for run in waiters_of if run.verdict.state in TROUBLED or run.verdict.needs_person)
        while queue:
            blocker, cause = queue.popleft()
            for run in waiters_of.get(blocker, ()):
                if run not in causes:
                    causes[run] = cause
                    queue.append((run, cause))
        return causes


def graph_inputs(run: RunState, now: Moment) -> object:
    """Return all that the graph reads of a run, besides the rules' own verdict."""
    summary = run.summary
    times = summary.began_at, summary.progress_at, summary.window_s, summary.clock_error_s
    waits = summary.open_waits(Moment(now.at)), summary.waits_ended.copy()
    return run.verdict, run.agent, times, waits, bool(summary.faults), run.own.state in ENDED and _ended_at(run)


def _blockers(edges: Mapping[RunState, list[Edge]]) -> dict[RunState, list[RunState]]:
    return {run: [edge.blocker for edge in its_edges if edge.blocker] for run, its_edges in edges.items()}


def _ended_at(run: RunState) -> Instant:
    ending = run.summary.ending or run.summary.claim
    return ending.observed_at if ending else run.summary.alive_at


def ended_before(run: RunState, at: Instant) -> bool:
    return run.own.state in ENDED and _ended_at(run) < at


def _binding_edges(run: RunState, edges: list[Edge], component: set[RunState]) -> list[Edge]:
    """Return the edges without those of any group that can reach its quorum outside the component."""
    outside = Counter(edge.wait.event.group for edge in edges if edge.blocker not in component)

    def can_be_released(wait: OpenWait) -> bool:
        group, quorum = wait.event.group, wait.event.quorum
        return bool(group and quorum and outside[group] + run.summary.waits_ended.get(group, 0) >= quorum)

    return [edge for edge in edges if not can_be_released(edge.wait)]


def _in_wait_order(members: set[RunState], edges: Mapping[RunState, list[Edge]]) -> list[RunState]:
    visited: dict[RunState, None] = {}
    stack = [min(members, key=lambda run: run.key)]
    while stack:
        if (run := stack.pop()) not in visited:
            visited[run] = None
            stack += [edge.blocker for edge in reversed(edges[run]) if edge.blocker and edge.blocker in members]
    return list(visited)
