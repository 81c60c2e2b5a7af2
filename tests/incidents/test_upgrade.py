"""Incidents that an earlier release opened go on after an upgrade, and are not told again."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import msgspec
import pytest
from xxhash import xxh3_128_hexdigest

from headway.storage.database import Database
from tests.notify.harness import AlertServer
from tests.story import EPOCH, Story

RELEASED = Path(__file__).parents[1] / "storage/formats/1"
SERVED = json.loads((RELEASED / "served.json").read_text())
WRITTEN_AT = datetime.fromisoformat(SERVED["incidents"][0]["opened_at"]).timestamp()


def as_if_told(path):
    """Add the rows that format 1 has for alerts that were sent, and a snooze that has had its reminder."""
    with closing(sqlite3.connect(path)) as old, old:
        add = (
            "insert into outbox (incident_id, kind, channel, due_at, attempts, sent_at) values (?, ?, 'team', ?, 1, ?)"
        )
        old.executemany(add, [(each["id"], "opened", WRITTEN_AT, WRITTEN_AT) for each in SERVED["incidents"]])
        until = datetime.fromisoformat(SERVED["incidents"][0]["closed_at"])
        rewrite(old, 3, snoozed_until=until)
        old.execute(add, (3, f"reminder:{until.timestamp():.0f}", WRITTEN_AT, WRITTEN_AT))


def rewrite(old, id, **fields):
    (stored,) = old.execute("select record from incidents where id = ?", [id]).fetchone()
    record = msgspec.msgpack.decode(stored) | fields
    cause = xxh3_128_hexdigest(msgspec.msgpack.encode(record["cause"]))
    old.execute(
        "update incidents set record = ?, active_cause = ? where id = ?", [msgspec.msgpack.encode(record), cause, id]
    )


@pytest.fixture
def path(tmp_path):
    as_if_told(copy := shutil.copy(RELEASED / "data/headway.db", tmp_path))
    return Path(copy)


def test_format_1_opens_whole_and_tells_nothing_again(path):
    with closing(Database(path)) as database:
        server = AlertServer(database, WRITTEN_AT + 60)
        server.evaluator.invalidate({run["operation"] for run in SERVED["runs"]})
        assert server.titles(server.elapsed + 120) == []
        assert server.stats.events == SERVED["events"]
        assert [(each.id, each.status, each.cause) for each in server.incidents[::-1]] == [
            (each["id"], each["status"], each["cause"]) for each in SERVED["incidents"]
        ]
        answer = Story("approval").at(server.elapsed).event("cancelled", "asker", id="answer")
        assert server.hear(answer) == ["Resolved: asker needs you"]


def test_a_job_s_incident_gains_its_project_and_is_resolved_by_it(path):
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("update runs set job = 'release', project = 'shop' where run = 'lead'")
        rewrite(old, 2, cause=["job", "release"])
    with closing(Database(path)) as database:
        server, at = AlertServer(database, WRITTEN_AT + 60), WRITTEN_AT + 120 - EPOCH
        assert server.hear(Story("a").at(at).start("a", job="release", project="shop").fails()) == []
        assert server.hear(Story("b").at(at + 1).start("b", job="release", project="blog").claims_done()) == []
        assert server.hear(Story("c").at(at + 2).start("c", job="release", project="shop").claims_done()) == [
            "Resolved: release in shop failed (2 runs)"
        ]
