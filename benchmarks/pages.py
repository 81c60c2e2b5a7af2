"""Measure the dashboard with 100,000 stored runs, 10,000 of them open. Then the History page over a month of them.

python -m benchmarks.pages
"""

import time
from collections.abc import Iterator
from itertools import islice
from statistics import median, quantiles
from threading import Event, Thread
from typing import Any

from benchmarks.serve import cpu_s, fresh_server, judged
from tests.live import Server

STORED, OPEN = 100_000, 10_000
RUNS_IN_AN_OPERATION = 2
LONG_RUN_CALLS = 20_000
MONTH_S = 29 * 86400
REQUESTS = 30
EVENTS_A_SECOND = 200
HISTORY_PATHS = ("/history", "/history?by=model", "/api/v1/report", "/api/v1/report?since=30d")
PATHS = (
    *HISTORY_PATHS,
    "/",
    "/?state=working&project=project-3",
    "/?q=agent-17",
    "/?q=nowhere",
    "/?only=working&page=20",
    "/schedules",
    "/incidents",
    "/?only=finished&q=nowhere",
    "/runs/run-0?operation=operation-0",
)

Row = dict[str, Any]


def story(number: int) -> Iterator[Row]:
    """The open runs are spread through the history. A tenth of them wait on a person, and a fifth on a system."""
    operation, place = divmod(number, RUNS_IN_AN_OPERATION)
    turn, is_over = divmod(operation, STORED // OPEN)
    yield {
        "kind": "started",
        "agent": f"agent-{number % 200}",
        "parent": f"run-{number - place}" if place else None,
        "runtime": ("claude-code", "codex", "python")[operation % 3],
        "project": f"project-{turn % 20}",
        "job": f"job-{turn % 30}" if is_over == 1 and not place else None,
        "window_s": 86400,
    }
    yield {"kind": "tool_finished", "call": "1", "tool": "read", "input": f"{number}", "output": f"part {number}"}
    if is_over:
        yield {"kind": "claimed_done"}
    elif turn % 10 < 3:
        blocker_type = "external" if turn % 10 else "human"
        yield {"kind": "wait_started", "wait": "1", "blocker": "someone", "blocker_type": blocker_type}


def named(number: int, id: object, row: Row) -> Row:
    operation = f"operation-{number // RUNS_IN_AN_OPERATION}"
    return {"id": f"{number}:{id}", "run": f"run-{number}", "operation": operation, "source": "bench"} | row


def fill(server: Server) -> None:
    rows = (named(number, id, row) for number in range(STORED) for id, row in enumerate(story(number)))
    while batch := list(islice(rows, 5000)):
        server.send(batch).raise_for_status()
    judged(server)
    states = server.get("stats")["runs"]
    assert (sum(states.values()), states["working"] + states["waiting"]) == (STORED, OPEN), states


def past_story(number: int) -> Iterator[Row]:
    """Runs of ten minutes and two requests, spread over a month. A tenth wait on a person, and half have a task."""
    age_s = (STORED - number) / STORED * MONTH_S + 600
    task = f"task-{number // 4 % 50}" if number % 4 < 2 else None
    labels = {"agent": f"agent-{number % 200}", "project": f"project-{number // 2 % 20}", "task": task}
    yield {"kind": "started", "window_s": 3600, "checks": ["tests"] if task else [], "held_s": age_s} | labels
    for request in (1, 2):
        usage = {"model": f"model-{number % 3 * request}", "cost_usd": (1 + number % 97) / 100}
        yield {"kind": "usage", "held_s": age_s - 200 * request} | usage
    if number % 10 == 0:
        yield {"kind": "wait_started", "wait": "1", "blocker": "you", "blocker_type": "human", "held_s": age_s - 420}
        yield {"kind": "wait_ended", "wait": "1", "held_s": age_s - 540}
    yield {"kind": "failed" if number % 23 == 0 else "claimed_done", "held_s": age_s - 600}


def fill_month(server: Server) -> None:
    for first in range(0, STORED, 1000):
        numbers = range(first, first + 1000)
        rows = [named(number, id, row) for number in numbers for id, row in enumerate(past_story(number))]
        check = {"kind": "outcome_checked", "check": "tests", "result": "passed", "source": "checker"}
        checks = [named(number, "check", check) for number in numbers if number % 4 < 2]
        server.send(rows + checks).raise_for_status()
    judged(server)
    assert server.get("report", since="30d")["totals"]["runs"] == STORED


def keep_busy(server: Server, stop: Event) -> None:
    """Heartbeats from open runs, so that the server is evaluating while pages are read."""
    numbers = range(0, STORED, RUNS_IN_AN_OPERATION * STORED // OPEN)
    sent = 0
    while not stop.wait(0.1):
        beats = range(sent, sent := sent + EVENTS_A_SECOND // 10)
        server.send([named(numbers[beat % len(numbers)], time.time_ns(), {"kind": "heartbeat"}) for beat in beats])


def measure(server: Server, path: str, label: str = "") -> None:
    took, cpu_before = [], cpu_s(server)
    for _ in range(REQUESTS):
        began = time.perf_counter()
        size = len(server.http.get(path).raise_for_status().content)
        took.append((time.perf_counter() - began) * 1000)
    print(
        f"{path + label:<60} median {median(took):4.0f} ms, 90th percentile {quantiles(took, n=10)[-1]:4.0f} ms,"
        f" first {took[0]:4.0f} ms; server's CPU {(cpu_s(server) - cpu_before) * 1000 / REQUESTS:4.0f} ms;"
        f" {size / 1000:4.0f} kB"
    )


def report(server: Server) -> None:
    for path in PATHS:
        measure(server, path)
    stop = Event()
    sender = Thread(target=keep_busy, args=(server, stop))
    sender.start()
    try:
        measure(server, "/", f" at {EVENTS_A_SECOND} events a second")
    finally:
        stop.set()
        sender.join()


def report_long_run(server: Server) -> None:
    calls = (
        {"kind": "tool_finished", "call": f"{call}", "tool": "read", "input": f"{call}", "output": f"part {call}"}
        for call in range(LONG_RUN_CALLS)
    )
    rows = (named(STORED, id, row) for id, row in enumerate([{"kind": "started"}, *calls]))
    while batch := list(islice(rows, 5000)):
        server.send(batch).raise_for_status()
    judged(server)
    operation = f"operation-{STORED // RUNS_IN_AN_OPERATION}"
    for path in (f"/runs/run-{STORED}?operation={operation}", f"/operations/{operation}"):
        measure(server, path, f", {LONG_RUN_CALLS:,} calls")


if __name__ == "__main__":
    with fresh_server() as (running, _):
        fill(running)
        report(running)
        report_long_run(running)
    with fresh_server() as (running, _):
        fill_month(running)
        for each in HISTORY_PATHS:
            measure(running, each, ", runs spread over a month")
