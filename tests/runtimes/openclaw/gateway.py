"""Write a state folder as OpenClaw does, in either generation of storage."""

import json
import platform
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from itertools import count

import zstandard

import headway

START = datetime(2026, 7, 24, 12, tzinfo=UTC).timestamp()
PID = 2**31 - 2
_serial = count()

_STATE = """
PRAGMA user_version = 18;
CREATE TABLE cron_jobs (job_id PRIMARY KEY, name, enabled, agent_id, declaration_key, updated_at, job_json, state_json);
CREATE TABLE task_runs (task_id PRIMARY KEY, runtime, source_id, label, agent_id, child_session_key, started_at,
    created_at, ended_at, status, delivery_status, detail_json);
CREATE TABLE audit_events (action, session_id, occurred_at, status, run_id);
CREATE TABLE operator_approvals (approval_id PRIMARY KEY, source_session_id, source_session_key, created_at_ms,
    expires_at_ms, status, updated_at_ms, terminal_reason);
CREATE TABLE gateway_boot_lifecycle (pid PRIMARY KEY, started_at_ms, completed_at_ms, outcome);
CREATE TABLE state_leases (scope PRIMARY KEY, created_at, heartbeat_at, expires_at, payload_json);
CREATE TABLE device_auth_tokens (token);
"""
_AGENT = """
PRAGMA user_version = 23;
CREATE TABLE session_windows (session_id PRIMARY KEY, session_key, created_at, updated_at, status, ended_at);
CREATE TABLE transcript_events (session_id, seq, created_at, event_json, event_zstd, PRIMARY KEY (session_id, seq));
CREATE TABLE auth_profile_store (secret);
"""


def ms(at):
    return None if at is None else round(at * 1000)


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute(statement, values)


def put(path, table, **row):
    sql(path, f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values())


