"""A recovery is one small step for one run, and the record of what came of it.

    proposed -> approved -> delivered -> edge_cleared -> progress_seen -> verified

Until its delivery begins it can end `rejected`, `expired` or `superseded`. A delivery begins once, and is never
repeated: where its end is unknown, it counts as delivered and is in doubt. From there on only evidence moves it
(see `ladder`), and past a limit it ends `ineffective`.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from headway.model.events import RECOVERY_MARK, Instant
from headway.model.time import as_datetime, duration_text

HEADWAY = "headway"
STANDING_APPROVAL = "standing approval"
LONGEST_MESSAGE = 4000
CONFIRMED_WITHIN_S = 45.0

Action = Literal["nudge", "reopen", "wake", "release", "retry"]
Via = Literal["hook", "stop_hook", "inbox", "wrapper", "openclaw", "command", "webhook", "paste"]
Stage = Literal[
    "proposed",
    "approved",
    "delivered",
    "edge_cleared",
    "progress_seen",
    "verified",
    "rejected",
    "expired",
    "superseded",
    "ineffective",
]
Result = Literal["taken", "refused", "unknown"]


class Refused(Exception):
    """Nothing was changed. The message says why."""


class Way(Struct, frozen=True):
    via: Via
    description: str
    """What will be done with the message."""
    version: str = ""
    """Of the command, address or session. An approval does not outlive an edit of it."""


class Edge(Struct, frozen=True):
    wait: str
    blocker: str
    reason: str | None
    input_exists: bool | None = None
    """None where no check for it is declared."""


class Limits(Struct, frozen=True):
    approval_s: float
    delivery_s: float
    progress_s: float
    outcome_s: float
    attempts: int
    cost_usd: float
    """What the run may spend after the delivery without progress."""


class Promise(Struct, frozen=True):
    operation: str
    run: str
    checks: list[str]


class Baseline(Struct, frozen=True):
    """The run as it was when the delivery began."""

    at: datetime
    steps: int
    cost_usd: float


class Entry(Struct, frozen=True):
    at: datetime
    state: Stage
    by: str
    note: str
    message: str | None = None
    """As it was proposed, and as it was approved."""
    is_setback: bool = False
    """A person is told of it."""


class Recovery(Struct, kw_only=True):
    id: int
    incident: int
    operation: str
    run: str
    agent: str
    state: Stage = "proposed"
    action: Action
    edge: Edge | None
    reason: str
    why: str
    evidence: list[str]
    message: str
    way: Way
    idempotency_key: str
    attempt: int
    limits: Limits
    expected_progress: str
    outcome: list[Promise]
    """With none, it closes on progress."""
    proposed_at: datetime
    approved_by: str | None = None
    is_standing: bool = False
    baseline: Baseline | None = None
    in_doubt: bool = False
    due_at: datetime | None = None
    """When its present limit on time runs out."""
    closed_at: datetime | None = None
    log: list[Entry] = []

    @property
    def key(self) -> tuple[str, str]:
        return self.operation, self.run

    @property
    def wait(self) -> str | None:
        return self.edge.wait if self.edge else None

    @property
    def is_live(self) -> bool:
        return self.closed_at is None

    @property
    def is_ready(self) -> bool:
        """It may be delivered."""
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
        self.log.append(Entry(as_datetime(now), state, by, note, message, is_setback))

    def close(self, state: Stage, now: Instant, note: str, *, by: str = HEADWAY, is_setback: bool = False) -> None:
        self.move(state, now, note, by=by, is_setback=is_setback or state == "ineffective")
        self.closed_at, self.due_at = as_datetime(now), None

    def approve(self, by: str, now: Instant, message: str | None = None) -> None:
        if self.state != "proposed":
            raise Refused(self._standing())
        text = self.message if message is None else marked(message)
        note = "Approved." if text == self.message else "Approved, with the message edited."
        self.message, self.approved_by, self.due_at = text, by, as_datetime(now + self.limits.delivery_s)
        self.move("approved", now, note, by=by, message=text)

    def reject(self, by: str, now: Instant) -> None:
        if self.state != "proposed" and not self.is_ready:
            raise Refused(self._standing())
        self.close("rejected", now, "Rejected.", by=by)

    def begin(self, baseline: Baseline) -> None:
        if not self.is_ready:
            raise Refused(self._standing())
        now = baseline.at.timestamp()
        self.baseline, self.due_at = baseline, as_datetime(now + CONFIRMED_WITHIN_S)
        self.move("approved", now, "Its delivery began.")

    def finish(self, result: Result, note: str, now: Instant) -> None:
        """Say how the delivery went. That it was taken clears nothing."""
        if self.state != "approved" or self.baseline is None:
            raise Refused(self._standing())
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

    def _standing(self) -> str:
        if self.approved_by and self.is_live:
            stage = "" if self.is_ready else ", and its delivery has begun"
            return f"recovery {self.id} is approved already, by {self.approved_by}{stage}"
        if self.is_live:
            return f"recovery {self.id} is not approved"
        return f"recovery {self.id} has ended as {self.state.replace('_', ' ')}. {self.log[-1].note}"


def marked(message: str) -> str:
    """Raise ValueError for a message that cannot be sent."""
    text = message.lstrip("\ufeff").replace("\r\n", "\n").strip().removeprefix(RECOVERY_MARK).strip()
    if not text:
        raise ValueError("the message is empty")
    if len(text) > LONGEST_MESSAGE:
        raise ValueError(f"the message is longer than {LONGEST_MESSAGE:,} characters")
    return f"{RECOVERY_MARK} {text}"
