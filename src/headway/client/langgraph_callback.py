"""Record LangGraph's interrupts and resumes on its spans. A breakpoint raises nothing, so no span would show it."""

from typing import Any
from uuid import UUID

from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent, GraphResumeEvent
from opentelemetry import trace

from headway.client.instrument import PAUSED, RESUMED, Processor

_MAX_CHAINS = 10_000


class LangGraphCallback(GraphCallbackHandler):
    # Run in the graph's own thread or task, whose context variable holds its span.
    run_inline = True

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._thread_ids: dict[UUID | None, str] = {}

    def on_chain_start(self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        if metadata and "thread_id" in metadata and len(self._thread_ids) < _MAX_CHAINS:
            self._thread_ids[run_id] = str(metadata["thread_id"])

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._thread_ids.pop(run_id, None)

    on_chain_error = on_chain_end

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        if graph := self._graph_span():
            graph.add_event(PAUSED)

    def on_resume(self, event: GraphResumeEvent) -> None:
        """Emit a span that ends at once, because the approved call may run for long before its own is exported."""
        if (graph := self._graph_span()) and (thread_id := self._thread_ids.get(event.run_id)):
            attributes = {"gen_ai.operation.name": "resume", "gen_ai.conversation.id": thread_id}
            span = self._processor.tracer.start_span("resume", trace.set_span_in_context(graph), attributes=attributes)
            span.add_event(RESUMED)
            span.end()

    def _graph_span(self) -> trace.Span | None:
        tracked = self._processor.latest.get()
        while tracked and not tracked.is_open:
            tracked = tracked.parent
        return tracked.span if tracked else None
