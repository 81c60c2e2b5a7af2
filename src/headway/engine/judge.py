"""Keep the verdicts of an operation, and of the operations linked to it, up to date as events arrive and time passes.

A verdict changes when an event arrives or a deadline passes. The judge processes both in the order of the collector's
clock, so reading a day of logs at once gives the same history as watching them live.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import groupby, islice
from math import inf
from operator import attrgetter

from headway.engine import rules
from headway.engine.aliases import Aliases
from headway.engine.follow_up import follow_up_of
from headway.engine.order import CausalOrder, Entry
from headway.engine.run import RunState, warrants_attention
from headway.engine.summary import OpenWait
from headway.engine.waits import WaitGraph, ended_before, graph_inputs
from headway.model import events as ev
from headway.model.events import Event, Instant, RunKey
from headway.model.time import Moment
from headway.model.verdicts import RESTS_ON_SILENCE, Verdict, verdict

# Evaluating the whole wait graph at every step would be quadratic in a huge one. So a token bucket limits the edges
# evaluated: a small graph is evaluated at every step, and a huge one gets a coarser history.
EDGE_BUDGET_PER_STEP = 4
MAX_EDGE_BUDGET = 2000
MAX_DEPTH = 16  # Of subagents within subagents.

LINKING = frozenset({ev.WaitStarted, ev.ListedWait, ev.Joined})
"""The kinds of event that can have a `linked_operation`."""

_DISMISSING = (ev.Dismissed, ev.Closed)
_observed_at = attrgetter("observed_at")


class Judge:
    def __init__(self, *, window_s: float = ev.DEFAULT_WINDOW_S, blind: Sequence[ev.MonitorBlind] = ()) -> None:
        """`window_s` applies to runs that state no window. `blind` lists the periods in which Headway was down."""
        self.aliases = Aliases()
        self._window_s = window_s
        self.blind = blind
        self._reset()

    def _reset(self) -> None:
        self.orders: dict[str, CausalOrder] = {}
        self.runs: dict[RunKey, RunState] = {}
        self.clock: Instant = -inf
        self.graph = WaitGraph((), self._blocker_of, Moment(self.clock))
        self.graph_due: Instant = inf
        self._orphans: dict[RunKey, dict[RunState, None]] = {}  # By the parent that has not been seen yet.
        self._by_agent: dict[tuple[str, str], dict[RunState, None]] = {}  # By operation and agent name.
        self._deadlines: list[tuple[Instant, RunKey]] = []  # A heap.
        self._waiters: dict[RunState, int] = {}  # With each one's number of waits.
        self._graph_inputs: dict[RunState, object] = {}  # What the graph last read of each run that is not working.
        self._graph_views: dict[RunState, object] = {}  # What each waiter's record last took from the graph.
        self._edge_count = 0
        self._edge_budget = MAX_EDGE_BUDGET
        self._graph_outdated = False
        self._changed: dict[RunState, None] = {}
        self._changed_since_prompt: dict[str, set[RunState]] = {}  # By operation.

    def advance(self, events: Iterable[Event], now: Instant) -> list[RunState]:
        """Add events observed by `now`, move the clock to `now`, and return the runs whose records may have changed."""
        for at, batch in groupby(self._apply_aliases(sorted(events, key=_observed_at)), _observed_at):
            self._run_deadlines_before(at)
            self._step(at, list(batch))
        self._run_deadlines_before(now)
        # Catch up on a huge graph before the clock jumps to `now`, so that its deadlines get their true times.
        while self._graph_outdated and self.clock < now:
            self._evaluate_graph()
            self._run_deadlines_before(now)
        self._step(now, [])
        if self._graph_outdated:
            self._evaluate_graph()
        changed, self._changed = self._changed, {}
        return list(changed)

    def _apply_aliases(self, events: list[Event]) -> list[Event]:
        """Return the events under their true names. If a known run is renamed, reset and return all events so far."""
        if self.aliases.learn(events) and any(self.aliases.true_name(*key) != key for key in self.runs):
            earlier = [entry.event for order in self.orders.values() for entry in order.entries]
            events = sorted(earlier + events, key=_observed_at)
            self._reset()
        return self.aliases.apply(events)

    def _run_deadlines_before(self, until: Instant) -> None:
        while (due := min(self._deadlines[0][0], self.graph_due) if self._deadlines else self.graph_due) < until:
            self._step(due, [])

    def _step(self, at: Instant, batch: list[Event]) -> None:
        """Move the clock to one instant, add its events, and evaluate the runs that they or a deadline affect."""
        # Delayed events arrive with an earlier time, but the clock never goes back.
        self.clock = at = max(at, self.clock)
        runs = self._add_events(batch) if batch else {}
        while self._deadlines and self._deadlines[0][0] <= at:
            due, key = heappop(self._deadlines)
            if (run := self.runs[key]).due == due:
                run.due = inf
                runs[run] = None
        for run in runs:
            self._evaluate_run(run)
        if self.graph_due <= at:
            self._graph_outdated, self.graph_due = True, inf
        self._edge_budget = min(self._edge_budget + EDGE_BUDGET_PER_STEP, MAX_EDGE_BUDGET + self._edge_count)
        if self._graph_outdated and self._edge_budget >= self._edge_count:
            self._edge_budget -= self._edge_count
            self._evaluate_graph()
        for event in batch:
            if isinstance(event, _DISMISSING):
                self._dismiss(event)

    def _add_events(self, batch: list[Event]) -> dict[RunState, None]:
        """Order and fold new events, and return the runs that they affect."""
        by_operation: dict[str, list[Event]] = {}
        for event in batch:
            by_operation.setdefault(event.operation, []).append(event)
        affected: dict[RunState, None] = {}
        for operation, events in by_operation.items():
            order = self.orders.get(operation) or self.orders.setdefault(operation, CausalOrder())
            removed, placed = order.add(events)
            removed_by_run = Counter(entry.event.run for entry in removed) if removed else None
            by_run: dict[str, list[Entry]] = {}
            for entry in placed:
                by_run.setdefault(entry.event.run, []).append(entry)
            for name, entries in by_run.items():
                if (run := self.runs.get((operation, name))) is None:
                    run = self.runs[operation, name] = RunState(entries[0].event, self._window_s)
                    self._graph_outdated |= bool(self._waiters)
                before = run.summary.started
                run.extend(entries, removed_by_run[name] if removed_by_run else 0)
                if (started := run.summary.started) is not before and started and started.agent:
                    self._by_agent.setdefault((operation, started.agent), {})[run] = None
                    self._graph_outdated |= bool(self._waiters)
                affected[run] = self._changed[run] = None
                if started is not before or run.parent:
                    self._update_family(run)
        return affected

    def _update_family(self, run: RunState) -> None:
        """Link a run to its parent and children, and mark its ancestors as changed: their receipts cover its work."""
        started = run.summary.started
        if started and started.parent and not run.parent:
            key = self.aliases.true_name(run.operation, started.parent)
            self._orphans.setdefault(key, {})[run] = None
            if key in self.runs:
                self._adopt_orphans(self.runs[key])
        self._adopt_orphans(run)
        for ancestor in islice(run.lineage(), MAX_DEPTH):
            if ancestor.has_receipt:
                ancestor.forget_work()
                self._changed[ancestor] = None

    def _adopt_orphans(self, parent: RunState) -> None:
        for child in self._orphans.pop(parent.key, ()):
            # A sender may name parents in a circle, or in a chain of any length.
            ancestors = list(islice(parent.lineage(), MAX_DEPTH))
            if child not in ancestors and len(ancestors) < MAX_DEPTH:
                child.parent, parent.children[child] = parent, None

    def _evaluate_run(self, run: RunState) -> None:
        """Apply the rules to a run and schedule its next deadline. A waiting run's verdict is left to the graph."""
        now = Moment(self.clock)
        before, run.own = run.own, rules.evaluate(run.summary, now)
        state = run.own.leaning or run.own.state
        had_waiters = bool(self._waiters)
        if had_waiters:
            self._edge_count -= self._waiters.pop(run, 0)
        if state == "waiting" or (state == "unreachable" and run.summary.open_waits(now)):
            self._waiters[run] = len(run.summary.waits)
            self._edge_count += len(run.summary.waits)
        if state != "waiting":
            run.root_cause = None
            self._record(run, run.own, now)
        if had_waiters or self._waiters:
            self._note_graph_inputs(run, before, now)
        if now.next_change < run.due:
            run.due = now.next_change
            heappush(self._deadlines, (run.due, run.key))

    def _note_graph_inputs(self, run: RunState, before: Verdict, now: Moment) -> None:
        """Have the graph rebuilt if anything that it reads of this run has changed. A heartbeat changes nothing."""
        known = self._graph_inputs.pop(run, None)
        if run.own.state == "working":
            self._graph_outdated |= before.state != "working"
            return
        self._graph_inputs[run] = inputs = graph_inputs(run, now)
        # Any event may end a dismissal, and a waiter's verdict is recorded only with the graph's.
        self._graph_outdated |= inputs != known or run.own != before or run.dismissed_at is not None
        if not self._graph_outdated and run in self._waiters:
            # Its verdict stands, but its time and cost are recorded with that.
            run.record_verdict(run.verdict, self.clock)

    def _evaluate_graph(self) -> None:
        """Rebuild the wait graph, and update the verdict and the root cause of each waiting run."""
        now = Moment(self.clock)
        self.graph = WaitGraph(self._waiters, self._blocker_of, now)
        for run in self.graph.edges:
            if run.own.state == "waiting":
                self._record(run, self.graph.evaluate(run), now)
            elif run.own.leaning == "waiting":
                self._record(run, verdict(run.own.reason, leaning=self.graph.evaluate(run).state), now)
        causes = self.graph.root_causes()
        for run in self._waiters:
            run.root_cause = causes.get(run)
        before, self._graph_views = self._graph_views, {run: self.graph.view_of(run) for run in self.graph.edges}
        self._changed |= {run: None for run, view in self._graph_views.items() if not view or view != before.get(run)}
        if not self._waiters:
            self._graph_inputs.clear()
        self.graph_due, self._graph_outdated = now.next_change, False

    def _record(self, run: RunState, found: Verdict, now: Moment) -> None:
        if self.blind and found.reason in RESTS_ON_SILENCE and self._downtime_explains(run, found, now):
            found = verdict("monitor_was_blind")
        if run.record_verdict(found, self.clock):
            self._changed[run] = None
            self._changed_since_prompt.setdefault(run.operation, set()).add(run)

    def _downtime_explains(self, run: RunState, found: Verdict, now: Moment) -> bool:
        """Return whether the run may only seem silent because Headway was down within its window."""
        # A verdict from before the downtime does not rest on it.
        if run.latest and run.latest.verdict.reason == found.reason:
            return False
        return any(
            gap.observed_at - (gap.elapsed_s or 0) < now.at and run.summary.within_window(gap.observed_at, now)
            for gap in self.blind
        )

    def _dismiss(self, event: ev.Dismissed | ev.Closed) -> None:
        """Take out of attention the run that a person dismissed, or the runs that they moved on from with a prompt."""
        if isinstance(event, ev.Dismissed):
            run = self.runs.get((event.operation, event.run))
            if run and (event.undo or warrants_attention(run) or follow_up_of(run)):
                run.dismiss(event, self.clock)
                self._graph_outdated |= bool(self._waiters)
                self._changed[run] = None
        elif event.reason == ev.NEXT_PROMPT:
            for run in self._changed_since_prompt.pop(event.operation, ()):
                if warrants_attention(run) and not run.verdict.needs_person:
                    run.dismissed_at, run.dismissal = self.clock, None
                    self._graph_outdated |= bool(self._waiters)
                    self._changed[run] = None

    def _blocker_of(self, waiter: RunState, wait: OpenWait) -> RunState | None:
        """Find the run that a wait names: by id, or else by agent, the run live when the wait began or the next one."""
        if wait.event.blocker_type != "agent":
            return None
        key = self.aliases.true_name(wait.event.blocker_operation or waiter.operation, wait.event.blocker)
        if key in self.runs:
            return self.runs[key]
        named = [run for run in self._by_agent.get(key, ()) if not ended_before(run, wait.since)]
        others = sorted((run for run in named if run is not waiter), key=lambda run: (run.summary.began_at, run.id))
        live = [run for run in others if run.summary.began_at <= wait.since]
        return live[-1] if live else next(iter(others or named), None)


def linked_operation(event: Event) -> str | None:
    """Return the other operation that must be judged together with this event's, if the event names one."""
    if isinstance(event, ev.WaitStarted):
        return event.blocker_operation
    return event.alias_operation if isinstance(event, ev.Joined) else None
