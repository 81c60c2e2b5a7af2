"""The writer's work stays in proportion to what changed, however long an operation or its log is."""

import gc
import json
import os
import shutil
import weakref
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

import headway
from headway.engine.judge import Judge
from headway.model.time import as_datetime
from headway.runtimes import tail
from headway.server import evaluator, judge_cache, memory
from headway.server.cached_judge import COUNTS_SAVED_WITHIN_S
from headway.server.judge_loader import JudgeLoader
from headway.storage import key_value, snapshots
from headway.storage.schema import events, runs
from headway.storage.snapshots import Snapshots
from tests.runtimes.claude_code.transcript import Transcript
from tests.server.harness import SteppedServer
from tests.server.test_tailer import Watcher, essence
from tests.story import EPOCH, Story


class LoadingServer(SteppedServer):
    def _start(self, config):
        super()._start(config)
        self.pipeline.judges.has_loader = True
        store, blind = Snapshots(self._data, b"key"), self.pipeline.downtime.blind
        self.loader = JudgeLoader(self.database, blind, store, lambda work: work(self.pipeline, self.now))

    def work(self):
        while self.evaluator.due(self.now) or self.evaluator.loading:
            self.loader.load(self.evaluator.loading)
            self.evaluator.loading.clear()
            super().work()


@pytest.fixture
def loading(database, tmp_path, monkeypatch):
    monkeypatch.setattr(judge_cache, "LONG", 20)
    return LoadingServer(database, EPOCH + 300, data=tmp_path)


@pytest.fixture
def judged(monkeypatch):
    """The events that judges have been given."""
    given, advance = [], Judge.advance
    monkeypatch.setattr(Judge, "advance", lambda judge, new, now: given.extend(new) or advance(judge, new, now))
    return given


def long_story():
    story = Story().start("long", window_s=3600)
    for number in range(40):
        story.after(1).calls(f"read part {number}", f"the text of part {'x' * number}")
    return story


def test_a_long_operation_is_left_to_the_loader(loading, judged):
    loading.store(long_story().events() + Story("other").start("short").events())
    loading.evaluator.evaluate(loading.evaluator.due(loading.now), loading.now)
    assert (len(judged), loading.evaluator.loading, list(loading.verdicts())) == (1, {"op"}, ["short"])
    loading.work()
    assert [run.steps for run in loading.runs(operation="op")] == [40]


def test_after_a_restart_only_new_events_are_judged(loading, judged):
    story = long_story().repeats(2)
    loading.store(story.events())
    loading.work()
    loading.loader.save_all()
    loading.restart(301)
    judged.clear()
    loading.store(story.at(300).repeats(1, every=1).events())
    loading.work()
    assert len(judged) == 1
    [run] = loading.runs()
    assert (run.reason, run.steps, run.attention) == ("loop", 43, True)


@pytest.mark.parametrize(
    "change", ["an event is gone", "times have moved", "another database", "other code", "a damaged file"]
)
def test_a_snapshot_is_not_used_once_it_may_be_wrong(loading, judged, change, tmp_path, monkeypatch):
    story = long_story()
    loading.store(story.events())
    loading.work()
    loading.loader.save_all()
    [path] = (tmp_path / snapshots.FOLDER).iterdir()
    if change == "an event is gone":
        loading.query(lambda connection: connection.execute(events.delete().where(events.c.observed_at == EPOCH + 5)))
    elif change == "times have moved":
        loading.query(lambda c: c.execute(events.update().values(observed_at=events.c.observed_at - 60)))
    elif change == "another database":
        loading.query(key_value.write, "database_id", "another")
    elif change == "other code":
        monkeypatch.setattr(snapshots, "_code_version", lambda: b"another release")
    else:
        path.write_bytes(path.read_bytes().replace(b"long", b"gone"))
    loading.restart(301)
    judged.clear()
    loading.store(story.beats().events()[-1:])
    loading.work()
    assert len(judged) == (41 if change == "an event is gone" else 42)


def test_a_backup_that_has_the_events_but_not_the_verdicts_gets_every_run(loading):
    story = long_story().start("old").calls("ls", "cart.py").claims_done()
    loading.store(story.events())
    loading.wake_at("3d")
    loading.loader.save_all()
    loading.query(lambda connection: connection.execute(runs.delete()))
    loading.restart("3d")
    loading.evaluator.invalidate(["op"])
    loading.work()
    assert sorted(loading.verdicts()) == ["long", "old"]


