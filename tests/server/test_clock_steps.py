"""The clock is set back. Times in the stories are what the clock read."""

import time

import pytest
import time_machine

from headway.config import Config
from headway.config.schema import Alerts
from headway.server import clock
from tests.server.harness import SteppedServer
from tests.story import EPOCH, Story

HOUR, DAY = 3600, 86400


@pytest.mark.parametrize("step", [20, HOUR, 400 * DAY])
@pytest.mark.parametrize("how", ["wake_at", "restart"])
def test_a_dead_agent_and_a_new_failure_are_told_on_time(alerting, step, how):
    alerting.hear(Story("dead").start("dead", heartbeat_s=30, window_s=60).beats(until="1m"))
    getattr(alerting, how)(60 - step)
    assert alerting.titles(149 - step) == []
    assert alerting.titles(151 - step) == ["dead is unreachable"]
    assert alerting.hear(Story("new").at(160 - step).start("new").fails()) == ["new failed"]


def test_work_after_the_step_comes_after_the_work_before_it(alerting):
    story = Story().start("a").at("1m").calls("ls", "cart.py")
    alerting.hear(story)
    alerting.wake_at(60 - HOUR)
    alerting.hear(story.at(70 - HOUR).claims_done())
    (run,) = alerting.runs()
    assert (run.state, run.started_at.timestamp()) == ("unverified", EPOCH - HOUR)


def test_evidence_that_is_stored_before_the_step_is_noticed_is_not_moved_twice(alerting):
    story = Story().start("a").at("1m").beats()
    alerting.hear(story)
    alerting.store(alerting.unheard(story.calls("ls", "cart.py").at(61 - HOUR).claims_done()))
    alerting.wake_at(61 - HOUR)
    assert [run.state for run in alerting.runs()] == ["unverified"]


@pytest.mark.parametrize("step", [HOUR, 3 * DAY])
def test_a_success_before_the_step_does_not_clear_a_failure_after_it(alerting, step):
    alerting.hear(*(Story(f"ok{day}").at(day * 2 * DAY).start("ok", job="sync").claims_done() for day in (1, 2)))
    alerting.wake_at(4 * DAY - step)
    assert alerting.hear(Story("bad").at(4 * DAY + 60 - step).start("bad", job="sync").fails()) == ["sync failed"]


def test_alerts_snoozes_and_proposals_keep_their_time_and_nothing_is_told_again(alerting):
    alerting.config = Config(channels=alerting.config.channels, alerts=Alerts(escalate_after=600))
    stuck, asking = Story("stuck").start("stuck", metrics=["m"]).repeats(12, every="30s"), Story().start("asker")
    assert alerting.hear(asking.asks(parked=True), stuck) == ["asker needs you", "stuck is stuck"]
    alerting.snooze("2m", id=1)
    alerting.acknowledge(id=2)
    alerting.wake_at(360 - HOUR)
    assert alerting.titles(479 - HOUR) == []
    assert alerting.titles(481 - HOUR) == ["Still open: asker needs you"]
    assert alerting.titles(601 - HOUR) == ["Overdue: asker needs you"]
    assert (len(alerting.incidents), alerting.recovery.proposed_at.timestamp()) == (2, EPOCH + 300 - HOUR)


def test_a_question_that_is_days_old_is_not_told_again(alerting):
    alerting.hear(Story().start("a").asks(parked=True))
    alerting.wait_until(3 * DAY)
    alerting.wake_at(3 * DAY - HOUR)
    alerting.evaluator.invalidate(["op"])
    assert (alerting.titles(3 * DAY), len(alerting.incidents)) == ([], 1)


def test_a_host_that_starts_in_1980_and_then_learns_the_date_loses_nothing(alerting):
    alerting.hear(Story("old").start("old").claims_done(), Story().at(3 * DAY).start("a").asks())
    before, wrong = alerting.runs(), -46 * 365 * DAY
    alerting.restart(wrong)
    alerting.wait_until(wrong + 20)
    alerting.wake_at(3 * DAY + 120)
    assert alerting.features.drop_expired(alerting.now - 30 * DAY) == 0
    assert [(run.started_at, run.attention) for run in alerting.runs()] == [(r.started_at, r.attention) for r in before]
    assert alerting.titles(3 * DAY + 200) == []


def test_a_clock_that_swings_back_and_forth_does_not_push_times_into_the_past(alerting):
    alerting.hear(Story().start("a", window_s=3600))
    for at in range(30, 300, 30):
        alerting.wait_until(at)
        alerting.wake_at(at + 0.5 - 20)
        alerting.wait_until(at - 10)
        alerting.wake_at(at + 10.5)
    assert [run.started_at.timestamp() for run in alerting.runs()] == [EPOCH]


def test_a_weekend_off_does_not_undo_a_step_back(alerting):
    alerting.wake_at(-2 * DAY)
    alerting.hear(Story().at(60 - 2 * DAY).start("a").claims_done())
    alerting.restart(DAY)
    assert [run.started_at.timestamp() for run in alerting.runs()] == [EPOCH + 60 - 2 * DAY]


def test_a_log_that_is_read_again_after_the_step_is_stored_once(alerting):
    events = Story().start("a").at("1m").fails().events()
    alerting.wait_until("1m")
    alerting.store(events, derived=True)
    assert alerting.titles("1m") == ["a failed"]
    alerting.wake_at(60 - HOUR)
    assert (alerting.store(events, derived=True), alerting.titles(120 - HOUR)) == ([], [])


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_replicas_move_the_stored_times_once(database):
    first, second = SteppedServer(database), SteppedServer(database, leads=False)
    first.receive(Story().start("a").events())
    first.wake_at(-HOUR)
    second.store(Story().start("a").at(3).beats().events()[1:])
    second.now = second.pipeline.downtime.ticked_at = EPOCH + 4
    second.wake_at(4 - HOUR)
    (run,) = second.runs()
    assert (run.started_at.timestamp(), run.last_evidence_at.timestamp()) == (EPOCH - HOUR, EPOCH + 3 - HOUR)


def test_a_replica_goes_by_the_database_s_clock_when_its_own_is_set(monkeypatch):
    monkeypatch.setattr(clock, "_offset_s", None)
    clock.follow(EPOCH, time.time(), time.time())
    with time_machine.travel("2001-01-01"):
        assert clock.now() == pytest.approx(EPOCH, abs=60)
        assert time.time() + clock.offset_s() == pytest.approx(EPOCH, abs=60)
