"""Work out which run each span belongs to, although parents are exported after their children.

A run is named after its agent's span. A call's event always names the call's *parent span* as its run, whatever is
cached, so a redelivered span gives the same event. When that parent turns out to be only a step of some agent, a
`Joined` event says so. The first `Joined` about a name wins, so joins survive a restart too.
"""

from collections.abc import Callable
from typing import Any, Literal
from zlib import crc32

from msgspec import Struct
from msgspec.structs import astuple

from headway.model.events import ToolFinished, WaitStarted
from headway.otlp.cache import LruCache
from headway.otlp.dialects import Role
from headway.otlp.export import PARENT_IS_REMOTE, Span
from headway.otlp.values import identifier

MAX_SPANS = 40_000
MAX_TRACES = 20_000
MAX_PER_TRACE = 64
_MAX_PAUSE_KEYS = 10_000
_MAX_PAUSES_PER_KEY = 64

_NO_SPAN = (b"", bytes(8))


class _Linked(Struct, eq=False):
    """A struct that may refer back to itself. Pickle can restore a cycle only through state that is set later."""

    def __reduce__(self) -> Any:
        return type(self), (None,) * (len(self.__struct_fields__) - len(self.__struct_defaults__)), astuple(self)

    def __setstate__(self, values: tuple[object, ...]) -> None:
        for name, value in zip(self.__struct_fields__, values, strict=True):
            setattr(self, name, value)


class Trace(_Linked):
    id: str
    suffix: str
    """Ends its spans' names. A span id is unique only within its trace, and one operation holds many traces."""
    operation: str | None = None
    """The operation that all its spans' operations are joined to."""
    joined: tuple[str, ...] = ()
    conversation: str | None = None
    """The latest conversation that one of its spans named."""
    open_runs: "list[SpanRun]" = []
    """Its runs that have started and not ended, oldest first."""


class Node:
    """A span with its role, its trace, and the names that events use for it and its parent."""

    __slots__ = ("is_root", "name", "operation", "parent", "role", "span", "trace")

    def __init__(self, span: Span, role: Role, trace: Trace) -> None:
        self.span, self.role, self.trace = span, role, trace
        self.name = span.span_id.hex() + trace.suffix
        named = span.fields.get("root_conversation") or span.fields.get("conversation")
        # Most spans name the same conversation as the one before, which is already validated.
        self.operation: str = named if named and named == trace.conversation else identifier(named) or trace.id
        self.is_root = span.parent_id in _NO_SPAN or span.flags & PARENT_IS_REMOTE != 0
        self.parent = self.name if self.is_root else span.parent_id.hex() + trace.suffix


class SpanRun(_Linked):
    """What the mapper knows so far of a run that is made of spans."""

    name: str
    top_span: str
    """The highest span known to belong to it. That is also its name, unless it resumes another run."""
    trace: Trace
    is_resumed: bool = False
    merged_into: "SpanRun | None" = None
    started: bool = False
    agent: str | None = None
    last_at: float = 0.0
    ending: Literal["claimed", "paused", "failed", "root_ended"] | None = None
    roles_in_steps: tuple[Role, ...] = ()
    """The kinds of call that it makes inside steps."""
    open_step: str | None = None
    children: "tuple[SpanRun, ...]" = ()
    """Ended runs below it that have not been given their parent yet."""
    waits: tuple[WaitStarted, ...] = ()
    pending_calls: tuple[ToolFinished, ...] = ()
    """Calls that either returned nothing or await approval. What follows them will tell which."""
    is_cut_off: bool = False
    """Its latest span is a model's reply that ran into the limit on its length."""
    last_call: tuple[str, str | None] | None = None
    """The parent and tool of its latest call, to recognise that call when a second library wraps it in a span."""

    def resolve(self) -> "SpanRun":
        """Return the run that this one has been merged into, or itself."""
        run = self
        while run.merged_into:
            run = run.merged_into
        return run


