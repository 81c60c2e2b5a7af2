"""Say which run a hook payload belongs to, and what it means for that run.

The session is the operation, a prompt's id names the lead's run and an agent's id a subagent's. The transcript uses
the same names, so both channels describe one run. Where a hook cannot tell, it says nothing and leaves it to them.
"""

import os

from headway.detection.fingerprint import Fingerprinter
from headway.runtimes.claude_code.hook.calls import AGENT_TOOLS, QUESTION_TOOLS, Calls
from headway.runtimes.claude_code.hook.memory import Agent, Session
from headway.runtimes.claude_code.hook.reporter import Reporter, label

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MACHINE_OPENINGS = (
    "<task-notification>",
    "<agent-notification>",
    "<bash-notification>",
    "<teammate-message",
    "[Headway]",
    "Another Claude session sent a message",
)
_ITS_RESULT = "its result"
_PROMPTS_KEPT = 16
_STOPPED_CHILDREN_KEPT = 64


class Mapping:
    def __init__(
        self, payload: "dict[str, Any]", session: Session, reporter: Reporter, fingerprints: Fingerprinter
    ) -> None:
        self.asked: tuple[Agent, str | None] | None = None
        """The agent and the call that need permission. The payload does not say whether a person is asked."""
        self.stopping: str | None = None
        """The lead's run, if this is a stop with nothing left in the background."""
        self.headless = os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli"
        self._payload, self._session, self._reporter, self._fingerprints = payload, session, reporter, fingerprints
        self._prompt, self._child = label(payload.get("prompt_id")), label(payload.get("agent_id"))

    def apply(self) -> None:
        # Older versions send no prompt id. Their transcripts name runs by a row, which a hook never sees.
        if (self._prompt or self._session.lead) and (handler := HANDLERS.get(self._payload["hook_event_name"])):
            handler(self)

    def assume_prompt_is_shown(self) -> None:
        """With nothing to tell of the answer, the wait lasts until the call ends."""
        if self.asked:
            agent, call = self.asked
            wait = f"{call or os.urandom(6).hex()}:permission"
            agent.waits[wait] = call
            self._reporter.ask_person(agent.run, wait, call)

    # Whose payload it is

    def _agent(self) -> Agent | None:
        """The agent at work, started or woken if this is the first that is heard of it."""
        session = self._session
        if self._child:
            agent = session.children.get(self._child) or self._start_child(self._child)
        elif self._prompt and self._prompt not in session.prompts:
            # A queued prompt and a teammate's message both begin a turn with no hook of their own.
            woken = session.lead and session.lead.owes_claim and not session.has_queued_prompt
            agent = self._new_turn(self._prompt, by_person=session.has_queued_prompt, by_machine=bool(woken))
        else:
            agent = None if self._is_late() else session.lead
        if agent and not agent.in_turn:
            self._end_waits(agent)
            agent.in_turn, agent.owes_claim = True, False
        return agent

    def _is_late(self) -> bool:
        """The hook of the next turn was handled first."""
        return self._prompt in list(self._session.prompts)[:-1]

    def _new_turn(self, prompt: str, *, by_person: bool, by_machine: bool) -> Agent:
        session, lead = self._session, self._session.lead
        if lead and by_machine:
            self._wake(lead, alias=prompt)
        else:
            if lead and by_person:
                self._close(lead, "next_prompt")
            elif lead:
                self._end_waits(lead)
            lead = session.lead = self._start(prompt, "claude", unattended=self.headless)
        session.prompts = dict([*session.prompts.items(), (prompt, lead.run)][-_PROMPTS_KEPT:])
        session.has_queued_prompt = False
        return lead

    def _start(self, run: str, name: str, **labels: object) -> Agent:
        from headway.client.workplace import workplace

        project, worktree = workplace(self._payload.get("cwd") or "")
        self._reporter.add(
            "started", run, agent=name, runtime="claude-code", project=project, worktree=worktree, **labels
        )
        return Agent(run)

    def _start_child(self, id: str) -> Agent | None:
        # Claude Code's own side work, such as compacting, has no type.
        if not (name := label(self._payload.get("agent_type"))):
            return None
        session = self._session
        delegations = [
            (agent, call_id)
            for agent in self._agents()
            for call_id, call in agent.calls.items()
            if call["tool"] in AGENT_TOOLS and not call.get("returned") and not call.get("read")
        ]
        launcher = next((agent for agent in self._agents() if id in agent.launched), None)
        parent = launcher or (delegations[-1][0] if delegations else session.lead)
        child = session.children[id] = self._start(id, name, parent=parent and parent.run)
        if parent and delegations and not launcher:
            # Of several open calls, nothing says which made this child. One alone gives the transcript's name.
            call = delegations[0][1] if len(delegations) == 1 else None
            wait = f"{call or id}:child"
            parent.waits[wait] = id
            self._reporter.add(
                "wait_started", parent.run, wait=wait, call=call, blocker=id, blocker_type="agent", reason=_ITS_RESULT
            )
        stopped = [other for other, agent in session.children.items() if not agent.in_turn]
        for other in stopped[:-_STOPPED_CHILDREN_KEPT]:
            del session.children[other]
        return child

    def _agents(self) -> list[Agent]:
        return [agent for agent in (self._session.lead, *self._session.children.values()) if agent]

    def _calls(self, agent: Agent) -> Calls:
        return Calls(agent, self._reporter, self._fingerprints)

    def _wake(self, agent: Agent, alias: str | None = None) -> None:
        self._reporter.add("resumed", agent.run, alias=alias)
        self._end_waits(agent)
        agent.in_turn, agent.owes_claim = True, False

    def _end_waits(self, agent: Agent) -> None:
        self._calls(agent).end_waits_about(*agent.waits.values())

    def _close(self, agent: Agent, reason: str) -> None:
        self._calls(agent).settle_all()
        if agent.owes_claim:
            self._reporter.add("claimed_done", agent.run)
        self._reporter.add("closed", agent.run, reason=reason)
        agent.in_turn, agent.owes_claim, agent.waits = False, False, {}

    # The hooks

    def _prompt_submitted(self) -> None:
        if self._child or not self._prompt:
            return
        by_machine = str(self._payload.get("prompt")).lstrip().startswith(_MACHINE_OPENINGS)
        if self._prompt not in self._session.prompts:
            self._new_turn(self._prompt, by_person=not by_machine, by_machine=by_machine)
        elif not by_machine:
            # What is typed during a turn comes under that turn's id.
            self._session.has_queued_prompt = True

    def _before_call(self) -> None:
        if agent := self._agent():
            self._calls(agent).begin(self._payload)

    def _permission_requested(self) -> None:
        if self._payload.get("tool_name") not in QUESTION_TOOLS and (agent := self._agent()):
            self.asked = agent, self._calls(agent).asked_about(self._payload)

    def _after_call(self) -> None:
        if not (agent := self._agent()):
            return
        calls, outcome = self._calls(agent), self._payload.get("tool_response")
        calls.returned(self._payload, failed=self._payload["hook_event_name"] == "PostToolUseFailure")
        if not isinstance(outcome, dict):
            return
        if shell := label(outcome.get("backgroundTaskId")):
            agent.launched.append(shell)
        elif self._payload.get("tool_name") in AGENT_TOOLS and (child := label(outcome.get("agentId"))):
            calls.end_waits_about(child)
            agent.launched.append(child)
            if outcome.get("status") == "teammate_spawned":
                self._session.teammates.append(child)

    def _after_batch(self) -> None:
        if not (agent := self._agent()):
            return
        for result in self._payload["tool_calls"]:
            self._calls(agent).read(result)
        self._end_waits(agent)
        if not self._child:
            self._session.has_queued_prompt = False  # The model reads it with these results.

    def _child_started(self) -> None:
        child = self._session.children.get(self._child or "")
        if child and not child.in_turn:
            self._wake(child)
        elif self._child:
            self._agent()

    def _child_stopped(self) -> None:
        if not (child := self._session.children.get(self._child or "")):
            return
        # The list is the whole session's, and has this child in it too.
        self._stop(child, [task for task in self._background_tasks() if task.get("id") in child.launched])
        for agent in self._agents():
            # A parent that has stopped waits until it is woken.
            if agent.in_turn:
                self._calls(agent).end_waits_about(child.run)

    def _stopped(self) -> None:
        if self._is_late():
            run, lead = self._session.prompts[self._prompt or ""], self._session.lead
            if lead and run != lead.run and not self._background_tasks():
                self._reporter.add("claimed_done", run)
        elif agent := self._agent():
            self._stop(agent, self._background_tasks())
            self.stopping = None if agent.owes_claim else agent.run

    def _stop(self, agent: Agent, tasks: "list[dict[str, Any]]") -> None:
        self._calls(agent).settle_all()
        self._end_waits(agent)
        # An idle teammate may be done or blocked, and is listed as running either way. Only its transcript can tell.
        is_teammate = agent.run in self._session.teammates
        agent.in_turn, agent.owes_claim = False, bool(tasks) and not is_teammate
        self._reporter.add("heartbeat" if tasks or is_teammate else "claimed_done", agent.run)
        own = [task for task in tasks if task.get("id") in agent.launched]
        agent.launched = [task["id"] for task in own]
        for task in own:
            id, wait = task["id"], f"background:{task['id']}"
            agent.waits[wait] = id
            if task.get("type") == "subagent":
                fields: dict[str, object] = {"blocker": id, "blocker_type": "agent", "reason": _ITS_RESULT}
            else:
                fields = {"blocker": f"background command {id[:64]}", "blocker_type": "external", "lapses": True}
            self._reporter.add("wait_started", agent.run, wait=wait, **fields)

    def _background_tasks(self) -> "list[dict[str, Any]]":
        return self._payload.get("background_tasks") or []

    def _stopped_by_failure(self) -> None:
        if agent := self._agent():
            error = label(self._payload.get("error"))
            self._calls(agent).settle_all()
            self._end_waits(agent)
            # A code such as `rate_limit` is kept. A message could quote anything.
            self._reporter.add("failed", agent.run, reason=error if error and error.isidentifier() else "api_error")
            agent.in_turn = False

    def _compacted(self) -> None:
        # `/compact` has a prompt id of its own, and is no run.
        agent = self._session.children.get(self._child) if self._child else self._session.lead
        if agent and agent.in_turn and self._payload.get("trigger") == "auto":
            self._reporter.add("compacted", agent.run)

    def _session_ended(self) -> None:
        for agent in self._agents():
            if agent is self._session.lead or agent.in_turn or agent.owes_claim or agent.run in self._session.teammates:
                self._close(agent, "exit")
        self._session.children, self._session.teammates = {}, []


HANDLERS: "dict[str, Callable[[Mapping], None]]" = {
    "UserPromptSubmit": Mapping._prompt_submitted,
    "PreToolUse": Mapping._before_call,
    "PermissionRequest": Mapping._permission_requested,
    "PostToolUse": Mapping._after_call,
    "PostToolUseFailure": Mapping._after_call,
    "PostToolBatch": Mapping._after_batch,
    "SubagentStart": Mapping._child_started,
    "SubagentStop": Mapping._child_stopped,
    "Stop": Mapping._stopped,
    "StopFailure": Mapping._stopped_by_failure,
    "PostCompact": Mapping._compacted,
    "SessionEnd": Mapping._session_ended,
}
