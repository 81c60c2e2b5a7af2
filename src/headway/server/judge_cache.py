"""Keep the judges of active operations in memory, so that an event costs the same however long its run is.

Any judge can be rebuilt from the log, so forgetting one is always safe. That is the answer to a new link between
operations, a late contract, a failed write and too much memory.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from headway.engine.judge import linked_operation
from headway.model.events import Event, Instant, MonitorBlind
from headway.model.verdicts import ENDED
from headway.server.cached_judge import CachedJudge
from headway.storage import event_log, replicas
from headway.storage.event_log import Appended, Operations

EVENTS_KEPT = 300_000
KEPT_IDLE_S = 1800.0
ENDED_EVENTS_KEPT = 10_000
"""In short judges whose runs have all ended. A flood leaves many, and Python gives back little of its peak memory."""
LONG = 2500
"""Events that the writer can judge without a sender noticing the wait."""


class JudgeCache:
    def __init__(self, blind: Sequence[MonitorBlind], *, is_shared: bool) -> None:
        self._blind, self._is_shared = blind, is_shared
        self._by_operation: dict[str, CachedJudge] = {}
        self.has_loader = False
        """Another thread builds the judges of long operations, and stores their snapshots."""
        self.restore: Callable[[sa.Connection, Operations], CachedJudge | None] = lambda *_: None
        """Returns a group's judge from its snapshot."""
        self.generation = 0
        """Changes when stored events may have changed, which outdates the judges that the loader has too."""
        self.forgotten_weight = 0
        """Of the judges that were forgotten since their memory was last freed."""
        self.behind: dict[CachedJudge, None] = {}
        """The judges that were handed events since they were last advanced, the longest waiting first."""
        self._retired: list[CachedJudge] = []
        self._ended = OrderedDict[CachedJudge, int]()
        """The short judges whose runs had all ended when they were last stored, with their weights, oldest first."""
        self._ended_weight = 0

    def get(self, operation: str) -> CachedJudge | None:
        return self._by_operation.get(operation)

    def on_append(self, appended: Appended) -> None:
        """Hand new events to their judges. Replicas read them from the database instead, since others add some too."""
        if self._is_shared:
            return
        for id, name in appended.opened.items():
            self._add({id: name}, [])
        for event in appended.events:
            cached = self._by_operation.get(event.operation)
            if (other := linked_operation(event)) and self._by_operation.get(other) is not cached:
                self.forget([event.operation, other])
            elif cached and cached.must_restart_for(event):
                self.forget([event.operation])
            elif cached:
                cached.pending.append(event)
                self.behind[cached] = None
                if len(cached.pending) > LONG:
                    self._leave_to_loader_if_behind(cached, len(cached.pending))

    def _leave_to_loader_if_behind(self, cached: CachedJudge, unjudged: int) -> None:
        # Such as a long log that is being read. The loader is better placed to judge so much at once.
        if self.has_loader and unjudged > max(LONG, cached.weight):
            self.forget([cached.name])

    def backlog(self, connection: sa.Connection, operations: Operations) -> dict[int, int]:
        """Return how many events it would take to bring each operation's judge up to date, as far as is known."""
        cached = {id: len(each.pending) for id, name in operations.items() if (each := self._by_operation.get(name))}
        if self._is_shared:
            seen = {id: self._by_operation[operations[id]].read_up_to.get(id, 0) for id in cached}
            for id, count in replicas.count_since(connection, seen).items():
                cached[id] += count
                if each := self._by_operation.get(operations[id]):
                    self._leave_to_loader_if_behind(each, cached[id])
        return cached | event_log.count_events(connection, operations.keys() - cached.keys())

    def long_absent(self, connection: sa.Connection, operations: Operations) -> list[Operations]:
        """Return the groups of these operations that are left to the loader."""
        absent = {id: name for id, name in operations.items() if name not in self._by_operation}
        if not (absent and self.has_loader):
            return []
        groups = event_log.linked_groups(connection, absent)
        counts = event_log.count_events(connection, (id for group in groups for id in group))
        return [group for group in groups if sum(counts.get(id, 0) for id in group) > LONG]

    def adopt(self, connection: sa.Connection, cached: CachedJudge) -> None:
        """Take a judge that the loader has built, unless something has happened meanwhile that outdates it."""
        names = cached.operations.values()
        if any(name in self._by_operation for name in names):
            return
        is_same = event_log.linked_groups(connection, event_log.named(connection, names)) == [cached.operations]
        if is_same and cached.catch_up(connection):
            self._by_operation |= dict.fromkeys(names, cached)

    def load(self, connection: sa.Connection, operations: Operations, due_by: Instant | None) -> list[CachedJudge]:
        """Return the judges of these operations, each holding every stored event.

        On a shared database this locks their rows. With `due_by`, it skips what another replica holds or has done.
        """
        # Such a caller cannot wait for the loader.
        for group in self.long_absent(connection, operations) if due_by is None else ():
            if self._by_operation.keys().isdisjoint(group.values()) and (cached := self.restore(connection, group)):
                self._by_operation |= dict.fromkeys(group.values(), cached)
        if self._is_shared:
            return self._load_shared(connection, replicas.claim(connection, operations, due_by), due_by is not None)
        if absent := {id: name for id, name in operations.items() if name not in self._by_operation}:
            groups = event_log.linked_groups(connection, absent)
            names = {id: name for group in groups for id, name in group.items()}
            logs: dict[str, list[Event]] = {name: [] for name in names.values()}
            for _, event in event_log.events_after(connection, names, 0):
                logs[event.operation].append(event)
            for group in groups:
                self._add(group, [event for name in group.values() for event in logs[name]])
        return list(dict.fromkeys(self._by_operation[name] for name in operations.values()))

    def _load_shared(self, connection: sa.Connection, groups: list[Operations], may_skip: bool) -> list[CachedJudge]:
        outdated = {
            name for group in groups for name in group.values() if (each := self.get(name)) and each.operations != group
        }
        if outdated:
            return self._restart_shared(connection, groups, outdated, may_skip)
        for group in groups:
            if next(iter(group.values())) not in self._by_operation:
                self._add(group, [])
        names = {id: name for group in groups for id, name in group.items()}
        read_up_to = {id: self._by_operation[name].read_up_to[id] for id, name in names.items()}
        for number, id, event in replicas.events_since(connection, names, read_up_to):
            if not self._by_operation[event.operation].add_stored(number, id, event):
                outdated.add(event.operation)
        if outdated:
            return self._restart_shared(connection, groups, outdated, may_skip)
        return [self._by_operation[next(iter(group.values()))] for group in groups]

    def _restart_shared(
        self, connection: sa.Connection, groups: list[Operations], outdated: set[str], may_skip: bool
    ) -> list[CachedJudge]:
        """Load again without these judges. A long one stays due, and the next evaluation leaves it to the loader."""
        self.forget(outdated)
        if may_skip:
            long = self.long_absent(connection, {id: name for group in groups for id, name in group.items()})
            groups = [group for group in groups if group not in long]
        return self._load_shared(connection, groups, may_skip)

    def _add(self, group: Operations, events: list[Event]) -> None:
        self._by_operation |= dict.fromkeys(group.values(), CachedJudge(group, events, self._blind))

    def forget(self, operations: Iterable[str]) -> None:
        for name in operations:
            if cached := self._by_operation.get(name):
                self.behind.pop(cached, None)
                self._ended_weight -= self._ended.pop(cached, 0)
                self.forgotten_weight += cached.weight
                for member in cached.operations.values():
                    del self._by_operation[member]

    def forget_all(self) -> None:
        self.generation += 1
        self.forgotten_weight += self.weight
        self._by_operation.clear()
        self.behind.clear()
        self._retired.clear()
        self._ended.clear()
        self._ended_weight = 0

    def on_stored(self, judges: Iterable[CachedJudge]) -> None:
        """Note that these judges' changes were stored, and forget the ended judges beyond their limit."""
        for cached in judges:
            self._ended_weight -= self._ended.pop(cached, 0)
            if cached.weight <= LONG and self.get(cached.name) is cached and _has_ended(cached):
                self._ended[cached] = cached.weight
                self._ended_weight += cached.weight
        while self._ended_weight > ENDED_EVENTS_KEPT:
            oldest, weight = self._ended.popitem(last=False)
            self._ended_weight -= weight
            if _has_ended(oldest):
                self.forget([oldest.name])

    @property
    def weight(self) -> int:
        return sum(cached.weight for cached in set(self._by_operation.values()))

    def surplus(self, now: Instant) -> list[CachedJudge]:
        """Return the idle judges, and the least recently used ones beyond the memory limit."""
        weight, found = 0, []
        for cached in sorted(set(self._by_operation.values()), key=lambda cached: -cached.used_at):
            # The judge that crosses the limit stays, or a run that exceeds it alone would be reloaded at every event.
            if weight > EVENTS_KEPT or (now - cached.used_at > KEPT_IDLE_S and not cached.pending):
                found.append(cached)
            weight += cached.weight + len(cached.pending)
        return found

    def retire(self, connection: sa.Connection, judges: Iterable[CachedJudge]) -> None:
        """Forget judges, and keep the long ones for the loader to store."""
        for cached in judges:
            self.forget(cached.operations.values())
            if self.has_loader and cached.weight > LONG:
                if not self._is_shared:
                    cached.read_up_to = {id: event_log.last_row(connection, id) for id in cached.operations}
                self._retired.append(cached)

    def retire_all(self, connection: sa.Connection) -> None:
        self.retire(connection, set(self._by_operation.values()))

    @property
    def has_retired(self) -> bool:
        return bool(self._retired)

    def take_retired(self) -> list[CachedJudge]:
        retired, self._retired = self._retired, []
        return retired


def _has_ended(cached: CachedJudge) -> bool:
    runs = cached.judge.runs.values()
    return not (cached.pending or cached.changed) and all(run.verdict.state in ENDED for run in runs)
