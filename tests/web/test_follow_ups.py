import re

import pytest

from tests import live
from tests.finished import RANKED, lunch_break
from tests.web.pages.stories import send_stories


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    home = tmp_path_factory.mktemp("follow-ups")
    with live.Server(home / "data", env={"HOME": str(home)}) as server:
        for story in sorted(lunch_break(), key=lambda story: story.rows[0]["observed_at"]):
            send_stories(server, story, now="20m")
        yield server


def test_runs_are_paged_in_the_order_of_their_follow_ups(fleet):
    page = fleet.get("runs", order="follow_up", limit=2)
    names = [run["run"] for run in page["runs"]]
    while page["next"]:
        page = fleet.get("runs", order="follow_up", limit=2, cursor=page["next"])
        names += [run["run"] for run in page["runs"]]
    assert names == [*RANKED, "answered", "green"]


def test_runs_are_filtered_by_follow_up(fleet):
    found = fleet.runs(follow_up=["tests_stale", "question"])
    assert {run["run"]: run["follow_up"] for run in found} == {"asking": "question", "stale": "tests_stale"}


@pytest.mark.parametrize("path", ["/api/v1/runs?follow_up=red", "/api/v1/runs?order=oldest", "/?follow_up=red"])
def test_an_unknown_follow_up_or_order_is_refused(fleet, path):
    assert fleet.http.get(path).status_code == 400


def test_the_pages_rank_filter_and_show_receipts(fleet):
    def listed(**query):
        return re.findall(r'class="name" href="/runs/([\w-]+)', fleet.http.get("/", params=query).text)

    assert listed(only="follow_up") == RANKED
    assert listed(follow_up="tests_failed") == ["red"]
    words = " ".join(re.sub(r"<[^>]+>", " ", fleet.http.get("/runs/stale").text).split())
    assert "Tests stale" in words
    assert "Files changed 1 Tests Not run since the last edit Committed No Pushed No Asks you No" in words
