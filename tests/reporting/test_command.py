"""`headway report` on logs."""

import json
import os
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from headway import api
from headway.cli import report as command
from headway.client import home as data_home
from headway.model.time import as_datetime
from headway.reading import read
from headway.reporting.wording import caveats
from tests.cli.command import EXAMPLES, flowing, headway
from tests.engine.test_receipts import does
from tests.finished import lunch_break
from tests.reporting.harness import from_logs, nightly
from tests.story import EPOCH, Story, time_at

CONVERSATIONS = os.environ.get("HEADWAY_TEST_CONVERSATIONS", "")


def assert_totals_are_sums(report, runs):
    totals, receipts = report["totals"], [run["receipt"] for run in runs if run["receipt"] and not run["parent"]]
    assert (totals["runs"], totals["states"]) == (len(runs), Counter(run["state"] for run in runs))
    assert totals["cost_usd"] == pytest.approx(sum(run["cost_usd"] or 0 for run in runs), abs=1e-5)
    assert totals["unpriced_requests"] == sum(run["unpriced_requests"] for run in runs)
    assert totals["receipts"]["tests"] == Counter(receipt["tests"] for receipt in receipts)
    for flag in ("edited", "committed", "pushed", "asks"):
        assert totals["receipts"][flag] == sum(receipt[flag] for receipt in receipts)
    for figure in ("runs", "cost_usd", "waiting_s"):
        assert sum(group[figure] or 0 for group in report["groups"]) == pytest.approx(totals[figure])


@pytest.mark.parametrize("by", ["project", "task", "agent", "runtime", "model"])
def test_totals_equal_the_sums_over_check(by, tmp_path):
    for number, story in enumerate([*lunch_break(), nightly(0), nightly(1, passes=False, usd=None)]):
        story.write(tmp_path / f"{number}.ndjson")
    arguments = (tmp_path, EXAMPLES, "--now", "last", "--json")
    report = json.loads(headway("report", *arguments, "--by", by).stdout)
    assert_totals_are_sums(report, json.loads(headway("check", *arguments).stdout)["runs"])


@pytest.mark.skipif(not Path(CONVERSATIONS or "absent").is_dir(), reason="HEADWAY_TEST_CONVERSATIONS names no folder")
def test_totals_equal_the_sums_over_check_on_real_conversations():
    reading = read([CONVERSATIONS])
    report, checked = api.report_period(reading, 300, "model"), api.judge(reading, 300)
    assert checked.runs
    assert_totals_are_sums(msgspec.to_builtins(report), msgspec.to_builtins(checked.runs))


def test_it_reads_as_a_few_lines_and_names_stay_text(tmp_path):
    story = Story().start("bad", project="[red]shop\x1b[2J").spends(1.5).spends(model="new").asks()
    path = story.at("20m").stops_waiting("you").fails().write(tmp_path / "run.ndjson")
    result = headway("report", path, "--now", time_at("1h"), "--since", "2h")
    assert (result.exit_code, "\x1b" in result.stdout) == (0, False)
    for words in (
        "Outcomes 1 failed Cost at least $1.50 (1 request has no known price) Per verified outcome none verified",
        "Waiting on a person 20m",
        "[red]shop\\x1b[2J 1 at least $1.50 - 1 - - 20m",
        "Worth a look failed bad",
    ):
        assert words in flowing(result.stdout)


def test_no_runs_and_unknown_prices_are_said_plainly(tmp_path):
    nothing = headway("report")
    assert (nothing.exit_code, nothing.stdout.startswith("No runs from ")) == (0, True)
    assert "headway report --since 7d" in flowing(nothing.stdout)
    assert json.loads(headway("report", "--json").stdout)["totals"]["cost_usd"] == 0
    path = Story().start("run").spends(model="new", input_tokens=5).claims_done().write(tmp_path / "run.ndjson")
    assert "Cost unknown (1 request has no known price)" in flowing(headway("report", path, "--now", "last").stdout)


def test_it_reads_the_spool_with_no_server():
    for kind in ("start", "failed"):
        assert headway("emit", kind, "--run", "cron").exit_code == 0
    assert list(Path(data_home.data_folder(), "spool").iterdir())
    totals = json.loads(headway("report", "--json").stdout)["totals"]
    assert (totals["states"], totals["cost_usd"]) == ({"failed": 1}, None)


def test_bad_input_exits_with_2_and_the_rest_is_reported(tmp_path):
    path = nightly(0).write(tmp_path / "run.ndjson")
    path.write_text(path.read_text() + "{broken\n")
    result = headway("report", path, "--now", "last", "--json")
    assert (result.exit_code, json.loads(result.stdout)["totals"]["runs"]) == (2, 1)
    result = headway("report", path, "--since", "yesterday")
    assert (result.exit_code, "'yesterday' is not a duration" in result.stderr) == (2, True)


def test_a_run_worth_a_look_says_why_and_when(tmp_path):
    does(Story("one").start("red"), "edit red").event("cancelled").write(tmp_path / "one.ndjson")
    Story("two").start("asker").asks().start("helper", parent="asker").claims_done().write(tmp_path / "two.ndjson")
    text = flowing(headway("report", tmp_path, "--now", time_at("2m")).stdout)
    assert text.startswith("3 runs, including 1 subagent, up to")
    assert "needs you asker" in text
    assert "tests failed red It was cancelled. Changed 1 file; tests failed after the last edit" in text
    assert f"started {as_datetime(EPOCH).astimezone():%Y-%m-%d %H:%M}" in text


@pytest.mark.parametrize(("is_behind_for", "is_complete"), [(3, True), (10_000, False)])
def test_it_waits_a_while_for_a_server_that_is_catching_up(monkeypatch, is_behind_for, is_complete):
    whole, now = from_logs(nightly(0), at="1h"), [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda length: now.__setitem__(0, now[0] + length))
    monkeypatch.setattr(command, "time", clock)
    found = command._once_caught_up(lambda: replace(whole, is_catching_up=now[0] < is_behind_for))
    assert (now[0], not any(caveats(found))) == (min(is_behind_for, command.WAIT_AT_MOST_S), is_complete)
