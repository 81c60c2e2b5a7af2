"""Whether a run needs a person. Its verdict stays true for good; its claim on someone's time does not."""

from math import inf

from headway.engine.run import RunState
from headway.engine.spend import Spend
from headway.model.events import NEXT_PROMPT, Started
from headway.model.time import Moment
from headway.model.verdicts import ENDED, TROUBLED, Finding

FORGOTTEN_AFTER_S = 24 * 3600.0


def findings(run: RunState) -> list[Finding]:
    summary, state = run.summary, run.verdict.state
    found: list[Finding] = []
    if summary.claimed_after and state != "verified":
        found.append("ended_on_failure")
    if summary.started and state != "verified" and _has_overspent(summary.started, summary.spend):
        found.append("spend_without_progress")
    return found


def _has_overspent(limits: Started, spend: Spend) -> bool:
    usd, tokens = limits.spend_without_progress_usd or inf, limits.spend_without_progress_tokens or inf
    return spend.usd_since_progress > usd or spend.tokens_since_progress > tokens


def is_unattended(run: RunState) -> bool:
    return bool(run.summary.started and run.summary.started.unattended)


def has_news(run: RunState) -> bool:
    """It would need attention if nobody had seen it yet."""
    if run.verdict.state in TROUBLED or run.verdict.needs_person:
        return True
    found = findings(run)
    # Until a run has ended, what it waits on may yet mend the failure.
    failed_unseen = "ended_on_failure" in found and is_unattended(run) and run.verdict.state in ENDED
    return failed_unseen or "spend_without_progress" in found


def needs_attention(run: RunState, now: Moment) -> bool:
    summary = run.summary
    if not has_news(run) or run.quiet_since is not None or (summary.closed and summary.closed.reason == NEXT_PROMPT):
        return False
    # A parked run has nothing to say until its person answers, however long that takes.
    if run.verdict.needs_person and any(w.event.parked and w.event.needs_person for w in summary.waits.values()):
        return True
    return not now.reached(summary.evidence_at + FORGOTTEN_AFTER_S)
