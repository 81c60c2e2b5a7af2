"""Schedules, Sources and an operation's page in a real Chromium, against a server with options of its own."""

import os
import re
import shlex
import time
from datetime import datetime
from itertools import combinations, takewhile
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from headway.config import load
from headway.config.schedule import slot_name, slots_after
from headway.outcomes.schedules import ADAPTER
from headway.web.pages import labels, timeline
from tests import live
from tests.cli.command import headway
from tests.runtimes.claude_code.transcript import Transcript
from tests.runtimes.codex.rollout import Rollout
from tests.story import Story, time_at
from tests.web.pages.stories import deadlock, send_stories
from tests.web.pages.test_schedules import NAMESAKES

DAY_S = 86400
TORN = "{torn\n"
BOXES = "(elements) => elements.map((each) => each.getBoundingClientRect().toJSON())"

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """It has been restarted since it read two damaged logs."""
    home, elsewhere = tmp_path_factory.mktemp("user"), tmp_path_factory.mktemp("elsewhere")
    (config := elsewhere / "my 'own'.toml").write_text(NAMESAKES)
    server = live.Server(elsewhere / "my data", "--config", config, env={"PATH": os.environ["PATH"], "HOME": str(home)})
    server.home, server.config = home, config
    transcript = Transcript(home / ".claude/projects/shop").user("Fix it").says()
    server.logs = transcript.path, Rollout(home / ".codex/sessions").prompt().path
    for path in server.logs:
        path.write_text(path.read_text() + TORN)
    with server:
        live.until(lambda: len(server.get("sources")["problems"]) == 2)
    with server:
        yield server


def shown_problems(page, server, count):
    live.until(lambda: len(server.get("sources")["problems"]) == count)
    page.goto(f"{server.url}/sources")
    return page.locator("#problems li .grow").all_text_contents()


def test_a_bad_log_is_broken_across_a_restart_and_a_bad_cron_line_is_quoted_whole(page, own):
    transcript, rollout = own.logs
    assert {text.partition(":")[0] for text in shown_problems(page, own, 2)} == {transcript.name, rollout.name}
    transcript.write_text(transcript.read_text().removesuffix(TORN))
    assert shown_problems(page, own, 1)[0].startswith(rollout.name)
    rollout.unlink()
    assert shown_problems(page, own, 0) == []
    own.config.write_text(NAMESAKES.replace("0 2 1 1 *", "0 /2 * * */2"))
    try:
        assert "in '0 /2 * * */2' is not valid" in shown_problems(page, own, 1)[0]
    finally:
        own.config.write_text(NAMESAKES)


def test_offered_commands_act_on_this_server_and_hooks_that_go_elsewhere_are_not_connected(page, own, monkeypatch):
    monkeypatch.setenv("HOME", str(own.home))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    headway("connect", "claude-code", "--yes")
    # Findings are cached by address, and another test may have asked.
    page.goto(f"{own.url.replace('127.0.0.1', 'localhost')}/sources")
    expect(page.locator("#findings")).to_contain_text("Hooks report to another data folder, ~/")
    expect(page.locator("#findings")).not_to_contain_text("Hooks are connected")
    expect(page.locator("#absent summary")).to_contain_text("OpenClaw")
    offered, data = list(map(shlex.split, page.locator("#page .copy").all_text_contents())), ["--data", str(own.data)]
    service = ["headway", "service", "install", *data, "--config", str(own.config), "--port", own.url.split(":")[2]]
    connect = ["headway", "connect", "claude-code", *data]
    assert (service in offered, connect in offered) == (True, True)
    headway(*connect[1:], "--yes")
    told = headway("doctor", "--server", own.url).stdout
    assert (shlex.join(service) in told, "Hooks are connected" in told) == (True, True)


