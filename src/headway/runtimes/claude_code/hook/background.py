"""Recognise the background work that a call starts. The hook and the transcript reader share this."""

from headway.client import JsonObject

# A workflow states no limit. Its agents are runs of their own, so one that hangs is seen much sooner than this.
WORKFLOW_LIMIT_S = 4 * 3600.0
_NOTICE_LAGS_S = 60.0
_MAX_TIMEOUT_MS = 1e12


def is_headless(entrypoint: object) -> bool:
    """Return whether Claude Code runs under `-p` or an Agent SDK."""
    return entrypoint in ("sdk-cli", "sdk-py", "sdk-ts")


def task_started(tool: object, arguments: JsonObject, outcome: JsonObject) -> "tuple[str, float | None, bool] | None":
    """Return the id of the task that a call left running, the seconds that it has if limited, and whether it ends.

    A server, or a monitor with no deadline, is not meant to end.
    """
    if id := outcome.get("backgroundTaskId"):
        from headway.detection.commands import is_service

        return str(id), None, not is_service(arguments.get("command"))
    if tool not in ("Monitor", "Workflow") or not (id := outcome.get("taskId")):
        return None
    if tool == "Workflow":
        return str(id), WORKFLOW_LIMIT_S, True
    timeout_ms = outcome.get("timeoutMs") or arguments.get("timeout_ms")
    if outcome.get("persistent") or not (isinstance(timeout_ms, int | float) and 0 < timeout_ms < _MAX_TIMEOUT_MS):
        return str(id), None, False
    return str(id), timeout_ms / 1000 + _NOTICE_LAGS_S, True


def wait_fields(id: str, due_at: float | None, now: float) -> JsonObject:
    """Return the fields of a wait on a task. One with no limit may be a server, so its wait lapses."""
    wait = {"wait": f"background:{id[:200]}", "blocker_type": "external"}
    if due_at is None or due_at <= now:
        return {**wait, "blocker": f"background command {id[:64]}", "lapses": True}
    return {**wait, "blocker": f"background task {id[:64]}", "due_in_s": due_at - now}
