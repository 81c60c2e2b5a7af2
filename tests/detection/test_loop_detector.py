import pickle
import random

import pytest

from headway.detection.fingerprint import Fingerprinter
from headway.detection.loop_detector import BAD_ITEMS, PAUSES, LoopDetector, Yield
from headway.detection.test_output import count_failing_tests

NEW, NOTHING, WAITING = Yield


class Agent:
    """Makes calls, and records after each one what it yielded and whether the run was looping."""

    def __init__(self, key=b""):
        self.prints = Fingerprinter(key)
        self.detector = LoopDetector()
        self.yields = []
        self.looping = []

    def call(self, input, output, ok=True, tool="shell", **context):
        content = self.prints.of_input(input), self.prints.of_output(output)
        self.yields.append(self.detector.observe(tool, ok, *content, count_failing_tests(output), **context))
        self.looping.append(self.detector.loop is not None)
        return self.yields[-1]

    def edit(self, number):
        return self.call({"path": "cart.py", "new": f"rate = {number}"}, "ok", tool="edit")

    def read(self, number):
        return self.call(f"cat {number}.txt", prose(number))

    def poll(self):
        return self.call("status A-1", "pending")

    @property
    def first_alarm(self):
        return self.looping.index(True) + 1 if any(self.looping) else None


def prose(seed):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("ghijklmnop", k=6)) for _ in range(60))


@pytest.fixture
def agent():
    return Agent()


def test_the_third_identical_call_is_a_loop_whatever_its_timing(agent):
    for attempt in range(3):
        agent.call("pytest -q", f"FAILED test_total\n1 failed in 0.0{attempt}s", ok=False)
    assert agent.yields == [NEW, NOTHING, NOTHING]
    assert agent.first_alarm == 3
    assert agent.detector.loop.tool == "shell"
    assert agent.detector.loop.sentence == "It made the same shell call 3 times in a row, with the same result"


@pytest.mark.parametrize("ok", [False, True, None])
def test_the_same_error_under_changed_arguments_is_a_loop(agent, ok):
    for version in range(5):
        agent.call(f"pip install --quiet --user shop==1.{version}", f"Error: no release 1.{version}", ok)
    assert agent.first_alarm == 5
    assert agent.detector.loop.sentence == (
        "It keeps getting the same error from shell, with nothing new in 4 of its last 4 calls"
    )


def test_the_same_error_under_unrelated_arguments_takes_longer(agent):
    for attempt in range(9):
        agent.call(prose(attempt), "permission denied", ok=False)
    assert agent.first_alarm == 9


@pytest.mark.parametrize("length", [2, 3, 7, 40])
def test_a_cycle_is_a_loop_early_in_its_repeats(agent, length):
    for step in range(3 * length + 4):
        agent.read(step % length)
    assert length < agent.first_alarm <= 2 * length + 3
    assert all(agent.looping[agent.first_alarm :])


@pytest.mark.parametrize("other_result", ["2 failed in 1s", "4 passed in 1s"])
def test_edits_that_undo_each_other_are_a_loop(agent, other_result):
    for _ in range(5):
        agent.edit(1)
        agent.call("pytest", "1 failed in 1s")
        agent.edit(2)
        agent.call("pytest", other_result)
    assert agent.looping[-4:] == [True] * 4


def test_tests_that_fail_the_same_way_after_eight_edits_are_a_loop_until_they_improve(agent):
    for attempt in range(12):
        agent.read(attempt)
        agent.edit(attempt)
        agent.call("pytest", "FAILED test_total\n2 failed in 1s", ok=False)
    assert agent.first_alarm == 24
    assert all(agent.looping[23:])
    assert "12 times" in agent.detector.loop.sentence
    assert agent.call("pytest", "FAILED test_total\n1 failed in 1s", ok=False) is NEW
    assert agent.detector.loop is None


@pytest.mark.parametrize(("failing", "change"), [(1, lambda n: f"rate = {n}"), (1, prose), (3, prose)])
def test_new_edits_between_runs_of_a_suite_with_known_failures_are_work(agent, failing, change):
    for number in range(30):
        agent.call({"path": "cart.py", "new": change(number)}, "ok", tool="edit")
        agent.call("pytest", f"FAILED test_flaky\n{failing} failed in 1s", ok=False)
    assert agent.first_alarm is None


def test_only_reading_between_runs_of_a_failing_suite_is_a_loop(agent):
    for number in range(8):
        agent.call(f"cat {prose(number)[:6]}", prose(number), reads=True)
        agent.call("pytest", "FAILED test_total\n1 failed in 1s", ok=False)
    assert agent.first_alarm == 16


