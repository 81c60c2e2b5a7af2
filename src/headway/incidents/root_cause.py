"""Find the root cause of a run that needs attention, and decide when to alert on it."""

from collections.abc import Container

from msgspec import Struct

from headway.engine.receipt import LOG_LAGS_S
from headway.engine.run import ATTENTION_EXPIRES_S, RunState, findings
from headway.engine.waits import WaitGraph
from headway.model.events import Instant, is_hook
from headway.model.verdicts import RESTS_ON_SILENCE, TROUBLED

# In real transcripts, 61 of 72 likely prompts were answered within this time.
PROMPT_ALERT_DELAY_S = 60.0
HANG_WINDOWS = 6

Cause = tuple[str, ...]
"""A kind (`question`, `job`, `cycle`, `process`, `host` or `run`), followed by the names that identify it."""


class RootCause(Struct, frozen=True):
    cause: Cause
    alert_at: Instant | None
    """None if no alert is sent."""
    owner: str | None


def root_cause_of(run: RunState, graph: WaitGraph, conversational: Container[str], holds_up_another: bool) -> RootCause:
    """Return the run's root cause. `conversational` names the runtimes at which a person usually answers prompts."""
    delay_s = _alert_delay_s(run, conversational)
    waits = [wait.event for wait in run.summary.waits.values() if wait.event.needs_person]
    owners = [each.owner for each in (*waits, run.summary.started) if each and each.owner]
    alert_at = None if delay_s is None else run.since + delay_s
    is_unattended = run.summary.started and run.summary.started.unattended
    if alert_at is None and (is_unattended or holds_up_another) and _may_be_hung(run):
        alert_at = _hang_alert_at(run)
    return RootCause(_cause(run, graph), alert_at, next(iter(owners), None))


def _cause(run: RunState, graph: WaitGraph) -> Cause:
    if run.verdict.needs_person:
        return ("question", *run.key)
    if cycle := graph.cycle_of.get(run):
        return ("cycle", *cycle.members[0].key)
    if run.verdict.reason == "blocker_ended":
        # A parent that was never told of its child's failure is part of that failure.
        blockers = (edge.blocker for edge in graph.edges.get(run, ()) if edge.blocker)
        run = next((each for each in blockers if each.verdict.state in TROUBLED and each.dismissed_at is None), run)
    if run.summary.started and run.summary.started.job:
        return ("job", run.summary.started.job)
    # A conversation's subagents die with it.
    return ("process", run.operation) if run.verdict.reason == "contact_failed" else ("run", *run.key)


def _alert_delay_s(run: RunState, conversational: Container[str]) -> float | None:
    summary, verdict, started = run.summary, run.verdict, run.summary.started
    if "spend_without_progress" in findings(run):
        return 0.0
    if verdict.needs_person:
        is_attended = started and started.runtime in conversational and not started.unattended
        return PROMPT_ALERT_DELAY_S if is_attended else 0.0
    if verdict.state == "unverified" and run.receipt and any(map(is_hook, summary.own_sources)):
        # What a hook reported of its end may yet be corrected by a late hook, or by the log.
        return LOG_LAGS_S
    if verdict.state == "uncertain":
        has_contract = started and (started.checks or started.metrics or "contract" in (started.versions or ()))
        return summary.window_s if has_contract and verdict.reason != "monitor_was_blind" else None
    return summary.window_s if verdict.reason in ("loop", "no_progress") and not summary.declares_progress else 0.0


def _may_be_hung(run: RunState) -> bool:
    """Return whether an `uncertain` run has stopped getting anywhere, as opposed to being done or hard to judge."""
    verdict = run.verdict
    if verdict.leaning:
        return verdict.leaning in TROUBLED
    if verdict.reason in ("monitor_was_blind", "fresh_cycle"):
        return False
    return verdict.reason in RESTS_ON_SILENCE or not run.summary.claim


def _hang_alert_at(run: RunState) -> Instant:
    summary = run.summary
    # Damaged evidence makes a run uncertain long before it hangs.
    due_at = max(run.since, summary.window_began_at) + HANG_WINDOWS * summary.window_s
    # With a window of hours, the run would leave attention first.
    return min(due_at, summary.evidence_at + ATTENTION_EXPIRES_S - 3600)
