"""The SDK through exits and forks, each in an interpreter of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

import headway
from headway.client import spool

DONE = "no_check_declared"
ONE_RUN = "import headway\nwith headway.run(agent='a') as run: run.done()"
EXAMPLES = Path(__file__).parents[2] / "examples/sdk"


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs a script, and judges what it left in the spool."""
    monkeypatch.setenv("HEADWAY_DATA", str(tmp_path / "data"))

    def run(code):
        (tmp_path / "agent.py").write_text(code)
        done = subprocess.run([sys.executable, "-W", "ignore", tmp_path / "agent.py"], capture_output=True, timeout=30)
        assert (done.returncode, done.stderr) == (0, b"")
        return headway.check(*tmp_path.glob("data/spool/*.ndjson"), now="last").runs

    return run


@pytest.mark.parametrize("url", ["hanging_url", "refusing_url"])
def test_what_the_server_did_not_take_is_spooled_at_exit(python, monkeypatch, request, url):
    monkeypatch.setenv("HEADWAY_URL", request.getfixturevalue(url))
    assert [run.reason for run in python(ONE_RUN)] == [DONE]


def test_a_short_program_delivers_before_it_exits(python, receiver, monkeypatch):
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    python(ONE_RUN)
    assert {event["kind"] for event in receiver.events} == {"started", "claimed_done", "closed"}


def test_a_run_in_the_last_exit_handler_is_still_reported(python):
    code = f"import atexit\natexit.register(lambda: exec({ONE_RUN!r}))\nimport headway; headway.run"
    assert [run.reason for run in python(code)] == [DONE]


def test_a_forked_process_may_report_on_the_run_but_does_not_end_it(python):
    [run] = python("""
import os, sys, headway
with headway.run(agent="a") as run:
    if os.fork() == 0:
        run.usage(input_tokens=1)
        sys.exit(1)
    os.wait()
    run.usage(input_tokens=2)
    run.done()
""")
    assert (run.reason, run.tokens.input) == (DONE, 3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_that_kills_its_workers_loses_none_of_their_runs(python, method):
    runs = python(f"""
import multiprocessing, headway
def work(token):
    with headway.run(agent="worker", parent=token) as run:
        run.done()
if __name__ == "__main__":
    with headway.run(agent="lead") as lead:
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            pool.map(work, [lead.token()] * 3)
        lead.done()
""")
    assert [run.reason for run in runs] == [DONE] * 4
    assert len({run.operation for run in runs}) == 1


@pytest.mark.parametrize("url", ["hanging_url", "refusing_url"])
def test_a_pool_spools_each_event_once_and_not_a_file_for_each_run(python, tmp_path, monkeypatch, request, url):
    monkeypatch.setenv("HEADWAY_URL", request.getfixturevalue(url))
    runs = python("""
import multiprocessing, headway
def work(number):
    with headway.run(agent="worker") as run:
        run.tool("read", input=number, output="a page")
with multiprocessing.get_context("fork").Pool(4) as pool:
    pool.map(work, range(1600))
""")
    files = spool.files(str(tmp_path / "data"))
    assert [run.reason for run in runs] == [DONE] * 1600
    assert (sum(len(spool.read(path)) for path in files), len(files) < 160) == (4 * 1600, True)


def test_importing_headway_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import headway; print(set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'headway'}\n"


def test_only_calling_instrument_needs_opentelemetry():
    code = "import sys; sys.modules['opentelemetry'] = None; from headway import *; print(run.__name__); instrument()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "run\n"
    assert done.stderr.endswith("pip install opentelemetry-sdk\n")


def test_the_examples_report_what_they_say(python):
    no_pauses = "import asyncio, time; pause = asyncio.sleep; asyncio.sleep = lambda _: pause(0)\n"
    python((EXAMPLES / "one_agent.py").read_text())
    runs = {run.agent: run for run in python(no_pauses + (EXAMPLES / "async_team.py").read_text())}
    assert {name for name, run in runs.items() if run.reason == DONE} == {"drafter", "lead", "summariser", "fetcher"}
    assert runs["translator"].state == "failed"
    assert "loop" in [change.reason for change in runs["fetcher"].history]
