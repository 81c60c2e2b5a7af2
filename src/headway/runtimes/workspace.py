"""Follow where a run makes its changes."""

import os

from headway.client.git_project import git_project, work_tree

FOLDERS_REMEMBERED = 50


class Workspace:
    """A run's work tree or folder, with its labels. It follows the current folder until the run changes something."""

    def __init__(self, folder: str | None, branch: str | None) -> None:
        self.folder, self.cwd, self.branch = folder, folder, branch
        self.project, self.worktree = git_project(folder)
        self._has_changes = False
        self._visited: dict[str, None] = {}
        self._work_trees: dict[str, str | None] = {}

    @property
    def labels(self) -> dict[str, str | None]:
        return {"project": self.project, "worktree": self.worktree, "branch": self.branch}

    def enter(self, cwd: str, branch: str | None, *, is_start: bool) -> None:
        """Follow a change of the current folder or its branch. `is_start` corrects where the run was said to begin."""
        self.cwd = cwd
        self.visit(cwd)
        if self.folder is None or (is_start and cwd != self.folder and not self._has_changes):
            self.branch = self.branch if self._holds(cwd) else None
            self.folder, (self.project, self.worktree) = cwd, git_project(cwd)
        elif not self._has_changes and (root := self._work_tree(cwd)):
            self._move(root)
        if branch and self._holds(cwd):
            self.branch = branch

    def visit(self, folder: str) -> None:
        """Remember a folder in which a command ran. If its work tree is deleted, nothing else tells where that was."""
        self._visited[folder] = None
        if len(self._visited) > FOLDERS_REMEMBERED:
            del self._visited[next(iter(self._visited))]

    def other_worktree(self, folder: str) -> str | None:
        """Return the top of the linked worktree that a folder is in, if that is another one of this repository."""
        root = self._work_tree(folder) if os.path.isabs(folder) else None
        place = git_project(root)
        return root if place.worktree and place.project == self.project and not self._holds(folder) else None

    def note_change(self, folder: str, branch: str | None = None) -> None:
        """Move to the work tree in which a file was edited or a commit made."""
        if not (is_held := self._holds(folder)) and (root := self._work_tree(folder) or self._deleted_root(folder)):
            self._move(root)
        if is_held or self._holds(folder):
            self._has_changes, self.branch = True, branch or self.branch

    def _work_tree(self, folder: str) -> str | None:
        known = self._work_trees
        known[folder] = root = known.pop(folder) if folder in known else work_tree(folder)
        if len(known) > FOLDERS_REMEMBERED:
            del known[next(iter(known))]
        return root

    def _holds(self, folder: str) -> bool:
        if self.folder is None:
            return False
        if root := self._work_tree(folder):
            return root == self._work_tree(self.folder)
        return _is_within(folder, self._work_tree(self.folder) or self.folder)

    def _deleted_root(self, folder: str) -> str | None:
        """Return the outermost folder around this one that the run visited, if it is gone and lies beside its own."""
        around = [each for each in self._visited if _is_within(folder, each)]
        beside = [each for each in around if not _is_within(self.folder or "", each)]
        root = min(beside, key=len, default=None)
        return root if root and not os.path.exists(root) else None

    def _move(self, root: str) -> None:
        if self._holds(root):
            return
        project, worktree = git_project(root)
        # Only its name can tell that a folder which is gone was a worktree.
        is_named_so = self.project and ("worktree" in root or (project or "").startswith(self.project))
        if is_named_so and not self._work_tree(root):
            project, worktree = self.project, project
        # A stray change in another repository does not take the run out of the one that it has worked in.
        if project == self.project or not self._has_changes:
            self.folder, self.project, self.worktree, self.branch = root, project, worktree, _branch_of(root)


def _is_within(folder: str, parent: str) -> bool:
    return f"{folder}/".startswith(f"{parent.rstrip('/')}/")


def _branch_of(root: str) -> str | None:
    """Return the branch that a work tree has checked out now."""
    git = os.path.join(root, ".git")
    try:
        if os.path.isfile(git):
            git = os.path.join(root, _first_line(git).removeprefix("gitdir: "))
        head = _first_line(os.path.join(git, "HEAD"))
    except (OSError, ValueError):
        return None
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else None


def _first_line(path: str) -> str:
    if not os.path.isfile(path):  # Opening a named pipe would block.
        return ""
    with open(path, encoding="utf-8") as file:
        return file.readline(500).strip()
