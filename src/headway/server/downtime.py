"""Record the periods when Headway was not watching, and when each source last sent evidence."""

import sqlalchemy as sa

from headway.model.events import Instant, MonitorBlind
from headway.storage import event_log, key_value
from headway.storage.database import Database
from headway.storage.event_log import Appended

BLIND_AFTER_S = 15.0
SAVED_EVERY_S = 5.0
SOURCES_KEPT = 200


class Downtime:
    """Finds gaps between the server's ticks. Replicas watch as one: a gap counts only if none of them ticked."""

    def __init__(self, database: Database, now: Instant) -> None:
        self.blind: list[MonitorBlind] = []
        """The blind periods, oldest first. Judges share this list, so it is changed in place."""
        self.sources: dict[str, Instant] = {}
        """By source, when its latest evidence was observed."""
        self.ticked_at = self._saved_at = now
        self._database = database
        with database.transaction() as connection:
            self._synchronize(connection, now, own_gap_s=None)
            if (first := key_value.read(connection, "first_started_at", Instant)) is None:
                key_value.write(connection, "first_started_at", first := now)
        self.first_started_at = first

    @property
    def watching_since(self) -> Instant:
        """The end of the latest blind period."""
        return self.blind[-1].observed_at if self.blind else 0.0

    def on_append(self, appended: Appended) -> None:
        self._merge_sources({event.source: event.observed_at for event in appended.events})

    def tick(self, now: Instant) -> None:
        """Note that the server is awake. A long gap between ticks means that the host slept, or Headway was behind."""
        if abs(now - self._saved_at) >= SAVED_EVERY_S:
            self.save(now)
        self.ticked_at = now

    def save(self, now: Instant) -> None:
        with self._database.transaction() as connection:
            self._synchronize(connection, now, own_gap_s=now - self.ticked_at)
        self.ticked_at = self._saved_at = now

    def _synchronize(self, connection: sa.Connection, now: Instant, own_gap_s: float | None) -> None:
        """Store this tick and load the other replicas'. `own_gap_s` is None at startup."""
        key_value.lock(connection)
        saved_at = key_value.read(connection, "present_at", Instant)
        gap_s = max(now - saved_at, 0) if saved_at is not None else 0
        gap_s = gap_s if own_gap_s is None else min(gap_s, own_gap_s)
        # Even a short restart counts, unless another replica may have been watching.
        was_down = own_gap_s is None and saved_at is not None and not self._database.is_shared
        if gap_s > BLIND_AFTER_S or was_down:
            event_log.add_blind_period(connection, now, gap_s)
        self._merge_sources(key_value.read(connection, "channels", dict[str, Instant]) or {})
        key_value.write(connection, "present_at", now)
        key_value.write(connection, "channels", self.sources)
        self.blind[:] = event_log.load_blind_periods(connection)

    def _merge_sources(self, seen: dict[str, Instant]) -> None:
        sources = self.sources
        for source, at in seen.items():
            sources[source] = max(sources.get(source, at), at)
        if len(sources) > SOURCES_KEPT:
            for source in sorted(sources, key=sources.__getitem__)[:-SOURCES_KEPT]:
                del sources[source]
