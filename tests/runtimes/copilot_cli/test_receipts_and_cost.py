"""What a run did, and what it spent."""

import pytest

from tests.runtimes.copilot_cli.log import MODEL

RED, GREEN = "1 failed in 0.1s", "3 passed in 0.1s"
PATCH = "*** Begin Patch\n*** Update File: cart.py\n@@\n-a\n+b\n*** Add File: tax.py\n+c\n*** End Patch"


def read_shell(log, text):
    return log.call("read_bash", {"shellId": "7", "delay": 5}, text)


def notify(log, code):
    return log.add("system.notification", kind={"type": "shell_completed", "shellId": "7", "exitCode": code})


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda log: log, "unclear"),
        (lambda log: notify(log, 0), "passed"),
        (lambda log: read_shell(notify(log, 1), f"{RED}\n<shellId: 7 completed with exit code 1>"), "failed"),
        (lambda log: read_shell(read_shell(log, GREEN), "<command with id: 7 exited with exit code 0>"), "passed"),
        (lambda log: read_shell(log.edit(), f"{GREEN}\n<shellId: 7 completed with exit code 0>"), "stale"),
        (lambda log: notify(log.call("stop_bash", {"shellId": "7"}, "<command with id: 7 stopped>"), 0), "unclear"),
    ],
)
def test_tests_in_the_background(log, then, expected):
    assert then(log.prompt().start_shell("pytest")).say().runs()[0].receipt.tests == expected


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "expected"),
    [
        ("apply_patch", PATCH, {}, 2),
        ("apply_patch", PATCH, {"error": {"message": "No match"}}, 0),
        ("apply_patch", PATCH, {"error": {"message": "No match"}, "fileEdits": [{"path": "cart.py"}]}, 1),
        ("create", '{"path": "cart.py"}', {}, 1),
        ("str_replace_editor", {"command": "view", "path": "cart.py"}, {}, 0),
        ("str_replace_editor", {"command": "str_replace", "path": "cart.py"}, {}, 1),
        ("create", {"path": "/home/dev/.copilot/session-state/s1/plan.md"}, {}, 0),
        ("bash", {"command": "echo 1 > /opt/copilot/session-state/s1/files/try.py"}, {}, 0),
        ("bash", {"command": "echo 1 > cart.py"}, {}, 1),
        ("bash", {"command": "echo 1 > cart.py"}, {"error": {"code": "denied", "message": "No"}}, 0),
    ],
)
def test_changed_files(log, tool, arguments, result, expected):
    log.prompt().call(tool, arguments, "<exited with exit code 0>", **result)
    assert log.say().runs()[0].receipt.files_changed == expected


def test_a_command_fails_by_its_exit_code_but_a_search_that_finds_nothing_does_not(log):
    log.prompt().bash("make", "Broken", 2).say().prompt().bash("grep -r TODO .", "", 1).say()
    assert [run.findings for run in log.runs()] == [["ended_on_failure"], []]


def test_a_subagent_that_the_log_does_not_show_makes_the_receipt_partial(log):
    log.prompt().call("task", {"agent_type": "general-purpose"}, "Fixed.").say()
    log.prompt().call("task", {"agent_type": "explore"}, "Found.").say()
    assert [run.receipt.partial for run in log.runs()] == [True, False]


def test_a_run_follows_its_session_to_another_folder(log, home):
    (home / "blog" / ".git").mkdir(parents=True)
    log.prompt().say().add("session.context_changed", cwd=str(home / "blog"), branch="draft").prompt().say()
    assert [(run.project, run.branch) for run in log.runs()] == [("shop", None), ("blog", "draft")]


def test_billed_credits_come_before_the_models_price(log):
    usage = {"model": MODEL, "inputTokens": 1000, "cacheReadTokens": 900, "copilotUsage": {"totalNanoAiu": 25e9}}
    [run] = log.prompt().add("session.usage_record", usage=usage).say().runs()
    assert (run.cost_usd, run.tokens.input, run.tokens.cache_read) == (0.25, 100, 900)


def test_a_reply_that_no_request_made_does_not_bring_in_the_totals_again(log):
    log.prompt().add("session.usage_record", usage={"model": MODEL, "inputTokens": 100}).say()
    log.shut_down(**{MODEL: (100, 0)}).add("session.resume").prompt().say().shut_down(**{MODEL: (100, 0)})
    assert [run.tokens.input for run in log.runs()] == [100, 0]


def test_the_cost_is_unknown_until_the_totals_come_and_is_then_divided_among_the_runs(log):
    log.prompt().say(outputTokens=10).prompt().say(outputTokens=20).say(outputTokens=30)
    assert [(run.cost_usd, run.tokens.output) for run in log.runs()] == [(None, 10), (None, 50)]
    runs = log.shut_down(**{MODEL: (1000, 60, 30e9)}).runs()
    assert [(run.cost_usd, run.unpriced_requests, run.tokens.input) for run in runs] == [(0.1, 0, 334), (0.2, 0, 666)]


def test_a_long_session_is_not_priced_as_one_long_prompt(log):
    log.prompt()
    for _ in range(4):
        log.say(model="claude-sonnet-4.5", outputTokens=0)
    assert log.shut_down(**{"claude-sonnet-4.5": (400_000, 0)}).runs()[0].cost_usd == pytest.approx(0.4 * 3)


@pytest.mark.parametrize("totals", [{MODEL: (0, 0)}, {"a-model-of-my-own": (100, 5)}, {}])
def test_a_cost_that_is_not_known_is_not_zero(log, totals):
    assert log.prompt().say(outputTokens=0).shut_down(**totals).runs()[0].cost_usd is None


def test_a_model_that_no_reply_names_still_counts(log):
    [run] = log.prompt().say(outputTokens=10).shut_down(**{MODEL: (100, 10, 1e9), "other": (50, 5, 1e9)}).runs()
    assert (run.tokens.input, run.tokens.output, run.cost_usd) == (150, 15, 0.02)


@pytest.mark.parametrize("replies_state_output", [True, False])
@pytest.mark.parametrize("second", [(300, 30, 0, 1), (400, 40, 0, 2)], ids=["begun anew", "carried on"])
def test_totals_count_once_across_a_resumption(log, second, replies_state_output):
    log.prompt().say(outputTokens=10 * replies_state_output).shut_down(**{MODEL: (100, 10, 0, 1)})
    log.add("session.resume").prompt().add("assistant.turn_start").add("assistant.turn_end")
    log.add("assistant.message", toolRequests=[{"toolCallId": "made-by-the-program", "name": "read_bash"}])
    runs = log.say(outputTokens=30 * replies_state_output).shut_down(**{MODEL: second}).runs()
    assert [(run.tokens.input, run.tokens.output) for run in runs] == [(100, 10), (300, 30)]


def test_a_reply_in_several_messages_is_one_request(log):
    log.prompt().mark("start").add("assistant.message", content="Looking.", apiCallId="r1")
    log.add("assistant.message", content="Done.", apiCallId="r1", outputTokens=10).mark("end")
    log.prompt().say(apiCallId="r1", outputTokens=10)
    assert [run.unpriced_requests for run in log.runs()] == [1, 1]
    assert [run.cost_usd for run in log.shut_down(**{MODEL: (1000, 20, 20e9)}).runs()] == [0.1, 0.1]
