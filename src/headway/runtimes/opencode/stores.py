"""The interface of a store of sessions, and the store that current versions use: one SQLite database."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from headway.model.events import Instant
from headway.runtimes.api import BatchBuilder, File
from headway.runtimes.opencode import RUNTIME
from headway.runtimes.opencode.records import PART_TYPES, Message, SessionInfo, decode_message, decode_part
from headway.runtimes.stores.database import Database, StoreError, idle_signature, open_database, store_error
from headway.runtimes.tail import decode, seconds

Record = TypeVar("Record")
Listing = tuple[SessionInfo, object]
"""A session, with a value that changes when it gets a message."""

# A conversation is read whole: the recent sessions, their ancestors, and all that descends from those.
_RECENT_CONVERSATIONS = """id IN (
    WITH RECURSIVE
    above(id, parent_id) AS (
        SELECT id, parent_id FROM session WHERE time_updated >= ?
        UNION SELECT session.id, session.parent_id FROM session JOIN above ON session.id = above.parent_id),
    below(id) AS (
        SELECT id FROM above
        UNION SELECT session.id FROM session JOIN below ON session.parent_id = below.id)
    SELECT id FROM below)"""
_NEWEST_MESSAGE = "(SELECT max(time_created) FROM message WHERE session_id = session.id)"


class Store(ABC):
    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self.file, self._batch = file, batch
        self._named: set[tuple[str, str]] = set()

    def add(self, file: File) -> None:  # noqa: B027 (most stores find their own files)
        """Add a file that belongs to the store."""

    def signature(self) -> object | None:
        """Return a value that stays equal until the store is written to, or None if that is not known."""
        return None

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Allow the calls below. Any of them may raise StoreError."""
        yield

    @abstractmethod
    def sessions(self, since: Instant) -> list[Listing]:
        """List the sessions of the conversations that have changed since then."""

    @abstractmethod
    def message_ids(self, session: str) -> list[str]:
        """List a session's messages, oldest first."""

    @abstractmethod
    def message(self, session: str, id: str) -> Message | None:
        """Return a message with its parts as they are now, or None if it cannot be read."""

    def _assemble(self, id: str, text: bytes, parts: Iterable[tuple[str, Instant, bytes]]) -> Message | None:
        if (message := self._decode(f"message {id}", text, decode_message)) is None:
            return None
        message.id = id
        if message.role not in ("user", "assistant"):
            self._skip(id, f"{message.role} message")
        for part_id, written_at, part_text in parts:
            if (part := self._decode(f"part {part_id}", part_text, decode_part)) is None:
                message.is_damaged = True
            elif part.type not in PART_TYPES:
                self._skip(part_id, part.type)
            elif part.state.status not in ("pending", "running", "completed", "error"):
                self._skip(part_id, f"{part.state.status} tool")
            else:
                part.id, part.written_at = part_id, written_at
                message.parts.append(part)
        return message

    def _decode(self, name: str, text: bytes, decoder: Callable[[bytes], Record]) -> Record | None:
        self._batch.size += len(text)
        try:
            return decode(text, decoder)
        except ValueError as error:
            self._report(name, str(error))
            return None

    def _report(self, name: str, cause: str) -> None:
        if self._is_first(name, cause):
            self._batch.report(self.file, None, f"{name[:80]}: {cause}")

    def _skip(self, name: str, kind: str) -> None:
        if self._is_first(name, kind):
            self._batch.skip(RUNTIME, kind)

    def _is_first(self, name: str, fault: str) -> bool:
        """A message is read again until it is complete, but each of its faults is named once."""
        is_first = (name, fault) not in self._named
        self._named.add((name, fault))
        return is_first


class DatabaseStore(Store):
    """The same file holds credentials, so every query names its table and columns."""

    _database: Database

    def signature(self) -> object | None:
        return idle_signature(self.file)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with open_database(self.file) as self._database:
            if not self._database.tables >= {"session", "message", "part"}:
                raise StoreError("it lacks the tables that hold sessions; this version of OpenCode may be too new")
            yield

    def sessions(self, since: Instant) -> list[Listing]:
        wanted = "id parent_id directory title version time_created time_updated permission? revert?"
        query = f"SELECT {self._database.columns('session', wanted)}, {_NEWEST_MESSAGE} FROM session"
        listings: list[Listing] = []
        for id, parent, folder, title, version, created, updated, rules, revert, newest in self._rows(
            f"{query} WHERE {_RECENT_CONVERSATIONS}", since * 1000
        ):
            fields = {"id": id, "parentID": parent, "directory": folder, "title": title, "version": version}
            fields["time"] = {"created": created, "updated": updated}
            for name, text in (("permission", rules), ("revert", revert)):
                fields[name] = text and self._decode(f"session {id}", str(text).encode(), msgspec.json.decode)
            try:
                listings.append((msgspec.convert(fields, SessionInfo), newest))
            except msgspec.ValidationError as error:
                self._report(f"session {id}", str(error))
        return listings

    def message_ids(self, session: str) -> list[str]:
        query = "SELECT CAST(id AS TEXT) FROM message WHERE session_id = ? AND id > '' ORDER BY time_created, id"
        ids = [id for (id,) in self._rows(query, session)]
        if not ids and "session_message" in self._database.tables:
            query = "SELECT 1 FROM session_message WHERE session_id = ? AND type = 'assistant' LIMIT 1"
            if self._rows(query, session):
                self._report(f"session {session}", "its messages are in a newer format; upgrade Headway")
        return ids

    def message(self, session: str, id: str) -> Message | None:
        data = "CAST(coalesce(data, '') AS BLOB)"
        if not (rows := self._rows(f"SELECT {data} FROM message WHERE id = ?", id)):
            return None
        query = f"SELECT id, time_updated, {data} FROM part WHERE message_id = ? AND id > '' ORDER BY id"
        parts = self._rows(query, id)
        return self._assemble(id, rows[0][0], ((str(part), seconds(at) or 0.0, text) for part, at, text in parts))

    def _rows(self, query: str, value: object) -> list[Any]:
        # Raised here, so that a damaged page costs only the sessions that are on it.
        try:
            return self._database.execute(query, (value,)).fetchall()
        except sqlite3.Error as error:
            raise store_error(error) from None
