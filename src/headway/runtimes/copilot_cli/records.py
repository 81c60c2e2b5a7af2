"""The records of a session's log. Copilot CLI ships their schema as `schemas/session-events.schema.json`."""

from typing import Any

from msgspec import Struct, json

from headway.model.parsing import label

_BOOKKEEPING_TYPES = frozenset(
    {
        "assistant.reasoning",
        "human_response.recorded",
        "session.autopilot_objective_changed",
        "session.binary_asset",
        "session.compaction_start",
        "session.context_cleared",
        "session.handoff",
        "session.import_legacy",
        "session.info",
        "session.model_deselected",
        "session.permission_recovery",
        "session.permissions_changed",
        "session.plan_changed",
        "session.remote_steerable_changed",
        "session.request_body_compression_disabled",
        "session.session_limits_changed",
        "session.truncation",
        "session.usage_checkpoint",
        "session.warning",
        "session.workspace_file_changed",
        "subagent.configured",
        "subagent.deselected",
        "subagent.selected",
        "tool.user_requested",
        "tool_search.activated",
    }
)
_BOOKKEEPING_PREFIXES = (
    "assistant.fusion_",
    "external_tool.",
    "mcp.",
    "model.",
    "permission.",
    "session.auto_",
    "session.canvas.",
    "session.fusion_",
    "session.mode_",
    "session.schedule_",
    "skill.",
)
_PROGRAM_SOURCES = ("autopilot", "skill-", "system")
_HEADLESS = "running in non-interactive mode"


class Record(Struct, rename="camel", gc=False):
    type: str = ""
    id: Any = None
    timestamp: Any = None
    agent_id: Any = None
    ephemeral: Any = None
    data: dict[str, Any] = {}

    @property
    def subagent(self) -> str | None:
        """The subagent whose record this is. Older versions name only the call that started it."""
        return label(self.agent_id) or label(self.data.get("parentToolCallId"))

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it says nothing of a run's state, unless it is one of the types that are read."""
        return self.type in _BOOKKEEPING_TYPES or self.type.startswith(_BOOKKEEPING_PREFIXES) or self.ephemeral is True

    @property
    def is_followed_by_more(self) -> bool:
        """Whether this message is not the last of its reply. Older versions tell that only by a model's `phase`."""
        index, count = self.data.get("chunkIndex"), self.data.get("chunkCount")
        return index < count - 1 if type(index) is int and type(count) is int else self.text("phase") == "commentary"

    def name(self, key: str) -> str | None:
        return label(self.data.get(key))

    def text(self, key: str) -> str:
        return value if isinstance(value := self.data.get(key), str) else ""

    def code(self, key: str) -> str | None:
        """Return a field if it holds one of the program's own codes. Free text could quote a prompt or a path."""
        value = self.text(key)
        return value if value.isidentifier() and value.isascii() and value.islower() and len(value) <= 40 else None


decode_record = json.Decoder(Record).decode


def is_from_program(message: Record) -> bool:
    """Return whether Copilot CLI wrote a `user.message` itself, to make the model go on."""
    return message.data.get("isAutopilotContinuation") is True or message.text("source").startswith(_PROGRAM_SOURCES)


def is_headless(system_message: Record) -> bool:
    """Return whether the session runs under `-p`. Only the opening of its system prompt tells."""
    return _HEADLESS in system_message.text("content")[:300]
