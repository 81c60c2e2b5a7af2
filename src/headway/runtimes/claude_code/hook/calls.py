"""Track one agent's tool calls across hooks, with the same fingerprints as its transcript gives them.

No single hook has the whole result. `PostToolUse` says how the call went, and `PostToolBatch` has the text that the
model read, which is what the transcript holds. They may be handled in either order, so the later one reports.
"""

from headway.client import JsonObject
from headway.detection.fingerprint import Fingerprinter, text_of_blocks, to_text
from headway.runtimes.claude_code.hook.state import AgentState, CallState
from headway.runtimes.hooks import as_dict, label
from headway.runtimes.hooks.reporter import Reporter

AGENT_TOOLS = ("Agent", "Task")
QUESTION_TOOLS = {"AskUserQuestion": "a question", "ExitPlanMode": "approval of its plan"}
_SHELL_TOOLS = ("Bash", "PowerShell")
_READ_TOOLS = ("Read", "Grep", "Glob")
_POLL_TOOLS = ("BashOutput", "TaskOutput", "AgentOutputTool")
_MAX_TIMEOUT_MS = 1e12


class CallTracker:
    def __init__(self, agent: AgentState, reporter: Reporter, fingerprints: Fingerprinter) -> None:
        self._agent, self._reporter, self._fingerprints = agent, reporter, fingerprints

    def start(self, payload: JsonObject) -> None:
        """Handle `PreToolUse`."""
        id, call = self._call(payload)
        if not call.read:
            self._finish_denied()
        tool, run = call.tool, self._agent.run
        timeout = as_dict(payload.get("tool_input")).get("timeout") if tool in _SHELL_TOOLS + _POLL_TOOLS else None
        timeout_s = timeout / 1000 if isinstance(timeout, int | float) and 0 < timeout < _MAX_TIMEOUT_MS else None
        self._reporter.add("tool_started", run, call=id, tool=tool, timeout_s=timeout_s, input_hash=call.input_hash)
        if question := QUESTION_TOOLS.get(tool):
            self._reporter.wait_for_user(run, f"{id}:question", id, question)

    def match_permission_request(self, payload: JsonObject) -> str | None:
        """Mark and return the open call that a permission request is for. Another hook may have changed its input."""
        tool, input_hash, calls = payload.get("tool_name"), self._input_hash(payload), self._agent.calls
        ids = [id for id, call in calls.items() if call.tool == tool and not (call.asked or call.returned or call.read)]
        id = next((id for id in ids if calls[id].input_hash == input_hash), ids[0] if ids else None)
        if id:
            calls[id].asked = True
        return id

    def record_outcome(self, payload: JsonObject, *, failed: bool) -> None:
        """Handle `PostToolUse` or `PostToolUseFailure`."""
        id, call = self._call(payload)
        outcome, duration_ms = as_dict(payload.get("tool_response")), payload.get("duration_ms")
        call.returned, call.ok = True, not failed and outcome.get("interrupted") is not True
        if isinstance(duration_ms, int | float) and duration_ms >= 0:
            call.elapsed_s = duration_ms / 1000
        if hidden := outcome.get("hiddenRunFailure"):
            call.ok = False
            call.failing_tests = call.failing_tests or (1 if hidden == "tests" else None)
        elif call.ok and (outcome.get("returnCodeInterpretation") or outcome.get("backgroundTaskId")):
            # A search that found nothing, or a command that is still running, has neither succeeded nor failed.
            call.ok = None
        call.reads = only_reads(call.tool, as_dict(payload.get("tool_input"))) or None
        if failed and not call.read:
            self._record_text(call, payload.get("error"))
        self.end_waits_about(id, None)
        if call.read:
            self._finish(id)
        elif failed:
            self._report(id, call)

    def record_result(self, result: JsonObject) -> None:
        """Handle one call of `PostToolBatch`."""
        id, call = self._call(result)
        if not call.reported:
            self._record_text(call, result.get("tool_response"))
        call.read = True
        self.end_waits_about(id, None)
        if call.returned:
            self._finish(id)

    def finish_all(self) -> None:
        """Report every call whose outcome is known, and forget the rest."""
        self._finish_denied()
        for id, call in self._agent.calls.items():
            if call.returned:
                self._report(id, call)
        self._agent.calls.clear()

    def end_waits_about(self, *subjects: str | None) -> None:
        for wait, subject in list(self._agent.waits.items()):
            if subject in subjects:
                self._reporter.add("wait_ended", self._agent.run, wait=wait)
                del self._agent.waits[wait]

    def _finish_denied(self) -> None:
        """Fail the calls that never ran. The model read a result and moved on, so they were denied or invalid."""
        for id, call in list(self._agent.calls.items()):
            if call.read:
                call.ok = False
                self._finish(id)

    def _call(self, payload: JsonObject) -> tuple[str, CallState]:
        id = payload["tool_use_id"]
        if id not in self._agent.calls:
            self._agent.calls[id] = CallState(label(payload.get("tool_name")) or "tool", self._input_hash(payload))
            self._agent.calls[id].reply = f"{payload.get('prompt_id')}:{self._agent.replies}"[-100:]
        return id, self._agent.calls[id]

    def _input_hash(self, payload: JsonObject) -> str | None:
        arguments = payload.get("tool_input")
        if payload.get("tool_name") in _SHELL_TOOLS and isinstance(arguments, dict):
            # The model rewords the description on each try, which would hide a repeat.
            arguments = {name: value for name, value in arguments.items() if name != "description"}
        fingerprint = self._fingerprints.of_input(arguments)
        return to_text(fingerprint) if fingerprint else None

    def _record_text(self, call: CallState, content: object) -> None:
        if content is None:
            return
        text = text_of_blocks(content)
        if fingerprint := self._fingerprints.of_output(text):
            call.output_hash = to_text(fingerprint)
        if call.tool in _SHELL_TOOLS:
            from headway.detection.test_output import count_failing_tests

            counted = count_failing_tests(text)
            call.failing_tests = counted or call.failing_tests or counted
        elif call.tool in _POLL_TOOLS:
            call.polling = "<status>running</status>" in text[:500]

    def _finish(self, id: str) -> None:
        self._report(id, self._agent.calls.pop(id))

    def _report(self, id: str, call: CallState) -> None:
        if not call.reported:
            names = (
                "tool",
                "ok",
                "elapsed_s",
                "input_hash",
                "output_hash",
                "failing_tests",
                "polling",
                "reply",
                "reads",
            )
            fields = {name: getattr(call, name) for name in names}
            self._reporter.add("tool_finished", self._agent.run, call=id, **fields)
            call.reported = True


def only_reads(tool: str, arguments: JsonObject) -> bool:
    """Return whether a call does nothing but show files."""
    if tool != "Bash":
        return tool in _READ_TOOLS
    from headway.detection.commands import only_reads_files

    return only_reads_files(arguments.get("command"))
