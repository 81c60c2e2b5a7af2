"""OpenCode's sessions, messages and parts, reduced to the fields that Headway reads. Times are in milliseconds."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from headway.model.events import Amount, Instant
from headway.runtimes.tail import dig

Id = Annotated[str, Meta(min_length=1, max_length=128)]
Milliseconds = Annotated[float, Meta(ge=0, lt=1e14)]
Tally = Annotated[float, Meta(ge=-1e12, le=1e12)] | None
"""A number of tokens. OpenCode computes some, so one can be negative, or null in place of NaN."""

PART_TYPES = frozenset(
    "agent compaction file patch reasoning retry snapshot step-finish step-start subtask text tool".split()  # noqa: SIM905
)


class Times(Struct):
    created: Milliseconds
    updated: Milliseconds = 0
    completed: Milliseconds = 0


class SessionInfo(Struct):
    id: Id
    time: Times
    parent: Id | None = field(default=None, name="parentID")
    directory: Any = None
    title: Any = None
    version: Any = None
    permission: Any = None
    revert: Any = None

    @property
    def is_headless(self) -> bool:
        """`opencode run` creates its sessions with a rule against questions."""
        rules = self.permission if isinstance(self.permission, list) and not self.parent else ()
        return any((dig(rule, "permission"), dig(rule, "action")) == ("question", "deny") for rule in rules)


class Cache(Struct):
    read: Tally = 0
    write: Tally = 0


class Tokens(Struct):
    total: Tally = None
    input: Tally = 0
    output: Tally = 0
    reasoning: Tally = 0
    cache: Cache = field(default_factory=Cache)

    def disjoint(self) -> list[int]:
        """Return input, output, cache reads and cache writes. Earlier versions count reasoning in `output` too."""
        counts = [count or 0 for count in (self.input, self.output, self.cache.read, self.cache.write)]
        counts[1] += 0 if self.total == sum(counts) else self.reasoning or 0
        return [max(int(count), 0) for count in counts]


class Span(Struct):
    start: Milliseconds = 0
    end: Milliseconds = 0


class CallState(Struct):
    status: str = "pending"
    input: Any = None
    output: Any = None
    error: Any = None
    metadata: Any = None
    time: Span = field(default_factory=Span)

    @property
    def is_finished(self) -> bool:
        return self.status in ("completed", "error")


class Part(Struct):
    type: str
    id: str = ""
    text: Any = None
    synthetic: Any = False
    ignored: Any = False
    auto: Any = False
    description: Any = None
    tool: str = ""
    state: CallState = field(default_factory=CallState)
    metadata: Any = None
    tokens: Tokens | None = None
    cost: Amount | None = None
    written_at: Instant = 0.0
    """When the part last changed, in seconds, if its store says."""


class Message(Struct):
    role: str
    time: Times
    id: str = ""
    agent: Any = None
    model: Any = field(default=None, name="modelID")
    provider: Any = field(default=None, name="providerID")
    path: Any = None
    format: Any = None
    finish: Any = None
    error: Any = None
    summary: Any = None
    """True for the reply that compacts the context."""
    parts: list[Part] = []
    is_damaged: bool = False
    """Some of its parts could not be read."""

    @property
    def created_at(self) -> Instant:
        return self.time.created / 1000

    @property
    def completed_at(self) -> Instant:
        return self.time.completed / 1000

    @property
    def text(self) -> str:
        """Return what a person or the model wrote, without what OpenCode added."""
        own = (part for part in self.parts if part.type == "text" and not (part.synthetic or part.ignored))
        return "\n\n".join(part.text for part in own if isinstance(part.text, str))

    @property
    def added_text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if part.synthetic and isinstance(part.text, str))

    @property
    def purpose(self) -> Literal["prompt", "command", "compaction", "manual_compaction", "continuation"]:
        """Say why a user message exists. Only a prompt asks for new work. A command is one that a person typed."""
        if compaction := next((part for part in self.parts if part.type == "compaction"), None):
            return "compaction" if compaction.auto else "manual_compaction"
        if not (self.parts and all(part.type == "text" and (part.synthetic or part.ignored) for part in self.parts)):
            return "prompt"
        return "command" if self.added_text == "The following tool was executed by the user" else "continuation"


class _Typed(Struct):
    type: str


decode_session: Callable[[bytes], SessionInfo] = msgspec.json.Decoder(SessionInfo).decode
decode_message: Callable[[bytes], Message] = msgspec.json.Decoder(Message).decode
_decode_part, _decode_type = msgspec.json.Decoder(Part).decode, msgspec.json.Decoder(_Typed).decode


def decode_part(text: bytes) -> Part:
    """Decode a part. One of an unknown type may use the known fields' names for anything."""
    try:
        return _decode_part(text)
    except msgspec.ValidationError:
        if (kind := _decode_type(text).type) in PART_TYPES:
            raise
        return Part(kind)
