"""Check an agent's git repository, without running anything that the repository's configuration names.

Git starts programs for a file-system monitor, hooks, content filters, signatures, submodules and missing objects.
Each of those is switched off here, and no command that shows a diff or reaches a remote is used.
"""

import hashlib
import math
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from headway.config.checks import GitCheck
from headway.engine.explain import counted
from headway.outcomes.checks.command import Exit, execute
from headway.outcomes.checks.file import sha256
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, failed, passed

_SAFE_SETTINGS = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "log.showSignature=false", "color.ui=false")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    # Otherwise `status` takes the index's lock, and the agent's own commit fails.
    "GIT_OPTIONAL_LOCKS": "0",
    "HEADWAY_NOTHING": "",
    "LC_ALL": "C",
}
_RECENT = "--max-count=1000"
_MAKES_A_COMMIT = re.compile(r"(commit|cherry-pick|revert|am)\b(?!: fast-forward)|merge .*: Merge made")
_REWRITES_A_COMMIT = re.compile(r"(rebase|pull)\b[^:]*\((pick|reword|squash|fixup|continue)\)")


def _git(context: CheckContext, *arguments: str, may_fail: bool = False) -> Exit:
    if not (program := shutil.which("git")):
        raise CannotTellError("git is not installed")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _ENVIRONMENT
    settings = [word for setting in _SAFE_SETTINGS for word in ("-c", setting)]
    argv = [program, "--no-pager", "-C", str(context.require_folder()), *settings, *arguments]
    ended = execute(argv, context, environment=environment)
    if b"not a git repository" in ended.stderr:
        raise CannotTellError("its folder is not in a git repository")
    if b"dubious ownership" in ended.stderr:
        raise CannotTellError("the repository belongs to another user, and git's `safe.directory` does not list it")
    if ended.is_cut:
        raise CannotTellError("git's output was too long")
    if ended.code and not (may_fail and ended.code == 1):
        raise CannotTellError(f"git exited with {ended.code}")
    return ended


def _path(context: CheckContext, *arguments: str) -> Path:
    return context.require_folder() / os.fsdecode(_git(context, "rev-parse", *arguments).stdout.removesuffix(b"\n"))


def head_tree(context: CheckContext) -> str | None:
    """Return the hash of HEAD's tree, which an empty or reworded commit does not change."""
    return _git(context, "rev-parse", "--quiet", "--verify", "HEAD^{tree}", may_fail=True).last_line or None


def uncommitted(context: CheckContext) -> list[bytes]:
    """Return the changed and untracked files, relative to the top of the work tree."""
    keys = _git(context, "config", "--null", "--name-only", "--get-regexp", r"^filter\.", may_fail=True).stdout
    # Unlike `-c`, this form takes a name with `=` in it.
    no_filters = [f"--config-env={os.fsdecode(key)}=HEADWAY_NOTHING" for key in keys.split(b"\0") if key]
    flags = ("--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty")
    return sorted({entry[3:] for entry in _git(context, *no_filters, "status", *flags).stdout.split(b"\0") if entry})


def path_to_top(context: CheckContext) -> str:
    return os.fsdecode(_git(context, "rev-parse", "--show-cdup").stdout.strip())


def last_head_change(context: CheckContext) -> float:
    """Return the latest time at which this work tree may have gained a commit, by any tool."""
    if head_tree(context) is None:
        # A new orphan branch has no commit, but the one before it may.
        return math.inf if _git(context, "rev-list", "--max-count=1", "--all").text else -math.inf
    objects = _path(context, "--git-path", "objects")
    at, commit = _git(context, "rev-list", "--max-count=1", "--timestamp", "HEAD", "--").text.split()
    times = [_written_at(objects, commit, int(at) + 1)]
    for commit, second, action in _reflog(context, "HEAD"):
        if _MAKES_A_COMMIT.match(action):
            # Git's own times are whole seconds. A loose commit's file tells where in that second it fell.
            times.append(min(max(_written_at(objects, commit, second + 1), second), second + 1))
        elif not action.startswith(("checkout: ", "reset: moving to HEAD")):
            times.append(second + 1)
    return max(times)


