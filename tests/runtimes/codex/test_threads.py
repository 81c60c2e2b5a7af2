import json
import os
import time

import pytest

import headway
from tests.runtimes.codex.rollout import START, Rollout, shell_output, time_ordered_id
from tests.runtimes.following import Follower, outline

ESCALATED = {"cmd": "make deploy", "sandbox_permissions": "require_escalated"}
WRAPPED = json.dumps({"output": "no such file", "metadata": {"exit_code": 2, "duration_seconds": 0.1}})


def test_a_turn_is_a_run_of_its_threads_operation(thread):
    (run,) = thread.prompt().shell("ls", "a.txt").complete().check().runs
    assert (run.operation, run.run, run.agent, run.project) == (thread.id, thread.turn, "codex", "shop")
    assert (run.versions.adapter, run.terminal.resume) == ("codex/1", f"codex resume {thread.id}")


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        (shell_output("oops", 1), True),
        (shell_output("Process exited with code 1\n", 0), False),
        ("Exit code: 127\nWall time: 0 seconds\nOutput:\nnot found", True),
        ("Wall time: 0.0 seconds\nOutput:\nExit code: 1\nWall time: 0.2 seconds\nOutput:\nbad patch", True),
        (WRAPPED, True),
        (f"Wall time: 0.0 seconds\nOutput:\n{WRAPPED}", True),
        ([{"type": "input_text", "text": shell_output("oops", 3)}], True),
        ("apply_patch verification failed: no such line", True),
        ('exec_command failed: CreateProcess { message: "Rejected" }', True),
        (shell_output("build failed earlier", None), False),
        ("Plan updated", False),
    ],
)
def test_a_calls_success_is_read_from_its_header(thread, output, failed):
    (run,) = thread.prompt().call(cmd="make").output(output).complete().check().runs
    assert run.findings == ["ended_on_failure"] * failed


def test_a_tool_servers_error_is_read_from_the_accompanying_event(thread):
    thread.prompt().call("create_ticket", title="x")
    thread.write("event_msg", type="mcp_tool_call_end", call_id=thread.last_call, result={"Ok": {"isError": True}})
    assert outline(thread.output("quota reached").complete().check()) == "no_check_declared*"


def test_a_loop_shows_through_chunk_ids_justifications_and_reused_call_ids(thread):
    thread.prompt()
    for attempt in range(3):
        thread.shell("sh check.sh", "config not found", 1, justification=f"try {attempt}", id="call_0")
    assert outline(thread.check()) == "loop!"


def test_polling_a_running_command_is_a_wait(thread):
    thread.prompt().shell("make world", code=None)
    for _ in range(40):
        thread.call("write_stdin", session_id=41, chars="").output(shell_output(code=None), after=30)
    assert outline(thread.check()) == "on_external"
    for _ in range(4):
        thread.call("write_stdin", session_id=41, chars="").output("write_stdin failed: unknown session")
    assert outline(thread.check()) == "loop!"


@pytest.mark.parametrize(
    ("version", "ending", "expected"),
    [
        ("0.130.0", {}, "failed!"),
        ("0.177.3", {}, "no_check_declared"),
        ("0.177.3", {"error": {"message": "/srv/demo/secret", "codex_error_info": "usage_limit_exceeded"}}, "failed!"),
    ],
)
def test_a_completed_turn_may_have_failed(sessions, version, ending, expected):
    report = Rollout(sessions, version=version).prompt().shell("ls").complete(None, **ending).check()
    assert outline(report) == expected
    assert "secret" not in report.runs[0].why


def test_an_old_versions_compaction_or_plan_is_no_failure(sessions):
    thread = Rollout(sessions, version="0.130.0").begin().write("compacted").complete(None)
    thread.prompt().write("event_msg", type="item_completed", item={"type": "Plan"}).complete(None)
    assert outline(thread.check()) == "no_check_declared no_check_declared"


def test_only_a_prompt_takes_a_failure_out_of_attention(thread):
    thread.prompt().complete(None, error={"message": "overloaded"}).begin().complete()
    assert outline(thread.check()) == "failed! no_check_declared"
    assert outline(thread.prompt().check()) == "failed no_check_declared starting"


def test_a_killed_turn_is_uncertain_until_its_thread_is_resumed(thread):
    thread.prompt().call(cmd="sleep 45")
    assert (outline(thread.check(290)), outline(thread.check(310))) == ("tool_running", "tool_silent!")
    assert outline(thread.prompt().check()) == "cancelled starting"


def test_an_escalated_call_that_has_not_returned_waits_for_a_person(thread):
    thread.prompt().call(**ESCALATED, yield_time_ms=30_000)
    assert (outline(thread.check(39)), outline(thread.check(41))) == ("tool_running", "needs_human!")
    (run,) = thread.output(shell_output("deployed"), after=3600).check().runs
    assert run.reason == "progress"
    assert "needs_human" in [change.reason for change in run.history]


@pytest.mark.parametrize("context", [{"approval_policy": "never"}, {"approvals_reviewer": "guardian_subagent"}])
def test_an_escalation_that_no_person_is_asked_about_is_no_wait(thread, context):
    assert outline(thread.prompt(**context).call(**ESCALATED).check(100)) == "tool_running"


def test_the_server_is_told_to_look_again_while_a_prompt_may_show(thread, sessions):
    follower = Follower(sessions)
    follower.look(thread.prompt().call(**ESCALATED).at)
    assert follower.unsettled
    assert outline(follower.look(thread.at + 60)) == "needs_human!"
    assert not follower.unsettled


