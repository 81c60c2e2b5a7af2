"""Turn agents' spans into evidence.

An event is either a function of one span and takes its id from that span, or it rests on memory, and then its id
spells out all that it says. So no redelivery, however batched, gives a different event under a used id.
"""

from collections.abc import Iterable
from typing import Any

from headway.model import events as ev
from headway.otlp import dialects, values
from headway.otlp.deduplication import DeduplicationCache
from headway.otlp.dialects import Pause
from headway.otlp.export import Export, Fields, Span
from headway.otlp.lru import LruCache
from headway.otlp.pauses import Paused, Pauses
from headway.otlp.span_tree import MOST_PER_TRACE, TRACES_REMEMBERED, Node, Run, Trace, Tree
from headway.otlp.spans import SOURCE, SpanWriter
from headway.runtimes.api import BatchBuilder

# A run whose last span was lost would otherwise be kept alive for as long as its process.
METRICS_VOUCH_FOR_S = 24 * 3600.0
_MOST_WAITERS = 4
_PROCESSES_REMEMBERED = 2000


class Agents:
    def __init__(self, batch: BatchBuilder) -> None:
        self._write = SpanWriter(batch)
        self._tree = Tree(self._write.join)
        self._pauses = Pauses()
        self._once = DeduplicationCache(batch)
        self._by_process: LruCache[str, dict[Trace, None]] = LruCache(_PROCESSES_REMEMBERED)
        self._failed_last: LruCache[str, str] = LruCache(TRACES_REMEMBERED)

    def recall(self, waits: Iterable[ev.WaitStarted]) -> None:
        for wait in waits:
            if wait.source != SOURCE or not wait.trace_id:
                continue
            if wait.blocker_type == "agent":
                run = self._tree.held_by(wait.run, self._trace(bytes.fromhex(wait.trace_id)))
                run.waits += (wait,)
            else:
                self._pauses.add(Paused(wait, None if wait.operation == wait.trace_id else wait.operation))

    def take(self, spans: list[Span], export: Export, received_at: float | None) -> None:
        self._write.received_at = received_at
        nodes, others, traces = [], [], self._tree.traces
        for span in spans:
            if (role := dialects.role_of(span)) == "other":
                others.append(span)
            else:
                nodes.append(Node(span, role, traces.get(span.trace_id) or self._trace(span.trace_id)))
        # A span that has nothing to do with agents matters only as a link in an agent's trace.
        nodes += [Node(span, "other", trace) for span in others if (trace := traces.get(span.trace_id))]
        nodes.sort(key=_end_then_depth)
        self._tree.batch = {node.name: node for node in nodes}
        for node in nodes:
            try:
                self._once.take(node.name, self._take, node, received_at)
            except ValueError as error:
                export.reject("span", node.span.position, error)
        self._tree.batch = {}

    def show_life(self, resource: Fields, at: float, received_at: float | None) -> None:
        """A process that exports metrics lives. That says nothing of its runs' progress."""
        traces = self._by_process.get(dialects.process_of(resource) or "") or {}
        for trace in list(traces):
            runs = [run for run in trace.open if 0 < at - run.last_at < METRICS_VOUCH_FOR_S]
            for run in runs:
                self._write.heartbeat(run, at, received_at)
            if all(at - run.last_at >= METRICS_VOUCH_FOR_S for run in trace.open):
                del traces[trace]

    def _trace(self, id: bytes) -> Trace:
        return self._tree.traces.get(id) or self._tree.traces.put(id, Trace(id))

    def _take(self, node: Node) -> None:
        role, trace = node.role, node.trace
        # Made first, so that a span which is rejected leaves nothing behind.
        usage = self._write.usage(node) if role == "model" else None
        if role == "other" and node.is_top and not self._tree.known(node.name):
            return
        if node.operation not in trace.joined:
            self._join_operations(node)
        elif node.operation != trace.id:
            trace.conversation = node.operation
        if usage:
            self._model(node, usage)
        elif role == "tool":
            self._tool(node)
        elif role == "agent" and (run := self._tree.held_by(node.name, trace)).holder == node.name:
            self._agent(node, run)
        else:
            self._step(node)

    def _join_operations(self, node: Node) -> None:
        """Make one operation of a trace whose spans name several conversations, or only some of them name one."""
        trace, named = node.trace, node.operation
        first = trace.operation
        if named != trace.id:
            trace.conversation = named
            if first in (None, trace.id) and (failed := self._failed_last.get(named)):
                self._failed_last.drop(named)
                self._write.about(ev.Closed, node, "moved-on", failed, reason=ev.NEXT_PROMPT)
        if first is None and (node.role not in ("model", "tool") or dialects.may_use_trace_id(node.span)):
            # There may be evidence under the trace's id: from before a restart, or from `headway.instrument()`.
            first = trace.id
        trace.operation = named if first in (None, trace.id) else first
        trace.joined = (*trace.joined[-MOST_PER_TRACE:], named)
        if first is None or first == named:
            return
        if first == trace.id:
            trace.joined += (first,)
            self._write.join_operation(node, first, named)
        else:
            self._write.join_operation(node, named, first)
            if named != trace.id:
                # In case an earlier trace has joined that conversation to another.
                self._write.join_operation(node, first, named)

    # Calls

    def _model(self, node: Node, usage: ev.Usage) -> None:
        run, is_repeat = self._enter(node, None)
        if run.held:
            self._write.release(run)
        if run.waits:
            self._end_waits(node, run)
        if run.children:
            self._adopt(node, run)
        if self._pauses.any:
            self._resume(node, run, None)
        if not is_repeat:
            self._write.add(usage)
        if usage.input_tokens or usage.output_tokens or is_repeat:
            run.inner = (node.parent, None)
        if node.is_top:
            self._end(node, run)

    def _tool(self, node: Node) -> None:
        content = dialects.content_of(node.span)
        call = self._write.call(node, content)
        opens_run = not node.trace.open
        run, is_repeat = self._enter(node, call.tool)
        run.inner = (node.parent, call.tool)
        if self._pauses.any:
            self._resume(node, run, call if opens_run else None)
        if pause := dialects.pause_of(node.span, "tool"):
            self._pause(node, run, pause, call)
        elif dialects.may_await_approval(node.span, content):
            run.held = (*run.held[-MOST_PER_TRACE:], call)
        elif not is_repeat:
            self._write.add(call)
        if node.is_top:
            self._end(node, run)

    def _enter(self, node: Node, tool: str | None) -> tuple[Run, bool]:
        """Return the call's run, and whether a span inside this one has reported the same call."""
        tree, is_repeat = self._tree, False
        if below := tree.known(node.name):
            is_repeat = below.inner == (node.name, tool)
            self._pass_up(node)
        run = tree.known(node.parent)
        agent = None if run and run.agent else dialects.agent_of(node.span, node.role)
        run = run or tree.above(node, agent)
        if run.holder != node.parent and node.role not in run.stepped:
            run.stepped += (node.role,)
        if not run.started or (agent and not run.agent):
            self._start(node, run, node.parent, agent)
        run.last_at = node.span.end
        return run, is_repeat

    def _start(self, node: Node, run: Run, name: str, agent: str | None) -> None:
        self._write.start(node, name, agent, is_first=not run.started)
        run.agent = run.agent or agent
        if run.started:
            return
        run.started = True
        if run.ending == "unseen":
            # Its root span came first.
            self._write.about(ev.ClaimedDone, node, "claim", run.name)
        if run.ending or node.role == "agent":
            return
        trace = node.trace
        for waiter in trace.open[:_MOST_WAITERS]:
            # An agent whose call runs another agent exports nothing meanwhile, and must not look silent.
            waiter.waits = (*waiter.waits[-MOST_PER_TRACE:], self._write.wait_on(node, waiter, run))
        trace.open = [*trace.open[-MOST_PER_TRACE:], run]
        if process := dialects.process_of(node.span.origin.resource):
            traces = self._by_process.get(process)
            if traces is None:
                traces = self._by_process.put(process, {})
            traces[trace] = None
            if len(traces) > TRACES_REMEMBERED:
                del traces[next(iter(traces))]

    # Structure

    def _step(self, node: Node) -> None:
        run = self._pass_up(node)
        if node.span.events and dialects.is_resume(node.span):
            self._start(node, run, node.parent, None)
            self._resume(node, run, None)
        if node.role != "other" and (pause := dialects.pause_of(node.span, node.role)):
            if not run.started:
                self._start(node, run, node.parent, None)
            self._pause(node, run, pause)
        if node.is_top and run.holder == node.name and not run.ending:
            if run.started:
                # Calls under a root that is no agent's span: a loop written by hand, or a chain.
                self._start(node, run, node.name, dialects.agent_of(node.span, "agent"))
                self._end(node, run)
            elif not run.children:
                run.ending = "unseen"

    def _pass_up(self, node: Node) -> Run:
        run, part = self._tree.pass_up(node)
        if part is None:
            return run
        trace = node.trace
        if part.started:
            if run.started:
                self._close(node, part)
            else:
                trace.open = [run if each is part else each for each in trace.open]
            run.started, run.agent = True, run.agent or part.agent
            run.last_at, run.inner = max(run.last_at, part.last_at), part.inner
            run.ending = run.ending or part.ending
        run.children = (run.children + part.children)[-MOST_PER_TRACE:]
        run.waits, run.held = run.waits + part.waits, run.held + part.held
        return run

    def _adopt(self, node: Node, run: Run) -> None:
        """Name the children's parent. Before its next request or its end, it may have only a step's name."""
        for child in run.children:
            self._write.about(ev.Started, node, f"under:{run.name}", child.name, parent=run.name)
        run.children = ()

    def _agent(self, node: Node, run: Run) -> None:
        ended: tuple[Run, ...] = (run,)
        if run.children and not run.started:
            # A workflow that only holds agents is no run of its own. How it ended is how the last of them did.
            ended, inner = run.children, run.children[-1]
            self._tree.wrap(node, run, inner)
            if inner.ending == "claimed" and (dialects.has_failed(node.span) or self._is_pause(node)):
                self._end(node, inner)
        else:
            agent = dialects.agent_of(node.span, "agent")
            if not run.started or (agent and not run.agent):
                self._start(node, run, node.name, agent)
            if self._pauses.any:
                self._resume(node, run, None)
            self._end(node, run)
        if not node.is_top:
            above = self._tree.above(node)
            above.children = (above.children + ended)[-MOST_PER_TRACE:]

    def _is_pause(self, node: Node) -> bool:
        return dialects.pause_of(node.span, node.role) is not None

    def _end(self, node: Node, run: Run) -> None:
        span, trace = node.span, node.trace
        self._close(node, run)
        self._end_waits(node, run)
        self._adopt(node, run)
        if pause := dialects.pause_of(span, node.role):
            self._pause(node, run, pause)
        elif dialects.has_failed(span):
            self._write.release(run)
            run.ending = self._write.fail(node)
            if trace.conversation:
                self._failed_last.put(trace.conversation, run.name)
        elif run.held:
            self._pause(node, run, Pause("human"), run.held[0])
            run.held = ()
        elif run.ending != "paused" and not self._pauses.of_run(run.name):
            run.ending = "claimed"
            self._write.claim(node)
        if node.is_top and self._pauses.any:
            for left in self._pauses.in_conversation(trace.conversation, trace.id, span.start):
                left.is_over = True
                self._write.about(ev.Closed, node, "overtaken", left.wait.run, left.wait.operation)

    def _close(self, node: Node, run: Run) -> None:
        """The run no longer works beside the others of its trace."""
        trace = node.trace
        trace.open = [each for each in trace.open if each is not run]
        for waiter in trace.open:
            if waiter.waits:
                self._end_waits(node, waiter, on=run)

    def _end_waits(self, node: Node, run: Run, on: Run | None = None) -> None:
        kept = []
        for wait in run.waits:
            blocker = self._tree.known(wait.blocker)
            if on is None or blocker is None or blocker is on.current:
                self._write.end_wait(node, wait)
            else:
                kept.append(wait)
        run.waits = tuple(kept)

    # Pauses

    def _pause(self, node: Node, run: Run, pause: Pause, call: ev.ToolFinished | None = None) -> None:
        # The spans around an interrupted call repeat its interrupt.
        if run.ending == "paused" and node.role != "tool":
            return
        run.ending = "paused"
        conversation = node.trace.conversation
        details: dict[str, Any] = {"tool": call.tool, "input": call.input} if call else {}
        service = values.name(node.span.origin.resource.get("service"))
        for call_id in pause.calls[:MOST_PER_TRACE] or (None,):
            wait = self._write.pause(
                node, run, pause.blocker_type, call_id, can_be_joined=bool(conversation or call_id)
            )
            self._pauses.add(Paused(wait, conversation, service, **details))

    def _resume(self, node: Node, run: Run, opening_call: ev.ToolFinished | None) -> None:
        if run.is_pinned or run.ending:
            return
        span, trace, pauses = node.span, node.trace, self._pauses
        paused = pauses.by_call(dialects.call_of(span.fields), trace.conversation, trace.id)
        paused = paused or next(iter(pauses.in_conversation(trace.conversation, trace.id, span.start)), None)
        if not paused and opening_call:
            service = values.name(span.origin.resource.get("service"))
            paused = pauses.by_likeness(service, opening_call.tool, opening_call.input, trace.id, span.start)
        if not paused:
            return
        wait = paused.wait
        if wait.operation not in trace.joined:
            self._write.join_operation(node, node.operation, wait.operation)
        self._tree.pin(node, run, wait.run)
        # The interrupted call is over: the new process makes it again.
        self._write.about(ev.Closed, node, "left", wait.run, wait.operation, reason="paused")
        self._write.about(ev.Resumed, node, "resumed", wait.run, wait.operation)
        for each in {paused, *pauses.of_run(wait.run)}:
            each.is_over = True
            self._write.end_wait(node, each.wait)


def _end_then_depth(node: Node) -> tuple[float, float, bool, bool]:
    return node.span.end, -node.span.start, node.is_top, node.role == "agent"
