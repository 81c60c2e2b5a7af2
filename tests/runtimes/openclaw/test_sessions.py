import pytest

from tests.runtimes.following import Follower, essentials, outline
from tests.runtimes.openclaw.gateway import START, ms, put, sql


def test_a_prompt_is_a_run_of_its_sessions_operation(either):
    chat = either.session("agent:scribe:main").prompt().call(command="ls").result("word " * 500).reply()
    (run,) = chat.check().runs
    assert (run.operation, run.agent, run.project, run.steps) == (chat.id, "scribe", "shop", 1)
    assert (run.reason, run.cost_usd, run.versions.adapter) == ("no_check_declared", 0.2, "openclaw/1")
    assert run.terminal.resume == "openclaw tui --session agent:scribe:main"


@pytest.mark.parametrize(
    ("tool", "text", "details", "failed"),
    [
        ("exec", "", {"status": "completed", "exitCode": 1}, True),
        ("exec", "", {"status": "completed", "exitCode": 0}, False),
        ("process", "", {"status": "completed", "exitCode": 137}, True),
        ("message", "", {"status": "error"}, True),
        ("sessions_send", "", {"status": "forbidden"}, True),
        ("read", "ENOENT: no such file", {"status": "error"}, False),
    ],
)
def test_a_calls_success_is_read_from_its_details(either, tool, text, details, failed):
    (run,) = either.session().prompt().call(tool).result(text, **details).reply().check().runs
    assert run.findings == ["ended_on_failure"] * failed


def poll(session, times, after, **details):
    for _ in range(times):
        session.call("process", action="poll", sessionId="export").result("(no new output)", after, **details)
    return session


def test_identical_polls_that_wait_for_nothing_are_stuck_with_their_spend(either):
    chat = either.session().prompt().call(command="export").result(status="running", sessionId="export")
    assert outline(poll(chat, 90, 0.01, status="running").check()) == "on_external"
    (run,) = poll(chat, 60, 0.01, status="running").check().runs
    assert (run.state, run.reason) == ("stuck", "loop")
    assert run.cost_since_progress_usd == pytest.approx(4.9)
    assert "$4.90 spent since its last progress" in run.why


def test_blocking_on_a_live_process_is_a_wait_however_long(gateway):
    assert outline(poll(gateway.session().prompt(), 120, 30, status="running").check()) == "on_external"


def test_polling_a_process_that_is_gone_is_a_loop(either):
    assert outline(poll(either.session().prompt(), 3, 30, status="failed").check()) == "loop!"


def test_a_background_command_holds_the_claim_and_its_exit_continues_the_run(either):
    chat = either.session().prompt().call(command="export").result(status="running", sessionId="export").reply()
    assert (outline(chat.check(60)), outline(chat.check(400))) == ("on_external", "no_check_declared")
    assert outline(chat.notice("exec").reply().check()) == "no_check_declared"


def test_a_failed_request_is_not_a_failure_while_a_live_gateway_may_retry(folder, either):
    follower, chat = Follower(folder, is_alive=lambda _: True), either.session().prompt().error()
    assert outline(follower.look(either.at + 5)) == "starting"
    chat.reply().prompt().error()
    assert outline(follower.look(either.at + 59)) == "no_check_declared starting"
    assert outline(follower.look(either.at + 61)) == "no_check_declared failed!"


def test_a_heartbeat_is_its_own_run_and_does_not_dismiss_a_failure(either):
    report = either.session().prompt().error().notice("heartbeat").reply("HEARTBEAT_OK").check()
    assert outline(report) == "failed! no_check_declared"
    assert (report.runs[1].job, report.runs[1].unattended) == ("heartbeat-main", True)


def test_a_notice_does_not_turn_a_failure_into_a_claim(either):
    chat = either.session().prompt().error().reply("HEARTBEAT_OK")
    assert outline(chat.check()) == "failed!"
    assert outline(chat.notice("exec").reply().check()) == "failed! no_check_declared"
    assert outline(chat.prompt().check()) == "failed no_check_declared starting"


@pytest.mark.parametrize(
    ("status", "expected"), [("cancelled", "cancelled"), ("timed_out", "failed!"), ("succeeded", "no_check_declared")]
)
def test_a_turn_that_breaks_off_ends_as_the_audit_log_says(either, status, expected):
    assert outline(either.session().prompt().call("message").result().audit(status).check(600)) == expected


def test_cancelling_a_queued_message_leaves_the_turn_running(either):
    assert outline(either.session().prompt().call().audit("cancelled", started=False).check()) == "tool_running"


def test_work_after_a_recorded_failure_revokes_it(folder, either):
    follower, chat = Follower(folder), either.session().prompt().audit("failed")
    assert outline(follower.look(either.at)) == "failed!"
    chat.call(command="ls")
    assert outline(follower.look(either.at)) == outline(chat.check()) == "tool_running"


