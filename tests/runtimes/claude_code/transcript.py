"""Write a transcript row by row, for what no capture shows."""

import json
from itertools import count

from tests.story import seconds, time_at

USAGE = {"input_tokens": 1000, "output_tokens": 100}


class Transcript:
    def __init__(self, folder, session="session", agent=None, **common):
        self.session, self._folder = session, folder
        self.path = folder / (f"{session}/subagents/agent-{agent}.jsonl" if agent else f"{session}.jsonl")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        self._common = {"sessionId": session, "cwd": "/srv/demo/shop", "gitBranch": "main"} | common
        self._common |= {"agentId": agent, "isSidechain": True} if agent else {}
        self._ids = (f"{agent or session}-{number}" for number in count(1))
        self._offset = 0.0
        self._call = None

    def child(self, agent):
        return Transcript(self._folder, self.session, agent).at(self._offset)

    def at(self, offset):
        self._offset = seconds(offset)
        return self

    def row(self, type, **fields):
        """Each row takes a second."""
        row = {"type": type, "uuid": next(self._ids), "timestamp": time_at(self._offset)} | self._common | fields
        with self.path.open("a") as out:
            print(json.dumps(row), file=out)
        return self.at(self._offset + 1)

    def user(self, content, **fields):
        return self.row("user", message={"role": "user", "content": content}, **fields)

    def reply(self, block, stop_reason, *, id=None, model="claude-sonnet-4-5", usage=USAGE, **fields):
        message = {"id": id or next(self._ids), "model": model, "stop_reason": stop_reason, "usage": usage}
        return self.row("assistant", message=message | {"content": [block]}, **fields)

    def says(self, text="Done.", stop_reason="end_turn", **fields):
        return self.reply({"type": "text", "text": text}, stop_reason, **fields)

    def opens(self, tool, **arguments):
        self._call = next(self._ids)
        return self.reply({"type": "tool_use", "id": self._call, "name": tool, "input": arguments}, "tool_use")

    def gets(self, content, *, is_error=False, **outcome):
        block = {"type": "tool_result", "tool_use_id": self._call, "content": content, "is_error": is_error}
        return self.user([block], toolUseResult=outcome)
