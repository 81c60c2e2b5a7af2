"""Find the running process behind a turn. OpenCode records no process id.

Each process keeps `opencode.log` open, and its position in that file is the end of the last line that it wrote. That
line has the process's tag. Where the system does not tell positions, any OpenCode may be behind any turn.
"""

import fcntl
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from headway.model.records import Process
from headway.runtimes.opencode import RUNTIME
from headway.runtimes.opencode.process_log import tag_before

# Every SQLite connection holds a shared lock on this byte of the `-shm` file.
_IN_USE_BYTE = 128


class Running(Struct, frozen=True):
    """A running OpenCode."""

    process: Process
    tags: frozenset[str] | None
    """Its tags in the log, one for each thread that has written, or None if they cannot be found."""
    database: Path | None = None


class Liveness:
    def __init__(self, database: Path, log: Path, is_alive: Callable[[Process], bool | None]) -> None:
        self._database, self._log, self._is_alive = database, log, is_alive
        self._running: list[Running] = []
        self._has_seen_any = False

    def owners(self, tag: str | None) -> list[Running] | None:
        """Return the processes that may have this tag, or None if they cannot be seen from here."""

        def may_own(each: Running) -> bool:
            return tag is None or each.tags is None or tag in each.tags

        if found := [each for each in filter(may_own, self._running) if self._is_alive(each.process) is not False]:
            return found
        self._running = running_opencodes(self._log)
        self._has_seen_any |= bool(self._running)
        # A database that is in use while no OpenCode shows belongs to processes that are hidden from this one.
        is_hidden = not self._has_seen_any and is_in_use(self._database)
        return None if is_hidden else list(filter(may_own, self._running))


def running_opencodes(log: Path, is_wanted: Callable[[Process], bool] = lambda _: True) -> list[Running]:
    found = []
    for each in psutil.process_iter(["name"]):
        if RUNTIME in (each.info["name"] or "").lower():
            with suppress(psutil.NoSuchProcess):
                facts = each.as_dict(["create_time", "status"])
                process = Process(each.pid, seen_at=facts["create_time"])
                if facts["status"] != psutil.STATUS_ZOMBIE and is_wanted(process):
                    found.append(_inspect(each, process, log))
    return found


def _inspect(running: psutil.Process, process: Process, log: Path) -> Running:
    try:
        files = running.open_files()
    except psutil.AccessDenied:
        return Running(process, None)
    tags = set()
    for file in (file for file in files if os.path.basename(file.path) == log.name):
        position = getattr(file, "position", None) if file.path == os.path.realpath(log) else None
        if position != 0:
            tags.add(tag_before(log, position) if position else None)
    database = next((Path(file.path.removesuffix("-wal")) for file in files if file.path.endswith("-wal")), None)
    # The files of a process in a container have paths that mean nothing here, and are not listed.
    is_unknown = None in tags or (not tags and _has_another_root(process))
    return Running(process, None if is_unknown else frozenset(filter(None, tags)), database)


def _has_another_root(process: Process) -> bool:
    with suppress(OSError):
        return not os.path.samefile(f"/proc/{process.pid}/root", "/")
    return False


def is_in_use(database: Path) -> bool:
    """Return whether any process may have the database open. This looks at its lock, and takes none."""
    is_linux = sys.platform == "linux"
    layout = "hhqqi4x" if is_linux else "qqihh"
    lock = (fcntl.F_WRLCK, 0, _IN_USE_BYTE, 1, 0) if is_linux else (_IN_USE_BYTE, 1, 0, fcntl.F_WRLCK, 0)
    try:
        with open(f"{database}-shm", "rb") as index:
            answer = struct.unpack(layout, fcntl.fcntl(index, fcntl.F_GETLK, struct.pack(layout, *lock)))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return bool(answer[0 if is_linux else 3] != fcntl.F_UNLCK)
