"""An OpenTelemetry span processor that reports what exported spans cannot: starts and heartbeats.

A span is exported only when it ends, through the user's own exporter. These events name runs and calls as the server
names those spans, so both describe the same run.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary
from zlib import crc32

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from headway.client import sender
from headway.client.outgoing import warn_once

if TYPE_CHECKING:
    from langgraph.callbacks import GraphCallbackHandler

SOURCE = "otel-processor"
RUN_ATTRIBUTE = "headway.run"
PAUSED, RESUMED = "gen_ai.agent.paused", "gen_ai.agent.resumed"
# Three times an exporter's usual delay, so that the spans, which say more, arrive first.
ENDING_DELAY_S = 15.0

_MAX_OPEN_SPANS = 20_000
_KIND_ATTRIBUTES = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")
_ROLES = {
    **dict.fromkeys(["invoke_agent", "invoke_workflow", "agent", "workflow"], "agent"),
    **dict.fromkeys(["execute_tool", "tool"], "tool"),
    **dict.fromkeys(["chat", "generate_content", "text_completion", "llm"], "model"),
}
_FRAMEWORK_SCOPES = ("langchain", "openai_agents", "pydantic-ai", "strands", "gcp.vertex.agent")
_PAUSE_ERRORS = ("Interrupt", "ApprovalRequired", "CallDeferred")

_processors: "WeakKeyDictionary[TracerProvider, Processor]" = WeakKeyDictionary()


def instrument(
    provider: TracerProvider | None = None, *, heartbeat_s: float = sender.HEARTBEAT_S, window_s: float | None = None
) -> "Processor":
    """Add Headway's span processor to an OpenTelemetry tracer provider, by default the global one.

    `window_s` is how long a run may go without progress. A second call changes nothing.
    """
    chosen = provider or trace.get_tracer_provider()
    if not isinstance(chosen, TracerProvider):
        raise ValueError("no OpenTelemetry tracer provider is set up yet: set one first, or pass it to `instrument`")
    if chosen not in _processors:
        heartbeat_s = max(float(heartbeat_s), sender.MIN_HEARTBEAT_S)
        _processors[chosen] = Processor(chosen.get_tracer("headway"), heartbeat_s, window_s)
        chosen.add_span_processor(_processors[chosen])
    return _processors[chosen]


class TrackedSpan:
    """A span that has started, with its parent and what has been reported of it."""

    def __init__(self, span: Span, parent: "TrackedSpan | None") -> None:
        self.span, self.parent = span, parent
        self.trace_id = f"{span.context.trace_id:032x}"
        # Must equal the name that the server gives this span: see `otlp.span_tree`.
        self.name = f"{span.context.span_id:016x}-{crc32(bytes.fromhex(self.trace_id)):08x}"
        scope = span.instrumentation_scope
        self.is_framework = any(part in str(scope and scope.name) for part in _FRAMEWORK_SCOPES)
        self.is_open = True
        self.open_children = 0
        self.is_run = self.is_reported_call = self.may_be_paused = False

    @property
    def owner(self) -> "TrackedSpan":
        """The span of its run: the nearest agent span, else the highest framework span, else the root."""
        tracked, highest = self, None
        while _role(tracked.span) != "agent":
            if tracked.is_framework and (tracked is not self or _role(tracked.span) is None):
                highest = tracked
            if tracked.parent is None:
                return highest or tracked
            tracked = tracked.parent
        return tracked


@contextmanager
def _log_errors() -> Iterator[None]:
    """Log a method's exceptions, which OpenTelemetry would otherwise raise in the agent."""
    try:
        yield
    except Exception as error:
        warn_once(f"a span is not reported: {type(error).__name__}")


