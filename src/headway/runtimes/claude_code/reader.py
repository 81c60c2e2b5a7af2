"""Read the transcripts of a conversation and its subagents, merged in the order of time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from itertools import chain
from operator import itemgetter
from pathlib import Path

import msgspec

from headway.model.events import Instant
from headway.model.parsing import instant
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.claude_code import RUNTIME
from headway.runtimes.claude_code.agent import SubagentMeta
from headway.runtimes.claude_code.conversation import Conversation
from headway.runtimes.claude_code.process import ProcessMonitor
from headway.runtimes.claude_code.rows import (
    BOOKKEEPING_TYPES,
    CONVERSATION_TYPES,
    Row,
    Speaker,
    decode_row,
    speaker_of,
)
from headway.runtimes.claude_code.status import Status, StatusFiles
from headway.runtimes.claude_code.titles import TITLE_TYPES, note_summary
from headway.runtimes.tail import BoundedReader, JsonLines, decode

_COPIES_ARE_OLDER_BY_S = 1.0
_SESSION_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class TranscriptReader(BoundedReader):
    def __init__(self, session: str, environment: Environment, statuses: StatusFiles) -> None:
        super().__init__(environment)
        self._session, self._status_files = session, statuses
        self._custom_titles: dict[str, str] = {}
        self._ai_titles: dict[str, str] = {}
        self._transcripts: dict[Path, _Transcript] = {}
        self._status_paths: set[Path] = set()
        self._status_folders: set[Path] = set()
        self._statuses: list[Status] | None = None
        self._monitors: dict[str, ProcessMonitor] = {}
        """By conversation. One file can hold rows of several."""

    def add(self, file: File) -> None:
        path = file.path.resolve()
        if path.suffix == ".json" and self._status_files.of(path):
            self._status_paths.add(path)
        elif path not in self._transcripts:
            self._transcripts[path] = _Transcript(file, self._batch)
            self._status_folders |= {p.parent / "sessions" for p in path.parents[:4] if p.name == "projects"}
            for child in sorted(path.with_suffix("").joinpath("subagents").rglob("agent-*.jsonl")):
                self.add(File(child, str(child)))

    def _scan(self) -> Iterator[None]:
        # Statuses first: by the time that one is gone, its transcript is complete.
        self._statuses = self._read_statuses()
        for _, at, row, transcript in merge(*(each.rows() for each in self._transcripts.values()), key=itemgetter(0)):
            if row is not None and row.type in TITLE_TYPES:
                self._note_title(row)
            elif row is not None:
                conversation = self._conversation(row.session_id or self._session)
                if row.type == "cost-state":
                    conversation.wrote_totals = True
                else:
                    conversation.handle(row, at, transcript.meta, copied=transcript.is_copied(at))
            yield
        self._batch.advance_to(*(monitor.conversation.last_at for monitor in self._monitors.values()))
        own = (status for status in self._statuses or () if status.session_id in self._monitors)
        self._batch.advance_to(*(status.status_updated_at / 1000 for status in own))

    def _note_title(self, row: Row) -> None:
        note_summary(row, self._batch.environment.facts)
        for titles, text in ((self._custom_titles, row.custom_title), (self._ai_titles, row.ai_title)):
            if isinstance(text, str):
                titles[row.session_id or self._session] = text.strip()

    def settle(self, now: Instant) -> Batch:
        unsettled = False
        for id, monitor in self._monitors.items():
            team = monitor.conversation.team
            for agent in team.agents:
                team.finish_turn_if_quiet(agent, now)
            unsettled |= monitor.settle(self._statuses, now) or any(agent.trailing_text for agent in team.agents)
            title = self._custom_titles.get(id) or self._ai_titles.get(id) or monitor.title
            monitor.conversation.set_title(title)
        return self._batch.build(unsettled=unsettled)

    def _conversation(self, id: str) -> Conversation:
        if id not in self._monitors:
            self._monitors[id] = ProcessMonitor(Conversation(id, self._batch), self._batch)
        return self._monitors[id].conversation

    def _read_statuses(self) -> list[Status] | None:
        folders = [folder for folder in self._status_folders if folder.is_dir()]
        if not folders and not self._status_paths:
            return None
        named = filter(None, map(self._status_files.of, self._status_paths))
        listed = (self._status_files.in_folder(folder, self._batch.environment.round) for folder in folders)
        return [*named, *chain.from_iterable(listed)]


class _Transcript:
    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self.meta: SubagentMeta | None = None
        self._lines, self._batch = JsonLines(file, batch), batch
        self._clock: Instant = 0.0
        self._queued_at: Instant | None = None
        self._agent_id: str | None = None
        self._name = file.path.name.partition(".")[0]
        self._held: list[tuple[Instant, Row]] = []

    def rows(self) -> Iterator[tuple[Instant, Instant, Row | None, "_Transcript"]]:
        """Yield for each line a time that never runs backwards, the row's own time, and the row unless it is unused."""
        for line, row in self._lines.read(decode_row):
            at = None
            if row is None or row.type in BOOKKEEPING_TYPES:
                at = self._clock if row and (row.type == "cost-state" or row.type in TITLE_TYPES) else None
            elif row.type in CONVERSATION_TYPES:
                at = self._advance(row, line)
            else:
                self._batch.skip(RUNTIME, row.type)
            if row and at is not None and (self._held or (row.type == "user" and self._is_foreign_prompt(row))):
                yield from ((self._clock, *each, self) for each in self._hold(row, at))
            else:
                yield self._clock, at or 0.0, None if at is None else row, self
        # A file that is not named after a conversation is a copy, and no more will come.
        if self._held and not _SESSION_ID.fullmatch(self._name):
            held, self._held = self._held, []
            yield from ((self._clock, *each, self) for each in held)

    def _is_foreign_prompt(self, row: Row) -> bool:
        is_foreign = row.session_id not in (None, self._name) and not (row.agent_id or row.is_sidechain)
        return is_foreign and bool(row.text) and speaker_of(row, row.text) is Speaker.PERSON

    def _hold(self, row: Row, at: Instant) -> list[tuple[Instant, Row]]:
        """Keep the rows from a prompt of another conversation on, and return them once a reply shows whose it is.

        Clearing the context to carry out a plan writes the new conversation's first prompt under the old one's id.
        """
        self._held.append((at, row))
        if row.type != "assistant":
            return []
        held, self._held = self._held, []
        prompt = next((each for _, each in reversed(held) if self._is_foreign_prompt(each)), None)
        if prompt and row.session_id and prompt.session_id != row.session_id:
            prompt.session_id, prompt.first_reply = row.session_id, row.uuid
        return held

    def _advance(self, row: Row, line: int) -> Instant | None:
        """Move the clock on, give the row the file's agent, and return the row's time if it has one."""
        is_message = row.type in ("user", "assistant")
        try:
            at = instant(row.timestamp)
        except ValueError as error:
            if is_message:
                self._lines.report(line, f"`timestamp`: {error}")
            return None
        if not self._clock:
            self._agent_id, self._queued_at = row.agent_id, at if row.type == "queue-operation" else None
        if self._agent_id:
            row.agent_id = row.agent_id or self._agent_id
            self.meta = self.meta or self._read_meta()
        if at > self._clock and (is_message or not self._clock):
            self._clock = at
        return at

    def is_copied(self, at: Instant) -> bool:
        """Return whether a row is older than the file: a fork queues its first prompt, and then copies older rows."""
        return self._queued_at is not None and at < self._queued_at - _COPIES_ARE_OLDER_BY_S

    def _read_meta(self) -> SubagentMeta:
        path = self._lines.file.path
        with suppress(OSError, ValueError):
            text = path.with_name(f"{path.name.partition('.jsonl')[0]}.meta.json").read_bytes()
            return decode(text, msgspec.json.Decoder(SubagentMeta).decode)
        return SubagentMeta()
