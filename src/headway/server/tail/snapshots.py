"""Keep the readers of long logs across a restart, so that one more line does not cost the whole log again.

A reader holds some content, such as an open call's input. So it is encrypted, with a key that is made from the log's
bytes and stored nowhere: only someone who has the log can read it.
"""

import hashlib
import io
import os
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from xxhash import xxh3_128

from headway.model.pickling import Pickler
from headway.runtimes.logs import LogKey, Logs, ReaderState
from headway.server.tail.ingest import LogContents
from headway.storage.snapshots import Position, Snapshots

if TYPE_CHECKING:
    from nacl.secret import SecretBox

LONG_BYTES = 4 << 20
SAVED_EVERY_BYTES = 1 << 20

_PIECE = 1 << 20


class LogSnapshot(NamedTuple):
    reader: ReaderState
    contents: LogContents
    size: int


class LogSnapshots:
    def __init__(self, snapshots: Snapshots, logs: Logs, checkpoint_id: str) -> None:
        """A snapshot belongs to one checkpoint, which holds the folders and titles of the runs before it."""
        self._snapshots, self._logs, self._checkpoint_id = snapshots, logs, checkpoint_id

    def save(self, key: LogKey, contents: LogContents, sizes: Position) -> None:
        """Store, if it can, a reader that has read its files to these sizes, and whose events are all committed."""
        snapshot, stream = LogSnapshot(self._logs.state_of(key), contents, sum(sizes.values())), io.BytesIO()
        with suppress(Exception):
            _Without(stream, self._logs.shared_by_readers(key)).dump(snapshot)
            encrypted = bytes(_box_of(sizes).encrypt(stream.getvalue()))
            self._snapshots.save(repr(key), (dict(sizes), encrypted), sizes, self._describe(sizes))

    def load(self, key: LogKey, paths: Iterable[str]) -> LogSnapshot | None:
        """Return the log's snapshot, if the files that it had read are among these and have only grown."""
        found = self._snapshots.load(repr(key), lambda sizes: self._describe(sizes.keys() & paths))
        with suppress(Exception):
            if found:
                sizes, encrypted = found
                stream = io.BytesIO(_box_of(sizes).decrypt(encrypted))
                snapshot: LogSnapshot = _With(stream, self._logs.shared_by_readers(key)).load()
                return snapshot
        return None

    def _describe(self, paths: Iterable[str]) -> bytes:
        # A reader takes a file with another inode for a new one, and would read it on top of what it knows.
        return repr((self._checkpoint_id, [(path, os.stat(path).st_ino) for path in sorted(paths)])).encode()


def _box_of(sizes: Position) -> "SecretBox":
    """Return the cipher whose key is made from the files up to these sizes."""
    from nacl.secret import SecretBox  # Imported late: most servers meet no long log.

    # The digest is never shown, so it need only be as hard to guess as the log. SHA-256 would take ten times as long.
    hasher = xxh3_128()
    for path, size in sorted(sizes.items()):
        with open(path, "rb") as file:
            for start in range(0, size, _PIECE):
                hasher.update(file.read(min(_PIECE, size - start)))
    return SecretBox(hashlib.sha256(hasher.digest()).digest())


class _Without(Pickler):
    """Pickles the objects that readers share by their names."""

    def __init__(self, file: io.BytesIO, shared: Mapping[str, object]) -> None:
        super().__init__(file)
        self._names = {id(each): name for name, each in shared.items()}

    def persistent_id(self, value: object) -> str | None:
        return self._names.get(id(value))


class _With(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: Mapping[str, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, name: str) -> object:
        return self._shared[name]
