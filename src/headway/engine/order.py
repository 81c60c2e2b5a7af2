"""Put one operation's events in causal order, whatever their clocks say and however they arrived.

Only two things order events: a source's own sequence numbers, and `depends_on`. Where neither decides, the rules
still need a "later", and take it from the collector's clock. That clock gives only an upper bound: an event happened
no later than it was observed, and no later than any of its effects was observed.

So events are taken in the order of observation, and each is placed after those of its causes that are not placed yet.
A late heartbeat lands just before the claim that it preceded, and moves nothing else. Arrival decides only among
events of one source that no number or time tells apart, such as those of a batch, and an id's spelling decides nothing.
Adding events changes only the end of the order, from the first position that they affect.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import islice
from math import inf
from operator import attrgetter
from typing import Any, Literal

from msgspec.structs import replace

from headway.engine.graphs import strongly_connected_components
from headway.model.events import Event, Usage

Fault = Literal["conflicting_evidence", "causal_cycle", "missing_predecessor", "sequence_gap"]
"""What can be wrong with an event's place in the order, the most serious first."""

UNREAD = "a sound reading of "
"""A source that cannot read part of its input makes the run depend on the id `{UNREAD}{what}: {detail}`."""

Rank = tuple[float, str, float, float, int]
"""An event's sort key by observation: its `observed_at`, source, `event_at`, `source_seq` and number of arrival."""

MAX_CAUSES_SEARCHED = 1000

_by_rank = attrgetter("rank")