class Processor(SpanProcessor):
    def __init__(self, tracer: trace.Tracer, heartbeat_s: float, window_s: float | None) -> None:
        self.tracer = tracer
        self.latest: ContextVar[TrackedSpan | None] = ContextVar("headway.span", default=None)
        """The framework span that started last in this thread or task."""
        self._heartbeat_s, self._window_s = heartbeat_s, window_s
        self._reset()

    def _reset(self) -> None:
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._open: dict[tuple[int, int], TrackedSpan] = {}
        self._endings: list[tuple[float, TrackedSpan, bool]] = []
        """For each ended run: when to report the ending, the run, and whether it finished its task."""
        self._has_timer = False

    def langgraph_callback(self) -> "GraphCallbackHandler":
        """Return a handler for a graph's `callbacks`. It reports the pauses and resumes that no span shows."""
        from headway.client.langgraph_callback import LangGraphCallback

        return LangGraphCallback(self)

    @_log_errors()
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self._pid != os.getpid():
            self._reset()  # After a fork, the parent process sends the heartbeats of the open runs.
        with self._lock:
            parent = self._open.get(_key(span.parent)) if span.parent else None
            new = self._open[_key(span.context)] = TrackedSpan(span, parent)
            if parent:
                parent.open_children += 1
            if len(self._open) > _MAX_OPEN_SPANS:
                del self._open[next(iter(self._open))]
            if new.is_framework or _role(span):
                owner = new.owner
                is_certain = owner is not new and _role(owner.span) == "agent"
                span.set_attribute(RUN_ATTRIBUTE, owner.name if is_certain else "")
                self.latest.set(new)
                self._report_call(new)
                if not self._has_timer:
                    self._has_timer = True
                    sender.shared().every(self._heartbeat_s, self._heartbeat)

    @_log_errors()
    def on_end(self, span: ReadableSpan) -> None:
        with self._lock:
            if not span.context or not (ended := self._open.pop(_key(span.context), None)):
                return
            ended.is_open = False
            if ended.parent:
                ended.parent.open_children -= 1
            role = _role(span)
            if role in ("model", "tool") and ended.parent and (owner := ended.owner).is_open:
                self._start_run(owner)
                finish_reason = _attribute(span, "gen_ai.response.finish_reasons", "llm.finish_reason")
                owner.may_be_paused = role == "tool" or "tool" in str(finish_reason)
            if ended.is_framework and _shows_pause(span):
                (ended if ended.is_run else ended.owner).may_be_paused = True
            if ended.is_run:
                is_done = span.status.is_ok and not ended.may_be_paused
                self._endings.append((time.monotonic() + ENDING_DELAY_S, ended, is_done))

    @_log_errors()
    def shutdown(self) -> None:
        with self._lock:
            self._report_endings(float("inf"))
        sender.shared().cancel(self._heartbeat)

    def _report_call(self, call: TrackedSpan) -> None:
        """If the span is a call, report it and its run. A span with no calls may be only a wrapper around agents."""
        role = _role(call.span)
        if role in ("model", "tool") and call.parent and not call.is_reported_call and (owner := call.owner).is_open:
            call.is_reported_call = True
            self._start_run(owner)
            if role == "tool":
                tool = _attribute(call.span, "gen_ai.tool.name", "tool.name")
                tool = tool or call.span.name.removeprefix("execute_tool ")
                self._report(owner, "tool_started", call.name, call=call.name, tool=tool)

    def _start_run(self, run: TrackedSpan) -> None:
        if not run.is_run:
            run.is_run = True
            in_name = run.span.name.partition(" ")[2] if run.span.name.startswith("invoke_agent ") else None
            agent = _attribute(run.span, "gen_ai.agent.name", "agent.name") or in_name
            limits = {"heartbeat_s": self._heartbeat_s, "window_s": self._window_s}
            self._report(run, "started", "", agent=agent, trace_id=run.trace_id, **limits)

    @_log_errors()
    def _heartbeat(self) -> None:
        with self._lock:
            spans = list(self._open.values())
            for span in spans:
                self._report_call(span)
                # Some libraries describe a call only at its end, so a first call that hangs would never show.
                if span.is_framework and span.parent and not span.open_children and (owner := span.owner).is_open:
                    self._start_run(owner)
            # An ended run still needs heartbeats until its exported spans arrive.
            for run in [*(span for span in spans if span.is_run), *(run for _, run, _ in self._endings)]:
                self._report(run, "heartbeat", repr(time.time()))
            self._report_endings(time.monotonic())
            if not self._open and not self._endings:
                self._has_timer = False
                sender.shared().cancel(self._heartbeat)

    def _report_endings(self, now: float) -> None:
        """Report the endings that are due. Exporters drop spans while the server is down, and runs would look dead."""
        while self._endings and self._endings[0][0] <= now:
            _, run, is_done = self._endings.pop(0)
            if is_done:
                self._report(run, "claimed_done", "")

    def _report(self, run: TrackedSpan, kind: str, id_suffix: str, **fields: object) -> None:
        at = time.time()
        names = {"id": f"{run.name}:{kind}:{id_suffix}", "kind": kind, "run": run.name, "operation": run.trace_id}
        sender.shared().put({**names, "source": SOURCE, "event_at": at, "observed_at": at, **fields})


def _key(context: trace.SpanContext) -> tuple[int, int]:
    return context.trace_id, context.span_id


def _attribute(span: ReadableSpan, *names: str) -> object:
    """Return the first of these attributes that has a value."""
    return next(filter(None, map((span.attributes or {}).get, names)), None)


def _role(span: ReadableSpan) -> str | None:
    """Return "agent", "model", "tool" or None. Many libraries set attributes only at the end, so try the name too."""
    attributes = span.attributes or {}
    if any(name in attributes for name in _KIND_ATTRIBUTES) or span.name.startswith(("invoke_", "execute_tool ")):
        return _ROLES.get(str(_attribute(span, *_KIND_ATTRIBUTES) or span.name.partition(" ")[0]).lower())
    return None


def _shows_pause(span: ReadableSpan) -> bool:
    raised = [(event.attributes or {}).get("exception.type") for event in span.events]
    errors = str([_attribute(span, "error.type"), *raised])
    return any(name in errors for name in _PAUSE_ERRORS) or any(event.name == PAUSED for event in span.events)
