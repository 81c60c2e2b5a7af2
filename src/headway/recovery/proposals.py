"""Propose one step for each trouble that has one."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from headway.config import Config
from headway.engine.explain import blocker_name
from headway.engine.judge import Judge
from headway.engine.report import assess, edge_record
from headway.engine.run import RunState
from headway.incidents.model import Incident
from headway.model.events import Instant
from headway.model.time import as_datetime
from headway.recovery import routing
from headway.recovery.actions import Remedy, expected_progress, message_for, next_attempt, promises, remedy_for
from headway.recovery.deadlock import edge_to_break
from headway.recovery.model import Edge, Recovery
from headway.storage import key_value

_INQUIRIES = "awaited_inputs"

Key = tuple[str, str]
Inputs = Mapping[tuple[str, str, str], bool]
"""By operation, run and wait: whether what is awaited exists."""


class Candidate(NamedTuple):
    """A run in trouble, or the first member of a cycle."""

    judge: Judge
    run: RunState

    @property
    def members(self) -> list[RunState]:
        cycle = self.judge.graph.cycle_of.get(self.run)
        return cycle.members if cycle and self.run.verdict.reason == "stale_cycle" else [self.run]


class Proposer:
    def __init__(self, connection: sa.Connection, config: Config, now: Instant, inputs: Mapping[Key, Inputs]) -> None:
        """`inputs` has what was found out for a cycle, under its first member."""
        self._connection, self._config, self._now, self._inputs = connection, config, now, inputs

    def propose(
        self, candidate: Candidate, earlier: Sequence[Recovery], incidents: Mapping[Key, Incident]
    ) -> Recovery | None:
        """`incidents` has the runs that are an open part of one."""
        judge, run = candidate
        if any(each.is_live for each in earlier) or not all(member.key in incidents for member in candidate.members):
            return None
        if run.verdict.reason == "stale_cycle":
            remedy = self._for_a_cycle(candidate, earlier)
        else:
            may_repeat = routing.may_repeat(routing.task_of(self._config, run), run)
            remedy = remedy_for(run, judge.graph, self._now, may_repeat=may_repeat)
        if remedy is None:
            return None
        return self._record(candidate, remedy, earlier, incidents[remedy.run.key])

    def _for_a_cycle(self, candidate: Candidate, earlier: Sequence[Recovery]) -> Remedy | None:
        if any(member.verdict.reason != "stale_cycle" for member in candidate.members):
            return None
        choices = edges_of(candidate)
        newest = max(choices, key=lambda each: each.trouble_began_at)
        tasks = {member: routing.task_of(self._config, member) for member in candidate.members}
        terms = {member: routing.terms_of(task) for member, task in tasks.items()}
        # A deadlock is one trouble, whichever edge was tried.
        choices = [each for each in choices if next_attempt(newest, earlier, terms[each.run].attempts)]
        found = self._inputs.get(candidate.run.key)
        if found is None and any(
            each.edge and each.edge.wait.event.reason in terms[each.run].inputs for each in choices
        ):
            ask_about_inputs(self._connection, candidate.run.key)
            return None
        is_reachable = {
            each.run: routing.way_for(self._connection, each, tasks[each.run], self._now).via != "paste"
            for each in choices
        }
        by_record = {}
        for each in choices:
            assert each.edge
            exists = (found or {}).get((*each.run.key, each.edge.wait.event.wait))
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


def inquiries(connection: sa.Connection) -> list[Key]:
    """The cycles whose proposal waits for a look at their inputs, which takes too long for the desk."""
    return key_value.read(connection, _INQUIRIES, list[Key]) or []


def ask_about_inputs(connection: sa.Connection, key: Key) -> None:
    if key not in (asked := inquiries(connection)):
        key_value.write(connection, _INQUIRIES, [*asked, key])


def drop_inquiry(connection: sa.Connection, key: Key) -> None:
    key_value.lock(connection)
    key_value.write(connection, _INQUIRIES, [each for each in inquiries(connection) if each != key])
