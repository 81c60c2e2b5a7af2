"""Map Claude Code's OTLP telemetry, naming runs and calls as its transcript and hooks do.

Log records carry the work. Spans lack the prompt id, and add only what no record says: that a turn has ended.
Tool results here are not in the form that the model read, so calls get no fingerprint.
"""

from collections.abc import Container, Sequence

from msgspec import Struct

from headway.model import events as ev
from headway.otlp import values
from headway.otlp.cache import DeduplicationCache, LruCache
from headway.otlp.export import Fields, LogRecord, Span
from headway.otlp.record_writer import RecordWriter
from headway.runtimes.api import BatchBuilder
from headway.runtimes.capabilities import TelemetryMapper
from headway.runtimes.claude_code import RUNTIME
from headway.runtimes.claude_code.agent import LEAD
from headway.runtimes.claude_code.hook.calls import AGENT_TOOLS
from headway.runtimes.claude_code.rows import CUT_OFF_REASONS

SOURCE = "claude-code/otlp"
VERSION = "claude-code-otlp/1"

_IDENTITY = ("event.name", "event.sequence", "tool_use_id", "request_id")
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
_LEAD_SOURCES = ("sdk", "repl_main_thread")
_AGENT_SOURCES = ("agent:", "agent.")
_DECIDED_BY_USER = ("user_temporary", "user_permanent")
_FINAL_STOP_REASONS = ("end_turn", "stop_sequence", "refusal")
_CACHE_SIZE = 10_000


class _RunState(Struct):
    started: bool = False
    agent: str | None = None
    prompted: bool = False
    replied_last: bool = False
    output_tokens: int = 0
    """Of its latest reply."""
    was_made_to_go_on: bool = False
    claimed_at: float = 0.0
    delegations: list[str] = []


class _Conversation(Struct):
    lead: str | None = None
    expects_wake: bool = False


class _Turn(Struct):
    """One `interaction` span. Its log records and the span itself may come in either order."""

    prompt: str | None = None
    stop_reason: object = None
    span: Span | None = None


