"""What each channel is sent through outages, edits, backlogs and a person's actions."""

from datetime import datetime

import msgspec
import pytest

from headway.config import Config
from headway.config.schedule import Schedule
from headway.config.schema import Alerts, Channel
from headway.notify.channels import Unanswered
from headway.notify.digests import enqueue_digest
from tests.story import EPOCH, Story


def use(alerting, *channels, **alerts):
    alerting.config = Config(channels=channels, alerts=Alerts(**alerts))


def hook(path, **settings):
    return Channel(webhook=f"http://127.0.0.1:9/{path}", **settings)


def failure(name, at=0, **labels):
    return Story(name).at(at).start(name, **labels).fails()


def size(text):
    return len(text.encode())


def test_hundreds_of_stuck_runs_are_one_summary_that_fits_each_channel(alerting):
    sms = Channel(name="sms", url=f"twilio://AC{'a' * 32}:{'b' * 32}@15551230000/15551230001")
    use(alerting, hook("team"), sms, Channel(name="chat", url=f"discord://{'1' * 24}/{'t' * 64}"))
    stories = [Story(f"op{n}").start(f"{'ñ' * 90}-{n}", metrics=["m"]).at("5m").beats() for n in range(500)]
    alerting.wait_until("5m")
    alerting.store([event for story in stories for event in story.events()])
    alerting.work()
    webhook, text, chat = alerting.told("5m 1s")
    assert {message.title for message in (webhook, text, chat)} == {"500 incidents: 500 open"}
    assert (len(msgspec.json.encode(webhook)) < 64_000, len(webhook.incidents)) == (True, 500)
    assert webhook.alerts[0].recovery.action == "nudge"
    assert webhook.text.endswith("\nand 485 more\nhttp://headway/incidents")
    assert (size(text.title + text.text) <= 160, size(chat.title + chat.text) <= 2000) == (True, True)
    assert chat.text.splitlines()[-2] == f"and {500 - chat.text.count(' is stuck')} more"


def test_one_huge_incident_fits_too_and_still_says_what_is_wrong(alerting):
    use(alerting, hook("team"), Channel(url=f"twilio://AC{'a' * 32}:{'b' * 32}@15551230000/15551230001"))
    story, names = Story(), [f"{number:03}{'界' * 500}" for number in range(60)]
    for name, following in zip(names, names[1:] + names[:1], strict=True):
        story.start(name, checks=["t"]).waits_on(following)
    alerting.store(story.events())
    webhook, text = alerting.told("5m 1s")
    assert (len(msgspec.json.encode(webhook)) < 64_000, webhook.alerts[0].incident.occurrences) == (True, 60)
    assert (size(text.title + text.text) <= 160, text.title.endswith("is in a deadlock of 60 agents")) == (True, True)


def test_a_message_that_is_refused_blocks_no_other(alerting):
    alerting.refuses = lambda _, message: "poison" in message.text + message.title
    assert alerting.hear(failure("poison")) == []
    for minute in range(1, 30):
        assert alerting.titles(minute * 60) == []
    assert [alerting.hear(failure(name, "30m")) for name in "abcde"] == [[f"{name} failed"] for name in "abcde"]
    alerting.refuses = lambda *_: False
    assert alerting.titles("31m 1s") == ["poison failed"]


def test_correcting_an_address_sends_what_was_owed_and_repeats_nothing(alerting):
    use(alerting, hook("old"), hook("other"))
    asking = Story().start("asker").asks()
    alerting.hear(asking)
    use(alerting, hook("typo"), hook("other"))
    alerting.refuses = lambda channel, _: "typo" in channel.webhook
    alerting.hear(failure("a", "1m"), asking.at("2m").stops_waiting("you"))
    use(alerting, hook("other"))
    alerting.told("3m")
    use(alerting, hook("right"), hook("other"))
    alerting.told()
    inboxes = {address.rpartition("/")[2]: titles for address, titles in alerting.inboxes.items()}
    owed = ["a failed", "Resolved: asker needs you"]
    assert inboxes == {"old": ["asker needs you"], "right": owed, "other": ["asker needs you", *owed]}


def test_two_addresses_that_change_together_each_keep_their_own_history(alerting):
    use(alerting, hook("web", owners=("web",)), hook("typo", owners=("data",)))
    alerting.refuses = lambda channel, _: "typo" in channel.webhook
    alerting.hear(failure("a"))
    use(alerting, hook("rotated", owners=("web",)), hook("data", owners=("data",)))
    alerting.told()
    assert [address.rpartition("/")[2] for address in alerting.inboxes] == ["web", "data"]


