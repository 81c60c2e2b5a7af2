"""Each runtime's log, and Claude Code's hooks, give a receipt and follow the workspace."""

import json

import pytest

import headway
from headway.reading import read
from tests.outcomes.world import git, repository
from tests.runtimes.claude_code.replay import RECORDINGS, Replay
from tests.runtimes.claude_code.transcript import Transcript
from tests.runtimes.codex.rollout import Rollout, shell_output
from tests.runtimes.openclaw.gateway import Gateway

GREEN, RED = "3 passed in 0.12s", "FAILED test_cart.py::test_total\n1 failed, 2 passed in 0.12s"
COMMITTED = "[topic 1a2b3c4] Mend the total\n 1 file changed, 1 insertion(+)"
PATCH = "*** Begin Patch\n*** Update File: cart.py\n@@\n-a\n+b\n*** Add File: NOTES.md\n+c\n*** End Patch"


def lead_of(path):
    return next(run for run in headway.check(path, now="last").runs if not run.parent)


def facts(run):
    receipt = run.receipt
    flags = [name for name in ("edited", "committed", "pushed", "asks", "partial") if getattr(receipt, name)]
    return " ".join([str(receipt.files_changed), receipt.tests, *flags])


@pytest.fixture
def chat(tmp_path):
    return Transcript(tmp_path / "projects").user("Mend the total.")


def edits(chat, path="/srv/demo/shop/cart.py", **result):
    return chat.opens("Edit", file_path=str(path)).gets("Updated.", **result)


def test_claude_code_edits_tests_commits_and_asks(chat):
    edits(edits(edits(chat), "/srv/demo/shop/README.md"), "/tmp/scratch.py")
    edits(chat, "/srv/demo/shop/refused.py", is_error=True)
    chat.opens("Bash", command="pytest -q | tail -3").gets(RED)
    chat.opens("Bash", command="git commit -am 'Mend the total'").gets(COMMITTED)
    run = lead_of(chat.says("The tax test fails under either rounding rule. Which rule should I use?").path)
    assert (facts(run), run.branch) == ("2 failed edited committed asks", "topic")


def test_a_closing_message_in_two_rows_is_read_whole(chat):
    edits(chat).opens("Bash", command="pytest").gets(f"Exit code 1\n{RED}", is_error=True)
    chat.says("I mended the total.", id="m").says("All tests pass.", id="m")
    assert "claim_contradicted" in lead_of(chat.path).findings


def test_words_before_a_call_are_no_closing_message(chat):
    chat.says("Which file has the total?", stop_reason="tool_use").opens("Read").gets("a").says("", "end_turn")
    assert facts(lead_of(chat.path)) == "0 not_run"


def test_a_rerun_repeats_the_command_that_it_names(chat):
    chat.opens("Bash", command="pytest").gets(f"Exit code 1\n{RED}\n[rerun: b1]", is_error=True)
    edits(chat).opens("Bash", rerun="b1").gets(GREEN).says()
    assert facts(lead_of(chat.path)) == "1 passed edited"
    chat.user("Again.").opens("Bash", rerun="b9").gets(GREEN).says()
    assert sorted(map(facts, headway.check(chat.path, now="last").runs)) == ["0 unclear partial", "1 passed edited"]


NOTICE = "<task-notification>\n<task-id>b7</task-id>\n<status>{}</status>\n<summary>Ended (exit code {})</summary>"
POLL = "<task_id>b7</task_id>\n<status>completed</status>\n\n<exit_code>0</exit_code>\n\n<output>\n{}\n</output>"


@pytest.mark.parametrize(
    ("then", "tests"),
    [
        (lambda chat: chat, "unclear"),
        (lambda chat: chat.opens("TaskOutput", task_id="b7").gets(POLL.format(RED)), "failed"),
        (lambda chat: chat.opens("TaskOutput", task_id="b7").gets(POLL.format(GREEN)), "passed"),
        (lambda chat: edits(chat).opens("TaskOutput", task_id="b7").gets(POLL.format(GREEN)), "stale"),
        (
            lambda chat: (
                chat.says("Waiting.")
                .user(NOTICE.format("completed", 0))
                .opens("Read", file_path="/tmp/x/tasks/b7.output")
                .gets("     1\t..F\n     2\t1 failed, 2 passed in 0.12s")
            ),
            "failed",
        ),
    ],
)
def test_a_background_command_s_result_comes_later(chat, then, tests):
    chat.opens("Bash", command="pytest | tail", run_in_background=True).gets("Started.", backgroundTaskId="b7")
    assert lead_of(then(chat).says().path).receipt.tests == tests


