"""Report what a hook payload means for its turn.

The root thread is the operation, and each turn is reported as a run under its own id. The rollout knows every turn by
that id too, and joins those that are one run.

No call is reported. A hook sees the commands inside a script, which the rollout counts as one call, and it is not told
whether they failed.
"""

import json

from headway.client import JsonObject
from headway.detection.fingerprint import Fingerprinter
from headway.runtimes.codex import RUNTIME
from headway.runtimes.codex.hook.rollout import Rollout
from headway.runtimes.hooks import as_dict, label
from headway.runtimes.hooks.reporter import Reporter

HEARTBEAT_EVERY_S = 60.0
_MAX_TURNS = 256
_MAX_CALLS = 64
_ROUNDING_S = 0.001


class Session:
    """A view of the saved fields, which a session keeps across an upgrade."""

    def __init__(self, saved: JsonObject) -> None:
        self.turns: dict[str, JsonObject] = saved.setdefault("turns", {})
        """Each turn's `is_child`, `reported_at`, and `state`: open, ended or closed."""
        self.calls: dict[str, str] = saved.setdefault("calls", {})
        """The ids of the latest calls, by a hash of their turn, tool and input."""
        self.waits: dict[str, str] = saved.setdefault("waits", {})
        """The turn of each prompt that is being shown."""


class PayloadMapper:
    """Applies one payload to its session's state, and adds its events to the reporter."""

    def __init__(self, payload: JsonObject, session: Session, reporter: Reporter, fingerprints: Fingerprinter) -> None:
        self.turn = label(payload.get("turn_id")) or ""
        self.rollout = Rollout(payload.get("agent_transcript_path") or payload["transcript_path"])
        self._payload, self._session, self._reporter, self._fingerprints = payload, session, reporter, fingerprints
        self._is_new = self.turn not in session.turns

    def apply(self) -> bool:
        """Return whether the payload is about a turn that Headway reports."""
        event = self._payload["hook_event_name"]
        if event not in HANDLERS or (event != "SessionEnd" and self._is_new and not self._start_turn()):
            return False
        HANDLERS[event](self)
        return True

    def call_hash(self) -> str:
        """Return what a call and its permission request have in common. Only the request has a description."""
        given = self._payload.get("tool_input")
        arguments = {name: value for name, value in as_dict(given).items() if name != "description"}
        call = self.turn, self._payload.get("tool_name"), arguments or given
        return self._fingerprints.of_name(json.dumps(call, sort_keys=True))

    def _start_turn(self) -> bool:
        header = self.rollout.header()
        subagent = as_dict(header.get("source")).get("subagent")
        # A review, and what Codex runs for itself, fire no hook when they end.
        if not (self.turn and header) or (subagent and "thread_spawn" not in as_dict(subagent)):
            return False
        from headway.client.git_project import git_project

        labels: JsonObject = {"agent": RUNTIME, "unattended": header.get("source") == "exec"}
        if subagent:
            labels["agent"] = label(header.get("agent_nickname")) or label(header.get("agent_role")) or "subagent"
            labels["parent"] = label(self.rollout.attribution(self.turn).get("parent_turn_id"))
            # Its telemetry knows only its own thread.
            self._reporter.add("joined", self.turn, alias_operation=label(header.get("id")))
        project = git_project(self._payload.get("cwd"))._asdict()
        self._reporter.add("started", self.turn, runtime=RUNTIME, **project, **labels)
        turn = {"is_child": bool(subagent), "reported_at": self._reporter.at, "state": "open"}
        _add_latest(self._session.turns, self.turn, turn, _MAX_TURNS)
        return True

    def _end(self, turn: str, kind: str, **fields: object) -> None:
        for wait in [wait for wait, waiter in self._session.waits.items() if waiter == turn]:
            del self._session.waits[wait]
            self._reporter.add("wait_ended", turn, wait=wait)
        self._reporter.add(kind, turn, **fields)
        self._session.turns[turn]["state"] = "closed" if kind == "closed" else "ended"

    def _close(self, turn: str, reason: str) -> None:
        # No hook fires when a turn fails.
        end = self.rollout.end_of(turn) if self._session.turns[turn]["state"] == "open" else None
        if end and end.payload.get("error"):
            self._end(turn, "failed", reason="error")
        self._end(turn, "closed", reason=reason)

    def _on_prompt(self) -> None:
        turns = self._session.turns
        # A prompt in the middle of a turn, or in one that continues a goal, leaves no run behind.
        if not self._is_new or turns[self.turn]["is_child"]:
            return
        if self.rollout.attribution(self.turn).get("turn_trigger") != "goal":
            for id, turn in turns.items():
                # Ids are in the order of time, and hooks may be handled in another.
                if id < self.turn and turn["state"] != "closed" and not turn["is_child"]:
                    self._close(id, "next_prompt")

    def _on_tool_start(self) -> None:
        if call := label(self._payload.get("tool_use_id")):
            _add_latest(self._session.calls, self.call_hash(), call, _MAX_CALLS)
        turn = self._session.turns[self.turn]
        if turn["state"] == "ended":
            turn["state"] = "open"  # Its stop was refused.
        if self._reporter.at >= turn["reported_at"] + HEARTBEAT_EVERY_S:
            turn["reported_at"] = self._reporter.at
            self._reporter.add("heartbeat", self.turn)

    def _on_permission_request(self) -> None:
        """Report nothing yet: the request may be answered before a person sees it."""

    def _on_stop(self) -> None:
        # The server checks the claim once it has read the rollout up to this time.
        last_step_at = self.rollout.last_step_at()
        self._end(self.turn, "claimed_done", event_at=last_step_at and last_step_at - _ROUNDING_S)

    def _on_subagent_stop(self) -> None:
        # Codex does not wait for this hook, so the subagent may be at its next task already.
        end = self.rollout.end_of(self.turn)
        self._end(self.turn, "claimed_done", observed_at=end and end.at)

    def _on_interrupt(self) -> None:
        self._end(self.turn, "cancelled", reason="interrupted")

    def _on_session_end(self) -> None:
        for id, turn in self._session.turns.items():
            if turn["state"] == "open" or (turn["state"] == "ended" and not turn["is_child"]):
                self._close(id, "exit")


def _add_latest(entries: JsonObject, key: str, value: object, limit: int) -> None:
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > limit:
        del entries[next(iter(entries))]


HANDLERS = {
    "UserPromptSubmit": PayloadMapper._on_prompt,
    "PreToolUse": PayloadMapper._on_tool_start,
    "PermissionRequest": PayloadMapper._on_permission_request,
    "SubagentStop": PayloadMapper._on_subagent_stop,
    "Stop": PayloadMapper._on_stop,
    "Interrupt": PayloadMapper._on_interrupt,
    "SessionEnd": PayloadMapper._on_session_end,
}
"""By hook event. `headway connect` installs the hook for these."""
