"""Codex's hooks, alone and beside the rollout."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import time_machine

from headway.client import inbox, spool
from headway.engine.report import judge_all, report
from headway.runtimes.api import Environment
from headway.runtimes.codex import install
from headway.runtimes.codex.hook import approval, handler
from headway.runtimes.hooks import server
from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import to_event
from tests.runtimes.codex.rollout import Rollout
from tests.runtimes.following import Follower, essentials, outline

COMMAND = {"tool_name": "Bash", "tool_input": {"command": "deploy the secret plan"}}
REQUEST = {"tool_name": "Bash", "tool_input": COMMAND["tool_input"] | {"description": "May I tell the secret?"}}
ESCALATED = {"cmd": "deploy", "sandbox_permissions": "require_escalated"}
DONE = "no_check_declared"


def payload(root, thread, event, **fields):
    shared = {"session_id": root.id, "turn_id": thread.turn, "transcript_path": str(thread.path), "cwd": "/secret/shop"}
    return json.dumps({"hook_event_name": event, **shared, **fields}).encode()


def spooled(data):
    return [event for path in spool.files(str(data)) for event in spool.read(path)]


class Hooks:
    """Runs the hook in this process, at the rollout's time. A prompt is watched in line, while `meanwhile` happens."""

    def __init__(self, root, data, monkeypatch):
        self.root, self.data, self.meanwhile = root, data, []
        self.started, self.is_running = set(), True
        process = SimpleNamespace(is_running=lambda: self.is_running, has_started=self.started.__contains__)
        clock = SimpleNamespace(time=lambda: root.at, monotonic=lambda: root.at, sleep=self._sleep)
        monkeypatch.setattr(approval, "CodexProcess", lambda: process)
        monkeypatch.setattr(approval, "time", clock)
        monkeypatch.setattr(server, "run_detached", lambda job: job())

    def fire(self, event, thread=None, **fields):
        thread = thread or self.root
        with time_machine.travel(thread.at + 0.05, tick=False):
            handler.handle(payload(self.root, thread, event, **fields), str(self.data))
        return self

    def ask(self, *meanwhile):
        """Return the outline before each step that follows the prompt's appearance, and at the end."""
        seen = []
        self.meanwhile = [
            lambda: None,
            *(lambda step=step: (seen.append(outline(self.report())), step()) for step in meanwhile),
        ]
        self.fire("PreToolUse", **COMMAND, tool_use_id="exec-1").fire("PermissionRequest", **REQUEST)
        return [*seen, outline(self.report())]

    def report(self, later=1, *, rollouts=True):
        now, follower = self.root.at + later, Follower(self.root.sessions)
        if rollouts:
            follower.look(now)
        own = [to_event(normalised(event), Environment()) for event in spooled(self.data)]
        return report(judge_all([*follower.events.values(), *own], now), now, {})

    def _sleep(self, seconds):
        self.root.at += seconds
        self.meanwhile.pop(0)()


@pytest.fixture
def hooks(thread, tmp_path, monkeypatch):
    return Hooks(thread, tmp_path / "data", monkeypatch)


def test_beside_the_rollouts_they_add_no_run_step_or_claim(thread, hooks):
    hooks.fire("UserPromptSubmit", thread.prompt(), prompt="the secret plan")
    child = thread.spawn("Noether", "0.177.3")
    for task in range(2):
        hooks.fire("PreToolUse", child.call(cmd=f"ls {task}"), **COMMAND, tool_use_id="exec-1")
        hooks.fire("SubagentStop", child.output("a").complete(), last_assistant_message="the secret")
        if not task:
            child.begin()
    thread.at = child.at
    hooks.fire("Stop", thread.shell("ls"), last_assistant_message="the secret")
    hooks.fire("UserPromptSubmit", thread.complete().prompt())
    hooks.fire("Interrupt", thread.write("event_msg", type="turn_aborted", turn_id=thread.turn)).fire("SessionEnd")
    assert essentials(hooks.report()) == essentials(thread.check(1))
    assert outline(hooks.report()) == f"{DONE} {DONE} cancelled"
    assert not [path for path in hooks.data.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]


def test_alone_they_report_each_turn_and_a_failure_once_the_session_ends(thread, hooks):
    hooks.fire("UserPromptSubmit", thread.prompt()).fire("Stop")
    hooks.fire("UserPromptSubmit", thread.complete().prompt()).fire("Stop").fire("PreToolUse", **COMMAND)
    hooks.fire("SessionEnd", thread.complete(None, error={"message": "the secret"}), turn_id=None)
    runs = sorted(hooks.report(rollouts=False).runs, key=lambda run: run.started_at)
    assert [(run.reason, run.closed, run.project) for run in runs] == [(DONE, True, "shop"), ("failed", True, "shop")]


def test_a_prompt_in_the_middle_of_a_goals_turn_ends_nothing(thread, hooks):
    hooks.fire("UserPromptSubmit", thread.prompt()).fire("Stop")
    thread.complete().turn = "ffffffff"
    thread.write("event_msg", type="task_started", turn_id=thread.turn, turn_attribution={"turn_trigger": "goal"})
    hooks.fire("UserPromptSubmit", thread.write("event_msg", type="user_message", message="Be quick."))
    thread.call(cmd="make")
    assert outline(hooks.report()) == outline(thread.check()) == "tool_running"


def test_a_late_subagent_stop_does_not_end_its_next_task(thread, hooks):
    child = thread.prompt().spawn("Noether", "0.177.3").complete()
    first, thread.at = child.turn, child.begin().at
    hooks.fire("SubagentStop", child, turn_id=first)
    assert [run.state for run in hooks.report().runs if run.agent == "Noether"] == ["working"]


