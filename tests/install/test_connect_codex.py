"""What is particular to Codex. `test_connect.py` covers the editing of the file, which Claude Code shares."""

import json
import time
from datetime import UTC, datetime

import pytest

from headway.client import home as client_home
from headway.install.hooks import HookSettings
from headway.runtimes.codex import install
from headway.runtimes.codex.trust import Trust
from tests.runtimes.codex.rollout import Rollout

THEIRS = {"hooks": [{"type": "command", "command": "notify-send 'héllo'"}]}
CONNECT, DISCONNECT = ("connect", "codex", "--yes"), ("disconnect", "codex", "--yes")
WRITTEN_BY_CODEX = "sha256:d9e35992027735168f240adb873c3ee391fb570abba40450f41eea78f01182a4"
KEYS = ["user_prompt_submit", "pre_tool_use", "permission_request", "subagent_stop", "stop", "interrupt", "session_end"]


@pytest.fixture
def path(home):
    (home / ".codex").mkdir()
    return home / ".codex/hooks.json"


def record_trust(path, *places, hash="sha256:0", more=""):
    tables = (f'[hooks.state."{path}:{place}"]\ntrusted_hash = "{hash}"\n{more}\n' for place in places)
    path.with_name("config.toml").write_text("".join(tables))


def diagnosis(**ages_s):
    seen = {f"codex/{name}": datetime.fromtimestamp(time.time() - age, UTC) for name, age in ages_s.items()}
    finding = install.diagnose_hooks(seen)
    return f"{finding.status}: {finding.detail}"


@pytest.mark.parametrize("text", [None, "{}", json.dumps({"hooks": {"Stop": [THEIRS]}}, indent="\t") + "\r\n"])
def test_it_is_undone_exactly_and_the_consent_is_left_to_the_user(headway, path, text):
    if text:
        path.write_bytes(text.encode())
    assert "Hooks need review" in headway(*CONNECT).output
    handlers = {event: groups[-1]["hooks"][0] for event, groups in json.loads(path.read_text())["hooks"].items()}
    assert {event for event, handler in handlers.items() if not handler["async"]} == {"Stop", "SessionEnd"}
    assert "already connected" in headway(*CONNECT).output
    headway(*DISCONNECT)
    assert [each.read_bytes().decode() for each in path.parent.iterdir()] == ([text] if text else [])


def test_uninstall_finds_the_data_folder_in_its_hooks(headway, home, tmp_path):
    client_home.key(str(data := tmp_path / "my data"))
    headway(*CONNECT, "--data", data)
    headway("uninstall", "--yes", "--delete-data")
    assert (list(home.iterdir()), data.exists()) == ([], False)


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_later_hook_of_the_users_keeps_the_place_where_it_is_trusted(headway, path, is_trusted):
    headway(*CONNECT)
    settings = json.loads(path.read_text())
    settings["hooks"]["Stop"].append(THEIRS)
    path.write_text(json.dumps(settings))
    record_trust(path, "stop:0:0", *["stop:1:0"] * is_trusted)
    headway(*DISCONNECT)
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [*[{"hooks": []}] * is_trusted, THEIRS]}}


def test_a_trusted_hook_in_headways_own_group_must_move_and_the_user_is_told(headway, path):
    headway(*CONNECT)
    settings = json.loads(path.read_text())
    settings["hooks"]["Stop"][0]["hooks"] += THEIRS["hooks"]
    path.write_text(json.dumps(settings))
    record_trust(path, "stop:0:1")
    assert "(Stop) have moved" in headway(*DISCONNECT).output
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [THEIRS]}}


@pytest.mark.parametrize(("timeout", "is_trusted"), [(10, True), (11, False)])
def test_a_hook_is_hashed_as_codex_does_it(path, timeout, is_trusted):
    handler = {"type": "command", "command": "true -I -S /é/headway/client/hook.py", "async": True, "timeout": timeout}
    path.write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [handler]}]}}))
    record_trust(path, "pre_tool_use:0:0", hash=WRITTEN_BY_CODEX)
    settings = HookSettings(path)
    assert Trust(settings).is_trusted(*settings.our_hooks()) is is_trusted


def test_doctor_names_each_step_from_unconnected_to_working(headway, path):
    assert diagnosis().startswith("blind: Hooks are not connected")
    headway(*CONNECT)
    assert "needs your consent" in diagnosis()
    record_trust(path, *(f"{key}:0:0" for key in KEYS))
    assert "needs your consent" in diagnosis(hook=60)
    assert diagnosis(hook=-1).startswith("ok")
    assert "went quiet" in diagnosis(hook=-1, rollout=-1000)
    record_trust(path, "stop:0:0", more="enabled = false")
    assert diagnosis(hook=-1).endswith("switched off under `/hooks` in Codex: Stop.")


@pytest.mark.parametrize(("config", "is_off"), [("\ufeff[features]\r\nhooks = false\r\n", True), ("hooks = [", False)])
def test_hooks_that_are_switched_off_are_named(headway, path, config, is_off):
    path.with_name("config.toml").write_text(config)
    result = headway(*CONNECT)
    assert (result.exit_code, "features.hooks" in result.output, "features.hooks" in diagnosis()) == (0, is_off, is_off)


def test_an_old_codex_is_refused_until_a_newer_one_has_run(headway, path):
    first = Rollout(path.parent / "sessions", version="0.130.0")
    result = headway(*CONNECT)
    assert (result.exit_code, "Codex 0.130" in result.output, path.exists()) == (2, True, False)
    Rollout(first.sessions, first.at + 86400)
    first.prompt()
    assert headway(*CONNECT).exit_code == 0
