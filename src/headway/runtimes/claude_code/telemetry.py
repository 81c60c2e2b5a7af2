"""Claude Code's own telemetry, under the names that its transcript and hooks give the same runs and calls.

Logs carry the work. Spans lack the prompt's id, and add only what no log says: that a turn has ended.
Tool results are not in the form that the model read, so no call gets a fingerprint here.
"""

from collections.abc import Container, Iterable

from msgspec import Struct, field

from headway.model import events as ev
from headway.otlp import values
from headway.otlp.deduplication import DeduplicationCache
from headway.otlp.export import Fields, LogRecord, Span
from headway.otlp.lru import LruCache
from headway.otlp.runtime_log import RecordWriter
from headway.runtimes.api import BatchBuilder
from headway.runtimes.claude_code import RUNTIME
from headway.runtimes.claude_code.agent import LEAD
from headway.runtimes.claude_code.calls import AGENT_TOOLS

SOURCE = "claude-code/otlp"
VERSION = "claude-code-otlp/1"

LOG = {
    "event.name": "event",
    "event.sequence": "sequence",
    "session.id": "session",
    "prompt.id": "prompt",
    "command_name": "command",
    "agent_id": "agent_id",
    "agent.name": "agent",
    "agent_type": "agent",
    "is_async": "is_async",
    "query_source": "query_source",
    "request_id": "request",
    "model": "model",
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_creation_tokens": "cache_write_tokens",
    "cost_usd": "cost_usd",
    "tool_name": "tool",
    "tool_use_id": "call",
    "decision": "decision",
    "source": "decided_by",
    "success": "success",
    "duration_ms": "duration_ms",
}
SPAN = {"session.id": "session", "stop_reason": "stop_reason", "query_source_safe": "query_source"}
SPAN_PREFIX = "claude_code."

_SCOPE = "com.anthropic.claude_code"
_TURN, _REQUEST = "claude_code.interaction", "claude_code.llm_request"
_LEAD_SOURCES = ("sdk", "repl_main_thread")
_AGENT_SOURCES = ("agent:", "agent.")
_ANSWERED_AT_A_PROMPT = ("user_temporary", "user_permanent")
_LAST_WORD = ("end_turn", "stop_sequence", "refusal")
_REMEMBERED = 10_000


def is_sender(record: LogRecord) -> bool:
    return record.origin.scope.startswith(_SCOPE) or record.origin.resource.get("service") == RUNTIME


class _Run(Struct):
    started: bool = False
    agent: str | None = None
    prompted: bool = False
    replied_last: bool = False
    claimed_at: float = 0.0
    delegations: list[str] = field(default_factory=list)


class _Session(Struct):
    lead: str | None = None
    expects_wake: bool = False


class _Turn(Struct):
    """One `interaction` span. Its log records and the span itself may come in either order."""

    prompt: str | None = None
    stop_reason: object = None
    span: Span | None = None


