"""How a turn ends: cut off, without text, with work in the background, or not at all because a hook objects."""

from uuid import uuid4

import pytest

import headway
from tests.runtimes.claude_code.replay import Replay, outline
from tests.runtimes.claude_code.transcript import Transcript
from tests.story import time_at

DONE = "no_check_declared"
CLAIMED = f"unverified/{DONE}"


@pytest.fixture
def check(projects):
    return lambda offset: headway.check(projects, now=time_at(offset))


@pytest.fixture
def hooks(tmp_path, monkeypatch):
    return Replay(tmp_path, monkeypatch).hook("UserPromptSubmit", prompt="Go")


def notice(task, body):
    return f"<task-notification>\n<task-id>{task}</task-id>\n{body}\n</task-notification>"


def launches(hooks, tool, arguments, outcome):
    call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": "c1"}
    return hooks.hook("PreToolUse", **call).hook("PostToolUse", **call, tool_response=outcome)


def test_a_reply_that_is_cut_off_fails_only_if_nothing_follows(lead, check):
    lead.user("Plan").says("The plan is", "max_tokens")
    assert outline(check("2m")) == "failed!"
    lead.user("Output token limit hit.", isMeta=True).at("3m").says()
    assert [change.reason for change in check("4m").runs[0].history] == ["starting", DONE]


def test_a_turn_can_end_on_a_calls_result_but_not_before_the_model_has_replied(lead, check):
    lead.user("Push").row("system", subtype="turn_duration")
    assert outline(check("5s")) == "starting"
    lead.opens("Bash", command="git push").gets("ok").row("system", subtype="turn_duration")
    assert outline(check("9s")) == DONE


def test_a_result_that_is_written_before_its_call_finishes_it(lead, check):
    lead.user("Test").opens("Bash", command="pytest").gets("3 passed in 1s").says(stop_reason=None)
    prompt, call, result, reply = lead.path.read_text().splitlines(keepends=True)
    lead.path.write_text(prompt + result + call + reply)
    (run,) = check("2m").runs
    assert (run.reason, run.receipt.tests) == (DONE, "passed")


def test_a_call_whose_result_is_lost_ends_when_a_later_reply_gets_one(lead, check):
    lead.user("Test").opens("Bash", command="make", timeout=1000).opens("Read").gets("text").says(stop_reason=None)
    assert outline(check("20m")) == DONE


def test_a_monitor_is_waited_on_through_its_events_until_it_ends(lead, check):
    lead.user("Watch").opens("Monitor").gets("Started", taskId="m1", timeoutMs=1_500_000).says()
    for number in range(9):
        lead.user(notice("m1", f"<event>check {number} passed</event>")).says("Still watching.")
    assert outline(check("20m")) == "on_external"
    lead.at("21m").user(notice("m1", "<status>completed</status>")).says()
    assert outline(check("22m")) == DONE


@pytest.mark.parametrize(
    ("tool", "outcome", "reason"),
    [("Workflow", {}, "on_external"), ("Monitor", {"persistent": True}, DONE), ("TaskUpdate", {}, DONE)],
)
def test_transcript_and_hooks_agree_on_what_a_task_id_starts(lead, check, hooks, tool, outcome, reason):
    lead.user("Go").opens(tool).gets("Started", taskId="t1", **outcome).says()
    tasks = [] if tool == "TaskUpdate" else [{"id": "t1", "type": tool.lower()}]
    launches(hooks, tool, {}, {"taskId": "t1", **outcome}).hook("Stop", background_tasks=tasks)
    assert [check("20m").runs[0].reason, hooks.runs(later=1200)[0].reason] == [reason, reason]


