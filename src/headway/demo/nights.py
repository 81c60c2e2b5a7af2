"""The past nights of the demo's scheduled job. They are written down, since no process can run yesterday."""

from collections.abc import Iterator

from headway.config import Task
from headway.config.schedule import slot_name, slots_after
from headway.model.events import Instant

NIGHTS = 14
FAILED_NIGHT = 3
RUN_TAKES_S = 240.0

Fields = dict[str, object]


def past_nights(task: Task, now: Instant) -> Iterator[Fields]:
    """Native events, each with how long ago it was. One night failed, and the last was missed."""
    if not task.schedule:
        return
    slots = []
    for slot in slots_after(task.schedule, now - (NIGHTS + 1) * 86400):
        if slot.closes_at > now:
            break
        slots.append(slot)
    for night, slot in enumerate(slots):
        start: Fields = {"kind": "started", "agent": task.match.agent[0], "job": task.name, "project": "warehouse"}
        ended_at = slot.at + RUN_TAKES_S
        story: list[tuple[Instant, Fields]] = [(slot.at, start)]
        if slot is slots[-1]:
            story.append((slot.closes_at, {"kind": "slot_missed"}))
        elif night == FAILED_NIGHT:
            story.append((ended_at, {"kind": "failed", "reason": "disk full"}))
        else:
            check: Fields = {"kind": "outcome_checked", "source": "demo/check", "check": "restore", "result": "passed"}
            story += [(ended_at, {"kind": "claimed_done"}), (ended_at + 5, check)]
        run = slot_name(task.name, task.schedule, slot)
        for number, (at, event) in enumerate(story):
            yield {"id": str(number), "run": run, "source": "demo/history", "held_s": now - at} | event
