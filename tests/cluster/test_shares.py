"""How replicas divide the operations, and how each one's evaluation loop copes with what the other stores."""

import pytest

from headway.config import Config, Task
from headway.config.schema import Match
from headway.server import evaluator, judge_cache
from headway.server.judge_loader import JudgeLoader
from headway.server.tail.ingest import add_folders
from headway.storage.concurrency.shares import LAPSES_AFTER_S, RENEWED_EVERY_S
from headway.storage.snapshots import Snapshots
from tests.cluster.stepping import advance, heard_by, poll, slots_held
from tests.live import until
from tests.story import EPOCH, Story


@pytest.fixture
def joined(pair):
    """The leader has the even ids, so the first operation is the follower's."""
    for _ in range(2):
        advance(pair, RENEWED_EVERY_S)
        for server in pair:
            poll(server)
    return pair


def starts(*names):
    return [event for name in names for event in Story(name).start(name).events()]


def test_each_judges_its_own_share_whoever_stored_it(joined):
    one, two = joined
    one.store(starts(*"abcd"))
    assert (poll(one), poll(one), poll(two), one.stats.unjudged) == (["b", "d"], [], ["a", "c"], 0)


def test_a_frozen_replica_loses_its_share_and_gets_it_back(joined):
    one, two = joined
    one.store(starts("a"))
    advance(joined, LAPSES_AFTER_S - RENEWED_EVERY_S)
    assert poll(one) == []
    advance(joined, RENEWED_EVERY_S)
    assert (poll(one), poll(two)) == (["a"], [])
    advance(joined, RENEWED_EVERY_S)
    one.store(starts("b", "c"))
    assert (poll(one), poll(two)) == (["b"], ["c"])


def test_a_dead_replica_s_share_is_taken_over_at_the_next_renewal(joined):
    one, two = joined
    one.store(starts("a"))
    two.database.close()
    until(lambda: slots_held(one.database) == 1)
    advance(joined, RENEWED_EVERY_S)
    assert poll(one) == ["a"]


def test_a_replica_that_lost_its_connection_joins_again(joined):
    one, two = joined
    kill = "select pg_terminate_backend(pid, 5000) from pg_locks where locktype = 'advisory' and objid = 1"
    one.query(lambda connection: connection.exec_driver_sql(kill))
    advance(joined, RENEWED_EVERY_S)
    poll(two)
    one.store(starts("a", "b"))
    assert (poll(two), poll(one)) == (["a"], ["b"])


def test_operations_that_are_linked_across_shares_are_judged_together(joined):
    one, two = joined
    one.store(Story("a").start("a").waits_on("b", blocker_operation="b").events())
    two.store(Story("b").start("b").waits_on("a", blocker_operation="a").events())
    assert (poll(two), poll(one)) == (["a"], [])
    assert one.verdicts() == {"a": "uncertain/fresh_cycle", "b": "uncertain/fresh_cycle"}


def test_the_leader_hears_every_run_under_contract_in_another_s_share(joined, monkeypatch):
    one, two = joined
    monkeypatch.setattr(evaluator, "RUNS_AT_ONCE", 2)
    one.config = two.config = Config(tasks=(Task(name="t", match=Match(agent=("*",))),))
    heard = heard_by(one)
    two.store(Story().start("a").start("b").start("c").events())
    poll(two), poll(two)
    # As when a hook asks the follower whether its run may stop.
    two.evaluator.evaluate_now(["op"], two.now)
    poll(one), poll(two), poll(one)
    assert (sorted(heard), one.stats.unjudged) == (["a", "b", "c"], 0)


def test_what_a_replica_invalidates_reaches_its_own_subscribers_though_the_owner_is_quicker(joined):
    one, two = joined
    two.store(starts("a"))
    poll(two)
    heard = heard_by(one)
    one.evaluator.invalidate(["a"])
    assert (poll(two), poll(one), poll(one), heard) == (["a"], ["a"], [], ["a"])


def test_the_replica_that_reads_a_log_hears_of_its_runs(joined):
    one, two = joined
    heard = heard_by(one)
    add_folders(one.pipeline, {("a", "a"): "/project"})
    one.store(starts("a"))
    assert (poll(two), poll(one), heard) == (["a"], ["a"], ["a"])


def test_a_busy_replica_does_not_put_off_a_failure(pair):
    one, two = pair
    story = Story().start("a")
    one.follow(story)
    two.store(story.fails().events())
    poll(one, is_busy=True)
    assert one.needing_attention() == ["a"]


@pytest.mark.parametrize("news", ["many events", "a link"])
def test_a_long_operation_is_left_to_the_loader_and_catches_up_with_the_other_replica(
    pair, monkeypatch, tmp_path, news
):
    one, two = pair
    monkeypatch.setattr(judge_cache, "LONG", 15)
    snapshots, one.pipeline.judges.has_loader = Snapshots(tmp_path, b"key"), True
    loader = JudgeLoader(one.database, one.pipeline.downtime.blind, snapshots, lambda work: work(one.pipeline, one.now))

    def load():
        assert "op" in one.evaluator.loading
        loader.load(one.evaluator.loading)
        one.evaluator.loading.clear()
        poll(one)

    def call(times):
        for _ in range(times):
            story.after("1s").calls(f"read {len(story.rows)}", "page " * len(story.rows))
        two.wait_until(story.events()[-1].observed_at - EPOCH)
        one.now = one.pipeline.downtime.ticked_at = two.now
        two.store(story.events())

    story = Story().start("a")
    call(20)
    poll(one), load()
    if news == "a link":
        two.store(Story("other").start("b").waits_on("a", blocker_operation="op").events())
    call(1 if news == "a link" else 50)
    poll(one), poll(one), load()
    loader.save_all()
    call(1)
    two.work()
    advance(pair, 1)
    two.store(story.after("1s").fails().events())
    poll(one), load()
    assert one.runs(operation="op") == story.report(one.elapsed).runs
    assert (len(list(tmp_path.glob("replay-cache/*"))), one.stats.unjudged, one.problems) == (1, 0, [])
