"""The pages in a real Chromium, against a real server."""

import re
import signal
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from headway.web.pages.formatting import operation_link, run_link
from tests.story import Story
from tests.web.pages.browsing import names, visit
from tests.web.pages.stories import deadlock, send_stories

FOLLOWS_WITHIN_MS = 2000
AXES = (("x", "width"), ("y", "height"))
HOSTILE = "<img src=x onerror=alert(1)></title></text></svg><script>alert(2)</script>\"'&amp; {{7*7}} /?#%41"


def test_the_page_follows_a_change_and_the_reader_keeps_their_place(page, site):
    crowd = [Story(f"place-{n}").at(n).start(f"worker-{n}", project="place") for n in range(25)]
    crowd[12].start("helper", parent="worker-12", project="place")
    send_stories(site, *crowd, now="30s")
    visit(page, site, "/?project=place")
    page.get_by_label("Search").press_sequentially("pla")
    expect(page).to_have_url(re.compile("q=pla&"))
    page.get_by_text("1 subagent").click()
    reading = page.get_by_role("link", name="worker-12")
    reading.focus()
    page.evaluate("scrollTo(0, 400)")
    before = reading.bounding_box()["y"]

    send_stories(site, crowd[0].run("worker-0").asks(reason="a password"), now="0s")

    expect(page.locator("#needs_you")).to_contain_text("It waits for you (a password).", timeout=FOLLOWS_WITHIN_MS)
    expect(page).to_have_title("(1) Fleet · Headway")
    assert reading.bounding_box()["y"] == pytest.approx(before, abs=1)
    expect(reading).to_be_focused()
    expect(page.get_by_role("link", name="helper")).to_be_visible()
    expect(page.get_by_label("Search")).to_have_value("pla")


def test_a_row_that_moves_keeps_its_focus_and_its_fold(page, site):
    story = Story("moving").start("lead", project="moving").start("aide", parent="lead", project="moving")
    send_stories(site, story)
    visit(page, site, "/?project=moving")
    page.get_by_text("1 subagent").click()
    page.get_by_role("link", name="lead").focus()
    send_stories(site, story.run("lead").asks())
    expect(names(page, "needs_you")).to_have_text(["lead"], timeout=FOLLOWS_WITHIN_MS)
    expect(page.get_by_role("link", name="lead")).to_be_focused()
    expect(page.get_by_role("link", name="aide")).to_be_visible()


def test_filters_live_in_the_url_and_work_by_keyboard(page, site):
    send_stories(
        site,
        Story("filter-1").start("alpha", project="filters", runtime="codex", task="docs"),
        Story("filter-2").start("beta", project="filters", runtime="python").fails(),
        Story("filter-3").start("gamma", project="filters", runtime="python").claims_done(),
    )
    visit(page, site, "/")
    page.get_by_label("Project").select_option("filters")
    page.get_by_label("Runtime").select_option("python")
    expect(page).to_have_url(f"{site.url}/?runtime=python&project=filters")
    expect(names(page, "page")).to_have_text(["beta", "gamma"])
    page.get_by_label("State").select_option("failed")
    expect(names(page, "page")).to_have_text(["beta"])
    page.reload()
    expect(page.get_by_label("State")).to_have_value("failed")
    expect(names(page, "page")).to_have_text(["beta"])

    visit(page, site, "/?project=filters")
    page.keyboard.press("/")
    page.keyboard.type("ALPH")
    expect(names(page, "page")).to_have_text(["alpha"])
    page.keyboard.type("x")
    expect(page.locator("#no-match")).to_be_visible()

    visit(page, site, "/?project=filters")
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(site.url + run_link("alpha", "filter-1"))


def test_snooze_acknowledge_and_dismiss(page, site):
    send_stories(site, Story("buttons").start("importer", project="buttons").fails())
    visit(page, site, "/?project=buttons")
    page.get_by_text("Snooze", exact=True).click()
    page.get_by_role("button", name="8 hours").click()
    expect(page.locator("#needs_you .tag")).to_have_text(re.compile("Snoozed for (8h|7h 59m)"))
    expect(page.get_by_role("button", name="8 hours")).to_be_hidden()
    (incident,) = site.get("incidents", operation="buttons")["incidents"]
    left = datetime.fromisoformat(incident["snoozed_until"]) - datetime.now(UTC)
    assert left.total_seconds() == pytest.approx(8 * 3600, abs=120)

    visit(page, site, "/incidents")
    page.get_by_role("link", name="importer in buttons").click()
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator("#verdict")).to_contain_text("Acknowledged")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#verdict .state")).to_have_text("Dismissed")
    assert [(run["state"], run["attention"]) for run in site.runs(operation="buttons")] == [("failed", False)]
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#verdict")).to_contain_text(re.compile("Failed.*Acknowledged", re.S))


def test_a_doubt_with_no_incident_is_dismissed_as_a_run(page, site):
    send_stories(site, Story("doubt").start("quiet/one", project="doubt"), now="10m")
    visit(page, site, "/?project=doubt")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#needs_you")).to_have_count(0)
    assert [(run["state"], run["attention"]) for run in site.runs(operation="doubt")] == [("uncertain", False)]


