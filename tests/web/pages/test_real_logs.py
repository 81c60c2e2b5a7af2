"""The fleet's actions and search, on rows read from what the real Claude Code and Codex wrote."""

import os
import re
import shlex
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from headway.storage import key_value
from headway.storage.database import Database
from tests import live
from tests.cli.command import headway
from tests.web.pages.browsing import names, row, visit

RUNTIMES = Path(__file__).parents[2] / "runtimes"
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z")


def put(capture, folder, ended_ago_s, *, until_last=None):
    """Copy a capture's logs as if they had just been written, each up to the last line that has `until_last`."""
    texts = {path: path.read_text() for path in capture.rglob("*.json*")}
    if until_last:
        texts = {path: text[: text.index("\n", text.rindex(until_last)) + 1] for path, text in texts.items()}
    last = max(datetime.fromisoformat(at) for text in texts.values() for at in TIME.findall(text))
    shift = datetime.now(UTC) - timedelta(seconds=ended_ago_s) - last
    for path, text in texts.items():
        (copy := folder / path.relative_to(capture)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(TIME.sub(lambda at: (datetime.fromisoformat(at[0]) + shift).isoformat(), text))


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    home = tmp_path_factory.mktemp("laptop")
    claude, codex = RUNTIMES / "claude_code/captures", RUNTIMES / "codex/captures"
    put(claude / "b-loop/projects", home / ".claude/projects", 1, until_last='"tool_result"')
    put(claude / "g-401/projects", home / ".claude/projects", 600)
    put(claude / "e-subagent/projects", home / ".claude/projects", 300)
    put(codex / "v0.130.0-provider_error", home / ".codex/sessions", 1200)
    put(codex / "v0.177.3-subagent", home / ".codex/sessions", 300)
    (home / "data").mkdir()
    # Nothing is proposed for a run from before Headway's first start.
    with closing(Database(home / "data/headway.db")) as database, database.transaction() as connection:
        key_value.write(connection, "first_started_at", time.time() - 3600)
    with live.Server(home / "data", env={"PATH": os.environ["PATH"], "HOME": str(home)}) as server:
        live.until(lambda: len(server.runs()) == 7)
        yield server


def test_a_double_click_dismisses_codexs_failure_and_not_claude_codes_below_it(page, laptop):
    visit(page, laptop, "/?state=failed")
    expect(names(page, "needs_you")).to_have_text(["Summarise the inbox.", "Describe cart.py."])
    row(page, "Summarise the inbox.").get_by_role("button", name="Dismiss").dblclick(delay=150)
    expect(page.locator("#toast")).to_contain_text("Dismissed “Summarise the inbox.” (failed).")
    expect(page.locator("#finished")).to_contain_text("Dismissed by local user")
    assert [run["runtime"] for run in laptop.runs(state="failed", attention=True)] == ["claude-code"]
    assert "Dismissed by local user" in headway("explain", "fcf35eb3", "--data", laptop.data).stdout
    page.get_by_role("button", name="Undo").click()
    expect(names(page, "needs_you")).to_have_text(["Summarise the inbox.", "Describe cart.py."])


def test_a_search_finds_a_subagent_by_its_title_and_a_run_by_its_state(page, laptop):
    visit(page, laptop, "/")
    for words, found in [
        ("VENDOR notes", ["Collect the vendor notes into notes.md"]),
        ("claude failed", ["Describe cart.py."]),
        ("review cart", ["Have a subagent review the cart.", "Review cart module"]),
    ]:
        page.get_by_label("Search").fill(words)
        expect(page.locator("#page .name:visible")).to_have_text(found)


def test_a_first_approval_leads_through_the_login_and_back_with_its_edited_message(page, laptop):
    page.excused, message = "status of 401", "Stop searching.\n\n\tRead <b>cart.py</b> instead."
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, laptop, "/incidents")
    expect(row(page, "Stuck")).to_contain_text("Proposal awaits approval")
    visit(page, laptop, "/?q=stuck")
    expect(page.locator(".proposal")).to_have_text("A proposal awaits approval: nudge claude.")
    names(page, "needs_you").click()
    page.get_by_label("Message").fill(message)
    address = page.url
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#purpose")).to_be_visible()
    _, *command = shlex.split(page.locator("#command").inner_text())
    page.get_by_label("Token").fill(headway(*command).stdout)
    page.keyboard.press("Enter")
    expect(page).to_have_url(address)
    expect(page.locator("#user")).to_have_text("local operator")
    expect(page.get_by_label("Message")).to_have_value(message)

    page.get_by_role("button", name="Approve").dblclick(delay=150)
    expect(page.locator(".recovery")).to_contain_text("Approved, with the message edited. By local operator.")
    expect(page.locator("#toast")).to_have_text("Approved. Now give the agent the message.")
    page.locator(".recovery .copy").click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == f"[Headway] {message}"
