"""Turn a conversation's rows into events. One prompt is one run, and the conversation is their operation."""

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.claude_code import calls, rows
from headway.runtimes.claude_code.agent import Agent, SubagentMeta
from headway.runtimes.claude_code.hook.calls import only_reads
from headway.runtimes.claude_code.rows import Block, Message, ResultDetails, Row, Speaker
from headway.runtimes.claude_code.team import Team
from headway.runtimes.claude_code.titles import prompt_text
from headway.runtimes.tail import text_hash
from headway.runtimes.titles import ConversationTitles

_EARLY_RESULTS_KEPT = 32
_NO_DETAILS = ResultDetails()
_FINAL_STOP_REASONS = ("end_turn", "stop_sequence", "refusal")
_TURN_ENDS = ("stop_hook_summary", "turn_duration")


class Conversation:
    def __init__(self, id: str, batch: BatchBuilder) -> None:
        self.id = id
        self.team = Team(Agent(batch, id))
        self.last_at: ev.Instant = 0.0
        self.wrote_totals = False
        """Its last row holds the totals that Claude Code writes on exit."""
        self._batch = batch
        self._rows_seen: dict[int, None] = {}  # Half the size of a set.
        self._runs: set[str] = set()
        self._internal_agents: set[str] = set()
        self._sidechain_roots: dict[str, str] = {}
        self._early_results: dict[str | None, tuple[Row, Block, ev.Instant]] = {}
        self._titles = ConversationTitles(batch)

    def set_title(self, title: str | None) -> None:
        self._titles.set_title(title or self._batch.environment.facts.latest_note(self._rows_seen.keys()))

    def handle(self, row: Row, at: ev.Instant, meta: SubagentMeta | None, *, copied: bool) -> None:
        if row.uuid:
            if (seen := text_hash(row.uuid)) in self._rows_seen:
                return
            self._rows_seen[seen] = None
        elif row.type in ("user", "assistant"):
            row.uuid = f"{row.type}@{at:.3f}:{len(self._rows_seen)}"
            self._rows_seen[text_hash(row.uuid)] = None
        agent = self._agent_of(row, at, meta)
        if agent is None:
            return
        agent.has_history |= bool(copied or row.is_copy or row.is_compact_summary)
        if copied or row.is_copy:
            agent.in_copied_turn = not agent.run.in_turn
            return
        if row.type in ("user", "assistant", "api-request") and not row.tool_denial_kind:
            self.wrote_totals = False
        if at > self.last_at:
            self.last_at = at
        if agent.trailing_text:
            self.team.finish_turn_if_quiet(agent, at)
        if row.type == "assistant":
            self._reply(agent, row, at)
        elif row.type == "user":
            self._user_row(agent, row, at)
        else:
            self._other_row(agent, row, at)
        if agent.id:
            self.team.active[agent] = None

    def _agent_of(self, row: Row, at: ev.Instant, meta: SubagentMeta | None) -> Agent | None:
        name = row.agent_id
        if name is None and row.is_sidechain and row.uuid:
            # The earliest versions wrote subagents into the lead's file, where only their ancestry tells them apart.
            name = self._sidechain_roots[row.uuid] = self._sidechain_roots.get(str(row.parent_uuid), row.uuid)
        if name is None:
            return self.team.lead
        if name in self.team.children or name in self._internal_agents:
            return self.team.children.get(name)
        if row.type not in ("user", "assistant"):
            return None
        # Claude Code's internal agents: warming a cache, compacting, suggesting the next prompt.
        if row.text == "Warmup" or name.startswith(("acompact-", "aprompt_suggestion-", "aside_question-")):
            self._internal_agents.add(name)
            return None
        child = Agent(self._batch, self.id, name, meta)
        child.is_teammate |= rows.speaker_of(row, row.text) is Speaker.TEAMMATE
        self.team.start_child(child, row, at)
        return child

    def _user_row(self, agent: Agent, row: Row, at: ev.Instant) -> None:
        id = str(row.uuid)
        if results := [block for block in row.blocks if block.type == "tool_result"]:
            for block in results:
                self._result(agent, row, block, at)
            return
        text = row.text
        speaker = rows.speaker_of(row, text)
        if speaker is Speaker.HARNESS and agent.cut_off_by:
            # Claude Code tells the model to go on, which can take it minutes.
            agent.trailing_text = None
        if speaker is Speaker.INTERRUPT:
            agent.end(ev.Cancelled, id, at, "interrupted")
        elif speaker is Speaker.TASK_NOTICE:
            self.team.finish_turn(agent, at)
            agent.resume(id, at, after=self._notices(agent, text, id, at), prompt=row.prompt_id)
        elif speaker is Speaker.TEAMMATE and agent.run.id:
            self.team.finish_turn(agent, at)
            for sender in rows.senders_in(text):
                self.team.heard_from(agent, sender)
            agent.resume(id, at, prompt=None if agent.id else row.prompt_id)
        elif speaker is Speaker.COMMAND_OUTPUT:
            agent.command = None
        elif speaker is Speaker.COMMAND and "<command-name>/exit<" in text:
            self.team.close(id, at, "exit")
        elif speaker is Speaker.COMMAND:
            agent.command = (row, at)
        elif speaker is Speaker.PERSON and agent.id:
            self.team.finish_turn(agent, at)
            agent.resume(id, at)
        elif speaker in (Speaker.PERSON, Speaker.TEAMMATE):
            self._prompt(agent, row, at)
        if speaker is not Speaker.HARNESS:
            agent.hear(id)

    def _prompt(self, lead: Agent, row: Row, at: ev.Instant) -> None:
        id, facts = str(row.uuid), self._batch.environment.facts
        # Only having met a prompt in another conversation reveals the forks of older versions.
        if not (row.turn_prompt_id or row.first_reply) and facts.first((id, at), self.id) != self.id:
            lead.in_copied_turn = lead.has_history = True
            return
        if lead.run.id == row.prompt_id and lead.run.in_turn:
            return
        self.team.finish_turn(lead, at)
        lead.close(id, at, ev.NEXT_PROMPT)
        run = row.prompt_id if row.prompt_id and row.prompt_id not in self._runs else id
        self._runs.add(run)
        lead.start(run, row, at, after=lead.run.last)
        if row.first_reply:
            lead.run.join(at=at, alias=row.first_reply)
        self._titles.add_prompt((self.id, run), prompt_text(row))

    def _reply(self, agent: Agent, row: Row, at: ev.Instant) -> None:
        id, message = str(row.uuid), row.message if isinstance(row.message, Message) else Message()
        failed = row.is_api_error_message
        if agent.in_copied_turn or (message.model == rows.SYNTHETIC_MODEL and not failed):
            return
        if agent.command and not agent.run.in_turn:
            self._prompt(agent, *agent.command)
        elif not agent.run.id:
            self._prompt(agent, row, at)
        agent.command = None
        if not agent.run.id:
            return
        blocks = row.blocks
        tool_uses = [block for block in blocks if block.type == "tool_use"]
        is_new = message.id is None or message.id != agent.message_id
        agent.message_id = message.id
        # A stop hook, or a notice that left no row, can continue a turn that had ended.
        if tool_uses or message.id is None or message.id != agent.usage.reply_id:
            agent.resume(id, at)
        if failed:
            agent.end(ev.Failed, id, at, label(row.error) or "api_error")
            return
        agent.trailing_text = None
        agent.cut_off_by = message.stop_reason if message.stop_reason in rows.CUT_OFF_REASONS else None
        agent.follow(row)
        text = "\n\n".join([block.text for block in blocks if block.text])
        agent.on_reply(id, text, at, is_new=is_new, has_calls=bool(tool_uses) or message.stop_reason == "tool_use")
        if text:
            agent.run.receipt.reply(text=text, continues=message.id is not None and message.id == agent.usage.reply_id)
            if not agent.run.in_turn and isinstance(agent.run.last, ev.ClaimedDone):
                # The reply that ended the turn has a second row of text.
                agent.run.receipt.on_claim()
        if message.stop_reason == "tool_use" and not tool_uses:
            # The row of the call follows, and repeats this one's usage.
            return
        agent.usage.count(agent.run, row, message, at)
        for block in tool_uses:
            if block.id and block.id not in agent.run.calls:
                self.team.call_opened(agent, agent.open_call(block.id, block, message.id, at), at)
                if early := self._early_results.pop(block.id, None):
                    self._result(agent, *early)
        if tool_uses or not agent.run.in_turn:
            return
        only_thinks = blocks and all(block.type == "thinking" for block in blocks)
        if message.stop_reason in _FINAL_STOP_REASONS and not only_thinks:
            self.team.stop(agent, id, at)
        elif not agent.run.calls and (message.stop_reason or row.text):
            agent.trailing_text = (id, at)

    def _result(self, agent: Agent, row: Row, block: Block, at: ev.Instant) -> None:
        call = agent.run.calls.get(block.tool_use_id or "")
        if call is None:
            # A quick call's result can be written before the call is.
            self._early_results[block.tool_use_id] = row, block, at
            if len(self._early_results) > _EARLY_RESULTS_KEPT:
                del self._early_results[next(iter(self._early_results))]
            return
        id = str(row.uuid)
        if row.tool_denial_kind == "interrupted":
            # A later process wrote this on resuming. The one that made the call had died.
            agent.close(id, at, "process_ended")
            return
        agent.drop_calls_before(call, at)
        details = row.tool_use_result if isinstance(row.tool_use_result, ResultDetails) else _NO_DETAILS
        result = calls.result_of(call.tool, block.content, block.is_error, details)
        agent.run.tool_finished(
            id=f"{call.id}:result",
            at=at,
            after=self.team.call_finished(agent, call, result, details, at),
            call=call.id,
            ok=result.ok,
            output=result.text,
            failing_tests=result.failing_tests,
            polling=result.polling,
            reads=only_reads(call.tool, call.arguments),
        )
        agent.recorder.on_result(agent.run.receipt, call, result, details)
        agent.follow(row)
        if result.ended_by_shutdown:
            self.team.close(id, at, "shutdown")

    def _other_row(self, agent: Agent, row: Row, at: ev.Instant) -> None:
        if row.type == "api-request" or row.subtype == "api_error":
            # An open call may be held by a permission prompt, and a heartbeat would make that look stuck.
            if agent.run.in_turn and not agent.run.calls:
                agent.run.heartbeat(id=f"request:{agent.id}:{at:.3f}", at=at)
        elif row.subtype in _TURN_ENDS:
            # A turn can end on thinking, or on a call's result.
            if agent.run.in_turn and agent.has_replied and not agent.run.calls and at >= agent.run.last_at:
                agent.trailing_text = agent.trailing_text or (str(row.uuid or f"end@{at:.3f}"), at)
            self.team.finish_turn(agent, at)
        elif row.subtype == "compact_boundary" and agent.run.in_turn:
            agent.run.mark(ev.Compacted, id=f"{row.uuid}:compacted", at=at)
        elif agent.run.in_turn and (notice := row.attachment.prompt if row.attachment else row.content):
            # A notice that comes during a turn is read within that turn.
            self._notices(agent, notice, f"notice@{at:.3f}", at)

    def _notices(self, agent: Agent, text: object, id: str, at: ev.Instant) -> ev.Event | None:
        notices = rows.notices_in(text)
        for name, status in notices:
            agent.recorder.on_notice(agent.run.receipt, name, status, str(text))
        if notices:
            agent.hear(id)
        # A monitor's events have no status, and it goes on after them.
        ended = [(name, status) for name, status in notices if status or not rows.is_monitor_event(text)]
        ends = [self.team.task_ended(agent, name, status, id, at) for name, status in ended]
        return next(filter(None, ends), None)
