"""Contracts from end to end, in a real server."""

import json

import pytest

from tests import live
from tests.cli.command import headway
from tests.live import until

CONFIG = """
[[task]]
name = "report"
match = { agent = "writer" }
folder = "MARKER"
checks = [{ type = "command", shell = "echo MARKER; test -e report.md" }]
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "MARKER").mkdir()
    (tmp_path / "headway.toml").write_text(CONFIG)
    monkeypatch.setenv("HEADWAY_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    with live.Server(tmp_path / "data", "--config", tmp_path / "headway.toml") as started:
        yield started


def claims(run, agent="writer"):
    headway("emit", "start", "--run", run, "--agent", agent)
    headway("emit", "done", "--run", run)


def test_false_success_is_verified_once_mended_and_nothing_private_is_kept(server, tmp_path):
    claims("a/b?")
    until(lambda: server.verdicts() == {"a/b?": "false_success/check_failed"})
    again = headway("verify", "a/b?")
    assert (again.exit_code, "the command exited with 1" in again.stdout) == (1, True)
    (tmp_path / "MARKER/report.md").touch()
    mended = headway("verify", "writer", "--json")
    assert (mended.exit_code, json.loads(mended.stdout)["run"]["state"]) == (0, "verified")
    kept = [path.read_bytes() for path in [*server.data.glob("headway.db*"), server.log]]
    assert not any(b"MARKER" in each for each in [*kept, again.stdout_bytes, mended.stdout_bytes])


def test_edit_applies_without_a_restart_and_a_person_can_judge(server, tmp_path):
    judged = '[[task]]\nname = "essay"\nmatch = { agent = "poet" }\nchecks = [{ type = "judgment", rubric = "metre" }]'
    (tmp_path / "headway.toml").write_text(judged)
    claims("poem", "poet")
    until(lambda: server.verdicts() == {"poem": "uncertain/check_pending"})
    assert "Pass --result" in headway("verify", "poem").stderr
    assert "did you mean 'passed'" in headway("verify", "poem", "--result", "pass").stderr
    assert headway("verify", "poem", "--result", "passed", "--uncertainty", "0.2").exit_code == 0
    assert server.runs()[0]["checks"][0]["rubric"] == "metre"


def test_wrapper_reports_to_the_server_which_adds_its_own_task(server, tmp_path):
    assert headway("run", "--expect-file", "out", "sh", "-c", "echo x > out").exit_code == 0
    assert headway("run", "--agent", "writer", "true").exit_code == 0
    until(lambda: sorted(server.verdicts().values()) == ["false_success/check_failed", "verified/checks_passed"])


def test_own_prices_follow_the_file(server, tmp_path):
    def cost(rates, run, model):
        task = f'[[task]]\nname = "{run}"\nmatch = {{ agent = "nobody" }}'
        (tmp_path / "headway.toml").write_text(f'[prices."Home-Made"]\n{rates}\n{task}')
        until(lambda: server.get("sources")["tasks"] == [run])
        tokens = dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens"), 10**6)
        server.send([{"id": "1", "run": run, "source": "s", "kind": "usage", "model": model, **tokens}])
        return server.runs(operation=run)[0]["cost_usd"]

    assert cost("input = 1\noutput = 2", "paid", "local/home-made") == 4
    assert cost("input = 0\noutput = 0", "free", "home-made") == 0
