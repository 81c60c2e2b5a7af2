"""Two replicas on one PostgreSQL."""

import threading

import pytest
import time_machine

from headway.config import Config, Task
from headway.config.schema import Match
from headway.server import clock
from headway.storage import replicas
from headway.storage.database import Database, StoreUnavailable
from tests.live import Server, until
from tests.server.harness import SteppedServer
from tests.story import Story

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.fixture
def other(database):
    return SteppedServer(database, leads=False)


def test_a_run_that_reaches_both_in_turn_is_judged_whole_by_either(stepped, other):
    story = Story().start("a").repeats(7)
    for number, event in enumerate(story.events()):
        (stepped, other)[number % 2].receive([event])
    assert other.runs() == story.report().runs


def test_a_link_that_one_has_learned_reaches_the_other_s_judge(stepped, other):
    one, two = Story("one").start("a").waits_on("b", blocker_operation="two"), Story("two").start("b")
    stepped.receive(two.events())
    other.receive(one.events())
    stepped.receive(two.at("1s").waits_on("a", blocker_operation="one").events())
    assert stepped.verdicts() == {"a": "uncertain/fresh_cycle", "b": "uncertain/fresh_cycle"}


def test_what_one_is_judging_the_other_passes_over(stepped, other, database):
    stepped.store(Story("held").start("held").events() + Story("free").start("free").events())
    due = stepped.evaluator.due(stepped.now)
    with database.transaction() as connection:
        replicas.claim(connection, {id: name for id, name in due.items() if name == "held"}, stepped.now)
        other.evaluator.evaluate(due, other.now)
        assert (list(other.verdicts()), other.stats.unjudged) == (["free"], 1)


def test_evidence_that_comes_while_its_operation_is_being_judged_is_not_overlooked(stepped, other):
    story = Story().start("a")
    stepped.store(story.events())
    adding = threading.Thread(target=other.store, args=[story.fails().events()])

    def add_meanwhile(connection, *_):
        adding.start()
        until(lambda: connection.exec_driver_sql("select count(*) from pg_locks where not granted").scalar())

    stepped.evaluator.subscribers.in_transaction["test"] = add_meanwhile
    stepped.evaluator.evaluate(stepped.evaluator.due(stepped.now), stepped.now)
    del stepped.evaluator.subscribers.in_transaction["test"]
    adding.join()
    stepped.work()
    assert stepped.verdicts() == {"a": "failed/failed"}


def test_the_lead_hears_of_a_run_under_contract_that_another_has_judged(stepped, other):
    stepped.config = other.config = Config(tasks=(Task(name="report", match=Match(agent=("reporter",))),))
    heard = []
    stepped.evaluator.subscribers.after_commit["test"] = lambda each, now: heard.extend(r.id for r in each.runs) or ()
    other.receive(Story("one").start("reporter").events() + Story("two").start("unrelated").events())
    stepped.work()
    assert (heard, stepped.stats.unjudged) == (["reporter"], 0)


def test_a_contract_that_the_leader_adds_reaches_the_whole_history_on_either(database):
    config = Config(tasks=(Task(name="slow", match=Match(agent=("a",)), window=7200),))
    leader, other = SteppedServer(database, config=config), SteppedServer(database, config=config, leads=False)
    story = Story().start("a").calls("ls", "a b")
    other.wait_until("15m")
    other.receive(story.events())
    leader.wake_at("15m")
    other.receive(story.at("15m").calls("pwd", "/").events()[-1:])
    assert {change.state for change in other.runs()[0].history} == {"working"}


def test_replicas_were_blind_only_if_all_were_away(stepped, other):
    stepped.receive(Story().start("a", heartbeat_s=30).events())
    other.wait_until("85s")
    stepped.wake_at("91s")
    assert (stepped.verdicts(), stepped.pipeline.downtime.blind) == ({"a": "unreachable/heartbeat_lapsed"}, [])
    stepped.wake_at("10m")
    other.wake_at("10m")
    assert len(other.pipeline.downtime.blind) == 1


def test_one_leads_at_a_time(database):
    first, second = replicas.LeaderLock(database), replicas.LeaderLock(database)
    assert (first.hold(), second.hold(), first.hold()) == (True, False, True)
    first.release()
    assert until(second.hold)
    second.release()


def test_the_database_s_clock_is_the_collector_s(database, monkeypatch):
    monkeypatch.setattr(clock, "_offset_s", 0.0)
    with time_machine.travel("2001-01-01"), database.transaction() as connection:
        reading = replicas.read_clock(connection)
        clock.follow(*reading)
        assert clock.now() == pytest.approx(reading[0], abs=5)


def test_a_loop_that_reaches_two_servers_is_a_loop(database, postgres_url, tmp_path):
    arguments = ("--database", postgres_url)
    with Server(tmp_path / "one", *arguments) as one, Server(tmp_path / "two", *arguments) as two:
        for number, row in enumerate(Story().start("a").repeats(4).rows):
            (one, two)[number % 2].send([row]).raise_for_status()
        assert one.verdicts() == two.verdicts() == {"a": "stuck/loop"}


def test_a_bad_url_is_refused_without_repeating_its_password(database):
    for url in ("mysql://me:s3cret@localhost/db", "s3cret"):
        with pytest.raises(StoreUnavailable, match="must look like") as refusal:
            Database(url)
        assert "s3cret" not in str(refusal.value)
