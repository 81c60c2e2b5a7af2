"""Write a session's log record by record, for what the captures do not show."""

import json
from datetime import UTC, datetime

import headway

START = 1_800_000_000.0
MODEL = "claude-sonnet-4.6"


def _time(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


def _metrics(input, output, nano_credits=0, requests=None):
    usage = {"inputTokens": input, "outputTokens": output}
    return {"usage": usage, "totalNanoAiu": nano_credits, "requests": {"count": requests}}


class Log:
    def __init__(self, home, id="s1", *, at=START, **header):
        self.id, self.at, self.count, self.marks_requests = id, at, 0, True
        self.folder = home / ".copilot" / "session-state" / id
        self.path, self.shop = self.folder / "events.jsonl", home / "shop"
        self.folder.mkdir(parents=True)
        (self.shop / ".git").mkdir(parents=True, exist_ok=True)
        header = {"copilotVersion": "1.0.64", "startTime": _time(at), "context": {"cwd": str(self.shop)}} | header
        self.add("session.start", after_s=0, sessionId=id, selectedModel=MODEL, **header)

    def add(self, type, *, after_s=0.25, agent=None, **data):
        self.at, self.count = self.at + after_s, self.count + 1
        record = {"type": type, "data": data, "id": f"{self.id}-{self.count}", "timestamp": _time(self.at)}
        with self.path.open("a") as file:
            print(json.dumps(record | ({"agentId": agent} if agent else {})), file=file)
        return self

    def prompt(self, text="Fix the cart.", **data):
        return self.add("user.message", content=text, **data)

    def headless(self):
        return self.add("system.message", role="system", content="You are running in non-interactive mode.")

    def mark(self, edge, agent=None):
        return self.add(f"assistant.turn_{edge}", agent=agent) if self.marks_requests and not agent else self

    def say(self, text="Done.", *, agent=None, **data):
        self.mark("start", agent).add("assistant.message", agent=agent, content=text, toolRequests=[], **data)
        return self.mark("end", agent)

    def begin(self, tool, arguments, *, agent=None):
        self.call_id = f"call-{self.count}"
        request = {"toolCallId": self.call_id, "name": tool, "arguments": arguments}
        self.mark("start", agent).add("assistant.message", agent=agent, content="", toolRequests=[request])
        return self.add(
            "tool.execution_start", agent=agent, toolCallId=self.call_id, toolName=tool, arguments=arguments
        )

    def finish(self, output="", *, agent=None, call=None, **data):
        data = {"success": False} | data if "error" in data else {"success": True, "result": {"content": output}} | data
        return self.add("tool.execution_complete", agent=agent, toolCallId=call or self.call_id, **data).mark(
            "end", agent
        )

    def call(self, tool, arguments, output="", **data):
        return self.begin(tool, arguments, agent=data.get("agent")).finish(output, **data)

    def bash(self, command, output="", code=0, **data):
        status = f"<shellId: {self.count} completed with exit code {code}>"
        return self.call(
            "bash", {"command": command, "description": f"Try {self.count}"}, f"{output}\n{status}", **data
        )

    def start_shell(self, command, shell="7", **arguments):
        status = f"<command started in background with shellId: {shell}>"
        return self.call("bash", {"command": command, "mode": "async", **arguments}, status)

    def edit(self, path="cart.py"):
        return self.call("edit", {"path": str(self.shop / path), "new_str": str(self.count)}, "Updated.")

    def delegate(self, agent, **arguments):
        self.begin("task", {"description": "Look into it", "agent_type": "task", **arguments})
        self.add("subagent.started", agent=agent, toolCallId=self.call_id, agentName="task")
        return self.finish(f"Agent started in background with agent_id: {agent}-1. Wait.") if arguments else self

    def shut_down(self, kind="routine", **by_model):
        metrics = {model: _metrics(*totals) for model, totals in by_model.items()}
        return self.add("session.shutdown", shutdownType=kind, modelMetrics=metrics)

    def check(self, after_s=30):
        return headway.check(self.folder.parent, now=datetime.fromtimestamp(self.at + after_s, UTC))

    def runs(self, after_s=30):
        return sorted(self.check(after_s).runs, key=lambda run: run.started_at)
