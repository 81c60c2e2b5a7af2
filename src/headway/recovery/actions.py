"""Choose the action that suits a run's verdict, and write the message for the agent."""

import json
from collections.abc import Collection, Sequence

from msgspec import Struct

from headway.engine.explain import blocker_name, cost_text, dollars, listing, state_text
from headway.engine.run import RunState
from headway.engine.spend import total_usd
from headway.engine.waits import Edge, WaitGraph
from headway.model.events import RECOVERY_MARK, Instant
from headway.model.time import Moment, duration_text
from headway.model.verdicts import Reason
from headway.outcomes.check_runner import SOURCE as CHECK_SOURCE
from headway.recovery.model import Action, ExpectedOutcome, Recovery, TargetWait

# A flapping verdict must not fill the database with proposals.
MAX_PROPOSALS_PER_RUN = 20
MAX_QUOTED_NAME = 80

ACTIONS: dict[Reason, Action] = {
    "loop": "nudge",
    "no_progress": "nudge",
    "tool_overdue": "nudge",
    "check_failed": "reopen",
    "claim_refuted": "reopen",
    "blocker_ended": "wake",
    "wait_overdue": "wake",
    "stale_cycle": "release",
    "failed": "retry",
}
"""A verdict with any other reason gets no recovery."""


class PlannedAction(Struct, frozen=True):
    action: Action
    run: RunState
    edge: Edge | None = None
    input_exists: bool | None = None

    @property
    def target(self) -> TargetWait | None:
        if not (edge := self.edge):
            return None
        return TargetWait(edge.wait.event.wait, blocker_name(edge), edge.wait.event.reason, self.input_exists)

    @property
    def problem_began_at(self) -> Instant:
        """When the problem began, which tells it apart from the run's next problem of the same kind."""
        summary = self.run.summary
        if self.edge:
            return self.edge.wait.since
        end = summary.ending or summary.claim
        return end.observed_at if end else summary.progress_at or summary.began_at


def plan_action(
    run: RunState, graph: WaitGraph, now: Instant, *, may_repeat: bool, wait: str | None = None
) -> PlannedAction | None:
    """Return the action for the run's verdict, if there is one. Pass `wait` if the wait to end is already chosen."""
    action = ACTIONS.get(run.verdict.reason)
    if action == "reopen" and may_repeat:
        action = "retry"
    if action is None or (action == "retry" and not may_repeat):
        return None
    if any(each.event.needs_person for each in run.summary.open_waits(Moment(now))):
        return None
    if action not in ("wake", "release"):
        return PlannedAction(action, run)
    wanted = wait or run.verdict.subject
    edge = next((each for each in graph.edges.get(run, ()) if each.wait.event.wait == wanted), None)
    return PlannedAction(action, run, edge) if edge else None


def next_attempt(plan: PlannedAction, earlier: Sequence[Recovery], limit: int) -> int | None:
    """Return the next attempt's number, or None if none is allowed. `earlier` covers the run, or its whole deadlock."""
    if len(earlier) >= MAX_PROPOSALS_PER_RUN or any(each.is_live for each in earlier):
        return None
    same_action = [each for each in earlier if each.action == plan.action]
    for each in same_action:
        is_same_problem = plan.problem_began_at <= each.proposed_at.timestamp()
        was_never_sent = each.state in ("expired", "ineffective") and each.baseline is None
        if each.state == "rejected" or (is_same_problem and was_never_sent):
            return None
    sent = sum(each.baseline is not None for each in same_action)
    return sent + 1 if sent < limit else None


def failed_checks(run: RunState) -> list[str]:
    checks = run.summary.independent_checks()
    return [name for name, check in checks.items() if check.counts and check.event.result == "failed"]


def expected_outcomes(runs: Sequence[RunState]) -> list[ExpectedOutcome]:
    checks_of = ((run, list(run.summary.promised_checks) or failed_checks(run)) for run in runs)
    return [ExpectedOutcome(run.operation, run.id, checks) for run, checks in checks_of if checks]


def expected_progress(run: RunState) -> str:
    summary = run.summary
    if summary.infers_progress:
        return "a call that turns up something new"
    metrics = summary.started.metrics if summary.started else ()
    return f"new progress in {listing(metrics)}" if metrics else "new declared progress"


