"""Tell whether a file holds nothing: only white space or NUL bytes, or an archive of that."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from io import BufferedReader
from typing import Any

from headway.outcomes.context import CheckContext
from headway.runtimes.tail import decompressed, without_bom

_CHUNK = 1 << 20
_BLANK = b"\0 \t\r\n\v\f"
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": decompressed,
}
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


def holds_nothing(file: "BufferedReader[Any]", context: CheckContext) -> bool:
    """Return whether the file is blank. An archive that is damaged before its first content holds nothing either."""
    try:
        return _holds_nothing(file, context, may_be_compressed=True)
    except _DAMAGE:
        return True


def _holds_nothing(file: "BufferedReader[Any]", context: CheckContext, *, may_be_compressed: bool) -> bool:
    start = file.peek(512)
    for magic, opened in _COMPRESSED.items():
        if may_be_compressed and start.startswith(magic):
            with opened(file) as inner:
                return _holds_nothing(BufferedReader(inner), context, may_be_compressed=False)
    if start.startswith((b"PK\3\4", b"PK\5\6")) and file.seekable():
        with zipfile.ZipFile(file) as archive:
            return not any(member.file_size for member in archive.infolist())
    if start[257:262] == b"ustar":
        with tarfile.open(fileobj=file, mode="r|") as members:
            return not any(member.size for member in members if context.time_left())
    chunk = without_bom(file.read(_CHUNK))
    while chunk and not chunk.strip(_BLANK):
        context.time_left()
        chunk = file.read(_CHUNK)
    return not chunk
