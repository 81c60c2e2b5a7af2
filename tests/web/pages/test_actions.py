"""What the buttons touch, and what the lists show, in a real Chromium."""

import re

from playwright.sync_api import expect

from tests import live
from tests.cli.command import headway
from tests.engine.test_receipts import does, stops
from tests.finished import finished
from tests.story import Story
from tests.web.pages.browsing import names, row, visit
from tests.web.pages.stories import send_stories


def in_attention(site, project):
    return sorted(run["run"] for run in site.runs(project=project, attention=True))


def test_dismissing_a_jobs_failures_leaves_its_stuck_run(page, site):
    labels = {"job": "sync", "project": "jobs"}
    nights = [Story(f"jobs-{n}").at(n).start(f"night-{n}", **labels).fails() for n in range(2)]
    send_stories(site, *nights, Story("jobs-2").at(5).start("live", **labels).repeats(8).spends(2.0), now="1m")
    visit(page, site, "/?project=jobs")
    expect(names(page, "needs_you")).to_have_text(["live", "night-1"])
    # Acknowledging would cover the stuck run too.
    expect(row(page, "night-1").locator(".actions")).to_have_text("Incident with 1 other run Dismiss 2")
    page.get_by_role("button", name="Dismiss 2").click()
    expect(page.locator("#toast")).to_contain_text("Dismissed “night-1” and 1 other run (failed).")
    expect(names(page, "needs_you")).to_have_text(["live"])
    assert in_attention(site, "jobs") == ["live"]

    page.get_by_role("link", name="live").click()
    expect(page.locator("#about")).to_contain_text("Spent without progress$2.00")
    expect(page.locator("#about")).not_to_contain_text("per progress")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#verdict")).to_contain_text("Dismissed by local user")
    assert "1 dismissed run</a> is still stuck" in site.http.get("/").text
    page.get_by_role("button", name="Bring back").click()
    expect(page.locator("#toast")).to_have_text("Brought back “live”.")
    assert in_attention(site, "jobs") == ["live"]


def test_a_double_click_dismisses_one_row_and_a_lost_server_is_named(page, site):
    stories = (Story(f"twice-{n}").at(n).start(name, project="twice").fails() for n, name in enumerate(["..", "next"]))
    send_stories(site, *stories, now="1m")
    visit(page, site, "/?project=twice")
    page.get_by_role("button", name="Dismiss").first.click()
    # The second click comes after the next row has taken the place of the first.
    expect(names(page, "needs_you")).to_have_text(["next"])
    expect(page.locator("html")).not_to_have_attribute("data-acting", "")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#toast")).to_have_text("Brought back “..” (failed).")
    assert in_attention(site, "twice") == ["..", "next"]

    page.excused = "net::ERR_"
    page.route("**/api/v1/dismiss", lambda route: route.abort())
    page.get_by_role("button", name="Dismiss").first.click()
    expect(page.locator("#toast")).to_contain_text("Headway did not answer")


def test_the_row_the_graph_the_run_and_status_name_the_wait_that_the_proposal_releases(page, site):
    # The newest wait is the writer's, but Headway can reach only the editor.
    story = Story("edge").start("editor", project="edge", source="sdk").waits_on("writer", source="sdk")
    story.at(1).start("writer", project="edge").waits_on("editor").at("10m").event("heartbeat", "editor", source="sdk")
    send_stories(site, story, now="10m")
    (proposal,) = site.get("recoveries", operation="edge")["recoveries"]
    assert (proposal["run"], proposal["edge"]["blocker"]) == ("editor", "writer")
    advice = "Break the deadlock: give editor what it waits for from writer."
    visit(page, site, "/?project=edge")
    expect(page.locator(".row .next")).to_have_text([advice, "A proposal awaits approval: release editor."])
    page.get_by_role("link", name="A proposal awaits").click()
    expect(page.locator("#edges li", has_text="the wait to break")).to_contain_text("editor waits on writer")
    assert "give <bdi>editor</bdi> what" in site.http.get("/runs/writer?operation=edge").text
    assert f"headway recover approve {proposal['id']}" in headway("status", "--data", site.data).stdout


