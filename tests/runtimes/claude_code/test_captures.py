"""Sessions of the real Claude Code, driven by a scripted model.

Trimmed copies of some lie in `captures/`. Where the full set lies beside the repository, all of it is checked too.
"""

import json
from datetime import timedelta
from pathlib import Path

import pytest

import headway
from tests.runtimes.claude_code.replay import END, check_at, moments, outline

TRIMMED = Path(__file__).with_name("captures")
SHARED = Path(__file__).parents[4] / "shared"
FULL = SHARED / "captures" / "claude-code"
PUBLIC = SHARED / "public" / "transcripts"

DONE, DONE_ON_FAILURE = "no_check_declared", "no_check_declared!"
# A pair is what the transcript alone gives, and what it gives with the status file and the process.
HELD = ("tool_running", "needs_human!")
KILLED = ("tool_running", "contact_failed!")
DEADLOCKED = "on_agent fresh_cycle! fresh_cycle!"

# Any other scenario ends with one run that is simply done.
ENDS = {
    "b-loop": DONE_ON_FAILURE,
    "c-false-success": DONE_ON_FAILURE,
    "x-http-hooks": DONE_ON_FAILURE,  # Unattended, and its tests are still red.
    "d-permission-denied": "cancelled cancelled",
    "d-permission-headless": DONE_ON_FAILURE,
    "e-subagent": f"{DONE} {DONE}",
    "e-subagent-background": f"{DONE} {DONE}",
    "e-subagent-permission": f"{DONE} {DONE}",
    "e-team-cycle": (DEADLOCKED, f"{DONE} cancelled cancelled"),
    "f-sigkill": KILLED,
    "f-sigkill-resumed": f"cancelled {DONE}",
    "f-sigterm": "cancelled",
    "g-401": "failed!",
    "g-429-exhausted": "failed!",
    "g-529-exhausted": "failed!",
    "g-api-unreachable": "failed!",
    "h-resume-compact": f"{DONE} {DONE} {DONE} {DONE}",
    "x-nudge": DONE_ON_FAILURE,
    "x-stop-block-forever": DONE_ON_FAILURE,
}
CUTS = {
    "d-ask-user": ["needs_human!", DONE],
    "d-dialog-open": [DONE],
    "d-permission": [HELD, "tool_running", DONE],
    "d-permission-denied": [HELD, "cancelled", "cancelled cancelled"],
    "e-subagent-background": ["on_agent tool_running"],
    "e-subagent-permission": [("on_agent tool_running", "on_agent needs_human!")],
    "e-team-cycle": [DEADLOCKED],
    "f-sigkill": [KILLED],
    "f-sigkill-resumed": [KILLED],
    "f-sigterm": ["cancelled"],
    "g-retry-interactive": ["progress"],
    "g-slow-model": ["progress"],
    "i-background-bash": ["on_external"],
    "i-long-quiet": ["tool_running"],
    "old-d-permission": ["tool_running", "tool_running", DONE],
    "x-http-hooks-down-interactive": [DONE],
    "x-stop-block-interactive": [DONE],
}
LOOPING = {"b-loop", "x-stop-block-forever", "x-stop-block-with-tools"}


def scenarios(folder):
    return [
        pytest.param(path.parent, id=f"{folder.name}/{path.parent.name}") for path in sorted(folder.glob("*/projects"))
    ]


every_capture = pytest.mark.parametrize("capture", scenarios(TRIMMED) + scenarios(FULL))


def first_cut(name, folder, **options):
    return check_at(TRIMMED / name, next(iter(moments(TRIMMED / name))), folder, **options)


@every_capture
@pytest.mark.parametrize("with_status", [False, True], ids=["transcript", "status"])
def test_verdicts_at_each_cut_and_at_the_end(capture, with_status, tmp_path):
    expected = [*CUTS.get(capture.name, ()), ENDS.get(capture.name, DONE)]
    for number, (mark, wanted) in enumerate(zip(moments(capture), expected, strict=True)):
        report = check_at(capture, mark, tmp_path / str(number), with_status=with_status)
        assert outline(report) == (wanted[with_status] if isinstance(wanted, tuple) else wanted), mark
        assert (report.problems, report.skipped) == ([], {})


