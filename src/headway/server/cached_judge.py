"""One group of operations' judge, and what the server has and has not yet stored of it."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from math import inf
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from msgspec import UNSET, Struct

from headway.engine.judge import Judge
from headway.engine.report import Assessment, assess, describe_operations
from headway.engine.run import ATTENTION_EXPIRES_S, RunState, warrants_attention
from headway.engine.waits import WaitGraph
from headway.model.events import ContractBound, Event, Instant, MonitorBlind, RunKey
from headway.model.records import RunRecord
from headway.model.verdicts import ENDED, Reason
from headway.storage import event_log
from headway.storage.event_log import Operations
from headway.storage.schema import UNJUDGED
from headway.storage.verdicts import Judged

EVENTS_PER_RUN_OVERHEAD = 10
COUNTS_SAVED_WITHIN_S = 5.0
"""How long a busy server may put off storing the calls and costs of runs whose verdicts have not changed."""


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
        """By operation, the row id of the last event that was loaded from the database."""
        self.weight = 0
        self.used_at: Instant = -inf
        self._due_at: dict[RunState, Instant] = {}
        self._last_evidence_at: Instant = 0.0
        self._aliases_saved = (0, 0)
        self._holds_up = Counter[RunKey]()
        self._described: tuple[WaitGraph | None, int] = (None, 0)
        """The graph, and the number of operations, that the stored records of the operations were made from."""
        self._stored_reasons: dict[RunState, Reason | None] = {}
        self._must_save_at: Instant = -inf

    def __getstate__(self) -> dict[str, Any]:
        # The judge's events come first, in causal order, so that pickle need not follow long chains of causes.
        return {"judge": self.judge} | vars(self)

    def wake(self, blind: Sequence[MonitorBlind], now: Instant) -> None:
        """Take up a judge from a snapshot. Subscribers get all its runs again, but for those that are long over."""
        self._downtime = self.judge.blind = blind
        self._described, self._must_save_at = (None, 0), -inf
        for run in self.judge.runs.values():
            is_over = run.verdict.state in ENDED and run.summary.evidence_at < now - ATTENTION_EXPIRES_S
            if not is_over or run in self._due_at or warrants_attention(run):
                self.changed[run] = None

    def catch_up(self, connection: sa.Connection) -> bool:
        """Load the events that were stored since the last load. Return False if the judge must start again."""
        new = [
            (row, id, event)
            for id, name in self.operations.items()
            for row, event in event_log.events_after(connection, {id: name}, self.read_up_to[id])
        ]
        return all(self.add_stored(*each) for each in sorted(new, key=itemgetter(0)))

    def add_stored(self, row: int, operation_id: int, event: Event) -> bool:
        """Add an event from the database. Return False if the judge must start again."""
        self.read_up_to[operation_id] = row
        self.pending.append(event)
        return not self.must_restart_for(event)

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

    def can_wait(self, now: Instant) -> bool:
        """Return whether, as far as it has been advanced, only the counts of its runs differ from what is stored."""
        stored = self._stored_reasons
        return now < self._must_save_at and all(
            run in stored and stored[run] == _reason_of(run) and not warrants_attention(run) for run in self.changed
        )

    def take_changes(self, limit: int | None = None) -> tuple[Transitions, list[Judged]]:
        """Return what changed since the last call: once for subscribers, and once as rows to store.

        With more than `limit` changed runs, the rest are kept for the next call, and the operations stay due.
        """
        judge, changed, self.changed = self.judge, self.changed, {}
        renamed = self._take_renamed()
        changed |= {run: None for run, due_at in self._due_at.items() if due_at <= judge.clock}
        records = None
        if self._described != (judge.graph, len(judge.orders)):
            self._described = judge.graph, len(judge.orders)
            records = {record.operation: record for record in describe_operations(judge, judge.orders)}
            # Whether a run holds up another decides its alert, and can change while the run itself does not.
            holds_up = Counter(run.root_cause.key for run in judge.graph.edges if run.root_cause)
            changed |= {judge.runs[key]: None for key in sorted(holds_up.keys() ^ self._holds_up) if key in judge.runs}
            self._holds_up = holds_up
        if limit is not None and len(changed) > limit:
            self.changed, changed = dict(islice(changed.items(), limit, None)), dict(islice(changed.items(), limit))
        assessments: dict[str, list[Assessment]] = {name: [] for name in self.operations.values()}
        runs = {}
        for run in changed:
            self._due_at.pop(run, None)
            # Learning an alias makes the judge start again, with new run objects.
            if judge.runs.get(run.key) is not run:
                continue
            assessment = assess(judge, run)
            runs[run], self._stored_reasons[run] = assessment.record, _reason_of(run)
            assessments[run.operation].append(assessment)
            if assessment.due < inf:
                self._due_at[run] = assessment.due
        due_at = UNJUDGED if self.changed else min(judge.graph_due, min(self._due_at.values(), default=inf))
        self._must_save_at = min(due_at, judge.clock + COUNTS_SAVED_WITHIN_S)
        rows = [
            Judged(
                id,
                UNSET if records is None else records.get(name),
                due_at,
                self._last_evidence_at,
                assessments[name],
                renamed.get(name, ()),
            )
            for id, name in self.operations.items()
        ]
        return Transitions(judge, self.operations, runs, due_at, self._holds_up), rows

    def _take_renamed(self) -> dict[str, list[str]]:
        """Return, by operation, the run names that have turned out to be aliases since the last call."""
        aliases, renamed = self.judge.aliases, dict[str, list[str]]()
        operations_before, runs_before = self._aliases_saved
        self._aliases_saved = len(aliases.operations), len(aliases.runs)
        if self._aliases_saved != (operations_before, runs_before):
            self._due_at = {run: at for run, at in self._due_at.items() if self.judge.runs.get(run.key) is run}
            self._stored_reasons.clear()
            count = len(aliases.runs) - runs_before if len(aliases.operations) == operations_before else None
            for operation, alias in islice(reversed(aliases.runs), count):
                renamed.setdefault(operation, []).append(alias)
        return renamed


def _reason_of(run: RunState) -> Reason | None:
    """Return None for a working run, whose reason changes with every call."""
    return None if run.verdict.state == "working" else run.verdict.reason
