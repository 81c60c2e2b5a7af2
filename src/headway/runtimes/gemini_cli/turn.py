"""One run's calls, requests and ending."""

from contextlib import suppress
from copy import copy
from typing import Any

from msgspec import UNSET, Struct

from headway.model import events as ev
from headway.model.parsing import instant, label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Call, Ending, RunBuilder, WaitFields
from headway.runtimes.gemini_cli import RUNTIME, calls
from headway.runtimes.gemini_cli.records import Tokens, ToolCall

EDIT_IS_HELD_AFTER_S = 10.0
# What follows a reply is dated after it, so that it is judged after the claim that the reply may be.
_TICK_S = 0.001
# The calls of one reply are written together. Early versions add those of later replies to the same message.
_BATCHES_APART_S = 0.05


class Delegation(Struct):
    """A call that gave a subagent work."""

    agent: str
    prompt: str
    began_at: ev.Instant
    ended_at: ev.Instant | None = None
    subagent: str | None = None
    failure: str | None = None
    was_cancelled: bool = False


class Turn:
    def __init__(
        self, run: RunBuilder, recorder: calls.CallRecorder, batch: BatchBuilder, prompt: str, request: str
    ) -> None:
        self.run = run
        self.prompt, self.request = prompt, request
        """What the user typed, and what the model was sent for it."""
        self.has_prompt = bool(request)
        self.is_gone = False
        """Its process has died."""
        self.is_headless = False
        self.replies: dict[str, bool] = {}
        """The model's messages, and whether the tokens of each were counted."""
        self.delegations: dict[str, Delegation] = {}
        self.stopped_at: ev.Instant | None = None
        self.closed_at: ev.Instant | None = None
        self._recorder, self._batch = recorder, batch
        self._started: set[tuple[str, str, int]] = set()

    def on_reply(self, at: ev.Instant) -> None:
        run, self.is_gone = self.run, False
        self._advance(at)
        if run.calls:
            # Their results were lost.
            run.abandon_calls()
            run.receipt.unknown()
        run.heartbeat()
        self._advance(at + _TICK_S)

    def count(self, reply: str, model: str | None, tokens: Tokens, at: ev.Instant) -> None:
        self.replies[reply] = True
        cached = tokens.cached or 0
        self.run.usage(
            request=reply,
            model=model,
            input_tokens=max((tokens.input or 0) - cached, 0) + (tokens.tool or 0),
            output_tokens=(tokens.output or 0) + (tokens.thoughts or 0),
            cache_read_tokens=cached,
            provider="google",
            at=at,
            # Early versions add the tokens to a message late.
            note=True,
        )

    def on_calls(self, reply: str, tool_calls: list[ToolCall], at: ev.Instant) -> bool | None:
        """Apply a message's calls as they now stand. Return whether the new ones are open, or None if none is new."""
        are_open = None
        for number, (written_at, batch) in enumerate(_batches(tool_calls, at)):
            for index, call in batch:
                if (key := (reply, call.id, 0 if call.id else index)) not in self._started:
                    self._started.add(key)
                    are_open = call.status in calls.OPEN_STATUSES
                    self._start(call, _name(call, reply, index), f"{reply}:{number}")
            for index, call in batch:
                if opened := self.run.calls.get(name := _name(call, reply, index)):
                    self._on_status(name, opened, call, written_at)
        return are_open

    def on_responses(self, responses: list[dict[str, Any]], at: ev.Instant) -> None:
        """Finish the calls whose own record of their end is missing."""
        for response in responses:
            if opened := self.run.calls.get(name := str(response.get("id"))):
                self._on_status(name, opened, ToolCall(status="success", result={"functionResponse": response}), at)

    def infer_approval_of_edit(self, now: ev.Instant) -> bool:
        """Note a wait on a person if an edit has been open for long, and return whether time may yet make it so."""
        open_calls = self.run.calls.values()
        edit = next((call for call in open_calls if call.tool in calls.EDIT_TOOLS), None)
        can_ask = self.run.in_turn and not (self.is_gone or self.is_headless)
        if not (edit and can_ask and all(call.tool in calls.QUICK_TOOLS for call in open_calls)):
            return False
        if now >= (due := edit.started.observed_at + EDIT_IS_HELD_AFTER_S):
            self.run.wait(**on_person(edit, "probably the approval of an edit") | {"at": due, "note": True})
        return now < due

    def claim(self, at: ev.Instant) -> None:
        # A claim that is withdrawn is not made when the file is read again, so it must leave the receipt as it was.
        run, receipt = self.run, self.run.receipt
        run.receipt = copy(receipt)
        fields: dict[str, Any] = {"at": at, "event_at": at, "note": True, "after": run.last}
        run.claim_done(**fields)
        run.receipt = receipt

    def end(self, kind: Ending, reason: str, at: ev.Instant) -> None:
        self._advance(at)
        self.run.end(kind, reason=reason)
        self.stopped_at = self.run.now

    def resume(self, at: ev.Instant) -> None:
        self._advance(at)
        self.run.resume()
        self.stopped_at = None

    def close(self, at: ev.Instant, *, stopped_at: ev.Instant) -> None:
        """Say that the user has sent the next prompt."""
        self._advance(at)
        self.run.close(reason=ev.NEXT_PROMPT)
        self.stopped_at, self.closed_at = self.stopped_at or stopped_at, at
        self.prompt, self.request, self.replies, self._started = "", "", {}, set()

    def _advance(self, at: ev.Instant) -> None:
        self.run.now = max(self.run.now, at)

    def _start(self, call: ToolCall, name: str, reply: str) -> None:
        run, tool = self.run, label(call.name) or "tool"
        essential = calls.essential_input(tool, call.args)
        opened = run.tool_started(call=name, tool=tool, input=call.args, compare_as=essential, reply=reply)
        if question := calls.QUESTION_TOOLS.get(tool):
            run.wait(**on_person(opened, question))
        elif agent := calls.agent_of(opened):
            self.delegations[opened.id] = Delegation(agent, str(opened.arguments.get("prompt")), run.now)

    def _on_status(self, name: str, opened: Call, call: ToolCall, at: ev.Instant) -> None:
        run = self.run
        if call.status not in calls.STATUSES:
            self._batch.skip(RUNTIME, f"call status {call.status if call.status.isidentifier() else ''}".strip())
        if call.status == "awaiting_approval":
            run.wait(**on_person(opened, "an approval") | {"at": max(at, run.now), "note": True})
        elif call.status == "executing":
            run.end_wait(wait=on_person(opened, "")["wait"], at=max(at, run.now), note=True)
        if call.status in calls.OPEN_STATUSES or (call.status not in calls.STATUSES and not call.result):
            return
        self.infer_approval_of_edit(at)
        self._advance(at)
        result = calls.result_of(opened.tool, call.status, call.result)
        run.tool_finished(
            call=name,
            ok=result.ok,
            output=None if call.result is None else result.text,
            failing_tests=UNSET if opened.tool == calls.SHELL else None,
            polling=self._recorder.is_poll(opened, result),
            reads=calls.only_reads(opened),
        )
        self._recorder.on_result(run.receipt, opened, result)
        if agent := calls.agent_of(opened, result):
            delegation = self.delegations.setdefault(opened.id, Delegation(agent, "", opened.started.observed_at))
            delegation.ended_at, delegation.subagent = run.now, call.agent_id
            delegation.failure, delegation.was_cancelled = calls.agent_failure(result), call.status == "cancelled"
        elif opened.tool == "complete_task" and result.ok and run.in_turn:
            run.claim_done()
            self.stopped_at = run.now


def on_person(call: Call, reason: str) -> WaitFields:
    return WaitFields(wait=f"{call.id[:480]}:asks", call=call.id, blocker="you", blocker_type="human", reason=reason)


def _name(call: ToolCall, reply: str, index: int) -> str:
    return label(call.id) or f"{reply}:{index}"


def _batches(tool_calls: list[ToolCall], at: ev.Instant) -> list[tuple[ev.Instant, list[tuple[int, ToolCall]]]]:
    """Group a message's numbered calls by when they were written."""
    batches: list[tuple[ev.Instant, list[tuple[int, ToolCall]]]] = []
    for index, call in enumerate(tool_calls):
        with suppress(ValueError):
            at = instant(call.timestamp)
        if not batches or abs(at - batches[-1][0]) > _BATCHES_APART_S:
            batches.append((at, []))
        batches[-1][1].append((index, call))
    return batches
