"""What a sender may add, on both databases."""

import pytest
from msgspec.structs import replace

from headway.auth import ownership, tokens
from headway.auth.authorize import Sender, admit
from headway.auth.ownership import Ownership
from headway.auth.tokens import OWN_ACCOUNT, Principals
from headway.engine.report import judge_all, report
from headway.model.events import NEXT_PROMPT
from headway.storage import event_log
from headway.storage.event_log import Append
from headway.storage.schema import operations
from tests.story import EPOCH, Story, verdict_of

TOKENS = {
    "ann": (["writer"], ["*"]),
    "bob": (["writer"], ["*"]),
    "bound": (["writer"], ["claude-code/*", "a[1]?"]),
    "ci": (["verifier"], ["ci"]),
    "host": (["writer", "verifier"], ["*"]),
}


class Team:
    def __init__(self, database):
        self.database, self._ownership, self._names = database, Ownership(database), set()
        with database.transaction() as connection:
            for name, (roles, sources) in TOKENS.items():
                tokens.create(connection, name, roles, sources, EPOCH)
            self._principals = Principals(tokens.list_tokens(connection))
        self._by_name = {principal.name: principal for principal in self._principals.by_id.values()} | {
            "local": OWN_ACCOUNT
        }

    def admit(self, who, events):
        return admit(self._ownership, Sender(self._by_name[who], self._principals), events, EPOCH)

    def store(self, events):
        self._names |= {event.operation for event in events}
        with self.database.transaction() as connection:
            event_log.append(connection, [Append(events)])

    def send(self, who, story):
        """Return the causes of what was refused. Each writer's ids are its own, unless a row chooses one."""
        events = [replace(each, id=f"{who}:{each.id}") if each.id[:2] == "e0" else each for each in story.events()]
        self.latest = self.admit(who, events)
        self.store(self.latest.events)
        return list(self.latest.refused.values())

    def runs(self):
        with self.database.transaction() as connection:
            logs = event_log.load(connection, event_log.named(connection, self._names))
        return judged([event for log in logs.values() for event in log])

    def verdicts(self):
        return {name: verdict_of(run) for name, run in self.runs().items()}


def judged(events):
    return {run.run: run for run in report(judge_all(events, EPOCH + 60), EPOCH + 60, {}).runs}


@pytest.fixture
def team(database):
    return Team(database)


def passed(story, run, **fields):
    return story.event("outcome_checked", run, **{"source": "ci", "check": "tests", "result": "passed"} | fields)


def claimed(run="a"):
    return Story().start(run, checks=["tests"]).after("1s").claims_done()


@pytest.mark.parametrize(("who", "counts"), [("ci", True), ("host", True), ("ann", False), ("local", False)])
def test_only_a_verifiers_check_counts(team, who, counts):
    team.send("local" if who == "local" else "ann", claimed())
    assert team.send(who, passed(Story().at("5s"), "a", id="check")) == []
    assert team.verdicts() == {"a": "verified/checks_passed" if counts else "uncertain/check_pending"}
    assert bool(team.latest.not_counted) is not counts


@pytest.mark.parametrize("checked", ["b", "a"], ids=["its own run", "another's"])
def test_a_check_that_does_not_count_leaves_no_hole(team, checked):
    team.send("ann", claimed())
    story = passed(Story().start("b", source_seq=1), checked, id="check", source="b", source_seq=2)
    story.event("heartbeat", "b", source_seq=3, depends_on=["check"])
    assert team.send("bob", story) == team.send("bob", story) == []
    assert team.verdicts() == {"a": "uncertain/check_pending", "b": "working/starting"}


def test_a_check_counts_when_sent_again_by_a_verifier(team):
    team.send("local", claimed())
    for who in ("local", "ci", "ci"):
        team.send(who, passed(Story().at("5s"), "a", id="check", source_seq=1))
    assert team.verdicts() == {"a": "verified/checks_passed"}


