"""Turns that Codex begins by itself, and rollouts that it moves or compresses."""

import json

import pytest
import zstandard

import headway
from tests.runtimes.following import essentials, outline

GOAL = '<codex_internal_context source="goal">Go on.</codex_internal_context>'


def told(thread, text):
    return thread.write("response_item", type="message", role="user", content=[{"text": text}])


def test_goal_turns_continue_the_run_with_its_receipt_title_and_loop_memory(thread):
    thread.prompt().shell("sed -i s/a/b/ cart.py").complete()
    for _ in range(4):
        told(thread.begin(), GOAL).shell("make deploy", "error: no key", 2).complete(f"Try {thread.turn}.")
    (run,) = thread.check().runs
    assert (run.reason, run.steps, run.receipt.files_changed, run.title) == ("loop", 5, 1, "Mend the secret plan.")
    assert outline(thread.prompt().check()) == "no_check_declared* starting"


def test_blank_goal_turns_are_a_loop(thread):
    thread.prompt().complete()
    for _ in range(6):
        told(thread.begin(), GOAL).complete(None)
    assert outline(thread.check()) == "loop*!"


def test_asking_for_the_goal_is_no_work_though_its_spend_moves(thread):
    thread.prompt().complete()
    for turn in range(6):
        goal = {"status": "active", "tokensUsed": 9000 * turn, "timeUsedSeconds": 7 * turn}
        told(thread.begin(), GOAL).call("get_goal").output(json.dumps({"goal": goal})).complete("Blocked.")
    assert outline(thread.check()) == "loop*!"


def test_the_same_reply_to_each_subagents_notice_is_no_loop(thread):
    thread.prompt().complete()
    for _ in range(9):
        told(thread.begin(), "<subagent_notification>done").complete("Waiting for the others.")
    assert outline(thread.check()) == "no_check_declared"


def test_a_notice_continues_neither_a_persons_turn_nor_a_failed_run(thread):
    told(thread.prompt().complete().begin(), "<subagent_notification>done").write("event_msg", type="user_message")
    thread.complete(None, error={"message": "overloaded"})
    told(thread.begin(), "<subagent_notification>done").complete()
    assert outline(thread.check()) == "no_check_declared failed! no_check_declared"


def test_a_manual_compaction_does_not_turn_a_failure_into_a_claim(thread):
    thread.prompt().complete(None, error={"message": "overloaded"}).begin().write("compacted").complete(None)
    assert outline(thread.check()) == "failed! no_check_declared"


def archived(thread):
    packed = thread.sessions.with_name("archived_sessions") / f"{thread.path.name}.zst"
    packed.parent.mkdir(exist_ok=True)
    packed.write_bytes(zstandard.compress(thread.path.read_bytes()))
    thread.path.unlink()
    return packed


def test_archived_and_compressed_rollouts_are_found_with_their_subagents(thread):
    child = thread.prompt().spawn("Ada").shell("ls").complete()
    expected = essentials(thread.complete().check(60))
    archived(child)
    assert essentials(thread.check(60, thread.path)) == expected
    archived(thread)
    assert essentials(headway.check(now="last", since="2026-01-01T00:00:00Z")) == expected


@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: data[:9] + bytes(40) + data[49:]])
def test_a_damaged_compressed_rollout_is_reported(thread, damage):
    packed = archived(thread.prompt().complete())
    packed.write_bytes(damage(packed.read_bytes()))
    (problem,) = thread.check(path=packed).problems
    assert "compression is damaged" in problem.cause
