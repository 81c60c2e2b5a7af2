"""Keep a judge in memory for the operations that are active, so that an event costs the same however long its run.

The log is the truth, and any judge can be made again from it. So forgetting one is always safe, and is the answer
to every difficulty: a new link, a failed write, too much memory.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

import sqlalchemy as sa

from headway.engine.judge import Judge, linked_operation
from headway.engine.report import Assessment, assess, describe_operations
from headway.engine.run import RunState
from headway.model.events import Event, Instant, MonitorBlind
from headway.model.records import RunRecord
from headway.storage import event_log, replicas
from headway.storage.event_log import Operations
from headway.storage.verdicts import Judged

EVENTS_KEPT = 300_000
EVENTS_THAT_WEIGH_AS_A_RUN = 10
KEPT_IDLE_S = 1800.0


class Transitions(NamedTuple):
    judge: Judge
    operations: list[str]
    runs: dict[RunState, RunRecord]
    """Those that may read differently."""
    judged: list[Judged]


class CachedJudge:
    """The operations that are judged together."""

    def __init__(self, operations: Operations, events: list[Event], blind: Sequence[MonitorBlind]) -> None:
        self.operations = operations
        self.pending = events
        self.judge = Judge(blind=blind)
        self.seen = dict.fromkeys(operations, 0)
        """Among replicas: by operation, the number of the last event that was read."""
        self.weight = 0
        self.used_at: Instant = -inf
        self._dues: dict[RunState, Instant] = {}
        self._last_evidence_at: Instant = 0.0
        self._aliases_saved = (0, 0)

    def advance(self, now: Instant) -> Transitions:
        judge, events, self.pending = self.judge, self.pending, []
        runs_before = len(judge.runs)
        changed = dict.fromkeys(judge.advance(events, now))
        self.weight += len(events) + EVENTS_THAT_WEIGH_AS_A_RUN * (len(judge.runs) - runs_before)
        self.used_at = now
        self._last_evidence_at = max([self._last_evidence_at, *(event.observed_at for event in events)])
        renamed = self._renamed()
        changed |= {run: None for run, due in self._dues.items() if due <= judge.clock}
        assessments: dict[str, list[Assessment]] = {name: [] for name in self.operations.values()}
        runs = {}
        for run in changed:
            assessment = assess(judge, run)
            runs[run] = assessment.record
            assessments[run.operation].append(assessment)
            if assessment.due < inf:
                self._dues[run] = assessment.due
            else:
                self._dues.pop(run, None)
        records = {record.operation: record for record in describe_operations(judge, judge.orders)}
        due = min(self._dues.values(), default=inf)
        judged = [
            Judged(id, records.get(name), due, self._last_evidence_at, assessments[name], renamed.get(name, ()))
            for id, name in self.operations.items()
        ]
        return Transitions(judge, list(assessments), runs, judged)

    def _renamed(self) -> dict[str, list[str]]:
        """By operation, the names that have turned out since last time to be no runs of their own."""
        aliases, renamed = self.judge.aliases, dict[str, list[str]]()
        operations_before, runs_before = self._aliases_saved
        self._aliases_saved = len(aliases.operations), len(aliases.runs)
        if self._aliases_saved != (operations_before, runs_before):
            self._dues = {run: due for run, due in self._dues.items() if self.judge.runs.get(run.key) is run}
            news = len(aliases.runs) - runs_before if len(aliases.operations) == operations_before else None
            for operation, alias in islice(reversed(aliases.runs), news):
                renamed.setdefault(operation, []).append(alias)
        return renamed


class JudgeCache:
    def __init__(self, blind: Sequence[MonitorBlind]) -> None:
        self._blind = blind
        self._by_operation: dict[str, CachedJudge] = {}

    def note(self, stored: Iterable[Event], opened: Operations) -> None:
        for id, name in opened.items():
            self._by_operation[name] = CachedJudge({id: name}, [], self._blind)
        for event in stored:
            case = self._by_operation.get(event.operation)
            if (other := linked_operation(event)) and self._by_operation.get(other) is not case:
                self.forget([event.operation, other])
            elif case:
                case.pending.append(event)

    def open(self, connection: sa.Connection, operations: Operations) -> list[CachedJudge]:
        if absent := {id: name for id, name in operations.items() if name not in self._by_operation}:
            groups = event_log.joined(connection, absent)
            logs = event_log.load(connection, {id: name for group in groups for id, name in group.items()})
            for group in groups:
                case = CachedJudge(group, [event for name in group.values() for event in logs[name]], self._blind)
                self._by_operation |= dict.fromkeys(group.values(), case)
        return list(dict.fromkeys(self._by_operation[name] for name in operations.values()))

    def claim(self, connection: sa.Connection, operations: Operations, due_by: Instant | None) -> list[CachedJudge]:
        """Like `open`, where other replicas add evidence too."""
        cases = []
        for group in replicas.claim(connection, operations, due_by):
            case = self._by_operation.get(next(iter(group.values())))
            if case is None or case.operations != group:
                self.forget(group.values())
                case = CachedJudge(group, [], self._blind)
                self._by_operation |= dict.fromkeys(group.values(), case)
            cases.append(case)
        names = {id: name for case in cases for id, name in case.operations.items()}
        seen = {id: number for case in cases for id, number in case.seen.items()}
        for number, id, event in replicas.events_since(connection, names, seen):
            case = self._by_operation[event.operation]
            case.seen[id] = number
            case.pending.append(event)
        return cases

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            if case := self._by_operation.get(name):
                for member in case.operations.values():
                    del self._by_operation[member]

    def trim(self, now: Instant) -> None:
        """Forget the idle, and the least recently used beyond the limit."""
        weight = 0
        for case in sorted(set(self._by_operation.values()), key=lambda case: -case.used_at):
            # The one that crosses the limit stays: a run that is over it alone would be read again at every event.
            if weight > EVENTS_KEPT or (now - case.used_at > KEPT_IDLE_S and not case.pending):
                self.forget(case.operations.values())
            weight += case.weight + len(case.pending)
