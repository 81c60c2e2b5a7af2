"""Read `opencode.log` for what the database lacks: which process runs a session, and when it asked for permission.

All processes append to the one file, each under a random tag. It has neither process ids nor the answers to prompts.
"""

import json
import re
from contextlib import suppress
from math import inf
from pathlib import Path

from msgspec import Struct

from headway.model.events import Instant
from headway.model.parsing import instant

# OpenCode never trims the file, and only the lines about open turns matter.
READ_AT_MOST = 32 << 20
REQUESTS_KEPT = 100

_TIME = re.compile(rb"timestamp=(\S+)")
_LINE = re.compile(
    rb" run=(\w+) message=(?:(?:loop|process) session\.id=(\w+)|asking id=per_\w+ permission=(\S+)"
    rb'|"creating instance" directory=("(?:[^"\\\n]|\\.)*"|\S+))'
)


class LoggedProcess(Struct):
    began_at: Instant = inf
    folder: str | None = None
    """The first folder that it opened, at `began_at`."""
    requests: list[tuple[Instant, str]] = []
    """Its latest requests for permission: when, and for what."""


class ProcessLog:
    def __init__(self, path: Path) -> None:
        self.by_session: dict[str, tuple[Instant, LoggedProcess]] = {}
        """The process that last began a step of each session, and when."""
        self.begins_at: Instant = inf
        """The time of the first line that was read."""
        self._path = path
        self._processes: dict[bytes, LoggedProcess] = {}
        self._inode = self._offset = 0

    def process_of(self, session: str, since: Instant) -> LoggedProcess | None:
        at, process = self.by_session.get(session, (-inf, None))
        return process if at >= since else None

    def read(self) -> None:
        """Read the new lines. The file is optional, so one that cannot be read is no problem."""
        with suppress(OSError):
            status = self._path.stat()
            if status.st_ino != self._inode or not 0 <= status.st_size - self._offset <= READ_AT_MOST:
                self._inode, self._offset = status.st_ino, max(status.st_size - READ_AT_MOST, 0)
                self.by_session, self._processes, self.begins_at = {}, {}, inf
            if self._offset == status.st_size or not self._path.is_file():
                return
            with self._path.open("rb") as stream:
                stream.seek(self._offset)
                while (lines := stream.readlines(1 << 20)) and lines[0].endswith(b"\n"):
                    data = b"".join(lines if lines[-1].endswith(b"\n") else lines[:-1])
                    self._offset += len(data)
                    self._parse(data)
                    stream.seek(self._offset)

    def _parse(self, data: bytes) -> None:
        if self.begins_at == inf and (first := _TIME.search(data)):
            with suppress(ValueError):
                self.begins_at = instant(first[1].decode())
        for found in _LINE.finditer(data):
            start = data.rfind(b"\n", 0, found.start()) + 1
            # Later in a line, the same words are part of a command that the line quotes.
            time = _TIME.match(data, start)
            if time and data.count(b" ", start, found.start()) == 1:
                with suppress(ValueError):
                    self._apply(instant(time[1].decode()), *found.groups())

    def _apply(self, at: Instant, tag: bytes, session: bytes | None, permission: bytes | None, folder: bytes) -> None:
        process = self._processes.setdefault(tag, LoggedProcess())
        if session:
            self.by_session[session.decode()] = at, process
        elif permission:
            process.requests = [*process.requests[1 - REQUESTS_KEPT :], (at, permission.decode())]
        elif process.folder is None:
            process.began_at, process.folder = at, json.loads(folder) if folder[:1] == b'"' else folder.decode()
