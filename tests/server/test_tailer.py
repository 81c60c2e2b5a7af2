import json
import shutil
from contextlib import closing
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import pytest

import headway
from headway.model.time import as_datetime
from headway.runtimes.api import Environment
from headway.runtimes.logs import Logs
from headway.server.tail.tailer import CLOSED_AFTER_S, Tailer
from headway.storage.database import Database, StoreUnavailable, copy
from tests import sqlite
from tests.runtimes.claude_code.replay import END, check_at, moments
from tests.server.harness import SteppedServer
from tests.story import EPOCH, Story

TRIMMED = Path(__file__).parents[1] / "runtimes/claude_code/captures"
WHOLE = Path(__file__).parents[3] / "shared/captures/claude-code"
CAPTURES = sorted(path.parent for path in (WHOLE if WHOLE.is_dir() else TRIMMED).glob("*/timeline.ndjson"))


class Watcher(SteppedServer):
    """A server that follows the logs in the test's home."""

    def __init__(self, data, now):
        super().__init__(sqlite.opened(data / "headway.db"), now)
        self.data, self.alive = data, True
        self.start_tailer()

    def start_tailer(self):
        self.environment = Environment(is_alive=lambda _: self.alive)
        self.tailer = Tailer(self.environment, self.data, self.diagnostics, lambda work: work(self.pipeline, self.now))

    def look(self, now=None):
        self.pipeline.downtime.ticked_at = self.now = max(now or self.now, self.now)
        self.tailer.discover(self.now, retention_s=1e10)
        read = self.tailer.logs_to_read(self.now)
        for name in read:
            self.tailer.read(name, self.now)
        self.tailer.save()
        self.work()
        return read


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    # The captures' own days are long past, and their files are new.
    monkeypatch.setattr("headway.server.tail.tailer.RECENT_S", 1e10)
    opened = Watcher(tmp_path, EPOCH)
    yield opened
    opened.database.close()


def essence(runs):
    return sorted(
        (r.operation, r.run, r.state, r.reason, r.attention, r.steps, r.tokens.output, r.findings) for r in runs
    )


def written_at(capture):
    """Each transcript's rows, with the time by which each had been written."""
    for path in sorted((capture / "projects").rglob("*.jsonl")):
        at = EPOCH
        for number, line in enumerate(path.read_bytes().splitlines(keepends=True)):
            if stamp := json.loads(line).get("timestamp"):
                at = max(at, datetime.fromisoformat(stamp).timestamp())
            yield at, path.relative_to(capture), number, line


@pytest.mark.parametrize("restarting", [False, True], ids=["running", "restarting"])
@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_following_gives_the_verdicts_of_checking_at_each_cut(capture, restarting, watcher, home):
    for mark, moment in moments(capture).items():
        shutil.rmtree(home / ".claude/sessions", ignore_errors=True)
        checked = check_at(capture, mark, home / ".claude", with_status=True)
        watcher.alive = moment.alive
        if restarting:
            watcher.start_tailer()
        watcher.look(moment.at.timestamp())
        assert essence(watcher.runs()) == essence(checked.runs), mark
    assert not watcher.problems


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_following_row_by_row_gives_the_verdicts_of_checking(capture, watcher, home, tmp_path):
    shutil.copytree(capture / "projects", home / ".claude/projects", ignore=shutil.ignore_patterns("*.jsonl"))
    for at, name, _, line in sorted(written_at(capture)):
        with (home / ".claude" / name).open("ab") as file:
            file.write(line)
        if b'"type":"user"' in line or b'"type":"assistant"' in line:
            watcher.look(at)
    checked = check_at(capture, END, tmp_path / "copy", with_status=False, later=timedelta(minutes=2))
    watcher.look(checked.now.timestamp())
    assert essence(watcher.runs()) == essence(checked.runs)


@pytest.fixture
def transcript(watcher, home):
    """A whole conversation that has been read."""
    checked = check_at(TRIMMED / "a-healthy", END, home / ".claude", with_status=False)
    watcher.look(checked.now.timestamp())
    assert [run.state for run in watcher.runs()] == ["unverified"]
    return next((home / ".claude/projects").rglob("*.jsonl"))


def test_a_restart_reads_no_log_that_has_not_changed(watcher, transcript):
    watcher.start_tailer()
    assert watcher.look() == []
    with transcript.open("ab") as file:
        file.write(b"\n")
    assert len(watcher.look()) == 1


