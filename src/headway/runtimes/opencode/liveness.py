"""Tell whether the process behind an open turn has gone. OpenCode records no process id.

A turn is given up only when none of the OpenCode processes on this host can be the one that ran it.
"""

import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from headway.model.events import Instant
from headway.model.records import Process
from headway.runtimes.opencode import RUNTIME
from headway.runtimes.opencode.process_log import LoggedProcess

# The boot time that a process's age is measured from drifts as the clock is adjusted.
CLOCK_SLACK_S = 60.0
LIST_PROCESSES_EVERY_S = 10.0

_TERMINAL_NAMES = (RUNTIME, f".{RUNTIME}", f"{RUNTIME}.exe")
_SERVER_WORDS = frozenset({"serve", "web", "acp", "--port"})
# Every SQLite connection holds a shared lock on this byte of the `-shm` file.
_IN_USE_BYTE = 128


class Candidate(Struct, frozen=True):
    """A running OpenCode."""

    process: Process
    started_at: Instant
    folder: str | None
    """Where it was started, or None if it may serve any folder."""


class Liveness:
    def __init__(self, database: Path, is_alive: Callable[[Process], bool | None]) -> None:
        self._database, self._is_alive = database, is_alive
        self._candidates: list[Candidate] = []
        self._listed_at = 0.0
        self._has_seen_any = False

    def owners(self, at: Instant, logged: LoggedProcess | None, log_begins_at: Instant) -> list[Process] | None:
        """Return the running processes that may have written a message at that time, or None if that is unknown."""

        def may_own(each: Candidate) -> bool:
            if not (logged and logged.folder and each.folder) or each.started_at < log_begins_at - CLOCK_SLACK_S:
                return each.started_at <= at + CLOCK_SLACK_S
            return each.started_at <= logged.began_at + CLOCK_SLACK_S and each.folder == os.path.realpath(logged.folder)

        found = [each.process for each in self._candidates if may_own(each)]
        found = [process for process in found if self._is_alive(process) is not False]
        if not found and (self._listed_at <= at or abs(time.time() - self._listed_at) >= LIST_PROCESSES_EVERY_S):
            self._listed_at, self._candidates = time.time(), running_opencodes()
            self._has_seen_any |= bool(self._candidates)
            found = [each.process for each in self._candidates if may_own(each)]
        # A database that is in use while no OpenCode shows belongs to processes that cannot be seen from here.
        return found if found or self._has_seen_any or not is_in_use(self._database) else None


def running_opencodes() -> list[Candidate]:
    found = []
    for each in psutil.process_iter(["name"]):
        if RUNTIME in (name := (each.info["name"] or "").lower()):
            with suppress(psutil.NoSuchProcess):
                facts = each.as_dict(["create_time", "cmdline", "cwd", "status"])
                is_terminal = name in _TERMINAL_NAMES and _SERVER_WORDS.isdisjoint(facts["cmdline"] or _SERVER_WORDS)
                if facts["status"] != psutil.STATUS_ZOMBIE:
                    process = Process(each.pid, seen_at=time.time())
                    found.append(Candidate(process, facts["create_time"] or 0.0, facts["cwd"] if is_terminal else None))
    return found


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
