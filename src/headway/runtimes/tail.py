"""Read the JSON records of a file, and go on where the last read stopped."""

import gzip
import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BufferedReader, FileIO
from pathlib import Path
from typing import TypeVar

import msgspec

from headway.model.records import Problem
from headway.runtimes.api import BatchBuilder, File

GZIP_MAGIC = b"\x1f\x8b"
NOT_UTF8 = "it is not UTF-8 text; save it as UTF-8"
UNREADABLE = (OSError, EOFError, zlib.error)

_SMALLEST_BATCH, _LARGEST_BATCH = 1 << 14, 1 << 18
_DOCUMENT = re.compile(rb"\s*(\[\s*[{\]]|\[\s*$|\{\s*$|\{[^\r]*\r\s*\{)")
# Python writes these although JSON has no such numbers. NaN is how a table says that a value is missing.
_NON_NUMBERS = {"Infinity": "Infinity", "-Infinity": "-Infinity", "NaN": None}
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")

Record = TypeVar("Record")


def decode(text: bytes, decoder: Callable[[bytes], Record]) -> Record:
    """Raise a ValueError that names the cause if the text is not what the decoder expects."""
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
        raise ValueError(NOT_UTF8) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}") from None
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def is_document(first_line: bytes) -> bool:
    """Whether the records come as a JSON array, pretty-printed or between carriage returns, and not one a line."""
    return bool(_DOCUMENT.match(first_line))


def split_document(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each record of an array or of pretty-printed JSON, with its line. A broken record runs up to the next one."""
    text = data.decode(errors="surrogateescape")
    line, counted = 1, 0
    for start, end in _record_spans(text):
        line, counted = line + text.count("\n", counted, start), start
        yield line, text[start:end].encode(errors="surrogateescape")


def _record_spans(text: str) -> Iterator[tuple[int, int]]:
    skip_value = json.JSONDecoder().raw_decode
    # After a broken record the rest is read in parts, for each error costs as much as all the text before it.
    part, offset, position, opening = text, 0, 0, ""
    while True:
        gap = _BETWEEN_RECORDS.match(part, position)
        if (start := gap.end() if gap else position) == len(part):
            if (offset := offset + len(part)) >= len(text):
                return
            part, position = text[offset : _find(text, opening, offset + 1)], 0
            continue
        try:
            position = skip_value(part, start)[1]
        except (ValueError, RecursionError):
            if not opening:
                indent = part[part.rfind("\n", 0, start) + 1 : start]
                opening = f"\n{indent if indent.isspace() else ''}{{"
                part = part[: _find(part, opening, start)]
            position = len(part)
        yield offset + start, offset + position


def _find(text: str, wanted: str, start: int) -> int:
    return len(text) if (found := text.find(wanted, start)) < 0 else found


class JsonLines:
    """A file of records that may still be growing, and may be truncated or replaced."""

    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self.file = file
        self._batch = batch
        self._inode = -1
        self._offset = self._line = 0

    def read(self, decoder: Callable[[bytes], Record]) -> Iterator[tuple[int, Record]]:
        """Yield each new record with its line number, and report the lines that cannot be read."""
        try:
            for line, text in self._texts():
                try:
                    record = decode(text, decoder)
                except ValueError as error:
                    self.complain(line, str(error))
                else:
                    yield line, record
        except UNREADABLE as error:
            self.complain(None, cause_of(error))

    def complain(self, line: int | None, cause: str) -> None:
        self._batch.problems.append(Problem(self.file.name, line, cause))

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
                # The line is unfinished, or only lacks its line break. What follows it will say which.
                line, self._line = self._line, self._line - 1
                if _is_whole(text):
                    yield line, text
                else:
                    self._offset -= len(text)
                return

    def _lines(self) -> Iterator[bytes]:
        for batch in self._batches():
            if not self._line:
                batch[0] = batch[0].removeprefix(BOM_UTF8)
            for text in batch:
                self._line += 1
                yield text

    def _batches(self) -> Iterator[list[bytes]]:
        path = self.file.path
        status = path.stat()
        if status.st_ino != self._inode or status.st_size < self._offset:
            self._inode, self._offset, self._line = status.st_ino, 0, 0
        size = _SMALLEST_BATCH
        while self._offset < status.st_size:
            # Opened anew for each batch, because a conversation can have more files than a process may hold open.
            with BufferedReader(FileIO(path), size) as stream:
                if not self._offset and stream.peek(2).startswith(GZIP_MAGIC):
                    self._advance(status.st_size)
                    with gzip.open(stream) as unpacked:
                        yield from ([text] for text in unpacked)
                    return
                stream.seek(self._offset)
                batch = stream.readlines(size)
                self._advance(stream.tell() - self._offset)
            if not batch:
                return
            yield batch
            size = min(size * 4, _LARGEST_BATCH)

    def _advance(self, size: int) -> None:
        self._offset += size
        self._batch.size += size


def changed_since(paths: Iterable[Path], since: float) -> Iterator[Path]:
    for path in paths:
        with suppress(OSError):
            if path.stat().st_mtime >= since:
                yield path


def cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"its compression is damaged or cut short ({error})"


def _is_whole(text: bytes) -> bool:
    """Anything but the beginning of an object is whole: it will never become a record."""
    try:
        decode(text, msgspec.json.decode)
    except ValueError:
        return not text.lstrip().startswith(b"{") or (text.rstrip(b", \t\r").endswith(b"}") and not _is_cut(text))
    return True


def _is_cut(text: bytes) -> bool:
    try:
        json.loads(characters := text.decode(errors="replace").rstrip())
    except json.JSONDecodeError as error:
        return error.pos >= len(characters) or error.msg.startswith("Unterminated string")
    except (ValueError, RecursionError):
        pass
    return False
