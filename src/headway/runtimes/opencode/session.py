"""Turn one session's messages into runs. A root session is an operation, and each of its prompts is a run.

All the turns of a subagent's session are one run. A user message takes effect when a reply follows it: until then
its parts may be missing, it may be queued, or it may be a plug-in's note that asks for no reply.
"""

import os
import re
from collections.abc import Iterator

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import RunBuilder
from headway.runtimes.opencode import RUNTIME, calls
from headway.runtimes.opencode.records import Message, SessionInfo
from headway.runtimes.opencode.reply import Reply
from headway.runtimes.opencode.stores import Store
from headway.runtimes.stores.faults import mark_uncertain
from headway.runtimes.tail import dig
from headway.runtimes.titles import ConversationTitles

SOURCE = "opencode/session"
# A turn's next message follows at once. After a longer gap, the process that ran the turn has gone.
NEXT_MESSAGE_WITHIN_S = 10.0

_NOT_A_TITLE = re.compile(r"^(?:New|Child) session - \d{4}-\S+( \(fork #\d+\))?$| \(@[^()]+ subagent\)$")
_FAILING_FINISHES = {"length": "output_limit", "content-filter": "content_filter", "error": "error"}


class Session:
    def __init__(self, info: SessionInfo, parent: "Session | None", batch: BatchBuilder) -> None:
        self.info, self.parent, self._batch = info, parent, batch
        self.operation: str = parent.operation if parent else info.parent or info.id
        self.run: RunBuilder | None = None
        self.reply: Reply | None = None
        """The assistant message that is being written."""
        self.latest: Message | None = None
        """The last message that took effect."""
        self.has_unread = True
        """Some of its messages are not final, or have not taken effect."""
        self._done: set[str] = set()
        self._titles = ConversationTitles(batch)
        self._starts: list[tuple[ev.Instant, str]] = []
        self._has_history = info.parent is not None
        self._prompt: Message | None = None
        self._cause: Message | None = None
        """The user message that is being answered."""
        self._background: dict[str, None] = {}
        """The subagents that work in the background, and have not reported."""
        self._abandoned: dict[str, ev.Instant] = {}
        """The subagents whose process died, with the time at which this session went on without them."""
        self._is_unattended = False

    @property
    def in_turn(self) -> bool:
        return bool(self.run and self.run.in_turn)

    @property
    def is_unattended(self) -> bool:
        return self.parent.is_unattended if self.parent else self._is_unattended

    @property
    def active_at(self) -> ev.Instant:
        """When its open turn last wrote anything."""
        times = [self.latest.created_at, *(part.written_at for part in self.latest.parts)] if self.latest else []
        return max([self.run.last_at if self.run else 0.0, *times])

    def read(self, info: SessionInfo, store: Store) -> Iterator[None]:
        """Apply the messages that are new or not yet final, and yield after each."""
        self.info, self.has_unread = info, True
        if isinstance(info.title, str):
            self._titles.set_title(_NOT_A_TITLE.sub("", info.title))
        ids = store.message_ids(info.id)
        unanswered: list[Message] = []
        is_lost = False
        for id in (id for id in ids if id not in self._done):
            message = store.message(info.id, id)
            if message is None or message.role not in ("user", "assistant"):
                is_lost |= message is None
                self._done.add(id)
            elif message.time.created < info.time.created:
                # A fork copied it.
                self._has_history = True
                self._done.add(id)
            elif message.role == "user":
                unanswered.append(message)
                if info.is_headless and not (self.run or self._has_history):
                    # A scheduled job that never gets a reply must still be seen.
                    self._start_run(message)
            else:
                self._on_assistant(message, unanswered, follows_loss=is_lost)
                unanswered, is_lost = [], False
            yield
        if is_lost and self.run:
            self._mark_damaged(self.run)
        self.has_unread = bool(unanswered or self.reply)
        self._apply_undo(ids)

    def close(self, reason: str, at: ev.Instant = 0.0) -> None:
        """Note an ending that none of the session's messages records."""
        if run := self.run:
            run.close(at=max(at, run.last_at), note=True, after=run.last, reason=reason)

    @property
    def abandoned_at(self) -> ev.Instant | None:
        """When this subagent's parent went on without it, if it has done nothing since."""
        at = self.parent and self.parent._abandoned.get(self.info.id)
        return at if at and self.run and self.run.last_at <= at else None

    def _apply_undo(self, ids: list[str]) -> None:
        """Close a run that a person undid. Its messages are deleted with the next prompt, so that cannot close it."""
        undone = dig(self.info.revert, "messageID")
        if self.latest and undone in ids and self.latest.id in ids[ids.index(undone) :]:
            self.close(ev.NEXT_PROMPT)

    def _on_assistant(self, message: Message, unanswered: list[Message], *, follows_loss: bool) -> None:
        self._done.update(each.id for each in unanswered)
        if unanswered and unanswered[-1].purpose == "command":
            self._done.add(message.id)
            return
        if not (self.reply and self.reply.message.id == message.id):
            self._begin_reply(message, unanswered, follows_loss=follows_loss)
        if not (self.reply and self.run):
            self._done.add(message.id)
            return
        self.latest = message
        self.reply.update(message)
        self._batch.advance_to(self.active_at)
        if self.reply.is_complete:
            self._end_reply(self.reply, self.run)

    def _begin_reply(self, message: Message, unanswered: list[Message], *, follows_loss: bool) -> None:
        prompts = [each for each in unanswered if each.purpose == "prompt"]
        first = (prompts or unanswered or [message])[0]
        goes_on = self._was_live_at(first.created_at) or (follows_loss and self.in_turn and not prompts)
        if self.reply and self.run:
            if not self.reply.message.time.completed:
                self._abandoned |= {c: first.created_at for c in map(calls.child_of, self.reply.open_calls) if c}
            self._end_reply(self.reply, self.run)
        if (run := self.run) and run.in_turn and not goes_on:
            self._stop_waiting(run, first.created_at, is_replaced=bool(prompts))
        is_compaction = message.summary is True
        if (prompts and not self.in_turn and not self.info.parent) or not (self.run or is_compaction):
            self._start_run(prompts[-1] if prompts else message)
        elif self.run and not self.in_turn and not is_compaction:
            self.run.resume(at=first.created_at)
        self._cause = unanswered[-1] if unanswered else self._cause
        if not (run := self.run):
            return
        for each in prompts:
            self._prompt = each
            # `opencode run` puts an argument with spaces in quotes.
            text = each.text[1:-1] if each.text[:1] == each.text[-1:] == '"' else each.text
            task = next((part.description for part in each.parts if part.type == "subtask"), None)
            self._titles.add_prompt((self.operation, run.id), text or task)
        for child in [child for child in self._background if any(child in each.added_text for each in unanswered)]:
            del self._background[child]
        if follows_loss or any(each.is_damaged for each in unanswered):
            self._mark_damaged(run)
        self.reply = Reply(message, run)

    def _was_live_at(self, at: ev.Instant) -> bool:
        """Return whether the turn was still going on then. A prompt that is typed during a turn steers it."""
        latest = self.latest
        if not (latest and self.run and self.run.in_turn) or self.run.waits:
            return False
        ended_at = latest.created_at if latest.role == "user" else latest.completed_at
        return at <= ended_at + NEXT_MESSAGE_WITHIN_S

    def _stop_waiting(self, run: RunBuilder, at: ev.Instant, *, is_replaced: bool) -> None:
        """End a turn that has no ending of its own: it waited for subagents in the background, or its process died."""
        if not run.waits:
            run.close(at=at, reason="process_ended")
        elif is_replaced and not self.info.parent:
            run.end_waits(at=at)
            run.claim_done(at=at)
        else:
            run.end_waits(at=at)

    def _start_run(self, first: Message) -> None:
        # A queued prompt begins when the turn before it ends.
        info, at = self.info, max(first.created_at, self.run.last_at if self.run else 0.0)
        if self.run:
            self.run.close(at=at, reason=ev.NEXT_PROMPT)
        # A person may continue the session, and nothing shows who sent a later prompt.
        self._is_unattended = info.is_headless and not self._has_history
        id = info.id if info.parent else first.id[:128]
        run = self.run = RunBuilder(self._batch, source=SOURCE, operation=self.operation, run=id)
        run.now = at
        run.start(
            agent=(label(first.agent) or "subagent") if info.parent else RUNTIME,
            parent=self.parent._run_at(at) if self.parent else None,
            unattended=self._is_unattended,
            folder=info.directory if isinstance(info.directory, str) and os.path.isabs(info.directory) else None,
            version=info.version,
        )
        run.receipt.begin()
        run.receipt.has_history, self._has_history = self._has_history, True
        self._titles.add_prompt((self.operation, id), None)
        self._starts.append((at, id))
        self.latest, self._background = first, {}

    def _run_at(self, at: ev.Instant) -> str | None:
        return next((id for began_at, id in reversed(self._starts) if began_at <= at), None)

    def _end_reply(self, reply: Reply, run: RunBuilder) -> None:
        message, self.reply = reply.message, None
        self._done.add(message.id)
        reply.finish()
        if message.is_damaged:
            self._mark_damaged(run)
        for call in reply.calls:
            if (child := calls.child_of(call)) and dig(call.state.metadata, "background"):
                self._background[child] = None
        if run.in_turn and reply.is_complete:
            self._end_turn_if_over(reply, run)

    def _end_turn_if_over(self, reply: Reply, run: RunBuilder) -> None:
        message, cause = reply.message, self._cause
        has_structured_output = any(call.tool == "StructuredOutput" and calls.succeeded(call) for call in reply.calls)
        if dig(message.error, "name") == "MessageAbortedError":
            run.cancel(reason="interrupted")
        elif message.error:
            run.fail(reason=_error_name(message.error))
        elif message.summary is True:
            run.mark(ev.Compacted)
            if cause and cause.purpose == "manual_compaction":
                run.cancel(reason="interrupted")
        elif any(map(calls.was_refused, reply.calls)):
            # `opencode run` refuses for itself, and leaves the work undone.
            run.end(ev.Failed if self._is_unattended else ev.Cancelled, reason="permission_denied")
        elif any(call.tool == calls.TASK and call.state.error == "Cancelled" for call in reply.calls):
            run.cancel(reason="interrupted")
        elif has_structured_output:
            self._stop(message, run)
        elif message.finish in ("tool-calls", "unknown") or any(map(calls.needs_a_reply, reply.calls)):
            return
        elif reason := _FAILING_FINISHES.get(str(message.finish)):
            run.fail(reason=reason)
        elif cause and dig(cause.format, "type") == "json_schema":
            run.fail(reason="StructuredOutputError")
        else:
            self._stop(message, run)

    def _stop(self, message: Message, run: RunBuilder) -> None:
        run.receipt.reply(text=message.text)
        if self._cause and self._cause.purpose == "continuation":
            run.replied(text=message.text, answers=[self._prompt and self._prompt.id, self._cause.added_text])
        for child in self._background:
            run.wait(blocker=child, blocker_type="agent")
        if not self._background:
            run.claim_done()

    def _mark_damaged(self, run: RunBuilder) -> None:
        run.receipt.unknown()
        mark_uncertain(run, "a message of its session", run.last_at)


def _error_name(error: object) -> str:
    """Return the error's class and HTTP status. Its message could quote a prompt or a path."""
    name, status = dig(error, "name"), dig(error, "data", "statusCode")
    name = name if isinstance(name, str) and name.isidentifier() and len(name) <= 64 else "error"
    return f"{name} {status}" if isinstance(status, int) and 100 <= status < 600 else name