@pytest.mark.parametrize(
    ("who", "kind", "source", "cause"),
    [
        ("ann", "dismissed", "a", "only an operator"),
        ("ann", "contract_bound", "a", "operator's configuration"),
        ("local", "contract_bound", "a", "operator's configuration"),
        ("ann", "started", "ci", "kept for verifiers"),
        ("ann", "claimed_done", "headway/check", "kept for verifiers"),
        ("local", "claimed_done", "Headway/Contract", "kept for verifiers"),
        ("host", "heartbeat", "headway/person", "only the server"),
        ("ann", "slot_missed", "headway/schedule", "only the server"),
        ("ann", "heartbeat", "headway", "only the server"),
        ("bound", "heartbeat", "sdk", "not for the source"),
        ("bound", "heartbeat", "a1x", "not for the source"),
        ("ci", "heartbeat", "ci", "needs the role writer"),
        ("bound", "heartbeat", "claude-code/hook", None),
        ("bound", "heartbeat", "a[1]?", None),
        ("ann", "started", "headway/run", None),
        ("host", "contract_bound", "headway/contract", None),
        ("local", "dismissed", "person", None),
    ],
)
def test_kinds_and_sources_that_a_sender_may_use(team, who, kind, source, cause):
    refused = team.send(who, Story().event(kind, "a", source=source))
    assert [cause in each for each in refused] == ([True] if cause else [])


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: Story().event("claimed_done", "a", source="a"),
        lambda: Story().event("contact_failed", "a"),
        lambda: Story().event("joined", "b", alias="a"),
        lambda: Story().event("resumed", "b", alias="a"),
        lambda: Story().event("joined", "a", alias="b").fails("b"),
        lambda: Story("other").event("joined", "b", alias_operation="op"),
        lambda: Story("other").fails("a").event("joined", "b", operation="op", alias_operation="other"),
        lambda: (
            Story("far")
            .event("joined", "b", operation="near", alias_operation="far")
            .event("joined", "b", operation="op", alias_operation="near")
            .fails("a")
        ),
    ],
)
@pytest.mark.parametrize("who", ["bob", "local"])
def test_a_writer_cannot_speak_for_anothers_run(team, attempt, who):
    team.send("ann", Story().start("a"))
    assert team.send(who, attempt().at("5s"))
    assert (team.verdicts()["a"], team.runs()["a"].operation) == ("working/starting", "op")


def test_what_is_admitted_but_not_yet_stored_cannot_be_joined_into_anothers_run(team):
    team.send("ann", Story().start("a"))
    assert not team.admit("bob", Story("other").fails("a").events()).refused
    assert team.send("bob", Story().event("joined", "b", alias_operation="other"))


def test_runs_from_this_hosts_logs_are_no_writers_to_take(team):
    team.store(Story("trace").start("a").event("joined", id="link", operation="op", alias_operation="trace").events())
    assert team.send("bob", Story().fails("a")) == ["the run 'a' is another writer's"]
    assert team.send("local", Story().at("5s").claims_done("a")) == []
    team.store(Story().start("helper", id="later").events())
    assert team.send("bob", Story().fails("helper")) == ["the run 'helper' is another writer's"]


def test_names_that_postgres_cannot_hold_stay_apart(team):
    for name in ("\0", "\uffff", "\uffff0"):
        assert team.send("ann", Story(name).start(name)) == []
    assert sorted(team.verdicts()) == ["\0", "\uffff", "\uffff0"]


def test_two_writers_share_an_operation_and_wait_on_each_other(team):
    for who, run, other in [("ann", "a", "b"), ("bob", "b", "a")] * 2:
        story = Story().start(run, id="1", source="sdk", source_seq=1)
        assert team.send(who, story.waits_on(other, id="2", source="sdk", source_seq=2, depends_on=["1"])) == []
    assert team.verdicts() == {"a": "uncertain/fresh_cycle", "b": "uncertain/fresh_cycle"}


def test_a_writer_joins_its_own_operation_to_a_shared_one(team):
    team.send("ann", Story().start("a"))
    assert team.send("bob", Story("trace").start("b")) == []
    assert team.send("bob", Story().event("joined", "op", id="link", alias_operation="trace")) == []
    assert {run.operation for run in team.runs().values()} == {"op"}
    assert team.send("ann", Story("trace").fails("b"))


def test_anothers_next_prompt_does_not_quieten_a_run(team):
    team.send("ann", Story().start("a").fails())
    team.send("bob", Story().at("5s").start("b").event("closed", reason=NEXT_PROMPT))
    assert team.runs()["a"].attention


def test_a_name_is_free_again_once_its_evidence_is_dropped(team):
    team.send("ann", Story().start("a").start("kept", operation="other"))
    with team.database.transaction() as connection:
        connection.execute(operations.delete().where(operations.c.name == "op"))
        ownership.drop_unused(connection, EPOCH - 1)
        assert ownership.writer_of(connection, "op", "a") == "ann"
        ownership.drop_unused(connection, EPOCH + 1)
        assert [ownership.writer_of(connection, *key) for key in (("op", "a"), ("other", "kept"))] == [None, "ann"]
