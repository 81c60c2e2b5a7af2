"""The writer's work stays in proportion to what changed, however long an operation or its log is."""

import os
from unittest.mock import Mock

import pytest

import headway
from headway.engine.judge import Judge
from headway.model.time import as_datetime
from headway.runtimes import tail
from headway.server import evaluator, judge_cache
from headway.server.cached_judge import COUNTS_SAVED_WITHIN_S
from headway.server.judge_loader import JudgeLoader
from headway.storage import snapshots
from headway.storage.schema import events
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


@pytest.mark.parametrize("change", ["an event is gone", "times have moved", "other code", "a damaged file"])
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
    elif change == "other code":
        monkeypatch.setattr(snapshots, "_CODE", b"another release")
    else:
        path.write_bytes(path.read_bytes()[:-1] + b"!")
    loading.restart(301)
    judged.clear()
    loading.store(story.beats().events()[-1:])
    loading.work()
    assert len(judged) == (41 if change == "an event is gone" else 42)


def test_only_old_snapshots_are_dropped(tmp_path):
    store = Snapshots(tmp_path, b"key")
    store.save("old", 1, {}, b"")
    (notes := tmp_path / snapshots.FOLDER / "notes.txt").touch()
    for path in notes.parent.iterdir():
        os.utime(path, (EPOCH, EPOCH))
    store.save("new", 2, {}, b"")
    store.drop_older(EPOCH + 1)
    assert [store.load(name, lambda _: b"") for name in ("old", "new")] == [None, 2]
    assert notes.exists()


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

    def test_a_log_whose_events_were_dropped_is_read_again(self):
        self.watcher.query(lambda connection: connection.execute(events.delete()))
        self.watcher.pipeline.judges.forget_all()
        assert self.lines_read_after_a_restart() == 6
