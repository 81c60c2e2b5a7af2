"""Apply to a run's summary what its calls, replies and compactions show: progress, a wait or a loop.

`fold` has already dropped second reports of the same event. Every function here mutates the summary.
"""

from headway.detection.fingerprint import TRAITS
from headway.detection.loop_detector import Yield
from headway.detection.normalize import PACED
from headway.detection.replies import ReplyTracker
from headway.detection.rereads import RereadTracker
from headway.engine.attempts import LONG_PAUSE_S
from headway.engine.summary import OpenCall, OpenWait, Summary
from headway.model import events as ev

POLL_WAIT = "(poll)"

_READ_TOOLS = frozenset({"read", "read_file", "view", "view_file", "open_file", "cat"})
# These touch only the agent's own plan, which it writes anew after a compaction or with each turn.
_PLAN_TOOLS = frozenset({"update_plan", "get_goal", "todowrite", "write_todos", "tasklist", "taskget"})

Start = ev.ToolStarted | ev.ToolFinished
"""The first report of a call."""


def count_hidden_call(run: Summary, event: ev.ToolFinished, start: Start) -> None:
    """Count a call with no content, which renews the window until its content shows otherwise."""
    if not run.hidden_calls:
        run.previous_hidden_renewal_at = run.hidden_renewal_at
    run.hidden_calls += 1
    run.replies = None
    if run.infers_progress or (event.elapsed_s or event.observed_at - start.observed_at) > run.window_s:
        run.hidden_renewal_at = max(run.hidden_renewal_at, event.observed_at)


def apply_content(run: Summary, event: ev.ToolFinished, start: Start, call: OpenCall | None, same_reply: bool) -> None:
    """Score a call's fingerprints, and record the progress or the wait that they show."""
    tool, input = event.tool or start.tool or "tool", event.input or start.input
    took_s = event.elapsed_s or (event.observed_at - call.since if call else 0.0)
    if event.failing_tests is not None:
        run.failing_tests_step = run.steps if event.failing_tests else None
    attempts, plans = run.attempts, tool.lower() in _PLAN_TOOLS
    # A source that reports starts may be ahead of the one that reports results by several calls.
    steps_at_start = call.steps_before if call and call.event.source == event.source else None
    is_included = same_reply if event.reply else attempts.includes(event, input, steps_at_start)
    was_paused = attempts.track_pause(event, tool, took_s)
    attempts.add(event, input, run.steps, is_included=is_included)
    if event.output is None or event.polling:
        result = run.detector.polled()
    else:
        content = tool, event.ok, input, event.output, event.failing_tests
        result = run.detector.observe(*content, reads=event.reads, same_attempt=is_included, was_paused=was_paused)
        if run.rereads and input and event.ok is not False and not plans:
            run.rereads.observe(reads := event.reads or tool.lower() in _READ_TOOLS, input, event.output)
            result = Yield.NOTHING if reads and run.rereads.loop else result
    replies = None
    if run.replies and result is Yield.NEW:
        # A call that waits, and then finds new numbers, is a poll of something alive.
        has_waited = took_s >= LONG_PAUSE_S or bool(input and input[TRAITS] & PACED)
        if plans or (run.detector.only_numbers_moved and not has_waited):
            replies = run.replies
            replies.add_call(numbers_moved=not plans)
            result = Yield.NOTHING if replies.loop else result
    if result is Yield.WAITING:
        _start_poll_wait(run, event, tool)
    elif result is Yield.NEW:
        if run.infers_progress:
            run.record_progress(event, event.observed_at)
        elif took_s > run.window_s:
            run.renew_window(event.observed_at)
        run.replies = replies
    elif input is None:
        # A familiar output for a hidden input may be the next item of a batch.
        count_hidden_call(run, event, start)
    else:
        run.add_fruitless_call(event.observed_at)


def _start_poll_wait(run: Summary, event: ev.ToolFinished, tool: str) -> None:
    """Treat a polling call as a wait on what it polls, until the run does something else."""
    run.steps_since_progress, run.replies = max(run.steps_since_progress - 1, 0), None
    if not (run.claim or run.closed):
        origin = {name: getattr(event, name) for name in ("id", "run", "operation", "source", "observed_at")}
        wait = ev.WaitStarted(**origin, wait=POLL_WAIT, blocker=f"what it polls with {tool}", blocker_type="external")
        run.waits[POLL_WAIT] = OpenWait(wait, event.observed_at, run.steps, renews=True)


def apply_reply(run: Summary, event: ev.Replied) -> None:
    """Score a reply. Sources share no id for one, so until the next work only the first to report is counted."""
    run.replies = run.replies or ReplyTracker(event.source)
    if event.output is not None and event.source == run.replies.source:
        run.replies.observe(event.input, event.output)
        run.reply_count, run.replied_at = run.reply_count + 1, event.observed_at


def apply_compaction(run: Summary) -> None:
    run.detector.compacted()
    run.rereads = run.rereads or RereadTracker()
    run.rereads.compacted()
