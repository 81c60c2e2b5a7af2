import json
from types import SimpleNamespace

import pytest

import headway
from headway.runtimes.registry import load_runtimes
from headway.runtimes.resume import rebuilt, resume_command

RUNTIMES = [object(), SimpleNamespace(resume_commands=[("acme", "--resume")])]


@pytest.mark.parametrize(
    ("id", "command"),
    [
        ("0198-ab_c", "acme --resume 0198-ab_c"),
        ("agent:main:matrix:!room:example.org", "acme --resume 'agent:main:matrix:!room:example.org'"),
        *((id, None) for id in ("--dangerously-skip-permissions", "-p", "", None, "a\nb", "a\\'b", "$(id)", "a" * 513)),
    ],
)
def test_an_id_is_one_argument_and_never_a_flag(id, command):
    assert resume_command(("acme", "--resume"), id) == command
    assert rebuilt(command, RUNTIMES) == command


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf a",
        "acme --resume --yolo",
        "acme --resume a --yolo",
        "acme --resume a;id",
        "acme --resume 'a",
        "acme",
        "",
    ],
)
def test_a_command_from_another_host_must_be_a_runtimes_own(command):
    assert rebuilt(command, RUNTIMES) is None


@pytest.mark.parametrize(
    "command",
    ["claude --resume a", "codex resume a", "openclaw tui --session agent:a:main", "openclaw cron runs --id a"],
)
def test_the_built_in_runtimes_commands_survive_a_collector(command):
    assert rebuilt(command, load_runtimes()[0]) == command


@pytest.mark.parametrize(("id", "command"), [("abc", "claude --resume abc"), ("--dangerously-skip-permissions", None)])
def test_a_logs_id_cannot_become_a_flag(tmp_path, id, command):
    row = {"type": "user", "sessionId": id, "uuid": "u", "parentUuid": None, "timestamp": "2026-07-24T18:00:00Z"}
    (tmp_path / "log.jsonl").write_text(json.dumps(row | {"message": {"role": "user", "content": "Hello"}}) + "\n")
    assert [run.terminal.resume for run in headway.check(tmp_path, now="last").runs] == [command]