def test_the_graph_marks_the_cycle_and_the_edge_to_break(page, site):
    story = deadlock("graph", project="graph")
    story.start("asker").asks("the owner", authority="approval").start("poller").waits_on("CI", "external")
    send_stories(site, story, now="10m")
    visit(page, site, "/?project=graph")
    page.get_by_role("link", name="Break the deadlock: give c what it waits for from a.").click()
    expect(page.locator(".frame")).to_have_text("Deadlock")
    expect(page.locator(".edge-label.break")).to_contain_text(re.compile(r"Break here\s*(9m|10m)"))
    expect(page.locator("#edges li", has_text="the wait to break")).to_contain_text("c waits on a")
    expect(page.locator(".node.human .label")).to_have_text("the owner")
    expect(page.locator(".node.external .label")).to_have_text("CI")
    frame = page.locator(".frame rect").bounding_box()
    boxes = {node.locator(".label").text_content(): node.bounding_box() for node in page.locator(".node").all()}
    framed = [n for n, b in boxes.items() if all(0 < b[at] - frame[at] < frame[size] for at, size in AXES)]
    assert sorted(framed) == ["a", "b", "c"]

    send_stories(site, story.at(0).run("c").stops_waiting("a"))
    expect(page.locator(".frame")).to_have_count(0, timeout=FOLLOWS_WITHIN_MS)
    page.locator(".graph svg a", has_text="queued").click()
    expect(page.locator("h1")).to_contain_text("queued")


def test_a_run_shows_its_signals_chart_checks_and_trace(page, site):
    story = Story("history").start("teller", checks=["tests"], trace_id="a b/c").progresses("v1").spends(0.25)
    story.after("1m").calls("ls", "files").spends(0.5).claims_done().after("1s").is_checked("tests", "failed")
    send_stories(site, story, now="2m")
    visit(page, site, "/runs/teller")
    expect(page.locator("#verdict .state")).to_have_text("False success")
    expect(page.locator("#signal-progress")).to_contain_text(re.compile(r"Declared 2m.* ago"))
    expect(page.locator(".chart p")).to_have_text(
        ["Activity1 call", "Useful progress1 time", "Spend so far$0.75", "Verdict"]
    )
    expect(page.locator("#checks li")).to_contain_text(re.compile(r"Failed\s+tests\s+by checker"))
    expect(page.locator("#trace a")).to_have_attribute("href", "https://tracer.example/traces/a%20b%2Fc")


def test_hostile_names_stay_text_on_every_page_and_fit_a_phone(page, site):
    long = HOSTILE + "\x1b[31m\u202e" + "W" * 300
    labels = dict.fromkeys(("agent", "project", "runtime", "job", "task", "owner", "trace_id"), long)
    story = Story(long).start(long, checks=[long], **labels).calls("in", "out", tool=long)
    story.asks(long, reason=long, authority=long).is_checked(long, "failed", source=HOSTILE)
    send_stories(site, story)
    (incident,) = site.get("incidents", operation=long)["incidents"]
    page.set_viewport_size({"width": 360, "height": 700})
    paths = [run_link(long, long), operation_link(long), f"/incidents/{incident['id']}"]
    for path in ["/", "/incidents", "/schedules", "/sources", *paths]:
        visit(page, site, path)
        text = page.locator("#page").text_content()
        assert HOSTILE in text, path
        assert not re.search("[\x1b\u202e]", text + page.title()), path
        assert page.locator("#page img, #page script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_chosen_theme_outlasts_the_page(page, site):
    def ground():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    visit(page, site, "/schedules")
    light = ground()
    page.get_by_label("Switch between light and dark").click()
    visit(page, site, "/incidents")
    assert ground() != light


GREEN_THINGS = """() => [...document.querySelectorAll('body *')].filter((element) => {
    const colours = [getComputedStyle(element).color, getComputedStyle(element, '::before').backgroundColor];
    const isGreen = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map(Number);
        return g > r + 40 && g > b + 20;
    };
    return element.checkVisibility() && colours.some(isGreen);
}).length"""


def test_an_empty_fleet_teaches_and_a_lost_server_stops_showing_green(page, server):
    visit(page, server, "/")
    expect(page.locator("#welcome")).to_contain_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={server.url}")
    expect(page.locator("#welcome")).to_contain_text(
        "without setup: claude-code, codex, copilot-cli, gemini-cli, openclaw, opencode."
    )
    expect(page.locator("#welcome")).to_contain_text("headway connect claude-code")
    send_stories(server, Story().start("first"))
    expect(page.get_by_text("Nothing needs you")).to_be_visible(timeout=FOLLOWS_WITHIN_MS)
    assert page.evaluate(GREEN_THINGS)

    # A server that hangs is harder to notice than one that is gone.
    server.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text("lost the Headway server")
        expect(page.get_by_text("Nothing needs you")).to_be_hidden()
        expect(page).to_have_title(re.compile("^Not live"))
        assert page.evaluate(GREEN_THINGS) == 0
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()

    server.process.kill()
    expect(page.get_by_role("alert")).to_be_visible(timeout=FOLLOWS_WITHIN_MS)
    # The browser itself logs each connection that fails.
    page.excused = "net::ERR_"
