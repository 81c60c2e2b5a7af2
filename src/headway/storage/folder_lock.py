"""One process at a time writes to a data folder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

USES_POSTGRESQL = "uses-postgresql"


class FolderInUse(Exception):
    pass


@contextmanager
def claimed(data: Path) -> Iterator[None]:
    data.mkdir(0o700, parents=True, exist_ok=True)
    (data / "lock").touch(0o600)
    with (data / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUse from None
        yield


def note_database(data: Path, *, is_shared: bool) -> None:
    """So that a command given only the folder does not take a stale or new SQLite file for the server's database."""
    if is_shared:
        (data / USES_POSTGRESQL).touch()
    else:
        (data / USES_POSTGRESQL).unlink(missing_ok=True)
