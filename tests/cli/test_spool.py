"""With no server, `headway check` reads the spool."""

import json

import pytest

import headway as library
from tests import live
from tests.cli.command import EXAMPLES, flowing, headway


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HEADWAY_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


def verdicts(*arguments):
    runs = json.loads(headway("check", *arguments, "--json").stdout)["runs"]
    return {run["agent"]: f"{run['state']}/{run['reason']}" for run in runs}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_check_finds_wrapped_runs_and_leaves_them_for_the_server(data):
    headway("run", "--agent", "crash", "false")
    headway("run", "--agent", "lazy", "--expect-file", "out", "true")
    headway("run", "--agent", "honest", "--expect-file", "out", "sh", "-c", "date > out")
    expected = {"crash": "failed/failed", "lazy": "false_success/check_failed", "honest": "verified/checks_passed"}
    before = contents(data)
    assert verdicts() == expected
    result = headway("check")
    assert (result.exit_code, "Needs you (2)" in result.stdout) == (1, True)
    assert "false success / check_failed" in headway("explain", "lazy").stdout
    assert {run.agent for run in library.check().runs} == set(expected)
    assert contents(data) == before
    with live.Server(data) as server:
        live.until(lambda: {run["agent"]: f"{run['state']}/{run['reason']}" for run in server.runs()} == expected)


def test_named_logs_are_read_without_the_spool():
    headway("run", "--agent", "crash", "false")
    assert "crash" not in verdicts(EXAMPLES / "verified.jsonl")


def test_a_check_result_in_the_agents_spool_verifies_nothing(data):
    run = headway("run", "--agent", "lazy", "--expect-file", "out", "true").stderr.partition("(run ")[2][:16]
    [checks] = (data / "private").glob("spool/*.ndjson")
    passed = checks.read_text().replace('"failed"', '"passed"')
    assert run in passed
    checks.unlink()
    (data / "spool" / checks.name).write_text(passed)
    assert verdicts() == {"lazy": "uncertain/check_pending"}


def test_a_bad_line_in_the_spool_is_named_and_the_rest_is_judged(data):
    headway("run", "--agent", "crash", "false")
    last = max((data / "spool").glob("*.ndjson"))
    last.write_text(last.read_text() + "{broken\n")
    result = headway("check")
    assert (result.exit_code, f"{last}:" in result.stderr, "It failed (exit code 1)" in result.stdout) == (
        2,
        True,
        True,
    )


def test_a_run_whose_start_a_server_took_is_counted_and_not_judged(data):
    with live.Server(data) as server:
        run = headway("emit", "start", "--agent", "backup").stdout.strip()
        live.until(server.runs)
    headway("emit", "done", "--run", run)
    headway("run", "--agent", "crash", "false")
    assert verdicts() == {"crash": "failed/failed"}
    assert "Left out 1 spooled run whose start only the server has." in flowing(headway("check").stdout)
