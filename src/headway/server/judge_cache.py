"""Keep the judges of active operations in memory, so that an event costs the same however long its run is.

Any judge can be rebuilt from the log, so forgetting one is always safe. That is the answer to a new link between
operations, a late contract, a failed write and too much memory.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from math import inf

import sqlalchemy as sa
from msgspec import Struct

from headway.engine.judge import Judge, linked_operation
from headway.engine.report import Assessment, assess, describe_operations
from headway.engine.run import RunState
from headway.model.events import ContractBound, Event, Instant, MonitorBlind, RunKey
from headway.model.records import RunRecord
from headway.storage import event_log, replicas
from headway.storage.event_log import Appended, Operations
from headway.storage.verdicts import Judged

EVENTS_KEPT = 300_000
EVENTS_PER_RUN_OVERHEAD = 10
KEPT_IDLE_S = 1800.0


class Transitions(Struct):
    """What one evaluation changed in a group of operations that are judged together."""

    judge: Judge
    operations: Operations
    runs: dict[RunState, RunRecord]
    """The runs whose records may have changed."""
    due_at: Instant
    """When a verdict could next change by time alone."""
    holds_up: Counter[RunKey]
    """For each run that is the root cause of others' waiting, their number."""
    attention: frozenset[RunKey] = frozenset()
    """Which changed runs need attention, as stored: a later success of a job can overrule a record's own flag."""


class CachedJudge:
    """The judge of a group of operations, with the events that it has not seen and the changes not yet saved."""

    def __init__(self, operations: Operations, events: list[Event], blind: Sequence[MonitorBlind]) -> None:
        self.operations, self.name = operations, next(iter(operations.values()))
        self.pending = events
        self.judge = Judge(blind=blind)
        self._downtime, self._own_blind = blind, list[MonitorBlind]()
        self.changed: dict[RunState, None] = {}
        self.read_up_to = dict.fromkeys(operations, 0)
        """On a shared database: by operation, the number of the last event that was loaded."""
        self.weight = 0
        self.used_at: Instant = -inf
        self._due_at: dict[RunState, Instant] = {}
        self._last_evidence_at: Instant = 0.0
        self._aliases_saved = (0, 0)
        self._holds_up = Counter[RunKey]()

    def find(self, key: RunKey) -> RunState | None:
        """Return the run that goes by this name."""
        return self.judge.runs.get(self.judge.aliases.true_name(*key))

    def advance(self, now: Instant) -> None:
        """Judge the pending events and the time that has passed, in memory only."""
        judge, events, self.pending = self.judge, self.pending, []
        if own := [event for event in events if type(event) is MonitorBlind]:
            events = [event for event in events if type(event) is not MonitorBlind]
            self._own_blind += own
        if self._own_blind:
            judge.blind = sorted([*self._downtime, *self._own_blind], key=lambda gap: gap.observed_at)
        runs_before = len(judge.runs)
        self.changed |= dict.fromkeys(judge.advance(events, now))
        self.weight += len(events) + EVENTS_PER_RUN_OVERHEAD * (len(judge.runs) - runs_before)
        self.used_at = now
        self._last_evidence_at = max([self._last_evidence_at, *(event.observed_at for event in events)])

    def must_restart_for(self, event: Event) -> bool:
        """Return whether this is a contract whose limits could change verdicts that its run has already had."""
        if type(event) is not ContractBound or not (run := self.find((event.operation, event.run))):
            return False
        has_only_started = not run.summary.steps and [change.verdict.reason for change in run.history] == ["starting"]
        return not has_only_started or self.judge.clock - run.summary.began_at >= (event.window_s or inf)

    def take_changes(self) -> tuple[Transitions, list[Judged]]:
        """Return what changed since the last call: once for subscribers, and once as rows to store."""
        judge, changed, self.changed = self.judge, self.changed, {}
        renamed = self._take_renamed()
        changed |= {run: None for run, due_at in self._due_at.items() if due_at <= judge.clock}
        # Whether a run holds up another decides its alert, and can change while the run itself does not.
        holds_up = Counter(run.root_cause.key for run in judge.graph.edges if run.root_cause)
        changed |= {judge.runs[key]: None for key in sorted(holds_up.keys() ^ self._holds_up) if key in judge.runs}
        self._holds_up = holds_up
        assessments: dict[str, list[Assessment]] = {name: [] for name in self.operations.values()}
        runs = {}
        for run in changed:
            self._due_at.pop(run, None)
            # Learning an alias makes the judge start again, with new run objects.
            if judge.runs.get(run.key) is not run:
                continue
            assessment = assess(judge, run)
            runs[run] = assessment.record
            assessments[run.operation].append(assessment)
            if assessment.due < inf:
                self._due_at[run] = assessment.due
        records = {record.operation: record for record in describe_operations(judge, judge.orders)}
        due_at = min(self._due_at.values(), default=inf)
        rows = [
            Judged(id, records.get(name), due_at, self._last_evidence_at, assessments[name], renamed.get(name, ()))
            for id, name in self.operations.items()
        ]
        return Transitions(judge, self.operations, runs, due_at, holds_up), rows

    def _take_renamed(self) -> dict[str, list[str]]:
        """Return, by operation, the run names that have turned out to be aliases since the last call."""
        aliases, renamed = self.judge.aliases, dict[str, list[str]]()
        operations_before, runs_before = self._aliases_saved
        self._aliases_saved = len(aliases.operations), len(aliases.runs)
        if self._aliases_saved != (operations_before, runs_before):
            self._due_at = {run: at for run, at in self._due_at.items() if self.judge.runs.get(run.key) is run}
            count = len(aliases.runs) - runs_before if len(aliases.operations) == operations_before else None
            for operation, alias in islice(reversed(aliases.runs), count):
                renamed.setdefault(operation, []).append(alias)
        return renamed


