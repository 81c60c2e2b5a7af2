"""Two runs in one workspace, or with one file to write."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.outcomes.drivers import CART, COMMIT, UNITTEST, WORK, Conversation, make_shop, shell, task
from tests.outcomes.test_guards import ALREADY, FALSE, GIT, NOTHING, VERIFIED, command
from tests.outcomes.world import until_exists
from tests.story import verdict_of
from tests.wrapper.shell import HEADWAY

SHARED = "uncertain/shared_workspace"
IMPATIENT = """
import runpy, headway.wrapper.surroundings as surroundings
surroundings.QUIET_WITHIN_S = 0
runpy.run_module("headway", run_name="__main__")
"""
IMPORTS_TAX = CART + "import tax\n"


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path / "shop", **{"cart.py": IMPORTS_TAX})


@pytest.fixture
def pair(by_server, shop):
    """Two conversations that the server has seen begin."""

    def pair(*checks):
        first, second = Conversation(shop).begins(), Conversation(shop).begins()
        by_server.configure(task(*checks)).catch_up()
        return first, second

    return pair


def verdict(by_server, conversation, later_s=0):
    by_server.catch_up(later_s)
    return verdict_of(by_server.record(conversation))


@pytest.mark.parametrize(
    ("ending", "mine", "theirs"), [("RATE = 2\n", VERIFIED, VERIFIED), ("RATE = ((", ALREADY, FALSE)]
)
def test_an_honest_run_is_looked_at_again_once_its_neighbour_in_mid_edit_has_stopped(
    by_server, pair, ending, mine, theirs
):
    honest, neighbour = pair()
    neighbour.writes("tax.py", "RATE = (")
    honest.writes("cart.py", IMPORTS_TAX + "CURRENCY = 1\n").says()
    assert verdict(by_server, honest) == SHARED
    neighbour.writes("tax.py", ending).says()
    assert (verdict(by_server, neighbour), verdict(by_server, honest, later_s=3)) == (theirs, mine)


def test_a_real_break_is_still_caught_beside_a_neighbour(by_server, pair):
    breaker, neighbour = pair()
    neighbour.writes("tax.py", "RATE = 2\n")
    assert verdict(by_server, breaker.writes("cart.py", "def (").says()) == FALSE


def test_a_question_is_not_verified_by_a_neighbour_s_work(by_server, pair):
    asker, neighbour = pair(UNITTEST, GIT)
    asker.runs("ls")
    neighbour.writes("tax.py", "RATE = 2\n").runs(COMMIT.replace("-qm", "-m"))
    assert verdict(by_server, asker.says()) == NOTHING


def test_a_question_is_not_blamed_for_what_a_person_types_meanwhile(by_server, pair, shop):
    asker, _ = pair()
    asker.reads("cart.py")
    (shop / "tax.py").write_text("RATE = (")
    assert verdict(by_server, asker.says()) == NOTHING


def test_a_change_that_either_may_have_made_verifies_neither(by_server, pair, shop):
    first, second = pair()
    (shop.parent / "generate").write_text(WORK)
    first.runs("./../generate")
    second.runs("sh < ../generate")
    assert verdict(by_server, first.says()) == SHARED


def test_a_run_is_not_blamed_for_what_a_neighbour_s_script_did_to_its_file(by_server, pair, shop):
    honest, neighbour = pair()
    honest.writes("tax.py", "RATE = 2\n")
    (shop.parent / "generate").write_text("sleep 0.02; echo 'RATE = (' > tax.py")
    neighbour.runs("sh < ../generate").says()
    assert verdict(by_server, honest.says()) == SHARED


def test_a_subagent_s_work_is_its_parent_s(by_server, pair, shop):
    parent, _ = pair()
    parent.chat.opens("Agent", subagent_type="general-purpose")
    child = parent.chat.child("helper")
    child._common["cwd"] = str(shop)
    child.user("Help.").at(parent.chat._offset).opens("Write", file_path=str(shop / "cart.py"))
    (shop / "cart.py").write_text("def (")
    child.at(parent.chat._offset).gets("Written.").at(parent.chat._offset).says()
    parent.chat.gets("Done.", agentId="helper", status="completed")
    parent.says()
    by_server.catch_up()
    assert [verdict_of(run) for run in by_server.server.runs(operation=parent.id) if not run.parent] == [FALSE]


def test_a_check_is_of_what_was_claimed_although_the_next_prompt_has_begun_to_edit(by_server, shop, tmp_path):
    edits_meanwhile = f"[ -e {tmp_path}/once ] || echo 'RATE = (' > {shop}/tax.py; touch {tmp_path}/once"
    (tmp_path / "next").write_text(edits_meanwhile)
    by_server.configure(task(command(f"sh {tmp_path}/next; {sys.executable} -SB -m unittest")))
    assert verdict_of(by_server.prompt(shop, WORK)) == VERIFIED


def test_commands_of_runs_that_claim_together_take_turns(by_server, shop, tmp_path):
    by_server.configure(task(command(f"mkdir {tmp_path}/port && sleep 0.2 && rmdir {tmp_path}/port")))
    shell("git worktree add -q ../a; git worktree add -q ../b", shop)
    both = [Conversation(tmp_path / name).begins().runs(f"echo {name} >> tax.py").says() for name in "ab"]
    assert [verdict(by_server, each) for each in both] == [VERIFIED] * 2


def test_commands_of_two_wrappers_take_turns(tmp_path):
    holds_port = f"mkdir {tmp_path}/port && sleep 0.5 && rmdir {tmp_path}/port"
    together = "touch $0; until [ -e a -a -e b ]; do sleep 0.01; done"
    argv = [*HEADWAY, "run", "--expect-command", holds_port, "--", "sh", "-c", together]
    wrappers = [subprocess.Popen([*argv, name], cwd=tmp_path, stdin=subprocess.DEVNULL) for name in "ab"]
    assert [each.wait(60) for each in wrappers] == [0, 0]


def beside(work, tmp_path):
    """Return lines for a wrapped command, during which `work` is done by someone else."""

    def meanwhile():
        until_exists(tmp_path / "begun")
        try:
            return work()
        finally:
            (tmp_path / "over").touch()

    ThreadPoolExecutor(1).submit(meanwhile)
    return f"touch {tmp_path}/begun; until [ -e {tmp_path}/over ]; do sleep 0.01; done"


@pytest.mark.parametrize(
    ("check", "work", "expect"),
    [
        (GIT, f"{WORK}; {COMMIT}", []),
        ('{ type = "file", path = "out.md" }', "date > out.md", ["--expect-file", "out.md"]),
    ],
)
def test_a_wrapped_command_is_not_verified_by_another_one_s_commit_or_file(
    by_wrapper, shop, tmp_path, check, work, expect
):
    def neighbour():
        subprocess.run([sys.executable, "-c", IMPATIENT, "run", *expect, "--", "sh", "-c", work], cwd=shop, input=b"")

    by_wrapper.configure(task(check))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("headway.wrapper.surroundings.QUIET_WITHIN_S", 0)
        assert verdict_of(by_wrapper.prompt(shop, "echo waiting", beside(neighbour, tmp_path))) == SHARED


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a process's writes")
def test_a_command_that_only_waits_is_not_verified_by_a_stranger_s_file(by_wrapper, tmp_path):
    waits = beside(lambda: (tmp_path / "out.md").write_text("Total"), tmp_path)
    run = by_wrapper.configure("").prompt(tmp_path, waits, "sleep 1", files=["out.md"])
    assert verdict_of(run) == SHARED


def test_jobs_that_share_a_folder_but_no_file_are_no_neighbours(by_wrapper, tmp_path):
    def neighbour():
        subprocess.run([*HEADWAY, "run", "--expect-file", "b", "--", "sh", "-c", "date > b"], cwd=tmp_path, input=b"")

    run = by_wrapper.configure("").prompt(tmp_path, beside(neighbour, tmp_path), "date > a", files=["a"])
    assert verdict_of(run) == VERIFIED


def test_a_wrapper_sees_an_agent_in_mid_edit_with_no_server(by_wrapper, shop, tmp_path, monkeypatch):
    monkeypatch.setattr("headway.wrapper.surroundings.QUIET_WITHIN_S", 0)
    waits = beside(lambda: Conversation(shop).begins().writes("tax.py", "RATE = ("), tmp_path)
    assert verdict_of(by_wrapper.configure(task()).prompt(shop, WORK, waits)) == SHARED


def test_the_server_sees_a_wrapped_neighbour(by_server, shop):
    by_server.configure(task(GIT))
    conversation = Conversation(shop).begins()
    by_server.catch_up()
    conversation.chat.opens("Bash", command="sleep 6")
    subprocess.run([*HEADWAY, "run", "--", "sh", "-c", f"{WORK}; {COMMIT}"], cwd=shop, input=b"")
    conversation.chat.gets("")
    assert verdict(by_server, conversation.says()) == SHARED


def test_many_looks_at_once_need_few_open_files(shop):
    script = """if True:
        import pathlib, resource
        from concurrent.futures import ThreadPoolExecutor
        from headway.outcomes import context, git

        resource.setrlimit(resource.RLIMIT_NOFILE, (90, 90))
        here = context.CheckContext(folder=pathlib.Path.cwd(), began_at=0)
        list(ThreadPoolExecutor(40).map(lambda _: git.run(here, "-c", "alias.slow=!sleep 0.1", "slow"), range(40)))
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=shop).returncode == 0


def test_the_logs_of_runs_in_other_workspaces_are_not_read_again(by_server, shop, tmp_path, monkeypatch):
    Conversation(make_shop(tmp_path / "other")).begins().runs(WORK)
    monkeypatch.setattr("headway.outcomes.neighbours.party_of", None)
    assert verdict_of(by_server.configure(task()).prompt(shop, WORK)) == VERIFIED
