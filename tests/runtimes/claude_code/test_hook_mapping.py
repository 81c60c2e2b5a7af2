from itertools import count, permutations

import pytest

from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import to_event
from tests.runtimes.claude_code.replay import RECORDINGS, Replay

ALL = sorted(path.stem for path in RECORDINGS.iterdir())
DONE = "unverified/no_check_declared"
ASKING = "waiting/needs_human"
EVERY_CHANNEL = {"status": True, "transcript": True}
LS = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "c1"}


@pytest.fixture
def replay(tmp_path, monkeypatch):
    numbers = count()
    return lambda **channels: Replay(tmp_path / str(next(numbers)), monkeypatch, **channels)


def outline(played, mark=None):
    return [
        (run.operation, run.run, run.agent, run.project, run.reason, run.attention, run.history[-1].steps, run.findings)
        for run in played.runs(mark)
    ]


@pytest.mark.parametrize("name", ALL)
def test_hooks_beside_the_transcript_add_no_run_and_no_step(replay, name):
    alone, mixed = replay(hooks=False, **EVERY_CHANNEL).play(name), replay(**EVERY_CHANNEL).play(name)
    assert mixed.spooled()
    for mark in [*alone.marks, None]:
        assert outline(mixed, mark) == outline(alone, mark)


@pytest.mark.parametrize("name", sorted(set(ALL) - {"d-permission-denied"}))
def test_hooks_alone_end_as_the_transcript_does(replay, name):
    assert outline(replay().play(name)) == outline(replay(hooks=False, **EVERY_CHANNEL).play(name))


@pytest.mark.parametrize("name", ["a-healthy", "b-loop", "c-false-success", "e-subagent", "e-team-cycle"])
def test_each_call_has_the_transcripts_fingerprints_and_result(replay, name):
    def calls(events):
        return {
            (event.kind, event.call): (event.run, event.input, event.timeout_s)
            if event.kind == "tool_started"
            else (event.run, event.output, event.ok, event.failing_tests)
            for event in events
            if event.kind.startswith("tool_")
        }

    played = replay(transcript=True).play(name)
    from_hooks = calls(to_event(normalised(event), played.environment) for event in played.spooled())
    assert from_hooks
    assert from_hooks == calls(played.events)


@pytest.mark.parametrize("channels", [{}, EVERY_CHANNEL])
def test_a_loop_is_stuck_and_stays_so_until_the_claim(replay, channels):
    [run] = replay(**channels).play("b-loop").runs()
    reasons = [change.reason for change in run.history]
    assert reasons[reasons.index("loop") :] == ["loop", "no_check_declared"]


@pytest.mark.parametrize("channels", [{"status": True}, EVERY_CHANNEL])
def test_a_prompt_clears_once_approved_while_the_command_still_runs(replay, channels):
    played = replay(**channels).play("d-permission")
    assert played.verdicts("waiting on permission") == [ASKING]
    assert played.verdicts("approved, tool running") == ["working/tool_running"]


def test_hook_and_server_give_a_prompt_one_name(replay):
    played = replay(**EVERY_CHANNEL).play("d-permission")
    [wait] = [event["wait"] for event in played.spooled() if event["kind"] == "wait_started"]
    assert wait in [event.wait for event in played.events if event.kind == "wait_started"]


def test_with_no_status_file_a_prompt_lasts_until_its_call_ends(replay):
    played = replay().play("d-permission")
    assert played.verdicts("approved, tool running") == [ASKING]
    assert played.verdicts("idle after the turn") == [DONE]


@pytest.mark.parametrize("status", [False, True])
def test_a_headless_denial_asks_nobody(replay, status):
    [run] = replay(status=status).play("d-permission-headless").runs()
    assert "needs_human" not in [change.reason for change in run.history]
    assert run.attention


def test_a_question_waits_on_its_person(replay):
    assert replay().play("d-ask-user").verdicts("waiting on an answer") == [ASKING]


def test_a_stop_with_a_background_subagent_waits_and_its_wake_up_is_the_same_run(replay):
    played = replay().play("e-subagent-permission")
    lead, child = played.runs("parent waits on subagent, subagent on a person")
    assert (lead.reason, lead.root_cause, child.reason) == ("on_agent", child.run, "needs_human")
    assert played.verdicts() == [DONE, DONE]


@pytest.mark.parametrize("kind", ["shell", "subagent", "teammate", "something new"])
def test_a_stop_with_background_tasks_claims_nothing(replay, kind):
    played = replay().hook("UserPromptSubmit", prompt="Go")
    played.hook("Stop", background_tasks=[{"id": "t", "type": kind, "status": "running"}])
    assert played.verdicts() == ["working/starting"]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_hooks_of_one_call_may_be_handled_in_any_order(replay, order):
    hooks = [
        ("PreToolUse", LS),
        ("PostToolUse", LS | {"tool_response": {"stdout": "cart.py"}}),
        ("PostToolBatch", {"tool_calls": [LS | {"tool_response": "cart.py"}]}),
    ]
    played = replay().hook("UserPromptSubmit", prompt="Go")
    for index in order:
        played.hook(hooks[index][0], **hooks[index][1])
    assert played.verdicts() == ["working/progress"]
    played.hook("Stop")
    assert [event["ok"] for event in played.spooled() if event["kind"] == "tool_finished"] == [True]


def test_a_request_that_overtakes_its_call_still_ends_with_it(replay):
    played = replay().hook("UserPromptSubmit", prompt="Go").hook("PermissionRequest", **LS).hook("PreToolUse", **LS)
    assert played.verdicts() == [ASKING]
    assert played.hook("PostToolUseFailure", **LS, error="Exit code 2").verdicts() == ["working/progress"]


def test_a_prompt_typed_during_a_turn_becomes_the_next_run(replay):
    played = replay().hook("UserPromptSubmit", prompt="Go").hook("UserPromptSubmit", prompt="And then")
    assert len(played.runs()) == 1
    played.hook("Stop").hook("PreToolUse", prompt_id="p2", **LS)
    assert played.verdicts() == [DONE, "working/tool_running"]
    assert [event["run"] for event in played.spooled() if event["kind"] == "closed"] == ["p1"]


@pytest.mark.parametrize(
    ("prompt", "verdicts"), [("Next", [DONE, "working/starting"]), ("<task-notification>", ["working/starting"])]
)
def test_a_stop_that_the_next_turn_overtook_does_not_end_that_turn(replay, prompt, verdicts):
    played = replay().hook("UserPromptSubmit", prompt="Go").hook("UserPromptSubmit", prompt_id="p2", prompt=prompt)
    assert played.hook("Stop").verdicts() == verdicts


def test_a_session_that_was_connected_in_mid_turn_is_still_a_named_run(replay):
    [run] = replay().hook("PreToolUse", **LS).runs()
    assert (run.run, run.agent, run.project, run.reason) == ("p1", "claude", "shop", "tool_running")


def test_a_version_without_prompt_ids_is_left_to_its_transcript(replay):
    played = replay().hook("UserPromptSubmit", prompt_id=None, prompt="Go").hook("PreToolUse", prompt_id=None, **LS)
    assert played.spooled() == []


def test_a_background_wait_that_hook_and_transcript_both_report_is_one_wait(replay):
    events = replay(transcript=True).play("i-background-bash")
    from_hooks = {event["wait"] for event in events.spooled() if event["kind"] == "wait_started"}
    assert from_hooks
    assert from_hooks <= {event.wait for event in events.events if event.kind == "wait_started"}
