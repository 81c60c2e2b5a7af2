"""The events of one OpenClaw run: a prompt, a firing or a subagent, through every turn that wakes it again."""

from math import inf
from typing import Any

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.native.fields import dig
from headway.runtimes.openclaw import RUNTIME, calls
from headway.runtimes.openclaw.calls import Call, Result
from headway.runtimes.openclaw.entries import Block, Message
from headway.runtimes.stable import StableWriter

VERSION = "openclaw/1"
SOURCE = "openclaw/store"

# A poll that returns at once costs a model request and waits for nothing. So many in a row are no longer a wait.
HASTY_POLLS = 100
HASTY_S = 1.0
AN_INSTANT_S = 0.001

ASKS_APPROVAL: dict[str, Any] = {"blocker": "you", "blocker_type": "human", "authority": "approval"}


class Run(StableWriter):
    def __init__(self, batch: BatchBuilder, operation: str, run: str, at: ev.Instant) -> None:
        super().__init__(batch, source=SOURCE, operation=operation, run=run)
        self.began_at = self.turn_began_at = at
        self.superseded_at = inf
        """When another run of its session began a turn."""
        self.turn_ids: set[str] = set()
        """What OpenClaw calls the latest turn."""
        self.job_id: str | None = None
        self.in_turn = True
        self.ended_at: ev.Instant | None = None
        """When it last stopped with nothing left to wait for."""
        self.broke_off = False
        self.error: str | None = None
        """A model request failed. That ends the run, unless another request follows."""
        self.calls: dict[str, tuple[Call, ev.Instant]] = {}
        self.children: dict[str, None] = {}
        """The session keys of the subagents that have not reported back."""
        self.commands: dict[str, None] = {}
        self.waits: list[str] = []
        self.last_word_awaits: list[str] = []
        """It has replied, and that reply is its claim once these subagents are done."""
        self.is_closed = self.was_cut_short = False
        self._ended_beside: ev.Instant | None = None
        self.worked_at: ev.Instant = 0.0
        self._uses: dict[str, int] = {}
        self._last_poll: tuple[bytes | None, int] = (None, 0)

    def start(self, at: ev.Instant, **labels: Any) -> None:
        self.write(ev.Started, at, runtime=RUNTIME, versions={"adapter": VERSION}, **labels)

    # Turns

    def wake(self, at: ev.Instant) -> None:
        self.cut_calls(at)
        self._leave_waits(at)
        self.write(ev.Resumed, at)
        self.turn_began_at, self.turn_ids, self.superseded_at = at, set(), inf
        self.in_turn, self.ended_at, self.error = True, None, None
        self.broke_off = self.is_closed = self.was_cut_short = False
        self._ended_beside = None

    def worked(self, at: ev.Instant) -> None:
        self.worked_at = at
        if self._ended_beside is not None and at > self._ended_beside:
            self.note(ev.Resumed, f"{self._ended_beside:.3f}", self._ended_beside + AN_INSTANT_S)
            self._ended_beside, self.ended_at, self.broke_off = None, None, False

    def stop(self, at: ev.Instant, children: list[str], *, yielded: bool) -> None:
        """End the turn. `children` are the subagents that it now waits on."""
        self.cut_calls(at)
        for child in children:
            self._wait(at, blocker=child, blocker_type="agent")
        for command in self.commands:
            self._wait(at, blocker=f"background command {command[:64]}", blocker_type="external", lapses=not yielded)
        if yielded and not self.waits:
            self._wait(at, blocker="a follow-up event", blocker_type="external")
        if not yielded and not children:
            self.write(ev.ClaimedDone, at)
            self.ended_at = at
        self.in_turn, self.last_word_awaits = False, [] if yielded else children

    def release(self, at: ev.Instant) -> None:
        """Its subagents are done, and OpenClaw has nothing more to tell it."""
        at = max(at, self.last_at) + AN_INSTANT_S
        for wait in self.waits:
            self.note(ev.WaitEnded, "", at, wait=wait)
        self.note(ev.ClaimedDone, f"{self.last_at:.3f}", at)
        self.ended_at, self.last_word_awaits = at, []

    def break_off(self, at: ev.Instant, error: str | None) -> None:
        """End the turn on a failed request, or with no `error` on an abort."""
        if error is None:
            self.write(ev.Cancelled, at, reason="aborted")
        self.in_turn, self.ended_at, self.broke_off, self.error = False, at, True, error

    def give_up(self) -> None:
        if self.error:
            self.note(ev.Failed, f"{self.last_at:.3f}", self.last_at + AN_INSTANT_S, reason=self.error)
            self.error = None

    def end_beside(self, kind: type[ev.Event], at: ev.Instant, reason: str | None) -> None:
        """Another of OpenClaw's records says that the turn ended, which the transcript may not show."""
        self.give_up()
        self.note(kind, f"{at:.3f}", at, reason=reason)
        self.ended_at, self.broke_off, self._ended_beside = at, kind is not ev.ClaimedDone, at
        self.was_cut_short = False
        self.worked(self.worked_at)

    @property
    def is_at_work(self) -> bool:
        return self.in_turn and self.ended_at is None

    def close(self, at: ev.Instant, reason: str) -> None:
        self.give_up()
        if self.last_word_awaits:
            self.write(ev.ClaimedDone, at)
        self.write(ev.Closed, at, reason=reason)
        self.was_cut_short = self.is_at_work
        self.in_turn, self.is_closed, self.ended_at = False, True, self.ended_at or at
        self.calls, self._uses, self.waits, self.last_word_awaits = {}, {}, [], []

    def _wait(self, at: ev.Instant, **fields: Any) -> None:
        self.waits.append(f"wait@{at:.3f}:{len(self.waits)}")
        self.write(ev.WaitStarted, at, wait=self.waits[-1], **fields)

    def _leave_waits(self, at: ev.Instant) -> None:
        for wait in self.waits:
            self.write(ev.WaitEnded, at, wait=wait)
        self.waits, self.last_word_awaits = [], []

    # Requests and calls

    def count_usage(self, message: Message, request: str, at: ev.Instant) -> None:
        usage, model = message.usage, label(message.model)
        if usage is None:
            return
        counts = (usage.input or 0, usage.output or 0, usage.cache_read or 0, usage.cache_write or 0)
        if not any(counts):
            return
        # OpenClaw writes a cost of zero for a model whose price it does not know.
        stated = dig(usage.cost, "total")
        is_priced = isinstance(stated, int | float) and 0 < stated < 1e10
        self.write(
            ev.Usage,
            at,
            request=request,
            model=model,
            input_tokens=counts[0],
            output_tokens=counts[1],
            cache_read_tokens=counts[2],
            cache_write_tokens=counts[3],
            cost_usd=float(stated) if is_priced else self._batch.environment.prices.cost(model, at, *counts),
        )

    def open_call(self, block: Block, at: ev.Instant) -> Call:
        # Some model servers number the calls of each reply from zero.
        uses = self._uses[block.id] = self._uses.get(block.id, 0) + 1
        call = calls.call_of(block, block.id[:480] if uses == 1 else f"{block.id[:480]}#{uses}")
        self.calls[block.id] = call, at
        fingerprint = self._batch.environment.fingerprints.of_input(call.essence)
        self.write(ev.ToolStarted, at, call=call.id, tool=call.tool, timeout_s=call.timeout_s, input=fingerprint)
        if call.tool == "ask_user":
            asks = {"wait": f"{call.id}:asks", "call": call.id, "reason": "a question"}
            self.write(ev.WaitStarted, at, blocker="you", blocker_type="human", **asks)
        return call

    def finish_call(self, message: Message, at: ev.Instant) -> tuple[Call, Result] | None:
        if (opened := self.calls.pop(str(message.tool_call_id), None)) is None:
            return None
        call, since = opened
        result = calls.result_of(call, message)
        output = self._batch.environment.fingerprints.of_output(result.text)
        self.write(
            ev.ToolFinished,
            at,
            call=call.id,
            tool=call.tool,
            ok=result.ok,
            output=output,
            failing_tests=result.failing_tests,
            polling=self._is_patient_poll(call, result, output, took=at - since),
        )
        self._follow_command(call, result, at)
        return call, result

    def cut_calls(self, at: ev.Instant) -> None:
        """A call that was aborted, or cut by a crash, never gets a result."""
        for call, _ in self.calls.values():
            self.write(ev.ToolFinished, at, call=call.id, tool=call.tool, ok=False)
        self.calls = {}

    def _is_patient_poll(self, call: Call, result: Result, output: bytes | None, took: float) -> bool:
        looks = call.tool == "process" and call.arguments.get("action") in ("poll", "log")
        if not looks or result.status != "running":
            self._last_poll = (None, 0)
            return False
        before, hasty = self._last_poll
        self._last_poll = (output, hasty + 1 if output == before and took < HASTY_S else 0)
        return self._last_poll[1] < HASTY_POLLS

    def _follow_command(self, call: Call, result: Result, at: ev.Instant) -> None:
        if call.tool not in calls.SHELL_TOOLS:
            return
        command = label(result.details.get("sessionId") or call.arguments.get("sessionId"))
        if result.status == "approval-pending":
            # The answer to this kind of request may leave no trace, so the wait cannot be left to stand.
            self._wait(at, parked=True, lapses=True, **ASKS_APPROVAL)
        elif command and result.status == "running":
            self.commands[command] = None
        elif command:
            self.commands.pop(command, None)
