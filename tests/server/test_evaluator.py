import pytest
import sqlalchemy as sa

from headway.engine.judge import Judge
from headway.incidents.repository import find_incidents
from headway.server import judge_cache
from headway.storage import key_value, queries, verdicts
from headway.storage.database import StoreUnavailable
from tests.story import EPOCH, Story


def beating(name="worker", **fields):
    return Story(name).at("0s").start(name, heartbeat_s=30, **fields)


def test_a_verdict_moves_with_time_alone(stepped):
    stepped.receive(beating().events())
    stepped.wait_until("89s")
    assert stepped.verdicts() == {"worker": "working/starting"}
    stepped.wait_until("91s")
    assert stepped.verdicts() == {"worker": "unreachable/heartbeat_lapsed"}


def test_only_operations_whose_deadline_has_passed_are_woken(stepped):
    stepped.receive(beating("soon").events() + Story("late").start("late", window_s=3600).events())
    assert list(stepped.query(verdicts.due, EPOCH + 100).values()) == ["soon"]


def test_a_finished_quiet_run_is_never_woken_again(stepped):
    stepped.receive(Story().start("done").claims_done().events())
    stepped.wait_until("10m")
    assert stepped.query(verdicts.due, EPOCH + 1e9) == {}


def test_trouble_leaves_attention_after_a_day(stepped):
    stepped.receive(Story().start("job").fails().events())
    stepped.wait_until("23h 59m")
    assert stepped.needing_attention() == ["job"]
    stepped.wait_until("24h 1m")
    assert (stepped.needing_attention(), stepped.verdicts()) == ([], {"job": "failed/failed"})


@pytest.mark.parametrize("come_back", ["wake_at", "restart"])
def test_silence_proves_nothing_for_one_window_after_headway_was_away(stepped, come_back):
    stepped.receive(beating().events())
    getattr(stepped, come_back)("8h")
    assert stepped.verdicts() == {"worker": "uncertain/monitor_was_blind"}
    stepped.wait_until("8h 4m 59s")
    assert stepped.verdicts() == {"worker": "uncertain/monitor_was_blind"}
    stepped.wait_until("8h 5m 1s")
    assert stepped.verdicts() == {"worker": "unreachable/heartbeat_lapsed"}


def test_a_run_that_slept_with_its_host_is_never_accused(stepped):
    story = beating()
    stepped.receive(story.events())
    stepped.wake_at("8h")
    stepped.receive(story.at("8h 2s").calls("ls", "a b").events()[1:])
    (run,) = stepped.runs()
    assert [change.state for change in run.history] == ["working", "uncertain", "working"]


def test_what_was_concluded_before_a_restart_stands(stepped):
    stepped.receive(beating().events())
    stepped.wait_until("5m")
    stepped.restart("1h")
    stepped.evaluator.invalidate(["worker"])
    stepped.work()
    assert stepped.verdicts() == {"worker": "unreachable/heartbeat_lapsed"}


def test_evidence_that_was_stored_but_not_judged_is_judged_after_a_restart(stepped):
    stepped.store(Story().start("a").fails().events())
    assert (stepped.stats.unjudged, stepped.verdicts()) == (1, {})
    stepped.restart("1s")
    assert (stepped.stats.unjudged, stepped.verdicts()) == (0, {"a": "failed/failed"})


def test_a_wait_across_operations_joins_them_though_each_was_judged_alone(stepped):
    one, other = Story("one").start("a"), Story("other").start("b")
    one.at("10s").waits_on("b", blocker_operation="other")
    other.at("20s").waits_on("a", blocker_operation="one")
    stepped.receive(one.events() + other.events())
    stepped.wait_until("10m")
    assert stepped.verdicts() == {"a": "stuck/stale_cycle", "b": "stuck/stale_cycle"}
    assert [each.diagnosis for each in stepped.query(queries.find_operations, ["one", "other"])] == ["stale_cycle"] * 2