def test_correcting_a_named_channel_ends_its_backoff(alerting):
    use(alerting, hook("typo", name="team"))
    alerting.refuses = lambda channel, _: "typo" in channel.webhook
    alerting.hear(failure("a"))
    use(alerting, hook("right", name="team"))
    assert alerting.titles() == ["a failed"]


def test_the_first_channel_is_told_what_is_open_and_recent(alerting):
    use(alerting)
    alerting.hear(Story().start("ancient").asks(parked=True), failure("recent", "2d"))
    use(alerting, hook("team"))
    assert alerting.titles("2d 1h") == ["recent failed"]


@pytest.mark.parametrize("owner", ["ops", None])
def test_an_incident_whose_owner_no_channel_lists_goes_to_all(alerting, owner):
    owned = [hook(name, name=name, owners=(name,)) for name in ("data", "web")]
    use(alerting, *owned, hook("boss", name="boss", escalations_only=True))
    alerting.hear(failure("a", owner=owner), failure("b", owner="web"))
    assert alerting.inboxes == {"data": ["a failed"], "web": ["a failed", "b failed"]}


@pytest.mark.parametrize("was_tried", [True, False])
def test_a_job_that_failed_and_recovered_during_an_outage_is_told_in_one_message(alerting, was_tried):
    alerting.is_down, asking = True, Story().start("asker").asks()
    (alerting.hear if was_tried else alerting.follow)(failure("monday", job="report"))
    alerting.follow(asking)
    alerting.follow(Story("tuesday").at("1h").start("tuesday", job="report").claims_done())
    alerting.follow(asking.at("1h").stops_waiting("you"))
    alerting.is_down = False
    (message,) = alerting.told("2h")
    assert (message.title, [each.kind for each in message.alerts]) == (
        "report failed, and has since recovered",
        ["opened", "resolved"],
    )
    assert message.text.startswith("It failed.\nIt lasted 1h.")


def test_a_failure_is_still_told_after_an_outage_of_days(alerting):
    alerting.is_down = True
    alerting.hear(failure("friday"))
    alerting.is_down = False
    assert alerting.titles("3d") == ["friday failed"]


def test_resolved_does_not_follow_the_alert_that_a_trouble_is_back(alerting):
    story = Story().start("a").asks()
    alerting.hear(story)
    alerting.is_down = True
    alerting.hear(story.at("1m").stops_waiting("you"))
    alerting.is_down = False
    assert (alerting.hear(story.after("1s").asks()), alerting.titles("1h")) == (["a needs you"], [])


def test_resolved_is_still_sent_if_the_trouble_came_back_and_went_again_untold(alerting):
    story = Story().start("a").asks()
    alerting.hear(story)
    alerting.is_down = True
    alerting.hear(story.at("1m").stops_waiting("you").after("1s").asks())
    alerting.hear(story.at("2m").stops_waiting("you"))
    alerting.is_down = False
    assert alerting.titles("1h") == ["Resolved: a needs you"]


@pytest.mark.parametrize(("action", "later"), [("acknowledge", []), ("dismiss", []), ("snooze", ["a failed"])])
def test_a_person_s_action_stops_a_message_that_is_being_retried(alerting, action, later):
    alerting.is_down = True
    alerting.hear(failure("a"))
    alerting.snooze("1h") if action == "snooze" else getattr(alerting, action)()
    alerting.is_down = False
    assert (alerting.titles("59m"), alerting.titles("61m")) == ([], later)


def test_an_alert_that_may_have_arrived_is_followed_by_resolved(alerting):
    story, (channel,) = Story().start("a").asks(), alerting.config.channels
    alerting.follow(story)
    alerting.queue.finish(channel, alerting.queue.take(channel, None, alerting.now), Unanswered(), alerting.now)
    assert alerting.hear(story.at("1m").stops_waiting("you")) == ["Resolved: a needs you"]


def test_acknowledging_before_the_alert_still_brings_resolved(alerting):
    story = Story().start("a", runtime="claude-code").asks()
    alerting.hear(story)
    alerting.acknowledge()
    assert alerting.hear(story.at("30s").stops_waiting("you")) == ["Resolved: a needs you"]


