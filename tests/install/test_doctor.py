"""The commands that `headway doctor` offers, and its word on hooks and the service."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from headway.client.home import default_folder
from headway.doctor import examine
from headway.install.commands import ServerOptions
from headway.runtimes.capabilities import Finding
from headway.runtimes.claude_code.runtime import ClaudeCodeRuntime
from headway.runtimes.coverage import Coverage, Support
from headway.server.diagnostics import SourcesStatus


def findings(subject, options, **channels):
    status = SourcesStatus(datetime.now(UTC), channels, [], [], {}, [], stands_alone=True, options=options)
    found = examine(Path(default_folder()), "http://127.0.0.1:1", status, in_shell=False)
    return {each.detail: each.mend for each in found if each.subject == subject}


@pytest.mark.parametrize(
    ("command", "completed"),
    [
        ("headway serve", "headway serve --data '/a b' --config '/it'\"'\"'s.toml' --host :: --port 99"),
        ("headway connect codex", "headway connect codex --data '/a b'"),
        ("headway token create NAME --role writer", "headway token create NAME --role writer --data '/a b'"),
        ("headway config check", "headway config check '/it'\"'\"'s.toml'"),
        ("headway run -- make", "HEADWAY_DATA='/a b' headway run -- make"),
        ("claude update", "claude update"),
    ],
)
def test_a_command_gets_the_options_that_it_takes_once(command, completed):
    options = ServerOptions("/a b", "/it's.toml", "::", 99)
    assert options.complete(command) == options.complete(completed) == completed
    assert ServerOptions(default_folder()).complete(command) == command


def test_a_folder_from_the_environment_is_spelled_out(monkeypatch):
    monkeypatch.setenv("HEADWAY_DATA", "/a")
    assert ServerOptions("/a").complete("headway serve") == "headway serve --data /a"
    assert "--data" in ServerOptions(default_folder()).complete("headway serve")


@pytest.mark.parametrize(
    ("url", "options"), [(None, ""), ("http://localhost:99", " --port 99"), ("https://centre.example", None)]
)
def test_with_no_server_it_offers_to_start_the_one_that_was_asked_for(tmp_path, url, options):
    expected = None if options is None else f"headway serve --data {tmp_path}{options}"
    assert examine(tmp_path, url, None)[0].mend == expected


def test_a_service_counts_only_for_its_own_data_folder(headway, tmp_path):
    headway("service", "install", "--data", tmp_path)
    assert not any(findings("server", ServerOptions(str(tmp_path))).values())
    [(detail, mend)] = [each for each in findings("server", ServerOptions("/other")).items() if each[1]]
    assert ("would be replaced" in detail, mend) == (True, "headway service install --data /other")


def test_no_service_is_offered_that_would_drop_the_need_for_a_token():
    found = findings("server", ServerOptions("/a", others=["--require-token"]))
    assert ("lacks --require-token" in " ".join(found), any(found.values())) == (True, False)


@pytest.fixture
def claude(home, monkeypatch):
    (home / ".claude/projects").mkdir(parents=True)
    (home / ".claude/sessions").mkdir()
    coverage = Coverage(tested="2.1", permissions=Support("hooks", "it is guessed"))
    monkeypatch.setattr(ClaudeCodeRuntime, "coverage", coverage, raising=False)
    return lambda data, **channels: " ".join(findings("claude-code", ServerOptions(str(data)), **channels))


def test_what_needs_hooks_is_seen_only_by_the_server_that_they_report_to(claude, headway, tmp_path):
    assert "Seen: loops. Needs hooks: permission prompts (it is guessed)." in claude(tmp_path)
    headway("connect", "claude-code", "--yes", "--data", tmp_path)
    (tmp_path / "link").symlink_to(tmp_path)
    assert "Seen: loops, permission prompts." in claude(tmp_path / "link")
    for text in ("Needs hooks", f"another data folder, {tmp_path}"):
        assert text in claude(default_folder())
    assert "are connected" not in claude(default_folder())


def test_a_killed_claude_code_is_seen_only_with_status_files(home):
    (home / ".claude/projects").mkdir(parents=True)
    found = findings("claude-code", ServerOptions(default_folder()))
    assert "Not seen: a killed process." in found
    assert "Needs hooks: permission prompts, delivery of recoveries." in found
    (home / ".claude/sessions").mkdir()
    [seen] = [each for each in findings("claude-code", ServerOptions(default_folder())) if each.startswith("Seen")]
    assert "permission prompts, subagents, a killed process" in seen


@pytest.mark.parametrize(
    ("detail", "hooks_work", "are_seen"), [("A webhook is slow.", None, True), ("Off.", False, False)]
)
def test_hooks_are_judged_by_a_findings_field(claude, headway, monkeypatch, detail, hooks_work, are_seen):
    headway("connect", "claude-code", "--yes")
    finding = Finding("claude-code", "blind", detail, hooks_work=hooks_work)
    monkeypatch.setattr(ClaudeCodeRuntime, "diagnose", lambda *_: [finding])
    assert ("Seen: loops, permission prompts." in claude(default_folder())) == are_seen


def test_hooks_that_are_switched_off_show_nothing(claude, headway, home):
    (home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    headway("connect", "claude-code", "--yes")
    assert "Needs hooks: permission prompts" in claude(default_folder())


def test_hooks_that_reach_the_server_all_the_same_are_connected(claude, headway, home, tmp_path):
    """An agent may have HEADWAY_URL or HEADWAY_DATA in its own environment."""
    headway("connect", "claude-code", "--yes")
    edited_at = datetime.fromtimestamp(os.path.getmtime(home / ".claude/settings.json"), UTC)
    assert "another data folder" in claude(tmp_path, **{"claude-code/hook": edited_at - timedelta(seconds=1)})
    assert "Hooks are connected" in claude(tmp_path, **{"claude-code/hook": edited_at + timedelta(seconds=1)})


def test_a_spooled_file_that_could_not_be_read_is_broken_for_as_long_as_it_is_kept(tmp_path):
    (bad := tmp_path / "spool/1.bad").parent.mkdir()
    bad.touch()
    assert [*findings("spool", ServerOptions(str(tmp_path))).values()] == [f"rm {tmp_path}/spool/*.bad"]
    bad.unlink()
    assert findings("spool", ServerOptions(str(tmp_path))) == {}
