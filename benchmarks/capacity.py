"""Events stored and judged per second, by one replica and by two, in alternating rounds on one PostgreSQL.

python -m benchmarks.capacity [ROUNDS]

A second replica can add only what idle cores allow, so this also reports the processor time that the work took.
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import psycopg

from benchmarks.replicas import episode
from benchmarks.serve import cpu_s
from tests.live import Server
from tests.postgres import Postgres

RUNS, RUNS_A_REQUEST, SENDERS = 1500, 10, 4
POLL_S = 0.1


class Round(NamedTuple):
    events_per_s: float
    busiest_replica_s: float
    replicas_s: float
    database_s: float
    """These three are processor time."""


def requests(prefix: str, runs: int) -> list[str]:
    """Return request bodies of whole runs, of which four in five get into trouble or ask a question."""
    episodes = [episode(f"{prefix}-{number}", number % 5) for number in range(runs)]
    return [
        "".join(json.dumps(row) + "\n" for rows in episodes[start : start + RUNS_A_REQUEST] for row in rows)
        for start in range(0, runs, RUNS_A_REQUEST)
    ]


def store_and_judge(replicas: list[Server], bodies: list[str]) -> None:
    def send(replica: Server, body: str) -> None:
        replica.http.post("/api/v1/events", content=body).raise_for_status()

    with ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(send, cycle(replicas), bodies))
    while replicas[0].get("stats")["unjudged"]:
        time.sleep(POLL_S)


def database_cpu_s(postmaster: psutil.Process) -> float:
    total = sum(postmaster.cpu_times()[:4])
    for backend in postmaster.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(backend.cpu_times()[:2])
    return total


def measure(postgres: Postgres, count: int) -> Round:
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("drop schema public cascade; create schema public")
        postmaster = psutil.Process(connection.info.backend_pid).parent()
    assert postmaster
    with tempfile.TemporaryDirectory() as home, ExitStack() as servers:
        environment = {"PATH": os.environ["PATH"], "HOME": home}
        fresh = [
            Server(Path(home, f"{number}"), "--database", postgres.url, env=environment) for number in range(count)
        ]
        with ThreadPoolExecutor() as pool:
            replicas = list(pool.map(servers.enter_context, fresh))
        store_and_judge(replicas, warm_up := requests("warm-up", 100))
        bodies = requests("run", RUNS)
        before, database_before = [cpu_s(each) for each in replicas], database_cpu_s(postmaster)
        began = time.perf_counter()
        store_and_judge(replicas, bodies)
        elapsed_s = time.perf_counter() - began
        spent = [cpu_s(each) - earlier for each, earlier in zip(replicas, before, strict=True)]
        database_s = database_cpu_s(postmaster) - database_before
        events, stats = sum(body.count("\n") for body in bodies), replicas[0].get("stats")
        assert stats["events"] == events + sum(body.count("\n") for body in warm_up), stats
        return Round(events / elapsed_s, max(spent), sum(spent), database_s)


def main(rounds: int) -> None:
    with Postgres(durable=True) as postgres:
        results = [(measure(postgres, 1), measure(postgres, 2)) for _ in range(rounds)]
    for name, own in zip(("one replica", "two replicas"), zip(*results, strict=True), strict=True):
        middle, rates = Round(*map(median, zip(*own, strict=True))), [each.events_per_s for each in own]
        print(
            f"{name}: {middle.events_per_s:,.0f} events/s ({min(rates):,.0f} to {max(rates):,.0f}); processor time:"
            f" {middle.replicas_s:.1f} s in replicas, {middle.busiest_replica_s:.1f} s in the busiest,"
            f" {middle.database_s:.1f} s in PostgreSQL"
        )
    rate = median(two.events_per_s / one.events_per_s for one, two in results)
    busiest = median(two.busiest_replica_s / one.busiest_replica_s for one, two in results)
    print(f"two against one, on {os.cpu_count()} cores: {rate:.2f} of the rate, {busiest:.2f} of the busiest's time")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