@pytest.mark.parametrize("replacement", ["nothing", "an older backup"])
def test_a_log_is_read_again_for_a_database_that_lacks_its_events(watcher, home, tmp_path, replacement):
    watcher.look(check_at(TRIMMED / "a-healthy", END, home / ".claude", with_status=False).now.timestamp())
    with closing(Database(tmp_path / "backup.db")) as backup:
        copy(watcher.database, backup)
    shutil.copytree(TRIMMED / "b-loop/projects", home / ".claude/projects", dirs_exist_ok=True)
    watcher.look(checked := headway.check(home / ".claude/projects", now="last").now.timestamp())
    before = essence(watcher.runs())
    watcher.database.close()
    (tmp_path / "headway.db").unlink()
    if replacement == "an older backup":
        (tmp_path / "backup.db").rename(tmp_path / "headway.db")
    restarted = Watcher(tmp_path, checked)
    with closing(restarted.database):
        restarted.look()
        assert (len(before), essence(restarted.runs())) == (2, before)
        restarted.start_tailer()
        assert restarted.look() == []


@pytest.mark.parametrize("how", ["truncated", "rotated"])
def test_a_log_that_begins_again_counts_nothing_twice_and_misses_nothing(watcher, transcript, how):
    before, rows = essence(watcher.runs()), transcript.read_bytes().splitlines(keepends=True)
    if how == "rotated":
        transcript.rename(transcript.with_suffix(".old"))
    transcript.write_bytes(b"".join(rows[:3]))
    watcher.look()
    transcript.write_bytes(b"".join(rows))
    watcher.look()
    assert essence(watcher.runs()) == before


def test_a_log_that_was_emptied_and_has_outgrown_its_old_size_is_read_from_its_start(watcher, transcript):
    other = next((TRIMMED / "f-sigkill/projects").rglob("*.jsonl")).read_bytes()
    transcript.write_bytes(other + b"\n" * transcript.stat().st_size)
    watcher.look()
    watcher.look()
    assert len(watcher.runs()) == 2


def test_a_deleted_log_keeps_its_runs_and_is_no_problem(watcher, transcript):
    transcript.unlink()
    watcher.look()
    assert (watcher.look(), len(watcher.runs()), watcher.problems) == ([], 1, [])
    assert str(transcript) not in (watcher.data / "locator.json").read_text()


def test_a_quiet_log_is_let_go_and_picked_up_again(watcher, transcript):
    before = essence(watcher.runs())
    watcher.look(watcher.now + CLOSED_AFTER_S + 1)
    assert not watcher.tailer.is_reading(str(transcript))
    with transcript.open("ab") as file:
        file.write(b"{broken\n")
    watcher.look()
    assert essence(watcher.runs()) == before
    assert [problem.partition(":")[0] for problem in watcher.problems] == [transcript.name]


def test_a_log_whose_evidence_could_not_be_stored_is_read_again(watcher, home, monkeypatch):
    checked = check_at(TRIMMED / "a-healthy", END, home / ".claude", with_status=False)

    def full(_):
        raise StoreUnavailable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(watcher.pipeline.ingestor, "append", full)
        with pytest.raises(StoreUnavailable):
            watcher.look(checked.now.timestamp())
    watcher.look()
    assert essence(watcher.runs()) == essence(checked.runs)


@pytest.mark.parametrize("name", ["b-loop", "e-team-cycle", "h-resume-compact"])
def test_a_log_that_is_read_in_batches_is_evaluated_only_once_it_is_whole(name, watcher, home, monkeypatch):
    checked = check_at(TRIMMED / name, END, home / ".claude", with_status=False, later=timedelta(hours=1))
    monkeypatch.setattr("headway.runtimes.tail.MAX_BATCH_RECORDS", 3)
    states = []

    def commit_and_evaluate(work):
        work(watcher.pipeline, watcher.now)
        watcher.work()
        states.append({run.state for run in watcher.runs()})

    watcher.tailer = Tailer(watcher.environment, watcher.data, watcher.diagnostics, commit_and_evaluate)
    watcher.look(checked.now.timestamp())
    assert len(states) > 8
    assert set().union(*states) == {run.state for run in checked.runs}
    assert {run.key: run.history for run in watcher.runs()} == {run.key: run.history for run in checked.runs}