def _create(path, schema):
    if not path.exists():
        path.parent.mkdir(parents=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {schema}")
    return path


class Gateway:
    def __init__(self, folder, storage="sqlite", at=START):
        self.folder, self.storage, self.at = folder, storage, at
        self.state = _create(folder / "state" / "openclaw.sqlite", _STATE)
        self.boot()

    def later(self, seconds):
        self.at += seconds
        return self

    def boot(self, pid=PID):
        self.pid, self.booted_at = pid, self.at
        put(self.state, "gateway_boot_lifecycle", pid=pid, started_at_ms=ms(self.at))
        return self

    def renew_lease(self, host=None):
        owner = json.dumps({"owner": {"pid": self.pid, "host": host or platform.node()}})
        times = {"created_at": ms(self.booted_at), "heartbeat_at": ms(self.at), "expires_at": ms(self.at + 300)}
        put(self.state, "state_leases", scope="gateway-owner", payload_json=owner, **times)
        return self

    def session(self, key="agent:main:main", **header):
        return Session(self, key, header)

    def job(self, schedule, kind="agentTurn", enabled=True, updated_at=START, built_in=None, **state):
        row = {"job_id": "job-1", "name": "digest", "agent_id": "main", "declaration_key": built_in}
        definition = json.dumps({"schedule": schedule, "payload": {"kind": kind, "message": "the secret plan"}})
        put(self.state, "cron_jobs", **row, enabled=enabled, updated_at=ms(updated_at), job_json=definition)
        sql(self.state, "UPDATE cron_jobs SET state_json = ?", json.dumps(state))
        return self

    def firing(self, at, status, session=None, detail=None):
        row = {"task_id": f"task-{at:.0f}", "runtime": "cron", "source_id": "job-1", "detail_json": json.dumps(detail)}
        key = session and f"agent:main:cron:job-1:run:{session.id}"
        ended_at = None if status == "running" else ms(self.later(1).at)
        put(self.state, "task_runs", **row, child_session_key=key, started_at=ms(at), ended_at=ended_at, status=status)
        return self

    def fire(self):
        return self.session("agent:main:cron:job-1").prompt("[cron:job-1 digest] Write up the secret plan.")

    def check(self, later=0, path=None):
        return headway.check(path or self.folder, now=datetime.fromtimestamp(self.at + later + 0.01, UTC))


class Session:
    def __init__(self, gateway, key, header):
        self.gateway, self.key, self.id, self.seq = gateway, key, f"session-{next(_serial)}", count()
        self.check, agent = gateway.check, gateway.folder / "agents" / key.split(":")[1]
        if gateway.storage == "sqlite":
            self.path = _create(agent / "agent" / "openclaw-agent.sqlite", _AGENT)
            times = {"created_at": ms(gateway.at), "updated_at": ms(gateway.at)}
            put(self.path, "session_windows", session_id=self.id, session_key=key, **times)
        else:
            self.path = agent / "sessions" / f"{self.id}.jsonl"
            self.path.parent.mkdir(parents=True, exist_ok=True)
            index = self.path.with_name("sessions.json")
            known = json.loads(index.read_text()) if index.exists() else {}
            index.write_text(json.dumps(known | {key: {"sessionId": self.id}}))
        self.write(**{"type": "session", "id": self.id, "version": 3, "cwd": "/srv/demo/shop"} | header)

    def write(self, after=0.5, **entry):
        at = self.gateway.later(after).at
        text = json.dumps({"id": f"e{next(_serial)}", "timestamp": datetime.fromtimestamp(at, UTC).isoformat()} | entry)
        if self.gateway.storage == "sqlite":
            held = {"event_zstd": zstandard.compress(text.encode())} if len(text) >= 1024 else {"event_json": text}
            put(self.path, "transcript_events", session_id=self.id, seq=next(self.seq), created_at=ms(at), **held)
        else:
            with self.path.open("a") as file:
                file.write(text + "\n")
        return self

    def message(self, role, after=0.5, **fields):
        self.last_message = {"role": role, "timestamp": ms(self.gateway.at + after), **fields}
        return self.write(after, type="message", parentId=None, message=self.last_message)

    def prompt(self, text="Mend the secret plan.", **provenance):
        return self.message("user", content=text, provenance=provenance or None)

    def notice(self, tool, sender=None):
        return self.prompt("A secret notice.", kind="internal_system", sourceTool=tool, sourceSessionKey=sender)

    def _assistant(self, block, stop_reason):
        usage = {"input": 1000, "output": 10, "cost": {"total": 0.1}}
        return self.message("assistant", content=[block], stopReason=stop_reason, model="mock", usage=usage)

    def reply(self, text="The secret is safe."):
        return self._assistant({"type": "text", "text": text}, "stop")

    def error(self):
        return self.message("assistant", stopReason="error", errorMessage="429 for /srv/secret", errorCode="429")

    def call(self, tool="exec", **arguments):
        self.call_id = f"call_{next(_serial)}"
        self.is_wrapped = self.gateway.storage == "sqlite" and tool not in ("exec", "write", "sessions_yield")
        name, arguments = ("tool_call", {"id": tool, "args": arguments}) if self.is_wrapped else (tool, arguments)
        return self._assistant(
            {"type": "toolCall", "id": self.call_id, "name": name, "arguments": arguments}, "toolUse"
        )

    def result(self, text="ok", after=0.5, **details):
        result = {"content": [{"type": "text", "text": text}], "details": details}
        if self.is_wrapped:
            result = {"content": [{"type": "text", "text": "{}"}], "details": {"tool": {}, "result": result}}
        return self.message("toolResult", after, toolCallId=self.call_id, isError=False, **result)

    def spawn(self, agent="main"):
        key = f"agent:{agent}:subagent:{next(_serial)}"
        self.call("sessions_spawn", task=key).result(key, status="accepted", childSessionKey=key)
        return self.gateway.session(key).prompt("[Subagent Context] You are running as a subagent (depth 1/5).")

    def yield_turn(self):
        return self.call("sessions_yield").result(status="yielded")

    def audit(self, status, started=True):
        row = {"session_id": self.id, "run_id": f"run-{next(_serial)}", "occurred_at": ms(self.gateway.later(0.1).at)}
        for action in ("started", "finished")[not started :]:
            put(self.gateway.state, "audit_events", action=f"agent.run.{action}", status=status, **row)
        return self
