"""Store events on disk until a server can take them.

Each file in `<data>/spool` is native NDJSON. It is renamed into place when complete, and older files sort first.
"""

import json
import os
import time

from headway.client import JsonObject
from headway.client.home import write_private

MAX_BYTES = 64 << 20

WAITING = ".ndjson"
REFUSED = ".refused"
"""The suffix of a file with events that its token was not allowed to send. It waits for a different token."""

_BLOCK_BYTES = 4096  # The least that a file takes on disk.
_TRIMS_PER_FILL = 200

_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


def to_ndjson(events: list[JsonObject]) -> bytes:
    return "".join([_encode(event) + "\n" for event in events]).encode()


def write(folder: str, events: list[JsonObject], token_id: str = "", suffix: str = WAITING) -> None:
    """Add one file of events to the spool. Raise OSError if it cannot be written."""
    spool, data = os.path.join(folder, "spool"), to_ndjson(events)
    os.makedirs(folder, 0o700, exist_ok=True)
    os.makedirs(spool, 0o700, exist_ok=True)
    path = os.path.join(spool, f"{time.time_ns():020d}-{os.urandom(4).hex()}{token_id and '~'}{token_id}")
    try:
        write_private(path + ".part", data)
        os.replace(path + ".part", path + suffix)
    except OSError:
        discard(path + ".part")
        raise
    # Measuring thousands of files is too slow for every hook, so trim at random, in proportion to the bytes added.
    if int.from_bytes(os.urandom(6)) % MAX_BYTES < max(len(data), _BLOCK_BYTES) * _TRIMS_PER_FILL:
        _trim(folder)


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


def _trim(folder: str) -> None:
    """Delete the oldest files beyond MAX_BYTES: the newest events say most about what needs attention now."""
    total = 0
    for path in reversed(files(folder, suffix="")):
        try:
            total += max(os.stat(path).st_size, _BLOCK_BYTES)
        except FileNotFoundError:
            continue
        if total > MAX_BYTES:
            discard(path)
