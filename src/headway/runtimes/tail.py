"""Read growing files of JSON records in bounded batches, each going on where the last one stopped."""

import gzip
import json
import re
import zlib
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase, BufferedReader, FileIO
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from headway.model.events import Instant
from headway.model.parsing import instant
from headway.runtimes.api import Batch, BatchBuilder, Environment, File

MAX_BATCH_RECORDS = 2000
MAX_BATCH_BYTES = 8 << 20
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
READ_ERRORS = (OSError, EOFError, zlib.error)

_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 14, 1 << 18
_DOCUMENT = re.compile(rb"\s*(\[\s*[{\]]|\[\s*$|\{\s*$|\{[^\r]*\r\s*\{)")
_RECORD_START = re.compile(r"[^\s,\[\]]")
# Python writes these although JSON has no such numbers. NaN is how a table says that a value is missing.
_NON_NUMBERS = {"Infinity": "Infinity", "-Infinity": "-Infinity", "NaN": None}

Decoded = TypeVar("Decoded")
Signature = tuple[int, int, int]


class BoundedReader(ABC):
    """A `LogReader` that pauses its scan whenever a batch is full, so the size of batches changes no event."""

    def __init__(self, environment: Environment) -> None:
        self._batch = BatchBuilder(environment)
        self._paused: Iterator[None] | None = None

    @abstractmethod
    def _scan(self) -> Iterator[None]:
        """Add to the batch all that was written since the last scan, and yield after each record."""

    def read(self) -> Batch:
        # A new scan follows the paused one, for what was written or added during the pause.
        records = 0
        for scan in filter(None, (self._paused, self._scan())):
            for _ in scan:
                records += 1
                self._batch.records += 1
                if records >= MAX_BATCH_RECORDS or self._batch.size >= MAX_BATCH_BYTES:
                    self._paused = scan
                    return self._batch.build(has_more=True)
        self._paused = None
        return self._batch.build()


class JsonLines:
    """A file of records that may still be growing. `on_restart` is called when it is read from its start."""

    def __init__(self, file: File, batch: BatchBuilder, on_restart: Callable[[], None] | None = None) -> None:
        self.file = file
        self.at: Instant = 0.0
        """The time of the latest record that was given to `date`, or 0."""
        self._batch, self._on_restart = batch, on_restart
        self._reported: tuple[str, ...] = ()
        self._inode = -1
        self._offset = self._line = 0

    def read(self, decoder: Callable[[bytes], Decoded]) -> Iterator[tuple[int, Decoded | None]]:
        """Yield each new record with its line number. A bad one is reported, and yielded as None."""
        try:
            for line, text in self._texts():
                try:
                    record = decode(text, decoder)
                except ValueError as error:
                    record = None
                    self.report(line, str(error))
                yield line, record
        except READ_ERRORS as error:
            self.report(None, cause_of(error))

    def report(self, line: int | None, cause: str) -> None:
        self._batch.report(self.file, line, cause)

    def report_once(self, cause: str) -> None:
        """Report a problem of the whole file, unless it has been since the file was last read from its start."""
        if cause not in self._reported:
            self._reported += (cause,)
            self.report(None, cause)

    def date(self, line: int, timestamp: object) -> Instant:
        """Return a record's time. Records are in order, so one without a time takes that of the one before it."""
        try:
            self.at = instant(timestamp)
        except ValueError as error:
            if not self.at:
                self.report(line, f"`timestamp`: {error}")
        return self.at

    def _texts(self) -> Iterator[tuple[int, bytes]]:
        lines = self._lines()
        at_start = not self._line
        for text in lines:
            if text.isspace():
                continue
            if at_start and is_document(text):
                before = self._line - 1
                yield from ((before + line, record) for line, record in split_document(b"".join([text, *lines])))
                return
            at_start = False
            if text.endswith(b"\n"):
                yield self._line, text
            else:
                # The last line is read again later if it is unfinished, and now if it only lacks its line break.
                line, self._line = self._line, self._line - 1
                if _is_finished(text):
                    yield line, text
                else:
                    self._offset -= len(text)
                return

    def _lines(self) -> Iterator[bytes]:
        for text in chain.from_iterable(self._chunks()):
            self._line += 1
            yield text if self._line > 1 else without_bom(text)

    def _chunks(self) -> Iterator[Iterable[bytes]]:
        status = self.file.path.stat()
        if status.st_ino != self._inode or status.st_size < self._offset:
            self._inode, self._offset, self._line = status.st_ino, 0, 0
            self.at, self._reported = 0.0, ()
            if self._on_restart:
                self._on_restart()
        size = _SMALLEST_CHUNK
        while self._offset < status.st_size:
            # Opened anew for each chunk, because a conversation can have more files than a process may hold open.
            with BufferedReader(FileIO(self.file.path), size) as stream:
                if not self._offset and is_compressed(stream):
                    self._advance(status.st_size)
                    with decompressed(stream) as unpacked:
                        # It will not grow, so a last line without its end is whole, or else damaged.
                        yield from ([line.removesuffix(b"\n") + b"\n"] for line in unpacked)
                    return
                stream.seek(self._offset)
                chunk = stream.readlines(size)
                self._advance(stream.tell() - self._offset)
            if not chunk:
                return
            yield chunk
            size = min(size * 4, _LARGEST_CHUNK)

    def _advance(self, size: int) -> None:
        self._offset += size
        self._batch.size += size


