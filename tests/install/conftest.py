import sys

import pytest
import typer
from typer.testing import CliRunner

from headway.cli import install


@pytest.fixture
def headway():
    app = typer.Typer()
    for command in (install.connect, install.disconnect, install.uninstall):
        app.command()(command)
    app.add_typer(install.service, name="service")
    return lambda *args, input=None: CliRunner().invoke(app, list(map(str, args)), input=input, catch_exceptions=False)


@pytest.fixture
def settings(home):
    (home / ".claude").mkdir()
    return home / ".claude/settings.json"


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    """The only programs on PATH: a systemctl and a launchctl that note their arguments in `calls`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "calls").touch()
    for name in ("systemctl", "launchctl"):
        (folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >> "{folder}/calls"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(sys, "platform", "linux")
    return folder
