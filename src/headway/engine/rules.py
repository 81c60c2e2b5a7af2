"""The rules that give a run its verdict.

A run is a sequence of events, which `fold` reduces to a `Summary`. A verdict is a pure function of that summary and
the time. The rules are tried in order, and the first that returns a verdict wins. Four principles fix the order:

1. Activity is not progress, an exit code is not an outcome, and "done" is only a claim.
2. Missing or contradictory evidence gives `uncertain`, with the name of what is missing.
3. Silence alone never justifies an action, and nothing stands in for a person's authority.
4. Cost never decides a state.

A run has a *window*: the time, and optionally the number of calls, that it may go without progress. Progress renews
the window. The rules down to `tool_open` cover the cases in which the window does not decide. `progressing` covers a
window that still has room. The rest tell apart the ways of using it up, and blame the run only when the evidence
shows that it is alive and getting nowhere.

Rules read the time only through `Moment.reached`, which records the earliest deadline still ahead. So the time of the
next possible change is derived from the rules, and nothing polls.

Each rule sees one run. Why a waiting run waits depends on other runs too, so `waiting` only says that it does, and
`headway.engine.waits` gives the reason. `headway.model.verdicts` maps each reason to its state and its advice.

    Rule              Applies when                                   Reasons
    ----------------  ---------------------------------------------  ----------------------------------------------
    verified          every required check has passed                checks_passed
    damaged_evidence  its events conflict, or some are missing       the worst `order.Fault`
    ended             it failed, was cancelled, or never ran         failed, cancelled, no_run_in_slot
    unreachable       its process is gone, or its heartbeat stopped  contact_failed, heartbeat_lapsed
    loops_over_turns  a program keeps restarting it in a loop        loop
    waiting           it has an open wait                            (from the wait graph)
    claimed           it says that it is done                        check_failed, claim_refuted, check_pending,
                                                                     no_check_declared, and those in `EXPLAINED`
    tool_open         a tool call is open                            tool_running, tool_overdue, tool_silent
    progressing       its window has room                            starting, progress, active
    silent            no sign of life for a window                   silent
    regressed         a metric got worse within the window           progress_regressed
    unmeasured        nothing shows whether it makes progress        busy, overrunning, no_progress_signal
    stuck             always                                         loop, no_progress
"""

from collections.abc import Callable, Sequence
from typing import get_args

from headway.engine.order import Fault
from headway.engine.summary import OpenWait, Summary
from headway.model.events import Failed, SlotMissed
from headway.model.time import Moment
from headway.model.verdicts import EXPLAINED, Reason, Verdict, verdict

MISSED_HEARTBEATS = 3
OVERRUN = 3  # Times the longest of its earlier runs.

Rule = Callable[[Summary, Moment], Verdict | None]


def verified(run: Summary, now: Moment) -> Verdict | None:
    is_eligible = run.checks and run.started and not (run.ending or run.refuted)
    if run.proof or (is_eligible and run.passed_checks() and not run.open_waits(now)):
        return verdict("checks_passed")
    return None


def damaged_evidence(run: Summary, now: Moment) -> Verdict | None:
    if not run.faults:
        return None
    otherwise = evaluate(run, now, RULES[RULES.index(damaged_evidence) + 1 :])
    return verdict(min(run.faults, key=get_args(Fault).index), leaning=otherwise.state)


def ended(run: Summary, now: Moment) -> Verdict | None:
    if run.ending is None:
        return None
    if isinstance(run.ending, SlotMissed):
        return verdict("no_run_in_slot")
    return verdict("failed" if isinstance(run.ending, Failed) else "cancelled")


def unreachable(run: Summary, now: Moment) -> Verdict | None:
    # A run that is done, or parked in a wait, needs no process and sends no heartbeat.
    if run.claim:
        return None
    if run.contact_failed:
        reason: Reason = "contact_failed"
    elif run.started and (beat := run.started.heartbeat_s) and now.reached(run.alive_at + MISSED_HEARTBEATS * beat):
        reason = "heartbeat_lapsed"
    else:
        return None
    return None if any(wait.event.parked for wait in run.open_waits(now)) else verdict(reason)