def test_the_most_neglected_question_is_first_and_a_stuck_run_precedes_them_all(page, site):
    waiting = [Story(f"age-{n}").at("30m").start(f"young-{n}", project="age").asks() for n in range(35)]
    old = Story("age-old").start("old", project="age").asks(due_in_s=3500)
    for number in range(12):
        old.start(f"aide-{number}", parent="old", project="age").claims_done()
    send_stories(site, *waiting, old, Story("age-loop").at("59m").start("looper", project="age").repeats(8), now="1h")
    visit(page, site, "/?project=age")
    assert names(page, "needs_you").all_inner_texts()[:2] == ["looper", "old"]
    expect(row(page, "overdue").locator(".problem > .age")).to_have_text("1h")
    expect(row(page, "overdue").locator(".inside > summary")).to_have_text("12 subagents")
    expect(page).to_have_title("(37) Fleet · Headway")
    page.get_by_role("link", name="Show all 37").click()
    expect(page.locator("#needs_you .row")).to_have_count(37)
    expect(page.locator("#needs_you .count")).to_have_text("37")
    ranked = site.get("runs", project="age", order="urgency", limit=2)["runs"]
    assert [run["state"] for run in ranked] == ["stuck", "waiting"]
    keys = [[run["operation"], run["run"]] for run in site.runs(project="age")]
    assert site.http.post("/api/v1/dismiss", json={"runs": keys}).json()["count"] == 37


def test_a_search_leaves_the_section_and_back_returns_to_the_fold_and_the_place(page, site):
    done = [Story(f"back-{n}").start(f"done-{n}", project="back").claims_done() for n in range(25)]
    send_stories(site, *done, Story("back").start("run", agent="Émile", project="back").asks())
    visit(page, site, "/?only=working")
    page.get_by_label("Search").fill("émile asks a person")
    expect(names(page, "page")).to_have_text(["Émile"])
    expect(page).not_to_have_url(re.compile("only="))

    visit(page, site, "/")
    page.locator("#finished > summary").click()
    link = page.get_by_role("link", name="done-3", exact=True)
    link.scroll_into_view_if_needed()
    before = link.bounding_box()["y"]
    link.click()
    expect(page.locator("h1")).to_contain_text("done-3")
    send_stories(site, Story("back-new").start("newcomer").asks())
    page.go_back()
    expect(link).to_be_focused()
    assert abs(link.bounding_box()["y"] - before) <= 1
    assert page.evaluate("scrollY") > 0


def test_a_bad_address_gets_a_page_and_the_api_still_gets_json(page, site):
    page.excused = "status of 40"
    for path, text in [("/fleet", "There is no such page"), ("/?state=lost", "State cannot be 'lost'; it is one of")]:
        visit(page, site, path)
        expect(page.locator("#error")).to_contain_text(text)
    assert site.http.get("/api/v1/runs/nowhere", headers={"Accept": "text/html"}).json()["status_code"] == 404


def test_a_viewer_is_named_and_gets_no_buttons(page, site):
    story = Story("viewed").start("viewed", project="viewed").repeats(8)
    send_stories(site, story, now="40s")
    (proposal,) = live.until(lambda: site.get("recoveries", operation="viewed")["recoveries"])
    visit(page, site, "/?project=viewed")
    page.get_by_role("link", name="Log in").click()
    page.get_by_label("Token").fill(live.make_token(site.data, "vera", "viewer"))
    page.keyboard.press("Enter")
    expect(page.locator("#user")).to_have_text("vera (viewer)")
    expect(names(page, "needs_you")).to_have_text(["viewed"])
    for path in ("/?project=viewed", "/runs/viewed", f"/incidents/{proposal['incident']}"):
        text = page.request.get(site.url + path).text()
        assert ("awaits approval" in text, "data-post" in text, "<textarea" in text) == (True, False, False), path
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("button", name="Dismiss")).to_be_visible()
    expect(page.get_by_role("link", name="Log in")).to_be_visible()


def test_the_tally_leads_to_its_section_and_a_false_claim_is_named_among_the_incidents(page, site):
    claim = stops(does(Story("boast").start("boaster", project="tally"), "edit red"), "tests_pass")
    send_stories(site, finished("untested", "edit", project="tally"), claim, now="5s")
    visit(page, site, "/?project=tally")
    page.get_by_role("link", name="1 to follow up").click()
    expect(page.locator(":target h2")).to_contain_text("To follow up")
    visit(page, site, "/incidents")
    expect(row(page, "boaster in tally")).to_contain_text("False claim")
