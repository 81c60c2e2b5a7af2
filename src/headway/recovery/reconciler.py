"""Keep recoveries in step with verdicts, in the verdicts' own transaction. All their state is in the store."""

from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from headway.config import Config
from headway.engine.explain import state_text
from headway.engine.judge import Judge
from headway.engine.run import RunState
from headway.incidents import repository
from headway.incidents.model import Incident
from headway.model.events import Instant, MonitorBlind
from headway.notify import outbox
from headway.notify.outbox import OutboxEntry
from headway.recovery import repository as recoveries
from headway.recovery import routing
from headway.recovery.actions import ACTIONS, remedy_for
from headway.recovery.lifecycle import advance
from headway.recovery.model import STANDING_APPROVAL, Recovery
from headway.recovery.proposals import Candidate, Inputs, Key, Proposer
from headway.server.judge_cache import Transitions


class Reconciler:
    def __init__(self, config: Callable[[], Config], first_started_at: Instant, blind: Sequence[MonitorBlind]) -> None:
        self.config = config
        self.inputs: dict[Key, Inputs] = {}
        """Filled for the length of one judging, by the job that looked at them."""
        self._first_started_at, self._blind = first_started_at, blind

    @property
    def watching_since(self) -> Instant:
        return self._blind[-1].observed_at if self._blind else 0.0

    def review(
        self, connection: sa.Connection, outcomes: Sequence[Transitions], attention: set[Key], now: Instant
    ) -> None:
        judges = {name: outcome.judge for outcome in outcomes for name in outcome.operations}
        live = recoveries.of_operations(connection, judges, only_live=True)
        candidates = self._candidates(outcomes, attention, live)
        if not (live or candidates):
            return
        names = {each.operation for each in live} | {run.operation for each in candidates for run in each.members}
        troubled = {
            (member.operation, member.run): incident
            for incident in repository.active_among(connection, names, ())
            for member in incident.runs
            # The silence of a whole host says nothing of any run on it.
            if member.status == "open" and incident.cause[0] != "host"
        }
        for recovery in live:
            before, judge = (len(recovery.log), recovery.due_at), judges[recovery.operation]
            if recovery.baseline:
                advance(recovery, judge.runs, now, self.watching_since)
            else:
                self._reconsider(connection, recovery, judge, troubled, now)
            if before != (len(recovery.log), recovery.due_at):
                self.save(connection, recovery, before[0])
        if candidates:
            self._propose(connection, candidates, troubled, now)

    def _candidates(
        self, outcomes: Sequence[Transitions], attention: set[Key], live: list[Recovery]
    ) -> list[Candidate]:
        found: dict[RunState, Candidate] = {}
        for outcome in outcomes if attention or live or self.inputs else ():
            judge = outcome.judge
            runs = [run for run in outcome.runs if run.key in attention]
            # One that ends in this review may make room for another, though its run reads the same.
            runs += filter(None, (judge.runs.get(key) for key in [*(each.key for each in live), *self.inputs]))
            for run in filter(self._may_have_a_remedy, runs):
                first = Candidate(judge, run).members[0]
                found[first] = Candidate(judge, first)
        return [each for each in found.values() if self._may_have_a_remedy(each.run)]

    def _may_have_a_remedy(self, run: RunState) -> bool:
        if run.verdict.reason not in ACTIONS or run.summary.evidence_at < self._first_started_at:
            return False
        return run.verdict.reason != "failed" or routing.may_repeat(routing.task_of(self.config(), run), run)

    def _propose(
        self, connection: sa.Connection, candidates: list[Candidate], troubled: Mapping[Key, Incident], now: Instant
    ) -> None:
        by_run: dict[Key, list[Recovery]] = {}
        for each in recoveries.of_operations(connection, {run.operation for c in candidates for run in c.members}):
            by_run.setdefault(each.key, []).append(each)
        proposer, made = Proposer(connection, self.config(), now, self.inputs), []
        for candidate in candidates:
            earlier = [each for run in candidate.members for each in by_run.get(run.key, ())]
            if recovery := proposer.propose(candidate, earlier, troubled):
                self._apply_standing_approval(recovery, candidate.judge.runs[recovery.key], now)
                made.append(recovery)
        recoveries.save(connection, made)

    def _reconsider(
        self,
        connection: sa.Connection,
        recovery: Recovery,
        judge: Judge,
        troubled: Mapping[Key, Incident],
        now: Instant,
    ) -> None:
        run = judge.runs.get(recovery.key)
        if run is None:
            recovery.close("superseded", now, "The run is no longer known by this name.")
        elif change := self._what_has_changed(connection, recovery, judge, run, troubled, now):
            recovery.close("superseded", now, change)
        elif recovery.due_at and now >= recovery.due_at.timestamp():
            recovery.expire(now)
        else:
            self._apply_standing_approval(recovery, run, now)

    def _what_has_changed(
        self,
        connection: sa.Connection,
        recovery: Recovery,
        judge: Judge,
        run: RunState,
        troubled: Mapping[Key, Incident],
        now: Instant,
    ) -> str | None:
        task = routing.task_of(self.config(), run)
        remedy = remedy_for(run, judge.graph, now, may_repeat=routing.may_repeat(task, run), wait=recovery.wait)
        if not remedy or remedy.action != recovery.action or remedy.trouble_began_at > recovery.proposed_at.timestamp():
            return f"The run has moved on: it is {state_text(run.verdict.state)} ({state_text(run.verdict.reason)})."
        if remedy.edge and recovery.action == "release" and remedy.edge.blocker not in Candidate(judge, run).members:
            return "This wait is no longer part of the deadlock."
        if run.key not in troubled or troubled[run.key].id != recovery.incident:
            return "Its incident is no longer open."
        if routing.way_for(connection, remedy, task, now) != recovery.way:
            return "The way into the run has changed."
        terms = routing.terms_of(task)
        if recovery.is_standing and not routing.stands_approved(recovery.action, recovery.way, terms):
            return "The standing approval was withdrawn."
        return "The task no longer allows this attempt." if recovery.attempt > terms.attempts else None

    def _apply_standing_approval(self, recovery: Recovery, run: RunState, now: Instant) -> None:
        task = routing.task_of(self.config(), run)
        if (
            task
            and recovery.state == "proposed"
            and routing.stands_approved(recovery.action, recovery.way, task.recovery)
        ):
            recovery.approve(f"{STANDING_APPROVAL} of the task {task.name}", now)
            recovery.is_standing = True

    def save(self, connection: sa.Connection, recovery: Recovery, entries_saved: int) -> None:
        """Store it, and owe a message for each new setback."""
        recoveries.save(connection, [recovery])
        setbacks = [pair for pair in enumerate(recovery.log) if pair[0] >= entries_saved and pair[1].is_setback]
        if setbacks and (incident := repository.get_incident(connection, recovery.incident)):
            owed = [
                OutboxEntry(incident.id, f"{outbox.SETBACK}:{recovery.id}:{number}", channel.id, entry.at.timestamp())
                for number, entry in setbacks
                for channel in self.config().channels
                if channel.hears_of(incident.owner)
            ]
            outbox.enqueue(connection, owed)
