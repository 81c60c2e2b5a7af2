"""A recovery is one bounded action for one run, with the log of what came of it.

    proposed -> approved -> delivered -> edge_cleared -> progress_seen -> verified

Before its delivery begins, it can end as `rejected`, `expired` or `superseded`. Delivery is at most once: if the
result is unknown, the recovery counts as delivered and is marked as in doubt. After that, only the run's evidence
advances it (see `lifecycle`), and it ends as `ineffective` when it exceeds a limit.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from headway.model.events import RECOVERY_MARK, Instant, RunKey
from headway.model.time import as_datetime, duration_text
from headway.model.verdicts import Reason

HEADWAY = "headway"
MAX_MESSAGE = 4000
CONFIRMED_WITHIN_S = 45.0

Action = Literal["nudge", "reopen", "wake", "release", "retry"]
Stage = Literal[
    "proposed", "approved", "delivered", "edge_cleared", "progress_seen", "verified",
    "rejected", "expired", "superseded", "ineffective",
]  # fmt: skip
InboxVia = Literal["hook", "stop_hook", "inbox", "wrapper"]
"""The routes on which the agent's own process fetches the message."""
DeliveryStatus = Literal["taken", "refused", "unknown"]


class Refused(Exception):
    """The recovery's state does not allow the change. Nothing was changed, and the message says why."""


class Route(Struct, frozen=True):
    """How a message reaches a run. An approval holds only while the whole route, with its wording, stays the same."""

    via: str
    """An `InboxVia`, `command`, `webhook`, `paste`, or the name of a runtime that delivers messages."""
    description: str
    version: str = ""
    """A hash of the configured command or webhook, or the run's address in its runtime."""


class TargetWait(Struct, frozen=True):
    wait: str
    blocker: str
    reason: str | None
    input_exists: bool | None = None
    """Whether the awaited input exists, or None if the task has no check for it."""


class Limits(Struct, frozen=True):
    approval_s: float
    delivery_s: float
    progress_s: float
    outcome_s: float
    attempts: int
    cost_usd: float
    """What the run may spend after the delivery without progress."""


class ExpectedOutcome(Struct, frozen=True):
    operation: str
    run: str
    checks: list[str]


class Baseline(Struct, frozen=True):
    """The run's totals when the delivery began."""

    at: datetime
    steps: int
    cost_usd: float


class LogEntry(Struct, frozen=True):
    at: datetime
    state: Stage
    by: str
    note: str
    message: str | None = None
    """The message's text, on the entries for the proposal and the approval."""
    is_setback: bool = False
    """Whether this entry causes an alert."""


class Recovery(Struct, kw_only=True):
    id: int
    incident: int
    operation: str
    run: str
    agent: str
    state: Stage = "proposed"
    action: Action
    edge: TargetWait | None
    reason: Reason
    why: str
    evidence: list[str]
    message: str
    route: Route = field(name="way")
    idempotency_key: str
    attempt: int
    limits: Limits
    expected_progress: str
    outcome: list[ExpectedOutcome]
    """The checks that must pass. If there are none, progress closes the recovery."""
    proposed_at: datetime
    approved_by: str | None = None
    is_standing: bool = False
    baseline: Baseline | None = None
    in_doubt: bool = False
    due_at: datetime | None = None
    """The deadline of the current stage."""
    closed_at: datetime | None = None
    log: list[LogEntry] = []

    @property
    def key(self) -> RunKey:
        return self.operation, self.run

    @property
    def wait(self) -> str | None:
        return self.edge.wait if self.edge else None

    @property
    def is_live(self) -> bool:
        return self.closed_at is None

    @property
    def is_ready(self) -> bool:
        """Whether it is approved and its delivery has not begun."""
        return self.state == "approved" and self.baseline is None

    def move(
        self,
        state: Stage,
        now: Instant,
        note: str,
        *,
        by: str = HEADWAY,
        message: str | None = None,
        is_setback: bool = False,
    ) -> None:
        self.state = state
        self.log.append(LogEntry(as_datetime(now), state, by, note, message, is_setback))

    def close(self, state: Stage, now: Instant, note: str, *, by: str = HEADWAY, is_setback: bool = False) -> None:
        self.move(state, now, note, by=by, is_setback=is_setback or state == "ineffective")
        self.closed_at, self.due_at = as_datetime(now), None

    def approve(self, by: str, now: Instant, message: str | None = None) -> None:
        if self.state != "proposed":
            raise Refused(self._status_text())
        text = self.message if message is None else marked_message(message)
        note = "Approved." if text == self.message else "Approved, with the message edited."
        self.message, self.approved_by, self.due_at = text, by, as_datetime(now + self.limits.delivery_s)
        self.move("approved", now, note, by=by, message=text)

    def reject(self, by: str, now: Instant) -> None:
        if self.state != "proposed" and not self.is_ready:
            raise Refused(self._status_text())
        self.close("rejected", now, "Rejected.", by=by)

    def begin(self, baseline: Baseline) -> None:
        if not self.is_ready:
            raise Refused(self._status_text())
        now = baseline.at.timestamp()
        self.baseline, self.due_at = baseline, as_datetime(now + CONFIRMED_WITHIN_S)
        self.move("approved", now, "Its delivery began.")

    def finish(self, result: DeliveryStatus, note: str, now: Instant) -> None:
        """Record the delivery's result. Whether the message helped is for the run's evidence to show."""
        if self.state != "approved" or self.baseline is None:
            raise Refused(self._status_text())
        if result == "refused":
            self.close("ineffective", now, f"It could not be delivered: {note}.")
            return
        self.in_doubt, self.due_at = result == "unknown", as_datetime(now + self.limits.progress_s)
        doubt = f"It may or may not have arrived: {note}. It will not be sent again."
        self.move("delivered", now, doubt if self.in_doubt else f"Delivered: {note}.", is_setback=self.in_doubt)

    def expire(self, now: Instant) -> None:
        if self.state == "proposed":
            self.close("expired", now, f"Nobody approved it within {duration_text(self.limits.approval_s)}.")
        else:
            waited = duration_text(self.limits.delivery_s)
            note = f"Nothing took it within {waited}: the agent is idle or out of reach. Give it the message yourself."
            self.close("expired", now, note, is_setback=True)

    def _status_text(self) -> str:
        if self.approved_by and self.is_live:
            stage = "" if self.is_ready else ", and its delivery has begun"
            return f"recovery {self.id} is approved already, by {self.approved_by}{stage}"
        if self.is_live:
            return f"recovery {self.id} is not approved"
        return f"recovery {self.id} has ended as {self.state.replace('_', ' ')}. {self.log[-1].note}"


def marked_message(message: str) -> str:
    """Return a person's message, trimmed and with Headway's mark in front. Raise ValueError if it cannot be sent."""
    text = message.encode().decode("utf-8-sig").replace("\r\n", "\n").strip().removeprefix(RECOVERY_MARK).strip()
    if not text:
        raise ValueError("the message is empty")
    if len(text) > MAX_MESSAGE:
        raise ValueError(f"the message is longer than {MAX_MESSAGE:,} characters")
    return f"{RECOVERY_MARK} {text}"
