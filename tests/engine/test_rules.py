"""One run's verdict, on both sides of each boundary."""

from typing import get_args

import pytest

from headway.model.verdicts import MEANINGS, Reason

RED = {"input": "pytest -q", "output": "F.\n1 failed, 1 passed in 0.05s", "ok": False}


def test_an_agent_cannot_verify_itself(story):
    story.start("coder", checks=["tests"]).after("1s").claims_done().after("1s").is_checked("tests", source="coder")
    assert story.verdict("coder") == "uncertain/check_pending"


def test_a_pass_from_before_the_latest_work_verifies_nothing(story):
    story.start("coder", checks=["tests"]).after("1s").is_checked("tests")
    story.after("1s").calls("edit cart.py", "ok").after("1s").claims_done()
    assert story.verdict("coder") == "uncertain/check_pending"


def test_verified_is_final_once_promised_checks_pass_after_a_claim(story):
    story.start("coder", checks=["tests"]).after("1s").claims_done().after("1s").is_checked("tests")
    story.after("1s").calls("ls", "cart.py").after("1s").is_checked("tests", "failed").fails()
    assert story.verdict("coder", at="2d") == "verified/checks_passed"


def test_new_work_ends_a_verified_that_was_never_promised(story):
    story.start("coder").after("1s").claims_done().after("1s").is_checked("tests")
    assert story.verdict("coder") == "verified/checks_passed"
    assert story.after("1s").calls("ls", "cart.py").verdict("coder") == "working/progress"


def test_a_check_that_names_no_cause_does_not_count_after_a_fault(story):
    story.start("coder", checks=["tests"]).after("1s").event("heartbeat", depends_on=["lost"])
    story.after("1s").claims_done().after("1s").is_checked("tests")
    assert story.verdict("coder") == "uncertain/missing_predecessor"


def test_a_late_event_heals_a_gap(story):
    story.start("coder", source_seq=1).at("10s").event("heartbeat", source_seq=3)
    story.at("30s").event("heartbeat", source_seq=2)
    assert (story.verdict("coder", at="20s"), story.record("coder", at="20s").leaning) == (
        "uncertain/sequence_gap",
        "working",
    )
    assert story.verdict("coder", at="30s") == "working/starting"


def test_another_channels_claim_is_an_echo_and_voids_no_check(story):
    story.start("coder", checks=["tests"]).after("1s").claims_done().after("1s").is_checked("tests", "failed")
    story.after("1s").claims_done(source="hooks")
    assert story.verdict("coder") == "false_success/check_failed"


def test_three_missed_heartbeats_make_a_run_unreachable(story):
    story.start("coder", heartbeat_s=10)
    assert story.verdict("coder", at="29s") == "working/starting"
    assert story.verdict("coder", at="30s") == "unreachable/heartbeat_lapsed"


def test_a_call_with_no_timeout_is_never_overdue(story):
    story.start("coder").opens_call().beats(until="2h")
    assert story.verdict("coder", at="4m 59s") == "working/tool_running"
    assert story.verdict("coder", at="2h") == "uncertain/tool_silent"


def test_an_approval_restarts_the_clock_of_the_call_that_it_held(story):
    story.start("coder").opens_call(timeout_s=600).asks().at("1h").stops_waiting("you")
    assert story.verdict("coder", at="1h 9m") == "working/tool_running"
    assert story.verdict("coder", at="1h 10m") == "uncertain/tool_silent"


@pytest.mark.parametrize(("kind", "expected"), [("human", "working/starting"), ("external", "stuck/no_progress")])
def test_a_repeated_wait_renews_the_window_only_if_it_is_a_persons(story, kind, expected):
    story.start("coder", metrics=["commits"])
    for number in range(10):
        story.waits_on("gate", kind, wait=f"w{number}").after("1m").stops_waiting(f"w{number}").after("1s")
    assert story.verdict("coder") == expected


def test_a_gatherer_is_stuck_only_a_window_after_its_last_blocker_ended(story):
    story.start("lead").waits_on("quick").waits_on("slow").start("quick").start("slow", window_s=3600)
    story.at("1m").claims_done("quick").at("20m").claims_done("slow")
    assert story.verdict("lead", at="24m 59s") == "waiting/on_agent"
    assert story.verdict("lead", at="25m") == "stuck/blocker_ended"


