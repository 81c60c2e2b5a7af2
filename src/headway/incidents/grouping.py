"""Keep incidents in step with verdicts, and the outbox in step with incidents, in the verdicts' transaction."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import datetime

import sqlalchemy as sa
from msgspec.structs import replace

from headway.cluster import repository as hosts
from headway.config import Config
from headway.engine.attention import service_of
from headway.engine.report import latest_successes, succeeded
from headway.engine.run import RunState
from headway.incidents import members
from headway.incidents import repository as incidents
from headway.incidents.members import Troubled
from headway.incidents.model import ACTIVE, FIRST_HOLD_S, Cause, Incident
from headway.incidents.root_cause import RootCause, root_cause_of
from headway.model.events import Instant, RunKey
from headway.model.records import Dismissal, RunRecord
from headway.model.time import as_datetime
from headway.model.verdicts import RESTS_ON_SILENCE
from headway.notify import planning
from headway.runtimes.api import Runtime
from headway.server.cached_judge import Transitions
from headway.server.downtime import Downtime
from headway.storage import fleet, key_value, verdicts

RECURS_WITHIN_S = 3600.0
"""A cause that comes back this soon after it was resolved is flapping."""
INPUTS_CHECKED_WITHIN_S = 10.0

Changed = Mapping[RunKey, tuple[RunState, RunRecord]]


class Incidents:
    def __init__(self, config: Callable[[], Config], downtime: Downtime, runtimes: Sequence[Runtime]) -> None:
        self._config, self._downtime = config, downtime
        # A runtime without folders is only a file format.
        self._conversational = {runtime.name for runtime in runtimes if runtime.folders()}

    def on_verdicts(self, connection: sa.Connection, transitions: Sequence[Transitions], now: Instant) -> None:
        changed = {run.key: (run, record) for transition in transitions for run, record in transition.runs.items()}
        troubled = {
            run.key: Troubled(run, record, self._root_cause(connection, run, transition, now))
            for transition in transitions
            for run, record in transition.runs.items()
            if run.key in transition.attention
        }
        judges = {name: transition.judge for transition in transitions for name in transition.operations.values()}
        successes, causes = _successes(changed), {each.root.cause for each in troubled.values()}
        batch = _Batch(connection, incidents.active_for_update(connection, judges, causes, successes), now)
        troubled = {key: batch.with_own_incident(each) for key, each in troubled.items()}
        for incident in batch.active.values():
            for member in (each for each in incident.runs if each.status in ACTIVE):
                if member.key in troubled:
                    members.stay_in_attention(incident, member, troubled[member.key])
                elif member.key in changed:
                    members.leave_attention(incident, member, *changed[member.key], now)
                elif member.operation in judges and member.key not in judges[member.operation].runs:
                    member.status = "superseded"
        batch.add([each for each in troubled.values() if each.record.reason != "monitor_was_blind"])
        blocked = Counter({key: number for each in transitions for key, number in each.holds_up.items()})
        for incident in batch.incidents.values():
            incident.note_time(as_datetime(now))
            were_open = {member.key for member in incident.runs if member.status == "open"}
            cleared = members.clear(incident, successes.get(incident.series or (), {}))
            if incident.cause[0] == "service":
                batch.cleared += [member.key for member in cleared if member.key in were_open]
            if cleared or incident.is_active:
                _pass_on_description(connection, incident, now)
                incident.update_status(as_datetime(now))
            if incident.status == "open" and incident.operation in judges:
                incident.holds_up = sum(blocked[member.key] for member in incident.runs)
        verdicts.clear_attention(connection, batch.cleared)
        self._save(connection, batch.incidents.values(), batch.before, now)

    def _root_cause(self, connection: sa.Connection, run: RunState, transition: Transitions, now: Instant) -> RootCause:
        root = root_cause_of(run, transition.judge.graph, self._conversational, run.key in transition.holds_up)
        if (started := run.summary.started) and started.host:
            if started.runtime == hosts.RUNTIME:
                return replace(root, cause=("host", started.host), owner=None)
            # One alert about the silent host covers all its runs.
            if run.verdict.reason in RESTS_ON_SILENCE and hosts.is_quiet(connection, started.host, now):
                return replace(root, cause=("host", started.host), alert_at=None, owner=None)
        if run.summary.evidence_at < self._downtime.first_started_at:
            return replace(root, alert_at=None)
        # A deadlock's alert names its proposal, which may have to wait for checks.
        if run.verdict.reason == "stale_cycle" and any(task.recovery.inputs for task in self._config().tasks):
            return replace(root, alert_at=run.since + INPUTS_CHECKED_WITHIN_S)
        return root

    def amend(
        self,
        connection: sa.Connection,
        /,
        id: int,
        *,
        dismissed_at: datetime | None = None,
        **changes: datetime | Dismissal | None,
    ) -> Incident | None:
        """Acknowledge, snooze or dismiss an incident if it is active, and return it."""
        incident = incidents.get_for_update(connection, id)
        if incident and incident.is_active:
            for name, value in changes.items():
                setattr(incident, name, value)
            incident.snoozes += "snoozed_until" in changes
            if dismissed_at:
                for member in incident.runs:
                    member.status, member.has_expired = "dismissed", False
                incident.update_status(dismissed_at)
            self._save(connection, [incident], {}, self._downtime.ticked_at)
        return incident

    def note_delivery(self, connection: sa.Connection, id: int, run: RunKey, now: Instant) -> None:
        """Record a delivery to a run. Resolving it then takes progress, since a message alone can improve a verdict."""
        if incident := incidents.get_for_update(connection, id):
            for member in incident.runs:
                if member.key == run:
                    member.delivered_at = as_datetime(now)
            incidents.save(connection, [incident])

    def _save(
        self, connection: sa.Connection, latest: Iterable[Incident], before: dict[int, Incident], now: Instant
    ) -> None:
        config = self._config()

        def plan_of(incident: Incident | None) -> object:
            return incident and (incident.alerts_due(config.alerts.escalate_after), incident.owner, incident.status)

        changed = [each for each in latest if each != before.get(each.id)]
        # Drop what closed before its alert was due, such as a prompt that was answered at once.
        incidents.drop(connection, [each.id for each in changed if _was_transient(each)])
        kept = [each for each in changed if not _was_transient(each)]
        incidents.save(connection, kept)
        if replanned := [each for each in kept if plan_of(each) != plan_of(before.get(each.id))]:
            planning.plan(connection, config, replanned, now)


class _Batch:
    """The incidents that one evaluation concerns, as they change and as they were."""

    def __init__(self, connection: sa.Connection, stored: list[Incident], now: Instant) -> None:
        self.incidents: dict[int, Incident] = {}
        self.before: dict[int, Incident] = {}
        self.cleared: list[RunKey] = []
        """A service's failed runs that a success has resolved. They need attention no longer."""
        self._connection, self._now = connection, as_datetime(now)
        self.active = {tuple(each.cause): self._track(each) for each in stored if each.is_active}
        for each in stored:
            self._track(each).note_time(self._now)

    def _track(self, incident: Incident) -> Incident:
        if incident.id not in self.incidents:
            self.incidents[incident.id], self.before[incident.id] = incident, deepcopy(incident)
        return self.incidents[incident.id]

    def with_own_incident(self, troubled: Troubled) -> Troubled:
        """Keep a service's request in the incident of its own that it was told under, if there is one."""
        root, own = troubled.root, self.active.get(("run", *troubled.root.origin))
        is_told = root.cause[0] == "service" and own and own.alerted_at
        return troubled._replace(root=replace(root, cause=("run", *root.origin))) if is_told else troubled

    def add(self, troubled: list[Troubled]) -> None:
        """Add each run to the incident of its cause, which is opened or reopened if need be."""
        by_cause: dict[Cause, list[Troubled]] = {}
        for each in self._without_cleared(troubled):
            by_cause.setdefault(each.root.cause, []).append(each)
        previous = incidents.latest_closed(self._connection, by_cause.keys() - self.active.keys())
        for cause, affected in by_cause.items():
            incident, primary = self.active.get(cause), members.primary_of(affected)
            if incident is None or (cause[0] == "question" and incident.runs[0].status == "resolved"):
                if primary.record.state == "uncertain" and primary.root.alert_at is None:
                    continue
                incident = self._open(primary, self._track(previous[cause]) if cause in previous else None)
            members.add(incident, affected, self._now)

    def _without_cleared(self, troubled: list[Troubled]) -> list[Troubled]:
        """Leave out a service's failures that a success has resolved, which come up whenever they are judged again."""
        operations = {each.run.operation for each in troubled if each.root.cause[0] == "service"}
        cleared_at: dict[tuple[str, Cause], Instant] = {}
        for operation, incident in incidents.of_operations(self._connection, operations):
            if incident.succeeded_at and incident.cause[0] == "service":
                cleared_at[operation, tuple(incident.cause)] = incident.succeeded_at.timestamp()
        remaining = []
        for each in troubled:
            if each.root.since >= cleared_at.get((each.run.operation, each.root.cause), 0):
                remaining.append(each)
            elif each.root.origin == each.run.key:
                self.cleared.append(each.run.key)
        return remaining

    def _open(self, primary: Troubled, previous: Incident | None) -> Incident:
        if previous and self._continues(previous, primary):
            if previous.alerted_at and primary.record.state not in (previous.state, "uncertain"):
                previous.changed_at = previous.changed_at or self._now
            previous.status = "open"
            return previous
        id, cause = key_value.next_id(self._connection, "incidents"), list(primary.root.cause)
        described = members.description(primary.record, primary.root.owner)
        incident = Incident(id=id, cause=cause, status="open", opened_at=self._now, **described)
        if previous:
            is_soon = previous.status == "resolved" and self._closed_for_s(previous) < RECURS_WITHIN_S + previous.hold_s
            if is_soon and previous.alerted_at and cause[0] != "question":
                incident.recurrences = previous.recurrences + 1
            # The next success resolves the new incident instead.
            for member in previous.runs:
                member.has_expired = False
        self.incidents[id] = incident
        return incident

    def _continues(self, previous: Incident, primary: Troubled) -> bool:
        """Return whether a closed incident is the same trouble as this, so that nobody need be told again."""
        if previous.status == "resolved":
            return self._closed_for_s(previous) < previous.hold_s
        if previous.status != "superseded":
            return members.is_restored(previous, primary)
        if previous.cause[0] == "question":
            return not members.is_answered(previous.runs[0], primary.run)
        return previous.reason == primary.record.reason and self._closed_for_s(previous) < FIRST_HOLD_S

    def _closed_for_s(self, incident: Incident) -> float:
        return (self._now - (incident.closed_at or self._now)).total_seconds()


