"""A hook's exchange with the server: send its events, and give the runtime an approved recovery's message."""

import json
import os
import time

from headway.client import inbox
from headway.client.delivery import deliver, resend
from headway.client.spool import discard
from headway.runtimes.hooks.reporter import Reporter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAX_HOLD_S = 30.0

_BLOCKING_TIMEOUT_S = 0.1
_TIMEOUT_S = 2.0
_POLL_INTERVAL_S = 0.25
_ACKNOWLEDGE_TIMEOUT_S = 0.5
_HOLD_STOPS_FLAG = "hold-stops"


def send(folder: str, reporter: Reporter, *, is_blocking: bool = False) -> bool:
    """Send or spool the events, and return whether the server has them. `is_blocking`: the agent is waiting."""
    if not reporter.events:
        return True
    result = deliver(reporter.events, folder=folder, timeout_s=_BLOCKING_TIMEOUT_S if is_blocking else _TIMEOUT_S)
    if result == "spooled" and is_blocking and os.environ.get("HEADWAY_URL"):
        # A remote server needs longer, and no later hook may come to send the spool.
        run_detached(lambda: resend(folder, timeout_s=_TIMEOUT_S))
    return result == "sent"


def send_stop(folder: str, reporter: Reporter, run: tuple[str, str], started_at: float) -> None:
    """Send a stop's events. If stops are held, wait for the run's checks, and block the stop if a message comes.

    `started_at` is when the hook began, on the monotonic clock.
    """
    is_held = _holds_stops(folder)
    # Ask for a message only if the server's verdict includes these events.
    if not (send(folder, reporter, is_blocking=not is_held) and is_held):
        return
    while (left := started_at + MAX_HOLD_S - _ACKNOWLEDGE_TIMEOUT_S - time.monotonic()) > 0:
        response = inbox.fetch(folder, "stop_hook", [run], min(left, inbox.TIMEOUT_S))
        if response and response.messages:
            _write_reply({"decision": "block", "reason": response.messages[0].text})
            inbox.acknowledge(folder, response.messages[0], _ACKNOWLEDGE_TIMEOUT_S)
        if not response or response.messages or not response.hold:
            return
        time.sleep(min(_POLL_INTERVAL_S, left))


def has_message(folder: str, run: tuple[str, str]) -> bool:
    """Ask whether a message is ready for the run, without taking it."""
    response = _fetch(folder, run, peek=True)
    return bool(response and response.hold)


def reply_with_message(folder: str, run: tuple[str, str], event: str) -> None:
    """Take the run's message, if it has one, and reply to the hook event with it as context for the model."""
    if (response := _fetch(folder, run, peek=False)) and response.messages:
        _write_reply({"hookSpecificOutput": {"hookEventName": event, "additionalContext": response.messages[0].text}})
        inbox.acknowledge(folder, response.messages[0])


def run_detached(job: "Callable[[], None]") -> None:
    """Run the job in a process that the runtime neither waits for nor kills at the hook's timeout."""
    if os.fork():
        return
    try:
        os.setsid()
        os.chdir("/")
        null = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(null, stream)
        job()
    finally:
        os._exit(0)


def touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT, 0o600))


def _fetch(folder: str, run: tuple[str, str], *, peek: bool) -> inbox.InboxResponse | None:
    """Ask the inbox, and record in a flag file whether stops are held."""
    response = inbox.fetch(folder, "hook", [run], peek=peek)
    if response and response.holds_stops != _holds_stops(folder):
        (touch if response.holds_stops else discard)(os.path.join(folder, _HOLD_STOPS_FLAG))
    return response


def _holds_stops(folder: str) -> bool:
    """Return whether the server last said that a task has `hold_stop`. If not, a stop never waits for it."""
    return os.path.exists(os.path.join(folder, _HOLD_STOPS_FLAG))


def _write_reply(reply: object) -> None:
    os.write(1, json.dumps(reply).encode() + b"\n")
