"""Map Codex's OTLP log records.

They name neither their turn nor their request, so they cannot be merged with a rollout record by record. A rollout
holds everything that they do, so they are ignored for any thread whose rollout Headway reads.
"""

from collections.abc import Container
from os.path import exists
from pathlib import Path

from msgspec import Struct

from headway.detection.commands import only_reads_files
from headway.model import events as ev
from headway.otlp import values
from headway.otlp.cache import DeduplicationCache, LruCache
from headway.otlp.export import Fields, LogRecord
from headway.otlp.record_writer import RecordWriter
from headway.runtimes.api import BatchBuilder
from headway.runtimes.capabilities import TelemetryMapper
from headway.runtimes.codex import RUNTIME, calls, home_folder, scripts
from headway.runtimes.codex.lock import lock_path
from headway.runtimes.tail import dig

SOURCE = "codex/otlp"
VERSION = "codex-otlp/1"

_TOKENS = ("input_token_count", "output_token_count", "cached_token_count", "cache_write_token_count")
_MAX_THREADS = 10_000
_MAX_EXPORT_DELAY_S = 5.0  # Any more may be a wrong clock.


class _ThreadState(Struct):
    root: str
    parent: str | None = None
    """The run that spawned it."""
    run: str | None = None
    turn: str | None = None
    replied_last: bool = False
    output_tokens: int = 0
    """Of its latest reply."""
    is_local: bool = False
    """It is open on this host, so its rollout will be read, if it has not been yet."""


