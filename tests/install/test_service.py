import fcntl
import os
import plistlib
import sys
from pathlib import Path

import pytest

from headway.client import home as client_home
from headway.install import service
from headway.outcomes.workspace.host import Host
from headway.runtimes.claude_code import install
from headway.wrapper.activity import Durations
from tests import live


@pytest.fixture
def unit(home):
    return home / ".config/systemd/user/headway.service"


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / '100% "my" $data'
    client_home.key(str(folder))
    (folder / "headway.db").touch()
    (folder / "spool").mkdir()
    return folder


def calls(system):
    made = (system / "calls").read_text().splitlines()
    (system / "calls").write_text("")
    return made


def test_systemd_starts_the_server_now_and_at_login(headway, system, unit, data):
    assert headway("service", "install", "--port", 4400, "--data", data).exit_code == 0
    text = unit.read_text()
    assert f'"serve" "--data" "{data.parent}/100%% \\"my\\" $$data" "--port" "4400"\n' in text
    assert f'Environment="CLAUDE_CONFIG_DIR={os.environ["CLAUDE_CONFIG_DIR"]}"' in text
    verbs = ["daemon-reload", "enable headway.service", "restart headway.service"]
    assert calls(system) == [f"systemctl --user {verb}" for verb in verbs]
    assert service.data_folder() == data

    headway("service", "remove")
    assert calls(system) == ["systemctl --user disable --now headway.service", "systemctl --user daemon-reload"]
    assert not service.installed()
    assert "No service" in headway("service", "remove").output


def test_launchd_starts_the_server_now_and_at_login(headway, system, home, data, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    headway("service", "install", "--data", data)
    path = home / "Library/LaunchAgents/headway.serve.plist"
    agent = plistlib.loads(path.read_bytes())
    assert (agent["ProgramArguments"][-3:], agent["RunAtLoad"]) == (["serve", "--data", str(data)], True)
    assert calls(system)[-1] == f"launchctl bootstrap gui/{os.getuid()} {path}"
    headway("service", "remove")
    assert calls(system)[-1] == f"launchctl bootout gui/{os.getuid()}/headway.serve"
    assert not path.exists()


@pytest.mark.parametrize("program", [None, "#!/bin/sh\necho 'Failed to connect to bus' >&2; exit 1"])
def test_a_manager_that_is_absent_or_refuses_leaves_no_unit(headway, system, unit, program):
    (system / "systemctl").write_text(program) if program else (system / "systemctl").unlink()
    result = headway("service", "install")
    assert result.exit_code == 2
    assert ("Failed to connect to bus" if program else "`systemctl` was not found") in result.output
    assert not unit.exists()


def test_a_bad_configuration_is_named_before_anything_is_installed(headway, unit, tmp_path):
    (tmp_path / "headway.toml").write_text("[[task]\n")
    assert headway("service", "install", "--config", tmp_path / "headway.toml").exit_code == 2
    assert not unit.exists()


def test_uninstall_removes_hooks_and_service_and_keeps_the_data(headway, settings, data):
    settings.write_text('{"model": "opus"}')
    headway("connect", "claude-code", "--yes", "--data", data)
    headway("service", "install", "--data", data)
    assert headway("uninstall", input="n\n").exit_code == 1
    assert install.is_connected()
    assert f"{data} is kept" in headway("uninstall", input="y\n").output
    assert (settings.read_text(), service.installed()) == ('{"model": "opus"}', None)
    assert (data / "headway.db").exists()


def test_deleting_the_data_spares_what_is_not_headways(headway, data):
    (data / "headway.toml").touch()
    headway("service", "install", "--data", data)
    headway("uninstall", "--yes", "--delete-data")
    assert os.listdir(data) == ["headway.toml"]


def test_the_records_of_checks_and_wrapped_jobs_are_deleted(headway, data):
    host = Host(data, b"key")
    name = host.fingerprints.of_name("job")
    host.commands.put(name, [])
    host.results.put(name, [])
    Durations(data, name).add(1.0)
    (data / "locks").mkdir()
    (data / "locks" / name).touch()
    headway("uninstall", "--yes", "--delete-data", "--data", data)
    assert not data.exists()


def test_the_users_own_results_outlast_expiry_and_deletion(headway, data):
    (data / "results").mkdir()
    (own := data / "results/2020.csv").touch()
    os.utime(own, (0, 0))
    Host(data, b"key").results.put("0" * 16, [])
    headway("uninstall", "--yes", "--delete-data", "--data", data)
    assert list(data.glob("*/*")) == [own]


def test_the_default_folder_is_deleted_whole(headway):
    client_home.key(client_home.data_folder())
    headway("uninstall", "--yes", "--delete-data")
    assert not Path(client_home.data_folder()).exists()


def test_a_folder_that_headway_never_used_is_untouched(headway, tmp_path):
    (tmp_path / "key").write_text("to the front door")
    headway("uninstall", "--yes", "--delete-data", "--data", tmp_path)
    assert (tmp_path / "key").exists()


def test_data_is_not_deleted_under_a_running_server(headway, data):
    with (data / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        result = headway("uninstall", "--yes", "--delete-data", "--data", data)
    assert (result.exit_code, (data / "headway.db").exists()) == (2, True)
    assert "still running" in result.output


def test_all_that_a_real_server_stored_is_deleted(headway, tmp_path):
    with live.Server(tmp_path / "served"):
        pass
    headway("uninstall", "--yes", "--delete-data", "--data", tmp_path / "served")
    assert list(tmp_path.glob("served/**/*")) == []


def test_a_refused_uninstall_keeps_the_hooks_that_name_the_folder(headway, settings, data):
    headway("connect", "claude-code", "--yes", "--data", data)
    with (data / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert (headway("uninstall", "--yes", "--delete-data").exit_code, install.is_connected()) == (2, True)
    assert f"{data} is deleted" in headway("uninstall", "--yes", "--delete-data").output
