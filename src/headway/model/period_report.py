"""The record of `headway report`. It is the same in `--json` and over HTTP."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from headway.model.ledger import Concern
from headway.model.records import Problem, RunRecord, TestsState
from headway.model.verdicts import State

GroupBy = Literal["project", "task", "agent", "runtime", "model"]
Measure = Literal["success", "duration", "cost"]


class Receipts(Struct, frozen=True):
    """Counts of the runs that have a receipt. A subagent's is part of its parent's."""

    runs: int
    tests: dict[TestsState, int]
    edited: int
    committed: int
    pushed: int
    asks: int


class Totals(Struct, frozen=True, kw_only=True):
    runs: int
    """The runs that ended in the period, or that still go on if it reaches the present. Subagents are among them."""
    subagents: int
    states: dict[State, int]
    receipts: Receipts
    cost_usd: float | None
    """What was spent within the period. None if there were runs, and nothing says what any of them cost."""
    unpriced_requests: int
    """The costs leave these out, so with any they are lower bounds."""
    runs_without_usage: int
    earlier_cost_usd: float
    """What the period's runs had spent before it began."""
    cost_per_verified_usd: float | None
    """The whole cost of the finished runs that had checks, divided by the number that passed them."""
    cost_per_verified_is_partial: bool
    cost_without_progress_usd: float | None
    waiting_s: float
    """The time in which a conversation waited on a person, summed over conversations."""
    waiting_after_questions_s: float
    """The part of it that came after a run had stopped to ask a question."""
    unanswered_waits: int
    """The waits that nobody came back to. They add no time."""


class Group(Totals, frozen=True, kw_only=True):
    name: str | None


class Highlight(Struct, frozen=True):
    cause: Concern | Literal["longest_wait", "highest_cost"]
    note: str
    run: RunRecord


class Regression(Struct, frozen=True, kw_only=True):
    task: str
    measure: Measure
    before: float
    """A share of runs, or a median in seconds or dollars."""
    after: float
    runs_before: int
    runs_after: int
    p_value: float
    owner: str | None = None


class PeriodReport(Struct, frozen=True, kw_only=True):
    since: datetime | None
    """None if it covers all the input."""
    until: datetime
    by: GroupBy
    totals: Totals
    groups: list[Group]
    worth_a_look: list[Highlight]
    regressions: list[Regression]
    kept_since: datetime | None = None
    """Set if the period begins before the server's retention does."""
    watched_since: datetime | None = None
    """When the server first ran, if the period begins before the logs that it read then."""
    uncounted_operations: int = 0
    """Those from before an upgrade that the server has yet to count."""
    is_catching_up: bool = False
    """The server is still reading logs or a spool from before it started or woke."""
    problems: list[Problem] = []
