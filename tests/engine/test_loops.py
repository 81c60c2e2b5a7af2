"""What counts as one attempt, as a pause and as a loop of replies or of contexts, and how long evidence must hold."""

from itertools import cycle, islice
from random import Random

import pytest

from headway.detection.loop_detector import PAUSES
from headway.detection.replies import REPEATED_REPLIES
from tests.story import Story, time_at

LOOP = "stuck/loop"
CANCELLED = "Error: a sibling call failed"


def states(story, at=None):
    return {change.state for change in story.record("r", at).history}


def edit(number):
    return {"path": "src/shop/cart.py", "old": "def total(prices, discount, tax)", "new": f"def total{number}"}


def words(seed, count=40):
    rng = Random(seed)
    return " ".join("".join(rng.choices("ghijklmnop", k=6)) for _ in range(count))


def named_reply(story, reply):
    for number in range(8):
        story.after("5s").calls(edit(number), CANCELLED, ok=False, reply=f"reply-{reply}")


def started_together(story, reply):
    for number in range(8):
        story.opens_call(f"{reply}-{number}", input=edit(number))
    for number in range(8):
        story.after("5s").event("tool_finished", call=f"{reply}-{number}", ok=False, output=CANCELLED)


def overlapping(story, reply):
    for number in range(8):
        story.after("3s").calls(edit(number), CANCELLED, ok=False, elapsed_s=3 * number + 2)


def after_one_request(story, reply):
    story.after("5s").spends(0.01)
    for number in range(8):
        story.after("1s").calls(edit(number), CANCELLED, ok=False)


@pytest.mark.parametrize("attempt", [named_reply, started_together, overlapping, after_one_request])
def test_the_calls_of_one_reply_are_one_attempt_and_such_attempts_can_still_loop(story, attempt):
    attempt(story.start("r"), 0)
    attempt(story, 1)
    assert "stuck" not in states(story)
    for reply in range(2, 6):
        attempt(story, reply)
    assert story.verdict("r") == LOOP


def test_calls_that_are_only_delivered_together_are_not_one_attempt(story):
    assert story.start("r").spends(0.01).repeats(3, every="0s", elapsed_s=5).verdict("r") == LOOP


def test_calls_whose_results_lag_behind_another_sources_starts_are_not_one_attempt(story):
    story.start("r")
    for call in "abc":
        story.after("1s").opens_call(call, source="live")
    for call in "abc":
        story.after("1s").calls("status", "pending", call=call)
    assert story.verdict("r") == LOOP


def test_one_request_excuses_no_calls_that_had_time_for_replies_between_them(story):
    story.start("r").spends(0.01)
    for number in range(8):
        story.after("5s").calls(edit(number), CANCELLED, ok=False)
    assert story.verdict("r") == LOOP


LATENCY = (2.1, 3.4, 2.7, 4.9, 1.8)


@pytest.mark.parametrize(
    ("tool", "output", "ok", "gaps", "asks_model", "is_poll"),
    [
        ("fetch", "pending", True, [2], False, True),
        ("get_status", "pending", True, LATENCY, False, True),
        ("check_health", "refused", False, [2], False, True),
        ("fetch", "refused", False, [30], False, True),
        ("fetch", "pending", True, [30], True, True),
        ("fetch", "pending", True, [0.1], False, False),
        ("fetch", "pending", True, [5], True, False),
        ("fetch", "pending", False, [30], True, False),
        ("fetch", "pending", True, LATENCY, False, False),
        ("fetch", "refused", False, [22, 41, 30], False, False),
        ("get_status", "no key", False, [3], False, False),
        ("fetch", "Error: no key", True, [3], False, False),
        ("fetch", [], True, [3], False, False),
        ("search_orders", "no results", True, [3], False, False),
    ],
)
def test_a_repeated_sdk_call_has_a_polls_patience_only_if_it_looks_like_one(
    story, tool, output, ok, gaps, asks_model, is_poll
):
    def poll(times):
        for gap in islice(cycle(gaps), times):
            story.after(gap).calls("job 7", output, tool=tool, ok=ok, source="sdk")
            if asks_model:
                story.spends(0.01, source="sdk")

    story.start("r", source="sdk")
    poll(PAUSES - 2 if is_poll else 5)
    assert ("stuck" not in states(story)) == is_poll
    poll(10)
    assert story.verdict("r") == LOOP


def test_a_few_checks_between_polls_of_a_live_process_are_part_of_the_wait(story):
    story.start("r")
    for _ in range(20):
        story.after("30s").calls("session 7", "", polling=True).after("2s").calls("ls dist", "")
        story.after("2s").calls("pgrep -l make", "make")
    assert (story.verdict("r"), "stuck" in states(story)) == ("waiting/on_external", False)
    assert story.repeats(5, "ls dist", "").verdict("r") == LOOP


