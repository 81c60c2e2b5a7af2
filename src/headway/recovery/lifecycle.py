"""Advance a recovery after its delivery has begun. Only what the run did since then counts."""

from collections.abc import Mapping

from headway.engine.explain import dollars, listing, state_text
from headway.engine.run import RunState
from headway.model.events import Instant, RunKey
from headway.model.time import as_datetime, duration_text
from headway.recovery.model import Baseline, Recovery

# Evidence from Headway's downtime takes a moment to arrive.
GRACE_AFTER_DOWNTIME_S = 60.0

Runs = Mapping[RunKey, RunState]


def advance(recovery: Recovery, runs: Runs, now: Instant, watching_since: Instant) -> None:
    """Update the recovery from `runs`, which holds its run and those that are judged with it."""
    baseline, run = recovery.baseline, runs.get(recovery.key)
    assert baseline
    assert recovery.due_at
    if recovery.state == "approved":
        if now < recovery.due_at.timestamp():
            return
        recovery.finish("unknown", "its delivery began, and its end was never recorded", now)
    if run is None:
        recovery.close("superseded", now, "The run is no longer known by this name.")
        return
    _advance_stages(recovery, baseline, run, runs, now)
    if recovery.is_live:
        _close_if_ended(recovery, baseline, run, runs, now)
    if recovery.is_live:
        _enforce_limits(recovery, baseline, run, now, watching_since)


def _advance_stages(recovery: Recovery, baseline: Baseline, run: RunState, runs: Runs, now: Instant) -> None:
    began_at, summary = baseline.at.timestamp(), run.summary
    has_progressed = (summary.progress_at or 0) > began_at
    promised = [runs.get((each.operation, each.run)) for each in recovery.outcome]
    is_verified = bool(promised) and all(each and each.verdict.state == "verified" for each in promised)
    if recovery.state == "delivered" and (
        note := _cleared_note(recovery, baseline, run, has_progressed=has_progressed)
    ):
        recovery.move("edge_cleared", now, note)
    if recovery.state == "edge_cleared" and has_progressed and summary.progress:
        note = f"It made progress (event {summary.progress.id})."
        if not promised:
            recovery.close("progress_seen", now, f"{note} No check was promised, so this closes on progress alone.")
            return
        recovery.move("progress_seen", now, note)
    if is_verified:
        checks = listing([name for each in recovery.outcome for name in each.checks])
        if recovery.state == "delivered":
            recovery.close("superseded", now, f"The checks passed ({checks}), with no sign that the run acted on it.")
        else:
            recovery.close("verified", now, f"Every check passed: {checks}.")
    elif recovery.state == "progress_seen" or (
        recovery.state == "edge_cleared" and _awaits_only_its_end(recovery, run)
    ):
        recovery.due_at = as_datetime(began_at + max(recovery.limits.outcome_s, recovery.limits.progress_s))


def _cleared_note(recovery: Recovery, baseline: Baseline, run: RunState, *, has_progressed: bool) -> str | None:
    """Return a log note if the problem has cleared. A better verdict is not enough: a wake-up renews the window."""
    summary, has_called = run.summary, run.summary.steps > baseline.steps
    if recovery.edge:
        wait = summary.waits.get(recovery.edge.wait)
        has_ended = wait is None or wait.since > baseline.at.timestamp()
        return "The wait ended." if has_ended and not summary.ending else None
    if recovery.action == "nudge":
        is_free = run.verdict.state != "stuck" and not (summary.loop and summary.steps_since_progress)
        return "It is no longer stuck." if is_free and (has_called or has_progressed) else None
    if recovery.action == "retry":
        return "The command ran again." if _has_ended_since(run, baseline) or not _has_ended(run) else None
    is_withdrawn = _has_ended_since(run, baseline) or not summary.claim
    has_worked = has_called or has_progressed or bool(summary.calls) or run.verdict.state == "verified"
    return "It went back to work." if is_withdrawn and has_worked else None


def _has_ended(run: RunState) -> bool:
    return bool(run.summary.ending or run.summary.claim)


def _has_ended_since(run: RunState, baseline: Baseline) -> bool:
    end = run.summary.ending or run.summary.claim
    return end is not None and end.observed_at > baseline.at.timestamp()


def _awaits_only_its_end(recovery: Recovery, run: RunState) -> bool:
    """Return whether no progress can be expected: a retried command reports none, nor does a run being checked."""
    return recovery.action == "retry" or _has_ended(run)


def _close_if_ended(recovery: Recovery, baseline: Baseline, run: RunState, runs: Runs, now: Instant) -> None:
    is_cleared = recovery.state != "delivered"
    others = (runs.get((each.operation, each.run)) for each in recovery.outcome)
    for each in dict.fromkeys([run, *filter(None, others)]):
        state, who = each.verdict.state, "The run" if each is run else "A run whose outcome it awaits"
        has_relapsed = state == "stuck" and is_cleared and each is run and _is_stuck_again(recovery, run)
        if has_relapsed or (state in ("false_success", "failed") and _has_ended_since(each, baseline)):
            ended = {"stuck": "is stuck again", "failed": "failed"}.get(state, "claimed a success that a check denies")
            recovery.close("ineffective", now, f"{who} {ended}.")
            return
        if state == "cancelled":
            recovery.close("superseded", now, f"{who} was cancelled.")
            return
    if run.verdict.state in ("unverified", "verified") and not recovery.outcome:
        recovery.close("superseded", now, f"The run ended {run.verdict.state}, with no progress to show for this.")


def _is_stuck_again(recovery: Recovery, run: RunState) -> bool:
    """Return whether being stuck is a relapse. Just after a long wait, a lack of progress is not one."""
    return recovery.state == "progress_seen" or recovery.action == "nudge" or run.verdict.reason != "no_progress"


def _enforce_limits(
    recovery: Recovery, baseline: Baseline, run: RunState, now: Instant, watching_since: Instant
) -> None:
    spend, limits = run.summary.spend, recovery.limits
    if (wasted := min(spend.usd - baseline.cost_usd, spend.usd_since_progress)) > limits.cost_usd:
        note = f"It has since spent {dollars(wasted)} without progress; the limit is {dollars(limits.cost_usd)}."
        recovery.close("ineffective", now, note)
    elif recovery.due_at and now >= recovery.due_at.timestamp():
        if now < watching_since + GRACE_AFTER_DOWNTIME_S:
            recovery.due_at = as_datetime(watching_since + GRACE_AFTER_DOWNTIME_S)
            return
        missing = {"delivered": "nothing has changed", "edge_cleared": "it has shown no progress"}
        waited = duration_text(now - baseline.at.timestamp())
        note = f"After {waited} {missing.get(recovery.state, 'its outcome is not verified')}"
        recovery.close("ineffective", now, f"{note}; the run is {state_text(run.verdict.state)}.")
