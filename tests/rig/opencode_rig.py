"""One OpenCode in a temporary home, beside a scripted model. Only for use inside the isolation of `namespace.py`."""

import json
import re
import shlex
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

from model import Model, refuse, say, use
from rig import KEY, Rig, until

TABLES = ("session", "message", "part")
NOW_MS = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
CAPTURES = Path(__file__).parents[1] / "runtimes/opencode/captures"
SESSION_COLUMNS = re.compile(
    r"id|parent_id|directory|title|version|permission|revert|cost|tokens_.*|time_(cre|upd)ated"
)
KEPT_LOG_LINES = re.compile(r"message=(asking|process) ")


def bash(command, **more):
    return use("bash", command=command, description="Run a command", **more)


class RefusingModel(Model):
    refuses_with = None
    """The HTTP status of every reply."""
    overflows_at = None
    """The number of the one request that is too long."""

    def reply_to(self, request):
        if self.requests == self.overflows_at:
            self.requests += 1
            return refuse(400, "api_error", "prompt is too long: 300000 tokens > 200000 maximum")
        if self.refuses_with:
            return refuse(self.refuses_with, "api_error", "Refused for the shop")
        reply = super().reply_to(request)
        return reply if request.get("tools") else say("Cart total")


class OpenCodeRig(Rig):
    """Takes Headway's server and the terminal from the rig for Claude Code."""

    def __init__(self, program, home):
        self.home, self.shop, self.data = home, home / "shop", home / "data"
        self.program, self.folder = program, home / ".local/share/opencode"
        self.model = RefusingModel()
        self.env = {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "TMPDIR": str(home),
            "ANTHROPIC_API_KEY": KEY,
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        }
        self.configure()
        self.shop.mkdir()
        (self.shop / "cart.py").write_text("def total(prices):\n    return sum(prices) - 1\n")
        (self.shop / "test_cart.py").write_text(
            "from cart import total\n\n\ndef test_total():\n    assert total([2]) == 2\n"
        )
        (home / ".gitconfig").write_text("[user]\nname = Rig\nemail = rig@example.com\n")
        for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Open the shop"]):
            subprocess.run(["git", *words], cwd=self.shop, env=self.env, check=True)
        self.command("session", "list")
        self._record_writes()

    def configure(self, **settings):
        provider = {"anthropic": {"options": {"baseURL": f"{self.model.url}/v1"}}}
        self.env["OPENCODE_CONFIG_CONTENT"] = json.dumps({"provider": provider, **settings})

    def command(self, *words):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 240}
        return subprocess.run([self.program, *words], env=self.env, cwd=self.shop, **options).stdout

    def interactive(self, prompt):
        command = "exec " + shlex.join([self.program, "--prompt", prompt])
        self.tmux("new-session", "-d", "-x", "110", "-y", "45", "-c", self.shop, command)

    def await_screen(self, text):
        until(lambda: text in self.tmux("capture-pane", "-p") or time.sleep(0.3), f"{text!r} on the screen", 180)
        return time.time()

    def press(self, *keys):
        for key in keys:
            self.tmux("send-keys", key)
            time.sleep(0.4)

    def pid(self):
        return int(self.tmux("display-message", "-p", "#{pane_pid}"))

    def checked_reasons(self):
        argv = [sys.executable, "-m", "headway", "check", "--json"]
        report = json.loads(subprocess.run(argv, env=self.env, cwd=self.home, capture_output=True).stdout)
        return [run["reason"] for run in sorted(report["runs"], key=lambda run: run["started_at"])]

    def query(self, sql):
        with closing(sqlite3.connect(self.folder / "opencode.db", timeout=10)) as database, database:
            return database.execute(sql).fetchall()

    def await_writes(self, pattern, count=1):
        sql = f"SELECT count(*) FROM rig_write WHERE row LIKE '%{pattern}%'"
        until(lambda: self.query(sql)[0][0] >= count or time.sleep(0.3), pattern, 180)

    def _record_writes(self):
        """Keep every version of every row, since OpenCode overwrites them."""
        self.query("CREATE TABLE rig_write (at, name, row)")
        for table in TABLES:
            columns = [name for _, name, *_ in self.query(f"PRAGMA table_info({table})")]
            row = ", ".join(f"'{n}', " + ("json(new.data)" if n == "data" else f"new.{n}") for n in columns)
            for change, fields in (("INSERT", row), ("UPDATE", row), ("DELETE", "'deleted', old.id")):
                body = f"INSERT INTO rig_write VALUES ({NOW_MS}, '{table}', json_object({fields}));"
                self.query(f"CREATE TRIGGER rig_{table}_{change} AFTER {change} ON {table} BEGIN {body} END")

    def save(self, name, export=None):
        """Write each change of a row, and each line of the log that matters, in order and without this home's path."""
        time.sleep(1.5)  # The log is written once a second.
        writes, rows = [], {}
        for at, table, text in self.query("SELECT at, name, row FROM rig_write ORDER BY rowid"):
            row = json.loads(text)
            if table == "session":
                row = {column: value for column, value in row.items() if SESSION_COLUMNS.fullmatch(column)}
            for key in ("snapshot", "path", "mode"):
                row.get("data", {}).pop(key, None)
            before, rows[row.get("id")] = rows.get(row.get("id"), {}), row
            if changed := {key: value for key, value in row.items() if key not in before or before[key] != value}:
                writes.append({"at": at, table: changed if "deleted" in row else {"id": row["id"], **changed}})
        for line in (self.folder / "log/opencode.log").read_text().splitlines():
            if KEPT_LOG_LINES.search(line):
                at = datetime.fromisoformat(line.split()[0].removeprefix("timestamp=")).timestamp()
                writes.append({"at": round(at * 1000), "log": line.partition(" stack=")[0]})
        lines = (json.dumps(each, separators=(",", ":")) + "\n" for each in sorted(writes, key=lambda each: each["at"]))
        texts = {f"{name}.ndjson": "".join(lines)} | ({f"{name}.json": export} if export else {})
        CAPTURES.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            (CAPTURES / file).write_text(text.replace(str(self.home), "/srv/demo"))
        return f"{len(writes)} writes"
