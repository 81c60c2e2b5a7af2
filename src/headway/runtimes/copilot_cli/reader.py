"""Read a session's log, and add what the files beside it show: its title, and whether its process lives."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headway.model import events as ev
from headway.model.parsing import label
from headway.model.records import Terminal
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.copilot_cli import LOG_NAME, RESUME, RUNTIME
from headway.runtimes.copilot_cli.locks import Lock, locks_in
from headway.runtimes.copilot_cli.records import Record, decode_record
from headway.runtimes.copilot_cli.session import Session
from headway.runtimes.resume import resume_command
from headway.runtimes.tail import BoundedReader, JsonLines, Signature, signature, text_hash

PROCESS_SOURCE = f"{RUNTIME}/process"

_NO_HEADER = "it does not begin with the `session.start` record that names its session"
_NO_RUNS = "it records no prompt that Headway understands; this version of Copilot CLI is too old or too new"
_MAX_UNKNOWN_RECORDS = 3
# Older versions call it a summary. The value goes on in the indented lines below.
_TITLE = re.compile(r"^(name|summary): *(?:[|>][\d+-]*$)?(.*(?:\n+ .*)*)", re.MULTILINE)


class SessionReader(BoundedReader):
    def __init__(self, id: str, environment: Environment) -> None:
        super().__init__(environment)
        self._id = id
        self._logs: list[_Log] = []

    def add(self, file: File) -> None:
        self._logs.append(_Log(self._id, file, self._batch))

    def _scan(self) -> Iterator[None]:
        for log in self._logs:
            yield from log.scan()

    def settle(self, now: ev.Instant) -> Batch:
        unsettled = [log.settle(now) for log in self._logs]
        return self._batch.build(unsettled=any(unsettled))


class _Log:
    def __init__(self, id: str, file: File, batch: BatchBuilder) -> None:
        self._id, self._batch = id, batch
        self._lines = JsonLines(file, batch, self._restart)
        self._folder = file.path.parent if file.path.name == LOG_NAME else None
        self._restart()

    def _restart(self) -> None:
        self._session = Session(self._id, self._batch)
        self._forked_at = 0.0
        self._seen: set[int] = set()
        self._is_internal = False
        self._title_file: Signature | None = None

    def scan(self) -> Iterator[None]:
        for line, record in self._lines.read(decode_record):
            if record is not None and not self._is_internal:
                self._handle(record, line)
            yield
        self._batch.advance_to(self._lines.at)
        if not self._session.lead and self._session.unknown_records >= _MAX_UNKNOWN_RECORDS:
            self._lines.report_once(_NO_RUNS)

    def _handle(self, record: Record, line: int) -> None:
        if not (at := self._lines.date(line, record.timestamp)):
            return
        if not self._seen and record.type != "session.start":
            self._lines.report_once(_NO_HEADER)
        record.id = label(record.id) or f"line-{line}"
        if text_hash(record.id) in self._seen:
            return
        self._seen.add(text_hash(record.id))
        if at < self._forked_at and record.type != "session.start":
            self._session.handle_copied(record)
            return
        self._forked_at = 0.0
        if record.type == "session.start":
            # A fork dates its header anew, and then copies the older records of its original.
            self._forked_at = at if record.data.get("startTime") == record.timestamp else 0.0
            # Copilot CLI starts such a session for itself when another ends, to tidy its memory.
            self._is_internal = bool(record.data.get("detachedFromSpawningParentSessionId"))
        self._session.handle(record, at)

    def settle(self, now: ev.Instant) -> bool:
        """Return whether a later call may add events even if the log does not change."""
        session, pid, alive = self._session, None, None
        is_waiting = session.advance_to(now)
        if not session.lead:
            return False
        if self._folder:
            self._read_title(self._folder / "workspace.yaml")
            # A killed process may have left its lock beside that of the one which resumed the session.
            for lock in locks_in(self._folder):
                if (found := self._is_alive(lock)) or not alive:
                    pid, alive = lock.process.pid, found
        self._batch.terminals[self._id] = Terminal(None, pid, alive, resume_command(RESUME, self._id))
        for agent in session.agents if alive is False else ():
            run = agent.run
            if agent.is_open:
                run.mark(ev.ContactFailed, id=f"died:{pid}:{run.id}", at=now, note=True, source=PROCESS_SOURCE)
            elif not run.is_closed:
                run.close(at=run.last_at, note=True, after=run.last, reason="process_ended", source=PROCESS_SOURCE)
        return is_waiting or bool(alive)

    def _is_alive(self, lock: Lock) -> bool | None:
        if (alive := self._batch.environment.is_alive(lock.process)) is not False:
            return alive
        # In a container or on another host, its id means something else than here.
        return True if lock.is_held() else False if os.path.isdir(self._session.folder or "") else None

    def _read_title(self, path: Path) -> None:
        if (current := signature(path)) != self._title_file and path.is_file():
            self._title_file = current
            with suppress(OSError):
                fields = dict(_TITLE.findall(path.read_text(encoding="utf-8-sig", errors="replace")))
                self._session.titles.set_title(_unquoted(fields.get("name") or fields.get("summary", "")))


def _unquoted(value: str) -> str:
    value = value.strip()
    if len(value) > 1 and value[0] == value[-1] == "'":
        return value[1:-1].replace("''", "'")
    if len(value) > 1 and value[0] == value[-1] == '"':
        return re.sub(r"\\(.)", lambda escape: escape[1] if escape[1] in '"\\' else " ", value[1:-1])
    return "" if value in ("null", "~") else value
