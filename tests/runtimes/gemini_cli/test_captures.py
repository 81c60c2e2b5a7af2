"""Sessions that the real Gemini CLI wrote. tests/rig/gemini.py captures them."""

import json
import shutil
from datetime import datetime, timedelta
from functools import cache
from itertools import groupby
from pathlib import Path

import pytest

import headway
from tests.runtimes.following import Follower, essentials, outline
from tests.server.test_tailer import essence, watcher  # noqa: F401

CAPTURES = Path(__file__).parent / "captures"
DONE = "no_check_declared"

# The states of its runs as each record is written, and then their reasons ten minutes after the last.
STORIES = {
    "v0.20.2-healthy": ("working unverified", DONE),
    "v0.36.0-healthy": ("working unverified", DONE),
    "v0.36.0-interrupted_and_refused": (
        "working cancelled working cancelled working failed working failed",
        "cancelled cancelled failed failed!",
    ),
    "v0.45.2-compressed": ("working unverified", DONE),
    "v0.45.2-subagent": ("working waiting+working working+unverified unverified+unverified", f"{DONE} {DONE}"),
    "v0.61.0-question": ("working cancelled working", "cancelled silent!"),
    "v0.72.0-background": ("working waiting working unverified", DONE),
    "v0.72.0-healthy": ("working unverified", DONE),
    "v0.72.0-interrupted_and_refused": (
        "working cancelled working cancelled working failed working failed",
        "cancelled cancelled failed failed!",
    ),
    "v0.72.0-killed": ("working", "tool_silent!"),
    "v0.72.0-loop": ("working stuck failed", "failed!"),
    "v0.72.0-permission": ("working", "needs_human!"),
    "v0.72.0-question": ("working cancelled working waiting", "cancelled needs_human!"),
    "v0.72.0-refused": ("working", "silent!"),
    "v0.72.0-resumed": ("working unverified working unverified", f"{DONE} {DONE}"),
    "v0.72.0-rewritten": (" ".join(["working unverified"] * 4), " ".join([DONE] * 4)),
    "v0.72.0-stop_hook": (" ".join(["working unverified"] * 5) + " stuck", f"{DONE}*"),
    "v0.72.0-subagent": ("working waiting+working working+unverified unverified+unverified", f"{DONE} {DONE}"),
    "v0.72.0-subagent_fails": ("working waiting+working working+failed unverified+failed", f"{DONE} failed!"),
}
each_capture = pytest.mark.parametrize("name", sorted(path.name for path in CAPTURES.iterdir()))


@cache
def checked(name):
    report = headway.check(CAPTURES / name, now=datetime.fromtimestamp(cuts(name)[-1][0] + 600).astimezone())
    assert (report.problems, report.skipped) == ([], {})
    return report


def time_of(record):
    latest = (record.get("toolCalls") or [record.get("$set", record)])[-1]
    stamp = latest.get("timestamp") or latest.get("lastUpdated")
    return datetime.fromisoformat(stamp).timestamp() if stamp else 0


@cache
def cuts(name):
    """Return each state that a file was in, with the time at which it was written."""
    found = []
    for path in sorted((CAPTURES / name / "chats").rglob("*.json*")):
        place, text, at = path.relative_to(CAPTURES / name), path.read_text(), 0
        if path.suffix == ".jsonl":
            lines = text.splitlines(keepends=True)
            states = [(json.loads(line), "".join(lines[: index + 1])) for index, line in enumerate(lines)]
        else:
            states = list(states_of_document(json.loads(text)))
        for record, state in states:
            found.append((at := max(at, time_of(record)), len(found), place, state))
    return [(at, place, state) for at, _, place, state in sorted(found)]


def states_of_document(document):
    for index, message in enumerate(document["messages"]):
        before_calls = [{key: value for key, value in message.items() if key != "toolCalls"}]
        for state in before_calls * ("toolCalls" in message and "tokens" in message) + [message]:
            yield state, json.dumps(document | {"messages": [*document["messages"][:index], state]}, indent=2)


