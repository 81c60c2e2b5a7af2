"""Say in one plain sentence why a run has its verdict.

A sentence never measures against the present, so it stays true for as long as the verdict does.
"""

import re
from collections.abc import Callable, Sequence
from math import isfinite

from headway.engine.rules import MISSED_HEARTBEATS
from headway.engine.run import RunState
from headway.engine.summary import Summary, whole_sum
from headway.engine.waits import Edge, WaitGraph
from headway.model.events import NEXT_PROMPT, Closed, Instant, Progress, SlotMissed
from headway.model.records import Signal, Signals
from headway.model.time import as_datetime, duration_text
from headway.model.verdicts import Verdict

NAMES_LISTED = 4
HOST_WATCH = "headway/hosts"
"""The source that reports a silent collector."""

# Control codes, and the marks that reorder or hide the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONG_ID = re.compile(r"[0-9a-f-]{16,}")


def why(run: RunState, graph: WaitGraph) -> str:
    reason = run.verdict.reason
    clause = _FIXED.get(reason) or _CLAUSES[reason](_Case(run, graph))
    if reason == "contact_failed" and (ending := run.summary.contact_failed) and ending.source == HOST_WATCH:
        clause = "Its collector has gone silent, so nothing is known of the agents there"
    if reason == "missing_predecessor" and run.summary.unread:
        clause = f"Headway could not read {run.summary.unread}"
    if run.verdict.leaning:
        clause += f"; otherwise it would be {state_text(run.verdict.leaning)}"
    elif run.root_cause:
        clause += f"; the hold-up is {run.root_cause.agent}, which {_condition(run.root_cause.verdict)}"
    return clause + "."


def printable(text: str) -> str:
    return text if text.isprintable() else _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def short_id(name: str) -> str:
    """Enough of a long id to tell it from others. A version 7 UUID begins with the time, so that is its end."""
    if not _LONG_ID.fullmatch(name):
        return name
    return name[-8:] if len(name) == 36 and name[13:15] == "-7" else name[:8]


def state_text(state: str) -> str:
    return state.replace("_", " ")


