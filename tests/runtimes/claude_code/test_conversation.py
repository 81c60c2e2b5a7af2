import json

import pytest

import headway
from headway.runtimes import shared
from headway.runtimes.api import Environment, File
from headway.runtimes.claude_code.reader import TranscriptReader
from headway.runtimes.claude_code.status import StatusFiles
from tests.runtimes.claude_code.replay import outline
from tests.runtimes.claude_code.transcript import Transcript
from tests.story import time_at

DONE = "no_check_declared"


@pytest.fixture
def check(projects):
    def as_of(offset):
        report = headway.check(projects, now=time_at(offset))
        assert not report.problems
        return report

    return as_of


def test_each_prompt_is_a_run_of_the_conversation(lead, check):
    lead.user("Fix it").says().user("And the docs").says()
    report = check("1m")
    assert outline(report) == f"{DONE} {DONE}"
    assert {run.operation for run in report.runs} == {"session"}


def test_trailing_text_without_a_stop_reason_is_a_claim_after_a_minute(lead, check):
    lead.user("Fix it").at("10s").says(stop_reason=None)
    assert outline(check("69s")) == "starting"
    assert outline(check("70s")) == DONE


def test_trailing_text_is_no_claim_while_a_call_is_open(lead, check):
    lead.user("Fix it").opens("Bash", command="make").says("Meanwhile...", stop_reason=None)
    assert outline(check("2m")) == "tool_running"


def test_text_that_a_call_follows_was_never_a_claim(lead, check):
    lead.user("Fix it").says("Let me look.", stop_reason=None).opens("Read", file_path="a.py").gets("pass")
    (run,) = check("2m").runs
    assert {change.state for change in run.history} == {"working"}


@pytest.mark.parametrize(
    "rows",
    [
        ["<command-name>/model</command-name>", "<local-command-stdout>Set model</local-command-stdout>"],
        ["<bash-input>ls</bash-input>", "<bash-stdout>a.py</bash-stdout><bash-stderr></bash-stderr>"],
        ["<user-memory-input>Use tabs</user-memory-input>"],
        ["<system-reminder>The date changed</system-reminder>"],
    ],
)
def test_what_the_model_never_answers_is_no_run(lead, check, rows):
    lead.user("Fix it").says()
    for text in rows:
        lead.user(text)
    assert outline(check("1h")) == DONE


def test_a_custom_command_that_the_model_answers_is_a_run(lead, check):
    lead.user("<command-message>review</command-message>").user("Review the diff", isMeta=True).says()
    assert outline(check("1m")) == DONE


def test_a_warm_up_is_no_run(lead, check):
    lead.user("Fix it").says().child("a1").user("Warmup").says("Ready.")
    assert outline(check("1m")) == DONE


def test_a_queued_prompt_is_no_run(lead, check):
    lead.row("queue-operation", operation="enqueue", content="Fix it").user("Fix it").says()
    lead.row("queue-operation", operation="enqueue", content="Then this")
    assert outline(check("1h")) == DONE


def test_rows_that_an_older_version_copied_into_a_fork_count_once(lead, check):
    lead.user("Fix it").says()
    fork = Transcript(lead.path.parent, "the-fork")
    fork.path.write_text(lead.path.read_text().replace('"sessionId": "session"', '"sessionId": "the-fork"'))
    fork.at("1m").user("Try another way").says()
    runs = check("2m").runs
    assert [(run.operation, run.tokens.output) for run in runs] == [("session", 100), ("the-fork", 100)]


def test_the_memory_of_prompts_is_bounded_and_keeps_the_latest(lead, monkeypatch):
    monkeypatch.setattr(shared, "FIRSTS_KEPT", 10)
    for number in range(50):
        lead.user(f"Task {number}", uuid=f"prompt-{number}").says()
    log = TranscriptReader("session", environment := Environment(), StatusFiles())
    log.add(File(lead.path, "transcript"))
    log.read()
    assert [prompt for prompt, _ in environment.facts._firsts] == [f"prompt-{number}" for number in range(40, 50)]


def test_empty_files_and_files_of_titles_are_normal(lead, check):
    lead.user("Fix it").says()
    lead.path.with_name("empty.jsonl").touch()
    lead.path.with_name("titles.jsonl").write_text('{"type": "summary", "summary": "Fixing"}\n')
    assert outline(check("1m")) == DONE


def test_a_subagent_without_its_parents_file_is_judged_alone(lead, check):
    lead.child("a1").user("Look around").opens("Read", file_path="a.py").gets("pass").says()
    lead.path.unlink()
    assert [(run.run, run.reason) for run in check("1m").runs] == [("a1", DONE)]


