"""Runs, waits, subagents and endings."""

import pytest

from tests.runtimes.copilot_cli.log import Log
from tests.runtimes.following import outline

DONE = "no_check_declared"
HOUR = 3600


def test_a_prompt_clears_the_failure_before_it(log):
    log.prompt().mark("start").mark("end").add("session.error", errorType="rate_limit", message="Slow down")
    assert (outline(log.check()), log.runs()[0].why) == ("failed!", "It failed (rate limit).")
    assert outline(log.prompt("Again").say().check()) == f"failed {DONE}"


def test_a_scheduled_prompt_is_a_job_and_shows_nobody_the_failure_before_it(log):
    log.prompt().add("session.error", errorType="query")
    log.prompt("Tick", source="schedule-1").add("session.error", errorType="query")
    assert outline(log.check()) == "failed! failed!"
    assert outline(log.prompt("Tick", source="schedule-1").say().check()) == f"failed! failed {DONE}"


@pytest.mark.parametrize("fields", [{"delivery": "steering"}, {}, {"source": "skill-pdf"}])
def test_a_message_during_a_turn_starts_no_run(log, fields):
    [run] = log.prompt().edit().prompt("And the docs", **fields).edit("README.md").say().runs()
    assert (run.reason, run.receipt.files_changed, run.title) == (DONE, 2, "Fix the cart.")


def test_what_is_sent_along_with_a_prompt_neither_reopens_a_run_nor_makes_one(log):
    log.prompt().say().prompt("How to read PDFs", source="skill-pdf")
    log.prompt("Read it", delivery="idle").prompt("And sum it up", delivery="queued").say()
    first, second = log.runs()
    assert (first.reason, second.reason, second.title.endswith(" Read it")) == (DONE, DONE, True)


def test_a_prompt_long_after_an_unfinished_turn_is_a_run_of_its_own(log):
    assert outline(log.prompt().edit().prompt("Next", after_s=60).say().check()) == f"cancelled {DONE}"


def test_a_stop_hook_that_forces_the_same_reply_is_a_loop_of_one_run(log):
    log.prompt().say("I need the key.")
    for _ in range(6):
        log.add("hook.end", hookType="agentStop", output={"decision": "block", "reason": "Keep going."})
        log.prompt("Keep going.", delivery="queued").say("I need the key.")
    assert outline(log.check()) == "loop*!"


def test_a_person_who_gets_the_same_reply_each_time_is_no_loop(log):
    for _ in range(6):
        log.prompt("Keep going.").say("I need the key.")
    assert {run.reason for run in log.runs()} == {DONE}


def test_new_intents_descriptions_and_shell_ids_hide_no_loop(log):
    log.prompt()
    for attempt in "abc":
        log.call("report_intent", {"intent": f"Trying {attempt}"}, "Intent logged").bash("make", "No rule", 2)
    assert outline(log.check()) == "loop!"


def test_a_log_that_marks_no_requests_ends_with_its_last_words(log):
    log.marks_requests = False
    log.prompt().say("I will look.").begin("bash", {"command": "ls"})
    assert outline(log.check()) == "tool_running"
    assert outline(log.finish("a\n<exited with exit code 0>").say().check(HOUR)) == DONE


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (lambda log: log.finish(error={"code": "rejected", "message": "No"}), "cancelled"),
        (lambda log: log.finish(error={"code": "rejected", "message": "No"}).edit().say(), DONE),
        (lambda log: log.finish().add("hook.start", hookType="agentStop"), DONE),
        (lambda log: log.finish(), "silent!"),
        (lambda log: log.finish().say("").add("session.error", errorType="query"), "failed!"),
        (lambda log: log.finish().say("Half a sen").add("abort"), "cancelled"),
        (lambda log: log.finish().say().add("abort", after_s=5).add("session.error", errorType="query"), DONE),
        (lambda log: log.add("session.error", errorType="mcp"), "tool_silent!"),
        (lambda log: log.add("abort", reason="autopilot_credit_limit"), "failed!"),
        (lambda log: log.shut_down("error"), "failed!"),
        (lambda log: log.shut_down().add("abort"), "cancelled"),
        (lambda log: log.add("session.resume"), "cancelled"),
        (lambda log: log.add("session.resume", sessionWasActive=True).finish().say(), DONE),
    ],
)
def test_how_a_run_ends_after_a_call(log, ending, expected):
    assert outline(ending(log.prompt().begin("deploy", {})).check(HOUR)) == expected


def test_a_filtered_reply_is_no_claim(log):
    usage = {"interactionType": "conversation-agent", "finishReason": "content_filter"}
    log.prompt().mark("start").add("session.usage_record", usage=usage).add("assistant.message", content="No.")
    assert log.mark("end").runs()[0].why == "It failed (content filter)."


def test_a_prompt_that_fails_before_it_is_written_is_a_failed_run(log):
    assert not log.add("session.error", errorType="authentication").runs()
    assert outline(log.add("session.error", errorType="authentication", originatingMessageId="m").check()) == "failed!"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"success": True}, f"{DONE}*!"), ({"success": False}, "progress"), ({"outcome": "blocked"}, "failed!")],
)
def test_the_summary_of_an_accepted_task_is_the_closing_message(log, fields, expected):
    log.prompt().bash("pytest", "1 failed in 0.1s", 1).begin("task_complete", {})
    log.add("session.task_complete", summary="All tests pass.", **fields).finish()
    assert outline(log.check()) == expected
    assert ("claim_contradicted" in log.runs()[0].findings) == expected.startswith(DONE)


