"""What must hold around a delivery: a reconciled run, an address from a local log, and inputs checked once."""

import msgspec
import pytest

from headway.cluster import hosts
from headway.cluster.repository import live_terminals
from headway.model.records import AddressedTerminal, Terminal
from headway.server.judge_cache import CachedJudge
from headway.storage import verdicts
from tests.recovery.harness import Clinic, Voice
from tests.recovery.test_recoveries import deadlock, gets_on, looping
from tests.story import EPOCH

KEY = "agent:main:main"
RESUME = f"openclaw tui --session {KEY}"


@pytest.fixture
def clinic(database):
    return Clinic(database)


def session(clinic, operation, terminal, *, loops=True):
    story = Voice(operation, "openclaw/store").at(clinic.now - EPOCH + 1).start("a", agent="main", runtime="openclaw")
    clinic.follow(story)
    clinic.query(verdicts.save_terminals, {operation: terminal})
    if loops:
        clinic.follow(story.calls("read the brief", "find the invoices").repeats(8, tool="exec"))
    return story


def test_nothing_is_delivered_while_the_runs_verdict_cannot_be_stored(clinic, monkeypatch):
    clinic.follow(story := looping())
    clinic.approve()
    heard = len(story.events())
    moved_on = gets_on(story).events()[heard:]
    clinic.store(moved_on)
    clinic.now = moved_on[-1].observed_at
    with monkeypatch.context() as patch:
        patch.setattr(CachedJudge, "take_changes", lambda _: 1 / 0)
        assert clinic.dispatcher.begin(1, clinic.now) is None
    assert (clinic.take("a"), clinic.recovery.state) == ([], "superseded")


def test_a_collector_can_neither_state_nor_learn_an_address(clinic):
    sent = msgspec.json.encode({"terminals": {"op": {"resume": RESUME, "address": KEY}}})
    story = session(clinic, "op", AddressedTerminal(alive=True, address=KEY), loops=False)
    assert clinic.query(live_terminals, []) == {"op": Terminal(alive=True)}
    report = msgspec.json.decode(sent, type=hosts.HostReport)
    hosts.record_report(clinic.pipeline, "box", "box", report.terminals, clinic.now)
    clinic.follow(story.calls("read the brief", "find the invoices").repeats(8, tool="exec"))
    assert clinic.recovery.route.via == "paste"


@pytest.mark.parametrize(("is_taken_over", "state"), [(False, "approved"), (True, "superseded")])
def test_an_approval_outlives_a_terminal_stored_without_its_address(clinic, is_taken_over, state):
    session(clinic, "op", AddressedTerminal(resume=RESUME, address=KEY))
    route = clinic.approve().route
    assert route.description == f"`openclaw gateway call chat.send` sends the message to {KEY}."
    clinic.query(verdicts.save_terminals, {"op": Terminal(resume=RESUME)})
    if is_taken_over:
        session(clinic, "next", Terminal(resume=RESUME), loops=False)
    begun = clinic.dispatcher.begin(1, clinic.now)
    assert (clinic.recoveries[0].state, begun and begun[0].route) == (state, None if is_taken_over else route)


def test_inputs_that_lead_to_no_proposal_are_not_checked_again(clinic, tmp_path, monkeypatch):
    inputs = 'inputs = { claims = { type = "file", path = "claims.md" } }'
    clinic.task(inputs, f'folder = "{tmp_path}"')
    monkeypatch.setattr("headway.recovery.reconciler.edge_to_break", lambda *_: None)
    checks = []
    monkeypatch.setattr("headway.outcomes.checks.file.matching", lambda path, _: checks.append(path) or [])
    clinic.follow(deadlock())
    for minutes in range(2, 8):
        clinic.wait_until(f"{minutes}m")
    assert (checks, clinic.recoveries) == (["claims.md"], [])
    clinic.task(f"{inputs}\nattempts = 2", f'folder = "{tmp_path}"')
    clinic.wait_until("8m")
    assert checks == ["claims.md"] * 2
