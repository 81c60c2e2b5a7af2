"""Tokens from end to end: the commands, a real server, and its clients."""

import json
import shutil
import subprocess

import httpx
import pytest

from headway.client import spool
from headway.client.delivery import deliver
from tests import live
from tests.cli.command import headway
from tests.conftest import needs
from tests.live import bearer, make_token, until
from tests.otlp import telemetry

WRITES_ITS_ENVIRONMENT = ("--expect-file", "out", "--expect-command", "env >> out", "sh", "-c", "env > out")


def row(run, kind="started", **fields):
    return {"id": f"{run}:{kind}", "run": run, "kind": kind, "source": "sdk", **fields}


def check(run):
    return row(run, "outcome_checked", source="ci", check="tests", result="passed")


def access_findings():
    findings = json.loads(headway("doctor", "--json").stdout)["findings"]
    return [each["detail"] for each in findings if (each["subject"], each["status"]) == ("access", "broken")]


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    data = tmp_path_factory.mktemp("team") / "data"
    rights = {"ann": ["writer"], "bob": ["writer"], "ci": ["verifier"]}
    secrets = {name: make_token(data, name, *roles) for name, roles in rights.items()}
    secrets["bound"] = make_token(data, "bound", "writer", sources=["cron"])
    with live.Server(data, "--require-token", env={"HOME": str(data.parent)}) as server:
        server.secrets = secrets
        yield server


@pytest.fixture
def elsewhere(team, tmp_path, monkeypatch):
    """The data folder of another host, which sends to the team's server."""
    monkeypatch.setenv("HEADWAY_URL", team.url)
    monkeypatch.setenv("HEADWAY_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return str(tmp_path)


def test_a_token_works_at_once_is_stored_hashed_and_ends_when_revoked(team):
    data = ("--data", team.data)
    made = headway("token", "create", " José ", "--role", "Viewer, writer", "--source", "a/*", *data)
    secret = made.stdout.strip()
    session = httpx.post(f"{team.url}/login", content=secret, trust_env=False).cookies
    assert not any(secret[12:].encode() in path.read_bytes() for path in team.data.glob("headway.db*"))
    assert "José   viewer and writer, as a/*; created" in headway("token", "list", *data).stdout
    with team.http.stream("GET", "/api/v1/changes", headers=bearer(secret)) as changes:
        assert headway("token", "revoke", "José", *data).exit_code == 0
        assert b"event: ready" in changes.read()
    assert team.send([row("revoked")], bearer(secret)).status_code == 401
    assert httpx.get(f"{team.url}/pulse", cookies=session, trust_env=False).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["create", "x", "--role", "writter"], "did you mean 'writer'"),
        (["create", "local", "--role", "writer"], "another name"),
        (["create", "x", "--role", "viewer", "--source", "a"], "applies only to a writer"),
        (["create", "x", "--role", "writer", "--source", ""], "is empty"),
        (["revoke", "nobody"], "no token has"),
    ],
)
def test_a_slip_in_a_command_is_named(team, arguments, cause):
    ended = headway("token", *arguments, "--data", team.data)
    assert (ended.exit_code, cause in ended.stderr) == (2, True)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_tokens_and_sessions_hold_on_every_replica(postgres_url, database, tmp_path):
    secret = headway("token", "create", "ops", "--role", "operator", "--database", postgres_url).stdout.strip()
    options = ("--require-token", "--database", postgres_url)
    with live.Server(tmp_path / "one", *options) as one, live.Server(tmp_path / "two", *options) as two:
        code = one.http.post("/api/v1/logins", headers=bearer(secret)).json()["path"].partition("#")[2]
        proxied = {"Host": "headway.example", "Origin": "https://headway.example", "Authorization": ""}
        cookie, _, attributes = (
            two.http.post("/login", content=code, headers=proxied).headers["set-cookie"].partition(";")
        )
        assert {"Secure", "HttpOnly", "SameSite=lax"} <= set(attributes.replace(";", "").split())

        def statuses():
            return {each.http.get("/pulse", headers=proxied | {"Cookie": cookie}).status_code for each in (one, two)}

        assert statuses() == {200}
        headway("token", "revoke", secret, "--database", postgres_url)
        until(lambda: statuses() == {401})


def test_the_server_refuses_to_start_without_a_token(tmp_path):
    ended = headway("serve", "--require-token", "--port", "0", "--data", tmp_path)
    assert (ended.exit_code, "headway token create" in ended.stderr) == (2, True)


def test_a_sender_is_told_that_its_check_does_not_count(team):
    reply = team.send(
        [row("told"), row("told", "claimed_done"), check("told") | {"operation": "told"}], bearer(team.secrets["ann"])
    )
    assert (reply.status_code, [each["item"] for each in reply.json()["not_counted"]]) == (200, [3])
    assert team.verdicts(operation="told") == {"told": "unverified/no_check_declared"}
    assert any("'ann' was not counted" in problem for problem in team.get("sources")["problems"])


