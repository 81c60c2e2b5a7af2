"""Interpret OpenClaw's tool calls. Its own `isError` is false for a command that failed, so the details decide."""

from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from headway.detection.test_output import count_failing_tests
from headway.model.parsing import label
from headway.runtimes.openclaw.entries import Block, Message
from headway.runtimes.tail import dig, seconds

SHELL_TOOLS = frozenset({"exec", "bash", "process"})

_FAILED = ("error", "failed", "timeout", "forbidden", "denied", "approval-unavailable")
_UNDECIDED = ("running", "approval-pending")
_INCIDENTAL = frozenset({"yieldMs", "timeout", "timeoutSeconds", "description", "title"})


class Result(NamedTuple):
    ok: bool | None
    text: str
    failing_tests: int | None
    details: dict[str, Any]

    @property
    def status(self) -> object:
        return self.details.get("status")


def tool_and_arguments(block: Block) -> tuple[str, dict[str, Any]]:
    """Return what a block calls. `tool_call` is only a wrapper around another tool."""
    tool, arguments = label(block.name) or "tool", block.arguments
    if tool == "tool_call" and (wrapped := label(dig(arguments, "id"))):
        tool, arguments = wrapped.rpartition(":")[2] or tool, arguments.get("args")
    return tool, arguments if isinstance(arguments, dict) else {}


def essential_input(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that decide what a call does."""
    return {name: value for name, value in arguments.items() if tool not in SHELL_TOOLS or name not in _INCIDENTAL}


def timeout_s(tool: str, arguments: dict[str, Any]) -> float | None:
    if tool == "process":
        return seconds(arguments.get("timeout"), below=1e9)
    in_seconds = arguments.get("timeout") if tool in SHELL_TOOLS else None
    stated = seconds(arguments.get("timeoutSeconds") or in_seconds, per_second=1, below=1e9)
    return stated or seconds(arguments.get("timeoutMs"), below=1e9)


def awaited_session(tool: str, arguments: dict[str, Any]) -> str | None:
    """Return the session whose reply a call blocks on."""
    if tool != "sessions_send" or arguments.get("timeoutSeconds") == 0:
        return None
    agent = label(arguments.get("agentId"))
    return label(arguments.get("sessionKey") or arguments.get("label")) or (agent and f"agent:{agent}:main")


def result_of(tool: str, message: Message) -> Result:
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
    if (ok and status in _UNDECIDED) or (not ok and tool == "read" and "ENOENT" in text[:200]):
        # Agents look for their optional memory files at every start. A missing one is no failure.
        ok = None
    return Result(ok, text, count_failing_tests(text) if tool in SHELL_TOOLS else None, details)


def _as_word(data: object) -> str:
    """Hash binary data into letters, which normalising an output leaves alone, unlike ids and numbers."""
    digest = xxh3_64_hexdigest(str(data).encode(errors="replace"))
    return digest.translate(str.maketrans("0123456789", "ghijklmnop"))
