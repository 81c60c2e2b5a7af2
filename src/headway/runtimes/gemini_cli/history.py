"""Pick out of a session file what really happened, once each.

The file mirrors the model's history, and is no log of events. A message is written again whenever it changes. When the
history is compressed or repaired, what remains of it is written again as new messages, with new ids and times. Messages
that are later removed or rewound did happen, so they stay.
"""

from collections.abc import Callable
from contextlib import suppress
from math import inf

import msgspec

from headway.model.events import Instant
from headway.model.parsing import instant
from headway.runtimes.api import BatchBuilder
from headway.runtimes.gemini_cli import RUNTIME, phrases
from headway.runtimes.gemini_cli.conversation import Conversation
from headway.runtimes.gemini_cli.records import Record, Unknown, responses_in, texts_of

# Copies are written in one go, far faster than a person or a model answers.
_COPIES_APART_S = 0.25


class _Listed(msgspec.Struct):
    id: str = ""
    content: msgspec.Raw = msgspec.Raw()


class History:
    """Passes the records of one agent's file on to its conversation."""

    def __init__(self, conversation: Conversation, batch: BatchBuilder) -> None:
        self.conversation = conversation
        self.opened_at: list[Instant] = []
        """When a process began the session or resumed it."""
        self.unknown_records = 0
        self._batch = batch
        self._at: Instant = 0.0
        self._seen: set[str] = set()
        self._prompts: set[int] = set()
        self._unanswered: str | None = None
        """The message that the model was sent last, until it replies."""
        self._is_reopening = self._may_be_summary = self._is_investigator = False
        self._held: tuple[Record, Instant] | None = None
        """A message that is either a prompt or a compression's summary, until the next record tells."""
        self._copied_at = self._copy_may_follow_at = -inf

    def handle(self, record: Record | Unknown, report: Callable[[str], None]) -> None:
        if isinstance(record, Unknown):
            self._skip(record.type)
        elif record.id:
            self._read_time(record.timestamp, report)
            if self._at and not self._is_investigator:
                self._message(record, record.id)
        elif record.update:
            self._update(record.update)
        elif record.patch:
            self._history_replaced(drops_unanswered=self._unanswered in record.patch.remove_ids)
        elif record.rewind_to:
            self._history_replaced(drops_unanswered=True)
        else:
            self._reopen()
            self._read_time(record.start_time)
            self._may_be_summary = False
            self.conversation.on_header(record)

    def _read_time(self, value: object, report: Callable[[str], None] = lambda _: None) -> None:
        try:
            self._at = instant(value)
        except ValueError as error:
            # Records are in order, so one without a time takes that of the one before it.
            if not self._at:
                report(f"`timestamp`: {error}")
            return
        self._batch.advance_to(self._at)
        if self._is_reopening and self._at not in self.opened_at:
            self.opened_at.append(self._at)
        self._is_reopening = False

    def _skip(self, kind: str) -> None:
        self.unknown_records += 1
        self._batch.skip(RUNTIME, kind)

    def _reopen(self) -> None:
        self._is_reopening, self._may_be_summary, self._unanswered = True, True, None

    def _update(self, update: Record) -> None:
        if update.session_id:
            # Resuming writes this, and so does compressing.
            self._reopen()
            self.conversation.on_reopened()
        if update.summary:
            self.conversation.set_title(update.summary)
        if update.last_updated and self._is_reopening:
            self._read_time(update.last_updated)
        if update.messages is None:
            self._release()
            return
        ids = set()
        for text in update.messages:
            with suppress(ValueError):
                listed = msgspec.json.decode(text, type=_Listed)
                ids.add(listed.id)
                if listed.id not in self._seen:
                    self._seen.add(listed.id)
                    self._note_context(texts_of(msgspec.json.decode(listed.content)))
        self._history_replaced(drops_unanswered=self._unanswered not in ids)

    def _history_replaced(self, *, drops_unanswered: bool) -> None:
        self._held, self._copied_at, self._may_be_summary = None, -inf, False
        if self._unanswered and drops_unanswered:
            self._unanswered = None
            self.conversation.on_request_dropped()

    def _note_context(self, texts: list[str]) -> None:
        if texts == [phrases.COMPRESSED]:
            self.conversation.on_compressed()
        elif texts and texts[0].startswith(phrases.SESSION_CONTEXT):
            self.conversation.folder = self.conversation.folder or phrases.workspace_in(texts[0])

    def _message(self, message: Record, id: str) -> None:
        at, is_new = self._at, id not in self._seen
        self._seen.add(id)
        may_be_copy, self._copy_may_follow_at = at <= self._copy_may_follow_at + _COPIES_APART_S, -inf
        is_copy = self._copied_at <= at <= self._copied_at + _COPIES_APART_S
        if message.type == "gemini" and _is_from_model(message):
            self._release()
            if is_new:
                self._copied_at, self._unanswered, self._may_be_summary = -inf, None, False
            self.conversation.on_reply(message, at, is_new=is_new)
            if message.tool_calls:
                self._copy_may_follow_at = self.conversation.last_at
        elif not is_new:
            return
        elif message.type == "gemini":
            self._note_context(texts_of(message.content))
            if is_copy or self._held:
                self._note_copy(at)
        elif message.type == "user":
            texts = texts_of(message.content)
            if is_copy or (may_be_copy and texts and hash(texts[0]) in self._prompts):
                self._note_copy(at)
            else:
                self._user_message(message, texts, at)
        elif message.type in ("info", "warning", "error"):
            self._release()
            self._copy_may_follow_at = at
            self.conversation.on_notice("".join(texts_of(message.content)), at)
        else:
            self._skip(message.type)

    def _note_copy(self, at: Instant) -> None:
        self._copied_at, self._held, self._unanswered = at, None, None

    def _user_message(self, message: Record, texts: list[str], at: Instant) -> None:
        self._release()
        first = texts[0] if texts else ""
        if responses := responses_in(message.content):
            self._unanswered, self._copy_may_follow_at = message.id, at
            self.conversation.on_results(responses, at)
        elif first.startswith(phrases.SESSION_CONTEXT):
            self._note_context(texts)
            self._copy_may_follow_at = at
            if len(texts) > 1:
                self._note_copy(at)
            elif len(self._seen) == 1:
                # Versions that record no call before its end write this message inside a `$set`.
                self.conversation.records_open_calls = True
        elif first.startswith(phrases.INVESTIGATOR_TASK) and not self.conversation.subagent:
            self._is_investigator = not self.conversation.turns
        elif not first.startswith(phrases.OTHER_CONTEXT):
            self._held = message, at
            if not self._may_be_summary:
                self._release()

    def _release(self) -> None:
        if self._held:
            (message, at), self._held, self._may_be_summary = self._held, None, False
            self._unanswered = message.id
            self._prompts.update(map(hash, texts_of(message.content)[:1]))
            self.conversation.on_request(message, at)


def _is_from_model(message: Record) -> bool:
    """Gemini CLI's own messages in the model's name, and its copies, are lists of parts and nothing else."""
    return bool(message.tokens or message.tool_calls or message.model) or isinstance(message.content, str)