class JudgeCache:
    def __init__(self, blind: Sequence[MonitorBlind], *, is_shared: bool) -> None:
        self._blind, self._is_shared = blind, is_shared
        self._by_operation: dict[str, CachedJudge] = {}

    def on_append(self, appended: Appended) -> None:
        """Hand new events to their judges. Replicas read them from the database instead, since others add some too."""
        if self._is_shared:
            return
        for id, name in appended.opened.items():
            self._add({id: name}, [])
        for event in appended.events:
            cached = self._by_operation.get(event.operation)
            if (other := linked_operation(event)) and self._by_operation.get(other) is not cached:
                self.forget([event.operation, other])
            elif cached and cached.must_restart_for(event):
                self.forget([event.operation])
            elif cached:
                cached.pending.append(event)

    def load(self, connection: sa.Connection, operations: Operations, due_by: Instant | None) -> list[CachedJudge]:
        """Return the judges of these operations, each holding every stored event.

        On a shared database this locks their rows. With `due_by`, it skips what another replica holds or has done.
        """
        if self._is_shared:
            return self._load_shared(connection, replicas.claim(connection, operations, due_by))
        if absent := {id: name for id, name in operations.items() if name not in self._by_operation}:
            groups = event_log.linked_groups(connection, absent)
            names = {id: name for group in groups for id, name in group.items()}
            logs: dict[str, list[Event]] = {name: [] for name in names.values()}
            for _, event in event_log.events_after(connection, names, 0):
                logs[event.operation].append(event)
            for group in groups:
                self._add(group, [event for name in group.values() for event in logs[name]])
        return list(dict.fromkeys(self._by_operation[name] for name in operations.values()))

    def _load_shared(self, connection: sa.Connection, groups: list[Operations]) -> list[CachedJudge]:
        for group in groups:
            cached = self._by_operation.get(next(iter(group.values())))
            if cached is None or cached.operations != group:
                self.forget(group.values())
                self._add(group, [])
        names = {id: name for group in groups for id, name in group.items()}
        read_up_to = {id: self._by_operation[name].read_up_to[id] for id, name in names.items()}
        outdated = set()
        for number, id, event in replicas.events_since(connection, names, read_up_to):
            cached = self._by_operation[event.operation]
            cached.read_up_to[id] = number
            cached.pending.append(event)
            if cached.must_restart_for(event):
                outdated.add(event.operation)
        if outdated:
            self.forget(outdated)
            return self._load_shared(connection, groups)
        return [self._by_operation[next(iter(group.values()))] for group in groups]

    def _add(self, group: Operations, events: list[Event]) -> None:
        self._by_operation |= dict.fromkeys(group.values(), CachedJudge(group, events, self._blind))

    def forget(self, operations: Iterable[str]) -> None:
        for name in operations:
            if cached := self._by_operation.get(name):
                for member in cached.operations.values():
                    del self._by_operation[member]

    def forget_all(self) -> None:
        self._by_operation.clear()

    def trim(self, now: Instant) -> None:
        """Forget idle judges, and the least recently used ones beyond the memory limit."""
        weight = 0
        for cached in sorted(set(self._by_operation.values()), key=lambda cached: -cached.used_at):
            # The judge that crosses the limit stays, or a run that exceeds it alone would be reloaded at every event.
            if weight > EVENTS_KEPT or (now - cached.used_at > KEPT_IDLE_S and not cached.pending):
                self.forget(cached.operations.values())
            weight += cached.weight + len(cached.pending)
