"""Telling a killed Codex from a slow one, with a real process that holds a real lock."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from glob import glob

import pytest

import headway
from headway.runtimes import processes
from headway.runtimes.codex import lock
from headway.runtimes.codex.runtime import CodexRuntime
from tests.runtimes.codex.rollout import Rollout
from tests.runtimes.following import Follower, outline

pytestmark = pytest.mark.skipif(not lock.LOCK_TABLE.exists(), reason="needs Linux")

HOLD = "import fcntl, sys; fcntl.flock(file := open(sys.argv[1], 'a'), fcntl.LOCK_EX); print(flush=True); input()"
KILLED, SLOW = "contact_failed!", "tool_running"


@pytest.fixture(autouse=True)
def host(monkeypatch):
    """The tests themselves may run in a container. `host.clear()` puts Headway in one."""
    is_on_the_host = [True]
    monkeypatch.setattr(processes, "_is_in_another_namespace", lambda each: each.namespace and not is_on_the_host)
    monkeypatch.setattr(lock, "_LOCAL_FILE_SYSTEMS", lock._LOCAL_FILE_SYSTEMS | {"overlay"})
    return is_on_the_host


@pytest.fixture
def open_thread():
    started = []

    def open_thread(thread):
        lock_of(thread).parent.mkdir(exist_ok=True)
        argv = [sys.executable, "-IS", "-c", HOLD, lock_of(thread)]
        started.append(process := subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        process.stdout.readline()
        return process

    yield open_thread
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def thread(sessions):
    return Rollout(sessions, int(time.time()), source="exec")


@pytest.fixture
def codex(thread, open_thread):
    """The process, in the middle of a call."""
    process = open_thread(thread)
    thread.prompt().call(cmd="make")
    return process


@pytest.fixture
def server(sessions):
    return Follower(sessions, processes.is_alive)


def lock_of(thread):
    return thread.sessions.parent / "thread-writer-locks" / f"{thread.id}.lock"


def kill(process):
    process.kill()
    process.wait()


def test_a_held_lock_is_a_sign_of_life_and_is_never_touched(thread, codex, server, monkeypatch):
    for name in ("flock", "lockf", "fcntl"):
        monkeypatch.setattr(fcntl, name, None)
    (run,) = server.look(thread.at + 200).runs
    assert (run.reason, run.terminal.pid, run.terminal.alive, server.unsettled) == (SLOW, codex.pid, True, True)
    assert run.signals.reachability.age_s == 0


@pytest.mark.parametrize("is_swept", [False, True])
def test_a_holder_that_was_seen_and_is_gone_was_killed_also_in_a_container(thread, codex, server, host, is_swept):
    host.clear()
    assert outline(server.look(thread.at)) == SLOW
    kill(codex)
    if is_swept:
        lock_of(thread).unlink()
    report = server.look(thread.at + 2)
    assert (outline(report), report.runs[0].terminal.alive, server.unsettled) == (KILLED, False, False)


def test_a_lock_left_behind_shows_a_kill_that_nobody_saw(thread, codex):
    assert outline(thread.check()) == SLOW
    kill(codex)
    assert outline(thread.check()) == KILLED


def test_nothing_is_said_of_the_past(thread, codex):
    kill(codex)
    assert outline(headway.check(thread.sessions, now="last")) == SLOW


@pytest.mark.parametrize("doubt", ["container", "network disk", "no table", "no file"])
def test_nobody_is_accused_where_a_holder_may_be_unseen(thread, codex, host, monkeypatch, tmp_path, doubt):
    kill(codex)
    if doubt == "container":
        host.clear()
    elif doubt == "network disk":
        monkeypatch.setattr(lock, "_LOCAL_FILE_SYSTEMS", ())
    elif doubt == "no table":
        for module in (lock, processes):
            monkeypatch.setattr(module, "LOCK_TABLE", tmp_path / "absent")
    else:
        lock_of(thread).unlink()
    assert outline(thread.check()) == SLOW


def test_a_copy_of_the_whole_home_accuses_nobody(sessions, open_thread, tmp_path):
    thread = Rollout(sessions, int(time.time()) - 3)
    open_thread(thread)
    thread.prompt().call(cmd="make")
    copy = shutil.copytree(sessions.parent, tmp_path / "copy")
    os.utime(copy / "thread-writer-locks" / lock_of(thread).name, (0, 0))
    assert outline(thread.check(later=5, path=copy / "sessions")) == SLOW


def test_a_later_turn_may_be_an_older_codexs_that_takes_no_lock(thread, codex):
    kill(codex)
    assert outline(thread.prompt().call(cmd="make").check()) == f"cancelled {SLOW}"


def test_a_rollout_that_goes_on_without_the_lock_is_not_accused_again(thread, codex, server):
    kill(codex)
    assert outline(server.look(thread.at)) == KILLED
    thread.output("done").call(cmd="make install")
    assert outline(server.look(thread.at + 1)) == SLOW


def test_deleting_a_held_lock_kills_nobody(thread, codex, server):
    server.look(thread.at)
    lock_of(thread).unlink()
    assert server.look(thread.at + 2).runs[0].terminal.alive is True


def test_an_exit_just_after_the_rollout_was_read_is_no_kill(thread, codex, server):
    server.look(thread.at)
    thread.output("done").complete()
    kill(codex)
    (key,) = server.logs
    batch = server.logs.settle(key, thread.at)
    assert (batch.events, batch.unsettled) == ([], True)
    assert outline(server.look(thread.at)) == "no_check_declared"


def test_reopening_a_killed_thread_does_not_revive_its_turn(thread, codex, server, open_thread):
    server.look(thread.at)
    kill(codex)
    open_thread(thread)
    assert [outline(server.look(thread.at + later)) for later in (2, 100)] == [KILLED] * 2
    assert outline(server.look(thread.prompt().at + 100)) == "cancelled starting"


def test_a_killed_codex_is_not_taken_to_wait_at_a_prompt(sessions, open_thread, server):
    process = open_thread(thread := Rollout(sessions, int(time.time())))
    thread.prompt().call(cmd="make", sandbox_permissions="require_escalated")
    server.look(thread.at)
    kill(process)
    assert [outline(server.look(thread.at + later)) for later in (2, 100)] == [KILLED] * 2


def test_an_open_conversation_awaits_its_user_and_shows_no_shared_servers_pid(sessions, open_thread, server):
    process = open_thread(thread := Rollout(sessions, int(time.time())))
    (run,) = server.look(thread.prompt().complete().at).runs
    assert (run.your_turn, run.terminal.pid, server.unsettled) == (True, None, True)
    kill(process)
    (run,) = server.look(thread.at + 2).runs
    assert (run.reason, run.your_turn, server.unsettled) == ("no_check_declared", False, False)


def test_the_thread_that_asked_for_a_review_is_over_when_that_ends(thread, codex, server):
    server.look(thread.at)
    thread.write("event_msg", type="task_complete", turn_id="the-outer-turn")
    kill(codex)
    server.look(thread.at + 2)
    assert "contact_failed" not in server.evidence


def test_a_locked_thread_is_read_however_old(thread, codex, sessions):
    Rollout(sessions).prompt()
    assert list(CodexRuntime().log_paths(time.time() + 86400)) == [thread.path]


def test_a_wrapper_finds_the_rollout_of_its_own_process(thread, codex, sessions, open_thread):
    open_thread(Rollout(sessions).prompt())
    patterns = CodexRuntime().process_logs(lambda process: process.pid == codex.pid)
    assert [path for pattern in patterns for path in glob(pattern)] == [str(thread.path)]
