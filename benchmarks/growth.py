"""Measure how the server's work grows with a long log, with many open conversations, and with many waiters.

python -m benchmarks.growth [transcript] [conversations] [waiters]
"""

import io
import json
import os
import random
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

import httpx

from benchmarks.serve import cpu_s, fresh_server, judged, megabytes
from benchmarks.transcripts import CALLS_PER_PROMPT, FILE_LINES, Transcript
from tests.live import Server, until

TRANSCRIPT_BYTES = 134_000_000
ROUNDS = 3
APPENDS_PER_S, APPENDS_FOR_S = 2, 20
HEARTBEATS = 20


class Conversation:
    """A transcript in a home folder. A live one has a status file that names this process."""

    def __init__(self, home: str, seed: int) -> None:
        chance = random.Random(seed)
        self.id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        self._unwritten, self._seed = io.StringIO(), seed
        self.rows = Transcript(self._unwritten, chance, self.id, time.time() - 60)
        self._folder = Path(home, ".claude")

    def write(self) -> None:
        (folder := self._folder / "projects/-srv-demo-shop").mkdir(parents=True, exist_ok=True)
        with (folder / f"{self.id}.jsonl").open("a") as out:
            out.write(self._unwritten.getvalue())
        self._unwritten.seek(0)
        self._unwritten.truncate()

    def add_call(self) -> None:
        self.rows.at = max(self.rows.at, time.time() - 20)
        self.rows.work(FILE_LINES)
        self.write()

    def make_live(self) -> None:
        (folder := self._folder / "sessions").mkdir(exist_ok=True)
        status = {"pid": os.getpid(), "sessionId": self.id, "status": "busy", "statusUpdatedAt": time.time() * 1000}
        (folder / f"{self._seed}.json").write_text(json.dumps(status))


def server_in(home: str) -> Server:
    return Server(Path(home, "data"), env={"PATH": os.environ["PATH"], "HOME": home})


@contextmanager
def posting(server: Server) -> Iterator[list[float]]:
    """Post an event 20 times a second, and yield the time that each post takes."""
    waits, is_over = list[float](), threading.Event()

    def post() -> None:
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
            while not is_over.wait(0.05):
                event = {"id": uuid.uuid4().hex, "run": "other", "source": "agent", "kind": "heartbeat"}
                began = time.perf_counter()
                client.post("/api/v1/events", json=event).raise_for_status()
                waits.append(time.perf_counter() - began)

    (thread := threading.Thread(target=post)).start()
    try:
        yield waits
    finally:
        is_over.set()
        thread.join()


def await_calls(server: Server, conversation: Conversation, calls: int) -> None:
    """Wait until the conversation's latest run has this many calls."""
    deadline = time.monotonic() + 300
    while True:
        working = server.get("runs", operation=conversation.id, state="working")["runs"]
        if any(run["steps"] == calls for run in working):
            return
        assert time.monotonic() < deadline, working
        time.sleep(0.1)


def long_conversation(home: str, *, is_one_run: bool) -> tuple[Conversation, int]:
    """Return a long conversation that is still at work, and the number of calls in its last run."""
    conversation = Conversation(home, 1)
    rows, before = conversation.rows, 0
    rows.at -= 3 * 86400
    while rows.size < TRANSCRIPT_BYTES:
        if not rows.calls or (not is_one_run and rows.calls - before == CALLS_PER_PROMPT):
            if before := rows.calls:
                rows.stop()
            rows.prompt(rows.lines(3))
        rows.work(FILE_LINES)
    conversation.add_call()
    return conversation, rows.calls - before


