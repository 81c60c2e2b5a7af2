"""Turn a session's records into events. The session is the operation, and each prompt and each subagent is a run."""

import re
from collections.abc import Callable

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Call, RunBuilder
from headway.runtimes.copilot_cli import LEAD, RUNTIME, calls, records
from headway.runtimes.copilot_cli.agent import Agent
from headway.runtimes.copilot_cli.records import Record
from headway.runtimes.copilot_cli.usage import UsageCounter
from headway.runtimes.tail import dig
from headway.runtimes.titles import ConversationTitles

SOURCE = f"{RUNTIME}/log"

_AGENT_HANDLE = re.compile(r"[^\n]{0,200}?\bbackground\b[^\n]{0,200}?agent_id: ([^\s,]+?)[.,]?(?:\s|$)")
_SCHEDULE = re.compile(r"schedule-\d{1,9}", re.ASCII)
# The terminal's own troubles, and what an extension or a program that drives the session logs.
_NOT_THE_AGENTS_ERRORS = ("session", "notification")
_BEGINS_WORK = ("assistant.turn_start", "assistant.message", "tool.execution_start")


class Session:
    def __init__(self, id: str, batch: BatchBuilder) -> None:
        self.id = id
        self.titles = ConversationTitles(batch)
        self.lead: Agent | None = None
        """The run of the latest prompt."""
        self.folder: str | None = None
        self.has_history = False
        self.unknown_records = 0
        self._batch, self._usage = batch, UsageCounter(batch.environment.prices)
        self._children: dict[str, Agent] = {}
        """By each name that the log has for them: their id, their call's, and the one that the model is told."""
        self._active: dict[Agent, None] = {}
        """The subagents that may still be open."""
        self._now: ev.Instant = 0.0
        self._version: object = None
        self._branch: str | None = None
        self._model: str | None = None
        self._message_id: object = None
        self._is_headless = False
        self._hook_prompt: str | None = None
        self._prompts: dict[str, Agent] = {}
        """The agent of each permission prompt that is open."""

    @property
    def agents(self) -> list[Agent]:
        """The lead, and the subagents that are working or waiting."""
        self._active = {child: None for child in self._active if child.is_open or child.run.waits}
        return [self.lead, *self._active] if self.lead else []

    def handle(self, record: Record, at: ev.Instant) -> None:
        self.advance_to(at)
        self._now, subagent = at, record.subagent
        if self.lead:
            self.lead.run.now = at
        if on_session := _SESSION_HANDLERS.get(record.type):
            if not subagent or record.type.startswith(("subagent.", "permission.", "session.usage")):
                on_session(self, record)
        elif on_agent := _AGENT_HANDLERS.get(record.type):
            if record.type in _BEGINS_WORK:
                self._start_if_unknown(record)
            if agent := self._agent_of(record):
                on_agent(self, agent, record)
        elif record.type == "user.message":
            self._on_message(record)
        elif record.type == "session.error":
            self._on_error(record)
        elif not record.is_bookkeeping:
            self.unknown_records += 1
            self._batch.skip(RUNTIME, record.type)
        for agent in self.agents:
            agent.expect_wake(at)

    def handle_copied(self, record: Record) -> None:
        """Follow a record that a fork copied from its original, whose runs these are."""
        self.has_history = True
        if record.type in ("system.message", "session.model_change", "session.shutdown") and not record.subagent:
            _SESSION_HANDLERS[record.type](self, record)

    def advance_to(self, now: ev.Instant) -> bool:
        """Add what follows from the time alone, and return whether more may."""
        for agent in (agents := self.agents):
            agent.claim_if_due(now)
        return any(agent.claim_due_at for agent in agents)

    def _start_if_unknown(self, work: Record) -> None:
        """Start the run that does this work, if the record that should have started it is lost."""
        if not work.subagent and not self.lead:
            self._start_lead(work)
        elif work.subagent and work.subagent not in self._children:
            parent, call = self._caller_of(id := work.name("parentToolCallId"))
            if parent and call and not call.child:
                self._start_child(work, id)

    def _agent_of(self, record: Record) -> Agent | None:
        if not (subagent := record.subagent):
            return self.lead
        if child := self._children.get(subagent):
            child.run.now, self._active[child] = self._now, None
        return child

    def _caller_of(self, id: str | None) -> tuple[Agent | None, Call | None]:
        found = ((agent, agent.run.calls[id]) for agent in reversed(self.agents) if id and id in agent.run.calls)
        agent, call = next(found, (self.lead, None))
        if agent:
            agent.run.now = self._now
        return agent, call

    # The process

    def _on_start(self, record: Record) -> None:
        self._version = record.data.get("copilotVersion")
        self._on_settings(record)

    def _on_resume(self, record: Record) -> None:
        # Another client may join a session whose process is at work.
        if record.data.get("sessionWasActive") is not True:
            self._close_all("process_ended", is_dated=False)
            self._usage.on_resume()
        self._on_settings(record)

    def _on_shutdown(self, record: Record) -> None:
        for agent in self.agents if record.data.get("shutdownType") == "error" else ():
            if agent.is_open:
                agent.run.now = self._now
                agent.end(ev.Failed, "crashed")
        self._usage.on_shutdown(record)
        self._close_all("exit", is_dated=True)

    def _close_all(self, reason: str, *, is_dated: bool) -> None:
        """Close the runs now or, if the end of their process went unrecorded, as of their last step."""
        for agent in self.agents:
            agent.close(reason, self._now if is_dated else agent.run.last_at)
        self._prompts, self._hook_prompt = {}, None

    def _on_settings(self, record: Record) -> None:
        self._model = record.name("newModel") or record.name("selectedModel") or self._model
        place = record.data.get("context", record.data)
        if isinstance(folder := dig(place, "cwd"), str) and folder:
            self.folder, self._branch = folder, label(dig(place, "branch"))
            if self.lead and self.lead.run.in_turn:
                self.lead.run.receipt.move(folder=folder, branch=self._branch)

    def _on_system_message(self, record: Record) -> None:
        if record.data.get("role") in (None, "system"):
            self._is_headless = records.is_headless(record)

    # Prompts

    def _on_message(self, record: Record) -> None:
        if record.subagent:
            if child := self._agent_of(record):
                child.hear()
            return
        lead, text = self.lead, record.text("content")
        is_forced = records.is_from_program(record) or (self._hook_prompt is not None and self._hook_prompt in text)
        self._hook_prompt = None
        if lead and is_forced:
            lead.note_continuation()
        elif lead and (record.text("source").startswith("agent-") or lead.is_steered_by(record)):
            lead.hear()
        else:
            lead = self._start_lead(record)
        if not is_forced:
            self._message_id = record.data.get("messageId")
            self.titles.add_prompt((self.id, lead.run.id), text)

    def _start_lead(self, record: Record) -> Agent:
        schedule = _SCHEDULE.fullmatch(record.text("source"))
        if self.lead:
            # Only a person's prompt shows that they have seen the earlier runs.
            self.lead.close("next_turn" if schedule else ev.NEXT_PROMPT, self._now)
        self.lead = self._start(record, LEAD, job=f"{self.id[:8]}-{schedule[0]}" if schedule else None)
        self.titles.add_prompt((self.id, self.lead.run.id), None)
        return self.lead

    def _start(self, record: Record, name: str, *, parent: Agent | None = None, job: str | None = None) -> Agent:
        run = RunBuilder(self._batch, source=SOURCE, operation=self.id, run=str(record.id)[: ev.MAX_NAME])
        run.now = self._now
        run.start(
            agent=name,
            parent=parent.run.id if parent else None,
            after=parent.run.last if parent else None,
            job=job,
            folder=self.folder,
            branch=self._branch,
            version=self._version,
        )
        run.receipt.begin()
        run.receipt.is_own_file = self._is_own_file
        run.receipt.has_history, self.has_history = self.has_history, True
        return Agent(run, parent)

    def _is_own_file(self, path: str) -> bool:
        return f"/session-state/{self.id}/" in path

    def _on_hook_start(self, agent: Agent, record: Record) -> None:
        if record.data.get("hookType") == "agentStop":
            self._on_stop(agent, record)

    def _on_hook_end(self, agent: Agent, record: Record) -> None:
        output = record.data.get("output")
        if agent is self.lead and record.data.get("hookType") == "agentStop" and dig(output, "decision") == "block":
            self._hook_prompt = reason if isinstance(reason := dig(output, "reason"), str) and reason else None

    def _on_notification(self, agent: Agent, record: Record) -> None:
        kind = record.data.get("kind")
        agent.note_news()
        if (shell := dig(kind, "shellId")) is not None:
            for each in self.agents:
                each.recorder.on_shell_ended(str(shell), dig(kind, "exitCode"))

    # Requests and endings

    def _on_request_start(self, agent: Agent, _: Record) -> None:
        # The system prompt may follow the user's, and is written again only when it has changed.
        if agent is self.lead and self._is_headless and not agent.is_unattended:
            agent.is_unattended = True
            agent.run.amend(at=agent.run.began_at, unattended=True)
        agent.begin_request()

    def _on_usage(self, record: Record) -> None:
        agent = self._agent_of(record)
        if payer := agent or self.lead:
            self._usage.on_usage_record(payer.run, record, self._now)
        if agent and str(dig(record.data, "usage", "interactionType")) in (
            "conversation-agent",
            "conversation-subagent",
        ):
            agent.on_finish_reason(dig(record.data, "usage", "finishReason"))

    def _on_reply(self, agent: Agent, record: Record) -> None:
        agent.on_reply(record)
        # Between requests, Copilot CLI itself writes the call that fetches a background task's result.
        if not agent.is_between_requests:
            self._usage.on_reply(agent.run, record, None if agent.parent else self._model, self._now)

    def _on_stop(self, agent: Agent, _: Record) -> None:
        # A tool can end the turn with no reply.
        if agent.is_between_requests:
            agent.stop()

    def _on_abort(self, agent: Agent, record: Record) -> None:
        for call in list(agent.run.calls.values()):
            if (child := self._children.get(call.child or "")) and child.is_open:
                self._on_abort(child, record)
        agent.run.now = self._now
        if record.data.get("reason") == "autopilot_credit_limit":
            agent.on_abort(ev.Failed, "credit_limit")
        else:
            agent.on_abort(ev.Cancelled, "interrupted")

    def _on_error(self, record: Record) -> None:
        agent, prompt = self._agent_of(record), record.name("originatingMessageId")
        if prompt and prompt != self._message_id and not record.subagent and not (agent and agent.is_open):
            # The prompt failed before it was written down.
            agent, self._message_id = self._start_lead(record), prompt
        if agent and record.text("errorType") not in _NOT_THE_AGENTS_ERRORS:
            agent.on_error(record.code("errorType") or "error")

    def _on_compacted(self, agent: Agent, record: Record) -> None:
        if agent.run.in_turn and record.data.get("success") is not False:
            agent.run.mark(ev.Compacted)

    # Calls

    def _on_call(self, agent: Agent, record: Record) -> None:
        if (id := record.name("toolCallId")) is None:
            return
        call = agent.open_call(id, record.name("toolName") or "tool", record.data.get("arguments"))
        if call and call.tool == "read_agent" and call.arguments.get("wait"):
            child = self._children.get(str(call.arguments.get("agent_id")))
            if child and child.is_open:
                agent.wait_on(child, call)

    def _on_result(self, agent: Agent, record: Record) -> None:
        if finished := agent.finish_call(record.name("toolCallId") or "", record):
            call, result = finished
            if child := self._children.get(call.child or ""):
                self._on_task_result(child, call, result)
            elif call.tool == "write_agent" and result.ok:
                self._on_message_sent(agent, call)

    def _on_permission_requested(self, record: Record) -> None:
        agent, call = self._caller_of(label(dig(record.data, "permissionRequest", "toolCallId")))
        agent = agent if call else self._agent_of(record)
        # With nobody to ask, it is denied at once.
        is_asked = not (record.data.get("resolvedByHook") or (self.lead and self.lead.is_unattended))
        if is_asked and agent and agent.run.in_turn and (wait := record.name("requestId")):
            self._prompts[wait] = agent
            agent.ask_person(wait, "permission", call)

    def _on_permission_completed(self, record: Record) -> None:
        if agent := self._prompts.pop(wait := record.name("requestId") or "", None):
            agent.run.end_wait(wait=wait, at=self._now)

    # Subagents

    def _on_subagent_started(self, record: Record) -> None:
        self._start_child(record, record.name("toolCallId"))

    def _start_child(self, record: Record, id: str | None) -> None:
        parent, call = self._caller_of(id)
        if parent is None:
            return
        child = self._start(record, record.name("agentName") or "subagent", parent=parent)
        self._children |= dict.fromkeys(filter(None, (child.run.id, label(record.agent_id), id)), child)
        self._active[child] = None
        child.run.set_title(title=(call and call.arguments.get("description")) or record.text("agentDisplayName"))
        if call:
            call.child, parent.awaited[child] = child.run.id, None
            if "background" not in (call.arguments.get("mode"), record.data.get("executionMode")):
                parent.wait_on(child, call)

    def _on_subagent_ended(self, record: Record) -> None:
        if (child := self._children.get(record.subagent or record.name("toolCallId") or "")) is None:
            return
        child.run.now = self._now
        if record.type == "subagent.failed":
            if not isinstance(child.run.last, ev.Failed | ev.Cancelled | ev.Closed):
                child.end(ev.Failed, "error")
        elif record.data.get("cancelled") is True and child.is_open:
            child.end(ev.Cancelled, "interrupted")
        elif child.run.in_turn:
            child.stop()

    def _on_task_result(self, child: Agent, call: Call, result: calls.Result) -> None:
        child.run.now = self._now
        if handle := _AGENT_HANDLE.match(result.text):
            self._children[handle[1]] = child
        # A person can also move a subagent to the background, and its result then names it in the same way.
        if not child.run.in_turn or (result.ok and (handle or call.arguments.get("mode") == "background")):
            return
        if result.ok:
            child.stop()
        else:
            child.end(ev.Cancelled, "interrupted")

    def _on_message_sent(self, sender: Agent, call: Call) -> None:
        named = call.arguments.get("agent_ids")
        for name in named if isinstance(named, list) else [call.arguments.get("agent_id")]:
            child = self._children.get(str(name))
            if child and child.parent is sender:
                sender.awaited[child] = None
            elif not sender.parent:
                # What an earlier run's subagent does now goes on that run's receipt.
                sender.run.receipt.unknown()


