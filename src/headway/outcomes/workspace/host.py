"""What the server and every `headway run` on one host share about workspaces, through the data folder.

The files hold only keyed hashes, numbers and Headway's own words. Losing them costs a repeated check.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from pathlib import Path
from threading import Lock
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headway.client.home import write_private
from headway.detection.fingerprint import Fingerprinter
from headway.install.data import record_files
from headway.model.events import Instant
from headway.model.records import Process
from headway.outcomes import git
from headway.outcomes.context import CheckContext, CheckReport, acquired
from headway.outcomes.workspace.parties import Party
from headway.outcomes.workspace.snapshot import Snapshot, ignored_inputs, take_snapshot, top_of
from headway.runtimes.processes import is_alive

KEPT_S = 24 * 3600.0
SNAPSHOTS_KEPT = 64

_POLL_S = 0.05

Record = TypeVar("Record")


class Result(NamedTuple):
    report: CheckReport
    in_copy: bool


class WrappedCommand(Struct, frozen=True, kw_only=True):
    """A command under `headway run`, as its neighbours need to know it."""

    run: str
    parent: str | None
    process: Process
    workspace: str | None
    promises: frozenset[str]
    began_at: Instant
    ended_at: Instant | None = None
    only_waited: bool = False

    def as_party(self) -> Party:
        is_active = self.ended_at is None and bool(is_alive(self.process))
        until = inf if is_active else self.ended_at or self.began_at
        return Party(
            id=self.run,
            began_at=self.began_at,
            spans=() if self.only_waited else ((self.began_at, until),),
            workspace=self.workspace,
            promises=self.promises,
            is_active=is_active,
        )


class RecordFolder(Generic[Record]):
    """One small file for each record, kept for a while after its last change."""

    def __init__(self, folder: Path | None, type: type[Record], kept_s: float = KEPT_S) -> None:
        self._kept_s = kept_s
        self._folder, self._decode = folder, msgspec.json.Decoder(type).decode

    def get(self, name: str) -> Record | None:
        with suppress(OSError, ValueError):
            if self._folder and (path := self._folder / name).stat().st_mtime > time.time() - self._kept_s:
                return self._decode(path.read_bytes())
        return None

    def all(self) -> list[Record]:
        return [record for path in self._paths() if (record := self.get(path.name))]

    def put(self, name: str, record: Record) -> None:
        if not self._folder:
            return
        with suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            write_private(str(draft := self._folder / f"{name}.{os.urandom(4).hex()}"), msgspec.json.encode(record))
            draft.replace(self._folder / name)
            for path in self._paths():
                if path.stat().st_mtime < time.time() - self._kept_s:
                    path.unlink()

    def _paths(self) -> list[Path]:
        with suppress(OSError):
            return record_files(self._folder) if self._folder else []
        return []


class _Turn:
    def __init__(self) -> None:
        self.lock = Lock()


class Host:
    def __init__(self, data: Path | None, hash_key: bytes) -> None:
        self.fingerprints = Fingerprinter(hash_key)
        self.results = RecordFolder(data and data / "results", Result)
        self.commands = RecordFolder(data and data / "commands", WrappedCommand)
        self._locks = data and data / "locks"
        self._latest: dict[Path, Snapshot] = {}
        self._turns: WeakValueDictionary[str, _Turn] = WeakValueDictionary()
        self._lock = Lock()

    def latest(self, folder: Path) -> Snapshot | None:
        return self._latest.get(folder) or self._latest.get(top_of(folder))

    def snapshot(self, context: CheckContext) -> Snapshot:
        """Note the workspace, and remember that for the next run there."""
        taken = take_snapshot(context, self.latest(context.require_folder()))
        with self._lock:
            self._latest.pop(taken.top, None)
            self._latest[taken.top] = taken
            if len(self._latest) > SNAPSHOTS_KEPT:
                del self._latest[next(iter(self._latest))]
        return taken

    def result_name(self, check_hash: str, files: git.Files, now: Snapshot, context: CheckContext) -> str:
        """Name a check's result on some content. The name is the same in every worktree with the same ignored files.

        A fresh worktree lacks files such as `.env`, so a pass elsewhere is no sign that the check passed there.
        """
        repository = os.path.realpath(git.path(context, "--git-common-dir") if now.is_git else now.top)
        content = hashlib.sha256(os.fsencode("\0".join(map("\0".join, sorted(files.items()))))).hexdigest()
        within = str(context.require_folder().relative_to(now.top))
        ignored = ignored_inputs(replace(context, folder=now.top)) if now.is_git else []
        # Agents keep their worktrees and settings there.
        ignored = [name for name in ignored if not name.startswith(".claude/")]
        return self.fingerprints.of_name("\0".join([repository, within, check_hash, content, *ignored]))

    @contextmanager
    def turn(self, name: str, context: CheckContext) -> Iterator[None]:
        """Wait until no other thread or process on this host has a turn of this name."""
        with self._lock:
            own = self._turns.setdefault(name, _Turn())
        # Threads queue first, so that only one of them holds a file open.
        with acquired(own.lock, context), ExitStack() as cleanup:
            with suppress(OSError):
                if self._locks:
                    self._locks.mkdir(0o700, exist_ok=True)
                    file = os.open(self._locks / self.fingerprints.of_name(name), os.O_RDWR | os.O_CREAT, 0o600)
                    cleanup.callback(os.close, file)
                    while not _try_lock(file):
                        context.cancelled.wait(min(context.time_left(), _POLL_S))
            yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
