import json
import subprocess
import sys

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import headway
from headway.otlp.receiver import status_response
from headway.otlp.router import Router
from headway.runtimes.api import BatchBuilder, Environment
from tests.otlp.telemetry import (
    CAPTURES,
    Receiver,
    Sink,
    agent,
    as_protobuf,
    attributes,
    chat,
    export,
    exports_in,
    span,
    tool,
)

TABLES = Router(BatchBuilder(Environment()), ()).tables
HEALTHY = [export(chat(2, 1, 1), tool(3, 1, 2)), export(agent(1, 0, 3))]


def receive(body, *, is_json, signal="traces"):
    return Receiver().receive(signal, body, is_json=is_json, received_at=1.0)[0]


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
def test_an_empty_request_succeeds(signal):
    assert receive(b"", is_json=False, signal=signal) == b""
    assert receive(b"{}", is_json=True, signal=signal) == b"{}"


@pytest.mark.parametrize(
    ("body", "is_json", "cause"),
    [
        (b"\xffMARKER", False, "not a protobuf export of traces"),
        (b'{"MARKER', True, "not valid JSON"),
        (b'["MARKER"]', True, "Expected `object`"),
        (b'{"resourceSpans": "MARKER"}', True, "resourceSpans"),
        (b'{"resourceLogs": []}', True, "needs `resourceSpans`"),
        (b"[" * 100_000, True, "nested too deeply"),
    ],
    ids=range(6),
)
def test_an_undecodable_body_is_refused_without_quoting_it(body, is_json, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        receive(body, is_json=is_json)
    assert "MARKER" not in str(refusal.value)


def test_bad_spans_are_named_and_the_good_ones_kept():
    bad = [chat(3, 1, 1) | {"traceId": "00"}, chat(4, 1, 1, {"gen_ai.usage.input_tokens": -1})]
    sink = Sink().send(export(chat(2, 1, 1), *bad), protobuf=True)
    partial = ExportTraceServiceResponse.FromString(sink.reply).partial_success
    assert (partial.rejected_spans, sink.totals()) == (2, (0, 100))
    assert "span 2: its trace id" in partial.error_message
    assert "span 3: a token count" in partial.error_message

    sink = Sink(export(chat(2, 1, 1) | {"spanId": "MARKER"}, chat(3, 1, 1)))
    partial = {"rejectedSpans": "1", "errorMessage": "span 1: `spanId` is neither hexadecimal nor base64"}
    assert (json.loads(sink.reply), sink.totals()) == ({"partialSuccess": partial}, (0, 100))


def test_json_may_have_capital_hex_plain_numbers_nulls_and_unknown_fields():
    plain = chat(0xAB, 0xCD, 1)
    loose = plain | {
        "spanId": plain["spanId"].upper(),
        "endTimeUnixNano": int(plain["endTimeUnixNano"]),
        "events": None,
        "new": 1,
    }
    assert Sink(export(loose)).stored == Sink(export(plain)).stored


def test_an_error_is_a_google_rpc_status():
    assert status_response("no", is_json=False) == b"\x12\x02no"
    assert json.loads(status_response("no", is_json=True)) == {"message": "no"}


WORDS = [
    "chat",
    "execute_tool",
    "invoke_agent",
    "TOOL",
    "tool",
    "GraphInterrupt",
    "api_request",
    "tool_result",
    "codex.tool_result",
    "codex.user_prompt",
    "{}",
    "[1]",
]
VALUES = st.one_of(
    st.sampled_from(WORDS),
    st.text(max_size=3),
    st.just("x" * 600),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_infinity=False, allow_nan=False),
    st.booleans(),
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(1, 5),
            st.integers(0, 5),
            st.sampled_from([*WORDS[:3], "plan", None]),
            st.integers(1, 2),
            st.dictionaries(st.sampled_from(sorted(TABLES.span)), VALUES),
        ),
        max_size=8,
        unique_by=lambda row: (row[0], row[3]),
    )
)
def test_any_spans_give_valid_events(rows):
    spans = [span(id, parent, kind, n, values, trace=trace) for n, (id, parent, kind, trace, values) in enumerate(rows)]
    sink = Sink().send(export(*spans), protobuf=True).restart(recall=False).send(*map(export, spans), protobuf=True)
    assert "conflicting_evidence" not in sink.reasons()


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.sampled_from(WORDS), st.dictionaries(st.sampled_from(sorted(TABLES.log)), VALUES))
def test_any_log_record_gives_valid_events(event, values):
    named = {"event.name": event, "session.id": "s", "prompt.id": "p", "conversation.id": "t"} | values
    scoped = {"scope": {"name": "com.anthropic.claude_code"}, "logRecords": [{"attributes": attributes(named)}]}
    assert (
        "conflicting_evidence" not in Sink().send({"resourceLogs": [{"scopeLogs": [scoped]}]}, protobuf=True).reasons()
    )


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


@pytest.mark.parametrize(
    "encode",
    [
        as_protobuf,
        lambda each: zstandard.compress(as_protobuf(each)),
        lambda each: zstandard.compress(json.dumps(each).encode()),
    ],
    ids=["protobuf", "zstd protobuf", "zstd json"],
)
def test_a_collectors_binary_file_with_a_half_written_end(tmp_path, encode):
    source = CAPTURES / "pydantic-ai.hung.jsonl"
    (path := tmp_path / "traces.bin").write_bytes(
        framed(map(encode, exports_in(source))) + framed([encode(HEALTHY[0])])[:-9]
    )
    assert headway.check(path, now="last") == headway.check(source, now="last")


def test_a_trace_split_over_files_is_one_run_and_a_bad_line_is_named(tmp_path):
    (tmp_path / "a.json").write_text(f'{json.dumps(HEALTHY[0])}\n{{"other": 1}}\n')
    (tmp_path / "b.pb").write_bytes(as_protobuf(HEALTHY[1]))
    report = headway.check(tmp_path / "a.json", tmp_path / "b.pb", now="last")
    assert [(run.agent, run.state) for run in report.runs] == [("desk", "unverified")]
    assert [(problem.line, problem.cause[:18]) for problem in report.problems] == [(2, "not an OTLP export")]


def test_a_json_file_is_read_without_protobuf():
    script = (
        "import headway, sys; print(len(headway.check(sys.argv[1], now='last').runs), 'google.protobuf' in sys.modules)"
    )
    command = [sys.executable, "-c", script, CAPTURES / "strands.delegation.jsonl"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "2 False\n"