def listing(names: Sequence[str]) -> str:
    shown = list(names[:NAMES_LISTED])
    if len(names) > NAMES_LISTED:
        shown.append(f"{len(names) - NAMES_LISTED:,} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.01 or usd == 0 else f"${usd:.4f}"


def blocker_name(edge: Edge) -> str:
    return edge.blocker.agent if edge.blocker else edge.wait.event.blocker


def _condition(verdict: Verdict) -> str:
    if verdict.needs_person:
        return "needs a person"
    return {"failed": "failed", "false_success": "is a false success"}.get(verdict.state, f"is {verdict.state}")


class _Case:
    def __init__(self, run: RunState, graph: WaitGraph) -> None:
        self.run, self.summary, self.graph = run, run.summary, graph
        self.subject = run.verdict.subject or ""

    @property
    def window(self) -> str:
        return duration_text(self.summary.window_s)

    @property
    def tool(self) -> str:
        tool = self.summary.calls[self.subject].event.tool
        return f"Its {tool} call" if tool else "A tool call"

    @property
    def edge(self) -> Edge:
        return next(edge for edge in self.graph.edges[self.run] if edge.wait.event.wait == self.subject)

    @property
    def awaited(self) -> str:
        reason = self.edge.wait.event.reason
        return blocker_name(self.edge) + (f" ({state_text(reason)})" if reason else "")

    @property
    def waste(self) -> str:
        spend = self.summary.spend
        usd = whole_sum(spend.usd_since_progress, spend.unpriced_since_progress)
        if usd is None and spend.tokens_since_progress:
            return f"; {counted(spend.tokens_since_progress, 'token')} spent since its last progress"
        return f"; {dollars(usd)} spent since its last progress" if usd else ""

    def progress(self) -> str:
        if self.summary.declared and not self.summary.infers_progress:
            return f"It reported progress within its {self.window} window"
        return "Its calls keep turning up something new (progress is inferred)"

    def tool_running(self) -> str:
        if self.summary.started and self.summary.started.heartbeat_s:
            return f"{self.tool} is running"
        return f"{self.tool} is open and still within its time"

    def tool_silent(self) -> str:
        if self.summary.life_at >= self.summary.calls[self.subject].since + self.summary.window_s:
            return f"{self.tool} has stayed open for over {self.window} with the run alive, and may be slow or hung"
        return (
            f"{self.tool} has stayed open with no result, and the evidence cannot tell a slow call from a"
            " permission prompt or a killed process"
        )

    def tool_overdue(self) -> str:
        timeout = duration_text(self.summary.calls[self.subject].event.timeout_s or 0)
        return f"{self.tool} is more than {self.window} past its {timeout} timeout, though the run is alive"

    def loop(self) -> str:
        return (self.summary.loop.sentence if self.summary.loop else "It repeats itself") + self.waste

    def no_progress(self) -> str:
        span = f"in {counted(self.summary.steps_since_progress, 'call')}"
        if not self.summary.out_of_steps:
            span = f"for over {self.window}"
        if self.summary.declares_progress:
            return f"It is alive but has reported no progress {span}{self.waste}"
        if self.summary.hidden_calls:
            return f"It is alive but has shown no progress {span}, whose content is hidden{self.waste}"
        return f"It is alive but has turned up nothing new {span} (progress is inferred){self.waste}"

    def on_person(self) -> str:
        event = self.edge.wait.event
        who = event.owner or (event.blocker if event.blocker_type == "human" else "a person")
        what = event.reason or event.authority
        return f"It waits for {who}" + (f" ({state_text(what)})" if what else "")

    def on_agent(self) -> str:
        names = [blocker_name(edge) for edge in self.graph.edges[self.run]]
        return f"It waits on {listing(names) if len(names) > 1 else self.awaited}"

    def cycle(self) -> str:
        members = self.graph.cycle_of[self.run].members
        if len(members) == 1:
            return "It waits on itself"
        if len(members) > NAMES_LISTED:
            return f"It waits on {blocker_name(self.edge)} in a cycle of {len(members):,} runs"
        return f"{listing([member.agent for member in members])} wait on each other"

    def blocker_ended(self) -> str:
        state = state_text(self.edge.blocker.own.state) if self.edge.blocker else "ended"
        return f"It still waits on {blocker_name(self.edge)}, which ended ({state}) over {self.window} ago"

    def heartbeat_lapsed(self) -> str:
        beat = duration_text((self.summary.started and self.summary.started.heartbeat_s) or 0)
        return f"It promised a heartbeat every {beat} and has missed at least {MISSED_HEARTBEATS}"

    def checks_passed(self) -> str:
        names = self.summary.promised_checks or list(self.summary.independent_checks())
        return f"Every check passed: {listing(names)}"

    def check_pending(self) -> str:
        checks = self.summary.independent_checks()
        passed = {name for name, check in checks.items() if check.counts and check.event.result == "passed"}
        pending = [name for name in self.summary.promised_checks if name not in passed]
        doubts = (check.event for check in checks.values() if check.counts and check.event.result == "inconclusive")
        cause = next(
            (f" ({each.check}: {each.uncertainty})" for each in doubts if isinstance(each.uncertainty, str)), ""
        )
        return f"It says it is done, but no independent check has confirmed {listing(pending) or 'that'}{cause}"

    def no_run_in_slot(self) -> str:
        if self.summary.ending and self.summary.ending.elapsed_s:
            return "Its slot and grace passed while Headway was away, and no log or spool shows a run"
        return "Its slot and grace passed with no run"

    def no_check_declared(self) -> str:
        after = f" straight after {self.summary.claimed_after}" if self.summary.claimed_after else ""
        return f"It said it was done{after}, and no check was declared to confirm it"

    def ended(self) -> str:
        ending = self.summary.ending
        if isinstance(ending, Closed):
            moved_on = ending.reason == NEXT_PROMPT
            return f"{'The next prompt came' if moved_on else 'Its runtime closed it'} before it said it was done"
        reason = None if ending is None or isinstance(ending, SlotMissed) else ending.reason
        verb = "failed" if self.run.verdict.state == "failed" else "was cancelled"
        return f"It {verb}" + (f" ({state_text(reason)})" if reason else "")

    def regressed(self) -> str:
        metric = self.summary.regression.metric if self.summary.regression else "progress"
        return f"Its {metric} got worse and has not improved within its {self.window} window; it may be backtracking"


_FIXED = {
    "starting": "It has started and shown no progress yet",
    "active": "It keeps making calls, but their content is hidden, so they prove neither progress nor a loop",
    "contact_failed": "Its process or host is gone, and it never said it was done",
    "conflicting_evidence": "Two different events share one id or sequence number",
    "causal_cycle": "Its events claim to have caused each other",
    "missing_predecessor": "One of its events depends on another that never arrived",
    "sequence_gap": "Events are missing from a source's sequence",
    "monitor_was_blind": "It has been silent, but Headway was away, so the silence proves nothing",
}

_CLAUSES: dict[str, Callable[[_Case], str]] = {
    "progress": _Case.progress,
    "tool_running": _Case.tool_running,
    "tool_overdue": _Case.tool_overdue,
    "tool_silent": _Case.tool_silent,
    "silent": lambda c: f"It has shown no sign of life for over {c.window}, and may be slow or gone",
    "no_progress_signal": lambda c: f"It is alive, but has finished no call and reported no progress in {c.window}",
    "progress_regressed": _Case.regressed,
    "loop": _Case.loop,
    "no_progress": _Case.no_progress,
    "needs_human": _Case.on_person,
    "human_overdue": lambda c: f"{c.on_person()}, and the answer is overdue",
    "on_agent": _Case.on_agent,
    "on_external": lambda c: f"It waits on {c.awaited}",
    "stale_cycle": lambda c: f"{c.cycle()}, with no progress for a whole window",
    "fresh_cycle": lambda c: f"{c.cycle()}, but too recently to call it a deadlock",
    "cycle_unproven": lambda c: f"{c.cycle()}, but a member's evidence or times are in doubt",
    "blocker_ended": _Case.blocker_ended,
    "wait_overdue": lambda c: f"Its wait on {c.awaited} is past its due time",
    "blocker_unknown": lambda c: f"It has waited over {c.window} on {blocker_name(c.edge)}, which was never seen",
    "wait_without_deadline": lambda c: f"It has waited over {c.window} on {c.awaited}, with no due time",
    "heartbeat_lapsed": _Case.heartbeat_lapsed,
    "checks_passed": _Case.checks_passed,
    "check_failed": lambda c: f"It said it was done, but the check {c.subject} failed",
    "check_pending": _Case.check_pending,
    "no_check_declared": _Case.no_check_declared,
    "no_run_in_slot": _Case.no_run_in_slot,
    "failed": _Case.ended,
    "cancelled": _Case.ended,
}


def signals(run: RunState, edges: list[Edge]) -> Signals:
    summary = run.summary
    return Signals(_reachability(summary), _progress(summary), _waits(edges), _outcome(summary), _cost(summary))


def _signal(status: str, detail: str, at: Instant | None = None) -> Signal:
    return Signal(status, detail, as_datetime(at) if at is not None and isfinite(at) else None)


def _reachability(run: Summary) -> Signal:
    if run.contact_failed:
        return _signal("gone", f"{run.contact_failed.source} could not reach it", run.contact_failed.observed_at)
    if run.last_life is None:
        return _signal("none", "no sign of life")
    promise = run.started and run.started.heartbeat_s
    beat = f"a heartbeat is promised every {duration_text(promise)}" if promise else "no heartbeat is promised"
    return _signal("seen", f"last sign of life: {state_text(run.last_life.kind)}; {beat}", run.life_at)


def _progress(run: Summary) -> Signal:
    since = f"{counted(run.steps_since_progress, 'call')} since" + (", looping" if run.loop else "")
    if run.progress is None:
        status = "hidden" if run.hidden_calls else "none"
        return _signal(status, f"none in {counted(run.steps, 'call')}" if run.steps else "none yet")
    if isinstance(run.progress, Progress):
        value = "changed" if run.progress.value is None else f"reached {run.progress.value:g}"
        return _signal("declared", f"{run.progress.metric} {value}; {since}", run.progress_at)
    if run.infers_progress:
        return _signal("inferred", f"a call yielded something new; {since}", run.progress_at)
    return _signal("declared", "as its orchestrator states", run.progress_at)


def _waits(edges: list[Edge]) -> Signal:
    if not edges:
        return _signal("none", "no open wait")
    names = listing([blocker_name(edge) for edge in edges])
    return _signal("open", f"waits on {names}", min(edge.wait.since for edge in edges))


def _outcome(run: Summary) -> Signal:
    results = [check.event for check in run.independent_checks().values() if check.counts]
    if results:
        detail = listing([f"{result.check} {result.result}" for result in results])
        return _signal("checked", detail, max(result.observed_at for result in results))
    if run.ending:
        return _signal("ended", f"{state_text(run.ending.kind)}, with no check", run.ending.observed_at)
    if run.claim:
        return _signal("claimed", "claims to be done; not checked", run.claim.observed_at)
    return _signal("none", "no claim yet")


def _cost(run: Summary) -> Signal:
    spend = run.spend
    if spend.at is None:
        return _signal("none", "no usage reported")
    tokens = spend.input_tokens + spend.output_tokens + spend.cache_read_tokens + spend.cache_write_tokens
    if (usd := whole_sum(spend.usd, spend.unpriced)) is None:
        return _signal("unpriced", f"{counted(tokens, 'token')}; the price is unknown", spend.at)
    since = dollars(spend.usd_since_progress)
    return _signal("priced", f"{dollars(usd)} for {counted(tokens, 'token')}; {since} since progress", spend.at)
