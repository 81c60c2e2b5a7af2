"""Follow a clock that is set back, by moving Headway's recent times back with it.

Otherwise every deadline would be late by the size of the step, and new evidence would sort before old. The server's
time stays the host's, which logs, files, commits and cron all go by. A step forward looks like sleep, and is downtime,
unless it undoes the last step back.
"""

from collections.abc import Callable
from math import inf

import sqlalchemy as sa

from headway.model.events import Instant
from headway.storage import key_value, time_shift
from headway.storage.concurrency import locks
from headway.storage.database import Database, retried
from headway.storage.event_log import Appended
from headway.storage.time_shift import RECENT_S, ClockStep

IGNORED_S = 5.0
SAME_WITHIN_S = 2.0
WRONG_DATE_S = 14 * 24 * 3600.0
"""A shorter jump ahead may well be downtime, such as a weekend's."""
REPLICAS_FOLLOW_WITHIN_S = 60.0

_KEY = "clock_step"


class ClockSteps:
    def __init__(self, database: Database) -> None:
        self.in_transaction: list[Callable[[sa.Connection, ClockStep], None]] = []
        """Move the times in their own tables."""
        self.after_commit: list[Callable[[ClockStep, Instant], None]] = []
        """Move or forget the times that they hold in memory."""
        self._database = database
        self._first_row_since_tick: int | None = None
        with database.transaction() as connection:
            self._latest = key_value.read(connection, _KEY, ClockStep)

    def on_append(self, appended: Appended) -> None:
        self._first_row_since_tick = self._first_row_since_tick or appended.after_row + 1

    def find(self, before: Instant, now: Instant) -> ClockStep | None:
        """Return the step between two readings of the clock, if stored times must follow it."""
        if before - now > IGNORED_S:
            return ClockStep(before, now - before)
        last = self._latest
        if not (last and last.by_s < 0 and before - (last.at + last.by_s) < RECENT_S):
            return None
        # Undo the last step if the clock does. Two time services that disagree would otherwise push times ever back.
        overshoot_s = now - before + last.by_s
        # A host that started with a date far in the past overshoots by as long as it was off.
        is_undone = -SAME_WITHIN_S < overshoot_s < (inf if -last.by_s > WRONG_DATE_S else SAME_WITHIN_S)
        return ClockStep(before, -last.by_s) if is_undone else None

    def tick(self, before: Instant, now: Instant) -> ClockStep | None:
        """Follow and return the step since the last tick, if there was one."""
        if step := self.find(before, now):
            self._commit(step)
            self._latest = step
        self._first_row_since_tick = None
        return step

    @retried
    def _commit(self, step: ClockStep) -> None:
        with self._database.transaction() as connection:
            self._shift(connection, step)

    def _shift(self, connection: sa.Connection, step: ClockStep) -> None:
        locks.lock_all(connection)
        other = key_value.read(connection, _KEY, ClockStep) if self._database.is_shared else None
        if other and other != self._latest and abs(other.at - step.at) < REPLICAS_FOLLOW_WITHIN_S:
            # Another replica noticed first. What is left is the evidence that this one has stored since.
            time_shift.shift_events(connection, step, before_row=0)
            return
        key_value.write(connection, _KEY, step)
        moved = time_shift.shift_events(connection, step, self._first_row_since_tick)
        time_shift.shift_runs(connection, step, moved)
        time_shift.shift_blind_periods(connection, step)
        for shift in self.in_transaction:
            shift(connection, step)
