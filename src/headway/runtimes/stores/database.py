"""Read another program's SQLite database while it writes to it, and leave its folder as it is.

Such files also hold credentials, so every query names its table and columns.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from headway.runtimes.api import File
from headway.runtimes.tail import signature

if TYPE_CHECKING:
    from sqlite3 import Connection

_LOCK_WAIT_S = 0.5
_COARSEST_FILE_CLOCK_S = 2.0
_JOURNAL_BYTE, _WRITE_AHEAD = 18, b"\2"


class StoreError(Exception):
    """A store cannot be read. The message is the cause, as a report shows it."""


class Database:
    def __init__(self, connection: "Connection") -> None:
        self.execute = connection.execute
        self.version: int = self.execute("PRAGMA user_version").fetchone()[0]
        self.tables = {name for (name,) in self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def columns(self, table: str, wanted: str) -> str:
        """Return a select list in which a column marked `?`, which some versions lack, is NULL where it is absent."""
        present = {row[1] for row in self.execute(f"PRAGMA table_info({table})")}
        return ", ".join("NULL" if n[-1] == "?" and n[:-1] not in present else n.rstrip("?") for n in wanted.split())

    def rows(self, table: str, wanted: str, condition: str = "1", *values: object) -> list[Any]:
        """Select rows. A table that this version does not have holds none."""
        if table not in self.tables:
            return []
        return self.execute(f"SELECT {self.columns(table, wanted)} FROM {table} WHERE {condition}", values).fetchall()

    def version_fault(self, newest_known: int) -> str | None:
        if self.version <= newest_known:
            return None
        return f"its schema is version {self.version}, and Headway knows up to {newest_known}; upgrade Headway"


def idle_signature(file: File) -> object | None:
    """Return a value that stays equal until the database is written to.

    It is None just after a write: pages are overwritten in place, so another within the clock's tick would not show.
    """
    path = file.path.resolve()
    signatures = [found for each in (path, path.with_name(f"{path.name}-wal")) if (found := signature(each))]
    return signatures if signatures and max(signatures)[0] / 1e9 < time.time() - _COARSEST_FILE_CLOCK_S else None


@contextmanager
def open_database(file: File) -> Iterator[Database]:
    """Open one consistent view of the database. Raise StoreError for whatever goes wrong with it."""
    import sqlite3

    try:
        with ExitStack() as cleanup:
            uri = _read_only_uri(file, cleanup)
            connection = cleanup.enter_context(closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_S)))
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.execute("BEGIN")
            database = Database(connection)
            if not database.tables:
                raise StoreError("it is empty; it may be half written")
            yield database
    except OSError as error:
        raise StoreError((error.strerror or "it cannot be opened").lower()) from None
    except sqlite3.Error as error:
        raise store_error(error) from None


def store_error(error: Exception) -> StoreError:
    """Describe one of SQLite's errors."""
    if "locked" in str(error):
        return StoreError("it is locked by another program")
    return StoreError(f"it is damaged, half written or in an unknown layout ({error})")


def _read_only_uri(file: File, cleanup: ExitStack) -> str:
    path = file.path.resolve()
    with path.open("rb") as stream:
        writes_ahead = stream.read(_JOURNAL_BYTE + 1)[_JOURNAL_BYTE:] == _WRITE_AHEAD
    log = signature(Path(f"{path}-wal"))
    if not writes_ahead or (log and signature(Path(f"{path}-shm"))):
        return f"{path.as_uri()}?mode=ro"
    # Nobody has it open. Even a reader would create the missing log or index, and leave it in the user's folder.
    if not (log and log[1]):
        return f"{path.as_uri()}?mode=ro&immutable=1"
    copy = Path(cleanup.enter_context(TemporaryDirectory(prefix="headway-")), path.name)
    for suffix in ("-wal", ""):
        shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
    return f"{copy.as_uri()}?mode=ro"
