"""Keep incidents in step with verdicts, and the outbox in step with incidents, in the verdicts' transaction."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from headway.cluster import repository as hosts
from headway.config import Config
from headway.engine.explain import place_text
from headway.engine.report import is_cleared, latest_successes
from headway.engine.run import RunState, warrants_attention
from headway.incidents import repository as incidents
from headway.incidents.model import ACTIVE, Incident, Member, Status
from headway.incidents.root_cause import Cause, RootCause, root_cause_of
from headway.model.events import Instant, RunKey
from headway.model.records import RunRecord
from headway.model.time import as_datetime
from headway.model.verdicts import ENDED, RESTS_ON_SILENCE
from headway.notify import outbox
from headway.notify.outbox import OutboxEntry
from headway.runtimes.api import Runtime
from headway.server.judge_cache import Transitions
from headway.storage import key_value


class Incidents:
    def __init__(self, config: Callable[[], Config], first_started_at: Instant, runtimes: Sequence[Runtime]) -> None:
        self._config, self._first_started_at = config, first_started_at
        # A runtime without folders is only a file format.
        self._conversational = {runtime.name for runtime in runtimes if runtime.folders()}

    def on_verdicts(self, connection: sa.Connection, transitions: Sequence[Transitions], now: Instant) -> None:
        changed = {run.key: (run, record) for transition in transitions for run, record in transition.runs.items()}
        roots = {
            run.key: self._root_cause(connection, run, transition, now)
            for transition in transitions
            for run in transition.runs
            if run.key in transition.attention
        }
        latest = latest_successes(record for _, record in changed.values())
        successes: dict[Cause, Instant] = {("job", job): started_at for job, started_at in latest.items()}
        judges = {name: transition.judge for transition in transitions for name in transition.operations.values()}
        causes = {root.cause for root in roots.values()}.union(successes)
        active = {tuple(each.cause): each for each in incidents.active_among(connection, judges, causes)}
        before = {each.id: deepcopy(each) for each in active.values()}
        for cause, incident in active.items():
            for member in incident.runs:
                key = member.key
                if member.status not in ACTIVE:
                    continue
                if cause in successes and is_cleared(member.started_at.timestamp(), successes[cause]):
                    member.status = "resolved"
                elif key in roots:
                    awaits_outcome = member.status == "recovering" and changed[key][1].reason == "check_pending"
                    member.status = member.status if awaits_outcome or roots[key].cause == cause else "superseded"
                elif key in changed:
                    _leave_attention(incident, member, changed[key][0])
                elif member.operation in judges and key not in judges[member.operation].runs:
                    member.status = "superseded"
        self._add_members(connection, active, roots, changed, now)
        blocked = Counter({key: number for each in transitions for key, number in each.holds_up.items()})
        for incident in active.values():
            incident.update_status(as_datetime(now))
            if incident.status == "open" and incident.operation in judges:
                incident.holds_up = sum(blocked[member.key] for member in incident.runs)
        self._save(connection, [each for each in active.values() if each != before.get(each.id)], before)

    def _root_cause(self, connection: sa.Connection, run: RunState, transition: Transitions, now: Instant) -> RootCause:
        root = root_cause_of(run, transition.judge.graph, self._conversational, run.key in transition.holds_up)
        if (started := run.summary.started) and started.host:
            if started.runtime == hosts.RUNTIME:
                return RootCause(("host", started.host), root.alert_at, None)
            # One alert about the silent host covers all its runs.
            if run.verdict.reason in RESTS_ON_SILENCE and hosts.is_quiet(connection, started.host, now):
                return RootCause(("host", started.host), None, None)
        is_history = run.summary.evidence_at < self._first_started_at
        return RootCause(root.cause, None, root.owner) if is_history else root

    def _add_members(
        self,
        connection: sa.Connection,
        active: dict[Cause, Incident],
        roots: dict[RunKey, RootCause],
        changed: dict[RunKey, tuple[RunState, RunRecord]],
        now: Instant,
    ) -> None:
        by_cause: dict[Cause, list[tuple[RunRecord, RootCause]]] = {}
        for key, root in roots.items():
            by_cause.setdefault(root.cause, []).append((changed[key][1], root))
        for cause, affected in by_cause.items():
            record, root = min(affected, key=lambda pair: _primary_rank(*pair))
            incident = active.get(cause)
            if incident is None and record.state == "uncertain" and root.alert_at is None:
                continue
            if incident is None:
                id = key_value.increment(connection, "incidents", 1)
                incident = active[cause] = Incident(
                    id=id, cause=list(cause), status="open", opened_at=as_datetime(now), **_primary_fields(record, root)
                )
            members = {member.key: member for member in incident.runs}
            primary = members.get((incident.operation, incident.run))
            for each in affected:
                _add_member(incident, members, *each)
            keeps_primary = primary and primary.status == "open" and primary.alert_at and cause[0] != "job"
            if not keeps_primary or primary is members[record.key]:
                for name, value in _primary_fields(record, root).items():
                    setattr(incident, name, value)
            if record.reason == "human_overdue":
                incident.overdue_at = incident.overdue_at or record.since

    def amend(
        self, connection: sa.Connection, /, id: int, *, dismissed_at: datetime | None = None, **changes: datetime | None
    ) -> Incident | None:
        """Acknowledge, snooze or dismiss an incident if it is active, and return it."""
        key_value.lock(connection)
        incident = incidents.get_incident(connection, id)
        if incident and incident.is_active:
            before = deepcopy(incident)
            for name, value in changes.items():
                setattr(incident, name, value)
            if dismissed_at:
                for member in incident.runs:
                    member.status = "dismissed"
                incident.update_status(dismissed_at)
            self._save(connection, [incident], {id: before})
        return incident

    def note_delivery(self, connection: sa.Connection, id: int, run: RunKey, now: Instant) -> None:
        """Record a delivery to a run. Resolving it then takes progress, since a message alone can improve a verdict."""
        if incident := incidents.get_incident(connection, id):
            for member in incident.runs:
                if member.key == run:
                    member.delivered_at = as_datetime(now)
            incidents.save(connection, [incident])

    def _save(self, connection: sa.Connection, changed: list[Incident], before: dict[int, Incident]) -> None:
        config = self._config()
        escalate_after = config.alerts.escalate_after
        plans = {id: (each.alerts_due(escalate_after), each.owner, each.status) for id, each in before.items()}
        replanned = [e for e in changed if plans.get(e.id) != (e.alerts_due(escalate_after), e.owner, e.status)]
        notified = outbox.withdraw(connection, [each.id for each in replanned])
        # Drop what closed before its alert was due, such as a prompt that was answered at once.
        transient = {each.id for each in changed if each.id not in notified and _was_transient(each)}
        incidents.drop(connection, transient)
        incidents.save(connection, [each for each in changed if each.id not in transient])
        entries = [
            OutboxEntry(incident.id, kind, channel, at.timestamp())
            for incident in replanned
            for kind, at in incident.alerts_due(escalate_after).items()
            for channel in _recipients(config, incident, kind, notified.get(incident.id, set()))
        ]
        outbox.enqueue(connection, entries)


def _recipients(config: Config, incident: Incident, kind: str, notified: set[str]) -> list[str]:
    if kind not in ("opened", "escalated"):
        return sorted(notified)
    channels = [each for each in config.channels if kind == "escalated" or not each.escalations_only]
    return [channel.id for channel in channels if channel.covers_owner(incident.owner)]


def _leave_attention(incident: Incident, member: Member, run: RunState) -> None:
    member.status = _status_out_of_attention(run, tuple(incident.cause))
    if member.status != "resolved":
        return
    if run.verdict.state == "verified":
        incident.closed_on = "outcome"
    elif member.delivered_at and (run.summary.progress_at or 0) > member.delivered_at.timestamp():
        incident.closed_on = incident.closed_on or "progress"
    elif member.delivered_at and run.verdict.state not in ENDED:
        member.status = "recovering"


def _status_out_of_attention(run: RunState, cause: Cause) -> Status:
    if warrants_attention(run) or (run.verdict.state == "cancelled" and cause[0] != "question"):
        return "dismissed"
    awaits_outcome = run.summary.promised_checks and run.verdict.state not in ENDED
    return "recovering" if awaits_outcome and cause[0] != "question" else "resolved"


def _was_transient(incident: Incident) -> bool:
    if incident.closed_at is None or incident.state not in ("waiting", "uncertain"):
        return False
    return all(run.alert_at and incident.closed_at < run.alert_at and not run.delivered_at for run in incident.runs)


def _primary_rank(record: RunRecord, root: RootCause) -> tuple[object, ...]:
    """Rank runs for describing their incident: one that alerts, then a cause before an effect, then a job's latest."""
    is_effect = record.reason == "blocker_ended" or (record.reason == "contact_failed" and record.parent is not None)
    return (root.alert_at is None, is_effect, -record.started_at.timestamp() if record.job else 0, record.run)


def _primary_fields(record: RunRecord, root: RootCause) -> dict[str, Any]:
    names = ("operation", "run", "state", "reason", "findings", "why", "response")
    task = record.task if record.task != record.agent else None
    title = (record.job or record.agent) + (f" ({task})" if task and task != record.job else "")
    title += f" {place}" if (place := place_text(record)) else ""
    return {name: getattr(record, name) for name in names} | {"title": title, "owner": root.owner}


def _add_member(incident: Incident, members: dict[RunKey, Member], record: RunRecord, root: RootCause) -> None:
    alert_at = None if root.alert_at is None else as_datetime(root.alert_at)
    member = members.get(record.key)
    if member is None:
        member = members[record.key] = Member(record.operation, record.run, "open", record.started_at, alert_at)
        incident.runs.append(member)
        incident.occurrences += 1
    # When one problem turns into another, the alert's delay does not start again.
    if alert_at and member.alert_at and member.status == "open":
        alert_at = min(alert_at, member.alert_at)
    member.status, member.alert_at = "open", alert_at
