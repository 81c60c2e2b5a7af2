import json

import pytest
from typer.testing import CliRunner

from tests.cli.command import app
from tests.live import Server, until
from tests.runtimes.claude_code.replay import END, check_at
from tests.server.test_tailer import TRIMMED
from tests.story import Story


def headway(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def fleet(server, monkeypatch):
    monkeypatch.setenv("HEADWAY_DATA", str(server.data))
    server.send(Story("one").start("..", agent="looper").repeats(5).rows + Story("two").start("busy").rows)
    server.runs()
    return server


def test_status_explain_timeline_and_dismiss_ask_the_running_server(fleet):
    status = headway("status")
    assert (status.exit_code, "Needs you (1)" in status.stdout, "At work (1)" in status.stdout) == (1, True, True)
    assert [each["operation"] for each in json.loads(headway("status", "--json").stdout)["operations"]] == [
        "one",
        "two",
    ]
    explained = headway("explain", "looper").stdout
    assert ("stuck / loop" in explained, "tool finished" in explained) == (True, True)
    assert json.loads(headway("timeline", "--json").stdout)["summary"]["events"] == 7
    assert json.loads(headway("timeline", "--run", "busy", "--json").stdout)["summary"]["events"] == 1
    assert headway("dismiss", "looper").stdout == "Dismissed looper: stuck.\n"
    assert (headway("status").exit_code, headway("dismiss", "--all").stdout) == (0, "Nothing needs attention.\n")
    assert "no such run" in headway("explain", "nobody", "--server", fleet.url).stderr
    assert "cannot be combined with" in headway("explain", "a", "log.jsonl", "--server", fleet.url).stderr


@pytest.mark.parametrize("command", [["status"], ["dismiss", "--all"]])
def test_with_no_server_a_command_says_how_to_start_one(command):
    result = headway(*command)
    assert (result.exit_code, "headway serve" in result.stderr) == (2, True)


def findings():
    return {
        (each["subject"], each["status"]): each for each in json.loads(headway("doctor", "--json").stdout)["findings"]
    }


def test_doctor_names_what_is_missing_and_its_mend(home):
    check_at(TRIMMED / "a-healthy", END, home / ".claude", with_status=True)
    found = findings()
    assert found["server", "broken"]["mend"] == "headway serve"
    assert found["claude-code", "blind"]["mend"] == "headway connect claude-code"
    assert ("codex", "absent") in found
    assert headway("doctor").exit_code == 1


def test_doctor_says_when_hooks_have_gone_quiet(fleet, home):
    (home / ".claude/projects").mkdir(parents=True)
    assert headway("connect", "claude-code", "--yes").exit_code == 0
    beat = {"run": "r", "kind": "heartbeat"}
    fleet.send([beat | {"id": "1", "source": "claude-code/hook", "held_s": 900}])
    assert ("claude-code", "broken") not in findings()
    fleet.send([beat | {"id": "2", "source": "claude-code/transcript"}])
    assert "hooks went quiet 15m" in until(lambda: findings().get(("claude-code", "broken")))["detail"]


def test_doctor_names_the_servers_tasks_and_not_this_shells(tmp_path):
    (config := tmp_path / "other.toml").write_text('[[task]]\nname = "build"')
    with Server(tmp_path / "data", "--config", config) as server:
        assert "1 task: build" in headway("doctor", "--server", server.url).stdout