def transcript() -> None:
    for name, is_one_run in (("many prompts", False), ("one prompt", True)):
        first, resumed, killed, first_cpu, append_cpu, killed_cpu = ([] for _ in range(6))
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as home:
                conversation, calls = long_conversation(home, is_one_run=is_one_run)
                with server_in(home) as server, posting(server) as waits:
                    before = cpu_s(server)
                    await_calls(server, conversation, calls)
                    first_cpu.append(cpu_s(server) - before)
                first.append(max(waits))
                for measured in ("processor", "waits", "without snapshots"):
                    for path in server.data.glob("replay-cache/*") if measured == "without snapshots" else ():
                        path.unlink()
                    with server_in(home) as server, ExitStack() as stack:
                        judged(server)
                        waits = [] if measured == "processor" else stack.enter_context(posting(server))
                        before = cpu_s(server)
                        conversation.add_call()
                        await_calls(server, conversation, calls := calls + 1)
                        spent_s = cpu_s(server) - before
                    if measured == "processor":
                        append_cpu.append(spent_s)
                    elif measured == "waits":
                        resumed.append(max(waits))
                    else:
                        killed.append(max(waits))
                        killed_cpu.append(spent_s)
        print(f"a transcript of {TRANSCRIPT_BYTES / 1e6:.0f} MB with {name}, worst of {ROUNDS} rounds")
        print(f"  first read: {max(first_cpu):.1f} s of processor time; a post waits at most {max(first):.2f} s")
        print(f"  one append after a restart: {max(append_cpu):.2f} s; a post waits at most {max(resumed):.2f} s")
        print(f"  the same with no snapshot: {max(killed_cpu):.1f} s; a post waits at most {max(killed):.2f} s")


def share_of_a_core(number: int) -> tuple[float, float]:
    """Return the server's load, and its memory, while this many live conversations share the appends."""
    with tempfile.TemporaryDirectory() as home:
        conversations = [Conversation(home, seed) for seed in range(number)]
        for each in conversations:
            each.rows.prompt("Mend the cart.")
            each.add_call()
            each.make_live()
        with server_in(home) as server:
            until(lambda: sum(server.get("stats")["runs"].values()) == number)
            time.sleep(12)  # The server compiles its templates soon after it starts.
            before, began = cpu_s(server), time.monotonic()
            for append in range(APPENDS_PER_S * APPENDS_FOR_S):
                conversations[append % number].add_call()
                time.sleep(max(began + (append + 1) / APPENDS_PER_S - time.monotonic(), 0))
            share = (cpu_s(server) - before) / (time.monotonic() - began)
            until(lambda: sum(run["steps"] for run in server.runs()) == sum(c.rows.calls for c in conversations))
            return share, megabytes(server)


def conversations() -> None:
    rounds = [(share_of_a_core(5), share_of_a_core(150)) for _ in range(ROUNDS)]
    few, many = (median(each[index][0] for each in rounds) for index in (0, 1))
    ratio = median(many[0] / few[0] for few, many in rounds)
    print(
        f"{APPENDS_PER_S} appends a second: {many:.1%} of a core with 150 conversations, {few:.1%} with 5: {ratio:.2f}"
    )
    print(f"  memory with 150: {rounds[-1][1][1]:.0f} MB")


def waiters() -> None:
    ids = map(str, count())

    def event(operation: int, run: str, kind: str, **fields: object) -> dict[str, object]:
        return {"id": next(ids), "operation": str(operation), "run": run, "source": run, "kind": kind, **fields}

    def heartbeats(operation: int, run: str) -> float:
        before = cpu_s(server)
        for _ in range(HEARTBEATS):
            server.send([event(operation, run, "heartbeat")]).raise_for_status()
            time.sleep(0.1)
            judged(server)
        return (cpu_s(server) - before) / HEARTBEATS

    with fresh_server() as (server, _):
        for size in (200, 2000):
            rows = [event(size, "lead", "started", window_s=3600)]
            for run in (f"waiter-{number}" for number in range(size)):
                rows += [event(size, run, "started", window_s=3600), event(size, run, "wait_started", blocker="lead")]
            server.send(rows).raise_for_status()
        judged(server)
        for run in ("waiter-0", "lead"):
            rounds = [(heartbeats(200, run), heartbeats(2000, run)) for _ in range(ROUNDS)]
            few, many = (median(each[index] for each in rounds) * 1000 for index in (0, 1))
            ratio = median(many / few for few, many in rounds)
            print(f"a heartbeat of {run}: {many:.1f} ms with 2,000 waiters, {few:.1f} ms with 200: {ratio:.2f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["transcript", "conversations", "waiters"]:
        {"transcript": transcript, "conversations": conversations, "waiters": waiters}[name]()
