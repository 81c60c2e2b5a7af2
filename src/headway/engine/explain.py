"""Put verdicts into words: one sentence that says why, and the five signals behind it.

A sentence never measures against the present, so it stays true for as long as the verdict does.
"""

import re
from collections.abc import Sequence
from math import isfinite

from headway.engine.rules import MISSED_HEARTBEATS, OVERRUN
from headway.engine.run import RunState
from headway.engine.spend import total_usd
from headway.engine.summary import Summary
from headway.engine.waits import Edge, WaitGraph
from headway.model.events import NEXT_PROMPT, Closed, Instant, Progress, SlotMissed, WaitStarted
from headway.model.records import Receipt, RunRecord, Signal, Signals
from headway.model.time import as_datetime, duration_text
from headway.model.verdicts import ENDED, Reason, Verdict

NAMES_LISTED = 4
HOST_WATCH = "headway/hosts"
"""The source that reports a silent collector."""

# Control codes, and the marks that reorder or hide the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PERMISSION = re.compile(r"permission|approv(?!al of)", re.IGNORECASE)
LONG_ID = re.compile(r"[0-9a-f-]{16,}")


def printable(text: str) -> str:
    """Return the text with its control and direction characters escaped."""
    return text if text.isprintable() else _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def short_id(name: str) -> str:
    """Shorten a long hex id to eight characters: its first, or the last of a UUIDv7, which starts with the time."""
    if not LONG_ID.fullmatch(name):
        return name
    return name[-8:] if len(name) == 36 and name[13:15] == "-7" else name[:8]


def state_text(state: str) -> str:
    return state.replace("_", " ")


