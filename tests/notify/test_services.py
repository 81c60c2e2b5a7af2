"""What services receive. Each one's address is replaced with that of a receiver on loopback."""

import json
from urllib.parse import urlsplit

import pytest
import requests

from headway.config import Config
from headway.config.schedule import Schedule
from headway.config.schema import Alerts, Channel
from headway.notify.channels import SHORTENED_AFTER_ATTEMPTS, Undelivered, send, send_or_shorten
from headway.notify.digests import enqueue_digest
from headway.notify.messages import Message
from tests.notify.receivers import Webhook
from tests.story import Story

KEY = "a1b2c3d4" * 4
PAGERDUTY, OPSGENIE = f"pagerduty://{KEY}@{KEY}", f"opsgenie://{KEY}"


@pytest.fixture
def service(monkeypatch):
    original = requests.Session.request

    def to_loopback(session, method, url, **options):
        return original(session, method, receiver.url + urlsplit(url).path, **options)

    with Webhook() as receiver:
        receiver.reply = b'{"requestId": "r1"}'
        monkeypatch.setattr(requests.Session, "request", to_loopback)
        yield receiver


def ask_and_answer(alerting, url, names="a"):
    """Return the channel, and its messages about questions that are asked and later answered."""
    alerting.config = Config(channels=(channel := Channel(url=url),))
    stories = [Story(name).start(name).asks() for name in names]
    for story in stories:
        alerting.follow(story)
    messages = alerting.told()
    for story in stories:
        alerting.follow(story.at("1m").stops_waiting("you"))
    return channel, messages + alerting.told()


@pytest.mark.parametrize(
    ("url", "key", "action", "closes"),
    [
        (PAGERDUTY, "dedup_key", "event_action", "resolve"),
        (f"{PAGERDUTY}?action=trigger&dedup=fixed", "dedup_key", "event_action", "resolve"),
        (f"victorops://team@{KEY}", "entity_id", "message_type", "RECOVERY"),
        ("pagertree://int_a1b2c3d4e5", "id", "event_type", "resolve"),
        (f"signl4://{KEY}", "X-S4-ExternalID", "X-S4-Status", "resolved"),
        (f"ilert://{KEY}", "alertKey", "eventType", "RESOLVE"),
    ],
)
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_resolved_closes_its_own_page(alerting, service, url, key, action, closes):
    channel, messages = ask_and_answer(alerting, url, "ab")
    for message in messages:
        send(channel, message)
    first, second = (body[key] for body in service.messages[:2])
    assert first != second
    assert [(body[key], body.get(action) == closes) for body in service.messages] == [
        (first, False),
        (second, False),
        (first, True),
        (second, True),
    ]


@pytest.mark.parametrize("url", [OPSGENIE, f"jira://{KEY}"])
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_an_alert_is_closed_by_its_alias_and_a_failure_to_close_it_is_no_delivery(alerting, service, url):
    channel, (opened, resolved) = ask_and_answer(alerting, url)
    send(channel, opened)
    send(channel, resolved)
    assert service.paths[1].endswith(f"/alerts/{service.messages[0]['alias']}/close?identifierType=alias")
    service.status = 500
    with pytest.raises(Undelivered):
        send(channel, resolved)


def test_a_test_message_reaches_opsgenie(service):
    send(Channel(url=OPSGENIE), Message("1", "test", "A test from Headway", "Its alerts will arrive here."))
    assert [body["message"] for body in service.messages] == ["A test from Headway"]


def test_a_pager_gets_no_digest_and_no_summary_of_what_is_resolved(alerting):
    channel, messages = ask_and_answer(alerting, PAGERDUTY, "abcdefgh")
    assert [message.kind for message in messages] == ["summary"] + ["resolved"] * 8
    config = Config(channels=(channel,), alerts=Alerts(digest=Schedule(cron="@hourly", timezone="UTC")))
    for at in ("2m", "2h"):
        alerting.wait_until(at)
        alerting.query(enqueue_digest, config, alerting.now)
    assert alerting.told() == []


@pytest.mark.parametrize(("status", "attempts"), [(413, 0), (500, SHORTENED_AFTER_ATTEMPTS)])
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_receiver_that_does_not_take_a_message_gets_a_brief_one(alerting, service, status, attempts):
    channel = Channel(webhook=service.url)
    alerting.follow(Story().start("a").fails())
    (message,) = alerting.told()
    service.status_for = lambda body: status if len(body) > 500 else 200
    if attempts:
        with pytest.raises(Undelivered):
            send_or_shorten(channel, message, "http://headway", attempts - 1)
    send_or_shorten(channel, message, "http://headway", attempts)
    brief = json.loads(service.requests[-1][1])
    assert (brief["id"], brief["title"], brief["incidents"]) == (message.id, "Incident 1 needs you", [1])
    assert brief["text"].endswith("http://headway/incidents/1")
