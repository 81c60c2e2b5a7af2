"""The parts of a transcript's rows that Headway reads. The format is Claude Code's own, and changes without notice."""

import re
from enum import Enum, auto
from typing import Any

from msgspec import Struct, field, json

from headway.model.events import RECOVERY_MARK, Count, Name

CONVERSATION_TYPES = frozenset({"user", "assistant", "system", "attachment", "queue-operation", "api-request"})
BOOKKEEPING_TYPES = frozenset(
    {
        "agent-color",
        "agent-name",
        "agent-setting",
        "ai-title",
        "api-request-blob",
        "api-request-route",
        "api-request-shape",
        "atis-latch",
        "bridge-session",
        "call-started",
        "cost-state",
        "custom-title",
        "declined-call",
        "file-history-delta",
        "file-history-snapshot",
        "last-prompt",
        "mode",
        "permission-mode",
        "pr-link",
        "progress",
        "summary",
        "tag",
        "tools-used",
        "worktree-state",
    }
)
SYNTHETIC_MODEL = "<synthetic>"
CUT_OFF_REASONS = ("max_tokens", "model_context_window_exceeded")


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = None


class TokenCounts(Struct, gc=False):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: CacheWrites | None = None
    speed: Any = None
    iterations: "list[TokenCounts] | None" = None
    # These are an iteration's.
    type: Any = None
    model: Any = None


class Block(Struct, gc=False):
    type: str = ""
    text: str | None = None
    id: Name | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: Name | None = None
    content: Any = None
    is_error: bool | None = None


class Message(Struct, gc=False):
    id: Name | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    stop_reason: str | None = None
    usage: TokenCounts | None = None


class ResultDetails(Struct, rename="camel", gc=False):
    """The structured part of a tool's result. Any tool may use these keys for anything."""

    status: Any = None
    success: Any = None
    interrupted: Any = None
    agent_id: Any = None
    name: Any = None
    task: Any = None
    background_task_id: Any = None
    task_id: Any = None
    timeout_ms: Any = None
    persistent: Any = None
    hidden_run_failure: Any = None
    return_code_interpretation: Any = None
    is_splitpane: Any = field(default=None, name="is_splitpane")


class Attachment(Struct, gc=False):
    type: Any = None
    prompt: Any = None


class Row(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: Any = None
    uuid: Name | None = None
    parent_uuid: Any = None
    timestamp: Any = None
    session_id: Name | None = None
    agent_id: Name | None = None
    is_sidechain: bool | None = None
    cwd: str | None = None
    git_branch: str | None = None
    version: Any = None
    entrypoint: Any = None
    message: Message | str | None = None

    prompt_id: Name | None = None
    turn_prompt_id: Name | None = None
    turn_origin: Any = None
    origin: Any = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    tool_use_result: ResultDetails | list[Any] | str | float | bool | None = None
    tool_denial_kind: Any = None

    request_id: Name | None = None
    request_session_id: Any = None
    forked_from: Any = None
    is_api_error_message: bool | None = None
    error: Any = None

    content: Any = None
    attachment: Attachment | None = None

    custom_title: Any = None
    ai_title: Any = None
    summary: Any = None
    leaf_uuid: Any = None

    first_reply: str | None = field(default=None, name="headway.firstReply")
    """Set by the reader on a prompt that it moved here: the id of the reply, which also names its run."""

    @property
    def blocks(self) -> list[Block]:
        content = self.message.content if isinstance(self.message, Message) else self.message
        return [Block("text", content)] if isinstance(content, str) else content or []

    @property
    def text(self) -> str:
        """The text that was typed or sent, without the reminders that the program and the editor put before it."""
        texts = [block.text.strip() for block in self.blocks if block.text]
        return next((text for text in texts if not _REMINDER.fullmatch(text)), texts[0] if texts else "")

    @property
    def is_copy(self) -> bool:
        """Whether a fork copied this row from the conversation that it came from."""
        if self.forked_from or (self.request_session_id and self.request_session_id != self.session_id):
            return True
        return bool(self.turn_prompt_id and self.prompt_id and self.turn_prompt_id != self.prompt_id)


decode_row = json.Decoder(Row).decode


class Speaker(Enum):
    """Who wrote a `user` row that holds no tool result."""

    PERSON = auto()
    COMMAND = auto()
    COMMAND_OUTPUT = auto()
    INTERRUPT = auto()
    TASK_NOTICE = auto()
    TEAMMATE = auto()
    HARNESS = auto()


_REMINDER = re.compile(r"<(system-reminder|ide_\w+)>.*</\1>", re.DOTALL)
_PREFIXES = (
    (("<command-name>", "<command-message>", "<bash-input>", "<user-memory-input>"), Speaker.COMMAND),
    (("<local-command-std",), Speaker.COMMAND_OUTPUT),
    (("[Request interrupted by user",), Speaker.INTERRUPT),
    (("<task-notification>", "<agent-notification>", "<bash-notification>", RECOVERY_MARK), Speaker.TASK_NOTICE),
    (("<teammate-message", "Another Claude session sent a message"), Speaker.TEAMMATE),
    (("<bash-std", "<local-command-caveat>", "Stop hook feedback", "<user-prompt-submit-hook>"), Speaker.HARNESS),
)
_NOTICE = re.compile(r"<(?:task|agent|shell)-id>([^<]+)</[\w-]+>(?:.{0,2000}?<status>(\w+)</status>)?", re.DOTALL)
_MONITOR_END = re.compile(r"<event>\[Monitor (?:expired|stopped)")
_SENDER = re.compile(r'<teammate-message teammate_id="([^"]+)"')


def speaker_of(row: Row, text: str) -> Speaker:
    for prefixes, speaker in _PREFIXES:
        if text.startswith(prefixes):
            return speaker
    if row.turn_origin == "task_notification":
        return Speaker.TASK_NOTICE
    # A scheduled prompt is marked as the harness's own, but it is a new piece of work.
    if row.turn_origin == "scheduled":
        return Speaker.PERSON
    # The hook knows these as prompts of the system, and both must put them in the same run.
    if isinstance(row.origin, dict) and row.origin.get("kind") in ("peer", "channel") and not row.agent_id:
        return Speaker.TEAMMATE
    return Speaker.HARNESS if row.is_meta or row.is_compact_summary or _REMINDER.fullmatch(text) else Speaker.PERSON


def notices_in(text: object) -> list[tuple[str, str]]:
    """Return the background tasks that a text reports on, each with its status."""
    return _NOTICE.findall(text) if isinstance(text, str) and "-notification>" in text[:200] else []


def is_monitor_event(text: object) -> bool:
    """Return whether a notice brings a line of a monitor's output, and not the news of its end."""
    return "<event>" in str(text) and not _MONITOR_END.search(str(text))


def senders_in(text: str) -> list[str]:
    return _SENDER.findall(text)
