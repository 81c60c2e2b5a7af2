"""Keep recoveries in step with verdicts, in the verdicts' own transaction. All their state is in the store."""

from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from headway.config import Config
from headway.engine.explain import state_text
from headway.engine.judge import Judge
from headway.engine.run import RunState
from headway.incidents import repository
from headway.incidents.model import Incident
from headway.model.events import Instant, RunKey
from headway.notify import outbox
from headway.notify.outbox import OutboxEntry
from headway.recovery import repository as recoveries
from headway.recovery import routing
from headway.recovery.actions import ACTIONS, remedy_for
from headway.recovery.lifecycle import advance
from headway.recovery.model import STANDING_APPROVAL, Recovery
from headway.recovery.proposals import AwaitedInputs, Candidate, Inputs, Proposer
from headway.server.downtime import Downtime
from headway.server.judge_cache import Transitions


class Reconciler:
    def __init__(self, config: Callable[[], Config], downtime: Downtime) -> None:
        self.config, self._downtime = config, downtime

    def on_verdicts(self, connection: sa.Connection, outcomes: Sequence[Transitions], now: Instant) -> None:
        judges = {name: outcome.judge for outcome in outcomes for name in outcome.operations.values()}
        live = recoveries.of_operations(connection, judges, only_live=True)
        candidates = self._candidates(outcomes, live)
        troubled = _open_incidents(connection, {each.operation for each in live})
        for recovery in live:
            before, judge = (len(recovery.log), recovery.due_at), judges[recovery.operation]
            if recovery.baseline:
                advance(recovery, judge.runs, now, self._downtime.watching_since)
            else:
                self._reconsider(connection, recovery, judge, troubled, now)
            if before != (len(recovery.log), recovery.due_at):
                self.save(connection, recovery, before[0])
        self.propose(connection, candidates, now)

    def _candidates(self, outcomes: Sequence[Transitions], live: list[Recovery]) -> list[Candidate]:
        found: dict[RunState, Candidate] = {}
        for outcome in outcomes:
            judge = outcome.judge
            runs = [run for run in outcome.runs if run.key in outcome.attention]
            # One that ends in this review may make room for another, though its run reads the same.
            runs += filter(None, (judge.runs.get(each.key) for each in live))
            for run in filter(self._may_have_a_remedy, runs):
                first = Candidate(judge, run).members[0]
                found[first] = Candidate(judge, first)
        return [each for each in found.values() if self._may_have_a_remedy(each.run)]

    def _may_have_a_remedy(self, run: RunState) -> bool:
        if run.verdict.reason not in ACTIONS or run.summary.evidence_at < self._downtime.first_started_at:
            return False
        return run.verdict.reason != "failed" or routing.may_repeat(routing.task_of(self.config(), run), run)

    def propose(
        self, connection: sa.Connection, candidates: list[Candidate], now: Instant, inputs: Inputs | None = None
    ) -> list[Recovery]:
        """Store and return a proposal for each candidate that has a remedy. A deadlock's may wait for `inputs`."""
        proposer, made = self._proposer(connection, candidates, now), []
        for candidate in candidates:
            if recovery := proposer.propose(candidate, inputs):
                self._apply_standing_approval(recovery, candidate.judge.runs[recovery.key], now)
                made.append(recovery)
        recoveries.save(connection, made)
        return made

    def awaited_inputs(self, connection: sa.Connection, cycle: Candidate, now: Instant) -> AwaitedInputs:
        """Return the inputs that must be checked before a deadlock can have a proposal."""
        if not self._may_have_a_remedy(cycle.run):
            return {}
        return self._proposer(connection, [cycle], now).awaited_inputs(cycle)

    def _proposer(self, connection: sa.Connection, candidates: list[Candidate], now: Instant) -> Proposer:
        names = {run.operation for each in candidates for run in each.members}
        earlier = recoveries.of_operations(connection, names)
        return Proposer(connection, self.config(), now, earlier, _open_incidents(connection, names))

    def _reconsider(
        self,
        connection: sa.Connection,
        recovery: Recovery,
        judge: Judge,
        troubled: Mapping[RunKey, Incident],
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
        troubled: Mapping[RunKey, Incident],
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


def _open_incidents(connection: sa.Connection, operations: set[str]) -> dict[RunKey, Incident]:
    """Return, by run, the incidents in which runs of these operations are open members."""
    return {
        (member.operation, member.run): incident
        for incident in repository.active_among(connection, operations, ())
        for member in incident.runs
        # The silence of a whole host says nothing of any run on it.
        if member.status == "open" and incident.cause[0] != "host"
    }
