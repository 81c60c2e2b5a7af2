"""Add runs to an incident, and decide what becomes of them as their verdicts change. Nothing here reads the store."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from headway.engine.explain import place_text
from headway.engine.report import is_cleared
from headway.engine.run import ATTENTION_EXPIRES_S, RunState, warrants_attention
from headway.incidents.model import Incident, Member, Status
from headway.incidents.root_cause import RootCause, questions
from headway.model.events import Instant, RunKey
from headway.model.records import RunRecord
from headway.model.time import as_datetime
from headway.model.verdicts import ENDED

_ROUNDING_S = 0.001


class Troubled(NamedTuple):
    """A run that needs attention."""

    run: RunState
    record: RunRecord
    root: RootCause


def primary_of(affected: Sequence[Troubled]) -> Troubled:
    """Return the run that describes the incident: one that alerts, then a cause before an effect, then the latest."""

    def rank(each: Troubled) -> tuple[object, ...]:
        record, root = each.record, each.root
        is_effect = record.reason == "blocker_ended" or (record.reason == "contact_failed" and bool(record.parent))
        age = -record.started_at.timestamp() if root.cause[0] in ("job", "service") else 0
        return root.alert_at is None, record.state == "uncertain", is_effect, age, record.run

    return min(affected, key=rank)


def description(record: RunRecord, owner: str | None) -> dict[str, Any]:
    """Return the fields of an incident that describe its primary run."""
    names = ("operation", "run", "state", "reason", "findings", "why", "response")
    task = record.task if record.task != record.agent else None
    title = (record.job or record.agent) + (f" ({task})" if task and task != record.job else "")
    title += f" {place}" if (place := place_text(record)) else ""
    return {name: getattr(record, name) for name in names} | {"title": title, "owner": owner}


def describe(incident: Incident, record: RunRecord, owner: str | None) -> None:
    for name, value in description(record, owner).items():
        setattr(incident, name, value)


def add(incident: Incident, affected: Sequence[Troubled], now: datetime) -> None:
    """Add these runs to the incident, or bring them up to date in it."""
    members, best = {member.key: member for member in incident.runs}, primary_of(affected)
    primary = members.get((incident.operation, incident.run))
    for each in affected:
        _add_member(incident, members, each)
    was_doubtful, is_doubtful = incident.state == "uncertain", best.record.state == "uncertain"
    keeps_primary = primary and primary.status == "open" and primary.alert_at and not (incident.series or was_doubtful)
    # Doubt that follows an alert does not take back what the alert said.
    if incident.alerted_at and is_doubtful and not was_doubtful:
        return
    if not keeps_primary or primary is members[best.record.key]:
        describe(incident, best.record, best.root.owner)
    if incident.alerted_at and was_doubtful and not is_doubtful:
        incident.changed_at = incident.changed_at or now
    if best.record.reason == "human_overdue":
        incident.overdue_at = incident.overdue_at or as_datetime(best.run.since)


def _add_member(incident: Incident, members: dict[RunKey, Member], troubled: Troubled) -> None:
    record, root = troubled.record, troubled.root
    alert_at = None if root.alert_at is None else as_datetime(root.alert_at)
    member = members.get(record.key)
    if member is None:
        member = members[record.key] = Member(record.operation, record.run, "open", record.started_at, alert_at)
        incident.runs.append(member)
        # A run whose dismissal was undone has been counted, though `runs` may have dropped it.
        incident.occurrences = max(incident.occurrences + (troubled.run.restored_at is None), len(incident.runs))
    # When one problem turns into another, the alert's delay does not start again.
    if alert_at and member.alert_at and member.status == "open":
        alert_at = min(alert_at, member.alert_at)
    member.status, member.alert_at, member.has_expired = "open", alert_at, False
    member.state, member.since, member.is_effect = record.state, as_datetime(root.since), root.origin != record.key


def stay_in_attention(incident: Incident, member: Member, troubled: Troubled) -> None:
    """Update a member that still needs attention, possibly for another cause."""
    is_question = incident.cause[0] == "question"
    if troubled.record.reason == "monitor_was_blind":
        # Headway's own absence changes nothing about the incident, but its alert waits for evidence.
        member.alert_at = None
    elif troubled.root.cause == tuple(incident.cause):
        if is_question and is_answered(member, troubled.run):
            member.status = "resolved"
    elif troubled.record.reason == "check_pending":
        member.status = "resolved" if is_question else "recovering"
    else:
        member.status = "superseded"


def is_answered(member: Member, run: RunState) -> bool:
    """Return whether the run's open questions are all newer than those that it was a member for."""
    since = member.since
    return since is not None and all(wait.since > since.timestamp() + _ROUNDING_S for wait in questions(run))


def is_restored(incident: Incident, troubled: Troubled) -> bool:
    """Return whether the run is back in attention only because the dismissal that closed the incident was undone."""
    restored_at, dismissal = troubled.run.restored_at, incident.dismissal
    if restored_at is None or dismissal is None:
        return False
    return troubled.record.since <= dismissal.at <= as_datetime(restored_at)


def leave_attention(incident: Incident, member: Member, run: RunState, record: RunRecord, now: Instant) -> None:
    member.status = _status_out_of_attention(run, is_question=incident.cause[0] == "question")
    is_old = now >= run.summary.evidence_at + ATTENTION_EXPIRES_S
    member.has_expired = member.status == "dismissed" and is_old and run.dismissed_at is None
    if member.status == "dismissed" and record.dismissal:
        incident.dismissal = record.dismissal
    if member.status != "resolved":
        return
    if run.verdict.state == "verified":
        incident.closed_on = "outcome"
    elif member.delivered_at and (run.summary.progress_at or 0) > member.delivered_at.timestamp():
        incident.closed_on = incident.closed_on or (None if run.summary.promised_checks else "progress")
    elif member.delivered_at and run.verdict.state not in ENDED:
        member.status = "recovering"


def _status_out_of_attention(run: RunState, *, is_question: bool) -> Status:
    if warrants_attention(run) or (run.verdict.state == "cancelled" and not is_question):
        return "dismissed"
    awaits_outcome = run.summary.promised_checks and run.verdict.state not in ENDED
    return "recovering" if awaits_outcome and not is_question else "resolved"


def clear(incident: Incident, successes: Mapping[str | None, Instant]) -> list[Member]:
    """Resolve the members that a success of their job or service came after, and return them.

    `successes` has, by project, when the latest one started.
    """
    project, cleared = incident.project, []
    for member in incident.runs:
        # A service's requests overlap, so one that merely started after a failed one shows nothing.
        at = member.since if incident.cause[0] == "service" and member.since else member.started_at
        is_earlier = is_cleared(at.timestamp(), project, member.state or incident.state, successes)
        if is_earlier and member.status != "resolved" and not member.is_effect:
            member.status, member.has_expired = "resolved", False
            cleared.append(member)
    if cleared:
        incident.succeeded_at = as_datetime(max(successes.values()))
    return cleared