def test_an_sdk_poll_may_make_several_calls_between_its_sleeps(story):
    story.start("r", source="sdk")
    for _ in range(20):
        story.after("5s").calls("job 7", "pending", tool="get_status", source="sdk")
        story.after("50ms").calls("job 7", "queued by ada", tool="get_log", source="sdk")
    assert "stuck" not in states(story)


@pytest.mark.parametrize("gap", ["4m 50s", "5m 10s", "20m"])
def test_one_slow_call_with_nothing_new_is_not_stuck(story, gap):
    story.start("r").calls("make", "ok").after("1s").calls("ls", "a").after("1s").calls("make", "ok")
    story.opens_call(input="ls").after(gap).event("tool_finished", call="call", ok=True, output="a")
    story.after("20s").calls("cat a", words(1))
    assert "stuck" not in states(story)


def test_long_thinking_after_a_repeated_call_is_silence_and_never_stuck(story):
    story.start("r").calls("ls", "a").after("1s").calls("ls", "a")
    assert (story.verdict("r", at="6m"), "stuck" in states(story, "6m")) == ("uncertain/silent", False)


@pytest.mark.parametrize(("every", "calls"), [("40s", 8), ("4m", 3)])
def test_calls_that_find_nothing_for_a_window_are_stuck(story, every, calls):
    story.start("r").calls("grep a", "", ok=False)
    for number in range(calls):
        story.after(every).calls(f"grep {words(number, 1)}", "", ok=False)
    assert story.verdict("r") == "stuck/no_progress"


def test_a_run_that_declares_progress_has_a_moment_to_report_it_after_a_long_call(story):
    story.start("r", metrics=["rows"]).calls("load", "ok").opens_call(input="load", timeout_s=3600).beats(until="20m")
    story.event("tool_finished", call="call", ok=True, output="ok")
    assert "stuck" not in states(story, "20m 59s")
    assert story.verdict("r", at="21m") == "stuck/no_progress"


def test_a_run_that_falls_silent_just_after_declared_progress_is_not_stuck_first(story):
    story.start("r").progresses("a").after("2s").beats()
    assert states(story, "10m") == {"working", "uncertain"}


def test_asking_for_the_result_of_a_run_that_ended_long_ago_is_not_stuck_at_once(story):
    story.start("child").claims_done().at("20m").start("r").waits_on("child")
    assert story.verdict("r", at="20m 9s") == "waiting/on_agent"
    assert story.verdict("r", at="20m 10s") == "stuck/blocker_ended"


def turns(story, replies, **fields):
    for text in replies:
        story.after("1s").event("resumed").after("10s").spends(0.5).event("replied", output=text, **fields)
        story.claims_done()
    return story


@pytest.mark.parametrize("text", ["Still waiting on the import.", "", "Still waiting, check number {}."])
def test_repeated_or_blank_replies_stay_stuck_across_their_claims(story, text):
    turns(story.start("r"), [text.format(number) for number in range(20)])
    run = story.record("r")
    reasons = [change.reason for change in run.history]
    assert reasons[reasons.index("loop") :] == ["loop"]
    assert run.why.endswith("with no work between them; $10.00 spent since its last progress.")
    ended = story.after("5m").record("r")
    assert (ended.state, ended.findings) == ("unverified", ["ended_on_failure"])


REWORDED = [
    "The import is still running, so there is nothing for me to do yet.",
    "Still waiting on the import. I will continue once it finishes.",
    "No change: the import is still in progress.",
    "I am still waiting for the import to finish.",
    "Nothing new to report. Waiting on the import.",
    "The import has not finished, so I cannot continue yet.",
    "There is nothing to do until the import is done.",
    "Holding off until it finishes.",
    "Same as before: still in progress, nothing to do.",
    "I cannot continue until the import has finished.",
    "No change since my last message. Still waiting.",
    "Waiting for the import, with nothing new to do.",
]


def test_replies_that_only_reword_each_other_are_a_loop_if_they_answer_the_same_message():
    forced, unknown, writing = (Story().start("r") for _ in range(3))
    assert turns(forced, REWORDED, input="Go on").verdict("r") == LOOP
    turns(unknown, REWORDED)
    turns(writing, [f"Here is the next part of the text. {words(number)}" for number in range(20)], input="Go on")
    assert ["stuck" in states(each) for each in (unknown, writing)] == [False, False]


def test_a_few_equal_hashes_among_many_replies_are_no_loop(story):
    story.start("r")
    for number in range(40):
        story.after("5s").event("replied", input="Go on", output_hash=str(number % 3 and number))
    assert "stuck" not in states(story)


def test_a_new_plan_between_the_same_replies_is_no_work(story):
    story.start("r")
    for number in range(6):
        turns(story.after("1s").calls(words(number), "Plan updated", tool="update_plan"), ["I need the key."])
    assert story.verdict("r") == LOOP


