"""Keep the readers of long logs across a restart, so that one more line does not cost the whole log again."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from xxhash import xxh3_128

from headway.runtimes.logs import LogKey, Logs, ReaderState
from headway.server.tail.ingest import LogContents
from headway.storage.snapshots import Position, Snapshots

LONG_BYTES = 4 << 20
SAVED_EVERY_BYTES = 1 << 20

_PIECE = 1 << 20


class LogSnapshot(NamedTuple):
    reader: ReaderState
    contents: LogContents
    size: int


class LogSnapshots:
    """A reader holds some content, such as an open call's input. So its snapshot is encrypted with the log's bytes."""

    def __init__(self, snapshots: Snapshots, logs: Logs, checkpoint_id: str) -> None:
        """A snapshot belongs to one checkpoint, which holds the folders and titles of the runs before it."""
        self._snapshots, self._logs, self._checkpoint_id = snapshots, logs, checkpoint_id

    def save(self, key: LogKey, contents: LogContents, sizes: Position) -> None:
        """Store a reader that has read its files to these sizes, and whose events are all committed."""
        snapshot = LogSnapshot(self._logs.state_of(key), contents, sum(sizes.values()))
        self._snapshots.save(repr(key), snapshot, sizes, self._secret(sizes, sizes), self._logs.shared_by_readers(key))

    def load(self, key: LogKey, paths: Iterable[str]) -> LogSnapshot | None:
        """Return the log's snapshot, if the files that it had read are among these and have only grown."""
        shared = self._logs.shared_by_readers(key)
        snapshot: LogSnapshot | None = self._snapshots.load(repr(key), partial(self._secret, paths), shared)
        return snapshot

    def _secret(self, paths: Iterable[str], sizes: Position) -> bytes:
        hasher = xxh3_128(self._checkpoint_id.encode())
        for path in sorted(sizes.keys() & paths):
            with open(path, "rb") as file:
                for start in range(0, sizes[path], _PIECE):
                    hasher.update(file.read(min(_PIECE, sizes[path] - start)))
        return hasher.digest()
