"""Read a session of an early version: one JSON document, which is written anew on every change."""

import re
from collections.abc import Iterator

from headway.runtimes.api import BatchBuilder, File
from headway.runtimes.gemini_cli.records import Record, Unknown, decode_record
from headway.runtimes.tail import READ_ERRORS, Signature, cause_of, decode, signature, split_document, without_bom

_MESSAGES = re.compile(rb',\s*"messages":\s*(?=\[)')


class Document:
    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self._file, self._batch = file, batch
        self._signature: Signature | None = None

    def read(self) -> Iterator[tuple[int | None, Record | Unknown]]:
        """Yield the header and every message with its line, if the file has changed."""
        if (current := signature(self._file.path)) == self._signature:
            return
        self._signature = current
        try:
            data = without_bom(self._file.path.read_bytes())
        except READ_ERRORS as error:
            self._batch.report(self._file, None, cause_of(error))
            return
        self._batch.size += len(data)
        try:
            yield None, decode(data, decode_record)
        except ValueError as error:
            yield from self._salvage(data)
            # A file that is being written is not damaged.
            if data and signature(self._file.path) == current:
                self._batch.report(self._file, None, f"{error}; the messages before that were read")

    def _salvage(self, data: bytes) -> Iterator[tuple[int, Record | Unknown]]:
        if not (found := _MESSAGES.search(data)):
            return
        lines_before = data.count(b"\n", 0, found.end())
        texts = [(1, data[: found.start()] + b"}")]
        texts += ((lines_before + line, text) for line, text in split_document(data[found.end() :]))
        for line, text in texts:
            try:
                yield line, decode(text, decode_record)
            except ValueError:
                return
