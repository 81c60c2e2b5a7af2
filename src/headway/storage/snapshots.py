"""Keep pickles of what is slow to rebuild, in the data folder. Any of them may be deleted at any time.

Each is sealed with a secret that its owner derives from what it was built from, so it opens only while that is
unchanged, and only for the code that wrote it. One that may hold content is also encrypted with that secret: whoever
can read it has the log itself.
"""

import hashlib
import hmac
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from headway.model.events import Instant
from headway.model.pickling import Pickler

FOLDER = "replay-cache"

Position = Mapping[str, int]
"""How far each of its sources had been read. This is stored in the open."""

_PIECE = 1 << 18


class _Header(msgspec.Struct):
    position: dict[str, int]
    nonce: bytes
    seal: bytes


class Snapshots:
    """Safe on any thread, as long as one name is used by one thread at a time."""

    def __init__(self, data: Path, key: bytes) -> None:
        self._folder, self._key = data / FOLDER, key

    def save(
        self, name: str, value: object, position: Position, secret: bytes, shared: Mapping[str, object] | None = None
    ) -> None:
        """Store a value, if it can be pickled and written. With `shared` it is encrypted, and stored without those."""
        path, nonce = self._path(name), os.urandom(16)
        key, draft = self._derive(secret, nonce), path.with_suffix(".new")
        with suppress(OSError, RecursionError, pickle.PicklingError, TypeError, AttributeError):
            stream = _Interruptible()
            (Pickler(stream) if shared is None else _Without(stream, shared)).dump(value)
            body = stream.getvalue() if shared is None else _crypt(key, stream.getvalue())
            header = msgspec.json.encode(_Header(dict(position), nonce, hmac.digest(key, body, "sha256")))
            self._folder.mkdir(0o700, exist_ok=True)
            with open(draft, "wb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
                file.writelines([header, b"\n", body])
            draft.replace(path)

    def load(
        self, name: str, secret_at: Callable[[Position], bytes], shared: Mapping[str, object] | None = None
    ) -> Any:
        """Return the stored value, or None. `secret_at` derives the secret from the sources as they are now."""
        try:
            with self._path(name).open("rb") as file:
                header, body = msgspec.json.decode(file.readline(), type=_Header), file.read()
            key = self._derive(secret_at(header.position), header.nonce)
        except (OSError, ValueError):
            return None
        if not hmac.compare_digest(header.seal, hmac.digest(key, body, "sha256")):
            return None
        if shared is None:
            return pickle.load(_Interruptible(body))
        return _With(_Interruptible(_crypt(key, body)), shared).load()

    def drop_older(self, before: Instant) -> None:
        for path in self._folder.glob("[0-9a-f]" * 32 + "*"):
            with suppress(OSError):
                if path.stat().st_mtime < before:
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / xxh3_128_hexdigest(name.encode(errors="surrogatepass"))

    def _derive(self, secret: bytes, nonce: bytes) -> bytes:
        return hmac.digest(self._key, _CODE + nonce + secret, "sha256")


def _code_version() -> bytes:
    """Identify the code that is running. It is read at start-up, since an upgrade changes the files under a server."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
    return hashlib.sha256(repr((sys.version, msgspec.__version__, stamps)).encode()).digest()


_CODE = _code_version()


def _crypt(key: bytes, data: bytes) -> bytes:
    """Encrypt or decrypt, with SHAKE-256 as the key stream."""
    pieces = []
    for start in range(0, len(data), _PIECE):
        piece = data[start : start + _PIECE]
        stream = hashlib.shake_256(key + start.to_bytes(8)).digest(len(piece))
        pieces.append((int.from_bytes(piece) ^ int.from_bytes(stream)).to_bytes(len(piece)))
    return b"".join(pieces)


class _Interruptible(io.BytesIO):
    """Pickle runs in C, and other threads get their turn only when it calls methods that are written in Python."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size)

    def write(self, data: Any) -> int:
        return super().write(data)


class _Without(Pickler):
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
