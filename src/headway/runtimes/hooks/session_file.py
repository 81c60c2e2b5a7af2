"""The file in which one hook saves state for the next hook of its session: ids and fingerprints, never content."""

import fcntl
import json
import os
import time

from headway.client import JsonObject
from headway.runtimes.hooks import as_dict

MAX_AGE_S = 7 * 86400
_FOLDER = "hook-sessions"


class SessionFile:
    """Locks, loads and saves a session's fields in a `with` block. A runtime runs several hooks at once.

    A new or damaged file has no fields. An object among them is saved as its attributes.
    """

    def __init__(self, folder: str, session_id: str) -> None:
        os.makedirs(os.path.join(folder, _FOLDER), 0o700, exist_ok=True)
        self._path = os.path.join(folder, _FOLDER, session_id.encode().hex()[:200])

    def __enter__(self) -> JsonObject:
        self._file = open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            self._fields = as_dict(json.loads(self._file.read()))
        except ValueError:
            self._fields = {}
        return self._fields

    def __exit__(self, *_: object) -> None:
        with self._file as file:
            file.seek(0)
            file.write(json.dumps(self._fields, default=vars).encode())
            file.truncate()


def delete_old_sessions(folder: str) -> None:
    """Delete state files by age. One is kept after its session ends, because the session may be resumed."""
    with os.scandir(os.path.join(folder, _FOLDER)) as entries:
        for entry in entries:
            if entry.stat().st_mtime < time.time() - MAX_AGE_S:
                os.unlink(entry.path)