class CodexMapper(TelemetryMapper):
    log_attributes = (
        *_TOKENS,
        *("event.name", "conversation.id", "thread_id", "turn_id", "originator", "model"),
        *("tool_name", "call_id", "arguments", "output", "decision", "success", "duration_ms"),
    )

    def __init__(self, batch: BatchBuilder, followed: Container[str]) -> None:
        self._batch, self._followed, self._seen = batch, followed, DeduplicationCache(batch)
        self._threads: LruCache[str, _ThreadState] = LruCache(_MAX_THREADS)

    def owns(self, record: LogRecord) -> bool:
        return str(record.fields.get("event.name")).startswith("codex.")

    def map_record(self, record: LogRecord, received_at: float | None) -> None:
        fields = record.fields
        if not (id := values.identifier(fields.get("conversation.id") or fields.get("thread_id"))):
            return
        if received_at is not None and self._threads.get(id) is None:
            self._thread(id).is_local = (lock := lock_path(Path(home_folder()), id)) is not None and exists(lock)
        thread = self._thread(id)
        if fields.get("tool_name") == "spawn_agent" and (child_id := values.identifier(_output(fields, "agent_id"))):
            child = self._thread(child_id)
            child.root, child.parent = thread.root, thread.turn or thread.run or id
        if not (thread.is_local or thread.root in self._followed):
            identity = fields["event.name"], fields.get("call_id")
            # Records are sent in batches. Placed at its arrival, a call could follow the hook's claim, and withdraw it.
            seen_at = received_at and min(max(record.at, received_at - _MAX_EXPORT_DELAY_S), received_at)
            out = RecordWriter(self._batch, SOURCE, id, identity, record.at, seen_at)
            self._seen.map_once(out.key, received_at, self._map, record, thread, out)

    def _thread(self, id: str) -> _ThreadState:
        return self._threads.get(id) or self._threads.put(id, _ThreadState(id))

    def _map(self, record: LogRecord, thread: _ThreadState, out: RecordWriter) -> None:
        fields = record.fields
        event, call = fields["event.name"], values.identifier(fields.get("call_id"))
        if event == "codex.user_prompt":
            self._map_prompt(record, thread, out)
        elif event == "codex.sse_event" and "input_token_count" in fields:
            prompt, output, read, written = values.token_counts(fields, _TOKENS)
            counts = max(prompt - read - written, 0), output, read, written
            run = self._alias(record, thread, out)
            out.add_usage(run, values.name(fields.get("model")), counts)
            if thread.replied_last:
                out.add_unseen_reply(run, str(thread.run), thread.output_tokens)
            thread.output_tokens = output
            thread.replied_last = True
        elif event == "codex.tool_decision" and call and str(fields.get("decision")).startswith("approved"):
            thread.replied_last, run = False, self._alias(record, thread, out)
            out.add(ev.ToolStarted(**out.envelope(run), call=call, tool=values.name(fields.get("tool_name"))))
        elif event == "codex.tool_result":
            thread.replied_last = False
            self._map_result(fields, self._alias(record, thread, out), call or out.key, out)
        elif (turn := values.identifier(fields.get("turn_id"))) and thread.run and not thread.turn:
            thread.turn = turn
            out.add(ev.Joined(**out.envelope(turn), alias=thread.run), varies_with=thread.run)

    def _map_prompt(self, record: LogRecord, thread: _ThreadState, out: RecordWriter) -> None:
        if thread.run and thread.parent:
            thread.replied_last = False
            out.add(ev.Resumed(**out.envelope(thread.run)))
            return
        if thread.run:
            if thread.replied_last:
                out.add(ev.ClaimedDone(**out.envelope(thread.run)))
            out.add(ev.Closed(**out.envelope(thread.run), reason=ev.NEXT_PROMPT))
        self._start_run(record, thread, out)

    def _start_run(self, record: LogRecord, thread: _ThreadState, out: RecordWriter) -> str:
        thread.run, thread.turn, thread.replied_last = out.key, None, False
        if thread.root != out.operation:
            out.join_operation(thread.root)
        started = ev.Started(
            **out.envelope(out.key),
            agent="subagent" if thread.parent else RUNTIME,
            parent=thread.parent,
            unattended=record.fields.get("originator") == "codex_exec",
            runtime=RUNTIME,
            versions={"adapter": VERSION, "runtime": values.name(record.origin.resource.get("version")) or "unknown"},
        )
        out.add(started, varies_with=str(thread.parent))
        return out.key

    def _alias(self, record: LogRecord, thread: _ThreadState, out: RecordWriter) -> str:
        """Return a run name of the record's own, joined to its turn, which a restart would forget."""
        run = thread.run or self._start_run(record, thread, out)
        if run != out.key:
            out.add(ev.Joined(**out.envelope(run), alias=out.key))
        return out.key

    def _map_result(self, fields: Fields, run: str, call: str, out: RecordWriter) -> None:
        fingerprints = self._batch.environment.fingerprints
        tool, raw_arguments = values.name(fields.get("tool_name")) or "tool", fields.get("arguments")
        arguments = calls.object_in(raw_arguments)
        # `success` is true even for a command that exits with 1, so only "false" says anything.
        ok = False if str(fields.get("success")).lower() == "false" else None
        result = calls.refined(calls.result_of(tool, arguments, fields.get("output"), ok), tool, arguments)
        # A script's own calls have records too, which say more.
        if tool in scripts.TOOLS and scripts.calls_in(str(raw_arguments)) and "Script error" not in result.text:
            return
        finished = ev.ToolFinished(
            **out.envelope(run),
            call=call,
            tool=tool,
            ok=result.ok,
            elapsed_s=values.amount(fields.get("duration_ms"), per=1000),
            input=fingerprints.of_input(calls.essential_input(tool, arguments) or raw_arguments),
            output=fingerprints.of_output(result.text) if "output" in fields else None,
            failing_tests=result.failing_tests,
            polling=result.polling,
            reads=only_reads_files(calls.command_of(arguments)),
        )
        out.add(finished)
        if calls.waits_for_agents(tool, arguments) and isinstance(statuses := _output(fields, "status"), dict):
            for id, status in statuses.items():
                child = self._threads.get(id)
                if child and child.run and isinstance(status, dict) and status.keys() & {"completed", "errored"}:
                    out.add((ev.ClaimedDone if "completed" in status else ev.Failed)(**out.envelope(child.run)))


def _output(fields: Fields, key: str) -> object:
    """Return one member of a tool's JSON output."""
    return dig(values.parse_json(fields.get("output")), key)
