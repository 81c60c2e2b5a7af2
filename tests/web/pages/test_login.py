import re

from playwright.sync_api import expect

from tests import live
from tests.cli.command import headway
from tests.story import Story
from tests.web.pages.browsing import visit
from tests.web.pages.stories import send_stories

POST = """(csrf) => fetch("/api/v1/runs/absent/dismiss", {method: "POST", headers: {"X-CSRF-Token": csrf}})
  .then((reply) => reply.status)"""


def test_a_person_gets_in_by_a_token_or_a_link_and_is_never_sent_to_another_site(page, tmp_path):
    viewer = live.make_token(tmp_path / "data", "reader", "viewer")
    operator = live.make_token(tmp_path / "data", "me", "writer", "operator")
    page.excused = "status of 40"
    with live.Server(tmp_path / "data", "--require-token") as server:
        page.goto(f"{server.url}/incidents?page=1")
        expect(page.locator("#command")).to_have_text("headway login")
        page.get_by_label("Token").fill(viewer)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(f"{server.url}/incidents?page=1")
        assert page.evaluate(POST, page.evaluate("localStorage.csrf")) == 403
        page.goto(headway("login", "--data", server.data).stdout.strip().replace("#", "?next=//localhost:1/#"))
        page.wait_for_url(f"{server.url}/")
        assert [page.evaluate(POST, csrf) for csrf in ("", page.evaluate("localStorage.csrf"))] == [403, 404]
        page.goto(f"{server.url}/login")
        page.get_by_role("button", name="Log out").click()
        page.get_by_text("You are logged out.").wait_for()
        assert page.request.get(f"{server.url}/pulse").status == 401

        server.http.headers.update(live.bearer(operator))
        send_stories(server, Story().start("run").fails())
        page.goto(server.url)
        page.get_by_label("Token").fill(operator)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#needs_you .tag")).to_have_text("Acknowledged")
        page.get_by_role("button", name="Dismiss").click()
        expect(page.locator("#finished")).to_contain_text("Dismissed by me")
        # An ended session leads back to the login, even from a page that needs none.
        visit(page, server, "/nowhere")
        page.context.clear_cookies()
        expect(page).to_have_url(re.compile("/login"))
