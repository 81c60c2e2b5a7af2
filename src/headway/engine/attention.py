"""Decide when attention begins and expires, what a dismissal covers, and how runs that need attention are listed."""

from collections.abc import Iterable, Sequence

from xxhash import xxh3_128_hexdigest

from headway.engine.summary import Summary
from headway.model.events import COMMAND, Failed, Instant, MonitorBlind, RunKey
from headway.model.verdicts import ENDED, IN_CYCLE, ON_PERSON, Reason, State, Verdict

URGENCY: dict[State, int] = {"stuck": 0, "working": 0, "uncertain": 3}
"""A working run needs attention only for what it spends."""

_OF_A_WAIT = (
    *IN_CYCLE, "on_agent", "on_external", "blocker_ended", "wait_overdue", "blocker_unknown", "wait_without_deadline"
)  # fmt: skip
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


def ends_dismissal(
    run: Summary, new: Verdict, earlier: Iterable[str], dismissed_at: Instant, seen_until: Instant
) -> bool:
    """Return whether the run has moved on from what was dismissed.

    `earlier` has its reasons, the latest first. Evidence after `seen_until` is new, even if it precedes the dismissal.
    """
    if run.evidence_at <= seen_until or new.reason in _IN_DOUBT:
        return False
    if new.reason != next((reason for reason in earlier if reason not in _IN_DOUBT), None):
        return True
    # Within one batch, a run can recover and get into the same trouble again with no verdict in between.
    times = [event.observed_at for event in (run.ending, run.claim) if event]
    times += [wait.since for wait in run.waits.values() if wait.event.needs_person]
    if new.state == "stuck" and run.progress_at:
        times.append(run.progress_at)
    is_gone_again = run.contact_failed is not None and run.contact_failed.observed_at > dismissed_at
    return is_gone_again or any(at > seen_until for at in times)


def last_clear_at(run: Summary, verdict: Verdict) -> Instant:
    """Return the latest time that shows the run was out of this verdict's state. Since then it has only flickered."""
    if verdict.state == "unreachable":
        return run.alive_at
    if verdict.subject in run.waits and verdict.reason in _OF_A_WAIT:
        return run.waits[verdict.subject].since
    ends = [event.observed_at for event in (run.ending, run.claim) if event]
    return max(run.window_began_at, *ends) if ends else run.window_began_at


def service_of(run: Summary) -> tuple[str, ...] | None:
    """Return the service that the run is a request to: a named agent with no parent and no job."""
    started = run.started
    # A command's name, such as `python`, does not say that two runs do the same thing.
    if not (started and started.agent) or started.parent or started.job or COMMAND in (started.versions or ()):
        return None
    return ("service", started.agent, started.project or "", started.task or "")


def job_name(job: str, task: str | None) -> tuple[str, ...]:
    """Return what tells a job from the others in its project. A task of the job's own name adds nothing."""
    return (job, task) if task and task != job else (job,)


def job_key(job: str, project: str | None, task: str | None) -> tuple[str | None, ...]:
    """Return what all runs of one job have in common."""
    return job, project, *job_name(job, task)[1:]


def group_of(run: Summary, verdict: Verdict, first_in_cycle: RunKey | None, *, has_receipt: bool) -> str | None:
    """Return the key of the runs that are listed as one: a cycle, a job's ended runs, or a service's like failures."""
    if first_in_cycle and verdict.reason in IN_CYCLE:
        return group_key("cycle", *first_in_cycle)
    if run.started and run.started.job and verdict.state in ENDED:
        return group_key("job", *job_key(run.started.job, run.started.project, run.started.task))
    # A coding agent's conversations share its name, but each did other work.
    if verdict.state == "failed" and isinstance(run.ending, Failed) and not has_receipt:
        return group_key(*service, run.ending.reason) if (service := service_of(run)) else None
    return None


def group_key(*names: str | None) -> str:
    """Return the first name, which is the group's kind, followed by a hash of all."""
    return f"{names[0]}:{xxh3_128_hexdigest(ascii(names).encode())}"


def urgency(state: State, reason: Reason) -> int:
    """Rank a run that needs attention. One that may be spending in vain is first, then questions, and doubt is last."""
    return 1 if reason in ON_PERSON else URGENCY.get(state, 2)
