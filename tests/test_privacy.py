"""A marker goes in by every way, as content and as the name of a parent folder. It must come out by none.

Another opens each prompt, and is each conversation's title. It comes out only to a reader on the same host.
"""

import json
import os
import subprocess
import sys
import time
from urllib.parse import quote

from headway.runtimes.claude_code import install
from tests import live
from tests.cluster.test_hosts import Collector
from tests.notify.receivers import Webhook
from tests.otlp import telemetry
from tests.runtimes.claude_code.transcript import Transcript
from tests.runtimes.codex.rollout import Rollout
from tests.runtimes.openclaw.gateway import Gateway
from tests.story import EPOCH, Story
from tests.wrapper import shell

MARKER, TITLE = "zebra-marker", "okapi-title"
PROMPT = f"{TITLE} and {'so on and ' * 8}{MARKER}"
RUNTIMES = {"claude-code", "codex", "openclaw"}
SDK_AGENT = f"""
import headway
with headway.run(agent="sdk") as run:
    with run.tool("look", input={{"for": "{MARKER}"}}) as call:
        call.output = "{MARKER}"
    run.progress(metric="draft", artifact="{MARKER}")
    raise OSError("{MARKER}")
"""


def write_logs(home, work):
    began = time.time() - 20
    transcript = Transcript(home / ".claude/projects" / str(work).replace("/", "-"), cwd=str(work)).at(began - EPOCH)
    transcript.user(PROMPT).opens("Bash", command=MARKER).gets(MARKER, is_error=True, stdout=MARKER).says(MARKER)
    transcript.row("ai-title", aiTitle=TITLE)
    (home / ".claude/sessions").mkdir()
    status = {"pid": os.getpid(), "sessionId": transcript.session, "status": "idle", "name": TITLE}
    (home / f".claude/sessions/{os.getpid()}.json").write_text(json.dumps(status))
    rollout = Rollout(home / ".codex/sessions", began, cwd=str(work)).begin()
    rollout.write("event_msg", type="user_message", message=PROMPT).shell(MARKER, MARKER).complete(MARKER)
    session = Gateway(home / ".openclaw", at=began).session(cwd=str(work))
    session.prompt(PROMPT).call(command=MARKER).result(MARKER).reply(MARKER)


def run_clients(data, work, session):
    call = {"tool_name": "Bash", "tool_input": {"command": MARKER}, "tool_use_id": "c1"}
    shared = {"session_id": session, "prompt_id": "p", "cwd": str(work), "transcript_path": str(work / "s.jsonl")}
    for event, fields in [
        ("UserPromptSubmit", {"prompt": PROMPT}),
        ("PostToolUse", call | {"tool_response": {"stdout": MARKER}}),
        ("Stop", {"last_assistant_message": MARKER}),
    ]:
        payload = json.dumps({"hook_event_name": event, **shared, **fields})
        subprocess.run(["sh", "-c", install.command(data)], input=payload.encode(), check=True)
    assert subprocess.run([sys.executable, "-c", SDK_AGENT], cwd=work, capture_output=True).returncode == 1
    checks = ["--expect-file", work / "out.txt", "--expect-command", f"echo {MARKER}; false"]
    assert shell.headway("run", *checks, "--", "echo", MARKER, cwd=work).returncode == 1


def post(server):
    story = Story("native").start("native").repeats(6, MARKER, MARKER)
    server.send(story.rows).raise_for_status()
    content = dict.fromkeys(["gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "gen_ai.input.messages"], MARKER)
    failure = {"status": {"code": 2, "message": MARKER}}
    spans = telemetry.tool(2, 1, 1, content), telemetry.chat(3, 1, 2, content), telemetry.agent(1, 0, 3, **failure)
    server.http.post("/v1/traces", json=telemetry.export(*spans)).raise_for_status()


def replies(server, headers=None):
    paths = [f"/api/v1/{name}" for name in ("runs", "incidents", "recoveries", "sources", "stats")]
    paths += ["/history", "/api/v1/report"]
    paths += ["/", "/incidents", "/schedules", "/sources", "/metrics"]
    paths += [f"/incidents/{each['id']}" for each in server.get("incidents")["incidents"]]
    for run in server.runs():
        name, operation = quote(run["run"], safe=""), quote(run["operation"], safe="")
        paths += [f"{root}/runs/{name}?operation={operation}" for root in ("", "/api/v1")]
        paths += [f"/operations/{operation}", f"/api/v1/operations/{operation}/timeline"]
    return {path: server.http.get(path, headers=headers).raise_for_status().content for path in paths}


def files(folder):
    return {
        str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "locator.json"
    }


def leaks(texts, markers=(MARKER, TITLE)):
    return [name for name, text in texts.items() if any(marker.encode() in text for marker in markers)]


def titled_runtimes(server):
    return {run["runtime"] for run in server.runs() if TITLE in (run["title"] or "")}


def test_content_and_parent_folders_are_kept_nowhere(home, tmp_path, monkeypatch):
    data, work = tmp_path / "own" / "data", tmp_path / MARKER / "shop"
    for folder in (data, work):
        folder.mkdir(parents=True)
    monkeypatch.setenv("HEADWAY_DATA", str(data))
    write_logs(home, work)
    run_clients(data, work, "spooled")
    assert os.listdir(data / "spool")
    assert leaks(files(data)) == []
    elsewhere = live.bearer(live.make_token(data, "colleague", "operator")) | {"X-Forwarded-For": "192.0.2.1"}
    with Webhook() as webhook:
        (config := tmp_path / "headway.toml").write_text(f'[[notify]]\nwebhook = "{webhook.url}"\n')
        with live.Server(data, "--config", config) as server:
            run_clients(data, work, "live")
            post(server)
            live.until(lambda: len(server.runs()) == 11 and webhook.messages)
            assert {run["runtime"] for run in server.runs() if run["project"] == "shop"} >= RUNTIMES
            assert titled_runtimes(server) == RUNTIMES
            assert leaks(replies(server), [MARKER]) == []
            assert leaks(replies(server, elsewhere) | files(data.parent)) == []
    assert leaks(files(data.parent) | {"alerts": json.dumps(webhook.messages).encode()}) == []
    private = data / "locator.json"
    assert (MARKER in private.read_text(), TITLE in private.read_text()) == (True, True)
    assert "so on and " * 8 not in private.read_text()
    assert private.stat().st_mode & 0o777 == 0o600


def test_a_collector_uploads_no_content_and_no_title(home, tmp_path):
    work, data = tmp_path / MARKER / "shop", tmp_path / "centre" / "data"
    for folder in (work, data):
        folder.mkdir(parents=True)
    write_logs(home, work)
    token = live.make_token(data, "box", "writer", "verifier")
    with live.Server(data, env={"HOME": str(data.parent)}) as central:
        arguments = ("--server", central.url, "--name", "box")
        with Collector(tmp_path / "box", *arguments, env=os.environ | {"HEADWAY_TOKEN": token}) as collector:
            live.until(lambda: titled_runtimes(collector) == RUNTIMES)
            live.until(lambda: central.get("stats")["events"] == collector.get("stats")["events"])
            live.until(lambda: any(run["terminal"] and run["terminal"]["pid"] for run in central.runs()))
            assert leaks(replies(central)) == []
    assert leaks({path: path.read_bytes() for path in data.parent.rglob("*") if path.is_file()}) == []
