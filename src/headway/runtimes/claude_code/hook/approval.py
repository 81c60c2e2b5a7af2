"""Watch a permission prompt in the session's status file.

No hook says that a prompt was really shown, or that it was answered: the next hook comes when the call ends, which
may be an hour later. The status file says both, but the server may be down, or on a host that cannot read it.
"""

import json
import os
import time

from headway.client import JsonObject
from headway.client.delivery import deliver
from headway.runtimes.claude_code import HOOK_SOURCE, config_folder
from headway.runtimes.hooks.reporter import Reporter

POLL_INTERVAL_S = 0.2
# Another hook, or a permission rule, may answer the request before a person sees it.
SHOWN_WITHIN_S = 10.0
MAX_WATCH_S = 7 * 86400.0


def find_status_file(session_id: str) -> str | None:
    folder = os.path.join(config_folder(), "sessions")
    # The folder also holds key files, which Headway must not read.
    names = [name for name in os.listdir(folder) if name.endswith(".json")] if os.path.isdir(folder) else []
    return next((path for name in names if _read_status(path := os.path.join(folder, name), session_id)), None)


def watch(path: str, session_id: str, run: str, call: str | None, folder: str) -> None:
    """Report a wait when the prompt shows, and its end when the prompt is answered."""
    if not (shown := _await_status(path, session_id, waiting=True, timeout_s=SHOWN_WITHIN_S)):
        return
    # A server that reads the same file gives the wait this id too.
    wait = f"prompt:{shown.get('statusUpdatedAt', 0) / 1000:.3f}:{call or ''}"
    reporter = Reporter(HOOK_SOURCE, session_id, time.time())
    reporter.wait_for_user(run, wait, call)
    deliver(reporter.events, folder=folder)
    # If the process died, report nothing: any event would be a sign of life.
    if _await_status(path, session_id, waiting=False, timeout_s=MAX_WATCH_S):
        reporter = Reporter(HOOK_SOURCE, session_id, time.time())
        reporter.add("wait_ended", run, wait=wait)
        deliver(reporter.events, folder=folder)


def _await_status(path: str, session_id: str, *, waiting: bool, timeout_s: float) -> JsonObject | None:
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline and (status := _read_status(path, session_id)) is not None:
        if status and (status.get("status") == "waiting") == waiting:
            return status
        time.sleep(POLL_INTERVAL_S)
    return None


def _read_status(path: str, session_id: str) -> JsonObject | None:
    """Return the status: None if the session or its process is gone, and empty if the file is half written."""
    try:
        with open(path, "rb") as file:
            status: JsonObject = json.loads(file.read())
        if status["sessionId"] != session_id:
            return None
        os.kill(status["pid"], 0)
    except ValueError:
        return {}
    except (OSError, KeyError, TypeError):
        return None
    return status
