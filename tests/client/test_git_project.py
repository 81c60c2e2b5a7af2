import pytest

from headway.client.git_project import git_project


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("shop/src", ("shop", None)),
        ("shop/src/", ("shop", None)),
        ("shop/src/..", ("shop", None)),
        ("fix", ("shop", "fix")),
        ("gone", ("gone", None)),
        ("shop/.claude/worktrees/a/src", ("shop", "a")),
    ],
)
def test_a_folder_is_named_after_its_repository_and_worktree(tmp_path, folder, expected):
    (tmp_path / "shop/.git").mkdir(parents=True)
    (tmp_path / "shop/src").mkdir()
    (tmp_path / "fix").mkdir()
    (tmp_path / "fix/.git").write_text(f"gitdir: {tmp_path}/shop/.git/worktrees/fix\n")
    assert git_project(f"{tmp_path}/{folder}") == expected


@pytest.mark.parametrize("repository", ["{top}/shop.git", "{top}/shop/.bare", "../.bare", "../../shop.git"])
def test_a_bare_repositorys_worktree_has_its_project(tmp_path, repository):
    (tmp_path / "shop/fix").mkdir(parents=True)
    (tmp_path / "shop/fix/.git").write_text(f"gitdir: {repository.format(top=tmp_path)}/worktrees/fix\n")
    assert git_project(str(tmp_path / "shop/fix")) == ("shop", "fix")


def test_a_path_from_windows_gives_only_its_last_name():
    assert git_project("C:\\Users\\me\\shop") == ("shop", None)


def test_a_repository_in_the_home_folder_is_not_the_project(home):
    (home / ".git").mkdir()
    (home / "notes").mkdir()
    assert git_project(str(home / "notes")) == ("notes", None)
