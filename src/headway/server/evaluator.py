"""All that writes to the store, one step at a time. It has no thread and no clock: the service brings both."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from headway.config import Config
from headway.engine.run import RunState
from headway.incidents import repository
from headway.incidents.grouping import Incidents
from headway.model.events import Event, Instant
from headway.outcomes.matching import task_for
from headway.recovery import repository as recoveries
from headway.recovery.reconciler import Reconciler
from headway.server.downtime import Downtime
from headway.server.judge_cache import CachedJudge, JudgeCache, Transitions
from headway.storage import event_log, retention, verdicts
from headway.storage.database import Database
from headway.storage.event_log import Append, Operations
from headway.storage.schema import UNJUDGED

RETRY_AFTER_S = 60.0
TRIMMED_EVERY_S = 5.0
SHARED_LOOK_EVERY_S = 0.25
PROBLEMS_KEPT = 50

Listener = Callable[[list[RunState], Instant], Iterable[Event]]
"""Told the runs that have just been judged, and the time. It returns evidence to add, and must be quick."""
Reviewer = Callable[[sa.Connection, Sequence[Transitions], set[tuple[str, str]], Instant], None]
"""Keeps its own tables in step with verdicts, in their transaction. The set is which changed runs need attention."""

_log = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, database: Database, now: Instant, config: Callable[[], Config] = Config) -> None:
        self.database = database
        self.listeners: list[Listener] = []
        self.problems: deque[str] = deque(maxlen=PROBLEMS_KEPT)
        self.next_due: Instant = UNJUDGED
        self.leads = not database.is_shared
        self.presence = Downtime(database, now)
        self.blind, self.channels = self.presence.blind, self.presence.channels
        self.incidents = Incidents(config, self.presence.first_started_at)
        self.recoveries = Reconciler(config, self.presence.first_started_at, self.blind)
        self.reviewers: list[Reviewer] = [self.incidents.review, self.recoveries.review]
        self.cases = JudgeCache(self.blind)
        self._config = config
        self._trimmed_at = now
        if not database.is_shared:
            with database.transaction() as connection:
                verdicts.doubt_terminals(connection)

    def store(self, batches: Sequence[Append]) -> list[Event]:
        """Return the new events, once they are committed."""
        with self.database.transaction() as connection:
            fresh, opened = event_log.append(connection, batches)
        if fresh:
            self.next_due = UNJUDGED
            self.presence.hear(fresh)
            if not self.database.is_shared:
                self.cases.note(fresh, opened)
        return fresh

    def be_present(self, now: Instant) -> None:
        self.presence.attend(now)
        if abs(now - self._trimmed_at) >= TRIMMED_EVERY_S:
            self._trimmed_at = now
            self.cases.trim(now)

    def due(self, now: Instant) -> Operations:
        self.be_present(now)
        if self.database.is_shared:
            # Only the database knows what the other replicas have taken in.
            self.next_due = now + SHARED_LOOK_EVERY_S
        elif now < self.next_due:
            return {}
        with self.database.transaction() as connection:
            if not self.database.is_shared:
                self.next_due = verdicts.next_due(connection)
            return verdicts.due(connection, now, self.leads)

    def judge(self, operations: Operations, now: Instant, *, only_if_due: bool = True) -> list[Transitions]:
        self.be_present(now)
        outcomes: list[Transitions] = []
        try:
            with self.database.transaction() as connection:
                if self.database.is_shared:
                    cases = self.cases.claim(connection, operations, now if only_if_due else None)
                else:
                    cases = self.cases.open(connection, operations)
                for case in cases:
                    if outcome := self._advance(case, now):
                        outcomes.append(outcome)
                    else:
                        verdicts.set_due(connection, case.operations, now + RETRY_AFTER_S)
                attention = verdicts.save(connection, [each for outcome in outcomes for each in outcome.judged])
                for review in self.reviewers if outcomes else ():
                    review(connection, outcomes, attention, now)
                if not self.leads:
                    verdicts.set_due(connection, self._under_contract(outcomes), verdicts.LEFT_TO_THE_LEAD)
        except BaseException:
            self.cases.forget(operations.values())
            raise
        changed = [run for outcome in outcomes for run in outcome.runs]
        if added := [event for listener in self.listeners for event in self._tell(listener, changed, now)]:
            self.store([Append(added, derived=True)])
        return outcomes

    def _under_contract(self, outcomes: list[Transitions]) -> list[int]:
        tasks = self._config().tasks
        return [
            judged.operation_id
            for outcome in (outcomes if tasks else ())
            if any(task_for(tasks, record, None) for record in outcome.runs.values())
            for judged in outcome.judged
        ]

    def _advance(self, case: CachedJudge, now: Instant) -> Transitions | None:
        try:
            return case.advance(now)
        except Exception:
            # One operation that trips the judge must not stop the verdicts of all the others.
            name = next(iter(case.operations.values()))
            self.complain(f"the operation {name!r} could not be judged, so its verdicts are out of date")
            self.cases.forget([name])
            return None

    def _tell(self, listener: Listener, runs: list[RunState], now: Instant) -> list[Event]:
        try:
            return list(listener(runs, now))
        except Exception:
            self.complain("a job failed on hearing of new verdicts")
            return []

    def complain(self, problem: str) -> None:
        """For a fault of Headway's own, from where it was caught."""
        if problem not in self.problems:
            _log.exception(problem)
            self.problems.append(problem)

    def judge_again(self, names: Iterable[str]) -> None:
        """Have listeners hear of every run of these operations, changed or not."""
        with self.database.transaction() as connection:
            found = event_log.named(connection, names)
            verdicts.set_due(connection, found, UNJUDGED)
        self.cases.forget(found.values())
        self.next_due = UNJUDGED

    def current(self, operation: str, run: str, now: Instant) -> RunState | None:
        """A run with all that is stored of it judged."""
        with self.database.transaction() as connection:
            found = event_log.named(connection, [operation])
        if not found:
            return None
        outcomes = self.judge(found, now, only_if_due=False)
        self.next_due = UNJUDGED
        return next((each.judge.runs.get(each.judge.aliases.true_name(operation, run)) for each in outcomes), None)

    def drop_expired(self, before: Instant, about: int = 500) -> int:
        with self.database.transaction() as connection:
            dropped = retention.drop_expired(connection, before, about)
            repository.drop_closed(connection, before)
            recoveries.drop_orphans(connection, before)
        self.cases.forget(dropped)
        return len(dropped)
