"""Build the events of agent frameworks' spans. The id formats here are stored data, and must not change."""

from msgspec.structs import replace

from headway.detection.test_output import count_failing_tests
from headway.model import events as ev
from headway.otlp import dialects, replies, values
from headway.otlp.record_writer import Envelope
from headway.otlp.span_tree import Node, SpanRun
from headway.runtimes.api import BatchBuilder

SOURCE = "otlp"
VERSION = "otlp/1"


class SpanWriter:
    """An event's operation is the conversation that its span names, or else the span's trace."""

    def __init__(self, batch: BatchBuilder) -> None:
        self.received_at: float | None = None
        """None for a file, where each record is observed at its own time."""
        self._batch = batch

    def add(self, event: ev.Event) -> None:
        self._batch.events.append(event)

    def _envelope(self, id: str, run: str, operation: str, at: float) -> Envelope:
        return {
            "id": id,
            "run": run,
            "operation": operation,
            "source": SOURCE,
            "observed_at": at if self.received_at is None else self.received_at,
            "event_at": at or None,
        }

    def at_end(self, node: Node, suffix: str) -> Envelope:
        """Return the envelope of an event about the span itself, as a run, at the time of its end."""
        return self._envelope(f"{node.name}:{suffix}", node.name, node.operation, node.span.end)

    def about(self, node: Node, topic: str, run: str, at: float, operation: str | None = None) -> Envelope:
        """Return the envelope of an event about a cached run. Its id names that run, which the span does not."""
        operation = operation or node.operation
        return self._envelope(f"{node.name}:{topic}:{run}@{operation}", run, operation, at)

    def join(self, node: Node, alias: str, run: str) -> None:
        envelope = self._envelope(f"{node.name}:{alias}>{run}", run, node.operation, node.span.start)
        envelope["event_at"] = None
        self.add(ev.Joined(**envelope, alias=alias))

    def join_operation(self, node: Node, alias: str, operation: str) -> None:
        envelope = self._envelope(f"{alias}>>{operation}", operation, operation, node.span.start)
        envelope["event_at"] = None
        self.add(ev.Joined(**envelope, alias_operation=alias))

    def start(self, node: Node, run: str, agent: str | None, *, is_first: bool) -> None:
        span, origin, at = node.span, node.span.origin, node.span.start or node.span.end
        versions = {"adapter": VERSION}
        if version := values.name(origin.scope_version):
            versions["instrumentation"] = version
        id = f"{node.name}:start" if agent else f"{node.name}:begin"
        envelope = self._envelope(id, run, node.operation, at if is_first else span.end)
        envelope["event_at"] = at or None
        runtime, project = dialects.runtime_of(origin.scope), values.name(origin.resource.get("service"))
        self.add(
            ev.Started(
                **envelope, trace_id=node.trace.id, agent=agent, runtime=runtime, project=project, versions=versions
            )
        )

    def build_usage(self, node: Node) -> ev.Usage:
        span, fields, prices = node.span, node.span.fields, self._batch.environment.prices
        prompt, output, read, written = values.token_counts(fields, dialects.TOKEN_FIELDS)
        # By the conventions, the input count includes cached tokens. If it is smaller, the sender kept them apart.
        uncached = prompt - read - written if prompt >= read + written else prompt
        model = values.name(fields.get("response_model") or fields.get("model"))
        response = values.identifier(fields["response"]) if "response" in fields else None
        # A span can lose its counts to the limit on attributes, and then its cost is unknown.
        has_counts = "input_tokens" in fields or "output_tokens" in fields
        cost = values.amount(fields["cost"]) if "cost" in fields else None
        # Some libraries state a cost of zero for a model whose price they do not know.
        if not cost and has_counts:
            provider = values.name(fields.get("provider") or fields.get("system"))
            price = prices.cost(model, span.end, uncached, output, read, written, provider=provider)
            cost = cost if price is None else price
        # Most spans are calls, so this and `build_call` save the cost of an envelope.
        return ev.Usage(
            id=node.name,
            run=node.parent,
            operation=node.operation,
            source=SOURCE,
            observed_at=span.end if self.received_at is None else self.received_at,
            event_at=span.end or None,
            # Two libraries may report the same request. Local servers reuse response ids, hence the counts.
            request=response and f"{response}:{prompt}:{output}",
            model=model,
            input_tokens=uncached,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cost_usd=0.0 if cost is None and span.has_error and not has_counts else cost,
        )

    def reply(self, node: Node) -> None:
        """Write a model span's reply, if it called no tool."""
        if reply := replies.reply_of(node.span):
            fingerprints = self._batch.environment.fingerprints
            if output := fingerprints.of_output(reply.text):
                envelope = self._envelope(f"{node.name}:reply", node.parent, node.operation, node.span.end)
                self.add(ev.Replied(**envelope, input=fingerprints.of_input(reply.prompts), output=output))

    def build_call(self, node: Node, content: dialects.ToolContent) -> ev.ToolFinished:
        span, fingerprints = node.span, self._batch.environment.fingerprints
        return ev.ToolFinished(
            id=node.name,
            run=node.parent,
            operation=node.operation,
            source=SOURCE,
            observed_at=span.end if self.received_at is None else self.received_at,
            event_at=span.end or None,
            elapsed_s=took if span.start and 0 <= (took := span.end - span.start) <= values.MAX_AMOUNT else None,
            # Not the model's call id: some models give every call the same one, which would hide a loop.
            call=node.name,
            tool=dialects.tool_of(span),
            ok=not content.failed,
            input=fingerprints.of_input(content.arguments),
            output=fingerprints.of_output(content.result),
            failing_tests=count_failing_tests(content.result),
        )

    def flush_pending_calls(self, run: SpanRun) -> None:
        """Write the calls that had no result. The run went on, so they were not waiting for approval."""
        for call in run.pending_calls:
            self.add(call if self.received_at is None else replace(call, observed_at=self.received_at))
        run.pending_calls = ()

    def heartbeat(self, run: SpanRun, at: float) -> None:
        operation = run.trace.operation or run.trace.id
        self.add(ev.Heartbeat(**self._envelope(f"{run.name}:alive:{at!r}@{operation}", run.name, operation, at)))

    def wait_for_child(self, node: Node, run: SpanRun, child: SpanRun) -> ev.WaitStarted:
        wait = ev.WaitStarted(
            **self._envelope(f"{node.name}:{run.name}:awaits:{child.name}", run.name, node.operation, node.span.end),
            trace_id=node.trace.id,
            wait=f"for:{child.name}",
            blocker=child.name,
            blocker_type="agent",
            reason="delegation",
        )
        self.add(wait)
        return wait

    def pause(self, node: Node, run: SpanRun, blocker_type: ev.BlockerType, call: str | None) -> ev.WaitStarted:
        trace, id = node.trace, f"{node.name}:pause:{call or ''}"
        operation, is_for_person = trace.conversation or trace.id, blocker_type == "human"
        tool = dialects.tool_of(node.span) if node.role == "tool" else None
        wait = ev.WaitStarted(
            **self._envelope(f"{id}:{run.name}@{operation}", run.name, operation, node.span.end),
            trace_id=trace.id,
            wait=id,
            call=call,
            blocker="you" if is_for_person else "a deferred call",
            blocker_type=blocker_type,
            reason=(f"approval of {tool}" if tool else "approval") if is_for_person else None,
            # A parked wait needs attention until it ends, and without an id its end may never be seen. But
            # `headway.instrument()` promises heartbeats, and only a parked run may stop sending them.
            parked=bool(trace.conversation or call) or "owner" in node.span.fields,
        )
        self.add(wait)
        return wait

    def end_wait(self, node: Node, wait: ev.WaitStarted) -> None:
        at = node.span.end if wait.blocker_type == "agent" else node.span.start
        self.add(ev.WaitEnded(**self.about(node, f"ends:{wait.wait}", wait.run, at, wait.operation), wait=wait.wait))
