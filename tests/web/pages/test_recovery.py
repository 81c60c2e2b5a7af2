from playwright.sync_api import expect

from tests.cli.command import headway
from tests.live import until
from tests.recovery.harness import OneSourceStory


def test_the_operator_edits_and_approves_a_proposal_and_nobody_else_can(server, page):
    page.excused = "status of 401"
    server.send(
        OneSourceStory().start("a", agent="<b>clerk</b>").repeats(8, tool="</textarea><script>alert(1)</script>").rows
    )
    [proposal] = until(lambda: server.get("recoveries")["recoveries"])
    address = f"{server.url}/incidents/{proposal['incident']}"
    page.goto(address)
    expect(page.get_by_label("Message")).to_have_value(proposal["message"])
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#toast")).to_contain_text("headway login")
    page.goto(headway("login", "--data", server.data).stdout.strip())
    page.wait_for_url(f"{server.url}/")
    page.goto(address)
    page.get_by_label("Message").fill("Look in the archive.")
    server.send(OneSourceStory("other").start("b").rows)
    with page.expect_response(address):
        pass
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#recovery-1")).to_contain_text("Approved, with the message edited. By local operator.")
    assert server.get("recoveries/1")["message"] == "[Headway] Look in the archive."
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#recovery-1 .tag")).to_have_text("rejected")