def test_a_run_that_turns_out_to_be_part_of_another_leaves_the_list(stepped):
    trace = Story("trace").at("1s").run("node").calls("ls", "a").run("tool").calls("pwd", "b")
    chat = Story("chat").at("0s").start("root").at("5s").event("joined", alias="node", alias_operation="trace")
    chat.at("9s").event("joined", alias="tool")
    chat.rows = [row | {"id": f"chat-{row['id']}"} for row in chat.rows]
    stepped.receive(trace.events() + chat.events())
    assert [(run.operation, run.run, run.steps) for run in stepped.runs()] == [("chat", "root", 2)]
    assert stepped.query(queries.find_operations, ["trace"]) == []


def test_a_later_success_of_a_job_mends_its_failure_in_either_order_of_judging(stepped):
    failed = Story("monday").start("monday", job="report").fails()
    mended = Story("tuesday").at("1h").start("tuesday", job="report").claims_done()
    stepped.receive(failed.events())
    assert stepped.needing_attention() == ["monday"]
    stepped.receive(mended.events())
    assert stepped.needing_attention() == []
    stepped.evaluator.invalidate(["monday"])
    stepped.work()
    assert [run.attention for run in stepped.runs()] == [False, False]


def test_a_redelivered_event_counts_once_and_a_different_one_is_a_conflict(stepped):
    story = Story().start("a").spends(0.5)
    stepped.receive(story.events() + story.events())
    assert (stepped.stats.events, stepped.runs()[0].cost_usd) == (2, 0.5)
    story.rows[-1]["cost_usd"] = 0.7
    stepped.receive(story.events())
    assert (stepped.verdicts(), stepped.runs()[0].cost_usd) == ({"a": "uncertain/conflicting_evidence"}, 0.5)


def test_an_event_that_headway_derives_again_at_another_price_is_no_conflict(stepped):
    story = Story().start("a").spends(0.5)
    stepped.store(story.events(), derived=True)
    stepped.work()
    story.rows[-1]["cost_usd"] = 0.7
    fresh = stepped.store(story.beats().events(), derived=True)
    stepped.work()
    assert [event.kind for event in fresh] == ["heartbeat"]
    assert (stepped.verdicts(), stepped.runs()[0].cost_usd) == ({"a": "working/starting"}, 0.5)


def test_a_failed_write_of_verdicts_loses_none(stepped, monkeypatch):
    stepped.receive(Story().start("a").events())
    stepped.store(Story().start("a").fails().events())

    def full(*_):
        raise StoreUnavailable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(verdicts, "save", full)
        with pytest.raises(StoreUnavailable):
            stepped.work()
    stepped.work()
    assert stepped.verdicts() == {"a": "failed/failed"}


def test_an_operation_that_trips_the_judge_stops_no_other_and_is_tried_again(stepped, monkeypatch):
    advance = Judge.advance

    def tripping(judge, events, now):
        assert all(event.run != "bad" for event in events)
        return advance(judge, events, now)

    with monkeypatch.context() as patch:
        patch.setattr(Judge, "advance", tripping)
        stepped.receive(Story("bad").start("bad").events() + Story("good").start("good").events())
    assert list(stepped.verdicts()) == ["good"]
    assert "'bad' could not be judged" in stepped.problems[0]
    stepped.wait_until("61s")
    assert (sorted(stepped.verdicts()), stepped.problems) == (["bad", "good"], [])


def test_a_judge_that_was_forgotten_for_memory_comes_back_the_same(stepped, monkeypatch):
    story = Story().start("a").repeats(8, every="20s")
    monkeypatch.setattr(judge_cache, "KEPT_IDLE_S", 1)
    stepped.receive(story.events())
    assert stepped.runs() == story.report().runs


