"""Work out which of a workspace's changes are one run's own, from two snapshots, the reflog and the runs' logs."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headway.detection.fingerprint import Fingerprinter
from headway.model.events import Instant
from headway.outcomes import git
from headway.outcomes.context import CheckContext
from headway.outcomes.workspace import history
from headway.outcomes.workspace.history import Commit
from headway.outcomes.workspace.parties import Party, names_of
from headway.outcomes.workspace.paths import is_cache, is_lock_file
from headway.outcomes.workspace.snapshot import Snapshot, changed_at, differing, with_entries

Author = Literal["own", "joint", "disputed", "other"]
"""Who made a change: the run, the run and another, one of them, or someone else."""


class Start(NamedTuple):
    snapshot: Snapshot
    """The first look at the workspace during the run, which may have come late."""
    previous: Snapshot | None
    """The last look before it."""


class Changes(Struct, frozen=True, kw_only=True):
    folder: Path
    """Where the run's checks belong."""
    now: Snapshot
    delivered: git.Files
    """What the run left: the workspace's content, or that of the other branch on which it committed."""
    before: list[git.Files]
    """The states that it began from: its start, and the commit that it moved to, if it did."""
    without_own: git.Files
    contents: dict[str, bytes]
    """By entry, the bytes of uncommitted files in these states."""
    own: frozenset[str]
    joint: frozenset[str]
    disputed: frozenset[str]
    by_products: frozenset[str]
    """The untracked files among those that running the tests left behind."""
    commits: dict[Author, list[Commit]]
    """The commits with content that still exist."""
    branch_tip: str | None = None
    """The commit that was delivered, if the workspace does not have it."""
    is_start_known: bool = True
    is_overwritten: bool = False
    """Another run has changed one of the run's files since it stopped."""

    @property
    def paths(self) -> frozenset[str]:
        """The files that the run is known to have changed."""
        return (self.own | self.joint) - self.by_products

    @property
    def has_changed(self) -> bool:
        return bool(self.paths or self.commits["own"])

    @property
    def is_disputed(self) -> bool:
        return bool(self.disputed - self.by_products or self.commits["disputed"])

    @property
    def uncommitted(self) -> list[str]:
        """The run's own changes to tracked files that no commit has."""
        return [path for path in self.own if path in self.now.dirty and path not in self.now.untracked]


