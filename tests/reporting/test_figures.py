"""What each figure of a report means."""

from random import Random

import pytest

from headway.model.activity import MAX_CHARGES, MAX_SPANS, Charges, record_span
from headway.model.events import Usage
from headway.model.verdicts import verdict
from tests.engine.test_receipts import does, stops
from tests.finished import finished
from tests.reporting.harness import from_logs, nightly
from tests.story import Story

HOUR = 3600


def costs(report):
    return {group.name: group.cost_usd for group in report.groups}


def test_a_run_that_straddles_the_start_brings_only_what_it_spent_and_waited_since(story):
    story.start("long").spends(5).at("50m").asks().at("1h 20m").stops_waiting("you").spends(2).claims_done()
    totals = from_logs(story, at="2h", since="1h").totals
    assert (totals.runs, totals.cost_usd, totals.earlier_cost_usd, totals.waiting_s) == (1, 2, 5, 1200)


def test_last_nights_run_is_not_counted_again_for_this_mornings_prompt(story):
    story.start("turn").spends(5).claims_done().at("15h").event("closed", reason="next_prompt")
    report = from_logs(story, at="16h", since="1h")
    assert (report.totals.runs, report.totals.cost_usd, report.groups) == (0, 0, [])


def test_a_subagent_counts_once_under_its_parents_task_and_in_its_cost_per_verified(story):
    does(story.start("lead", task="ship", project="shop", checks=["tests"]), "delegate").spends(1)
    stops(does(story.start("helper", parent="lead"), "edit commit").spends(2))
    stops(story.run("lead")).after(1).is_checked("tests")
    chat = Story("chat").start("chat").spends(100).claims_done()
    report = from_logs(story, chat, nightly(0, passes=False, usd=4), at="5m", by="task")
    totals = report.totals
    assert (totals.runs, totals.subagents, totals.cost_usd, totals.cost_per_verified_usd) == (4, 1, 107, 7)
    assert (totals.receipts.runs, totals.receipts.committed) == (1, 1)
    assert costs(report) == {None: 100, "nightly": 4, "ship": 3}


def test_cost_per_verified_has_the_whole_cost_of_a_run_that_began_earlier(story):
    story.start("run", checks=["tests"]).spends(6).at("2h").claims_done().after(1).is_checked("tests")
    totals = from_logs(story, at="3h", since="1h").totals
    assert (totals.cost_usd, totals.cost_per_verified_usd) == (0, 6)


def test_each_model_has_its_own_cost_and_a_request_reported_twice_counts_once(story):
    story.start("run").spends(1, model="small").spends(None, request="q", input_tokens=5)
    story.at("3m").spends(3, request="q", model="big").spends(4, request="q").spends(model="new").claims_done()
    report = from_logs(story, at="5m", by="model")
    assert {g.name: (g.runs, g.cost_usd, g.unpriced_requests) for g in report.groups} == {
        "big": (1, 4, 0),
        "small": (0, 1, 0),
        "new": (0, None, 1),
    }
    assert (report.totals.cost_usd, report.totals.unpriced_requests) == (story.record("run").cost_usd, 1)


@pytest.mark.parametrize("usage", [{"model": "unheard-of", "input_tokens": 9}, None])
def test_an_unknown_cost_is_not_zero(story, usage):
    story.start("run", checks=["tests"])
    if usage:
        story.spends(**usage)
    totals = from_logs(story.claims_done().after(1).is_checked("tests"), at="1m").totals
    assert totals.states == {"verified": 1}
    assert (totals.cost_usd, totals.cost_per_verified_usd, totals.cost_without_progress_usd) == (None, None, None)


def test_money_without_progress_is_all_of_a_stall_even_one_that_ended_and_none_of_a_healthy_run(story):
    story.start("looper").spends(1).calls("ls", "a.py")
    for _ in range(12):
        story.after("20s").spends(0.5).after("1s").calls("make", "error: no rule", ok=False)
    assert story.verdict("looper") == "stuck/loop"
    story.after("1m").progresses("mended").after("1s").spends(2).claims_done()
    healthy = Story("ok").start("ok").calls("ls", "a.py").spends(10).claims_done()
    report = from_logs(story, healthy, at="10m")
    # The first failure was news, so the request before it made progress.
    assert (report.totals.cost_usd, report.totals.cost_without_progress_usd) == (19, 5.5)
    assert [(each.cause, each.run.run) for each in report.worth_a_look] == [("stuck", "looper"), ("highest_cost", "ok")]
    assert ", and spent $5.50 without progress." in report.worth_a_look[0].note


def test_spending_past_a_limit_is_without_progress_and_dated_when_it_was_spent(story):
    story.start("run", spend_without_progress_usd=3, window_s=9999).spends(2).at("30m").spends(2)
    assert from_logs(story, at="31m").totals.cost_without_progress_usd == 4
    assert from_logs(story, at="31m", since="10m").totals.cost_without_progress_usd == 2


