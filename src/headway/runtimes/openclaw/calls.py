"""What OpenClaw's tools mean. Its own `isError` is false for a command that failed, so the details decide."""

from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from headway.detection.test_output import count_failing_tests
from headway.model.parsing import label
from headway.runtimes.native.fields import dig
from headway.runtimes.openclaw.entries import Block, Message

SHELL_TOOLS = frozenset({"exec", "bash", "process"})
SEND_TIMEOUT_S = 30.0

_WRAPPER = "tool_call"
_FAILED = ("error", "failed", "timeout", "forbidden", "denied", "approval-unavailable")
_UNDECIDED = ("running", "approval-pending")
_INCIDENTAL = frozenset({"yieldMs", "timeout", "timeoutSeconds", "description", "title"})


class Call(NamedTuple):
    id: str
    tool: str
    arguments: dict[str, Any]

    @property
    def essence(self) -> dict[str, Any]:
        """The arguments that decide what it does."""
        if self.tool not in SHELL_TOOLS:
            return self.arguments
        return {name: value for name, value in self.arguments.items() if name not in _INCIDENTAL}

    @property
    def timeout_s(self) -> float | None:
        arguments = self.arguments
        if self.tool == "process":
            return _span(arguments.get("timeout"), 1000)
        in_seconds = arguments.get("timeout") if self.tool in SHELL_TOOLS else None
        return _span(arguments.get("timeoutSeconds") or in_seconds) or _span(arguments.get("timeoutMs"), 1000)

    @property
    def awaited_session(self) -> str | None:
        """The session whose reply it blocks on."""
        if self.tool != "sessions_send" or self.arguments.get("timeoutSeconds") == 0:
            return None
        agent = label(self.arguments.get("agentId"))
        return label(self.arguments.get("sessionKey") or self.arguments.get("label")) or (
            agent and f"agent:{agent}:main"
        )


class Result(NamedTuple):
    ok: bool | None
    text: str
    failing_tests: int | None
    details: dict[str, Any]

    @property
    def status(self) -> object:
        return self.details.get("status")


def _span(value: object, per_second: int = 1) -> float | None:
    return value / per_second if isinstance(value, int | float) and 0 < value < 1e9 else None


def call_of(block: Block, id: str) -> Call:
    tool, arguments = label(block.name) or "tool", block.arguments
    if tool == _WRAPPER and (wrapped := label(dig(arguments, "id"))):
        tool, arguments = wrapped.rpartition(":")[2] or tool, arguments.get("args")
    return Call(id, tool, arguments if isinstance(arguments, dict) else {})


def result_of(call: Call, message: Message) -> Result:
    details, failed = message.details, message.is_error is True
    parts = [(block.text, block.data) for block in message.blocks]
    if isinstance(inner := dig(details, "result"), dict) and "tool" in details:
        details, failed = inner.get("details"), failed or inner.get("isError") is True
        if isinstance(inner.get("content"), list):
            parts = [(dig(block, "text"), dig(block, "data")) for block in inner["content"]]
    details = details if isinstance(details, dict) else {}
    # Two screenshots differ only in their data.
    text = "\n".join(str(text) if data is None else _as_word(data) for text, data in parts if text or data)
    status, code = details.get("status"), details.get("exitCode")
    ok: bool | None = not (failed or status in _FAILED or details.get("ok") is False or code not in (None, 0))
    if (ok and status in _UNDECIDED) or (not ok and call.tool == "read" and "ENOENT" in text[:200]):
        # Agents look for their optional memory files at every start. That one is absent is an answer.
        ok = None
    return Result(ok, text, count_failing_tests(text) if call.tool in SHELL_TOOLS else None, details)


def _as_word(data: object) -> str:
    """In letters that no mask for ids or numbers removes."""
    digest = xxh3_64_hexdigest(str(data).encode(errors="replace"))
    return digest.translate(str.maketrans("0123456789", "ghijklmnop"))
