"""Map agent frameworks' spans to events.

An event either depends on one span alone and takes its id from that span, or it depends on cached state, and then its
id spells out everything that it says. So no redelivery, however it is batched, reuses an id for a different event.
"""

from collections.abc import Iterable

from headway.model import events as ev
from headway.otlp import dialects, replies, values
from headway.otlp.cache import DeduplicationCache, LruCache
from headway.otlp.export import Export, Fields, Span
from headway.otlp.span_tree import MAX_PER_TRACE, MAX_TRACES, Node, PausedRun, PauseIndex, SpanRun, SpanTree, Trace
from headway.otlp.span_writer import SOURCE, SpanWriter
from headway.runtimes.api import BatchBuilder

# Without a limit, metrics would keep a run whose last span was lost alive for as long as its process.
METRICS_HEARTBEAT_LIMIT_S = 24 * 3600.0
_MAX_WAITERS = 4
_MAX_PROCESSES = 2000


class SpanMapper:
    def __init__(self, batch: BatchBuilder) -> None:
        self._out = SpanWriter(batch)
        self._tree = SpanTree(self._out.join)
        self._pauses = PauseIndex()
        self._seen = DeduplicationCache(batch)
        self._process_traces: LruCache[str, dict[Trace, None]] = LruCache(_MAX_PROCESSES)
        self._last_failed_run: LruCache[str, str] = LruCache(MAX_TRACES)
        """By conversation."""

    def restore(self, waits: Iterable[ev.WaitStarted]) -> None:
        """Rebuild the state of open waits after a restart."""
        for wait in waits:
            if wait.source != SOURCE or not wait.trace_id:
                continue
            if wait.blocker_type == "agent":
                self._tree.ensure_run(wait.run, self._tree.trace(bytes.fromhex(wait.trace_id))).waits += (wait,)
            else:
                self._pauses.add(PausedRun(wait, None if wait.operation == wait.trace_id else wait.operation))

    def map_spans(self, spans: list[Span], export: Export, received_at: float | None) -> None:
        """Map the spans, children before parents. Record the invalid ones in the export."""
        self._out.received_at = received_at
        nodes, others, tree, traces = [], [], self._tree, self._tree.traces
        for span in spans:
            if (role := dialects.role_of(span)) == "other":
                others.append(span)
            else:
                nodes.append(Node(span, role, traces.get(span.trace_id) or tree.trace(span.trace_id)))
        # A span that has nothing to do with agents matters only as a link in an agent's trace.
        nodes += [Node(span, "other", trace) for span in others if (trace := traces.get(span.trace_id))]
        nodes.sort(key=lambda node: (node.span.end, -node.span.start, node.is_root, node.role == "agent"))
        tree.nodes = {node.name: node for node in nodes}
        for node in nodes:
            try:
                self._seen.map_once(node.name, received_at, self._map, node)
            except ValueError as error:
                export.reject("span", node.span.position, error)
        tree.nodes = {}

    def map_metrics(self, resource: Fields, at: float, received_at: float | None) -> None:
        """Write a heartbeat for each open run of the process that exported metrics, since it must be alive."""
        self._out.received_at = received_at
        traces = self._process_traces.get(dialects.process_of(resource) or "") or {}
        for trace in list(traces):
            for run in trace.open_runs:
                if 0 < at - run.last_at < METRICS_HEARTBEAT_LIMIT_S:
                    self._out.heartbeat(run, at)
            if all(at - run.last_at >= METRICS_HEARTBEAT_LIMIT_S for run in trace.open_runs):
                del traces[trace]

    def _map(self, node: Node) -> None:
        role, trace = node.role, node.trace
        # Built first because it may raise, and a rejected span must change no state.
        usage = self._out.build_usage(node) if role == "model" else None
        if role == "other" and node.is_root and not self._tree.find_run(node.name):
            return
        if node.operation != trace.id:
            trace.conversation = node.operation
        if node.operation not in trace.joined:
            self._join_operations(node)
        if usage:
            self._map_model_call(node, usage)
        elif role == "tool":
            self._map_tool_call(node)
        elif role == "agent" and (run := self._tree.ensure_run(node.name, trace)).top_span == node.name:
            self._map_agent(node, run)
        else:
            self._map_step(node)

    def _join_operations(self, node: Node) -> None:
        """Make one operation of a trace whose spans name several conversations, or name one only on some spans."""
        out, trace, named, first = self._out, node.trace, node.operation, node.trace.operation
        if named != trace.id and first in (None, trace.id) and (failed := self._last_failed_run.get(named)):
            self._last_failed_run.drop(named)
            out.add(ev.Closed(**out.about(node, "moved-on", failed, node.span.start), reason=ev.NEXT_PROMPT))
        if first is None and (node.role not in ("model", "tool") or dialects.may_use_trace_id(node.span)):
            # There may be events under the trace's id: from before a restart, or from `headway.instrument()`.
            first = trace.id
        trace.operation = named if first in (None, trace.id) else first
        trace.joined = (*trace.joined[-MAX_PER_TRACE:], named)
        if first is None or first == named:
            return
        if first == trace.id:
            trace.joined += (first,)
        else:
            out.join_operation(node, named, first)
        # With two conversations, join both ways, in case an earlier trace has joined one of them to a third.
        if named != trace.id:
            out.join_operation(node, first, named)

    # Model and tool calls

    def _map_model_call(self, node: Node, usage: ev.Usage) -> None:
        run, is_duplicate = self._run_of_call(node, None)
        if run.pending_calls:
            self._out.flush_pending_calls(run)
        if run.waits:
            self._end_waits(node, run)
        if run.children:
            self._link_children(node, run)
        if self._pauses.is_used:
            self._resume(node, run)
        if not is_duplicate:
            self._out.add(usage)
            self._out.reply(node)
        run.is_cut_off = replies.is_cut_off(node.span) or (is_duplicate and run.is_cut_off)
        if usage.input_tokens or usage.output_tokens or is_duplicate:
            run.last_call = (node.parent, None)
        if node.is_root:
            self._end_run(node, run)

    def _map_tool_call(self, node: Node) -> None:
        content = dialects.content_of(node.span)
        call = self._out.build_call(node, content)
        is_first = not node.trace.open_runs
        run, is_duplicate = self._run_of_call(node, call.tool)
        run.last_call, run.is_cut_off = (node.parent, call.tool), False
        if self._pauses.is_used:
            self._resume(node, run, call if is_first else None)
        if pause := dialects.pause_of(node.span, "tool"):
            self._pause(node, run, pause, call)
        elif dialects.may_await_approval(node.span, content):
            run.pending_calls = (*run.pending_calls[-MAX_PER_TRACE:], call)
        elif not is_duplicate:
            self._out.add(call)
        if node.is_root:
            self._end_run(node, run)

    def _run_of_call(self, node: Node, tool: str | None) -> tuple[SpanRun, bool]:
        """Find or start the call's run. Also return whether a span inside this one has reported the same call."""
        tree, is_duplicate = self._tree, False
        if below := tree.find_run(node.name):
            is_duplicate = below.last_call == (node.name, tool)
            self._end_step(node)
        run = tree.find_run(node.parent)
        agent = None if run and run.agent else dialects.agent_of(node.span, node.role)
        run = run or tree.parent_run(node, agent)
        if run.top_span != node.parent and node.role not in run.roles_in_steps:
            run.roles_in_steps += (node.role,)
        if not run.started or (agent and not run.agent):
            self._start_run(node, run, node.parent, agent)
        run.last_at = node.span.end
        return run, is_duplicate

    # Steps and agents

    def _map_step(self, node: Node) -> None:
        run = self._end_step(node)
        if node.span.events and dialects.is_resume(node.span):
            self._start_run(node, run, node.parent, None)
            self._resume(node, run)
        if node.role != "other" and (pause := dialects.pause_of(node.span, node.role)):
            if not run.started:
                self._start_run(node, run, node.parent, None)
            self._pause(node, run, pause)
        if node.is_root and run.top_span == node.name and not run.ending:
            if run.started:
                # Calls under a root that is not an agent's span: a hand-written loop, or a chain.
                self._start_run(node, run, node.name, dialects.agent_of(node.span, "agent"))
                self._end_run(node, run)
            elif not run.children:
                run.ending = "root_ended"

    def _end_step(self, node: Node) -> SpanRun:
        """Return the span's run, after moving into it the state of what happened inside the span."""
        run, merged = self._tree.end_step(node)
        if merged is None:
            return run
        if merged.started:
            if run.started:
                self._remove_open_run(node, merged)
            else:
                node.trace.open_runs = [run if each is merged else each for each in node.trace.open_runs]
            run.started, run.agent = True, run.agent or merged.agent
            run.last_at, run.last_call = max(run.last_at, merged.last_at), merged.last_call
            run.ending, run.is_cut_off = run.ending or merged.ending, merged.is_cut_off
        run.children = (run.children + merged.children)[-MAX_PER_TRACE:]
        run.waits, run.pending_calls = run.waits + merged.waits, run.pending_calls + merged.pending_calls
        return run

    def _map_agent(self, node: Node, run: SpanRun) -> None:
        ended: tuple[SpanRun, ...] = (run,)
        if run.children and not run.started:
            # A workflow that only holds agents is not a run. Its ending is that of its last agent.
            ended, last = run.children, run.children[-1]
            self._tree.merge_wrapper(node, run, last)
            if last.ending == "claimed" and (dialects.has_failed(node.span) or dialects.pause_of(node.span, "agent")):
                self._end_run(node, last)
        else:
            agent = dialects.agent_of(node.span, "agent")
            if not run.started or (agent and not run.agent):
                self._start_run(node, run, node.name, agent)
            if self._pauses.is_used:
                self._resume(node, run)
            self._end_run(node, run)
        if not node.is_root:
            parent = self._tree.parent_run(node)
            parent.children = (parent.children + ended)[-MAX_PER_TRACE:]

    # A run's start and end

    def _start_run(self, node: Node, run: SpanRun, name: str, agent: str | None) -> None:
        """Write a start under `name`. For a run that has started already, that only adds its agent."""
        out, trace = self._out, node.trace
        out.start(node, name, agent, is_first=not run.started)
        run.agent = run.agent or agent
        if run.started:
            return
        run.started = True
        if run.ending == "root_ended":
            out.add(ev.ClaimedDone(**out.about(node, "claim", run.name, node.span.end)))
        if run.ending or node.role == "agent":
            return
        for waiter in trace.open_runs[:_MAX_WAITERS]:
            # An agent whose call runs another agent exports nothing meanwhile, and must not look silent.
            waiter.waits = (*waiter.waits[-MAX_PER_TRACE:], out.wait_for_child(node, waiter, run))
        trace.open_runs = [*trace.open_runs[-MAX_PER_TRACE:], run]
        if process := dialects.process_of(node.span.origin.resource):
            traces = self._process_traces.get(process) or self._process_traces.put(process, {})
            traces[trace] = None
            if len(traces) > MAX_TRACES:
                del traces[next(iter(traces))]

    def _link_children(self, node: Node, run: SpanRun) -> None:
        """Give the children their parent. Before its next request or its end, it may have had only a step's name."""
        for child in run.children:
            envelope = self._out.about(node, f"under:{run.name}", child.name, node.span.end)
            self._out.add(ev.Started(**envelope, parent=run.name))
        run.children = ()

    def _end_run(self, node: Node, run: SpanRun) -> None:
        out, span, trace = self._out, node.span, node.trace
        self._remove_open_run(node, run)
        self._end_waits(node, run)
        self._link_children(node, run)
        # Events with the same time are ordered by id, and `~` sorts an ending last.
        if pause := dialects.pause_of(span, node.role):
            self._pause(node, run, pause)
        elif dialects.has_failed(span) or run.is_cut_off:
            out.flush_pending_calls(run)
            run.ending, error = "failed", dialects.error_of(span) if dialects.has_failed(span) else "max_tokens"
            kind = ev.Cancelled if error in dialects.CANCELLATIONS else ev.Failed
            out.add(kind(**out.at_end(node, "~end"), reason=error))
            if trace.conversation:
                self._last_failed_run.put(trace.conversation, run.name)
        elif run.pending_calls:
            self._pause(node, run, dialects.Pause("human"), run.pending_calls[0])
            run.pending_calls = ()
        elif run.ending != "paused" and not self._pauses.of_run(run.name):
            run.ending = "claimed"
            out.add(ev.ClaimedDone(**out.at_end(node, "~claim")))
            out.add(ev.Closed(**out.at_end(node, "~close")))  # Or a child span delivered late would reopen the run.
        if node.is_root and self._pauses.is_used:
            # The conversation has gone on without resuming these.
            for paused in self._pauses.in_conversation(trace.conversation, trace.id, span.start):
                paused.is_over = True
                out.add(ev.Closed(**out.about(node, "overtaken", paused.wait.run, span.start, paused.wait.operation)))

    def _remove_open_run(self, node: Node, run: SpanRun) -> None:
        """Remove the run from its trace's open runs, and end their waits on it."""
        node.trace.open_runs = [each for each in node.trace.open_runs if each is not run]
        for waiter in node.trace.open_runs:
            if waiter.waits:
                self._end_waits(node, waiter, on=run)

    def _end_waits(self, node: Node, run: SpanRun, on: SpanRun | None = None) -> None:
        """End all the run's waits, or only those on one run and on runs that are no longer cached."""
        kept = []
        for wait in run.waits:
            blocker = self._tree.find_run(wait.blocker)
            if on is None or blocker is None or blocker is on.resolve():
                self._out.end_wait(node, wait)
            else:
                kept.append(wait)
        run.waits = tuple(kept)

    # Pauses

    def _pause(self, node: Node, run: SpanRun, pause: dialects.Pause, call: ev.ToolFinished | None = None) -> None:
        # The spans around an interrupted call repeat its interrupt.
        if run.ending == "paused" and node.role != "tool":
            return
        run.ending = "paused"
        service = values.name(node.span.origin.resource.get("service"))
        for call_id in pause.calls[:MAX_PER_TRACE] or (None,):
            wait = self._out.pause(node, run, pause.blocker_type, call_id)
            self._pauses.add(PausedRun(wait, node.trace.conversation, service, call))

    def _resume(self, node: Node, run: SpanRun, first_call: ev.ToolFinished | None = None) -> None:
        """If the run continues a paused one, give it that run's name and end the pause."""
        if run.is_resumed or run.ending:
            return
        out, span, trace, pauses = self._out, node.span, node.trace, self._pauses
        paused = pauses.by_call_id(dialects.call_of(span.fields), trace.conversation, trace.id)
        paused = paused or next(iter(pauses.in_conversation(trace.conversation, trace.id, span.start)), None)
        if not paused and first_call:
            service = values.name(span.origin.resource.get("service"))
            paused = pauses.by_similar_call(service, first_call, trace.id, span.start)
        if not paused:
            return
        wait = paused.wait
        if wait.operation not in trace.joined:
            out.join_operation(node, node.operation, wait.operation)
        self._tree.resume_as(node, run, wait.run)
        # Closing first ends the interrupted call, which the new process makes again.
        out.add(ev.Closed(**out.about(node, "left", wait.run, span.start, wait.operation), reason="paused"))
        out.add(ev.Resumed(**out.about(node, "resumed", wait.run, span.start, wait.operation)))
        for each in {paused, *pauses.of_run(wait.run)}:
            each.is_over = True
            out.end_wait(node, each.wait)
