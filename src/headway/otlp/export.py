"""One export request, whichever encoding it came in."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, field

Signal = Literal["traces", "logs", "metrics"]
Fields = dict[str, Any]
"""The attributes that Headway reads, under the names that a table gives them."""
Table = Mapping[str, str]

STATUS_ERROR = 2
PARENT_IS_REMOTE = 0x200
_CAUSES_KEPT = 5


class Origin(Struct):
    """The process and the instrumentation that made a record."""

    resource: Fields
    scope: str
    scope_version: str


class Span(Struct, gc=False):
    origin: Origin
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: str
    start: float
    end: float
    flags: int
    has_error: bool
    fields: Fields
    events: list[tuple[str, Fields]]
    position: int


class LogRecord(Struct, gc=False):
    origin: Origin
    trace_id: bytes
    span_id: bytes
    at: float
    fields: Fields
    position: int


class Export(Struct):
    spans: list[Span] = field(default_factory=list)
    records: list[LogRecord] = field(default_factory=list)
    measured: list[tuple[Fields, float]] = field(default_factory=list)
    """Each resource that sent metrics, with when it collected them."""
    rejected: int = 0
    causes: list[str] = field(default_factory=list)

    def reject(self, item: str, position: int, cause: object) -> None:
        self.rejected += 1
        if len(self.causes) < _CAUSES_KEPT:
            self.causes.append(f"{item} {position}: {cause}")

    @property
    def complaint(self) -> str:
        untold = self.rejected - len(self.causes)
        return "; ".join(self.causes) + (f"; and {untold} more" if untold else "")


class Tables(Struct, frozen=True):
    resource: Table
    span: Table
    span_event: Table
    log: Table
