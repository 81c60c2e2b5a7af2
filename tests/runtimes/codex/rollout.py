"""Write a rollout, a record at a time."""

import json
from datetime import UTC, datetime
from itertools import count

import headway

START = datetime(2026, 7, 24, 12, tzinfo=UTC).timestamp()
_serial = count()


def time_ordered_id(at):
    stamp = f"{int(at * 1000):012x}"
    return f"{stamp[:8]}-{stamp[8:]}-7000-8000-{next(_serial):012x}"


def shell_output(text="", code=0):
    state = "Process running with session ID 41" if code is None else f"Process exited with code {code}"
    return f"Chunk ID: {next(_serial):06x}\nWall time: 0.{next(_serial)} seconds\n{state}\nOutput:\n{text}"


class Rollout:
    def __init__(self, sessions, at=START, version="0.177.3", **meta):
        self.sessions, self.at, self.id = sessions, at, time_ordered_id(at)
        self.path = sessions / f"{datetime.fromtimestamp(at, UTC):%Y/%m/%d}" / f"rollout-start-{self.id}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.write(
            "session_meta", **{"id": self.id, "cwd": "/srv/demo/shop", "source": "cli"} | meta, cli_version=version
        )

    def write(self, kind, after=1, **payload):
        self.at += after
        record = {"timestamp": datetime.fromtimestamp(self.at, UTC).isoformat(), "type": kind, "payload": payload}
        with self.path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        return self

    def begin(self, turn=None, **context):
        self.turn = turn or time_ordered_id(self.at)
        self.write("event_msg", type="task_started", turn_id=self.turn)
        return self.write("turn_context", **{"model": "gpt-5", "approval_policy": "on-request"} | context)

    def prompt(self, **context):
        return self.begin(**context).write("event_msg", type="user_message", message="Mend the secret plan.")

    def call(self, name="exec_command", id=None, **arguments):
        self.last_call = id or f"call_{next(_serial)}"
        fields = {"name": name, "call_id": self.last_call, "arguments": json.dumps(arguments)}
        return self.write("response_item", type="function_call", **fields)

    def output(self, output, after=1):
        return self.write("response_item", after, type="function_call_output", call_id=self.last_call, output=output)

    def shell(self, cmd, text="", code=0, **arguments):
        return self.call(cmd=cmd, **arguments).output(shell_output(text, code))

    def complete(self, message="Done.", **fields):
        return self.write("event_msg", type="task_complete", turn_id=self.turn, last_agent_message=message, **fields)

    def spawn(self, nickname, version="0.130.0"):
        self.call("spawn_agent", message="Look into the secret plan.")
        source = {"subagent": {"thread_spawn": {"parent_thread_id": self.id}}}
        child = Rollout(self.sessions, self.at, version, source=source, agent_nickname=nickname)
        self.output(json.dumps({"agent_id": child.id}))
        return child.prompt()

    def check(self, later=0, path=None):
        return headway.check(path or self.sessions, now=datetime.fromtimestamp(self.at + later, UTC))
