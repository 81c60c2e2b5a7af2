"""Interpret Copilot CLI's tool calls. A command that fails is still a `success`: its exit code is stated apart."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from headway.detection.commands import only_reads_files
from headway.detection.test_output import count_failing_tests
from headway.model.events import DEFAULT_WINDOW_S
from headway.runtimes.builder import Call
from headway.runtimes.copilot_cli.records import Record
from headway.runtimes.tail import dig, seconds

SHELL_TOOLS = frozenset({"bash", "powershell", "local_shell"})
SHELL_READERS = frozenset({"read_bash", "read_powershell", "write_bash", "write_powershell"})
SHELL_STOPPERS = frozenset({"stop_bash", "stop_powershell"})
QUESTION_TOOLS = {"ask_user": "a question", "exit_plan_mode": "approval of its plan"}
# These only label the agent's work. As calls, their ever new words would pass for progress.
LABEL_TOOLS = frozenset({"report_intent", "task_complete"})

# A model chooses these anew on each try, and none of them changes what the command does.
_INCIDENTAL = frozenset({"description", "initial_wait", "sessionId", "shellId", "timeout"})
_RETURN_SLACK_S = 10.0
_STATUS_LINE = re.compile(r"(?:^|\n)<((?:command |exited with |shellId: )[^\n]*)>\s*\Z")
_EXIT_CODE = re.compile(r"with exit code (-?\d{1,10})$")
_SHELL_ID = re.compile(r"\b(?:shellId|sessionId|id): (\S+)")
_RUNNING = re.compile(r"still running|started in|moved to background|running in the background")


class Result(NamedTuple):
    ok: bool | None
    text: str
    """A command's output is without the status line, whose shell id differs on each try."""
    failing_tests: int | None = None
    polling: bool = False
    exit_code: int | None = None
    shell: str | None = None
    is_running: bool = False


def arguments_in(value: object) -> object:
    """Return a call's input. Some versions pass on the model's string of JSON, and a patch is plain text."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def essential_input(tool: str, input: object) -> object:
    """Return the part of the input that decides what a call does."""
    if tool in SHELL_TOOLS and isinstance(input, dict):
        return {name: value for name, value in input.items() if name not in _INCIDENTAL}
    return input


def timeout_s(tool: str, input: object) -> float | None:
    """Return by when a call returns, if that is long. A short limit misleads: hooks and prompts add to it."""
    if tool not in SHELL_TOOLS and tool not in SHELL_READERS and tool != "read_agent":
        return None
    waits = (seconds(dig(input, name), per_second=1, below=1e9) for name in ("initial_wait", "delay", "timeout"))
    limit = max(filter(None, waits), default=0) + _RETURN_SLACK_S
    return limit if limit > DEFAULT_WINDOW_S else None


def shell_named(arguments: dict[str, Any]) -> str | None:
    name = arguments.get("shellId", arguments.get("sessionId"))
    return None if name is None else str(name)


def only_reads(call: Call) -> bool:
    """Return whether the call does nothing but show files."""
    if call.tool in SHELL_TOOLS:
        return only_reads_files(call.arguments.get("command"))
    return call.tool in ("view", "grep", "rg", "glob") or call.arguments.get("command") == "view"


def result_of(call: Call, record: Record) -> Result:
    ok = record.data.get("success") is not False
    texts = dig(record.data, "result", "content"), dig(record.data, "error", "message"), record.data.get("error")
    text = next((each for each in texts if isinstance(each, str)), "")
    if call.tool in SHELL_TOOLS or call.tool in SHELL_READERS:
        return _shell_result(call, text, ok, dig(record.data, "shellExecution", "exitCode"))
    return Result(ok, text, polling=call.tool == "read_agent" and text.startswith("Agent is still running"))


def _shell_result(call: Call, text: str, succeeded: bool, stated_code: object) -> Result:
    status = ""
    if found := _STATUS_LINE.search(text, max(len(text) - 1000, 0)):
        text, status = text[: found.start()], found[1]
    code = int(ended[1]) if (ended := _EXIT_CODE.search(status)) else stated_code if type(stated_code) is int else None
    shell = named[1] if (named := _SHELL_ID.search(status)) else shell_named(call.arguments)
    # Older versions give no status line for a command that is read while it runs.
    seems_running = bool(_RUNNING.search(status)) or (call.tool in SHELL_READERS and not status)
    is_running = succeeded and code is None and seems_running
    ok: bool | None = None
    if code is not None:
        # A search that finds nothing has neither succeeded nor failed.
        ok = None if code == 1 and not text.strip() and only_reads(call) else code == 0
    elif not succeeded or "exited with error" in status:
        ok = False
    polling = is_running and call.tool in SHELL_READERS and not call.arguments.get("input")
    return Result(
        ok, text if succeeded else text or status, count_failing_tests(text), polling, code, shell, is_running
    )
