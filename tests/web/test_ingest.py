import gzip
import json
import resource

import pytest

from benchmarks.crashes import survive
from benchmarks.tools import otlp_load
from headway.client import spool
from headway.web.api.ingest import MAX_EVENTS_BODY
from tests import live
from tests.story import Story

PROTOBUF = {"Content-Type": "application/x-protobuf"}


def spans():
    return otlp_load.body(list(otlp_load.spans(runs=2, steps=3, seed=1)))


def beat(number, run="a", **fields):
    return {"id": f"e{number}", "run": run, "kind": "heartbeat", "source": "test", **fields}


@pytest.mark.parametrize(
    "spell",
    [
        lambda rows: "\n".join(map(json.dumps, rows)),
        lambda rows: "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)) + "\r\n",
        json.dumps,
        lambda rows: "\n" + json.dumps(rows, indent=2),
    ],
    ids=["lines", "as Notepad saves them", "array", "pretty array"],
)
def test_a_batch_is_taken_however_it_is_spelt(shared_server, request, spell):
    run = request.node.name
    reply = shared_server.http.post("/api/v1/events", content=spell([beat(1, run), beat(2, run, kind="failed")]))
    assert (reply.status_code, reply.json()) == (200, {"accepted": 2, "rejected": []})
    assert shared_server.verdicts(operation=run) == {run: "failed/failed"}


def test_bad_items_are_named_and_the_good_ones_kept(shared_server):
    deep = json.dumps(beat(5, "mixed", extra=json.loads("[" * 101 + "]" * 101)))
    lines = [
        beat(1, "mixed", kind="faild"),
        beat(2, "mixed", kind="failed"),
        beat(3, "x" * 513),
        beat(4, kind="monitor_blind"),
    ]
    body = "\n".join([*map(json.dumps, lines), "", "{not json", deep, "[" * 100_000])
    reply = shared_server.http.post("/api/v1/events", content=body)
    assert (reply.status_code, reply.json()["accepted"]) == (400, 1)
    causes = ["did you mean 'failed'", "`run`", "only the server", "not valid JSON", "100 deep", "nested too deeply"]
    rejected = reply.json()["rejected"]
    assert [(each["item"], each["line"]) for each in rejected] == [(1, 1), (3, 3), (4, 4), (5, 6), (6, 7), (7, 8)]
    assert all(cause in each["cause"] for cause, each in zip(causes, rejected, strict=True))
    assert shared_server.verdicts(operation="mixed") == {"mixed": "failed/failed"}


def test_the_server_s_clock_decides_ages(shared_server):
    promise = {"kind": "started", "heartbeat_s": 10, "observed_at": "2020-01-01T00:00:00Z"}
    shared_server.send([beat(1, "fresh", **promise), beat(1, "held", **promise, held_s=40)])
    assert shared_server.verdicts(operation="fresh") == {"fresh": "working/starting"}
    assert shared_server.verdicts(operation="held") == {"held": "unreachable/heartbeat_lapsed"}


@pytest.mark.parametrize(
    ("body", "encoding", "status", "cause"),
    [
        (lambda: b" " * (MAX_EVENTS_BODY + 1), "", 413, "16 MiB"),
        (lambda: iter([b" " * MAX_EVENTS_BODY, b" "]), "", 413, "16 MiB"),
        (lambda: gzip.compress(b" " * (MAX_EVENTS_BODY + 1)), "gzip", 413, "16 MiB"),
        (lambda: b"{}\n" * 50_001, "", 413, "50,000 events"),
        (lambda: b"plain", "gzip", 400, "not valid gzip"),
        (lambda: gzip.compress(b"{}")[:-4], "gzip", 400, "cut short"),
        (lambda: b"{}", "br", 415, "Content-Encoding"),
    ],
)
def test_a_body_past_a_limit_is_refused_with_the_cause(shared_server, body, encoding, status, cause):
    reply = shared_server.http.post("/api/v1/events", content=body(), headers={"Content-Encoding": encoding})
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_otlp_is_taken_packed_and_counted_once(server):
    body = spans()
    packed = server.http.post(
        "/v1/traces", content=gzip.compress(body), headers=PROTOBUF | {"Content-Encoding": "gzip"}
    )
    assert (packed.status_code, packed.content, packed.headers["content-type"]) == (200, b"", "application/x-protobuf")
    once = server.runs(), server.get("stats")["events"]
    server.stop(kill=True)
    server.start().http.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()
    assert [(run["state"], run["steps"]) for run in once[0]] == [("unverified", 3)] * 2
    assert [(run["state"], run["tokens"]) for run in server.runs()] == [
        (run["state"], run["tokens"]) for run in once[0]
    ]
    assert server.get("stats")["events"] == once[1]


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
def test_otlp_is_answered_in_the_encoding_of_the_request(shared_server, signal):
    def post(body, content_type):
        reply = shared_server.http.post(f"/v1/{signal}", content=body, headers={"Content-Type": content_type})
        return reply.status_code, reply.headers["content-type"].partition(";")[0], reply.content

    assert post(b"{}", "application/json; charset=utf-8") == (200, "application/json", b"{}")
    assert post(b"", "application/x-protobuf") == (200, "application/x-protobuf", b"")
    status, content_type, reply = post(b"{", "application/json")
    assert (status, content_type, "message" in json.loads(reply)) == (400, "application/json", True)
    assert post(b"\xff\xff", "application/x-protobuf")[:2] == (400, "application/x-protobuf")
    assert post(b"", "text/plain")[0] == 415


def test_a_full_disk_gives_503_and_nothing_acknowledged_is_lost(server):
    assert server.send([beat(0)]).status_code == 200
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, ((server.data / "headway.db-wal").stat().st_size, hard))
    batch = [beat(number) for number in range(1, 2001)]
    refused = server.send(batch)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert server.http.post("/v1/traces", content=spans(), headers=PROTOBUF).status_code == 503
    assert server.http.get("/healthz").status_code == 503
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    assert server.get("stats")["events"] == 1
    assert server.send(batch).status_code == 200
    assert (server.get("stats")["events"], server.http.get("/healthz").status_code) == (2001, 200)


def test_what_was_spooled_while_the_server_was_down_arrives_with_its_own_time(tmp_path):
    story = Story().start("a").fails()
    spool.write(str(tmp_path / "data"), story.rows)
    spool.write(str(tmp_path / "data"), [{"kind": "nonsense"}, *Story("other").start("b").rows])
    with live.Server(tmp_path / "data") as server:
        live.until(lambda: not spool.files(str(server.data)))
        runs = {run["run"]: run for run in server.runs()}
        assert (runs["a"]["state"], runs["a"]["started_at"], "b" in runs) == ("failed", "2026-07-24T18:00:00Z", True)
        assert "line 1: an event needs" in server.get("sources")["problems"][0]
        (kept,) = server.data.glob("spool/*.bad")
        kept.unlink()
        live.until(lambda: not server.get("sources")["problems"])


def test_killing_the_server_under_load_loses_nothing_acknowledged_and_counts_nothing_twice(server):
    sent, stored, counted = survive(server, kills=2)
    assert sent == stored == counted > 0
