"""One OpenClaw run: a prompt, a cron firing or a subagent, through every turn that resumes it."""

from math import inf

from headway.detection.commands import only_reads_files
from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Call, Ending, RunBuilder, WaitFields
from headway.runtimes.openclaw import SOURCE, calls
from headway.runtimes.openclaw.entries import Block, Message
from headway.runtimes.tail import dig

# A poll that returns at once costs a model request and waits for nothing. So many in a row are no longer a wait.
MAX_QUICK_POLLS = 100
QUICK_POLL_S = 1.0
# Added to a note's time, to order it after the step that it follows.
TICK_S = 0.001

APPROVAL = WaitFields(blocker="you", blocker_type="human", authority="approval")


class OpenClawRun(RunBuilder):
    def __init__(self, batch: BatchBuilder, operation: str, run: str, at: ev.Instant) -> None:
        super().__init__(batch, source=SOURCE, operation=operation, run=run)
        self.now = self.turn_began_at = at
        self.replied_at: ev.Instant = 0.0
        self.ended_at: ev.Instant | None = None
        """When it last stopped with nothing left to wait for."""
        self.superseded_at = inf
        """When another run of its session began a turn."""
        self.turn_ids: set[str] = set()
        """OpenClaw's ids for the latest turn."""
        self.job_id: str | None = None
        self.was_aborted = False
        """Its turn ended in a failure or a cancellation."""
        self.was_closed_in_turn = False
        self.error: str | None = None
        """A model request failed. That ends the run, unless another request follows."""
        self.children: dict[str, None] = {}
        """The session keys of the subagents that have not reported back."""
        self.commands: dict[str, None] = {}
        """The commands that it left running in the background."""
        self.claim_awaits: list[str] = []
        """It has replied, and that reply is its claim once these subagents are done."""
        self._noted_end_at: ev.Instant | None = None
        self._last_poll: tuple[bytes | None, int] = (None, 0)

    @property
    def is_working(self) -> bool:
        return self.in_turn and self.ended_at is None

    def begin_turn(self, at: ev.Instant) -> None:
        self.abandon_calls(at=at)
        self.end_waits(at=at)
        self.resume(at=at)
        self.turn_began_at, self.turn_ids, self.superseded_at, self.claim_awaits = at, set(), inf, []
        self.ended_at = self.error = self._noted_end_at = None
        self.was_aborted = self.was_closed_in_turn = False

    def model_replied(self, at: ev.Instant) -> None:
        """Undo a noted end that this reply comes after."""
        self.replied_at = at
        if self._noted_end_at is not None and at > self._noted_end_at:
            self.resume(at=self._noted_end_at + TICK_S, note=f"{self._noted_end_at:.3f}")
            self._noted_end_at, self.ended_at, self.was_aborted = None, None, False

    def end_turn(self, at: ev.Instant, *, yielded: bool) -> None:
        """Wait on the subagents and commands that are left. With no subagent, a reply is a claim."""
        self.abandon_calls(at=at)
        for child in self.children:
            self.wait(at=at, blocker=child, blocker_type="agent")
        for command in self.commands:
            self.wait(at=at, blocker=f"background command {command[:64]}", blocker_type="external", lapses=not yielded)
        if yielded and not self.waits:
            self.wait(at=at, blocker="a follow-up event", blocker_type="external")
        if not yielded and not self.children:
            self.claim_done(at=at)
            self.ended_at = at
        self.in_turn, self.claim_awaits = False, [] if yielded else list(self.children)

    def release_claim(self, at: ev.Instant) -> None:
        """Make the pending claim: its subagents are done, and OpenClaw has nothing more to tell it."""
        at = max(at, self.last_at) + TICK_S
        for wait, _ in self.waits:
            self.end_wait(at=at, wait=wait, note=True)
        self.claim_done(at=at, note=f"{self.last_at:.3f}")
        self.ended_at, self.claim_awaits = at, []

    def abort_turn(self, at: ev.Instant, error: str | None) -> None:
        """End the turn on a failed request, or with no `error`, on a cancellation."""
        if error is None:
            self.cancel(at=at, reason="aborted")
        self.in_turn, self.ended_at, self.was_aborted, self.error = False, at, True, error

    def confirm_failure(self) -> None:
        """Fail the run if a request failed, now that no retry will follow."""
        if self.error:
            self.fail(at=self.last_at + TICK_S, note=f"{self.last_at:.3f}", reason=self.error)
            self.error = None

    def note_end(self, kind: Ending, at: ev.Instant, reason: str | None) -> None:
        """End the turn because another of OpenClaw's records says so, which the transcript may not show."""
        self.confirm_failure()
        self.end(kind, at=at, note=f"{at:.3f}", reason=reason)
        self.ended_at, self.was_aborted, self._noted_end_at = at, kind is not ev.ClaimedDone, at
        self.was_closed_in_turn = False
        self.model_replied(self.replied_at)

    def close_for_next_prompt(self, at: ev.Instant) -> None:
        self.confirm_failure()
        self.was_closed_in_turn = self.is_working
        if self.claim_awaits:
            self.claim_done(at=at)
        self.close(at=at, reason=ev.NEXT_PROMPT)
        self.ended_at, self.claim_awaits = self.ended_at or at, []

    def count_usage(self, message: Message, request: str, at: ev.Instant) -> None:
        usage = message.usage
        if usage and (usage.input or usage.output or usage.cache_read or usage.cache_write):
            # OpenClaw writes a cost of zero for a model whose price it does not know.
            cost = dig(usage.cost, "total")
            self.usage(
                at=at,
                request=request,
                model=label(message.model),
                input_tokens=usage.input or 0,
                output_tokens=usage.output or 0,
                cache_read_tokens=usage.cache_read or 0,
                cache_write_tokens=usage.cache_write or 0,
                cost_usd=float(cost) if isinstance(cost, int | float) and 0 < cost < 1e10 else None,
                provider=label(message.provider),
            )

    def open_call(self, block: Block, at: ev.Instant) -> Call:
        tool, given = calls.tool_and_arguments(block)
        essential, timeout_s = calls.essential_input(tool, given), calls.timeout_s(tool, given)
        call = self.tool_started(
            at=at, call=block.id[:480], tool=tool, input=given, compare_as=essential, timeout_s=timeout_s
        )
        if tool == "ask_user":
            wait = f"{call.id}:asks"
            self.wait(at=at, wait=wait, call=call.id, blocker="you", blocker_type="human", reason="a question")
        return call

    def finish_call(self, message: Message, at: ev.Instant) -> str | None:
        """Finish a call, and track what it left running. Return the session key of a subagent that it started."""
        id = str(message.tool_call_id)[:480]
        if (call := self.calls.get(id)) is None:
            return None
        ok, text, failing, details = result = calls.result_of(call.tool, message)
        polling = self._is_waiting_poll(call, result, at)
        reads = call.tool == "read" or only_reads_files(call.arguments.get("command"))
        self.tool_finished(at=at, call=id, ok=ok, output=text, failing_tests=failing, polling=polling, reads=reads)
        calls.record(self.receipt, call, result)
        if call.tool in calls.SHELL_TOOLS:
            command = label(details.get("sessionId") or call.arguments.get("sessionId"))
            if result.status == "approval-pending":
                # The answer to this kind of request may leave no trace, so the wait has to lapse.
                self.wait(**APPROVAL | {"at": at, "parked": True, "lapses": True})
            elif command and result.status == "running":
                self.commands[command] = None
            elif command:
                self.commands.pop(command, None)
        elif call.tool == "sessions_yield" and result.status == "yielded" and self.in_turn:
            self.end_turn(at, yielded=True)
        child = label(details.get("childSessionKey")) if call.tool == "sessions_spawn" and ok else None
        # Other kinds of child run in another program, whose transcript is not here.
        if not child or ":subagent:" not in child:
            return None
        if details.get("expectsCompletionMessage") is not False:
            self.children[child] = None
        return child

    def _is_waiting_poll(self, call: Call, result: calls.Result, at: ev.Instant) -> bool:
        is_poll = call.tool == "process" and call.arguments.get("action") in ("poll", "log")
        if not is_poll or result.status != "running":
            self._last_poll = (None, 0)
            return False
        output, (previous, quick_polls) = self._environment.fingerprints.of_output(result.text), self._last_poll
        is_quick_repeat = output == previous and at - (call.started.event_at or 0.0) < QUICK_POLL_S
        self._last_poll = (output, quick_polls + 1 if is_quick_repeat else 0)
        return self._last_poll[1] < MAX_QUICK_POLLS
