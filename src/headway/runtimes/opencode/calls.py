"""What OpenCode's tool calls mean: how they ended, what makes two of them the same, and what they add to a receipt."""

from typing import Any

from headway.detection.commands import only_reads_files, patch_paths
from headway.model.parsing import label
from headway.runtimes.opencode.records import Part
from headway.runtimes.receipts import ReceiptBuilder
from headway.runtimes.tail import dig, seconds

SHELL, TASK = "bash", "task"
QUESTION_TOOLS = {"question": "a question", "plan_exit": "approval of a plan", "plan_enter": "a switch to planning"}
EDIT_TOOLS = frozenset({"edit", "multiedit", "write", "apply_patch", "patch"})
READ_TOOLS = frozenset({"read", "grep", "glob", "list"})

# OpenCode ends the turn after these errors. A refusal that comes with the person's reason has a longer text.
_REFUSALS = ("The user rejected permission to use this specific tool call.", "The user dismissed this question")
_NEVER_RAN = ("The user rejected permission", "The user has specified a rule")
_INCIDENTAL_ARGUMENTS = ("description", "timeout")


def arguments(call: Part) -> dict[str, Any]:
    return call.state.input if isinstance(call.state.input, dict) else {}


def essential_input(call: Part) -> object:
    if call.tool not in (SHELL, TASK):
        return call.state.input
    return {name: value for name, value in arguments(call).items() if name not in _INCIDENTAL_ARGUMENTS}


def timeout_s(call: Part) -> float | None:
    return seconds(arguments(call).get("timeout"), below=1e12) if call.tool == SHELL else None


def child_of(call: Part) -> str | None:
    """Return the session of the subagent that the call gave work to."""
    return label(dig(call.state.metadata, "sessionId")) if call.tool == TASK else None


def succeeded(call: Part) -> bool:
    # A command that timed out or was aborted has a null exit code. `invalid` stands in for a malformed call.
    metadata = call.state.metadata
    exits_badly = call.tool == SHELL and isinstance(metadata, dict) and metadata.get("exit", 0) != 0
    return call.state.status == "completed" and call.tool != "invalid" and not exits_badly


def output_of(call: Part) -> str:
    """Return the result, without the names that OpenCode makes up anew for each call."""
    text = call.state.error if call.state.status == "error" else call.state.output
    text = text if isinstance(text, str) else ""
    for name in filter(None, (child_of(call), label(dig(call.state.metadata, "outputPath")))):
        text = text.replace(name, "")
    return text


def only_reads(call: Part) -> bool:
    return call.tool in READ_TOOLS or (call.tool == SHELL and only_reads_files(arguments(call).get("command")))


def was_refused(call: Part) -> bool:
    return call.state.status == "error" and output_of(call).removeprefix("Error: ") in _REFUSALS


def needs_a_reply(call: Part) -> bool:
    """Return whether OpenCode takes the result back to the model, whatever reason the provider gave for stopping."""
    return not (dig(call.metadata, "providerExecuted") or dig(call.state.metadata, "interrupted"))


def record(call: Part, receipt: ReceiptBuilder) -> None:
    """Add a finished call to the receipt."""
    given, output = arguments(call), output_of(call)
    if call.state.status == "error" and (not given or output.removeprefix("Error: ").startswith(_NEVER_RAN)):
        return
    if call.tool == SHELL:
        code = code if type(code := dig(call.state.metadata, "exit")) is int else None
        output, ok = "" if output == "(no output)" else output, None if code is None else code == 0
        receipt.command(command=given.get("command"), output=output, ok=ok, exit_code=code, folder=given.get("workdir"))
    elif call.tool == TASK:
        # A subagent that is given more work is still the one run, and `explore` can change nothing.
        if (child := child_of(call)) and given.get("task_id") != child and given.get("subagent_type") != "explore":
            receipt.delegate()
    elif not succeeded(call):
        return
    elif call.tool in EDIT_TOOLS:
        patch = given.get("patchText")
        receipt.edit(paths=patch_paths(patch) if isinstance(patch, str) else [given.get("filePath")])
    else:
        receipt.other_tool(tool=call.tool)