def test_waits_overlap_within_a_conversation_and_add_up_across_conversations(story):
    story.start("lead", agent="lead").asks().at("1m").start("helper", agent="helper", parent="lead").asks()
    story.at("4m").run("lead").stops_waiting("you").at("10m").run("helper").stops_waiting("you")
    other = Story("other").start("other").asks().at("2m").stops_waiting("you")
    report = from_logs(story, other, at="11m", by="agent")
    assert {group.name: group.waiting_s for group in report.groups} == {"lead": 240, "helper": 360, "other": 120}
    assert report.totals.waiting_s == 720


@pytest.mark.parametrize(
    ("then", "at", "waited_s", "unanswered"),
    [
        (lambda story: story, "8h", 8 * HOUR, 0),
        (lambda story: story, "25h", 0, 1),
        (lambda story: story.at("60h").stops_waiting("you"), "61h", 60 * HOUR, 0),
        (lambda story: story.at("2h").event("dismissed"), "9h", 2 * HOUR, 0),
        (lambda story: story.at("9h").event("contact_failed"), "10h", 0, 1),
    ],
)
def test_a_wait_that_nobody_came_back_to_adds_no_time(story, then, at, waited_s, unanswered):
    totals = from_logs(then(story.start("run").asks()), at=at).totals
    assert (totals.waiting_s, totals.unanswered_waits) == (waited_s, unanswered)


@pytest.mark.parametrize(
    ("closed", "at", "waited_s", "unanswered"),
    [
        (None, "3h 1s", 3 * HOUR, 0),
        (None, "2d", 0, 1),
        (("2h 1s", "next_prompt"), "2d", 2 * HOUR, 0),
        (("3d", "next_prompt"), "4d", 0, 1),
        (("2h", "exit"), "3h", 0, 1),
    ],
)
def test_a_closing_question_waits_until_the_next_prompt(closed, at, waited_s, unanswered):
    story = finished("run", asks=True)
    if closed:
        story.at(closed[0]).event("closed", reason=closed[1])
    totals = from_logs(story, finished("cron", asks=True, unattended=True), at=at).totals
    assert (totals.waiting_s, totals.waiting_after_questions_s) == (waited_s, waited_s)
    assert totals.unanswered_waits == unanswered


def test_every_wait_counts_in_a_run_with_more_than_its_history_holds(story):
    story.start("run")
    for number in range(MAX_SPANS):
        story.after("20s").asks(wait=f"w{number}").after("10s").stops_waiting(f"w{number}")
    assert from_logs(story, at="7h").totals.waiting_s == 10 * MAX_SPANS


def test_a_job_that_fails_all_night_takes_one_place_among_the_runs_worth_a_look():
    failures = [nightly(number, passes=False, every=100, usd=0.1) for number in range(1, 9)]
    report = from_logs(Story().start("once").fails(), *failures, finished("red", "edit red"), at="1h")
    assert [(each.cause, each.run.operation) for each in report.worth_a_look] == [
        ("false_claim", "nightly-8"),
        ("failed", "op"),
        ("tests_failed", "red"),
    ]


def test_a_missed_job_is_worth_a_look_however_many_other_runs_went_wrong():
    missed = Story("backup").start("slot", job="backup").at("2m").event("slot_missed")
    jobs = [nightly(at, name=f"job{at}", passes=False, every=100) for at in range(6)]
    failures = [Story(f"chat{at}").at(600 + at).start("run").fails() for at in range(6)]
    listed = [each.run.operation for each in from_logs(missed, *jobs, *failures, at="1h").worth_a_look]
    assert listed == [*(f"job{at}-{at}" for at in range(5, -1, -1)), "backup", "chat5", "chat4", "chat3"]


@pytest.mark.parametrize("models", [2, 5000])
def test_a_very_long_run_keeps_a_bounded_record_with_the_same_sums(models):
    rng, charges, spans, usd = Random(models), Charges(), [], 0
    for step in range(8000):
        usd += (cost := rng.random())
        where = {"run": "r", "operation": "o", "source": "s", "observed_at": step * 200.0}
        charges.add(Usage(id=f"{step}", model=f"m{rng.randrange(models)}", cost_usd=cost, **where))
        record_span(spans, verdict("needs_human" if step % 2 else "progress"), step * 200.0)
    assert len(charges.in_order()) <= MAX_CHARGES
    assert len(spans) <= MAX_SPANS
    assert sum(charge.usd for charge in charges.in_order()) == pytest.approx(usd)
    assert sum(span.end - span.start for span in spans if span.kind == "working") == 4000 * 200
