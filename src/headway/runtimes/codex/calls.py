"""Interpret Codex's tool calls. Their output has no error flag, so success is read from the text around it."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from headway.detection.test_output import count_failing_tests
from headway.model.events import DEFAULT_WINDOW_S
from headway.runtimes.codex.records import Payload
from headway.runtimes.tail import dig, seconds

SHELL_TOOLS = frozenset({"exec_command", "write_stdin", "shell", "shell_command", "local_shell", "exec"})
QUESTION_TOOLS = {"request_user_input": "a question"}

# A model words these anew on each try, and none of them changes what the command does.
_INCIDENTAL = frozenset({"justification", "prefix_rule", "yield_time_ms", "max_output_tokens", "timeout_ms"})
_DEFAULT_RETURN_S = 10.0
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Exit code|Original token count|Total output lines|Process|Script)\b.*\n)+(?:Output:\n?)?"
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,12})$", re.MULTILINE)
_REFUSAL = re.compile(
    r"\w+ (?:verification )?failed\b|failed to parse function arguments|unsupported (?:custom tool )?call"
    r"|(?:exec command |patch )?rejected\b|aborted\b|execution error"
)


class Result(NamedTuple):
    ok: bool | None
    text: str
    failing_tests: int | None
    polling: bool


def object_in(value: object) -> dict[str, Any]:
    """Return the JSON object in a value, or an empty one. Arguments and some results come as a string of JSON."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value)
    return value if isinstance(value, dict) else {}


def essential_input(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that decide what a call does."""
    if tool not in SHELL_TOOLS:
        return arguments
    return {name: value for name, value in arguments.items() if name not in _INCIDENTAL}


def returns_within_s(arguments: dict[str, Any]) -> float:
    """Return how long a call can take once its command runs, whether or not the command finishes."""
    timeout, yield_time = (seconds(arguments.get(name), below=1e12) for name in ("timeout_ms", "yield_time_ms"))
    return timeout or yield_time or _DEFAULT_RETURN_S


def timeout_s(arguments: dict[str, Any]) -> float | None:
    """Return the call's limit if it is long. A short one misleads: it omits time spent at an approval prompt."""
    return limit if (limit := returns_within_s(arguments)) > DEFAULT_WINDOW_S else None


def asks_to_escalate(arguments: dict[str, Any]) -> bool:
    return arguments.get("sandbox_permissions") in ("require_escalated", "with_additional_permissions")


def agents_named(arguments: dict[str, Any]) -> list[str]:
    named: object = next(filter(None, map(arguments.get, ("targets", "ids", "target", "id"))), [])
    return [name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str)]


def waits_for_agents(tool: str, arguments: dict[str, Any]) -> bool:
    return tool == "wait_agent" or (tool == "wait" and "ids" in arguments)


def reported_success(report: Payload | dict[str, Any]) -> bool | None:
    """Return whether a call succeeded, according to the event or item that accompanies it."""
    if isinstance(report, Payload):
        report = {name: getattr(report, name) for name in ("exit_code", "status", "success", "result")}
    result = report.get("result")
    if isinstance(code := report.get("exit_code"), int):
        return code == 0
    failed = dig(result, "Err") or dig(result, "isError") or dig(result, "Ok", "isError")
    if failed or report.get("success") is False or report.get("status") in ("failed", "declined"):
        return False
    return True if report.get("status") == "completed" else None


def result_of(tool: str, arguments: dict[str, Any], output: object, reported: bool | None) -> Result:
    text, header = _text(output), ""
    # A patch that went through the shell tool has two headers.
    while found := _HEADER.match(text):
        header, text = header + found[0], text[found.end() :]
        if _EXIT_CODE.search(header) or " running with " in header:
            break
    code = int(stated[1]) if (stated := _EXIT_CODE.search(header)) else None
    running = " running with " in header
    body = object_in(text) if code is None and not running else {}
    if isinstance(wrapped := dig(body, "metadata", "exit_code"), int):
        code, text = wrapped, _text(body.get("output"))
    ok: bool | None
    if code is not None:
        ok = code == 0
    elif running:
        ok = None
    elif reported is not None:
        ok = reported
    else:
        ok = not ("Script failed" in header or ("Output:" not in header and _REFUSAL.match(text)))
    only_polls = tool in ("write_stdin", "wait") and not arguments.get("chars")
    polling = (running and only_polls) or (waits_for_agents(tool, arguments) and body.get("timed_out") is True)
    return Result(ok, text, count_failing_tests(text) if tool in SHELL_TOOLS else None, polling)


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict) and isinstance(text := content.get("text", content.get("content")), str):
        return text
    return "" if content is None else str(content)