@pytest.mark.parametrize(
    ("kind", "has_log", "expected"),
    [
        ("general-purpose", True, "1 stale edited"),
        ("general-purpose", False, "0 unclear partial"),
        ("Explore", False, "0 passed"),
    ],
)
def test_a_subagent_s_work_counts_and_its_absent_log_is_said(chat, kind, has_log, expected):
    chat.opens("Bash", command="pytest").gets(GREEN).opens("Agent", subagent_type=kind, prompt="Mend it.")
    if has_log:
        edits(chat.child("a1").user("Mend it.")).says()
    chat.at("1m").gets("Done.", agentId="a1", status="completed").says()
    assert facts(lead_of(chat.path)) == expected


def test_a_tool_of_a_code_host_may_have_pushed(chat):
    chat.opens("Bash", command="git push").gets("Exit code 1\nerror: failed to push some refs", is_error=True)
    chat.opens("mcp__github__push_files").gets("ok").says("I pushed the fix.")
    assert "claim_contradicted" not in lead_of(chat.path).findings


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDINGS.iterdir()))
def test_hooks_alone_give_the_transcript_s_receipt(name, tmp_path, monkeypatch):
    def receipts(folder, **channels):
        runs = Replay(tmp_path / folder, monkeypatch, **channels).play(name).runs(None)
        return {run.run: run.receipt for run in runs}

    from_log = receipts("log", hooks=False, status=True, transcript=True)
    assert all(from_log.values())
    assert receipts("hooks") == from_log == receipts("both", status=True, transcript=True)


@pytest.fixture
def thread(tmp_path):
    return Rollout(tmp_path / "sessions").prompt(cwd="/srv/demo/shop")


def patches(thread, output="Success. Updated the following files:\nM cart.py"):
    thread.last_call = f"patch{thread.at}"
    return thread.write(
        "response_item", type="custom_tool_call", name="apply_patch", call_id=thread.last_call, input=PATCH
    ).output(output)


def test_codex_patches_tests_and_pushes(thread):
    patches(thread).shell("pytest -q", GREEN).shell("git push 2>&1 | tail -1", "error: failed to push some refs")
    [run] = thread.complete("All tests pass, and I pushed the fix.").check().runs
    assert (facts(run), run.findings) == ("2 passed edited", ["claim_contradicted"])


def test_a_patch_that_did_not_apply_changed_nothing(thread):
    assert (
        facts(patches(thread, "apply_patch verification failed: no such line").complete().check().runs[0])
        == "0 not_run"
    )


def test_codex_result_in_a_later_poll(thread):
    thread.shell("pytest -q | cat", "FAILED test_cart.py::test_total\n", code=None)
    thread.call("write_stdin", session_id=41).output(shell_output("1 failed, 2 passed in 9.12s"))
    assert facts(thread.complete().check().runs[0]) == "0 failed"


def test_codex_result_only_in_the_report_of_its_end(thread):
    thread.shell("pytest -q", code=None)
    thread.write("event_msg", type="exec_command_end", call_id=thread.last_call, exit_code=0, aggregated_output=GREEN)
    assert facts(thread.complete().check().runs[0]) == "0 passed"


@pytest.mark.parametrize(("is_reported", "expected"), [(True, "0 failed"), (False, "0 unclear partial")])
def test_a_script_s_commands_are_known_only_from_their_reports(thread, is_reported, expected):
    thread.last_call = "script"
    thread.write(
        "response_item", type="custom_tool_call", name="exec", call_id="script", input="await tools.exec_command(x)"
    )
    if is_reported:
        item = {"type": "CommandExecution", "id": "inner", "command": ["bash", "-lc", "pytest"], "exit_code": 1}
        thread.write("event_msg", type="item_completed", item=item | {"aggregated_output": RED})
    assert facts(thread.output("Script completed\nOutput:\n").complete().check().runs[0]) == expected