class ClaudeCodeMapper(TelemetryMapper):
    log_attributes = (
        *_IDENTITY,
        *_TOKENS,
        *("session.id", "prompt.id", "command_name", "agent_id", "agent.name", "agent_type", "is_async"),
        *("query_source", "model", "cost_usd", "tool_name", "decision", "source", "success", "duration_ms"),
    )
    span_attributes = ("session.id", "query_source_safe", "stop_reason", "error.type")
    span_prefixes = ("claude_code.",)

    def __init__(self, batch: BatchBuilder, followed: Container[str]) -> None:
        self._batch, self._followed, self._seen = batch, followed, DeduplicationCache(batch)
        self._runs: LruCache[str, _RunState] = LruCache(_CACHE_SIZE)
        self._conversations: LruCache[str, _Conversation] = LruCache(_CACHE_SIZE)
        self._turns: LruCache[bytes, _Turn] = LruCache(_CACHE_SIZE)
        self._side_requests: LruCache[str, bool] = LruCache(_CACHE_SIZE)

    def owns(self, record: LogRecord) -> bool:
        origin = record.origin
        return origin.scope.startswith("com.anthropic.claude_code") or origin.resource.get("service") == RUNTIME

    def look_ahead(self, records: Sequence[LogRecord]) -> None:
        """Note the side requests first: a tool can run, and be logged, before the reply that asked for it ends."""
        for fields in (record.fields for record in records):
            if fields.get("event.name") == "api_request" and not _is_own_work(fields):
                self._side_requests.put(str(fields.get("request_id")), "request_id" in fields)

    def map_record(self, record: LogRecord, received_at: float | None) -> None:
        fields = record.fields
        session, prompt = values.identifier(fields.get("session.id")), values.identifier(fields.get("prompt.id"))
        if session and prompt:
            out = RecordWriter(self._batch, SOURCE, session, list(map(fields.get, _IDENTITY)), record.at, received_at)
            self._seen.map_once(out.key, received_at, self._map, record, prompt, out)

    def map_span(self, span: Span, received_at: float | None) -> None:
        is_lead = str(span.fields.get("query_source_safe") or "sdk").startswith(_LEAD_SOURCES)
        if span.name == "claude_code.llm_request" and span.parent_id and is_lead:
            self._turn(span.parent_id).stop_reason = span.fields.get("stop_reason")
        elif span.name == "claude_code.interaction":
            turn = self._turn(span.span_id)
            turn.span = span
            self._end_turn(turn, received_at)

    def _turn(self, span_id: bytes) -> _Turn:
        return self._turns.get(span_id) or self._turns.put(span_id, _Turn())

    def _run(self, name: str) -> _RunState:
        return self._runs.get(name) or self._runs.put(name, _RunState())

    def _conversation(self, id: str) -> _Conversation:
        return self._conversations.get(id) or self._conversations.put(id, _Conversation())

    def _map(self, record: LogRecord, prompt: str, out: RecordWriter) -> None:
        fields = record.fields
        event, name = fields.get("event.name"), values.identifier(fields.get("agent_id")) or prompt
        # With a transcript, add only records whose ids let them be merged with its events.
        is_only_source = out.operation not in self._followed
        if event == "user_prompt":
            self._map_prompt(record, prompt, out)
        elif event == "api_request" and (is_only_source or "request_id" in fields):
            self._map_request(record, name, prompt, out)
        elif event in ("tool_decision", "tool_result") and (is_only_source or "tool_use_id" in fields):
            # A teammate's calls come under the lead's prompt, and only their request id tells them apart.
            if not self._side_requests.get(str(fields.get("request_id"))):
                self._map_call(fields, self._ensure_started(record, name, prompt, out), name, out)
        elif event == "api_retries_exhausted" and is_only_source and _is_own_work(fields):
            self._ensure_started(record, name, prompt, out).replied_last = False
            out.add(ev.Failed(**out.envelope(name), reason="api_error"))
        elif event == "subagent_completed":
            self._conversation(out.operation).expects_wake = str(fields.get("is_async")).lower() == "true"
            if is_only_source and name != prompt:
                self._ensure_started(record, name, prompt, out)
                out.add(ev.ClaimedDone(**out.envelope(name)))

    def _map_prompt(self, record: LogRecord, prompt: str, out: RecordWriter) -> None:
        # A slash command is a run only if the model then works on it.
        is_command = "command_name" in record.fields
        self._run(prompt).prompted = not is_command
        conversation = self._conversation(out.operation)
        previous = conversation.lead
        if previous and previous != prompt and not conversation.expects_wake and out.operation not in self._followed:
            if (run := self._run(previous)).replied_last and not run.claimed_at:
                out.add(ev.ClaimedDone(**out.envelope(previous)))
            if not is_command:
                out.add(ev.Closed(**out.envelope(previous), reason=ev.NEXT_PROMPT))
                conversation.lead = None
        conversation.expects_wake = False
        if record.span_id:
            turn = self._turn(record.span_id)
            turn.prompt = prompt
            self._end_turn(turn, out.received_at)

    def _ensure_started(self, record: LogRecord, name: str, prompt: str, out: RecordWriter) -> _RunState:
        run, is_lead = self._run(name), name == prompt
        agent = LEAD if is_lead else values.name(record.fields.get("agent.name") or record.fields.get("agent_type"))
        if run.started and (run.agent or not agent):
            return run
        versions = {"adapter": VERSION, "runtime": values.name(record.origin.resource.get("version")) or "unknown"}
        parent = None if is_lead else prompt
        out.add(ev.Started(**out.envelope(name), agent=agent, parent=parent, runtime=RUNTIME, versions=versions))
        if is_lead:
            self._conversation(out.operation).lead = name
        elif not run.started and out.operation not in self._followed and (calls := self._run(prompt).delegations):
            call, lead = calls.pop(0), out.envelope(prompt)
            wait = ev.WaitStarted(
                **lead, wait=f"{call}:child", call=call, blocker=name, blocker_type="agent", reason="its result"
            )
            out.add(wait, varies_with=call)
        run.started, run.agent = True, agent
        return run

    def _map_request(self, record: LogRecord, name: str, prompt: str, out: RecordWriter) -> None:
        fields, run, counts = record.fields, self._run(name), values.token_counts(record.fields, _TOKENS)
        is_agent = str(fields.get("query_source")).startswith(_AGENT_SOURCES)
        if _is_own_work(fields):
            if run.replied_last and out.operation not in self._followed:
                run.was_made_to_go_on = True
                out.add_unseen_reply(name, prompt, run.output_tokens)
            run.replied_last, run.output_tokens = True, counts[1]
        elif (is_agent and out.operation in self._followed) or not (run.started or run.prompted):
            return  # A teammate's transcript counts its requests, and side work alone starts no run.
        self._ensure_started(record, name, prompt, out)
        request, cost = values.identifier(fields.get("request_id")), values.amount(fields.get("cost_usd"))
        out.add_usage(name, values.name(fields.get("model")), counts, request, cost)

    def _map_call(self, fields: Fields, run: _RunState, name: str, out: RecordWriter) -> None:
        run.replied_last, envelope = False, out.envelope(name)
        call, tool = values.identifier(fields.get("tool_use_id")), values.name(fields.get("tool_name"))
        if fields["event.name"] == "tool_result":
            ok, took = str(fields.get("success")).lower() == "true", values.amount(fields.get("duration_ms"), per=1000)
            out.add(ev.ToolFinished(**envelope, call=call or out.key, tool=tool, ok=ok, elapsed_s=took))
            run.delegations = [other for other in run.delegations if other != call]
        elif fields.get("decision") != "accept":
            # No result follows a denial.
            out.add(ev.ToolFinished(**envelope, call=call or out.key, tool=tool, ok=False))
        elif call:
            # If this came first, it would displace the transcript's start, which has the input and the timeout.
            if out.operation not in self._followed:
                out.add(ev.ToolStarted(**envelope, call=call, tool=tool))
            if fields.get("source") in _DECIDED_BY_USER:
                out.add(ev.WaitEnded(**envelope, wait=f"{call}:permission"))
            if tool in AGENT_TOOLS:
                run.delegations = [*run.delegations[-64:], call]
        if out.at < run.claimed_at and out.received_at is not None:
            # This record arrived after its turn's span, and would look like new work. Repeat the claim.
            again = RecordWriter(self._batch, SOURCE, out.operation, out.key, run.claimed_at, out.received_at)
            again.add(ev.ClaimedDone(**again.envelope(name)))

    def _end_turn(self, turn: _Turn, received_at: float | None) -> None:
        """Write the turn's ending, once both its span and its prompt are known."""
        span, prompt = turn.span, turn.prompt
        session = span and values.identifier(span.fields.get("session.id"))
        if not (span and prompt and session) or session in self._followed:
            return
        out = RecordWriter(self._batch, SOURCE, session, span.span_id, span.end, received_at)
        if span.has_error:
            reason = values.error_class(span.fields.get("error.type")) or "api_error"
            out.add(ev.Failed(**out.envelope(prompt), reason=reason))
        elif turn.stop_reason in _FINAL_STOP_REASONS:
            out.add(ev.ClaimedDone(**out.envelope(prompt)))
            self._run(prompt).claimed_at = span.end
            if self._run(prompt).was_made_to_go_on:
                # The span covers every reply that a stop hook forced, so no more will follow.
                out.add(ev.Closed(**out.envelope(prompt)))
        elif turn.stop_reason in CUT_OFF_REASONS:
            out.add(ev.Failed(**out.envelope(prompt), reason=str(turn.stop_reason)))
        elif turn.stop_reason:
            out.add(ev.Closed(**out.envelope(prompt), reason="interrupted"))


def _is_own_work(fields: Fields) -> bool:
    """Return whether a request is the lead's or a subagent's, rather than for a teammate, a title or a summary."""
    source = str(fields.get("query_source") or "sdk")
    return source.startswith(_LEAD_SOURCES) or (source.startswith(_AGENT_SOURCES) and "agent_id" in fields)
