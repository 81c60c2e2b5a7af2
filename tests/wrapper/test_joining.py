import json
import shlex
import sys
import time
from pathlib import Path

import pytest

from tests.cli.command import headway
from tests.wrapper.shell import spools


@pytest.fixture
def claude(work, data):
    script = Path(__file__).with_name("claude.py")
    return lambda session, *more: shlex.join([sys.executable, str(script), session, str(data), *more])


@pytest.fixture
def runs(data, home):
    def runs():
        report = json.loads(headway("check", *spools(data), home / ".claude/projects", "--json").stdout)
        return [(run["state"], run["runtime"], run["steps"]) for run in report["runs"]]

    return runs


def wrap(script):
    return headway("run", "--expect-command", "true", "sh", "-c", script).exit_code


def test_every_conversation_that_the_command_starts_joins_its_run(claude, runs):
    assert wrap(f"{claude('one')}; {claude('two')}") == 0
    assert runs() == [("verified", "claude-code", 2)]


def test_resumed_conversation_gives_each_wrapper_its_own_prompt(claude, runs):
    assert [wrap(claude("one")), wrap(claude("one"))] == [0, 0]
    assert runs() == [("verified", "claude-code", 1)] * 2


CODEX = """
import os, pathlib, sys, time
from tests.live import until
from tests.runtimes.codex.rollout import Rollout
rollout = Rollout(pathlib.Path(os.environ["CODEX_HOME"], "sessions"), time.time())
rollout.prompt().shell("ls", "cart.py").complete()
with rollout.path.open("a"):
    until(lambda: any(rollout.turn in path.read_text() for path in pathlib.Path(sys.argv[1]).glob("spool/*.ndjson")))
"""


def test_runtime_that_keeps_its_log_open_joins_too(work, data, home, monkeypatch):
    monkeypatch.setattr("headway.wrapper.joining.OPEN_FILES_EVERY_S", 0)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    assert wrap(shlex.join([sys.executable, "-c", CODEX, str(data)])) == 0
    later = str(time.time() + 60)
    report = json.loads(headway("check", *spools(data), home / ".codex/sessions", "--now", later, "--json").stdout)
    assert [(run["state"], run["runtime"], run["steps"]) for run in report["runs"]] == [("verified", "codex", 1)]


def test_exit_code_0_is_not_accepted_from_a_runtime_whose_provider_refused_it(claude, runs):
    assert wrap(claude("one", "fails")) == 1
    assert runs() == [("failed", "claude-code", 1)]