class SpanTree:
    def __init__(self, on_join: Callable[[Node, str, str], None]) -> None:
        """`on_join(node, alias, run)` is called when events under the name `alias` turn out to belong to `run`."""
        self.traces: LruCache[bytes, Trace] = LruCache(MAX_TRACES)
        self.nodes: dict[str, Node] = {}
        """The spans of the export that is being mapped, by name."""
        self._runs: LruCache[str, SpanRun] = LruCache(MAX_SPANS)
        self._on_join = on_join

    def trace(self, id: bytes) -> Trace:
        return self.traces.get(id) or self.traces.put(id, Trace(id.hex(), f"-{crc32(id):08x}"))

    def find_run(self, span_name: str) -> SpanRun | None:
        run = self._runs.get(span_name)
        return run.resolve() if run is not None and run.merged_into else run

    def ensure_run(self, span_name: str, trace: Trace) -> SpanRun:
        return self.find_run(span_name) or self._runs.put(span_name, SpanRun(span_name, span_name, trace))

    def parent_run(self, node: Node, agent: str | None = None) -> SpanRun:
        """Return the run of the span's parent, as far as can be told yet. Join any steps in between to that run."""
        if run := self.find_run(node.parent):
            return run
        steps: dict[str, None] = {}
        name = node.parent
        while (step := self.nodes.get(name)) and step.role != "agent" and not step.is_root:
            if name in steps or self.find_run(name):
                break
            steps[name], name = None, step.parent
        if step is None and (owner := identifier(node.span.fields.get("owner"))) and node.role != "agent":
            # `headway.instrument()` saw the spans start, and wrote the run's name into them.
            steps[name], run = None, self.ensure_run(owner, node.trace)
        elif step is None and not steps and (run := self._run_between_steps(node, agent)):
            steps[name], run.open_step = None, name
        else:
            run = self.ensure_run(name, node.trace)
        for name in steps:
            if name != run.top_span:
                self._runs.put(name, run)
                self._on_join(node, name, run.name)
        return run

    def _run_between_steps(self, node: Node, agent: str | None) -> SpanRun | None:
        """Return the only run whose last step has ended, so that a call in an unknown step must be its next.

        Waiting for the step's own span would show a second run meanwhile, and rename judged events at every step.
        """
        runs = node.trace.open_runs
        idle = [run for run in runs if node.role in run.roles_in_steps and not run.open_step and run.agent == agent]
        return idle[0] if len(idle) == 1 else None

    def end_step(self, node: Node) -> tuple[SpanRun, SpanRun | None]:
        """End a span that is not an agent's. Return its run, and the run below it that was merged in, if any."""
        lower = self.ensure_run(node.name, node.trace)
        if lower.open_step == node.name:
            lower.open_step = None
        if lower.top_span != node.name or node.is_root or (upper := self.parent_run(node)) is lower:
            return lower, None
        if lower.is_resumed and not upper.is_resumed:
            self.resume_as(node, upper, lower.name)
        else:
            self._on_join(node, lower.name, upper.name)
        lower.merged_into = upper
        if lower.started and not upper.started and node.role == "step":
            upper.roles_in_steps = ("model", "tool")
        return upper, lower

    def resume_as(self, node: Node, run: SpanRun, name: str) -> None:
        """Make the run a continuation of the run with that name."""
        self._on_join(node, run.name, name)
        run.name, run.is_resumed = name, True

    def merge_wrapper(self, node: Node, wrapper: SpanRun, inner: SpanRun) -> None:
        # Spans that name each other as parents must not create a cycle of merges.
        if inner.resolve() is not wrapper:
            self._on_join(node, wrapper.name, inner.name)
            wrapper.merged_into = inner


class PausedRun(Struct, eq=False):
    wait: WaitStarted
    conversation: str | None
    service: str | None = None
    call: ToolFinished | None = None
    is_over: bool = False

    def precedes(self, trace: str, started_at: float) -> bool:
        # The times only rule out a redelivered older trace. A person's answer takes longer than clocks differ.
        return self.wait.trace_id != trace and started_at >= (self.wait.event_at or 0)


class PauseIndex:
    """Finds the paused run that a new trace resumes. The two share no trace id, process or link."""

    def __init__(self) -> None:
        self.is_used = False
        """Whether any run has paused. Until then, callers skip every look-up."""
        self._by_key: LruCache[tuple[str, str | None], list[PausedRun]] = LruCache(_MAX_PAUSE_KEYS)

    def add(self, paused: PausedRun) -> None:
        self.is_used = True
        wait = paused.wait
        keys = [("run", wait.run), ("conversation", paused.conversation), ("call", wait.call)]
        if not paused.conversation and not wait.call:
            keys.append(("service", paused.service))
        for key in keys:
            if key[1] and all(other.wait.wait != wait.wait for other in self._open(*key)):
                self._by_key.put(key, [*self._open(*key)[-_MAX_PAUSES_PER_KEY:], paused])

    def of_run(self, run: str) -> list[PausedRun]:
        return self._open("run", run)

    def in_conversation(self, conversation: str | None, trace: str, started_at: float) -> list[PausedRun]:
        """Return the conversation's pauses before this trace, innermost first, which is the order they resume in."""
        return [each for each in self._open("conversation", conversation) if each.precedes(trace, started_at)]

    def by_call_id(self, call: str | None, conversation: str | None, trace: str) -> PausedRun | None:
        # Some models number their calls, so the same id in another conversation is another call.
        found = [each for each in self._open("call", call) if conversation in (None, each.conversation)]
        found = [each for each in found if each.wait.trace_id != trace]
        return found[0] if len(found) == 1 else None

    def by_similar_call(self, service: str | None, call: ToolFinished, trace: str, start: float) -> PausedRun | None:
        """For a run that begins with a call that no model asked for, return the only pause without ids that fits."""
        found = [
            each
            for each in self._open("service", service)
            if each.precedes(trace, start)
            and (not each.call or (each.call.tool in (None, call.tool) and each.call.input in (None, call.input)))
        ]
        return found[0] if len(found) == 1 else None

    def _open(self, kind: str, key: str | None) -> list[PausedRun]:
        return [each for each in self._by_key.get((kind, key)) or () if not each.is_over]
