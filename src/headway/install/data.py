"""Find and delete the files that Headway has stored in a data folder."""

import fcntl
import re
import shutil
from contextlib import suppress
from pathlib import Path

from headway.install import InstallError
from headway.install.change import file_errors

# Files are deleted by name, because the folder may hold others: on macOS the default also holds the configuration.
_OWN_FILES = (
    *("headway.db*", "uses-postgresql", "locator.json*", "key", "key.new", "url", "lock", "service.log"),
    *("replay-cache", "spool", "spool-dropped*", "refusal", "writer.token", "hook-sessions", "hook-mail", "hold-stops"),
    *("private/spool", "private/spool-dropped*", "private/refusal", "private/operator.token", "private/verifier.token"),
)
# A user may have folders with such common names too, so only the files that are named by a hash are Headway's.
_RECORD_FOLDERS = ("results", "commands", "locks", "durations")
_RECORD_NAME = re.compile(r"[0-9a-f]{16}(?:\.[0-9a-f]{8})?")


def record_files(folder: Path) -> list[Path]:
    """Return Headway's records in one of the data folder's subfolders, with any half-written ones."""
    return [path for path in folder.iterdir() if _RECORD_NAME.fullmatch(path.name) and path.is_file()]


def stored_files(folder: Path) -> list[Path]:
    """Return Headway's files in the folder. A folder that it never used has none, whatever its files are called."""
    with file_errors(folder):
        key = folder / "key"
        if (folder / "headway.db").exists() or (key.is_file() and re.fullmatch(rb"[0-9a-f]{64}\s*", key.read_bytes())):
            own = [path for pattern in _OWN_FILES for path in folder.glob(pattern)]
            return sorted(own + [path for name in _RECORD_FOLDERS for path in _own_part(folder / name)])
        return []


def _own_part(folder: Path) -> list[Path]:
    """Return the folder if it holds nothing but records, and otherwise those records."""
    if not folder.is_dir():
        return []
    records = record_files(folder)
    return [folder] if set(records) == set(folder.iterdir()) else records


def delete(folder: Path) -> None:
    """Delete Headway's files, and the folder too if nothing else is in it."""
    for path in stored_files(folder):
        with file_errors(path):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    for emptied in (folder / "private", folder):
        with suppress(OSError):
            emptied.rmdir()


def require_no_server(folder: Path) -> None:
    with file_errors(folder / "lock"), suppress(FileNotFoundError), (folder / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            advice = "stop it, then run this command again with that folder as --data"
            raise InstallError(f"a server is still running on {folder}; {advice}") from None