def message_for(plan: PlannedAction, now: Instant, known_names: Collection[str] | None = None) -> str:
    """Write the message. Names come from agents, so they are quoted, or left out if they are not in `known_names`."""
    run, edge, summary = plan.run, plan.edge, plan.run.summary

    def named(name: str | None, form: str = " {}", otherwise: str = "") -> str:
        return form.format(_quoted(name)) if name and (known_names is None or name in known_names) else otherwise

    if edge:
        awaited = named(blocker_name(edge), "{}", "another party") + named(edge.wait.event.reason, " for {}")
        text = _wait_message(plan, edge, awaited)
    elif run.verdict.reason == "failed":
        text = "The last attempt failed. This is its one retry."
    elif run.verdict.reason == "claim_refuted":
        verb = "commit" if run.verdict.subject == "committed" else "push"
        text = f"You said that you {run.verdict.subject}, but the repository shows no such {verb}."
        text += f" If you were asked to {verb}, do so now, or say what prevents it. Otherwise, correct what you said."
    elif run.verdict.reason == "check_failed":
        results = summary.independent_checks()
        # Another sender's words could be instructions, so only Headway's own explain a failure.
        failures = [results[name].event for name in failed_checks(run)]
        whys = "; ".join(each.detail for each in failures if each.detail and each.source == CHECK_SOURCE)
        names = listing([each for name in failed_checks(run) if (each := named(name, "{}"))])
        text = f"You said that the task is done, but {f'the check of {names}' if names else 'a check'} failed"
        text += f": {whys}." if whys else "."
        text += " Finish the work, or say what prevents it. Do not change the check."
    else:
        if summary.loop:
            text = f"You keep repeating {named(summary.loop.tool, 'a call of {}', 'one step')}, and nothing is new."
        elif run.verdict.reason == "tool_overdue":
            tool = summary.calls[run.verdict.subject or ""].event.tool
            text = f"Your call{named(tool, ' of {}')} is far past its time limit."
        else:
            text = "You seem to have stalled."
        usd = total_usd(summary.spend.usd_since_progress, summary.spend.unpriced_since_progress)
        spent = f" and {cost_text(usd, summary.spend.unpriced_since_progress)}" if usd else ""
        lost = duration_text(now - plan.problem_began_at) + spent
        text += f" Since your last progress, {lost} went by. Try another approach, or say what is in your way."
        text += " If you have moved on already, ignore this."
    return f"{RECOVERY_MARK} {text}"


def _wait_message(plan: PlannedAction, edge: Edge, awaited: str) -> str:
    if plan.action == "release":
        advice = "What you wait for exists already: use it" if plan.input_exists else "Go on with what you have"
        return f"You wait on {awaited}, but that is a deadlock: the wait leads back to you. {advice}, and stop waiting."
    if plan.run.verdict.reason == "blocker_ended" and edge.blocker:
        state = state_text(edge.blocker.own.state)
        return f"You still wait on {awaited}, which has ended ({state}). Look at its result, and go on."
    return f"Your wait on {awaited} is past its due time. See where that stands, and go on or say what you need."


def _quoted(name: str) -> str:
    return json.dumps(
        "".join(each if each.isprintable() else " " for each in name[:MAX_QUOTED_NAME]), ensure_ascii=False
    )


def facts(recovery: Recovery) -> dict[str, str]:
    """Return what a person should know before approving, as text by label."""
    edge, limits, found = recovery.edge, recovery.limits, {}
    if edge:
        exists = {True: "; that exists already", False: "; that was not found", None: ""}[edge.input_exists]
        purpose = f" for {edge.reason}" if edge.reason else ""
        found["Edge"] = f"{recovery.agent} waits on {edge.blocker}{purpose}{exists}"
    checks = listing([name for each in recovery.outcome for name in each.checks])
    return found | {
        "Action": recovery.route.description,
        "Expects": f"{recovery.expected_progress}, within {duration_text(limits.progress_s)}",
        "Outcome": f"every check passes: {checks}" if checks else "no check was promised, so it closes on progress",
        "Limits": f"attempt {recovery.attempt} of {limits.attempts}; {dollars(limits.cost_usd)} without progress",
    }
