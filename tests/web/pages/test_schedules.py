"""The rows of the Schedules page, with the test's clock."""

import pytest

from headway.config import load
from headway.outcomes.schedules import due_at
from headway.storage.jobs import JobKey, find_jobs, latest_runs
from headway.web.pages.schedules import MAX_SLOTS, load_jobs
from tests import sqlite
from tests.outcomes.harness import Contracted
from tests.outcomes.test_schedules import MIDNIGHT, nightly, runs_at
from tests.story import EPOCH, Story

NAMESAKES = """
[[task]]
name = "blog-backup"
match = { job = "backup", agent = "blog" }
schedule = { cron = "0 2 * * *", timezone = "Asia/Tokyo", grace = "2h" }

[[task]]
name = "wiki-backup"
match = { job = "backup", agent = "wiki" }
schedule = { cron = "0 2 1 1 *", timezone = "UTC" }
"""


@pytest.fixture
def contracted(tmp_path):
    database = sqlite.opened(tmp_path / "headway.db")
    yield lambda toml: Contracted(database, tmp_path, toml, now=MIDNIGHT)
    database.close()


def rows(server):
    jobs, _ = server.stepped.query(load_jobs, load(server.path).tasks, server.stepped.now)
    return {job.name: job for job in jobs}


def runs_by_row(server):
    return {name: [entry.run.run for entry in job.entries] for name, job in rows(server).items()}


def test_a_jobs_latest_runs_come_oldest_first(stepped):
    for n in (2, 0, 1):
        stepped.store(Story(f"op-{n}").at(n).start(f"night-{n}", job="backup").events())
    stepped.wait_until(5)
    assert stepped.query(find_jobs) == [key := JobKey("backup", None, None)]
    assert [run.run for run in stepped.query(latest_runs, key, stepped.now, 2)] == ["night-1", "night-2"]


@pytest.mark.parametrize("written", ["before the runs", "after the runs"])
def test_tasks_that_share_a_job_name_each_get_their_own_runs(contracted, written):
    server = contracted(NAMESAKES if written == "before the runs" else "")
    for minute, agent in enumerate(["blog", "wiki", "other", "blog", "wiki"], 1):
        runs_at(server, 60 * minute, f"{agent}-{minute}", agent, job="backup")
    server.edit(NAMESAKES)
    assert runs_by_row(server) == {
        "backup": ["other-3"],
        "blog-backup": ["blog-1", "blog-4"],
        "wiki-backup": ["wiki-2", "wiki-5"],
    }


def test_jobs_without_a_schedule_are_told_apart_by_project_and_task(contracted):
    server = contracted("")
    for run, project, task in [("a", "shop", None), ("b", "blog", "posts"), ("c", "blog", "images")]:
        runs_at(server, "1m", run, job="sync", project=project, task=task)
    assert runs_by_row(server) == {
        "sync in shop": ["a"],
        "sync in blog of posts": ["b"],
        "sync in blog of images": ["c"],
    }


def test_missed_slots_have_their_own_time_and_are_never_the_last_run(contracted):
    server = runs_at(contracted(nightly("0 * * * *")), "1h 1m").wait_until(f"{MAX_SLOTS + 3}h 30m")
    job = rows(server)["nightly"]
    assert [(f"{at:%H:%M}", run.state) for at, run in job.entries] == [(f"{h:02}:00", "missed") for h in range(4, 18)]
    assert (job.last_ran_at.isoformat(), f"{job.next_at:%H:%M %z}") == ("2026-07-24T01:01:00+02:00", "18:00 +0200")


def test_a_miss_that_was_withdrawn_leaves_only_its_run(contracted):
    server = contracted(nightly()).wait_until("3h")
    assert [run.state for _, run in rows(server)["nightly"].entries] == ["missed"]
    assert runs_by_row(runs_at(server, "2h 1m").wait_until("4h")) == {"nightly": ["r"]}


@pytest.mark.parametrize(
    ("run", "early_s"), [(f"job@{EPOCH - 600:.0f}", 600), ("a@b@2026-07-24T19:50+02:00", 600), ("me@7", 0), ("me@x", 0)]
)
def test_a_runtimes_own_missed_slot_is_dated_by_its_id(run, early_s):
    assert due_at(Story().start(run).event("slot_missed").record(run)) == EPOCH - early_s