@pytest.mark.parametrize(
    ("entrypoint", "command", "attention"),
    [
        ("sdk-ts", "make all", True),
        ("sdk-py", "gh run watch", True),
        ("sdk-cli", "npm run dev", False),
        ("cli", "make", False),
    ],
)
def test_a_headless_exit_with_unfinished_work_needs_attention(projects, check, hooks, entrypoint, command, attention):
    lead = Transcript(projects / "shop", entrypoint=entrypoint).user("Build")
    lead.opens("Bash", command=command).gets("Started", backgroundTaskId="b1").says().row("cost-state")
    for event, payload in [
        ("UserPromptSubmit", {"prompt": "Build"}),
        ("PostToolUse", {"tool_name": "Bash", "tool_use_id": "c2", "tool_input": {"command": command}}),
        ("Stop", {"background_tasks": [{"id": "b2", "type": "shell"}]}),
        ("SessionEnd", {}),
    ]:
        payload |= {"hook_event_name": event, "session_id": "s", "prompt_id": "p3"}
        hook = payload | {"tool_response": {"backgroundTaskId": "b2"}}
        hooks.play_steps([{"at": hooks.now + 1, "hook": hook, "entrypoint": entrypoint}])
    assert [check("1h").runs[0].attention, hooks.runs(later=3600)[-1].attention] == [attention, attention]


def test_an_earlier_prompts_server_does_not_defer_a_claim(hooks):
    server = [{"id": "b1", "type": "shell"}]
    launches(hooks, "Bash", {"command": "npm start"}, {"backgroundTaskId": "b1"}).hook("Stop", background_tasks=server)
    for prompt in ("p2", "p3"):
        hooks.hook("UserPromptSubmit", prompt_id=prompt, prompt="Next")
        hooks.hook("Stop", prompt_id=prompt, background_tasks=server)
        assert hooks.verdicts()[-1] == CLAIMED


def test_a_stop_hook_that_forces_the_same_reply_is_a_loop_in_the_hooks(hooks):
    hooks.hook("Stop", last_assistant_message="Done.")
    for _ in range(6):
        hooks.hook("Stop", stop_hook_active=True, last_assistant_message="Done.")
    assert hooks.verdicts() == ["stuck/loop"]


def test_calls_that_fail_together_are_one_attempt_in_the_hooks(hooks):
    calls = [{"tool_name": "Edit", "tool_input": {"file_path": "cart.py"}, "tool_use_id": f"c{n}"} for n in range(8)]
    for call in calls:
        hooks.hook("PreToolUse", **call).hook("PostToolUseFailure", **call, error="File has been modified")
    assert hooks.verdicts() == ["working/progress"]


def test_an_interrupt_cancels_the_run_and_the_subagent_that_it_was_blocked_on(hooks):
    hooks.hook("PreToolUse", tool_name="Agent", tool_input={}, tool_use_id="c1")
    hooks.hook("SubagentStart", agent_id="a1", agent_type="Explore").hook("Interrupt", source="user", reason="stop")
    assert hooks.verdicts(later=3600) == ["cancelled/cancelled"] * 2


@pytest.mark.parametrize(
    ("source", "verdicts"),
    [
        ("system", ["working/starting"]),
        ("poll_event", [CLAIMED]),
        ("user", [CLAIMED, "working/starting"]),
        ("schedule_wakeup", [CLAIMED, "working/starting"]),
    ],
)
def test_a_prompts_source_says_whether_it_continues_the_run(hooks, source, verdicts):
    assert (
        hooks.hook("Stop").hook("UserPromptSubmit", prompt_id="p2", prompt="Hi", source=source).verdicts() == verdicts
    )


def test_a_prompt_under_the_previous_conversations_id_belongs_to_its_own(projects, check):
    old = Transcript(projects / "shop", str(uuid4())).user("Plan it").says()
    new = Transcript(projects / "shop", str(uuid4())).at("10s")
    new.user("Implement the plan", sessionId=old.session, promptId="p2")
    assert outline(check("20m")) == DONE
    new.says()
    first, second = check("20m").runs
    assert (first.operation, first.reason) == (old.session, DONE)
    assert (second.operation, second.run, second.reason) == (new.session, "p2", DONE)