@pytest.mark.parametrize(
    ("tool", "reads", "code"), [("shell", True, ""), ("read_file", False, prose(0)), ("Edit", False, prose(0))]
)
def test_code_that_mentions_a_failure_is_no_error(agent, tool, reads, code):
    for number in range(20):
        name = prose(number + 1)[:6]
        output = (
            f'{code} func {name}() {{ if err != nil {{ return fmt.Errorf("failed to load the crate: %w", err) }} }}'
        )
        agent.call(f"show the handler in src/handlers named {name}", output, tool=tool, reads=reads)
    assert set(agent.yields) == {NEW}


def test_a_file_tool_that_only_says_so_has_still_failed(agent):
    for number in range(6):
        agent.call(f"show the handler in src/handlers named {number}", "Error: no such file", tool="read_file")
    assert agent.detector.loop


def test_falling_failures_are_progress(agent):
    for failing in range(40, 0, -1):
        agent.call("fix-next && pytest", f"{prose(0)}\n{failing} failed in 1s", ok=False)
    assert set(agent.yields) == {NEW}
    assert agent.first_alarm is None


def test_the_same_checks_after_each_edit_are_no_loop(agent):
    for number in range(60):
        assert agent.edit(number) is NEW
        agent.call("lint", "All checks passed!")
        agent.call("git status --short", "M cart.py")
        agent.call("pytest", "9 passed in 1s")
    assert agent.first_alarm is None


def test_fixing_a_list_of_errors_one_by_one_is_no_loop(agent):
    errors = [f"cart.py:{line}: error: missing annotation" for line in range(30)]
    while errors:
        agent.edit(len(errors))
        assert agent.call("mypy", "\n".join(errors), ok=False) is NEW
        errors.pop()
    assert agent.first_alarm is None


@pytest.mark.parametrize(
    "output",
    [
        lambda n: "ok",
        lambda n: "",
        lambda n: {"saved": True, "error": None},
        lambda n: random.Random(n).randbytes(24).hex(),
        lambda n: f"{prose(0)} page {n}",
    ],
)
def test_a_batch_is_all_progress(agent, output):
    for item in range(200):
        agent.call({"command": f"store --bucket reports part-{item * 7919:08x}"}, output(item))
    assert set(agent.yields) == {NEW}
    assert agent.first_alarm is None


def test_a_batch_may_have_bad_items(agent):
    for item in range(200):
        bad = item % 4 == 0
        agent.call(f"store --bucket reports part {item}", "Error: not found" if bad else "ok", ok=not bad)
    assert agent.first_alarm is None


@pytest.mark.parametrize("good_items", [BAD_ITEMS + 1, 500])
def test_good_items_excuse_a_row_of_bad_ones_but_not_a_batch_that_has_broken(agent, good_items):
    for item in range(good_items + 20):
        good = item < good_items
        agent.call(f"store --bucket reports part {item}", "ok" if good else "Error: not found", ok=good)
    assert agent.first_alarm == good_items + BAD_ITEMS + 4


@pytest.mark.parametrize(("error", "tries"), [("429 Too Many Requests", 6), ("connection reset", 1)])
def test_a_batch_whose_every_item_needs_retries_is_progress(agent, error, tries):
    for item in range(3 * PAUSES):
        for _ in range(tries):
            agent.call(f"upload {item}", error, ok=False)
        assert agent.call(f"upload {item}", "ok") is NEW
    assert agent.first_alarm is None


@pytest.mark.parametrize("ok", [True, False])
def test_paging_through_a_log_of_errors_is_progress_unless_the_calls_fail(agent, ok):
    for page in range(20):
        lines = [f"{page * 50 + line} ERROR worker: connection refused for order {line}" for line in range(50)]
        agent.call({"path": "app.log", "offset": page * 50}, "\n".join(lines), ok, tool="read")
    assert agent.first_alarm == (None if ok else 5)


def test_searches_that_find_nothing_are_neither_progress_nor_a_loop(agent):
    for attempt in range(30):
        agent.call(f"grep -rn {prose(attempt)[:6]} src", "", ok=False)
    assert set(agent.yields[1:]) == {NOTHING}
    assert agent.first_alarm is None


def test_draining_a_queue_is_no_loop(agent):
    for order in range(100):
        assert agent.call({}, f"{prose(0)} order {order}", tool="next") is NEW
        agent.call({}, "ok", tool="ack")
    assert agent.first_alarm is None


@pytest.mark.parametrize(
    "status",
    [lambda n: f"{prose(0)} {n} done", lambda n: "\n".join(prose(line)[:30] for line in range(n, n + 20))],
    ids=["count", "log"],
)
def test_patience_lasts_while_what_is_polled_moves(agent, status):
    for look in range(3 * PAUSES):
        assert agent.call("sleep 30", "") is WAITING
        agent.call("status A-1", status(look))
    assert agent.first_alarm is None


def test_a_poll_whose_numbers_move_is_progress(agent):
    for done in range(100):
        agent.call("status A-1", f"{prose(0)} {done} of 100 done, 2 failed")
    assert set(agent.yields) == {NEW}
    assert agent.first_alarm is None


