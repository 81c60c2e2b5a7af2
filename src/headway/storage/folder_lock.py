"""Lock a data folder, so that only one process at a time writes to it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

USES_POSTGRESQL = "uses-postgresql"


class FolderInUse(Exception):
    """Another process holds the folder's lock."""


@contextmanager
def claimed(data: Path) -> Iterator[None]:
    """Create the folder if needed and hold its lock, or raise FolderInUse."""
    data.mkdir(0o700, parents=True, exist_ok=True)
    (data / "lock").touch(0o600)
    with (data / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUse from None
        yield


def mark_database_kind(data: Path, *, is_shared: bool) -> None:
    """Mark whether the server uses PostgreSQL, so that other commands do not read a stale or new SQLite file."""
    if is_shared:
        (data / USES_POSTGRESQL).touch()
    else:
        (data / USES_POSTGRESQL).unlink(missing_ok=True)
