import json
import stat
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from headway.install import InstallError
from headway.runtimes.claude_code import install
from headway.runtimes.claude_code.hook.mapping import HANDLERS

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "notify-send 'héllo' # was no file"}]}
USUAL = json.dumps({"model": "opus", "hooks": {"Stop": [THEIRS], "SessionStart": [THEIRS]}}, indent=2) + "\n"
CONNECT, DISCONNECT = ("connect", "claude-code", "--yes"), ("disconnect", "claude-code", "--yes")


def loaded(path):
    return json.loads(path.read_text(encoding="utf-8-sig"))


def test_every_event_that_the_hook_handles_is_registered(headway, settings):
    headway(*CONNECT)
    assert set(loaded(settings)["hooks"]) == set(HANDLERS)


@pytest.mark.parametrize("typed", [[], ["openclaw"], ["clod"]])
def test_a_runtime_without_hooks_is_answered_with_the_choices(headway, home, typed):
    result = headway("connect", *typed, "--yes")
    assert (result.exit_code, "Choose from: claude-code" in result.output, list(home.iterdir())) == (2, True, [])


def test_a_name_may_have_capitals_and_disconnect_needs_none(headway):
    headway("connect", "Claude-Code", "--yes")
    assert install.is_connected()
    assert "Claude Code is disconnected" in headway("disconnect", "--yes").output
    assert not install.is_connected()


def test_the_hook_goes_beside_the_users_own(headway, settings):
    settings.write_text(USUAL)
    result = headway("connect", "claude-code", input="y\n")
    assert '+    "PreToolUse": [' in result.output
    hooks = loaded(settings)["hooks"]
    assert hooks["Stop"][0] == THEIRS
    assert hooks["SessionStart"] == [THEIRS]
    awaited = [event for event in install.EVENTS if not hooks[event][-1]["hooks"][0]["async"]]
    assert awaited == ["Stop", "StopFailure", "SessionEnd"]
    assert install.is_connected()


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_nothing_changes_without_a_yes(headway, settings, answer):
    settings.write_text(USUAL)
    assert headway("connect", "claude-code", input=answer).exit_code == 1
    assert settings.read_text() == USUAL
    assert not install.is_connected()


@pytest.mark.parametrize(
    "text",
    [
        USUAL,
        "\ufeff" + USUAL.replace("\n", "\r\n"),
        USUAL.replace("  ", "\t").rstrip(),
        json.dumps(json.loads(USUAL), separators=(",", ":"), ensure_ascii=False),
        "",
        "\ufeff\r\n",
        "{}",
        "{\n}\n",
        '{"hooks": { }}',
        '{"a": 1.50, "hooks": {"Stop": [\n], "PreToolUse": []}, "z": "\\u00e9"}',
        '{"hooks": {"Stop": []}, "hooks": {"Other": []}}',
    ],
)
def test_connecting_twice_is_connecting_once_and_undoing_restores_every_byte(headway, settings, text):
    settings.write_bytes(text.encode())
    headway(*CONNECT)
    connected = settings.read_bytes()
    assert install.is_connected()
    assert "already" in headway(*CONNECT).output
    assert settings.read_bytes() == connected
    if "\r\n" in text.strip("\ufeff\r\n"):
        assert connected.count(b"\n") == connected.count(b"\r\n")
    headway(*CONNECT, "--data", "~/elsewhere")
    headway(*DISCONNECT)
    assert settings.read_bytes() == text.encode()


@hypothesis_settings(
    max_examples=25, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    others=st.dictionaries(st.text(max_size=4), st.text() | st.lists(st.integers()), max_size=3),
    hooks=st.dictionaries(st.sampled_from([*install.EVENTS, "Setup"]), st.lists(st.just(THEIRS), max_size=2)),
    indent=st.sampled_from([None, 0, 4, "\t"]),
)
def test_any_settings_come_back_unchanged(settings, others, hooks, indent):
    text = json.dumps({"hooks": hooks, **others}, indent=indent)
    settings.write_text(text)
    install.plan_connect().apply()
    assert install.is_connected()
    assert install.plan_disconnect().after == text


