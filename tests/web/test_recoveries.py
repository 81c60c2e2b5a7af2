"""Recoveries through a real server: who may approve, and each way of delivery."""

import hmac
import json
import os
import subprocess

import pytest

from headway.config import load
from headway.runtimes.claude_code import install
from tests import live
from tests.cli.command import flowing, headway
from tests.live import bearer, until
from tests.notify.receivers import Webhook
from tests.recovery.harness import HOOK, OneSourceStory

CONFIG = """
[[task]]
name = "idle"
match = {{ agent = "idle" }}
folder = "{folder}"
recovery.command = ["sh", "-c", 'cat >> given.jsonl; echo "$HEADWAY_IDEMPOTENCY_KEY" > key']
recovery.progress_within = "2s"

[[task]]
name = "broken"
match = {{ agent = "broken" }}
recovery.command = ["sh", "-c", "exit 3"]

[[task]]
name = "hooked"
match = {{ agent = "hooked" }}
recovery = {{ webhook = "{webhook}", secret = "hush" }}

[[task]]
name = "claude"
match = {{ runtime = "claude-code" }}
folder = "{folder}"
checks = [{{ name = "report", type = "file", path = "report.md" }}]
unattended = true
hold_stop = true
recovery.approve = ["nudge", "reopen"]

[[notify]]
webhook = "{team}"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("site")
    with Webhook() as webhook, Webhook() as team:
        (config := home / "headway.toml").write_text(CONFIG.format(folder=home, webhook=webhook.url, team=team.url))
        agents, strangers = (live.make_token(home / "data", name, "writer") for name in ("agents", "strangers"))
        with live.Server(home / "data", "--config", config, env={"PATH": os.environ["PATH"], "HOME": home}) as server:
            server.home, server.webhook, server.team = home, webhook, team
            server.agents, server.strangers = bearer(agents), bearer(strangers)
            yield server


def stuck(server, name, *, agent=None, tool="search", headers=None):
    server.send(
        OneSourceStory(name).start(name, agent=agent or name).repeats(8, tool=tool).rows, headers
    ).raise_for_status()
    return until(lambda: server.get("recoveries", operation=name)["recoveries"])[0]


def approve(server, recovery, **request):
    return server.http.post(
        f"/api/v1/recoveries/{recovery['id']}/approve", headers=server.credential("operator"), **request
    )


def reaches(server, recovery, state):
    return until(lambda: (found := server.get(f"recoveries/{recovery['id']}"))["state"] == state and found)


def told(server, recovery):
    alerts = (alert for message in server.team.messages for alert in message["alerts"])
    return [each["setback"] for each in alerts if each["setback"] and each["recovery"]["id"] == recovery["id"]]


def test_only_the_operator_approves_and_only_the_runs_own_writer_fetches(site):
    recovery = stuck(site, "own", headers=site.agents)
    route = f"/api/v1/recoveries/{recovery['id']}/approve"
    assert [site.http.post(route, headers=each).status_code for each in (None, site.agents)] == [401, 403]
    assert approve(site, recovery, json={"message": "Try the archive."}).json()["approved_by"] == "local operator"
    assert (approve(site, recovery).status_code, "approved already" in approve(site, recovery).text) == (409, True)

    def fetch(headers):
        asking = {"via": "inbox", "runs": [["own", "own"]]}
        return site.http.post("/api/v1/inbox", json=asking, headers=headers).json()["letters"]

    assert fetch(site.strangers) == fetch(None) == []
    [letter] = fetch(site.agents)
    assert (letter["message"], fetch(site.agents)) == ("[Headway] Try the archive.", [])
    route, receipt = f"/api/v1/inbox/{letter['id']}/taken", {"idempotency_key": letter["idempotency_key"]}
    callers = (site.strangers, site.agents, site.agents)
    assert [site.http.post(route, json=receipt, headers=each).status_code for each in callers] == [403, 204, 409]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"message": " "}', "empty"),
        ('{"mesage": "x"}', "mesage"),
        ("{", "not valid JSON"),
        ("[", "must be a JSON object"),
        (b'{"message": "\xff"}', "not valid JSON"),
    ],
)
def test_a_bad_approval_changes_nothing(site, body, cause):
    recovery = stuck(site, "bad")
    reply = approve(site, recovery, content=body)
    assert (reply.status_code, cause in reply.text) == (400, True)
    assert site.get(f"recoveries/{recovery['id']}") == recovery


def test_a_command_that_exits_0_and_changes_nothing_leaves_the_incident_open(site):
    recovery = stuck(site, "idle", tool="$(touch owned); `touch owned`")
    approve(site, recovery)
    ended = reaches(site, recovery, "ineffective")
    assert "Delivered: the command exited with 0." in [entry["note"] for entry in ended["log"]]
    assert site.get(f"incidents/{recovery['incident']}")["status"] == "open"
    assert "nothing has changed" in until(lambda: told(site, recovery))[0]
    [given] = map(json.loads, (site.home / "given.jsonl").read_text().splitlines())
    assert (given["message"], given["run"]) == (recovery["message"], "idle")
    assert (site.home / "key").read_text().strip() == recovery["idempotency_key"]
    assert not (site.home / "owned").exists()


def test_a_command_that_fails_is_not_tried_again(site):
    approve(site, recovery := stuck(site, "broken"))
    assert reaches(site, recovery, "ineffective")["log"][-1]["note"].endswith("the command exited with 3.")


def test_a_webhook_is_signed_and_carries_the_key(site):
    approve(site, recovery := stuck(site, "hooked"))
    reaches(site, recovery, "delivered")
    [(headers, body)] = site.webhook.requests
    signed = hmac.digest(b"hush", f"{headers['Headway-Timestamp']}.".encode() + body, "sha256")
    assert (headers["Headway-Signature"], headers["Idempotency-Key"]) == (
        f"sha256={signed.hex()}",
        recovery["idempotency_key"],
    )


def test_the_command_line_shows_the_action_before_it_asks(site):
    id = stuck(site, "typed")["id"]

    def recover(*arguments, input=None):
        result = headway("recover", *arguments, "--data", site.data, input=input)
        return result.exit_code, flowing(result.output)

    assert f"{id} proposed nudge typed:" in recover("list")[1]
    code, said = recover("approve", id, "-m", "Look elsewhere.", input="n\n")
    assert (code, "SDK inbox" in said, "[Headway] Look elsewhere." in said) == (1, True, True)
    assert (recover("approve", id, input="")[0], site.get(f"recoveries/{id}")["state"]) == (2, "proposed")
    assert recover("approve", id, "-m", "Look elsewhere.", input=" Yes\r\n")[0] == 0
    assert recover("reject", id)[0] == 0
    code, said = recover("approve", id, "--yes")
    assert (code, "has ended as rejected" in said) == (2, True)
    assert "with the message edited. (local operator)" in recover("show", id)[1]
    assert recover("show", 999)[0] == 2


class Claude:
    """The installed hooks, fed as Claude Code feeds them."""

    def __init__(self, server, session):
        self.data, self.shared = server.data, {"session_id": session, "prompt_id": f"{session}-prompt"}
        self("UserPromptSubmit", prompt="Write the report.")

    def __call__(self, event, command=install.command, **fields):
        payload = json.dumps(self.shared | {"hook_event_name": event} | fields)
        ended = subprocess.run(command(self.data), shell=True, input=payload, capture_output=True, text=True)
        assert (ended.returncode, ended.stderr) == (0, "")
        return json.loads(ended.stdout or "null")


def test_a_stop_is_refused_once_only(site):
    claude = Claude(site, "stops")
    refusal = claude("Stop")
    assert (refusal["decision"], 'the check of "report" failed' in refusal["reason"]) == ("block", True)
    assert claude("Stop", stop_hook_active=True) is None
    [recovery] = site.get("recoveries", operation="stops")["recoveries"]
    assert recovery["state"] == "ineffective"


def test_a_nudge_follows_a_failing_call_of_its_own_run(site):
    claude, story = Claude(site, "loops"), OneSourceStory("loops", HOOK).run("loops-prompt").repeats(8)
    site.send(story.rows)
    [recovery] = until(lambda: site.get("recoveries", operation="loops")["recoveries"])
    call = {"tool_name": "Bash", "tool_input": {"command": "false"}, "tool_use_id": "call"}
    assert claude("PreToolUse", **call) is None
    assert claude("PostToolUse", install.replying_command, agent_id="helper", **call) is None
    reply = claude("PostToolUseFailure", install.replying_command, **call)["hookSpecificOutput"]
    assert reply == {"hookEventName": "PostToolUseFailure", "additionalContext": recovery["message"]}
    assert site.get(f"recoveries/{recovery['id']}")["state"] == "delivered"
    assert not (site.data / "hook-mail").exists()


def test_a_server_that_is_killed_in_mid_delivery_does_not_send_again(tmp_path):
    with Webhook() as webhook:
        (config := tmp_path / "headway.toml").write_text(
            f'[[task]]\nname = "a"\nmatch = {{ agent = "*" }}\nrecovery.webhook = "{webhook.url}"\n'
        )
        webhook.answering.clear()
        server = live.Server(tmp_path / "data", "--config", config).start()
        try:
            approve(server, first := stuck(server, "first"))
            until(lambda: webhook.requests)
        finally:
            server.stop(kill=True)
        webhook.answering.set()
        with server:
            approve(server, second := stuck(server, "second"))
            reaches(server, second, "delivered")
            assert [message["id"] for message in webhook.messages] == [first["id"], second["id"]]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ('approve = "retry"', "unknown value 'retry'"),
        ('approve = "nudge", command = ["poke"]', "needs a person's approval each time"),
        ('command = "poke it"', "write a list"),
        ('webhook = "example.com"', "must begin with http"),
        ('inputs = { draft = { type = "judgment", rubric = "v1" } }', "cannot be a manual one"),
    ],
)
def test_terms_that_cannot_hold_are_refused(tmp_path, terms, cause):
    (path := tmp_path / "headway.toml").write_text(f'[[task]]\nname = "a"\nrecovery = {{ {terms} }}\n')
    with pytest.raises(ValueError, match=cause):
        load(path)
