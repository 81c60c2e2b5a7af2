import json
import time
import tomllib
from datetime import UTC, datetime

import pytest
import typer
from typer.testing import CliRunner

from headway import config
from headway.cli.calibrate import calibrate
from headway.model.events import Started
from headway.outcomes.matching import task_for

DAY = 86400
DONE = [{"kind": "claimed_done"}]
VERIFIED = [*DONE, {"kind": "outcome_checked", "source": "ci", "check": "tests", "result": "passed"}]

app = typer.Typer()
app.command()(calibrate)


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "runs.ndjson"


@pytest.fixture
def write(log):
    def write(count, ending=DONE, thinks=100, usage=None, age=2 * DAY, **labels):
        usage = {"kind": "usage", "input_tokens": 1234, **(usage or {"cost_usd": 0.123})}
        call = {"kind": "tool_finished", "tool": "shell", "input": "make", "output": "built"}
        began = int(time.time() - age)
        with log.open("a") as file:
            for _ in range(count):
                run = f"r{file.tell()}"
                for number, fields in enumerate([{"kind": "started", **labels}, usage, call, *ending]):
                    at = began + number + (thinks if number else 0)
                    print(
                        json.dumps({"id": f"e{number}", "run": run, "source": "a", "event_at": at, **fields}), file=file
                    )

    return write


def started(**labels):
    return Started(id="e", run="r", operation="r", source="a", observed_at=0, **labels)


def groups(*arguments, which="proposed"):
    return json.loads(run_command(*arguments, "--json").stdout)[which]


def test_it_prints_a_task_and_says_what_it_rests_on(log, write):
    write(59, agent="reporter")
    write(2, ending=[{"kind": "failed"}], thinks=9000, agent="reporter")
    result = run_command(log)
    assert result.exit_code == 0
    limits = {"window": "105s", "window_steps": 3, "spend_without_progress_usd": 0.13}
    assert tomllib.loads(result.stdout) == {"task": [{"name": "reporter", "match": {"agent": "reporter"}, **limits}]}
    assert "From 59 runs (0 verified, 59 finished unchecked)" in result.stdout
    assert "Left out: 2 runs" in result.stdout


def test_it_refuses_with_too_few_runs_and_says_how_many_it_needs(log, write):
    write(58, ending=VERIFIED, agent="reporter")
    result = run_command(log)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "reporter: 58 runs (58 verified, 0 finished unchecked), and 5% needs 59" in result.stderr
    assert groups(log, "--false-alarm-rate", "1%", which="refused")[0]["needed"] == 299
    assert run_command(log, "--false-alarm-rate", "0.1").exit_code == 0


@pytest.mark.parametrize(("verified", "finished", "window_s"), [(59, 0, 105), (58, 5, 960)])
def test_merely_finished_runs_are_used_only_where_the_verified_are_too_few(log, write, verified, finished, window_s):
    write(verified, ending=VERIFIED, agent="reporter")
    write(5, thinks=900, agent="reporter")
    (group,) = groups(log)
    assert (group["verified"], group["finished"], group["limits"]["window_s"]) == (verified, finished, window_s)


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [{"kind": "cancelled"}],
        [{"kind": "tool_finished", "ok": False}, *DONE],
        [*DONE, {**VERIFIED[1], "result": "failed"}],
    ],
    ids=["unfinished", "cancelled", "ended on failure", "false success"],
)
def test_runs_that_did_not_end_well_are_not_used(log, write, ending):
    write(60, ending=ending)
    result = run_command(log)
    assert result.exit_code == 1
    assert "no verified or finished runs among the 60 runs found" in result.stderr


def test_runs_are_grouped_by_task_then_job_then_agent_and_small_projects_are_pooled(log, write):
    coder = {"agent": "claude", "runtime": "claude-code"}
    write(5, task="nightly", job="cron", **coder)
    write(5, job="nightly", **coder)
    for project, count in {"shop": 5, "blog": 2, "docs": 3}.items():
        write(count, project=project, **coder)
    assert [(group["name"], group["match"]) for group in groups(log, "--false-alarm-rate", "50%")] == [
        ("nightly", {"task": "nightly"}),
        ("nightly 2", {"job": "nightly"}),
        ("claude in shop", {**coder, "project": "shop"}),
        ("claude", coder),
    ]


def test_an_unknown_price_gives_a_limit_in_tokens(log, write):
    write(59, usage={"model": "home-made"})
    (task,) = tomllib.loads(run_command(log).stdout)["task"]
    assert task["spend_without_progress_tokens"] == 1300
    assert "spend_without_progress_usd" not in task


@pytest.mark.parametrize(
    "name",
    ['say "hi"', "C:\\new", "a\n[[task]]\rb", "a\x1b[31m\x7f\u202e\U000e0041", "café 🚀 # x", "*[ab]?", "x" * 512],
)
def test_any_name_gives_a_valid_contract_that_matches_only_it(log, write, tmp_path, name):
    write(5, agent=name)
    contract = tmp_path / "headway.toml"
    contract.write_bytes(run_command(log, "--false-alarm-rate", "50%").stdout_bytes)
    (task,) = config.load(contract).tasks
    assert task_for([task], started(agent=name), None) is task
    assert task_for([task], started(agent="lab"), None) is None
    assert (task.window, task.window_steps) == (105, 3)


def test_runs_with_no_labels_get_a_task_that_they_can_name(log, write, tmp_path):
    write(59)
    contract = tmp_path / "headway.toml"
    contract.write_bytes(run_command(log).stdout_bytes)
    assert "Start them with this `task`" in contract.read_text()
    assert task_for(config.load(contract).tasks, started(task="runs"), None).window == 105


def test_half_a_character_in_a_name_still_gives_valid_output(log, write):
    write(59, agent="cut \ud83d")
    assert tomllib.loads(run_command(log).stdout)["task"][0]["name"] == groups(log)[0]["name"]


@pytest.mark.parametrize("rate", ["5", "0", "100%", "-1%", "nan", "inf", "some", ""])
def test_a_bad_rate_is_named(rate):
    result = run_command("--false-alarm-rate", rate)
    assert result.exit_code == 2
    assert "write it like 5% or 0.05" in result.stderr


def test_a_bad_line_is_named_and_the_rest_is_used(log, write):
    log.write_text("{oops\n")
    write(59)
    result = run_command(log)
    assert result.exit_code == 2
    assert f"{log}:1:" in result.stderr
    assert "[[task]]" in result.stdout


def test_a_named_file_is_read_whole_unless_since_is_given(log, write):
    write(59, age=90 * DAY)
    write(3)
    assert groups(log)[0]["finished"] == 62
    assert groups(log, "--since", "7d", which="refused")[0]["finished"] == 3


def test_with_no_path_it_looks_back_thirty_days(home):
    folder = home / ".claude" / "projects" / "-work-shop"
    folder.mkdir(parents=True)
    for days in (1, 20, 40):
        at = datetime.fromtimestamp(time.time() - days * DAY, UTC).isoformat()
        row = {"sessionId": f"s{days}", "cwd": "/work/shop", "timestamp": at, "version": "2.1.0"}
        reply = {"role": "assistant", "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
        rows = [
            {**row, "type": "user", "uuid": "u1", "message": {"role": "user", "content": "Tidy up."}},
            {**row, "type": "assistant", "uuid": "u2", "parentUuid": "u1", "message": reply},
        ]
        (folder / f"s{days}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (group,) = groups(which="refused")
    assert (group["match"]["runtime"], group["finished"]) == ("claude-code", 2)
