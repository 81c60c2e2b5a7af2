"""An incident is one root cause with the runs that it affects. People are alerted once for each incident."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, field

from headway.model.events import RunKey
from headway.model.records import Dismissal
from headway.model.verdicts import ENDED, Finding, Reason, State

PAST_MEMBERS_KEPT = 20
FIRST_HOLD_S, LONGEST_HOLD_S = 600.0, 3600.0

Status = Literal["open", "recovering", "resolved", "dismissed", "superseded"]
"""`recovering`: the run works again, but a promised outcome, or progress after a recovery, is still to come.
`dismissed`: it left attention without getting better. `superseded`: it now has a different root cause."""

ACTIVE: tuple[Status, ...] = ("open", "recovering")

Cause = tuple[str, ...]
"""A kind (`question`, `job`, `service`, `cycle`, `process`, `host` or `run`), followed by the names that identify it.

A job's are its name and its project, if it has one. A service's are its agent, project, task and failure.
"""


class Member(Struct):
    operation: str
    run: str
    status: Status
    started_at: datetime
    alert_at: datetime | None
    delivered_at: datetime | None = field(default=None, name="treated_at")
    """When the latest delivery of a recovery to this run began."""
    state: State | None = None
    """Its state when it last needed attention."""
    since: datetime | None = None
    """When its trouble began. With several open questions, that is the latest one."""
    is_effect: bool = False
    """It is stuck because of another member."""
    has_expired: bool = False
    """It left attention only because time passed."""

    @property
    def key(self) -> RunKey:
        return self.operation, self.run


class Incident(Struct, kw_only=True):
    id: int
    cause: list[str]
    status: Status
    opened_at: datetime
    closed_at: datetime | None = None
    closed_on: Literal["outcome", "progress"] | None = None
    """The evidence that resolved it, if any. Progress is enough only if no check was promised."""
    # These fields describe the primary run, as it was when it last needed attention.
    title: str
    operation: str
    run: str
    state: State
    reason: Reason
    findings: list[Finding]
    why: str
    response: str | None
    owner: str | None
    runs: list[Member] = []
    occurrences: int = 0
    """The number of runs that it has had. `runs` drops the oldest closed ones."""
    holds_up: int = 0
    """The number of other runs that are blocked by it."""
    overdue_at: datetime | None = None
    acknowledged_at: datetime | None = None
    snoozed_until: datetime | None = None
    snoozes: int = 0
    alerted_at: datetime | None = None
    """When its alert first fell due, as of its last change."""
    changed_at: datetime | None = None
    """When it turned out to be something other than what its first alert said."""
    recurrences: int = 0
    """How many times in a row its cause has come back soon after it was resolved."""
    succeeded_at: datetime | None = None
    """When the latest success of its job or service started."""
    dismissal: Dismissal | None = None
    """The dismissal that closed it."""

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def has_expired(self) -> bool:
        return self.status == "dismissed" and any(run.has_expired for run in self.runs)

    @property
    def series(self) -> Cause | None:
        """The job or service whose next success resolves it."""
        if self.cause[0] == "job":
            return (*self.cause[:2], *self.cause[3:])  # Without its project.
        return tuple(self.cause[:4]) if self.cause[0] == "service" else None

    @property
    def project(self) -> str | None:
        """The project of its job or service."""
        return (self.series and len(self.cause) > 2 and self.cause[2]) or None

    @property
    def alert_at(self) -> datetime | None:
        first = min((run.alert_at for run in self.runs if run.status == "open" and run.alert_at), default=None)
        return first and max(first, self.opened_at)

    @property
    def hold_s(self) -> float:
        """How long it must stay resolved before that is told. This damps flapping."""
        return min(FIRST_HOLD_S * 2.0 ** min(self.recurrences - 1, 10), LONGEST_HOLD_S) if self.recurrences else 0.0

    def note_time(self, now: datetime) -> None:
        """Record that its alert has fallen due, if it has."""
        if not self.alerted_at and (at := self.alert_at) and at <= now:
            self.alerted_at = at

    def update_status(self, now: datetime) -> None:
        """Derive the status from the members', and drop the oldest closed members."""
        self.status = self._status()
        self.closed_at = None if self.is_active else now
        if self.is_active:
            self.dismissal = None
        if self.status in ("open", "superseded", "dismissed"):
            self.closed_on = None
        closed = [id(run) for run in self.runs if run.status not in ACTIVE]
        if forgotten := set(closed[:-PAST_MEMBERS_KEPT]):
            self.runs = [run for run in self.runs if id(run) not in forgotten]

    def _status(self) -> Status:
        statuses = {run.status for run in self.runs}
        if self.dismissal and statuses.isdisjoint(ACTIVE):
            return "dismissed"
        # One member that got better does not resolve the incident of another that got worse. A host is not its runs.
        if self.cause[0] != "host" and statuses.isdisjoint(ACTIVE):
            if "superseded" in statuses and not self.series:
                return "superseded"
            if any(run.status == "dismissed" and run.state in ENDED for run in self.runs):
                return "dismissed"
        by_precedence: tuple[Status, ...] = (*ACTIVE, "resolved", "superseded", "dismissed")
        return next(status for status in by_precedence if status in statuses)

    def alerts_due(self, escalate_after_s: float | None) -> dict[str, datetime]:
        """Return when each kind of alert about the incident is due, the first kind first."""
        due = {} if self.acknowledged_at else self._trouble_alerts_due(escalate_after_s)
        if self.status == "resolved" and self.closed_at:
            due["resolved"] = self.closed_at + timedelta(seconds=self.hold_s)
        return due

    def _trouble_alerts_due(self, escalate_after_s: float | None) -> dict[str, datetime]:
        if not (alert_at := self.alert_at):
            # A failure is still news once it is over, unless a person has seen it. A wait or a stall is not.
            is_unseen = (self.status in ("recovering", "resolved") or self.has_expired) and not self.snoozed_until
            return {"opened": self.alerted_at} if self.alerted_at and self.state in ENDED and is_unseen else {}
        due = {"opened": alert_at}
        if self.changed_at:
            due["opened:changed"] = max(self.changed_at, alert_at)
        first_at = self.alerted_at or alert_at
        unanswered_at = first_at + timedelta(seconds=escalate_after_s) if escalate_after_s else None
        if overdue := [at for at in (self.overdue_at, unanswered_at) if at]:
            due["escalated"] = max(min(overdue), alert_at)
        if until := self.snoozed_until:
            due = {kind: max(at, until) for kind, at in due.items()} | {f"reminder:{self.snoozes}": until}
        return due
