"""Know when Headway was not watching, and when it last heard from each source."""

from collections.abc import Iterable

import sqlalchemy as sa

from headway.model.events import Event, Instant, MonitorBlind
from headway.storage import event_log, key_value
from headway.storage.database import Database

BLIND_AFTER_S = 15.0
NOTED_EVERY_S = 5.0
CHANNELS_KEPT = 200


class Downtime:
    """Replicas watch as one: they were blind only while none of them was present."""

    def __init__(self, database: Database, now: Instant) -> None:
        self.blind: list[MonitorBlind] = []
        self.channels: dict[str, Instant] = {}
        """By source, when its latest evidence was observed."""
        self.present_at = self._noted_at = now
        self._database = database
        with database.transaction() as connection:
            self._exchange(connection, now, own_gap=None)
            if (first := key_value.read(connection, "first_started_at", Instant)) is None:
                key_value.write(connection, "first_started_at", first := now)
        self.first_started_at = first

    def hear(self, events: Iterable[Event]) -> None:
        self._merge({event.source: event.observed_at for event in events})

    def _merge(self, heard: dict[str, Instant]) -> None:
        channels = self.channels
        for source, at in heard.items():
            channels[source] = max(channels.get(source, at), at)
        if len(channels) > CHANNELS_KEPT:
            for source in sorted(channels, key=channels.__getitem__)[:-CHANNELS_KEPT]:
                del channels[source]

    def attend(self, now: Instant) -> None:
        """Called every second or so. A longer gap means that the host slept, or that Headway was behind."""
        if abs(now - self._noted_at) >= NOTED_EVERY_S:
            self.note(now)
        self.present_at = now

    def note(self, now: Instant) -> None:
        with self._database.transaction() as connection:
            self._exchange(connection, now, own_gap=now - self.present_at)
        self.present_at = self._noted_at = now

    def _exchange(self, connection: sa.Connection, now: Instant, own_gap: float | None) -> None:
        """`own_gap` is None at the start, when even a short absence counts, unless others may have been there."""
        key_value.lock(connection)
        noted_at = key_value.read(connection, "present_at", Instant)
        gap = max(now - noted_at, 0) if noted_at is not None else 0
        gap = gap if own_gap is None else min(gap, own_gap)
        was_alone = own_gap is None and noted_at is not None and not self._database.is_shared
        if gap > BLIND_AFTER_S or was_alone:
            event_log.add_blind_period(connection, now, gap)
        self._merge(key_value.read(connection, "channels", dict[str, Instant]) or {})
        key_value.write(connection, "present_at", now)
        key_value.write(connection, "channels", self.channels)
        self.blind[:] = event_log.load_blind_periods(connection)
