"""Use an installed Headway as a newcomer: check the examples, serve events, send an alert, and open the demo."""

import json
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@contextmanager
def running(*command: str) -> Iterator[httpx.Client]:
    with subprocess.Popen(["headway", *command, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout and re.search(r"http://[\d.:]+", process.stdout.readline())
            assert address, f"headway {command[0]} did not start"
            with httpx.Client(base_url=address[0], timeout=30) as client:
                yield client
        finally:
            process.send_signal(signal.SIGTERM)


def until(look: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not look():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def agent_span() -> bytes:
    now, export = time.time_ns(), ExportTraceServiceRequest()
    spans = export.resource_spans.add().scope_spans.add().spans
    span = spans.add(trace_id=b"t" * 16, span_id=b"s" * 8, start_time_unix_nano=now - 1, end_time_unix_nano=now)
    for key, value in (("gen_ai.operation.name", "invoke_agent"), ("gen_ai.agent.name", "traced")):
        span.attributes.add(key=key).value.string_value = value
    return export.SerializeToString()


def send_an_alert() -> None:
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        Thread(target=receiver.handle_request, daemon=True).start()
        (config := Path.home() / "alerts.toml").write_text(
            f'[[notify]]\nurl = "json://127.0.0.1:{receiver.server_port}"'
        )
        subprocess.run(["headway", "notify", "test", "--config", config], check=True, stdout=subprocess.DEVNULL)


def main(examples: str) -> None:
    checked = subprocess.run(["headway", "check", examples, "--now", "last", "--json"], stdout=subprocess.PIPE)
    assert checked.returncode == 1
    assert {"stuck", "verified"} <= {run["state"] for run in json.loads(checked.stdout)["runs"]}

    for arguments in (["check", "--help"], ["init"]):
        subprocess.run(["headway", *arguments], check=True, stdout=subprocess.DEVNULL)
    send_an_alert()
    with running("serve") as server:
        event = {"id": "1", "run": "newcomer", "source": "shell", "kind": "failed"}
        usage = event | {"id": "0", "kind": "usage", "model": "gpt-4o-mini", "input_tokens": 1000}
        server.post("/api/v1/events", json=[usage, event]).raise_for_status()
        server.post("/v1/traces", content=agent_span(), headers={"Content-Type": "application/x-protobuf"})
        until(lambda: "newcomer" in server.get("/").text and server.get("/api/v1/runs?agent=traced").json()["runs"])
        assert server.get("/api/v1/runs/newcomer").json()["cost_usd"] > 0
        assets = re.findall(r'"(/static/[^"]+)"', server.get("/").text)
        assert assets
        assert all(server.get(path).is_success for path in assets)

    with running("demo") as demo:
        until(lambda: demo.get("/api/v1/runs?state=working").json()["runs"])


main(sys.argv[1])
