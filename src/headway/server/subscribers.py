"""Tell features what an evaluation changed. A subscriber that raises loses no verdict and stops no other."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import sqlalchemy as sa

from headway.model.events import Event, Instant
from headway.server.diagnostics import Diagnostics
from headway.server.judge_cache import CachedJudge, Transitions
from headway.storage.database import StoreUnavailable

BeforeSave = Callable[[CachedJudge, Instant], Iterable[Event]]
InTransaction = Callable[[sa.Connection, Sequence[Transitions], Instant], None]
AfterCommit = Callable[[Transitions, Instant], Iterable[Event]]


class Subscribers:
    """The subscribers of each stage of an evaluation, by a name that completes "... could not be updated".

    They run on the writer's thread, so they must be quick. A `RunState` is the judge's own, and changes later.
    Each stage's method adds to `failed` the operations for which a subscriber raised.
    """

    def __init__(self, diagnostics: Diagnostics) -> None:
        self.before_save: dict[str, BeforeSave] = {}
        """Return events that the verdicts must take into account before anyone sees them."""
        self.in_transaction: dict[str, InTransaction] = {}
        """Update their own tables, which are committed together with the verdicts."""
        self.after_commit: dict[str, AfterCommit] = {}
        """Start work, or return events to evaluate next."""
        self._diagnostics = diagnostics
        self._failing: dict[str, set[int]] = {}

    def call_before_save(self, judges: Sequence[CachedJudge], now: Instant, failed: set[int]) -> list[Event]:
        events: list[Event] = []
        for name, subscriber in self.before_save.items():
            for each in judges:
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

    def call_after_commit(self, transitions: Sequence[Transitions], now: Instant, failed: set[int]) -> list[Event]:
        events: list[Event] = []
        for name, subscriber in self.after_commit.items():
            for each in transitions:
                events += self._call(name, partial(subscriber, each, now), each.operations, failed)
        return events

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