class ChangeFinder:
    """`scope` is the folder outside which changes do not count. Neighbours are asked for only if something changed."""

    def __init__(
        self,
        run: Party,
        neighbours: Callable[[], Sequence[Party]],
        fingerprints: Fingerprinter,
        context: CheckContext,
        scope: Path | None,
    ) -> None:
        self._run, self._neighbours, self._fingerprints = run, cache(neighbours), fingerprints
        self._context, self._scope = context, scope

    def between(self, start: Start, now: Snapshot) -> Changes:
        context = replace(self._context, folder=now.top)
        files_of = cache(partial(git.files_of, context=context))
        made = history.commits_since(context) if now.is_git else {}
        # A commit from another worktree is someone else's, unless this run may have made it there and merged it.
        may_merge = self._run.committed or not self._run.has_log
        here = {id: commit for id, commit in made.items() if commit.is_here or may_merge}
        current = now.over(files_of(now.head))
        head, dirty, is_known = self._starting_state(start, current, here, files_of)
        at_start = with_entries(files_of(head), dirty)
        before, paths = [at_start], differing(at_start, current)
        if (base := history.base_of(now.head, here)) != head:
            # What a checkout or a pull brought is not the run's work.
            before.append(with_entries(files_of(base), dirty))
            paths &= differing(before[1], current)
        times = {path: changed_at(now.top / path) if path in current else None for path in self._in_scope(paths, now)}
        authors = {path: self._author(now.top / path, at) for path, at in times.items()}
        own, joint, disputed = (frozenset(p for p in authors if authors[p] == a) for a in ("own", "joint", "disputed"))
        commits, tip = self._surviving(made, here, context)
        snapshots = filter(None, (start.previous, start.snapshot, now))
        kept = [each for snapshot in snapshots for each in snapshot.dirty.values()]
        changes = Changes(
            folder=self._context.require_folder(),
            now=now,
            delivered=current,
            before=before,
            without_own=with_entries(current, {path: before[-1].get(path) for path in own}),
            contents={each.entry: each.content for each in kept if each.entry and each.content is not None},
            own=own,
            joint=joint,
            disputed=disputed,
            by_products=frozenset(
                p for p in times if p in now.untracked and self._is_by_product(now.top / p, times[p])
            ),
            commits=commits,
            is_start_known=is_known,
            is_overwritten=any(not self._run.worked_after(times[path] or 0) for path in joint),
        )
        if tip is None:
            return changes
        committed, base_files = files_of(tip), files_of(history.base_of(tip, here))
        on_branch = differing(base_files, committed)
        if set(changes.uncommitted) - on_branch:
            return changes
        origin = with_entries(base_files, {path: entry for path, entry in dirty.items() if path in on_branch})
        own = frozenset(self._in_scope(differing(origin, committed), now))
        return replace(changes, delivered=committed, before=[origin], without_own=origin, own=own, branch_tip=tip)

    def _in_scope(self, paths: Iterable[str], now: Snapshot) -> list[str]:
        return [path for path in paths if not self._scope or (now.top / path).is_relative_to(self._scope)]

    def _starting_state(
        self, start: Start, current: git.Files, made: dict[str, Commit], files_of: Callable[[str | None], git.Files]
    ) -> tuple[str | None, dict[str, str | None], bool]:
        """Return the commit and the uncommitted files at the run's start, and whether those can be relied on.

        If the first look came late, a file that the run had written by then is taken to have been as the previous run
        left it, or else as it was committed.
        """
        run, (first, previous) = self._run, start
        dirty = {path: each.entry for path, each in first.dirty.items()}
        if first.taken_at <= run.began_at:
            return first.head, dirty, True
        head = history.base_of(first.head, made)
        committed, seen = files_of(head), first.over(files_of(first.head))
        left = previous.dirty if previous and previous.head == head and previous.taken_at <= run.began_at else None
        first_write = max(min((since for since, _ in run.spans), default=first.taken_at), run.began_at)
        dirty, is_known = {}, True
        for path in differing(committed, seen).union(path for path in left or () if not is_cache(path)):
            names = names_of(first.top / path, self._fingerprints)
            at = first.dirty[path].changed_at if path in first.dirty else changed_at(first.top / path)
            # The previous run's edit was discarded before the look, and the file's time tells only of a later one.
            was_discarded = committed.get(path) == seen.get(path) != current.get(path)
            if was_discarded or at < (run.began_at if names & run.files else first_write):
                dirty[path] = seen.get(path)
            elif left is None:
                is_known &= not names & run.earlier_files
            elif path in left:
                dirty[path] = left[path].entry
        return head, dirty, is_known

    def _author(self, path: os.PathLike[str], at: Instant | None) -> Author:
        names = names_of(os.fspath(path), self._fingerprints)
        is_logged_by_another = any(names & other.files for other in self._neighbours())
        if names & self._run.files:
            edited_at = max(self._run.edited_at.get(name, 0.0) for name in names)
            is_changed_since = at and at > edited_at and any(other.covers(at) for other in self._neighbours())
            return "joint" if is_logged_by_another or is_changed_since else "own"
        return "other" if is_logged_by_another else self._author_by_time(at)

    def _is_by_product(self, path: Path, at: Instant | None) -> bool:
        is_from_tests = at is not None and any(since <= at <= until for since, until in self._run.test_spans)
        return is_lock_file(path.name) or (is_from_tests and not names_of(path, self._fingerprints) & self._run.files)

    def _author_by_time(self, at: Instant | None) -> Author:
        if not self._run.covers(at):
            return "other"
        return "disputed" if any(other.covers(at) for other in self._neighbours()) else "own"

    def _committer(self, commit: Commit) -> Author:
        if self._run.committed:
            return "own"
        if self._run.has_log and any(other.committed and other.covers(commit.at) for other in self._neighbours()):
            return "other"
        return self._author_by_time(commit.at)

    def _surviving(
        self, made: dict[str, Commit], here: dict[str, Commit], context: CheckContext
    ) -> tuple[dict[Author, list[Commit]], str | None]:
        """Return the new work that HEAD or a branch still has, and the run's last commit if HEAD lacks that."""
        found: dict[Author, list[Commit]] = {"own": [], "disputed": [], "other": [], "joint": []}
        if not any(commit.has_content for commit in made.values()):
            return found, None
        on_head, on_branches = history.reachable(context, "HEAD"), history.reachable(context, "--branches")
        for commit in filter(lambda each: each.has_content, here.values()):
            if commit.id in on_head or (commit.is_here and commit.id in on_branches):
                found[self._committer(commit)].append(commit)
            elif not (commit.is_here or self._run.has_log) and commit.id in on_branches and self._run.covers(commit.at):
                # Without a log, nothing says whether the run went to the worktree in which this was made.
                found["disputed"].append(commit)
        last = found["own"][-1].id if found["own"] else None
        return found, None if last in on_head else last
