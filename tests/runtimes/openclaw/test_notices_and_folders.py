"""Completion notices with no sender, replies that are cut off or forced, and databases outside the usual folder."""

import json

import pytest

import headway
from tests.runtimes.following import essentials, outline
from tests.runtimes.openclaw.gateway import sql

DONE = "no_check_declared"
GONE = "agent:main:subagent:deleted"


def waiting_parent(gateway, *children):
    parent = gateway.session().prompt()
    for key in children:
        parent.call("sessions_spawn", task=key).result(key, status="accepted", childSessionKey=key)
    return parent.yield_turn()


@pytest.mark.parametrize(
    "notify",
    [
        lambda parent: parent.notice("subagent_announce"),
        lambda parent: parent.prompt("A background task completed. Use this result to reply."),
        lambda parent: parent.prompt("OpenClaw runtime context (internal):\n\n[Internal task completion event]"),
        lambda parent: parent.prompt('[System Message] [sessionId: 7] A subagent task "notes" just completed.'),
        lambda parent: parent,
    ],
)
def test_each_notice_that_names_no_sender_ends_the_wait_on_one_subagent(either, notify):
    parent = waiting_parent(either, f"{GONE}-1", f"{GONE}-2")
    assert outline(notify(parent).reply().check()) == "on_agent"
    assert outline(notify(parent).reply().check(3600)) == DONE


def test_a_notice_is_not_taken_as_from_a_subagent_that_is_still_working(gateway):
    parent = gateway.session().prompt()
    parent.spawn().call(command="make")
    assert outline(parent.yield_turn().notice("subagent_announce").reply().check()) == "on_agent tool_running"


def test_a_notices_text_can_name_its_sender(gateway):
    parent = waiting_parent(gateway, f"{GONE}-1", f"{GONE}-2")
    parent.prompt(f"[Internal task completion event]\nsource: subagent\nsession_key: {GONE}-2\n").reply()
    assert [edge.blocker for edge in parent.check().operations[0].edges] == [f"{GONE}-1"]


def test_a_reply_that_is_cut_off_has_failed(either):
    session = either.session().prompt().message("assistant", content="The plan is", stopReason="length")
    assert outline(session.check(120)) == "failed!"


def test_the_same_reply_to_the_same_nudge_is_a_loop(gateway):
    session = gateway.session().prompt().reply()
    for _ in range(6):
        session.prompt("Go on.", kind="internal_system").reply("Nothing to do.")
    assert outline(session.check()) == "loop*!"


@pytest.mark.parametrize("place", ["elsewhere", ".openclaw/custom"])
@pytest.mark.parametrize("named_in", ["configuration", "register"])
def test_a_database_in_a_configured_folder_is_read(gateway, home, place, named_in):
    session = gateway.session("agent:work:main").prompt().reply()
    expected = essentials(gateway.check())
    (home / place).mkdir()
    moved = session.path.rename(home / place / session.path.name)
    if named_in == "configuration":
        text = f"{{agents: {{entries: {{work: {{agentDir: {json.dumps(f'~/{place}')}}}}}}}, // JSON5\n}}"
        (gateway.folder / "openclaw.json").write_text(text)
    else:
        sql(gateway.state, "CREATE TABLE agent_databases (agent_id, path)")
        sql(gateway.state, "INSERT INTO agent_databases VALUES ('work', ?)", str(moved))
    for report in gateway.check(), headway.check(now="last", since="2026-01-01T00:00:00Z"):
        assert (essentials(report), report.problems) == (expected, [])
