"""Finished runs in `check`, `status`, `explain` and `dismiss`, by what they leave for a person."""

import json
import re

import pytest

from tests.cli.command import flowing, headway
from tests.engine.test_receipts import does, stops
from tests.finished import RANKED, finished, lunch_break
from tests.story import Story, time_at
from tests.web.pages.stories import send_stories


def write(folder, *stories):
    folder.mkdir()
    for number, story in enumerate(stories):
        story.write(folder / f"{number}.jsonl")
    return folder


def rows(text):
    """Each section's rows, as their label and name."""
    sections = re.findall(r"^(\w[\w ]+) \(\d+\)\n((?: .*\n)+)", text, re.MULTILINE)
    return {heading: re.findall(r"^  (\w.{12})  ([\w-]+)", body, re.MULTILINE) for heading, body in sections}


def names(text):
    return {heading: [name for _, name in found] for heading, found in rows(text).items()}


def records(result):
    return {run["run"]: run for run in json.loads(result.stdout)["runs"]}


@pytest.fixture
def logs(tmp_path):
    return write(tmp_path / "logs", *lunch_break())


@pytest.fixture
def serving(server, monkeypatch):
    monkeypatch.setenv("HEADWAY_DATA", str(server.data))
    send_stories(server, *lunch_break(), now="20m")


@pytest.fixture(params=["check", "status"])
def listing(request):
    if request.param == "status":
        request.getfixturevalue("serving")
        return lambda *options: headway("status", *options)
    logs = request.getfixturevalue("logs")
    return lambda *options: headway("check", logs, "--now", time_at("20m"), *options)


def test_finished_runs_are_ranked_and_can_be_filtered(listing):
    everything = listing()
    assert names(everything.stdout) == {"To follow up": RANKED, "Finished": ["answered", "green"]}
    labels = [label.strip() for label, _ in rows(everything.stdout)["To follow up"]]
    assert labels == ["question", "tests failed", "tests stale", "untested", "untested"]
    assert (everything.exit_code, "Nothing needs you urgently." in everything.stdout) == (0, True)
    assert list(records(listing("--json"))) == [*RANKED, "green", "answered"]

    wanted = ("--follow-up", "untested", "--follow-up", "question")
    assert names(listing(*wanted).stdout) == {"To follow up": ["asking", "untested-late", "untested"]}
    assert list(records(listing(*wanted, "--json"))) == ["asking", "untested-late", "untested"]
    refused = listing("--follow-up", "red")
    assert (refused.exit_code, "tests_failed" in refused.stderr) == (2, True)


def test_a_filter_that_matches_nothing_does_not_say_that_all_is_well(tmp_path):
    logs = write(tmp_path / "logs", Story().start("looper").repeats(5))
    assert headway("check", logs, "--now", "last", "--follow-up", "question").stdout == "No run has such a follow-up.\n"


def test_follow_ups_of_over_a_day_ago_are_listed_only_on_request(logs):
    later = ("check", logs, "--now", time_at("3d"))
    assert names(headway(*later).stdout) == {}
    assert names(headway(*later, "--follow-up", "tests_failed").stdout) == {"To follow up": ["red"]}


@pytest.mark.parametrize(
    ("actions", "asks", "needs_you"), [("", True, True), ("edit red", False, True), ("edit", False, False)]
)
def test_an_unattended_run_needs_you_after_a_question_or_red_tests(tmp_path, actions, asks, needs_you):
    logs = write(tmp_path / "logs", finished("nightly", actions, asks=asks, unattended=True))
    result = headway("check", logs, "--now", "last")
    assert names(result.stdout) == {"Needs you" if needs_you else "To follow up": ["nightly"]}
    assert result.exit_code == needs_you


def test_a_verified_run_a_subagent_and_an_open_run_have_no_follow_up(tmp_path):
    verified = finished("verified", "edit", checks=["tests"]).after("1s").is_checked("tests")
    team = stops(does(Story("team").start("lead").start("helper", parent="lead"), "edit"))
    logs = write(tmp_path / "logs", verified, team, does(Story("open").start("open"), "edit red"))
    found = records(headway("check", logs, "--now", "last", "--json"))
    assert {name: run["follow_up"] for name, run in found.items()} == dict.fromkeys(found)
    assert (found["verified"]["state"], found["helper"]["receipt"]["edited"]) == ("verified", True)


def test_explain_shows_the_receipt_and_its_follow_up(logs):
    text = flowing(headway("explain", "stale", logs, "--now", "last").stdout)
    assert "Receipt changed 1 file tests stale: not run since the last edit committed no pushed no" in text
    assert "follow-up tests stale" in text


def test_dismissing_a_run_clears_its_follow_up(serving):
    assert headway("dismiss", "red").stdout == "Dismissed red: unverified.\n"
    assert headway("dismiss", "green").stdout == "Nothing to dismiss for green: unverified.\n"
    assert names(headway("status").stdout)["To follow up"] == [name for name in RANKED if name != "red"]


def test_dismissing_all_empties_both_lists_and_can_be_undone(serving):
    before = names(headway("status").stdout)
    assert len(headway("dismiss", "--all").stdout.splitlines()) == len(before["To follow up"])
    assert "To follow up" not in names(headway("status").stdout)
    assert headway("dismiss", "--undo", "asking").stdout == "Brought back asking: unverified.\n"
    headway("dismiss", "--undo")
    assert names(headway("status").stdout) == before
