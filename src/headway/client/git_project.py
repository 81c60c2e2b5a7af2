"""Name the repository and worktree of a working folder, without its path."""

from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from headway.model.parsing import label


class GitProject(NamedTuple):
    project: str | None = None
    worktree: str | None = None


@lru_cache(maxsize=1024)
def git_project(folder: str | None) -> GitProject:
    if not folder:
        return GitProject()
    portable = folder.replace("\\", "/")
    # Agents delete their worktrees when they finish, but this layout is plain from the path alone.
    repository, marker, worktree = portable.partition("/.claude/worktrees/")
    if marker:
        return GitProject(label(PurePosixPath(repository).name), label(worktree.partition("/")[0]))
    try:
        found = _checkout(Path(folder))
    except (OSError, ValueError):
        found = None
    return found or GitProject(label(PurePosixPath(portable).name))


def _checkout(folder: Path) -> GitProject | None:
    if not folder.is_absolute() or not folder.is_dir():
        return None
    for root in (folder, *folder.parents):
        git = root / ".git"
        if git.is_file():
            repository, marker, _ = git.read_text(encoding="utf-8").partition("/.git/worktrees/")
            return GitProject(PurePosixPath(repository).name, root.name) if marker else GitProject(root.name)
        # A repository of dotfiles in the home folder is not the project of everything below it.
        if git.is_dir() and root != Path.home():
            return GitProject(label(root.name))
    return None
