"""Interpret OpenClaw's tool calls. Its own `isError` is false for a command that failed, so the details decide."""

from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from headway.detection.commands import patch_paths
from headway.detection.test_output import count_failing_tests
from headway.model.parsing import label
from headway.runtimes.builder import Call
from headway.runtimes.openclaw.entries import Block, Message
from headway.runtimes.receipts import ReceiptBuilder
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


def record(receipt: ReceiptBuilder, call: Call, result: Result) -> None:
    """Tell the run's receipt what a call did."""
    tool, arguments, details = call.tool, call.arguments, result.details
    code = details.get("exitCode") if type(details.get("exitCode")) is int else None
    session, is_running = label(details.get("sessionId") or arguments.get("sessionId")), result.status in _UNDECIDED
    if tool == "process":
        if session and arguments.get("action") in ("poll", "log"):
            whole, ended = arguments["action"] == "log", result.status in ("completed", "failed")
            receipt.command_output(
                name=session, output=result.text, is_whole=whole, ended=ended, ok=result.ok, exit_code=code
            )
    elif tool in SHELL_TOOLS:
        # A command that was refused, or could not be started, has no exit code.
        if result.ok is not False or code is not None or result.status in (None, "failed", "timeout"):
            receipt.command(
                command=arguments.get("command"),
                folder=arguments.get("workdir") or details.get("cwd"),
                output="" if is_running else result.text,
                ok=result.ok,
                exit_code=code,
                running_as=[session or call.id] if is_running else (),
            )
    elif not result.ok:
        return
    elif tool in ("write", "edit"):
        receipt.edit(paths=[arguments.get("path") or arguments.get("file_path")])
    elif tool == "apply_patch":
        receipt.edit(paths=patch_paths(str(arguments.get("input"))))
    elif tool == "sessions_spawn":
        receipt.delegate()
    else:
        receipt.other_tool(tool=tool)


def _as_word(data: object) -> str:
    """Hash binary data into letters, which normalising an output leaves alone, unlike ids and numbers."""
    digest = xxh3_64_hexdigest(str(data).encode(errors="replace"))
    return digest.translate(str.maketrans("0123456789", "ghijklmnop"))
