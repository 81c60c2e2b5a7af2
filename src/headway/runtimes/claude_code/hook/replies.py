"""Give a nudge to the agent that it is for.

Claude Code gives an asynchronous hook's reply to the lead agent, later, whichever agent made the call. So a nudge
takes two hooks. The asynchronous one creates a flag file when a message is ready. The blocking one is a line of
shell that starts Python only while a flag exists.
"""

import os
import time

from headway.client import JsonObject
from headway.client.spool import discard
from headway.runtimes.hooks import server

FLAG_FOLDER = "hook-mail"
MODE_VARIABLE = "HEADWAY_HOOK_REPLIES"

_FLAG_MAX_AGE_S = 900.0


def update_flags(folder: str, payload: JsonObject) -> None:
    """Flag the payload's run if a message is ready for it."""
    if (run := _run_of(payload)) and server.has_message(folder, run):
        os.makedirs(os.path.join(folder, FLAG_FOLDER), 0o700, exist_ok=True)
        server.touch(_flag_path(folder, run))


def reply_after_call(folder: str, payload: JsonObject) -> None:
    """If the payload's run is flagged, give it its message as context. Then remove stale flags."""
    run = _run_of(payload)
    # When several calls end together, only one of their hooks deletes the flag.
    if run and discard(_flag_path(folder, run)):
        server.reply_with_message(folder, run, payload["hook_event_name"])
    with os.scandir(flag_folder := os.path.join(folder, FLAG_FOLDER)) as flags:
        for flag in flags:
            if flag.stat().st_mtime < time.time() - _FLAG_MAX_AGE_S:
                discard(flag.path)
    if not os.listdir(flag_folder):
        os.rmdir(flag_folder)


def _run_of(payload: JsonObject) -> tuple[str, str] | None:
    """Return the payload's operation and run. The server resolves a wake-up's prompt id to the run it continues."""
    run = payload.get("agent_id") or payload.get("prompt_id")
    return (payload["session_id"], run) if run and isinstance(run, str) else None


def _flag_path(folder: str, run: tuple[str, str]) -> str:
    return os.path.join(folder, FLAG_FOLDER, run[1].encode().hex()[:200])
