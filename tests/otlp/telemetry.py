"""Write OTLP exports, deliver them, and judge what comes of them."""

import json
import pickle
from base64 import b64encode
from pathlib import Path

import msgspec
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from headway.engine.order import same_event
from headway.engine.report import judge_all
from headway.otlp.receiver import FrameworkReceiver, RuntimeReceiver
from headway.runtimes.api import Environment

CAPTURES = Path(__file__).with_name("captures")
SHARED = Path(__file__).parents[3] / "shared" / "captures"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the full captures are not here")

T0 = 1_800_000_000
SIGNALS = {"resourceSpans": "traces", "resourceLogs": "logs", "resourceMetrics": "metrics"}
REQUESTS = {
    "traces": ExportTraceServiceRequest,
    "logs": ExportLogsServiceRequest,
    "metrics": ExportMetricsServiceRequest,
}
_LISTS = {"resourceSpans": ("scopeSpans", "spans"), "resourceLogs": ("scopeLogs", "logRecords")}


def attributes(values):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]


def span(id, parent, operation, at, values=None, *, trace=1, since=None, error=False, **more):
    stated = {"gen_ai.operation.name": operation} if operation else {}
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": operation or "GET /",
        "startTimeUnixNano": str(int((T0 + (at - 0.5 if since is None else since)) * 1e9)),
        "endTimeUnixNano": str(int((T0 + at) * 1e9)),
        "status": {"code": 2, "message": "MARKER"} if error else {"code": 1},
        "attributes": attributes(stated | (values or {})),
        **more,
    }


def chat(id, parent, at, values=None, **more):
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    return span(id, parent, "chat", at, usage | (values or {}), **more)


def tool(id, parent, at, values=None, **more):
    content = {"gen_ai.tool.name": "look", "gen_ai.tool.call.arguments": "x", "gen_ai.tool.call.result": "the same"}
    return span(id, parent, "execute_tool", at, content | (values or {}), **more)


def agent(id, parent, at, name="desk", values=None, **more):
    return span(id, parent, "invoke_agent", at, {"gen_ai.agent.name": name} | (values or {}), **{"since": 0} | more)


def export(*spans, scope=""):
    resource = {"attributes": attributes({"service.name": "shop"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": list(spans)}]}]}


def exports_in(path):
    lines = map(json.loads, path.read_text().splitlines())
    return [request for line in lines if SIGNALS.keys() & (request := line.get("body", line))]


def one_by_one(exports):
    """The same records, each in a request of its own."""
    for request in exports:
        (key,) = request
        if key not in _LISTS:
            yield request
            continue
        scopes, records = _LISTS[key]
        singles = [
            (int(record.get("endTimeUnixNano", 0)), {key: [group | {scopes: [scoped | {records: [record]}]}]})
            for group in request[key]
            for scoped in group[scopes]
            for record in scoped[records]
        ]
        yield from (single for _, single in sorted(singles, key=lambda pair: pair[0]))


def as_protobuf(request):
    def with_base64_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    message = REQUESTS[SIGNALS[next(iter(request))]]()
    plain = json.loads(json.dumps(request), object_hook=with_base64_ids)
    return ParseDict(plain, message, ignore_unknown_fields=True).SerializeToString()


class Receiver:
    """Both stages of receiving. With `moves`, the first goes to another process, as it were, before each request."""

    def __init__(self, followed=(), waits=(), *, moves=False):
        self._runtimes, self._moves = RuntimeReceiver(Environment(), followed), moves
        self._frameworks = FrameworkReceiver(b"", self._runtimes.tables, waits)

    def receive(self, signal, body, *, is_json, received_at):
        if self._moves:
            self._frameworks = pickle.loads(pickle.dumps(self._frameworks))
        export, events = self._frameworks.receive(signal, body, is_json, received_at)
        reply, more = self._runtimes.receive(signal, export, is_json, received_at)
        return reply, events + more


class Sink:
    """A server in small: it keeps the first event under each id, and its receiver can be restarted."""

    def __init__(self, *exports):
        self.followed, self.stored, self.now = set(), {}, T0
        self.receiver = Receiver(self.followed)
        self.send(*exports)

    def restart(self, *, recall=True):
        waits = [wait.event for run in self.runs() for wait in run.summary.waits.values()] if recall else []
        self.receiver = Receiver(self.followed, waits)
        return self

    def send(self, *exports, protobuf=False, after=1, lost=False):
        for request in exports:
            self.now += after
            body = as_protobuf(request) if protobuf else json.dumps(request).encode()
            signal = SIGNALS[next(iter(request))]
            self.reply, events = self.receiver.receive(signal, body, is_json=not protobuf, received_at=self.now)
            for event in [] if lost else events:
                assert same_event(self.stored.setdefault(event.id, event), event)
                assert msgspec.msgpack.decode(msgspec.msgpack.encode(event), type=type(event)) == event
        return self

    def runs(self, after=0):
        found = [run for judge in judge_all(self.stored.values(), self.now + after) for run in judge.runs.values()]
        return sorted(found, key=lambda run: (run.summary.began_at, run.agent))

    def reasons(self, after=0):
        return [run.verdict.reason for run in self.runs(after)]

    def tally(self):
        """Each run's agent, reason, calls and input tokens."""
        return sorted((r.agent, r.verdict.reason, r.summary.steps, r.summary.spend.input_tokens) for r in self.runs())

    def totals(self):
        return sum(row[2] for row in self.tally()), sum(row[3] for row in self.tally())
