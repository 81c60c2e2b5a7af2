"""Find the process that holds a thread's lock, without touching the lock. This works only on Linux.

Codex holds an `flock` on an empty file for as long as it has the thread open, and then deletes the file. A killed
Codex leaves the file behind until the next one starts. Trying the lock, however briefly, could make Codex refuse to
open the thread, so its holder is looked up in `/proc` instead.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from headway.runtimes.codex import LOCKS
from headway.runtimes.processes import LOCK_TABLE, flock_holders

# On these, every lock is this kernel's, and is listed under the inode that `stat` gives.
_LOCAL_FILE_SYSTEMS = frozenset({"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "tmpfs", "xfs", "zfs"})
_LOCKED_WITHIN_S = 2.0  # Of its file's creation.


def lock_path(home: Path, thread: str) -> Path | None:
    """Return where a thread's lock is in a Codex home, or None if its id is no plain name."""
    return home / LOCKS / f"{thread}.lock" if thread.replace("-", "").isalnum() else None


def locks_in(home: Path) -> list[Path]:
    return list((home / LOCKS).glob("[!.]*.lock"))


class ThreadLock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._held: tuple[int, str] | None = None
        """The latest holder, and the link in `/proc` to its open file."""

    def holder(self) -> int | None:
        """Return the id of the process that is seen to hold the lock."""
        # Reading the table briefly holds up every other lock on the host, so it is avoided while the holder stays.
        with suppress(OSError):
            if self._held and self._is_open_as(self._held[1]):
                return self._held[0]
        self._held = None
        return next(filter(self._confirm, flock_holders(self.path)), None)

    def is_abandoned(self, created_by: float) -> bool:
        """Return whether a lock with no holder is a file that was made here by then, and that nobody else can hold.

        A copy has the time of its copying.
        """
        try:
            return self.path.stat().st_ctime <= created_by and LOCK_TABLE.exists() and _is_local(self.path)
        except OSError:
            return False

    def _confirm(self, pid: int) -> bool:
        """Return whether the process has the file open, or may have."""
        try:
            links = [entry.path for entry in os.scandir(f"/proc/{pid}/fd")]
            self._held = next(((pid, link) for link in links if self._is_open_as(link)), None)
        except OSError:
            return True
        return self._held is not None

    def _is_open_as(self, link: str) -> bool:
        try:
            # In a container the folder has another path. A deleted file's name has a suffix.
            return os.path.basename(os.readlink(link)).startswith(self.path.name)
        except (FileNotFoundError, ProcessLookupError):
            return False


class Holders:
    """Remembers who first held each lock, so that it can be asked often."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, float], int | None] = {}

    def in_home(self, home: Path) -> dict[str, int]:
        """Return the process of each thread."""
        known, self._known = self._known, {}
        for path in locks_in(home):
            with suppress(OSError):
                key = path, path.stat().st_ctime
                pid = known[key] if key in known else ThreadLock(path).holder()
                if pid or time.time() > key[1] + _LOCKED_WITHIN_S:
                    self._known[key] = pid
        return {path.stem: pid for (path, _), pid in self._known.items() if pid}


def _is_local(path: Path) -> bool:
    import psutil

    real = path.resolve()
    mounts = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    return next((mounts[name] for name in map(str, real.parents) if name in mounts), None) in _LOCAL_FILE_SYSTEMS
