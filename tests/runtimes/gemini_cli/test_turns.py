"""Where a run begins and ends."""

import pytest

from tests.runtimes.following import Follower, essentials, outline
from tests.runtimes.gemini_cli.session import ID, SHELL

DONE = "no_check_declared"


@pytest.mark.parametrize(
    "text",
    [
        "I ran the following shell command:\n```sh\nls\n```",
        "Here is the user's editor context as a JSON object.",
        "<hook_context>The build is red.</hook_context>",
        "- **Workspace Directories:**\n  - /srv/other",
        "User has manually exited Plan Mode. Switching to Default mode.",
    ],
)
def test_context_that_asks_for_no_reply_starts_no_run(session, text):
    session.prompt()
    session.reply()
    session.prompt(text)
    assert outline(session.check(600)) == DONE


@pytest.mark.parametrize(
    ("text", "after_s", "expected"),
    [
        ("Please continue.", 1, "starting"),
        ("Please continue.", 60, f"{DONE} starting"),
        ("[System: You previously returned an empty response.]", 1, "starting"),
        ("[Headway] The check failed.", 60, "starting"),
        ("Now commit", 0.01, f"{DONE} starting"),
    ],
)
def test_only_a_person_s_prompt_starts_a_run(session, text, after_s, expected):
    session.prompt()
    session.reply()
    session.prompt(text, after_s=after_s)
    assert outline(session.check()) == expected


def test_a_hook_s_reason_continues_the_run(session):
    session.prompt()
    session.reply()
    session.message("warning", "Agent execution blocked: Run the tests")
    session.prompt("Run the tests")
    assert outline(session.check()) == "starting"


def test_a_custom_command_is_titled_as_typed_and_starts_a_run_each_time(session):
    for _ in range(2):
        session.prompt("Review the changes in this branch", displayContent=[{"text": "/review"}])
        session.reply()
    assert [run.title for run in session.check().runs] == ["/review", "/review"]


def test_the_session_s_summary_is_its_title(session):
    session.prompt()
    session.write({"$set": {"summary": "Mend the discount"}})
    assert session.check().runs[0].title == "Mend the discount"


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("error", "[API Error: quota exceeded for /srv/secret]", "It failed (api error)."),
        ("error", "The model response was blocked due to safety settings.", "It failed (response blocked)."),
        ("info", "A potential loop was detected. The request has been halted.", "It failed (loop detected)."),
        ("info", "The session has reached the maximum number of turns: 5.", "It failed (max turns)."),
        ("info", "Agent execution stopped: not now", "It was cancelled (stopped by hook)."),
    ],
)
def test_a_notice_ends_the_turn(session, kind, text, expected):
    session.prompt()
    session.message(kind, text)
    assert session.check(600).runs[0].why == expected


def test_other_errors_and_those_after_the_reply_fail_nothing(session):
    session.prompt()
    session.message("error", "MCP server 'docs' failed to start")
    session.reply()
    session.message("error", "[API Error: while compressing]")
    assert outline(session.check(600)) == DONE


def test_a_reply_after_an_error_takes_the_failure_back(session):
    session.prompt()
    session.message("error", "[API Error: overloaded]")
    session.reply()
    assert outline(session.check()) == DONE


def test_an_empty_reply_to_a_result_ends_the_turn(session):
    session.prompt()
    session.call("read_file", "text", file_path="a.py")
    session.reply([])
    assert outline(session.check(600)) == DONE


def test_taking_back_a_turn_that_had_results_is_an_interruption(session):
    prompt = session.prompt()
    session.call("read_file", "text", file_path="a.py")
    session.write({"$rewindTo": prompt["id"]})
    assert outline(session.check(600)) == "cancelled"


def test_a_compression_in_mid_turn_is_no_prompt(session):
    session.prompt()
    session.call("read_file", "text", file_path="a.py")
    session.write({"$set": {"sessionId": ID}})
    copies = [("user", "<state_snapshot>"), ("gemini", "Got it. Thanks for the additional context!"), ("user", "Fix")]
    follower = Follower(session.path.parent)
    for index, (kind, text) in enumerate(copies):
        session.write({"id": f"copy{index}", "timestamp": session.time, "type": kind, "content": [{"text": text}]})
        assert outline(follower.look(session.at)) == "progress"
    assert '"compacted"' in follower.evidence


