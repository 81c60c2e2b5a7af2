"""A read returns a limited batch, and the size of batches changes nothing else."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import headway
from headway.runtimes import tail
from headway.runtimes.api import Batch, Environment, File
from headway.runtimes.logs import Logs
from headway.server.tail.ingest import LogContents
from headway.server.tail.snapshots import LogSnapshots
from headway.storage.snapshots import Snapshots
from tests.cli.command import EXAMPLES
from tests.runtimes.claude_code.transcript import Transcript
from tests.runtimes.following import read_all

HERE = Path(__file__).parent
SHARED = HERE.parents[2] / "shared/captures"
CAPTURES = [
    *sorted(HERE.glob("*/captures/*/")),
    *sorted([*EXAMPLES.glob("*.jsonl"), *SHARED.glob("otel/*/*.jsonl")]),
    *sorted([*SHARED.glob("claude-code/*/"), *SHARED.glob("codex/*/*/"), *SHARED.glob("openclaw/*/*/")]),
]
LATER = 1.9e9


def logs_in(path):
    logs = Logs(Environment())
    logs.add_named(File(path, path.name))
    return logs


def beat(number):
    return json.dumps({"id": number, "run": "a", "kind": "heartbeat", "source": "test", "observed_at": number}) + "\n"


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: "/".join(path.parts[-3:]))
def test_many_small_batches_equal_one_large_one(capture, monkeypatch):
    monkeypatch.setattr(tail, "MAX_BATCH_RECORDS", 10**9)
    whole = read_all(logs_in(capture), LATER)
    for records in (1, 7):
        monkeypatch.setattr(tail, "MAX_BATCH_RECORDS", records)
        parts = read_all(logs_in(capture), LATER)
        # A half-written last line is read again by every scan.
        parts.size = whole.size
        assert parts == whole


@pytest.mark.parametrize("runtime", ["claude_code", "codex", "openclaw"])
def test_each_runtime_stops_at_the_limit(runtime, monkeypatch):
    monkeypatch.setattr(tail, "MAX_BATCH_RECORDS", 1)
    for capture in HERE.glob(f"{runtime}/captures/*/"):
        batches = list(logs_in(capture).read_to_end())
        assert sum(batch.has_more for batch in batches) > 1
        assert max(len(batch.events) for batch in batches) <= 10


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("line", ["{broken", '{"type": "summary"}', '{"type": "unheard-of"}'])
def test_lines_that_give_no_event_count_towards_the_limit(line, pack, tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "MAX_BATCH_RECORDS", 10)
    path = Transcript(tmp_path, "session").user("Fix it").path
    path.write_bytes(pack(path.read_bytes() + f"{line}\n".encode() * 100))
    assert len(list(logs_in(path).read_to_end())) == 11


def test_large_records_are_limited_by_their_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "MAX_BATCH_BYTES", 1 << 20)
    (path := tmp_path / "log.jsonl").write_text("".join(" " * 100_000 + beat(number) for number in range(50)))
    batches = list(logs_in(path).read_to_end())
    assert max(batch.size for batch in batches) < 1.5 * tail.MAX_BATCH_BYTES
    assert sum(len(batch.events) for batch in batches) == 50


def test_the_last_batch_includes_what_was_written_between_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "MAX_BATCH_RECORDS", 2)
    (path := tmp_path / "log.jsonl").write_text(beat(1) + beat(2) + beat(3))
    found = Batch()
    for batch in logs_in(path).read_to_end():
        if not found.events:
            with path.open("a") as file:
                file.write(beat(4))
        found.extend(batch)
    assert [event.id for event in found.events] == ["1", "2", "3", "4"]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_broken_array_is_read_up_to_the_fault_which_is_named(indent, tmp_path):
    text = json.dumps([json.loads(beat(number)) | {"run": f"run-{number}"} for number in (1, 2, 3)], indent=indent)
    (path := tmp_path / "log.json").write_text(text.replace('"run-2"', "run-2"))
    report = headway.check(path, now="last")
    [problem] = report.problems
    assert ([run.run for run in report.runs], problem.line) == (["run-1"], 9 if indent else 1)
    assert problem.cause.startswith("not valid JSON: Expecting value at " + ("line 3 of" if indent else "column"))
    assert problem.cause.endswith("the records after it were not read")


@pytest.mark.parametrize("runtime", ["claude_code", "codex", "copilot_cli"])
def test_a_portable_reader_goes_on_from_its_snapshot(runtime, tmp_path):
    """Each capture's files are cut in half, and their readers restored before the rest is written."""
    whole = {
        path: path.read_bytes()
        for path in shutil.copytree(HERE / runtime / "captures", tmp_path / "logs").rglob("*.jsonl")
    }
    for path, text in whole.items():
        path.write_bytes(b"".join((lines := text.splitlines(keepends=True))[: len(lines) // 2]))
    staying, before, store = logs_in(tmp_path / "logs"), logs_in(tmp_path / "logs"), Snapshots(tmp_path, b"key")
    assert read_all(staying, LATER) == read_all(before, LATER)
    after = logs_in(tmp_path / "logs")
    for key in filter(before.is_portable, before):
        LogSnapshots(store, before, "checkpoint").save(key, LogContents(), {})
        after.open(key, after.files_of(key), LogSnapshots(store, after, "checkpoint").load(key, []).reader)
    for path, text in whole.items():
        path.write_bytes(text)
    expected, found = (
        [event for event in read_all(logs, LATER).events if event.source.partition("/")[0] == runtime.replace("_", "-")]
        for logs in (staying, after)
    )
    assert found == expected != []
