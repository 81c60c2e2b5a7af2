"""Handle one hook payload: parse it, map it to events, deliver them, and reply if a recovery is approved."""

import json
import os
import time

from headway.client import home
from headway.detection.fingerprint import Fingerprinter
from headway.runtimes.claude_code import HOOK_SOURCE
from headway.runtimes.claude_code.hook import replies
from headway.runtimes.claude_code.hook.mapping import PayloadMapper
from headway.runtimes.claude_code.hook.state import session_in
from headway.runtimes.hooks.reporter import Reporter
from headway.runtimes.hooks.server import run_detached, send, send_stop
from headway.runtimes.hooks.session_file import SessionFile, delete_old_sessions

# A headless Claude Code exits straight after these, and kills any hook that it was not waiting for.
BLOCKING_EVENTS = ("Stop", "StopFailure", "SessionEnd")


def handle(data: bytes, folder: str | None = None) -> None:
    started_at = time.monotonic()
    payload = json.loads(data.decode("utf-8-sig", "replace"))
    folder, session_id, event = folder or home.data_folder(), payload["session_id"], payload["hook_event_name"]
    if os.environ.get(replies.MODE_VARIABLE):
        replies.reply_after_call(folder, payload)
        return
    fingerprints = Fingerprinter(home.key(folder))
    with SessionFile(folder, session_id) as saved:
        # Read the clock under the lock, so that a session's event times follow the order of handling.
        reporter = Reporter(HOOK_SOURCE, session_id, time.time())
        mapper = PayloadMapper(payload, session_in(saved), reporter, fingerprints)
        mapper.apply()
        if request := mapper.permission_request:
            from headway.runtimes.claude_code.hook import approval

            status_file = approval.find_status_file(session_id)
            # A headless run asks nobody: the call is denied at once.
            if not status_file and not mapper.is_headless:
                mapper.assume_prompt_is_shown(*request)
    if mapper.stopping_run:
        send_stop(folder, reporter, (session_id, mapper.stopping_run), started_at)
    elif send(folder, reporter, is_blocking=event in BLOCKING_EVENTS) and event in ("UserPromptSubmit", "PreToolUse"):
        replies.update_flags(folder, payload)
    if request and status_file:
        run_detached(lambda: approval.watch(status_file, session_id, request[0].run, request[1], folder))
    if event == "SessionEnd":
        delete_old_sessions(folder)
