"""The stores that consist of JSON files: what `opencode export` prints, and the folder of versions before 1.2."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from headway.model.events import Instant
from headway.runtimes.api import BatchBuilder, File
from headway.runtimes.opencode.records import Id, Message, SessionInfo, decode_session
from headway.runtimes.opencode.stores import Listing, Store
from headway.runtimes.stores.database import StoreError
from headway.runtimes.tail import (
    READ_ERRORS,
    Signature,
    cause_of,
    decode,
    decompressed,
    is_compressed,
    signature,
    split_document,
)

_MESSAGES = re.compile(rb'\}\s*,\s*"messages"\s*:\s*\[')


class _Identity(Struct):
    id: Id


class _Exported(Struct):
    info: Raw
    parts: list[Raw]


_decode_identity = msgspec.json.Decoder(_Identity).decode
_decode_exported = msgspec.json.Decoder(_Exported).decode


class ExportStore(Store):
    """The exports of a session and of its subagents. Each message is decoded alone, since a pipe can cut the file."""

    def __init__(self, file: File, batch: BatchBuilder) -> None:
        super().__init__(file, batch)
        self._unread: list[File] = []
        self._sessions: dict[str, Listing] = {}
        self._messages: dict[str, dict[str, _Exported | None]] = {}

    def add(self, file: File) -> None:
        self._unread.append(file)

    def sessions(self, since: Instant) -> list[Listing]:
        while self._unread:
            self.file = self._unread.pop(0)
            try:
                with self.file.path.open("rb") as stream:
                    if is_compressed(stream):
                        with decompressed(stream) as unpacked:
                            self._split(unpacked.read())
                    else:
                        self._split(stream.read())
            except READ_ERRORS as error:
                self._batch.report(self.file, None, cause_of(error))
        return list(self._sessions.values())

    def _split(self, data: bytes) -> None:
        head, *rest = _MESSAGES.split(data.partition(b":")[2], maxsplit=1)
        if (info := self._decode("its session", head + b"}" * len(rest), decode_session)) is None:
            return
        messages = self._messages.setdefault(info.id, {})
        for index, (_, text) in enumerate(split_document(b"".join(rest)), 1):
            if text.strip() == b"}":
                break
            name = f"message {index}"
            exported = self._decode(name, text, _decode_exported)
            identity = exported and self._decode(name, bytes(exported.info), _decode_identity)
            messages[identity.id if identity else name] = exported if identity else None
        else:
            if None not in messages.values():
                self._report("its list of messages", "it is cut short")
                messages["the rest"] = None
        self._sessions[info.id] = info, len(messages)

    def message_ids(self, session: str) -> list[str]:
        return list(self._messages[session])

    def message(self, session: str, id: str) -> Message | None:
        if (exported := self._messages[session][id]) is None:
            return None
        parts = [(_id_in(text) or f"{id}:{index}", 0.0, text) for index, text in enumerate(map(bytes, exported.parts))]
        return self._assemble(id, bytes(exported.info), parts)


def _id_in(text: bytes) -> str | None:
    with suppress(ValueError):
        return decode(text, _decode_identity).id
    return None


class FolderStore(Store):
    """A `storage` folder, with a file for each session, message and part."""

    def __init__(self, file: File, batch: BatchBuilder) -> None:
        super().__init__(file, batch)
        self._files: dict[Path, tuple[Signature | None, SessionInfo | None]] = {}

    def add(self, file: File) -> None:
        self._files.setdefault(file.path, (None, None))

    def sessions(self, since: Instant) -> list[Listing]:
        for path, (seen, known) in list(self._files.items()):
            if (current := signature(path)) is None:
                del self._files[path]
            elif current != seen:
                info = self._decode(f"session {path.stem}", self._read(path), decode_session)
                self._files[path] = current, info or known
        infos = (info for _, info in self._files.values() if info)
        return [(info, signature(self.file.path / "message" / info.id)) for info in infos]

    def message_ids(self, session: str) -> list[str]:
        return [path.stem for path in self._records("message", session)]

    def message(self, session: str, id: str) -> Message | None:
        parts = ((path.stem, 0.0, self._read(path)) for path in self._records("part", id))
        return self._assemble(id, self._read(self.file.path / "message" / session / f"{id}.json"), parts)

    def _records(self, kind: str, owner: str) -> list[Path]:
        return sorted((self.file.path / kind / owner).glob("*.json")) if owner.isidentifier() else []

    def _read(self, path: Path) -> bytes:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise StoreError(f"{path.name}: {cause_of(error)}") from None
        # OpenCode empties a file to rewrite it, so this one is read again later.
        if not data:
            raise StoreError(f"{path.name} is empty; it may be half written")
        return data
