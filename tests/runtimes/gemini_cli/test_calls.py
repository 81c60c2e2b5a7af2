import pytest

from headway.runtimes.gemini_cli.calls import result_of
from tests.runtimes.following import outline
from tests.runtimes.gemini_cli.session import SHELL

OLD_END = "\nError: (none)\nExit Code: {}\nSignal: {}\nBackground PIDs: (none)\nProcess Group PGID: 7"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Output: (empty)\nProcess Group PGID: 7", (True, "", 0)),
        ("Output: Exit Code: 3\nfine\nProcess Group PGID: 7", (True, "Exit Code: 3\nfine", 0)),
        ('<untrusted_context source="x">\nOutput: no\nExit Code: 2\n</untrusted_context>', (False, "no", 2)),
        ("Output: half\nSignal: 9\nProcess Group PGID: 7", (False, "half", None)),
        ("Output too large. For full output see: /a/7.txt\nOutput: a\nExit Code: 1", (False, "a", 1)),
        ("Command: a\nb\nDirectory: (root)\nOutput: ok" + OLD_END.format(0, 0), (True, "ok", 0)),
        ("Command: a\nDirectory: (root)\nOutput: x" + OLD_END.format("(none)", 15), (False, "x", None)),
        ("Command was automatically cancelled.", (False, "Command was automatically cancelled.", None)),
        ("A summary of what it printed.", (None, "A summary of what it printed.", None)),
    ],
)
def test_a_command_s_result_is_read_from_its_text(output, expected):
    assert result_of(SHELL, "success", [{"functionResponse": {"response": {"output": output}}}])[:3] == expected


def test_a_new_description_or_process_id_hides_no_loop(session):
    session.prompt()
    for number, word in enumerate(["Build", "Compile again", "Retry it", "Once more"]):
        output = f"Output: no rule to make target\nExit Code: 2\nProcess Group PGID: {number}"
        session.call(SHELL, output, command="make", description=word)
    assert outline(session.check()) == "loop!"


def test_the_calls_of_one_reply_are_no_loop(session):
    session.prompt()
    session.start(*(("read_file", {"file_path": f"page{number}.py"}) for number in range(12)))
    session.finish("File not found", status="error")
    assert session.check().runs[0].state == "working"


def test_edits_that_show_code_about_errors_are_no_loop(session):
    session.prompt()
    shown = "Successfully modified file: a.py (1 replacements). Here is the updated code:\nError: failed to connect"
    for word in ["apple", "bridge", "cloud", "dune", "ember", "fjord", "grove", "harbor", "island", "jungle"]:
        session.call("replace", shown, file_path="a.py", old_string="x", new_string=word)
    assert outline(session.check()) == "progress"


def test_a_plan_and_a_failed_edit_change_no_file(session, project):
    session.prompt()
    session.call("write_file", file_path=f"{project}/plans/plan.md")
    session.start(("replace", {"file_path": "a.py"}))
    session.finish("0 occurrences found", status="error")
    assert session.check().runs[0].receipt.files_changed == 0


def test_a_background_command_s_output_counts_once_it_has_ended(session):
    session.prompt()
    session.call(SHELL, "Command is running in background. PID: 41. Initial output:", command="pytest")
    session.call("read_background_output", "Full Log Output:\ncollected 3 items", pid=41)
    assert outline(session.check()) == "on_external"
    session.call("list_background_processes", "- [PID 41] EXITED: `pytest` (Exit Code: 0)")
    session.call("read_background_output", "Full Log Output:\n=== 3 passed in 0.1s ===", pid=41)
    assert session.check().runs[0].receipt.tests == "passed"


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        (["read_file", "write_file"], "needs_human!"),
        (["write_file", SHELL], "tool_running"),
        (["web_fetch"], "tool_running"),
        (["exit_plan_mode"], "needs_human!"),
    ],
)
def test_the_log_alone_shows_a_wait_only_where_nothing_can_be_slow(session, tools, expected):
    session.prompt()
    session.start(*((tool, {}) for tool in tools))
    assert outline(session.check(60)) == expected


def test_a_stated_wait_for_approval_ends_when_the_call_runs(session):
    session.prompt()
    session.start((SHELL, {"command": "make"}))
    for status, expected in (("awaiting_approval", "needs_human!"), ("executing", "tool_running")):
        session.at += 1
        session.set_status(status)
        assert outline(session.check()) == expected


def test_tokens_do_not_overlap_and_are_priced(session):
    session.prompt()
    session.reply(output=50)
    (run,) = session.check().runs
    assert (run.tokens.input, run.tokens.cache_read, run.tokens.output) == (605, 400, 70)
    assert run.cost_usd == pytest.approx((605 * 1.25 + 400 * 0.125 + 70 * 10) / 1e6, rel=0.02)
