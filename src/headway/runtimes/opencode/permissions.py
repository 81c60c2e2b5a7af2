"""Tell a call that waits for permission from one that runs. The database calls both `running`.

OpenCode logs each request, but neither its call nor its answer. An approved call soon shows a sign, though: a command
or a subagent gets metadata, and the other built-in tools finish. So a call is waiting if its process asked for a
fitting permission, and that sign is overdue. Other tools can take any time, and are never said to wait.
"""

from headway.model.events import Instant
from headway.runtimes.builder import RunBuilder, WaitFields
from headway.runtimes.opencode import calls
from headway.runtimes.opencode.process_log import LoggedProcess
from headway.runtimes.opencode.records import Part

# Where no log covers the call, a command that has not begun after this long is most likely being asked about.
INFERRED_AFTER_S = 10.0
# `opencode run` answers its prompts itself, so there a late sign is more likely a slow call.
UNATTENDED_PATIENCE_S = 60.0

# An edit waits for formatters and language servers, and a fetch for its own timeout.
_SIGN_WITHIN_S = {calls.SHELL: 0.5, calls.TASK: 0.5, "read": 3.0, "skill": 3.0, "todowrite": 3.0, "websearch": 30.0}
_SIGN_WITHIN_S |= dict.fromkeys([*calls.EDIT_TOOLS, "glob", "grep", "list"], 10.0) | {"webfetch": 125.0}
# A tool can ask just before its call is stored as running.
_EARLY_S = 0.1


class Prompts:
    """The permission prompts of one run's open calls."""

    def __init__(self, *, is_unattended: bool) -> None:
        self._patience_s = UNATTENDED_PATIENCE_S if is_unattended else 0.0
        self._noted: set[str] = set()

    def update(self, open_calls: list[Part], run: RunBuilder, process: LoggedProcess | None, now: Instant) -> None:
        self._noted &= run.calls.keys()
        for call in (call for call in open_calls if call.tool in _SIGN_WITHIN_S and call.id in run.calls):
            started, wait = run.calls[call.id].started, f"{call.id}:permission"
            begun_by = None if call.state.metadata is None else call.written_at or now
            asked_at, due_s = _request_for(call, started.observed_at, process)
            # The end of a wait restarts the call's timer, so one that is already over is noted too.
            if call.id not in self._noted and asked_at and (begun_by or now) >= asked_at + due_s + self._patience_s:
                self._noted.add(call.id)
                reason = "permission prompt" if process else "probably a permission prompt"
                on_person = WaitFields(wait=wait, call=call.id, blocker="you", blocker_type="human", reason=reason)
                run.wait(**on_person | {"at": asked_at, "note": True, "after": started})
            if begun_by and call.id in self._noted:
                run.end_wait(id=f"{wait}:over", wait=wait, at=begun_by, note=True, after=started)


def _request_for(call: Part, started_at: Instant, process: LoggedProcess | None) -> tuple[Instant | None, float]:
    """Return when permission for the call may have been asked, and how soon after that an approval would show."""
    if process is None:
        return started_at if call.tool == calls.SHELL and call.state.metadata is None else None, INFERRED_AFTER_S
    fitting = ("edit" if call.tool in calls.EDIT_TOOLS else call.tool, "external_directory", "doom_loop")
    times = (at for at, permission in process.requests if at >= started_at - _EARLY_S and permission in fitting)
    return next(times, None), _SIGN_WITHIN_S[call.tool]
