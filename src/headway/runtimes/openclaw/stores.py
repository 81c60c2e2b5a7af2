"""Read an agent's sessions from its store: an SQLite database, or a folder of JSONL files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headway.model.events import Instant
from headway.model.parsing import instant, label
from headway.model.records import Process
from headway.runtimes.api import BatchBuilder, File
from headway.runtimes.openclaw.entries import NEWEST_TRANSCRIPT, Entry, decode_entry
from headway.runtimes.openclaw.layout import INDEX, is_trajectory, is_transcript_name
from headway.runtimes.openclaw.state import TurnEnd, process_of
from headway.runtimes.stores.database import Database, StoreError, idle_signature, open_database
from headway.runtimes.tail import JsonLines, Signature, changed_since, decode, dig, peek, seconds, signature

NEWEST_AGENT_SCHEMA = 23

_ROWS_PER_QUERY = 500
_LARGEST_ROW = 1 << 27

Handler = Callable[[Entry | None], None]
"""Takes each entry in order, or None in the place of a lost one. It raises ValueError for a bad one."""


class Listing(Struct, frozen=True):
    """One session, as its store knows it."""

    id: str
    began_at: Instant
    scan: Callable[[Handler], Iterator[None]] | None
    """Passes the new entries to a handler, and yields after each. None if there are none."""
    key: str | None = None
    label: str | None = None
    end: TurnEnd | None = None


class Store(ABC):
    def __init__(self, file: File, agent: str, batch: BatchBuilder) -> None:
        self.file, self.agent = file, agent
        self.version_fault: str | None = None
        self.turn_ends: list[TurnEnd] = []
        self._batch = batch

    @abstractmethod
    def sessions(self, since: Instant, cleanup: ExitStack) -> list[Listing]:
        """List the recent sessions, or raise StoreError. What they are read from stays open until `cleanup` ends."""

    def lock_holder(self, session: str) -> Process | None:
        """Return the process that has locked the session for a turn, if the store says."""
        return None

    def _check_version(self, entry: Entry) -> None:
        if entry.type == "session" and isinstance(entry.version, int) and entry.version > NEWEST_TRANSCRIPT:
            known = f"Headway knows up to {NEWEST_TRANSCRIPT}"
            self.version_fault = f"it holds a transcript of version {entry.version}, and {known}; upgrade Headway"


def _summary(session: str, status: object, ended: object) -> TurnEnd | None:
    at = seconds(ended)
    return TurnEnd(session, at, status, is_summary=True) if at and isinstance(status, str) else None


class SqliteStore(Store):
    def __init__(self, file: File, agent: str, batch: BatchBuilder) -> None:
        super().__init__(file, agent, batch)
        self._read_up_to: dict[str, tuple[int, object]] = {}
        self._idle_listings: tuple[object, list[Listing]] = (None, [])

    def sessions(self, since: Instant, cleanup: ExitStack) -> list[Listing]:
        current = (idle := idle_signature(self.file)) and (idle, since)
        if current and current == self._idle_listings[0]:
            return self._idle_listings[1]
        database = cleanup.enter_context(open_database(self.file))
        self.version_fault = database.version_fault(NEWEST_AGENT_SCHEMA) or self.version_fault
        if not database.tables >= {"session_windows", "transcript_events"}:
            # In the JSONL generation this file holds other things.
            if database.version < NEWEST_AGENT_SCHEMA and "transcript_events" not in database.tables:
                return []
            raise StoreError("it lacks the tables that hold sessions")
        labels = dict(database.rows("session_nodes", "session_key label?"))
        columns = database.columns("transcript_events", "seq created_at event_json event_zstd?")
        last_row = "FROM transcript_events WHERE session_id = w.session_id ORDER BY seq DESC LIMIT 1"
        listings = []
        for id, key, created, status, ended, *last in database.execute(
            "SELECT session_id, session_key, created_at, status, ended_at,"
            f" (SELECT seq {last_row}), (SELECT created_at {last_row}) AS written"
            " FROM session_windows AS w WHERE max(updated_at, coalesce(written, 0)) >= ?",
            (since * 1000,),
        ).fetchall():
            changed = last[0] is not None and self._read_up_to.get(id) != tuple(last)
            scan = partial(self._scan, database, columns, id) if changed else None
            if id and id == label(id):
                names = label(key), label(labels.get(key))
                listings.append(Listing(id, seconds(created) or 0.0, scan, *names, _summary(id, status, ended)))
        self._read_up_to = {each.id: self._read_up_to[each.id] for each in listings if each.id in self._read_up_to}
        if not any(listing.scan for listing in listings):
            self._idle_listings = current, [replace(listing, end=None) for listing in listings]
        return listings

    def _scan(self, database: Database, columns: str, session: str, handle: Handler) -> Iterator[None]:
        seq, written = self._read_up_to.get(session, (-1, None))
        # A transcript that was rewritten is numbered anew, so it is read again. Its session drops the repeats.
        if database.rows("transcript_events", "created_at", "session_id = ? AND seq = ?", session, seq) != [(written,)]:
            seq = -1
        query = f"SELECT {columns} FROM transcript_events WHERE session_id = ? AND seq > ? ORDER BY seq LIMIT ?"
        while rows := database.execute(query, (session, seq, _ROWS_PER_QUERY)).fetchall():
            for seq, written, text, packed in rows:
                self._read_up_to[session] = seq, written
                try:
                    entry = decode(_unpacked(text, packed), decode_entry)
                    self._batch.size += len(text if isinstance(text, str) else packed)
                    self._check_version(entry)
                    handle(entry)
                except ValueError as error:
                    self._batch.report(self.file, None, f"session {session}, row {seq}: {error}")
                    handle(None)
                yield


def _unpacked(text: object, packed: object) -> bytes:
    if isinstance(text, str):
        return text.encode()
    if not isinstance(packed, bytes):
        raise ValueError("it is empty")
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(packed).read(_LARGEST_ROW)
    except zstandard.ZstdError as error:
        raise ValueError(f"its compression is damaged ({error})") from None


class _TrajectoryLine(Struct, rename="camel"):
    type: Any = None
    ts: Any = None
    session_id: Any = None
    run_id: Any = None
    data: Any = None


class _Transcript:
    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self.lines = JsonLines(file, batch)
        self.header: Entry | None = None
        self.began_at: Instant = 0.0
        self.signature: Signature | None = None

    def identify(self) -> None:
        entries = peek(self.lines.file, decode_entry)
        self.header = next((entry for entry in entries if entry.type == "session" and entry.id), None)
        with suppress(ValueError):
            self.began_at = instant(self.header and self.header.timestamp)


class JsonlStore(Store):
    """A folder of transcripts, which is what `file` names."""

    def __init__(self, file: File, agent: str, batch: BatchBuilder) -> None:
        super().__init__(file, agent, batch)
        self.wants_all = False
        """Every transcript in the folder is wanted, and not only those that were added."""
        self._transcripts: dict[str, _Transcript] = {}
        self._trajectories: dict[str, JsonLines] = {}
        self._index: dict[str, tuple[str, dict[str, Any]]] = {}
        self._index_signature: Signature | None = None
        self._folder_signature: Signature | None = None

    def add(self, file: File) -> None:
        name = file.path.name
        if name == INDEX:
            self.wants_all = True
        elif ".checkpoint." in name or name in self._transcripts or name in self._trajectories:
            return
        elif any(map(is_trajectory, islice(peek(file, msgspec.json.decode), 1))):
            self._trajectories[name] = JsonLines(file, self._batch)
        else:
            self._transcripts[name] = _Transcript(file, self._batch)

    def _child(self, name: str) -> File:
        return File(self.file.path / name, str(Path(self.file.name, name)))

    def sessions(self, since: Instant, cleanup: ExitStack) -> list[Listing]:
        self._read_index()
        self.turn_ends = list(self._read_trajectories())
        if self.wants_all and (current := signature(self.file.path)) != self._folder_signature:
            self._folder_signature = current
            for path in changed_since(self.file.path.glob("*.jsonl"), since):
                if is_transcript_name(path.name):
                    self.add(self._child(path.name))
        self._add_subagents()
        listings = []
        for name, transcript in list(self._transcripts.items()):
            # OpenClaw renames the transcript of a session that is reset or deleted.
            if (current := signature(transcript.lines.file.path)) is None:
                del self._transcripts[name]
                continue
            changed, transcript.signature = current != transcript.signature, current
            if changed and transcript.header is None:
                transcript.identify()
            id = (transcript.header and transcript.header.id) or name.partition(".")[0] or name
            key, row = self._index.get(id, (None, {}))
            scan = partial(self._scan, transcript) if changed else None
            end = _summary(id, row.get("status"), row.get("endedAt"))
            listings.append(Listing(id, transcript.began_at, scan, key, label(row.get("label")), end))
        return listings

    def lock_holder(self, session: str) -> Process | None:
        with suppress(OSError, ValueError):
            lock = decode((self.file.path / f"{session}.jsonl.lock").read_bytes(), msgspec.json.decode)
            return process_of(dig(lock, "pid"), dig(lock, "starttime"), instant(dig(lock, "createdAt")))
        return None

    def _scan(self, transcript: _Transcript, handle: Handler) -> Iterator[None]:
        for line, entry in transcript.lines.read(decode_entry):
            try:
                if entry is not None:
                    self._check_version(entry)
                    handle(entry)
            except ValueError as error:
                transcript.lines.report(line, f"`timestamp`: {error}")
            yield

    def _read_index(self) -> None:
        path = self.file.path / INDEX
        if (current := signature(path)) in (None, self._index_signature):
            return
        self._index_signature = current
        try:
            rows = decode(path.read_bytes(), msgspec.json.Decoder(dict[str, Any]).decode)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or half written ({error})"
            self._batch.report(self._child(INDEX), None, cause)
        else:
            self._index = {id: (key, row) for key, row in rows.items() if (id := label(dig(row, "sessionId")))}

    def _add_subagents(self) -> None:
        while True:
            known = {key for id, (key, _) in self._index.items() if f"{id}.jsonl" in self._transcripts}
            spawned = (f"{id}.jsonl" for id, (_, row) in self._index.items() if str(row.get("spawnedBy")) in known)
            unknown = (name for name in spawned if name not in self._transcripts and Path(name).name == name)
            names = [name for name in unknown if is_transcript_name(name) and signature(self.file.path / name)]
            if not names:
                return
            for name in names:
                self.add(self._child(name))

    def _read_trajectories(self) -> Iterator[TurnEnd]:
        self._trajectories = {name: lines for name, lines in self._trajectories.items() if lines.file.path.exists()}
        for lines in self._trajectories.values():
            for _, line in lines.read(msgspec.json.Decoder(_TrajectoryLine).decode):
                if line and line.type == "session.ended" and label(line.session_id):
                    status = "timeout" if dig(line.data, "timedOut") else str(dig(line.data, "status"))
                    with suppress(ValueError):
                        yield TurnEnd(line.session_id, instant(line.ts), status, label(line.run_id), is_summary=True)
