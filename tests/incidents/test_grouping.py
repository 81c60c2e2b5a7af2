import pytest

from headway.config import Config
from headway.config.schedule import Schedule
from headway.config.schema import Alerts, Channel
from headway.incidents import repository
from headway.model.time import as_datetime
from headway.notify import outbox
from headway.notify.digests import enqueue_digest
from headway.notify.queue import RateLimiter, next_message
from tests.story import EPOCH, Story, seconds

EVERYONE = Channel(name="everyone", url="json://localhost")


@pytest.fixture(autouse=True)
def one_channel(stepped):
    stepped.config = Config(channels=(EVERYONE,))


def told(stepped, at=None, channel=EVERYONE):
    """The messages that the channel is sent, from now until then."""
    if at:
        stepped.wait_until(at)
    sent = []
    while taken := stepped.query(next_message, channel, "http://headway", stepped.now):
        stepped.query(outbox.mark_sent, taken[1], stepped.now)
        sent.append(taken[0])
    return sent


def titles(stepped, at=None, channel=EVERYONE):
    return [message.title for message in told(stepped, at, channel)]


def listed(stepped):
    return stepped.query(repository.find_incidents)


def amend(stepped, **changes):
    with stepped.database.transaction() as connection:
        times = {name: as_datetime(EPOCH + seconds(at)) for name, at in changes.items()}
        stepped.features.incidents.amend(connection, listed(stepped)[0].id, **times)


def deadlock(members=5, queued=10):
    story = Story()
    for number in range(members):
        story.start(f"agent-{number}").waits_on(f"agent-{(number + 1) % members}")
    for number in range(queued):
        story.start(f"queued-{number}").waits_on(f"queued-{number - 1}" if number % 2 else f"agent-{number % members}")
    return story


def test_a_deadlock_of_five_with_ten_behind_it_is_one_message_and_one_more_when_it_clears(stepped):
    story = deadlock()
    stepped.receive(story.events())
    assert (titles(stepped, "4m 59s"), listed(stepped)) == ([], [])
    (message,) = told(stepped, "5m 1s")
    assert message.title == "agent-0 is in a deadlock of 5 agents"
    assert "It holds up 10 other runs.\nNext: Break one edge" in message.text
    assert message.text.endswith(f"http://headway/incidents/{listed(stepped)[0].id}")
    assert titles(stepped, "20m") == []
    stepped.receive(story.at("21m").run("agent-2").stops_waiting("agent-3").events())
    assert titles(stepped) == ["Resolved: agent-0 is in a deadlock of 5 agents"]


def test_a_prompt_in_a_conversation_pages_only_after_a_minute(stepped):
    story = Story().start("a", runtime="claude-code").asks().at("59s").stops_waiting("you")
    stepped.receive(story.events())
    assert (titles(stepped, "2m"), listed(stepped)) == ([], [])
    stepped.receive(story.at("3m").asks(wait="again").events())
    assert (titles(stepped, "3m 59s"), [each.status for each in listed(stepped)]) == ([], ["open"])
    assert titles(stepped, "4m 1s") == ["a needs you"]


@pytest.mark.parametrize("labels", [{"runtime": "claude-code", "unattended": True}, {}])
def test_any_other_wait_on_a_person_pages_at_once_and_once_more_when_overdue(stepped, labels):
    stepped.receive(Story().start("a", **labels).asks(due_in_s=600).events())
    assert titles(stepped) == ["a needs you"]
    assert titles(stepped, "9m 59s") == []
    assert titles(stepped, "10m 1s") == ["Overdue: a needs you"]
    assert titles(stepped, "5h") == []


def test_a_loop_that_rests_on_inference_has_a_window_to_clear_itself(stepped):
    clears = Story("clears").start("clears").repeats(6).at("4m").claims_done()
    stays = Story("stays").start("stays").repeats(20, every="20s")
    stepped.receive([event for event in clears.events() + stays.events() if event.observed_at < EPOCH + 300])
    assert titles(stepped) == []
    stepped.receive(stays.events())
    assert titles(stepped) == ["stays is stuck"]


def test_a_stall_of_declared_progress_and_spend_without_progress_page_at_once(stepped):
    stepped.receive(Story("spender").start("spender", spend_without_progress_usd=1).spends(2).claims_done().events())
    assert titles(stepped) == ["spender is spending without progress"]
    stepped.receive(Story().start("queue", metrics=["done"]).beats(until="5m 1s").events())
    assert titles(stepped) == ["queue is stuck"]


def test_uncertain_pages_only_for_a_run_with_a_contract(stepped):
    stepped.receive(
        Story("plain").start("plain").events() + Story().start("promised", checks=["t"]).claims_done().events()
    )
    assert titles(stepped, "4m 59s") == []
    assert titles(stepped, "1h") == ["promised is uncertain"]


def test_repeated_failures_of_a_job_are_one_incident_until_it_succeeds(stepped):
    for hour in range(3):
        stepped.receive(Story(f"op-{hour}").at(hour * 3600).start(f"run-{hour}", job="report").fails().events())
        assert titles(stepped) == (["report failed"] if hour == 0 else [])
    assert [(each.run, each.occurrences) for each in listed(stepped)] == [("run-2", 3)]
    stepped.receive(Story("good").at("4h").start("good", job="report").claims_done().events())
    assert titles(stepped) == ["Resolved: report failed (3 runs)"]


