"""When a task is said to have got worse."""

from random import Random

import pytest

from headway.model.ledger import Sample
from headway.reporting.significance import fisher_p, mann_whitney_p
from headway.reporting.trends import trend_of
from headway.reporting.wording import regression_text
from tests.reporting.harness import from_logs, nightly
from tests.story import Story


def worse(*stories, since=None):
    return [f"{each.task} {regression_text(each)}" for each in from_logs(*stories, at="40h", since=since).regressions]


def trend(outcomes, durations=None, **fields):
    durations = durations or [60] * len(outcomes)
    runs = zip(outcomes, durations, strict=True)
    return trend_of("task", None, [Sample(0, ok == "+", s, None, (1, 2, 3, 4), **fields) for ok, s in runs])


def test_the_tests_give_the_values_worked_out_by_hand():
    # Fisher's lady tasting tea: all four cups right, and at least three.
    assert (fisher_p(0, 4, 4, 4), fisher_p(1, 4, 3, 4)) == (1 / 70, 17 / 70)
    # U = 50 of 50, with a mean of 25 and a variance of 200 / 3.
    assert mann_whitney_p(range(10), range(10, 15)) == pytest.approx(0.00135, abs=1e-5)
    assert mann_whitney_p([1] * 10, [1] * 5) == 1


@pytest.mark.parametrize(
    ("outcomes", "is_worse"),
    [
        ("+" * 9 + "-" * 5, False),
        ("+" * 10 + "-" * 5, True),
        ("+" * 30 + "--", False),
        ("+" * 30 + "---", True),
        ("+-" * 15 + "-" * 5, False),
        ("+" * 30 + "-" * 9 + "+" * 5, False),
        ("-" * 20 + "+" * 20, False),
    ],
)
def test_a_fall_in_success_needs_enough_runs_and_must_still_hold(outcomes, is_worse):
    assert [each.measure for each in trend(outcomes).regressions] == ["success"] * is_worse


def test_a_rise_must_be_large_and_in_work_that_repeats():
    assert not trend("+" * 30, [100] * 25 + [140] * 5).regressions
    assert not trend("+" * 30, [100] * 29 + [9000]).regressions
    assert not trend("+" * 30, [100] * 25 + [200] * 5, is_conversation=True).regressions
    assert [each.after for each in trend("+" * 30, [100] * 25 + [200] * 5).regressions] == [200]


def test_an_unchanged_task_is_accused_in_under_one_look_in_fifty():
    rng, accused = Random(0), 0
    for _ in range(600):
        rate, runs = rng.uniform(0.5, 1), rng.randint(15, 120)
        outcomes = ["+" if rng.random() < rate else "-" for _ in range(runs)]
        accused += bool(trend(outcomes, [rng.lognormvariate(5, 1) for _ in outcomes]).regressions)
    assert accused < 12


def test_an_edited_check_is_not_taken_for_a_worse_agent():
    before = [nightly(number) for number in range(20)]
    same = [nightly(number, passes=False) for number in range(20, 25)]
    assert worse(*before, *same) == ["nightly succeeded in 0 of its last 5 runs, against 20 of the 20 before"]
    assert worse(*before, *same, since="30h") == []
    assert worse(*before, *(nightly(number, passes=False, check="2") for number in range(20, 25))) == []


def test_a_crash_before_the_check_states_its_version_is_no_change_of_version():
    def run(number):
        story = Story(f"op{number}").at(number * 3600).start("run", task="sync")
        return (
            story.fails() if number >= 20 else story.progresses("x").claims_done().after(1).is_checked("t", version="7")
        )

    assert worse(*map(run, range(25))) == ["sync succeeded in 0 of its last 5 runs, against 20 of the 20 before"]


def test_a_trend_has_the_cost_of_subagents_and_not_the_time_spent_waiting_on_a_person():
    def run(number):
        story = Story(f"op{number}").at(number * 3600).start("lead", task="sync").spends(1)
        if number >= 20:
            story.asks().after("30m").stops_waiting("you").start("helper", parent="lead").spends(2).claims_done()
        return story.after("1m").claims_done("lead")

    assert worse(*map(run, range(25))) == [
        "sync cost a median of $3.00 in its last 5 successful runs, against $1.00 in the 20 before"
    ]


def test_jobs_of_one_name_in_two_projects_have_a_trend_each():
    shop = [nightly(number, project="shop") for number in range(20)]
    assert worse(*shop, *(nightly(number, passes=False, project="blog") for number in range(20, 25))) == []
