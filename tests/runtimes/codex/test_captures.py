"""Rollouts that the real Codex wrote."""

from datetime import timedelta
from pathlib import Path

import pytest

import headway
from tests.runtimes.following import Follower, essentials, outline

CAPTURES = Path(__file__).parent / "captures"
SHARED = Path(__file__).parents[4] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

# Ten minutes after its last record.
VERDICTS = {
    "approval_pending": "needs_human!",
    "approval_rejected": "no_check_declared*!",
    "false_success": "no_check_declared",
    "goal_loop": "no_check_declared silent!",  # It was killed in a turn.
    "healthy": "no_check_declared",
    "interrupted": "cancelled",
    "killed": "tool_silent!",
    "loop": "no_check_declared*!",
    "provider_error": "failed!",
    "reverted": "no_check_declared failed no_check_declared no_check_declared no_check_declared",
    "script_errors": "no_check_declared*!",
    "script_healthy": "no_check_declared",
    "stop_hook": "no_check_declared*!",
    "subagent": "no_check_declared no_check_declared",
    "subagent_v2": "no_check_declared no_check_declared",
}


def checked(folder):
    report = headway.check(folder, now=headway.check(folder, now="last").now + timedelta(minutes=10))
    assert (report.problems, report.skipped) == ([], {})
    return report


@pytest.mark.parametrize("capture", sorted(CAPTURES.iterdir()), ids=lambda path: path.name)
def test_a_capture_has_its_verdict(capture):
    assert outline(checked(capture)) == VERDICTS[capture.name.partition("-")[2]]


def test_a_parent_waits_on_its_subagent_and_each_counts_its_own_tokens():
    parent, child = checked(CAPTURES / "v0.177.3-subagent").runs
    assert (child.agent, child.parent, child.operation) == ("Aristotle", parent.run, parent.operation)
    assert "on_agent" in [change.reason for change in parent.history]
    assert (parent.tokens.input, child.tokens.input) == (3600, 2400)


@pytest.mark.parametrize("capture", sorted(CAPTURES.iterdir()), ids=lambda path: path.name)
def test_only_a_loop_was_ever_stuck(capture):
    was_stuck = any(change.state == "stuck" for run in checked(capture).runs for change in run.history)
    assert was_stuck == capture.name.endswith(("goal_loop", "stop_hook"))


def test_commands_inside_scripts_are_on_the_receipt():
    (run,) = checked(CAPTURES / "v0.177.3-script_healthy").runs
    assert run.why == "Changed 1 file; tests passed; committed."


def test_a_parent_waits_on_a_subagent_that_only_an_item_names():
    parent, child = checked(CAPTURES / "v0.177.3-subagent_v2").runs
    assert "on_agent" in [change.reason for change in parent.history]
    assert (child.parent, parent.receipt.files_changed) == (parent.run, 1)


# A reverted thread's second file is begun only when its first is finished.
@pytest.mark.parametrize(
    ("capture", "order"),
    [
        pytest.param(capture, order, id=f"{order}-{capture.name}")
        for capture in sorted(CAPTURES.iterdir())
        for order in ((1,) if capture.name.endswith("reverted") else (1, -1))
    ],
)
def test_reading_in_pieces_and_again_gives_the_same_events(capture, order, tmp_path):
    whole, pieces, expected = Follower(capture), Follower(tmp_path), checked(capture)
    now = expected.now.timestamp()
    whole.look(now)
    for path in sorted(capture.iterdir())[::order]:
        data = path.read_bytes()
        for start in range(0, len(data), 499):
            with (tmp_path / path.name).open("ab") as file:
                file.write(data[start : start + 499])
            pieces.look(now)
            if start % 7 == 3:
                pieces.restart()
    assert pieces.events.keys() == whole.events.keys()
    assert essentials(pieces.look(now)) == essentials(expected)


@needs_shared
def test_every_shared_capture_has_its_verdict():
    captures = sorted(SHARED.glob("captures/codex/*/*/sessions"))
    assert captures
    assert [outline(checked(each)) for each in captures] == [VERDICTS[each.parent.name] for each in captures]


@needs_shared
def test_every_public_rollout_reads_without_an_error():
    reports = [headway.check(path, now="last") for path in SHARED.glob("public/transcripts/codex-*")]
    assert reports
    assert all(report.runs and not report.problems for report in reports)
