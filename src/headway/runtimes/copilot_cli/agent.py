"""One run of a session's lead or of a subagent, and the state of its turn.

The log marks each model request (which Copilot CLI calls a turn), but not the moment that the agent goes idle. A run
stops when a request ends with a reply that calls nothing. Whatever it does after that resumes it.
"""

from typing import Any

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.builder import Call, Ending, RunBuilder
from headway.runtimes.copilot_cli import calls
from headway.runtimes.copilot_cli.receipts import CallRecorder
from headway.runtimes.copilot_cli.records import Record
from headway.runtimes.tail import dig

# An abort or an error is written just after the end of the request that it cut short.
ENDING_LAGS_S = 1.0
# An agent goes on at once after its calls or its last subagent's end, or else not at all.
WAKES_WITHIN_S = 10.0


class Agent:
    def __init__(self, run: RunBuilder, parent: "Agent | None" = None) -> None:
        self.run, self.parent = run, parent
        self.recorder = CallRecorder(run.receipt)
        self.awaited: dict[Agent, None] = {}
        """The subagents that it started or wrote to."""
        self.is_unattended = False
        self.claim_pending = False
        """It stopped only to wait for subagents. If it is never resumed, that stop was its claim."""
        self.claim_due_at: ev.Instant | None = None
        self._marks_requests = self._in_request = False
        self._reply: str | None = None
        """The words that end its turn, if the latest request has given any."""
        self._requested: dict[str, dict[str, Any]] = {}
        """The calls that the latest reply asked for, and that have not begun."""
        self._reply_id: str | None = None
        self._has_calls = False
        self._ending: tuple[Ending, str] | None = None
        """How its turn ends with the latest request, if not with a claim."""
        self._news_at = run.now
        self._is_made_to_go_on = False

    @property
    def is_open(self) -> bool:
        return self.run.in_turn or self.claim_pending

    @property
    def is_between_requests(self) -> bool:
        return self.run.in_turn and self._marks_requests and not self._in_request

    def is_steered_by(self, message: Record) -> bool:
        """Return whether a person's message joins its turn, and so starts no run."""
        run = self.run
        is_recent = run.now <= run.last_at + WAKES_WITHIN_S
        if message.data.get("delivery") in ("idle", "queued"):
            # Several prompts may be sent together.
            return run.in_turn and is_recent and not self._marks_requests
        return run.in_turn and (is_recent or "delivery" in message.data or not self.is_between_requests)

    # Messages and requests

    def hear(self) -> None:
        """Follow a message from a person or another agent."""
        self._wake()
        self._reply = None
        self.note_news()

    def note_continuation(self) -> None:
        """Follow a message of the program's own. It may only precede a prompt, so it wakes nothing yet."""
        self._is_made_to_go_on = True

    def note_news(self) -> None:
        """Follow a notification, which may not wake it."""
        self._news_at, self._is_made_to_go_on = self.run.now, False

    def begin_request(self) -> None:
        self._wake()
        self._drop_calls()
        self._marks_requests = self._in_request = True
        self._reply, self._ending, self._has_calls, self._reply_id = None, None, False, None
        self.run.heartbeat()

    def on_finish_reason(self, reason: object) -> None:
        self._ending = (ev.Failed, "content_filter") if reason == "content_filter" else None

    def on_reply(self, record: Record) -> None:
        self._wake()
        requests, text = record.data.get("toolRequests"), record.text("content")
        if not self._in_request:
            self._reply, self._has_calls, self._reply_id = None, False, None
        self._reply_id = self._reply_id or label(record.id)
        if isinstance(requests, list) and requests:
            self._has_calls, self._reply = True, None
            self._requested = {id: each for each in requests if (id := label(dig(each, "toolCallId")))}
        elif not self._has_calls:
            self._reply = f"{self._reply}\n\n{text}" if self._reply else text
        self.run.heartbeat()
        # Early versions mark no request, and many mark none of a subagent's.
        if not (self._marks_requests or record.is_followed_by_more):
            self.finish_turn()

    def on_task_complete(self, record: Record) -> None:
        if record.data.get("outcome") == "blocked":
            self._ending = ev.Failed, "blocked"
        elif record.data.get("success") is not False:
            self._reply = record.text("summary")

    def end_request(self) -> None:
        self._in_request = False
        self.finish_turn()

    def finish_turn(self) -> None:
        """End the turn if the latest request did."""
        if self.run.in_turn and self._ending:
            self.end(*self._ending)
        elif self.run.in_turn and self._reply is not None:
            self.stop()

    # Calls

    def open_call(self, id: str, tool: str, given: object) -> Call | None:
        self._wake()
        self._requested.pop(id, None)
        if tool in calls.LABEL_TOOLS:
            return None
        input, self._reply, self._has_calls = calls.arguments_in(given), None, True
        call = self.run.tool_started(
            call=id,
            tool=tool,
            input=input,
            compare_as=calls.essential_input(tool, input),
            timeout_s=calls.timeout_s(tool, input),
            reply=self._reply_id,
        )
        if question := calls.QUESTION_TOOLS.get(tool):
            self.ask_person(f"{call.id[:480]}:asks", question, call)
        return call

    def finish_call(self, id: str, record: Record) -> tuple[Call, calls.Result] | None:
        run = self.run
        if id not in run.calls and run.in_turn and (request := self._requested.get(id)):
            self.open_call(id, label(request.get("name")) or "tool", request.get("arguments"))
        if (call := run.calls.get(id)) is None:
            return None
        result = calls.result_of(call, record)
        run.tool_finished(
            call=id,
            ok=result.ok,
            output=result.text,
            failing_tests=result.failing_tests,
            polling=result.polling,
            reads=calls.only_reads(call),
        )
        self.recorder.on_result(call, result, record)
        if dig(record.data, "error", "code") == "rejected" and self._in_request:
            self._ending = ev.Cancelled, "rejected"
        return call, result

    def ask_person(self, wait: str, reason: str, call: Call | None) -> None:
        self.run.wait(wait=wait, call=call.id if call else None, blocker="you", blocker_type="human", reason=reason)

    def wait_on(self, child: "Agent", call: Call | None = None) -> None:
        blocker = child.run.id
        name, held = (f"{call.id[:480]}:child", call.id) if call else (f"background:{blocker[:200]}", None)
        self.run.wait(wait=name, call=held, blocker=blocker, blocker_type="agent", reason="its result")

    def _drop_calls(self) -> None:
        """Finish the calls whose results are lost: the model is asked again only once it has them all."""
        for id, call in list(self.run.calls.items()):
            self.run.tool_finished(call=id)
            self.recorder.on_lost_result(call)

    # Stopping

    def stop(self) -> None:
        """End the turn with a claim, or else with a wait on each subagent that is still at work."""
        run, text = self.run, self._reply or ""
        self._drop_calls()
        run.end_waits()
        run.receipt.reply(text=text)
        if self._is_made_to_go_on:
            run.replied(text=text, answers=f"{run.id}@{self._news_at}")
        self.awaited = {child: None for child in self.awaited if child.is_open}
        for child in self.awaited:
            self.wait_on(child)
        if self.recorder.has_unfinished_work:
            # It may be a server after all, so the wait lapses.
            run.wait(blocker="a background command", blocker_type="external", lapses=True)
        if not self.awaited:
            run.claim_done()
        run.in_turn, self.claim_pending, self._reply = False, bool(self.awaited), None

    def expect_wake(self, now: ev.Instant) -> None:
        """Set when a pending claim stands, if no subagent is left to wait for."""
        if self.claim_pending:
            is_waiting = any(child.is_open for child in self.awaited)
            self.claim_due_at = None if is_waiting else self.claim_due_at or now + WAKES_WITHIN_S

    def claim_if_due(self, now: ev.Instant) -> None:
        if self.claim_due_at is not None and now >= (at := self.claim_due_at):
            self.claim_pending, self.claim_due_at = False, None
            for wait, _ in self.run.waits:
                self.run.end_wait(wait=wait, at=at, note=f"{at:.3f}", after=self.run.last)
            self.run.claim_done(at=at, note=f"{at:.3f}", after=self.run.last)

    def on_abort(self, kind: Ending, reason: str) -> None:
        if self.is_open or self._has_just_stopped:
            self.end(kind, reason)

    def on_error(self, reason: str) -> None:
        """Fail the run, unless it was idle or its calls go on: the error is then something else's."""
        if (self.run.in_turn and not (self._in_request and self.run.calls)) or self._has_just_stopped:
            self.end(ev.Failed, reason)

    def end(self, kind: Ending, reason: str) -> None:
        self.run.abandon_calls()
        self.run.end_waits()
        self.run.end(kind, reason=reason)
        self.claim_pending, self.claim_due_at, self._reply, self._ending = False, None, None, None

    def close(self, reason: str, at: ev.Instant) -> None:
        run = self.run
        if run.is_closed and reason != ev.NEXT_PROMPT:
            return
        run.now = at
        self.finish_turn()
        has_work = self.claim_pending and any(child.is_open for child in self.awaited)
        has_work |= not run.in_turn and self.recorder.has_unfinished_work
        if self.claim_pending:
            run.claim_done(at=run.last_at)
        run.close(reason=ev.LEFT_WORK if reason == "exit" and self.is_unattended and has_work else reason)
        self.claim_pending, self.claim_due_at, self._in_request, self.awaited = False, None, False, {}

    @property
    def _has_just_stopped(self) -> bool:
        run = self.run
        return (self.claim_pending or isinstance(run.last, ev.ClaimedDone)) and run.now <= run.last_at + ENDING_LAGS_S

    def _wake(self) -> None:
        if not self.run.in_turn:
            self.run.resume()
            self.claim_pending, self.claim_due_at = False, None
