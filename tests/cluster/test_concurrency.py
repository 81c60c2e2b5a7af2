"""What one replica can do while another's transaction is open."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from headway.config import Config
from headway.config.schema import Channel
from headway.incidents import repository as incidents
from headway.incidents.dismissal import HasChanged, dismiss
from headway.storage import event_log, key_value, queries, replicas
from headway.storage.concurrency import contention, locks
from headway.storage.database import Contended, Database, copy
from headway.storage.event_log import Append
from tests.cluster.stepping import advance, evaluating, holding, poll, until_one_waits
from tests.live import until
from tests.notify.harness import LINK, AlertServer
from tests.story import Story


def failure(name, **labels):
    return Story(name).start(name, **labels).fails().events()


def refuted(name):
    """A run that gets an incident, an alert and a proposal at once."""
    story = Story(name).start(name, checks=["tests"]).claims_done()
    return story.is_checked("tests", "failed", depends_on=[story.last_id]).events()


def feed(server, after=0):
    return [(revision, run.run) for revision, run in server.query(queries.changed_runs, after, server.now, 100)]


def revision(server):
    return server.query(key_value.read_counter, "revision")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(contention, "SHORT_WAIT_S", 0.01)


def test_an_open_ingest_holds_up_no_other_operation(pair):
    one, two = pair
    one.store(failure("first"))
    with one.database.transaction() as connection:
        event_log.append(connection, [Append(failure("slow"))])
        two.receive(failure("quick"))
        assert (two.needing_attention(), two.stats.events) == (["first", "quick"], 4)
    assert two.stats.events == 6


@pytest.mark.parametrize("held", [0, 1], ids=["the leader is held", "the follower is held"])
def test_an_open_evaluation_holds_up_no_other_operation_and_no_tick(pair, held):
    slow, quick = pair[held], pair[1 - held]
    slow.store(refuted("slow"))
    with evaluating(slow):
        advance([quick], 6)
        quick.store(refuted("quick") + failure("nightly", job="nightly"))
        poll(quick)
        quick.dispatcher.apply_deadlines(quick.now)
        assert quick.needing_attention() == ["nightly", "quick"]
        assert quick.approve(quick.recovery.id).run == "quick"
        assert len(quick.send()) == 2
        assert dismiss(quick.pipeline, [("nightly", "nightly")], "ana", quick.now).runs
        seen = feed(quick)
        assert sorted(run for _, run in seen) == ["nightly", "quick"]
    assert [run for _, run in feed(quick, after=seen[-1][0])] == ["slow"]
    assert [(each.id, each.run) for each in quick.recoveries] == [(1, "slow"), (2, "quick")]
    assert [[alert.incident.run for alert in each.alerts] for each in quick.send() + slow.send()] == [["slow"]]


def test_a_tick_does_not_wait_for_another_s(pair):
    one, two = pair
    with one.database.transaction() as connection:
        one.pipeline.downtime._synchronize(connection, one.now, own_gap_s=0)
        two.pipeline.downtime.save(two.now + 6)
    assert (two.pipeline.downtime.ticked_at, two.pipeline.downtime.blind) == (two.now + 6, [])


def test_a_deadline_of_a_locked_operation_s_recovery_waits_for_the_next_tick(pair):
    one, two = pair
    one.receive(refuted("a"))
    one.now = one.recovery.due_at.timestamp()
    with holding(two, "a"):
        one.dispatcher.apply_deadlines(one.now)
        assert one.recovery.state == "proposed"
    one.dispatcher.apply_deadlines(one.now)
    assert not one.recoveries[0].is_live


@pytest.mark.parametrize("first", ["failure", "success"])
def test_a_job_s_failure_and_its_later_success_see_each_other(pair, first):
    one, two = pair
    runs = {
        "failure": failure("old", job="j"),
        "success": Story("new").at("1s").start("new", job="j").claims_done().events(),
    }
    advance(pair, 2)
    one.store(runs.pop(first))
    with ThreadPoolExecutor(1) as thread, evaluating(one):
        two.store(*runs.values())
        second = thread.submit(two.evaluator.evaluate_now, ["new" if first == "failure" else "old"], two.now)
        until_one_waits(two)
    assert second.result()
    assert (len(one.runs()), one.needing_attention(), [each for each in one.incidents if each.is_active]) == (2, [], [])


def test_two_failures_with_one_cause_make_one_incident(pair):
    one, two = pair
    one.store(failure("a", agent="api"))
    with ThreadPoolExecutor(1) as thread, evaluating(one):
        two.store(failure("b", agent="api"))
        second = thread.submit(two.evaluator.evaluate_now, ["b"], two.now)
        until_one_waits(two)
    assert second.result()
    assert [[run.run for run in each.runs] for each in one.incidents] == [["a", "b"]]
    assert len(one.send() + two.send()) == 1


def test_an_operation_that_needs_a_held_lock_holds_up_none_of_its_batch(pair, impatient):
    one, two = pair
    one.store(failure("a", job="j"))
    with evaluating(one):
        two.store(failure("b", job="j") + failure("c") + failure("d"))
        poll(two), poll(two)
        assert two.needing_attention() == ["c", "d"]
    advance(pair, contention.RETRIED_ALONE_AFTER_S)
    assert poll(two) == ["b"]
    assert (sorted(len(each.runs) for each in two.incidents), two.problems) == ([1, 1, 2], [])


def test_a_snooze_is_not_overwritten_by_an_evaluation_that_read_the_incident_before_it(pair):
    one, two = pair
    one.receive(failure("a", agent="api"))
    two.store(failure("b", agent="api"))
    with ThreadPoolExecutor(1) as thread, one.database.transaction() as connection:
        one.features.incidents.amend(connection, 1, snoozed_until=one.incidents[0].opened_at)
        judging = thread.submit(two.evaluator.evaluate_now, ["b"], two.now)
        until_one_waits(two)
    assert judging.result()
    assert [(each.snoozes, len(each.runs)) for each in one.incidents] == [(1, 2)]


def test_an_incident_that_is_being_changed_is_sent_afterwards_and_once(pair):
    one, two = pair
    one.receive(failure("a", job="j") + failure("other"))
    two.store(failure("b", job="j"))
    with evaluating(two):
        assert [[alert.incident.run for alert in each.alerts] for each in one.send()] == [["other"]]
    assert [[len(alert.incident.runs) for alert in each.alerts] for each in one.send()] == [[2]]
    assert one.send() + two.send() == []


def test_a_sent_alert_is_recorded_once_its_incident_is_free(pair, monkeypatch):
    one, two = pair
    one.receive(failure("a"))
    [channel] = one.config.channels
    taken = one.queue.take(channel, LINK, one.now)
    limit_waits = locks.limit_waits
    monkeypatch.setattr(locks, "limit_waits", lambda connection: limit_waits(connection, 0))
    with two.database.transaction() as connection:
        incidents.lock(connection, [1])
        with pytest.raises(Contended):
            one.queue.finish(channel, taken, None, one.now)
    one.queue.finish(channel, taken, None, one.now)
    assert one.send() == []


def test_an_added_channel_gets_the_alert_of_an_incident_that_was_locked_then(pair):
    one, two = pair
    one.receive(failure("a"))
    one.send()
    one.config = Config(channels=(*one.config.channels, Channel(name="new", webhook="http://127.0.0.1:9/new")))
    with two.database.transaction() as connection:
        incidents.lock(connection, [1])
        assert one.send() == []
    one.send()
    assert {name: len(titles) for name, titles in one.inboxes.items()} == {"team": 1, "new": 1}


def test_a_deadlock_is_rolled_back_and_tried_again(pair):
    one, two = pair
    two.store(failure("a", job="j"))
    attempts = []

    def let_the_other_wait_first(*_):
        attempts.append(True)
        if len(attempts) == 1:
            until_one_waits(two)
        return ()

    two.evaluator.subscribers.before_save["test"] = let_the_other_wait_first
    with ThreadPoolExecutor(1) as thread, one.database.transaction() as connection:
        connection.exec_driver_sql("set local deadlock_timeout = '30s'")
        locks.lock(connection, ("runs of", "j"))
        judging = thread.submit(two.evaluator.evaluate_now, ["a"], two.now)
        until(lambda: attempts)
        replicas.lock_operations(connection, ["a"])
    assert (judging.result(), len(attempts)) == (True, 2)
    assert (two.needing_attention(), len(two.incidents), len(one.send()), two.problems) == (["a"], 1, 1, [])


def test_too_many_names_take_the_global_lock_instead(pair):
    one, two = pair
    with one.database.transaction() as connection:
        locks.lock(connection, *((str(number),) for number in range(20 * locks.MAX_NAMES)))
        assert not two.query(locks.try_lock, ("any",))
    assert two.query(locks.try_lock, ("any",))


def test_a_change_that_its_replica_did_not_live_to_number_reaches_the_feed_and_a_backup(pair, monkeypatch, tmp_path):
    one, two = pair
    one.receive(failure("a"))
    seen = revision(one)
    monkeypatch.setattr(one.evaluator._numbering, "catch_up", lambda **_: None)
    one.receive(failure("b"))
    assert feed(two, seen) == []
    with pytest.raises(HasChanged):
        dismiss(two.pipeline, [("b", "b")], "ana", two.now, seen=seen)
    with closing(Database(tmp_path / "backup.db")) as backup:
        copy(one.database, backup)
        restored = AlertServer(backup)
        restored.receive(failure("c"))
        assert ([run for _, run in feed(restored, seen)], restored.stats.events) == (["b", "c"], 6)
        assert [each.id for each in restored.incidents] == [1, 2, 3]
    poll(two)
    assert feed(two, seen) == [(seen + 1, "b")]


def test_numbering_waits_for_nothing_and_leaves_out_nothing(pair):
    one, two = pair
    with two.database.transaction() as connection:
        key_value.increment(connection, "revision", 0)
        one.receive(failure("a") + failure("b"))
    with two.database.transaction() as connection:
        connection.exec_driver_sql("select from runs where run = 'a' for update")
        poll(one)
        assert feed(one) == [(1, "b")]
    poll(one)
    assert (feed(one), revision(one)) == ([(1, "b"), (2, "a")], 2)


def test_new_counts_move_the_revision_for_pages_and_are_no_change_in_the_feed(pair):
    one, _ = pair
    story = Story().start("a").calls("ls", "a")
    one.follow(story)
    seen = revision(one)
    poll(one)
    assert revision(one) == seen
    one.follow(story.spends(0.1))
    assert (revision(one) > seen, feed(one, seen)) == (True, [])
