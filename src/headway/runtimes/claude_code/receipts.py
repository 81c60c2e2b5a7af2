"""Tell a run's receipt what Claude Code's tool calls did."""

import re

from headway.runtimes.builder import Call
from headway.runtimes.claude_code import calls
from headway.runtimes.claude_code.hook import receipts as tools
from headway.runtimes.claude_code.rows import ResultDetails
from headway.runtimes.receipts import ReceiptBuilder

RERUNS_KEPT = 1000

_RERUN_NAME = re.compile(r"\[rerun: (\w+)\]\s*$")
_IN_BACKGROUND = re.compile(r"Command [^\n]{0,80}background[^\n]{0,20}ID: (\w+)")
_OUTPUT_FILE = re.compile(r"/tasks/(\w+)\.output\b")
_TASK_STATUS = re.compile(r"<status>(\w+)</status>(?:\s*<exit_code>(-?\d{1,9})<)?")
_TASK_OUTPUT = re.compile(r"</?(?:output|stdout|stderr)>")
_LINE_NUMBER = re.compile(r"^ *\d+[→\t]", re.MULTILINE)
_NOTICE_EXIT_CODE = re.compile(r"exit code (\d{1,9})\)?</summary>")


class CallRecorder:
    """Belongs to one agent: a command's name for a rerun, and a background task's id, outlast a run."""

    def __init__(self) -> None:
        self._commands: dict[str, object] = {}
        self._exit_codes: dict[str, int | None] = {}
        """Of the background tasks that have ended."""

    def on_result(self, receipt: ReceiptBuilder, call: Call, result: calls.Result, details: ResultDetails) -> None:
        tool, arguments = call.tool, call.arguments
        if tool in calls.SHELL_TOOLS:
            self._on_command(receipt, arguments, result, details)
        elif tool in calls.POLL_TOOLS:
            if status := _TASK_STATUS.search(result.text, 0, 500):
                output = _TASK_OUTPUT.sub("", result.text[status.end() :].partition("\n")[2])
                name, code = calls.task_id(arguments), int(status[2]) if status[2] else None
                if status[1] in ("completed", "failed"):
                    self._exit_codes[name] = code
                self._on_output(receipt, name, output, is_whole=tool != "BashOutput")
        elif tools.delegates(tool, arguments):
            # One that was refused did nothing, but one that was interrupted may have.
            if result.ok is not False or call.child or "interrupted" in result.text[:200]:
                receipt.delegate()
        elif result.ok is False:
            return
        elif tool in tools.EDIT_TOOLS:
            receipt.edit(paths=[tools.edited_path(arguments)])
        elif tool in tools.OPAQUE_TOOLS:
            receipt.unknown()
        elif tool == "Read" and (task := _OUTPUT_FILE.search(str(arguments.get("file_path")))):
            self._on_output(receipt, task[1], _LINE_NUMBER.sub("", result.text), is_whole=True)
        else:
            receipt.other_tool(tool=tool)

    def on_notice(self, receipt: ReceiptBuilder, name: str, status: str, text: str) -> None:
        """Record that a background command has ended."""
        if status in ("completed", "failed"):
            code = _NOTICE_EXIT_CODE.search(text.partition(name)[2].partition("-notification>")[0])
            self._exit_codes[name] = int(code[1]) if code else None
            self._on_output(receipt, name, "", is_whole=False)

    def _on_command(
        self, receipt: ReceiptBuilder, arguments: dict[str, object], result: calls.Result, details: ResultDetails
    ) -> None:
        command, text = arguments.get("command") or self._commands.get(str(arguments.get("rerun"))), result.text
        if rerun := _RERUN_NAME.search(text, max(len(text) - 100, 0)):
            self._commands[rerun[1]], text = command, text[: rerun.start()]
            if len(self._commands) > RERUNS_KEPT:
                del self._commands[next(iter(self._commands))]
        if isinstance(command, str) and (task := _OUTPUT_FILE.search(command)) and task[1] in self._exit_codes:
            self._on_output(receipt, task[1], text, is_whole=True)
        background = details.background_task_id or ((found := _IN_BACKGROUND.match(text)) and found[1])
        ok, exit_code, text = tools.shell_outcome(text, failed=result.is_error)
        if background:
            receipt.command(command=command, output="", running_as=[str(background)])
        else:
            receipt.command(
                command=command, output=text, ok=ok and not details.return_code_interpretation, exit_code=exit_code
            )

    def _on_output(self, receipt: ReceiptBuilder, name: str, output: str, *, is_whole: bool) -> None:
        code = self._exit_codes.get(name)
        ok = None if code is None else code == 0
        receipt.command_output(
            name=name, output=output, is_whole=is_whole, ended=name in self._exit_codes, ok=ok, exit_code=code
        )