def test_subscribers_get_the_runs_of_the_last_day_from_a_snapshot(loading):
    loading.store(long_story().claims_done().at("2d").start("recent").claims_done().events())
    loading.wake_at("53h")
    loading.loader.save_all()
    loading.evaluator.subscribers.after_commit["test"] = subscriber = Mock(return_value=[])
    loading.evaluator.invalidate(["op"])
    loading.work()
    assert [run.id for run in subscriber.call_args[0][0].runs] == ["recent"]


def test_the_writer_reads_a_long_run_from_its_snapshot(loading, judged):
    story = long_story()
    loading.store(story.events())
    loading.work()
    loading.loader.save_all()
    judged.clear()
    loading.store(story.calls("ls", "cart.py").events()[-1:])
    assert (loading.evaluator.read_run(("op", "long"), loading.now).summary.steps, len(judged)) == (41, 1)


def test_a_judge_that_was_being_built_while_the_clock_stepped_is_not_used(loading, monkeypatch):
    loading.store(long_story().events())
    loading.pipeline.judges.forget_all()
    monkeypatch.setattr(Judge, "advance", lambda *_: loading.pipeline.judges.forget_all() or [])
    loading.loader.load(["op"])
    assert loading.pipeline.judges.get("op") is None


def test_only_the_latest_ended_judges_are_kept(stepped, monkeypatch):
    monkeypatch.setattr(judge_cache, "ENDED_EVENTS_KEPT", 20)
    stepped.receive(Story("open").start("open").events())
    for name in "abc":
        stepped.receive(Story(name).start(name).claims_done().events())
    assert [name for name in ("open", *"abc") if stepped.pipeline.judges.get(name)] == ["open", "c"]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_forgotten_judge_with_subagents_is_freed(stepped, request):
    gc.freeze()  # As the server does, which also keeps the collection short.
    request.addfinalizer(gc.unfreeze)
    stepped.receive(Story().start("lead").start("child", parent="lead").events())
    lead = weakref.ref(stepped.evaluator.read_run(("op", "lead"), stepped.now))
    gc.collect()
    stepped.pipeline.judges.forget(["op"])
    assert lead()
    memory.free_forgotten(1, stepped.pipeline, stepped.now)
    assert lead() is None


def test_many_changed_runs_are_stored_a_few_at_a_time(stepped, monkeypatch):
    monkeypatch.setattr(evaluator, "RUNS_AT_ONCE", 2)
    story = Story()
    for name in "abcde":
        story.start(name).fails()
    stepped.store(story.events())
    stepped.evaluator.evaluate(stepped.evaluator.due(stepped.now), stepped.now)
    assert (stepped.needing_attention(), stepped.stats.unjudged) == (["a", "b"], 1)
    stepped.work()
    assert (stepped.needing_attention(), stepped.stats.unjudged) == (list("abcde"), 0)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_busy_server_stores_a_new_verdict_at_once_and_new_counts_later(stepped):
    def planned(later_s=0):
        assert not stepped.evaluator.judge_ahead(stepped.now)
        pieces = stepped.evaluator.plan(stepped.now + later_s, is_busy=True)
        return sorted(name for piece in pieces for name in piece.values())

    works, loops = Story("works").start("a"), Story("loops").start("b")
    stepped.store(works.events() + loops.events())
    assert planned() == ["loops", "works"]
    stepped.work()
    stepped.store(works.calls("ls", "cart.py").events() + loops.repeats(3, every=0).events())
    assert planned() == ["loops"]
    assert planned(COUNTS_SAVED_WITHIN_S) == ["loops", "works"]


def test_a_heartbeat_stores_one_run_however_many_wait(stepped):
    story = Story().start("lead")
    for number in range(30):
        story.start(f"waiter-{number}").waits_on("lead")
    stepped.store(story.events())
    stepped.work()
    stepped.evaluator.subscribers.after_commit["test"] = subscriber = Mock(return_value=[])
    for run in ("waiter-3", "lead"):
        stepped.receive(story.after(1).beats(run).events()[-1:])
        assert [each.id for each in subscriber.call_args[0][0].runs] == [run]
    stepped.receive(story.after(1).asks().events()[-1:])
    assert {run.root_cause for run in stepped.runs() if run.run != "lead"} == {"lead"}


CAPTURES = Path(__file__).parents[1] / "runtimes"
OTHER_RUNTIMES = {
    "codex": (next(CAPTURES.glob("codex/captures/*-script_healthy/*.jsonl")), ".codex/sessions/{}"),
    "copilot": (CAPTURES / "copilot_cli/captures/v1.0.102-subagent.jsonl", ".copilot/session-state/a/events.jsonl"),
}


