"""State folders that the real OpenClaw wrote."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import headway
from tests.runtimes.following import outline

CAPTURES = Path(__file__).parent / "captures"
SHARED = Path(__file__).parents[4] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

DONE = "no_check_declared"
VERDICTS = {
    "aborted_then_nudged": f"cancelled {DONE}",
    "approval_allowed": DONE,
    "approval_no_approver": f"{DONE}*",
    "approval_pending": "needs_human!",
    "background_exec": DONE,
    "cron_failing": "failed! failed! failed!",
    "cron_false_success": " ".join([f"{DONE}*!"] * 7),
    "cron_killed": "contact_failed!",
    "cron_killed_restarted": "failed! starting",
    "cron_ok": " ".join([DONE] * 7),
    "cron_ok_then_errors": f"{DONE} failed! failed! failed!",
    "false_success": DONE,
    "healthy": DONE,
    "heartbeat": f"{DONE} {DONE}",
    "killed": "contact_failed!",
    "killed_restarted": f"{DONE}*",
    "loop": f"{DONE}*",
    "provider_error": "failed!",
    "question_pending": "needs_human!",
    "subagent_done": f"{DONE} {DONE}",
    "subagent_waiting": "on_agent tool_running",
    "wait_cycle": "fresh_cycle! fresh_cycle!",
    "wait_cycle_timed_out": f"{DONE} {DONE}",
}
# This generation records neither approvals nor a lease, and its process is long gone.
JSONL_VERDICTS = VERDICTS | dict.fromkeys(("approval_pending", "cron_killed", "killed"), "tool_silent!")
JSONL_VERDICTS["killed_restarted"] = "failed!"


@pytest.mark.parametrize("capture", sorted(CAPTURES.iterdir()), ids=lambda path: path.name)
def test_a_capture_has_its_verdict(capture):
    report = headway.check(capture, now="last")
    assert (outline(report), report.problems, report.skipped) == (VERDICTS[capture.name.partition("-")[2]], [], {})


def test_agents_that_send_to_each_other_are_one_cycle_across_their_operations():
    report = headway.check(CAPTURES / "v2026.9.6-wait_cycle", now="last")
    members = sorted(run.run for run in report.runs)
    assert [[sorted(cycle) for cycle in each.cycles] for each in report.operations] == [[members], [members]]


@pytest.mark.parametrize("pattern", ["v2026.7.1-subagent_done/**/b667*.jsonl", "*waiting/**/openclaw-agent.sqlite"])
def test_a_named_file_brings_its_subagents(pattern):
    parent, child = headway.check(*CAPTURES.glob(pattern), now="last").runs
    assert (child.agent, child.parent, child.operation) == ("vendor-notes", parent.run, parent.operation)


@needs_shared
def test_every_shared_capture_has_its_verdict():
    captures = sorted(SHARED.glob("captures/openclaw/*/*/capture.json"))
    assert captures
    for path in captures:
        expected = (VERDICTS if any(path.parent.glob("home/agents/*/agent")) else JSONL_VERDICTS)[path.parent.name]
        now = datetime.fromtimestamp(json.loads(path.read_text())["captured_at_ms"] / 1000, UTC)
        # When it was captured, a killed gateway could not yet be told from a slow call.
        now += timedelta(minutes=5 if expected in ("contact_failed!", "tool_silent!") else 0)
        for folder in (path.parent / "home", path.parent):
            report = headway.check(folder, now=now)
            assert (folder, outline(report), report.problems, report.skipped) == (folder, expected, [], {})


@needs_shared
def test_every_public_transcript_reads_without_an_error():
    reports = [headway.check(path, now="last") for path in SHARED.glob("public/transcripts/openclaw-*")]
    assert reports
    for report in reports:
        assert ({run.state for run in report.runs}, report.problems, report.skipped) == ({"unverified"}, [], {})
