"""What must hold around a delivery: a reconciled run, an address from a local log, and inputs checked once."""

import msgspec
import pytest

from headway.cluster import hosts
from headway.cluster.repository import live_terminals
from headway.model.records import AddressedTerminal, Terminal
from headway.server.cached_judge import CachedJudge
from headway.storage import verdicts
from tests.recovery.harness import OneSourceStory, RecoveryServer
from tests.recovery.test_recoveries import deadlock, gets_on, looping
from tests.story import EPOCH

KEY = "agent:main:main"
RESUME = f"openclaw tui --session {KEY}"


@pytest.fixture
def recovering(database):
    return RecoveryServer(database)


def session(recovering, operation, terminal, *, loops=True):
    story = (
        OneSourceStory(operation, "openclaw/store")
        .at(recovering.now - EPOCH + 1)
        .start("a", agent="main", runtime="openclaw")
    )
    recovering.follow(story)
    recovering.query(verdicts.save_terminals, {operation: terminal})
    if loops:
        recovering.follow(story.calls("read the brief", "find the invoices").repeats(8, tool="exec"))
    return story


def test_nothing_is_delivered_while_the_runs_verdict_cannot_be_stored(recovering, monkeypatch):
    recovering.follow(story := looping())
    recovering.approve()
    heard = len(story.events())
    moved_on = gets_on(story).events()[heard:]
    recovering.store(moved_on)
    recovering.now = moved_on[-1].observed_at
    with monkeypatch.context() as patch:
        patch.setattr(CachedJudge, "take_changes", lambda _: 1 / 0)
        assert recovering.dispatcher.begin(1, recovering.now) is None
    assert (recovering.take("a"), recovering.recovery.state) == ([], "superseded")


def test_a_collector_can_neither_state_nor_learn_an_address(recovering):
    sent = msgspec.json.encode({"terminals": {"op": {"resume": RESUME, "address": KEY}}})
    story = session(recovering, "op", AddressedTerminal(alive=True, address=KEY), loops=False)
    assert recovering.query(live_terminals, []) == {"op": Terminal(alive=True)}
    report = msgspec.json.decode(sent, type=hosts.HostReport)
    hosts.record_report(recovering.pipeline, "box", "box", report.terminals, recovering.now)
    recovering.follow(story.calls("read the brief", "find the invoices").repeats(8, tool="exec"))
    assert recovering.recovery.route.via == "paste"


@pytest.mark.parametrize(("is_taken_over", "state"), [(False, "approved"), (True, "superseded")])
def test_an_approval_outlives_a_terminal_stored_without_its_address(recovering, is_taken_over, state):
    session(recovering, "op", AddressedTerminal(resume=RESUME, address=KEY))
    route = recovering.approve().route
    assert route.description == f"`openclaw gateway call chat.send` sends the message to {KEY}."
    recovering.query(verdicts.save_terminals, {"op": Terminal(resume=RESUME)})
    if is_taken_over:
        session(recovering, "next", Terminal(resume=RESUME), loops=False)
    begun = recovering.dispatcher.begin(1, recovering.now)
    assert (recovering.recoveries[0].state, begun and begun[0].route) == (state, None if is_taken_over else route)


def test_inputs_that_lead_to_no_proposal_are_not_checked_again(recovering, tmp_path, monkeypatch):
    inputs = 'inputs = { claims = { type = "file", path = "claims.md" } }'
    recovering.task(inputs, f'folder = "{tmp_path}"')
    monkeypatch.setattr("headway.recovery.reconciler.edge_to_break", lambda *_: None)
    checks = []
    monkeypatch.setattr("headway.outcomes.checks.file.matching", lambda path, _: checks.append(path) or [])
    recovering.follow(deadlock())
    for minutes in range(2, 8):
        recovering.wait_until(f"{minutes}m")
    assert (checks, recovering.recoveries) == (["claims.md"], [])
    recovering.task(f"{inputs}\nattempts = 2", f'folder = "{tmp_path}"')
    recovering.wait_until("8m")
    assert checks == ["claims.md"] * 2