def test_unknown_records_are_skipped_and_counted(lead, check):
    lead.user("Fix it").row("hologram").row("bridge-session").row("hologram").says()
    report = check("1m")
    assert (outline(report), report.skipped) == (DONE, {"claude-code hologram": 2})


def test_a_lead_that_messages_a_finished_subagent_and_stops_waits_on_it(lead, check):
    lead.user("Fix it").opens("Agent", prompt="Look around")
    lead.child("a1").user("Look around").says()
    lead.at("10s").gets("Found it", status="completed", agentId="a1")
    lead.opens("SendMessage", to="a1", message="Look again").gets("Sent", success=True).says()
    assert outline(check("1m")) == f"on_agent {DONE}"
    assert outline(check("10m")) == f"blocker_ended! {DONE}"


def test_a_lead_that_stops_for_a_background_agent_has_not_claimed_yet(lead, check):
    lead.user("Fix it").opens("Agent", prompt="Look around")
    lead.child("a1").user("Look around").opens("Bash", command="make")
    lead.gets("Async agent launched", status="async_launched", agentId="a1").says("It is running.")
    run = next(run for run in check("1m").runs if run.agent == "claude")
    assert (run.reason, run.signals.outcome.status) == ("on_agent", "none")


def test_a_server_left_in_the_background_holds_a_claim_for_one_window(lead, check):
    lead.user("Serve it").opens("Bash", command="npm run dev").gets("Running", backgroundTaskId="b1").at("10s").says()
    assert outline(check("5m 9s")) == "on_external"
    assert outline(check("5m 10s")) == DONE


@pytest.mark.parametrize("tool", ["BashOutput", "TaskOutput"])
def test_polling_a_background_shell_is_no_loop(lead, check, tool):
    lead.user("Build it").opens("Bash", command="make").gets("Running", backgroundTaskId="b1")
    for number in range(1, 61):
        lead.at(20 * number).opens(tool, bash_id="b1").gets("<status>running</status>")
    (run,) = check("21m").runs
    assert run.reason == "on_external"
    assert {change.state for change in run.history} == {"working", "waiting"}


def test_a_reworded_description_does_not_hide_a_loop(lead, check):
    lead.user("Fix it")
    for description in ("Build", "Build again", "Try once more", "One last try"):
        lead.opens("Bash", command="make", description=description).gets("Exit code 2\nno rule", is_error=True)
    assert outline(check("1m")) == "loop!"


def test_a_long_open_call_is_never_stuck_on_silence_alone(lead, check):
    lead.user("Fix it").opens("Bash", command="make", timeout=10_000)
    for minute in range(1, 30):
        lead.at(60 * minute).row("api-request")
    (run,) = check("30m").runs
    assert run.reason == "tool_silent"
    assert "stuck" not in {change.state for change in run.history}


def test_a_reply_that_streams_counts_its_largest_usage_once(lead, check):
    lead.user("Fix it")
    for tokens, stop_reason in ((1, None), (1, None), (400, "end_turn")):
        lead.says("...", stop_reason, id="msg", usage={"input_tokens": 1000, "output_tokens": tokens})
    (run,) = check("1m").runs
    assert (run.tokens.input, run.tokens.output) == (1000, 400)
    assert run.cost_usd == pytest.approx(1000 * 3e-6 + 400 * 15e-6)


def test_a_detached_head_is_no_branch(lead, check):
    lead.user("Fix it", gitBranch="HEAD").says(gitBranch="HEAD")
    assert check("1m").runs[0].branch is None


def test_a_worktree_is_named_without_its_path(lead, check):
    lead.user("Fix it", cwd="/srv/demo/shop/.claude/worktrees/cart/src").says()
    (run,) = check("1m").runs
    assert (run.project, run.worktree) == ("shop", "cart")


def test_an_emoji_cut_in_half_loses_no_row(lead, check):
    lead.user("Fix it").opens("Read", file_path="a.md").gets(json.loads(r'"so long \ud83d"')).says()
    assert check("1m").runs[0].steps == 1


def test_the_next_prompt_takes_a_failed_run_out_of_attention(lead, check):
    lead.user("Fix it").says("Overloaded", model="<synthetic>", isApiErrorMessage=True, error="server_error")
    lead.at("5m").user("Try again").says()
    assert outline(check("1m")) == "failed!"
    assert outline(check("6m")) == f"failed {DONE}"


def test_a_scheduled_prompt_is_a_run_of_its_own(lead, check):
    lead.user("Watch the deploy").says().user("Look again", isMeta=True, turnOrigin="scheduled").says()
    assert outline(check("1m")) == f"{DONE} {DONE}"
