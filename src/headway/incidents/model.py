"""An incident is one root cause with the runs that it affects. People are alerted once for each incident."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, field

from headway.model.events import RunKey
from headway.model.verdicts import Finding, Reason, State

PAST_MEMBERS_KEPT = 20

Status = Literal["open", "recovering", "resolved", "dismissed", "superseded"]
"""`recovering`: the run works again, but a promised outcome, or progress after a recovery, is still to come.
`dismissed`: it left attention without getting better. `superseded`: it now has a different root cause."""

ACTIVE: tuple[Status, ...] = ("open", "recovering")
_BY_PRECEDENCE: tuple[Status, ...] = (*ACTIVE, "resolved", "superseded", "dismissed")


class Member(Struct):
    operation: str
    run: str
    status: Status
    started_at: datetime
    alert_at: datetime | None
    delivered_at: datetime | None = field(default=None, name="treated_at")
    """When the latest delivery of a recovery to this run began."""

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

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def alert_at(self) -> datetime | None:
        return min((run.alert_at for run in self.runs if run.status == "open" and run.alert_at), default=None)

    def update_status(self, now: datetime) -> None:
        """Derive the status from the members', and drop the oldest closed members."""
        statuses = {run.status for run in self.runs}
        self.status = next(status for status in _BY_PRECEDENCE if status in statuses)
        self.closed_at = None if self.is_active else now
        if self.status in ("open", "superseded", "dismissed"):
            self.closed_on = None
        closed = [id(run) for run in self.runs if run.status not in ACTIVE]
        if forgotten := set(closed[:-PAST_MEMBERS_KEPT]):
            self.runs = [run for run in self.runs if id(run) not in forgotten]

    def alerts_due(self, escalate_after_s: float | None) -> dict[str, datetime]:
        """Return when each kind of alert about the incident is due."""
        if self.status == "resolved" and self.closed_at:
            return {"resolved": self.closed_at}
        if self.acknowledged_at or not (alert_at := self.alert_at):
            return {}
        due = {"opened": alert_at}
        unanswered_at = alert_at + timedelta(seconds=escalate_after_s) if escalate_after_s else None
        if overdue := [at for at in (self.overdue_at, unanswered_at) if at]:
            due["escalated"] = max(min(overdue), alert_at)
        if until := self.snoozed_until:
            due = {kind: max(at, until) for kind, at in due.items()} | {f"reminder:{until.timestamp():.0f}": until}
        return due
