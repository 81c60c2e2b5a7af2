"""Carry an operation, and those that its waits join it to, through time.

A verdict changes when evidence arrives or a deadline passes. The judge takes both in the order of the
collector's clock, so a day of logs read at once leaves the history that watching it live would have left.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import groupby
from math import inf
from operator import attrgetter

from headway.engine import rules
from headway.engine.aliases import Aliases
from headway.engine.graphs import connected_components
from headway.engine.order import CausalOrder, Entry
from headway.engine.run import RunState, has_news
from headway.engine.summary import Wait
from headway.engine.waits import WaitGraph, ended_before
from headway.model.events import (
    DEFAULT_WINDOW_S,
    NEXT_PROMPT,
    Closed,
    Dismissed,
    Event,
    Instant,
    Joined,
    MonitorBlind,
    Started,
    WaitStarted,
)
from headway.model.time import Moment
from headway.model.verdicts import RESTS_ON_SILENCE, Verdict, verdict

# Judging the whole graph at every step would be quadratic in a huge one. So each step earns the right to
# judge a few edges: a small graph is judged at every step, and a huge one has a coarser history.
EDGES_EARNED_PER_STEP = 4
EDGES_SAVED_AT_MOST = 2000

_observed_at = attrgetter("observed_at")


class Judge:
    def __init__(self, *, window_s: float = DEFAULT_WINDOW_S, blind: Sequence[MonitorBlind] = ()) -> None:
        self.aliases = Aliases()
        self._window_s = window_s
        self._blind = blind
        self._forget()

    def _forget(self) -> None:
        self.orders: dict[str, CausalOrder] = {}
        self.runs: dict[tuple[str, str], RunState] = {}
        self.clock: Instant = -inf
        self.graph = WaitGraph((), self._blocker_of, Moment(self.clock))
        self.graph_due: Instant = inf
        self._by_agent: dict[tuple[str, str], dict[RunState, None]] = {}
        self._deadlines: list[tuple[Instant, tuple[str, str]]] = []
        self._waiters: dict[RunState, int] = {}
        self._edge_count = 0
        self._edge_credit = EDGES_SAVED_AT_MOST
        self._graph_outdated = False
        self._changed: dict[RunState, None] = {}
        self._unprompted: dict[str, set[RunState]] = {}
        """By operation, the runs whose verdicts have changed since its last prompt."""

    def advance(self, events: Iterable[Event], now: Instant) -> list[RunState]:
        """Take in events observed by `now` and let time pass until then. Return the runs that may read differently."""
        for at, batch in groupby(self._renamed(sorted(events, key=_observed_at)), _observed_at):
            self._pass_time(at)
            self._step(at, list(batch))
        self._pass_time(now)
        # Before the last stretch of quiet, so that a huge graph's deadlines in it are dated when they fell.
        while self._graph_outdated and self.clock < now:
            self._judge_graph()
            self._pass_time(now)
        self._step(now, [])
        if self._graph_outdated:
            self._judge_graph()
        changed, self._changed = self._changed, {}
        return list(changed)

    def _renamed(self, events: list[Event]) -> list[Event]:
        """Put events under their true names. If that renames what is judged already, begin again with all of it."""
        if self.aliases.learn(events) and any(self.aliases.true_name(*key) != key for key in self.runs):
            judged = [entry.event for order in self.orders.values() for entry in order.entries]
            events = sorted(judged + events, key=_observed_at)
            self._forget()
        return self.aliases.apply(events)

    def _pass_time(self, until: Instant) -> None:
        while (due := min(self._deadlines[0][0], self.graph_due) if self._deadlines else self.graph_due) < until:
            self._step(due, [])

    def _step(self, at: Instant, batch: list[Event]) -> None:
        # Evidence that was held somewhere arrives with an earlier time. The clock does not go back for it.
        self.clock = at = max(at, self.clock)
        runs = self._take(batch)
        while self._deadlines and self._deadlines[0][0] <= at:
            due, key = heappop(self._deadlines)
            if (run := self.runs[key]).due == due:
                run.due = inf
                runs[run] = None
        for run in runs:
            self._judge_run(run)
        if self.graph_due <= at:
            self._graph_outdated, self.graph_due = True, inf
        self._edge_credit = min(self._edge_credit + EDGES_EARNED_PER_STEP, EDGES_SAVED_AT_MOST + self._edge_count)
        if self._graph_outdated and self._edge_credit >= self._edge_count:
            self._edge_credit -= self._edge_count
            self._judge_graph()
        for event in batch:
            if isinstance(event, Dismissed | Closed):
                self._quieten(event)

    def _take(self, batch: list[Event]) -> dict[RunState, None]:
        """Order and fold new events, and return the runs that they reach."""
        by_operation: dict[str, list[Event]] = {}
        for event in batch:
            by_operation.setdefault(event.operation, []).append(event)
        reached: dict[RunState, None] = {}
        for operation, events in by_operation.items():
            order = self.orders.get(operation) or self.orders.setdefault(operation, CausalOrder())
            undone, placed = order.add(events)
            lost = Counter(entry.event.run for entry in undone) if undone else None
            by_run: dict[str, list[Entry]] = {}
            for entry in placed:
                by_run.setdefault(entry.event.run, []).append(entry)
            for name, entries in by_run.items():
                run = self.runs.get((operation, name))
                if run is None:
                    run = self.runs[operation, name] = RunState(entries[0].event, self._window_s)
                    self._graph_outdated |= bool(self._waiters)
                started = run.summary.started
                run.extend(entries, lost[name] if lost else 0)
                if run.summary.started is not started:
                    self._index_agent(run, run.summary.started)
                reached[run] = self._changed[run] = None
        return reached

    def _index_agent(self, run: RunState, started: Started | None) -> None:
        if started and started.agent:
            self._by_agent.setdefault((run.operation, started.agent), {})[run] = None
            self._graph_outdated |= bool(self._waiters)

    def _judge_run(self, run: RunState) -> None:
        now = Moment(self.clock)
        before, run.own = run.own, rules.judge(run.summary, now)
        state = run.own.leaning or run.own.state
        if self._waiters and (run in self._waiters or run.own.state != before.state or state != "working"):
            self._graph_outdated = True
            self._edge_count -= self._waiters.pop(run, 0)
        if state == "waiting" or (state == "unreachable" and run.summary.open_waits(now)):
            self._waiters[run] = len(run.summary.waits)
            self._edge_count += len(run.summary.waits)
            self._graph_outdated = True
        if state != "waiting":
            run.root_cause = None
            self._conclude(run, run.own, now)
        if now.next_change < run.due:
            run.due = now.next_change
            heappush(self._deadlines, (run.due, run.key))

    def _judge_graph(self) -> None:
        now = Moment(self.clock)
        self.graph = WaitGraph(self._waiters, self._blocker_of, now)
        for run in self.graph.edges:
            self._changed[run] = None
            if run.own.state == "waiting":
                self._conclude(run, self.graph.judge(run), now)
            elif run.own.leaning == "waiting":
                self._conclude(run, verdict(run.own.reason, leaning=self.graph.judge(run).state), now)
        causes = self.graph.root_causes()
        for run in self._waiters:
            run.root_cause = causes.get(run)
        self.graph_due, self._graph_outdated = now.next_change, False

    def _conclude(self, run: RunState, found: Verdict, now: Moment) -> None:
        if self._blind and found.reason in RESTS_ON_SILENCE and self._was_blind_to(run, found, now):
            found = verdict("monitor_was_blind")
        if run.conclude(found, self.clock):
            self._changed[run] = None
            self._unprompted.setdefault(run.operation, set()).add(run)

    def _was_blind_to(self, run: RunState, found: Verdict, now: Moment) -> bool:
        # What was concluded before Headway went away does not rest on the silence that it missed.
        if run.concluded and run.concluded.reason == found.reason:
            return False
        return any(
            gap.observed_at - (gap.elapsed_s or 0) < now.at and run.summary.within_window(gap.observed_at, now)
            for gap in self._blind
        )

    def _quieten(self, event: Dismissed | Closed) -> None:
        if isinstance(event, Dismissed):
            seen = [self.runs[key] for key in [(event.operation, event.run)] if key in self.runs]
        elif event.reason == NEXT_PROMPT:
            seen = [run for run in self._unprompted.pop(event.operation, ()) if not run.verdict.needs_person]
        else:
            return
        for run in seen:
            if has_news(run):
                run.quiet_since = self.clock
                self._changed[run] = None

    def _blocker_of(self, waiter: RunState, wait: Wait) -> RunState | None:
        """A run by its id, or by its agent's name: the one that was live when the wait began, else the next."""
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
    """The other operation that this event's must be judged with."""
    if isinstance(event, WaitStarted):
        return event.blocker_operation
    return event.alias_operation if isinstance(event, Joined) else None


def joined_operations(events: Iterable[Event]) -> Iterator[list[Event]]:
    """Split evidence into the parts that can be judged apart."""
    by_operation: dict[str, list[Event]] = {}
    links: dict[str, set[str]] = {}
    for event in events:
        if event.operation not in links:
            links[event.operation], by_operation[event.operation] = set(), []
        by_operation[event.operation].append(event)
        if other := linked_operation(event):
            links[event.operation].add(other)
    for island in connected_components(links):
        yield [event for operation in island for event in by_operation.pop(operation)]
