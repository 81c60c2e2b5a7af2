import os

import pytest

from headway.config.checks import GitCheck
from headway.outcomes.checks.run import attempt
from headway.outcomes.context import CheckContext
from headway.outcomes.probes import tree_content
from tests.outcomes.world import commit, git, moment_between_writes, repository


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo")


def begin(folder):
    return CheckContext(folder=folder, began_at=moment_between_writes())


def test_commit_from_the_second_before_the_run_is_not_new(repo):
    context = begin(repo)
    assert attempt(GitCheck(), context).detail == "no commit was made during this run"
    commit(repo)
    assert attempt(GitCheck(), context).result == "passed"


def test_first_commit_of_a_repository(tmp_path):
    git(tmp_path, "init")
    context = begin(tmp_path)
    assert attempt(GitCheck(), context).result == "failed"
    commit(tmp_path)
    assert attempt(GitCheck(), context).result == "passed"


def test_commit_in_a_worktree_seen_from_a_subfolder(repo, tmp_path):
    git(repo, "worktree", "add", tmp_path / "tree")
    (tmp_path / "tree/sub").mkdir()
    context = begin(tmp_path / "tree/sub")
    commit(repo)
    assert attempt(GitCheck(), context).result == "failed"
    commit(tmp_path / "tree")
    assert attempt(GitCheck(), context).result == "passed"


def test_switching_to_an_old_branch_is_no_new_commit(repo):
    git(repo, "switch", "-c", "old")
    commit(repo)
    git(repo, "switch", "main")
    context = begin(repo)
    git(repo, "switch", "old")
    assert attempt(GitCheck(), context).result == "failed"


def test_commit_that_was_undone_is_no_new_commit(repo):
    context = begin(repo)
    commit(repo)
    git(repo, "reset", "--hard", "HEAD~")
    assert attempt(GitCheck(), context).result == "failed"


def test_pulling_other_peoples_work_does_not_pass_until_the_run_adds_its_own(repo, tmp_path):
    git(tmp_path, "clone", repo, "clone")
    context = begin(tmp_path / "clone")
    commit(repo)
    git(context.folder, "pull")
    assert attempt(GitCheck(), context).result == "inconclusive"
    commit(context.folder, "mine.txt")
    commit(repo)
    git(context.folder, "pull", "--rebase")
    assert attempt(GitCheck(), context).result == "passed"


def test_clean_tree_counts_untracked_files_whatever_the_repository_says(repo):
    check, context = GitCheck(new_commit=False, clean=True), begin(repo)
    assert attempt(check, context).result == "passed"
    git(repo, "config", "status.showUntrackedFiles", "no")
    (repo / "stray").write_text("x")
    assert attempt(check, context).detail == "the working tree has 1 uncommitted file"


def test_pushed(repo, tmp_path):
    check, context = GitCheck(pushed=True), begin(repo)
    git(tmp_path, "init", "--bare", "remote.git")
    git(repo, "remote", "add", "origin", tmp_path / "remote.git")
    git(repo, "push", "origin", "main")
    commit(repo)
    assert attempt(check, context).detail == "it has 1 commit that no remote has"
    git(repo, "push", "origin", "main")
    assert attempt(check, context).result == "passed"


def test_folder_that_is_no_repository_is_inconclusive(tmp_path, repo, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    (tmp_path / "plain").mkdir()
    assert attempt(GitCheck(), begin(tmp_path / "plain")).detail == "its folder is not in a git repository"


def test_no_program_that_the_repository_names_is_run(repo, tmp_path):
    context, marker, program = begin(repo), tmp_path / "ran", tmp_path / "hooks/post-index-change"
    commit(repo, text="same size")
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\ntouch {marker}\ncat\n")
    program.chmod(0o755)
    (repo / ".git/info/attributes").write_text("* filter=a=b diff=x\n")
    for key in ("core.fsmonitor", "core.pager", "filter.a=b.clean", "diff.external", "diff.x.textconv", "gpg.program"):
        git(repo, "config", key, str(program))
    git(repo, "config", "filter.a=b.required", "true")
    git(repo, "config", "core.hooksPath", str(program.parent))
    git(repo, "config", "log.showSignature", "true")
    os.utime(repo / "work.txt", (1e9, 1e9))

    assert attempt(GitCheck(clean=True), context).result == "passed"
    assert tree_content(context)
    assert not marker.exists()
    git(repo, "-c", "core.fsmonitor=", "status")
    assert marker.exists()
