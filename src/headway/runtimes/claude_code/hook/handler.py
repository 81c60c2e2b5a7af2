"""Handle one hook payload: parse it, map it to events, deliver them, and reply if a recovery is approved."""

import json
import os
import time

from headway.client import home
from headway.client.delivery import deliver, resend
from headway.detection.fingerprint import Fingerprinter
from headway.runtimes.claude_code.hook import replies
from headway.runtimes.claude_code.hook.mapping import PayloadMapper
from headway.runtimes.claude_code.hook.reporter import Reporter
from headway.runtimes.claude_code.hook.state import SessionFile, delete_old_sessions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A headless Claude Code exits straight after these, and kills any hook that it was not waiting for.
BLOCKING_EVENTS = ("Stop", "StopFailure", "SessionEnd")
_BLOCKING_TIMEOUT_S = 0.1
_TIMEOUT_S = 2.0


def handle(data: bytes, folder: str | None = None) -> None:
    started_at = time.monotonic()
    payload = json.loads(data.decode("utf-8-sig", "replace"))
    folder, session_id, event = folder or home.data_folder(), payload["session_id"], payload["hook_event_name"]
    if os.environ.get(replies.MODE_VARIABLE):
        replies.reply_after_call(folder, payload)
        return
    fingerprints = Fingerprinter(home.key(folder))
    with SessionFile(folder, session_id) as session:
        # Read the clock under the lock, so that a session's event times follow the order of handling.
        reporter = Reporter(session_id, time.time())
        mapper = PayloadMapper(payload, session, reporter, fingerprints)
        mapper.apply()
        if request := mapper.permission_request:
            from headway.runtimes.claude_code.hook import approval

            status_file = approval.find_status_file(session_id)
            # A headless run asks nobody: the call is denied at once.
            if not status_file and not mapper.is_headless:
                mapper.assume_prompt_is_shown(*request)
    held_run = mapper.stopping_run if mapper.stopping_run and replies.holds_stops(folder) else None
    timeout_s = _BLOCKING_TIMEOUT_S if event in BLOCKING_EVENTS and not held_run else _TIMEOUT_S
    result = deliver(reporter.events, folder=folder, timeout_s=timeout_s) if reporter.events else "sent"
    if result == "spooled" and event in BLOCKING_EVENTS and os.environ.get("HEADWAY_URL"):
        # A remote server needs longer, and no later hook may come to send the spool.
        run_detached(lambda: resend(folder, timeout_s=_TIMEOUT_S))
    # Ask for a reply only if the server's verdict includes this hook's events.
    if result == "sent" and held_run:
        replies.reply_at_stop(folder, (session_id, held_run), started_at)
    elif result == "sent" and event in ("UserPromptSubmit", "PreToolUse"):
        replies.update_flags(folder, payload)
    if request and status_file:
        run_detached(lambda: approval.watch(status_file, session_id, request[0].run, request[1], folder))
    if event == "SessionEnd":
        delete_old_sessions(folder)


def run_detached(job: "Callable[[], None]") -> None:
    """Run the job in a process that Claude Code neither waits for nor kills at the hook's timeout."""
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
