"""Find the root cause of a run that needs attention, and decide when to alert on it."""

from collections.abc import Container

from msgspec import Struct

from headway.engine.attention import job_name, service_of
from headway.engine.receipt import LOG_LAGS_S
from headway.engine.run import ATTENTION_EXPIRES_S, RunState, findings
from headway.engine.summary import OpenWait
from headway.engine.waits import WaitGraph
from headway.incidents.model import Cause
from headway.model.events import Failed, Instant, RunKey, is_hook
from headway.model.verdicts import RESTS_ON_SILENCE, TROUBLED

# In real transcripts, 61 of 72 likely prompts were answered within this time.
PROMPT_ALERT_DELAY_S = 60.0
HANG_WINDOWS = 6

# Within a window, each of these clears or turns into a verdict that is worth telling.
_PASSING = ("monitor_was_blind", "fresh_cycle")


class RootCause(Struct, frozen=True):
    cause: Cause
    origin: RunKey
    """The run that the cause is in: the run itself, or the failed one that it waits on."""
    since: Instant
    """When the run's trouble began. With several open questions, that is the latest one."""
    alert_at: Instant | None
    """None if no alert is sent."""
    owner: str | None


def root_cause_of(run: RunState, graph: WaitGraph, conversational: Container[str], holds_up_another: bool) -> RootCause:
    """Return the run's root cause. `conversational` names the runtimes at which a person usually answers prompts."""
    summary, origin, asked = run.summary, _origin(run, graph), questions(run)
    owners = [each.owner for each in (*(wait.event for wait in asked), summary.started) if each and each.owner]
    # One question can follow another with no verdict in between.
    times = [wait.since for wait in asked] if run.verdict.needs_person else []
    delay_s = _alert_delay_s(run, conversational)
    alert_at = None if delay_s is None else max(run.since, min(times, default=0)) + delay_s
    is_unattended = summary.started and summary.started.unattended
    if alert_at is None and (is_unattended or holds_up_another) and _may_be_hung(run):
        alert_at = _hang_alert_at(run)
    since = max(times, default=summary.ending.observed_at if summary.ending else run.since)
    return RootCause(_cause(origin, graph, conversational), origin.key, since, alert_at, next(iter(owners), None))


def questions(run: RunState) -> list[OpenWait]:
    return [wait for wait in run.summary.waits.values() if wait.event.needs_person]


def _origin(run: RunState, graph: WaitGraph) -> RunState:
    # A parent that was never told of its child's failure is part of that failure.
    edges = graph.edges.get(run, ()) if run.verdict.reason == "blocker_ended" else ()
    blockers = (edge.blocker for edge in edges if edge.blocker)
    return next((each for each in blockers if each.verdict.state in TROUBLED and each.dismissed_at is None), run)


def _cause(run: RunState, graph: WaitGraph, conversational: Container[str]) -> Cause:
    started, ending = run.summary.started, run.summary.ending
    if run.verdict.needs_person:
        return ("question", *run.key)
    if cycle := graph.cycle_of.get(run):
        return ("cycle", *cycle.members[0].key)
    if started and started.job:
        job, *task = job_name(started.job, started.task)
        return ("job", job, started.project or "", *task) if started.project or task else ("job", job)
    # All of a conversational runtime's conversations have one agent's name.
    is_conversation = started and started.runtime in conversational
    if run.verdict.state == "failed" and isinstance(ending, Failed) and not is_conversation:
        return (*service, ending.reason or "") if (service := service_of(run.summary)) else ("run", *run.key)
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
        # Missing events, as after a full spool, must not silence a failure or a question that did arrive.
        hides_trouble = verdict.leaning == "failed" or (verdict.leaning == "waiting" and questions(run))
        return summary.window_s if (has_contract or hides_trouble) and verdict.reason not in _PASSING else None
    return summary.window_s if verdict.reason in ("loop", "no_progress") and not summary.declares_progress else 0.0


def _may_be_hung(run: RunState) -> bool:
    """Return whether an `uncertain` run has stopped getting anywhere, as opposed to being done or hard to judge."""
    verdict = run.verdict
    if verdict.leaning:
        return verdict.leaning in TROUBLED
    return verdict.reason not in _PASSING and (verdict.reason in RESTS_ON_SILENCE or not run.summary.claim)


def _hang_alert_at(run: RunState) -> Instant:
    summary = run.summary
    # Damaged evidence makes a run uncertain long before it hangs.
    due_at = max(run.since, summary.window_began_at) + HANG_WINDOWS * summary.window_s
    # With a window of hours, the run would leave attention first.
    return min(due_at, summary.evidence_at + ATTENTION_EXPIRES_S - 3600)