def test_a_row_shows_its_own_runs_as_they_ended_and_in_one_time_zone(page, own):
    task, now = load(own.config).tasks[0], time.time()
    *_, ran, missed = takewhile(lambda slot: slot.closes_at < now, slots_after(task.schedule, now - 4 * DAY_S))
    name, named = slot_name(task.name, task.schedule, missed), {"job": "backup", "agent": "blog"}
    ran_on, missed_on = (f"{datetime.fromtimestamp(slot.at, ZoneInfo('Asia/Tokyo')):%b %-d}" for slot in (ran, missed))
    looped = Story("blog").at(30).start("looped", **named).repeats(6).claims_done()
    send_stories(own, looped, now=time.time() - ran.at)
    miss = Story(name).start(name, task=task.name, versions={"adapter": ADAPTER}, **named).event("slot_missed")
    send_stories(own, miss, now=time.time() - missed.closes_at)
    send_stories(own, Story("wiki").start("broke", job="backup", agent="wiki").fails())
    page.goto(f"{own.url}/schedules")
    expect(page.locator("#pulse")).to_have_text("Live")
    blog, wiki = (page.locator(".job", has_text=each) for each in ("blog-backup", "wiki-backup"))
    expect(wiki.locator(".slots a")).to_have_class(["failed"])
    expect(blog.locator(".slots a")).to_have_class(["unverified has-findings", "missed"])
    assert [link.get_attribute("aria-label") for link in blog.locator(".slots a").all()] == [
        f"Unverified (ended on failure), {ran_on}, 02:00 Asia/Tokyo",
        f"Missed, {missed_on}, 02:00 Asia/Tokyo",
    ]
    expect(blog.locator(".age span")).to_contain_text(
        [f"missed {missed_on}, 02:00", f"last ran {ran_on}, 02:00", re.compile(r"next \w+ \d+, 02:00")]
    )
    # That includes what only a pointer or a screen reader shows.
    shown = re.sub(r'(href|datetime)="[^"]*"', "", blog.inner_html())
    assert (set(re.findall(r"\d\d:\d\d", shown)), "UTC" in shown) == ({"02:00"}, False)


def tangle(operation, members):
    story = Story(operation)
    for member in members:
        story.start(member)
    for second, (one, other) in enumerate([*combinations(members, 2), *combinations(members[::-1], 2)]):
        story.at(second).run(one).waits_on(other)
    return story.run(members[0]).waits_on(members[1], wait="again")


@pytest.mark.parametrize(
    "story",
    [
        tangle("tangle", [f"payments-reconciliation-WORKER-{each}" for each in ("eu-1", "eu-2", "us-1", "us-2")]),
        deadlock("chord", list("abcde"), []).at(0).run("d").waits_on("b").at(9).run("e").waits_on("b"),
    ],
    ids=["tangle", "chord"],
)
def test_no_label_covers_another_and_every_name_shows_whole(page, own, story):
    operation = story.rows[0]["operation"]
    send_stories(own, story, now="12m")
    page.goto(f"{own.url}/operations/{operation}")
    expect(page.locator(".edge-label.break")).to_contain_text("Break here")
    for one, other in combinations(page.locator(".edge-label, .node .body").evaluate_all(BOXES), 2):
        assert not labels.Box(*list(one.values())[:4]).overlaps(labels.Box(*list(other.values())[:4]))
    nodes = page.locator(".node > svg")
    assert len(set(nodes.all_text_contents())) == nodes.count()
    too_long = "(all) => all.filter((text) => text.getBBox().width > text.parentNode.width.baseVal.value + 1).length"
    assert page.locator(".node text").evaluate_all(too_long) == 0


def test_an_inversion_leads_to_its_cause_on_another_page_and_a_teammate_has_its_name(page, own):
    story = Story("far-cause").start("r-1", agent="lead").event("heartbeat", id="beat", event_at=time_at("5m"))
    for number in range(timeline.PAGE_SIZE + 5):
        story.calls(f"in {number}", f"out {number}", depends_on=[story.last_id])
    story.start("aapi-500d7aebd31c21d7", agent="api", event_at=time_at("3m"), depends_on=["beat", story.last_id])
    send_stories(own, story.run("r-1").waits_on("aapi-500d7aebd31c21d7", depends_on=[story.last_id]))
    page.goto(f"{own.url}/operations/far-cause")
    expect(page.locator("#lanes li").last).to_contain_text("waits onapi")
    expect(page.locator("#flagged li")).to_have_text(
        "api: started Its clock reads 2m before its cause's (lead: heartbeat)"
    )
    page.locator("#lanes").get_by_role("link", name="lead: heartbeat").click()
    expect(page.locator("#lanes li:target")).to_contain_text("heartbeat")
    expect(page.locator("#lanes li:target")).to_be_in_viewport()
    page.locator("#flagged").get_by_role("link", name="api: started").click()
    expect(page.locator("#lanes li:target")).to_contain_text("Its clock reads 2m")