@pytest.mark.parametrize("storage", ["sqlite", "jsonl"])
def test_openclaw_writes_and_tests_in_the_background(home, storage):
    gateway = Gateway(home / ".openclaw", storage)
    session = gateway.session().prompt().call("write", path="cart.py").result()
    session.call(command="pytest -q").result("Command still running", status="running", sessionId="calm-otter")
    session.call("process", action="poll", sessionId="calm-otter").result(RED, status="failed", exitCode=1)
    session.reply("Done. All tests pass.")
    [run] = gateway.check().runs
    assert (facts(run), "claim_contradicted" in run.findings) == ("1 failed edited", True)


@pytest.fixture
def shop(tmp_path):
    main = repository(tmp_path / "shop")
    git(main, "worktree", "add", "-b", "discounts", tmp_path / "shop-discounts")
    (main / "api").mkdir()
    return main


def place(path):
    run = lead_of(path)
    return run.project, run.worktree, run.branch, read([path], now="last").batch.folders[run.key].rpartition("/")[2]


IN_WORKTREE = ("shop", "shop-discounts", "discounts", "shop-discounts")


@pytest.mark.parametrize(
    ("move", "expected"),
    [
        (lambda chat, tree: edits(chat, tree / "new/cart.py"), IN_WORKTREE),
        (lambda chat, tree: chat.opens("Bash", command=f"cd {tree} && sed -i s/a/b/ cart.py").gets(""), IN_WORKTREE),
        (
            lambda chat, tree: chat.opens("Bash", command=f"git -C {tree} commit -am x").gets("[discounts 1a2b3c4] x"),
            IN_WORKTREE,
        ),
        (lambda chat, tree: chat.says(cwd=str(tree), gitBranch="discounts"), IN_WORKTREE),
        (lambda chat, tree: edits(chat, tree / "cart.py").says(cwd=str(tree.with_name("shop"))), IN_WORKTREE),
        (
            lambda chat, tree: chat.opens("Bash", command=f"cd {tree} && git log").gets("x"),
            ("shop", None, "main", "api"),
        ),
        (lambda chat, tree: edits(chat, tree.with_name("shop") / "cart.py"), ("shop", None, "main", "api")),
        (lambda chat, tree: chat.says(gitBranch="topic"), ("shop", None, "topic", "api")),
    ],
)
def test_the_workspace_follows_the_run_s_changes(shop, tmp_path, move, expected):
    chat = Transcript(tmp_path / "projects", cwd=str(shop / "api")).user("Add discounts.")
    assert place(move(chat, tmp_path / "shop-discounts").path) == expected


def test_a_stray_edit_elsewhere_does_not_take_a_run_out_of_its_repository(shop, tmp_path):
    chat = Transcript(tmp_path / "projects", cwd=str(shop)).user("Add discounts.")
    edits(edits(chat, shop / "cart.py"), repository(tmp_path / "dotfiles") / "alias.sh").says()
    assert place(chat.path) == ("shop", None, "main", "shop")


def test_a_worktree_that_is_gone_is_still_named(chat, thread):
    chat.opens("EnterWorktree").gets("Entered.").says(cwd="/srv/demo/shop/.claude/worktrees/tax", gitBranch="tax")
    assert place(chat.path) == ("shop", "tax", "tax", "tax")
    thread.shell("sed -i s/a/b/ api/cart.py", workdir="/srv/demo/shop-tax").complete()
    assert place(thread.path) == ("shop", "shop-tax", None, "shop-tax")


def test_no_path_or_command_enters_an_event(chat):
    edits(chat, "/srv/demo/shop/zebra.py").opens("Bash", command="pytest zebra.py -k zebra").gets(RED).says("Zebra?")
    assert "zebra" not in json.dumps(list(map(repr, read([chat.path], now="last").batch.events))).lower()