def test_a_subagents_permission_prompt_is_its_own_and_the_parent_is_queued_behind_it(log):
    log.prompt().delegate("a").begin("bash", {"command": "rm x"}, agent="a")
    log.add("permission.requested", requestId="r", permissionRequest={"toolCallId": log.call_id})
    assert outline(log.check(HOUR)) == "on_agent needs_human!"
    assert outline(log.add("permission.completed", requestId="r").check()) == "on_agent tool_running"
    assert outline(log.add("abort").check(HOUR)) == "cancelled cancelled"


def test_a_permission_that_a_hook_answers_waits_on_nobody(log):
    log.prompt().begin("bash", {"command": "rm x"}).add("permission.requested", requestId="r", resolvedByHook=True)
    assert outline(log.check()) == "tool_running"


def test_a_parent_that_its_subagents_end_does_not_wake_has_made_its_claim(log):
    log.prompt().delegate("a", mode="background").say("Started it.")
    assert outline(log.check()) == "on_agent starting"
    log.add("subagent.completed", agent="a", cancelled=True)
    assert outline(log.check(1)) == "on_agent cancelled"
    assert outline(log.check(HOUR)) == f"{DONE} cancelled"


def test_polling_a_subagent_is_no_loop_and_a_message_puts_it_back_to_work(log):
    log.prompt().delegate("a", mode="background")
    for _ in range(5):
        log.call("read_agent", {"agent_id": "a-1", "wait": True}, "Agent is still running after waiting 30s.")
    assert outline(log.begin("read_agent", {"agent_id": "a-1", "wait": True}).check()) == "on_agent starting"
    log.say(agent="a").finish("Agent is idle.").say().prompt("More", agent="a")
    assert outline(log.check()) == f"{DONE} starting"
    assert "stuck" not in [change.state for change in log.runs()[0].history]


def test_a_subagent_whose_start_is_lost_is_known_by_the_call_that_its_records_name(log):
    log.prompt().begin("task", {})
    log.add("tool.execution_start", parentToolCallId=log.call_id, toolCallId="inner", toolName="bash")
    assert outline(log.check()) == "on_agent tool_running"


def test_a_subagent_that_fails_after_an_empty_reply_has_failed(log):
    log.prompt().delegate("a").say("", agent="a").add("subagent.failed", after_s=5, agent="a", error="None")
    assert outline(log.finish(error={"message": "None"}).edit().say().check()) == f"{DONE} failed!"


def test_a_planned_long_wait_is_not_silence(log):
    log.prompt().begin("bash", {"command": "make all", "initial_wait": 1800})
    assert (outline(log.check(1700)), outline(log.check(HOUR))) == ("tool_running", "tool_silent!")


@pytest.mark.parametrize(
    ("command", "arguments", "expected"),
    [("make all", {}, f"{DONE}*!"), ("make all", {"detach": True}, DONE), ("npm run dev", {}, DONE)],
)
def test_an_unattended_run_that_exits_before_its_command_needs_attention(log, command, arguments, expected):
    log.prompt().headless().start_shell(command, **arguments).say()
    assert outline(log.check(HOUR)) == DONE
    assert outline(log.shut_down().check()) == expected


def test_a_session_is_unattended_until_its_system_prompt_changes(log):
    log.prompt().headless().say().shut_down().add("session.resume").prompt().say().shut_down()
    log.add("session.resume").prompt().add("system.message", content="You are an interactive tool.")
    log.add("system.message", agent="a", content="You are running in non-interactive mode.").say()
    assert [run.unattended for run in log.runs()] == [True, True, False]


def test_a_fork_repeats_no_run_of_its_original(log, home):
    log.prompt().edit().say()
    fork = Log(home, "s2", at=log.at + 5)
    with fork.path.open("a") as file:
        file.writelines(log.path.read_text().splitlines(keepends=True)[1:])
    fork.add("session.resume").prompt("Now explain it").say()
    assert [(run.operation, run.steps) for run in fork.runs()] == [("s1", 1), ("s2", 0)]


def test_a_session_that_copilot_starts_for_itself_is_left_out(home):
    report = Log(home, detachedFromSpawningParentSessionId="s0").prompt().add("session.error").check()
    assert (report.runs, report.problems) == ([], [])


@pytest.mark.parametrize("fields", [{"phase": "commentary"}, {"chunkIndex": 0, "chunkCount": 2}])
def test_the_first_message_of_a_subagents_reply_is_no_claim(log, fields):
    log.prompt().delegate("a").say("I will look at the cart.", agent="a", **fields)
    assert outline(log.check()) == "on_agent starting"
    _, child = log.call("view", {"path": "cart.py"}, agent="a").say(agent="a", phase="final_answer").runs()
    assert [step.state for step in child.history].count("unverified") == 1


@pytest.mark.parametrize("kind", ["session", "notification"])
def test_an_error_that_the_terminal_or_an_extension_logs_fails_no_run(log, kind):
    assert outline(log.prompt().say().add("session.error", errorType=kind).check()) == DONE