def test_a_subscriber_acts_by_adding_evidence(stepped):
    story = Story().start("a", checks=["tests"]).claims_done()
    claimed = story.events()
    check = story.is_checked("tests", depends_on=[story.last_id]).events()[-1]
    stepped.evaluator.subscribers.after_commit["test"] = lambda transitions, now: [
        check for run in transitions.runs if run.verdict.reason == "check_pending"
    ]
    stepped.receive(claimed)
    assert stepped.verdicts() == {"a": "verified/checks_passed"}


@pytest.mark.parametrize("stage", ["before_save", "in_transaction", "after_commit"])
def test_a_subscriber_that_raises_loses_no_verdict_stops_no_other_and_is_called_again(stepped, stage):
    is_broken, heard = True, []

    def subscriber(*arguments):
        groups = arguments[1] if stage == "in_transaction" else arguments[:1]
        names = [run.id for each in groups for run in (each.changed if stage == "before_save" else each.runs)]
        if is_broken and "bad" in names:
            raise KeyError
        heard.extend(names)
        return ()

    subscribers = getattr(stepped.evaluator.subscribers, stage)
    others = dict(subscribers)
    subscribers.clear()
    subscribers.update({"gadgets": subscriber} | others)
    stepped.store(Story("bad").start("bad").fails().events() + Story("good").start("good").fails().events())
    stepped.work()
    assert stepped.verdicts() == {"bad": "failed/failed", "good": "failed/failed"}
    assert (heard, len(stepped.query(find_incidents))) == (["good"], 2)
    assert stepped.problems == ["the gadgets of some runs could not be updated; Headway will retry"]
    is_broken = False
    stepped.wait_until("61s")
    assert (heard, stepped.problems) == (["good", "bad"], [])


def test_what_a_subscriber_wrote_before_it_raised_is_rolled_back(stepped):
    def subscriber(connection, *_):
        key_value.write(connection, "half done", True)
        raise KeyError

    stepped.evaluator.subscribers.in_transaction["gadgets"] = subscriber
    stepped.receive(Story().start("a").fails().events())
    assert (stepped.verdicts(), stepped.query(key_value.read, "half done", bool)) == ({"a": "failed/failed"}, None)


def test_reading_a_run_writes_nothing_and_hides_nothing_from_the_next_evaluation(stepped):
    story, statements = Story().start("a"), []
    stepped.receive(story.events())
    stepped.store(story.fails().events())
    sa.event.listen(stepped.database.engine, "before_cursor_execute", lambda *each: statements.append(each[2]))
    assert stepped.evaluator.read_run(("op", "a"), stepped.now).verdict.state == "failed"
    assert {statement.split()[0].lower() for statement in statements} <= {"begin", "select"}
    assert (stepped.verdicts(), stepped.query(find_incidents)) == ({"a": "working/starting"}, [])
    stepped.work()
    assert (stepped.verdicts(), len(stepped.query(find_incidents))) == ({"a": "failed/failed"}, 1)


def test_retention_keeps_what_is_live_or_needs_attention_and_what_is_judged_with_it(stepped):
    stories = [
        Story("old").start("old").claims_done(),
        Story("parked").start("parked").asks(parked=True),
        Story("helper").start("helper").claims_done(),
        Story("asker").start("asker").asks(parked=True).waits_on("helper", blocker_operation="helper"),
        Story("slow").start("slow", window_s=1e8),
        Story("recent").at("39d").start("recent").claims_done(),
    ]
    stepped.receive([event for story in stories for event in story.events()])
    stepped.wait_until("40d")
    before = stepped.stats.events
    assert stepped.features.drop_expired(stepped.now - 30 * 86400) == 1
    assert sorted(stepped.verdicts()) == ["asker", "helper", "parked", "recent", "slow"]
    assert stepped.stats.events == before - 2


def test_names_are_kept_exactly(stepped):
    name = "ñ/'; drop table runs; --\0%"
    stepped.receive(Story(name).start(name, agent=name, job=name).fails().events())
    assert [(run.operation, run.run) for run in stepped.runs(name=name[:-1], job=name)] == [(name, name)]
    assert stepped.runs(name="%") == []