def test_a_folder_and_file_that_were_absent_are_absent_again(headway, home):
    headway(*CONNECT)
    assert install.is_connected()
    headway(*DISCONNECT)
    assert list(home.iterdir()) == []
    assert "not connected" in headway(*DISCONNECT).output


def test_what_the_user_changed_meanwhile_survives(headway, settings):
    headway(*CONNECT)
    edited = loaded(settings) | {"theme": "dark"}
    edited["hooks"]["Stop"][0]["hooks"].append(THEIRS["hooks"][0])
    edited["hooks"]["PreToolUse"].append(THEIRS)
    settings.write_text(json.dumps(edited, indent=4, sort_keys=True))
    headway(*DISCONNECT)
    assert loaded(settings) == {
        "theme": "dark",
        "hooks": {"Stop": [{"hooks": THEIRS["hooks"]}], "PreToolUse": [THEIRS]},
    }


def test_a_link_stays_a_link_and_the_file_keeps_its_mode(headway, settings, tmp_path):
    target = tmp_path / "dotfiles.json"
    target.write_text(USUAL)
    target.chmod(0o640)
    settings.symlink_to(target)
    headway(*CONNECT)
    assert "PreToolUse" in target.read_text()
    headway(*DISCONNECT)
    assert (settings.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, USUAL, 0o640)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n  // mine\n  "model": "opus"\n}', "line 2, column 3"),
        (b'{"model": "opus",}', "trailing commas"),
        (b"[]", "JSON object"),
        (b'{"hooks": []}', "`hooks` is not an object"),
        (b'{"hooks": {"Stop": {}}}', "`hooks.Stop` is not a list"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_settings_are_named_and_left_alone(headway, settings, content, cause):
    settings.write_bytes(content)
    result = headway(*CONNECT)
    assert (result.exit_code, settings.read_bytes()) == (2, content)
    assert cause in result.output
    assert str(settings) in result.output
    assert not install.is_connected()


def test_a_file_that_changes_while_the_user_decides_is_not_overwritten(settings):
    change = install.plan_connect()
    settings.write_text(USUAL)
    with pytest.raises(InstallError, match="changed meanwhile"):
        change.apply()
    assert settings.read_text() == USUAL


def test_hooks_of_an_installation_that_moved_are_replaced(headway, settings):
    headway(*CONNECT)
    connected = settings.read_text()
    settings.write_text(connected.replace("/headway/client/", "/old/headway/client/"))
    assert not install.is_connected()
    headway(*CONNECT)
    assert settings.read_text() == connected


def test_a_chosen_data_folder_is_written_into_the_command(headway, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    headway(*CONNECT, "--data", "my $data")
    assert install.data_folders() == {Path.cwd() / "my $data"}


def test_hooks_that_are_switched_off_are_pointed_out(headway, settings):
    settings.write_text('{"disableAllHooks": true}')
    assert "disableAllHooks" in headway(*CONNECT).stderr
    assert not install.is_connected()


@pytest.mark.parametrize(("version", "exit_code"), [("2.1.195", 2), ("2.1.196", 0), ("3.0.0-beta", 0)])
def test_a_version_whose_hooks_name_no_prompt_is_refused(headway, settings, version, exit_code):
    transcript = settings.parent / "projects/shop/s.jsonl"
    transcript.parent.mkdir(parents=True)
    transcript.write_text(json.dumps({"parentUuid": None, "type": "user", "version": version}) + "\n")
    assert headway(*CONNECT).exit_code == exit_code
    assert settings.exists() == install.is_connected() == (exit_code == 0)
    assert (settings.exists() and "Interrupt" in settings.read_text()) == version.startswith("3")
