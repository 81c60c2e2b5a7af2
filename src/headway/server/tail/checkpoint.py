"""The tailer's checkpoint: the logs that were read, and each run's folder and title. No other file stores those."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
import sqlalchemy as sa

from headway.client.home import write_private
from headway.model.events import Instant, RunKey
from headway.storage import key_value

FILE_NAME = "locator.json"

Signature = tuple[int, ...]
"""A file's inode, size and modification time, and the same of an SQLite store's write-ahead log."""


class LogCheckpoint(msgspec.Struct):
    files: dict[str, Signature | None] = {}
    """The signature of each file when its events were last committed."""
    unsettled: bool = False
    has_faults: bool = False
    """Part of it could not be read. The next server reads it again: it may be a later release, and must report it."""


class TailCheckpoint(msgspec.Struct):
    looked_at: Instant | None = None
    logs: dict[str, LogCheckpoint] = {}
    folders: list[tuple[str, str, str]] = []
    """Operation, run and folder."""
    titles: dict[str, dict[str, str]] = {}
    """By operation and run."""
    title_aliases: list[tuple[RunKey, RunKey]] = []
    failures: list[tuple[RunKey, dict[str, list[str]]]] = []
    id: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    """Tells this file from those of other replicas."""
    revision: int = 0


def mark_saved(connection: sa.Connection, checkpoint: TailCheckpoint) -> None:
    """Record in the database that it holds all that the checkpoint calls read. Call this before `save`."""
    checkpoint.revision += 1
    key_value.write(connection, f"tailer:{checkpoint.id}", checkpoint.revision)


def reconcile(connection: sa.Connection, checkpoint: TailCheckpoint) -> None:
    """Mark as unread the logs with faults, or all if the database is new, another one, or an older backup."""
    stored = key_value.read(connection, f"tailer:{checkpoint.id}", int)
    for log in checkpoint.logs.values():
        if log.has_faults or stored is None or stored < checkpoint.revision:
            log.files = dict.fromkeys(log.files)


def load(data: Path) -> TailCheckpoint:
    # Without it logs are only read again, which adds nothing twice.
    with suppress(OSError, ValueError):
        return msgspec.json.decode((data / FILE_NAME).read_bytes(), type=TailCheckpoint)
    return TailCheckpoint()


def save(data: Path, checkpoint: TailCheckpoint) -> None:
    draft = data / f"{FILE_NAME}.new"
    with suppress(OSError, UnicodeError):
        draft.unlink(missing_ok=True)
        write_private(str(draft), msgspec.json.encode(checkpoint))
        os.replace(draft, data / FILE_NAME)


def signature(path: str) -> Signature | None:
    """Return the file's signature, or None if it is gone."""
    found: Signature = ()
    with suppress(OSError):
        for each in (path, f"{path}-wal"):
            status = os.stat(each)
            found += (status.st_ino, status.st_size, status.st_mtime_ns)
    return found or None
