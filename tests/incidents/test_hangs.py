"""A hang stays `uncertain`, and is told once if nobody else would notice it."""

import pytest

from headway.config import Config
from tests.incidents.test_grouping import EVERYONE, listed, titles, told
from tests.story import Story

HUNG = "is uncertain, and may be hung"


@pytest.fixture(autouse=True)
def one_channel(stepped):
    stepped.config = Config(channels=(EVERYONE,))


@pytest.mark.parametrize(
    ("hang", "reason"),
    [
        (Story.opens_call, "tool_silent"),
        (Story.beats, "silent"),
        (lambda story: story.waits_on("ci", "external"), "wait_without_deadline"),
        (lambda story: story.waits_on("nobody"), "blocker_unknown"),
    ],
)
def test_an_unattended_hang_is_told_once_after_six_windows(stepped, hang, reason):
    stepped.receive(hang(Story().start("nightly", unattended=True)).events())
    assert titles(stepped, "34m 59s") == []
    assert titles(stepped, "35m 1s") == [f"nightly {HUNG}"]
    stepped.restart("1h")
    assert (titles(stepped, "5h"), stepped.verdicts()) == ([], {"nightly": f"uncertain/{reason}"})


def test_a_hung_child_is_told_with_the_parent_that_it_holds_up(stepped):
    story = Story().start("parent").waits_on("child").start("child").opens_call()
    stepped.receive(story.events())
    (message,) = told(stepped, "36m")
    assert (message.title, "It holds up 1 other run." in message.text) == (f"child {HUNG}", True)
    stepped.receive(story.at("40m").calls("fetch", "page", call="call").events())
    assert titles(stepped) == [f"Resolved: child {HUNG}"]


def test_an_attended_hang_is_told_only_once_it_holds_up_another(stepped):
    story = Story().start("slow").opens_call()
    stepped.receive(story.events())
    assert (titles(stepped, "5h"), listed(stepped)) == ([], [])
    stepped.receive(story.at("5h").start("next").waits_on("slow").events())
    assert titles(stepped) == [f"slow {HUNG}"]


def test_a_hang_that_ends_or_stops_holding_up_another_in_time_is_not_told(stepped):
    ends = Story("ends").start("ends", unattended=True).opens_call().at("30m").calls("build", "ok", call="call")
    left = Story("left").start("parent").waits_on("child").start("child").opens_call()
    stepped.receive(ends.claims_done().events() + left.at("30m").event("cancelled", "parent").events())
    assert titles(stepped, "5h") == []


def test_damaged_evidence_is_no_hang_until_the_run_stops(stepped):
    story = Story().start("gappy", unattended=True).event("heartbeat", depends_on=["lost"])
    for number in range(10):
        story.after("4m").calls(f"read {'abcdefghij'[number]}", "page " + "xyz" * number)
    stepped.receive(story.events())
    assert titles(stepped, "69m") == []
    assert titles(stepped, "71m") == ["gappy is uncertain"]


def test_a_hang_with_a_long_window_is_told_before_it_leaves_attention(stepped):
    stepped.receive(Story().start("backup", unattended=True, window_s=6 * 3600).events())
    assert titles(stepped, "22h") == []
    assert titles(stepped, "23h 1m") == [f"backup {HUNG}"]