def _pass_on_description(connection: sa.Connection, incident: Incident, now: Instant) -> None:
    """Once the run that describes an incident is dismissed, describe it by its latest run that is still open."""
    primary = incident.operation, incident.run
    if any(each.key == primary and each.status == "dismissed" for each in incident.runs):
        latest = [each.key for each in incident.runs if each.status == "open"][-1:]
        for record in fleet.named_runs(connection, latest, now).values():
            members.describe(incident, record, incident.owner)


def _successes(changed: Changed) -> dict[Cause, dict[str | None, Instant]]:
    """Return, for each job and service and by project, when the latest of these runs that succeeded started."""
    jobs = latest_successes(record for _, record in changed.values())
    found: dict[Cause, dict[str | None, Instant]] = {("job", *name): each for name, each in jobs.items()}
    for run, record in changed.values():
        if succeeded(record) and (service := service_of(run.summary)):
            latest = found.setdefault(service, {})
            latest[record.project] = max(latest.get(record.project, 0), record.started_at.timestamp())
    return found


def _was_transient(incident: Incident) -> bool:
    if incident.closed_at is None or incident.state not in ("waiting", "uncertain"):
        return False
    if incident.alerted_at or incident.acknowledged_at or incident.snoozed_until or incident.dismissal:
        return False
    return all(run.alert_at and incident.closed_at < run.alert_at and not run.delivered_at for run in incident.runs)
