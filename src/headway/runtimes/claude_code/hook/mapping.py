"""Find the run that a hook payload belongs to, and report what the payload means for that run.

The session is the operation, a prompt id names the lead's run, and an agent id names a subagent's. The transcript uses
the same names, so both describe the same run. What a hook cannot tell is left to the transcript.
"""

import os

from headway.client import JsonObject
from headway.detection.fingerprint import Fingerprinter, to_text
from headway.runtimes.claude_code import RUNTIME
from headway.runtimes.claude_code.hook import background, receipts
from headway.runtimes.claude_code.hook.calls import AGENT_TOOLS, QUESTION_TOOLS, CallTracker
from headway.runtimes.claude_code.hook.state import AgentState, SessionState
from headway.runtimes.hooks import as_dict, label
from headway.runtimes.hooks.reporter import Reporter

_MACHINE_PROMPT_PREFIXES = (
    "<task-notification>",
    "<agent-notification>",
    "<bash-notification>",
    "<teammate-message",
    "[Headway]",
    "Another Claude session sent a message",
)
_MAX_PROMPTS = 16
_MAX_STOPPED_CHILDREN = 64
_MAX_EARLIER_TASKS = 64
_LEFT_WORK = "left_work_running"


class PayloadMapper:
    """Applies one payload to its session's state, and adds its events to the reporter."""

    def __init__(
        self, payload: JsonObject, session: SessionState, reporter: Reporter, fingerprints: Fingerprinter
    ) -> None:
        self.permission_request: tuple[AgentState, str | None] | None = None
        """The agent and call that need permission. The payload does not say whether a person is asked."""
        self.stopping_run: str | None = None
        """The lead's run, if this is a stop with no background task left."""
        self.is_headless = background.is_headless(os.environ.get("CLAUDE_CODE_ENTRYPOINT"))
        self._payload, self._session, self._reporter, self._fingerprints = payload, session, reporter, fingerprints
        self._prompt, self._child = label(payload.get("prompt_id")), label(payload.get("agent_id"))

    def apply(self) -> None:
        # Older versions send no prompt id. Their transcripts name runs by a row id, which a hook never sees.
        if (self._prompt or self._session.lead) and (handler := HANDLERS.get(self._payload["hook_event_name"])):
            handler(self)

    def assume_prompt_is_shown(self, agent: AgentState, call: str | None) -> None:
        """Report a permission prompt that lasts until its call ends, for when no status file tells of the answer."""
        wait = f"{call or os.urandom(6).hex()}:permission"
        agent.waits[wait] = call
        self._reporter.wait_for_user(agent.run, wait, call)

    def _active_agent(self) -> AgentState | None:
        """Return the payload's agent, starting or waking it if this is the first sign of its turn."""
        session = self._session
        if self._child:
            agent = session.children.get(self._child) or self._start_child(self._child)
        elif self._prompt and self._prompt not in session.prompts:
            # A queued prompt and a teammate's message both begin a turn with no hook of their own.
            lead = session.lead
            is_woken = lead and not (lead.in_turn or session.has_queued_prompt) and (lead.owes_claim or lead.waits)
            agent = self._start_turn(self._prompt, by_person=session.has_queued_prompt, by_machine=bool(is_woken))
        else:
            agent = None if self._is_late() else session.lead
        if agent and not agent.in_turn:
            self._enter_turn(agent)
        return agent

    def _is_late(self) -> bool:
        """Return whether a hook of the next turn was handled before this one."""
        return self._prompt in list(self._session.prompts)[:-1]

    def _start_turn(self, prompt: str, *, by_person: bool, by_machine: bool) -> AgentState:
        session, lead = self._session, self._session.lead
        if lead and by_machine:
            self._reporter.add("resumed", lead.run, alias=prompt)
            self._enter_turn(lead)
        else:
            if lead:
                tasks = dict.fromkeys(session.earlier_tasks + lead.launched + lead.listed)
                session.earlier_tasks = list(tasks)[-_MAX_EARLIER_TASKS:]
            if lead and by_person:
                self._close(lead, "next_prompt")
            elif lead:
                self._end_waits(lead)
            lead = session.lead = self._start_run(prompt, "claude", unattended=self.is_headless)
        session.prompts = dict([*session.prompts.items(), (prompt, lead.run)][-_MAX_PROMPTS:])
        session.has_queued_prompt = False
        return lead

    def _start_run(self, run: str, name: str, **labels: object) -> AgentState:
        from headway.client.git_project import git_project

        project = git_project(self._payload.get("cwd"))._asdict()
        self._reporter.add("started", run, agent=name, runtime=RUNTIME, **project, **labels)
        self._reporter.add("acted", run, action="begin")
        agent = AgentState(run)
        agent.has_receipt = True
        return agent

    def _start_child(self, id: str) -> AgentState | None:
        # Claude Code's own side work, such as compacting, has no agent type.
        if not (name := label(self._payload.get("agent_type"))):
            return None
        session = self._session
        delegations = [
            (agent, call_id)
            for agent in session.agents()
            for call_id, call in agent.calls.items()
            if call.tool in AGENT_TOOLS and not call.returned and not call.read
        ]
        launcher = next((agent for agent in session.agents() if id in agent.launched), None)
        parent = launcher or (delegations[-1][0] if delegations else session.lead)
        child = session.children[id] = self._start_run(id, name, parent=parent and parent.run)
        if parent and delegations and not launcher:
            # With several open calls, nothing says which made this child. With one, use the transcript's wait id.
            call = delegations[0][1] if len(delegations) == 1 else None
            wait = f"{call or id}:child"
            parent.waits[wait] = id
            self._reporter.wait_for_child(parent.run, wait, id, call)
        stopped = [other for other, agent in session.children.items() if not agent.in_turn]
        for other in stopped[:-_MAX_STOPPED_CHILDREN]:
            del session.children[other]
        return child

    def _calls(self, agent: AgentState) -> CallTracker:
        return CallTracker(agent, self._reporter, self._fingerprints)

    def _end_waits(self, agent: AgentState) -> None:
        self._calls(agent).end_waits_about(*agent.waits.values())

    def _enter_turn(self, agent: AgentState) -> None:
        self._end_waits(agent)
        agent.in_turn, agent.owes_claim = True, False

    def _leave_turn(self, agent: AgentState) -> None:
        self._calls(agent).finish_all()
        self._end_waits(agent)
        agent.in_turn = False

    def _stop(self, agent: AgentState, tasks: list[JsonObject]) -> None:
        """End the agent's turn: with a wait on each of its `tasks`, and a claim if all are commands of its own."""
        self._leave_turn(agent)
        self._report_reply(agent)
        own = [task for task in tasks if task.get("id") in agent.launched]
        commands = [task for task in own if task.get("type") not in ("subagent", "teammate")]
        # An idle teammate may be done or blocked, and is listed as running either way. Only its transcript can tell.
        is_teammate = agent.run in self._session.teammates
        agent.owes_claim = len(tasks) > len(commands) and not is_teammate
        self._reporter.add("heartbeat" if agent.owes_claim or is_teammate else "claimed_done", agent.run)
        receipts.report_closing(self._payload, agent, self._reporter)
        agent.launched = [task["id"] for task in own]
        agent.due_at = {id: at for id, at in agent.due_at.items() if id in agent.launched}
        agent.services = [id for id in agent.services if id in agent.launched]
        agent.has_unfinished_work = len(own) > len(agent.services) or bool(self._payload.get("session_crons"))
        for task in own:
            id, wait = task["id"], f"background:{task['id']}"
            agent.waits[wait] = id
            if task.get("type") == "subagent":
                self._reporter.wait_for_child(agent.run, wait, id)
            else:
                fields = background.wait_fields(id, agent.due_at.get(id), self._reporter.at)
                self._reporter.add("wait_started", agent.run, **fields)

    def _report_reply(self, agent: AgentState) -> None:
        """Report the reply that a stop hook's feedback forced."""
        if not self._payload.get("stop_hook_active"):
            agent.turns += 1
        elif text := self._fingerprints.of_output(self._payload.get("last_assistant_message") or ""):
            self._reporter.add("replied", agent.run, input_hash=str(agent.turns), output_hash=to_text(text))

    def _close(self, agent: AgentState, reason: str) -> None:
        self._calls(agent).finish_all()
        if agent.owes_claim:
            self._reporter.add("claimed_done", agent.run)
        if reason == "exit" and self.is_headless and agent is self._session.lead and agent.has_unfinished_work:
            reason = _LEFT_WORK
        self._reporter.add("closed", agent.run, reason=reason)
        agent.in_turn, agent.owes_claim, agent.waits = False, False, {}

    def _on_prompt(self) -> None:
        source = self._payload.get("source")
        # An event from a poll is only being queued.
        if self._child or not self._prompt or source == "poll_event":
            return
        by_machine = source == "system" or str(self._payload.get("prompt")).lstrip().startswith(
            _MACHINE_PROMPT_PREFIXES
        )
        if self._prompt not in self._session.prompts:
            self._start_turn(self._prompt, by_person=not by_machine, by_machine=by_machine)
        elif not by_machine:
            # A prompt typed during a turn arrives with that turn's id.
            self._session.has_queued_prompt = True

    def _on_tool_start(self) -> None:
        if agent := self._active_agent():
            self._calls(agent).start(self._payload)

    def _on_permission_request(self) -> None:
        if self._payload.get("tool_name") not in QUESTION_TOOLS and (agent := self._active_agent()):
            self.permission_request = agent, self._calls(agent).match_permission_request(self._payload)

    def _on_tool_end(self) -> None:
        if not (agent := self._active_agent()):
            return
        calls, outcome = self._calls(agent), as_dict(self._payload.get("tool_response"))
        calls.record_outcome(self._payload, failed=self._payload["hook_event_name"] == "PostToolUseFailure")
        if agent.has_receipt:
            receipts.report_call(self._payload, agent, self._reporter, self._fingerprints)
        tool = self._payload.get("tool_name")
        if task := background.task_started(tool, as_dict(self._payload.get("tool_input")), outcome):
            id, limit_s, ends = task
            agent.launched.append(id)
            agent.services += [] if ends else [id]
            agent.due_at |= {id: self._reporter.at + limit_s} if limit_s else {}
        elif tool in AGENT_TOOLS and (child := label(outcome.get("agentId"))):
            calls.end_waits_about(child)
            agent.launched.append(child)
            if outcome.get("status") == "teammate_spawned":
                self._session.teammates.append(child)

    def _on_tool_batch(self) -> None:
        if not (agent := self._active_agent()):
            return
        for result in self._payload["tool_calls"]:
            self._calls(agent).record_result(result)
        agent.replies += 1
        self._end_waits(agent)
        if not self._child:
            self._session.has_queued_prompt = False  # The model reads the queued prompt with these results.

    def _on_subagent_start(self) -> None:
        child = self._session.children.get(self._child or "")
        if child and not child.in_turn:
            self._reporter.add("resumed", child.run)
            self._session.earlier_tasks = [id for id in self._session.earlier_tasks if id != child.run]
        if self._child:
            self._active_agent()

    def _on_subagent_stop(self) -> None:
        if not (child := self._session.children.get(self._child or "")):
            return
        # The payload lists the whole session's tasks, this child among them.
        tasks = self._payload.get("background_tasks") or []
        self._stop(child, [task for task in tasks if task.get("id") in child.launched])
        for agent in self._session.agents():
            # A parent that has stopped keeps waiting until it is woken.
            if agent.in_turn:
                self._calls(agent).end_waits_about(child.run)

    def _on_stop(self) -> None:
        # The list covers the whole conversation, with the server that an earlier prompt started.
        listed = self._payload.get("background_tasks") or []
        tasks = [task for task in listed if task.get("id") not in self._session.earlier_tasks]
        if self._is_late():
            run, lead = self._session.prompts[self._prompt or ""], self._session.lead
            if lead and run != lead.run and not tasks:
                self._reporter.add("claimed_done", run)
        elif agent := self._active_agent():
            self._stop(agent, tasks)
            self.stopping_run = None if tasks else agent.run
            # Those that no hook saw start are not the next run's either.
            agent.listed = [str(task.get("id")) for task in tasks if task.get("type") != "teammate"]

    def _on_interrupt(self) -> None:
        session = self._session
        agent = session.children.get(self._child) if self._child else None if self._is_late() else session.lead
        if not (agent and agent.in_turn):
            return
        # The subagents that it was blocked on stop with it.
        for each in [agent, *filter(None, map(session.children.get, filter(None, agent.waits.values())))]:
            if each.in_turn:
                self._leave_turn(each)
                self._reporter.add("cancelled", each.run, reason="interrupted")

    def _on_stop_failure(self) -> None:
        if agent := self._active_agent():
            self._leave_turn(agent)
            # Keep a code such as `rate_limit`, but not a message, which could hold private content.
            error = label(self._payload.get("error"))
            self._reporter.add("failed", agent.run, reason=error if error and error.isidentifier() else "api_error")

    def _on_compact(self) -> None:
        # `/compact` has a prompt id of its own, but is not a run.
        agent = self._session.children.get(self._child) if self._child else self._session.lead
        if agent and agent.in_turn and self._payload.get("trigger") == "auto":
            self._reporter.add("compacted", agent.run)

    def _on_session_end(self) -> None:
        for agent in self._session.agents():
            if agent is self._session.lead or agent.in_turn or agent.owes_claim or agent.run in self._session.teammates:
                self._close(agent, "exit")
        self._session.children, self._session.teammates = {}, []


HANDLERS = {
    "UserPromptSubmit": PayloadMapper._on_prompt,
    "PreToolUse": PayloadMapper._on_tool_start,
    "PermissionRequest": PayloadMapper._on_permission_request,
    "PostToolUse": PayloadMapper._on_tool_end,
    "PostToolUseFailure": PayloadMapper._on_tool_end,
    "PostToolBatch": PayloadMapper._on_tool_batch,
    "SubagentStart": PayloadMapper._on_subagent_start,
    "SubagentStop": PayloadMapper._on_subagent_stop,
    "Stop": PayloadMapper._on_stop,
    "StopFailure": PayloadMapper._on_stop_failure,
    "Interrupt": PayloadMapper._on_interrupt,
    "PostCompact": PayloadMapper._on_compact,
    "SessionEnd": PayloadMapper._on_session_end,
}
"""By hook event. `headway connect` installs the hook for these."""
