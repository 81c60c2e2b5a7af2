"""Find the process behind a session. No file names it, so it is known by its folder and the time that it started."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from glob import escape
from math import inf
from pathlib import Path, PurePath

from msgspec import Struct

from headway.model.events import Instant
from headway.model.parsing import instant
from headway.model.records import Process
from headway.runtimes.api import File
from headway.runtimes.gemini_cli import layout
from headway.runtimes.tail import changed_since, decode_object, peek

STARTS_WITHIN_S = 60.0
# A process's start is known only to the second.
CLOCK_SLACK_S = 1.0
_LISTED_EVERY_S = 1.0
# A command in a container cannot be seen, so the container counts as one.
_COMMAND_RUNNERS = frozenset({"bash", "sh", "pwsh", "powershell", "docker", "podman", "lxc"})


class GeminiProcess(Struct, frozen=True):
    pid: int
    folder: str
    started_at: Instant
    is_headless: bool = False

    @property
    def process(self) -> Process:
        return Process(self.pid, seen_at=self.started_at)


class Child(Struct, frozen=True):
    started_at: Instant
    runs_commands: bool


class ProcessTable:
    """This host's Gemini CLI processes. One listing serves all sessions."""

    def __init__(self) -> None:
        self._listed_at = -inf
        self._processes: list[GeminiProcess] = []

    def owners(self, folder: str, opened_at: Sequence[Instant]) -> list[GeminiProcess]:
        """Return the processes that may have opened a session of this project at one of these times."""
        if not os.path.isdir(folder):
            return []
        if time.monotonic() >= self._listed_at + _LISTED_EVERY_S:
            self._processes, self._listed_at = list_processes(), time.monotonic()
        folder = os.path.realpath(folder)
        here = (each for each in self._processes if each.folder == folder)
        return [e for e in here if any(-CLOCK_SLACK_S <= at - e.started_at <= STARTS_WITHIN_S for at in opened_at)]

    def new_logs(self, chats: Iterable[Path], is_wanted: Callable[[Process], bool]) -> Iterator[str]:
        """Yield a pattern for each file of a session that has just begun, if only wanted processes can own it."""
        since = time.time() - STARTS_WITHIN_S
        for folder in changed_since(chats, since):
            for path in changed_since(layout.session_files(folder), since):
                header = next(peek(File(path, path.name), decode_object), {})
                with suppress(ValueError):
                    owners = self.owners(layout.project_root(path) or "", [instant(header.get("startTime"))])
                    if owners and all(is_wanted(owner.process) for owner in owners):
                        yield escape(str(path))


def list_processes() -> list[GeminiProcess]:
    # Imported late: a check of finished logs looks at no process.
    import psutil

    found, parents = [], set()
    for each in psutil.process_iter():
        with suppress(psutil.Error):
            if is_gemini(words := each.cmdline()):
                is_headless = any(word.partition("=")[0] in ("-p", "--prompt") for word in words)
                found.append(GeminiProcess(each.pid, each.cwd(), each.create_time(), is_headless))
                parents.add(each.ppid())
    # The command only launches a second copy of itself, which does the work.
    return [each for each in found if each.pid not in parents]


def is_gemini(words: Sequence[str]) -> bool:
    """Return whether a command line runs Gemini CLI, directly or through Node.js."""
    program = words[0] if words else ""
    if PurePath(program).stem in ("node", "nodejs", "bun"):
        program = next((word for word in words[1:] if not word.startswith("-")), "")
    return PurePath(program).stem == "gemini" or "gemini-cli" in PurePath(program).parts


def children_of(owner: GeminiProcess) -> list[Child] | None:
    """Return all that a process has started and that still runs, or None if that cannot be told."""
    import psutil

    try:
        children = psutil.Process(owner.pid).children(recursive=True)
        return [Child(each.create_time(), PurePath(each.name()).stem in _COMMAND_RUNNERS) for each in children]
    except psutil.Error:
        return None
