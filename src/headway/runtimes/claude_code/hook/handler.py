"""Handle one hook payload, from its bytes to its delivery."""

import json
import os
import time

from headway.client import home
from headway.client.delivery import deliver, resend
from headway.detection.fingerprint import Fingerprinter
from headway.runtimes.claude_code.hook import replies
from headway.runtimes.claude_code.hook.mapping import Mapping
from headway.runtimes.claude_code.hook.memory import Memory, forget_old_sessions
from headway.runtimes.claude_code.hook.reporter import Reporter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A headless Claude Code exits straight after these, and kills the hooks that it was not waiting for.
AWAITED = ("Stop", "StopFailure", "SessionEnd")
_AWAITED_TIMEOUT_S = 0.1
_TIMEOUT_S = 2.0


def handle(data: bytes, folder: str | None = None) -> None:
    began = time.monotonic()
    payload = json.loads(data.decode("utf-8-sig", "replace"))
    folder, session_id = folder or home.data_folder(), payload["session_id"]
    if os.environ.get(replies.MODE_VARIABLE):
        replies.after_a_call(folder, payload)
        return
    fingerprints = Fingerprinter(home.key(folder))
    with Memory(folder, session_id) as session:
        # Stamped under the lock, so that the times of one session's events follow the order of their handling.
        reporter = Reporter(session_id, time.time())
        mapping = Mapping(payload, session, reporter, fingerprints)
        mapping.apply()
        if mapping.asked:
            from headway.runtimes.claude_code.hook import approval

            status_file = approval.status_file(session_id)
            # A headless run asks nobody: the call is denied at once.
            if not status_file and not mapping.headless:
                mapping.assume_prompt_is_shown()
    event, run = payload["hook_event_name"], mapping.stopping
    may_hold = run is not None and replies.holds_stops(folder)
    # A verdict that lacks this hook's own evidence is no ground for a reply.
    if not reporter.events or _send(reporter, folder, awaited=event in AWAITED, is_patient=may_hold):
        if run and may_hold:
            replies.at_a_stop(folder, (session_id, run), began)
        elif event in ("UserPromptSubmit", "PreToolUse"):
            replies.look_ahead(folder, payload)
    if mapping.asked and status_file:
        agent, call = mapping.asked
        detached(lambda: approval.watch(status_file, session_id, agent.run, call, folder))
    if event == "SessionEnd":
        forget_old_sessions(folder)


def _send(reporter: Reporter, folder: str, *, awaited: bool, is_patient: bool) -> bool:
    timeout_s = _AWAITED_TIMEOUT_S if awaited and not is_patient else _TIMEOUT_S
    fate = deliver(reporter.events, folder=folder, timeout_s=timeout_s)
    if awaited and fate == "spooled" and os.environ.get("HEADWAY_URL"):
        # A distant server needs longer, and no later hook may come to send the spool.
        detached(lambda: resend(folder, timeout_s=_TIMEOUT_S))
    return fate == "sent"


def detached(job: "Callable[[], None]") -> None:
    """Do the job in a process that Claude Code neither waits for nor ends at the hook's timeout."""
    if os.fork():
        return
    try:
        os.setsid()
        os.chdir("/")
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nothing, stream)
        job()
    finally:
        os._exit(0)