def replay(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for marker in (CAPTURES / name).glob(".project_root"):
        shutil.copy(marker, folder)
    for at, place, state in cuts(name):
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_text(state)
        yield at + 0.002


def latest_states(report):
    runs = sorted(report.runs, key=lambda run: run.started_at)
    return "+".join(run.state for run in runs[-2 if runs and runs[-1].parent else -1 :])


@each_capture
def test_a_capture_has_its_verdict_at_every_cut_and_the_same_events_when_read_again(name, tmp_path):
    pieces, whole, expected = Follower(tmp_path), Follower(CAPTURES / name), checked(name)
    states = [latest_states(pieces.look(at)) for at in replay(name, tmp_path)]
    assert (" ".join(state for state, _ in groupby(states) if state), outline(expected)) == STORIES[name]
    assert essentials(pieces.look(now := expected.now.timestamp())) == essentials(whole.look(now))
    assert (pieces.events.keys(), pieces.problems) == (whole.events.keys(), [])


@pytest.mark.parametrize("name", ["v0.36.0-interrupted_and_refused", "v0.72.0-question", "v0.45.2-subagent"])
def test_the_server_agrees_with_check_across_restarts(name, watcher, home):  # noqa: F811
    for index, at in enumerate(replay(name, home / ".gemini/tmp/shop")):
        if index % 5 == 4:
            watcher.start_tailer()
        if index % 2:
            watcher.look(at)
    watcher.look(checked(name).now.timestamp())
    assert essence(watcher.runs()) == essence(checked(name).runs)
    assert sorted(run.agent for run in watcher.runs()) == sorted(run.agent for run in checked(name).runs)
    assert not watcher.problems


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CAPTURES.glob("*/totals.json")))
def test_tokens_are_the_totals_that_it_printed_for_its_agents(name):
    models = json.loads((CAPTURES / name / "totals.json").read_text()).values()
    own = [role["tokens"] for model in models for key, role in model["roles"].items() if key in ("main", "subagent")]
    expected = [(each["input"], each["cached"], each["candidates"] + each["thoughts"]) for each in own]
    counted = [(run.tokens.input, run.tokens.cache_read, run.tokens.output) for run in checked(name).runs]
    assert list(map(sum, zip(*counted, strict=True))) == list(map(sum, zip(*expected, strict=True))) != []


@pytest.mark.parametrize("name", ["v0.20.2-healthy", "v0.36.0-healthy", "v0.72.0-healthy"])
def test_a_healthy_run_has_its_receipt_project_title_and_price(name):
    (run,) = checked(name).runs
    assert (run.why, run.steps) == ("Changed 1 file; tests passed; committed.", 5)
    assert (run.runtime, run.agent, run.project, run.title) == ("gemini-cli", "gemini", "shop", "Fix the cart total")
    assert run.terminal.resume == f"gemini --resume {run.operation}"
    assert run.cost_usd > 0


@pytest.mark.parametrize("name", ["v0.45.2-subagent", "v0.72.0-subagent"])
def test_a_subagent_is_named_and_its_work_is_on_its_parent_s_receipt(name):
    parent, child = sorted(checked(name).runs, key=lambda run: run.started_at)
    assert (child.agent, child.parent, child.operation) == ("generalist", parent.run, parent.operation)
    assert parent.why == "Changed 1 file; tests passed; not committed."


def test_a_shell_escape_and_copied_history_are_no_runs_and_a_rewound_turn_stays():
    runs = sorted(checked("v0.72.0-rewritten").runs, key=lambda run: run.started_at)
    prompts = ["Explain the cart total", "Fix the cart total", "Run the tests", "Commit it"]
    assert [(run.title[-len(prompt) :], run.steps) for run, prompt in zip(runs, prompts, strict=True)] == list(
        zip(prompts, [2, 1, 1, 1], strict=True)
    )


def test_tests_that_ran_in_the_background_are_on_the_receipt():
    assert checked("v0.72.0-background").runs[0].receipt.tests == "failed"


def test_no_content_enters_an_event():
    follower = Follower(CAPTURES)
    follower.look(max(checked(name).now + timedelta(seconds=1) for name in STORIES).timestamp())
    words = ("cart", "unittest", "/srv", "Keep it", "refuses", "Finish the task", "Corrected")
    assert [word for word in words if word in follower.evidence] == []
