"""Find a conversation's files, and read their rows in the order of time."""

from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from operator import itemgetter
from pathlib import Path

import msgspec

from headway.model.events import Instant
from headway.model.parsing import instant
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.claude_code import RUNTIME
from headway.runtimes.claude_code.agent import Meta
from headway.runtimes.claude_code.conversation import Conversation
from headway.runtimes.claude_code.process import Presence
from headway.runtimes.claude_code.rows import BOOKKEEPING_TYPES, CONVERSATION_TYPES, Row, decode_row
from headway.runtimes.claude_code.status import Status, StatusFiles
from headway.runtimes.tail import JsonLines, decode

_COPIES_ARE_OLDER_BY_S = 1.0


class _Transcript:
    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self._lines = JsonLines(file, batch)
        self._batch = batch
        self._at: Instant = 0.0
        self._opened_at: Instant | None = None
        self._agent: str | None = None
        self.meta: Meta | None = None

    def rows(self) -> Iterator[tuple[Instant, Instant, Row, "_Transcript"]]:
        """Each row, after a time that never runs backwards within the file, and its own time."""
        for line, row in self._lines.read(decode_row):
            if row.type == "cost-state":
                yield self._at, self._at, row, self
            elif row.type in CONVERSATION_TYPES:
                try:
                    at = instant(row.timestamp)
                except ValueError as error:
                    if row.type in ("user", "assistant"):
                        self._lines.complain(line, f"`timestamp`: {error}")
                    continue
                self._note(row, at)
                yield self._at, at, row, self
            elif row.type not in BOOKKEEPING_TYPES:
                self._batch.skipped[f"{RUNTIME} {row.type[:64] or '(no type)'}"] += 1

    def _note(self, row: Row, at: Instant) -> None:
        if not self._at:
            self._agent = row.agent_id
            self._opened_at = at if row.type == "queue-operation" else None
        if self._agent:
            row.agent_id = row.agent_id or self._agent
            self.meta = self.meta or self._read_meta()
        if at > self._at and (row.type in ("user", "assistant") or not self._at):
            self._at = at

    def predates_the_file(self, at: Instant) -> bool:
        """A fork queues its first prompt, and then copies older rows."""
        return self._opened_at is not None and at < self._opened_at - _COPIES_ARE_OLDER_BY_S

    def _read_meta(self) -> Meta:
        path = self._lines.file.path
        with suppress(OSError, ValueError):
            text = path.with_name(f"{path.name.partition('.jsonl')[0]}.meta.json").read_bytes()
            return decode(text, msgspec.json.Decoder(Meta).decode)
        return Meta()


class TranscriptReader:
    def __init__(
        self,
        session: str,
        environment: Environment,
        status_files: StatusFiles,
        prompts_seen: dict[tuple[str, Instant], str],
    ) -> None:
        self._session, self._batch = session, BatchBuilder(environment)
        self._status_files, self._prompts_seen = status_files, prompts_seen
        self._transcripts: dict[Path, _Transcript] = {}
        self._status_paths: set[Path] = set()
        self._status_folders: set[Path] = set()
        self._statuses: list[Status] | None = None
        self._conversations: dict[str, tuple[Conversation, Presence]] = {}

    def add(self, file: File) -> None:
        path = file.path.resolve()
        if path.suffix == ".json" and self._status_files.of(path):
            self._status_paths.add(path)
        elif path not in self._transcripts:
            self._transcripts[path] = _Transcript(file, self._batch)
            self._status_folders |= {p.parent / "sessions" for p in path.parents[:4] if p.name == "projects"}
            for child in sorted(path.with_suffix("").joinpath("subagents").rglob("agent-*.jsonl")):
                self.add(File(child, str(child)))

    def read(self) -> Batch:
        # Statuses first: by the time that one is gone, its transcript is complete.
        self._statuses = self._read_statuses()
        for _, at, row, transcript in merge(*(each.rows() for each in self._transcripts.values()), key=itemgetter(0)):
            conversation = self._conversation(row.session_id or self._session)
            if row.type == "cost-state":
                conversation.wrote_totals = True
            else:
                conversation.take(row, at, transcript.meta, copied=transcript.predates_the_file(at))
        times = [conversation.last_at for conversation, _ in self._conversations.values()]
        times += [s.status_updated_at / 1000 for s in self._statuses or () if s.session_id in self._conversations]
        self._batch.latest = max([self._batch.latest, *times])
        return self._batch.build()

    def settle(self, now: Instant) -> Batch:
        unsettled = False
        for conversation, presence in self._conversations.values():
            team = conversation.team
            for lane in team.lanes:
                team.pass_time(lane, now)
            unsettled |= presence.settle(self._statuses, now) or any(lane.trailing_text for lane in team.lanes)
        return self._batch.build(unsettled=unsettled)

    def _conversation(self, id: str) -> Conversation:
        if id not in self._conversations:
            conversation = Conversation(id, self._batch, self._prompts_seen)
            self._conversations[id] = conversation, Presence(conversation, self._batch)
        return self._conversations[id][0]

    def _read_statuses(self) -> list[Status] | None:
        files = self._status_files
        folders = [folder for folder in self._status_folders if folder.is_dir()]
        if not folders and not self._status_paths:
            return None
        named = filter(None, map(files.of, self._status_paths))
        return [*named, *(status for folder in folders for status in files.in_folder(folder))]
