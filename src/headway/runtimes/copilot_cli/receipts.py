"""Tell a run's receipt what Copilot CLI's tool calls did, and keep track of the commands that are still running."""

from msgspec import Struct

from headway.detection.commands import is_service, patch_paths
from headway.runtimes.builder import Call
from headway.runtimes.copilot_cli import calls
from headway.runtimes.copilot_cli.records import Record
from headway.runtimes.receipts import BACKGROUND_KEPT, ReceiptBuilder
from headway.runtimes.tail import dig

_EDIT_TOOLS = frozenset({"create", "edit", "str_replace", "insert", "str_replace_editor"})
_READ_ONLY_AGENTS = ("explore", "code-review")
_NEVER_RAN = ("denied", "rejected")


class _Shell(Struct):
    is_awaited: bool
    """It is running, and is meant to finish."""
    opening: str
    """The start of its output so far."""


class CallRecorder:
    """Belongs to one run. A command may outlast its call, and end in a later call or in a notification."""

    def __init__(self, receipt: ReceiptBuilder) -> None:
        self._receipt = receipt
        self._shells: dict[str, _Shell] = {}

    @property
    def has_unfinished_work(self) -> bool:
        return any(shell.is_awaited for shell in self._shells.values())

    def on_result(self, call: Call, result: calls.Result, record: Record) -> None:
        tool, arguments, receipt = call.tool, call.arguments, self._receipt
        if tool in calls.SHELL_TOOLS:
            if dig(record.data, "error", "code") not in _NEVER_RAN:
                self._on_command(call, result)
        elif tool in calls.SHELL_READERS:
            if result.ok is not False or result.exit_code is not None:
                self._on_output(result)
        elif isinstance(edits := record.data.get("fileEdits"), list) and edits:
            # A patch that fails may still have changed some of its files.
            receipt.edit(paths=[dig(edit, "path") for edit in edits])
        elif not result.ok:
            return
        elif tool in calls.SHELL_STOPPERS:
            # Its notification may yet come, and say that it succeeded.
            self._shells.pop(calls.shell_named(arguments) or "", None)
        elif tool in _EDIT_TOOLS and not calls.only_reads(call):
            receipt.edit(paths=[arguments.get("path")])
        elif tool == "apply_patch":
            receipt.edit(paths=patch_paths(call.text or str(arguments.get("input") or arguments.get("patch"))))
        elif tool == "task":
            if not call.child and arguments.get("agent_type") not in _READ_ONLY_AGENTS:
                receipt.unknown()
        else:
            # A tool server's name is joined to its tool's with a hyphen.
            receipt.other_tool(tool=tool.replace("-", "_"))

    def on_lost_result(self, call: Call) -> None:
        if not calls.only_reads(call):
            self._receipt.unknown()

    def on_shell_ended(self, name: str, exit_code: object) -> None:
        if (shell := self._shells.get(name)) and shell.is_awaited:
            shell.is_awaited = False
            if type(exit_code) is int:
                self._receipt.command_output(name=name, output="", ended=True, exit_code=exit_code)

    def _on_command(self, call: Call, result: calls.Result) -> None:
        command, name = call.arguments.get("command"), result.shell or call.id
        if result.ok is False and result.exit_code is None and name in self._shells:
            return  # Its shell was busy.
        self._shells.pop(name, None)
        if result.is_running:
            is_awaited = not (call.arguments.get("detach") or is_service(command))
            self._shells[name] = _Shell(is_awaited, result.text[:200])
            if len(self._shells) > BACKGROUND_KEPT:
                del self._shells[next(iter(self._shells))]
        running_as = [name] if result.is_running else []
        self._receipt.command(
            command=command, output=result.text, ok=result.ok, exit_code=result.exit_code, running_as=running_as
        )

    def _on_output(self, result: calls.Result) -> None:
        if (shell := self._shells.get(name := result.shell or "")) is None:
            return
        # A read may repeat the output that earlier ones gave.
        is_whole, ended = result.text.startswith(shell.opening), not result.is_running
        shell.opening = shell.opening or result.text[:200]
        self._receipt.command_output(
            name=name, output=result.text, is_whole=is_whole, ended=ended, ok=result.ok, exit_code=result.exit_code
        )
        if ended:
            del self._shells[name]