def loops_over_turns(run: Summary, now: Moment) -> Verdict | None:
    # Each of its turns ends in a claim or a wait, which the next turn withdraws. A promised check still judges a claim.
    if run.reply_count < 2 or run.closed or run.declares_progress or not run.is_looping:
        return None
    if (run.claim and (run.checks or run.promised_checks or run.refuted)) or not run.within_window(run.replied_at, now):
        return None
    return None if any(wait.event.needs_person for wait in run.open_waits(now)) else verdict("loop")


def waiting(run: Summary, now: Moment) -> Verdict | None:
    def is_real(wait: OpenWait) -> bool:
        # A run that loops during a wait is stuck, unless it waits for a person.
        loops_meanwhile = run.steps > wait.steps_before and run.loop
        return run.is_open(wait, now) and (wait.event.needs_person or not loops_meanwhile)

    return verdict("on_agent") if run.waits and any(map(is_real, run.waits.values())) else None


def claimed(run: Summary, now: Moment) -> Verdict | None:
    if not run.claim:
        return None
    for name, check in run.independent_checks().items():
        if check.counts_as("failed"):
            return verdict("check_failed", name)
    if run.refuted:
        return verdict("claim_refuted", run.refuted.claim)
    if not run.promised_checks:
        return verdict("no_check_declared")
    unconfirmed = run.unconfirmed_checks()
    causes = {check.cause: name for name, check in unconfirmed.items() if check}
    if "shared_workspace" in causes or all(check and check.cause in EXPLAINED for check in unconfirmed.values()):
        return next((verdict(cause, causes[cause]) for cause in EXPLAINED if cause in causes), verdict("check_pending"))
    return verdict("check_pending")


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
        if timeout_s and not run.within_window(call.since + timeout_s, now) and run.within_window(run.alive_at, now):
            return verdict("tool_overdue", name)
    return verdict("tool_silent", next(iter(run.calls)))


def progressing(run: Summary, now: Moment) -> Verdict | None:
    if run.window_used_up(now):
        return None
    if run.hidden_calls and not run.declares_progress:
        return verdict("active")
    return verdict("progress" if run.progress else "starting")


def silent(run: Summary, now: Moment) -> Verdict | None:
    return None if run.within_window(run.alive_at, now) else verdict("silent")


def regressed(run: Summary, now: Moment) -> Verdict | None:
    # Not `stuck`, since research may backtrack on purpose.
    if run.regression and run.within_window(run.regression.observed_at, now):
        return verdict("progress_regressed")
    return None


def unmeasured(run: Summary, now: Moment) -> Verdict | None:
    if run.declares_progress or run.within_window(run.last_call_at, now):
        return None
    if not (run.last_busy and run.within_window(run.last_busy.observed_at, now)):
        return verdict("no_progress_signal")
    longest_s = run.last_busy.longest_s
    return verdict("overrunning" if longest_s and now.reached(run.began_at + OVERRUN * longest_s) else "busy")


def stuck(run: Summary, now: Moment) -> Verdict:
    return verdict("loop" if run.loop else "no_progress")


RULES: tuple[Rule, ...] = (
    verified, damaged_evidence, ended, unreachable,  # The window does not decide.
    loops_over_turns, waiting, claimed, tool_open,
    progressing,                                     # It has room.
    silent, regressed, unmeasured, stuck,            # It is used up.
)  # fmt: skip


def evaluate(run: Summary, now: Moment, rules: Sequence[Rule] = RULES) -> Verdict:
    """Return the verdict of the first rule that applies."""
    for rule in rules:
        if found := rule(run, now):
            return found
    raise AssertionError("the last rule always applies")
