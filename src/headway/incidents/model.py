"""An incident is one root cause, with the runs that suffer from it. It is what a person is told of, once."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from headway.model.verdicts import Finding, State

PAST_MEMBERS_KEPT = 20

Status = Literal["open", "recovering", "resolved", "dismissed", "superseded"]
"""`recovering`: it is at work again, but owes a promised outcome, or progress after a recovery.
`dismissed`: it left attention without getting well. `superseded`: it has another trouble now."""

_BY_PRECEDENCE: tuple[Status, ...] = ("open", "recovering", "resolved", "superseded", "dismissed")


class Member(Struct):
    operation: str
    run: str
    status: Status
    started_at: datetime
    alert_at: datetime | None
    treated_at: datetime | None = None
    """When a recovery's delivery to it last began."""


class Incident(Struct, kw_only=True):
    id: int
    cause: list[str]
    status: Status
    opened_at: datetime
    closed_at: datetime | None = None
    closed_on: Literal["outcome", "progress"] | None = None
    """What proved it over, where something did. Progress is the proof only where no check was promised."""
    # These describe its leading run, as that was while in trouble.
    title: str
    operation: str
    run: str
    state: State
    reason: str
    findings: list[Finding]
    why: str
    response: str | None
    owner: str | None
    runs: list[Member] = []
    occurrences: int = 0
    """How many runs it has had in all. `runs` forgets the oldest that are over."""
    holds_up: int = 0
    """How many other runs are queued behind it."""
    overdue_at: datetime | None = None
    acknowledged_at: datetime | None = None
    snoozed_until: datetime | None = None

    @property
    def is_active(self) -> bool:
        return self.status in ("open", "recovering")

    @property
    def alert_at(self) -> datetime | None:
        return min((run.alert_at for run in self.runs if run.status == "open" and run.alert_at), default=None)

    def settle(self, now: datetime) -> None:
        """Take its status from its runs'."""
        statuses = {run.status for run in self.runs}
        self.status = next(status for status in _BY_PRECEDENCE if status in statuses)
        self.closed_at = None if self.is_active else now
        if self.status in ("open", "superseded", "dismissed"):
            self.closed_on = None
        over = [id(run) for run in self.runs if run.status not in ("open", "recovering")]
        if forgotten := set(over[:-PAST_MEMBERS_KEPT]):
            self.runs = [run for run in self.runs if id(run) not in forgotten]

    def messages(self, escalate_after_s: float | None) -> dict[str, datetime]:
        """By kind, when each message about it is due."""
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
