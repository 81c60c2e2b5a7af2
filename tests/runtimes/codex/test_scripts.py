"""Commands inside `exec` scripts, and the other forms of a command's output."""

import json

import pytest

from headway.runtimes.codex import scripts
from tests.runtimes.codex.rollout import Rollout, shell_output

GREEN, RED = "3 passed in 0.1s", "1 failed, 2 passed in 0.1s"
PATCH = "text(await tools.apply_patch(`*** Begin Patch\n*** Update File: cart.py\n*** End Patch`))"


def script(thread, source, *printed, reports=()):
    thread.last_call = f"call_{thread.at}"
    thread.write("response_item", type="custom_tool_call", name="exec", call_id=thread.last_call, input=source)
    for each in reports:
        report(thread, *each)
    texts = ["Script completed\nWall time 1.0 seconds\nOutput:\n", *printed]
    return thread.output([{"text": text if isinstance(text, str) else json.dumps(text)} for text in texts])


def report(thread, command, output, code, process="1"):
    item = {"type": "CommandExecution", "id": f"exec-{thread.at}", "command": ["bash", "-lc", command]}
    item |= {"aggregated_output": output, "exit_code": code, "process_id": process}
    return thread.write("event_msg", type="item_completed", item=item)


def run_of(command):
    return f"text(await tools.exec_command({{cmd: {json.dumps(command)}}}))"


def only_run(thread):
    (run,) = thread.check().runs
    return run


def test_a_scripts_calls_are_found_outside_its_strings():
    source = """await tools.exec_command({"cmd": 'grep "tools.x(" a\\tb', workdir: dir})
    await tools.write_stdin({chars: `${key}`})"""
    assert scripts.calls_in(source) == [
        ("exec_command", {"cmd": 'grep "tools.x(" a\tb', "workdir": None}),
        ("write_stdin", {"chars": None}),
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_results_are_found_wherever_the_script_put_them(indent):
    settled = [{"status": "fulfilled", "value": {"exit_code": 2, "output": "no rule"}}]
    text, results = scripts.unwrap(f"first\n{json.dumps(settled, indent=indent)}\n{{cut")
    assert (text, results) == ("first\nno rule\n{cut", [("no rule", 2, None)])


@pytest.mark.parametrize(
    ("printed", "reports"),
    [([{"exit_code": 1, "output": RED}], []), ([RED], [("pytest", RED, 1)]), ([], [("pytest", RED, 1)])],
)
def test_a_failure_shows_in_the_printed_result_or_in_its_report(thread, printed, reports):
    run = only_run(script(script(thread.prompt(), PATCH), run_of("pytest"), *printed, reports=reports).complete())
    assert (run.findings, run.receipt.tests, run.receipt.files_changed) == (["ended_on_failure"], "failed", 1)


@pytest.mark.parametrize("printed", [{"session_id": 7, "output": ""}, ""])
@pytest.mark.parametrize(("edits_meanwhile", "tests"), [(False, "passed"), (True, "stale")])
def test_tests_that_outlast_their_script_keep_their_place_in_time(thread, printed, edits_meanwhile, tests):
    script(script(thread.prompt(), PATCH), run_of("pytest"), printed)
    if edits_meanwhile:
        script(thread, PATCH)
    receipt = only_run(report(thread, "pytest", GREEN, 0, "7").complete()).receipt
    assert (receipt.tests, receipt.partial) == (tests, False)


def test_a_script_whose_commands_cannot_be_read_makes_the_receipt_partial(thread):
    script(thread.prompt(), "for (const cmd of load('todo')) await tools.exec_command({cmd})")
    assert only_run(thread.complete()).receipt.partial


@pytest.mark.parametrize("printed", [{"session_id": 7, "output": ""}, ""])
def test_a_script_that_ends_by_polling_a_live_process_is_a_wait(thread, printed):
    thread.prompt()
    for _ in range(8):
        script(thread, f"{run_of('ls dist')}; text(await tools.write_stdin({{session_id: 7}}))", printed)
    assert only_run(thread).state == "waiting"


def test_typing_the_same_thing_into_a_process_is_no_poll(thread):
    thread.prompt()
    for _ in range(3):
        script(thread, 'await tools.write_stdin({session_id: 7, chars: "y\\n"})', {"session_id": 7, "output": "?"})
    assert only_run(thread).reason == "loop"


def test_an_output_that_begins_with_its_command_is_read_like_any_other(thread):
    echo = "Command: /bin/zsh -lc 'cat <<E\nOutput:\nE\npytest'\n"
    thread.prompt().call(cmd="pytest").output(echo + shell_output(code=None))
    for _ in range(8):
        thread.call("write_stdin", session_id=41).output(echo + shell_output(code=None))
    assert only_run(thread).state == "waiting"
    thread.call("write_stdin", session_id=41).output(echo + shell_output(RED, 1))
    assert only_run(thread.complete()).receipt.tests == "failed"


@pytest.mark.parametrize(("command", "attention"), [("make all", True), ("npm run dev", False)])
def test_a_headless_run_that_leaves_a_command_unfinished_needs_attention(sessions, command, attention):
    thread = script(Rollout(sessions, source="exec").prompt(), run_of(command), {"session_id": 7, "output": ""})
    assert only_run(thread.complete()).attention == attention


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ('await tools.exec_command({cmd: "sleep 30"});', "on_external"),
        ("await new Promise(done => setTimeout(done, 30000));", "on_external"),
        ("await tools.sleep({duration_ms: 30000});", "on_external"),
        ('await tools.write_stdin({session_id: 41, chars: ""});', "on_external"),
        ("""await tools.exec_command({cmd: 'rg "setTimeout(" src'});""", "loop"),
    ],
)
def test_a_script_that_waits_before_it_checks_is_a_pause(thread, before, reason):
    thread.prompt()
    for _ in range(8):
        thread.at += 30
        script(thread, before + run_of("gh run view"), {"exit_code": 0, "output": "in_progress"})
    assert only_run(thread).reason == reason


def test_a_result_is_found_after_a_label():
    printed = "tests: " + json.dumps({"chunk_id": "ab12", "exit_code": 1, "output": RED})
    assert scripts.unwrap(printed) == (f"tests: {RED}", [(RED, 1, None)])
