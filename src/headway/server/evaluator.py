"""Turn stored evidence into stored verdicts, and tell the subscribers what changed.

The evaluator has no thread or clock of its own. A subscriber that raises loses no verdict and stops no other.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

import sqlalchemy as sa
from msgspec.structs import replace

from headway.engine.judge import Judge
from headway.engine.run import RunState
from headway.model.events import Event, Instant, RunKey
from headway.server.cached_judge import CachedJudge, Transitions
from headway.server.config_history import ConfigHistory
from headway.server.diagnostics import Diagnostics
from headway.server.downtime import Downtime
from headway.server.ingest import Ingestor
from headway.server.judge_cache import LONG, JudgeCache
from headway.storage import event_log, verdicts
from headway.storage.concurrency import locks
from headway.storage.concurrency.backlog import OwnBacklog
from headway.storage.concurrency.contention import Contention
from headway.storage.concurrency.revisions import Numbering
from headway.storage.concurrency.shares import EVERYTHING, Membership, Share
from headway.storage.database import Contended, Database, StoreUnavailable, retried
from headway.storage.event_log import Operations
from headway.storage.schema import UNJUDGED
from headway.storage.time_shift import ClockStep
from headway.storage.verdicts import Judged

RETRY_AFTER_S = 60.0
CACHE_TRIMMED_EVERY_S = 5.0
# A request waits for the writer to finish what it is doing, so each piece of work is kept short.
OPERATIONS_AT_ONCE = 200
RUNS_AT_ONCE = 200
EVENTS_AHEAD_AT_ONCE = 400

Group = TypeVar("Group", CachedJudge, Transitions)
PerGroup = Callable[[Group, Instant], Iterable[Event]]
InTransaction = Callable[[sa.Connection, Sequence[Transitions], Instant], None]


class Subscribers:
    """The subscribers of each stage of an evaluation, by a name that completes "... could not be updated".

    They run on the writer's thread, so they must be quick. A `RunState` is the judge's own, and changes later.
    Each stage's method adds to `failed` the operations for which a subscriber raised.
    """

    def __init__(self, diagnostics: Diagnostics) -> None:
        self.before_save: dict[str, PerGroup[CachedJudge]] = {}
        """Return events that the verdicts must take into account before anyone sees them."""
        self.in_transaction: dict[str, InTransaction] = {}
        """Update their own tables, which are committed together with the verdicts."""
        self.after_commit: dict[str, PerGroup[Transitions]] = {}
        """Start work, or return events to evaluate next."""
        self._diagnostics = diagnostics
        self._failing: dict[str, set[int]] = {}

    def call_each(
        self, stage: Mapping[str, PerGroup[Group]], groups: Sequence[Group], now: Instant, failed: set[int]
    ) -> list[Event]:
        """Call the subscribers of `before_save` or `after_commit` for each group, and return their events."""
        events: list[Event] = []
        for name, subscriber in stage.items():
            for each in groups:
                events += self._call(name, partial(subscriber, each, now), each.operations, failed)
        return events

    def call_in_transaction(
        self, connection: sa.Connection, transitions: Sequence[Transitions], now: Instant, failed: set[int]
    ) -> None:
        def in_savepoint(subscriber: InTransaction, some: Sequence[Transitions]) -> None:
            with connection.begin_nested():
                subscriber(connection, some, now)

        operations = [id for each in transitions for id in each.operations]
        for name, subscriber in self.in_transaction.items() if transitions else ():
            self._call(name, partial(in_savepoint, subscriber, transitions), operations, suspects := set[int]())
            # Trying each group alone keeps one bad operation from holding up the rest of its batch.
            for each in transitions if suspects else ():
                self._call(name, partial(in_savepoint, subscriber, [each]), each.operations, failed)

    def _call(
        self, name: str, call: Callable[[], Iterable[Event] | None], operations: Iterable[int], failed: set[int]
    ) -> list[Event]:
        try:
            events = list(call() or ())
        except (StoreUnavailable, sa.exc.OperationalError):
            raise
        except Exception:
            self._diagnostics.report_error(name, f"the {name} of some runs could not be updated; Headway will retry")
            self._failing.setdefault(name, set()).update(operations)
            failed.update(operations)
            return []
        if failing := self._failing.get(name):
            failing.difference_update(operations)
            if not failing:
                self._diagnostics.clear("internal", name)
        return events


class Evaluator:
    def __init__(
        self,
        database: Database,
        ingestor: Ingestor,
        cache: JudgeCache,
        downtime: Downtime,
        configs: ConfigHistory,
        diagnostics: Diagnostics,
    ) -> None:
        self.subscribers = Subscribers(diagnostics)
        self.is_leader = False
        """Only the leader is given the operations that other replicas have left to it."""
        self.half_read: set[str] = set()
        """The operations whose log is being read in batches. They are not due, whatever else arrives for them."""
        self.loading: set[str] = set()
        """The operations that are left to the loader. They are not due either, until it has built their judges."""
        self.has_unsaved_changes = False
        """Whether the latest evaluation left some changes for the next."""
        self.own_backlog = OwnBacklog(database)
        self._interrupted: set[str] = set()
        self._database, self._ingestor, self._cache = database, ingestor, cache
        self._downtime, self._configs, self._diagnostics = downtime, configs, diagnostics
        self._membership, self._numbering, self._contention = Membership(database), Numbering(database), Contention()
        self._trimmed_at = downtime.ticked_at
        downtime.clock_steps.after_commit.append(self._on_clock_step)

    def _on_clock_step(self, step: ClockStep, _: Instant) -> None:
        self._cache.forget_all()
        self._configs.shift(step.by_s)

    def tick(self, now: Instant) -> None:
        """Note that the server is awake, pick up an edited configuration, and free the memory of idle judges."""
        self._downtime.tick(now)
        self._configs.reload(now)
        if abs(now - self._trimmed_at) >= CACHE_TRIMMED_EVERY_S:
            self._trimmed_at = now
            if surplus := self._cache.surplus(now):
                with self._database.transaction() as connection:
                    self._cache.retire(connection, surplus)

    def is_behind(self, operation: str) -> bool:
        """Return whether the operation has stored evidence that cannot be judged just yet."""
        return operation in self.half_read or operation in self.loading

    def due(self, now: Instant, share: Share = EVERYTHING) -> Operations:
        """Return the operations that have new evidence, or whose deadline has passed."""
        if self._interrupted:
            self.invalidate(self._interrupted)
            self._interrupted.clear()
        with self._database.transaction() as connection:
            due = verdicts.due(connection, now, self.is_leader, share)
        return {id: name for id, name in due.items() if not self.is_behind(name)}

    def plan(self, now: Instant, *, is_busy: bool) -> list[Operations]:
        """Return what is due in this replica's share, in quick pieces. A busy server leaves out what can wait."""
        self._numbering.catch_up()
        due = self.due(now, self._membership.share(now))
        due |= {id: name for id, name in self.own_backlog.due(now).items() if not self.is_behind(name)}
        retries = self._contention.split_off(due, now)
        # A replica's judges have not seen the new events, so it cannot tell what can wait.
        if is_busy and not self._database.is_shared:
            due = {id: name for id, name in due.items() if not ((each := self._cache.get(name)) and each.can_wait(now))}
        if not due:
            return retries
        with self._database.transaction() as connection:
            backlog = self._cache.backlog(connection, due)
        pieces, events = [Operations()], 0
        for id, name in due.items():
            events += (own := backlog.get(id, 0))
            if pieces[-1] and (events > LONG or len(pieces[-1]) >= OPERATIONS_AT_ONCE):
                pieces.append({})
                events = own
            pieces[-1][id] = name
        return pieces + retries

    def judge_ahead(self, now: Instant) -> bool:
        """Advance some of the judges that have new events, in memory only. Return whether others are left."""
        self.tick(now)
        self._membership.keep_alive(now)
        behind, events = self._cache.behind, 0
        for cached in list(islice(behind, EVENTS_AHEAD_AT_ONCE)):
            behind.pop(cached, None)
            if cached.pending and self.half_read.isdisjoint(cached.operations.values()):
                events += len(cached.pending)
                self._advance(cached, now)
            if events >= EVENTS_AHEAD_AT_ONCE:
                break
        return bool(behind)

    def evaluate(self, operations: Operations, now: Instant, *, wait: bool = False) -> bool:
        """Judge operations, store their verdicts, and call the subscribers. Return whether all of that succeeded.

        Unless `wait` is set, it skips what another replica is evaluating and what is left to the loader, it gives
        up on a lock that is held for long, and it stores only some of many changes. Such operations stay due.
        """
        self.tick(now)
        if wait:
            return retried(self._evaluate)(operations, now, wait=True)
        self._membership.keep_alive(now)
        try:
            is_complete = self._evaluate(operations, now, wait=False)
        except Contended:
            self._contention.failed(operations, now)
            self.has_unsaved_changes = False
            return False
        self._contention.succeeded(operations)
        return is_complete

    def _evaluate(self, operations: Operations, now: Instant, *, wait: bool) -> bool:
        failed: set[int] = set()
        loaded, is_committed = list[CachedJudge](), False
        try:
            # The second pass takes in what the subscribers added during the first.
            for is_first_pass in (True, False):
                with self._database.transaction() as connection:
                    if not wait:
                        locks.limit_waits(connection, self._contention.wait_s(operations))
                        self.own_backlog.make_due(connection, operations)
                    for group in () if wait else self._cache.long_absent(connection, operations):
                        self.loading.update(group.values())
                        operations = {id: name for id, name in operations.items() if id not in group}
                    loaded = self._cache.load(connection, operations, None if wait else now)
                    judges = [each for each in loaded if self._advance(each, now)]
                    added = self.subscribers.call_each(self.subscribers.before_save, judges, now, failed)
                    if not (added and is_first_pass):
                        ids = (id for each in loaded for id in each.operations)
                        queued = [] if self.is_leader else verdicts.awaiting_leader(connection, ids)
                        transitions = self._save(connection, loaded, judges, now, None if wait else RUNS_AT_ONCE)
                        self.subscribers.call_in_transaction(connection, transitions, now, failed)
                        self._retry_later(connection, transitions, failed, now)
                        verdicts.set_due(connection, queued, verdicts.AWAITS_LEADER)
                        break
                self._ingestor.record(added)
            is_committed = True
            self._numbering.catch_up(has_saved=any(each.runs for each in transitions))
            self._ingestor.record(added)
            self._publish(transitions, now)
            self._cache.on_stored(judges)
        except BaseException as error:
            self._cache.forget(operations.values())
            # Verdicts that were committed are no longer due, but their subscribers may not have been called.
            self.own_backlog.add(name for each in loaded for name in each.operations.values())
            if is_committed or not isinstance(error, Contended):
                self._interrupted.update(operations.values())
            raise
        return not failed and len(transitions) == len(loaded)

    def _advance(self, cached: CachedJudge, now: Instant) -> bool:
        self._cache.behind.pop(cached, None)
        try:
            cached.advance(now)
        except Exception:
            self._report_failure(cached.name)
            return False
        return True

    def _save(
        self,
        connection: sa.Connection,
        loaded: list[CachedJudge],
        judges: list[CachedJudge],
        now: Instant,
        limit: int | None,
    ) -> list[Transitions]:
        transitions, rows = list[Transitions](), list[Judged]()
        for cached in judges:
            try:
                changes, judged = cached.take_changes(limit)
            except Exception:
                self._report_failure(cached.name)
                continue
            self._diagnostics.clear("internal", ("operation", cached.name))
            transitions.append(changes)
            rows += judged
        self.has_unsaved_changes = any(each.due_at == UNJUDGED for each in transitions)
        self.own_backlog.remove(name for each in loaded for name in each.operations.values())
        self.own_backlog.add(
            name for each in transitions if each.due_at == UNJUDGED for name in each.operations.values()
        )
        unjudged = {id for each in loaded for id in each.operations}.difference(row.operation_id for row in rows)
        verdicts.set_due(connection, unjudged, now + RETRY_AFTER_S)
        attention = frozenset(verdicts.save(connection, rows, now))
        return [replace(each, attention=attention) for each in transitions]

    def _report_failure(self, operation: str) -> None:
        """Report an operation that made the judge raise. The other operations' verdicts go on."""
        message = f"the operation {operation!r} could not be judged, so its verdicts are out of date"
        self._diagnostics.report_error(("operation", operation), message)
        self._cache.forget([operation])

    def _publish(self, transitions: list[Transitions], now: Instant) -> None:
        failed: set[int] = set()
        events = self.subscribers.call_each(self.subscribers.after_commit, transitions, now, failed)
        if failed:
            with self._database.transaction() as connection:
                self._retry_later(connection, transitions, failed, now)
        self._ingestor.record(events)

    def _retry_later(
        self, connection: sa.Connection, transitions: list[Transitions], failed: set[int], now: Instant
    ) -> None:
        """Have the failed operations evaluated from their start, so that subscribers get all their runs again."""
        for each in transitions if failed else ():
            if not failed.isdisjoint(each.operations):
                verdicts.set_due(connection, each.operations, min(each.due_at, now + RETRY_AFTER_S))
                self.own_backlog.add(each.operations.values(), now + RETRY_AFTER_S)
                self._cache.forget(each.operations.values())

    def evaluate_now(self, operations: Iterable[str], now: Instant) -> bool:
        """Call `evaluate` on these operations, due or not, so that what is stored of them is up to date."""
        with self._database.transaction() as connection:
            found = event_log.named(connection, operations)
        return not found or self.evaluate(found, now, wait=True)

    def invalidate(self, operations: Iterable[str]) -> None:
        """Have these operations evaluated from their start soon. Subscribers then get every run, changed or not."""
        with self._database.transaction() as connection:
            found = event_log.named(connection, operations)
            verdicts.set_unjudged(connection, found)
        self.own_backlog.add(found.values())
        self._cache.forget(found.values())

    @retried
    def read_judge(self, operation: str, now: Instant) -> Judge | None:
        """Return the operation's judge, with all stored evidence. This stores nothing and calls no subscriber."""
        with self._database.transaction() as connection:
            loaded = self._cache.load(connection, event_log.named(connection, [operation]), None)
        return next((each.judge for each in loaded if self._advance(each, now)), None)

    def read_run(self, key: RunKey, now: Instant) -> RunState | None:
        """Return the run that goes by this name, as `read_judge` has it."""
        judge = self.read_judge(key[0], now)
        return judge.runs.get(judge.aliases.true_name(*key)) if judge else None
