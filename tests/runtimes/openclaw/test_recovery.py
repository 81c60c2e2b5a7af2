"""A recovery for OpenClaw, with a script on the PATH that records what the gateway command is given."""

import json
import os
import sys
import time

from tests import live
from tests.live import until
from tests.runtimes.openclaw.gateway import Gateway

RECORDER = (
    f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]), file=open(sys.argv[0] + '.log', 'a'))\n"
)


def test_a_recoverys_message_continues_the_run_however_late(either):
    session = either.session().prompt().reply()
    either.later(3000)
    session.prompt("[Headway] You said that the task is done, but a check failed.").call().result("mended").reply()
    assert [(run.state, run.steps) for run in either.check().runs] == [("unverified", 1)]


def test_a_nudge_goes_to_its_session_by_the_gateway_command_with_no_word_of_the_agents(folder, home, monkeypatch):
    (program := home / "bin" / "openclaw").parent.mkdir()
    program.write_text(RECORDER)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    folder.mkdir()
    with live.Server(home / "data") as server:
        gateway = Gateway(folder, "jsonl", at=time.time()).boot(os.getpid())

        def loops(key):
            gateway.at = max(gateway.at, time.time())
            session = gateway.session(key).prompt()
            for _ in range(6):
                gateway.later(-0.9)
                session.call("--url=http://elsewhere", query="invoices").result("no match")
            return session

        def proposal(session, via):
            found = server.get("recoveries", operation=session.id, live=True)["recoveries"]
            return next((each for each in found if each["way"]["via"] == via), None)

        def approve(recovery):
            route = f"/api/v1/recoveries/{recovery['id']}/approve"
            return server.http.post(route, headers=server.credential("operator"))

        first, reset = loops("agent:main:main"), loops("agent:main:other")
        nudge, stale = (until(lambda each=each: proposal(each, "openclaw")) for each in (first, reset))
        successor = gateway.session("agent:main:other").prompt()
        until(lambda: server.get("runs", operation=successor.id)["runs"])
        assert (approve(stale).status_code, approve(nudge).status_code) == (409, 200)
        until(lambda: server.get(f"recoveries/{nudge['id']}")["state"] == "delivered")
    [argv] = map(json.loads, program.with_suffix(".log").read_text().splitlines())
    assert argv[:4] + argv[5:] == ["gateway", "call", "chat.send", "--params", "--json"]
    assert json.loads(argv[4]) == {
        "sessionKey": "agent:main:main",
        "queueMode": "steer",
        "message": nudge["message"],
        "idempotencyKey": nudge["idempotency_key"],
    }
    assert "elsewhere" not in argv[4]
