"""Three replicas under load, while the lead is killed and PostgreSQL crashes and comes back.

python -m benchmarks.replicas [SECONDS]
"""

import json
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil
import psycopg

import headway
from headway.model.events import ContractBound
from headway.storage.codec import decode_event
from headway.storage.replicas import _LEADER_LOCK as LEADER_LOCK
from tests.live import Server, until
from tests.notify.receivers import Webhook
from tests.postgres import Postgres
from tests.story import Story

SENDERS = 4
CONFIG = """
recoveries_per_hour = 1000000

[[notify]]
webhook = "{alerts}"

[[task]]
name = "loops"
match = {{ agent = "looper" }}
recovery.webhook = "{recoveries}"
"""

Row = dict[str, Any]


class Result(NamedTuple):
    acknowledged: int
    stored: int
    runs: int
    differing: list[str]
    """The runs whose verdict is not the one that `headway check` gives."""
    incidents: int
    unalerted: int
    repeated: int
    approved: int
    delivered: int
    delivered_twice: int


def episode(name: str, kind: int) -> list[Row]:
    """One of five kinds of run. The last is a deadlock across two operations."""
    story = Story(name).start(name, agent="looper" if kind == 2 else name, window_s=3600)
    for step in range(8):
        story.calls(f"read {step}", f"{name} {'new ' * step} part {chr(97 + step)}").spends(input_tokens=1)
    if kind == 0:
        story.claims_done()
    elif kind == 1:
        story.fails()
    elif kind == 2:
        story.repeats(6)
    elif kind == 3:
        story.asks()
    else:
        other = Story(f"{name}-peer").start(f"{name}-peer", window_s=3600).waits_on(name, blocker_operation=name)
        story.waits_on(f"{name}-peer", blocker_operation=f"{name}-peer")
        return numbered(story.rows) + numbered(other.rows)
    return numbered(story.rows)


def numbered(rows: list[Row]) -> list[Row]:
    return [row | {"source_seq": number} for number, row in enumerate(rows)]


def batches(sender: int) -> Iterator[list[Row]]:
    """Ten runs at a time, cut up and shuffled, so that each reaches several replicas and out of order."""
    rng = random.Random(sender)
    for round in count():
        rows = [row for run in range(10) for row in episode(f"run-{sender}-{round}-{run}", run % 5)]
        rng.shuffle(rows)
        yield from (rows[start : start + 50] for start in range(0, len(rows), 50))
        yield []


def lead_among(replicas: list[Server], database: str) -> Server | None:
    with psycopg.connect(database) as connection:
        query = "select client_port from pg_locks join pg_stat_activity using (pid) where locktype = 'advisory'"
        ports = {port for (port,) in connection.execute(f"{query} and objid = {LEADER_LOCK}")}
    for replica in replicas:
        if any(each.laddr.port in ports for each in psutil.Process(replica.process.pid).net_connections()):
            return replica
    return None


def approve_all(replica: Server, over: threading.Event) -> None:
    """Every replica has an operator, and they race."""
    while not over.wait(0.5):
        with suppress(httpx.HTTPError):
            for each in replica.get("recoveries", state="proposed", limit=5)["recoveries"]:
                replica.http.post(f"/api/v1/recoveries/{each['id']}/approve", headers=replica.credential("operator"))


def sent_events_in(database: str) -> int:
    """Less those that bind a run to its task, which the servers add."""
    with psycopg.connect(database) as connection:
        bodies = connection.execute("select body from events")
        return sum(not isinstance(decode_event(body, "", 0), ContractBound) for (body,) in bodies)


