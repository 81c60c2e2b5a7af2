"""Handle one hook payload: parse it, map it to events, deliver them, and reply if a recovery is approved."""

import json
import time

from headway.client import home
from headway.detection.fingerprint import Fingerprinter
from headway.runtimes.codex import HOOK_SOURCE
from headway.runtimes.codex.hook.mapping import PayloadMapper, Session
from headway.runtimes.hooks import server
from headway.runtimes.hooks.reporter import Reporter
from headway.runtimes.hooks.session_file import SessionFile, delete_old_sessions

# Only a hook that Codex waits for can refuse a stop, and it always waits at the end of a session.
BLOCKING_EVENTS = ("Stop", "SessionEnd")


def handle(data: bytes, folder: str | None = None) -> None:
    started_at = time.monotonic()
    payload = json.loads(data)
    folder, session_id, event = folder or home.data_folder(), payload["session_id"], payload["hook_event_name"]
    # A thread with no rollout is a side task of Codex's own, or one that its user wants no record of.
    if not payload.get("transcript_path"):
        return
    fingerprints = Fingerprinter(home.key(folder))
    with SessionFile(folder, session_id) as saved:
        reporter = Reporter(HOOK_SOURCE, session_id, time.time())
        mapper = PayloadMapper(payload, Session(saved), reporter, fingerprints)
        if not mapper.apply():
            return
    run = session_id, mapper.turn
    if event == "Stop":
        server.send_stop(folder, reporter, run, started_at)
        return
    is_sent = server.send(folder, reporter, is_blocking=event in BLOCKING_EVENTS)
    if is_sent and event == "PreToolUse":
        # Codex gives an asynchronous hook's reply to the agent that made the call, with its next request.
        server.reply_with_message(folder, run, event)
    elif is_sent and event == "UserPromptSubmit":
        server.has_message(folder, run)  # Asking also tells whether stops are held.
    elif event == "PermissionRequest" and mapper.rollout.asks_a_person():
        from headway.runtimes.codex.hook.approval import Prompt

        server.run_detached(Prompt(folder, run, mapper, payload.get("tool_name")).watch)
    elif event == "SessionEnd":
        delete_old_sessions(folder)