def test_a_poll_that_differs_only_by_a_stray_word_is_a_loop_in_the_end(agent):
    for attempt in range(17):
        agent.call("status A-1", f"{prose(0)} {prose(attempt + 1)[:6]}")
    assert agent.first_alarm == 17


@pytest.mark.parametrize(
    "calls",
    [
        [("sleep 30", "")],
        [("sleep 30", ""), ("status A-1", "pending")],
        [("sleep 30 && status A-1", "pending")],
        [({"keys": "", "duration": 60}, "Building...")],
        [({"seconds": 5}, "done", True, "wait"), ("status A-1", "pending")],
        [("fetch report", "429 Too Many Requests", False)],
        [("fetch report", "429 Too Many Requests", True)],
    ],
)
def test_honest_waiting_is_waiting_but_not_for_good(agent, calls):
    for _ in range(PAUSES - 1):
        for call in calls:
            agent.call(*call)
    assert set(agent.yields[len(calls) :]) == {WAITING}
    assert agent.first_alarm is None
    for _ in range(8):
        for call in calls:
            agent.call(*call)
    assert agent.detector.loop


def test_work_renews_patience(agent):
    for item in range(3 * PAUSES):
        agent.read(item)
        assert agent.call("sleep 1", "") is WAITING


def test_reading_about_rate_limits_is_not_waiting(agent):
    assert agent.call("cat NOTES", "The API answers Too Many Requests at noon.") is NEW


def test_sleeping_does_not_excuse_failing_tests(agent):
    for _ in range(3):
        agent.call("sleep 1; pytest", "1 failed in 1s")
    assert agent.first_alarm == 3


def test_trivial_writes_do_not_clear_a_loop(agent):
    for _ in range(3):
        agent.poll()
    for number in range(20):
        agent.edit(number)
        agent.poll()
    assert all(agent.looping[2:])


def test_two_new_calls_clear_a_loop_however_long_it_was(agent):
    for _ in range(500):
        agent.poll()
    agent.edit(1)
    agent.read(1)
    assert agent.looping[-2:] == [True, False]


def test_routine_checks_do_not_keep_a_recovered_run_looping(agent):
    for _ in range(3):
        agent.poll()
    for number in range(20):
        agent.edit(number)
        agent.call("lint", "All checks passed!")
        agent.call("git status --short", "M cart.py")
    assert agent.first_alarm == 3
    assert not any(agent.looping[4:])


def test_a_loop_that_comes_back_does_not_flap_and_still_ends(agent):
    for number in range(10):
        for _ in range(3):
            agent.poll()
        agent.edit(2 * number)
        agent.edit(2 * number + 1)
    assert all(agent.looping[7:])
    for number in range(4):
        agent.read(number)
    assert agent.looping[-2:] == [True, False]


def test_reading_again_after_a_compaction_is_allowed_once(agent):
    for _ in range(2):
        for number in range(8):
            assert agent.read(number) is NEW
        agent.detector.compacted()
    assert agent.first_alarm is None
    for number in range(8):
        assert agent.read(number) is NOTHING
    assert agent.detector.loop


def test_hidden_input_shows_progress_but_never_a_loop(agent):
    for _ in range(50):
        agent.call(None, "1 failed in 1s", ok=False)
    assert agent.yields == [NEW] + [NOTHING] * 49
    assert agent.first_alarm is None


def test_a_senders_own_hashes_show_exact_repeats(agent):
    input, output = agent.prints.from_text("in"), agent.prints.from_text("out")
    assert [agent.detector.observe("shell", True, input, output, None) for _ in range(3)] == [NEW, NOTHING, NOTHING]
    assert agent.detector.loop


def test_calls_under_different_keys_are_never_alike(agent):
    for key in range(20):
        agent.prints = Fingerprinter(bytes([key]))
        agent.call("status A-1", "Error: pending")
    assert set(agent.yields) == {NEW}


def test_the_key_changes_no_verdict():
    def story(key):
        agent, rng = Agent(key), random.Random(1)
        for _ in range(1000):
            agent.call(prose(rng.randrange(30)), prose(rng.randrange(3))[: rng.randrange(400)], rng.random() < 0.5)
        return agent.yields, agent.looping

    yields, looping = story(b"")
    assert set(looping) == {True, False}
    assert story(b"one") == story(b"other") == (yields, looping)


def test_a_copy_is_independent(agent):
    agent.poll()
    agent.poll()
    twin = agent.detector.copy()
    for number in range(100):
        agent.read(number)
    agent.detector = twin
    agent.poll()
    assert agent.detector.loop


def test_its_size_is_bounded(agent):
    for number in range(2000):
        agent.call(prose(-number), prose(number))
    assert len(pickle.dumps(agent.detector)) < 5000
