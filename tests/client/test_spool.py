"""The spool when it is full, and while a file of it is still being written."""

import json
import os
import resource

import pytest

from headway.client import delivery, spool, spool_limit
from tests.cli.command import headway
from tests.live import until

BLOCKS = 20


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_DATA", str(tmp_path))
    monkeypatch.setattr(spool, "MAX_BYTES", BLOCKS * spool.BLOCK_BYTES)
    return str(tmp_path)


def event(run, kind, number=0, source="sdk", **fields):
    return {"id": f"{run}:{kind}:{number}", "run": run, "kind": kind, "source": source, **fields}


def whole_run(run, ending="claimed_done", beats=60, **fields):
    activity = [event(run, "heartbeat", number, **fields) for number in range(beats)]
    return [event(run, "started", **fields), *activity, event(run, ending, **fields)]


def spooled(folder, **wanted):
    events = (each for path in spool.files(folder) for each in spool.read(path))
    return [each for each in events if wanted.items() <= each.items()]


def size(folder):
    return sum(max(os.stat(path).st_size, spool.BLOCK_BYTES) for path in spool.files(folder, ""))


@pytest.mark.parametrize(
    ("source", "operation"),
    [("flood", "one"), ("sdk", "one"), ("flood", None)],
    ids=["another program", "another instance of the same program", "many small instances of another program"],
)
def test_a_flood_pushes_out_only_its_own_events(folder, source, operation):
    spool.write(folder, nightly := whole_run("nightly", "failed", beats=100))
    for number in range(100):
        spool.write(folder, whole_run(f"r{number}", source=source, operation=operation))
    assert spooled(folder, run="nightly") == nightly
    assert size(folder) <= spool.MAX_BYTES


def test_activity_goes_first_and_failures_last(folder):
    def add(numbers):
        for number in numbers:
            spool.write(folder, whole_run(f"r{number}", "claimed_done" if number else "failed", 200, operation="one"))

    add(range(10))
    assert [len(spooled(folder, kind=kind)) for kind in ("started", "claimed_done", "failed")] == [10, 9, 1]
    assert [len(spooled(folder, run=run)) for run in ("r0", "r9")] == [2, 202]
    add(range(10, 100))
    assert [each["kind"] for each in spooled(folder, run="r0")] == ["started", "failed"]
    assert (spooled(folder, run="r1"), len(spooled(folder, run="r99", kind="claimed_done"))) == ([], 1)


def test_even_failures_stay_within_the_limit_and_keep_their_token(folder):
    for number in range(3 * BLOCKS):
        spool.write(folder, [event(f"r{number}", "failed", operation="one")], "0123abcd")
    assert size(folder) <= spool.MAX_BYTES
    assert spooled(folder)[-1]["run"] == f"r{3 * BLOCKS - 1}"
    assert {spool.token_id(path) for path in spool.files(folder)} == {"0123abcd"}


def test_doctor_counts_what_was_dropped_for_a_week(folder, time_machine):
    def findings():
        return [
            each for each in json.loads(headway("doctor", "--json").stdout)["findings"] if each["subject"] == "spool"
        ]

    for number in range(100):
        spool.write(folder, whole_run(f"r{number}", source="crawler"))
    events, endings = 6200 - len(spooled(folder)), 100 - len(spooled(folder, kind="claimed_done"))
    [finding] = findings()
    assert finding["status"] == "broken"
    assert f"dropped {events:,} events of crawler, with {endings} endings" in finding["detail"]
    time_machine.move_to(spool_limit.dropped(folder)["crawler"].last_at + spool_limit.REPORTED_FOR_S + 1)
    assert findings() == []


def test_a_file_that_still_grows_is_neither_resent_nor_trimmed(folder, receiver, monkeypatch):
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    monkeypatch.setattr(spool, "MAX_BYTES", 1)
    appender = spool.Appender(folder, "a-1", "")
    for kind in ("started", "failed"):
        appender.append(spool.to_ndjson([event("a", kind)]), 1)
        delivery.resend(folder, timeout_s=30)
    assert receiver.events == []
    appender.close()
    delivery.resend(folder, timeout_s=30)
    assert [each["kind"] for each in receiver.events] == ["started", "failed"]


def test_the_server_leaves_a_file_that_still_grows(server):
    appender = spool.Appender(str(server.data), "a-1", "")
    appender.append(spool.to_ndjson([event("a", "started", observed_at=1e9)]), 1)
    delivery.deliver([event("later", "failed")], folder=str(server.data), timeout_s=0)
    assert list(until(server.verdicts)) == ["later"]
    appender.append(spool.to_ndjson([event("a", "failed", observed_at=1e9 + 1)]), 1)
    appender.close()
    until(lambda: server.verdicts().get("a") == "failed/failed")


def test_a_full_disk_leaves_no_half_line(folder):
    appender, line = spool.Appender(folder, "a-1", ""), spool.to_ndjson([event("a", "started")])
    appender.append(line, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(line) + 10, limits[1]))
    try:
        with pytest.raises(OSError, match="full"):
            appender.append(line, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        appender.close()
    assert os.stat(appender.paths[0]).st_size == len(line)
