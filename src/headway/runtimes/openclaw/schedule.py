"""Work out when a cron job is next due.

OpenClaw states that time, but it has been known to move it on without running the job. So the time is also worked
out from the schedule, wherever the schedule is all that decides it.
"""

from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from headway.model.events import Instant
from headway.model.parsing import instant
from headway.runtimes.openclaw.state import Job
from headway.runtimes.tail import dig, seconds

# Unless told otherwise, OpenClaw spreads jobs over this long after their time.
DEFAULT_STAGGER_S = 300.0


def due_at(job: Job, defined_at: Instant, last_run_at: Instant | None) -> Instant | None:
    stated = seconds(job.state.get("nextRunAtMs"))
    if stated and last_run_at and stated <= last_run_at:
        stated = None
    if dig(job.schedule, "kind") == "at":
        return stated or (None if last_run_at else _one_time(job))
    if _is_irregular(job) or (stated and not _fits_schedule(job, stated)):
        return stated
    own = slot_after(job, max(defined_at, last_run_at or 0.0))
    return min(filter(None, (stated, own and own + _stagger_s(job))), default=None)


def slot_after(job: Job, at: Instant) -> Instant | None:
    """Return the next slot, or None for a schedule that does not repeat or cannot be read."""
    schedule = job.schedule
    if dig(schedule, "kind") == "every" and (period := seconds(dig(schedule, "everyMs"))):
        return max(at + period, seconds(dig(schedule, "anchorMs")) or 0.0)
    if dig(schedule, "kind") != "cron":
        return None
    from cronsim import CronSim, CronSimError

    with suppress(CronSimError, StopIteration, ValueError, LookupError, OSError, OverflowError):
        zone, start = dig(schedule, "tz"), datetime.fromtimestamp(at, UTC)
        if zone:
            return next(CronSim(str(dig(schedule, "expr")), start.astimezone(ZoneInfo(str(zone))))).timestamp()
        # A time without a zone follows this host's changes of daylight saving.
        return next(CronSim(str(dig(schedule, "expr")), start.astimezone().replace(tzinfo=None))).timestamp()
    return None


def slot_from(job: Job, first: Instant, earliest: Instant) -> Instant | None:
    """Return the first slot from `earliest` on, given that no run followed the slot `first`."""
    if period := seconds(dig(job.schedule, "everyMs")):
        return first - (first - earliest) // period * period
    slot = slot_after(job, earliest - _stagger_s(job) - 1)
    return slot and slot + _stagger_s(job)


def _is_irregular(job: Job) -> bool:
    """Return whether the job backs off after errors, fires only on a condition, or chooses its next time itself."""
    chooses = job.definition.get("trigger") or job.definition.get("pacing")
    return bool(chooses or job.is_built_in or job.state.get("consecutiveErrors"))


def _fits_schedule(job: Job, stated: Instant) -> bool:
    """Return whether the stated time is a slot. The gateway may use another time zone or cron dialect."""
    if dig(job.schedule, "kind") != "cron":
        return True
    slot = slot_after(job, stated - _stagger_s(job) - 1)
    return slot is not None and slot <= stated


def _stagger_s(job: Job) -> float:
    schedule = job.schedule
    if dig(schedule, "kind") != "cron":
        return 0.0
    stated = dig(schedule, "staggerMs")
    return DEFAULT_STAGGER_S if stated is None else seconds(stated) or 0.0


def _one_time(job: Job) -> Instant | None:
    with suppress(ValueError):
        return instant(dig(job.schedule, "at") or dig(job.schedule, "atMs"))
    return None
