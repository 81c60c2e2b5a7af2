"""Turn a conversation's rows into evidence. One prompt is one run, and the conversation is their operation."""

from itertools import islice

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.claude_code import calls
from headway.runtimes.claude_code.agent import Lane, Meta
from headway.runtimes.claude_code.rows import (
    SYNTHETIC_MODEL,
    Block,
    Message,
    Outcome,
    Row,
    Speaker,
    notices_in,
    senders_in,
    speaker_of,
)
from headway.runtimes.claude_code.team import Team

PROMPTS_REMEMBERED = 50_000

_NO_OUTCOME = Outcome()
_LAST_WORD = ("end_turn", "stop_sequence", "refusal")


class Conversation:
    def __init__(self, id: str, batch: BatchBuilder, prompts_seen: dict[tuple[str, ev.Instant], str]) -> None:
        """`prompts_seen` is shared between conversations. It is all that gives away an older version's forks."""
        self.id = id
        self.team = Team(Lane(batch, id))
        self.last_at: ev.Instant = 0.0
        self.wrote_totals = False
        """Its last row is the account that Claude Code writes on exit."""
        self._batch = batch
        self._prompts_seen = prompts_seen
        self._rows_seen: set[int] = set()
        self._runs: set[str] = set()
        self._warm_ups: set[str] = set()
        self._sidechain_roots: dict[str, str] = {}

    def take(self, row: Row, at: ev.Instant, meta: Meta | None, *, copied: bool) -> None:
        if row.uuid:
            if (seen := hash(row.uuid)) in self._rows_seen:
                return
            self._rows_seen.add(seen)
        elif row.type in ("user", "assistant"):
            row.uuid = f"{row.type}@{at:.3f}:{len(self._rows_seen)}"
            self._rows_seen.add(hash(row.uuid))
        lane = self._lane(row, at, meta)
        if lane is None:
            return
        if copied or row.is_copy:
            lane.copying = not lane.in_turn
            return
        if row.type in ("user", "assistant", "api-request") and not row.tool_denial_kind:
            self.wrote_totals = False
        if at > self.last_at:
            self.last_at = at
        if lane.trailing_text:
            self.team.pass_time(lane, at)
        if row.type == "assistant":
            self._reply(lane, row, at)
        elif row.type == "user":
            self._user_row(lane, row, at)
        else:
            self._other_row(lane, row, at)
        if lane.id:
            self.team.note_activity(lane)

    def _lane(self, row: Row, at: ev.Instant, meta: Meta | None) -> Lane | None:
        name = row.agent_id
        if name is None and row.is_sidechain and row.uuid:
            # The earliest versions wrote subagents into the lead's file, with only their ancestry to tell them by.
            name = self._sidechain_roots[row.uuid] = self._sidechain_roots.get(str(row.parent_uuid), row.uuid)
        if name is None:
            return self.team.lead
        if name in self.team.children or name in self._warm_ups:
            return self.team.children.get(name)
        if row.type not in ("user", "assistant"):
            return None
        # Claude Code's own side work: warming a cache, compacting, suggesting the next prompt.
        if row.text == "Warmup" or name.startswith(("acompact-", "aprompt_suggestion-", "aside_question-")):
            self._warm_ups.add(name)
            return None
        child = Lane(self._batch, self.id, id=name, meta=meta)
        child.is_teammate |= speaker_of(row, row.text) is Speaker.TEAMMATE
        self.team.start_child(child, row, at)
        return child

    def _user_row(self, lane: Lane, row: Row, at: ev.Instant) -> None:
        id = str(row.uuid)
        if results := [block for block in row.blocks if block.type == "tool_result"]:
            for block in results:
                self._result(lane, row, block, at)
            return
        text = row.text
        speaker = speaker_of(row, text)
        if speaker is Speaker.INTERRUPT:
            lane.end(ev.Cancelled, id, at, "interrupted")
        elif speaker is Speaker.TASK_NOTICE:
            self.team.finish_turn(lane, at)
            lane.wake(id, at, after=self._notices(lane, text, id, at), prompt=row.prompt_id)
        elif speaker is Speaker.TEAMMATE and lane.writer:
            self.team.finish_turn(lane, at)
            for sender in senders_in(text):
                self.team.heard_from(lane, sender)
            lane.wake(id, at, prompt=None if lane.id else row.prompt_id)
        elif speaker is Speaker.COMMAND_OUTPUT:
            lane.command = None
        elif speaker is Speaker.COMMAND and "<command-name>/exit<" in text:
            self.team.close(id, at, "exit")
        elif speaker is Speaker.COMMAND:
            lane.command = (row, at)
        elif speaker is Speaker.PERSON and lane.id:
            self.team.finish_turn(lane, at)
            lane.wake(id, at)
        elif speaker in (Speaker.PERSON, Speaker.TEAMMATE):
            self._prompt(lane, row, at)

    def _prompt(self, lead: Lane, row: Row, at: ev.Instant) -> None:
        id = str(row.uuid)
        if not row.turn_prompt_id and self._first_seen_in(id, at) != self.id:
            lead.copying = True
            return
        if lead.writer and lead.writer.run == row.prompt_id and lead.in_turn:
            return
        self.team.finish_turn(lead, at)
        lead.close(id, at, ev.NEXT_PROMPT)
        run = row.prompt_id if row.prompt_id and row.prompt_id not in self._runs else id
        self._runs.add(run)
        lead.start(run, row, at, after=lead.last)

    def _first_seen_in(self, prompt: str, at: ev.Instant) -> str:
        """The conversation in which a prompt was first met. A server runs for months, so the oldest are forgotten."""
        seen = self._prompts_seen
        first = seen.setdefault((prompt, at), self.id)
        if len(seen) > PROMPTS_REMEMBERED:
            for key in list(islice(seen, len(seen) // 10 or 1)):
                del seen[key]
        return first

    def _reply(self, lane: Lane, row: Row, at: ev.Instant) -> None:
        id, message = str(row.uuid), row.message if isinstance(row.message, Message) else Message()
        failed = row.is_api_error_message
        if lane.copying or (message.model == SYNTHETIC_MODEL and not failed):
            return
        if lane.command and not lane.in_turn:
            self._prompt(lane, *lane.command)
        elif not lane.writer:
            self._prompt(lane, row, at)
        lane.command = None
        if not lane.writer:
            return
        uses = [block for block in row.blocks if block.type == "tool_use"]
        # A stop hook, or a notice that left no row, can continue a turn that had ended.
        if uses or message.id is None or message.id != lane.reply:
            lane.wake(id, at)
        if failed:
            lane.end(ev.Failed, id, at, label(row.error) or "api_error")
            return
        lane.trailing_text = None
        if message.stop_reason == "tool_use" and not uses:
            # The row of the call follows, and repeats this one's usage.
            return
        lane.count_usage(row, message, at)
        for block in uses:
            if block.id and block.id not in lane.calls:
                self.team.call_opened(lane, lane.open_call(block.id, block, at), at)
        if uses or not lane.in_turn:
            return
        if message.stop_reason in _LAST_WORD and any(block.type != "thinking" for block in row.blocks or [Block()]):
            self.team.stop(lane, id, at)
        elif not lane.calls and (row.text or message.stop_reason):
            lane.trailing_text = (id, at)

    def _result(self, lane: Lane, row: Row, block: Block, at: ev.Instant) -> None:
        call = lane.calls.pop(block.tool_use_id or "", None)
        if call is None:
            return
        id = str(row.uuid)
        if row.tool_denial_kind == "interrupted":
            # A later process wrote this on resuming. The one that made the call had died.
            lane.close(id, at, "process_ended")
            return
        outcome = row.tool_use_result if isinstance(row.tool_use_result, Outcome) else _NO_OUTCOME
        result = calls.result_of(call.tool, block.content, block.is_error, outcome)
        lane.finish_call(call, result, at, after=self.team.call_finished(lane, call, result, outcome, at))
        if result.ended_by_shutdown:
            self.team.close(id, at, "shutdown")

    def _other_row(self, lane: Lane, row: Row, at: ev.Instant) -> None:
        if row.type == "api-request" or row.subtype == "api_error":
            lane.show_life(at)
        elif row.subtype in ("stop_hook_summary", "turn_duration"):
            self.team.finish_turn(lane, at)
        elif row.subtype == "compact_boundary" and lane.in_turn:
            lane.write(ev.Compacted, f"{row.uuid}:compacted", at)
        elif lane.in_turn and (notice := row.attachment.prompt if row.attachment else row.content):
            # A notice that comes during a turn is read within that turn.
            self._notices(lane, notice, f"notice@{at:.3f}", at)

    def _notices(self, lane: Lane, text: object, id: str, at: ev.Instant) -> ev.Event | None:
        ends = [self.team.reported(lane, name, status, id, at) for name, status in notices_in(text)]
        return next(filter(None, ends), None)
