"""Interpret Gemini CLI's tool calls, and tell a run's receipt what they did."""

import re
from typing import Any, NamedTuple

import msgspec

from headway.detection.commands import only_reads_files
from headway.runtimes.builder import Call
from headway.runtimes.gemini_cli.records import responses_in, texts_of
from headway.runtimes.receipts import ReceiptBuilder

SHELL = "run_shell_command"
EDIT_TOOLS = frozenset({"replace", "write_file"})
QUESTION_TOOLS = {"ask_user": "a question", "exit_plan_mode": "approval of its plan"}
QUICK_TOOLS = EDIT_TOOLS | {"read_file", "list_directory", "write_todos", "update_topic"}
"""These return at once, unless they wait for approval."""
OPEN_STATUSES = frozenset({"validating", "scheduled", "awaiting_approval", "executing"})
STATUSES = OPEN_STATUSES | {"success", "error", "cancelled"}

_READ_TOOLS = frozenset({"read_file", "read_many_files", "grep_search", "search_file_content"})
_READ_ONLY_AGENTS = frozenset({"codebase_investigator", "cli_help"})
# A model words these anew on each try, and none of them changes what the call does.
_INCIDENTAL = {SHELL: "description", "replace": "instruction"}
_WRAPPER = re.compile(r"<untrusted_context[^>\n]{0,100}>\n(.*)\n</untrusted_context>", re.DOTALL)
_OUTPUT_START = re.compile(r"(?:Output too large\..*\n)?(?s:Command: .*?\nDirectory: [^\n]*\n)?Output: ")
_OUTPUT_END = re.compile(
    r"(?:\nError: \(none\))?(?:\nExit Code: (?P<code>-?\d{1,12}|\(none\)))?(?:\nSignal: (?P<signal>.*))?"
    r"(?:\nBackground PIDs: .*)?(?:\nProcess Group PGID: .*)?\Z"
)
_STOPPED = ("Command was automatically cancelled", "Command was cancelled by user")
_IN_BACKGROUND = re.compile(r"Command (?:moved to|is running in) background\W+PID: (\d+)")
_LISTED = re.compile(
    r"^- \[PID (\d+)\] (\w+): `(?s:.*?)`(?: \(Exit Code: (-?\d{1,12})\))?(?: \(Signal.*)?$", re.MULTILINE
)
_EDITED_CODE = " Here is the updated code:"
_AGENT_RESULT = re.compile(r"Subagent '([^'\n]{1,100})' (?:finished\.\nTermination Reason: ([A-Z_]{1,64})|failed)")


class Result(NamedTuple):
    ok: bool | None
    text: str
    exit_code: int | None = None
    pid: str | None = None
    """The process, if a command went on in the background."""


def essential_input(tool: str, arguments: Any) -> Any:
    """Return the arguments that decide what a call does."""
    if tool in _INCIDENTAL and isinstance(arguments, dict):
        return {name: value for name, value in arguments.items() if name != _INCIDENTAL[tool]}
    return arguments


def only_reads(call: Call) -> bool:
    return call.tool in _READ_TOOLS or (call.tool == SHELL and only_reads_files(call.arguments.get("command")))


def result_of(tool: str, status: str, content: object) -> Result:
    """Read a call's result. A shell command has the status `success` whatever its exit code."""
    response = next((each.get("response") for each in responses_in(content)), None)
    body = response.get("error") or response.get("output", response) if isinstance(response, dict) else response
    if body is None:
        body = "\n".join(texts_of(content))
    text = body if isinstance(body, str) else msgspec.json.encode(body).decode()
    if wrapped := _WRAPPER.match(text):
        text = wrapped[1]
    if status in ("error", "cancelled") or (isinstance(response, dict) and response.get("error")):
        return Result(False, text)
    if tool == SHELL:
        return _command_result(text)
    # The code that an edit shows again may be all about errors.
    return Result(status == "success" or None, text.partition(_EDITED_CODE)[0] if tool in EDIT_TOOLS else text)


