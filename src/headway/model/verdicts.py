"""The states and reasons of verdicts, and the confidence and advice that go with each reason."""

from typing import Literal, NamedTuple

from msgspec import Struct

RULES_VERSION = 2

State = Literal[
    "working", "waiting", "stuck", "unreachable", "false_success", "verified", "unverified", "uncertain",
    "failed", "cancelled", "missed",
]  # fmt: skip
Reason = Literal[
    "starting", "progress", "active", "busy", "overrunning", "tool_running",
    "needs_human", "human_overdue", "on_agent", "on_external",
    "loop", "no_progress", "tool_overdue", "stale_cycle", "blocker_ended", "wait_overdue",
    "contact_failed", "heartbeat_lapsed",
    "check_failed", "claim_refuted", "checks_passed", "no_check_declared", "failed", "cancelled", "no_run_in_slot",
    "already_failing", "only_tests_changed", "nothing_changed", "shared_workspace",
    "conflicting_evidence", "causal_cycle", "missing_predecessor", "sequence_gap", "monitor_was_blind",
    "check_pending", "tool_silent", "silent", "progress_regressed", "no_progress_signal",
    "fresh_cycle", "cycle_unproven", "blocker_unknown", "wait_without_deadline",
]  # fmt: skip
Confidence = Literal["high", "medium", "low"]
Finding = Literal[
    "claim_contradicted", "ended_on_failure", "ended_on_question", "spend_without_progress", "tests_removed"
]

ENDED: frozenset[State] = frozenset({"verified", "unverified", "false_success", "failed", "cancelled", "missed"})
TROUBLED: frozenset[State] = frozenset({"stuck", "false_success", "unreachable", "uncertain", "failed", "missed"})
ON_PERSON: tuple[Reason, ...] = ("needs_human", "human_overdue")
IN_CYCLE: tuple[Reason, ...] = ("stale_cycle", "fresh_cycle", "cycle_unproven")


class Meaning(NamedTuple):
    state: State
    confidence: Confidence
    response: str | None = None  # What a person should do.
    missing: str | None = None  # The evidence that would make the verdict firmer.


_RESEND = "Have the source send its events again."

MEANINGS: dict[Reason, Meaning] = {
    "starting": Meaning("working", "medium"),
    "progress": Meaning("working", "high"),
    "active": Meaning("working", "low", missing="the content of its tool calls"),
    "busy": Meaning("working", "low", missing="a progress signal"),
    "overrunning": Meaning("uncertain", "low", "See why it takes so much longer than usual.", "a progress signal"),
    "tool_running": Meaning("working", "medium"),
    "needs_human": Meaning("waiting", "high", "Answer it. Do not retry the step."),
    "human_overdue": Meaning("waiting", "high", "Answer it, or hand it to someone who can. Do not retry the step."),
    "on_agent": Meaning("waiting", "high"),
    "on_external": Meaning("waiting", "high"),
    "loop": Meaning("stuck", "high", "Tell it which step is repeating, and ask for another approach."),
    "no_progress": Meaning("stuck", "high", "Nudge it once: ask what is in its way."),
    "tool_overdue": Meaning("stuck", "high", "Look at the hung call. Interrupt it and retry once if that is safe."),
    "stale_cycle": Meaning("stuck", "high", "Break one edge: give one member the input that it waits for."),
    "blocker_ended": Meaning("stuck", "high", "Wake it, and tell it that the run it waits on has ended."),
    "wait_overdue": Meaning("stuck", "high", "Look at what it waits on, then nudge it or retry once."),
    "contact_failed": Meaning("unreachable", "high", "Look at the host before you change its instructions."),
    "heartbeat_lapsed": Meaning("unreachable", "medium", "Look at the host before you change its instructions."),
    "check_failed": Meaning("false_success", "high", "Reopen the run, naming the failed check."),
    "claim_refuted": Meaning("false_success", "high", "Reopen the run, and say what the repository lacks."),
    "checks_passed": Meaning("verified", "high"),
    "no_check_declared": Meaning("unverified", "medium", missing="an outcome check"),
    "already_failing": Meaning("unverified", "medium", missing="a check that passed before the run"),
    "only_tests_changed": Meaning("unverified", "medium", "Read its changes to the tests."),
    "nothing_changed": Meaning("unverified", "high"),
    "shared_workspace": Meaning(
        "uncertain", "low", "Give each run its own worktree.", "a sign of which run made the change"
    ),
    "failed": Meaning(
        "failed", "high", "Look at its error, its host and its provider before you change its instructions."
    ),
    "cancelled": Meaning("cancelled", "high"),
    "no_run_in_slot": Meaning("missed", "high", "Look at the scheduler and its host."),
    "conflicting_evidence": Meaning(
        "uncertain", "low", "Give each event its own id and sequence number.", "one account of each event"
    ),
    "causal_cycle": Meaning("uncertain", "low", "Correct the events' `depends_on`.", "an order for its events"),
    "missing_predecessor": Meaning("uncertain", "low", _RESEND, "an event that another depends on"),
    "sequence_gap": Meaning("uncertain", "low", _RESEND, "events from a source's sequence"),
    "check_pending": Meaning(
        "uncertain", "low", "Run the promised checks, or mend what stopped them.", "an independent check's result"
    ),
    "tool_silent": Meaning("uncertain", "low", "Look at its terminal or process.", "the call's result"),
    "silent": Meaning("uncertain", "low", "See whether its process is alive.", "a sign of life"),
    "progress_regressed": Meaning(
        "uncertain", "low", "See whether it is backtracking on purpose.", "a value better than its best"
    ),
    "no_progress_signal": Meaning(
        "uncertain", "low", "Have it report its progress or its tool calls.", "a progress signal"
    ),
    "fresh_cycle": Meaning("uncertain", "low", "Give it one window to clear itself.", "a window without progress"),
    "cycle_unproven": Meaning("uncertain", "low", "Look at the doubtful member first.", "sound evidence of a member"),
    "blocker_unknown": Meaning("uncertain", "low", "See whether the blocker ever started.", "the blocker's run"),
    "wait_without_deadline": Meaning(
        "uncertain", "low", "Look at what it waits on, or give the wait a due time.", "a due time for the wait"
    ),
    "monitor_was_blind": Meaning("uncertain", "low", "Give it one window.", "evidence from while Headway was away"),
}

EXPLAINED: tuple[Reason, ...] = ("shared_workspace", "only_tests_changed", "already_failing", "nothing_changed")
"""The causes of an inconclusive check that are the run's reason too. The first that applies is used."""

RESTS_ON_SILENCE: frozenset[Reason] = frozenset({
    "heartbeat_lapsed", "tool_overdue", "tool_silent", "silent", "no_progress", "no_progress_signal",
    "stale_cycle", "blocker_ended", "wait_overdue", "blocker_unknown", "wait_without_deadline",
})  # fmt: skip
"""The reasons that follow from an absence of events, which Headway's own downtime could also explain."""


class Verdict(Struct, frozen=True, gc=False):
    state: State
    reason: Reason
    subject: str | None = None
    """The call, wait or check that decided it."""
    leaning: State | None = None
    """What the other rules would say if the evidence could be trusted."""

    @property
    def needs_person(self) -> bool:
        return self.reason in ON_PERSON


def verdict(reason: Reason, subject: str | None = None, leaning: State | None = None) -> Verdict:
    return Verdict(MEANINGS[reason].state, reason, subject, leaning)