@pytest.mark.parametrize(
    ("command", "reply", "is_loop"),
    [
        ("status", "Still waiting on it.", True),
        ("status", "It is at {} now.", False),
        ("sleep 60; status", "Still waiting on it.", False),
    ],
)
def test_the_same_reply_to_a_moving_counter_is_a_loop_after_a_polls_patience(story, command, reply, is_loop):
    def check(numbers):
        for number in numbers:
            story.after("1s").opens_call(f"c{number}", input=command)
            story.after("1s").calls(command, f"attempt {number}: pending", call=f"c{number}")
            turns(story, [reply.format(number)], input="Go on")

    story.start("r")
    check(range(PAUSES))
    assert "stuck" not in states(story)
    check(range(PAUSES, PAUSES + 5))
    reasons = [change.reason for change in story.record("r").history]
    assert (reasons.count("loop"), reasons[-1] == "loop") == (is_loop, is_loop)
    assert story.after("1s").event("resumed").calls("fix", words(1)).verdict("r") == "working/progress"


def test_a_reply_with_something_new_ends_a_loop_of_replies_in_a_claim(story):
    run = turns(story.start("r"), ["Still waiting on it."] * 9 + [words(1)]).record("r")
    assert (run.state, run.findings) == ("unverified", [])


def test_a_promised_check_still_judges_the_claim_of_a_looping_run(story):
    turns(story.start("r", checks=["file"]), ["It is all done."] * 9).after("1s").is_checked("file", "failed")
    assert story.verdict("r") == "false_success/check_failed"


def test_replies_are_no_loop_with_work_or_news_between_them_or_when_they_differ():
    working, told, writing, labelling = (Story().start("r") for _ in range(4))
    for number in range(20):
        turns(working.after("1s").calls(f"cat {number}", words(number)), ["On to the next file."])
        turns(told, ["Waiting for the others."], input=f"agent {number} is done")
        turns(writing, [words(number)])
        turns(labelling, ["spam"])
    assert ["stuck" in states(each) for each in (working, told, writing, labelling)] == [False] * 4


def test_a_reply_that_two_sources_report_counts_once(story):
    story.start("r")
    for _ in range(REPEATED_REPLIES):
        turns(story, ["It is all done."]).event("replied", output="It is all done.", source="hooks")
    assert "stuck" not in states(story)


def contexts(story, count, read, edits=0, tool="edit"):
    for context in range(count):
        for number in range(60):
            story.after("2s").calls(*read(context, number), tool="read")
        for number in range(edits):
            story.after("2s").calls(words(f"{context} {number}", 5), "ok", tool=tool)
        story.event("compacted")
    return story


def the_same_files(context, number):
    return f"{words(number, 1)}.py from line {context}", f"{words(number)} {words(-context, 3)}"


def one_long_file(context, number):
    return f"app.log from line {context * 60 + number}", words(context * 60 + number)


def test_reading_the_same_files_in_each_context_is_a_loop_until_the_run_changes_things(story):
    assert contexts(story.start("r"), 6, the_same_files).verdict("r") == LOOP
    story.after("1s").calls("note", "ok", tool="edit")
    assert story.verdict("r") == LOOP
    assert story.after("1s").calls("fix", "ok", tool="edit").verdict("r") == "working/progress"


def test_writing_its_plan_anew_in_each_context_changes_nothing(story):
    assert contexts(story.start("r"), 6, the_same_files, 2, "update_plan").verdict("r") == LOOP


def test_edits_that_answer_with_a_line_of_error_handling_are_work(story):
    story.start("r")
    for number in range(12):
        story.after("5s").calls(edit(number), f'{number} raise Error("failed to load")', tool="Edit")
    assert "stuck" not in states(story)


@pytest.mark.parametrize(("read", "edits"), [(one_long_file, 0), (the_same_files, 1), (the_same_files, 3)])
def test_paging_or_editing_across_compactions_is_no_loop(story, read, edits):
    assert "stuck" not in states(contexts(story.start("r"), 8, read, edits))


def test_a_claim_that_is_read_again_under_another_id_keeps_its_checks(story):
    claim = story.start("r", checks=["tests"]).after("1s").claims_done(event_at=time_at(1)).last_id
    story.claims_done(event_at=time_at(1)).after("1s").is_checked("tests", depends_on=[claim])
    assert story.verdict("r") == "verified/checks_passed"


def test_one_unpriced_request_hides_no_known_cost(story):
    story.start("r", spend_without_progress_usd=10).spends(12.5).spends(model="home-made", input_tokens=5)
    run = story.record("r")
    assert (run.cost_usd, run.unpriced_requests, run.findings) == (12.5, 1, ["spend_without_progress"])
    assert run.signals.cost.detail.startswith("at least $12.50 ")


def test_a_request_that_is_sent_again_once_its_model_has_a_price_is_no_conflict(story):
    story.start("r").spends(id="u", input_tokens=5).after("1s").spends(0.5, id="u", input_tokens=5)
    assert (story.verdict("r"), story.record("r").tokens.input) == ("working/starting", 5)
