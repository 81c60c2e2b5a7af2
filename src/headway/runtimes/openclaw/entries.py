"""The parts of a transcript's entries that Headway reads. Both generations of storage hold the same entries."""

import re
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec import Struct, field, json

from headway.model.events import RECOVERY_MARK, Count, Name
from headway.model.parsing import label
from headway.runtimes.tail import dig

NEWEST_TRANSCRIPT = 4
BOOKKEEPING_TYPES = frozenset(
    {
        "branch_summary",
        "custom",
        "custom_message",
        "label",
        "leaf",
        "model_change",
        "reset",
        "session",
        "session_info",
        "thinking_level_change",
    }
)
# Replies that OpenClaw asks for when there is nothing to say.
SILENT_REPLIES = frozenset({"HEARTBEAT_OK", "ANNOUNCE_SKIP", "REPLY_SKIP", "NO_REPLY"})


class Usage(Struct, rename="camel", gc=False):
    input: Count | None = None
    output: Count | None = None
    cache_read: Count | None = None
    cache_write: Count | None = None
    cost: Any = None


class Block(Struct, gc=False):
    type: str = ""
    text: Any = None
    id: Any = None
    name: Any = None
    arguments: Any = None
    data: Any = None


class Message(Struct, rename="camel", gc=False):
    role: str = ""
    content: str | list[Block] | None = None
    timestamp: Any = None
    idempotency_key: Any = None
    provenance: Any = None
    internal: Any = field(default=None, name="__openclaw")

    provider: Any = None
    model: Any = None
    response_id: Any = None
    usage: Usage | None = None
    stop_reason: Any = None
    error_code: Any = None

    tool_call_id: Any = None
    is_error: Any = None
    details: Any = None

    @property
    def blocks(self) -> list[Block]:
        return [Block("text", self.content)] if isinstance(self.content, str) else self.content or []

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if isinstance(block.text, str))

    @property
    def tool_calls(self) -> list[Block]:
        return [block for block in self.blocks if block.type == "toolCall" and label(block.id)]

    @property
    def run_id(self) -> str | None:
        key = label(self.idempotency_key)
        return label(dig(self.internal, "runId")) or (key[:-5] if key and key.endswith(":user") else None)

    @property
    def is_from_model(self) -> bool:
        """Whether the model wrote it. The gateway also writes as the assistant: notices, and copies of deliveries."""
        return self.role == "assistant" and (self.provider != "openclaw" or self.stop_reason in ("error", "aborted"))


class Entry(Struct, rename="camel", gc=False):
    type: str = ""
    id: Name | None = None
    timestamp: Any = None
    message: Message | None = None

    version: Any = None
    cwd: Any = None
    parent_session: Any = None


decode_entry = json.Decoder(Entry).decode


class Trigger(Enum):
    """What caused a `user` message."""

    PERSON = auto()
    CRON = auto()
    HEARTBEAT = auto()
    PARENT = auto()
    PEER = auto()
    CHILD = auto()
    ALL_CHILDREN = auto()
    COMMAND_EXIT = auto()
    RESTART = auto()
    RECOVERY = auto()
    SYSTEM = auto()


class Prompt(NamedTuple):
    trigger: Trigger
    sender: str | None = None
    job_id: str | None = None
    job_name: str | None = None


_BY_SOURCE_TOOL = {
    "cron": Trigger.CRON,
    "heartbeat": Trigger.HEARTBEAT,
    "sessions_send": Trigger.PEER,
    "subagent_announce": Trigger.CHILD,
    "subagent_completion": Trigger.CHILD,
    "subagent_settle": Trigger.ALL_CHILDREN,
    "exec": Trigger.COMMAND_EXIT,
    "main_session_restart_recovery": Trigger.RESTART,
}
# The JSONL generation seldom records a provenance.
_BY_PREFIX = (
    (("[cron:",), Trigger.CRON),
    (("[OpenClaw heartbeat poll]", "Read HEARTBEAT.md"), Trigger.HEARTBEAT),
    (("[Subagent Context] You are running as a subagent",), Trigger.PARENT),
    (("[Inter-session message]",), Trigger.PEER),
    (("[OpenClaw exec completion]",), Trigger.COMMAND_EXIT),
    (("[System] Your previous turn was interrupted",), Trigger.RESTART),
    ((RECOVERY_MARK,), Trigger.RECOVERY),
    (("[System Message]", "[Subagent Context]", "Pre-compaction memory flush"), Trigger.SYSTEM),
)
# How each generation has begun a subagent's completion notice.
_COMPLETION = re.compile(
    r"(?:\[System Message\] (?:\[[^\]\n]*\] )?)?A (?:background|subagent) task (?:\"[^\n]*\" )?(?:just )?"
    r"(?:completed|failed|timed out|finished)|Continue the OpenClaw runtime event\."
    r"|(?:(?:<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>|OpenClaw runtime context|\[Inter-session message\]).*?)?"
    r"\[Internal task completion event\]",
    re.DOTALL,
)
_SUBAGENT_KEY = re.compile(r"(?:session_key: |sourceSession=|announce:v1:)(agent:[\w.-]+:subagent:[\w-]+)")
_TIME_STAMP = re.compile(r"\[\w{3} \d{4}-[^\]\n]{1,40}\] ")
# Blocks of a channel's metadata, and labels in brackets for the time, the sender or the job.
_PREAMBLE = re.compile(
    r"(?:\s*[^\n]{0,80}\(untrusted[^\n]{0,80}\n```json\n.*?\n```|\s*\[[^\]\n]{1,300}\](?=\s))+", re.DOTALL
)
_SUBAGENT_TASK = re.compile(r"^\[Subagent Task\]:?", re.MULTILINE)
_POSTAMBLE = re.compile(r"\n(?:Begin\. Execute |Current time: )")
_CRON_PREFIX = re.compile(r"\[cron:([^\s\]]+)(?: ([^\]\n]{1,200})\])?")


def request_in(message: Message) -> str:
    """Return the words of a prompt, without what the gateway puts around them."""
    text = message.text
    start = _SUBAGENT_TASK.search(text) or _PREAMBLE.match(text)
    return _POSTAMBLE.split(text[start.end() if start else 0 :], maxsplit=1)[0]


def prompt_of(message: Message) -> Prompt:
    text, provenance = message.text[:1000].lstrip(), message.provenance
    if stamp := _TIME_STAMP.match(text):
        text = text[stamp.end() :]
    by_machine = dig(provenance, "kind") in ("internal_system", "inter_session")
    stated = _BY_SOURCE_TOOL.get(str(dig(provenance, "sourceTool")))
    trigger = (
        stated
        or (Trigger.CHILD if _COMPLETION.match(text) else None)
        or next(
            (trigger for prefixes, trigger in _BY_PREFIX if text.startswith(prefixes)),
            Trigger.SYSTEM if by_machine else Trigger.PERSON,
        )
    )
    if trigger is not Trigger.CRON:
        named = _SUBAGENT_KEY.search(f"{message.run_id} {text}") if trigger is Trigger.CHILD else None
        return Prompt(trigger, label(dig(provenance, "sourceSessionKey") or (named and named[1])))
    job_id, name = prefix.groups() if (prefix := _CRON_PREFIX.match(text)) else (None, None)
    return Prompt(trigger, None, label(dig(provenance, "jobId") or job_id), name)
