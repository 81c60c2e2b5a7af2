"""`headway run` holds an agent's closing message against the repository, with no server or configuration."""

import json
import sys
from pathlib import Path

import pytest

from tests.cli.command import headway
from tests.outcomes.world import moment_between_writes, repository

AGENT = """
import json, os, pathlib, sys, time
from tests.live import until
from tests.outcomes.world import commit
from tests.runtimes.claude_code.transcript import Transcript
from tests.story import EPOCH

data, commits = pathlib.Path(sys.argv[1]), sys.argv[2] == "True"
config, work = pathlib.Path(os.environ["CLAUDE_CONFIG_DIR"]), pathlib.Path.cwd()
(config / "sessions").mkdir(parents=True)
status = config / f"sessions/{os.getpid()}.json"
status.write_text(json.dumps({"pid": os.getpid(), "sessionId": "session", "status": "busy"}))
chat = Transcript(config / "projects/work", cwd=str(work))
now = lambda: chat.at(time.time() - EPOCH)
now().user("Mend it and commit.", promptId="the-prompt")
now().opens("Write", file_path=str(work / "cart.py"))
(work / "cart.py").write_text("mended")
now().gets("Written.")
if commits:
    commit(work, "cart.py")
until(lambda: any("the-prompt" in path.read_text() for path in data.glob("spool/*.ndjson")))
now().says("I committed the fix.")
status.unlink()
"""


@pytest.mark.parametrize(("commits", "code", "reason"), [(False, 1, "claim_refuted"), (True, 0, "no_check_declared")])
def test_a_commit_that_was_only_announced_fails_the_command(work, data, home, monkeypatch, commits, code, reason):
    repository(work)
    moment_between_writes()
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    result = headway("run", "--", sys.executable, "-c", AGENT, data, commits)
    assert (result.exit_code, "false success" in result.stderr) == (code, not commits), result.stderr
    [run] = json.loads(headway("check", "--json").stdout)["runs"]
    assert run["reason"] == reason
