"""Record when a run spent its money and how it spent its time, so that both can be divided between periods.

Both records are bounded. In a very long run the oldest part loses detail, and the sums stay the same.
"""

from math import inf
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from headway.model.events import Instant, Usage
from headway.model.verdicts import ENDED, Verdict

MAX_CHARGES = 400
MAX_SPANS = 800
BRIEF_S = 60.0

# Midnight is on a quarter of an hour in every time zone, so the first step moves nothing to another day.
_COARSER_S = (900.0, 3600.0, 86400.0, inf)

SpanKind = Literal["working", "asking", "question", "unanswered", "stuck", "other", "ended"]
"""`asking` is a run's wait on a person, and `question` the wait for the answer to its closing question."""


class Charge(Struct, gc=False, array_like=True):
    """The requests to one model within one minute."""

    at: Instant
    """The time of the last of them."""
    model: str | None
    usd: float = 0.0
    unpriced: int = 0
    stalled_usd: float = 0.0
    """The part of `usd` that was spent without progress."""


class Span(Struct, gc=False, array_like=True):
    kind: SpanKind
    start: Instant
    end: Instant = inf


class Charges:
    """A run's cost by minute and model. Adding a request again changes nothing, so a rewind need not undo any."""

    __slots__ = ("_by_minute", "_requests", "_stalled_usd")

    def __init__(self) -> None:
        self._by_minute: dict[tuple[float, str | None], Charge] = {}
        self._requests: dict[str | tuple[str], tuple[Instant, str | None, float | None]] = {}
        self._stalled_usd = 0.0

    def in_order(self) -> list[Charge]:
        return sorted(self._by_minute.values(), key=attrgetter("at"))

    def add(self, usage: Usage) -> None:
        """Add a request. Of several reports of one, the first gives its time and the dearest its cost."""
        key, at, model, usd = usage.request or (usage.id,), usage.observed_at, usage.model, usage.cost_usd
        if earlier := self._requests.get(key):
            at, model = min(at, earlier[0]), earlier[1] or model
            usd = max((each for each in (usd, earlier[2]) if each is not None), default=None)
            if earlier == (at, model, usd):
                return
            self._count(*earlier, sign=-1)
        self._requests[key] = at, model, usd
        self._count(at, model, usd, sign=1)
        if len(self._by_minute) > MAX_CHARGES:
            self._coarsen()

    def _count(self, at: Instant, model: str | None, usd: float | None, sign: int) -> None:
        if (charge := self._by_minute.get((at // 60, model))) is None:
            charge = self._by_minute[at // 60, model] = Charge(at, model)
        charge.at = max(charge.at, at)
        charge.usd += sign * (usd or 0.0)
        charge.unpriced += sign * (usd is None)

    def mark_stalled(self, usd: float) -> None:
        """Mark this many of the latest dollars as spent without progress."""
        if usd == self._stalled_usd:
            return
        self._stalled_usd = usd
        for charge in reversed(self.in_order()):
            if usd <= 0:
                break
            charge.stalled_usd = max(charge.stalled_usd, min(charge.usd, usd))
            usd -= charge.usd

    def _coarsen(self) -> None:
        charges = self.in_order()
        older, recent = charges[: -MAX_CHARGES // 4], charges[-MAX_CHARGES // 4 :]
        # Only a run with hundreds of models needs the last step, which drops their names.
        for length_s, by_model in (*((length_s, True) for length_s in _COARSER_S), (inf, False)):
            if len(older) > MAX_CHARGES * 5 // 8:
                older = list(_merged(older, length_s, by_model).values())
        self._by_minute = _merged(older + recent, 60, by_model=True)


def _merged(charges: list[Charge], length_s: float, by_model: bool) -> dict[tuple[float, str | None], Charge]:
    merged: dict[tuple[float, str | None], Charge] = {}
    for charge in charges:
        model = charge.model if by_model else None
        total = merged.setdefault((charge.at // length_s, model), Charge(charge.at, model))
        total.at = max(total.at, charge.at)
        total.usd += charge.usd
        total.unpriced += charge.unpriced
        total.stalled_usd += charge.stalled_usd
    return merged


def record_span(spans: list[Span], verdict: Verdict, at: Instant) -> None:
    """Extend a run's consecutive spans with its verdict at a time. The last span is always open."""
    kind = _kind_of(verdict)
    # Late evidence replaces what was concluded from its absence.
    while spans and spans[-1].start > at:
        spans.pop()
    if spans and spans[-1].kind == kind:
        spans[-1].end = inf
        return
    if spans:
        last = spans[-1]
        is_pause = kind == "working" and last.kind in ("other", "ended") and at - last.start < BRIEF_S
        if is_pause and len(spans) > 1 and spans[-2].kind == kind:
            spans.pop()
            spans[-1].end = inf
            return
        last.end = at
    spans.append(Span(kind, at))
    for length_s in _COARSER_S if len(spans) > MAX_SPANS else ():
        if len(spans) > MAX_SPANS * 7 // 8:
            spans[: -MAX_SPANS // 4] = _packed(spans[: -MAX_SPANS // 4], length_s)


def _kind_of(verdict: Verdict) -> SpanKind:
    if verdict.state == "working":
        return "working"
    if verdict.state == "stuck":
        return "stuck"
    return "asking" if verdict.needs_person else "ended" if verdict.state in ENDED else "other"


def _packed(spans: list[Span], length_s: float) -> list[Span]:
    """Replace the consecutive spans that start in each period with one of each kind, of the same total length."""
    periods: dict[float, dict[SpanKind, float]] = {}
    for span in spans:
        lengths = periods.setdefault(span.start // length_s, {})
        lengths[span.kind] = lengths.get(span.kind, 0.0) + span.end - span.start
    packed, at = [], spans[0].start
    for lengths in periods.values():
        for kind, seconds in lengths.items():
            packed.append(Span(kind, at, at := at + seconds))
    return packed
