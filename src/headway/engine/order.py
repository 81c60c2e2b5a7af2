"""Put one operation's events in causal order, whatever their clocks say and however they arrived.

Only two things order events: a source's own counter, and `depends_on`. Where neither decides, the rules
still need a "later", and take it from the collector's clock. That clock gives an upper bound only: an
event happened no later than it was observed, and no later than any of its effects was observed.

So events are taken in order of observation, and each is placed after whichever of its causes have no
place yet. A late heartbeat lands just before the claim that it preceded, and pushes nothing back.
The result depends on the set of events alone. Adding to it disturbs only the end of the order, from the
first place that the new events can reach.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from math import inf
from operator import attrgetter
from typing import Literal

from msgspec.structs import replace

from headway.engine.graphs import strongly_connected_components
from headway.model.events import Event

Fault = Literal["conflicting_evidence", "causal_cycle", "missing_predecessor", "sequence_gap"]
FAULTS_BY_RANK: tuple[Fault, ...] = ("conflicting_evidence", "causal_cycle", "missing_predecessor", "sequence_gap")

UNREAD = "a sound reading of "
"""A source that cannot read part of its input makes the run depend on an id of this form: `UNREAD what: detail`."""

Rank = tuple[float, str, float, str]


class Entry:
    """An event, with what the order knows about it."""

    __slots__ = ("causes", "conflicts", "event", "faults", "place", "rank", "rejected", "tainted")

    def __init__(self, event: Event, *, rejected: bool = False) -> None:
        self.event = event
        self.rank: Rank = (event.observed_at, event.source, event.event_at or -inf, event.id)
        self.rejected = rejected
        """It reused another event's identity. It stands in the order only to mark its run."""
        self.conflicts: tuple[Event, ...] = ()
        self.place: Rank | None = None
        """The rank of the first observed among itself and its effects."""
        self.causes: tuple[Entry, ...] = ()
        self.faults: tuple[Fault, ...] = ()
        self.tainted = False
        """A fault lies in it or in its causal past."""


class _Counter:
    """The events of one incarnation of one source, by sequence number."""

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
    return replace(one, observed_at=other.observed_at) == other


_by_rank = attrgetter("rank")


class CausalOrder:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.by_id: dict[str, Entry] = {}
        self._counters: dict[tuple[str, str | None], _Counter] = {}
        self._awaiting: dict[str, list[Entry]] = {}

    def add(self, events: Iterable[Event]) -> tuple[list[Entry], list[Entry]]:
        """Return the entries taken off the end of the order, and those put there in their stead."""
        fresh: list[Entry] = []
        disturbed: list[Entry] = []
        for event in events:
            if entry := self._admit(event, disturbed):
                fresh.append(entry)
        if not fresh:
            return [], []
        if len(fresh) > 1:
            fresh.sort(key=_by_rank)
        if not disturbed and self._append(fresh):
            return [], fresh
        reach = fresh[0].rank
        if disturbed:
            reach = min([reach, *(entry.place for entry in disturbed if entry.place)])
        undone = self._undo_from(reach)
        placed = self._place(sorted(undone + fresh, key=_by_rank) if undone else fresh)
        self.entries += placed
        return undone, placed

    def _append(self, fresh: list[Entry]) -> bool:
        """The usual case, without the general one's work: sound events that come last, each after its causes."""
        if self.entries and (place := self.entries[-1].place) and place >= fresh[0].rank:
            return False
        for entry in fresh:
            self._link(entry)
            in_order = not entry.faults
            for cause in entry.causes:
                in_order &= cause.place is not None and not cause.tainted
            if not in_order:
                for each in fresh:
                    each.place = None
                return False
            entry.place = entry.rank
        self.entries += fresh
        return True

    def _admit(self, event: Event, disturbed: list[Entry]) -> Entry | None:
        """Index a new event, and note the entries whose causes or faults it changes."""
        number = event.source_seq
        counter = None if number is None else self._counter_of(event)
        first = self.by_id.get(event.id)
        if first is None and counter and number is not None:
            first = counter.entries.get(number)
        if first:
            if any(same_event(known, event) for known in (first.event, *first.conflicts)):
                return None
            first.conflicts += (event,)
            disturbed.append(first)
            return Entry(event, rejected=True)
        entry = self.by_id[event.id] = Entry(event)
        if counter and number is not None:
            counter.add(number, entry)
            if successor := counter.neighbour(number, 1):
                disturbed.append(successor)
        if self._awaiting:
            disturbed += self._awaiting.pop(event.id, ())
        for cause in event.depends_on:
            if cause not in self.by_id:
                self._awaiting.setdefault(cause, []).append(entry)
        return entry

    def _counter_of(self, event: Event) -> _Counter:
        key = (event.source, event.boot_id)
        return self._counters.get(key) or self._counters.setdefault(key, _Counter())

    def _undo_from(self, reach: Rank) -> list[Entry]:
        undone = []
        while self.entries and (place := self.entries[-1].place) and place >= reach:
            undone.append(self.entries.pop())
            undone[-1].place = None
        return undone

    def _place(self, pending: list[Entry]) -> list[Entry]:
        for entry in pending:
            self._link(entry)
        placed: list[Entry] = []
        reordered = False
        for entry in pending:
            if entry.place:
                continue
            for cause in entry.causes:
                if not cause.place:
                    placed += _after_its_causes(entry)
                    reordered = True
                    break
            else:
                entry.place = entry.rank
                placed.append(entry)
        # A loop always shows as a cause without a place.
        if reordered:
            for knot in strongly_connected_components({entry: entry.causes for entry in placed}):
                for entry in knot:
                    entry.faults += ("causal_cycle",)
        for entry in placed:
            entry.tainted = bool(entry.faults)
            for cause in entry.causes:
                entry.tainted |= cause.tainted
        return placed

    def _link(self, entry: Entry) -> None:
        """Find an entry's direct causes, and the faults that it shows by itself."""
        entry.causes, entry.faults = (), ("conflicting_evidence",) if entry.conflicts or entry.rejected else ()
        if entry.rejected:
            return
        event = entry.event
        if (number := event.source_seq) is not None:
            counter = self._counter_of(event)
            if previous := counter.neighbour(number, -1):
                entry.causes = (previous,)
            if number > 1 and number - 1 not in counter.entries:
                entry.faults += ("sequence_gap",)
        for name in event.depends_on:
            cause = self.by_id.get(name)
            if cause is None:
                if "missing_predecessor" not in entry.faults:
                    entry.faults += ("missing_predecessor",)
            elif cause not in entry.causes:
                entry.causes += (cause,)


def _after_its_causes(effect: Entry) -> list[Entry]:
    """Depth first, without recursion: a chain of causes can be as long as the run."""
    placed = []
    effect.place = effect.rank
    path = [(effect, iter(sorted(effect.causes, key=_by_rank)))]
    while path:
        entry, causes = path[-1]
        if cause := next((cause for cause in causes if not cause.place), None):
            cause.place = effect.rank
            path.append((cause, iter(sorted(cause.causes, key=_by_rank))))
        else:
            placed.append(entry)
            path.pop()
    return placed
