"""The parts of a rollout's records that Headway reads. The format is Codex's own, and changes without notice."""

import re
from typing import Any, Literal

from msgspec import Raw, Struct, json

from headway.model.events import Count, Instant, Name
from headway.runtimes.tail import dig

READ_TYPES = frozenset({"session_meta", "turn_context", "event_msg", "response_item", "token_usage_record"})
BOOKKEEPING_TYPES = frozenset({"world_state", "inter_agent_communication", "inter_agent_communication_metadata"})
CALL_ITEMS = frozenset({"function_call", "custom_tool_call", "local_shell_call", "tool_search_call"})
OUTPUT_ITEMS = frozenset({"function_call_output", "custom_tool_call_output", "tool_search_output"})
HOSTED_CALL_ITEMS = frozenset({"web_search_call", "image_generation_call"})
MESSAGE_ITEMS = frozenset({"message", "reasoning", "agent_message"})
BOOKKEEPING_ITEMS = frozenset(
    {"additional_tools", "ghost_snapshot", "compaction", "compaction_summary", "context_compaction"}
)

ProgramMessage = Literal["new_goal", "goal", "hook", "notice"]

_REQUEST_HEADING = "## My request for Codex:"
_PROGRAM_MESSAGES: tuple[tuple[tuple[str, ...], ProgramMessage], ...] = (
    (('<codex_internal_context source="user_goal"',), "new_goal"),
    (('<codex_internal_context source="goal"', "<goal_context", "Continue working toward the active thread"), "goal"),
    (("<hook_prompt",), "hook"),
    (("<subagent_notification",), "notice"),
)
_FIRST_TO_RECORD_ERRORS = (0, 177)
_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class Tokens(Struct, gc=False):
    """`input_tokens` includes both cache counts."""

    input_tokens: Count | None = None
    cached_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    output_tokens: Count | None = None

    def disjoint(self) -> tuple[int, int, int, int]:
        """Return the counts of uncached input, output, cache reads and cache writes."""
        read, written = self.cached_input_tokens or 0, self.cache_write_input_tokens or 0
        return max((self.input_tokens or 0) - read - written, 0), self.output_tokens or 0, read, written


class TokenInfo(Struct, gc=False):
    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None


class Payload(Struct, gc=False):
    """The fields of every type of record. Two types may use one key for different things."""

    type: str = ""
    id: Any = None
    session_id: Any = None
    parent_thread_id: Any = None
    forked_from_id: Any = None
    source: Any = None
    cli_version: Any = None
    agent_nickname: Any = None
    agent_role: Any = None
    git: Any = None
    model_provider: Any = None

    cwd: Any = None
    model: Any = None
    approval_policy: Any = None
    approvals_reviewer: Any = None

    turn_id: Name | None = None
    turn_attribution: Any = None
    last_agent_message: Any = None
    error: Any = None
    codex_error_info: Any = None
    reason: Any = None

    message: Any = None
    thread_id: Any = None
    thread_name: Any = None

    role: Any = None
    name: Any = None
    call_id: Name | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    item: Any = None
    status: Any = None
    exit_code: Any = None
    success: Any = None
    result: Any = None
    command: Any = None
    process_id: Any = None
    aggregated_output: Any = None
    changes: Any = None
    content: Any = None
    new_thread_id: Any = None
    agent_thread_id: Any = None
    kind: Any = None

    response_id: Name | None = None
    usage: Tokens | None = None
    info: TokenInfo | None = None


class _Line(Struct, gc=False):
    type: str = ""
    timestamp: Any = None
    payload: Raw = Raw(b"{}")


class Record(Struct, gc=False):
    type: str
    timestamp: Any
    payload: Payload


class Turn(Struct, frozen=True, gc=False):
    began_at: Instant
    is_first: bool
    is_attributed: bool
    """Its start says what caused it, as only recent versions do."""


_decode_line, _decode_payload = json.Decoder(_Line).decode, json.Decoder(Payload).decode


def decode_record(text: bytes) -> Record:
    line = _decode_line(text)
    return Record(line.type, line.timestamp, _decode_payload(line.payload) if line.type in READ_TYPES else Payload())


def request_in(prompt: object) -> str:
    """Return the person's own words. An editor puts the open files and the selection before them."""
    return prompt.rpartition(_REQUEST_HEADING)[2] if isinstance(prompt, str) else ""


def program_message(text: str) -> ProgramMessage | None:
    """Return which of Codex's own messages to the model this is. They have the same role as a person's."""
    return next((kind for prefixes, kind in _PROGRAM_MESSAGES if text.lstrip().startswith(prefixes)), None)


def parent_thread(meta: Payload) -> str | None:
    parent = meta.parent_thread_id or dig(meta.source, "subagent", "thread_spawn", "parent_thread_id")
    return parent if isinstance(parent, str) and dig(meta.source, "subagent") else None


def operation_of(meta: Payload) -> str:
    """Return the root thread, or the nearest thread to it that the record names."""
    if parent := parent_thread(meta):
        return meta.session_id if isinstance(meta.session_id, str) and meta.session_id not in ("", meta.id) else parent
    return str(meta.id)


def is_internal(meta: Payload) -> bool:
    """Return whether Codex runs the thread for itself: to judge an approval, to compact, or to tidy its memory."""
    kind = dig(meta.source, "subagent")
    return bool(kind) and not is_review(meta) and dig(kind, "thread_spawn") is None


def is_review(meta: Payload) -> bool:
    """Return whether the thread does the work of `/review` or `codex review`."""
    return bool(dig(meta.source, "subagent") == "review")


def version_of(meta: Payload) -> tuple[int, ...]:
    """Return the major and minor version of the Codex that began the thread."""
    return tuple(map(int, re.findall(r"\d{1,9}", str(meta.cli_version))[:2]))


def records_errors(meta: Payload) -> bool:
    """Return whether this version of Codex writes down that a turn failed."""
    return version_of(meta) >= _FIRST_TO_RECORD_ERRORS


def is_copied_turn(meta: Payload, turn: str) -> bool:
    """Return whether a fork copied the turn from its original. Ids begin with the time that they were made."""
    ordered = _TIME_ORDERED_ID.fullmatch(turn) and _TIME_ORDERED_ID.fullmatch(str(meta.id))
    return bool(meta.forked_from_id and ordered and turn[:13] < meta.id[:13])
