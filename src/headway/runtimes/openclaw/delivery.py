"""Deliver a recovery message through OpenClaw's gateway. The address is a session's key."""

from collections.abc import Sequence

import msgspec

tool_names: Sequence[str] = (
    "apply_patch", "browser", "cron", "edit", "exec", "message", "process", "read", "sessions_history",
    "sessions_list", "sessions_send", "sessions_spawn", "subagents", "web_fetch", "web_search", "write",
)  # fmt: skip


def describe(action: str, address: str) -> str | None:
    is_session_key = address.startswith("agent:")
    return f"`openclaw gateway call {_method(action)}` sends the message to {address}." if is_session_key else None


def command(action: str, address: str, message: str, idempotency_key: str) -> Sequence[str]:
    target = {"sessionKey": address, "queueMode": "steer"} if action == "nudge" else {"key": address}
    params = msgspec.json.encode(target | {"message": message, "idempotencyKey": idempotency_key})
    return ["openclaw", "gateway", "call", _method(action), "--params", params.decode(), "--json"]


def _method(action: str) -> str:
    """Return the gateway's method: a nudge steers the current turn, and any other action starts a new one."""
    return "chat.send" if action == "nudge" else "sessions.send"
