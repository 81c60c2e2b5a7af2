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
    root = work_tree(folder) if os.path.isdir(folder) else None
    if root and os.path.isfile(git := os.path.join(root, ".git")):
        try:
            with open(git, encoding="utf-8") as file:
                common, marker, rest = file.read().removeprefix("gitdir: ").rpartition("/worktrees/")
        except (OSError, ValueError):
            return GitProject(_name(folder))
        if marker and "/" not in rest:
            # A bare repository is `shop.git`, or a hidden folder such as `shop/.bare`.
            parent, name = os.path.split(os.path.normpath(os.path.join(root, common)))
            return GitProject(_name(parent if name.startswith(".") else name.removesuffix(".git")), _name(root))
    return GitProject(_name(root or folder))


def work_tree(folder: str) -> str | None:
    """Return the top of the git work tree that a folder is in."""
    repository, marker, worktree = folder.partition(_MANAGED_WORKTREES)
    if marker and worktree:
        return repository + marker + worktree.partition("/")[0]
    root, home = os.path.normpath(folder), os.path.normpath(os.path.expanduser("~"))
    while os.path.isabs(root):
        git = os.path.join(root, ".git")
        # A dotfiles repository in the home folder is not the project of everything below it.
        if os.path.exists(git) and (root != home or os.path.isfile(git)):
            return root
        root = parent if (parent := os.path.dirname(root)) != root else ""
    return None


def _name(path: str) -> str | None:
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    return parts[-1][:_MAX_NAME] if parts else None
