"""How actions add up to a receipt, and when that contradicts a claim."""

import random

import pytest

from headway.engine.judge import Judge
from headway.engine.report import assess
from tests.story import Story

ALL, UNIT, OTHER = ["pytest"], ["pytest", "unit"], ["go"]
ACTIONS = {
    "edit": {"action": "edit", "subjects": ["a.py"]},
    "edit?": {"action": "edit", "result": "inconclusive"},
    "docs": {"action": "edit_docs", "subjects": ["README"]},
    "green": {"action": "test", "subjects": ALL},
    "red": {"action": "test", "result": "failed", "subjects": ALL},
    "tests?": {"action": "test", "result": "inconclusive", "subjects": ALL},
    "green-unit": {"action": "test", "subjects": UNIT},
    "red-unit": {"action": "test", "result": "failed", "subjects": UNIT},
    "green-other": {"action": "test", "subjects": OTHER},
    "commit": {"action": "commit"},
    "commit!": {"action": "commit", "result": "failed"},
    "commit?": {"action": "commit", "result": "inconclusive"},
    "push": {"action": "push"},
    "push!": {"action": "push", "result": "failed"},
    "delegate": {"action": "delegate"},
    "hidden": {"action": "unknown", "result": "inconclusive"},
}


def does(story, actions, run=None, **fields):
    story.event("acted", run, action="begin", **fields)
    for name in actions.split():
        story.after("1s").event("acted", **ACTIONS[name], **fields)
    return story


def stops(story, *claims, run=None, asks=False, **fields):
    return story.after("1s").claims_done(run, **fields).event("closing_message", claims=claims, asks=asks, **fields)


def record(story, run="r"):
    return next(each for each in story.report().runs if each.run == run)


@pytest.mark.parametrize(
    ("actions", "tests"),
    [
        ("", "not_run"),
        ("edit", "not_run"),
        ("edit green", "passed"),
        ("green edit", "stale"),
        ("red edit", "stale"),
        ("edit green docs", "passed"),
        ("edit red", "failed"),
        ("edit red green", "passed"),
        ("edit green red", "failed"),
        ("edit red green-unit", "failed"),
        ("edit red green-other", "failed"),
        ("edit red tests?", "failed"),
        ("edit red-unit green", "passed"),
        ("red edit green-unit", "passed"),
        ("edit green tests?", "unclear"),
        ("green edit?", "unclear"),
        ("hidden", "unclear"),
        ("edit green hidden", "unclear"),
        ("hidden edit green", "passed"),
        ("edit green delegate", "unclear"),
    ],
)
def test_the_state_of_the_tests(story, actions, tests):
    assert record(stops(does(story.start("r"), actions))).receipt.tests == tests


@pytest.mark.parametrize(
    ("actions", "asks", "text"),
    [
        ("", False, "Changed no files."),
        ("", True, "Asks you a question."),
        ("edit docs red", False, "Changed 2 files; tests failed after the last edit; not committed."),
        ("edit edit green commit push", False, "Changed 1 file; tests passed; committed and pushed."),
        ("green edit commit!", False, "Changed 1 file; not tested after the last edit; not committed."),
        ("edit", True, "Asks you a question; changed 1 file; no tests ran; not committed."),
        ("docs commit", False, "Changed 1 file of documentation; committed."),
        ("commit", False, "No edits; committed."),
        ("delegate", False, "Some of its work is not in its log."),
    ],
)
def test_a_finished_run_is_explained_by_its_receipt_and_never_verified(story, actions, asks, text):
    run = record(stops(does(story.start("r"), actions), asks=asks))
    assert (run.why, run.state, run.attention) == (text, "unverified", False)


def test_a_source_that_reports_no_actions_gives_no_receipt(story):
    assert record(story.start("r").calls("edit", "ok").claims_done()).receipt is None


