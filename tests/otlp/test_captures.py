"""Real frameworks' exports: the trimmed ones always, and all of them where they are at hand."""

import json
import re

import msgspec
import pytest

import headway
from tests.otlp.telemetry import CAPTURES, SHARED, Sink, exports_in, one_by_one

DONE = "no_check_declared"
TRIMMED = [path for path in sorted(CAPTURES.glob("*.jsonl")) if not path.name.startswith(("claude", "codex"))]
ALL = TRIMMED + sorted(SHARED.glob("otel/*/*.otlp.jsonl"))
SHORT = [path for path in ALL if "loop" not in path.name]
NO_SIGN_OF_PAUSE = {("google-adk", "approval_nocontent"), ("openai-agents-otel", "approval_nocontent")}
# The limit on attributes cost these some of their counts.
TOKENS_LEFT = {("langgraph-openinference", "loop"): 1300, ("openai-agents-openinference", "loop"): 1600}
CONTENT = re.compile(r"A-1001|ships Friday|Approve the refund|storage refused|order desk\.|<app>|pending")


def names(path):
    first, second = path.name.split(".")[:2]
    return (first, second) if path.parent == CAPTURES else (path.parent.name, first)


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def history(run):
    return [change.verdict.reason for change in run.history]


@each_of(ALL)
@pytest.mark.parametrize("split", [list, one_by_one])
def test_each_scenario_gives_its_verdict(path, split):
    sink = Sink(*split(exports_in(path)))
    runs, scenario = sink.runs(), names(path)[1]
    if names(path) in NO_SIGN_OF_PAUSE:
        assert (sink.reasons(), sink.totals()[1]) == ([DONE, DONE], 300)
    elif scenario == "delegation":
        assert sink.tally() == [("order_desk", DONE, 2, 300), ("researcher", DONE, 1, 200)]
        assert [run.summary.started.parent for run in runs] == [None, runs[0].id]
    elif scenario == "handoff":
        assert [(agent, reason) for agent, reason, *_ in sink.tally()] == [("order_desk", DONE), ("researcher", DONE)]
        assert sink.totals()[1] == 300
    elif scenario in ("hung", "killed"):
        assert [run.verdict.state for run in runs] == ["working"]
        assert [run.verdict.state for run in sink.runs(after=301)] == ["uncertain"]
    else:
        steps = {"loop": 19, "loop_nocontent": 19, "inject": 3}.get(scenario, 2)
        assert sink.tally() == [("order_desk", DONE, steps, TOKENS_LEFT.get(names(path), 100 * (steps + 1)))]
        assert ("needs_human" in history(runs[0])) == scenario.startswith("approval")
        after = {"loop": "a loop", "inject": "a loop", "false_success": "a failed or denied action"}
        assert runs[0].summary.claimed_after == after.get(scenario)
        if scenario.startswith("loop"):
            assert ("loop" in history(runs[0])) == (scenario == "loop")
    assert all(run.summary.started.versions["adapter"] == "otlp/1" for run in runs)
    assert not CONTENT.search(msgspec.json.encode(list(sink.stored.values())).decode())


@each_of(SHORT)
def test_a_file_and_either_encoding_give_the_same(path):
    exports = exports_in(path)
    live, report = Sink(*exports), headway.check(path, now="last")
    assert not report.problems
    assert sorted((run.run, run.reason) for run in report.runs) == sorted((r.id, r.verdict.reason) for r in live.runs())
    assert Sink().send(*exports, protobuf=True).stored == live.stored


@each_of(SHORT)
def test_redelivery_after_a_restart_at_any_point_counts_nothing_twice(path):
    exports = exports_in(path)
    whole = Sink(*exports)
    for cut in range(1, len(exports) + 1):
        again = Sink(*exports[:cut]).restart().send(*one_by_one(exports[cut - 1 : cut]), *exports[cut:])
        assert again.totals() == whole.totals()
        assert "conflicting_evidence" not in again.reasons()


@each_of(TRIMMED)
def test_a_batch_that_could_not_be_stored_is_whole_when_sent_again(path):
    exports, sink = exports_in(path), Sink()
    for request in exports:
        sink.send(request, lost=True).send(request)
    assert sink.tally() == Sink(*exports).tally()
    assert sink.send(*one_by_one(exports)).tally() == Sink(*exports).tally()


def test_metrics_tell_a_hung_process_from_a_dead_one():
    exports = exports_in(CAPTURES / "pydantic-ai.hung.jsonl")
    assert "resourceMetrics" in exports[-1]
    assert Sink(*exports[:-1]).send(exports[-1], after=290).reasons(after=30) == ["no_progress_signal"]
    stranger = json.loads(json.dumps(exports[-1]).replace("service.instance.id", "other"))
    assert Sink(*exports[:-1]).send(stranger, after=290).reasons(after=30) == ["silent"]
