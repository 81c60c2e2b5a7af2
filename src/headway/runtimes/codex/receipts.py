"""Tell a run's receipt what Codex's tool calls did, and keep track of the commands that are still running.

A command has up to three records: the call's own output, later polls of its session, and a report of its end. One that
a script runs has the report, and otherwise only what the script's text and output show.
"""

from typing import Any

from msgspec.structs import asdict

from headway.detection.commands import is_service, patch_paths
from headway.runtimes.builder import Call, RunBuilder
from headway.runtimes.codex import calls, scripts
from headway.runtimes.codex.records import Payload
from headway.runtimes.codex.scripts import CommandResult, InnerCall
from headway.runtimes.receipts import ReceiptBuilder

REPORTS = frozenset({"exec_command_end", "CommandExecution", "patch_apply_end", "FileChange"})

_READ_ONLY_AGENTS = frozenset({"explorer"})
_INNER_ID = "exec-"


class CallRecorder:
    def __init__(self) -> None:
        self.running: dict[str, object] = {}
        """The commands that have not been seen to end, by session or else by their text."""
        self._reports: dict[str, dict[str, Any]] = {}
        """By open call, the report of its command's end."""
        self._recorded: set[str] = set()
        """The calls whose command or patch is on the receipt."""
        self._inner_reports: list[dict[str, Any]] = []
        """Those that came since a script's call last returned."""

    @property
    def has_unfinished_work(self) -> bool:
        """Whether a session is open whose command is meant to finish."""
        return any(name != command and not is_service(command) for name, command in self.running.items())

    def inner_results(self) -> list[CommandResult]:
        """Return how the commands ended that were reported during the open script."""
        ended = (report for report in self._inner_reports if "changes" not in report)
        return [CommandResult(_output(report), _exit_code(report), None) for report in ended]

    def on_report(self, run: RunBuilder, event: Payload | dict[str, Any]) -> None:
        report = asdict(event) if isinstance(event, Payload) else event
        report = {name: value for name, value in report.items() if value is not None}
        id, code = str(report.get("call_id") or report.get("id")), _exit_code(report)
        output, ok = _output(report), calls.reported_success(event)
        names = (str(report.get("process_id")), _shell_text(report.get("command")))
        session = next((name for name in names if name in self.running), None)
        self.running.pop(session or "", None)
        in_script = any(call.tool in scripts.TOOLS or call.tool == "wait" for call in run.calls.values())
        if id in run.calls and run.calls[id].tool not in scripts.TOOLS:
            self._reports[id] = report
        elif session or id in self._recorded:
            whole, name = bool(output), id if id in self._recorded else session or id
            run.receipt.command_output(name=name, output=output, is_whole=whole, ended=True, ok=ok, exit_code=code)
            if any("write_stdin" in call.text for call in run.calls.values()):
                self._inner_reports.append(report)
        elif in_script or id.startswith(_INNER_ID):
            self._inner_reports += [report] if in_script else []
            if isinstance(changes := report.get("changes"), dict):
                if ok:
                    run.receipt.edit(paths=changes)
            elif report.get("status") != "declined" and "command" in report:
                folder = str(report.get("cwd") or "").removeprefix("file://")
                run.receipt.command(command=report["command"], folder=folder, output=output, ok=ok, exit_code=code)

    def on_result(self, receipt: ReceiptBuilder, id: str, call: Call, result: calls.Result) -> None:
        tool, arguments, report = call.tool, call.arguments, self._reports.pop(id, {})
        if tool == "write_stdin":
            name = str(arguments.get("session_id"))
            self._on_poll(receipt, name, CommandResult(result.text, result.exit_code, None))
        elif tool in scripts.TOOLS or "cell_id" in arguments:
            self._on_script(receipt, call.text, result)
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

    def _on_poll(self, receipt: ReceiptBuilder, name: str, result: CommandResult) -> None:
        code = result.exit_code
        ended, ok = code is not None, None if code is None else code == 0
        receipt.command_output(name=name, output=result.output, ended=ended, ok=ok, exit_code=code)
        if ended:
            self.running.pop(name, None)

    def _on_script(self, receipt: ReceiptBuilder, script: str, result: calls.Result) -> None:
        """Record what the script did that no report has told."""
        reports, self._inner_reports = self._inner_reports, []
        inner = scripts.calls_in(script)
        commands = [call for call in inner if call.tool in ("exec_command", "write_stdin")]
        reported = [_shell_text(report["command"]) for report in reports if "command" in report]
        if len(commands) == len(result.commands):
            for call, ended in zip(commands, result.commands, strict=True):
                self._on_inner_command(receipt, script, call, ended, reported)
        elif not reported and (started := [call for call in commands if call.tool == "exec_command"]):
            # With no report, a script's only command is still running, whether or not the script printed that.
            if len(started) == 1 and started[0].arguments.get("cmd") and result.ok is not False and not reports:
                self._start(receipt, started[0], "", str(started[0].arguments["cmd"]))
            else:
                receipt.unknown()
        for tool in dict.fromkeys(call.tool for call in inner) if result.ok is not False else ():
            if tool != "apply_patch":
                receipt.other_tool(tool=tool)
            elif not any("changes" in report for report in reports):
                receipt.edit(paths=patch_paths(scripts.unescaped(script)))

    def _on_inner_command(
        self, receipt: ReceiptBuilder, script: str, call: InnerCall, result: CommandResult, reported: list[str]
    ) -> None:
        if call.tool == "write_stdin":
            if session := result.session or next((name for name in self.running if name in script), None):
                self._on_poll(receipt, session, result)
        elif result.session:
            self._start(receipt, call, result.output, result.session)
        elif not reported:
            command, folder = call.arguments.get("cmd"), call.arguments.get("workdir")
            receipt.command(command=command, folder=folder, output=result.output, exit_code=result.exit_code)

    def _start(self, receipt: ReceiptBuilder, call: InnerCall, output: str, name: str) -> None:
        # A command that the script computes is known only from the report of its end.
        if command := call.arguments.get("cmd"):
            self.running[name] = command
        receipt.command(command=command, folder=call.arguments.get("workdir"), output=output, running_as=[name])

    def _on_command(
        self, receipt: ReceiptBuilder, id: str, call: Call, result: calls.Result, report: dict[str, Any]
    ) -> None:
        code = _exit_code(report) if result.exit_code is None else result.exit_code
        if report.get("status") == "declined" or (result.ok is False and code is None):
            return
        command, names = calls.command_of(call.arguments), []
        if result.session and code is None:
            self.running[result.session], names = command, [id, result.session]
            self._recorded.add(id)
        receipt.command(
            command=command,
            folder=call.arguments.get("workdir") or call.arguments.get("working_directory"),
            output=_output(report) or result.text,
            ok=result.ok if code is None else code == 0,
            exit_code=code,
            running_as=names,
        )


def _exit_code(report: dict[str, Any]) -> int | None:
    return code if type(code := report.get("exit_code")) is int else None


def _output(report: dict[str, Any]) -> str:
    return str(report.get("aggregated_output") or "")


def _shell_text(command: object) -> str:
    """Return the text that a report's command gave to the shell."""
    return str(command[-1] if isinstance(command, list) and command else command)
