"""Propose one step for each trouble that has one."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from headway.config import Config, Task
from headway.config.checks import Check
from headway.engine.explain import blocker_name
from headway.engine.judge import Judge
from headway.engine.report import assess, edge_record
from headway.engine.run import RunState
from headway.incidents.model import Incident
from headway.model.events import Instant, RunKey
from headway.model.time import as_datetime
from headway.recovery import routing
from headway.recovery.actions import Remedy, expected_progress, message_for, next_attempt, promises, remedy_for
from headway.recovery.deadlock import edge_to_break
from headway.recovery.model import Edge, Recovery
from headway.storage import key_value

WaitKey = tuple[str, str, str]
"""An operation, a run and one of its waits."""
Inputs = Mapping[WaitKey, bool]
"""Whether what each wait is for exists already."""
AwaitedInputs = dict[WaitKey, tuple[RunState, Task, Check]]


class Candidate(NamedTuple):
    """A run in trouble, or the first member of a cycle."""

    judge: Judge
    run: RunState

    @property
    def members(self) -> list[RunState]:
        cycle = self.judge.graph.cycle_of.get(self.run)
        return cycle.members if cycle and self.run.verdict.reason == "stale_cycle" else [self.run]


class Proposer:
    def __init__(
        self,
        connection: sa.Connection,
        config: Config,
        now: Instant,
        earlier: Sequence[Recovery],
        incidents: Mapping[RunKey, Incident],
    ) -> None:
        """`earlier` has the candidates' recoveries so far, and `incidents` their open incidents."""
        self._connection, self._config, self._now, self._incidents = connection, config, now, incidents
        self._by_run: dict[RunKey, list[Recovery]] = {}
        for each in earlier:
            self._by_run.setdefault(each.key, []).append(each)

    def propose(self, candidate: Candidate, inputs: Inputs | None) -> Recovery | None:
        judge, run = candidate
        if not self._may_propose(candidate):
            return None
        if run.verdict.reason == "stale_cycle":
            is_waiting = inputs is None and self.awaited_inputs(candidate)
            remedy = None if is_waiting else self._for_a_cycle(candidate, inputs or {})
        else:
            may_repeat = routing.may_repeat(routing.task_of(self._config, run), run)
            remedy = remedy_for(run, judge.graph, self._now, may_repeat=may_repeat)
        if remedy is None:
            return None
        return self._record(candidate, remedy, self._earlier(candidate), self._incidents[remedy.run.key])

    def awaited_inputs(self, cycle: Candidate) -> AwaitedInputs:
        """Return the check of each input that a wait in the deadlock is for, where its task defines one."""
        found: AwaitedInputs = {}
        for each in self._breakable_edges(cycle) if self._may_propose(cycle) else ():
            task = routing.task_of(self._config, each.run)
            if task and each.edge and (check := task.recovery.inputs.get(each.edge.wait.event.reason or "")):
                found[(*each.run.key, each.edge.wait.event.wait)] = each.run, task, check
        return found

    def _earlier(self, candidate: Candidate) -> list[Recovery]:
        return [each for run in candidate.members for each in self._by_run.get(run.key, ())]

    def _may_propose(self, candidate: Candidate) -> bool:
        is_open = all(member.key in self._incidents for member in candidate.members)
        return is_open and not any(each.is_live for each in self._earlier(candidate))

    def _breakable_edges(self, cycle: Candidate) -> list[Remedy]:
        if any(member.verdict.reason != "stale_cycle" for member in cycle.members):
            return []
        choices, earlier = edges_of(cycle), self._earlier(cycle)
        # A deadlock is one trouble, whichever edge was tried.
        newest = max(choices, key=lambda each: each.trouble_began_at)
        attempts = {run: routing.terms_of(routing.task_of(self._config, run)).attempts for run in cycle.members}
        return [each for each in choices if next_attempt(newest, earlier, attempts[each.run])]

    def _for_a_cycle(self, cycle: Candidate, inputs: Inputs) -> Remedy | None:
        choices = self._breakable_edges(cycle)
        tasks = {member: routing.task_of(self._config, member) for member in cycle.members}
        is_reachable = {
            each.run: routing.way_for(self._connection, each, tasks[each.run], self._now).via != "paste"
            for each in choices
        }
        by_record = {}
        for each in choices:
            assert each.edge
            exists = inputs.get((*each.run.key, each.edge.wait.event.wait))
            by_record[edge_record(each.run, each.edge)] = Remedy(each.action, each.run, each.edge, exists)
        chosen = edge_to_break(
            list(by_record), lambda edge: (not by_record[edge].input_exists, not is_reachable[by_record[edge].run])
        )
        return by_record[chosen] if chosen else None

    def _record(
        self, candidate: Candidate, remedy: Remedy, earlier: Sequence[Recovery], incident: Incident
    ) -> Recovery | None:
        run, now = remedy.run, self._now
        task = routing.task_of(self._config, run)
        terms = routing.terms_of(task)
        attempts = min(terms.attempts, 1) if remedy.action == "retry" else terms.attempts
        if not (attempt := next_attempt(remedy, earlier, attempts)):
            return None
        way = routing.way_for(self._connection, remedy, task, now)
        limits, record = routing.limits_for(remedy, way, terms), assess(candidate.judge, run).record
        recovery = Recovery(
            id=key_value.count(self._connection, "recoveries", 1),
            incident=incident.id,
            operation=run.operation,
            run=run.id,
            agent=run.agent,
            action=remedy.action,
            edge=_described(remedy),
            reason=record.reason,
            why=record.why,
            evidence=record.evidence,
            message=message_for(remedy, now, routing.names_allowed(way, task)),
            way=way,
            idempotency_key=f"headway-{os.urandom(16).hex()}",
            attempt=attempt,
            limits=limits,
            expected_progress=expected_progress(run),
            outcome=promises(candidate.members),
            proposed_at=as_datetime(now),
            due_at=as_datetime(now + limits.approval_s),
        )
        recovery.move("proposed", now, "Proposed.", message=recovery.message)
        return recovery


def _described(remedy: Remedy) -> Edge | None:
    if not (edge := remedy.edge):
        return None
    return Edge(edge.wait.event.wait, blocker_name(edge), edge.wait.event.reason, remedy.input_exists)


def edges_of(cycle: Candidate) -> list[Remedy]:
    members = set(cycle.members)
    edges = ((run, edge) for run in cycle.members for edge in cycle.judge.graph.edges[run])
    return [Remedy("release", run, edge) for run, edge in edges if edge.blocker in members]
