"""Turn one assistant message into events while OpenCode is still rewriting it.

Its calls run side by side, and a reader sees them at whatever moments it happens to look. So each call is a branch of
its own from the step before the message, and its ids do not depend on how far the others had got.
"""

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.builder import RunBuilder
from headway.runtimes.opencode import RUNTIME, calls
from headway.runtimes.opencode.records import Message, Part


class Reply:
    def __init__(self, message: Message, run: RunBuilder) -> None:
        self.message, self._run = message, run
        self._root = run.last
        self._latest: dict[str, ev.Event | None] = {}
        """The last event of each call, by its part's id."""
        self._delegated: set[str] = set()
        self._recorded: set[str] = set()

    @property
    def calls(self) -> list[Part]:
        """The calls whose input has arrived."""
        return [part for part in self.message.parts if part.type == "tool" and part.state.status != "pending"]

    @property
    def open_calls(self) -> list[Part]:
        return [call for call in self.calls if not call.state.is_finished]

    @property
    def is_complete(self) -> bool:
        """Return whether the message is final. One that ends without a reason may yet be given an error."""
        message = self.message
        has_ended = message.time.completed and message.finish
        # A subtask's message is completed just before its call.
        return bool(message.error or (has_ended and not (message.finish == "tool-calls" and self.open_calls)))

    def update(self, message: Message) -> None:
        self.message = message
        for call in self.calls:
            self._advance(call)
        # In the order of the parts, which numbers the receipt's events alike in every reading.
        for call in (part for part in message.parts if part.type == "tool"):
            if not call.state.is_finished:
                break
            self._record(call)
        self._join()

    def finish(self) -> None:
        """Add what is final only now: the rest of the receipt, and the tokens."""
        run, message = self._run, self.message
        for call in self.calls:
            if call.state.is_finished:
                self._record(call)
        self._join()
        run.now = message.completed_at or max(run.last_at, message.created_at)
        run.abandon_calls()
        for part in message.parts:
            if part.type == "step-finish" and part.tokens:
                fresh, output, read, written = part.tokens.disjoint()
                run.usage(
                    request=label(part.id),
                    model=label(message.model),
                    input_tokens=fresh,
                    output_tokens=output,
                    cache_read_tokens=read,
                    cache_write_tokens=written,
                    # OpenCode writes 0 for a subscription or an unknown model. Only at its own service is that a price.
                    cost_usd=part.cost if part.cost or message.provider == RUNTIME else None,
                    provider=label(message.provider),
                )

    def _advance(self, call: Part) -> None:
        run, id, span = self._run, call.id[:128], call.state.time
        run.now, run.last = span.start / 1000 or self.message.created_at, self._latest.get(call.id, self._root)
        if call.id not in self._latest:
            run.tool_started(
                call=id,
                tool=label(call.tool) or "tool",
                input=calls.essential_input(call),
                timeout_s=calls.timeout_s(call),
                reply=self.message.id[:128],
            )
            if question := calls.QUESTION_TOOLS.get(call.tool):
                run.wait(wait=f"{id}:asks", call=id, blocker="you", blocker_type="human", reason=question)
        if (child := calls.child_of(call)) and call.id not in self._delegated:
            self._delegated.add(call.id)
            run.wait(wait=f"{id}:task", call=id, blocker=child, blocker_type="agent")
        if call.state.is_finished and id in run.calls:
            run.now = span.end / 1000 or run.now
            run.tool_finished(
                call=id, ok=calls.succeeded(call), output=calls.output_of(call), reads=calls.only_reads(call)
            )
        self._latest[call.id] = run.last

    def _record(self, call: Part) -> None:
        if call.id not in self._recorded:
            self._recorded.add(call.id)
            self._run.last = self._latest[call.id]
            calls.record(call, self._run.receipt)

    def _join(self) -> None:
        """Let the run's next step follow the branch that ends last."""
        ends = [(event.observed_at, id, event) for id, event in self._latest.items() if event]
        if ends:
            self._run.last_at, _, self._run.last = max(ends, key=lambda end: end[:2])
