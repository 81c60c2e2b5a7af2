"""A check that is shared with workers gives what one process would."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import headway
from headway import api, parallel, workers
from headway.parallel import Pool
from headway.reading import read
from headway.runtimes.api import Environment
from headway.runtimes.body_limits import MAX_VALUES, TooLarge, check_json_size
from headway.workers import Worker, WorkerFailed
from tests.runtimes.claude_code.transcript import Transcript

RUNTIMES = Path(__file__).with_name("runtimes")
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def pool(monkeypatch):
    """One worker that has started, and that is given every item but the first."""

    def take(queue, *, share_at_most=None):
        return real_take(queue) if share_at_most or not queue._pending or pool.is_killed else None

    real_take = parallel._Queue.take
    monkeypatch.setattr(parallel._Queue, "take", take)
    monkeypatch.setattr(parallel, "spare_cores", lambda: 1)
    monkeypatch.setattr(api, "EVENTS_PER_PIECE", 20)
    with Pool() as pool:
        pool.expect(Environment(), parallel.BYTES_PER_WORKER + 1)
        [(pool.worker, started)] = pool.workers.items()
        started.result()
        pool.is_killed = False
        yield pool


def assert_same(shared, found, expected):
    assert shared.batch == expected.batch
    assert found == api.judge(expected, 300)


@pytest.fixture
def related_logs(tmp_path):
    """An original, its fork in an old version's way, and a file with the summary of a third conversation."""
    original = Transcript(tmp_path, "original").user("Fix it").says()
    fork = Transcript(tmp_path, "the-fork")
    fork.path.write_text(original.path.read_text().replace('"sessionId": "original"', '"sessionId": "the-fork"'))
    fork.at("1m").user("Try another way").says()
    Transcript(tmp_path, "third").user("Look around", uuid="leaf").says()
    Transcript(tmp_path, "longest").row("summary", summary="A tour", leafUuid="leaf").user("Go on " * 500).says()
    for age, name in enumerate(("longest", "third", "the-fork", "original")):
        os.utime(tmp_path / f"{name}.jsonl", (1e9 - age, 1e9 - age))
    return tmp_path


def test_every_capture_gives_the_same_events_and_report(pool):
    paths = [*sorted(RUNTIMES.glob("*/captures")), EXAMPLES]
    shared = read(paths, now="last", pool=pool)
    assert pool.worker.submit(list).result()
    assert_same(shared, api.judge(shared, 300), read(paths, now="last"))


def test_logs_that_refer_to_each_other_are_read_as_if_in_order(pool, related_logs):
    shared = read([related_logs], now="last", pool=pool)
    found = api.judge(shared, 300)
    assert_same(shared, found, read([related_logs], now="last"))
    assert [run.tokens.output for run in found.runs if run.operation in ("original", "the-fork")] == [100, 100]
    assert [run.title for run in found.runs if run.operation == "third"] == ["A tour"]


@pytest.mark.parametrize("moment", ["_read_apart", "_settle", "judgments"])
def test_the_work_of_a_worker_that_dies_is_done_again(pool, related_logs, moment, monkeypatch):
    def submit(worker, function, *arguments):
        if function.__name__ == moment:
            pool.is_killed = True
            os.kill(worker.pid, signal.SIGKILL)
        return real_submit(worker, function, *arguments)

    real_submit = Worker.submit
    monkeypatch.setattr(Worker, "submit", submit)
    monkeypatch.setattr(api, "EVENTS_PER_PIECE", 1)
    found = api.judge(read([related_logs], now="last", pool=pool), 300)
    with pytest.raises(WorkerFailed):
        real_submit(pool.worker, id).result()
    assert found == api.judge(read([related_logs], now="last"), 300)


def test_a_worker_that_has_read_much_is_replaced_for_judging(pool, related_logs, monkeypatch):
    monkeypatch.setattr(parallel, "REPLACED_AFTER_BYTES", 0)
    monkeypatch.setattr(api, "EVENTS_PER_PIECE", 1)
    found = api.judge(read([related_logs], now="last", pool=pool), 300)
    [new] = pool.workers
    assert pool.worker._process.poll() is not None
    assert new.fetch().result().window_s == 300
    assert found == api.judge(read([related_logs], now="last"), 300)


def test_a_small_input_starts_no_worker(monkeypatch):
    monkeypatch.setattr(parallel, "spare_cores", lambda: 1)
    monkeypatch.setattr(parallel, "Worker", None)
    assert headway.check(RUNTIMES / "codex/captures", now="last").runs


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(
        f"""
import headway, psutil
from headway import parallel
print("once")
parallel.BYTES_PER_WORKER, parallel.spare_cores = 1, lambda: 1
started, start = [], parallel.Worker
parallel.Worker = lambda modules: started.append(start(modules)) or started[-1]
print(bool(headway.check({str(RUNTIMES / "codex/captures")!r}).runs), len(started), psutil.Process().children())
"""
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("once\nTrue 1 []\n", "")


@pytest.mark.parametrize(("name", "value"), [("executable", "/usr/bin/uwsgi"), ("executable", None), ("frozen", True)])
def test_a_program_that_is_not_python_has_no_workers(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert workers.spare_cores() == 0


def test_a_worker_passes_on_an_exception_and_leaves_with_its_socket():
    socket.setdefaulttimeout(5)
    try:
        worker = Worker()
    finally:
        socket.setdefaulttimeout(None)
    worker.hold(b"[" * (MAX_VALUES + 1))
    with pytest.raises(TooLarge, match=r"^the body holds more than 1,000,000 JSON values; send smaller batches$"):
        worker.submit(check_json_size).result()
    assert worker.submit(len).result() == MAX_VALUES + 1
    worker._socket.shutdown(2)
    assert worker._process.wait(30) == 0
    worker.close()
