"""Add what a thread's lock shows: whether the process that works on its turn is alive.

A rollout cannot tell a slow call from a killed process. A turn's process is known to have died in two cases only:

- It was seen holding the lock during the turn, and is gone.
- It left the lock's file behind, and this host would see any holder.

A missing file proves nothing: an older Codex takes no lock, and a rollout may be a copy.
"""

from math import inf
from pathlib import Path

from headway.model import events as ev
from headway.model.records import Process
from headway.runtimes.api import Environment
from headway.runtimes.builder import RunBuilder
from headway.runtimes.codex import RUNTIME
from headway.runtimes.codex.lock import ThreadLock, lock_path
from headway.runtimes.codex.records import Turn
from headway.runtimes.codex.thread import Thread
from headway.runtimes.tail import Signature, signature

SOURCE = f"{RUNTIME}/process"
HEARTBEAT_EVERY_S = 60.0

# No process has this id, and Linux gives the host's own namespace this name. So it is gone only for a judge of the
# present that is outside any container, which is who sees every holder.
_NOBODY_ON_THE_HOST = Process(0, namespace="pid:[4026531836]")
_TIMESTAMP_ROUNDING_S = 0.01
_RECORD_IS_WRITTEN_WITHIN_S = 2.0


class ProcessMonitor:
    """Follows the process that writes one rollout."""

    def __init__(self, rollout: Path, environment: Environment) -> None:
        self.pid: int | None = None
        self.is_alive: bool | None = None
        self._rollout, self._is_running = rollout, environment.is_alive
        self._lock: ThreadLock | None = None
        self._read: Signature | None = None
        self._turn: Turn | None = None
        self._writer: Process | None = None
        """The process that was seen to hold the lock in this turn."""
        self._died_after: ev.Event | None = None
        self._probed_at = -inf

    @property
    def has_died(self) -> bool:
        return self.is_alive is False

    def before_read(self) -> None:
        self._read = signature(self._rollout)

    def settle(self, thread: Thread, now: ev.Instant) -> bool:
        """Note a sign of life or of death, and return whether a later look may tell more."""
        run, turn = thread.run, thread.open_turn
        if run is None or (turn is None and thread.is_child) or not (lock := self._lock_of(thread)):
            return False
        holder = lock.holder()
        if turn is None:
            self.is_alive = (holder and self._is_running(Process(holder))) or None
            self.pid = holder if self.is_alive else None
            return bool(self.is_alive)
        self.is_alive = self._is_turn_alive(turn, run, lock, holder, now)
        self.pid = self._writer.pid if self._writer else None
        if self.has_died and signature(self._rollout) != self._read:
            # It may have ended the turn and exited since the rollout was read.
            self.is_alive = None
            return True
        if self.has_died:
            self._died_after = run.last
            run.mark(ev.ContactFailed, at=now, note=True, after=run.last, source=SOURCE)
            return False
        if self.is_alive and now >= max(run.last_at, self._probed_at) + HEARTBEAT_EVERY_S:
            self._probed_at = now
            run.heartbeat(id=f"alive:{thread.id[:64]}:{now:.0f}", at=now, note=True, source=SOURCE)
        return self._writer is not None

    def _is_turn_alive(
        self, turn: Turn, run: RunBuilder, lock: ThreadLock, holder: int | None, now: ev.Instant
    ) -> bool | None:
        has_gone_on = self._died_after is not None and self._died_after is not run.last
        if turn is not self._turn or (has_gone_on and self._writer and self._writer.pid != holder):
            self._turn, self._writer = turn, None
        # A process that began after the last record has only reopened the thread.
        if holder and not self._writer and self._is_running(Process(holder, seen_at=run.last_at)):
            self._writer = Process(holder)
        if self._writer and self._writer.pid == holder:
            self._writer = Process(holder, seen_at=now)
            return True
        if self._writer:
            # A process gives up its locks a moment before it is gone.
            return None if self._is_running(self._writer) is not False else False
        # What goes on without the lock is written by something else than its last holder.
        if holder or has_gone_on or not self._was_abandoned(turn, run, lock):
            return None
        return self._is_running(_NOBODY_ON_THE_HOST)

    def _was_abandoned(self, turn: Turn, run: RunBuilder, lock: ThreadLock) -> bool:
        """Return whether the lock's file was left by the process that began the turn and wrote this very rollout."""
        # A later turn may be an older Codex's, beside a file that a newer one left.
        if not (turn.is_first or turn.is_attributed) or not lock.is_abandoned(turn.began_at + _TIMESTAMP_ROUNDING_S):
            return False
        try:
            return self._rollout.stat().st_ctime <= run.now + _RECORD_IS_WRITTEN_WITHIN_S
        except OSError:
            return False

    def _lock_of(self, thread: Thread) -> ThreadLock | None:
        """Return the lock in the Codex home that holds the rollout, at `sessions/YYYY/MM/DD`."""
        if self._lock is None:
            folders = self._rollout.absolute().parents
            if len(folders) > 4 and folders[3].name == "sessions" and (path := lock_path(folders[4], thread.id)):
                self._lock = ThreadLock(path)
        return self._lock
