"""Finding logs, the files beside them, and logs that are damaged or of an unknown version."""

import fcntl
import os
import time
from itertools import cycle
from types import SimpleNamespace

import pytest

import headway
from headway.runtimes.copilot_cli.runtime import CopilotCliRuntime
from headway.runtimes.processes import LOCK_TABLE
from tests.runtimes.copilot_cli.log import Log
from tests.runtimes.following import Follower, outline

DONE = "no_check_declared"


def look(log, alive=()):
    return Follower(log.folder, lambda process: process.pid in alive).look(log.at + 5)


def replace_line(log, part, new):
    lines = log.path.read_text().splitlines()
    number = next(index for index, line in enumerate(lines, 1) if part in line)
    lines[number - 1] = new
    log.path.write_text("\n".join(lines) + "\n")
    return number


def test_logs_are_found_in_the_usual_folder_in_both_layouts(home, monkeypatch):
    for name in ("s1", "s2"):
        log = Log(home, name, at=time.time() - 60).prompt().say()
    log.path.rename(log.folder.with_suffix(".jsonl"))
    runs = headway.check().runs
    assert sorted(run.terminal.resume for run in runs) == ["copilot --resume s1", "copilot --resume s2"]
    assert {(run.runtime, run.agent, run.project) for run in runs} == {("copilot-cli", "copilot", "shop")}
    monkeypatch.setenv("COPILOT_HOME", str((home / ".copilot").rename(home / "elsewhere")))
    assert len(headway.check().runs) == 2


def test_an_old_log_is_read_only_while_its_process_lives(log):
    os.utime(log.path, (0, 0))
    runtime = CopilotCliRuntime()
    (log.folder / "inuse.999999999.lock").touch()
    assert not runtime.log_paths(1)
    (log.folder / f"inuse.{os.getpid()}.lock").touch()
    assert runtime.log_paths(1) == {log.path}
    assert runtime.process_logs(lambda process: process.pid == os.getpid()) == [str(log.path)]


def test_a_run_is_unreachable_only_if_every_process_of_its_session_is_dead(log):
    log.prompt().begin("ask_user", {})
    assert outline(look(log)) == "needs_human!"
    for pid in (41, 42):
        (log.folder / f"inuse.{pid}.lock").touch()
    for pid in (41, 42):
        [run] = look(log, alive=[pid]).runs
        assert (run.reason, run.terminal.pid, run.terminal.alive) == ("needs_human", pid, True)
    assert outline(look(log)) == "contact_failed!"
    log.finish("Yes").say()
    assert [(run.reason, run.closed) for run in look(log).runs] == [(DONE, True)]


def test_a_process_id_from_another_host_proves_nothing(log):
    (log.prompt().begin("bash", {}).folder / "inuse.41.lock").touch()
    log.shop.rename(log.shop.with_name("gone"))
    assert outline(look(log)) == "tool_running"


@pytest.mark.skipif(not LOCK_TABLE.exists(), reason="only Linux lists its locks")
def test_a_process_in_a_container_is_alive_while_it_holds_its_lock(log):
    (log.prompt().begin("bash", {}).folder / "inuse.41.lock").touch()
    with (log.folder / "inuse.41.hold").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert outline(look(log)) == "tool_running"
    assert outline(look(log)) == "contact_failed!"


def test_a_lock_that_one_reading_of_the_table_misses_still_counts(log, monkeypatch):
    (log.prompt().begin("bash", {}).folder / "inuse.41.lock").touch()
    (held := log.folder / "inuse.41.hold").touch()
    readings = cycle(["", f"1: FLOCK  ADVISORY  READ 977 08:01:{held.stat().st_ino} 0 EOF\n"])
    monkeypatch.setattr("headway.runtimes.processes.LOCK_TABLE", SimpleNamespace(read_text=readings.__next__))
    assert outline(look(log)) == "tool_running"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("client_name: cli\nname: 'Cart: it''s #1'\nuser_named: true\n", "Cart: it's #1"),
        ('name: "Say \\"hi\\"\\nagain"\r\n', 'Say "hi" again'),
        ("summary: |-\n  Two\n\n  lines\nsummary_count: 0\n", "Two lines"),
        ("name: null\n", "Fix the cart."),
    ],
)
def test_the_title_is_the_sessions_name(log, text, expected):
    (log.folder / "workspace.yaml").write_text(text)
    assert log.prompt().say().runs()[0].title == expected


@pytest.mark.parametrize(
    ("lost", "tests"),
    [
        ("session.start", "passed"),
        ("user.message", "passed"),
        ("tool.execution_start", "passed"),
        ("tool.execution_complete", "unclear"),
    ],
)
def test_a_damaged_line_is_named_and_the_rest_is_judged(log, lost, tests):
    number = replace_line(log.prompt().bash("pytest", "3 passed in 0.1s").say(), lost, '{"type": "to')
    report = log.check(3600)
    [run] = report.runs
    assert (report.problems[0].line, run.operation, run.reason, run.receipt.tests) == (number, "s1", DONE, tests)


def test_a_half_written_line_waits_and_a_repeated_one_counts_once(log):
    lines = log.prompt().edit().say().path.read_text().splitlines(keepends=True)
    log.path.write_text("".join([*lines, *lines[1:], '{"type": "user.mess']))
    assert (outline(report := log.check()), report.problems, report.runs[0].steps) == (DONE, [], 1)


def test_the_unknown_records_of_a_later_version_are_counted(home):
    log = Log(home, copilotVersion="9.0.0").add("prompt.sent").add("agent.step").add("agent.step")
    assert "too old or too new" in log.check().problems[0].cause
    report = log.prompt().add("agent.step").say().check()
    assert report.skipped == {"copilot-cli prompt.sent": 1, "copilot-cli agent.step": 3}
    assert (outline(report), report.problems) == (DONE, [])


def test_no_content_enters_an_event(log):
    secret = "Marmalade"
    log.prompt(secret).edit(f"{secret}.py").bash(f"echo {secret}", secret).start_shell("make", shell=secret).say(secret)
    log.delegate("a", mode="background", description=secret).add("subagent.failed", agent="a", error=secret)
    log.call("ask_user", {"question": secret}, secret).add("abort", reason=secret).prompt(secret, source=secret)
    log.add("session.error", errorType=f"{secret} failed", message=secret).shut_down("error")
    (log.folder / "workspace.yaml").write_text(f"name: {secret}\n")
    follower = Follower(log.folder)
    assert len(follower.look(log.at).runs) == 3
    assert secret.lower() not in follower.evidence.lower()
    assert str(log.shop.parent) not in follower.evidence
