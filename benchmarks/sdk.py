"""What the SDK costs an agent: each call with the server up, down and hanging, a pool's worker, and the import.

    python benchmarks/sdk.py [--steps N] [--runs N] [--rounds N]

A step is a tool call with 2 KB of output, a usage report and a progress report, and the agent then pauses for a
millisecond. Afterwards a real server is given the spool, and every event must be there.

For the pool, each round does the same short runs of one step in a main process and in a pool's worker, in alternating
order. Their processor time, of all threads, includes sending or spooling the last event.
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

EVENTS_PER_STEP = 4
LARGE_ROWS = 500_000
IMPORTS = ("pass", "import headway", "import headway; headway.run")


def agent(steps: int) -> None:
    import headway

    times = defaultdict(list)
    clock, used = time.perf_counter, time.process_time()
    with headway.run(agent="benchmark", heartbeat_s=None) as run:
        for step in range(steps):
            output = f"line {step} of what the search found\n" * 60
            began = clock()
            with run.tool("search", input={"query": "prices", "page": step}) as call:
                call.output = output
            called = clock()
            run.usage(model="gpt-4o-mini", input_tokens=1200, output_tokens=150)
            counted = clock()
            run.progress(metric="pages", value=step)
            times["progress"].append(clock() - counted)
            times["usage"].append(counted - called)
            times["tool block"].append(called - began)
            time.sleep(0.001)
    for name, taken in times.items():
        median, tail = statistics.median(taken), statistics.quantiles(taken, n=100)[98]
        print(f"  {name:12} median {median * 1e6:5.1f} us, 99th percentile {tail * 1e6:5.0f} us")
    print(
        f"  processor time, all threads: {(time.process_time() - used) / steps / EVENTS_PER_STEP * 1e6:.0f} us an event"
    )
    print(time.time())


def large_result(field: str) -> None:
    """Print the agent's longest pause, at the call or while the sender works, and how far its memory rises."""
    import headway

    rows = [{"id": number, "name": f"customer {number}", "total": number / 7} for number in range(LARGE_ROWS)]
    began = time.perf_counter()
    json.dumps(rows[: LARGE_ROWS // 10])
    encoding_s = 10 * (time.perf_counter() - began)
    with headway.run(agent="benchmark") as run:
        time.sleep(0.5)
        before, longest = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, 0.0
        last = began = time.perf_counter()
        run.tool("query", **{"input": "select", "output": "done", field: rows})
        while last < began + 3:
            now = time.perf_counter()
            longest, last = max(longest, now - last), now
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    print(f"  as {field}: {longest * 1000:.0f} ms ({longest / encoding_s:.3f} of encoding them), {grown:.0f} MB more")


def short_runs(runs: int) -> float:
    """Return the processor time of a run."""
    import headway
    from headway.client import sender

    start_run, used = headway.run, time.process_time()
    for number in range(runs):
        with start_run(agent="benchmark") as run:
            with run.tool("search", input={"query": "prices", "page": number}) as call:
                call.output = f"result {number}"
            run.usage(model="gpt-4o-mini", input_tokens=1200, output_tokens=150)
            run.progress(metric="pages", value=number)
            run.done()
    sender.shared().flush()
    return (time.process_time() - used) / runs


def print_short_runs(place: str, runs: int) -> None:
    if place == "main":
        print(short_runs(runs))
        return
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(short_runs, [runs]))


def measure_pool(runs: int, rounds: int) -> None:
    costs = defaultdict(list)
    for number in range(rounds):
        for place in ("main", "worker")[:: -1 if number % 2 else 1]:
            # Otherwise the rounds together would fill the spool, and one of them would pay for trimming it.
            shutil.rmtree(Path(os.environ["HEADWAY_DATA"], "spool"), ignore_errors=True)
            argv = [sys.executable, __file__, "--short-runs-in", place, "--runs", str(runs)]
            costs[place].append(float(subprocess.check_output(argv)))
    ratios = sorted(worker / main for main, worker in zip(costs["main"], costs["worker"], strict=True))
    main_us, worker_us = (statistics.median(costs[place]) * 1e6 for place in ("main", "worker"))
    print(
        f"  a short run takes {main_us:.0f} us in the main process and {worker_us:.0f} us in a pool's worker:"
        f" {statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f} in {rounds} rounds)"
    )


@contextmanager
def serving(data: Path) -> Iterator[None]:
    argv = [sys.executable, "-m", "headway", "serve", "--port", "0", "--data", str(data)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        if not server.stdout or not server.stdout.readline():
            sys.exit("the server did not start")
        try:
            yield
        finally:
            server.terminate()


@contextmanager
def hanging(data: Path) -> Iterator[None]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        data.mkdir()
        (data / "url").write_text(f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield


def stored_events(data: Path) -> int:
    with serving(data):
        deadline = time.monotonic() + 60
        while any(data.glob("spool/*.ndjson")) and time.monotonic() < deadline:
            time.sleep(0.1)
        with build_opener(ProxyHandler({})).open(f"{(data / 'url').read_text().strip()}/api/v1/stats") as reply:
            return json.load(reply)["events"]


def measure_imports(rounds: int = 30) -> None:
    times = defaultdict(list)
    for code in IMPORTS * rounds:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        times[code].append(time.perf_counter() - began)
    print(f"Start of an interpreter, medians of {rounds}:")
    for code, taken in times.items():
        median = statistics.median(taken)
        print(f"  {code:28} {median * 1000:5.1f} ms  {median / statistics.median(times['pass']):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--agent", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--short-runs-in", help=argparse.SUPPRESS)
    parser.add_argument("--large", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.large:
        large_result(options.large)
        return
    if options.short_runs_in:
        print_short_runs(options.short_runs_in, options.runs)
        return
    if options.agent:
        agent(options.steps)
        return
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, CLAUDE_CONFIG_DIR=f"{home}/.claude", CODEX_HOME=f"{home}/.codex")
        os.environ.pop("HEADWAY_URL", None)
        os.environ["HEADWAY_DATA"] = str(data := Path(home, "large"))
        print(f"The agent's longest pause when a call has {LARGE_ROWS:,} rows:", flush=True)
        with serving(data):
            for field in ("output", "input") * 3:
                subprocess.run([sys.executable, __file__, "--large", field], check=True)
        for title, server in (("up", serving), ("down", nullcontext), ("hanging", hanging)):
            os.environ["HEADWAY_DATA"] = str(data := Path(home, title))
            with server(data):
                argv = [sys.executable, __file__, "--agent", "--steps", str(options.steps)]
                *lines, ended_at = subprocess.check_output(argv, text=True).splitlines()
                exit_s = time.time() - float(ended_at)
            print(f"Server {title}:", *lines, sep="\n")
            sent = options.steps * EVENTS_PER_STEP + 3
            print(f"  exit took {exit_s:.2f} s; the server then holds {stored_events(data)} events, of {sent} sent")
            os.environ["HEADWAY_DATA"] = str(data := Path(home, f"{title} pool"))
            with server(data):
                measure_pool(options.runs, options.rounds)
        measure_imports()


if __name__ == "__main__":
    main()
