"""Decide which doubt needs no attention, when attention expires, and when a dismissal no longer covers a trouble."""

from collections.abc import Iterable, Sequence

from headway.engine.summary import Summary
from headway.model.events import Instant, MonitorBlind
from headway.model.verdicts import ENDED, Reason, Verdict

# These say that an earlier verdict cannot be confirmed just now, and not that it has changed.
_IN_DOUBT = ("monitor_was_blind", "cycle_unproven")


def expires_at(
    run: Summary, verdict: Verdict, since: Instant, blind: Sequence[MonitorBlind], lasts_s: float
) -> Instant:
    """Return when attention ends: `lasts_s` after the last evidence, or after Headway could first see the trouble."""
    start = run.evidence_at
    is_unattended = run.started and run.started.unattended
    # A conversation that was abandoned while Headway was down is no news.
    if verdict.state in ENDED or verdict.needs_person or is_unattended or run.heartbeat_s:
        for gap in blind:
            began_at = gap.observed_at - (gap.elapsed_s or 0)
            if began_at <= since and began_at < start + lasts_s:
                start = max(start, gap.observed_at)
    return start + lasts_s


def is_harmless_gap(run: Summary, verdict: Verdict) -> bool:
    """Return whether events are missing, as after a full spool, from a closed run that had nothing to prove."""
    is_done = verdict.leaning == "unverified" and run.started is not None and run.closed is not None
    return verdict.reason == "sequence_gap" and is_done and not (run.promised_checks or run.checks)


def ends_dismissal(run: Summary, new: Verdict, earlier: Iterable[Reason], dismissed_at: Instant) -> bool:
    """Return whether the run has moved on from what was dismissed. `earlier` has its reasons, the latest first."""
    if run.evidence_at <= dismissed_at or new.reason in _IN_DOUBT:
        return False
    if new.reason != next((reason for reason in earlier if reason not in _IN_DOUBT), None):
        return True
    # Within one batch, a run can recover and get into the same trouble again with no verdict in between.
    times = [event.observed_at for event in (run.ending, run.claim, run.contact_failed) if event]
    times += [wait.since for wait in run.waits.values() if wait.event.needs_person]
    if new.state == "stuck" and run.progress_at:
        times.append(run.progress_at)
    return any(at > dismissed_at for at in times)
