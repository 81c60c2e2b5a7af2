"""A person can tell which work a row is."""

import re

from tests.cli.command import flowing, headway
from tests.runtimes.claude_code.replay import check_at
from tests.runtimes.claude_code.transcript import Transcript
from tests.server.test_tailer import TRIMMED
from tests.story import Story


def without_details(text):
    """The lines without receipts, ages, costs and ids."""
    lines = [line for line in text.splitlines() if not line.startswith("   ")]
    return [flowing(re.sub(r"  \d+[smh]\b.*", "", line)) for line in lines]


def test_all_groups_runs_by_conversation_the_newest_first(tmp_path):
    cart, login = Transcript(tmp_path, "cart"), Transcript(tmp_path, "login", gitBranch="sso")
    cart.at("1m").user("Mend the cart").says()
    login.at("2m").user("Add a login").says()
    cart.at("3m").user("Now the totals").says()
    Story().at("10s").start("backup").claims_done().write(tmp_path / "backup.ndjson")
    assert without_details(headway("check", tmp_path, "--now", "last", "--all").stdout) == [
        "Quiet (4)",
        "Mend the cart · claude in shop on main",
        "claude --resume cart",
        "unverified Now the totals",
        "unverified Mend the cart",
        "",
        "Add a login · claude in shop on sso",
        "claude --resume login",
        "unverified",
        "",
        "unverified backup",
        "",
        "Nothing needs you.",
    ]


def test_a_title_is_printed_as_plain_text(tmp_path):
    Transcript(tmp_path).user("Mend [bold]it[/] :smile: \x1b[2J\x07\u202enow").says()
    for command in (["check"], ["check", "--all"], ["explain", "claude"]):
        assert "Mend [bold]it[/] :smile: now" in headway(*command, tmp_path, "--now", "last").stdout


def test_a_wait_for_permission_names_its_tool(tmp_path):
    [run] = check_at(TRIMMED / "d-permission", "waiting on permission", tmp_path, with_status=True).runs
    assert re.fullmatch(r"It waits for .* \(permission.*: Bash\)\.", run.why)


def test_another_wait_during_a_call_names_no_tool():
    story = Story().start("a").opens_call("c", "Bash").asks(reason="the budget", call="c")
    assert story.record("a").why == "It waits for you (the budget)."