def test_a_failed_child_and_the_parent_that_it_strands_are_one_incident(stepped):
    stepped.receive(Story().start("parent").waits_on("child").start("child").fails().events())
    assert (titles(stepped, "1h"), len(listed(stepped))) == (["child failed (2 runs)"], 1)


def test_an_incident_of_a_run_that_promised_an_outcome_closes_only_on_that(stepped):
    story = Story().start("a", checks=["t"]).claims_done().at("1s").is_checked("t", "failed")
    stepped.receive(story.events())
    assert titles(stepped) == ["a claimed a success that its checks deny"]
    stepped.receive(story.at("1m").calls("write", "written").events())
    assert (titles(stepped), listed(stepped)[0].status) == ([], "recovering")
    stepped.receive(story.at("2m").claims_done().at("2m 1s").is_checked("t").events())
    assert ([message.kind for message in told(stepped)], len(listed(stepped))) == (["resolved"], 1)


@pytest.mark.parametrize("how", ["dismissed", "forgotten", "worse"])
def test_nothing_is_called_resolved_that_did_not_get_well(stepped, how):
    story = Story().start("a", metrics=["m"]).beats(until="5m 1s")
    stepped.receive(story.events())
    assert titles(stepped) == ["a is stuck"]
    if how != "forgotten":
        stepped.receive(story.at("5m 30s").event("dismissed" if how == "dismissed" else "contact_failed").events())
    assert titles(stepped, "2d" if how == "forgotten" else "6m") == (["a is unreachable"] if how == "worse" else [])
    assert listed(stepped)[-1].status == ("superseded" if how == "worse" else "dismissed")


def test_old_history_found_at_the_first_start_pages_nobody(stepped):
    failed = Story("failed").at(-3600).start("failed").fails()
    killed = Story("killed").at(-600).start("killed").at("1s").event("contact_failed")
    stepped.receive(failed.events() + killed.events())
    assert (titles(stepped, "1h"), stepped.needing_attention()) == ([], ["failed", "killed"])


def test_a_night_s_suspend_brings_one_summary_at_most(stepped):
    stories = [Story(f"a{n}").start(f"a{n}", heartbeat_s=30, window_s=300) for n in range(20)]
    stepped.receive([event for story in stories for event in story.events()])
    stepped.wake_at("8h")
    assert titles(stepped, "8h 4m") == []
    stepped.receive([event for story in stories[8:] for event in story.at("8h 4m").beats(until="8h 5m").events()[1:]])
    (message,) = told(stepped, "8h 5m 1s")
    assert message.title == "8 incidents: 8 open"
    assert titles(stepped, "8h 5m 10s") == []


def test_a_message_goes_to_its_owner_and_escalates_unless_acknowledged(stepped):
    data, web = (Channel(name=name, url="json://localhost", owners=(name,)) for name in ("data", "web"))
    boss = Channel(name="boss", url="json://localhost", escalations_only=True)
    stepped.config = Config(channels=(data, web, boss), alerts=Alerts(escalate_after=600))
    stepped.receive(Story("one").start("one", owner="Data").fails().events())
    assert [titles(stepped, channel=each) for each in (data, web, boss)] == [["one failed"], [], []]
    stepped.receive(Story("two").start("two", owner="data").asks(owner="web").events())
    assert titles(stepped, channel=web) == ["two needs you"]
    amend(stepped, acknowledged_at="1m")
    assert [titles(stepped, "11m", each) for each in (data, web, boss)] == [
        ["Overdue: one failed"],
        [],
        ["Overdue: one failed"],
    ]


def test_a_snoozed_incident_is_silent_until_then_and_reminds_once(stepped):
    stepped.receive(Story().start("a").fails().events())
    assert titles(stepped) == ["a failed"]
    amend(stepped, snoozed_until="1h")
    assert titles(stepped, "59m") == []
    assert titles(stepped, "61m") == ["Still open: a failed"]
    assert titles(stepped, "5h") == []


def test_a_message_that_was_not_marked_sent_goes_again_under_the_same_id(stepped):
    stepped.receive(Story().start("a").fails().events())
    lost, _ = stepped.query(next_message, EVERYONE, None, stepped.now)
    stepped.restart("10s")
    assert [message.id for message in told(stepped)] == [lost.id]


def test_one_digest_a_day_also_after_days_away(stepped):
    config = Config(channels=(EVERYONE,), alerts=Alerts(digest=Schedule(cron="0 9 * * *", timezone="Asia/Tokyo")))
    stepped.receive(Story("ok").start("ok").claims_done().events() + Story().start("bad").fails().events())
    told(stepped)

    def digests(at):
        stepped.wait_until(at)
        stepped.query(enqueue_digest, config, stepped.now)
        return told(stepped)

    assert digests("1s") == digests("5h 59m") == []
    (digest,) = digests("6h 1m")
    assert digest.text.startswith(
        "2 runs in the last day: 1 failed, 1 unverified.\n0 incidents closed.\nOpen: bad failed"
    )
    assert (len(digests("7h")), len(digests("5d")), len(digests("5d 1m"))) == (0, 1, 0)


def test_a_failing_channel_backs_off_and_a_busy_one_pauses():
    pace = RateLimiter()
    for now, wait in ((0, 2), (2, 4), (6, 8)):
        pace.failed(now)
        assert (pace.allows(now + wait - 0.1), pace.allows(now + wait)) == (False, True)
    for second in range(100, 106):
        assert pace.allows(second)
        pace.sent(second)
    assert (pace.allows(159), pace.allows(160)) == (False, True)
