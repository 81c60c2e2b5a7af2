"""Measure the live monitor.

python -m benchmarks.serve [ingest] [fleet] [long] [idle]
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import httpx
import psutil

from headway.server.offload import IDLE_AFTER_S
from tests.live import Server, until

TOOLS = Path(__file__).with_name("tools")
ROUNDS = 5
OPEN_RUNS = 10_000
LONG_RUN_STEPS = 100_000


@contextmanager
def fresh_server() -> Iterator[tuple[Server, float]]:
    """With the seconds that it took to answer for the first time, on an empty data folder."""
    with tempfile.TemporaryDirectory() as home:
        began = time.perf_counter()
        with Server(Path(home, "data"), env={"PATH": os.environ["PATH"], "HOME": home}) as server:
            server.http.get("/healthz").raise_for_status()
            yield server, time.perf_counter() - began


def processes(server: Server) -> list[psutil.Process]:
    """The server and its workers."""
    return [own := psutil.Process(server.process.pid), *own.children()]


def cpu_s(server: Server) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in processes(server))


def megabytes(server: Server) -> float:
    return sum(each.memory_info().rss for each in processes(server)) / 1e6


def judged(server: Server) -> None:
    until(lambda: not server.get("stats")["unjudged"], 600)


def load(port: int) -> dict[str, float]:
    command = [sys.executable, TOOLS / "otlp_load.py", "--port", str(port), "--runs", "2000"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def floor_rate() -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listening() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, TOOLS / "floor_receiver.py", f"{folder}/db", str(port)]) as floor,
    ):
        try:
            until(listening)
            return load(port)["acked_per_s"]
        finally:
            floor.terminate()


def ingest() -> None:
    floors, rates, starts, idles, sizes = [], [], [], [], []
    for _ in range(ROUNDS):
        floors.append(floor_rate())
        with fresh_server() as (server, ready_s):
            starts.append(ready_s)
            idles.append(megabytes(server))
            sent = load(httpx.URL(server.url).port or 0)
            judged(server)
            rates.append(sent["spans"] / (time.time() - sent["began"]))
            stats = server.get("stats")
            assert sum(stats["runs"].values()) == 2000, stats
            server.stop()
            sizes.append(sum(path.stat().st_size for path in server.data.glob("headway.db*")) / stats["events"])
    print(f"floor: {median(floors):,.0f} spans/s ({min(floors):,.0f} to {max(floors):,.0f})")
    print(f"Headway, stored and judged: {median(rates):,.0f} spans/s ({min(rates):,.0f} to {max(rates):,.0f})")
    print(f"share of the floor: {median(rates) / median(floors):.2f}")
    print(
        f"ready in {median(starts):.1f} s, idle at {median(idles):.0f} MB, {median(sizes):.0f} bytes an event on disk"
    )


def idle() -> None:
    with fresh_server() as (server, _):
        load(httpx.URL(server.url).port or 0)
        judged(server)
        busy = megabytes(server)
        time.sleep(IDLE_AFTER_S + 15)
        workers = len(processes(server)) - 1
        print(f"after a flood: {busy:.0f} MB, and once idle {megabytes(server):.0f} MB with {workers} workers")


def call(run: str, step: int, rng: random.Random) -> dict[str, Any]:
    names = {"id": f"call-{step}", "run": run, "source": "agent", "kind": "tool_finished", "tool": "shell"}
    return names | {"ok": True, "input": f"cat part-{step}", "output": " ".join(rng.choices(WORDS, k=40))}


WORDS = ["".join(random.Random(number).choices("ghijklmnopqrstuvwxyz", k=6)) for number in range(20_000)]


def fleet() -> None:
    rng = random.Random(1)
    with fresh_server() as (server, _):
        for first in range(0, OPEN_RUNS, 200):
            runs = [f"run-{number}" for number in range(first, first + 200)]
            starts = [{"id": "start", "run": run, "source": "agent", "kind": "started"} for run in runs]
            server.send(starts + [call(run, step, rng) for run in runs for step in range(5)]).raise_for_status()
        judged(server)
        # The first period may hold work that a server does only once, such as compiling its templates.
        for period in ("first", "next"):
            before = cpu_s(server)
            time.sleep(30)
            share = (cpu_s(server) - before) / 30
            print(
                f"{OPEN_RUNS:,} quiet open runs, the {period} 30 s: {share:.1%} of a core, {megabytes(server):.0f} MB"
            )
        delays = verdict_delays(server, rng)
        middle, worst = median(delays), quantiles(delays, n=100)[98]
        print(f"evidence to verdict, beside 500 other events a second: median {middle:.2f} s, p99 {worst:.2f} s")


def verdict_delays(server: Server, rng: random.Random, samples: int = 600) -> list[float]:
    """From sending a question to a person until its verdict comes down the stream of changes."""
    sent_at: dict[str, float] = {}
    delays: list[float] = []

    def ask() -> None:
        for sample, number in enumerate(rng.sample(range(OPEN_RUNS), samples)):
            others = [call(f"run-{other}", 5 + sample, rng) for other in rng.sample(range(OPEN_RUNS), 25)]
            question = {"kind": "wait_started", "blocker": "you", "blocker_type": "human"}
            began = sent_at[f"run-{number}"] = time.perf_counter()
            server.send([*others, {"id": "ask", "run": f"run-{number}", "source": "agent"} | question])
            time.sleep(max(began + 0.05 - time.perf_counter(), 0))

    with server.http.stream("GET", "/api/v1/changes") as stream:
        asker = threading.Thread(target=ask)
        asker.start()
        for line in stream.iter_lines():
            if line.startswith("data: {") and (run := json.loads(line[6:]))["reason"] == "needs_human":
                delays.append(time.perf_counter() - sent_at[run["run"]])
            if len(delays) == samples:
                break
        asker.join()
    return delays


def long() -> None:
    rng, size = random.Random(1), 200
    steps = [call("long", step, rng) | {"source_seq": step} for step in range(LONG_RUN_STEPS)]
    batches = [steps[first : first + size] for first in range(0, len(steps), size)]
    for late in range(3, len(batches), 10):
        batches.insert(late + 3, batches.pop(late))
    tenths, tenth = [], len(batches) // 10
    with fresh_server() as (server, _):
        for first in range(0, len(batches), tenth):
            before = cpu_s(server)
            for batch in batches[first : first + tenth]:
                server.send(batch).raise_for_status()
                judged(server)
            tenths.append(cpu_s(server) - before)
        (run,) = server.runs()
        assert (run["steps"], run["state"]) == (LONG_RUN_STEPS, "working"), run
        print(f"one run of {LONG_RUN_STEPS:,} steps, a tenth of its batches late: {megabytes(server):.0f} MB")
    print(f"its last tenth costs {tenths[-1] / tenths[0]:.2f} times its first ({tenths[0]:.1f} s of processor time)")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["ingest", "fleet", "long", "idle"]:
        {"ingest": ingest, "fleet": fleet, "long": long, "idle": idle}[name]()
