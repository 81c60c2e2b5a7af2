"""Follow one agent's tool calls through the hooks, with the fingerprints that its transcript gives them.

No one hook has a whole result. `PostToolUse` knows how the call went, and `PostToolBatch` has the text that the
model read, which is what the transcript holds. They may be handled in either order, so the later one reports.
"""

from headway.detection.fingerprint import Fingerprinter, text_of_blocks, to_text
from headway.detection.test_output import count_failing_tests
from headway.runtimes.claude_code.hook.memory import Agent
from headway.runtimes.claude_code.hook.reporter import Reporter, label

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

AGENT_TOOLS = ("Agent", "Task")
QUESTION_TOOLS = {"AskUserQuestion": "a question", "ExitPlanMode": "approval of its plan"}
_SHELL_TOOLS = ("Bash", "PowerShell")
_POLL_TOOLS = ("BashOutput", "TaskOutput", "AgentOutputTool")
_LONGEST_TIMEOUT_MS = 1e12
_NOTES = ("asked", "returned", "read", "reported")


class Calls:
    def __init__(self, agent: Agent, reporter: Reporter, fingerprints: Fingerprinter) -> None:
        self._agent, self._reporter, self._fingerprints = agent, reporter, fingerprints

    def begin(self, payload: "dict[str, Any]") -> None:
        id, call = self._call(payload)
        if not call.get("read"):
            self.settle_refused()
        tool, run = call["tool"], self._agent.run
        timeout = _as_dict(payload.get("tool_input")).get("timeout") if tool in _SHELL_TOOLS + _POLL_TOOLS else None
        timeout_s = timeout / 1000 if isinstance(timeout, int | float) and 0 < timeout < _LONGEST_TIMEOUT_MS else None
        self._reporter.add("tool_started", run, call=id, tool=tool, timeout_s=timeout_s, input_hash=call["input_hash"])
        if question := QUESTION_TOOLS.get(tool):
            self._reporter.ask_person(run, f"{id}:question", id, question)

    def asked_about(self, payload: "dict[str, Any]") -> str | None:
        """The open call that a permission request is for. Another hook may have rewritten its input."""
        tool, input_hash = payload.get("tool_name"), self._input_hash(payload)
        calls = self._agent.calls
        unasked = [id for id, call in calls.items() if call["tool"] == tool and not any(map(call.get, _NOTES))]
        id = next((id for id in unasked if calls[id]["input_hash"] == input_hash), unasked[0] if unasked else None)
        if id:
            calls[id]["asked"] = True
        return id

    def returned(self, payload: "dict[str, Any]", *, failed: bool) -> None:
        id, call = self._call(payload)
        outcome, took_ms = _as_dict(payload.get("tool_response")), payload.get("duration_ms")
        call["returned"], call["ok"] = True, not failed and outcome.get("interrupted") is not True
        if isinstance(took_ms, int | float) and took_ms >= 0:
            call["elapsed_s"] = took_ms / 1000
        if hidden := outcome.get("hiddenRunFailure"):
            call["ok"] = False
            call["failing_tests"] = call.get("failing_tests") or (1 if hidden == "tests" else None)
        elif call["ok"] and (outcome.get("returnCodeInterpretation") or outcome.get("backgroundTaskId")):
            # A search that found nothing, or a command that is still running, has neither succeeded nor failed.
            call["ok"] = None
        if failed and not call.get("read"):
            self._take_text(call, payload.get("error"))
        self.end_waits_about(id, None)
        if failed or call.get("read"):
            self._report(id)
        if call.get("read"):
            del self._agent.calls[id]

    def read(self, result: "dict[str, Any]") -> None:
        id, call = self._call(result)
        if not call.get("reported"):
            self._take_text(call, result.get("tool_response"))
        call["read"] = True
        self.end_waits_about(id, None)
        if call.get("returned"):
            self._report(id)
            del self._agent.calls[id]

    def settle_refused(self) -> None:
        """The model has moved on, so a call that it read of and that never returned was denied, or invalid."""
        for id, call in list(self._agent.calls.items()):
            if call.get("read"):
                call["ok"] = False
                self._report(id)
                del self._agent.calls[id]

    def settle_all(self) -> None:
        self.settle_refused()
        for id, call in self._agent.calls.items():
            if call.get("returned"):
                self._report(id)
        self._agent.calls.clear()

    def end_waits_about(self, *subjects: str | None) -> None:
        for wait, subject in list(self._agent.waits.items()):
            if subject in subjects:
                self._reporter.add("wait_ended", self._agent.run, wait=wait)
                del self._agent.waits[wait]

    def _call(self, payload: "dict[str, Any]") -> "tuple[str, dict[str, Any]]":
        id = payload["tool_use_id"]
        if id not in self._agent.calls:
            tool = label(payload.get("tool_name")) or "tool"
            self._agent.calls[id] = {"tool": tool, "input_hash": self._input_hash(payload)}
        return id, self._agent.calls[id]

    def _input_hash(self, payload: "dict[str, Any]") -> str | None:
        arguments = payload.get("tool_input")
        if payload.get("tool_name") in _SHELL_TOOLS and isinstance(arguments, dict):
            # A model words the description anew on each try.
            arguments = {name: value for name, value in arguments.items() if name != "description"}
        fingerprint = self._fingerprints.of_input(arguments)
        return to_text(fingerprint) if fingerprint else None

    def _take_text(self, call: "dict[str, Any]", content: object) -> None:
        if content is None:
            return
        text = text_of_blocks(content)
        if fingerprint := self._fingerprints.of_output(text):
            call["output_hash"] = to_text(fingerprint)
        if call["tool"] in _SHELL_TOOLS:
            counted = count_failing_tests(text)
            call["failing_tests"] = counted or call.get("failing_tests") or counted
        elif call["tool"] in _POLL_TOOLS:
            call["polling"] = "<status>running</status>" in text[:500]

    def _report(self, id: str) -> None:
        call = self._agent.calls[id]
        if not call.get("reported"):
            fields = {name: value for name, value in call.items() if name not in _NOTES}
            self._reporter.add("tool_finished", self._agent.run, call=id, **fields)
            call["reported"] = True


def _as_dict(value: object) -> "dict[str, Any]":
    return value if isinstance(value, dict) else {}
