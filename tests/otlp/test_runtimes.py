"""The telemetry of Claude Code and Codex, alone and beside their own logs."""

import json

import msgspec
import pytest

import headway
from tests.otlp.telemetry import CAPTURES, SHARED, Sink, exports_in, needs_shared, one_by_one

DONE = "no_check_declared"
CLAUDE, CODEX = exports_in(CAPTURES / "claude-code.subagent.jsonl"), exports_in(CAPTURES / "codex.subagent.jsonl")
TITLE_TOKENS = 1350


@pytest.mark.parametrize("split", [list, one_by_one])
def test_claude_code_alone_shows_a_lead_that_waits_on_its_subagent(split):
    sink = Sink(*split(CLAUDE))
    assert sink.tally() == [("claude", DONE, 1, 200), ("general-purpose", DONE, 2, 300)]
    lead, child = sink.runs()
    assert (child.id, child.summary.started.parent) == ("a0808da938d7eb7da", lead.id)
    assert "on_agent" in [change.verdict.reason for change in lead.history]
    assert {event.source for event in sink.stored.values()} == {"claude-code/otlp"}


def test_claude_codes_logs_may_follow_the_span_that_ends_their_turn():
    spans_first = [CLAUDE[0], *sorted(CLAUDE[1:], key=lambda request: "resourceLogs" in request)]
    assert Sink(*spans_first).tally() == Sink(*CLAUDE).tally()


def test_claude_code_leaves_starts_and_ends_to_a_transcript_that_is_read():
    lead, sink = Sink(*CLAUDE).runs()[0], Sink()
    sink.followed.add(lead.operation)
    assert {event.kind for event in sink.send(*CLAUDE).stored.values()} == {
        "started",
        "usage",
        "tool_finished",
        "wait_ended",
    }


def test_codex_alone_names_its_runs_by_turn_and_cannot_tell_that_the_last_one_ended():
    sink = Sink(*CODEX)
    assert sink.tally() == [("codex", "progress", 2, 3600), ("subagent", DONE, 1, 2400)]
    assert {run.operation for run in sink.runs()} == {"01a2ae0e-2b4b-7572-babe-53fe0c28bbff"}
    assert {run.id for run in sink.runs()} == {
        "01a2ae0e-2b5f-7503-ad58-1244aa9ce670",
        "01a2ae0e-2c9e-7521-8e8e-494769610b19",
    }
    assert sorted(sink.reasons(after=301)) == [DONE, "silent"]


def test_codex_gives_way_to_a_rollout_that_is_read():
    sink = Sink()
    sink.followed.add("01a2ae0e-2b4b-7572-babe-53fe0c28bbff")
    assert not sink.send(*CODEX).stored


@pytest.mark.parametrize("exports", [CLAUDE, CODEX], ids=["claude-code", "codex"])
def test_redelivery_after_a_restart_at_any_point_counts_nothing_twice(exports):
    whole = Sink(*exports)
    for cut in range(1, len(exports) + 1):
        again = Sink(*exports[:cut]).restart().send(*one_by_one(exports[cut - 1 : cut]), *exports[cut:])
        assert again.totals() == whole.totals()
        assert "conflicting_evidence" not in again.reasons()


def tokens(run):
    words = run.signals.cost.detail.partition(" token")[0].split()
    return int(words[-1].replace(",", "")) if run.signals.cost.status != "none" else 0


def as_file(folder, tmp_path):
    if (folder / "otlp").is_dir():
        return sorted((folder / "otlp").iterdir())
    lines = [json.dumps(request) + "\n" for request in exports_in(folder / "otlp.ndjson")]
    (tmp_path / "otlp.jsonl").write_text("".join(lines))
    return [tmp_path / "otlp.jsonl"]


@needs_shared
@pytest.mark.parametrize(
    "folder", [path.parent for path in sorted(SHARED.glob("claude-code/*/otlp.ndjson"))], ids=lambda path: path.name
)
def test_claude_codes_telemetry_adds_only_side_requests_to_its_transcript(folder, tmp_path):
    files = as_file(folder, tmp_path)
    alone, both = (headway.check(*paths, folder / "projects", now="last") for paths in ([], files))
    assert not both.problems
    assert {run.run: (run.reason, run.findings, run.history[-1].steps) for run in both.runs} == {
        run.run: (run.reason, run.findings, run.history[-1].steps) for run in alone.runs
    }
    has_title = any(b"generate_session_title" in file.read_bytes() for file in files)
    assert sum(map(tokens, both.runs)) - sum(map(tokens, alone.runs)) in ((TITLE_TOKENS,) if has_title else (0,))

    telemetry = headway.check(*files, now="last")
    assert telemetry.runs
    if folder.name.startswith(("a-", "c-", "d-", "f-", "g-", "h-", "x-")):
        assert {run.run: run.state for run in telemetry.runs} == {run.run: run.state for run in alone.runs}
    stored = msgspec.json.encode(list(Sink(*exports_in(folder / "otlp.ndjson")).stored.values()))
    assert not [word for word in (b"/srv/demo", b"cart.py", b"pytest", b"x-api-key") if word in stored]


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("codex/*/*/otlp_logs.jsonl")), ids=lambda path: path.parent.name)
def test_codexs_telemetry_agrees_with_its_rollout_and_changes_nothing_beside_it(path):
    rollout, both = (
        headway.check(*paths, path.parent / "sessions", now="2030-01-01T00:00:00Z") for paths in ([], [path])
    )
    assert both.runs == rollout.runs
    telemetry = headway.check(path, now="last").runs
    assert sum(map(tokens, telemetry)) == sum(map(tokens, rollout.runs))
    assert any(run.reason == "loop" for run in telemetry) == (path.parent.name == "loop")
    stored = msgspec.json.encode(list(Sink(*exports_in(path)).stored.values()))
    assert not [word for word in (b"report.md", b"check.sh", b"vendor") if word in stored]
