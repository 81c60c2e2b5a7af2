"""An operation's page: its graph, its runs and its timeline."""

import random

from headway.storage import urgency
from headway.web.pages import graph, labels, timeline
from tests.story import Story
from tests.web.pages.test_drawings import graph_of  # noqa: F401


def crowded(operation="op"):
    """One stuck run, which is the first to start and the last by name, and more waiting ones than a page holds."""
    story = Story(operation).start("zz-looper").repeats(6).start("boss")
    for number in range(graph.MAX_EDGES + 5):
        story.start(f"w{number}").waits_on("boss")
    return story.start("z-late").waits_on("zz-looper")


def test_shortened_names_fit_and_stay_distinct():
    chance = random.Random(1)
    parts = ["payments-reconciliation-", "eu", "us", "-worker", "/1", "/2", "…", "#2", "\x1b"]
    for _ in range(200):
        names = {"".join(chance.choices(parts, k=chance.randint(1, 9))) for _ in range(12)}
        found = labels.shortened(sorted(names), length := chance.choice((9, 30)))
        assert (found.keys(), len(set(found.values()))) == (names, len(names))
        assert max(map(len, found.values())) <= length


def test_a_shortened_name_keeps_the_part_that_sets_it_apart():
    names = [f"payments-reconciliation-{region}-nightly-batch-worker" for region in ("emea", "apac")]
    assert [("emea" in label, "apac" in label) for label in labels.shortened(names, 30).values()] == [
        (True, False),
        (False, True),
    ]


def test_runs_of_one_agent_are_told_apart(graph_of):  # noqa: F811
    story = Story().start("lead").waits_on("r1").waits_on("r2").start("r1", agent="helper").start("r2", agent="helper")
    assert sorted(node.tag for node in graph_of(story, at="1m").nodes) == ["", "r1", "r2"]
    history = timeline.history("op", story.events())
    waits = [history.words(row.step) for row in history.rows if row.step.kind == "wait_started"]
    assert waits == [("waits on", "helper #1"), ("waits on", "helper #2")]


def test_a_stuck_run_is_drawn_first_however_many_wait(graph_of):  # noqa: F811
    drawn = graph_of(crowded(), at="1m")
    assert {node.name for node in drawn.nodes if node.y == min(each.y for each in drawn.nodes)} == {
        "z-late",
        "zz-looper",
    }


def test_a_stuck_run_is_listed_first_and_pages_lose_none(stepped):
    stepped.store(
        Story().start("stuck").repeats(6).start("waits").waits_on("stuck").start("done").claims_done().events()
    )
    stepped.wait_until("1m")
    first = stepped.query(urgency.runs_of, "op", stepped.now, 2)
    rest = stepped.query(urgency.runs_of, "op", stepped.now, 2, int(first.next))
    assert ([run.run for run in first.runs + rest.runs], rest.next) == (["stuck", "waits", "done"], None)
    assert stepped.query(urgency.in_trouble, ["op"]) == {("op", "stuck")}


def test_an_operations_runs_are_in_the_order_of_the_fleet(stepped):
    stepped.store(Story().start("stuck").repeats(6).start("asks").asks().start("failed").fails().events())
    stepped.wait_until("1m")
    assert [run.run for run in stepped.query(urgency.runs_of, "op", stepped.now, 5).runs] == ["stuck", "asks", "failed"]
