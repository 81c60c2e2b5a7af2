"""Keep pickles of what is slow to rebuild, in the data folder. Any of them may be deleted at any time.

A file is a line of JSON, the pickle, and an HMAC of both. The HMAC also covers Headway's code, and a description of
the sources that the value was built from. So a snapshot is loaded only while none of that has changed.
"""

import hashlib
import hmac
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import msgspec
from xxhash import xxh3_128, xxh3_128_hexdigest

from headway.model.events import Instant
from headway.model.pickling import Pickler

FOLDER = "replay-cache"
BYTES_KEPT = 1 << 30
BYTES_LEFT_FREE = 1 << 28
"""The database needs the last of a disk more than a snapshot does."""

Position = Mapping[str, int]
"""How far each of its sources had been read. This is stored in the open."""

_MAC_BYTES = hashlib.sha256().digest_size
_PIECE = 1 << 18


class Snapshots:
    """Safe on any thread."""

    def __init__(self, data: Path, key: bytes) -> None:
        # The code is read at start-up, since an upgrade changes the files under a running server.
        self._folder, self._key = data / FOLDER, hmac.digest(key, _code_version(), "sha256")

    def save(self, name: str, value: object, position: Position, sources: bytes) -> None:
        """Store a value, if it can be pickled and written. `sources` describes them up to `position`."""
        path = self._path(name)
        with suppress(Exception):
            self._folder.mkdir(0o700, exist_ok=True)
            if shutil.disk_usage(self._folder).free < BYTES_LEFT_FREE:
                return
            descriptor, draft = tempfile.mkstemp(".new", path.name, self._folder)
            try:
                with open(descriptor, "wb") as file:
                    stream: Any = _Signing(file, mac := self._mac(name, sources))
                    stream.write(msgspec.json.encode(dict(position)) + b"\n")
                    Pickler(stream).dump(value)
                    file.write(mac.digest())
                os.replace(draft, path)
            finally:
                Path(draft).unlink(missing_ok=True)

    def load(self, name: str, sources_at: Callable[[Position], bytes]) -> Any:
        """Return the stored value, or None. `sources_at` describes the sources as they are now."""
        # Whatever keeps a snapshot from loading, its value can be built again.
        with suppress(Exception), self._path(name).open("rb") as file:
            # A pickle can run code, and an account that can write to the data folder can also replace the key.
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            header = file.readline()
            mac = self._mac(name, sources_at(msgspec.json.decode(header, type=dict[str, int])))
            mac.update(header)
            end = status.st_size - _MAC_BYTES
            for start in range(len(header), end, _PIECE):
                mac.update(file.read(min(_PIECE, end - start)))
            if hmac.compare_digest(mac.digest(), file.read()):
                file.seek(len(header))
                # Pickle holds the interpreter lock except while it reads a frame, which is 64 kB long.
                return pickle.load(file)
        return None

    def drop_older(self, before: Instant) -> None:
        """Delete the snapshots from before then, and the oldest beyond the folder's limit."""
        found = []
        for path in self._folder.glob("[0-9a-f]" * 32 + "*"):
            with suppress(OSError):
                found.append(((status := path.stat()).st_mtime, status.st_size, path))
        total = 0
        for written_at, size, path in sorted(found, reverse=True):
            if (total := total + size) > BYTES_KEPT or written_at < before:
                with suppress(OSError):
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / xxh3_128_hexdigest(name.encode(errors="surrogatepass"))

    def _mac(self, name: str, sources: bytes) -> hmac.HMAC:
        return hmac.new(hmac.digest(self._key, self._path(name).name.encode() + sources, "sha256"), digestmod="sha256")


@cache
def _code_version() -> bytes:
    """Identify the code by its text, since some installers give every file the same date."""
    hasher = xxh3_128(f"{sys.version} {msgspec.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with suppress(OSError):
            hasher.update(path.read_bytes())
    return hasher.digest()


class _Signing:
    """A file that also gives all that is written to an HMAC."""

    def __init__(self, file: IO[bytes], mac: hmac.HMAC) -> None:
        self._file, self._mac = file, mac

    def write(self, data: bytes) -> int:
        self._mac.update(data)
        return self._file.write(data)
