import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import pytest

import headway
from headway.client import outgoing, sender, spool
from headway.engine.report import judge_all, report
from headway.runtimes.api import Environment
from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import to_event
from tests.live import Server, until

DONE = "unverified/no_check_declared"


class Outbox:
    """What the SDK has reported, with no server running."""

    def __init__(self, folder):
        self.folder = folder

    def events(self):
        sender.shared().flush()
        return [event for path in spool.files(str(self.folder)) for event in spool.read(path)]

    def runs(self, later=0.0):
        events = [to_event(normalised(event), Environment()) for event in self.events()]
        now = time.time() + later
        return {run.agent: run for run in report(judge_all(events, now), now, {}).runs}

    def verdict(self, agent="a", later=0.0):
        run = self.runs(later)[agent]
        return f"{run.state}/{run.reason}"


@pytest.fixture(autouse=True)
def outbox(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_DATA", str(tmp_path))
    outgoing.warn_once.cache_clear()
    return Outbox(tmp_path)


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_run_works_waits_and_claims(outbox):
    with headway.run(agent="a", task="report") as run:
        with run.tool("search", input={"query": "prices"}) as call:
            assert outbox.verdict() == "working/tool_running"
            call.output = ["a price"]
        run.usage(model="m", input_tokens=10, output_tokens=5, cost_usd=0.25)
        with run.waiting_on(person="dana", reason="sign-off"):
            assert outbox.verdict() == "waiting/needs_human"
        assert outbox.verdict() == "working/progress"
        run.done()
    record = outbox.runs()["a"]
    assert (record.reason, record.task, record.steps, record.cost_usd) == ("no_check_declared", "report", 1, 0.25)


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (ValueError("secret"), "failed"),
        (SystemExit(3), "failed"),
        (SystemExit(0), "unverified"),
        (KeyboardInterrupt(), "cancelled"),
        (asyncio.CancelledError(), "cancelled"),
    ],
)
def test_an_exception_ends_the_run_and_passes_through(outbox, error, state):
    with pytest.raises(type(error)), headway.run(agent="a") as run:  # noqa: PT012
        run.done()
        raise error
    assert outbox.runs()["a"].state == state


@pytest.mark.parametrize(
    ("body", "claims", "verdict"),
    [
        ("pass", 1, "uncertain/check_pending"),
        ("sys.exit(0)", 1, "uncertain/check_pending"),
        ("run.done(); run.usage(input_tokens=1)", 1, "uncertain/check_pending"),
        ("run.done(); run.tool('edit', ok=True)", 2, "uncertain/check_pending"),
        ("run.done(); run.progress(value=1)", 2, "uncertain/check_pending"),
        ("run.cancel('nothing to do')", 0, "cancelled/cancelled"),
        ("run.fail('no rows')", 0, "failed/failed"),
    ],
)
def test_leaving_the_block_normally_is_a_claim_unless_one_stands_or_the_run_gave_up(outbox, body, claims, verdict):
    with suppress(SystemExit), headway.run(agent="a", checks=["report"]) as run:
        exec(body, {"run": run, "sys": sys})
    assert ([event["kind"] for event in outbox.events()].count("claimed_done"), outbox.verdict()) == (claims, verdict)


def test_a_block_that_returns_gets_its_tasks_checks(tmp_path, monkeypatch):
    task = f'name = "report"\nfolder = "{tmp_path}"\nchecks = [{{ type = "file", path = "report.md" }}]'
    (tmp_path / "headway.toml").write_text(f"[[task]]\n{task}\n")
    with Server(tmp_path / "data", "--config", tmp_path / "headway.toml") as server:
        monkeypatch.setenv("HEADWAY_DATA", str(server.data))
        with headway.run(agent="a", task="report", id="idle"):
            pass
        until(lambda: server.verdicts() == {"idle": "false_success/check_failed"})


def test_events_that_neither_server_nor_disk_takes_are_sent_later(outbox, receiver, monkeypatch, caplog):
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    monkeypatch.setattr(sender, "RETRY_S", 0.01)
    (outbox.folder / "spool").write_text("in the way")
    receiver.status = 503
    with headway.run(agent="a") as run:
        run.fail()
    eventually(lambda: "events may be lost" in caplog.text)
    receiver.status = 200
    eventually(lambda: [event["kind"] for event in receiver.events] == ["started", "failed", "closed"])


def test_a_worker_deletes_its_early_copy_once_the_server_has_the_events(outbox, receiver, monkeypatch):
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    monkeypatch.setattr(sender, "_forked", True)
    monkeypatch.setattr(sender.Sender, "_start", lambda _: None)
    for _ in range(3):
        with headway.run(agent="a"):
            pass
    [copy] = spool.files(str(outbox.folder))
    assert (len(spool.read(copy)), spool.is_growing(copy)) == (9, True)
    assert (outbox.events(), len(receiver.events)) == ([], 9)


def test_a_run_whose_heartbeats_stop_is_unreachable(outbox):
    with headway.run(agent="a"), headway.run(agent="b", heartbeat_s=None):
        assert (outbox.verdict("a", later=31), outbox.verdict("b", later=31)) == (
            "unreachable/heartbeat_lapsed",
            "working/starting",
        )


def test_the_same_error_over_and_over_is_a_loop(outbox):
    with headway.run(agent="a") as run:
        for _ in range(8):
            with pytest.raises(OSError, match="404"), run.tool("download", input="prices.csv"):
                raise OSError("404")
        assert outbox.verdict() == "stuck/loop"


@dataclass
class Page:
    text: str


