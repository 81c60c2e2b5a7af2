"""What has gone wrong for people who run agents, retold as timelines."""

import pytest


def test_a_hung_child_gets_the_one_alert_and_its_parent_keeps_waiting(story):
    story.start("parent").waits_on("child")
    story.start("child").opens_call(timeout_s=60).beats(until="2h")
    assert story.verdict("child") == "stuck/tool_overdue"
    assert story.verdict("parent") == "waiting/on_agent"
    assert story.record("parent").root_cause == "child"
    assert story.needing_attention() == ["child"]


def test_parent_is_stuck_once_its_finished_children_never_wake_it(story):
    children = [f"child-{number}" for number in range(12)]
    story.start("parent")
    for child in children:
        story.run("parent").waits_on(child).start(child)
    for child in children:
        story.after("5s").claims_done(child)
    for child in children[2:]:
        story.run("parent").stops_waiting(child)
    assert story.verdict("parent", at="5m 9s") == "waiting/on_agent"
    assert story.verdict("parent", at="5m 10s") == "stuck/blocker_ended"
    assert "Wake it" in story.record("parent", at="7m").response


def test_waiting_for_an_agent_that_never_started_is_uncertain_and_names_it(story):
    story.start("writer").waits_on("researcher")
    assert story.verdict("writer", at="4m 59s") == "waiting/on_agent"
    assert story.verdict("writer", at="5m") == "uncertain/blocker_unknown"
    assert "researcher" in story.record("writer", at="5m").why


def test_a_scheduled_run_on_a_permission_prompt_needs_a_person_at_once(story):
    story.start("nightly", unattended=True).at("10s").opens_call().asks(reason="permission prompt")
    assert story.needing_attention() == ["nightly"]
    assert story.verdict("nightly", at="9h") == "waiting/needs_human"


def test_reported_writes_that_never_happened_are_a_false_success(story):
    story.start("coder", checks=["file", "commit"]).at("1m").claims_done()
    story.after("1s").is_checked("file", "failed").is_checked("commit")
    assert story.verdict("coder") == "false_success/check_failed"
    assert "the check file failed" in story.record("coder").why


@pytest.mark.parametrize("result", ["passed", "failed"])
def test_done_while_background_work_runs_is_neither_verified_nor_accused(story, result):
    story.start("lead", checks=["report"]).waits_on("helper").start("helper")
    story.at("1m").claims_done("lead").after("1s").is_checked("report", result)
    assert story.verdict("lead") == "waiting/on_agent"
    assert story.needing_attention() == []


def test_a_run_whose_events_stop_coming_is_not_shown_as_working(story):
    story.start("coder").at("1m").calls("ls", "cart.py")
    assert story.verdict("coder", at="5m 59s") == "working/progress"
    assert story.verdict("coder", at="6m") == "uncertain/silent"
    assert "a sign of life" in story.record("coder", at="6m").missing


def test_endless_identical_polls_are_stuck_with_what_they_cost(story):
    story.start("poller")
    for _ in range(1535):
        story.after("2s").spends(0.1).calls("process log 7", "(no new output)", tool="process")
    run = story.record("poller")
    assert (run.state, run.reason) == ("stuck", "loop")
    assert run.cost_since_progress_usd == pytest.approx(153.4)
    assert "$153.40" in run.why


def test_sleeping_on_a_live_process_is_waiting(story):
    story.start("builder").repeats(60, "status 7", "running", every="30s", polling=True)
    assert story.verdict("builder") == "waiting/on_external"
    assert "stuck" not in {change.state for change in story.record("builder").history}


def test_ok_from_a_cron_run_whose_calls_were_refused_is_not_accepted(story):
    story.start("cron", unattended=True).after("1s").calls("summarise", "403 refused", ok=False).claims_done()
    run = story.record("cron")
    assert (run.state, run.findings, run.attention) == ("unverified", ["ended_on_failure"], True)


def test_a_job_that_never_launched_is_missed(story):
    story.event("slot_missed", "daily", source="schedule")
    assert story.verdict("daily") == "missed/no_run_in_slot"
    assert story.needing_attention() == ["daily"]


def test_silence_proves_nothing_for_a_window_after_the_monitor_was_away(story):
    story.start("coder", heartbeat_s=30).at("1h").event("monitor_blind", "headway", elapsed_s=3590)
    assert story.verdict("coder", at="1h 4m") == "uncertain/monitor_was_blind"
    assert story.verdict("coder", at="1h 5m") == "unreachable/heartbeat_lapsed"


def test_heartbeats_do_not_excuse_a_queue_that_stands_still(story):
    story.start("worker", heartbeat_s=30, metrics=["merged"]).progresses(metric="merged", value=4).beats(until="3h")
    assert story.verdict("worker") == "stuck/no_progress"
    assert story.record("worker").signals.reachability.age_s == 0


def test_an_old_done_does_not_end_a_new_worker_of_the_same_name(story):
    story.start("first", agent="worker").at("1m").claims_done()
    story.at("20m").start("second", agent="worker").start("boss").waits_on("worker")
    story.at("24m").run("second").progresses("a")
    assert story.verdict("second", at="28m") == "working/progress"
    assert story.verdict("boss", at="28m") == "waiting/on_agent"