def test_telemetry_cannot_speak_for_anothers_run(team):
    def export(who, *spans):
        return team.http.post("/v1/traces", json=telemetry.export(*spans), headers=bearer(team.secrets[who]))

    talk = {"gen_ai.conversation.id": "talk"}
    assert export("ann", telemetry.agent(1, None, 2, "first", talk)).status_code == 200
    assert export(
        "bob", telemetry.tool(3, 2, 1, trace=2), telemetry.agent(2, None, 2, "second", talk, trace=2)
    ).is_success
    refused = export("bob", telemetry.agent(1, None, 2, "first", talk, error=True), telemetry.tool(4, 1, 1))
    assert (refused.status_code, "another writer's" in refused.json()["message"]) == (403, True)
    assert export("bound", telemetry.agent(5, None, 2, trace=3)).status_code == 403
    runs = {run["agent"]: (run["state"], run["steps"]) for run in team.runs(operation="talk")}
    assert runs == {"first": ("unverified", 0), "second": ("unverified", 1)}


@pytest.mark.parametrize(("first", "fate"), [("hw_00000000_wrong", "spooled"), ("bound", "refused")])
def test_what_a_token_cannot_send_is_kept_and_noticed_until_another_can(team, elsewhere, monkeypatch, first, fate):
    monkeypatch.setenv("HEADWAY_TOKEN", team.secrets.get(first, first))
    assert deliver([row(fate)], timeout_s=30) == fate
    monkeypatch.setenv("HEADWAY_TOKEN", f" {team.secrets['ann']}\r\n")
    assert len(access_findings()) == 1
    assert deliver([row(fate, "failed")], timeout_s=30) == "sent"
    assert (access_findings(), team.get(f"operations/{fate}/timeline")["summary"]["events"]) == ([], 2)


def test_a_run_stays_its_writers_through_the_spool(team, monkeypatch):
    monkeypatch.setenv("HEADWAY_TOKEN", team.secrets["ann"])
    deliver([row("late")], folder=str(team.data), timeout_s=0)
    until(lambda: team.verdicts(operation="late"))
    assert [team.send([row("late", "failed")], bearer(team.secrets[who])).status_code for who in ("bob", "ann")] == [
        403,
        200,
    ]


def test_a_wrapper_on_another_host_verifies_with_a_token_that_its_command_never_sees(team, elsewhere, monkeypatch):
    monkeypatch.setenv("HEADWAY_TOKEN", team.secrets["ann"])
    assert "does not count these checks" in headway("run", "--agent", "alone", *WRITES_ITS_ENVIRONMENT).stderr
    monkeypatch.setenv("HEADWAY_VERIFIER_TOKEN", team.secrets["ci"])
    headway("run", "--agent", "checked", *WRITES_ITS_ENVIRONMENT)
    assert [team.runs(agent=agent)[0]["state"] for agent in ("alone", "checked")] == ["uncertain", "verified"]
    with open("out") as seen:
        assert team.secrets["ci"] not in seen.read()


def test_on_a_laptop_the_wrappers_checks_count_through_the_spool_and_an_agents_do_not(tmp_path, monkeypatch):
    data = tmp_path / "data"
    monkeypatch.setenv("HEADWAY_DATA", str(data))
    monkeypatch.chdir(tmp_path)
    headway("run", "--agent", "spooled", *WRITES_ITS_ENVIRONMENT)
    deliver([row("forger"), row("forger", "claimed_done"), check("forger")])
    with live.Server(data) as server:
        until(lambda: not spool.files(str(data)) + spool.files(str(data / "private")))
        headway("run", "--agent", "live", *WRITES_ITS_ENVIRONMENT)
        expected = {"spooled": "verified", "live": "verified", "forger": "unverified"}
        until(lambda: {run["agent"]: run["state"] for run in server.runs()} == expected)
        assert "hw_" not in (tmp_path / "out").read_text()
        assert [path.name for path in data.rglob("*") if path.stat().st_mode & 0o077] == []


def test_the_local_credential_goes_only_to_this_folders_server(team, tmp_path):
    assert headway("login", "--data", team.data).stdout.startswith(f"{team.url}/login#")
    shutil.copytree(team.data / "private", tmp_path / "private")
    (tmp_path / "url").write_text("http://127.0.0.1:1")
    assert "needs a token" in headway("login", "--data", tmp_path, "--server", team.url).stderr


def test_tls(tmp_path, monkeypatch):
    needs(shutil.which("openssl"), "openssl")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    assert "must be a certificate" in headway("serve", "--port", "0", "--tls-cert", key).stderr
    with live.Server(tmp_path / "data", "--tls-cert", certificate, "--tls-key", key) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in headway("login", "--data", server.data).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert deliver([row("a")], folder=str(server.data), timeout_s=30) == "sent"
        assert headway("login", "--data", server.data).stdout.startswith("https://")