def test_a_log_that_a_stop_cut_short_is_read_whole_at_the_next_start(watcher, home, monkeypatch):
    checked = check_at(TRIMMED / "b-loop", END, home / ".claude", with_status=False)
    monkeypatch.setattr("headway.runtimes.tail.MAX_BATCH_RECORDS", 10)
    watcher.wait_until(checked.now.timestamp() - EPOCH)
    watcher.tailer.discover(watcher.now, retention_s=1e10)
    [log] = watcher.tailer.logs_to_read(watcher.now)
    watcher.tailer.read(log, watcher.now, is_stopping=lambda: watcher.stats.events > 10)
    watcher.tailer.save()
    watcher.work()
    assert (watcher.stats.events > 10, watcher.runs()) == (True, [])
    watcher.start_tailer()
    watcher.look()
    assert essence(watcher.runs()) == essence(checked.runs)


def test_a_log_whose_reader_raises_stops_no_other_and_is_tried_again(watcher, home, monkeypatch):
    checked = check_at(TRIMMED / "h-resume-compact", END, home / ".claude", with_status=False)
    read, calls = Logs.read, count()
    with monkeypatch.context() as patch:
        patch.setattr(Logs, "read", lambda logs, key: read(logs, key) if next(calls) else 1 / 0)
        watcher.look(checked.now.timestamp())
    assert watcher.runs()
    assert watcher.problems == ["a log of claude-code could not be read, so its runs may be missing or out of date"]
    watcher.look()
    assert (len({run.operation for run in watcher.runs()}), watcher.problems) == (2, [])


def test_a_process_that_dies_makes_its_run_unreachable(watcher, home):
    capture, mark = TRIMMED / "d-permission", "approved, tool running"
    checked = check_at(capture, mark, home / ".claude", with_status=True)
    watcher.look(checked.now.timestamp())
    assert [(run.reason, run.terminal.alive) for run in watcher.runs()] == [("tool_running", True)]
    watcher.alive = False
    watcher.look(watcher.now + 2)
    assert [(run.reason, run.terminal.alive, run.since) for run in watcher.runs()] == [
        ("contact_failed", False, as_datetime(watcher.now))
    ]


def test_it_is_the_person_s_turn_only_while_the_conversation_lives(watcher, home):
    checked = check_at(TRIMMED / "d-permission", "idle after the turn", home / ".claude", with_status=True)
    watcher.look(checked.now.timestamp())
    assert [run.your_turn for run in watcher.runs(your_turn=True)] == [True]
    shutil.rmtree(home / ".claude/sessions")
    watcher.restart(watcher.now + 60 - EPOCH)
    assert watcher.runs(your_turn=True) == []


def test_a_check_that_is_slipped_among_a_runtimes_logs_verifies_nothing(watcher, home):
    (folder := home / ".claude/projects/shop").mkdir(parents=True)
    Story().start("a", checks=["tests"]).claims_done().after("1s").is_checked("tests").write(folder / "s.jsonl")
    watcher.look(EPOCH + 5)
    assert (watcher.verdicts(), headway.check(now="last", since=as_datetime(EPOCH)).runs) == ({}, [])


def test_other_evidence_does_not_get_a_half_read_log_evaluated(watcher, home, monkeypatch):
    checked = check_at(TRIMMED / "b-loop", END, home / ".claude", with_status=False, later=timedelta(hours=1))
    monkeypatch.setattr("headway.runtimes.tail.MAX_BATCH_RECORDS", 3)
    states, operation = set(), checked.runs[0].operation

    def commit_and_evaluate(work):
        work(watcher.pipeline, watcher.now)
        if watcher.stats.events:
            watcher.evaluator.invalidate([operation])
        watcher.work()
        states.update(run.state for run in watcher.runs())

    watcher.tailer = Tailer(watcher.environment, watcher.data, watcher.diagnostics, commit_and_evaluate)
    watcher.look(checked.now.timestamp())
    assert states == {run.state for run in checked.runs}


def test_a_log_that_could_not_be_stored_is_still_read_before_the_newer_ones(watcher, home, monkeypatch):
    """One of those may be its fork, whose copied rows are known only by having been met in the original."""
    watcher.now = check_at(TRIMMED / "h-resume-compact", END, home / ".claude", with_status=False).now.timestamp()
    watcher.tailer.discover(watcher.now, retention_s=1e10)
    oldest_first = watcher.tailer.logs_to_read(watcher.now)
    assert len(oldest_first) > 1
    with monkeypatch.context() as patch:
        patch.setattr(watcher.pipeline.ingestor, "append", Mock(side_effect=StoreUnavailable))
        with pytest.raises(StoreUnavailable):
            watcher.look()
    assert watcher.look() == oldest_first
