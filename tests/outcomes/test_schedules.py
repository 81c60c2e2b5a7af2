from datetime import datetime

import pytest

from headway.auth.ownership import Ownership
from tests.outcomes.harness import Contracted
from tests.story import EPOCH

MIDNIGHT = datetime.fromisoformat("2026-07-24T00:00+02:00").timestamp()
FIRST = "nightly@2026-07-24T02:00+02:00"
MISSED = "missed/no_run_in_slot"


def nightly(cron="0 2 * * *"):
    schedule = f'{{ cron = "{cron}", timezone = "Europe/Madrid", grace = "10m" }}'
    return f'[[task]]\nname = "nightly"\nmatch = {{ agent = "reporter" }}\nowner = "data"\nschedule = {schedule}'


@pytest.fixture
def contracted(database, tmp_path):
    return lambda toml, now=MIDNIGHT: Contracted(database, tmp_path, toml, now=now)


def runs_at(server, at, run="r", agent="reporter", **labels):
    server.story.at(at).start(run, agent=agent, **labels).claims_done()
    return server.tell()


def missed(server):
    return sorted(run for run, verdict in server.verdicts().items() if verdict == MISSED)


def test_daily_job_that_never_launched_is_missed_until_it_next_succeeds(contracted):
    server = contracted(nightly())
    assert server.wait_until("2h 9m 59s").verdicts() == {}
    assert server.wait_until("2h 10m 6s").verdicts() == {FIRST: MISSED}
    record = server.record(FIRST)
    assert (record.attention, record.owner, record.agent) == (True, "data", "reporter")
    assert runs_at(server, "3h").stepped.needing_attention() == []
    assert missed(server) == [FIRST]


@pytest.mark.parametrize(
    ("at", "labels", "fills"),
    [
        ("2h", {}, True),
        ("2h 9m 59s", {}, True),
        ("2h", {"agent": "other", "task": "nightly"}, True),
        ("1h", {}, False),
        ("2h", {"agent": "other"}, False),
    ],
)
def test_which_run_fills_a_slot(contracted, at, labels, fills):
    assert missed(runs_at(contracted(nightly()), at, **labels).wait_until("3h")) == ([] if fills else [FIRST])


@pytest.mark.parametrize(
    ("day", "hours"), [("2026-03-28T12:00+01:00", (14, 37.5)), ("2026-10-24T12:00+02:00", (14.5, 39.5))]
)
def test_job_that_cron_runs_on_the_night_of_a_clock_change_is_not_missed(contracted, day, hours):
    server = contracted(nightly("30 2 * * *"), datetime.fromisoformat(day).timestamp())
    for offset in hours:
        runs_at(server, offset * 3600, run=f"run at {offset}")
    assert missed(server.wait_until("2d")) == []
    assert len(missed(server.wait_until("3d"))) == 1


def test_slot_during_downtime_is_filled_by_what_was_spooled(contracted):
    server = contracted(nightly()).wait_until("1h")
    server.restart(at="8h")
    assert server.wait_until("8h 1m").verdicts() == {}
    assert missed(runs_at(server, "2h").wait_until("9h")) == []


def test_long_downtime_gives_one_miss_a_window_after_the_return(contracted):
    server = contracted(nightly("0 * * * *")).wait_until("30m")
    server.restart(at="9h 30m")
    assert server.wait_until("9h 34m").verdicts() == {}
    assert missed(server.wait_until("9h 36m")) == ["nightly@2026-07-24T09:00+02:00"]
    assert "while Headway was away" in server.stepped.runs()[0].why
    server.restart(at="9h 40m")
    assert len(missed(server.wait_until("9h 59m"))) == 1


def test_laptop_that_slept_through_a_slot_waits_too(contracted):
    server = contracted(nightly()).wait_until("1h")
    server.stepped.now = MIDNIGHT + 8 * 3600
    assert server.wait_until("8h 4m").verdicts() == {}
    assert missed(server.wait_until("8h 6m")) == [FIRST]


def test_miss_from_days_ago_is_still_news(contracted):
    server = contracted(nightly("0 2 * * fri")).wait_until("1h")
    server.restart(at="3d")
    assert server.wait_until("3d 10m").stepped.needing_attention() == [FIRST]


def test_run_that_is_reported_late_withdraws_the_miss(contracted):
    server = contracted(nightly()).wait_until("5h")
    assert missed(server) == [FIRST]
    assert runs_at(server, "2h").verdicts()[FIRST] == "cancelled/cancelled"
    assert server.stepped.needing_attention() == []


def test_new_schedule_owes_nothing_for_the_past(contracted):
    server = contracted(nightly("0 23 * * *")).wait_until("5h")
    server.edit(nightly())
    assert missed(server.wait_until("1d 3h")) == ["nightly@2026-07-25T02:00+02:00"]


def test_a_guest_fills_no_slot_by_naming_its_run_after_the_agent(contracted, database):
    server = contracted(nightly())
    events = server.story.at("2h").event("claimed_done", "reporter").events()
    Ownership(database).enforce("local account 7", dict(enumerate(events)), MIDNIGHT)
    assert missed(server.tell().wait_until("2h 10m 6s")) == [FIRST]


def test_a_miss_is_cleared_only_by_the_project_that_ran_the_job_last(contracted):
    server = runs_at(contracted(nightly()), "2h", "first", project="shop").wait_until("27h")
    runs_at(server, "28h", "namesake", agent="other", job="nightly", project="blog")
    assert server.stepped.needing_attention() == ["nightly@2026-07-25T02:00+02:00"]
    assert runs_at(server, "29h", "second", project="shop").stepped.needing_attention() == []


@pytest.mark.parametrize(("back_to", "next_slot"), [(3900, "2026-07-25"), (-9 * 86400, "2026-07-15")])
def test_a_clock_that_is_set_back_makes_up_no_miss_and_hides_none(contracted, back_to, next_slot):
    server = runs_at(contracted(nightly()), "2h").wait_until("2h 5m")
    server.stepped.wake_at(MIDNIGHT + back_to - EPOCH)
    slot = f"{next_slot}T02:00+02:00"
    assert missed(server.wait_until(datetime.fromisoformat(slot).timestamp() + 700 - MIDNIGHT)) == [f"nightly@{slot}"]
