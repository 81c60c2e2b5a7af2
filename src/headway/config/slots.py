"""The slots of a schedule, and which slot a run fills.

Daylight saving is handled as Debian's cron does: a job at a fixed time runs once when that time comes twice, and
straight after the jump when it is skipped.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec import Struct

from headway.config.schedule import Schedule
from headway.model.events import Instant

# A scheduler's clock may be a little ahead of Headway's.
EARLY_S = 10.0
_CLOCK_CHANGE_S = 3 * 3600


class Slot(Struct, frozen=True):
    at: Instant
    closes_at: Instant
    """The end of its grace, or the next slot's opening: one run never fills two slots."""

    @property
    def opens_at(self) -> Instant:
        return self.at - EARLY_S

    def is_filled_by(self, started_at: Instant) -> bool:
        return self.opens_at <= started_at < self.closes_at


def slots_after(schedule: Schedule, after: Instant) -> Iterator[Slot]:
    # Begun well before, since a start inside a repeated hour is ambiguous to the iterator.
    start = datetime.fromtimestamp(after - _CLOCK_CHANGE_S, ZoneInfo(schedule.timezone))
    times = (time.timestamp() for time in CronSim(schedule.expression, start))
    for at, following in pairwise(times):
        if after < at < following:
            yield Slot(at, min(at + schedule.grace, following - EARLY_S))


def slot_name(task: str, schedule: Schedule, slot: Slot) -> str:
    return f"{task}@{datetime.fromtimestamp(slot.at, ZoneInfo(schedule.timezone)).isoformat(timespec='minutes')}"