@pytest.mark.parametrize(("capture", "place"), OTHER_RUNTIMES.values(), ids=OTHER_RUNTIMES)
def test_other_runtimes_readers_go_on_from_their_snapshots(capture, place, home, tmp_path, monkeypatch):
    monkeypatch.setattr("headway.server.tail.tailer.RECENT_S", 1e10)
    monkeypatch.setattr("headway.server.tail.tailer.LONG_BYTES", 1)
    (log := home / place.format(capture.name)).parent.mkdir(parents=True)
    lines, now = capture.read_bytes().splitlines(keepends=True), headway.check(capture, now="last").now
    log.write_bytes(b"".join(lines[: len(lines) // 2]))
    watcher = Watcher(tmp_path, now.timestamp())
    with closing(watcher.database):
        watcher.look()
        watcher.tailer.save(is_last=True)
        log.write_bytes(b"".join(lines))
        watcher.start_tailer()
        watcher.tailer.discover(watcher.now, retention_s=1e10)
        monkeypatch.setattr(tail, "decode", decode := Mock(wraps=tail.decode))
        watcher.look()
        assert decode.call_count == len(lines) - len(lines) // 2
        assert essence(watcher.runs()) == essence(headway.check(log, now=now).runs)


class TestLongLogs:
    @pytest.fixture(autouse=True)
    def log(self, home, tmp_path, monkeypatch):
        monkeypatch.setattr("headway.server.tail.tailer.RECENT_S", 1e10)
        monkeypatch.setattr("headway.server.tail.tailer.LONG_BYTES", 1)
        self.lead = Transcript(home / ".claude/projects/shop").user("Fix it").says().user("Now the tests")
        self.lead.opens("Bash", command="pytest --password=hunter2")
        self.watcher = Watcher(tmp_path, EPOCH + 60)
        self.watcher.look()
        self.watcher.tailer.save(is_last=True)
        self.decoded, decode = [], tail.decode
        monkeypatch.setattr(tail, "decode", lambda text, decoder: self.decoded.append(text) or decode(text, decoder))
        yield
        self.watcher.database.close()

    def lines_read_after_a_restart(self):
        self.lead.gets("1 failed, 3 passed in 0.1s").says()
        self.watcher.start_tailer()
        self.watcher.tailer.discover(self.watcher.now, retention_s=1e10)
        self.decoded.clear()
        self.watcher.look()
        lines = len(self.decoded)
        expected, runs = headway.check(self.lead.path, now=as_datetime(self.watcher.now)).runs, self.watcher.runs()
        assert essence(runs) == essence(expected)
        assert {run.run: run.receipt for run in runs} == {run.run: run.receipt for run in expected}
        return lines

    def test_only_the_new_lines_are_read(self):
        assert self.lines_read_after_a_restart() == 2

    def test_the_snapshot_shows_no_content(self, tmp_path):
        [path] = (tmp_path / snapshots.FOLDER).iterdir()
        assert b"hunter2" not in path.read_bytes()
        assert path.stat().st_mode & 0o077 == 0

    def test_a_log_that_was_edited_is_read_again(self):
        self.lead.path.write_text(self.lead.path.read_text().replace("Fix it", "Fix up"))
        assert self.lines_read_after_a_restart() == 6

    def test_a_log_that_was_replaced_by_a_copy_is_read_once(self, tmp_path):
        self.lead.user("And the docs", uuid=None).opens("Bash", command="make docs")
        self.watcher.look()
        self.watcher.tailer.save(is_last=True)
        os.replace(shutil.copy(self.lead.path, tmp_path / "copy"), self.lead.path)
        assert self.lines_read_after_a_restart() == 8

    @pytest.mark.parametrize("status", ["busy", "waiting"])
    def test_a_process_that_vanished_while_the_server_was_down_is_judged_as_by_check(self, home, status):
        (file := home / ".claude/sessions/7.json").parent.mkdir()
        stated = {"pid": 7, "sessionId": "session", "status": status, "statusUpdatedAt": (EPOCH + 30) * 1000}
        file.write_text(json.dumps(stated))
        self.lead.gets("ok").opens("Bash", command="make")
        self.watcher.look()
        self.watcher.tailer.save(is_last=True)
        file.unlink()
        self.watcher.start_tailer()
        self.watcher.look()
        expected = headway.check(self.lead.path, now=as_datetime(self.watcher.now)).runs
        assert {run.run: run.state for run in self.watcher.runs()} == {run.run: run.state for run in expected}

    def test_a_log_whose_events_were_dropped_is_read_again(self):
        self.watcher.query(lambda connection: connection.execute(events.delete()))
        self.watcher.pipeline.judges.forget_all()
        assert self.lines_read_after_a_restart() == 6