def listing(names: Sequence[str]) -> str:
    """Join names as in "a, b and c", and count those beyond the first few."""
    shown = list(names[:NAMES_LISTED])
    if len(names) > NAMES_LISTED:
        shown.append(f"{len(names) - NAMES_LISTED:,} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.01 or usd == 0 else f"${usd:.4f}"


def cost_text(usd: float, unpriced: int) -> str:
    """Return a cost in words. It is a lower bound if some of its requests have no price."""
    return f"at least {dollars(usd)}" if unpriced > 0 else dollars(usd)


def place_text(run: RunRecord) -> str:
    """Return where a run works, such as "in shop/login on fix-login"."""
    folder = "/".join(filter(None, (run.project, run.worktree)))
    parts = [
        folder and f"in {folder}",
        f"on {run.branch}" if run.branch and run.branch != run.worktree else None,
        f"at {run.host}" if run.host and run.host not in run.agent else None,
    ]
    return " ".join(filter(None, parts))


def blocker_name(edge: Edge) -> str:
    return edge.blocker.agent if edge.blocker else edge.wait.event.blocker


def why(run: RunState, graph: WaitGraph) -> str:
    """Return the sentence that explains the run's verdict."""
    clause = _clause(run, graph)
    if run.verdict.leaning:
        clause += f"; otherwise it would be {state_text(run.verdict.leaning)}"
    elif run.root_cause:
        clause += f"; the hold-up is {run.root_cause.agent}, which {_condition(run.root_cause.verdict)}"
    return clause + "."


def _condition(verdict: Verdict) -> str:
    if verdict.needs_person:
        return "needs a person"
    return {"failed": "failed", "false_success": "is a false success"}.get(verdict.state, f"is {verdict.state}")


_CLAUSES: dict[Reason, str] = {
    "starting": "It has started and shown no progress yet",
    "active": "It keeps making calls, but their content is hidden, so they prove neither progress nor a loop",
    "busy": "Its command is busy, though nothing shows whether it makes progress",
    "progress": "Its calls keep turning up something new (progress is inferred)",
    "silent": "It has shown no sign of life for over {window}, and may be slow or gone",
    "no_progress_signal": "It is alive, but has finished no call and reported no progress in {window}",
    "contact_failed": "Its process or host is gone, and it never said it was done",
    "shared_workspace": "It said it was done, but another run worked in the same place, and nothing tells whose"
    " change the check {subject} saw",
    "no_run_in_slot": "Its slot and grace passed with no run",
    "conflicting_evidence": "Two different events share one id or sequence number",
    "causal_cycle": "Its events claim to have caused each other",
    "missing_predecessor": "One of its events depends on another that never arrived",
    "sequence_gap": "Events are missing from a source's sequence",
    "monitor_was_blind": "It has been silent, but Headway was away, so the silence proves nothing",
}
_CYCLE_CLAUSES: dict[Reason, str] = {
    "stale_cycle": "with no progress for a whole window",
    "fresh_cycle": "but too recently to call it a deadlock",
    "cycle_unproven": "but a member's evidence or times are in doubt",
}


def _clause(run: RunState, graph: WaitGraph) -> str:
    """Return the main clause: a specific one where the summary has details, and otherwise that in `_CLAUSES`."""
    summary, window = run.summary, duration_text(run.summary.window_s)
    match reason := run.verdict.reason:
        case "tool_running" | "tool_overdue" | "tool_silent":
            return _call_clause(summary, run.verdict, window)
        case "progress" if summary.has_reported_progress and not summary.infers_progress:
            return f"It reported progress within its {window} window"
        case "overrunning" if summary.last_busy:
            longest = duration_text(summary.last_busy.longest_s or 0)
            return f"Its command is busy, but has run over {OVERRUN} times as long as it usually does ({longest})"
        case "progress_regressed":
            metric = summary.regression.metric if summary.regression else "progress"
            return f"Its {metric} got worse and has not improved within its {window} window; it may be backtracking"
        case "loop":
            return (summary.loop.sentence if summary.loop else "It repeats itself") + _wasted_spend(summary)
        case "no_progress":
            return _no_progress_clause(summary, window) + _wasted_spend(summary)
        case "contact_failed" if summary.contact_failed and summary.contact_failed.source == HOST_WATCH:
            return "Its collector has gone silent, so nothing is known of the agents there"
        case "heartbeat_lapsed":
            beat = duration_text(summary.heartbeat_s or 0)
            return f"It promised a heartbeat every {beat} and has missed at least {MISSED_HEARTBEATS}"
        case "missing_predecessor" if summary.unreadable_input:
            return f"Headway could not read {summary.unreadable_input}"
        case "checks_passed":
            return _passed_clause(summary)
        case "check_failed":
            return f"It said it was done, but the check {run.verdict.subject} failed{_check_detail(run)}"
        case "already_failing":
            return f"The check {run.verdict.subject} fails{_check_detail(run)}, as it does without this run's changes"
        case "only_tests_changed":
            return f"It changed only tests, so the check {run.verdict.subject} says nothing of it{_check_detail(run)}"
        case "nothing_changed":
            asks = "asks you a question, and " if run.receipt and run.receipt.asks else ""
            said = f"{_CONTRADICTIONS[run.contradicted[0]]}. It " if run.contradicted else ""
            return f"It {said}{asks}changed nothing in its workspace, so no check ran"
        case "check_pending":
            return _check_pending_clause(summary)
        case "claim_refuted":
            lacks = "commit" if run.verdict.subject == "committed" else "push"
            return f"It said that it {run.verdict.subject}, but the repository shows no such {lacks}"
        case "no_check_declared" if receipt := run.receipt:
            return _receipt_clause(run, receipt)
        case "no_check_declared":
            after = f" straight after {summary.claimed_after}" if summary.claimed_after else ""
            return f"It said it was done{after}, and no check was declared to confirm it"
        case "no_run_in_slot" if summary.ending and summary.ending.elapsed_s:
            return "Its slot and grace passed while Headway was away, and no log or spool shows a run"
        case "failed" | "cancelled" if isinstance(summary.ending, Closed):
            moved_on = summary.ending.reason == NEXT_PROMPT
            return f"{'The next prompt came' if moved_on else 'Its runtime closed it'} before it said it was done"
        case "failed" | "cancelled":
            cause = None if summary.ending is None or isinstance(summary.ending, SlotMissed) else summary.ending.reason
            return ("It failed" if reason == "failed" else "It was cancelled") + _in_brackets(cause)
    if reason in _CLAUSES:
        return _CLAUSES[reason].format(window=window, subject=run.verdict.subject)
    return _wait_clause(run, graph, window)


_TESTS_TEXT = {
    "not_run": "no tests ran",
    "stale": "not tested after the last edit",
    "failed": "tests failed",
    "passed": "tests passed",
    "unclear": "test result unclear",
}
_CONTRADICTIONS = {
    "tests_pass": "said that the tests pass, but its last test run failed",
    "some_tests_pass": "said that the tests pass, but its last test run failed",
    "committed": "said that it committed, but its commit failed",
    "pushed": "said that it pushed, but its push failed",
}


def receipt_text(receipt: Receipt) -> str:
    """Return a receipt in words, such as "Changed 4 files; tests failed after the last edit; not committed"."""
    has_changed = receipt.edited or receipt.files_changed
    parts = ["asks you a question"] if receipt.asks else []
    if has_changed:
        files = counted(receipt.files_changed, "file") if receipt.files_changed else "files"
        parts.append(f"changed {files}" + ("" if receipt.edited else " of documentation"))
    elif not (receipt.asks or receipt.partial):
        parts.append("no edits" if receipt.committed or receipt.pushed else "changed no files")
    if (
        receipt.tests in ("failed", "passed", "stale")
        or receipt.edited
        or (receipt.tests == "unclear" and not receipt.partial)
    ):
        after = " after the last edit" if receipt.edited and receipt.tests == "failed" else ""
        parts.append(_TESTS_TEXT[receipt.tests] + after)
    if done := [word for word, did in (("committed", receipt.committed), ("pushed", receipt.pushed)) if did]:
        parts.append(" and ".join(done))
    elif has_changed and not receipt.partial:
        parts.append("not committed")
    if receipt.partial:
        parts.append("some of its work is not in its log")
    text = "; ".join(parts)
    return text[0].upper() + text[1:]


def receipt_beside(run: RunRecord) -> str | None:
    """Return a run's receipt in words, unless its `why` already holds them."""
    if run.receipt is None or (text := receipt_text(run.receipt)) in run.why:
        return None
    return f"{text}." if run.state in ENDED else f"So far: {text[0].lower()}{text[1:]}."


def _receipt_clause(run: RunState, receipt: Receipt) -> str:
    text, after = receipt_text(receipt), run.summary.claimed_after
    if contradicted := run.contradicted:
        return f"It {_CONTRADICTIONS[contradicted[0]]}. {text}"
    return f"{text}; it stopped straight after {after}" if after and receipt.tests != "failed" else text


def _call_clause(run: Summary, verdict: Verdict, window: str) -> str:
    call = run.calls[verdict.subject or ""]
    tool = f"Its {call.event.tool} call" if call.event.tool else "A tool call"
    if verdict.reason == "tool_running":
        return f"{tool} is running" if run.heartbeat_s else f"{tool} is open and still within its time"
    if verdict.reason == "tool_overdue":
        timeout = duration_text(call.event.timeout_s or 0)
        return f"{tool} is more than {window} past its {timeout} timeout, though the run is alive"
    if run.alive_at >= call.since + run.window_s:
        return f"{tool} has stayed open for over {window} with the run alive, and may be slow or hung"
    return (
        f"{tool} has stayed open with no result, and the evidence cannot tell a slow call from a"
        " permission prompt or a killed process"
    )


def _wait_clause(run: RunState, graph: WaitGraph, window: str) -> str:
    edges = graph.edges[run]
    edge = next(edge for edge in edges if edge.wait.event.wait == run.verdict.subject)
    wait, blocker = edge.wait.event, blocker_name(edge)
    awaited = blocker + _in_brackets(wait.reason)
    match reason := run.verdict.reason:
        case "needs_human" | "human_overdue":
            who = wait.owner or (wait.blocker if wait.blocker_type == "human" else "a person")
            overdue = ", and the answer is overdue" if reason == "human_overdue" else ""
            request = _request(run.summary, wait)
            return f"It waits for {who}{f' ({request})' if request else ''}{overdue}"
        case "on_agent" if len(edges) > 1:
            return f"It waits on {listing([blocker_name(edge) for edge in edges])}"
        case "on_agent" | "on_external":
            return f"It waits on {awaited}"
        case "blocker_ended":
            state = state_text(edge.blocker.own.state) if edge.blocker else "ended"
            return f"It still waits on {blocker}, which ended ({state}) over {window} ago"
        case "wait_overdue":
            return f"Its wait on {awaited} is past its due time"
        case "blocker_unknown":
            return f"It has waited over {window} on {blocker}, which was never seen"
        case "wait_without_deadline":
            return f"It has waited over {window} on {awaited}, with no due time"
    members = graph.cycle_of[run].members
    if len(members) > NAMES_LISTED:
        return f"It waits on {blocker} in a cycle of {len(members):,} runs, {_CYCLE_CLAUSES[reason]}"
    cycle = f"{listing([each.agent for each in members])} wait on each other" if members[1:] else "It waits on itself"
    return f"{cycle}, {_CYCLE_CLAUSES[reason]}"


def _request(run: Summary, wait: WaitStarted) -> str | None:
    """Return what a person is asked for. A request for permission names the tool of the call that it holds up."""
    reason, call = wait.reason or wait.authority, run.calls.get(wait.call or "")
    tool = call.event.tool if call else None
    if reason and tool and tool not in reason and _PERMISSION.search(reason):
        return f"{state_text(reason)}: {tool}"
    return reason and state_text(reason)


def _no_progress_clause(run: Summary, window: str) -> str:
    span = f"in {counted(run.steps_since_progress, 'call')}" if run.out_of_steps else f"for over {window}"
    if run.declares_progress:
        return f"It is alive but has reported no progress {span}"
    if run.hidden_calls:
        return f"It is alive but has shown no progress {span}, whose content is hidden"
    return f"It is alive but has turned up nothing new {span} (progress is inferred)"


def _passed_clause(run: Summary) -> str:
    checks = run.independent_checks()
    skipped = [name for name, check in checks.items() if check.event.cause == "nothing_changed"]
    names = listing([name for name in run.promised_checks or checks if name not in skipped])
    fewer = f", but with {counted(run.tests_removed, 'test')} fewer than before" if run.tests_removed else ""
    return f"Every check passed: {names}{fewer}"


def _check_detail(run: RunState) -> str:
    check = run.summary.independent_checks().get(run.verdict.subject or "")
    return f" ({check.event.detail})" if check and check.event.detail else ""


def _check_pending_clause(run: Summary) -> str:
    checks, pending = run.independent_checks(), list(run.unconfirmed_checks())
    doubts = (check.event for check in checks.values() if check.counts_as("inconclusive"))
    cause = next((f" ({each.check}: {each.uncertainty})" for each in doubts if isinstance(each.uncertainty, str)), "")
    return f"It says it is done, but no independent check has confirmed {listing(pending) or 'that'}{cause}"


def _wasted_spend(run: Summary) -> str:
    spend = run.spend
    if usd := total_usd(spend.usd_since_progress, spend.unpriced_since_progress):
        return f"; {cost_text(usd, spend.unpriced_since_progress)} spent since its last progress"
    tokens = spend.tokens_since_progress
    return f"; {counted(tokens, 'token')} spent since its last progress" if tokens else ""


def _in_brackets(reason: str | None) -> str:
    return f" ({state_text(reason)})" if reason else ""


def signals(run: RunState, edges: list[Edge]) -> Signals:
    """Return the five signals behind a verdict, each with the time of its latest evidence."""
    summary = run.summary
    return Signals(_reachability(summary), _progress(summary), _waits(edges), _outcome(summary), _cost(summary))


def _signal(status: str, detail: str, at: Instant | None = None) -> Signal:
    return Signal(status, detail, as_datetime(at) if at is not None and isfinite(at) else None)


def _reachability(run: Summary) -> Signal:
    if run.contact_failed:
        return _signal("gone", f"{run.contact_failed.source} could not reach it", run.contact_failed.observed_at)
    if run.last_sign_of_life is None:
        return _signal("none", "no sign of life")
    promise = run.heartbeat_s
    beat = f"a heartbeat is promised every {duration_text(promise)}" if promise else "no heartbeat is promised"
    return _signal("seen", f"last sign of life: {state_text(run.last_sign_of_life.kind)}; {beat}", run.alive_at)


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
    if (usd := total_usd(spend.usd, spend.unpriced)) is None:
        return _signal("unpriced", f"{counted(tokens, 'token')}; the price is unknown", spend.at)
    total, since = cost_text(usd, spend.unpriced), cost_text(spend.usd_since_progress, spend.unpriced_since_progress)
    return _signal("priced", f"{total} for {counted(tokens, 'token')}; {since} since progress", spend.at)
