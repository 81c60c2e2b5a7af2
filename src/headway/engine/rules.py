"""A run's verdict is the answer of the first rule that has one.

Four principles settle the order:

1. Activity is not progress, an exit code is not an outcome, and "done" is only a claim.
2. Missing or contradictory evidence gives `uncertain`, with the name of what is missing.
3. Silence alone never justifies an action, and nothing stands in for a person's authority.
4. Cost never decides a state.

Each rule sees one run's summary. Why a waiting run waits is a question about the other runs too, so `waiting`
only says that it does, and `headway.engine.waits` takes it from there.
"""

from collections.abc import Callable, Sequence

from headway.engine.order import FAULTS_BY_RANK
from headway.engine.summary import Summary, Wait
from headway.model.events import Failed, SlotMissed
from headway.model.time import Moment
from headway.model.verdicts import Reason, Verdict, verdict

MISSED_HEARTBEATS = 3

Rule = Callable[[Summary, Moment], Verdict | None]


def judge(run: Summary, now: Moment) -> Verdict:
    return _first_answer(RULES, run, now)


def _first_answer(rules: Sequence[Rule], run: Summary, now: Moment) -> Verdict:
    for rule in rules:
        if answer := rule(run, now):
            return answer
    raise AssertionError("the last rule always answers")


def verified(run: Summary, now: Moment) -> Verdict | None:
    if run.proof or (run.checks and run.started and not run.ending and run.passed_checks() and not run.open_waits(now)):
        return verdict("checks_passed")
    return None


def damaged_evidence(run: Summary, now: Moment) -> Verdict | None:
    if not run.faults:
        return None
    others = RULES[RULES.index(damaged_evidence) + 1 :]
    return verdict(min(run.faults, key=FAULTS_BY_RANK.index), leaning=_first_answer(others, run, now).state)


def ended(run: Summary, now: Moment) -> Verdict | None:
    if run.ending is None:
        return None
    if isinstance(run.ending, SlotMissed):
        return verdict("no_run_in_slot")
    return verdict("failed" if isinstance(run.ending, Failed) else "cancelled")


def unreachable(run: Summary, now: Moment) -> Verdict | None:
    # A finished or parked run owes no heartbeat.
    if run.claim:
        return None
    if run.contact_failed:
        reason: Reason = "contact_failed"
    elif run.started and (beat := run.started.heartbeat_s) and now.reached(run.life_at + MISSED_HEARTBEATS * beat):
        reason = "heartbeat_lapsed"
    else:
        return None
    return None if any(wait.event.parked for wait in run.open_waits(now)) else verdict(reason)


def waiting(run: Summary, now: Moment) -> Verdict | None:
    def excuses(wait: Wait) -> bool:
        # Calling a loop a wait does not make it one, unless a person is awaited.
        looping_since = run.steps > wait.steps_before and run.loop
        return run.holds(wait, now) and (wait.event.needs_person or not looping_since)

    return verdict("on_agent") if run.waits and any(map(excuses, run.waits.values())) else None


def claimed(run: Summary, now: Moment) -> Verdict | None:
    if not run.claim:
        return None
    for name, check in run.independent_checks().items():
        if check.accuses:
            return verdict("check_failed", name)
    return verdict("check_pending" if run.promised_checks else "no_check_declared")


def tool_open(run: Summary, now: Moment) -> Verdict | None:
    if not run.calls or run.out_of_steps:
        return None
    for name, call in run.calls.items():
        if not now.reached(call.since + (call.event.timeout_s or run.window_s)):
            return verdict("tool_running", name)
    if not run.window_used_up(now):
        return None
    for name, call in run.calls.items():
        timeout_s = call.event.timeout_s
        if timeout_s and not run.within_window(call.since + timeout_s, now) and run.within_window(run.life_at, now):
            return verdict("tool_overdue", name)
    return verdict("tool_silent", next(iter(run.calls)))


def progressing(run: Summary, now: Moment) -> Verdict | None:
    if run.window_used_up(now):
        return None
    if run.hidden_calls and not run.declares_progress:
        return verdict("active")
    return verdict("progress" if run.progress else "starting")


def silent(run: Summary, now: Moment) -> Verdict | None:
    return None if run.within_window(run.life_at, now) else verdict("silent")


def regressed(run: Summary, now: Moment) -> Verdict | None:
    # Research may backtrack.
    if run.regression and run.within_window(run.regression.observed_at, now):
        return verdict("progress_regressed")
    return None


def unmeasured(run: Summary, now: Moment) -> Verdict | None:
    if run.declares_progress or run.within_window(run.last_call_at, now):
        return None
    return verdict("no_progress_signal")


def stuck(run: Summary, now: Moment) -> Verdict:
    return verdict("loop" if run.loop else "no_progress")


RULES: tuple[Rule, ...] = (
    verified,
    damaged_evidence,
    ended,
    unreachable,
    waiting,
    claimed,
    tool_open,
    progressing,
    silent,
    regressed,
    unmeasured,
    stuck,
)