class Entry:
    """An event with its position, direct causes and faults."""

    __slots__ = ("causes", "conflicts", "event", "faults", "position", "rank", "rejected", "tainted")

    def __init__(self, event: Event, arrival: int = 0, *, rejected: bool = False) -> None:
        self.event = event
        number = inf if event.source_seq is None else event.source_seq
        self.rank: Rank = (event.observed_at, event.source, event.event_at or -inf, number, arrival)
        self.rejected = rejected  # It reused another event's id or number, and is kept only to mark its run.
        self.conflicts: tuple[Event, ...] = ()  # The events that reused this one's id or number.
        self.position: Rank | None = None  # The lowest rank among itself and its effects. None until it is placed.
        self.causes: tuple[Entry, ...] = ()
        self.faults: tuple[Fault, ...] = ()
        self.tainted = False  # It has a fault, or one of its direct or indirect causes has.

    def __getstate__(self) -> tuple[Any, ...]:
        # A tuple loads in a third of the time that the default takes, which names every slot.
        return (
            self.causes,
            self.conflicts,
            self.event,
            self.faults,
            self.position,
            self.rank,
            self.rejected,
            self.tainted,
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.causes, self.conflicts, self.event, self.faults, self.position, self.rank, self.rejected, self.tainted = (
            state
        )


class _Sequence:
    """The entries of one boot of one source, by sequence number."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self._numbers: list[int] = []

    def add(self, number: int, entry: Entry) -> None:
        self.entries[number] = entry
        insort(self._numbers, number)

    def neighbour(self, number: int, step: Literal[-1, 1]) -> Entry | None:
        index = bisect_left(self._numbers, number) + step
        return self.entries[self._numbers[index]] if 0 <= index < len(self._numbers) else None


def same_event(one: Event, other: Event) -> bool:
    """Return whether two events differ at most in when they were observed, and whether a price was known then."""
    if isinstance(one, Usage) and isinstance(other, Usage) and None in (one.cost_usd, other.cost_usd):
        one = replace(one, cost_usd=other.cost_usd)
    return replace(one, observed_at=other.observed_at) == other


def is_later(entry: Entry, other: Event, max_delay_s: float) -> bool:
    """Return whether the evidence shows that an entry happened after an event that is placed before it.

    Its place alone does not: it may have been overtaken on its way, though by no more than `max_delay_s`.
    """
    event = entry.event
    if _follows_from(entry, other):
        return True
    if event.source != other.source:
        return event.observed_at > other.observed_at + max_delay_s
    if event.boot_id == other.boot_id and event.source_seq is not None and other.source_seq is not None:
        return event.source_seq > other.source_seq
    if event.event_at is not None and other.event_at is not None:
        return event.event_at > other.event_at
    return event.observed_at > other.observed_at


def _follows_from(entry: Entry, cause: Event) -> bool:
    found, seen = [entry], {entry}
    for each in islice(found, MAX_CAUSES_SEARCHED):
        if each.event is cause:
            return True
        found += [earlier for earlier in each.causes if earlier not in seen]
        seen.update(each.causes)
    return False


class CausalOrder:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.by_id: dict[str, Entry] = {}
        self._sequences: dict[tuple[str, str | None], _Sequence] = {}
        self._dependents: dict[str, list[Entry]] = {}  # By the id of a cause that has not arrived.
        self._arrivals = 0

    def add(self, events: Iterable[Event]) -> tuple[list[Entry], list[Entry]]:
        """Insert events. Return the entries removed from the end of the order, and those that replaced them."""
        new: list[Entry] = []
        affected: list[Entry] = []
        for event in events:
            if entry := self._index(event, affected):
                new.append(entry)
        if not new:
            return [], []
        new.sort(key=_by_rank)
        if not affected and self._try_append(new):
            return [], new
        removed = self._remove_from(min([new[0].rank, *(entry.position for entry in affected if entry.position)]))
        placed = self._place(sorted(removed + new, key=_by_rank) if removed else new)
        self.entries += placed
        return removed, placed

    def _try_append(self, new: list[Entry]) -> bool:
        """Append the entries if they come last, have no faults and follow their causes. This is the fast path."""
        if self.entries and (position := self.entries[-1].position) and position >= new[0].rank:
            return False
        for entry in new:
            self._link(entry)
            in_order = not entry.faults
            for cause in entry.causes:
                in_order &= cause.position is not None and not cause.tainted
            if not in_order:
                for each in new:
                    each.position = None
                return False
            entry.position = entry.rank
        self.entries += new
        return True

    def _index(self, event: Event, affected: list[Entry]) -> Entry | None:
        """Index an event, unless it is a duplicate. Add to `affected` the entries whose causes or faults it changes."""
        number = event.source_seq
        self._arrivals += 1
        sequence = None if number is None else self._sequence_of(event)
        first = self.by_id.get(event.id)
        if first is None and sequence and number is not None:
            first = sequence.entries.get(number)
        if first:
            if any(same_event(known, event) for known in (first.event, *first.conflicts)):
                return None
            first.conflicts += (event,)
            affected.append(first)
            return Entry(event, self._arrivals, rejected=True)
        entry = self.by_id[event.id] = Entry(event, self._arrivals)
        if sequence and number is not None:
            sequence.add(number, entry)
            if successor := sequence.neighbour(number, 1):
                affected.append(successor)
        if self._dependents:
            affected += self._dependents.pop(event.id, ())
        for cause in event.depends_on:
            if cause not in self.by_id:
                self._dependents.setdefault(cause, []).append(entry)
        return entry

    def _sequence_of(self, event: Event) -> _Sequence:
        key = (event.source, event.boot_id)
        return self._sequences.get(key) or self._sequences.setdefault(key, _Sequence())

    def _remove_from(self, start: Rank) -> list[Entry]:
        removed = []
        while self.entries and (position := self.entries[-1].position) and position >= start:
            removed.append(self.entries.pop())
            removed[-1].position = None
        return removed

    def _place(self, pending: list[Entry]) -> list[Entry]:
        """Set the position, faults and taint of entries that are sorted by rank, and return them in causal order."""
        for entry in pending:
            self._link(entry)
        placed: list[Entry] = []
        for entry in pending:
            if entry.position:
                continue
            for cause in entry.causes:
                if not cause.position:
                    placed += _place_with_causes(entry)
                    break
            else:
                entry.position = entry.rank
                placed.append(entry)
        for entry in placed:
            entry.tainted = bool(entry.faults)
            for cause in entry.causes:
                entry.tainted |= cause.tainted
        return placed

    def _link(self, entry: Entry) -> None:
        """Set an entry's direct causes, and every fault but `causal_cycle`."""
        entry.causes, entry.faults = (), ("conflicting_evidence",) if entry.conflicts or entry.rejected else ()
        if entry.rejected:
            return
        event = entry.event
        if (number := event.source_seq) is not None:
            sequence = self._sequence_of(event)
            if previous := sequence.neighbour(number, -1):
                entry.causes = (previous,)
            if number > 1 and number - 1 not in sequence.entries:
                entry.faults += ("sequence_gap",)
        for name in event.depends_on:
            cause = self.by_id.get(name)
            if cause is None:
                if "missing_predecessor" not in entry.faults:
                    entry.faults += ("missing_predecessor",)
            elif cause not in entry.causes:
                entry.causes += (cause,)


def _place_with_causes(effect: Entry) -> list[Entry]:
    """Give an entry and its unplaced causes one position, mark the cycles among them, and return them causes first.

    The search is depth first, without recursion: a chain of causes can be as long as the run.
    """
    placed = []
    effect.position = effect.rank
    path = [(effect, iter(sorted(effect.causes, key=_by_rank)))]
    while path:
        entry, causes = path[-1]
        if cause := next((cause for cause in causes if not cause.position), None):
            cause.position = effect.rank
            path.append((cause, iter(sorted(cause.causes, key=_by_rank))))
        else:
            placed.append(entry)
            path.pop()
    # A search that enters a cycle reaches all of it, so no cycle spans two searches.
    for cycle in strongly_connected_components({entry: entry.causes for entry in placed}):
        for entry in cycle:
            entry.faults += ("causal_cycle",)
    return placed
