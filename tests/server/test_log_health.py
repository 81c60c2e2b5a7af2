"""What the server says is wrong with logs, as they break, are mended and grow old."""

import os
import time
from pathlib import Path

import pytest

from headway.runtimes.claude_code.runtime import ClaudeCodeRuntime
from headway.runtimes.coverage import Coverage
from headway.runtimes.logs import Logs
from headway.server.tail.tailer import CLOSED_AFTER_S
from tests.runtimes.claude_code.transcript import Transcript
from tests.runtimes.openclaw.gateway import Gateway
from tests.runtimes.openclaw.test_stores import locked, no_patience_with_locks  # noqa: F401
from tests.server.test_tailer import Watcher


@pytest.fixture
def watcher(tmp_path):
    opened = Watcher(tmp_path, time.time())
    yield opened
    opened.database.close()


@pytest.fixture
def lead(home):
    return Transcript(home / ".claude/projects/shop").user("Fix it").says()


def tear(path):
    path.write_text(path.read_text() + '{"type":"summary"]\n')


def broken(watcher, later_s=0):
    watcher.look(watcher.now + later_s)
    return [problem.partition(":")[0] for problem in watcher.problems]


def restart(watcher):
    watcher.diagnostics.set_logs([], [])
    watcher.start_tailer()


@pytest.mark.parametrize("idle_s", [0, CLOSED_AFTER_S + 1], ids=["open", "closed"])
@pytest.mark.parametrize("fix", ["delete", "cut", "retype"])
def test_a_problem_ends_with_its_cause(watcher, lead, fix, idle_s):
    tear(path := lead.child("helper").user("Look").says().path)
    for _ in range(8):
        lead.user("More " * 50).says()
    assert broken(watcher) == broken(watcher, idle_s) == [path.name]
    text = path.read_text()
    if fix == "delete":
        path.unlink()
    else:
        path.write_text(text.replace('"summary"]', '"summary"}') if fix == "retype" else text[: text.rindex("{")])
    assert broken(watcher) == []


def test_a_line_that_is_retyped_far_from_the_end_is_noticed(watcher, lead):
    tear(lead.path)
    lead.user("More " * 100).says()
    assert broken(watcher) == [lead.path.name]
    lead.path.write_text(lead.path.read_text().replace('"summary"]', '"summary"}'))
    assert broken(watcher) == []


def test_a_problem_outlasts_new_lines_and_restarts_but_not_a_quiet_day(watcher, lead):
    tear(lead.path)
    assert broken(watcher) == [lead.path.name]
    lead.user("Go on").says()
    assert broken(watcher) == [lead.path.name]
    for _ in range(2):
        restart(watcher)
        assert broken(watcher) == [lead.path.name]
    broken(watcher, CLOSED_AFTER_S + 1)
    assert broken(watcher, 86400) == []


def test_a_file_that_cannot_be_opened_is_tried_until_it_can(watcher, lead, monkeypatch):
    def refuse(path):
        raise PermissionError(13, os.strerror(13))

    with monkeypatch.context() as patch:
        patch.setattr("headway.runtimes.logs._head", refuse)
        assert broken(watcher) == broken(watcher) == [lead.path.name]
    assert (broken(watcher), len(watcher.runs())) == ([], 1)


def test_deleting_a_log_that_makes_its_reader_raise_ends_the_problem(watcher, lead, monkeypatch):
    monkeypatch.setattr(Logs, "read", lambda *_: 1 / 0)
    assert len(broken(watcher)) == 1
    lead.path.unlink()
    assert broken(watcher) == []


def test_a_database_is_broken_only_while_it_is_locked(watcher, home):
    path = Path(Gateway(home / ".openclaw", at=watcher.now - 20).session().prompt().call(command="make").path)
    with locked(path):
        assert broken(watcher) == [path.name]
    assert broken(watcher, 5) == []


def test_an_untested_format_is_reported_live_and_after_a_restart_and_counted_once(watcher, home, monkeypatch):
    monkeypatch.setattr(ClaudeCodeRuntime, "coverage", Coverage(tested="2.1.0"), raising=False)
    log = Transcript(home / ".claude/projects/shop", version="2.10.0").user("Fix it").says()
    assert (broken(watcher), watcher.diagnostics.warnings) == ([], [])
    for _ in range(12):
        log.row("hologram")
    for _ in range(2):
        watcher.look()
        assert [each.runtime for each in watcher.diagnostics.warnings] == ["claude-code"]
        assert watcher.diagnostics.skipped == {"claude-code hologram": 12}
        restart(watcher)
    monkeypatch.setattr(ClaudeCodeRuntime, "coverage", Coverage(tested="2.10.0"))
    assert (broken(watcher), watcher.diagnostics.warnings) == ([], [])
