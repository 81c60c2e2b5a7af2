"""Name the git repository and worktree that a folder belongs to, without revealing its path."""

import os
from collections import namedtuple
from functools import lru_cache

_MAX_NAME = 512
# Agents delete these worktrees when they finish, so only the path can still tell. Any runtime may work in one.
_MANAGED_WORKTREES = "/.claude/worktrees/"


class GitProject(namedtuple("GitProject", ["project", "worktree"], defaults=[None, None])):
    project: str | None
    worktree: str | None


@lru_cache(maxsize=1024)
def git_project(folder: str | None) -> GitProject:
    """Return the names of the folder's repository and linked worktree. Outside git, the project is the folder."""
    if not folder:
        return GitProject()
    repository, marker, worktree = folder.replace("\\", "/").partition(_MANAGED_WORKTREES)
    if marker:
        return GitProject(_name(repository), _name(worktree.partition("/")[0]))
    root = os.path.normpath(folder)
    while os.path.isabs(root) and os.path.isdir(root):
        git = os.path.join(root, ".git")
        if os.path.isfile(git):
            try:
                with open(git, encoding="utf-8") as file:
                    repository, marker, _ = file.read().partition("/.git/worktrees/")
            except (OSError, ValueError):
                break
            return GitProject(_name(repository), _name(root)) if marker else GitProject(_name(root))
        # A dotfiles repository in the home folder is not the project of everything below it.
        if os.path.isdir(git) and root != os.path.normpath(os.path.expanduser("~")):
            return GitProject(_name(root))
        root = os.path.dirname(root) if _name(root) else ""
    return GitProject(_name(folder))


def _name(path: str) -> str | None:
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    return parts[-1][:_MAX_NAME] if parts else None
