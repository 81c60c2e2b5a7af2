"""Empty SQLite databases. The tables are made once, since migrating takes longer than most tests."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from headway.storage.database import Database


def opened(path):
    """Open the database at this path, which is an empty one if there was none."""
    if not path.exists():
        path.touch(mode=0o600)
        path.write_bytes(_empty())
    return Database(path)


@cache
def _empty():
    with TemporaryDirectory() as folder:
        Database(path := Path(folder, "headway.db")).close()
        return path.read_bytes()
