"""Answer a hook with an approved recovery: context after a call, or a refused stop.

Claude Code gives the answer of a hook that it does not await to the lead, later, whoever made the call. So a nudge
takes two hooks. The usual one, in the background, leaves a flag when one is waiting. The awaited one is a line of
shell that starts Python only while there is a flag.
"""

import json
import os
import time

from headway.client import inbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FLAGS = "hook-mail"
MODE_VARIABLE = "HEADWAY_HOOK_REPLIES"
HELD_AT_MOST_S = 30.0

_ASKS_EVERY_S = 0.25
_LAST_WORD_S = 0.5
_FLAG_STANDS_S = 900.0
_HOLDS_STOPS = "hold-stops"


def holds_stops(folder: str) -> bool:
    """What the server last said. Where no task has `hold_stop`, a stop asks nothing and waits for nothing."""
    return os.path.exists(os.path.join(folder, _HOLDS_STOPS))


def look_ahead(folder: str, payload: "dict[str, Any]") -> None:
    if not (run := _run_of(payload)) or not (mail := inbox.ask(folder, "hook", [run], only_look=True)):
        return
    if bool(mail.get("holds_stops")) != holds_stops(folder):
        _set(os.path.join(folder, _HOLDS_STOPS), is_up=bool(mail.get("holds_stops")))
    if mail.get("hold"):
        os.makedirs(os.path.join(folder, FLAGS), 0o700, exist_ok=True)
        _set(_flag(folder, run), is_up=True)


def after_a_call(folder: str, payload: "dict[str, Any]") -> None:
    run = _run_of(payload)
    # Of several calls that end together, one takes the flag down.
    if run and _set(_flag(folder, run), is_up=False) and (mail := inbox.ask(folder, "hook", [run])):
        for letter in mail["letters"][:1]:
            context = {"hookEventName": payload["hook_event_name"], "additionalContext": letter["message"]}
            _say({"hookSpecificOutput": context})
            inbox.confirm(folder, letter)
    with os.scandir(os.path.join(folder, FLAGS)) as flags:
        for flag in flags:
            if flag.stat().st_mtime < time.time() - _FLAG_STANDS_S:
                _set(flag.path, is_up=False)
    if not os.listdir(os.path.join(folder, FLAGS)):
        os.rmdir(os.path.join(folder, FLAGS))


def at_a_stop(folder: str, run: tuple[str, str], began: float) -> None:
    """Wait for the run's checks for as long as the server says to. `began` is on the monotonic clock."""
    while (left := began + HELD_AT_MOST_S - _LAST_WORD_S - time.monotonic()) > 0:
        if not (mail := inbox.ask(folder, "stop_hook", [run], min(left, inbox.TIMEOUT_S))):
            return
        if mail["letters"]:
            _say({"decision": "block", "reason": mail["letters"][0]["message"]})
            inbox.confirm(folder, mail["letters"][0], _LAST_WORD_S)
            return
        if not mail.get("hold"):
            return
        time.sleep(min(_ASKS_EVERY_S, left))


def _run_of(payload: "dict[str, Any]") -> tuple[str, str] | None:
    """The server knows a wake-up's prompt id for another name of the run that it continues."""
    run = payload.get("agent_id") or payload.get("prompt_id")
    return (payload["session_id"], run) if run and isinstance(run, str) else None


def _flag(folder: str, run: tuple[str, str]) -> str:
    return os.path.join(folder, FLAGS, run[1].encode().hex()[:200])


def _set(path: str, *, is_up: bool) -> bool:
    try:
        os.close(os.open(path, os.O_CREAT, 0o600)) if is_up else os.unlink(path)
    except OSError:
        return False
    return True


def _say(reply: object) -> None:
    os.write(1, json.dumps(reply).encode() + b"\n")
