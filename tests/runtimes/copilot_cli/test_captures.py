"""Logs that the real Copilot CLI wrote, through `tests/rig/copilot_run.py`."""

import json
from datetime import timedelta
from itertools import groupby
from pathlib import Path

import pytest

import headway
from headway.model.parsing import instant
from tests.runtimes.following import Follower, essentials, outline

CAPTURES = Path(__file__).parent / "captures"
every_capture = pytest.mark.parametrize("capture", sorted(CAPTURES.iterdir()), ids=lambda path: path.stem)

# Each change of the runs' outline, line by line. `works` stands for any reason of a working run.
STORIES = {
    "autopilot": ["works", "done"] * 5 + ["works", "loop*!", "loop!", "loop*!", "loop!", "loop*!", "done*!"],
    "background": ["works", "on_external"] * 5 + ["on_external*", "works", "done*!"],
    "healthy": ["works", "done"],
    "interrupted": ["works", "cancelled", "cancelled works", "cancelled done"],
    "killed": ["works", "cancelled", "cancelled works", "cancelled done"],  # It was resumed.
    "loop": ["works", "loop!", "done*!"],
    "permission": ["works", "needs_human!", "works", "needs_human!", "works", "done"],
    "refused": ["works", "failed!"],
    "subagent": [
        *("works", "on_agent works", "on_agent done", "works done"),
        *("works done works", "on_agent done works", "on_agent done done", "works done done", "done done done"),
    ],
}
SHORT = {"starting": "works", "progress": "works", "tool_running": "works", "no_check_declared": "done"}


def short(report):
    text = outline(report)
    for reason, word in SHORT.items():
        text = text.replace(reason, word)
    return text


def checked(capture):
    report = headway.check(capture, now=headway.check(capture, now="last").now + timedelta(hours=1))
    assert (report.problems, report.skipped) == ([], {})
    return report


@every_capture
def test_every_cut_has_its_verdict_and_following_agrees_with_one_reading(capture, tmp_path):
    pieces, outlines = Follower(tmp_path), []
    lines = capture.read_bytes().splitlines(keepends=True)
    for index, (line, following) in enumerate(zip(lines, [*lines[1:], b""], strict=True)):
        with (tmp_path / capture.name).open("ab") as file:
            # Each cut falls inside the next line.
            file.write(line[50 if index else 0 :] + following[:50])
        outlines.append(short(pieces.look(instant(json.loads(line)["timestamp"]))))
        if index % 11 == 10:
            pieces.restart()
    story = STORIES[capture.stem.partition("-")[2]]
    assert ([each for each, _ in groupby(outlines) if each], pieces.problems) == (story, [])
    expected, again = checked(capture), Follower(capture)
    again.look(now := expected.now.timestamp())
    assert (short(expected), essentials(pieces.look(now))) == (story[-1], essentials(expected))
    assert pieces.events.keys() == again.events.keys()


@every_capture
def test_tokens_equal_the_programs_own_totals(capture):
    [own] = json.loads(capture.read_text().splitlines()[-1])["data"]["modelMetrics"].values()
    own, runs = own["usage"], checked(capture).runs
    fresh, output, read, written = (
        sum(getattr(run.tokens, name) for run in runs) for name in ("input", "output", "cache_read", "cache_write")
    )
    assert (fresh + read + written, output) == (own["inputTokens"], own["outputTokens"])
    assert (read, written) == (own["cacheReadTokens"], own["cacheWriteTokens"])
    assert not any(run.unpriced_requests for run in runs)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("v1.0.102-healthy", "Changed 1 file; tests passed; committed."),
        ("v1.0.22-healthy", "Changed 1 file; tests passed; committed."),
        ("v1.0.102-subagent", "Changed 1 file; tests passed; not committed."),
        ("v1.0.64-subagent", "Changed 1 file; tests passed; not committed."),
        ("v1.0.102-background", "Changed no files; tests failed."),
        ("v1.0.102-refused", "It failed (authentication)."),
    ],
)
def test_a_receipt_covers_subagents_and_background_commands(name, why):
    lead, *children = sorted(checked(CAPTURES / f"{name}.jsonl").runs, key=lambda run: run.started_at)
    assert (lead.why, lead.project, lead.branch) == (why, "shop", "main")
    expected = [(lead.run, "Mend it."), (lead.run, "Test it.")] if name.endswith("subagent") else []
    assert [(child.parent, child.title) for child in children] == expected