@pytest.mark.parametrize("source", [{"subagent": "review"}, {"subagent": {"other": "guardian"}}, None])
def test_threads_that_fire_no_stop_or_have_no_rollout_are_left_out(sessions, hooks, source):
    other = Rollout(sessions, source=source).prompt()
    hooks.fire("UserPromptSubmit", other, **({} if source else {"transcript_path": None}))
    assert spooled(hooks.data) == []


def test_a_stop_says_how_far_the_rollout_must_be_read(thread, hooks):
    finished_at = thread.prompt().shell("ls").at
    hooks.fire("Stop", thread.write("response_item", type="message", role="assistant"))
    assert finished_at - 0.01 < spooled(hooks.data)[-1]["event_at"] <= finished_at


def test_a_prompt_shows_until_its_command_starts(thread, hooks):
    thread.prompt().call(**ESCALATED)
    steps = hooks.ask(lambda: hooks.started.add("exec-other"), lambda: hooks.started.add("exec-1"))
    assert steps == ["needs_human!", "needs_human!", "tool_running"]
    # The reader's own guess at the same prompt comes later, and adds nothing.
    assert (outline(thread.check(60)), outline(hooks.report(60))) == ("needs_human!", "tool_running")


@pytest.mark.parametrize(
    ("record", "after"),
    [
        ({"kind": "event_msg", "type": "item_completed", "item": {"id": "exec-1"}}, "tool_running"),
        ({"kind": "response_item", "type": "function_call_output", "call_id": "script", "output": "no"}, "progress"),
        ({"kind": "event_msg", "type": "turn_aborted"}, "cancelled"),
    ],
)
def test_any_other_answer_shows_in_the_rollout(thread, hooks, record, after):
    thread.prompt().shell("ls").call("exec", "script")
    unrelated = {"type": "item_completed", "item": {"id": "exec-0", "aggregated_output": '"exec-1"'}}
    steps = hooks.ask(lambda: thread.write("event_msg", **unrelated), lambda: thread.write(**record))
    assert steps == ["needs_human!", "needs_human!", after]


def test_a_codex_that_dies_at_its_prompt_is_unreachable(thread, hooks):
    thread.prompt().call(**ESCALATED)
    assert hooks.ask(lambda: setattr(hooks, "is_running", False)) == ["needs_human!", "contact_failed!"]


@pytest.mark.parametrize("answered_by", ["another hook", "codex exec", "a reviewing model"])
def test_a_request_that_no_person_sees_is_no_wait(thread, hooks, answered_by):
    thread.prompt(approvals_reviewer="auto_review" if answered_by == "a reviewing model" else "user").call(**ESCALATED)
    if answered_by == "another hook":
        hooks.started.add("exec-1")
    elif answered_by == "codex exec":
        thread.write("event_msg", type="item_completed", item={"id": "exec-1"}).output("rejected").call(cmd="ls")
    hooks.ask()
    assert [event["kind"] for event in spooled(hooks.data)] == ["started"]


@pytest.mark.parametrize(("event", "via"), [("PreToolUse", "hook"), ("Stop", "stop_hook")])
def test_an_approved_message_is_the_reply_and_is_confirmed(thread, hooks, monkeypatch, capfd, event, via):
    letter = {"id": 1, "idempotency_key": "k", "operation": "o", "run": "r", "wait": None, "message": "[Headway] Hi"}
    ready, taken = {(via, thread.id, thread.prompt().turn): [letter]}, []

    def fetch(_, via, runs, timeout_s=0, *, peek=False):
        return inbox.InboxResponse({"letters": [] if peek else ready.pop((via, *runs[0]), []), "holds_stops": True})

    monkeypatch.setattr(server, "deliver", lambda *_, **__: "sent")
    monkeypatch.setattr(inbox, "fetch", fetch)
    monkeypatch.setattr(inbox, "acknowledge", lambda _, message, *__: taken.append(message.id))
    hooks.fire("UserPromptSubmit").fire(event).fire(event)
    context = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": "[Headway] Hi"}}
    expected = {"decision": "block", "reason": "[Headway] Hi"} if event == "Stop" else context
    assert (json.loads(capfd.readouterr().out), taken) == (expected, [1])


def run_hook(data, stdin):
    done = subprocess.run(["sh", "-c", install.command(data)], input=stdin, capture_output=True, timeout=20)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize("stdin", [b"\xff{", b'{"session_id": "s", "hook_event_name": "Stop", "transcript_path": "/"}'])
def test_a_bad_payload_is_met_with_silence(tmp_path, stdin):
    run_hook(tmp_path, stdin)
    assert spooled(tmp_path) == []


def test_the_installed_command_returns_at_once_and_sees_a_real_command_start(thread, tmp_path):
    """This process stands in for Codex."""

    def await_event(kind):
        deadline = time.monotonic() + 20
        while spooled(data)[-1]["kind"] != kind:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    data = tmp_path / "it's my data"
    thread.prompt().call(**ESCALATED)
    try:
        run_hook(data, payload(thread, thread, "PreToolUse", **COMMAND, tool_use_id="exec-1"))
        run_hook(data, payload(thread, thread, "PermissionRequest", **REQUEST))
        await_event("wait_started")
        environment = os.environ | {"CODEX_TOOL_CALL_ID": "exec-1"}
        with subprocess.Popen([sys.executable, "-ISc", "open(0).read()"], stdin=subprocess.PIPE, env=environment):
            await_event("wait_ended")
    finally:
        thread.path.unlink()
    assert spooled(data)[1]["reason"] == "permission prompt: Bash"