def test_an_approval_waits_for_a_person_until_it_is_answered(gateway):
    chat = gateway.session().prompt().call(command="rm -r build")
    asked = {"approval_id": "a", "source_session_key": chat.key, "created_at_ms": ms(gateway.at)}
    put(gateway.state, "operator_approvals", **asked, expires_at_ms=ms(gateway.at + 1800), status="pending")
    assert (outline(chat.check(1700)), outline(chat.check(1900))) == ("needs_human!", "human_overdue!")
    sql(gateway.state, "UPDATE operator_approvals SET status = 'allowed', updated_at_ms = ?", ms(gateway.later(900).at))
    assert outline(chat.check(10)) == "tool_running"


def test_a_question_waits_for_a_person_until_it_is_answered(either):
    chat = either.session().prompt().call("ask_user")
    assert outline(chat.check(600)) == "needs_human!"
    assert outline(chat.result("EU", after=600).check()) == "progress"


def test_a_yielded_parent_is_stuck_once_its_finished_child_never_wakes_it(either):
    parent = either.session().prompt()
    child = parent.spawn("helper")
    parent.yield_turn()
    assert outline(child.call(command="curl").check(600)) == "on_agent tool_silent!"
    assert outline(child.result().reply().check(600)) == "blocker_ended! no_check_declared"
    parent.notice("heartbeat").reply("HEARTBEAT_OK").notice("subagent_settle", child.key).reply()
    report = parent.check(600)
    assert outline(report) == "no_check_declared no_check_declared no_check_declared"
    assert {run.operation for run in report.runs} == {parent.id}
    assert report.runs[1].parent == report.runs[0].run


def test_a_reply_is_no_claim_while_its_subagent_works_or_its_result_is_undelivered(either):
    parent = either.session().prompt()
    child = parent.spawn()
    assert outline(parent.reply("I will report back.").check()) == "on_agent starting"
    task = {"task_id": "t", "runtime": "subagent", "child_session_key": child.reply().key}
    put(either.state, "task_runs", **task, delivery_status="pending")
    assert outline(parent.check(600)) == "blocker_ended! no_check_declared"
    put(either.state, "task_runs", **task, delivery_status="delivered")
    assert outline(parent.check(600)) == "no_check_declared no_check_declared"


def test_two_agents_that_block_on_each_other_are_a_cycle(either):
    either.session("agent:reviewer:main").prompt().reply()
    planner = either.session("agent:planner:main").prompt()
    planner.call("sessions_send", sessionKey="agent:reviewer:main", timeoutSeconds=900)
    reviewer = either.session("agent:reviewer:main").notice("sessions_send", planner.key)
    assert outline(either.check()) == "no_check_declared on_agent starting"
    reviewer.call("sessions_send", agentId="planner", timeoutSeconds=900)
    assert outline(either.check(400)) == "no_check_declared stale_cycle! stale_cycle!"


def test_a_message_that_awaits_no_reply_is_no_wait(either):
    either.session("agent:reviewer:main")
    chat = either.session().prompt().call("sessions_send", sessionKey="agent:reviewer:main", timeoutSeconds=0)
    assert outline(chat.check()) == "tool_running"


def test_copied_messages_count_once(either):
    chat = either.session().prompt().call(command="ls").result().reply()
    chat.write(type="message", message=chat.last_message)
    fork = either.later(60).session("agent:main:fork", parentSession=chat.id)
    fork.write(type="message", message=chat.last_message, timestamp=ms(START))
    assert [(run.operation, run.tokens.input) for run in chat.check().runs] == [(chat.id, 2000)]


@pytest.mark.parametrize("restarts", [False, True])
def test_following_each_write_ends_as_one_reading_does(folder, either, monkeypatch, restarts):
    follower = Follower(folder, is_alive=lambda _: True)
    later = either.later

    def look_then(seconds):
        if restarts:
            follower.restart()
        follower.look(either.at)
        return later(seconds)

    either.job({"kind": "every", "everyMs": 86_400_000})
    monkeypatch.setattr(either, "later", look_then)
    parent = either.session().prompt().error()
    child = parent.spawn()
    parent.yield_turn().audit("succeeded")
    child.call("read", path="/srv/demo/secret").result("secret " * 200).reply().audit("succeeded")
    parent.notice("subagent_announce", child.key).reply().prompt().call(command="sleep 9").audit("cancelled")
    fired_at = either.at
    either.firing(fired_at, "running").later(90)
    either.firing(fired_at, "failed", either.fire().error())
    report = follower.look(either.at + 100)
    assert outline(report) == "no_check_declared no_check_declared cancelled failed!"
    assert essentials(report) == essentials(either.check(100))
    assert "secret" not in follower.evidence
    assert "/srv" not in follower.evidence
    assert {follower.found.folders[run.operation, run.run] for run in report.runs} == {"/srv/demo/shop"}
