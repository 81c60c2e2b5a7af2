"""Write a session file as Gemini CLI does."""

import json
from itertools import count

import headway
from headway.model.time import as_datetime
from tests.story import EPOCH

ID = "5e551011-0000-4000-8000-000000000001"
TOKENS = {"input": 1000, "cached": 400, "thoughts": 20, "tool": 5}
SHELL = "run_shell_command"

_numbers = count()


class Session:
    def __init__(self, chats, *, records_open_calls=True, name="session-1-5e551011.jsonl", at=EPOCH, **header):
        self.path, self.at, self.records_open_calls = chats / name, at, records_open_calls
        self.path.parent.mkdir(exist_ok=True)
        self.write({"sessionId": ID, "projectHash": "0" * 64, "startTime": self.time, "kind": "main"} | header)
        if records_open_calls and not header:
            self.message("user", [{"text": "<session_context>\n</session_context>"}], after_s=0)

    @property
    def time(self):
        return as_datetime(self.at).isoformat()

    def write(self, *records):
        with self.path.open("a") as file:
            file.writelines(f"{json.dumps(record)}\n" for record in records)

    def message(self, kind, content, *, after_s=1, **more):
        self.at += after_s
        message = {"id": f"m{next(_numbers)}", "timestamp": self.time, "type": kind, "content": content, **more}
        self.write(message, {"$set": {"lastUpdated": self.time}})
        return message

    def prompt(self, text="Fix the cart", *, after_s=10, **more):
        return self.message("user", [{"text": text}], after_s=after_s, **more)

    def reply(self, text="Done.", **tokens):
        tokens = TOKENS | {"output": len(text) // 4 + 1} | tokens
        self.latest = self.message("gemini", text, tokens=tokens, model="gemini-2.5-pro")

    def start(self, *calls, text="", **tokens):
        """Each call is a tool and its arguments."""
        self.reply(text, **{"output": len(text) // 4 + 25 * len(calls)} | tokens)
        self.calls = [{"id": f"c{next(_numbers)}", "name": name, "args": args} for name, args in calls]
        if self.records_open_calls:
            self.set_status("scheduled")

    def set_status(self, status):
        self.write(self.latest | {"toolCalls": [c | {"status": status, "timestamp": self.time} for c in self.calls]})

    def finish(self, output="", *, status="success", after_s=1, **more):
        self.at += after_s
        response = {"output" if status == "success" else "error": output}
        parts = [{"functionResponse": {"id": c["id"], "name": c["name"], "response": response}} for c in self.calls]
        ended = {"status": status, "timestamp": self.time, **more}
        calls = [call | ended | {"result": [part]} for call, part in zip(self.calls, parts, strict=True)]
        self.write(self.latest | {"toolCalls": calls})
        self.message("user", parts, after_s=0)

    def call(self, tool, output="", **arguments):
        self.start((tool, arguments))
        self.finish(output)

    def subagent(self, id, prompt):
        options = {"records_open_calls": self.records_open_calls, "sessionId": id, "kind": "subagent"}
        child = Session(self.path.parent / ID, name=f"{id}.jsonl", at=self.at, **options)
        child.prompt(prompt, after_s=0.5)
        return child

    def check(self, later_s=0):
        return headway.check(self.path.parent, now=as_datetime(self.at + later_s))
