"""When a run's condition began, what its progress cost, and what it leaves once a check has failed."""

import pytest

from tests.finished import finished
from tests.story import EPOCH, verdict_of


def since(story, at=None, run="a"):
    record = story.record(run, at)
    return verdict_of(record), round(record.since.timestamp() - EPOCH)


def test_a_question_is_as_old_as_when_it_was_asked(story):
    story.start("a").at(10).asks(due_in_s=60)
    assert since(story, "5m") == ("waiting/human_overdue", 10)
    assert since(story.at("6m").stops_waiting("you").asks(wait="next")) == ("waiting/needs_human", 360)


def test_late_heartbeats_do_not_make_a_question_new(story):
    story.start("a", heartbeat_s=5).asks()
    assert since(story, 30) == ("unreachable/heartbeat_lapsed", 15)
    assert since(story.at(40).beats()) == ("waiting/needs_human", 0)
    assert since(story, 60) == ("unreachable/heartbeat_lapsed", 55)


@pytest.mark.parametrize("calls", [1, 80])
def test_a_stall_is_as_old_as_its_start_however_often_a_call_hides_it(story, calls):
    story.start("a", metrics=["work"], window_s=60).beats(until="2m", every="10s")
    story.progresses("draft").beats(until="4m", every="10s")
    assert since(story) == ("stuck/no_progress", 180)
    for number in range(calls):
        story.after(5).opens_call(f"{number}").after(1).calls(f"in {number}", f"out {number}", call=f"{number}")
    assert "tool_running" in [change.reason for change in story.record("a").history]
    assert since(story) == ("stuck/no_progress", 180)


def test_a_second_false_claim_is_a_new_trouble(story):
    story.start("a", checks=["t"]).claims_done().at(5).is_checked("t", "failed")
    story.at(60).calls("edit", "done").claims_done().at(70).is_checked("t", "failed")
    assert since(story) == ("false_success/check_failed", 70)


def test_spending_with_no_progress_has_no_cost_per_progress(story):
    story.start("loops").spends(2.0).repeats(8).start("begins").spends(1.0)
    records = [story.record(name) for name in ("loops", "begins")]
    assert [(run.state, run.cost_usd, run.cost_per_progress_usd) for run in records] == [
        ("stuck", 2.0, None),
        ("working", 1.0, None),
    ]


@pytest.mark.parametrize("actions", ["edit", "edit green edit"])
@pytest.mark.parametrize(
    ("result", "cause", "verdict", "follow_up"),
    [
        ("failed", "tests_failing", "false_success/check_failed", "tests_failed"),
        ("failed", "exit_code", "false_success/check_failed", None),
        ("inconclusive", "already_failing", "unverified/already_failing", None),
    ],
)
def test_a_run_whose_check_failed_is_not_called_untested(actions, result, cause, verdict, follow_up):
    run = finished("a", actions, checks=["t"]).after(1).is_checked("t", result, cause=cause).record("a")
    assert (verdict_of(run), run.follow_up) == (verdict, follow_up)
