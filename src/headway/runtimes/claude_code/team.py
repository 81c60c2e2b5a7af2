"""The agents of one conversation, and which of them waits on which."""

from typing import Any

from msgspec import Struct

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.builder import Call
from headway.runtimes.claude_code import calls
from headway.runtimes.claude_code.agent import Agent, Task
from headway.runtimes.claude_code.rows import ResultDetails, Row
from headway.runtimes.claude_code.titles import prompt_text
from headway.runtimes.tail import text_hash

TRAILING_TEXT_IS_A_CLAIM_AFTER_S = 60.0

_ITS_RESULT = "its result"


class Team:
    def __init__(self, lead: Agent) -> None:
        self.lead = lead
        self.children: dict[str, Agent] = {}
        self.active: dict[Agent, None] = {}
        """The children that may still be open. A long conversation has hundreds that are not."""
        self._by_name: dict[str, Agent] = {}
        self._tasks = TaskList()

    @property
    def agents(self) -> list[Agent]:
        """The lead, and the children that are working or waiting."""
        self.active = {child: None for child in self.active if child.is_open or child.run.waits}
        return [self.lead, *self.active]

    def _find(self, name: str) -> Agent | None:
        return self.children.get(name) or self._by_name.get(name.partition("@")[0])

    def start_child(self, child: Agent, row: Row, at: ev.Instant) -> None:
        child.prompt_hash = text_hash(row.text)
        origins = [(agent, call) for agent in self.agents for call in agent.run.calls.values() if _starts(call, child)]
        parent, call = origins[0] if origins else (self.lead, None)
        if call:
            child.name = child.name or label(call.arguments.get("name"))
            child.meta.agent_type = child.meta.agent_type or call.arguments.get("subagent_type")
        child.start(child.id, row, at, parent=parent.run.id or row.prompt_id, after=call.started if call else None)
        child.run.set_title(title=child.meta.description or prompt_text(row))
        self.children[child.id] = child
        if child.name:
            self._by_name[child.name] = child
        if call:
            _link(parent, call, child, at)

    def call_opened(self, agent: Agent, call: Call, at: ev.Instant) -> None:
        """Link the call to a child that has started already: a live transcript can lag behind the child's."""
        if call.tool in calls.AGENT_TOOLS and (child := next((c for c in self.active if _starts(call, c)), None)):
            _link(agent, call, child, at)

    def call_finished(
        self, agent: Agent, call: Call, result: calls.Result, details: ResultDetails, at: ev.Instant
    ) -> ev.Event | None:
        """Apply what a result says about other agents and tasks. Return the last event of the child it came from."""
        if call.tool in calls.AGENT_TOOLS:
            if (name := call.child or label(details.agent_id) or label(details.name)) is None:
                return None
            in_background = details.status in ("async_launched", "teammate_spawned")
            if not in_background and not result.text.startswith(("Async agent launched", "Spawned successfully")):
                return self.task_ended(agent, name, "completed" if result.ok else "killed", call.id, at)
            # A teammate in its own pane keeps its own conversation, so its end is never seen here.
            if details.is_splitpane:
                agent.tasks[name] = Task()
            else:
                agent.awaited[name] = None
        elif result.ok is False or details.success is False:
            return None
        elif task := calls.task_started(call, details):
            name, limit_s, ends = task
            agent.tasks[name] = Task(limit_s and at + limit_s, ends)
        elif call.tool == "ScheduleWakeup":
            agent.expects_wakeup = call.arguments.get("stop") is not True
        elif call.tool == "TaskUpdate":
            self._tasks.update(call.arguments, by=agent.name)
        elif call.tool == "SendMessage":
            self._message_sent(agent, call.arguments)
        elif call.tool in calls.STOP_TOOLS:
            return self.task_ended(agent, calls.task_id(call.arguments), "killed", call.id, at)
        elif call.tool in calls.POLL_TOOLS and not result.polling:
            return self.task_ended(agent, calls.task_id(call.arguments), "completed", call.id, at)
        return None

    def _message_sent(self, sender: Agent, arguments: dict[str, object]) -> None:
        # Nothing says that a teammate is owed a reply. The lead always gets one: a notice that the other has stopped.
        plain = arguments.get("type", "message") == "message" and not isinstance(arguments.get("message"), dict)
        recipient = self._find(str(arguments.get("to") or arguments.get("recipient")))
        if plain and sender is self.lead and recipient:
            sender.awaited[recipient.id] = None

    def heard_from(self, agent: Agent, name: str) -> Agent | None:
        """Stop the agent from waiting on a task or a child, and return that child."""
        child = self._find(name)
        for key in (name, child.id if child else name):
            agent.awaited.pop(key, None)
            agent.tasks.pop(key, None)
        return child

    def task_ended(self, agent: Agent, name: str, status: str, id: str, at: ev.Instant) -> ev.Event | None:
        """Apply the agent's news of how a background task or a child ended. Return the child's last event."""
        child = self.heard_from(agent, name)
        if child is None or child is agent:
            return None
        if status == "completed":
            self.finish_turn(child, at)
        elif status in ("failed", "killed", "stopped"):
            child.end(ev.Failed if status == "failed" else ev.Cancelled, f"{id}:{child.id}", at, status)
        if status and (child.run.in_turn or child.run.waits):
            child.close(id, at, "reported")
        return child.run.last

    def finish_turn(self, agent: Agent, at: ev.Instant) -> None:
        """Take trailing text as the end of the turn, now that something shows the turn to be over."""
        if agent.trailing_text:
            id, written_at = agent.trailing_text
            at = min(at, written_at + TRAILING_TEXT_IS_A_CLAIM_AFTER_S)
            if agent.cut_off_by:
                agent.end(ev.Failed, id, at, agent.cut_off_by)
            else:
                self.stop(agent, id, at)

    def finish_turn_if_quiet(self, agent: Agent, now: ev.Instant) -> None:
        if agent.trailing_text and now >= agent.trailing_text[1] + TRAILING_TEXT_IS_A_CLAIM_AFTER_S:
            self.finish_turn(agent, now)

    def stop(self, agent: Agent, id: str, at: ev.Instant) -> None:
        """End the agent's turn, with a wait on each agent that it still needs."""
        blockers = dict.fromkeys(agent.awaited, _ITS_RESULT)
        if agent is self.lead:
            blockers |= {child.id: _ITS_RESULT for child in self.active if child.is_teammate and child.is_open}
        elif agent.is_teammate:
            blockers |= self._tasks.blockers_of(agent.name)
        agent.stop(id, at, {other.id if (other := self._find(name)) else name: why for name, why in blockers.items()})

    def close(self, id: str, at: ev.Instant, reason: str) -> None:
        for agent in self.agents:
            self.finish_turn(agent, at)
            is_working = (name in self.children and self.children[name].run.in_turn for name in agent.awaited)
            agent.close(id, at, reason, left_agents=any(is_working))


