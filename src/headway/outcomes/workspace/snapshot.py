"""Note a workspace's content: its commit, and the files that differ from that commit.

This costs one `git status`. The differing files are hashed as git would, so the same content gets the same ids whether
or not it is committed. Their bytes are kept in memory only, to make a copy of this state later.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headway.client.git_project import work_tree
from headway.model.events import Instant
from headway.outcomes import git
from headway.outcomes.context import CannotTellError, CheckContext
from headway.outcomes.workspace.paths import is_cache, is_generated

BYTES_KEPT = 8 << 20
BYTES_HASHED = 128 << 20
MAX_PLAIN_FILES = 20_000
LINK, SUBMODULE, EXECUTABLE = "120000", "160000", "100755"


class Dirty(NamedTuple):
    entry: str | None
    """As in `git.Files`, or None if the file is deleted."""
    changed_at: Instant
    stamp: tuple[int, ...] = ()
    content: bytes | None = None


class Snapshot(Struct, frozen=True):
    top: Path
    is_git: bool
    head: str | None
    dirty: dict[str, Dirty]
    untracked: frozenset[str]
    taken_at: Instant

    def over(self, files: git.Files) -> git.Files:
        """Return a commit's files with this snapshot's uncommitted changes."""
        return with_entries(files, {path: each.entry for path, each in self.dirty.items()})


def with_entries(files: git.Files, entries: dict[str, str | None]) -> git.Files:
    return {path: entry for path, entry in {**files, **entries}.items() if entry}


def differing(one: git.Files, other: git.Files) -> set[str]:
    return {path for path, _ in one.items() ^ other.items() if not is_cache(path)}


def top_of(folder: Path) -> Path:
    """Return the top of the work tree around a folder, or outside git the folder itself."""
    return Path(work_tree(str(folder)) or folder)


def take_snapshot(context: CheckContext, earlier: Snapshot | None = None) -> Snapshot:
    """Note the workspace around the context's folder. Files that an earlier snapshot has read are not read again."""
    folder = context.require_folder()
    top = top_of(folder)
    is_git = os.path.exists(top / ".git") and (top == folder or not _is_ignored(context))
    if is_git:
        head, changed, untracked = git.status(replace(context, folder=top))
    else:
        top, head, changed, untracked = folder, None, [], list(_plain_files(folder, context))
    # A name that ends in a slash is another repository, or a worktree of this one.
    untracked = [path for path in untracked if not (path.endswith("/") or is_generated(path))]
    reader = _Reader(replace(context, folder=top), head, earlier.dirty if earlier else {})
    dirty = {}
    for path in (*changed, *untracked):
        context.time_left()
        dirty[path] = reader.read(path)
    return Snapshot(top, is_git, head, dirty, frozenset(untracked), time.time())


def changed_at(path: Path) -> Instant:
    """Return when a file last changed. For a deleted one, that is no later than its folder's last change."""
    for each in (path, *path.parents):
        try:
            return each.lstat().st_ctime
        except OSError:
            continue
    return 0.0


def ignored_inputs(context: CheckContext) -> list[str]:
    """Return the ignored files and folders that a check may need, such as `.env`."""
    names = git.records(context, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return [name for name in names if not is_generated(f"{name}-" if name.endswith("/") else name)]


def _is_ignored(context: CheckContext) -> bool:
    return git.run(context, "check-ignore", "--quiet", ".", may_fail=True).code == 0


def _plain_files(top: Path, context: CheckContext) -> Iterator[str]:
    count = 0
    for folder, folders, names in os.walk(top):
        context.time_left()
        prefix = os.path.join(folder, "")[len(os.path.join(top, "")) :]
        folders[:] = [name for name in folders if not is_generated(f"{prefix}{name}/-")]
        if (count := count + len(names) + 1) > MAX_PLAIN_FILES:
            raise CannotTellError(f"its folder is no git repository, and has over {MAX_PLAIN_FILES:,} files")
        yield from (prefix + name for name in names)


class _Reader:
    """Reads files within a budget. Beyond it, a file is known only by its size and time."""

    def __init__(self, context: CheckContext, head: str | None, earlier: dict[str, Dirty]) -> None:
        self._context, self._top, self._earlier = context, context.require_folder(), earlier
        self._algorithm = "sha256" if len(head or "") == 64 else "sha1"
        self._hashed = self._kept = 0

    def read(self, name: str) -> Dirty:
        path = self._top / name
        try:
            status = path.lstat()
        except OSError:
            return Dirty(None, changed_at(path))
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        found = self._earlier.get(name)
        if not (found and found.stamp == stamp) or stat.S_ISDIR(status.st_mode):
            entry, content = self._identify(path, status)
            found = Dirty(entry, status.st_ctime, stamp, content)
        if self._kept + status.st_size > BYTES_KEPT:
            return found._replace(content=None)
        self._kept += status.st_size
        return found

    def _identify(self, path: Path, status: os.stat_result) -> tuple[str | None, bytes | None]:
        if stat.S_ISDIR(status.st_mode):
            if not os.path.exists(path / ".git"):
                return None, None
            head = git.run(replace(self._context, folder=path), "rev-parse", "-q", "--verify", "HEAD", may_fail=True)
            return f"{SUBMODULE} commit {head.last_line or 'none'}", None
        mode = LINK if stat.S_ISLNK(status.st_mode) else EXECUTABLE if status.st_mode & stat.S_IXUSR else "100644"
        unread = f"{mode} unread {status.st_size}:{status.st_mtime_ns}", None
        if mode != LINK and not stat.S_ISREG(status.st_mode):
            return None, None
        if self._hashed + status.st_size > BYTES_HASHED:
            return unread
        self._hashed += status.st_size
        try:
            content = os.fsencode(os.readlink(path)) if mode == LINK else path.read_bytes()
        except OSError:
            return unread
        digest = hashlib.new(self._algorithm, b"blob %d\0" % len(content), usedforsecurity=False)
        digest.update(content)
        return f"{mode} blob {digest.hexdigest()}", content
