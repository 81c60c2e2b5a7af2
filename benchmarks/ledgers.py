"""Measure what keeping ledgers adds to the CPU time of storing and judging events.

python -m benchmarks.ledgers
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from headway.model.events import Event
from headway.storage.database import Database
from tests.server.harness import SteppedServer
from tests.story import Story

RUNS, ROUNDS, REPEATS = 250, 6, 5


def batches(steps: int) -> list[list[Event]]:
    """Each batch brings every run this many model requests and tool calls."""
    found: list[list[Event]] = [[] for _ in range(ROUNDS)]
    for number in range(RUNS):
        story = Story(f"operation-{number}").start("run", project=f"project-{number % 20}")
        for round, batch in enumerate(found):
            for step in range(steps):
                story.at(round * 60 + step + 1).spends(0.01, model="model", request=f"{round}:{step}")
                story.calls(f"read {round} {step}", f"part {round} {step}")
            batch += story.events()
            story.rows.clear()
    return found


def cpu_s(events: list[list[Event]], *, keeps_ledgers: bool) -> float:
    with tempfile.TemporaryDirectory() as folder, closing(Database(Path(folder, "headway.db"))) as database:
        server = SteppedServer(database)
        if not keeps_ledgers:
            del server.evaluator.subscribers.in_transaction["ledgers"]
        began = time.process_time()
        for round, batch in enumerate(events, start=1):
            server.store(batch)
            server.wait_until(round * 60)
        return time.process_time() - began


if __name__ == "__main__":
    for steps in (1, 10):
        events = batches(steps)
        pairs = [(cpu_s(events, keeps_ledgers=False), cpu_s(events, keeps_ledgers=True)) for _ in range(REPEATS)]
        without, with_them = map(min, zip(*pairs, strict=True))
        added_us = (with_them - without) / (RUNS * ROUNDS) * 1e6
        print(
            f"{2 * steps:2} events a verdict: {with_them / without:.2f} times the CPU, {added_us:.0f} µs more a verdict"
        )
