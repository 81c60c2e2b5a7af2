from msgspec.structs import replace

from headway.recovery.deadlock import deadlocks, edge_to_break
from tests.story import Story


def knot_of(*waits):
    """Each wait, such as "ab" for a on b, begins a second after the one before."""
    story = Story()
    for run in sorted(set("".join(waits))):
        story.start(run)
    for waiter, blocker in waits:
        story.after("1s").run(waiter).waits_on(blocker)
    (tangle,) = deadlocks(story.report("10m").operations)
    return tangle.edges


def named(edge):
    return edge.waiter + edge.blocker


def test_the_wait_that_closed_a_ring_is_the_one_to_break():
    assert named(edge_to_break(knot_of("bc", "ca", "ab"))) == "ab"


def test_a_wait_that_every_cycle_passes_through_beats_a_newer_one():
    assert named(edge_to_break(knot_of("ab", "bc", "bd", "ca", "da"))) == "ab"


def test_where_no_one_wait_is_enough_it_is_one_that_frees_its_waiter():
    assert named(edge_to_break(knot_of("ba", "ca", "ab", "ac"))) == "ca"


def test_a_wait_for_a_persons_authority_is_never_the_one():
    older, newer = sorted(knot_of("ab", "ba"), key=lambda edge: edge.since)
    assert edge_to_break([older, replace(newer, authority="approval")]) is older
    assert edge_to_break([replace(older, blocker_type="human"), replace(newer, authority="approval")]) is None


def test_a_cycle_is_followed_across_operations_and_leaves_out_who_queues_behind_it():
    story = Story("one").start("run").waits_on("run", blocker_operation="two").start("queued").waits_on("run")
    story.rows += Story("two").at("1s").start("run").waits_on("run", blocker_operation="one").rows
    (tangle,) = deadlocks(story.report("10m").operations)
    assert sorted(tangle.members) == [("one", "run"), ("two", "run")]
    assert edge_to_break(tangle.edges).operation_id == "two"
