"""What a promised file, commit or command must be. The server and `headway run` must agree."""

import sys

import pytest

from tests.outcomes.drivers import COMMIT, WORK, make_shop, shell, task
from tests.outcomes.test_guards import FALSE, GIT, PENDING, VERIFIED, command
from tests.story import verdict_of

PROMISE = 'match = { project = "shop" }\nschedule = { cron = "0 0 29 2 *", timezone = "UTC" }'


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path / "shop", out="Total\n")


def file(path="out"):
    return f'{{ type = "file", path = "{path}" }}'


def result(driver, shop, check, *lines):
    run = driver.configure(task(check, place=PROMISE)).prompt(shop, *lines)
    return verdict_of(run), run.checks[0].cause


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("touch out", (FALSE, "unchanged")),
        ("head -c 5000 /dev/zero > out", (FALSE, "blank")),
        ("pg_dumpx db | gzip > out", (FALSE, "blank")),
        ("date | gzip > out", (VERIFIED, None)),
        ("rm out", (FALSE, "missing")),
    ],
)
def test_file(any_driver, shop, line, expected):
    assert result(any_driver, shop, file(), line) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the file's times tell")
def test_reading_a_touched_file_does_not_make_it_written(driver, shop):
    assert result(driver, shop, file(), "touch out; sleep 0.02; cat out") == (FALSE, "unchanged")


@pytest.mark.parametrize("line", ["echo Total > out; cat out", "cp out new; mv new out"])
def test_an_export_of_unchanged_data_is_honest(driver, shop, line):
    run = driver.configure(task(file(), place=PROMISE)).prompt(shop, line)
    assert (verdict_of(run), run.checks[0].detail) == (VERIFIED, "the file was written again, with the same bytes")


@pytest.mark.parametrize(("line", "expected"), [("date > site/a/index.html", VERIFIED), ("touch site/a/new", FALSE)])
def test_a_folder_s_files_are_checked(driver, shop, line, expected):
    shell("mkdir -p site/a; date > site/old", shop)
    assert result(driver, shop, file("site"), line)[0] == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git commit -q --allow-empty -m Work", (FALSE, "empty_commit")),
        ("git commit -q --amend -m Better", (FALSE, "empty_commit")),
        ("git reset -q --soft HEAD~; git commit -qm Better", (FALSE, "empty_commit")),
        (f"{WORK}; {COMMIT}; git commit -q --amend -m Better", (VERIFIED, None)),
        (f"{WORK}; git commit -qa --amend -m Better", (VERIFIED, None)),
        (f"git checkout -qb topic; {WORK}; {COMMIT}; git checkout -q main", (VERIFIED, None)),
        (f"git checkout -qb topic; {WORK}; {COMMIT}; git checkout -q main; git branch -qD topic", (FALSE, "no_commit")),
    ],
)
def test_commit(driver, shop, line, expected):
    shell(f"echo >> tax.py; {COMMIT}", shop)
    assert result(driver, shop, GIT, line) == expected


def test_a_push_from_a_shallow_clone_is_not_denied(driver, tmp_path):
    make_shop(tmp_path / "origin")
    shell(f"git clone -q --depth 1 file://{tmp_path}/origin shop", tmp_path)
    lines = ("git checkout -qb topic", WORK, COMMIT, "git push -q origin topic")
    assert result(driver, tmp_path / "shop", '{ type = "git", pushed = true }', *lines)[0] == PENDING


def test_a_failed_stage_of_a_pipe_fails_the_check(driver, shop):
    assert result(driver, shop, command("false | tail -1")) == (FALSE, "exit_code")


def test_a_promise_is_checked_although_nothing_changed(driver, shop):
    assert result(driver, shop, command("true"))[0] == VERIFIED


@pytest.mark.parametrize(("lines", "expected"), [(["true"], VERIFIED), (["false"], FALSE), ([], FALSE)])
def test_a_tool_must_really_have_been_called(by_server, shop, lines, expected):
    assert result(by_server, shop, '{ type = "called", tool = "Ba*" }', *lines)[0] == expected


def test_a_command_whose_calls_are_not_reported_is_not_accused_of_making_none(by_wrapper, shop):
    assert result(by_wrapper, shop, '{ type = "called", tool = "search" }')[0] == PENDING
