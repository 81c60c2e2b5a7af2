"""Codex's OTLP logs. They name neither their turn nor their request, so they cannot be merged with a rollout
record by record. A rollout says all that they do: where Headway reads it, the logs of that thread are left out.
"""

from collections.abc import Container

from msgspec import Struct

from headway.model import events as ev
from headway.otlp import values
from headway.otlp.deduplication import DeduplicationCache
from headway.otlp.export import LogRecord
from headway.otlp.lru import LruCache
from headway.otlp.runtime_log import RecordWriter
from headway.runtimes.api import BatchBuilder
from headway.runtimes.codex import RUNTIME, calls

SOURCE = "codex/otlp"
VERSION = "codex-otlp/1"

LOG = {
    "event.name": "event",
    "conversation.id": "thread",
    "thread_id": "thread",
    "turn_id": "turn",
    "originator": "originator",
    "agent_name": "agent",
    "model": "model",
    "input_token_count": "input_tokens",
    "output_token_count": "output_tokens",
    "cached_token_count": "cache_read_tokens",
    "cache_write_token_count": "cache_write_tokens",
    "tool_name": "tool",
    "call_id": "call",
    "arguments": "arguments",
    "output": "output",
    "decision": "decision",
    "success": "success",
    "duration_ms": "duration_ms",
}

_PREFIX = "codex."
_THREADS_REMEMBERED = 10_000


def is_sender(record: LogRecord) -> bool:
    return str(record.fields.get("event")).startswith(_PREFIX)


class _Thread(Struct):
    root: str
    parent: str | None = None
    """The run that spawned it."""
    run: str | None = None
    turn: str | None = None
    replied_last: bool = False


class Codex:
    def __init__(self, batch: BatchBuilder, followed: Container[str]) -> None:
        self._batch, self._followed, self._once = batch, followed, DeduplicationCache(batch)
        self._threads: LruCache[str, _Thread] = LruCache(_THREADS_REMEMBERED)

    def take_record(self, record: LogRecord, received_at: float | None) -> None:
        fields = record.fields
        if not (id := values.identifier(fields.get("thread"))):
            return
        thread = self._thread(id)
        if child := _spawned(record):
            self._thread(child).root = thread.root
            self._thread(child).parent = thread.turn or thread.run or id
        if thread.root not in self._followed:
            out = RecordWriter(self._batch, SOURCE, id, (fields["event"], fields.get("call")), record.at, received_at)
            self._once.take(out.key, lambda _: self._take(record, thread, out), None, received_at)

    def _thread(self, id: str) -> _Thread:
        return self._threads.get(id) or self._threads.put(id, _Thread(id))

    def _take(self, record: LogRecord, thread: _Thread, out: RecordWriter) -> None:
        fields = record.fields
        event, call = fields["event"].removeprefix(_PREFIX), values.identifier(fields.get("call"))
        if event == "user_prompt":
            self._prompted(record, thread, out)
        elif event == "sse_event" and "input_tokens" in fields:
            self._usage(record, thread, out)
        elif event == "tool_decision" and call and str(fields.get("decision")).startswith("approved"):
            thread.replied_last = False
            run = self._joined(record, thread, out)
            out.write(ev.ToolStarted, run, call=call, tool=values.name(fields.get("tool")))
        elif event == "tool_result":
            thread.replied_last = False
            self._result(record, self._joined(record, thread, out), call, out)
        elif (turn := values.identifier(fields.get("turn"))) and thread.run and not thread.turn:
            thread.turn = turn
            out.write(ev.Joined, turn, thread.run, alias=thread.run)

    def _prompted(self, record: LogRecord, thread: _Thread, out: RecordWriter) -> None:
        if thread.run and thread.parent:
            out.write(ev.Resumed, thread.run)
            return
        if thread.run:
            if thread.replied_last:
                out.write(ev.ClaimedDone, thread.run)
            out.write(ev.Closed, thread.run, reason=ev.NEXT_PROMPT)
        self._start(record, thread, out)

    def _start(self, record: LogRecord, thread: _Thread, out: RecordWriter) -> str:
        run = thread.run = out.key
        thread.turn, thread.replied_last = None, False
        if thread.root != out.operation:
            out.join_operation(thread.root)
        out.write(
            ev.Started,
            run,
            str(thread.parent),
            agent="subagent" if thread.parent else RUNTIME,
            parent=thread.parent,
            unattended=record.fields.get("originator") == "codex_exec",
            runtime=RUNTIME,
            versions={"adapter": VERSION, "runtime": values.name(record.origin.resource.get("version")) or "unknown"},
        )
        return run

    def _joined(self, record: LogRecord, thread: _Thread, out: RecordWriter) -> str:
        """A name of the record's own, joined to its turn. Only memory knows the turn, and a restart empties it."""
        run = thread.run or self._start(record, thread, out)
        if run != out.key:
            out.write(ev.Joined, run, alias=out.key)
        return out.key

    def _usage(self, record: LogRecord, thread: _Thread, out: RecordWriter) -> None:
        prompt, output, read, written = values.token_counts(record.fields)
        counts = (max(prompt - read - written, 0), output, read, written)
        model = values.name(record.fields.get("model"))
        cost = self._batch.environment.prices.cost(model, record.at, *counts)
        named = dict(zip(values.TOKEN_FIELDS, counts, strict=True))
        out.write(ev.Usage, self._joined(record, thread, out), model=model, cost_usd=cost, **named)
        thread.replied_last = True

    def _result(self, record: LogRecord, run: str, call: str | None, out: RecordWriter) -> None:
        fields, prints = record.fields, self._batch.environment.fingerprints
        tool, given = values.name(fields.get("tool")) or "tool", fields.get("arguments")
        arguments = calls.object_in(given)
        # `success` is true for a command that exits with 1, so only its absence counts.
        refused = str(fields.get("success")).lower() == "false"
        result = calls.result_of(tool, arguments, fields.get("output"), False if refused else None)
        out.write(
            ev.ToolFinished,
            run,
            call=call or out.key,
            tool=tool,
            ok=result.ok,
            elapsed_s=values.amount(fields.get("duration_ms"), per=1000),
            input=prints.of_input(calls.essence(tool, arguments) or given),
            output=prints.of_output(result.text) if "output" in fields else None,
            failing_tests=result.failing_tests,
            polling=result.polling,
        )
        if calls.waits_for_agents(tool, arguments):
            self._note_finished_children(values.member(values.parsed(fields.get("output")), "status"), out)

    def _note_finished_children(self, statuses: object, out: RecordWriter) -> None:
        for id, status in statuses.items() if isinstance(statuses, dict) else ():
            child = self._threads.get(id)
            if child and child.run and isinstance(status, dict) and status.keys() & {"completed", "errored"}:
                out.write(ev.ClaimedDone if "completed" in status else ev.Failed, child.run)


def _spawned(record: LogRecord) -> str | None:
    if record.fields.get("tool") != "spawn_agent":
        return None
    return values.identifier(values.member(values.parsed(record.fields.get("output")), "agent_id"))
