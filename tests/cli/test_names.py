import json

from typer.testing import CliRunner

from tests.cli.command import app
from tests.story import Story


def headway(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--now", "last"], catch_exceptions=False).stdout


def test_ids_that_begin_with_the_time_are_shown_and_found_by_their_ends(tmp_path):
    first, second = (f"01a2ae0e-1111-7222-8333-4444{end}" for end in ("aaaaaaaa", "bbbbbbbb"))
    log = Story().start(first, agent="one").fails().start(second, agent="two").fails().write(tmp_path / "log.jsonl")
    assert "run bbbbbbbb" in headway("check", log)
    assert json.loads(headway("explain", "bbbbbbbb", log, "--json"))["run"]["run"] == second


def test_a_job_that_keeps_failing_is_one_entry(tmp_path):
    story = Story()
    for hour in range(3):
        story.at(hour * 3600).start(f"firing-{hour}", job="report").fails()
    shown = headway("check", story.write(tmp_path / "log.jsonl"))
    assert "Needs you (1)" in shown
    assert "firing-2, with 2 others" in shown
