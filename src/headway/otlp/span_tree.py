"""Tell which run each span belongs to, although parents are exported after their children.

A run is named after its agent's span. A call's evidence always goes under the name of its *parent* span, whatever
is remembered, so a redelivered span gives the same event. What memory adds goes into `Joined` events: that the
parent was only a step of some agent. The first of those about a name stands, so they too survive a restart.
"""

from collections.abc import Callable
from zlib import crc32

from headway.model.events import ToolFinished, WaitStarted
from headway.otlp.dialects import Role
from headway.otlp.export import PARENT_IS_REMOTE, Span
from headway.otlp.lru import LruCache
from headway.otlp.values import identifier

SPANS_REMEMBERED = 40_000
TRACES_REMEMBERED = 20_000
MOST_PER_TRACE = 64

_NO_SPAN = (b"", bytes(8))


class Trace:
    __slots__ = ("conversation", "id", "joined", "open", "operation", "suffix")

    def __init__(self, id: bytes) -> None:
        self.id = id.hex()
        # A span's id is unique only within its trace, and one operation holds many traces.
        self.suffix = f"-{crc32(id):08x}"
        self.operation: str | None = None
        """The one that all its spans' operations are joined to."""
        self.joined: tuple[str, ...] = ()
        self.conversation: str | None = None
        """The latest that a span named."""
        self.open: list[Run] = []
        """Its runs that have evidence and no end yet, oldest first."""


class Node:
    """A span in its place."""

    __slots__ = ("is_top", "name", "operation", "parent", "role", "span", "trace")

    def __init__(self, span: Span, role: Role, trace: Trace) -> None:
        self.span, self.role, self.trace = span, role, trace
        self.name = span.span_id.hex() + trace.suffix
        named = span.fields.get("root_conversation") or span.fields.get("conversation")
        # Most spans name what the one before did, and that has been made fit already.
        self.operation: str = named if named and named == trace.conversation else identifier(named) or trace.id
        self.is_top = span.parent_id in _NO_SPAN or span.flags & PARENT_IS_REMOTE != 0
        self.parent = self.name if self.is_top else span.parent_id.hex() + trace.suffix


class Run:
    __slots__ = (
        "agent",
        "children",
        "ending",
        "held",
        "holder",
        "inner",
        "is_pinned",
        "last_at",
        "merged_into",
        "name",
        "open_step",
        "started",
        "stepped",
        "trace",
        "waits",
    )

    def __init__(self, holder: str, trace: Trace) -> None:
        self.name = self.holder = holder
        """`holder` is the highest span known to be its own. It names the run, unless that resumes another."""
        self.trace = trace
        self.is_pinned = False
        self.merged_into: Run | None = None
        self.started = False
        self.agent: str | None = None
        self.last_at = 0.0
        self.ending: str | None = None
        self.stepped: tuple[Role, ...] = ()
        """The kinds of call that it makes inside steps."""
        self.open_step: str | None = None
        self.children: tuple[Run, ...] = ()
        """Ended runs below it that do not know their parent yet."""
        self.waits: tuple[WaitStarted, ...] = ()
        self.held: tuple[ToolFinished, ...] = ()
        """Calls that either returned nothing or await approval. What follows them will tell."""
        self.inner: tuple[str, str | None] | None = None
        """The parent and the tool of its latest call, to know the same call when a second library wraps it."""

    @property
    def current(self) -> "Run":
        run = self
        while run.merged_into:
            run = run.merged_into
        return run


class Tree:
    def __init__(self, join: Callable[[Node, str, str], None]) -> None:
        """`join` is told when evidence under one name belongs to the run of another."""
        self.traces: LruCache[bytes, Trace] = LruCache(TRACES_REMEMBERED)
        self.batch: dict[str, Node] = {}
        self._runs: LruCache[str, Run] = LruCache(SPANS_REMEMBERED)
        self._join = join

    def known(self, name: str) -> Run | None:
        run = self._runs.get(name)
        return run.current if run is not None and run.merged_into else run

    def held_by(self, name: str, trace: Trace) -> Run:
        return self.known(name) or self._runs.put(name, Run(name, trace))

    def above(self, node: Node, agent: str | None = None) -> Run:
        """The run of the span's parent, as far as can be told yet."""
        if run := self.known(node.parent):
            return run
        steps: dict[str, None] = {}
        name = node.parent
        while (step := self.batch.get(name)) and step.role != "agent" and not step.is_top:
            if name in steps or self.known(name):
                break
            steps[name], name = None, step.parent
        if step is None and (owner := identifier(node.span.fields.get("owner"))) and node.role != "agent":
            # `headway.instrument()` saw the spans begin, so it knows.
            steps[name], run = None, self.held_by(owner, node.trace)
        elif step is None and not steps and (run := self._between_steps(node, agent)):
            steps[name], run.open_step = None, name
        else:
            run = self.held_by(name, node.trace)
        for name in steps:
            if name != run.holder:
                self._runs.put(name, run)
                self._join(node, name, run.name)
        return run

    def _between_steps(self, node: Node, agent: str | None) -> Run | None:
        """The one run whose last step has ended, so that a call in an unknown step is its next.

        Waiting for the step's own span would show a second run meanwhile, and rename judged evidence at every step.
        """
        idle = [run for run in node.trace.open if node.role in run.stepped and not run.open_step and run.agent == agent]
        return idle[0] if len(idle) == 1 else None

    def pass_up(self, node: Node) -> tuple[Run, Run | None]:
        """A span that is no agent has ended. Return the run above it, and the run that has become part of that."""
        lower = self.held_by(node.name, node.trace)
        if lower.open_step == node.name:
            lower.open_step = None
        if lower.holder != node.name or node.is_top:
            return lower, None
        upper = self.above(node)
        if upper is lower:
            return lower, None
        if lower.is_pinned and not upper.is_pinned:
            self.pin(node, upper, lower.name)
        else:
            self._join(node, lower.name, upper.name)
        lower.merged_into = upper
        if lower.started and not upper.started and node.role == "step":
            upper.stepped = ("model", "tool")
        return upper, lower

    def pin(self, node: Node, run: Run, name: str) -> None:
        """Make the run a continuation of the one with that name."""
        self._join(node, run.name, name)
        run.name, run.is_pinned = name, True

    def wrap(self, node: Node, wrapper: Run, inner: Run) -> None:
        # Spans that name each other as parents must not make a circle here.
        if inner.current is not wrapper:
            self._join(node, wrapper.name, inner.name)
            wrapper.merged_into = inner
