"""Read the gateway's own database: its processes, cron jobs, approvals, and how turns ended."""

from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from headway.model.events import Instant
from headway.model.parsing import label
from headway.model.records import Process
from headway.runtimes.stores.database import Database, StoreError
from headway.runtimes.tail import dig, seconds

NEWEST_STATE_SCHEMA = 18

# OpenClaw's audit log, session index, trajectories and tasks each have words of their own for these.
RESULTS: dict[object, Literal["done", "failed", "cancelled"]] = {
    **dict.fromkeys(("succeeded", "success", "done", "ok"), "done"),
    **dict.fromkeys(("failed", "error", "blocked", "timeout", "timed_out", "lost"), "failed"),
    **dict.fromkeys(("cancelled", "killed", "interrupted"), "cancelled"),
}


class TurnEnd(Struct, frozen=True):
    session: str
    at: Instant
    status: str
    turn: str | None = None
    is_summary: bool = False
    """It only describes the session as a whole, so what the transcript says of a turn comes first."""


class Approval(Struct, frozen=True):
    id: str
    session: str
    """The session's id or key."""
    at: Instant
    expires_at: Instant | None
    resolved_at: Instant | None


class Firing(Struct, frozen=True):
    """One execution of a cron job."""

    id: str
    job_id: str
    name: str | None
    agent: str | None
    session: str | None
    at: Instant
    ended_at: Instant | None
    status: str


class Job(Struct, frozen=True):
    id: str
    name: str
    agent: str
    enabled: bool
    is_built_in: bool
    updated_at: Instant | None
    definition: dict[str, Any]
    state: dict[str, Any]

    @property
    def kind(self) -> object:
        return dig(self.definition, "payload", "kind")

    @property
    def schedule(self) -> object:
        return self.definition.get("schedule")


class Boot(Struct, frozen=True):
    process: Process
    at: Instant
    ended_at: Instant | None


class Lease(Struct, frozen=True):
    process: Process | None
    host: str | None
    at: Instant
    renewed_at: Instant
    expires_at: Instant


class State(Struct, frozen=True):
    jobs: dict[str, Job] = {}
    firings: list[Firing] = []
    turn_ends: list[TurnEnd] = []
    approvals: list[Approval] = []
    undelivered: frozenset[str] = frozenset()
    """The session keys of subagents whose result has not reached their parent."""
    boots: list[Boot] = []
    lease: Lease | None = None
    problems: list[str] = []


def process_of(pid: object, start: object, seen_at: Instant | None) -> Process | None:
    if not isinstance(pid, int) or not 0 < pid < 2**31:
        return None
    return Process(pid, None if start is None else str(start), seen_at)


def _object(text: object) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(text, str | bytes):
            return msgspec.json.decode(text, type=dict[str, Any])
    return None


def read_state(database: Database, since: Instant) -> State:
    """Return all that is still open, and what has ended since then."""
    if not database.tables & {"cron_jobs", "task_runs", "audit_events", "state_leases", "subagent_runs"}:
        if database.version >= NEWEST_STATE_SCHEMA:
            raise StoreError("it has none of the tables that Headway reads")
        return State()
    since_ms = since * 1000
    problems: list[str] = []
    undelivered = "runtime = 'subagent' AND delivery_status IN ('pending', 'session_queued', 'failed')"
    return State(
        jobs=_jobs(database, problems),
        firings=_firings(database, since_ms),
        turn_ends=_turn_ends(database, since_ms),
        approvals=_approvals(database, since_ms),
        undelivered=frozenset(key for (key,) in database.rows("task_runs", "child_session_key", undelivered)),
        boots=_boots(database),
        lease=_lease(database),
        problems=problems,
    )


def _jobs(database: Database, problems: list[str]) -> dict[str, Job]:
    jobs = {}
    columns = "job_id name enabled agent_id? declaration_key? updated_at job_json state_json"
    for id, name, enabled, agent, declared, updated, *texts in database.rows("cron_jobs", columns):
        definition, state = _object(texts[0]), _object(texts[1] or "{}")
        if definition is None or state is None or not label(id):
            problems.append(f"cron job {str(name or id)[:64]!r} is not valid JSON, so its schedule is not watched")
            continue
        names = (label(name) or id[:64], label(agent) or "main")
        jobs[id] = Job(id[:64], *names, bool(enabled), bool(declared), seconds(updated), definition, state)
    return jobs


def _firings(database: Database, since_ms: float) -> list[Firing]:
    columns = "task_id source_id label agent_id child_session_key started_at created_at ended_at status detail_json?"
    rows = database.rows("task_runs", columns, "runtime = 'cron' AND coalesce(ended_at, ?) >= ?", since_ms, since_ms)
    firings = []
    for id, job, name, agent, key, started, created, ended, status, detail in rows:
        if (at := seconds(started or created)) and label(job):
            # A firing that was skipped is stored as one that failed.
            status = "skipped" if dig(_object(detail), "status") == "skipped" else str(status)[:32]
            session = label(str(key).partition(":run:")[2])
            firings.append(Firing(str(id)[:64], job, label(name), label(agent), session, at, seconds(ended), status))
    return firings


def _turn_ends(database: Database, since_ms: float) -> list[TurnEnd]:
    # A message that was cancelled while it was queued is finished without having started, and ends no turn.
    audited = (
        "action = 'agent.run.finished' AND occurred_at >= ?"
        " AND run_id IN (SELECT run_id FROM audit_events WHERE action = 'agent.run.started')"
    )
    rows = database.rows("audit_events", "session_id occurred_at status run_id", audited, since_ms)
    return [TurnEnd(session, at, status, turn) for session, when, status, turn in rows if (at := seconds(when))]


def _approvals(database: Database, since_ms: float) -> list[Approval]:
    columns = "approval_id source_session_id source_session_key created_at_ms expires_at_ms status updated_at_ms"
    # With no approver connected it is denied at once, and nobody was ever asked.
    asked = "(status = 'pending' OR updated_at_ms >= ?) AND terminal_reason IS NOT 'no-route'"
    return [
        Approval(str(id)[:128], session or key, at, seconds(expires), None if status == "pending" else seconds(updated))
        for id, session, key, created, expires, status, updated in database.rows(
            "operator_approvals", columns, asked, since_ms
        )
        if (at := seconds(created))
    ]


def _boots(database: Database) -> list[Boot]:
    # A second gateway that finds the first one running fails to start, and replaces nothing.
    served = "coalesce(outcome, '') NOT LIKE 'startup%' ORDER BY started_at_ms"
    return [
        Boot(process, at, seconds(ended))
        for pid, started, ended in database.rows("gateway_boot_lifecycle", "pid started_at_ms completed_at_ms", served)
        if (at := seconds(started)) and (process := process_of(pid, None, at))
    ]


def _lease(database: Database) -> Lease | None:
    columns = "created_at heartbeat_at expires_at payload_json"
    for *times, payload in database.rows("state_leases", columns, "scope = 'gateway-owner'"):
        at, renewed_at, expires_at = map(seconds, times)
        if at and renewed_at and expires_at:
            owner = dig(_object(payload), "owner")
            process = process_of(dig(owner, "pid"), dig(owner, "startedAt"), renewed_at)
            return Lease(process, label(dig(owner, "host")), at, renewed_at, expires_at)
    return None
