"""The chart, the wait graph and the lanes, before they become SVG."""

from itertools import combinations

import pytest

from headway.storage import fleet
from headway.web.pages import chart, graph, timeline
from tests import sqlite
from tests.server.harness import SteppedServer
from tests.story import EPOCH, Story
from tests.web.pages.stories import deadlock


def chart_of(story, run, at):
    record = story.record(run, at)
    return chart.chart(chart.replay(story.events(), record).samples, record, EPOCH + at)


def test_the_chart_counts_as_progress_only_what_the_verdict_does():
    story = Story().start("run").progresses("v1").spends(1.0, request="r1")
    story.at(20).calls("a", "b").progresses("v1").spends(1.5, request="r1", source="another channel")
    story.at(40).calls("c", "d").calls("e", "f").progresses("v2").spends(0.5).start("other").progresses("v9")
    drawn = chart_of(story, "run", 50)
    assert drawn.column_s == 1
    assert {at: n for at, n in enumerate(drawn.calls.values) if n} == {20: 1, 40: 2}
    assert {at: n for at, n in enumerate(drawn.progress.values) if n} == {0: 1, 40: 1}
    assert [drawn.spend.values[at] for at in (0, 20, 50)] == [1.0, 1.5, 2.0]


def test_spend_of_unknown_price_is_drawn_in_tokens():
    story = Story().start("run").spends(input_tokens=700)
    assert chart_of(story, "run", 10).spend.total == 700
    assert chart_of(story.spends(0.5), "run", 10).spend.total == 0.5


@pytest.mark.parametrize("length_s", [0, 0.05, 59, 60, 3600, 400 * 86400])
def test_a_run_of_any_length_fits_the_chart(length_s):
    drawn = chart_of(Story().start("run").at(length_s).calls("a", "b").claims_done(), "run", length_s + 1000)
    assert len(drawn.calls.values) <= chart.COLUMNS
    assert drawn.calls.values[-1] == 1


@pytest.fixture
def graph_of(tmp_path):
    database = sqlite.opened(tmp_path / "headway.db")

    def draw(story, at="10m"):
        stepped = SteppedServer(database)
        stepped.wait_until(at)
        stepped.store(story.events())
        stepped.work()
        return stepped.query(graph.build, stepped.query(fleet.judged_together, ["op"])[0])

    yield draw
    database.close()


def test_no_two_nodes_overlap_and_all_are_on_the_canvas(graph_of):
    story = deadlock("op", list("abcde"), [f"q{n}" for n in range(10)]).start("selfish").waits_on("selfish")
    story.start("boss").waits_on("q1").waits_on("a").asks("a").waits_on("a", "external", wait="other").waits_on("ghost")
    drawn = graph_of(story)
    for one, other in combinations(drawn.nodes, 2):
        assert abs(one.x - other.x) > graph.WIDTH or abs(one.y - other.y) > graph.HEIGHT
    assert all(0 < n.x < drawn.width - graph.WIDTH and 0 < n.y < drawn.height - graph.HEIGHT for n in drawn.nodes)
    assert sorted(arrow.edge.waiter for arrow in drawn.arrows if arrow.mark == "break") == ["e", "selfish"]


def test_an_arrow_that_skips_a_column_passes_behind_no_node(graph_of):
    drawn = graph_of(Story().start("c").start("b").waits_on("c").start("a").waits_on("b").waits_on("c"), at="1m")
    (long,) = [arrow for arrow in drawn.arrows if (arrow.waiter.name, arrow.blocker.name) == ("a", "c")]
    (between,) = [node for node in drawn.nodes if node.name == "b"]
    assert between.x < long.label_x < between.x + graph.WIDTH
    assert not between.y <= long.label_y <= between.y + graph.HEIGHT
    assert len({(arrow.label_x, arrow.label_y) for arrow in drawn.arrows}) == 3


def test_a_fresh_cycle_has_no_edge_to_break(graph_of):
    drawn = graph_of(deadlock("op"), at="30s")
    assert [frame.is_stale for frame in drawn.frames] == [False]
    assert {arrow.mark for arrow in drawn.arrows} == {"cycle", "plain"}


def test_a_huge_graph_keeps_its_cycle_and_says_what_is_left_out(graph_of):
    drawn = graph_of(deadlock("op", ["x", "y"], [f"q{n}" for n in range(100)]))
    assert (len(drawn.arrows), drawn.undrawn, len(drawn.frames)) == (graph.MAX_EDGES, 102 - graph.MAX_EDGES, 1)


def test_lanes_follow_causes_through_heartbeats_and_mark_what_is_concurrent():
    story = Story().start("a", source_seq=1).event("heartbeat", source_seq=2).calls("x", "y", source_seq=3)
    story.after("1s").start("b").after("1s").event("heartbeat", "a", source_seq=5)
    drawn = timeline.layout(timeline.history("op", story.events()))
    assert [(each.row.step.kind, each.lane, each.row.causes, each.is_concurrent) for each in drawn.rows] == [
        ("started", 0, (), False),
        ("tool_finished", 0, (0,), False),
        ("started", 1, (), True),
        ("heartbeat", 0, (1,), True),
    ]
    assert [line.is_broken for line in drawn.lines] == [False, True]


def test_a_long_timeline_is_paged_from_its_end():
    history = timeline.history("op", Story().start("run").repeats(timeline.PAGE_SIZE + 20).events())
    last = timeline.layout(history)
    earlier = timeline.layout(history, until=last.first)
    assert (last.first, len(last.rows), len(earlier.rows)) == (
        21,
        timeline.PAGE_SIZE,
        21,
    )