def test_a_question_waits_for_a_person_at_once(thread):
    assert outline(thread.prompt().call("request_user_input", questions=[]).check()) == "needs_human!"


def test_tokens_are_counted_once_and_cached_ones_apart(sessions):
    thread = Rollout(sessions, version="0.130.0").prompt()
    last = {"input_tokens": 1000, "cached_input_tokens": 800, "output_tokens": 50}
    for requests in (1, 1, 2, 2):
        total = {name: number * requests for name, number in last.items()}
        thread.write("event_msg", type="token_count", info={"total_token_usage": total, "last_token_usage": last})
    (run,) = thread.check().runs
    assert (run.tokens.input, run.tokens.cache_read, run.tokens.output) == (400, 1600, 100)
    assert run.cost_usd > 0


def test_a_hung_grandchild_is_the_one_alert_of_its_conversation(thread):
    child = thread.prompt().spawn("Ada")
    grandchild = child.spawn("Bo").call(cmd="curl example.test")
    child.call("wait_agent", targets=[grandchild.id])
    report = thread.call("wait_agent", targets=[child.id]).check(600, thread.path)
    assert outline(report) == "on_agent on_agent tool_silent!"
    runs = {run.agent: run for run in report.runs}
    assert {run.operation for run in report.runs} == {thread.id}
    assert (runs["Ada"].parent, runs["Bo"].parent) == (thread.turn, child.turn)
    assert runs["codex"].root_cause == grandchild.turn


def test_a_subagents_later_turns_continue_its_run_until_it_is_closed(thread):
    child = thread.prompt().spawn("Ada").complete().prompt().call(cmd="sleep 900")
    thread.at = child.at
    assert outline(thread.check()) == "progress tool_running"
    thread.call("close_agent", target=child.id).output("{}").complete()
    assert outline(thread.check(600)) == "no_check_declared cancelled"


def test_waiting_again_on_a_working_subagent_is_no_loop(thread):
    child = thread.prompt().spawn("Ada")
    for step in range(8):
        thread.call("wait_agent", targets=[child.id]).output('{"status":{},"timed_out":true}', after=30)
        child.at = thread.at - 5
        child.shell(f"cat part{step}", "word " * step + "abcdefgh"[step] * 9)
    assert outline(thread.call("wait_agent").check()) == "on_agent progress"


def test_codexs_own_side_threads_are_no_runs(thread, sessions):
    Rollout(sessions, source={"subagent": {"other": "guardian"}}, parent_thread_id=thread.id).prompt().call(cmd="ls")
    assert outline(thread.prompt().complete().check(600)) == "no_check_declared"


def test_a_fork_does_not_repeat_the_turns_that_it_copied(thread, sessions):
    thread.prompt().shell("ls").complete()
    fork = Rollout(sessions, START + 100, forked_from_id=thread.id).write("session_meta", id=thread.id)
    report = fork.begin(thread.turn).shell("ls").complete().prompt().complete().check()
    assert [(run.operation, run.steps) for run in report.runs] == [(thread.id, 1), (fork.id, 0)]
    assert report.problems == []


def test_recent_rollouts_are_found_in_codex_home(sessions):
    recent = Rollout(sessions, time.time() - 60).prompt().complete()
    os.utime(Rollout(sessions, time.time() - 60).prompt().path, (0, 0))
    assert [run.operation for run in headway.check().runs] == [recent.id]


def test_a_bad_line_is_named_and_the_rest_is_judged(thread):
    with thread.prompt().path.open("a") as file:
        file.write('{"type": "event_msg", broken\n')
    report = thread.write("telepathy", info="high").complete().check()
    assert ([problem.line for problem in report.problems], report.skipped) == ([5], {"codex telepathy": 1})
    assert outline(report) == "no_check_declared"


def test_a_rollout_with_no_turn_that_is_understood_is_not_all_quiet(thread):
    assert thread.check().problems == []
    (problem,) = thread.write("event_msg", type="episode_began").shell("ls").check().problems
    assert "too old or too new" in problem.cause


def test_a_rollout_without_its_beginning_says_so(thread):
    thread.prompt().path.write_text(thread.path.read_text().partition("\n")[2])
    assert "session_meta" in thread.check().problems[0].cause


def test_an_archived_or_replaced_rollout_contradicts_nothing(thread, sessions):
    follower = Follower(sessions)
    follower.look(thread.prompt().shell("ls", "a").shell("pwd", "b").at)
    text = thread.path.read_text()
    thread.path.write_text("".join(line for line in text.splitlines(True) if "turn_context" not in line))
    follower.look(thread.at)
    assert outline(follower.look(thread.complete().at)) == "no_check_declared"
    thread.path.rename(sessions / f"rollout-{time_ordered_id(START)}.jsonl")
    assert [run.steps for run in follower.look(thread.at).runs] == [2]
    assert follower.problems == []


def test_evidence_holds_no_content_and_no_path(thread, sessions):
    thread.prompt(cwd="/srv/demo/shop/api").shell("cat /srv/demo/secret", "secret").spawn("Ada").complete()
    follower = Follower(sessions)
    follower.look(thread.complete(None, error={"codex_error_info": "a secret in /srv"}).at)
    assert "secret" not in follower.evidence
    assert "/srv" not in follower.evidence
    assert follower.found.folders[thread.id, thread.turn] == "/srv/demo/shop/api"


def test_a_review_is_named_so_and_resumes_in_the_thread_that_asked_for_it(sessions):
    review = Rollout(sessions, source={"subagent": "review"}, parent_thread_id="asker").prompt().complete()
    (run,) = review.check().runs
    assert (run.agent, run.terminal.resume) == ("review", "codex resume asker")
