"""Propose recoveries and keep them in step with verdicts, in the verdicts' transaction. All their state is stored."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from headway.config import Config, Task
from headway.config.checks import Check
from headway.engine.explain import state_text
from headway.engine.judge import Judge
from headway.engine.report import assess, edge_record
from headway.engine.run import RunState
from headway.incidents import repository as incidents
from headway.model.events import Instant, RunKey
from headway.model.time import as_datetime
from headway.notify import outbox, planning
from headway.recovery import actions, lifecycle, repository, routing
from headway.recovery.actions import PlannedAction
from headway.recovery.deadlock import edge_to_break
from headway.recovery.model import Recovery
from headway.server.cached_judge import Transitions
from headway.server.downtime import Downtime
from headway.storage import key_value

WaitKey = tuple[str, str, str]
"""Identifies a wait: (operation, run id, wait id)."""
InputsFound = Mapping[WaitKey, bool]
"""Whether the input that each wait is for already exists."""


class Candidate(NamedTuple):
    """A run that may get a proposal. For a deadlock, it is the first member."""

    judge: Judge
    run: RunState

    @property
    def members(self) -> list[RunState]:
        cycle = self.judge.graph.cycle_of.get(self.run)
        return cycle.members if cycle and self.run.verdict.reason == "stale_cycle" else [self.run]


class _History:
    """The stored recoveries and open incidents of some candidates."""

    def __init__(self, connection: sa.Connection, candidates: Sequence[Candidate]) -> None:
        operations = {run.operation for each in candidates for run in each.members}
        self.incident_of = _open_incidents(connection, operations)
        self._by_run: dict[RunKey, list[Recovery]] = {}
        for each in repository.of_operations(connection, operations):
            self._by_run.setdefault(each.key, []).append(each)

    def recoveries(self, candidate: Candidate) -> list[Recovery]:
        return [each for run in candidate.members for each in self._by_run.get(run.key, ())]

    def allows_proposal(self, candidate: Candidate) -> bool:
        is_open = all(member.key in self.incident_of for member in candidate.members)
        return is_open and not any(each.is_live for each in self.recoveries(candidate))


class Reconciler:
    def __init__(self, config: Callable[[], Config], downtime: Downtime, router: routing.Router) -> None:
        self._config, self._downtime, self.router = config, downtime, router

    def on_verdicts(self, connection: sa.Connection, transitions: Sequence[Transitions], now: Instant) -> None:
        """Advance or supersede the live recoveries of the evaluated operations, then propose new ones."""
        judges = {name: each.judge for each in transitions for name in each.operations.values()}
        live = repository.of_operations(connection, judges, only_live=True)
        incident_of = _open_incidents(connection, {each.operation for each in live})
        for recovery in live:
            before, judge = (len(recovery.log), recovery.due_at), judges[recovery.operation]
            if recovery.baseline:
                lifecycle.advance(recovery, judge.runs, now, self._downtime.watching_since)
            elif note := self._why_superseded(connection, recovery, judge, incident_of.get(recovery.key), now):
                recovery.close("superseded", now, note)
            elif recovery.due_at and now >= recovery.due_at.timestamp():
                recovery.expire(now)
            else:
                self._apply_standing_approval(recovery, judge, now)
            if before != (len(recovery.log), recovery.due_at):
                self.save(connection, recovery, before[0])
        self.propose(connection, self._candidates(transitions, live), now)

    def save(self, connection: sa.Connection, recovery: Recovery, entries_saved: int) -> None:
        """Store a recovery, and enqueue an alert for each setback among its new log entries."""
        repository.save(connection, [recovery])
        setbacks = [pair for pair in enumerate(recovery.log) if pair[0] >= entries_saved and pair[1].is_setback]
        if setbacks and (incident := incidents.get_for_update(connection, recovery.incident)):
            channels = [each.id for each in planning.recipients(self._config(), incident.owner, is_escalation=True)]
            for number, entry in setbacks:
                kind, at = f"{outbox.SETBACK}:{recovery.id}:{number}", entry.at.timestamp()
                outbox.enqueue(connection, [outbox.OutboxEntry(incident.id, kind, each, at) for each in channels])

    def _task(self, run: RunState) -> Task | None:
        return routing.task_of(self._config(), run)

    def _plan(self, judge: Judge, run: RunState, now: Instant, wait: str | None = None) -> PlannedAction | None:
        may_repeat = routing.may_repeat(self._task(run), run)
        return actions.plan_action(run, judge.graph, now, may_repeat=may_repeat, wait=wait)

    def _why_superseded(
        self, connection: sa.Connection, recovery: Recovery, judge: Judge, incident: int | None, now: Instant
    ) -> str | None:
        """Return a log note if an undelivered recovery no longer fits its run, its incident or the configuration."""
        if not (run := judge.runs.get(recovery.key)):
            return "The run is no longer known by this name."
        if is_unconfirmed(judge, run) and incident == recovery.incident:
            return None
        task, plan = self._task(run), self._plan(judge, run, now, recovery.wait)
        if not plan or plan.action != recovery.action or plan.problem_began_at > recovery.proposed_at.timestamp():
            return f"The run has moved on: it is {state_text(run.verdict.state)} ({state_text(run.verdict.reason)})."
        if plan.edge and recovery.action == "release" and plan.edge.blocker not in Candidate(judge, run).members:
            return "This wait is no longer part of the deadlock."
        if incident != recovery.incident:
            return "Its incident is no longer open."
        if self.router.route_for(connection, plan, task, now, recovery.route) != recovery.route:
            return "The way into the run has changed."
        terms = routing.terms_of(task)
        if recovery.is_standing and not routing.has_standing_approval(recovery, terms):
            return "The standing approval was withdrawn."
        return "The task no longer allows this attempt." if recovery.attempt > terms.attempts else None

    def _apply_standing_approval(self, recovery: Recovery, judge: Judge, now: Instant) -> None:
        task = self._task(judge.runs[recovery.key])
        if task and recovery.state == "proposed" and routing.has_standing_approval(recovery, task.recovery):
            recovery.approve(f"standing approval of the task {task.name}", now)
            recovery.is_standing = True

    def _candidates(self, transitions: Sequence[Transitions], live: list[Recovery]) -> list[Candidate]:
        found: dict[RunState, Candidate] = {}
        for each in transitions:
            runs = [run for run in each.runs if run.key in each.attention]
            # A recovery that has just ended may make room for another, although its run has not changed.
            runs += filter(None, (each.judge.runs.get(recovery.key) for recovery in live))
            for run in filter(self._is_recoverable, runs):
                first = Candidate(each.judge, run).members[0]
                found[first] = Candidate(each.judge, first)
        return [each for each in found.values() if self._is_recoverable(each.run)]

    def _is_recoverable(self, run: RunState) -> bool:
        if run.verdict.reason not in actions.ACTIONS or run.summary.evidence_at < self._downtime.first_started_at:
            return False
        return run.verdict.reason != "failed" or routing.may_repeat(self._task(run), run)

    def propose(
        self, connection: sa.Connection, candidates: list[Candidate], now: Instant, inputs: InputsFound | None = None
    ) -> list[Recovery]:
        """Store and return a proposal for each candidate that allows one. A deadlock may have to wait for `inputs`."""
        history, proposals = _History(connection, candidates), []
        for candidate in filter(history.allows_proposal, candidates):
            if candidate.run.verdict.reason != "stale_cycle":
                plan = self._plan(*candidate, now)
            else:
                releases = self._releases(candidate, history)
                if inputs is None and self._input_checks(releases):
                    continue
                plan = self._best_release(connection, releases, inputs or {}, now)
            if plan and (recovery := self._proposal(connection, candidate, plan, history, now)):
                proposals.append(recovery)
        repository.save(connection, proposals)
        return proposals

    def awaited_inputs(self, connection: sa.Connection, cycle: Candidate) -> dict[WaitKey, tuple[Task, Check]]:
        """Return the checks of awaited inputs that must run before a deadlock can get a proposal."""
        history = _History(connection, [cycle])
        is_wanted = self._is_recoverable(cycle.run) and history.allows_proposal(cycle)
        return self._input_checks(self._releases(cycle, history)) if is_wanted else {}

    def _input_checks(self, releases: Mapping[WaitKey, PlannedAction]) -> dict[WaitKey, tuple[Task, Check]]:
        found = {}
        for wait, plan in releases.items():
            task = self._task(plan.run)
            if task and plan.edge and (check := task.recovery.inputs.get(plan.edge.wait.event.reason or "")):
                found[wait] = task, check
        return found

    def _releases(self, cycle: Candidate, history: _History) -> dict[WaitKey, PlannedAction]:
        """Return a release for each wait of the deadlock whose run has an attempt left."""
        members, earlier = set(cycle.members), history.recoveries(cycle)
        if any(member.verdict.reason != "stale_cycle" for member in members):
            return {}
        plans = {
            (*run.key, edge.wait.event.wait): PlannedAction("release", run, edge)
            for run in cycle.members
            for edge in cycle.judge.graph.edges[run]
            if edge.blocker in members
        }
        # A deadlock is one problem, whichever wait an earlier attempt chose.
        newest = max(plans.values(), key=lambda each: each.problem_began_at)
        limit = {run: routing.terms_of(self._task(run)).attempts for run in members}
        return {wait: plan for wait, plan in plans.items() if actions.next_attempt(newest, earlier, limit[plan.run])}

    def _best_release(
        self, connection: sa.Connection, releases: Mapping[WaitKey, PlannedAction], inputs: InputsFound, now: Instant
    ) -> PlannedAction | None:
        """Prefer a wait whose input exists, and then one whose run Headway can reach."""
        plans, drawbacks = {}, {}
        for wait, plan in releases.items():
            assert plan.edge
            edge, task = edge_record(plan.run, plan.edge), self._task(plan.run)
            plans[edge] = replace(plan, input_exists=inputs.get(wait))
            drawbacks[edge] = not inputs.get(wait), self.router.route_for(connection, plan, task, now).via == "paste"
        chosen = edge_to_break(list(plans), drawbacks.__getitem__)
        return plans[chosen] if chosen else None

    def _proposal(
        self, connection: sa.Connection, candidate: Candidate, plan: PlannedAction, history: _History, now: Instant
    ) -> Recovery | None:
        run, task = plan.run, self._task(plan.run)
        terms, earlier = routing.terms_of(task), history.recoveries(candidate)
        if not (attempt := actions.next_attempt(plan, earlier, routing.max_attempts(plan, terms))):
            return None
        route = self.router.route_for(connection, plan, task, now)
        limits, record = routing.limits_for(plan, route, terms), assess(candidate.judge, run).record
        recovery = Recovery(
            id=key_value.next_id(connection, "recoveries"),
            incident=history.incident_of[run.key],
            operation=run.operation,
            run=run.id,
            agent=run.agent,
            action=plan.action,
            edge=plan.target,
            reason=record.reason,
            why=record.why,
            evidence=record.evidence,
            message=actions.message_for(plan, now, self.router.allowed_names(route, task)),
            route=route,
            idempotency_key=f"headway-{os.urandom(16).hex()}",
            attempt=attempt,
            limits=limits,
            expected_progress=actions.expected_progress(run),
            outcome=actions.expected_outcomes(candidate.members),
            proposed_at=as_datetime(now),
            due_at=as_datetime(now + limits.approval_s),
        )
        recovery.move("proposed", now, "Proposed.", message=recovery.message)
        self._apply_standing_approval(recovery, candidate.judge, now)
        return recovery


def is_unconfirmed(judge: Judge, run: RunState) -> bool:
    """Return whether Headway's downtime has put the run's verdict in doubt. Its recovery then waits, undelivered."""
    members = cycle.members if (cycle := judge.graph.cycle_of.get(run)) else [run]
    return any(each.verdict.reason == "monitor_was_blind" for each in members)


def _open_incidents(connection: sa.Connection, operations: set[str]) -> dict[RunKey, int]:
    """Return the id of the incident in which each run of these operations is an open member."""
    return {
        member.key: incident.id
        for incident in incidents.active_among(connection, operations, ())
        for member in incident.runs
        # A silent host says nothing about any one run on it.
        if member.status == "open" and incident.cause[0] != "host"
    }
