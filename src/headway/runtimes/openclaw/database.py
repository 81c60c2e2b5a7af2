"""Read one of OpenClaw's SQLite databases while its gateway writes to it.

The same files hold credentials, so every query names its table and columns.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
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
        with closing(sqlite3.connect(_read_only_uri(file), uri=True, timeout=_LOCK_WAIT_S)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.execute("BEGIN")
            database = Database(connection)
            if not database.tables:
                raise StoreError("it is empty; it may be half written")
            yield database
    except OSError as error:
        raise StoreError((error.strerror or "it cannot be opened").lower()) from None
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise StoreError("it is locked by another program") from None
        raise StoreError(f"it is damaged, half written or in an unknown layout ({error})") from None


def _read_only_uri(file: File) -> str:
    path = file.path.resolve()
    with path.open("rb") as stream:
        writes_ahead = stream.read(_JOURNAL_BYTE + 1)[_JOURNAL_BYTE:] == _WRITE_AHEAD
    # With no log beside it, nobody has it open. Even a reader would create one, and leave it in the user's folder.
    is_closed = writes_ahead and not path.with_name(f"{path.name}-wal").exists()
    return f"{path.as_uri()}?mode=ro" + ("&immutable=1" if is_closed else "")
