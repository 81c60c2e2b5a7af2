"""Turn what one agent said and did into events. The main agent's session is the operation.

Each prompt is a run, and so is all the work of a subagent. Nothing records the end of a turn: it is a reply that no
call follows. As the call may yet be written, a claim is a note, and no step depends on whether it was made.
"""

from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Ending, RunBuilder
from headway.runtimes.gemini_cli import AGENT, RUNTIME, phrases
from headway.runtimes.gemini_cli.calls import CallRecorder
from headway.runtimes.gemini_cli.records import Record, texts_of
from headway.runtimes.gemini_cli.replies import may_have_call
from headway.runtimes.gemini_cli.turn import Turn
from headway.runtimes.titles import ConversationTitles

SOURCE = f"{RUNTIME}/session"
# A message that comes sooner than this after a reply was not typed in answer to it.
_AUTOMATIC_WITHIN_S = 5.0
_LATE_CALLS_S = 1.0


class Reply(Struct):
    """A reply with no call so far."""

    at: ev.Instant
    text: str
    may_have_call: bool
    """Its words or its tokens suggest that a call came with it."""
    is_claimed: bool = False


class Conversation:
    def __init__(self, operation: str, batch: BatchBuilder, folder: str | None, *, subagent: str | None) -> None:
        self.operation, self.folder, self.subagent = operation, folder, subagent
        self.turns: list[Turn] = []
        self.reply: Reply | None = None
        self.records_open_calls = False
        """This version writes a call when the model makes it, and not only once it has ended."""
        self.recorder = CallRecorder()
        self._batch, self._titles = batch, ConversationTitles(batch)
        self._project_hash: str | None = None
        self._sent: str | None = None
        """The text of the request that the model has not answered, or None if that was the results of calls."""
        self._request = ""
        self._is_blocked = False

    @property
    def turn(self) -> Turn | None:
        return self.turns[-1] if self.turns else None

    @property
    def last_at(self) -> ev.Instant:
        return self.turn.run.last_at if self.turn else 0.0

    @property
    def is_working(self) -> bool:
        """Return whether the model or a tool is known to owe an answer."""
        return bool(self.turn and self.turn.run.in_turn and not self.reply)

    def on_header(self, header: Record) -> None:
        self._project_hash = header.project_hash
        self.folder = self.folder or next(iter(header.directories or ()), None)
        self.set_title(header.summary)

    def set_title(self, summary: str | None) -> None:
        # A subagent's summary is its result.
        if not self.subagent:
            self._titles.set_title(summary)

    def on_reopened(self) -> None:
        if self.reply and self.reply.may_have_call and not self.records_open_calls:
            # Its process may have been killed during the call.
            self.reply = None

    def on_compressed(self) -> None:
        if self.turn and self.is_working:
            self.turn.run.mark(ev.Compacted)

    def on_request(self, message: Record, at: ev.Instant) -> None:
        """Apply a text that the model was sent in the user's name."""
        text, turn = "".join(texts_of(message.content)), self.turn
        typed = "".join(texts_of(message.display_content))
        continues = turn is not None and self._continues(turn, message, text, at)
        reply, self._sent, self._request, self._is_blocked = self.reply, text, text, False
        self.claim()
        self.reply = None
        if turn and continues:
            if reply:
                turn.run.replied(text=reply.text, answers=turn.run.id, at=reply.at)
            if reply or not turn.run.in_turn:
                turn.resume(at)
            else:
                turn.run.heartbeat(at=at)
            return
        if turn:
            turn.close(at, stopped_at=reply.at if reply else at)
        self._begin(str(message.id), at, typed or next(iter(texts_of(message.content)), ""), text)

    def _continues(self, turn: Turn, message: Record, text: str, at: ev.Instant) -> bool:
        """Return whether Gemini CLI or a hook sent the text, to make the model go on."""
        if self.subagent or self._is_blocked or text.startswith(phrases.CONTINUATIONS):
            return True
        if not self.reply:
            return False
        # What a hook says is shown as the request that it follows up.
        shown = message.display_content
        if shown and "".join(texts_of(shown)) in (turn.prompt, "") and not text.startswith(turn.request[:20]):
            return True
        return text in (phrases.PLEASE_CONTINUE, self._request) and at < self.reply.at + _AUTOMATIC_WITHIN_S

    def _begin(self, id: str, at: ev.Instant, prompt: str, request: str) -> Turn:
        run = RunBuilder(self._batch, source=SOURCE, operation=self.operation, run=self.subagent or id)
        run.now = at
        run.start(agent="subagent" if self.subagent else AGENT, folder=self.folder)
        run.receipt.begin()
        run.receipt.has_history = bool(self.turns or self.subagent or not request)
        self._titles.add_prompt((self.operation, run.id), prompt)
        self.turns.append(turn := Turn(run, self.recorder, self._batch, prompt, request))
        return turn

    def on_reply(self, message: Record, at: ev.Instant, *, is_new: bool) -> None:
        """Apply a message of the model, or a later state of one."""
        id, turn = str(message.id), self.turn or self._begin(str(message.id), at, "", "")
        if is_new:
            turn.replies[id] = False
        elif id not in turn.replies:
            return
        is_latest = id == next(reversed(turn.replies))
        text, tokens = "".join(texts_of(message.content)), message.tokens
        was_interrupted = bool(message.tool_calls) and all(c.status == "cancelled" for c in message.tool_calls or ())
        if is_new:
            # The calls of an interrupted turn may come after its end, in a message of their own.
            if not turn.run.in_turn and (text or not was_interrupted):
                turn.resume(at)
            self._on_new_reply(turn, message, text, at)
        if tokens and not turn.replies[id]:
            turn.count(id, label(message.model), tokens, at)
        if message.tool_calls:
            self._find_folder(turn.run, [call.args for call in message.tool_calls])
            self.reply = None if is_latest else self.reply
            if (are_open := turn.on_calls(id, message.tool_calls, at)) is not None:
                self.records_open_calls = are_open
            # They may even come just after a prompt that was queued.
            is_own = message.tokens or text or at > turn.run.began_at + _LATE_CALLS_S
            if was_interrupted and is_latest and is_own and not self.subagent:
                self._end(ev.Cancelled, "interrupted", turn.run.last_at)

    def _on_new_reply(self, turn: Turn, message: Record, text: str, at: ev.Instant) -> None:
        turn.on_reply(at)
        turn.run.receipt.reply(text=text)
        # An empty text is a reply that has only calls. A reply with nothing at all is an empty list.
        is_final = not self.subagent and (text.strip() or isinstance(message.content, list))
        output_tokens = message.tokens.output if message.tokens else None
        self.reply = Reply(at, text, may_have_call(text, output_tokens)) if is_final else None

    def on_results(self, responses: list[dict[str, Any]], at: ev.Instant) -> None:
        self._sent = None
        if self.turn:
            self.reply = None
            self.turn.on_responses(responses, at)

    def on_notice(self, text: str, at: ev.Instant) -> None:
        self._is_blocked |= text.startswith(phrases.HOOK_BLOCKED) and self.reply is not None
        if not (ending := phrases.ending_of(text)):
            return
        # After a whole reply, only a call that is not written yet can be interrupted.
        if not self.reply or (ending[1] == "interrupted" and not self.records_open_calls):
            self._end(*ending, at)

    def on_request_dropped(self) -> None:
        """Apply the removal of a request that got no reply. For a prompt, a refusal and Ctrl-C look the same."""
        if self._sent is None:
            self._end(ev.Cancelled, "interrupted", self.last_at)
        elif self._sent.startswith(phrases.LOOP_WARNING):
            self._end(ev.Failed, "loop_detected", self.last_at)

    def claim(self) -> None:
        """Take the latest reply as the end of the turn. A call that turns up later withdraws the claim."""
        if self.turn and self.reply and not self.reply.is_claimed:
            self.reply.is_claimed = True
            self.turn.claim(self.reply.at)

    def _end(self, kind: Ending, reason: str, at: ev.Instant) -> None:
        if self.turn and self.turn.run.in_turn:
            self.reply = None
            self.turn.end(kind, reason, at)

    def _find_folder(self, run: RunBuilder, arguments: list[Any]) -> None:
        """Early versions name the project only by its path's hash, so look for that among the paths of calls."""
        if self.folder or not self._project_hash:
            return
        values = (value for each in arguments if isinstance(each, dict) for value in each.values())
        for path in (PurePosixPath(v) for v in values if isinstance(v, str) and v.startswith("/") and len(v) < 1000):
            for folder in map(str, (path, *path.parents)):
                if sha256(folder.encode(errors="replace")).hexdigest() == self._project_hash:
                    self.folder = folder
                    run.receipt.move(folder=folder, is_start=True)
                    return
