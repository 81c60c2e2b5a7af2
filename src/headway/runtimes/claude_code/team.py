"""The agents of one conversation, and who among them waits on whom."""

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.claude_code import calls
from headway.runtimes.claude_code.agent import TRAILING_TEXT_IS_A_CLAIM_AFTER_S, Lane, OpenCall
from headway.runtimes.claude_code.rows import Outcome, Row
from headway.runtimes.claude_code.tasks import TaskList

_ITS_RESULT = "its result"


class Team:
    def __init__(self, lead: Lane) -> None:
        self.lead = lead
        self.children: dict[str, Lane] = {}
        self._named: dict[str, Lane] = {}
        self._active: dict[Lane, None] = {}
        """The children that may still be open. A long conversation has hundreds that are not."""
        self._tasks = TaskList()

    @property
    def lanes(self) -> list[Lane]:
        """The lead, and the children that are at work or waiting."""
        self._active = {child: None for child in self._active if child.is_open or child.waits}
        return [self.lead, *self._active]

    def find(self, name: str) -> Lane | None:
        return self.children.get(name) or self._named.get(name.partition("@")[0])

    def note_activity(self, child: Lane) -> None:
        self._active[child] = None

    # Starting

    def start_child(self, child: Lane, row: Row, at: ev.Instant) -> None:
        assert child.id
        child.brief = hash(row.text)
        made_by = [(lane, call) for lane in self.lanes for call in lane.calls.values() if _made(call, child)]
        parent, call = made_by[0] if made_by else (self.lead, None)
        if call:
            child.name = child.name or label(call.arguments.get("name"))
            child.meta.agent_type = child.meta.agent_type or call.arguments.get("subagent_type")
        parent_run = parent.writer.run if parent.writer else row.prompt_id
        child.start(child.id, row, at, parent=parent_run, after=call.started if call else None)
        self.children[child.id] = child
        if child.name:
            self._named[child.name] = child
        if call:
            self._link(parent, call, child, at)

    def call_opened(self, lane: Lane, call: OpenCall, at: ev.Instant) -> None:
        """A followed transcript can lag behind the transcript of the child that it starts."""
        if call.tool in calls.AGENT_TOOLS and (child := next((c for c in self._active if _made(call, c)), None)):
            self._link(lane, call, child, at)

    def _link(self, parent: Lane, call: OpenCall, child: Lane, at: ev.Instant) -> None:
        call.child, child.brief = child, None
        if child.meta.request_shape != "background" and not child.is_teammate:
            wait = f"{call.started.call}:child"
            fields = {"blocker": child.id, "blocker_type": "agent", "reason": _ITS_RESULT}
            parent.write(ev.WaitStarted, wait, at, wait=wait, call=call.started.call, **fields)

    # What calls and messages say about the others

    def call_finished(
        self, lane: Lane, call: OpenCall, result: calls.Result, outcome: Outcome, at: ev.Instant
    ) -> ev.Event | None:
        """Return the last event of the child whose result this is."""
        arguments = call.arguments
        if call.tool in calls.AGENT_TOOLS:
            return self._agent_call_finished(lane, call, result, outcome, at)
        if result.ok is False or outcome.success is False:
            return None
        if shell := label(outcome.background_task_id):
            lane.shells[shell] = None
        elif call.tool == "TaskUpdate":
            self._tasks.update(arguments, by=lane.name)
        elif call.tool == "SendMessage":
            self._message_sent(lane, arguments)
        elif call.tool in calls.STOP_TOOLS:
            return self.reported(lane, calls.task_named(arguments), "killed", call.started.call, at)
        elif call.tool in calls.POLL_TOOLS and not result.polling:
            return self.reported(lane, calls.task_named(arguments), "completed", call.started.call, at)
        return None

    def _agent_call_finished(
        self, lane: Lane, call: OpenCall, result: calls.Result, outcome: Outcome, at: ev.Instant
    ) -> ev.Event | None:
        name = (call.child and call.child.id) or label(outcome.agent_id) or label(outcome.name)
        if name is None:
            return None
        in_background = outcome.status in ("async_launched", "teammate_spawned")
        if not in_background and not result.text.startswith(("Async agent launched", "Spawned successfully")):
            return self.reported(lane, name, "completed" if result.ok else "killed", call.started.call, at)
        # A teammate in its own pane keeps its own conversation, so its end is never seen here.
        (lane.shells if outcome.is_splitpane else lane.awaited)[name] = None
        return None

    def _message_sent(self, lane: Lane, arguments: dict[str, object]) -> None:
        # Nothing says that a teammate is owed a reply. The lead always gets one: a notice that the other has stopped.
        plain = arguments.get("type", "message") == "message" and not isinstance(arguments.get("message"), dict)
        recipient = self.find(str(arguments.get("to") or arguments.get("recipient")))
        if plain and lane is self.lead and recipient and recipient.id:
            lane.awaited[recipient.id] = None

    def heard_from(self, lane: Lane, name: str) -> Lane | None:
        child = self.find(name)
        for key in (name, child.id if child else None):
            lane.awaited.pop(key or "", None)
            lane.shells.pop(key or "", None)
        return child

    def reported(self, lane: Lane, name: str, status: str, id: str, at: ev.Instant) -> ev.Event | None:
        """`lane` has learned how a background task or a child ended. Return the child's last event."""
        child = self.heard_from(lane, name)
        if child is None or child is lane:
            return None
        if status == "completed":
            self.finish_turn(child, at)
        elif status in ("failed", "killed", "stopped"):
            child.end(ev.Failed if status == "failed" else ev.Cancelled, f"{id}:{child.id}", at, status)
        if status and (child.in_turn or child.waits):
            child.close(id, at, "reported")
        return child.last

    # Stopping

    def finish_turn(self, lane: Lane, at: ev.Instant) -> None:
        """Something shows that the turn is over, so trailing text was its last word."""
        if lane.trailing_text:
            id, written_at = lane.trailing_text
            self.stop(lane, id, min(at, written_at + TRAILING_TEXT_IS_A_CLAIM_AFTER_S))

    def pass_time(self, lane: Lane, now: ev.Instant) -> None:
        if lane.trailing_text and now >= lane.trailing_text[1] + TRAILING_TEXT_IS_A_CLAIM_AFTER_S:
            self.finish_turn(lane, now)

    def stop(self, lane: Lane, id: str, at: ev.Instant) -> None:
        blockers = dict.fromkeys(lane.awaited, _ITS_RESULT)
        if lane is self.lead:
            blockers |= {mate.id: _ITS_RESULT for mate in self._active if mate.id and mate.is_teammate and mate.is_open}
        elif lane.is_teammate:
            blockers |= self._tasks.blockers_of(lane.name)
        by_run = {(other.id if (other := self.find(name)) else None) or name: why for name, why in blockers.items()}
        lane.stop(id, at, by_run)

    def close(self, id: str, at: ev.Instant, reason: str) -> None:
        for lane in self.lanes:
            self.finish_turn(lane, at)
            lane.close(id, at, reason)


def _made(call: OpenCall, child: Lane) -> bool:
    if call.tool not in calls.AGENT_TOOLS or call.child or child.brief is None:
        return False
    if child.meta.tool_use_id:
        return bool(child.meta.tool_use_id == call.started.call)
    if child.name and child.name == call.arguments.get("name"):
        return True
    return child.brief == hash(str(call.arguments.get("prompt")).strip())
