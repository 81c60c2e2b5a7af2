import hmac
import os
from collections import Counter

import pytest
from typer.testing import CliRunner

from headway.notify.messages import escaped
from tests.cli.command import app
from tests.incidents.test_grouping import deadlock
from tests.live import Server, until
from tests.notify.receivers import Webhook, mail_server
from tests.story import Story


@pytest.fixture
def webhook():
    with Webhook() as receiver:
        yield receiver


@pytest.fixture
def mailbox():
    with mail_server() as receiver:
        yield receiver


def configured(tmp_path, text):
    (path := tmp_path / "headway.toml").write_text(text)
    return path


def serving(tmp_path, text):
    return Server(tmp_path / "data", "--config", configured(tmp_path, text), env=os.environ | {"SECRET": "s3"})


def test_a_deadlock_is_one_signed_post_and_one_mail_while_another_channel_fails(tmp_path, webhook, mailbox):
    with Webhook() as broken, Webhook() as hanging, Webhook() as watcher:
        broken.status = 500
        hanging.answering.clear()
        channels = [
            f'name = "broken"\nwebhook = "{broken.url}"',
            f'webhook = "{hanging.url}"',
            f'url = "{mailbox.url}"',
        ]
        channels.append(f'webhook = "{webhook.url}"\nsecret = "${{SECRET}}"')
        text = f'[alerts]\nping = "{watcher.url}"\n' + "".join(f"[[notify]]\n{each}\n" for each in channels)
        with serving(tmp_path, text) as server:
            story = deadlock()
            server.send([row | {"held_s": 400} for row in story.rows])
            server.send(story.run("agent-0").beats().rows[-1:])
            until(lambda: webhook.requests and mailbox and watcher.requests and server.get("sources")["problems"])
            assert server.get("sources")["problems"] == ["alerts to broken are failing: it answered with status 500"]
            broken.status = 200
            until(lambda: not server.get("sources")["problems"])
            hanging.answering.set()
    ((headers, body),) = webhook.requests
    signed = hmac.digest(b"s3", f"{headers['Headway-Timestamp']}.".encode() + body, "sha256")
    assert headers["Headway-Signature"] == f"sha256={signed.hex()}"
    assert webhook.messages[0]["alerts"][0]["incident"]["holds_up"] == 10
    assert [mail["Subject"] for mail in mailbox] == ["agent-0 is in a deadlock of 5 agents"]
    assert len({message["id"] for message in broken.messages}) == 1
    assert broken.url not in server.log.read_text()


def test_a_kill_in_the_middle_of_sending_loses_no_alert_and_repeats_one(tmp_path, webhook):
    webhook.answering.clear()
    with serving(tmp_path, f'[[notify]]\nwebhook = "{webhook.url}"') as server:
        server.send([row for name in "abc" for row in Story(name).start(name).fails().rows])
        until(lambda: webhook.requests)
        server.send(Story("late").start("late").rows)
        server.stop(kill=True)
        webhook.answering.set()
        server.start()
        until(lambda: len({message["title"] for message in webhook.messages}) == 3)
    assert sorted(Counter(message["id"] for message in webhook.messages).values()) == [1, 1, 2]


def test_an_incident_is_acknowledged_snoozed_and_dismissed(server):
    server.send(Story().start("a").fails().rows)
    server.runs()
    (incident,) = server.get("incidents", active=True)["incidents"]
    path = f"/api/v1/incidents/{incident['id']}"
    assert server.http.post(f"{path}/acknowledge").json()["acknowledged_at"]
    assert "`for`" in server.http.post(f"{path}/snooze?for=soon").json()["detail"]
    assert server.http.post(f"{path}/snooze?for=2h").json()["snoozed_until"]
    assert server.http.post(f"{path}/dismiss").json()["status"] == "dismissed"
    assert (server.verdicts(attention=True), server.get("incidents", active=True)["incidents"]) == ({}, [])
    assert server.http.post(f"{path}/acknowledge").status_code == 409
    assert server.http.get("/api/v1/incidents/99").status_code == 404


def test_notify_test_tries_every_channel_and_names_each_fault(tmp_path, webhook, mailbox):
    channels = [f'webhook = "{webhook.url}"', f'url = "{mailbox.url}"', 'url = "${UNSET}"', 'url = "nosuch://s3cret"']
    path = configured(tmp_path, "".join(f"[[notify]]\n{each}\n" for each in channels))
    result = CliRunner().invoke(app, ["notify", "test", "--config", str(path)], catch_exceptions=False)
    assert (result.exit_code, [line[:4] for line in result.stdout.splitlines()]) == (
        1,
        ["sent", "sent", "fail", "fail"],
    )
    assert "UNSET is not set" in result.stdout
    assert "s3cret" not in result.stdout
    assert ([message["kind"] for message in webhook.messages], len(mailbox)) == (["test"], 1)


@pytest.mark.parametrize(
    "hostile",
    [
        "@everyone",
        "<!channel>",
        "<b>x</b>",
        "*x*",
        "_x_",
        "`x`",
        "[x](y)",
        "https://x.example",
        "\x1b[2J",
        "a\r\nBcc: b",
        "\u202e",
    ],
)
def test_an_agent_s_words_stay_text(hostile):
    assert not set(escaped(hostile)) & set("@<>*_`[]\x1b\r\n\u202e")
    assert "://" not in escaped(hostile)


def test_ordinary_names_are_left_as_they_are():
    assert escaped("read_file in año-2 (nightly)") == "read_file in año-2 (nightly)"
