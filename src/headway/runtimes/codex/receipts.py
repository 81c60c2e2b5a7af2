"""Tell a run's receipt what Codex's tool calls did.

A command has up to three records: the call's own output, later polls of its session, and a report of its end. Commands
and patches that a script runs have only the report.
"""

from typing import Any

from msgspec.structs import asdict

from headway.detection.commands import patch_paths
from headway.runtimes.builder import Call, RunBuilder
from headway.runtimes.codex import calls
from headway.runtimes.codex.records import Payload
from headway.runtimes.receipts import ReceiptBuilder

REPORTS = frozenset({"exec_command_end", "CommandExecution", "patch_apply_end", "FileChange"})

_SCRIPT_TOOLS = frozenset({"exec", "js_repl"})
_READ_ONLY_AGENTS = frozenset({"explorer"})


class CallRecorder:
    def __init__(self) -> None:
        self._reports: dict[str, dict[str, Any]] = {}
        """By open call, the report of its command's end."""
        self._recorded: set[str] = set()
        """The calls whose command or patch is on the receipt."""
        self._script_has_reported = False

    def on_report(self, run: RunBuilder, event: Payload | dict[str, Any]) -> None:
        report = asdict(event) if isinstance(event, Payload) else event
        id, code = str(report.get("call_id") or report.get("id")), _exit_code(report)
        output, ok = str(report.get("aggregated_output") or ""), calls.reported_success(event)
        if id in run.calls and run.calls[id].tool not in _SCRIPT_TOOLS:
            self._reports[id] = report
        elif id in self._recorded:
            run.receipt.command_output(name=id, output=output, is_whole=bool(output), ended=True, ok=ok, exit_code=code)
        elif any(call.tool in _SCRIPT_TOOLS or call.tool == "wait" for call in run.calls.values()):
            self._script_has_reported = True
            if isinstance(changes := report.get("changes"), dict):
                if ok:
                    run.receipt.edit(paths=changes)
            elif report.get("status") != "declined":
                folder = str(report.get("cwd") or "").removeprefix("file://")
                run.receipt.command(command=report.get("command"), folder=folder, output=output, ok=ok, exit_code=code)

    def on_result(self, receipt: ReceiptBuilder, id: str, call: Call, result: calls.Result) -> None:
        tool, arguments, report = call.tool, call.arguments, self._reports.pop(id, {})
        if tool == "write_stdin":
            name, ended = str(arguments.get("session_id")), result.exit_code is not None
            receipt.command_output(name=name, output=result.text, ended=ended, ok=result.ok, exit_code=result.exit_code)
        elif tool in _SCRIPT_TOOLS:
            if not self._script_has_reported and "tools." in call.text:
                receipt.unknown()
            self._script_has_reported = False
        elif tool in calls.SHELL_TOOLS:
            self._on_command(receipt, id, call, result, report)
        elif not result.ok:
            return
        elif tool == "apply_patch":
            receipt.edit(paths=patch_paths(call.text or str(arguments.get("input"))))
        elif tool == "spawn_agent":
            if str(arguments.get("agent_type")) not in _READ_ONLY_AGENTS:
                receipt.delegate()
        else:
            receipt.other_tool(tool=tool)

    def _on_command(
        self, receipt: ReceiptBuilder, id: str, call: Call, result: calls.Result, report: dict[str, Any]
    ) -> None:
        code = _exit_code(report) if result.exit_code is None else result.exit_code
        if report.get("status") == "declined" or (result.ok is False and code is None):
            return
        names = [id, result.session] if result.session and code is None else []
        self._recorded.update(names[:1])
        receipt.command(
            command=call.arguments.get("cmd") or call.arguments.get("command"),
            folder=call.arguments.get("workdir") or call.arguments.get("working_directory"),
            output=str(report.get("aggregated_output") or result.text),
            ok=result.ok if code is None else code == 0,
            exit_code=code,
            running_as=names,
        )


def _exit_code(report: dict[str, Any]) -> int | None:
    return code if type(code := report.get("exit_code")) is int else None
