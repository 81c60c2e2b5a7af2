from playwright.sync_api import expect

from tests.cli.command import headway
from tests.live import until
from tests.recovery.harness import OneSourceStory
from tests.web.pages.browsing import visit


def test_the_operator_edits_and_approves_a_proposal_and_nobody_else_can(site, page):
    page.excused = "status of 401"
    story = OneSourceStory("clerk").start("a", agent="<b>clerk</b>")
    site.send(story.repeats(8, tool="</textarea><script>alert(1)</script>").rows)
    [proposal] = until(lambda: site.get("recoveries", operation="clerk")["recoveries"])
    path, panel = f"/incidents/{proposal['incident']}", page.locator(f"#recovery-{proposal['id']}")
    visit(page, site, path)
    expect(page.get_by_label("Message")).to_have_value(proposal["message"])
    page.get_by_role("button", name="Approve").click()
    page.wait_for_url("**/login?*")
    assert site.get(f"recoveries/{proposal['id']}")["state"] == "proposed"
    # A terminal opens the link in a new tab.
    tab = page.context.new_page()
    tab.goto(headway("login", "--data", site.data).stdout.strip())
    for each in (tab, page):
        each.wait_for_url(site.url + path)
    tab.close()
    page.get_by_label("Message").fill("Look in the archive.")
    with page.expect_response(site.url + path):
        site.send(OneSourceStory("clerk-2").start("b").rows)
    page.get_by_role("button", name="Approve").dblclick()
    expect(panel).to_contain_text("Approved, with the message edited. By local operator.")
    assert site.get(f"recoveries/{proposal['id']}")["message"] == "[Headway] Look in the archive."
    expect(page.locator("#toast")).to_have_text("Approved. It will be sent once.")
    page.get_by_role("button", name="Reject").click()
    expect(panel.locator(".tag")).to_have_text("rejected")
