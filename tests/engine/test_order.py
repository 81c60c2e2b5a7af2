"""What orders events that have no counter, and which start of a wait an early end cancels."""

from itertools import permutations

import pytest

from tests.story import Story, time_at


@pytest.mark.parametrize("ids", [(1, 2, 3), (8, 9, 10), *permutations("abc")])
def test_a_batch_keeps_its_order_however_its_ids_are_spelled(ids):
    first, second, third = ({"id": id} for id in ids)
    done = Story().start("a", **first).calls("ls", "cart.py", **second).claims_done(**third)
    goes_on = Story().start("a", **first).claims_done(**second).calls("ls", "cart.py", **third)
    asks_again = Story().start("a").asks(**first).event("wait_ended", wait="you", **second).asks(**third)
    assert [story.verdict("a") for story in (done, goes_on, asks_again)] == [
        "unverified/no_check_declared",
        "working/progress",
        "waiting/needs_human",
    ]


def test_the_server_keeps_a_batch_s_order_when_it_judges_from_the_log(stepped):
    stepped.store(Story().start("a", id=8).calls("ls", "cart.py", id=9).claims_done(id=10).events())
    stepped.work()
    stepped.evaluator.invalidate(["op"])
    stepped.restart("1s")
    assert stepped.verdicts() == {"a": "unverified/no_check_declared"}


@pytest.mark.parametrize(
    ("end", "delay", "start", "is_open"),
    [
        ({}, "1s", {}, True),
        ({"source_seq": 1}, "0s", {"source_seq": 2}, True),
        ({"event_at": time_at(5)}, "0s", {"event_at": time_at(6)}, True),
        ({"source": "approvals", "id": "end"}, "0s", {"depends_on": ["end"]}, True),
        ({"source": "approvals"}, "5m 1s", {}, True),
        ({}, "0s", {}, False),
        ({"source_seq": 2}, "1s", {"source_seq": 1}, False),
        ({"event_at": time_at(6)}, "1s", {"event_at": time_at(5)}, False),
        ({"source": "approvals"}, "20s", {}, False),
    ],
)
def test_an_end_with_no_start_cancels_only_a_start_that_it_may_have_overtaken(story, end, delay, start, is_open):
    story.start("a").at("10s").event("wait_ended", wait="you", **end).after(delay).asks(**start)
    assert story.record("a").state == ("waiting" if is_open else "working")


def test_a_start_that_follows_from_an_end_by_way_of_other_events_opens_its_wait(story):
    story.start("a").at("10s").event("wait_ended", wait="you", source="approvals")
    story.event("heartbeat", depends_on=[story.last_id], source_seq=1).asks(source_seq=2)
    assert story.verdict("a") == "waiting/needs_human"


def test_a_second_source_s_late_report_of_an_answered_question_opens_nothing(story):
    story.start("a").stops_waiting("you").at("1m").asks().at("2m").stops_waiting("you").at("9m").asks(source="log")
    assert story.record("a").state != "waiting"