@pytest.mark.parametrize(
    ("actions", "claim", "is_contradicted"),
    [
        ("edit red", "tests_pass", True),
        ("edit green red", "tests_pass", True),
        ("edit red", "some_tests_pass", True),
        ("edit green-unit red", "some_tests_pass", False),
        ("edit red green-unit", "tests_pass", False),
        ("red edit", "tests_pass", True),
        ("red edit", "some_tests_pass", False),
        ("edit", "tests_pass", False),
        ("edit red tests?", "tests_pass", False),
        ("delegate edit red", "tests_pass", False),
        ("edit commit!", "committed", True),
        ("commit commit!", "committed", False),
        ("commit? commit!", "committed", False),
        ("edit", "committed", False),
        ("commit push!", "pushed", True),
        ("push! push", "pushed", False),
    ],
)
def test_only_the_latest_evidence_to_the_contrary_contradicts_a_claim(story, actions, claim, is_contradicted):
    run = record(stops(does(story.start("r"), actions), claim))
    assert ("claim_contradicted" in run.findings, run.attention) == (is_contradicted, is_contradicted)


def test_a_question_and_a_claim_lapse_when_the_run_goes_back_to_work(story):
    stops(does(story.start("r"), "edit red"), "tests_pass", asks=True)
    run = record(story.after("1s").event("resumed"))
    assert (run.findings, run.receipt.asks, run.receipt.tests) == ([], False, "failed")


@pytest.mark.parametrize(
    ("actions", "asks", "findings"),
    [("", True, ["ended_on_question"]), ("edit red green-other", False, ["ended_on_failure"]), ("edit", False, [])],
)
def test_an_unattended_run_needs_attention_for_a_question_or_red_tests(story, actions, asks, findings):
    run = record(stops(does(story.start("r", unattended=True), actions), asks=asks))
    assert (run.findings, run.attention) == (findings, bool(findings))


def family():
    story = does(Story().start("r"), "green")
    does(story.start("child", parent="r"), "delegate")
    stops(does(story.start("grandchild", parent="child"), "edit red"), "tests_pass")
    return stops(does(stops(story, run="child"), "delegate commit", "r"), "tests_pass")


def test_a_parent_s_receipt_covers_its_subagents_and_only_it_pages():
    parent, grandchild = record(family()), record(family(), "grandchild")
    assert (parent.receipt.edited, parent.receipt.tests, parent.receipt.partial) == (True, "failed", False)
    assert (parent.findings, parent.attention) == (["claim_contradicted"], True)
    assert (grandchild.findings, grandchild.attention) == (["claim_contradicted"], False)


@pytest.mark.parametrize("seed", range(20))
def test_the_parent_s_record_follows_whatever_order_the_evidence_comes_in(seed):
    events, judge, records = family().events(), Judge(), {}
    now = events[-1].observed_at
    for event in random.Random(seed).sample(events, len(events)):
        records |= {run.id: assess(judge, run).record for run in judge.advance([event], now)}
    assert records["r"].receipt == record(family()).receipt


def test_parents_in_a_circle_do_no_harm(story):
    does(story.start("r", parent="other"), "edit")
    does(story.start("other", parent="r"), "commit")
    assert any(run.receipt.edited and run.receipt.committed for run in story.report().runs)


def test_a_hook_s_claim_is_not_held_against_a_log_that_lags(story):
    log, hook = {"source": "acme/log"}, {"source": "acme/hook"}
    does(story.start("r", **log), "edit red", **log)
    stops(does(story.at("0s"), "edit red green", **hook), "tests_pass", **hook)
    assert (record(story).receipt.tests, record(story).findings) == ("passed", [])
    stops(does(story.at("2s"), "green commit", **log), "tests_pass", **log)
    assert record(story).receipt.committed


def test_a_refutation_holds_for_its_own_claim_only_and_outweighs_passing_checks(story):
    claim = story.start("r", checks=["tests"]).at("1s").claims_done().last_id
    story.at("2s").event("claim_refuted", claim="committed", depends_on=[claim], source="headway/claim")
    assert story.at("3s").is_checked("tests").verdict("r") == "false_success/claim_refuted"
    story.at("4s").calls("git commit", "ok").claims_done().at("5s").is_checked("tests")
    assert story.verdict("r") == "verified/checks_passed"