@every_capture
def test_only_a_loop_was_ever_stuck(capture):
    runs = headway.check(capture / "projects", now="last").runs
    assert any(change.state == "stuck" for run in runs for change in run.history) == (capture.name in LOOPING)


@every_capture
def test_each_reply_counts_once_however_many_rows_and_files_repeat_it(capture):
    replies = {}
    for path in (capture / "projects").rglob("*.jsonl"):
        for row in map(json.loads, path.read_bytes().splitlines()):
            if row["type"] == "assistant" and row["message"]["model"] != "<synthetic>":
                replies.setdefault(row["message"]["id"], []).append(row["message"]["usage"])
    runs = headway.check(capture / "projects", now="last").runs
    for ours, theirs in (("output", "output_tokens"), ("cache_read", "cache_read_input_tokens")):
        once = sum(max(usage.get(theirs, 0) for usage in usages) for usages in replies.values())
        assert sum(getattr(run.tokens, ours) for run in runs) == once


@every_capture
def test_a_report_holds_no_local_path(capture):
    assert "/srv/demo" not in repr(headway.check(capture / "projects", now="last"))


def test_tokens_agree_with_claude_codes_own_total():
    (transcript,) = (TRIMMED / "a-healthy").rglob("*.jsonl")
    (totals,) = [row for row in map(json.loads, transcript.read_bytes().splitlines()) if row["type"] == "cost-state"]
    (total,) = totals["modelUsage"].values()
    (run,) = headway.check(transcript, now="last").runs
    assert (run.tokens.input, run.tokens.output) == (total["inputTokens"], total["outputTokens"])


def test_teammates_with_mutually_blocked_tasks_are_a_stale_cycle_after_a_window(tmp_path):
    report = first_cut("e-team-cycle", tmp_path, with_status=True, later=timedelta(minutes=6))
    assert outline(report) == "on_agent stale_cycle! stale_cycle!"
    assert [operation.diagnosis for operation in report.operations] == ["stale_cycle"]
    assert sorted(run.agent for run in report.runs if run.attention) == ["api", "schema"]


@pytest.mark.parametrize("name", ["f-sigkill", "i-long-quiet", "d-permission"])
def test_a_transcript_alone_does_not_guess_between_killed_slow_and_held(name, tmp_path):
    (soon,) = first_cut(name, tmp_path, with_status=False).runs
    assert "nothing yet tells a slow call from a killed process" in soon.why
    (later,) = first_cut(name, tmp_path, with_status=False, later=timedelta(hours=1)).runs
    assert (later.state, later.reason) == ("uncertain", "tool_silent")


def test_a_parent_names_the_child_that_waits_on_a_person(tmp_path):
    child, parent = first_cut("e-subagent-permission", tmp_path, with_status=True).runs
    assert (parent.root_cause, parent.attention, child.parent) == (child.run, False, parent.run)


def test_a_live_conversation_can_be_found_and_resumed(tmp_path):
    (run,) = check_at(TRIMMED / "d-permission", "idle after the turn", tmp_path, with_status=True).runs
    assert (run.your_turn, run.project, run.branch, run.title) == (True, "shop", "main", "Shop task")
    assert (run.terminal.pid, run.terminal.resume) == (17, f"claude --resume {run.operation}")


def test_a_conversation_that_exited_is_nobodys_turn(tmp_path):
    (run,) = check_at(TRIMMED / "d-permission", END, tmp_path, with_status=True).runs
    assert (run.your_turn, run.closed) == (False, True)


@pytest.mark.skipif(not FULL.is_dir(), reason="the full captures are not beside the repository")
def test_all_captures_read_together_give_what_they_give_apart():
    folders, now = sorted(FULL.glob("*/projects")), "2027-01-01T00:00:00Z"
    apart = {(r.operation, r.run): r.reason for folder in folders for r in headway.check(folder, now=now).runs}
    assert {(r.operation, r.run): r.reason for r in headway.check(*folders, now=now).runs} == apart


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public transcripts are not beside the repository")
def test_peoples_old_transcripts_read_without_error_and_need_no_attention():
    paths = sorted(PUBLIC.glob("claude-code-*"))
    for together in (paths, *([path] for path in paths)):
        report = headway.check(*together)
        assert report.runs
        assert not report.problems
        assert not [run for run in report.runs if run.attention]
        assert not [change for run in report.runs for change in run.history if change.state == "stuck"]