def _command_result(text: str) -> Result:
    if background := _IN_BACKGROUND.match(text):
        return Result(None, text, pid=background[1])
    if not (start := _OUTPUT_START.match(text)) or not (end := _OUTPUT_END.search(text, max(len(text) - 1000, 0))):
        # Without its frame it was cut off, or summarised by a model.
        return Result(False if text.startswith(_STOPPED) else None, text)
    output = text[start.end() : end.start()]
    output = "" if output == "(empty)" else output
    if end["signal"] not in (None, "0", "(none)") or end["code"] == "(none)":
        return Result(False, output)
    code = int(end["code"] or 0)
    return Result(code == 0, output, code)


def agent_of(call: Call, result: Result | None = None) -> str | None:
    """Return the subagent that a call gives work to. Early versions have a tool for each, which only a result shows."""
    if call.tool in ("invoke_agent", "delegate_to_agent"):
        name = call.arguments.get("agent_name")
        return name if isinstance(name, str) and re.fullmatch(r"[\w.-]{1,100}", name) else "subagent"
    return call.tool if result and (found := _AGENT_RESULT.match(result.text)) and found[1] == call.tool else None


def agent_failure(result: Result) -> str | None:
    """Return why a subagent did not finish its task."""
    if found := _AGENT_RESULT.match(result.text):
        return None if found[2] == "GOAL" else (found[2] or "error").lower()
    return "error" if result.ok is False else None


class CallRecorder:
    """Belongs to one conversation: a background command outlasts a run."""

    def __init__(self) -> None:
        self.running: set[str] = set()
        """The background commands that are not known to have ended."""
        self._exit_codes: dict[str, int | None] = {}

    def is_poll(self, call: Call, result: Result) -> bool:
        if call.tool == "list_background_processes":
            states = {pid: state for pid, state, _ in _LISTED.findall(result.text)}
            return "RUNNING" in states.values() and all(states.get(pid) == "RUNNING" for pid in self.running)
        is_running = str(call.arguments.get("pid")) in self.running
        return call.tool == "read_background_output" and bool(result.ok) and is_running

    def on_result(self, receipt: ReceiptBuilder, call: Call, result: Result) -> None:
        arguments = call.arguments
        if call.tool == SHELL:
            self.running.update(names := [result.pid] if result.pid else [])
            receipt.command(
                command=arguments.get("command"),
                output="" if result.pid else result.text,
                ok=result.ok,
                exit_code=result.exit_code,
                folder=arguments.get("dir_path") or arguments.get("directory"),
                running_as=names,
            )
        elif agent := agent_of(call, result):
            # One that was refused did nothing, but one that was interrupted may have.
            has_run = result.ok or _AGENT_RESULT.match(result.text) or "cancelled" in result.text[:200].lower()
            if has_run and agent not in _READ_ONLY_AGENTS:
                receipt.delegate()
        elif not result.ok:
            return
        elif call.tool in EDIT_TOOLS:
            # Plans and notes are kept beside the session.
            if "/.gemini/tmp/" not in str(path := arguments.get("file_path")):
                receipt.edit(paths=[path])
        elif call.tool == "list_background_processes":
            for pid, state, code in _LISTED.findall(result.text):
                if state != "RUNNING" and pid in self.running:
                    self.running.remove(pid)
                    self._exit_codes[pid] = int(code) if code else None
                    self._on_output(receipt, pid, None)
        elif call.tool == "read_background_output":
            self._on_output(receipt, str(arguments.get("pid")), result.text.partition("\n")[2])
        else:
            receipt.other_tool(tool=call.tool)

    def _on_output(self, receipt: ReceiptBuilder, pid: str, output: str | None) -> None:
        code, ended = self._exit_codes.get(pid), pid in self._exit_codes
        ok = None if code is None else code == 0
        receipt.command_output(name=pid, output=output or "", is_whole=bool(output), ended=ended, ok=ok, exit_code=code)
