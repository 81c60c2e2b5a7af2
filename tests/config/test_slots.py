from datetime import datetime
from itertools import islice

import pytest

from headway.config.schedule import Schedule, slot_name, slots_after


def at(text):
    return datetime.fromisoformat(text).timestamp()


def names(cron, after, count, timezone="Europe/Madrid"):
    schedule = Schedule(cron=cron, timezone=timezone)
    return [slot_name("", schedule, slot)[6:] for slot in islice(slots_after(schedule, at(after)), count)]


def test_skipped_time_is_due_straight_after_the_jump():
    found = names("30 2 * * *", "2026-03-28T00:00Z", 3)
    assert found == ["03-28T02:30+01:00", "03-29T03:00+02:00", "03-30T02:30+02:00"]


def test_repeated_time_is_due_once():
    assert names("30 2 * * *", "2026-10-24T12:00Z", 2) == ["10-25T02:30+02:00", "10-26T02:30+01:00"]


@pytest.mark.parametrize("after", ["2026-10-25T02:30+02:00", "2026-10-25T02:10+01:00"])
def test_resuming_inside_the_repeated_hour_does_not_repeat_the_slot(after):
    assert names("30 2 * * *", after, 1) == ["10-26T02:30+01:00"]


@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
def test_frequent_job_keeps_its_pace_across_the_change(day):
    schedule = Schedule(cron="*/30 * * * *", timezone="Europe/Madrid")
    start = at(f"{day}T22:00Z")
    for step in range(12):
        assert next(slots_after(schedule, start + step * 1800)).at == start + (step + 1) * 1800


def test_two_skipped_times_are_one_slot():
    assert names("15,45 2 * * *", "2026-03-28T12:00Z", 2) == ["03-29T03:00+02:00", "03-30T02:15+02:00"]


def test_shorthand():
    assert names("@daily", "2026-01-01T12:00Z", 1, "Asia/Kolkata") == ["01-02T00:00+05:30"]


def test_slot_takes_a_run_from_just_before_it_to_the_end_of_its_grace():
    slot = next(slots_after(Schedule(cron="0 2 * * *", timezone="UTC", grace=600), at("2026-01-01T00:00Z")))
    assert [slot.is_filled_by(slot.at + late) for late in (-11, -10, 599, 600)] == [False, True, True, False]


def test_one_run_never_fills_two_slots():
    slots = list(islice(slots_after(Schedule(cron="* * * * *", timezone="UTC", grace=600), 1e9), 5))
    assert [sum(slot.is_filled_by(slots[0].at + late) for slot in slots) for late in range(0, 200, 10)] == [1] * 20
