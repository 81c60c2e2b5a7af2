import json
import random

import pytest

from tests.runtimes.following import Follower, outline
from tests.runtimes.opencode.store import HEADLESS

DONE = "no_check_declared"
REFUSED = "The user rejected permission to use this specific tool call."


def only_run(store):
    (run,) = store.check().runs
    return run


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({"finish": "other"}, DONE),
        ({"finish": "unknown"}, "starting"),
        ({"finish": "length"}, "failed!"),
        ({"finish": "content-filter"}, "failed!"),
        ({"finish": None, "error": {"name": "/home/a secret"}}, "failed!"),
        ({"finish": None}, "starting"),
    ],
)
def test_endings(store, chat, ending, expected):
    chat.say(**ending)
    assert outline(store.check()) == expected
    assert "secret" not in only_run(store).why


def test_a_provider_that_says_stop_after_a_call_has_not_finished(store, chat):
    chat.result(chat.begin().call("read", filePath="a.py"), "text").end("stop")
    assert outline(store.check()) == "progress"


@pytest.mark.parametrize(("error", "expected"), [(REFUSED, "cancelled"), (f"{REFUSED[:-1]} with feedback", "progress")])
def test_only_a_bare_refusal_ends_the_turn(store, chat, error, expected):
    chat.result(chat.begin().call("bash", command="git push"), error=error).end()
    assert outline(store.check()) == expected
    chat.say("I pushed.")
    assert (only_run(store).reason, only_run(store).receipt.pushed) == (DONE, False)


def test_structured_output_is_a_claim_and_its_absence_a_failure(store):
    store.session().prompt(format={"type": "json_schema"}).use("StructuredOutput", total=2)
    store.session().prompt(format={"type": "json_schema"}).say()
    assert outline(store.check()) == f"{DONE} failed!"


def test_a_note_that_gets_no_reply_is_no_run_but_a_headless_prompt_is(store, chat):
    chat.say().prompt("Context from a plug-in")
    assert outline(store.check(after_s=900)) == DONE
    store.session(permission=HEADLESS).prompt()
    assert outline(store.check(after_s=900)) == f"{DONE} silent!"


def test_only_the_first_prompt_of_a_headless_session_is_known_to_be_unattended(store):
    store.session(permission=HEADLESS).prompt().say().prompt("And the tax").say()
    assert sorted((run.started_at, run.unattended) for run in store.check().runs)[0][1]
    assert sum(run.unattended for run in store.check().runs) == 1


@pytest.mark.parametrize("dies_in_a_call", [True, False])
def test_a_prompt_after_a_kill_closes_the_run_and_its_subagent(store, chat, dies_in_a_call):
    if dies_in_a_call:
        task = chat.begin().call("task", prompt="Mend")
        child = store.session(parent_id=chat.id).prompt().begin()
        chat.change(task, metadata={"sessionId": child.id})
    else:
        chat.run("ls")
    store.tick(3600)
    chat.prompt("Go on").say()
    assert outline(store.check()) == "cancelled " * (1 + dies_in_a_call) + DONE


def test_a_prompt_that_is_queued_behind_the_last_reply_is_a_run_of_its_own(store, chat):
    chat.begin().prompt("And the tax")
    store.tick(200)
    chat.end("stop").begin()
    assert outline(store.check(after_s=200)) == f"{DONE} starting"


def test_a_failure_needs_no_attention_once_it_is_undone(store, chat):
    follower = Follower(store.folder)
    chat.say(finish=None, error={"name": "APIError"})
    assert outline(follower.look(store.now + 1)) == "failed!"
    store.put("session", id=chat.id, revert=json.dumps({"messageID": chat.prompt_id}))
    assert outline(follower.look(store.now + 1)) == outline(store.check()) == "failed"


def test_deleting_a_session_cancels_its_open_run(store, chat):
    follower = Follower(store.folder)
    chat.begin()
    follower.look(store.now)
    store.put("session", deleted=chat.id)
    assert outline(follower.look(store.now + 900)) == "cancelled"
    assert not follower.unsettled


def test_a_plug_in_that_keeps_restarting_the_same_reply_is_a_loop(store, chat):
    chat.say("Nothing is left to do.")
    for _ in range(8):
        chat.prompt("Continue with your tasks", synthetic=True).say("Nothing is left to do.")
    assert outline(store.check()) == "loop*!"


def test_a_loop_is_seen_through_changing_descriptions_and_output_files(store, chat):
    for number in range(8):
        path = f"/data/tool-output/tool_{'abcdefgh'[number] * 20}"
        details = {"exit": 1, "outputPath": path}
        chat.use(
            "bash", f"Saved to: {path}\nerror: no", details, command="make", description=f"Try {'again ' * number}"
        )
    assert outline(store.check()) == "loop!"


@pytest.mark.parametrize("seed", range(4))
def test_parallel_calls_have_the_same_events_whenever_they_are_looked_at(store, chat, seed):
    chance, follower, whole = random.Random(seed), Follower(store.folder), Follower(store.folder)
    chat.begin()
    calls = [chat.call("write", filePath=f"{name}.py") for name in "abc"] + [chat.call("bash", command="git commit")]
    for call in chance.sample(calls, len(calls)):
        follower.look(store.now)
        chat.result(call, "ok", after_s=chance.choice([0, 0, 1]), metadata={"exit": 0})
    chat.end().say()
    assert {each.look(store.now).runs[0].why for each in (follower, whole)} == {
        "Changed 3 files; no tests ran; committed."
    }
    assert follower.events == whole.events


def test_the_receipt_has_patches_folders_and_a_contradicted_claim(store, chat):
    patch = "*** Begin Patch\n*** Add File: a.py\n+1\n*** Update File: b.py\n@@\n-1\n+2\n*** End Patch"
    chat.use("apply_patch", patchText=patch).result(chat.begin().call("edit", filePath="c.py"), error="No match").end()
    chat.run("echo 1 > notes.py", workdir="/tmp").run("pytest", "1 failed in 0.1s", exit=1).say("All tests pass.")
    run = only_run(store)
    assert (run.receipt.files_changed, run.receipt.tests) == (2, "failed")
    assert "claim_contradicted" in run.findings


def test_a_subagent_that_is_given_more_work_stays_one_run(store, chat):
    child = None
    for _ in range(2):
        task = chat.begin().call("task", prompt="Mend", task_id=child and child.id)
        child = child or store.session(parent_id=chat.id)
        chat.change(task, metadata={"sessionId": child.id})
        child.prompt().begin()
        assert outline(store.check()) in ("on_agent starting", "on_agent progress")
        child.end().run("pytest", "1 passed in 0.1s").say()
        chat.result(task, "Mended").end()
    chat.say()
    assert [(run.reason, run.receipt.tests, run.receipt.partial) for run in store.check().runs] == [
        (DONE, "passed", False)
    ] * 2


@pytest.mark.parametrize(("total", "output"), [(1170, 70), (1150, 50), (None, 70)])
def test_reasoning_is_counted_once(store, chat, total, output):
    chat.say(tokens={"total": total, "input": 100, "output": 50, "reasoning": 20, "cache": {"read": 900, "write": 100}})
    tokens = only_run(store).tokens
    assert (tokens.input, tokens.output, tokens.cache_read, tokens.cache_write) == (100, output, 900, 100)


@pytest.mark.parametrize(("provider", "cost"), [("anthropic", 0.00105), ("opencode", 0)])
def test_a_cost_of_zero_is_a_price_only_at_opencodes_own_service(store, chat, provider, cost):
    chat.begin(providerID=provider).end("stop", cost=0)
    assert only_run(store).cost_usd == pytest.approx(cost)