def _starts(call: Call, child: Agent) -> bool:
    if call.tool not in calls.AGENT_TOOLS or call.child or child.prompt_hash is None:
        return False
    if child.meta.tool_use_id:
        return bool(child.meta.tool_use_id == call.id)
    if child.name and child.name == call.arguments.get("name"):
        return True
    return child.prompt_hash == text_hash(str(call.arguments.get("prompt")).strip())


def _link(parent: Agent, call: Call, child: Agent, at: ev.Instant) -> None:
    call.child, child.prompt_hash = child.id, None
    child.run.set_title(title=call.arguments.get("description"))
    if child.meta.request_shape != "background" and not child.is_teammate:
        id = f"{call.id}:child"
        parent.run.wait(id=id, at=at, wait=id, call=call.id, blocker=child.id, blocker_type="agent", reason=_ITS_RESULT)


class _Task(Struct):
    owner: str | None = None
    finished: bool = False
    blocked_by: list[str] = []


class TaskList:
    """A team's task list, rebuilt from the calls that edit it. Claude Code accepts cycles in it."""

    def __init__(self) -> None:
        self._tasks: dict[str, _Task] = {}

    def update(self, arguments: dict[str, Any], by: str | None) -> None:
        name = str(arguments.get("taskId"))
        task = self._tasks.setdefault(name, _Task())
        if "owner" in arguments:
            task.owner = label(arguments["owner"])
        elif arguments.get("status") == "in_progress":
            task.owner = task.owner or by
        if "status" in arguments:
            task.finished = arguments["status"] in ("completed", "deleted")
        task.blocked_by += _names(arguments.get("addBlockedBy"))
        for other in _names(arguments.get("addBlocks")):
            self._tasks.setdefault(other, _Task()).blocked_by.append(name)

    def blockers_of(self, owner: str | None) -> dict[str, str]:
        """Return who blocks this owner, each with the reason. Nobody does while it has a task that it can work on."""
        blockers: dict[str, str] = {}
        for name, task in self._tasks.items():
            if owner is None or task.owner != owner or task.finished:
                continue
            ahead = {other: self._tasks.get(other, _Task()) for other in task.blocked_by}
            ahead = {other: blocking for other, blocking in ahead.items() if not blocking.finished}
            if not ahead:
                return {}
            for other, blocking in ahead.items():
                if blocking.owner and blocking.owner != owner:
                    blockers.setdefault(blocking.owner, f"task {name[:32]} needs task {other[:32]}")
        return blockers


def _names(value: object) -> list[str]:
    return [str(name) for name in value] if isinstance(value, list) else []
