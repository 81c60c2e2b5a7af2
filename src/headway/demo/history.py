"""Make up the past runs of the demo's nightly job, which no live process could report."""

from collections.abc import Iterator
from itertools import takewhile

from headway.config import Task
from headway.config.schedule import slot_name, slots_after
from headway.model.events import Instant

NIGHTS = 14
FAILED_NIGHT = 3
RUN_DURATION_S = 240.0

Fields = dict[str, object]


def past_runs(task: Task, now: Instant) -> Iterator[Fields]:
    """Yield backdated events for each past slot. One run failed, and the latest slot was missed."""
    if not task.schedule:
        return
    since = now - (NIGHTS + 1) * 86400
    slots = list(takewhile(lambda slot: slot.closes_at <= now, slots_after(task.schedule, since)))
    for night, slot in enumerate(slots):
        start: Fields = {"kind": "started", "agent": task.match.agent[0], "job": task.name, "project": "warehouse"}
        ended_at = slot.at + RUN_DURATION_S
        events: list[tuple[Instant, Fields]] = [(slot.at, start)]
        if slot is slots[-1]:
            events.append((slot.closes_at, {"kind": "slot_missed"}))
        elif night == FAILED_NIGHT:
            events.append((ended_at, {"kind": "failed", "reason": "disk full"}))
        else:
            check: Fields = {"kind": "outcome_checked", "source": "demo/check", "check": "restore", "result": "passed"}
            events += [(ended_at, {"kind": "claimed_done"}), (ended_at + 5, check)]
        run = slot_name(task.name, task.schedule, slot)
        for number, (at, event) in enumerate(events):
            yield {"id": str(number), "run": run, "source": "demo/history", "held_s": now - at} | event