def test_a_summary_counts_incidents(alerting):
    use(alerting, hook("team"), escalate_after=60)
    alerting.is_down = True
    alerting.hear(*map(failure, "abcd"))
    alerting.is_down = False
    (message,) = alerting.told("2m")
    assert (message.title, message.text.count("Overdue"), len(message.alerts)) == ("4 incidents: 4 open", 4, 8)


def test_catching_up_pages_only_for_what_is_still_open_and_holds_up_nothing_live(alerting):
    answered, waiting = Story("answered").at("1m").start("answered").asks(), Story().at("2m").start("waiting").asks()
    live = Story("live").at("2h 5s").start("live").asks()
    alerting.restart("2h")
    chunks = [answered, waiting, *(Story(f"x{n}").at("3m").start("x").claims_done() for n in range(8))]
    sent = []
    for second, story in enumerate(chunks):
        alerting.store(alerting.unheard(story) + (alerting.unheard(live) if second == 5 else []))
        sent += alerting.titles(7200 + second)
    alerting.store(alerting.unheard(answered.at("4m").stops_waiting("you").claims_done()))
    assert (sent, alerting.titles("2h 10s"), alerting.titles("2h 14s")) == (
        ["live needs you"],
        [],
        ["waiting needs you"],
    )


def test_the_backlog_of_a_short_downtime_is_waited_for_too(alerting):
    story = Story().at("5s").start("a").asks()
    alerting.restart("20s")
    alerting.store(alerting.unheard(story))
    assert alerting.titles("21s") == []
    alerting.store(alerting.unheard(story.at("15s").stops_waiting("you")))
    assert alerting.titles("30s") == []


def test_a_source_that_is_always_late_delays_an_alert_by_five_minutes_at_most(alerting):
    late, sent = Story("late").start("late", window_s=3600), {}
    alerting.wait_until("10m")
    alerting.store(failure("a").events())
    for second in range(600, 910, 2):
        alerting.store(alerting.unheard(late.at(second - 60).beats()))
        alerting.wake_at(second)
        sent |= dict.fromkeys(alerting.titles(), second)
    assert sent == {"a failed": 900}


def test_an_alert_is_checked_against_evidence_that_is_stored_but_not_yet_judged(alerting):
    story = Story().start("a").asks()
    alerting.follow(story)
    alerting.store(alerting.unheard(story.stops_waiting("you")))
    assert alerting.titles() == []


def test_a_hang_s_alert_gives_the_run_a_minute_to_wake_with_its_host(alerting):
    slept, hung = (Story(name).start(name, unattended=True).opens_call() for name in ("slept", "hung"))
    alerting.hear(slept, hung)
    alerting.wait_until("6m")
    alerting.wake_at("8h")
    assert alerting.titles("8h 20s") + alerting.hear(slept.at("8h 30s").calls("build", "ok", call="call")) == []
    assert alerting.titles("8h 1m") == ["hung is uncertain, and may be hung"]


def test_the_rate_limit_outlives_a_restart(alerting):
    assert sum(len(alerting.hear(failure(name))) for name in "abcdefg") == 6
    alerting.restart("10s")
    assert (alerting.titles("59s"), alerting.titles("61s")) == ([], ["g failed"])


@pytest.mark.parametrize("night", ["2026-10-25T00:00Z", "2027-03-28T00:00Z"])
@pytest.mark.parametrize("back_at", [3, 70])
def test_a_digest_is_sent_once_in_a_night_when_the_clocks_change(alerting, night, back_at):
    use(alerting, hook("team"), digest=Schedule(cron="30 2 * * *", timezone="Europe/Madrid"))
    start, sent = datetime.fromisoformat(night).timestamp() - EPOCH, []
    for minute in (0, *range(back_at, 150, 5)):
        alerting.wait_until(start + minute * 60)
        alerting.query(enqueue_digest, alerting.config, alerting.now)
        sent += alerting.titles()
    assert sent == ["Daily digest: no open incident"]


def test_a_digest_that_fell_due_during_a_sleep_waits_for_the_backlog(alerting):
    use(alerting, hook("team"), digest=Schedule(cron="@hourly", timezone="UTC"))
    alerting.query(enqueue_digest, alerting.config, alerting.now)
    alerting.wake_at("90m")
    alerting.query(enqueue_digest, alerting.config, alerting.now)
    assert alerting.told() == []
    alerting.store(Story().at("30m").start("night").claims_done().events())
    assert alerting.told("90m 1s") == []
    (digest,) = alerting.told("90m 10s")
    assert "1 run in the last day" in digest.text
