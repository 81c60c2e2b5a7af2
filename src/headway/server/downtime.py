"""Record the periods when Headway was not watching or was catching up, and when each source last sent evidence."""

from math import inf

import sqlalchemy as sa

from headway.model.events import Instant, MonitorBlind
from headway.server.clock_steps import ClockSteps
from headway.storage import event_log, key_value
from headway.storage.concurrency import locks
from headway.storage.database import Database
from headway.storage.event_log import Appended
from headway.storage.time_shift import ClockStep

BLIND_AFTER_S = 15.0
SAVED_EVERY_S = 5.0
SOURCES_KEPT = 200
LATE_AFTER_S = 30.0
BACKLOG_PAUSES_AT_MOST_S = 3.0
CATCHES_UP_AT_MOST_S = 300.0

_LOCK = ("downtime",)


class Downtime:
    """Finds gaps between the server's ticks. Replicas watch as one: a gap counts only if none of them ticked."""

    def __init__(self, database: Database, now: Instant) -> None:
        self.blind: list[MonitorBlind] = []
        """The blind periods, oldest first. Judges share this list, so it is changed in place."""
        self.sources: dict[str, Instant] = {}
        """By source, when its latest evidence was observed."""
        self.first_started_at = now
        self.clock_steps = ClockSteps(database)
        self.clock_steps.in_transaction.append(_shift_notes)
        self._database = database
        self._has_backlog = False
        self._backlog_since = self._backlog_until = -inf
        with database.transaction() as connection:
            saved_at = key_value.read(connection, "present_at", Instant)
            # Start on the old clock, so that the first tick finds the step. By then every feature has subscribed.
            if saved_at is not None and (step := self.clock_steps.find(saved_at, now)):
                now -= step.by_s
            self._synchronize(connection, now, own_gap_s=None)
        self.ticked_at = self._saved_at = now

    @property
    def watching_since(self) -> Instant:
        """The end of the latest blind period."""
        return self.blind[-1].observed_at if self.blind else 0.0

    def is_late(self, observed_at: Instant) -> bool:
        """Return whether evidence that arrives now is part of a backlog."""
        return observed_at < max(self.ticked_at - LATE_AFTER_S, self.watching_since)

    def is_catching_up(self, now: Instant) -> bool:
        """Return whether, as of the last tick, more of a backlog may be on its way from a spool, log or collector."""
        # A source that is always late must not hold things up for ever.
        return now < min(self._backlog_until, self._backlog_since + CATCHES_UP_AT_MOST_S)

    def on_append(self, appended: Appended) -> None:
        self.clock_steps.on_append(appended)
        self._merge_sources({event.source: event.observed_at for event in appended.events})
        self._has_backlog |= self.is_late(min(event.observed_at for event in appended.events))

    def tick(self, now: Instant) -> None:
        """Note that the server is awake. A long gap between ticks means that the host slept, or Headway was behind."""
        self._follow_clock(now)
        if abs(now - self._saved_at) >= SAVED_EVERY_S:
            self.save(now)
        if self._has_backlog:
            if self.ticked_at > self._backlog_until or self._backlog_since < self.watching_since:
                self._backlog_since = now
            self._has_backlog, self._backlog_until = False, now + BACKLOG_PAUSES_AT_MOST_S
        self.ticked_at = now

    def save(self, now: Instant) -> None:
        self._follow_clock(now)
        with self._database.transaction() as connection:
            self._synchronize(connection, now, own_gap_s=now - self.ticked_at)
        self.ticked_at = self._saved_at = now

    def _follow_clock(self, now: Instant) -> None:
        if step := self.clock_steps.tick(self.ticked_at, now):
            self.ticked_at, self._backlog_since, self._backlog_until = self.ticked_at + step.by_s, -inf, -inf
            self.sources.clear()
            self.save(now)
            for listener in self.clock_steps.after_commit:
                listener(step, now)

    def _synchronize(self, connection: sa.Connection, now: Instant, own_gap_s: float | None) -> None:
        """Store this tick and load the other replicas'. `own_gap_s` is None at startup."""
        if own_gap_s is None or own_gap_s > BLIND_AFTER_S:
            # Another replica may be storing the very period that this one must know of before it judges.
            locks.lock(connection, _LOCK)
        elif not locks.try_lock(connection, _LOCK):
            self.blind[:] = event_log.load_blind_periods(connection)
            return
        saved_at = key_value.read(connection, "present_at", Instant)
        gap_s = max(now - saved_at, 0) if saved_at is not None else 0
        gap_s = gap_s if own_gap_s is None else min(gap_s, own_gap_s)
        # Even a short restart counts, unless another replica may have been watching.
        was_down = own_gap_s is None and saved_at is not None and not self._database.is_shared
        if gap_s > BLIND_AFTER_S or was_down:
            event_log.add_blind_period(connection, now, gap_s)
            self._has_backlog = True
        self._merge_sources(key_value.read(connection, "channels", dict[str, Instant]) or {})
        key_value.write(connection, "present_at", now)
        key_value.write(connection, "channels", self.sources)
        self.blind[:] = event_log.load_blind_periods(connection)
        if (first := key_value.read(connection, "first_started_at", Instant)) is None:
            key_value.write(connection, "first_started_at", first := now)
        self.first_started_at = first

    def _merge_sources(self, seen: dict[str, Instant]) -> None:
        sources = self.sources
        for source, at in seen.items():
            sources[source] = max(sources.get(source, at), at)
        if len(sources) > SOURCES_KEPT:
            for source in sorted(sources, key=sources.__getitem__)[:-SOURCES_KEPT]:
                del sources[source]


def _shift_notes(connection: sa.Connection, step: ClockStep) -> None:
    for name in ("present_at", "first_started_at"):
        if (at := key_value.read(connection, name, Instant)) is not None:
            key_value.write(connection, name, at + step.by_s)
    sources = key_value.read(connection, "channels", dict[str, Instant]) or {}
    key_value.write(connection, "channels", {source: at + step.by_s for source, at in sources.items()})
