import json
import math

import pytest

import headway
from tests.story import EPOCH, Story, time_at, verdict_of

EDGE = {"operation_id": "op", "waiter": "a", "blocker": "b", "since": time_at(0)}


@pytest.fixture
def check(tmp_path):
    def of(*rows, now="last"):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return headway.check(tmp_path / "log.jsonl", now=now)

    return of


@pytest.mark.parametrize(
    "time", ["2026-07-24T18:00:00Z", "2026-07-24 20:00:00 +02:00", EPOCH, EPOCH * 1000, str(int(EPOCH) * 10**9)]
)
def test_event_at_stands_in_for_observed_at_however_it_is_spelled(check, time):
    (run,) = check({"id": 1, "run": 7, "source": "s", "Kind": "Started", "eventAt": time}).runs
    assert (run.run, run.operation, run.agent, run.started_at.timestamp()) == ("7", "7", "7", EPOCH)


def test_an_accent_is_the_same_name_in_either_encoding(check):
    (run,) = check(*Story().start("caf\u00e9").claims_done("cafe\u0301").rows).runs
    assert run.state == "unverified"


def test_nan_is_a_missing_value_and_loses_no_call(check):
    report = check(*Story().start("coder").spends(math.nan).calls("train", {"loss": math.inf}).rows)
    assert (report.problems, report.runs[0].steps, report.runs[0].cost_usd) == ([], 1, None)


def test_an_infinite_number_is_refused_by_name(check):
    (problem,) = check(*Story().start("coder", window_s=math.inf).rows).problems
    assert (problem.line, "`window_s`" in problem.cause) == (1, True)


def test_content_and_paths_are_not_kept():
    story = Story().start("coder", project="/srv/demo/shop").calls("cat secret.txt", "hunter2")
    kept = repr(story.events()) + repr(story.report())
    assert [word for word in ("shop", "/srv", "secret", "hunter2") if word in kept] == ["shop"]


def test_usage_is_priced_from_its_model_unless_it_states_a_cost(check):
    story = Story().start("priced").spends(model="claude-sonnet-4-5", input_tokens=1000)
    story.start("stated").spends(0.5, model="claude-sonnet-4-5", input_tokens=1000)
    assert [run.cost_usd for run in check(*story.rows).runs] == [0.003, 0.5]


def test_a_snapshots_unlisted_blocker_is_taken_to_be_working(check):
    assert [verdict_of(run) for run in check(EDGE, now=time_at("1h")).runs] == ["waiting/on_agent"]


@pytest.mark.parametrize(
    ("authority", "reason"), [("none", "on_agent"), (None, "on_agent"), ("approval", "needs_human")]
)
def test_a_snapshots_authority_needs_a_person(check, authority, reason):
    assert check(EDGE | {"authority": authority}).runs[0].reason == reason


def test_a_snapshot_edge_names_what_it_lacks(check):
    (problem,) = check({"waiter": "a", "blocker": "b"}).problems
    assert problem.cause == "a snapshot edge needs `operation_id` and `since`"


LAST_LINE = json.dumps(
    Story().fails("r", reason='a } and a " in café', versions={"a": 1}, x=[1.5, True]).rows[0]
).encode()


def problems_with_last_line(folder, line):
    (folder / "log.jsonl").write_bytes(json.dumps(Story("other").start("r").rows[0]).encode() + b"\n" + line)
    return [problem.line for problem in headway.check(folder / "log.jsonl", now="last").problems]


def test_a_last_line_may_be_cut_anywhere(tmp_path):
    assert [end for end in range(len(LAST_LINE)) if problems_with_last_line(tmp_path, LAST_LINE[:end])] == []


@pytest.mark.parametrize("line", [LAST_LINE + b",", LAST_LINE * 2, LAST_LINE.replace(b"\\u00e9", b"\xe9")])
def test_a_bad_last_line_is_not_taken_for_a_half_written_one(tmp_path, line):
    assert problems_with_last_line(tmp_path, line) == [2]
