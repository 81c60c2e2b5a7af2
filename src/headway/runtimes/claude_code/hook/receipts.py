"""Report what a tool call did, and what a closing message says, for the run's receipt.

A hook may keep no content between calls, so it cannot follow a background command or a rerun. The transcript can, and
its account replaces this one.
"""

from headway.client import JsonObject
from headway.detection.fingerprint import Fingerprinter, text_of_blocks
from headway.runtimes.claude_code.hook.state import AgentState
from headway.runtimes.hooks.reporter import Reporter

EDIT_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
OPAQUE_TOOLS = ("Workflow", "REPL")
"""They run scripts, whose own calls are not in the transcript."""
_READ_ONLY_AGENTS = ("Explore", "Plan", "claude-code-guide")
_EXIT_CODE = "Exit code "


def delegates(tool: object, arguments: JsonObject) -> bool:
    """Return whether the call starts a subagent that may change something."""
    return tool in ("Agent", "Task") and arguments.get("subagent_type") not in _READ_ONLY_AGENTS


def edited_path(arguments: JsonObject) -> object:
    return arguments.get("file_path") or arguments.get("notebook_path")


def shell_outcome(text: str, *, failed: bool) -> tuple[bool, int | None, str]:
    """Return whether a command succeeded, its exit code if that is stated, and its output."""
    first, _, rest = text.removeprefix("Error: ").partition("\n")
    code = first.removeprefix(_EXIT_CODE)
    if failed and first.startswith(_EXIT_CODE) and code.isascii() and code.isdecimal() and len(code) < 10:
        return False, int(code), rest
    return not failed, None, text


def report_call(payload: JsonObject, agent: AgentState, reporter: Reporter, fingerprints: Fingerprinter) -> None:
    """Handle `PostToolUse` or `PostToolUseFailure`."""
    tool, failed, cwd = payload.get("tool_name"), payload["hook_event_name"] != "PostToolUse", payload.get("cwd")
    arguments, response = (
        each if isinstance(each, dict) else {} for each in map(payload.get, ("tool_input", "tool_response"))
    )
    is_shell = tool in ("Bash", "PowerShell")
    if delegates(tool, arguments):
        reporter.add("acted", agent.run, action="delegate")
    elif tool in OPAQUE_TOOLS or (is_shell and not isinstance(arguments.get("command"), str)):
        reporter.add("acted", agent.run, action="unknown", result="inconclusive")
    elif is_shell or (not failed and (tool in EDIT_TOOLS or str(tool).startswith("mcp__"))):
        from headway.detection.commands import read_command
        from headway.runtimes.actions import actions_of_other_tool, edit_action, event_fields

        if is_shell:
            printed = [payload.get("error")] if failed else [response.get("stdout"), response.get("stderr")]
            ok, code, text = shell_outcome("\n".join(text_of_blocks(each) for each in printed if each), failed=failed)
            ok = ok and not (response.get("interrupted") or response.get("returnCodeInterpretation"))
            is_running = bool(response.get("backgroundTaskId"))
            actions = read_command(
                arguments["command"], cwd, text, None if is_running else ok, code, is_running=is_running
            )
        elif tool in EDIT_TOOLS:
            actions = [edit_action([str(edited_path(arguments))], cwd)]
        else:
            actions = actions_of_other_tool(str(tool))
        for number, action in enumerate(actions[-100:]):
            for fields in event_fields(action, cwd, fingerprints):
                agent.did_work |= action.kind != "test" and action.result == "passed"
                reporter.add("acted", agent.run, number=number, **fields)


def report_closing(payload: JsonObject, agent: AgentState, reporter: Reporter) -> None:
    """Handle `Stop` or `SubagentStop`."""
    if agent.has_receipt and isinstance(message := payload.get("last_assistant_message"), str):
        from headway.detection.closing import read_closing

        asks, claims = read_closing(message, did_work=agent.did_work)
        reporter.add("closing_message", agent.run, asks=asks, claims=claims)
