"""Read `opencode.log` for what the database lacks: which process runs a session, and when it asked for permission.

All processes append to the one file, each under a random tag. It has neither process ids nor the answers to prompts.
"""

import re
from contextlib import suppress
from math import inf
from pathlib import Path

from msgspec import Struct

from headway.model.events import Instant
from headway.model.parsing import instant
from headway.runtimes.tail import signature

# OpenCode never trims the file, and only the lines about open turns matter.
READ_AT_MOST = 32 << 20
REQUESTS_KEPT = 100

_LONGEST_LINE = 1 << 16
_OPENING = rb"timestamp=(\S+) level=\w+ run=(\w+) "
_LINE = re.compile(
    rb"\n" + _OPENING + rb"message=(?:(?:loop|process) session\.id=(\w+)|asking id=per_\w+ permission=(\S+))"
)


class LoggedProcess(Struct):
    tag: str
    requests: list[tuple[Instant, str]] = []
    """Its latest requests for permission: when, and for what."""


class ProcessLog:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._by_tag: dict[bytes, LoggedProcess] = {}
        self._by_session: dict[str, tuple[Instant, LoggedProcess]] = {}
        self._inode = self._offset = 0

    def process_of(self, session: str, since: Instant) -> LoggedProcess | None:
        """Return the process that began the session's last step, if it did so since then."""
        at, process = self._by_session.get(session, (-inf, None))
        return process if at >= since else None

    def read(self) -> None:
        """Read the new lines. The file is optional, so one that cannot be read is no problem."""
        if self.path is None:
            return
        _, size, inode = signature(self.path) or (0, 0, 0)
        if inode != self._inode or not 0 <= size - self._offset <= READ_AT_MOST:
            self._inode, self._offset = inode, max(size - READ_AT_MOST, 0)
            self._by_tag, self._by_session = {}, {}
        if self._offset == size:
            return
        with suppress(OSError), self.path.open("rb") as stream:
            stream.seek(self._offset)
            while lines := [line for line in stream.readlines(1 << 20) if line.endswith(b"\n")]:
                self._offset += len(data := b"".join(lines))
                stream.seek(self._offset)
                for found in _LINE.finditer(b"\n" + data):
                    with suppress(ValueError):
                        self._apply(instant(found[1].decode()), found[2], found[3], found[4])

    def _apply(self, at: Instant, tag: bytes, session: bytes | None, permission: bytes) -> None:
        process = self._by_tag.setdefault(tag, LoggedProcess(tag.decode()))
        if session:
            self._by_session[session.decode()] = at, process
        else:
            process.requests = [*process.requests[1 - REQUESTS_KEPT :], (at, permission.decode())]


def tag_before(log: Path, position: int) -> str | None:
    """Return the tag of the line that ends at a position."""
    with suppress(OSError), log.open("rb") as stream:
        stream.seek(start := max(position - _LONGEST_LINE, 0))
        data = stream.read(position - start)
        if data.endswith(b"\n") and (found := re.match(_OPENING, data[:-1].rpartition(b"\n")[2])):
            return found[2].decode()
    return None
