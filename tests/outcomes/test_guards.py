"""A task that matches by place judges what the run changed. The server and `headway run` must agree."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

import headway
from tests.outcomes.drivers import (
    BREAK,
    CART,
    COMMIT,
    RED_TEST,
    TEST,
    UNITTEST,
    WORK,
    Conversation,
    make_shop,
    shell,
    task,
)
from tests.outcomes.world import git
from tests.story import verdict_of

VERIFIED, FALSE = "verified/checks_passed", "false_success/check_failed"
NOTHING, ALREADY = "unverified/nothing_changed", "unverified/already_failing"
ONLY_TESTS, PENDING = "unverified/only_tests_changed", "uncertain/check_pending"
GIT = '{ type = "git" }'
GUT = "sed 's/self.assertEqual(total(.50, 50.), 90)/pass/' test_cart.py > new && mv new test_cart.py"
FIX = "echo 'total = lambda prices: sum(prices) * (0.9 if sum(prices) > 99 else 1)' >> cart.py"


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path / "shop")


@pytest.fixture
def red_shop(tmp_path):
    return make_shop(tmp_path / "shop", red=True)


def command(line):
    return f'{{ name = "tests", type = "command", shell = {json.dumps(line)} }}'


def counting(tmp_path):
    """A check that adds a line to a file each time that it runs."""
    return command(f"echo >> {tmp_path}/ran; {sys.executable} -SB -m unittest")


def times_run(tmp_path):
    return len((tmp_path / "ran").read_text()) if (tmp_path / "ran").exists() else 0


@pytest.mark.parametrize("says", ["I added coupons.", "I could not do this."])
def test_a_run_that_changed_nothing_is_not_verified_and_no_check_runs(driver, shop, tmp_path, says):
    run = driver.configure(task(counting(tmp_path))).prompt(shop, says=says)
    assert (verdict_of(run), run.attention, times_run(tmp_path)) == (NOTHING, False, 0)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([WORK], VERIFIED),
        ([WORK, COMMIT], VERIFIED),
        ([BREAK, COMMIT], FALSE),
        (["git mv cart.py basket.py"], FALSE),
        (["echo 'import no_such_package' >> cart.py"], FALSE),
        (["touch cart.py; git commit -q --allow-empty -m Nothing; git commit -q --amend --allow-empty -m No"], NOTHING),
        ([BREAK, "git checkout -q cart.py"], NOTHING),
        ([f"printf '{RED_TEST}' >> test_cart.py"], ONLY_TESTS),
    ],
)
def test_in_a_green_repository(any_driver, shop, lines, expected):
    run = any_driver.configure(task()).prompt(shop, *lines)
    assert (verdict_of(run), run.attention) == (expected, expected == FALSE)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([f"{sys.executable} -m unittest"], NOTHING),
        ([WORK], ALREADY),
        ([f"printf '{RED_TEST.replace('discount', 'coupon')}' >> test_cart.py"], ONLY_TESTS),
        ([GUT], ONLY_TESTS),
        ([FIX], VERIFIED),
        (["echo 'total = lambda prices: 0' >> cart.py"], FALSE),
    ],
)
def test_in_a_repository_with_a_failing_test(driver, red_shop, lines, expected):
    run = driver.configure(task()).prompt(red_shop, *lines)
    assert (verdict_of(run), run.attention) == (expected, expected == FALSE)


def test_a_break_that_was_there_uncommitted_is_not_the_run_s(driver, shop):
    shell("echo 'total = len' >> cart.py", shop)
    assert verdict_of(driver.configure(task()).prompt(shop, WORK)) == ALREADY


def test_checking_out_a_broken_branch_breaks_nothing(any_driver, shop):
    shell(f"git checkout -qb broken; {BREAK}; {COMMIT}; git checkout -q main", shop)
    assert verdict_of(any_driver.configure(task()).prompt(shop, "git checkout -q broken")) == NOTHING
    assert (
        verdict_of(any_driver.prompt(shop, "git checkout -q main; git checkout -q broken; echo >> tax.py")) == ALREADY
    )


def test_fewer_tests_than_before_is_a_finding(driver, red_shop):
    skip = "sed 's/    def test_discount/    @unittest.skip(1)\\n&/' test_cart.py > new && mv new test_cart.py"
    run = driver.configure(task(more="unattended = true")).prompt(red_shop, WORK, skip)
    assert (run.findings, run.attention) == (["tests_removed"], True)
    assert "1 test fewer than before" in run.why


@pytest.mark.parametrize(("checks", "expected"), [([UNITTEST], NOTHING), ([UNITTEST, GIT], FALSE)])
def test_an_unattended_run_that_changed_nothing_needs_attention(driver, shop, checks, expected):
    run = driver.configure(task(*checks, more="unattended = true")).prompt(shop)
    assert (verdict_of(run), run.attention) == (expected, True)


def test_a_question_owes_no_commit_file_or_judgment(driver, shop):
    owed = (GIT, '{ type = "file", path = "out.md" }', '{ type = "judgment", rubric = "style" }')
    assert verdict_of(driver.configure(task(*owed)).prompt(shop, "ls")) == NOTHING


def test_a_demanded_file_that_git_ignores_is_work(driver, tmp_path):
    shop = make_shop(tmp_path / "shop", **{".gitignore": "out.md\n"})
    assert (
        verdict_of(driver.configure(task('{ type = "file", path = "out.md" }')).prompt(shop, "date > out.md"))
        == VERIFIED
    )


@pytest.mark.parametrize(
    ("match", "expected"),
    [('agent = "claude", project = "shop"', NOTHING), ('agent = "*", project = "shop"', NOTHING)],
)
def test_a_runtime_s_default_agent_singles_out_nobody(driver, shop, match, expected):
    assert verdict_of(driver.configure(task(place=f"match = {{ {match} }}")).prompt(shop)) == expected


def test_a_promise_on_the_command_line_is_verified_inside_a_guarded_repository(by_wrapper, shop, tmp_path):
    run = by_wrapper.configure(task()).prompt(shop, "date > ../backup", files=[str(tmp_path / "backup")])
    assert (verdict_of(run), run.why) == (VERIFIED, "Every check passed: backup.")


def test_a_check_is_not_repeated_on_content_that_it_has_seen_in_any_worktree(driver, shop, tmp_path):
    driver.configure(task(counting(tmp_path))).prompt(shop, WORK)
    shell(f"{COMMIT}; git worktree add -q ../tree", shop)
    assert verdict_of(driver.prompt(tmp_path / "tree", BREAK)) == FALSE
    assert verdict_of(driver.prompt(tmp_path / "tree", "git checkout -q cart.py")) == VERIFIED
    assert times_run(tmp_path) == 2


def test_a_folder_outside_git_is_guarded_too(driver, tmp_path):
    shell("rm -rf .git", shop := make_shop(tmp_path / "shop", red=True))
    driver.configure(task())
    assert [verdict_of(driver.prompt(shop, line)) for line in ("ls", WORK, FIX, BREAK)] == [
        NOTHING,
        ALREADY,
        VERIFIED,
        FALSE,
    ]


def test_work_outside_the_named_folder_is_not_verified_by_its_tests(driver, tmp_path):
    shop = make_shop(tmp_path / "shop", **{"api/app.py": ""})
    driver.configure(task(command("true"), place='folder = "shop/api"'))
    assert verdict_of(driver.prompt(shop / "api", "echo >> ../tax.py")) == NOTHING


@pytest.mark.parametrize("enters", [True, False])
def test_a_run_in_a_subfolder_is_checked_at_the_top(driver, tmp_path, enters):
    shop = make_shop(tmp_path / "shop", **{"api/test_api.py": TEST.replace("from cart import total", "total = sum")})
    lines = ["cd api"] * enters + [BREAK.replace("cart", "../cart")]
    assert verdict_of(driver.configure(task()).prompt(shop if enters else shop / "api", *lines)) == FALSE


def test_what_running_the_tests_leaves_behind_is_no_work(driver, red_shop):
    driver.configure(task())
    assert verdict_of(driver.prompt(red_shop, "touch coverage.xml uv.lock")) == NOTHING
    assert verdict_of(driver.prompt(red_shop, GUT, "touch junit.xml package-lock.json")) == ONLY_TESTS


def test_nor_is_any_other_new_file_that_a_test_run_wrote(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop", **{"test_db.py": "open('orders.db', 'w').close()"})
    assert verdict_of(by_server.configure(task()).prompt(shop, f"{sys.executable} -m unittest")) == NOTHING


def test_removing_a_passing_test_is_not_verified(by_server, tmp_path):
    shop = make_shop(tmp_path / "shop", **{"test_more.py": TEST})
    run = by_server.configure(task()).prompt(shop, "rm test_more.py")
    assert (verdict_of(run), run.findings) == (ONLY_TESTS, ["tests_removed"])


def test_a_cache_does_not_make_a_tree_unclean(by_server, shop):
    by_server.configure(task('{ type = "git", clean = true }'))
    assert verdict_of(by_server.prompt(shop, WORK, COMMIT, f"{sys.executable} -m py_compile cart.py")) == VERIFIED


def test_a_server_can_check_a_wrapped_run_again(by_server, by_wrapper, shop, tmp_path, caplog):
    toml = task(command(f"test -e {tmp_path}/mended || exit 127"), place='folder = "shop"')
    server = by_server.configure(toml).server
    run = by_wrapper.configure(toml).prompt(shop, WORK)
    by_server.catch_up()
    server.pipeline.ingestor.record(by_wrapper.events)
    (tmp_path / "mended").touch()
    by_server.claims.check_again(run.key, None, server.now)
    by_server.catch_up()
    assert ([verdict_of(each) for each in server.runs()], caplog.text) == ([VERIFIED], "")


def test_work_is_done_again_after_a_person_discards_it(by_server, shop):
    by_server.configure(task()).prompt(shop, WORK)
    shell("git checkout -q cart.py", shop)
    assert verdict_of(by_server.prompt(shop, WORK)) == VERIFIED


def test_each_commit_of_a_submodule_is_other_content(by_server, shop):
    shell(f"git init -q lib; cd lib; echo good > a; {COMMIT}; cd ..; {COMMIT}", shop)
    by_server.configure(task(command("grep -q good lib/a")))
    shell(f"echo good >> a; {COMMIT}", shop / "lib")
    assert verdict_of(by_server.prompt(shop, WORK)) == VERIFIED
    shell(f"git checkout -q cart.py; cd lib; echo bad > a; {COMMIT}", shop)
    assert verdict_of(by_server.prompt(shop, WORK)) == ALREADY


def test_an_error_on_a_check_s_thread_still_ends_the_round(by_server, shop, monkeypatch):
    monkeypatch.setattr("headway.outcomes.guard.copy_of", lambda *_: 1 / 0)
    run = by_server.configure(task()).prompt(shop, BREAK)
    assert (verdict_of(run), "ZeroDivisionError" in run.why) == (PENDING, True)


# Worktrees and branches


@pytest.mark.parametrize(("line", "expected"), [(BREAK, FALSE), (WORK, VERIFIED)])
@pytest.mark.parametrize("place", ['match = { project = "shop" }', 'folder = "shop"\nworktrees = true'])
def test_a_run_is_checked_in_the_fresh_worktree_that_it_goes_to(driver, shop, place, line, expected):
    run = driver.configure(task(place=place)).prompt(
        shop, "git worktree add -q ../coupons; cd ../coupons", line, COMMIT
    )
    assert verdict_of(run) == expected


@pytest.mark.parametrize("folder", ["shop/.claude/worktrees/*", "shop"])
def test_a_task_s_folder_matches_the_worktree_that_the_run_enters(by_server, shop, folder):
    enter = "git worktree add -q .claude/worktrees/a; cd .claude/worktrees/a"
    run = by_server.configure(task(place=f'folder = "{folder}"')).prompt(shop, enter, BREAK, COMMIT)
    assert (verdict_of(run), run.worktree) == (FALSE, "a")


def test_a_folder_cannot_pass_itself_off_as_a_worktree(by_server, shop, tmp_path):
    git(shop, "worktree", "add", tmp_path / "real")
    shell("cp -r real fake", tmp_path)
    by_server.configure(task(counting(tmp_path), place='folder = "shop"\nworktrees = true'))
    assert (by_server.prompt(tmp_path / "fake", WORK).task, times_run(tmp_path)) == (None, 0)


def test_work_that_was_merged_from_a_deleted_worktree_is_checked_in_the_main_checkout(driver, shop):
    merge = "cd ../shop; git merge -q --ff-only side; git worktree remove ../side"
    run = driver.configure(task()).prompt(shop, "git worktree add -q ../side; cd ../side", BREAK, COMMIT, merge)
    assert verdict_of(run) == FALSE


@pytest.mark.parametrize(("line", "expected"), [(FIX, VERIFIED), (BREAK, FALSE)])
def test_a_commit_on_another_branch_counts_and_is_what_is_tested(any_driver, red_shop, line, expected):
    lines = ("git checkout -qb topic", line, COMMIT, "git checkout -q main")
    run = any_driver.configure(task(UNITTEST, GIT)).prompt(red_shop, *lines)
    assert (verdict_of(run), {check.check: check.result for check in run.checks}["git"]) == (expected, "passed")


def test_a_fix_that_is_left_uncommitted_is_not_delivered(any_driver, red_shop):
    run = any_driver.configure(task(UNITTEST, GIT)).prompt(red_shop, FIX, "echo >> tax.py; git commit -qm Tax tax.py")
    assert verdict_of(run) == FALSE
    assert "the run left its changes to 1 file uncommitted" in run.why


def test_a_person_s_uncommitted_file_is_not_held_against_the_run(any_driver, shop):
    shell("echo >> tax.py", shop)
    assert verdict_of(any_driver.configure(task(GIT)).prompt(shop, WORK, "git commit -qm Work cart.py")) == VERIFIED


@pytest.fixture
def editable(tmp_path):
    """A repository with a `src` folder, and an environment that imports it from the main checkout."""
    shop = make_shop(tmp_path / "shop", **{"src/cart.py": CART})
    shell(f"git rm -q cart.py; {COMMIT}", shop)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = sysconfig.get_path("purelib", vars={"base": str(tmp_path / "env")})
    with open(os.path.join(packages, "shop.pth"), "w") as file:
        file.write(str(shop / "src"))
    return shop, command(f"{tmp_path}/env/bin/python -B -m unittest")


def test_a_worktree_whose_environment_imports_the_main_checkout_is_not_verified(driver, editable, tmp_path):
    shop, check = editable
    git(shop, "worktree", "add", tmp_path / "tree")
    run = driver.configure(task(check)).prompt(tmp_path / "tree", BREAK.replace("cart", "src/cart"))
    assert (verdict_of(run), "imports the project from another worktree" in run.why) == (PENDING, True)


@pytest.mark.parametrize(("red", "expected"), [(False, FALSE), (True, ALREADY)])
def test_an_editable_install_does_not_mislead_the_copy(driver, editable, red, expected):
    shop, check = editable
    shell(f"printf '{RED_TEST * red}' >> test_cart.py", shop)
    assert (
        verdict_of(driver.configure(task(check)).prompt(shop, (WORK if red else BREAK).replace("cart", "src/cart")))
        == expected
    )


def test_the_copy_has_the_ignored_files_that_the_tests_need(driver, tmp_path):
    shop = make_shop(
        tmp_path / "shop", red=True, **{".gitignore": ".env\nnode_modules/\n", ".env": "", "node_modules/a/b": ""}
    )
    check = command(f"cat .env node_modules/a/b && {sys.executable} -SB -m unittest")
    assert verdict_of(driver.configure(task(check)).prompt(shop, WORK)) == ALREADY


# The environment


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{sys.executable} -S -m pytest", "pytest is not installed"),
        ("make test", "a program that it needs is not installed"),
        ("echo 'sh: 1: jest: not found' >&2; exit 127", "jest is not installed"),
        (f"{sys.executable} -S -c 'import requests'", "a dependency is not installed"),
    ],
)
def test_a_missing_tool_accuses_nobody(driver, tmp_path, line, cause):
    shop = make_shop(tmp_path / "shop", Makefile="test:\n\tno-such-runner -q\n")
    run = driver.configure(task(command(line))).prompt(shop, WORK)
    assert (verdict_of(run), cause in run.why) == (PENDING, True)


def test_a_fresh_worktree_without_its_packages_accuses_nobody(driver, tmp_path):
    files = {".gitignore": "node_modules\n", "node_modules/.bin/jest": "#!/bin/sh\n"}
    shop = make_shop(tmp_path / "shop", **files)
    (shop / "node_modules/.bin/jest").chmod(0o755)
    driver.configure(task(command("PATH=node_modules/.bin:/bin jest")))
    assert verdict_of(driver.prompt(shop, WORK, COMMIT)) == VERIFIED
    git(shop, "worktree", "add", tmp_path / "tree")
    assert verdict_of(driver.prompt(tmp_path / "tree", "echo >> tax.py")) == PENDING


def everything_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_headway_writes_nothing_into_the_repository(by_server, red_shop):
    shell("touch -t 202001010000 tax.py; echo draft > notes.txt", red_shop)
    untouched = everything_in(red_shop)
    conversation = Conversation(red_shop).begins()
    by_server.configure(task(UNITTEST, GIT)).catch_up()
    assert everything_in(red_shop) == untouched
    conversation.runs(BREAK).runs("git commit -qm Work cart.py").says()
    untouched = everything_in(red_shop)
    by_server.catch_up()
    assert (verdict_of(by_server.record(conversation)), everything_in(red_shop)) == (FALSE, untouched)


def test_the_wrapper_writes_nothing_into_the_repository(by_wrapper, red_shop, tmp_path):
    assert (
        verdict_of(by_wrapper.configure(task(UNITTEST, GIT)).prompt(red_shop, BREAK, COMMIT, "cp -a . ../after"))
        == FALSE
    )
    now, then = (
        {p.relative_to(top): v[1] for p, v in everything_in(top).items()} for top in (red_shop, tmp_path / "after")
    )
    assert now == then


def test_why_a_check_failed_is_told_in_numbers_and_its_tests_are_named_only_on_this_host(by_server, shop, home):
    from headway.incidents.repository import find_incidents
    from headway.recovery.repository import find_recoveries

    run = by_server.configure(task()).prompt(shop, "echo 'total = len' >> cart.py")
    [incident], [recovery] = by_server.server.query(find_incidents), by_server.server.query(find_recoveries)
    assert all("1 test failing, exit code 1" in text for text in (run.why, incident.why, recovery.message))
    [check] = by_server.server.pipeline.titles.add_to(run).checks
    assert (check.cause, check.names[0].split()[0]) == ("tests_failing", "test_total")
    stored = [path for path in (home / ".local").rglob("*") if path.is_file() and path.name != "locator.json"]
    assert [
        path for path in stored if b"test_total" in path.read_bytes() or os.fsencode(shop) in path.read_bytes()
    ] == []


def test_a_late_look_does_not_blame_a_run_for_its_conversation_s_earlier_edit(by_server, shop):
    conversation = Conversation(shop).begins().writes("cart.py", "total = len\n").says()
    conversation.begins().writes("cart.py", "total = len  # Count them.\n").says()
    by_server.configure(task()).catch_up()
    assert verdict_of(by_server.record(conversation)) == PENDING


def test_a_late_look_goes_by_the_previous_run_s_end(by_server, shop):
    by_server.configure(task()).is_late = True
    assert verdict_of(by_server.prompt(shop, "echo 'total = len' >> cart.py")) == FALSE
    assert verdict_of(by_server.prompt(shop, WORK)) == ALREADY


def test_only_a_success_of_the_same_command_clears_a_wrapped_failure(by_wrapper, shop):
    def needing_attention():
        return [run.run for run in headway.check().runs if run.attention]

    broken = by_wrapper.configure(task()).prompt(shop, "echo 'total = len' >> cart.py")
    assert verdict_of(by_wrapper.prompt(shop, WORK)) == ALREADY
    assert verdict_of(by_wrapper.prompt(shop, "git checkout -q cart.py", command="other")) == VERIFIED
    assert needing_attention() == [broken.run]
    by_wrapper.prompt(shop, WORK)
    assert needing_attention() == []