def test_hidden_calls_prove_neither_progress_nor_a_loop(story):
    story.start("coder").repeats(20, "[REDACTED]", "[REDACTED]", every="1m")
    assert (story.verdict("coder"), story.record("coder").confidence) == ("working/active", "low")


def test_a_look_around_does_not_excuse_a_claim_after_failing_tests(story):
    story.start("coder").calls(**RED).after("1s").calls("grep discount", "cart.py:3").after("1s").claims_done()
    assert story.record("coder").findings == ["ended_on_failure"]
    assert story.after("1s").claims_done().record("coder").findings == ["ended_on_failure"]


def test_a_reopened_run_that_does_new_work_leaves_its_failure_with_the_first_claim(story):
    story.start("coder").calls(**RED).after("1s").claims_done()
    story.after("1s").calls("write report.md", "created").after("1s").claims_done()
    assert story.record("coder").findings == []
    story.after("1s").calls(**RED).after("1s").claims_done()
    assert story.record("coder").findings == ["ended_on_failure"]


def test_a_claim_is_straight_after_a_loop_only_if_nothing_new_came_between(story):
    story.start("coder").repeats(6).after("1s").claims_done()
    assert story.record("coder").findings == ["ended_on_failure"]
    story.after("1s").calls("write report.md", "created").after("1s").claims_done()
    assert story.record("coder").findings == []


@pytest.mark.parametrize("at", ["1m", "1h"])
def test_an_unknown_price_is_null_whether_or_not_the_window_holds_it(story, at):
    run = story.start("coder").spends(model="home-made", input_tokens=500).record("coder", at)
    assert (run.cost_usd, run.cost_since_progress_usd, run.cost_per_progress_usd) == (None, None, None)


def test_cost_per_progress_is_the_windows_cost_over_its_progress(story):
    story.start("coder").spends(5.0).at("10m").spends(0.3).after("10s").progresses("a").after("10s").progresses("b")
    run = story.after("10s").spends(0.1).record("coder")
    assert (run.cost_usd, run.cost_since_progress_usd, run.cost_per_progress_usd) == (5.4, 0.1, 0.2)
    assert story.record("coder", at="1h").cost_per_progress_usd == 0


def test_spend_without_progress_needs_attention_but_decides_no_state(story):
    run = story.start("coder", spend_without_progress_usd=1).after("1s").spends(1.5).record("coder")
    assert (run.state, run.findings, run.attention) == ("working", ["spend_without_progress"], True)


def test_trouble_leaves_attention_after_a_day_without_evidence(story):
    story.start("coder").at("23h").event("contact_failed", source="probe")
    assert story.needing_attention(at="23h 59m") == ["coder"]
    assert story.needing_attention(at="24h") == []
    assert story.verdict("coder", at="24h") == "unreachable/contact_failed"


def test_a_parked_question_stays_in_attention(story):
    assert story.start("coder").asks(parked=True).needing_attention(at="30d") == ["coder"]


def test_a_dismissed_run_keeps_its_verdict(story):
    story.start("coder").after("1s").fails().after("1m").event("dismissed", source="person")
    assert (story.verdict("coder"), story.needing_attention()) == ("failed/failed", [])


def test_a_jobs_failure_leaves_attention_when_the_job_next_succeeds(story):
    story.start("monday", job="report").after("1s").fails().at("1h").start("retry", job="report")
    assert story.needing_attention() == ["monday"]
    assert story.after("1m").claims_done().needing_attention() == []


def test_a_cycle_of_thousands_is_found_whole(story):
    for number in range(3000):
        story.start(f"agent-{number}").waits_on(f"agent-{(number + 1) % 3000}")
    report = story.report(at="10m")
    assert {run.reason for run in report.runs} == {"stale_cycle"}
    assert [len(cycle) for cycle in report.operations[0].cycles] == [3000]


@pytest.mark.parametrize(
    ("works", "asked", "is_held"), [(False, "editor", True), (True, "lawyer", True), (False, "lawyer", False)]
)
def test_a_group_that_had_its_quorum_can_be_asked_again(story, works, asked, is_held):
    group = {"group": "review", "quorum": 1}
    story.start("r").asks("editor", **group).asks("owner", **group).at("1m").stops_waiting("editor")
    if works:
        story.after("1s").calls("revise", "revised")
    story.after("1s").asks(asked, wait="second", **group)
    assert (story.verdict("r") == "waiting/needs_human") == is_held


def test_every_reason_has_a_meaning():
    assert set(get_args(Reason)) == MEANINGS.keys()
