"""Report runs with only the SDK installed, to a server from another environment, and read their verdicts back."""

import json
import re
import subprocess
import sys
import time
from importlib.metadata import distributions
from urllib.request import urlopen

import headway


def report_a_loop() -> None:
    with headway.run(agent="light") as run:
        for _ in range(4):
            run.tool("search", input={"query": "tides"}, output="Error: no such index", ok=False)
        run.usage(model="gpt-4o-mini", input_tokens=1000)
        assert run.inbox() == []


def report_a_span() -> None:
    from opentelemetry.sdk.trace import TracerProvider

    headway.instrument(provider := TracerProvider())
    tracer = provider.get_tracer("application")
    with tracer.start_as_current_span("invoke_agent traced"):
        tracer.start_span("execute_tool search").end()
        tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat"}).end()
    provider.shutdown()


def finished(address: str, agent: str) -> dict:
    deadline = time.monotonic() + 60
    while True:
        with urlopen(f"{address}/api/v1/runs?agent={agent}&state=unverified", timeout=30) as reply:
            if runs := json.load(reply)["runs"]:
                return runs[0]
        assert time.monotonic() < deadline, f"the run of {agent} did not finish"
        time.sleep(0.2)


def main(environment: str) -> None:
    if environment == "alone":
        assert {each.name for each in distributions()} == {"headway-sdk", "msgspec", "xxhash"}
    with subprocess.Popen(["headway", "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout and re.search(r"http://[\d.:]+", server.stdout.readline())
            assert address, "headway serve did not start"
            report_a_loop()
            run = finished(address[0], "light")
            assert run["steps"] == 4
            assert run["cost_usd"] > 0
            assert "stuck" in {change["state"] for change in run["history"]}
            if environment != "alone":
                report_a_span()
                finished(address[0], "traced")
        finally:
            server.terminate()


main(sys.argv[1])