def ordeal(folder: Path, seconds: float) -> Result:
    with Postgres(durable=True) as database, Webhook() as webhook, Webhook() as courier, ExitStack() as servers:
        (config := folder / "headway.toml").write_text(CONFIG.format(alerts=webhook.url, recoveries=courier.url))
        arguments = ("--database", database.url, "--config", config)
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        with ThreadPoolExecutor() as pool:
            fresh = [Server(folder / f"replica-{number}", *arguments, env=environment) for number in range(3)]
            replicas = list(pool.map(servers.enter_context, fresh))
        acknowledged: list[Row] = []
        over = threading.Event()

        def send(sender: int) -> None:
            for batch in batches(sender):
                if not batch and over.is_set():
                    return
                while batch:
                    with suppress(httpx.TransportError):
                        if (status := random.choice(replicas).send(batch).status_code) == 200:
                            acknowledged.extend(row | {"observed_at": time.time()} for row in batch)
                            break
                        assert status in (429, 503), status
                    time.sleep(0.1)

        with ThreadPoolExecutor(SENDERS + len(replicas)) as pool:
            senders = [pool.submit(send, sender) for sender in range(SENDERS)]
            senders += [pool.submit(approve_all, replica, over) for replica in replicas]
            try:
                time.sleep(seconds / 3)
                (lead := until(lambda: lead_among(replicas, database.url))).process.kill()
                time.sleep(seconds / 3)
                database.crash()
                database.start()
                time.sleep(seconds / 3)
            finally:
                over.set()
        for sender in senders:
            sender.result()
        survivor = next(each for each in replicas if each is not lead)
        return compare(survivor, database.url, acknowledged, webhook, courier, folder)


def pages(server: Server, name: str, **filters: object) -> Iterator[Row]:
    cursor: Row | None = {}
    while cursor is not None:
        page = server.get(name, limit=1000, **filters, **cursor)
        yield from page[name]
        cursor = page["next"] and {"cursor": page["next"]}


def compare(
    server: Server, database: str, acknowledged: list[Row], webhook: Webhook, courier: Webhook, folder: Path
) -> Result:
    until(lambda: not server.get("stats")["unjudged"], 120)
    live = {r["run"]: (r["reason"], r["attention"], r["steps"], r["tokens"]["input"]) for r in pages(server, "runs")}
    (log := folder / "events.jsonl").write_text("".join(json.dumps(row) + "\n" for row in acknowledged))
    checked = {r.run: (r.reason, r.attention, r.steps, r.tokens.input) for r in headway.check(log).runs}
    owed = {each["run"] for each in pages(server, "runs", state=["failed", "waiting"], attention=True)}

    def alerted() -> Counter[str]:
        told = [id for each in webhook.messages if each["kind"] in ("opened", "summary") for id in each["incidents"]]
        run_of = {each["id"]: each["run"] for each in pages(server, "incidents")}
        return Counter(run_of[id] for id in told)

    with suppress(AssertionError):
        until(lambda: owed <= alerted().keys(), 90)
    until(lambda: not server.get("recoveries", state="approved")["recoveries"], 120)
    approved = {each["id"] for each in pages(server, "recoveries") if each["approved_by"]}
    deliveries = Counter(message["id"] for message in courier.messages)
    assert deliveries.keys() <= approved
    return Result(
        acknowledged=len(acknowledged),
        stored=sent_events_in(database),
        runs=len(checked),
        differing=sorted(run for run in live.keys() | checked.keys() if live.get(run) != checked.get(run)),
        incidents=len(owed),
        unalerted=len(owed - alerted().keys()),
        repeated=sum(times > 1 for times in alerted().values()),
        approved=len(approved),
        delivered=len(deliveries),
        delivered_twice=sum(times > 1 for times in deliveries.values()),
    )


if __name__ == "__main__":
    duration_s = float(sys.argv[1]) if len(sys.argv) > 1 else 60
    with tempfile.TemporaryDirectory() as scratch:
        result = ordeal(Path(scratch), duration_s)
    print(result, f"{result.acknowledged / duration_s:,.0f} events/s", sep="\n")
    sys.exit(
        bool(result.acknowledged != result.stored or result.differing or result.unalerted or result.delivered_twice)
    )