def is_compressed(stream: "BufferedReader[Any]") -> bool:
    return stream.peek(len(ZSTD_MAGIC)).startswith((GZIP_MAGIC, ZSTD_MAGIC))


@contextmanager
def decompressed(stream: "BufferedReader[Any]") -> Iterator[BufferedIOBase]:
    """Open a gzip or Zstandard stream. Damage raises one of `READ_ERRORS`."""
    if stream.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC):
        with gzip.open(stream) as unpacked:
            yield unpacked
        return
    import zstandard

    try:
        reader: Any = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
        with BufferedReader(reader) as buffered:
            yield buffered
            # The library ends quietly at a cut, which may leave nothing to read.
            if not reader.tell():
                raise EOFError("nothing could be read")
    except zstandard.ZstdError as error:
        raise OSError(str(error)) from None


def peek(file: File, decoder: Callable[[bytes], Decoded]) -> Iterator[Decoded]:
    """Yield a file's good records, and report nothing."""
    return (record for _, record in JsonLines(file, BatchBuilder(Environment())).read(decoder) if record is not None)


def changed_since(paths: Iterable[Path], since: float) -> Iterator[Path]:
    return (path for path in paths if (found := signature(path)) and found[0] >= since * 1e9)


def signature(path: Path) -> Signature | None:
    """Return a file's time of change, size and inode, or None if it is gone."""
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def cause_of(error: Exception) -> str:
    """Describe one of `READ_ERRORS`."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"its compression is damaged or cut short ({error})"


def without_bom(data: bytes) -> bytes:
    return data.removeprefix(BOM_UTF8)


class _BrokenRest(bytes):
    """The end of a document, from its first record that is not valid JSON."""


def decode(text: bytes, decoder: Callable[[bytes], Decoded]) -> Decoded:
    """Decode JSON, or raise a ValueError that names the cause."""
    try:
        try:
            return decoder(text)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            # JavaScript programs cut emoji in half, which is valid JSON that msgspec refuses.
            value = json.loads(text.decode(), parse_constant=_NON_NUMBERS.get)
            return decoder(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8"
    except json.JSONDecodeError as error:
        line = f"line {error.lineno} of this record, " if isinstance(text, _BrokenRest) and error.lineno > 1 else ""
        cause = f"not valid JSON: {error.msg.removesuffix(' at')} at {line}column {error.colno}"
    except RecursionError:
        cause = "JSON is nested too deeply"
    raise ValueError(f"{cause}; the records after it were not read" if isinstance(text, _BrokenRest) else cause)


def decode_object(text: bytes) -> dict[str, Any]:
    if not isinstance(value := msgspec.json.decode(text), dict):
        raise ValueError("expected a JSON object")
    return value


def text_hash(text: object) -> int:
    """Return a number to remember a text by. Unlike `hash`, it is the same in every process."""
    return xxh3_64_intdigest(str(text).encode(errors="surrogatepass"))


def dig(value: Any, *keys: str) -> Any:
    """Return the value under nested keys, or None if any is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def seconds(value: object, *, per_second: int = 1000, below: float = 1e14) -> float | None:
    """Convert a positive number, of milliseconds by default, to seconds. Anything else gives None."""
    return value / per_second if isinstance(value, int | float) and 0 < value < below else None


def is_document(first_line: bytes) -> bool:
    """Return whether records come as a JSON array, pretty-printed or between carriage returns, and not one a line."""
    return bool(_DOCUMENT.match(first_line))


def split_document(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each record of a document with its line. A broken record is the last, and `decode` says why."""
    text, skip_value = data.decode(errors="surrogateescape"), json.JSONDecoder().raw_decode
    line, start, end = 1, 0, 0
    while found := _RECORD_START.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            end = skip_value(text, start)[1]
        except (ValueError, RecursionError):
            yield line, _BrokenRest(text[start:].encode(errors="surrogateescape"))
            return
        yield line, text[start:end].encode(errors="surrogateescape")


def _is_finished(text: bytes) -> bool:
    """Return whether a last line is more than the beginning of an object, which may yet become a record."""
    characters = text.decode(errors="replace").strip()
    try:
        json.loads(characters)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(characters) or error.msg.startswith("Unterminated string")
        return not characters.startswith("{") or (characters.rstrip(", \t\r").endswith("}") and not is_cut)
    except (ValueError, RecursionError):
        pass
    return True
