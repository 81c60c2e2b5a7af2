from itertools import permutations

import pytest

from headway.engine.judge import Judge
from headway.engine.report import judge_all
from headway.model import events as ev


def event(kind, id, run, at, operation="op", **fields):
    return kind(id=id, run=run, operation=operation, source="agent", observed_at=at, **fields)


LATE_LINKS = [
    event(ev.ToolFinished, "call", "node", 1, "trace", call="c"),
    event(ev.Joined, "node-link", "root", 2, "trace", alias="node"),
    event(ev.Started, "start", "root", 0, "chat"),
    event(ev.Joined, "trace-link", "root", 3, "chat", alias_operation="trace"),
]


@pytest.mark.parametrize("events", list(permutations(LATE_LINKS)))
def test_evidence_joins_its_run_in_any_order_of_arrival(events):
    judge = Judge()
    for each in events:
        judge.advance([each], 5)
    assert {key: run.summary.steps for key, run in judge.runs.items()} == {("chat", "root"): 1}


def test_joined_operations_are_judged_together():
    assert [list(judge.runs) for judge in judge_all(LATE_LINKS, 5)] == [[("chat", "root")]]


def test_a_wake_up_continues_its_run():
    judge = Judge()
    judge.advance([event(ev.Started, "s", "lead", 0), event(ev.ToolStarted, "t", "wake", 6, call="c")], 6)
    judge.advance([event(ev.Resumed, "r", "lead", 5, alias="wake")], 7)
    assert {key: run.verdict.reason for key, run in judge.runs.items()} == {("op", "lead"): "tool_running"}


def test_names_that_claim_each_other_make_one_run():
    links = [event(ev.Joined, "1", "a", 1, alias="b"), event(ev.Joined, "2", "b", 2, alias="a")]
    judge = Judge()
    judge.advance([event(ev.Started, "s", "b", 0), *links], 3)
    assert list(judge.runs) == [("op", "a")]


def test_a_link_alone_is_no_run():
    assert Judge().advance([event(ev.Joined, "1", "a", 1, alias="b")], 2) == []


def test_a_child_s_parent_goes_by_its_true_name(story):
    story.start("root").event("joined", alias="node").start("child", parent="node")
    assert story.record("child").parent == "root"
