"""Read from git's reflog which commits and pushes were made, and when. Only it tells a commit from a pull."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from headway.model.events import Instant
from headway.outcomes import git
from headway.outcomes.context import CheckContext

_RECENT = "--max-count=1000"
_MAKES_A_COMMIT = re.compile(r"(commit|cherry-pick|revert|am)\b(?!: fast-forward)|merge .*: Merge made")
_REWRITES_A_COMMIT = re.compile(r"(rebase|pull)\b[^:]*\((pick|reword|squash|fixup|continue)\)")
_ENTRY = re.compile(r"^(\w+) (\w+) (\w*)[\w ]*\t(\S+)@\{(\d+)\} (.*)$", re.MULTILINE)


class _Entry(NamedTuple):
    commit: str
    tree: str
    parent: str
    ref: str
    at: int
    action: str


class Commit(NamedTuple):
    """A commit that was made during a run."""

    id: str
    at: Instant
    before: str | None
    """The commit that it follows or amends."""
    has_content: bool
    """It is new work: not empty, a changed message, or an old commit rebased."""
    is_here: bool
    """It was made in this work tree."""


def commits_since(context: CheckContext) -> dict[str, Commit]:
    """Return the commits made in the repository since the run began, the oldest first."""
    if not git.run(context, "rev-list", "--max-count=1", "--all").text:
        return {}
    objects, entries = git.path(context, "--git-path", "objects"), _reflog(context, "--all")[::-1]
    trees = {entry.commit: entry.tree for entry in entries}
    made: dict[str, Commit] = {}
    latest: dict[str, str] = {}
    undone: set[str] = set()
    for entry in entries:
        previous, latest[entry.ref] = latest.get(entry.ref), entry.commit
        is_new = _MAKES_A_COMMIT.match(entry.action)
        if entry.action.startswith("reset: ") and previous in trees and previous not in made:
            undone |= {trees[previous]} if entry.at + 1 > context.began_at else set()
        if not (is_new or _REWRITES_A_COMMIT.match(entry.action)):
            continue
        if (at := written_at(objects, entry.commit, entry.at)) < context.began_at:
            continue
        amends = entry.action.startswith("commit (amend)")
        before = (previous if amends else None) or entry.parent or None
        if before and before not in trees:
            trees[before] = git.run(context, "rev-parse", f"{before}^{{tree}}").last_line
        # Undoing an old commit and making it again only changes its message.
        has_content = entry.tree != trees.get(before or "") and entry.tree not in undone
        if amends and before in made:
            has_content |= made[before].has_content
        elif not is_new:
            has_content &= any(each.has_content for each in made.values())
        is_here = entry.ref == "HEAD" or (entry.commit in made and made[entry.commit].is_here)
        made[entry.commit] = Commit(entry.commit, at, before, has_content, is_here)
    return made


def base_of(commit: str | None, made: Mapping[str, Commit]) -> str | None:
    """Return the older commit on which these were built."""
    for _ in made:
        commit = made[commit].before if commit and commit in made else commit
    return commit


def reachable(context: CheckContext, refs: str) -> dict[str, int]:
    """Return the recent commits of `HEAD` or `--branches`, with their times."""
    lines = git.run(context, "rev-list", _RECENT, "--timestamp", "--ignore-missing", refs, "--").text.splitlines()
    return {commit: int(at) for at, commit in map(str.split, lines)}


def has_unexplained_commit(context: CheckContext, made: Mapping[str, Commit]) -> bool:
    """Return whether HEAD has a commit from during the run that the reflog does not show being made."""
    objects = git.path(context, "--git-path", "objects")
    return any(
        commit not in made and at + 1 > context.began_at <= written_at(objects, commit, at + 1)
        for commit, at in reachable(context, "HEAD").items()
    )


def last_head_change(context: CheckContext) -> float:
    """Return the latest time at which this work tree may have gained a commit, by any tool."""
    if git.head_tree(context) is None:
        # A new orphan branch has no commit, but the one before it may.
        return math.inf if git.run(context, "rev-list", "--max-count=1", "--all").text else -math.inf
    objects = git.path(context, "--git-path", "objects")
    at, commit = git.run(context, "rev-list", "--max-count=1", "--timestamp", "HEAD", "--").text.split()
    times = [written_at(objects, commit, int(at) + 1)]
    for entry in _reflog(context, "HEAD"):
        if _MAKES_A_COMMIT.match(entry.action):
            # Git's own times are whole seconds. A loose commit's file tells where in that second it fell.
            times.append(min(max(written_at(objects, entry.commit, entry.at + 1), entry.at), entry.at + 1))
        elif not entry.action.startswith(("checkout: ", "reset: moving to HEAD")):
            times.append(entry.at + 1)
    return max(times)


def last_push(context: CheckContext) -> float:
    """Return the latest time at which the repository may have pushed."""
    if pushes_unseen(context):
        return math.inf
    if not git.run(context, "for-each-ref", "--count=1", "refs/remotes").text:
        return -math.inf
    pushes = (entry.at + 1 for entry in _reflog(context, "--remotes") if entry.action.startswith("update by push"))
    return max(pushes, default=-math.inf)


def pushes_unseen(context: CheckContext) -> bool:
    """Return whether a push of this branch would update no tracking ref, as in a shallow or single-branch clone."""
    settings = git.records(context, "config", "--null", "--get-regexp", r"^remote\..*\.(url|fetch)$", may_fail=True)
    branch = git.run(context, "symbolic-ref", "--quiet", "HEAD", may_fail=True).last_line
    is_tracked: dict[str, bool] = {}
    for key, _, value in (setting.partition("\n") for setting in settings):
        remote, _, kind = key.rpartition(".")
        fetched = value.lstrip("+").partition(":")[0] if kind == "fetch" else None
        is_tracked[remote] = is_tracked.get(remote, False) or fetched in ("refs/heads/*", "refs/*", branch)
    return not all(is_tracked.values())


def unpushed_commit_times(context: CheckContext, commit: str = "HEAD") -> list[int]:
    listed = git.run(
        context, "rev-list", _RECENT, "--timestamp", "--ignore-missing", commit, "--not", "--remotes", "--"
    )
    return [int(line.split()[0]) for line in listed.text.splitlines()]


def written_at(objects: Path, commit: str, otherwise: float) -> float:
    """Return when a commit's object was written. Git's own times are whole seconds, and the committer sets them."""
    try:
        return (objects / commit[:2] / commit[2:]).stat().st_mtime
    except FileNotFoundError:
        return otherwise


def _reflog(context: CheckContext, refs: str) -> list[_Entry]:
    """Return the latest entries of these refs' logs, the newest first."""
    log = git.run(context, "log", "--walk-reflogs", refs, "--date=unix", "--format=%H %T %P%x09%gd %gs", _RECENT, "--")
    return [_Entry(*names, int(at), action) for *names, at, action in _ENTRY.findall(log.text)]  # type: ignore[call-arg]
