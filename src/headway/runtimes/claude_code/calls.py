"""Interpret Claude Code's tool calls: which succeed, which poll, and which ask a person."""

from typing import Any, NamedTuple

from msgspec import to_builtins

from headway.detection.fingerprint import text_of_blocks
from headway.detection.test_output import count_failing_tests
from headway.runtimes.builder import Call
from headway.runtimes.claude_code.hook import background
from headway.runtimes.claude_code.rows import ResultDetails
from headway.runtimes.tail import dig, seconds

SHELL_TOOLS = frozenset({"Bash", "PowerShell"})
AGENT_TOOLS = frozenset({"Agent", "Task"})
POLL_TOOLS = frozenset({"BashOutput", "TaskOutput", "AgentOutputTool"})
STOP_TOOLS = frozenset({"KillShell", "KillBash", "TaskStop"})
QUESTION_TOOLS = {"AskUserQuestion": "a question", "ExitPlanMode": "approval of its plan"}

_SHUTDOWN = "killed while Claude Code was shutting down"


class Result(NamedTuple):
    ok: bool | None
    text: str
    failing_tests: int | None
    polling: bool
    is_error: bool
    """The tool itself failed, whatever its output shows."""

    @property
    def ended_by_shutdown(self) -> bool:
        return self.ok is False and _SHUTDOWN in self.text[-1000:]


def essential_input(tool: str, arguments: Any) -> Any:
    """Return the arguments that decide what a call does. A model words the description anew on each try."""
    if tool in SHELL_TOOLS and isinstance(arguments, dict) and "description" in arguments:
        return {name: value for name, value in arguments.items() if name != "description"}
    return arguments


def timeout_s(tool: str, arguments: object) -> float | None:
    return seconds(dig(arguments, "timeout"), below=1e12) if tool in SHELL_TOOLS or tool in POLL_TOOLS else None


def task_id(arguments: dict[str, Any]) -> str:
    """Return the background task that a poll or a stop is about."""
    return str(next(filter(None, map(arguments.get, ("task_id", "bash_id", "shell_id", "agentId"))), ""))


def task_started(call: Call, details: ResultDetails) -> tuple[str, float | None, bool] | None:
    if not (details.background_task_id or details.task_id):
        return None
    return background.task_started(call.tool, call.arguments, to_builtins(details))


def result_of(tool: str, content: object, is_error: bool | None, details: ResultDetails) -> Result:
    text = text_of_blocks(content)
    failing = count_failing_tests(text) if tool in SHELL_TOOLS else None
    ok: bool | None = not (is_error or details.interrupted is True)
    if details.hidden_run_failure:
        ok, failing = False, failing or (1 if details.hidden_run_failure == "tests" else None)
    elif ok and (details.return_code_interpretation or details.background_task_id):
        # A search that found nothing, or a command that is still running, has neither succeeded nor failed.
        ok = None
    polling = tool in POLL_TOOLS and "<status>running</status>" in text[:500]
    return Result(ok, text, failing, polling, is_error=bool(is_error or details.interrupted is True))
