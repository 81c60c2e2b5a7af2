"""Keep incidents in step with verdicts, and the outbox in step with incidents, in the verdicts' own transaction."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from headway.cluster import repository
from headway.config import Config
from headway.engine.report import is_cleared, latest_successes
from headway.engine.run import RunState, has_news
from headway.incidents import repository as incidents
from headway.incidents.model import Incident, Member, Status
from headway.incidents.root_cause import Cause, RootCause, root_cause_of
from headway.model.events import Instant
from headway.model.records import RunRecord
from headway.model.time import as_datetime
from headway.model.verdicts import ENDED, RESTS_ON_SILENCE
from headway.notify import outbox
from headway.notify.outbox import OutboxEntry
from headway.server.judge_cache import Transitions
from headway.storage import key_value

Key = tuple[str, str]


class Incidents:
    def __init__(self, config: Callable[[], Config], first_started_at: Instant) -> None:
        self._config = config
        self._first_started_at = first_started_at

    def on_verdicts(self, connection: sa.Connection, outcomes: Sequence[Transitions], now: Instant) -> None:
        changed = {run.key: (run, record) for outcome in outcomes for run, record in outcome.runs.items()}
        troubles = {
            run.key: self._trouble(connection, run, outcome, now)
            for outcome in outcomes
            for run in outcome.runs
            if run.key in outcome.attention
        }
        latest = latest_successes(record for _, record in changed.values())
        successes: dict[Cause, Instant] = {("job", job): started_at for job, started_at in latest.items()}
        judges = {name: outcome.judge for outcome in outcomes for name in outcome.operations.values()}
        causes = {trouble.cause for trouble in troubles.values()}.union(successes)
        active = {tuple(each.cause): each for each in incidents.active_among(connection, judges, causes)}
        before = {each.id: deepcopy(each) for each in active.values()}
        for cause, incident in active.items():
            for member in incident.runs:
                key = (member.operation, member.run)
                if member.status not in ("open", "recovering"):
                    continue
                if cause in successes and is_cleared(member.started_at.timestamp(), successes[cause]):
                    member.status = "resolved"
                elif key in troubles:
                    awaits_outcome = member.status == "recovering" and changed[key][1].reason == "check_pending"
                    member.status = member.status if awaits_outcome or troubles[key].cause == cause else "superseded"
                elif key in changed:
                    _leave_attention(incident, member, changed[key][0])
                elif member.operation in judges and key not in judges[member.operation].runs:
                    member.status = "superseded"
        self._admit(connection, active, troubles, changed, now)
        queued = Counter(
            run.root_cause.key for outcome in outcomes for run in outcome.judge.graph.edges if run.root_cause
        )
        for incident in active.values():
            incident.settle(as_datetime(now))
            if incident.status == "open" and incident.operation in judges:
                incident.holds_up = sum(queued[member.operation, member.run] for member in incident.runs)
        self._save(connection, [each for each in active.values() if each != before.get(each.id)], before)

    def _trouble(self, connection: sa.Connection, run: RunState, outcome: Transitions, now: Instant) -> RootCause:
        trouble = root_cause_of(run, outcome.judge.graph)
        if (started := run.summary.started) and started.host:
            if started.runtime == repository.RUNTIME:
                return RootCause(("host", started.host), trouble.alert_at, None)
            # The host's own silence will speak for all its runs.
            if run.verdict.reason in RESTS_ON_SILENCE and repository.is_quiet(connection, started.host, now):
                return RootCause(("host", started.host), None, None)
        is_history = run.summary.evidence_at < self._first_started_at
        return RootCause(trouble.cause, None, trouble.owner) if is_history else trouble

    def _admit(
        self,
        connection: sa.Connection,
        active: dict[Cause, Incident],
        troubles: dict[Key, RootCause],
        changed: dict[Key, tuple[RunState, RunRecord]],
        now: Instant,
    ) -> None:
        by_cause: dict[Cause, list[tuple[RunRecord, RootCause]]] = {}
        for key, trouble in troubles.items():
            by_cause.setdefault(trouble.cause, []).append((changed[key][1], trouble))
        for cause, suffering in by_cause.items():
            record, trouble = min(suffering, key=lambda pair: _leading(*pair))
            incident = active.get(cause)
            if incident is None and record.state == "uncertain" and trouble.alert_at is None:
                continue
            if incident is None:
                id = key_value.count(connection, "incidents", 1)
                incident = active[cause] = Incident(
                    id=id, cause=list(cause), status="open", opened_at=as_datetime(now), **_lead(record, trouble)
                )
            members = {(member.operation, member.run): member for member in incident.runs}
            lead = members.get((incident.operation, incident.run))
            for each in suffering:
                _join(incident, members, *each)
            keeps_its_lead = lead and lead.status == "open" and lead.alert_at and cause[0] != "job"
            if not keeps_its_lead or lead is members[record.operation, record.run]:
                for name, value in _lead(record, trouble).items():
                    setattr(incident, name, value)
            if record.reason == "human_overdue":
                incident.overdue_at = incident.overdue_at or record.since

    def amend(self, connection: sa.Connection, /, id: int, **changes: datetime | None) -> Incident | None:
        """Record what a person has said of an incident."""
        key_value.lock(connection)
        incident = incidents.get_incident(connection, id)
        if incident and incident.is_active:
            before = deepcopy(incident)
            for name, value in changes.items():
                setattr(incident, name, value)
            self._save(connection, [incident], {id: before})
        return incident

    def note_treatment(self, connection: sa.Connection, id: int, run: Key, now: Instant) -> None:
        """From here on, a better verdict is not enough to resolve it: the delivery alone can bring one about."""
        if incident := incidents.get_incident(connection, id):
            for member in incident.runs:
                if (member.operation, member.run) == run:
                    member.treated_at = as_datetime(now)
            incidents.save(connection, [incident])

    def dismiss(self, connection: sa.Connection, id: int, now: Instant) -> Incident | None:
        key_value.lock(connection)
        incident = incidents.get_incident(connection, id)
        if incident and incident.is_active:
            before = deepcopy(incident)
            for member in incident.runs:
                member.status = "dismissed"
            incident.settle(as_datetime(now))
            self._save(connection, [incident], {id: before})
        return incident

    def _save(self, connection: sa.Connection, changed: list[Incident], before: dict[int, Incident]) -> None:
        config = self._config()
        escalate_after = config.alerts.escalate_after
        replanned = [
            each
            for each in changed
            if each.id not in before
            or (each.messages(escalate_after), each.owner, each.status)
            != (before[each.id].messages(escalate_after), before[each.id].owner, before[each.id].status)
        ]
        told = outbox.withdraw(connection, [each.id for each in replanned])
        # A prompt that was answered at once, or a check that took a moment, was never an incident to anyone.
        fleeting = {each.id for each in changed if each.id not in told and _was_fleeting(each)}
        incidents.drop(connection, fleeting)
        incidents.save(connection, [each for each in changed if each.id not in fleeting])
        owed = [
            OutboxEntry(incident.id, kind, channel, at.timestamp())
            for incident in replanned
            for kind, at in incident.messages(escalate_after).items()
            for channel in _audience(config, incident, kind, told.get(incident.id, set()))
        ]
        outbox.enqueue(connection, owed)


def _audience(config: Config, incident: Incident, kind: str, told: set[str]) -> list[str]:
    if kind not in ("opened", "escalated"):
        return sorted(told)
    channels = [each for each in config.channels if kind == "escalated" or not each.escalations_only]
    return [channel.id for channel in channels if channel.hears_of(incident.owner)]


def _leave_attention(incident: Incident, member: Member, run: RunState) -> None:
    member.status = _status_out_of_attention(run, tuple(incident.cause))
    if member.status != "resolved":
        return
    if run.verdict.state == "verified":
        incident.closed_on = "outcome"
    elif member.treated_at and (run.summary.progress_at or 0) > member.treated_at.timestamp():
        incident.closed_on = incident.closed_on or "progress"
    elif member.treated_at and run.verdict.state not in ENDED:
        member.status = "recovering"


def _status_out_of_attention(run: RunState, cause: Cause) -> Status:
    if has_news(run) or (run.verdict.state == "cancelled" and cause[0] != "question"):
        return "dismissed"
    owes_an_outcome = run.summary.promised_checks and run.verdict.state not in ENDED
    return "recovering" if owes_an_outcome and cause[0] != "question" else "resolved"


def _was_fleeting(incident: Incident) -> bool:
    if incident.closed_at is None or incident.state not in ("waiting", "uncertain"):
        return False
    return all(run.alert_at and incident.closed_at < run.alert_at and not run.treated_at for run in incident.runs)


def _leading(record: RunRecord, trouble: RootCause) -> tuple[object, ...]:
    """The run that tells the story best: one that pages, is a cause and not an effect, and is the latest."""
    is_effect = record.reason == "blocker_ended" or (record.reason == "contact_failed" and record.parent is not None)
    return (trouble.alert_at is None, is_effect, -record.started_at.timestamp() if record.job else 0, record.run)


def _lead(record: RunRecord, trouble: RootCause) -> dict[str, Any]:
    names = ("operation", "run", "state", "reason", "findings", "why", "response")
    task = record.task if record.task != record.agent else None
    title = (record.job or record.agent) + (f" ({task})" if task and task != record.job else "")
    title += f" in {record.project}" if record.project else ""
    return {name: getattr(record, name) for name in names} | {"title": title, "owner": trouble.owner}


def _join(incident: Incident, members: dict[Key, Member], record: RunRecord, trouble: RootCause) -> None:
    alert_at = None if trouble.alert_at is None else as_datetime(trouble.alert_at)
    member = members.get((record.operation, record.run))
    if member is None:
        member = members[record.operation, record.run] = Member(
            record.operation, record.run, "open", record.started_at, alert_at
        )
        incident.runs.append(member)
        incident.occurrences += 1
    # One trouble that turns into another goes on settling, and does not begin again.
    if alert_at and member.alert_at and member.status == "open":
        alert_at = min(alert_at, member.alert_at)
    member.status, member.alert_at = "open", alert_at