class ClaudeCode:
    def __init__(self, batch: BatchBuilder, followed: Container[str]) -> None:
        self._batch, self._followed, self._once = batch, followed, DeduplicationCache(batch)
        self._runs: LruCache[str, _Run] = LruCache(_REMEMBERED)
        self._sessions: LruCache[str, _Session] = LruCache(_REMEMBERED)
        self._turns: LruCache[bytes, _Turn] = LruCache(_REMEMBERED)
        self._side_requests: LruCache[str, bool] = LruCache(_REMEMBERED)
        self._received_at: float | None = None

    def look_ahead(self, records: Iterable[LogRecord]) -> None:
        """A tool can run, and be logged, before the reply that asked for it has finished."""
        for fields in (record.fields for record in records):
            if fields.get("event") == "api_request" and not _is_own_work(fields):
                self._side_requests.put(str(fields.get("request")), "request" in fields)

    def take_record(self, record: LogRecord, received_at: float | None) -> None:
        fields, self._received_at = record.fields, received_at
        session, prompt = values.identifier(fields.get("session")), values.identifier(fields.get("prompt"))
        if session and prompt:
            identity = [fields.get(name) for name in ("event", "sequence", "call", "request")]
            out = RecordWriter(self._batch, SOURCE, session, identity, record.at, received_at)
            self._once.take(out.key, lambda _: self._take(record, prompt, out), None, received_at)

    def take_span(self, span: Span, received_at: float | None) -> None:
        self._received_at = received_at
        if span.name == _REQUEST and span.parent_id and _is_own_work(span.fields):
            self._turn(span.parent_id).stop_reason = span.fields.get("stop_reason")
        elif span.name == _TURN:
            turn = self._turn(span.span_id)
            turn.span = span
            self._end_turn(turn)

    def _turn(self, span_id: bytes) -> _Turn:
        return self._turns.get(span_id) or self._turns.put(span_id, _Turn())

    def _run(self, name: str) -> _Run:
        return self._runs.get(name) or self._runs.put(name, _Run())

    def _session(self, id: str) -> _Session:
        return self._sessions.get(id) or self._sessions.put(id, _Session())

    def _take(self, record: LogRecord, prompt: str, out: RecordWriter) -> None:
        fields = record.fields
        event, name = fields.get("event"), values.identifier(fields.get("agent_id")) or prompt
        is_alone = out.operation not in self._followed
        if event == "user_prompt":
            self._prompted(record, prompt, out, is_alone=is_alone)
        elif event == "api_request" and (is_alone or "request" in fields):
            self._request(record, name, prompt, out, is_alone=is_alone)
        elif event in ("tool_decision", "tool_result") and (is_alone or "call" in fields):
            # A teammate's calls come under the lead's prompt, with nothing but their request to tell them by.
            if not self._side_requests.get(str(fields.get("request"))):
                self._call(record, self._start(record, name, prompt, out), name, out)
        elif event == "api_retries_exhausted" and is_alone and _is_own_work(fields):
            self._start(record, name, prompt, out).replied_last = False
            out.write(ev.Failed, name, reason="api_error")
        elif event == "subagent_completed":
            self._session(out.operation).expects_wake = str(fields.get("is_async")).lower() == "true"
            if is_alone and name != prompt:
                self._start(record, name, prompt, out)
                out.write(ev.ClaimedDone, name)

    def _prompted(self, record: LogRecord, prompt: str, out: RecordWriter, *, is_alone: bool) -> None:
        # A slash command is a run only if the model then works on it.
        self._run(prompt).prompted = "command" not in record.fields
        session = self._session(out.operation)
        if is_alone and session.lead and session.lead != prompt and not session.expects_wake:
            if (lead := self._run(session.lead)).replied_last and not lead.claimed_at:
                out.write(ev.ClaimedDone, session.lead)
            if "command" not in record.fields:
                out.write(ev.Closed, session.lead, reason=ev.NEXT_PROMPT)
                session.lead = None
        session.expects_wake = False
        if record.span_id:
            turn = self._turn(record.span_id)
            turn.prompt = prompt
            self._end_turn(turn)

    def _start(self, record: LogRecord, name: str, prompt: str, out: RecordWriter) -> _Run:
        run, is_lead = self._run(name), name == prompt
        agent = LEAD if is_lead else values.name(record.fields.get("agent"))
        if run.started and (run.agent or not agent):
            return run
        versions = {"adapter": VERSION, "runtime": values.name(record.origin.resource.get("version")) or "unknown"}
        parent = None if is_lead else prompt
        out.write(ev.Started, name, agent=agent, parent=parent, runtime=RUNTIME, versions=versions)
        if is_lead:
            self._session(out.operation).lead = name
        elif not run.started and out.operation not in self._followed and (calls := self._run(prompt).delegations):
            call = calls.pop(0)
            wait = {"wait": f"{call}:child", "blocker": name, "blocker_type": "agent", "reason": "its result"}
            out.write(ev.WaitStarted, prompt, call, call=call, **wait)
        run.started, run.agent = True, agent
        return run

    def _request(self, record: LogRecord, name: str, prompt: str, out: RecordWriter, *, is_alone: bool) -> None:
        fields, run = record.fields, self._run(name)
        counts = dict(zip(values.TOKEN_FIELDS, values.token_counts(fields), strict=True))
        if _is_own_work(fields):
            self._start(record, name, prompt, out).replied_last = True
        elif str(fields.get("query_source")).startswith(_AGENT_SOURCES) and not is_alone:
            return  # A teammate's transcript counts it, for the right run.
        elif run.started or run.prompted:
            self._start(record, name, prompt, out)
        else:
            return
        model, cost = values.name(fields.get("model")), values.amount(fields.get("cost_usd"))
        if cost is None:
            cost = self._batch.environment.prices.cost(model, record.at, *counts.values())
        request = values.identifier(fields.get("request"))
        out.write(ev.Usage, name, request=request, model=model, cost_usd=cost, **counts)

    def _call(self, record: LogRecord, run: _Run, name: str, out: RecordWriter) -> None:
        fields, run.replied_last = record.fields, False
        call, tool = values.identifier(fields.get("call")), values.name(fields.get("tool"))
        if fields["event"] == "tool_result":
            ok, took = str(fields.get("success")).lower() == "true", values.amount(fields.get("duration_ms"), per=1000)
            out.write(ev.ToolFinished, name, call=call or out.key, tool=tool, ok=ok, elapsed_s=took)
            run.delegations = [other for other in run.delegations if other != call]
        elif fields.get("decision") != "accept":
            # No result follows a refusal.
            out.write(ev.ToolFinished, name, call=call or out.key, tool=tool, ok=False)
        elif call:
            if out.operation not in self._followed:
                # Coming first, this would take the place of the transcript's, which has the input and the timeout.
                out.write(ev.ToolStarted, name, call=call, tool=tool)
            if fields.get("decided_by") in _ANSWERED_AT_A_PROMPT:
                out.write(ev.WaitEnded, name, wait=f"{call}:permission")
            if tool in AGENT_TOOLS:
                run.delegations = [*run.delegations[-64:], call]
        if record.at < run.claimed_at and self._received_at is not None:
            # This log came after its turn's span, and would pass for new work.
            again = RecordWriter(self._batch, SOURCE, out.operation, out.key, run.claimed_at, self._received_at)
            again.write(ev.ClaimedDone, name)

    def _end_turn(self, turn: _Turn) -> None:
        span, prompt = turn.span, turn.prompt
        session = span and values.identifier(span.fields.get("session"))
        if not (span and prompt and session) or session in self._followed:
            return
        out = RecordWriter(self._batch, SOURCE, session, span.span_id, span.end, self._received_at)
        if span.has_error:
            out.write(ev.Failed, prompt, reason=values.error_class(span.fields.get("error")) or "api_error")
        elif turn.stop_reason in _LAST_WORD:
            out.write(ev.ClaimedDone, prompt)
            self._run(prompt).claimed_at = span.end
        elif turn.stop_reason:
            out.write(ev.Closed, prompt, reason="interrupted")


def _is_own_work(fields: Fields) -> bool:
    """A request of the lead or of a subagent, and not a teammate's, a title's or a summary's."""
    source = str(fields.get("query_source") or _LEAD_SOURCES[0])
    return source.startswith(_LEAD_SOURCES) or (source.startswith(_AGENT_SOURCES) and "agent_id" in fields)
