"""The events of one Codex run: a turn of the root thread, or all the turns of a subagent."""

from typing import Any

from msgspec import Struct

from headway.model import events as ev
from headway.runtimes.api import BatchBuilder
from headway.runtimes.codex import calls
from headway.runtimes.codex.records import Tokens
from headway.runtimes.stable import StableWriter

SOURCE = "codex/rollout"

HEARTBEATS_APART_S = 10.0
# Setting up the sandbox is not counted in the time that a command is given.
LAUNCH_SLACK_S = 10.0


class OpenCall(Struct):
    id: str
    tool: str
    arguments: dict[str, Any]
    may_prompt: bool
    reported: bool | None = None


class Run(StableWriter):
    def __init__(self, batch: BatchBuilder, operation: str, run: str, at: ev.Instant) -> None:
        super().__init__(batch, source=SOURCE, operation=operation, run=run)
        self.began_at = at
        self.in_turn = True
        self.calls: dict[str, OpenCall] = {}
        self._uses: dict[str, int] = {}

    def end_turn(self, kind: type[ev.ClaimedDone | ev.Failed | ev.Cancelled], at: ev.Instant, why: str | None) -> None:
        self.write(kind, at, reason=why)
        self.in_turn = False

    def close(self, at: ev.Instant, reason: str) -> None:
        self.write(ev.Closed, at, reason=reason)
        self.in_turn, self.calls, self._uses = False, {}, {}

    def resume(self, turn: str, at: ev.Instant) -> None:
        if self.calls:
            self.close(at, "next_turn")
        self.write(ev.Resumed, at, alias=turn)
        self.in_turn = True

    def show_life(self, at: ev.Instant) -> None:
        if at >= self.last_at + HEARTBEATS_APART_S:
            self.write(ev.Heartbeat, at)

    def count_usage(self, request: str, model: str | None, tokens: Tokens, at: ev.Instant) -> None:
        counts = tokens.apart()
        self.write(
            ev.Usage,
            at,
            request=request,
            model=model,
            input_tokens=counts[0],
            output_tokens=counts[1],
            cache_read_tokens=counts[2],
            cache_write_tokens=counts[3],
            cost_usd=self._batch.environment.prices.cost(model, at, *counts),
        )

    def open_call(self, id: str, tool: str, given: object, at: ev.Instant, *, can_prompt: bool) -> OpenCall:
        arguments = calls.object_in(given)
        # Some model servers number the calls of each reply from zero.
        uses = self._uses[id] = self._uses.get(id, 0) + 1
        name = id if uses == 1 else f"{id[:480]}#{uses}"
        self.calls[id] = OpenCall(name, tool, arguments, can_prompt and calls.asks_to_escalate(arguments))
        fingerprint = self._batch.environment.fingerprints.of_input(calls.essence(tool, arguments) or given)
        self.write(ev.ToolStarted, at, call=name, tool=tool, timeout_s=calls.timeout_s(arguments), input=fingerprint)
        if question := calls.QUESTION_TOOLS.get(tool):
            self.write(ev.WaitStarted, at, **_on_person(name, question))
        return self.calls[id]

    def wait_for_any(self, call: OpenCall, threads: list[str], at: ev.Instant) -> None:
        for index, thread in enumerate(threads):
            names = {"wait": f"{call.id[:480]}:{index}", "call": call.id, "group": call.id}
            self.write(ev.WaitStarted, at, blocker=thread, blocker_type="agent", quorum=1, **names)

    def finish_call(self, call: OpenCall, output: object, at: ev.Instant) -> None:
        result = calls.result_of(call.tool, call.arguments, output, call.reported)
        self.write(
            ev.ToolFinished,
            at,
            call=call.id,
            tool=call.tool,
            ok=result.ok,
            output=None if output is None else self._batch.environment.fingerprints.of_output(result.text),
            failing_tests=result.failing_tests,
            polling=result.polling,
        )

    def look_for_prompt(self, now: ev.Instant) -> bool:
        """Return whether time alone may yet show an approval prompt.

        A rollout records none. But a call that asked to leave the sandbox, and is still open after the time by which a
        running command returns, has not begun to run.
        """
        call = next(iter(self.calls.values()), None)
        if not (call and call.may_prompt and self.in_turn):
            return False
        due = self.last_at + calls.returns_within_s(call.arguments) + LAUNCH_SLACK_S
        if now >= due:
            self.note(ev.WaitStarted, "", due, **_on_person(call.id, "probably an approval to leave the sandbox"))
        return now < due


def _on_person(call: str, reason: str) -> dict[str, Any]:
    return {"wait": f"{call[:480]}:asks", "call": call, "blocker": "you", "blocker_type": "human", "reason": reason}
