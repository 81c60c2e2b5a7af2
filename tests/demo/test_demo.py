import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from typing import get_args

import httpx
import psutil

from headway.model.verdicts import State
from tests.live import until
from tests.story import Story

COMMAND = [sys.executable, "-m", "headway", "demo"]


@contextmanager
def demo(temporary, **settings):
    environment = os.environ | {"TMPDIR": str(temporary)} | settings
    with subprocess.Popen(
        COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                yield process, http
        finally:
            process.terminate()


def are_gone(processes):
    return all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(processes, 0.1)[1])


def test_the_demo_reaches_every_state_shows_nothing_of_the_users_and_cleans_up(tmp_path, home):
    spool = home / "data" / "spool"
    spool.mkdir(parents=True)
    Story().start("the-users-own").write(spool / "1.jsonl")
    own = {"HEADWAY_DATA": str(spool.parent), "HEADWAY_CONFIG": str(home / "absent.toml")}
    (home / ".claude" / "projects").mkdir(parents=True)
    before = sorted(home.rglob("*"))

    with demo(tmp_path, **own) as (process, http):

        def runs():
            return http.get("/api/v1/runs").json()["runs"]

        until(lambda: {run["state"] for run in runs()} == set(get_args(State)), 60)
        assert {run["state"] for run in runs() if run["job"]} == {"verified", "failed", "missed"}
        follow_ups = {run["follow_up"] for run in runs() if run["title"]}
        assert follow_ups == {"question", "tests_failed", "tests_stale", "untested", None}
        assert "the-users-own" not in {run["run"] for run in runs()}
        assert "~/.claude/projects does not exist" in http.get("/sources").text
        for path in ("/", "/incidents", "/incidents/1", "/schedules", "/sources", "/operations/release", "/runs/none"):
            assert "These are scripted processes, not your agents." in http.get(path).text, path
        agents = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (0, "")

    assert len(agents) > 5
    assert are_gone(agents)
    assert list(tmp_path.iterdir()) == []
    assert sorted(home.rglob("*")) == before


def test_its_agents_do_not_outlive_a_demo_that_is_killed(tmp_path):
    with demo(tmp_path) as (process, http):
        http.get("/healthz")
        agents = psutil.Process(process.pid).children()
        process.kill()
    assert agents
    until(lambda: are_gone(agents))
