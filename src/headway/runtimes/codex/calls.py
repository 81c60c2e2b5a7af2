"""Interpret Codex's tool calls. Their output has no error flag, so success is read from the text around it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from headway.detection.commands import only_reads_files
from headway.detection.test_output import count_failing_tests
from headway.model.events import DEFAULT_WINDOW_S
from headway.runtimes.builder import Call
from headway.runtimes.codex import scripts
from headway.runtimes.codex.records import Payload
from headway.runtimes.codex.scripts import CommandResult
from headway.runtimes.tail import dig, seconds

SHELL_TOOLS = frozenset({"exec_command", "write_stdin", "shell", "shell_command", "local_shell", "exec"})
QUESTION_TOOLS = {"request_user_input": "a question"}

# A model words these anew on each try, and none of them changes what the command does.
_INCIDENTAL = frozenset({"justification", "prefix_rule", "yield_time_ms", "max_output_tokens", "timeout_ms"})
_DEFAULT_RETURN_S = 10.0
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Exit code|Original token count|Total output lines|Process|Script)\b.*\n)+(?:Output:\n?)?"
)
_COMMAND_ECHO = re.compile(r"Command: .*?\n(?=Chunk ID: |Wall time: )", re.DOTALL)
_GOAL_SPEND = re.compile(r"""(?i:tokens_?used|time_?used_?seconds|remaining_?tokens|updated_?at)["']?: ?\d+""")
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,12})$", re.MULTILINE)
_SESSION = re.compile(r" running with \w+ ID (\w+)")
_REFUSAL = re.compile(
    r"\w+ (?:verification )?failed\b|failed to parse function arguments|unsupported (?:custom tool )?call"
    r"|(?:exec command |patch )?rejected\b|aborted\b|execution error"
)


class Result(NamedTuple):
    ok: bool | None
    text: str
    failing_tests: int | None
    polling: bool
    exit_code: int | None
    session: str | None
    """The id under which the command is still running."""
    commands: Sequence[CommandResult] = ()
    """The results that a script printed."""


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


def command_of(arguments: dict[str, Any]) -> object:
    return arguments.get("cmd") or arguments.get("command")


def only_reads(call: Call) -> bool:
    """Return whether the call does nothing but show files."""
    if call.tool in scripts.TOOLS:
        inner = scripts.calls_in(call.text)
        return bool(inner) and all(only_reads_files(each.arguments.get("cmd")) for each in inner)
    command = command_of(call.arguments) if call.tool in SHELL_TOOLS else None
    return only_reads_files(command[-1] if isinstance(command, list) and len(command) == 3 else command)


def returns_within_s(arguments: dict[str, Any], script: str = "") -> float:
    """Return how long a call can take once its command runs, whether or not the command finishes."""
    if script:
        return scripts.yields_within_s(script)
    timeout, yield_time = (seconds(arguments.get(name), below=1e12) for name in ("timeout_ms", "yield_time_ms"))
    return timeout or yield_time or _DEFAULT_RETURN_S


def timeout_s(arguments: dict[str, Any], script: str = "") -> float | None:
    """Return the call's limit if it is long. A short one misleads: it omits time spent at an approval prompt."""
    return limit if (limit := returns_within_s(arguments, script)) > DEFAULT_WINDOW_S else None


def sleep_s(tool: str, arguments: dict[str, Any]) -> float | None:
    """Return by when a planned sleep is over."""
    planned = seconds(arguments.get("duration_ms"), below=1e12) if tool == "sleep" else None
    return planned and planned + _DEFAULT_RETURN_S


def asks_to_escalate(call: Call) -> bool:
    if call.tool in scripts.TOOLS:
        return scripts.asks_to_escalate(call.text)
    return call.arguments.get("sandbox_permissions") in ("require_escalated", "with_additional_permissions")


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
    """Read an output by the header that it begins with. A call's event takes its id from this, so see `refined`."""
    text, header = text_of(output), ""
    # A patch that went through the shell tool has two headers.
    while found := _HEADER.match(text):
        header, text = header + found[0], text[found.end() :]
        if _EXIT_CODE.search(header) or " running with " in header:
            break
    code = int(stated[1]) if (stated := _EXIT_CODE.search(header)) else None
    running = " running with " in header
    body = object_in(text) if code is None and not running else {}
    if isinstance(wrapped := dig(body, "metadata", "exit_code"), int):
        code, text = wrapped, text_of(body.get("output"))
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
    session = found[1] if running and (found := _SESSION.search(header)) else None
    return Result(ok, text, count_failing_tests(text) if tool in SHELL_TOOLS else None, polling, code, session)


def refined(
    result: Result, tool: str, arguments: dict[str, Any], script: str = "", ended: Sequence[CommandResult] = ()
) -> Result:
    """Look inside a result that wraps others: a script's, or one that some versions begin with the command itself.

    `ended` are the commands that were reported while a script ran. The last command decides, as it does among calls.
    """
    is_script = tool in scripts.TOOLS or "cell_id" in arguments
    if {call.tool for call in scripts.calls_in(script)} | {tool} <= {"get_goal", *scripts.TOOLS}:
        result = _without_goal_spend(result)
    if not is_script:
        echo = _COMMAND_ECHO.match(result.text) if tool in SHELL_TOOLS and result.exit_code is None else None
        return result_of(tool, arguments, result.text[echo.end() :], None) if echo and not result.session else result
    text, printed = scripts.unwrap(result.text)
    last = printed[-1] if printed else ended[-1] if ended else None
    ok = result.ok
    if last and ok:
        ok = None if last.session else last.exit_code == 0
    # Polling a session that has ended makes the script fail.
    is_alive = bool(last.session) if last else result.ok is not False
    polling = result.polling or (is_alive and scripts.ends_with_a_poll(scripts.calls_in(script)))
    counts = [count_failing_tests(each) for each in (text, *(command.output for command in (*ended, *printed)))]
    failing = max((count for count in counts if count is not None), default=None)
    return Result(ok, text, failing, polling, None, None, printed)


def _without_goal_spend(result: Result) -> Result:
    """Remove a goal's own counts of tokens and time, which move with every turn whether or not it does anything."""
    text = _GOAL_SPEND.sub("", result.text)
    return result if text == result.text else result._replace(text=text)


def text_of(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if isinstance(content, dict) and isinstance(text := content.get("text", content.get("content")), str):
        return text
    return "" if content is None else str(content)
