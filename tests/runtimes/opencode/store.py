"""OpenCode's data folder, written as OpenCode writes it: from a capture, or step by step."""

import json
import sqlite3
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import headway

CAPTURES = Path(__file__).parent / "captures"
START = datetime(2026, 12, 1, tzinfo=UTC).timestamp()
SCHEMA = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = WAL;
    CREATE TABLE session (
        id TEXT PRIMARY KEY, parent_id, directory, title, version, cost, tokens_input, tokens_output, tokens_reasoning,
        tokens_cache_read, tokens_cache_write, revert, permission, time_created INTEGER, time_updated INTEGER);
    CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT, time_created INTEGER, time_updated INTEGER, data);
    CREATE TABLE part (id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, time_created, time_updated, data);
    CREATE TABLE credential (id, value);
    CREATE INDEX session_parent ON session (parent_id);
    CREATE INDEX message_session ON message (session_id, time_created, id);
    CREATE INDEX part_message ON part (message_id, id);
"""
HEADLESS = json.dumps([{"permission": "question", "pattern": "*", "action": "deny"}])


def writes_of(capture):
    return [json.loads(line) for line in (CAPTURES / f"{capture}.ndjson").read_text().splitlines()]


def iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Store:
    def __init__(self, folder, now=START):
        self.folder, self.path, self.now = folder, folder / "opencode.db", now
        (folder / "log").mkdir(parents=True)
        self.connection = sqlite3.connect(self.path, isolation_level=None)
        self.connection.executescript(SCHEMA)
        self.sql = self.connection.execute
        self._numbers = count()

    def replay(self, *writes):
        for write in writes:
            self.now = write["at"] / 1000
            if "log" in write:
                self.append_to_log(write["log"] + "\n")
            for table in write.keys() - {"at", "log"}:
                self.put(table, **write[table])
        return self

    def put(self, table, deleted=None, **row):
        if deleted:
            self.sql(f"DELETE FROM {table} WHERE id = ?", (deleted,))
            return
        values = [json.dumps(value) if isinstance(value, dict) else value for value in row.values()]
        names, changes = ", ".join(row), ", ".join(f"{name} = excluded.{name}" for name in row)
        marks = ", ".join("?" * len(row))
        self.sql(f"INSERT INTO {table} ({names}) VALUES ({marks}) ON CONFLICT DO UPDATE SET {changes}", values)

    def append_to_log(self, text):
        with (self.folder / "log/opencode.log").open("a") as log:
            log.write(text)

    def log(self, text, process="a1"):
        self.append_to_log(f"timestamp={iso(self.now)} level=INFO run={process} message={text}\n")

    def new_id(self, prefix):
        return f"{prefix}_{next(self._numbers):08}"

    def tick(self, seconds=0.1):
        """Move the clock on, and return the time in milliseconds."""
        self.now = round(self.now + seconds, 3)
        return round(self.now * 1000)

    def session(self, **columns):
        return Session(self, columns)

    def check(self, after_s=0.0):
        return headway.check(self.path, now=iso(self.now + after_s + 0.001))


class Session:
    def __init__(self, store, columns):
        self.store, self.id, at = store, store.new_id("ses"), store.tick()
        usual = {"directory": "/srv/demo/shop", "title": f"New session - {iso(store.now)}", "version": "1.19.5"}
        store.put("session", id=self.id, time_created=at, time_updated=at, **usual | columns)

    def _message(self, role, **data):
        id, at = self.store.new_id("msg"), self.store.tick()
        data = {"role": role, "time": {"created": at}, "agent": "build", **data}
        self.store.put("message", id=id, session_id=self.id, time_created=at, time_updated=at, data=data)
        return id, data

    def part(self, data, message=None, id=None):
        id, message = id or self.store.new_id("prt"), message or self.reply_id
        self.store.put(
            "part", id=id, message_id=message, session_id=self.id, time_updated=self.store.tick(0), data=data
        )
        return id

    def prompt(self, text="Fix the total", format=None, **part):
        self.prompt_id, _ = self._message("user", format=format)
        self.part({"type": "text", "text": text, **part}, self.prompt_id)
        self.store.put("session", id=self.id, time_updated=self.store.tick(0))
        return self

    def begin(self, process=None, **data):
        usual = {"modelID": "claude-sonnet-4-6", "providerID": "anthropic"}
        self.reply_id, self._reply = self._message("assistant", **usual | data)
        if process:
            self.store.log(f"process session.id={self.id} messageID={self.reply_id}", process)
        return self

    def call(self, tool, metadata=None, **input):
        state = {"status": "running", "input": input, "metadata": metadata, "time": {"start": self.store.tick()}}
        data = {"type": "tool", "tool": tool, "state": state}
        return self.part(data), data

    def change(self, call, **state):
        call[1]["state"] |= state
        self.part(call[1], id=call[0])
        return self

    def result(self, call, output="", *, after_s=0.1, **state):
        time = call[1]["state"]["time"] | {"end": self.store.tick(after_s)}
        return self.change(call, status="error" if "error" in state else "completed", output=output, time=time, **state)

    def end(self, finish="tool-calls", tokens=None, cost=0.01, **data):
        self.part({"type": "step-finish", "tokens": tokens or {"input": 100, "output": 50}, "cost": cost})
        time = self._reply["time"] | {"completed": self.store.tick()}
        self.store.put("message", id=self.reply_id, data=self._reply | {"finish": finish, "time": time, **data})
        return self

    def use(self, tool, output="", metadata=None, **input):
        return self.result(self.begin().call(tool, metadata, **input), output).end()

    def run(self, command, output="", exit=0, **input):
        return self.use("bash", output, {"exit": exit}, command=command, **input)

    def say(self, text="Done.", finish="stop", **more):
        self.begin().part({"type": "text", "text": text})
        return self.end(finish, **more)