@pytest.mark.parametrize(("wrap", "verdict"), [(Page, "working/progress"), (lambda _: object(), "working/active")])
def test_objects_are_read_where_they_can_be_and_never_taken_for_a_loop(outbox, wrap, verdict):
    with headway.run(agent="a") as run:
        for word in ("apples", "bread", "cheese", "dates", "eggs", "flour", "grapes", "honey"):
            run.tool("next_page", input={}, output=wrap(word))
        assert outbox.verdict() == verdict


def test_content_is_read_as_it_was_at_the_call(outbox):
    draft = {"sections": []}
    with headway.run(agent="a") as run:
        for section in "abc":
            draft["sections"].append(section)
            run.progress(artifact=draft)
    assert len({event["artifact_hash"] for event in outbox.events() if event["kind"] == "progress"}) == 3


def test_no_content_leaves_the_process(outbox):
    with pytest.raises(ValueError, match="zebra"), headway.run(agent="a") as run:  # noqa: PT012
        run.progress(artifact="zebra")
        run.tool("read", input={"path": "zebra"}, output=b"zebra")
        with run.tool("write", input=Page("zebra")):
            raise ValueError("zebra")
    assert len(outbox.events()) == 7
    assert "zebra" not in json.dumps(outbox.events())


def test_odd_values_raise_nothing_and_leave_no_hole(outbox, caplog):
    with headway.run(agent=" a ", id=UUID(int=1), task=7, job="x" * 900 + "\ud800", owner="\ud800", window_s=-1) as run:
        run.progress(value=float("nan"))
        run.progress(value=Decimal("0.5"), better="sideways")
        run.usage(input_tokens=None, output_tokens=-4, cost_usd=Decimal("0.5"))
        with run.waiting_on():
            run.after("not a token")
        run.done()
    record = outbox.runs()["a"]
    assert (record.reason, record.run, record.task, record.cost_usd) == (
        "no_check_declared",
        str(UUID(int=1)),
        "7",
        0.5,
    )
    assert all(word in caplog.text for word in ("window_s", "better", "output_tokens", "token", "waiting_on"))


def test_a_nested_run_is_a_child_that_holds_its_parent_up(outbox):
    with headway.run(agent="a") as parent:
        with headway.run(agent="b") as child:
            assert (outbox.verdict("a"), outbox.runs()["b"].parent) == ("waiting/on_agent", parent.id)
            child.done()
        assert (outbox.verdict("a"), outbox.verdict("b")) == ("working/starting", DONE)
    with headway.run(agent="c") as later:
        assert later.operation != parent.operation == child.operation


def test_tasks_are_children_of_the_run_they_were_made_in_and_do_not_hold_it_up(outbox):
    async def work(name):
        async with headway.run(agent=name) as run:
            await asyncio.sleep(0)
            assert outbox.verdict("a") == "working/starting"
            run.done()

    async def lead():
        async with headway.run(agent="a") as run:
            await asyncio.gather(work("b"), work("c"))
            return run.id

    parent = asyncio.run(lead())
    assert [(outbox.runs()[name].parent, outbox.verdict(name)) for name in "bc"] == [(parent, DONE)] * 2


def test_threads_share_a_run_without_a_gap(outbox):
    with headway.run(agent="a") as run, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: run.usage(input_tokens=1), range(1000)))
    assert [event["source_seq"] for event in outbox.events()] == list(range(1, 1004))


def test_a_token_carries_the_operation_and_the_cause(outbox):
    publisher = headway.run(agent="a", window_s=5, heartbeat_s=None)
    publisher.waiting_on(agent="b")
    reviewer = headway.run(agent="b", parent=f" {publisher.token()}\n", window_s=5, heartbeat_s=None)
    reviewer.waiting_on(agent="a")
    publisher.after(reviewer.token())
    publisher.after(headway.run(agent="stranger").token())
    events = outbox.events()
    assert [event["depends_on"] for event in events if "depends_on" in event] == [[events[1]["id"]], [events[3]["id"]]]
    assert outbox.verdict("a", later=11) == "stuck/stale_cycle"


def test_events_and_heartbeats_are_sent_in_the_background(receiver, monkeypatch):
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    monkeypatch.setattr("headway.client.sender.MIN_HEARTBEAT_S", 0.01)
    with headway.run(agent="a", heartbeat_s=0.01):
        eventually(lambda: len(receiver.events) >= 3)
    assert [event["kind"] for event in receiver.events[:3]] == ["started", "heartbeat", "heartbeat"]


def test_after_an_outage_events_arrive_in_order(outbox, receiver, monkeypatch):
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    monkeypatch.setattr(sender, "RETRY_S", 0.05)
    receiver.status = 503
    with headway.run(agent="a") as run:
        eventually(lambda: spool.files(str(outbox.folder)))
        receiver.status = 200
        run.done()
    eventually(lambda: len(receiver.events) == 3)
    assert [event["source_seq"] for event in receiver.events] == [1, 2, 3]


def test_events_past_the_bound_are_dropped_and_the_verdict_says_so(outbox, monkeypatch):
    with headway.run(agent="a") as run:
        with monkeypatch.context() as full:
            full.setattr(sender, "MAX_QUEUED", 0)
            run.progress(value=1)
        run.done()
    assert outbox.verdict() == "uncertain/sequence_gap"


def test_under_a_wrapper_a_program_s_runs_are_its_children(outbox, monkeypatch):
    monkeypatch.setenv("HEADWAY_RUN", "wrapper")
    with headway.run(agent="a"), headway.run(agent="b"):
        pass
    runs = outbox.runs()
    assert (runs["a"].operation, runs["a"].parent, runs["b"].parent) == ("wrapper", "wrapper", runs["a"].run)