def last_push(context: CheckContext) -> float:
    """Return the latest time at which the repository may have pushed."""
    pushes = (at + 1 for _, at, action in _reflog(context, "--remotes") if action.startswith("update by push"))
    return (
        max(pushes, default=-math.inf) if _git(context, "for-each-ref", "--count=1", "refs/remotes").text else -math.inf
    )


def unpushed_commit_times(context: CheckContext) -> list[int]:
    if head_tree(context) is None:
        return []
    commits = _git(context, "rev-list", _RECENT, "--timestamp", "HEAD", "--not", "--remotes", "--").text
    return [int(line.split()[0]) for line in commits.splitlines()]


def _reflog(context: CheckContext, refs: str) -> list[tuple[str, int, str]]:
    """Return the latest entries of these refs' logs: each commit, time and action."""
    log = _git(context, "log", "--walk-reflogs", refs, "--date=unix", "--format=%H %gd %gs", _RECENT, "--").text
    return [(commit, int(at), action) for commit, at, action in re.findall(r"^(\w+) \S+@\{(\d+)\} (.*)$", log, re.M)]


def tree_content(context: CheckContext) -> str:
    top, digest = _path(context, "--show-toplevel"), hashlib.sha256((head_tree(context) or "").encode())
    for name in uncommitted(context):
        path, content = top / os.fsdecode(name), "absent"
        with suppress(FileNotFoundError):
            content = os.readlink(path) if path.is_symlink() else sha256(path, context) if path.is_file() else content
        digest.update(b"\0".join([name, os.fsencode(content), b""]))
    return digest.hexdigest()


def _has_new_commit(context: CheckContext) -> bool:
    """Return whether the run made a commit. Only the reflog tells that apart from a checkout or a pull."""
    log = [line.split() for line in _git(context, "rev-list", _RECENT, "--timestamp", "HEAD", "--").text.splitlines()]
    objects = _path(context, "--git-path", "objects")
    made, rewritten = set(), set()
    for commit, at, action in _reflog(context, "--all"):
        if _MAKES_A_COMMIT.match(action) and _written_at(objects, commit, at) >= context.began_at:
            made.add(commit)
        elif _REWRITES_A_COMMIT.match(action) and _written_at(objects, commit, at) >= context.began_at:
            rewritten.add(commit)
    on_head = {commit for _, commit in log}
    if made & on_head or (made and rewritten & on_head):
        return True
    if any(int(at) + 1 > context.began_at <= _written_at(objects, commit, int(at) + 1) for at, commit in log):
        raise CannotTellError("there are new commits, but git's reflog does not show that this run made them")
    return False


def _written_at(objects: Path, commit: str, otherwise: float) -> float:
    """Return when a commit's object was written. Git's own times are whole seconds, and the committer sets them."""
    try:
        return (objects / commit[:2] / commit[2:]).stat().st_mtime
    except FileNotFoundError:
        return otherwise


def check_git(check: GitCheck, context: CheckContext) -> CheckReport:
    if (check.new_commit or check.pushed) and head_tree(context) is None:
        return failed("the repository has no commit")
    if check.clean and (paths := uncommitted(context)):
        return failed(f"the working tree has {counted(len(paths), 'uncommitted file')}")
    if check.pushed and (ahead := int(_git(context, "rev-list", "--count", "HEAD", "--not", "--remotes", "--").text)):
        return failed(f"it has {counted(ahead, 'commit')} that no remote has")
    if check.new_commit and not _has_new_commit(context):
        return failed("no commit was made during this run")
    found = {"a new commit": check.new_commit, "a clean tree": check.clean, "everything pushed": check.pushed}
    return passed(", ".join(words for words, is_required in found.items() if is_required))
