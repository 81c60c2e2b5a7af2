"""Measure the server with a company's fleet.

python -m benchmarks.scale [deadlines] [history] [soak] [--postgres]
"""

import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from statistics import median

import psycopg

from benchmarks.serve import call, cpu_s, judged, megabytes
from tests.live import Server, until
from tests.postgres import Postgres

OPEN_RUNS = 100_000
STEPS = 10
SOAK_S = 600

ON_POSTGRES = "--postgres" in sys.argv
_names = count()
_rng = random.Random(1)


class Bench(Server):
    database: Postgres | None = None

    @property
    def disk_megabytes(self) -> float:
        if self.database is None:
            return sum(path.stat().st_size for path in self.data.glob("headway.db*")) / 1e6
        with psycopg.connect(self.database.url) as connection:
            return next(connection.execute("select pg_database_size(current_database())"))[0] / 1e6


@contextmanager
def fresh_server(config: str = "") -> Iterator[Bench]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (home / "headway.toml").write_text(config)
        database = stack.enter_context(Postgres(durable=True)) if ON_POSTGRES else None
        arguments = ["--config", home / "headway.toml", *(["--database", database.url] if database else [])]
        server = Bench(home / "data", *arguments, env={"PATH": os.environ["PATH"], "HOME": str(home)})
        server.database = database
        yield stack.enter_context(server)


def send_runs(server: Server, number: int, *, steps: int, finished: bool) -> int:
    """Return how many events they had. Ids are random, as real ones are, so that no index is only appended to."""
    sent, at_once = 0, 500 // (steps + 2)
    for first in range(0, number, at_once):
        rows = []
        for _ in range(min(at_once, number - first)):
            names = {"run": f"{_rng.getrandbits(96):024x}", "source": "agent"}
            rows.append(names | {"id": "start", "kind": "started", "window_s": 7200})
            rows += [call(names["run"], step, _rng) for step in range(steps)]
            rows += [names | {"id": "done", "kind": "claimed_done"}] if finished else []
        server.send(rows).raise_for_status()
        sent += len(rows)
    return sent


def deadlines() -> None:
    with fresh_server() as server:
        peak = 0.0
        for _ in range(100):
            send_runs(server, OPEN_RUNS // 100, steps=3, finished=False)
            peak = max(peak, megabytes(server))
        judged(server)
        assert server.get("stats")["runs"] == {"working": OPEN_RUNS}
        time.sleep(12)  # The server compiles its templates once it is no longer busy.
        before = cpu_s(server)
        time.sleep(10)
        print(f"{OPEN_RUNS:,} open runs: {max(peak, megabytes(server)):.0f} MB at most", end=", ")
        print(f"{(cpu_s(server) - before) / 10:.1%} of a core when quiet")
        for together in (1, 1000):
            print(f"  {together:,} falling due together: the last fired {lateness_s(server, together):.2f} s late")


def lateness_s(server: Server, together: int) -> float:
    """Runs promise a heartbeat every two seconds, and send none."""
    job = f"lapsing-{next(_names)}"
    start = {"id": "start", "kind": "started", "source": "agent", "heartbeat_s": 2, "job": job}
    server.send([start | {"run": f"{job}-{number}"} for number in range(together)]).raise_for_status()
    lapsed = server.get("stats")["runs"].get("unreachable", 0) + together
    until(lambda: time.sleep(0.1) or server.get("stats")["runs"].get("unreachable") == lapsed)
    seen_at = time.time()
    return seen_at - datetime.fromisoformat(server.get("runs", job=job, limit=1)["runs"][0]["since"]).timestamp()


def history() -> None:
    def rate(server: Server) -> float:
        began = time.perf_counter()
        sent = send_runs(server, 1500, steps=STEPS, finished=True)
        judged(server)
        return sent / (time.perf_counter() - began)

    with fresh_server() as small, fresh_server() as large:
        stored = [
            send_runs(each, runs, steps=STEPS, finished=True) for each, runs in ((small, 10_000), (large, 100_000))
        ]
        judged(large)
        rates = [median(each) for each in zip(*((rate(small), rate(large)) for _ in range(5)), strict=True)]
    for events, per_s in zip(stored, rates, strict=True):
        print(f"on {events:,} stored events: {per_s:,.0f} native events/s, stored and judged")
    print(f"ten times the history slows ingest by {1 - rates[1] / rates[0]:.0%}")


def soak() -> None:
    with fresh_server('retention = "60s"') as server:
        began = time.monotonic()
        for second in range(1, SOAK_S + 1):
            send_runs(server, 40, steps=STEPS, finished=True)
            time.sleep(max(began + second - time.monotonic(), 0))
            if second % 60 == 0:
                held = f"{server.get('stats')['events']:,} events"
                print(
                    f"minute {second // 60}: {megabytes(server):.0f} MB, {server.disk_megabytes:.0f} MB on disk, {held}"
                )


if __name__ == "__main__":
    for name in [name for name in sys.argv[1:] if name != "--postgres"] or ["deadlines", "history", "soak"]:
        {"deadlines": deadlines, "history": history, "soak": soak}[name]()
