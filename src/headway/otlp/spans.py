"""Write the events that spans give."""

from typing import Any, TypeVar

from msgspec.structs import replace

from headway.detection.test_output import count_failing_tests
from headway.model import events as ev
from headway.otlp import dialects, values
from headway.otlp.dialects import Content
from headway.otlp.span_tree import Node, Run
from headway.runtimes.api import BatchBuilder

SOURCE = "otlp"
VERSION = "otlp/1"

Kind = TypeVar("Kind", bound=ev.Event)


class SpanWriter:
    """A span's evidence goes under the conversation that the span names, or else under its trace."""

    def __init__(self, batch: BatchBuilder) -> None:
        self.received_at: float | None = None
        """None for a file, where each record's own time stands in."""
        self._batch = batch

    def add(self, event: ev.Event) -> None:
        self._batch.events.append(event)

    def _write(self, kind: type[Kind], id: str, run: str, operation: str, at: float, **fields: Any) -> Kind:
        observed_at = at if self.received_at is None else self.received_at
        fields.setdefault("event_at", at or None)
        event = kind(id=id, run=run, operation=operation, source=SOURCE, observed_at=observed_at, **fields)
        self._batch.events.append(event)
        return event

    def about(
        self, kind: type[ev.Event], node: Node, what: str, run: str, operation: str | None = None, **fields: Any
    ) -> None:
        """Say something that the span shows about a remembered run."""
        operation = operation or node.operation
        at = node.span.start if kind in (ev.Resumed, ev.Closed) else node.span.end
        self._write(kind, f"{node.name}:{what}:{run}@{operation}", run, operation, at, **fields)

    def join(self, node: Node, alias: str, run: str) -> None:
        id = f"{node.name}:{alias}>{run}"
        self._write(ev.Joined, id, run, node.operation, node.span.start, event_at=None, alias=alias)

    def join_operation(self, node: Node, alias: str, operation: str) -> None:
        id = f"{alias}>>{operation}"
        self._write(ev.Joined, id, operation, operation, node.span.start, event_at=None, alias_operation=alias)

    def start(self, node: Node, run: str, agent: str | None, *, is_first: bool) -> None:
        span, origin = node.span, node.span.origin
        versions = {"adapter": VERSION}
        if version := values.name(origin.scope_version):
            versions["instrumentation"] = version
        at = span.start or span.end
        self._write(
            ev.Started,
            f"{node.name}:start" if agent else f"{node.name}:begin",
            run,
            node.operation,
            at if is_first else span.end,
            event_at=at or None,
            trace_id=node.trace.id,
            agent=agent,
            runtime=dialects.runtime_of(origin.scope),
            project=values.name(origin.resource.get("service")),
            versions=versions,
        )

    def usage(self, node: Node) -> ev.Usage:
        span, fields = node.span, node.span.fields
        prompt, output, read, written = values.token_counts(fields)
        # By the conventions the input includes the cached tokens. Where it is smaller, the sender kept them apart.
        fresh = prompt - read - written if prompt >= read + written else prompt
        model = values.name(fields.get("response_model") or fields.get("model"))
        response = values.identifier(fields["response"]) if "response" in fields else None
        # A span can lose its counts to the limit on attributes, and then its cost is unknown.
        is_counted = "input_tokens" in fields or "output_tokens" in fields
        cost = (
            self._batch.environment.prices.cost(model, span.end, fresh, output, read, written) if is_counted else None
        )
        return ev.Usage(
            id=node.name,
            run=node.parent,
            operation=node.operation,
            source=SOURCE,
            observed_at=span.end if self.received_at is None else self.received_at,
            event_at=span.end or None,
            # Two libraries may each report one request. Local servers reuse response ids, hence the counts.
            request=response and f"{response}:{prompt}:{output}",
            model=model,
            input_tokens=fresh,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cost_usd=0.0 if span.has_error and not is_counted else cost,
        )

    def call(self, node: Node, content: Content) -> ev.ToolFinished:
        span, prints = node.span, self._batch.environment.fingerprints
        return ev.ToolFinished(
            id=node.name,
            run=node.parent,
            operation=node.operation,
            source=SOURCE,
            observed_at=span.end if self.received_at is None else self.received_at,
            event_at=span.end or None,
            elapsed_s=took if span.start and 0 <= (took := span.end - span.start) <= values.LONGEST_S else None,
            # Not the model's id for it: some models give every call the same one, which would hide a loop.
            call=node.name,
            tool=dialects.tool_of(span),
            ok=not content.failed,
            input=prints.of_input(content.arguments),
            output=prints.of_output(content.result),
            failing_tests=count_failing_tests(content.result),
        )

    def release(self, run: Run) -> None:
        """The run went on, so the calls that had no result were not waiting for approval."""
        for call in run.held:
            self.add(call if self.received_at is None else replace(call, observed_at=self.received_at))
        run.held = ()

    def heartbeat(self, run: Run, at: float, received_at: float | None) -> None:
        self.received_at = received_at
        operation = run.trace.operation or run.trace.id
        self._write(ev.Heartbeat, f"{run.name}:alive:{at!r}@{operation}", run.name, operation, at)

    def claim(self, node: Node) -> None:
        # Events of one instant are taken in the order of their ids, and `~` puts these last.
        self._write(ev.ClaimedDone, f"{node.name}:~claim", node.name, node.operation, node.span.end)
        # Keeps a child span that is delivered late from reopening the run.
        self._write(ev.Closed, f"{node.name}:~close", node.name, node.operation, node.span.end)

    def fail(self, node: Node) -> str:
        error = dialects.error_of(node.span)
        kind = ev.Cancelled if error in dialects.CANCELLATIONS else ev.Failed
        return self._write(kind, f"{node.name}:~end", node.name, node.operation, node.span.end, reason=error).kind

    def wait_on(self, node: Node, waiter: Run, child: Run) -> ev.WaitStarted:
        return self._write(
            ev.WaitStarted,
            f"{node.name}:{waiter.name}:awaits:{child.name}",
            waiter.name,
            node.operation,
            node.span.end,
            trace_id=node.trace.id,
            wait=f"for:{child.name}",
            blocker=child.name,
            blocker_type="agent",
            reason="delegation",
        )

    def pause(
        self, node: Node, run: Run, blocker_type: ev.BlockerType, call: str | None, *, can_be_joined: bool
    ) -> ev.WaitStarted:
        wait = f"{node.name}:pause:{call or ''}"
        operation = node.trace.conversation or node.trace.id
        is_for_person = blocker_type == "human"
        tool = dialects.tool_of(node.span) if node.role == "tool" else None
        return self._write(
            ev.WaitStarted,
            f"{wait}:{run.name}@{operation}",
            run.name,
            operation,
            node.span.end,
            trace_id=node.trace.id,
            wait=wait,
            call=call,
            blocker="you" if is_for_person else "a deferred call",
            blocker_type=blocker_type,
            reason=(f"approval of {tool}" if tool else "approval") if is_for_person else None,
            # A parked wait asks for attention until it ends, and without an id its end may never be seen. But
            # `headway.instrument()` promises heartbeats, which only a parked run is excused.
            parked=can_be_joined or "owner" in node.span.fields,
        )

    def end_wait(self, node: Node, wait: ev.WaitStarted) -> None:
        at = node.span.end if wait.blocker_type == "agent" else node.span.start
        id = f"{node.name}:ends:{wait.wait}:{wait.run}@{wait.operation}"
        self._write(ev.WaitEnded, id, wait.run, wait.operation, at, wait=wait.wait)
