"""A wrapped command that reports nothing is working for as long as it is busy."""

import subprocess
import sys
import time

import pytest

from headway.config.checks import FileCheck
from headway.outcomes.context import CheckContext
from headway.wrapper.activity import Activity
from tests import live
from tests.story import verdict_of
from tests.wrapper.shell import headway, spooled


def job(story, minutes, busy_for, **fields):
    story.start("job", heartbeat_s=60)
    for minute in range(1, minutes + 1):
        story.at(60 * minute).event("heartbeat", busy=minute <= busy_for, **fields)
    return story.record("job", at=f"{minutes}m")


@pytest.mark.parametrize(
    ("minutes", "busy_for", "longest_s", "expected"),
    [
        (11, 11, None, "working/busy"),
        (11, 7, None, "working/busy"),
        (11, 6, None, "uncertain/no_progress_signal"),
        (32, 32, 660, "working/busy"),
        (33, 33, 660, "uncertain/overrunning"),
    ],
)
def test_a_busy_job_is_working_until_it_is_idle_or_far_past_its_usual_time(
    story, minutes, busy_for, longest_s, expected
):
    record = job(story, minutes, busy_for, longest_s=longest_s)
    assert (verdict_of(record), record.confidence, record.attention) == (expected, "low", expected != "working/busy")


def test_being_busy_does_not_excuse_a_job_that_declares_its_progress(story):
    story.start("job", metrics=["pages"])
    assert verdict_of(job(story, 11, 11)) == "stuck/no_progress"


@pytest.mark.parametrize("line", ["while :; do :; done", f"{sys.executable} -Sc 'while 1: pass'; true"])
def test_a_process_or_its_child_that_computes_is_busy(line):
    with subprocess.Popen(["timeout", "60", "sh", "-c", line]) as process:
        try:
            activity = Activity([])
            assert live.until(lambda: activity.is_busy(process.pid))
        finally:
            process.terminate()


def test_a_process_that_waits_is_busy_only_while_its_checked_file_grows(tmp_path):
    activity = Activity([(FileCheck(path="dump.*"), CheckContext(folder=tmp_path, began_at=time.time()))])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        seen = [activity.is_busy(process.pid), activity.is_busy(process.pid)]
        (tmp_path / "dump.sql").write_text("rows")
        assert [*seen, activity.is_busy(process.pid), activity.is_busy(process.pid)] == [False, False, True, False]


def test_the_wrapper_reports_that_it_is_busy_and_how_long_its_earlier_runs_took(work, data):
    (work / "job").write_text("true")
    command = ("run", "--window", "1s", "--", "sh", "job")
    assert [headway(*command, cwd=work).returncode for _ in range(2)] == [0, 0]
    (work / "job").write_text(f"""until grep -qs '"busy": *true' {data}/spool/*; do :; done""")
    assert headway(*command, cwd=work).returncode == 0
    assert next(event["longest_s"] for event in spooled(data) if event.get("busy")) > 0
