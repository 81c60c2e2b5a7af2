"""The History page, the report's route, and the command that asks it."""

import json
import os
import shutil
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import httpx
import pytest
from playwright.sync_api import expect

from tests import live
from tests.cli.command import flowing, headway
from tests.reporting.harness import nightly
from tests.storage.test_formats import FORMATS
from tests.story import Story
from tests.web.pages.stories import send_stories
from tests.web.pages.test_titles import ODD, converse


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """An upgraded server that has since seen a conversation, two jobs and a long wait."""
    home = tmp_path_factory.mktemp("night")
    converse(home, "odd", ODD)
    (config := home / "headway.toml").write_text('retention = "3650d"')
    data = shutil.copytree(FORMATS[0] / "data", home / "data", ignore=shutil.ignore_patterns("spool"))
    token = live.make_token(data, "colleague", "viewer")
    with live.Server(data, "--config", config, env={"PATH": os.environ["PATH"], "HOME": str(home)}) as server:
        worse = [nightly(number, passes=number < 15, project="jobs") for number in range(20)]
        edited = [
            nightly(number, passes=number < 15, check=f"{number // 15}", name="edited", project="jobs")
            for number in range(20)
        ]
        asker = Story("ask").at("15h").start("migrator", project="x" * 200).asks().at("18h").stops_waiting("you")
        send_stories(server, *worse, *edited, asker.claims_done(), now="20h")
        [chat] = live.until(lambda: server.runs(operation="odd"))
        send_stories(server, Story("odd").run(chat["run"]).spends(50))
        live.until(lambda: not server.get("report")["uncounted_operations"])
        server.colleague = live.bearer(token) | {"X-Forwarded-For": "192.0.2.1"}
        yield server


def test_the_command_asks_the_server_which_counts_the_runs_from_before_its_upgrade(night, monkeypatch):
    monkeypatch.setattr("headway.cli.report.WAIT_AT_MOST_S", 0)
    report = json.loads(headway("report", "--data", night.data, "--since", "3000d", "--by", "task", "--json").stdout)
    runs = night.runs()
    assert report["totals"]["runs"] == len(runs) > 42
    assert report["totals"]["cost_usd"] == pytest.approx(sum(run["cost_usd"] or 0 for run in runs))
    assert [each["task"] for each in report["regressions"]] == ["nightly"]
    assert "so runs may be missing" in flowing(headway("report", "--data", night.data, "--since", "4000d").stdout)


def test_the_report_and_the_page_say_when_a_backlog_is_being_read(night):
    def is_said():
        send_stories(night, Story("late").start("late").beats(), now="1h")
        return night.get("report")["is_catching_up"] and "still reading earlier logs" in night.http.get("/history").text

    assert live.until(is_said)


def test_bad_parameters_are_named(night):
    for path, status, words in (
        ("/api/v1/report?since=soon", 400, "'soon' is not a duration"),
        ("/api/v1/report?by=colour", 400, "by"),
        ("/history?day=2026-02-30", 404, "2026-02-30"),
        ("/history?day=9999-12-31", 404, "9999-12-31"),
        ("/history?by=colour", 404, "colour"),
        ("/history?day=1999-01-01", 200, "No runs ended on this day"),
    ):
        reply = night.http.get(path, headers={"Cookie": "headway_zone=../../etc"})
        assert (reply.status_code, words in reply.text) == (status, True)


def test_a_colleague_behind_a_proxy_reads_the_figures_and_no_title(night):
    paths = ("/history", "/api/v1/report")
    assert all("Größe" in night.http.get(path).text for path in paths)
    with httpx.Client(base_url=night.url, headers=night.colleague, trust_env=False) as colleague:
        for path in paths:
            text = colleague.get(path).raise_for_status().text
            assert ("nightly" in text, "Größe" in text) == (True, False)


def test_the_page_draws_the_night_and_fits_a_phone(night, page):
    page.set_viewport_size({"width": 360, "height": 600})
    page.goto(night.url)
    page.get_by_role("link", name="History").click()
    assert flowing(page.locator("#worse li").inner_text()) == (
        "Fails more nightly succeeded in 0 of its last 5 runs, against 15 of the 15 before."
    )
    edited = page.locator(".trend", has_text="edited")
    assert ("Too few to tell" in edited.inner_text(), edited.locator(".version").count()) == (True, 3)
    assert "Checks changed on" in edited.inner_text()
    lane = page.locator("li.lane-row", has_text="migrator")
    assert "waited on you for 3h" in lane.locator(".track").get_attribute("aria-label")
    assert lane.locator("path.asking").bounding_box()["width"] > 20
    assert page.locator("li.lane-row .name", has_text="onerror").inner_text() == ODD
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_days_are_those_of_the_readers_zone(night, browser):
    with browser.new_context(timezone_id="Pacific/Kiritimati") as context:
        page = context.new_page()
        page.goto(f"{night.url}/history")
        expect(page.locator("h1")).to_contain_text("Pacific/Kiritimati")
        day = datetime.now(ZoneInfo("Pacific/Kiritimati")).date() - timedelta(days=1)
        page.locator(f"#day-{day} a").click()
        expect(page.locator("h1")).to_contain_text(f"{day:%a} {day.day} {day:%b}")
