"""Two replicas on one PostgreSQL."""

import asyncio
import json
import threading
from contextlib import closing
from itertools import count

import pytest
import time_machine

from headway.cluster.leader import GRACE_S, HANDOVER_S, POLL_S, Election
from headway.config import Config, Task
from headway.config.schema import Match
from headway.server import clock
from headway.server.app import App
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


def drop_connections(database):
    with database.transaction() as connection:
        others = "pid <> pg_backend_pid() and backend_type = 'client backend'"
        connection.exec_driver_sql(f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where {others}")


@pytest.fixture
def locks(database):
    pair = replicas.LeaderLock(database), replicas.LeaderLock(database)
    yield pair
    for lock in pair:
        lock.release()


def test_the_leader_stays_through_dropped_connections_even_if_another_notices_first(database, locks):
    first, second = map(Election, locks)
    assert (first.leads(0), second.leads(0)) == (True, False)
    for now in range(10, 60, 10):
        assert (second.leads(now), first.leads(now)) == (False, True)
        drop_connections(database)
        assert (second.leads(now + POLL_S), first.leads(now + POLL_S)) == (False, True)


def test_a_leader_that_comes_back_too_late_steps_down_at_once(database, locks):
    first, second = map(Election, locks)
    assert (first.leads(0), second.leads(0)) == (True, False)
    drop_connections(database)
    assert (second.leads(POLL_S), second.leads(HANDOVER_S), first.leads(1)) == (False, True, False)


def test_a_leader_waits_a_while_for_the_session_that_it_has_lost_to_end(locks):
    first, second = map(Election, locks)
    assert first.leads(0)
    # The network has dropped the connection, and the database has not noticed.
    session, locks[0]._connection, locks[0]._held = locks[0]._connection, None, False
    assert (first.leads(1), second.leads(1), first.leads(GRACE_S)) == (True, False, False)
    session.invalidate()
    session.close()
    times = count(GRACE_S + 1)
    assert until(lambda: first.leads(next(times)))


def test_a_running_check_outlives_dropped_connections(database, postgres_url, tmp_path):
    argv = json.dumps(["sh", "-c", "echo >> starts; until test -e go; do sleep 0.05; done"])
    check = f'{{ name = "slow", type = "command", argv = {argv} }}'
    (tmp_path / "c.toml").write_text(f'[[task]]\nname = "t"\nfolder = "{tmp_path}"\nchecks = [{check}]\n')

    def holders():
        with database.transaction() as connection:
            query = "select pid from pg_locks where locktype = 'advisory' and objid = %s"
            return set(connection.exec_driver_sql(query, (replicas._LEADER_LOCK,)).scalars())

    with Server(tmp_path / "data", "--database", postgres_url, "--config", tmp_path / "c.toml") as server:
        server.send(Story().start("a", task="t").claims_done().rows)
        until((tmp_path / "starts").exists)
        for _ in range(3):
            drop_connections(database)
            until(holders)
        (tmp_path / "go").touch()
        until(lambda: server.verdicts() == {"a": "verified/checks_passed"})
    assert (tmp_path / "starts").read_text() == "\n"


def test_a_replica_that_lost_the_lead_while_its_job_was_down_stops_applying_contracts(database, postgres_url, tmp_path):
    app = App(tmp_path, Config(), database_url=postgres_url)

    async def is_leader_after_restarting_the_job():
        await app.monitor.pipeline.call(lambda each, _: setattr(each.evaluator, "is_leader", True))
        async with app.monitor.running({"contracts": app.jobs["contracts"]}):
            for _ in range(10):
                await app.monitor.pipeline.call(lambda *_: None)
            return await app.monitor.pipeline.call(lambda each, _: each.evaluator.is_leader)

    assert not asyncio.run(is_leader_after_restarting_the_job())


def test_session_settings_are_no_startup_options_and_yield_to_the_urls(database, postgres_url):
    def timeout_of(opened):
        with opened.transaction() as connection:
            shown = connection.exec_driver_sql("show idle_in_transaction_session_timeout").scalar()
            return shown, connection.connection.driver_connection.info.options

    assert timeout_of(database) == timeout_of(database) == ("2min", "")
    with closing(Database(f"{postgres_url}?options=-cidle_in_transaction_session_timeout%3D9s")) as own:
        assert timeout_of(own)[0] == "9s"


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