def test_history_that_is_written_again_message_by_message_is_no_prompt(old_session):
    for text in ("Explain", "Fix it"):
        old_session.prompt(text)
        old_session.call("read_file", text, file_path=text)
    old_session.prompt("Explain", after_s=0.01)
    old_session.message("gemini", [{"text": "It adds."}], after_s=0)
    old_session.prompt("Fix it", after_s=0)
    old_session.write({"$set": {"messages": []}})
    assert outline(old_session.check()) == "cancelled progress"


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("I will now run the tests.", 30, "silent!"),
        ("That fixed it.\n\nNext, I'll commit. This keeps the work safe.", 40, "silent!"),
        ("Here is the new file.", 900, "silent!"),
        ("The cause is in the discount.", 27, "silent!"),
        ("Running the tests that you named.", 27, "silent!"),
        ("现在运行测试。", 24, "silent!"),
        ("I will now run the tests.", None, "silent!"),
        ("The tests pass.", None, DONE),
        ("The change is an experiment. I'll revert it later.", 13, DONE),
        ("Naprawiłem obliczanie sumy koszyka. Wszystkie testy przechodzą. " * 8, 170, DONE),
        ("Pushed the commit 474ebf151be847186e6bc2c1381a8f7d4beff4dd.", 40, DONE),
        ("I will run the tests next.\n\nThey pass, and the work is done.", 20, DONE),
        ("It is fixed. Let me know if anything is missing.", 20, DONE),
        ("It is fixed. I will commit if you want.", 20, DONE),
    ],
)
def test_a_reply_that_may_hide_a_call_is_no_claim(old_session, text, tokens, expected):
    old_session.prompt()
    old_session.reply(text, output=tokens)
    assert outline(old_session.check(600)) == expected


def test_where_calls_are_written_at_once_such_a_reply_is_a_claim(session):
    session.prompt()
    session.reply("I will remember that.", output=30)
    assert (outline(session.check()), outline(session.check(5))) == ("starting", DONE)


def test_a_late_call_withdraws_a_claim_and_changes_no_later_event(old_session):
    live, again = Follower(old_session.path.parent), Follower(old_session.path.parent)
    old_session.prompt()
    old_session.start(("write_file", {"file_path": "a.py"}), text="The cause is clear.", output=None)
    assert outline(live.look(old_session.at)) == DONE
    old_session.finish(after_s=30)
    assert outline(live.look(old_session.at)) == "progress"
    old_session.reply()
    assert essentials(live.look(old_session.at)) == essentials(again.look(old_session.at))
    extra = [event.kind for key, event in live.events.items() if key not in again.events]
    assert (extra, again.events.keys() - live.events.keys()) == (["claimed_done", "closing_message"], set())


def test_late_results_of_an_interrupted_turn_leave_the_next_one_alone(old_session):
    old_session.prompt()
    old_session.reply("")
    old_session.message("info", "Request cancelled.")
    old_session.prompt("Try another way", after_s=0.01)
    call = {"id": "late", "name": SHELL, "status": "cancelled"}
    old_session.message("gemini", "", after_s=0.1, toolCalls=[call])
    assert [run.state for run in sorted(old_session.check().runs, key=lambda r: r.started_at)] == [
        "cancelled",
        "working",
    ]


def test_parallel_subagents_are_told_apart_by_their_prompts(session):
    session.prompt()
    session.start(*(("invoke_agent", {"agent_name": name, "prompt": f"Do {name}"}) for name in ("docs", "tests")))
    docs, _ = session.subagent("a1", "Do docs"), session.subagent("a2", "Do tests")
    docs.call("complete_task")
    session.at = docs.at
    states = {run.agent: run.state for run in session.check().runs}
    assert states == {"gemini": "waiting", "docs": "unverified", "tests": "working"}
    session.finish("[Operation Cancelled]", status="cancelled")
    states = {run.agent: run.state for run in session.check(600).runs}
    assert states == {"gemini": "cancelled", "docs": "unverified", "tests": "cancelled"}


def test_a_subagent_shows_that_a_reply_was_not_the_last(old_session):
    old_session.prompt()
    old_session.start(("invoke_agent", {}), text="This is one for the generalist.", output=None)
    old_session.subagent("a1", "Do it")
    assert outline(old_session.check(5)) == "on_agent starting"


def test_a_receipt_is_partial_without_the_subagent_s_file(session):
    session.prompt()
    session.call("invoke_agent", "Subagent 'generalist' finished.\nTermination Reason: GOAL", agent_name="generalist")
    session.reply()
    assert session.check().runs[0].receipt.partial
