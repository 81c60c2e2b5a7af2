from fractions import Fraction
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.calibration import PRINTS, Script, alarms, measured, synthetic_run
from headway.calibration import Limits, ProgressGaps, choose_limits, runs_needed
from headway.model import events as ev

FIVE_PERCENT = Fraction("0.05")


def call(run, name, before=0, takes=0, timeout_s=None, asks=None, gets=None):
    run.add(ev.ToolStarted, before, call=name, tool="shell", timeout_s=timeout_s, input=PRINTS.of_input(asks or name))
    run.add(ev.ToolFinished, takes, call=name, ok=True, output=PRINTS.of_output(gets or asks or name))


def wait(run, name, takes, **fields):
    run.add(ev.WaitStarted, 1, wait=name, **{"blocker": "ci", "blocker_type": "external", "due_in_s": 1e5, **fields})
    run.add(ev.WaitEnded, takes, wait=name)


def repeats(run):
    for name in "abc":
        call(run, name, before=10)
    for name in "abc":
        call(run, f"{name} again", before=22, asks=name)
    call(run, "d", before=14)


def waits_on_a_person(run):
    wait(run, "w", 9000, blocker_type="human")
    call(run, "a", before=70)


def waits_twice_for_the_same(run):
    wait(run, "w1", 9000)
    wait(run, "w2", 499)
    call(run, "a", before=20)


def calls_within_a_timeout(run):
    call(run, "a", before=40, takes=3000, timeout_s=3600)


def calls_with_no_timeout(run):
    call(run, "a", before=40, takes=900)


def calls_past_a_timeout(run):
    call(run, "a", before=40, takes=900, timeout_s=100)


def is_silent_after_a_poll(run):
    call(run, "a", asks="sleep 5")
    call(run, "b", before=200)


def is_woken_after_its_claim(run):
    run.add(ev.ClaimedDone, 30)
    run.add(ev.Resumed, 9000)


def declares_progress(run):
    for number in range(1, 7):
        run.add(ev.Progress, 25, metric="rows", value=number // 3)


@pytest.mark.parametrize(
    ("story", "seconds"),
    [
        (repeats, 80),
        (waits_on_a_person, 70),
        (waits_twice_for_the_same, 520),
        (calls_within_a_timeout, 40),
        (calls_with_no_timeout, 900),
        (calls_past_a_timeout, 940),
        (is_silent_after_a_poll, 200),
        (is_woken_after_its_claim, 30),
        (declares_progress, 75),
    ],
)
def test_the_longest_stretch_is_where_the_judge_begins_to_raise_an_alarm(story, seconds):
    run = Script("r", window_s=5)
    story(run)
    run.add(ev.ClaimedDone, 1)
    assert measured(run.events).seconds == seconds
    assert alarms(run.events, Limits(seconds - 1))
    assert not alarms(run.events, Limits(seconds + 1))


def test_a_wait_that_lapses_is_not_left_out():
    run = Script("r")
    wait(run, "w", 999, lapses=True)
    run.add(ev.ClaimedDone)
    assert measured(run.events).seconds == 1000


def test_steps_and_spend_start_again_at_progress_and_count_each_request_once():
    run = Script("r")
    for number, asks in enumerate(["a", "b", "a", "b", "c", "c"]):
        for _ in range(2):
            run.add(ev.Usage, 1, request=f"q{number}", output_tokens=100, cost_usd=0.25)
        call(run, f"c{number}", before=1, asks=asks)
    run.add(ev.ClaimedDone, 1)
    assert measured(run.events) == ProgressGaps(seconds=9, steps=2, usd=0.75, tokens=300, made_calls=True)
    assert not alarms(run.events, Limits(60, 3, 0.75, 300))
    assert alarms(run.events, Limits(60, 2)) == {"no_progress"}
    assert alarms(run.events, Limits(60, 3, 0.74)) == {"spend_without_progress"}


def ranked(count, **fields):
    runs = [ProgressGaps(60.0 * n, n, n / 4, 1000 * n, made_calls=True) for n in range(1, count + 1)]
    return [replace(run, **fields) for run in runs]


def test_three_limits_at_five_percent_need_59_runs():
    assert runs_needed(ranked(58), FIVE_PERCENT) == 59
    assert choose_limits(ranked(58), FIVE_PERCENT) is None
    assert choose_limits(ranked(59), FIVE_PERCENT) == Limits(60 * 60, 60, 15)


def test_the_limits_share_the_ranks_that_the_rate_buys():
    # Five ranks: the second largest time and steps, and the largest spend.
    assert choose_limits(ranked(99), FIVE_PERCENT) == Limits(99 * 60, 99, 25)


def test_a_limit_that_the_runs_say_nothing_about_takes_no_share():
    assert choose_limits(ranked(39, usd=0, tokens=0), FIVE_PERCENT) == Limits(40 * 60, 40)
    assert choose_limits(ranked(19, usd=0, tokens=0, made_calls=False), FIVE_PERCENT) == Limits(20 * 60)


@pytest.mark.parametrize(
    "runs", [[*ranked(59), ProgressGaps(priced=False)], ranked(59, usd=0)], ids=["unknown", "free"]
)
def test_without_prices_spend_is_limited_in_tokens(runs):
    assert choose_limits(runs, FIVE_PERCENT) == Limits(60 * 60, 60, None, 59_000)


def test_no_limit_is_zero():
    runs = [ProgressGaps(usd=1, made_calls=True), *[ProgressGaps()] * 200]
    assert choose_limits(runs, FIVE_PERCENT) == Limits(60, 3)


def test_held_out_runs_stay_within_the_rate_under_the_real_judge():
    """Leaving out each run in turn makes the bound exact, so this rests on no luck."""
    rng, rate = Random(1), Fraction("0.1")
    for count in (30, 60, 150):
        stories = [synthetic_run(f"r{number}", rng) for number in range(count)]
        gaps = [measured(events) for events in stories]
        alarmed = sum(
            bool(alarms(events, choose_limits(gaps[:held] + gaps[held + 1 :], rate)))
            for held, events in enumerate(stories)
        )
        assert rate * count / 4 < alarmed <= rate * count
