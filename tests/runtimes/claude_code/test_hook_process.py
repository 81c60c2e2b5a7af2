"""The hook as Claude Code runs it: a shell command with a payload on standard input."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from headway.client import spool
from headway.runtimes.claude_code import install

MARKER = "zebra-marker"
CALL = {"tool_name": "Bash", "tool_input": {"command": f"echo {MARKER}"}, "tool_use_id": "c1"}


@pytest.fixture
def data(tmp_path):
    return tmp_path / "it's my data"


def payload(event, **fields):
    shared = {"session_id": "s", "prompt_id": "p", "cwd": f"/{MARKER}/shop", "transcript_path": f"/{MARKER}/s.jsonl"}
    return json.dumps({"hook_event_name": event, **shared, **fields}).encode()


def run(command, stdin):
    done = subprocess.run(["sh", "-c", command], input=stdin, capture_output=True, timeout=20)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def kinds(data):
    return [event["kind"] for path in spool.files(str(data)) for event in spool.read(path)]


def test_events_reach_the_server(data, receiver):
    data.mkdir()
    (data / "url").write_text(receiver.url)
    run(install.command(data), payload("PreToolUse", **CALL))
    assert [event["kind"] for event in receiver.events] == ["started", "acted", "tool_started"]


def test_no_content_and_no_path_reaches_the_disk(data):
    for stdin in (
        payload("UserPromptSubmit", prompt=MARKER),
        payload("PreToolUse", **CALL),
        payload("PermissionRequest", **CALL),
        payload("PostToolBatch", tool_calls=[CALL | {"tool_response": MARKER}]),
        payload("PostToolUse", **CALL, tool_response={"stdout": MARKER}),
        payload("Stop", last_assistant_message=MARKER, background_tasks=[{"id": "b", "command": MARKER}]),
        payload("StopFailure", error=f"it said {MARKER}"),
    ):
        run(install.command(data), stdin)
        assert not [path for path in data.rglob("*") if path.is_file() and MARKER.encode() in path.read_bytes()]
    assert {"wait_started", "tool_finished", "failed"} < set(kinds(data))


@pytest.mark.parametrize("stdin", [b"", b"\xff{", b"[]", payload("PreToolUse"), payload("SomethingNew")])
def test_a_bad_payload_is_met_with_silence_even_without_the_shell(data, stdin):
    run(install.command(data).partition(" 2>/dev/null")[0], stdin)
    assert "tool_started" not in kinds(data)


@pytest.mark.parametrize("part", [sys.executable, "/client/hook.py"])
def test_it_exits_quietly_once_headway_is_removed(data, part):
    run(install.command(data).replace(part, part + "-gone"), payload("UserPromptSubmit", prompt="x" * 300_000))
    assert not data.exists()


def test_hooks_that_run_at_once_start_one_run(data):
    calls = [payload("PreToolUse", **CALL | {"tool_use_id": f"c{number}"}) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run, [install.command(data)] * 6, calls))
    assert sorted(kinds(data)) == ["acted", "started"] + ["tool_started"] * 6


def test_a_damaged_memory_is_begun_again(data):
    run(install.command(data), payload("UserPromptSubmit", prompt="Go"))
    next((data / "hook-sessions").iterdir()).write_text('{"lead": {"ru')
    run(install.command(data), payload("Stop"))
    assert kinds(data)[-1] == "claimed_done"


def test_the_hook_returns_while_its_prompt_is_still_watched(data):
    status = Path(os.environ["CLAUDE_CONFIG_DIR"], "sessions", "1.json")
    status.parent.mkdir(parents=True)

    def await_event(kind):
        deadline = time.monotonic() + 10
        while kind not in kinds(data) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert kinds(data)[-1] == kind

    try:
        status.write_text(json.dumps({"pid": os.getpid(), "sessionId": "s", "status": "waiting"}))
        run(install.command(data), payload("PermissionRequest", **CALL))
        await_event("wait_started")
        status.write_text(json.dumps({"pid": os.getpid(), "sessionId": "s", "status": "busy"}))
        await_event("wait_ended")
    finally:
        status.unlink()
