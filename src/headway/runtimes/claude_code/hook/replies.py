"""Reply to a hook with an approved recovery's message: as context after a call, or by blocking a stop.

Claude Code gives an asynchronous hook's reply to the lead agent, later, whichever agent made the call. So a nudge
takes two hooks. The asynchronous one creates a flag file when a message is ready. The blocking one is a line of
shell that starts Python only while a flag exists.
"""

import json
import os
import time

from headway.client import JsonObject, inbox
from headway.client.spool import discard

FLAG_FOLDER = "hook-mail"
MODE_VARIABLE = "HEADWAY_HOOK_REPLIES"
MAX_HOLD_S = 30.0

_POLL_INTERVAL_S = 0.25
_ACKNOWLEDGE_TIMEOUT_S = 0.5
_FLAG_MAX_AGE_S = 900.0
_HOLD_STOPS_FLAG = "hold-stops"


def holds_stops(folder: str) -> bool:
    """Return whether the server last said that a task has `hold_stop`. If not, a stop never waits for it."""
    return os.path.exists(os.path.join(folder, _HOLD_STOPS_FLAG))


def update_flags(folder: str, payload: JsonObject) -> None:
    """Ask whether a message is ready for the payload's run, and whether stops are held. Record both as flags."""
    if not (run := _run_of(payload)) or not (response := inbox.fetch(folder, "hook", [run], peek=True)):
        return
    if response.holds_stops != holds_stops(folder):
        (_touch if response.holds_stops else discard)(os.path.join(folder, _HOLD_STOPS_FLAG))
    if response.hold:
        os.makedirs(os.path.join(folder, FLAG_FOLDER), 0o700, exist_ok=True)
        _touch(_flag_path(folder, run))


def reply_after_call(folder: str, payload: JsonObject) -> None:
    """If the payload's run is flagged, give it its message as context. Then remove stale flags."""
    run = _run_of(payload)
    # When several calls end together, only one of their hooks deletes the flag.
    if run and discard(_flag_path(folder, run)) and (response := inbox.fetch(folder, "hook", [run])):
        for message in response.messages[:1]:
            context = {"hookEventName": payload["hook_event_name"], "additionalContext": message.text}
            _write_reply({"hookSpecificOutput": context})
            inbox.acknowledge(folder, message)
    with os.scandir(flag_folder := os.path.join(folder, FLAG_FOLDER)) as flags:
        for flag in flags:
            if flag.stat().st_mtime < time.time() - _FLAG_MAX_AGE_S:
                discard(flag.path)
    if not os.listdir(flag_folder):
        os.rmdir(flag_folder)


def reply_at_stop(folder: str, run: tuple[str, str], started_at: float) -> None:
    """Hold a stop while the run's checks are running, and block it if a message comes. `started_at` is monotonic."""
    while (left := started_at + MAX_HOLD_S - _ACKNOWLEDGE_TIMEOUT_S - time.monotonic()) > 0:
        response = inbox.fetch(folder, "stop_hook", [run], min(left, inbox.TIMEOUT_S))
        if response and response.messages:
            _write_reply({"decision": "block", "reason": response.messages[0].text})
            inbox.acknowledge(folder, response.messages[0], _ACKNOWLEDGE_TIMEOUT_S)
        if not response or response.messages or not response.hold:
            return
        time.sleep(min(_POLL_INTERVAL_S, left))


def _run_of(payload: JsonObject) -> tuple[str, str] | None:
    """Return the payload's operation and run. The server resolves a wake-up's prompt id to the run it continues."""
    run = payload.get("agent_id") or payload.get("prompt_id")
    return (payload["session_id"], run) if run and isinstance(run, str) else None


def _flag_path(folder: str, run: tuple[str, str]) -> str:
    return os.path.join(folder, FLAG_FOLDER, run[1].encode().hex()[:200])


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT, 0o600))


def _write_reply(reply: object) -> None:
    os.write(1, json.dumps(reply).encode() + b"\n")
