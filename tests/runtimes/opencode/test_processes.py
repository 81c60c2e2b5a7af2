"""Permission prompts and killed processes, which the database alone does not show."""

import shutil
import subprocess
import sys
import time

import pytest
import time_machine

from headway.model.events import Started
from headway.model.records import Process
from headway.runtimes.api import Environment
from headway.runtimes.opencode import liveness
from headway.wrapper.joining import Joiner
from tests.runtimes.following import Follower, outline
from tests.runtimes.opencode.store import HEADLESS


def ask(store, permission, process="a1"):
    store.log(f'asking id=per_1 permission={permission} patterns="[]"', process)


@pytest.mark.parametrize(
    ("tool", "permission", "process", "expected"),
    [
        ("read", "external_directory", "a1", "needs_human!"),
        ("apply_patch", "edit", "a1", "needs_human!"),
        ("webfetch", "webfetch", "a1", "needs_human!"),
        ("grep", "bash", "a1", "tool_silent!"),
        ("bash", "bash", "another", "tool_silent!"),
        ("jira_search", "jira_search", "a1", "tool_silent!"),
    ],
)
def test_a_call_waits_only_if_its_own_process_asked_about_such_a_call(store, chat, tool, permission, process, expected):
    chat.begin("a1").call(tool)
    ask(store, permission, process)
    assert outline(store.check()) == "tool_running"
    assert outline(store.check(after_s=600)) == expected


def test_a_headless_run_gets_longer_to_answer_its_own_prompt(store):
    store.session(permission=HEADLESS).prompt().begin("a1").call("write", filePath="a.py")
    ask(store, "edit")
    assert [outline(store.check(after_s)) for after_s in (60, 80)] == ["tool_running", "needs_human!"]


def test_an_earlier_or_quoted_request_is_not_this_calls(store, chat):
    ask(store, "bash")
    store.tick(1)
    chat.begin("a1").call("bash", command="ls")
    store.log('evaluated pattern="echo level=INFO run=a1 message=asking id=per_1 permission=bash x"')
    assert outline(store.check(after_s=60)) == "tool_running"


def test_a_half_written_line_is_read_once_it_is_whole(store, chat):
    follower = Follower(store.folder)
    chat.begin("a1").call("bash", command="ls")
    ask(store, "bash")
    text = (log := store.folder / "log/opencode.log").read_text()
    log.write_text(text[:-17])
    assert outline(follower.look(store.now + 5)) == "tool_running"
    store.append_to_log(text[-17:])
    assert outline(follower.look(store.now + 5)) == "needs_human!"


def test_a_command_that_is_approved_after_an_hour_has_its_whole_timeout(store, chat):
    follower = Follower(store.folder)
    call = chat.begin("a1").call("bash", command="make", timeout=900_000)
    ask(store, "bash")
    assert outline(follower.look(store.tick(3600) / 1000)) == "needs_human!"
    chat.change(call, metadata={"output": ""})
    assert outline(follower.look(store.now + 800)) == outline(store.check(after_s=800)) == "tool_running"


def test_without_the_log_a_command_that_does_not_begin_is_probably_a_prompt(store, chat):
    chat.begin().call("bash", command="ls")
    assert outline(store.check(after_s=9)) == "tool_running"
    assert "probably a permission prompt" in store.check(after_s=11).runs[0].why


class Host:
    """The OpenCode processes that are running, and a session in which the one tagged `a1` has begun a command."""

    def __init__(self, store, monkeypatch):
        self.store, self.shop, self.running, self.is_in_use = store, store.folder.parent / "shop", [], False
        monkeypatch.setattr(liveness, "running_opencodes", lambda *_: list(self.running))
        monkeypatch.setattr(liveness, "is_in_use", lambda _: self.is_in_use)
        self.follower = Follower(store.folder, lambda process: process in [each.process for each in self.running])
        self.shop.mkdir()
        self.chat = store.session(directory=str(self.shop)).prompt()
        self.call = self.chat.begin("a1").call("bash", {"output": ""}, command="make")

    def start(self, pid, tag):
        self.running.append(liveness.Running(Process(pid), tag and frozenset([tag])))

    def look(self):
        with time_machine.travel(self.store.tick(5) / 1000):
            self.report = self.follower.look(self.store.now)
        return outline(self.report)


@pytest.fixture
def host(store, monkeypatch):
    return Host(store, monkeypatch)


def test_a_run_is_unreachable_once_its_process_is_gone_although_others_live(host):
    host.start(100, "b2")
    host.start(101, "a1")
    assert host.look() == "tool_running"
    assert (host.report.runs[0].terminal.pid, host.follower.unsettled) == (101, True)
    host.running.pop()
    assert (host.look(), host.follower.unsettled) == ("contact_failed!", False)


@pytest.mark.parametrize("doubt", ["unknown tags", "no log", "unseen processes", "another host"])
def test_no_run_is_given_up_while_its_process_may_live(host, doubt):
    if doubt == "unknown tags":
        host.start(100, None)
    elif doubt == "no log":
        host.start(100, "b2")
        shutil.rmtree(host.store.folder / "log")
    elif doubt == "unseen processes":
        host.is_in_use = True
    else:
        host.shop.rmdir()
    assert host.look() == "tool_running"


def test_a_process_that_exits_just_after_its_last_write_was_not_killed(host, monkeypatch):
    def finish(_):
        host.chat.result(host.call).end().say()
        return []

    monkeypatch.setattr(liveness, "running_opencodes", finish)
    host.look()
    assert "contact_failed" not in host.follower.evidence


def test_a_run_that_goes_on_after_it_was_given_up_is_not_given_up_again(host):
    assert host.look() == "contact_failed!"
    host.chat.result(host.call).end().begin("a1")
    assert [host.look(), host.look()] == ["progress", "progress"]


@pytest.fixture
def program(store, tmp_path):
    """A real process named `opencode` that has the database open, and has written to the log as `a1`."""
    (path := tmp_path / "opencode").symlink_to(sys.executable)
    script = (
        "import sqlite3; c = sqlite3.connect('opencode.db'); c.execute('SELECT * FROM part');"
        "log = open('log/opencode.log', 'a');"
        "print('timestamp=0 level=INFO run=a1 message=init', file=log, flush=True);"
        "input('.')"
    )
    with subprocess.Popen(
        [path, "-Sc", script], cwd=store.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.read(1)
        yield child
        child.kill()


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process's position in a file")


@on_linux
def test_a_real_process_is_known_by_its_position_in_the_log_and_by_its_lock(store, program):
    store.log("init", "b2")
    found = liveness.running_opencodes(store.folder / "log/opencode.log", lambda process: process.pid == program.pid)
    assert [(each.tags, each.database) for each in found] == [({"a1"}, store.path.resolve())]
    assert liveness.is_in_use(store.path)
    program.kill()
    program.wait()
    assert not liveness.is_in_use(store.path)


@on_linux
def test_a_wrapped_command_takes_in_only_the_sessions_of_its_own_opencode(store, program):
    store.now = time.time()
    wrapper = Started(id="s", run="job", operation="job", source="headway/run", observed_at=store.now)
    own, _ = [store.session().prompt().begin(tag).end("stop") for tag in ("a1", "b2")]
    joiner = Joiner(wrapper, Environment())
    assert joiner.look(store.now)[0].alias == own.prompt_id
    assert {event.operation for event in joiner.events} == {own.id}
    assert store.path not in joiner.files
