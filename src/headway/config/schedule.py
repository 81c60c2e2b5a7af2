"""Cron schedules, and their slots: the periods in which a run must start.

Daylight saving is handled as in Debian's cron: a job at a fixed time runs once when that time occurs twice, and right
after the jump when it is skipped.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from headway.config.values import BadValue, Duration, Table, Text, nearest, unknown
from headway.model.events import Instant
from headway.model.parsing import quoted

EARLY_S = 10.0  # A scheduler's clock may be a little ahead of Headway's.
CLOCK_CHANGE_S = 3 * 3600
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31, and a day that the month has",
    "month": "1-12 or jan-dec",
    "day-of-week": "0-7 or sun-sat",
}
_NAMES = {
    "month": ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
    "day-of-week": ("sun", "mon", "tue", "wed", "thu", "fri", "sat"),
}


class Schedule(Table, frozen=True, kw_only=True):
    cron: Text
    timezone: Text
    """Required: a guess that differs from the scheduler's zone would report every run as missed."""
    grace: Duration = 300.0

    def __post_init__(self) -> None:
        if error := _cron_error(self.expression):
            raise BadValue(error, "cron")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise BadValue(_zone_error(self.timezone), "timezone") from None

    @property
    def expression(self) -> str:
        return _SHORTHANDS.get(self.cron.strip().lower(), self.cron)


def _cron_error(line: str) -> str | None:
    """Return what is wrong with a cron line, with a suggested correction, or None if it is valid."""
    if line.strip().startswith("@"):
        return unknown("schedule", line, _SHORTHANDS)
    fields = line.split()
    if len(fields) != len(_FIELDS):
        closest = " ".join([*fields, *"*****"][:5])
        hint = "write it like '0 2 * * *'" if _parser_error(closest) else f"did you mean {closest!r}?"
        return f"{quoted(line)} does not have five fields (minute, hour, day, month, weekday); {hint}"
    if not (error := _parser_error(line)):
        return None
    for index, (field, allowed) in enumerate(_FIELDS.items()):
        if error.endswith(f"Bad {field}"):
            corrected = " ".join([*fields[:index], _corrected(fields[index], field), *fields[index + 1 :]])
            hint = f"it takes {allowed}" if _parser_error(corrected) else f"did you mean {corrected!r}?"
            return f"the {field} {quoted(fields[index])} in {quoted(line)} is not valid; {hint}"
    return f"{quoted(line)} is not a cron line; write it like '0 2 * * *'"


def _parser_error(line: str) -> str | None:
    try:
        CronSim(line, datetime(2000, 1, 1, tzinfo=UTC))
    except (CronSimError, ValueError) as error:
        return str(error)
    return None


def _corrected(text: str, field: str) -> str:
    if (field, text) in (("hour", "24"), ("minute", "60")):
        return "0"
    names = _NAMES.get(field, ())
    spans = [[nearest(word[:3], names) or word for word in span.split("-")] for span in text.split(",")]
    return ",".join("-".join(span) for span in spans)


def _zone_error(name: str) -> str:
    zones = sorted(available_timezones())
    by_city = {zone.rpartition("/")[2].lower(): zone for zone in zones}
    close = by_city.get(name.strip().lower().replace(" ", "_")) or nearest(name, zones)
    hint = f"did you mean {close!r}?" if close else "write it like 'Europe/Madrid' or 'UTC'"
    return f"unknown time zone {quoted(name)}; {hint}"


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
    # Start well before, since a start inside a repeated hour is ambiguous to the iterator.
    start = datetime.fromtimestamp(after - CLOCK_CHANGE_S, ZoneInfo(schedule.timezone))
    times = (time.timestamp() for time in CronSim(schedule.expression, start))
    for at, following in pairwise(times):
        if after < at < following:
            yield Slot(at, min(at + schedule.grace, following - EARLY_S))


def slot_name(task: str, schedule: Schedule, slot: Slot) -> str:
    return f"{task}@{datetime.fromtimestamp(slot.at, ZoneInfo(schedule.timezone)).isoformat(timespec='minutes')}"
