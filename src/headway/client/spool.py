"""Store events on disk until a server can take them.

Each file in `<data>/spool` is native NDJSON. It is named `TIME-RANDOM-PROGRAM-INSTANCE~TOKEN`, so older files sort
first, and `spool_limit` can tell whose it is. A file is complete when it appears, unless its writer holds its lock.
"""

import json
import os
import time

from headway.client import JsonObject

MAX_BYTES = 64 << 20
BLOCK_BYTES = 4096
"""The least that a file takes on disk."""
EVENTS_PER_FILE = 500

WAITING = ".ndjson"
REFUSED = ".refused"
"""The suffix of a file with events that its token was not allowed to send. It waits for a different token."""
PARTIAL = ".part"

_TRIMS_PER_FILL = 200

_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


def to_ndjson(events: list[JsonObject]) -> bytes:
    return "".join([_encode(event) + "\n" for event in events]).encode()


def write(folder: str, events: list[JsonObject], token_id: str = "", suffix: str = WAITING) -> None:
    """Add events to the spool, or raise OSError. Their sender is the first event's source and operation."""
    for start in range(0, len(events), EVENTS_PER_FILE):
        first, data = events[start], to_ndjson(events[start : start + EVENTS_PER_FILE])
        sender = sender_name(first.get("source"), first.get("operation") or first.get("run"))
        store(_new_path(folder, sender, token_id) + suffix, data)
        _trim_sometimes(folder, max(len(data), BLOCK_BYTES))


def store(path: str, data: bytes) -> None:
    """Create a complete file."""
    os.close(_create(path, data, locked=False))


class Appender:
    """Adds events to a file that it keeps open and locked, which costs far less than a new file each time."""

    def __init__(self, folder: str, sender: str, token_id: str) -> None:
        self.paths: list[str] = []
        self._folder, self._sender, self._token_id = folder, sender, token_id
        self._descriptor: int | None = None
        self._events = 0

    def append(self, lines: bytes, count: int) -> None:
        """Add `count` events as NDJSON, or raise OSError."""
        if self._events + count > EVENTS_PER_FILE:
            self.close()
        if self._descriptor is None:
            path = _new_path(self._folder, self._sender, self._token_id) + WAITING
            self._descriptor = _create(path, lines, locked=True)
            self.paths.append(path)
        else:
            _write_whole(self._descriptor, lines)
        self._events += count
        _trim_sometimes(self._folder, len(lines))

    def close(self) -> None:
        """Release the file to its readers."""
        descriptor, self._descriptor, self._events = self._descriptor, None, 0
        if descriptor is not None:
            os.close(descriptor)


def sender_name(program: object, instance: object) -> str:
    """Return a sender as a part of a file's name."""
    parts = str(program)[:60], str(instance)[-60:]
    return "-".join("".join(char if char.isascii() and char.isalnum() else "_" for char in part) for part in parts)


def _new_path(folder: str, sender: str, token_id: str) -> str:
    spool = os.path.join(folder, "spool")
    os.makedirs(folder, 0o700, exist_ok=True)
    os.makedirs(spool, 0o700, exist_ok=True)
    return os.path.join(spool, f"{time.time_ns():020d}-{os.urandom(4).hex()}-{sender}{token_id and '~'}{token_id}")


def _create(path: str, data: bytes, *, locked: bool) -> int:
    descriptor = os.open(path + PARTIAL, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    try:
        if locked:
            try_lock(descriptor)
        _write_whole(descriptor, data)
        os.replace(path + PARTIAL, path)
    except OSError:
        os.close(descriptor)
        discard(path + PARTIAL)
        raise
    return descriptor


def _write_whole(descriptor: int, data: bytes) -> None:
    """Append all of the data or none, so that a full disk leaves no half line."""
    if (written := os.write(descriptor, data)) < len(data):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
        raise OSError("the disk is full")


def _trim_sometimes(folder: str, added_bytes: int) -> None:
    # Measuring thousands of files is too slow for every hook, so trim at random, in proportion to the bytes added.
    if int.from_bytes(os.urandom(6)) % MAX_BYTES < added_bytes * _TRIMS_PER_FILL:
        from headway.client import spool_limit

        spool_limit.trim(folder)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Lock a file until it is closed. Return False if another holds its lock."""
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_growing(path: str) -> bool:
    """Return whether the file's writer may still add to it. Such a file must not be deleted."""
    try:
        with open(path, "rb") as file:
            return not try_lock(file.fileno(), shared=True)
    except OSError:
        return False


def files(folder: str, suffix: str = WAITING) -> list[str]:
    """Return the paths of the spool's files, oldest first."""
    spool = os.path.join(folder, "spool")
    try:
        return [os.path.join(spool, name) for name in sorted(os.listdir(spool)) if name.endswith(suffix)]
    except OSError:
        return []


def token_id(path: str) -> str:
    """Return the id of the token that the file's writer held, or ""."""
    return os.path.basename(path).partition("~")[2].partition(".")[0]


def read(path: str) -> list[JsonObject]:
    """Return a file's events, skipping damaged lines. A file that another sender has taken has none."""
    try:
        with open(path, "rb") as file:
            lines = file.readlines()
    except FileNotFoundError:
        return []
    events = []
    for line in lines:
        try:
            events.append(json.loads(line))
        except ValueError:
            continue
    return [event for event in events if isinstance(event, dict)]


def discard(path: str) -> bool:
    """Delete a file, and return whether this call deleted it."""
    try:
        os.unlink(path)
    except OSError:
        return False
    return True
