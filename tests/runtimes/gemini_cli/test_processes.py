"""What a session's process adds to its file."""

import subprocess
import time

import pytest

from headway.runtimes.gemini_cli.processes import Child, GeminiProcess, children_of, is_gemini, list_processes
from headway.runtimes.gemini_cli.runtime import GeminiCliRuntime
from tests.runtimes.following import Follower, outline
from tests.runtimes.gemini_cli.session import SHELL, Session
from tests.story import EPOCH

COMMAND = SHELL, {"command": "make"}


@pytest.fixture
def children(monkeypatch):
    found = [Child(EPOCH, runs_commands=False)]  # A tool server.
    monkeypatch.setattr("headway.runtimes.gemini_cli.processes.children_of", lambda _: found)
    return found


@pytest.fixture
def follower(project, running, home, children):
    running.append(GeminiProcess(7, str(home / "shop"), EPOCH - 2))
    return Follower(project, is_alive=lambda process: process.pid in [each.pid for each in running])


def test_a_command_that_was_not_started_waits_for_approval_until_it_is(session, follower, children):
    session.prompt()
    session.start(COMMAND)
    assert [outline(follower.look(session.at + s)) for s in (1, 4, 900)] == ["tool_running", *["needs_human!"] * 2]
    children.append(Child(session.at + 901, runs_commands=True))
    assert outline(follower.look(session.at + 902)) == "tool_running"


@pytest.mark.parametrize("tool", [SHELL, "replace"])
def test_a_process_that_dies_in_a_turn_makes_its_run_unreachable(session, follower, running, tool):
    session.prompt()
    session.start((tool, {}))
    follower.look(session.at + 1)
    running.clear()
    assert [outline(follower.look(session.at + s)) for s in (2, 60)] == ["contact_failed!"] * 2
    assert not follower.unsettled


def test_a_process_that_exits_after_its_reply_raises_no_alarm(session, follower, running):
    session.prompt()
    follower.look(session.at)
    session.reply()
    running.clear()
    assert outline(follower.look(session.at + 1)) == "no_check_declared"


@pytest.mark.parametrize(("folder", "started_at"), [("other", EPOCH - 2), ("shop", EPOCH - 3600), ("shop", EPOCH + 5)])
def test_another_session_s_process_says_nothing(session, follower, running, home, folder, started_at):
    running[:] = [GeminiProcess(8, str(home / folder), started_at)]
    session.prompt()
    session.start(COMMAND)
    assert outline(follower.look(session.at + 30)) == "tool_running"
    running.clear()
    assert outline(follower.look(session.at + 600)) == "tool_silent!"


def test_of_two_possible_owners_one_death_proves_nothing(session, follower, running, home):
    running.append(GeminiProcess(8, str(home / "shop"), EPOCH - 3))
    session.prompt()
    session.start(COMMAND)
    follower.look(session.at + 1)
    running.pop()
    assert outline(follower.look(session.at + 30)) == "tool_running"


def test_a_headless_run_is_unattended_and_asks_nobody(session, follower, running, home):
    running[:] = [GeminiProcess(7, str(home / "shop"), EPOCH - 2, is_headless=True)]
    session.prompt()
    session.start(COMMAND)
    assert outline(follower.look(session.at + 30)) == "tool_running"
    session.finish("Output: no\nExit Code: 2", after_s=31)
    session.reply()
    assert outline(follower.look(session.at)) == "no_check_declared*!"


def test_a_headless_run_s_slow_edit_is_no_approval(session, follower, running, home):
    running[:] = [GeminiProcess(7, str(home / "shop"), EPOCH - 2, is_headless=True)]
    session.prompt()
    session.start(("replace", {"file_path": "cart.py"}))
    assert outline(follower.look(session.at + 30)) == "tool_running"


def test_a_running_command_shows_that_a_reply_was_not_the_last(old_session, follower, children):
    old_session.prompt()
    old_session.start(COMMAND, text="The build comes first.", output=None)
    children.append(Child(old_session.at, runs_commands=True))
    assert outline(follower.look(old_session.at + 60)) == "starting"


def test_a_wrapper_gets_a_new_session_only_if_no_other_process_can_own_it(project, running, home):
    session, runtime = Session(project / "chats", at=time.time()), GeminiCliRuntime()
    for pid, expected in ((7, [str(session.path)]), (8, [])):
        running.append(GeminiProcess(pid, str(home / "shop"), session.at - 2))
        assert list(runtime.process_logs(lambda process: process.pid == 7)) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("node /usr/bin/gemini -p hello", True),
        ("/usr/bin/node --max-old-space-size=8000 /lib/@google/gemini-cli/dist/index.js", True),
        ("/opt/gemini", True),
        ("node server.js gemini", False),
        ("vim gemini.py", False),
        ("", False),
    ],
)
def test_its_command_line_is_recognised(command, expected):
    assert is_gemini(command.split()) == expected


def test_a_real_process_is_listed_with_its_folder_and_its_commands(tmp_path):
    argv = ["gemini", "-c", "bash -c 'echo; read'; true", "-p"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, executable="/bin/sh", cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        [found] = [each for each in list_processes() if each.pid == process.pid]
        assert (found.folder, found.is_headless) == (str(tmp_path), True)
        assert [child.runs_commands for child in children_of(found)] == [True]
    assert children_of(found) is None