_SESSION_HANDLERS: dict[str, Callable[[Session, Record], None]] = {
    "session.start": Session._on_start,
    "session.resume": Session._on_resume,
    "session.shutdown": Session._on_shutdown,
    "session.context_changed": Session._on_settings,
    "session.model_change": Session._on_settings,
    "session.usage_record": Session._on_usage,
    "system.message": Session._on_system_message,
    "permission.requested": Session._on_permission_requested,
    "permission.completed": Session._on_permission_completed,
    "subagent.started": Session._on_subagent_started,
    "subagent.completed": Session._on_subagent_ended,
    "subagent.failed": Session._on_subagent_ended,
}
_AGENT_HANDLERS: dict[str, Callable[[Session, Agent, Record], None]] = {
    "assistant.turn_start": Session._on_request_start,
    "assistant.message": Session._on_reply,
    "assistant.turn_end": lambda _, agent, record: agent.end_request(),
    "tool.execution_start": Session._on_call,
    "tool.execution_complete": Session._on_result,
    "session.task_complete": lambda _, agent, record: agent.on_task_complete(record),
    "session.completion_receipt": Session._on_stop,
    "session.compaction_complete": Session._on_compacted,
    "system.notification": Session._on_notification,
    "hook.start": Session._on_hook_start,
    "hook.end": Session._on_hook_end,
    "abort": Session._on_abort,
}
