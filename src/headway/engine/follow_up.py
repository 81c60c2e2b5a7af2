"""Say what a finished run leaves for a person, and rank runs by that."""

from headway.engine.run import RunState
from headway.model.events import NEXT_PROMPT
from headway.model.records import FOLLOW_UPS, FollowUp, Receipt, RunRecord
from headway.model.verdicts import ENDED

# A check has looked at the run's last edit, which says more than that the run itself did not test it.
_CHECKED = ("check_failed", "already_failing", "only_tests_changed")


def follow_up_of(run: RunState) -> FollowUp | None:
    """Return the run's follow-up, unless a person has moved on from it. A subagent's is left to its parent."""
    summary, receipt = run.summary, run.receipt
    is_seen = run.dismissed_at is not None or (summary.closed and summary.closed.reason == NEXT_PROMPT)
    if receipt is None or is_seen or (summary.started and summary.started.parent):
        return None
    return _left_by(run, receipt)


def _left_by(run: RunState, receipt: Receipt) -> FollowUp | None:
    state = run.verdict.state
    if state not in ENDED:
        return None
    if receipt.asks:
        return "question"
    if state == "verified":
        return None
    if receipt.tests == "failed":
        return "tests_failed"
    if run.verdict.reason in _CHECKED:
        failed = (check for check in run.summary.independent_checks().values() if check.counts_as("failed"))
        return "tests_failed" if any(check.event.cause == "tests_failing" for check in failed) else None
    if receipt.tests == "stale":
        return "tests_stale"
    return "untested" if receipt.edited and receipt.tests == "not_run" else None


def rank(run: RunRecord) -> tuple[int, float]:
    """Return a sort key: the most pressing follow-up first, and within each the latest run."""
    place = FOLLOW_UPS.index(run.follow_up) if run.follow_up else len(FOLLOW_UPS)
    return place, -run.last_evidence_at.timestamp()
