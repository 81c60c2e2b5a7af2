"""Send an agent's events from a background thread, so that reporting one only adds it to a queue.

`shared().put(event)` takes a native event as a dict, with `observed_at` from `time.time()`. It may hold raw `input`,
`output` and `artifact`, copied with `content.snapshot`: the thread fingerprints them and drops the content.

An event is spooled at most once: when the server does not take it, or earlier if its process may be killed at any
moment. That early copy is deleted when the server takes the event after all.
"""

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import inf
from queue import Empty, SimpleQueue

import msgspec

from headway.client import JsonObject, delivery, home, spool
from headway.client.outgoing import prepare, warn_once
from headway.detection.fingerprint import Fingerprinter

HEARTBEAT_S = 10.0
MIN_HEARTBEAT_S = 0.5
BATCH_DELAY_S = 0.1
TIMEOUT_S = 2.0
EXIT_TIMEOUT_S = 0.5
RETRY_S = 2.0
MAX_QUEUED = 100_000

_to_ndjson = msgspec.json.Encoder().encode_lines


class Sender:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._fingerprints: Fingerprinter | None = None
        self._appender: spool.Appender | None = None
        """Holds the events that were spooled since the last attempt to send."""
        self._reset()

    def _reset(self) -> None:
        self._close_appender()
        self.sequence_lock = threading.RLock()
        """Held to number an event and queue it in one step. A forked process gets a new one."""
        self._queued: deque[JsonObject] = deque()
        self._prepared: list[JsonObject] = []
        """Events that are ready to send, and have been neither sent nor left to the spool."""
        self._unspooled: list[JsonObject] = []
        """Those of them that have no copy on disk."""
        self._prepare_lock = threading.RLock()
        # True means "send now". Unlike a threading.Event, a SimpleQueue is safe to use in a signal handler.
        self._wakeups: SimpleQueue[bool] = SimpleQueue()
        self._is_woken = self._is_started = False
        self._is_closed = _exiting
        self._id_prefix, self._ids = os.urandom(8).hex(), count()
        self._timers: dict[Callable[[], None], list[float]] = {}
        """Each callback's interval, and the time at which it is next due."""
        self._last_spooled: str | None = None
        """The last file that this sender left to the spool."""
        self._retry_at = 0.0
        self._cannot_spool = False

    def put(self, event: JsonObject) -> None:
        # With a full queue the event is dropped, and the gap in its run's sequence numbers shows that.
        if len(self._queued) < MAX_QUEUED:
            self._queued.append(event)
        if not self._is_woken:
            self.wake()

    def new_id(self) -> str:
        """Return an id that is unique across processes, without a system call."""
        return f"{self._id_prefix}.{next(self._ids)}"

    def every(self, seconds: float, callback: Callable[[], None]) -> None:
        """Call `callback` on the sender's thread until it is cancelled. A forked process does not inherit it."""
        self._timers[callback] = [seconds, time.monotonic() + seconds]
        if not self._is_woken:
            self.wake()

    def cancel(self, callback: Callable[[], None]) -> None:
        self._timers.pop(callback, None)

    def wake(self, *, urgent: bool = False) -> None:
        """Have the thread send the queue, starting it if needed. `urgent` skips the wait for more events."""
        self._is_woken = True
        self._wakeups.put(urgent)
        if not self._is_started and not self._is_closed:
            with self.sequence_lock:
                was_started, self._is_started = self._is_started, True
            if not was_started:
                self._start()
        if self._is_closed:
            self._is_woken = False
            self.flush()  # A later exit handler is still reporting.

    def flush(self, timeout_s: float = EXIT_TIMEOUT_S) -> None:
        """Send or spool every event so far, within about `timeout_s`."""
        # The thread may be sending the same events. Duplicates are harmless, while waiting for it could block.
        self._deliver(timeout_s)

    def spool_if_worker(self) -> None:
        """In a worker process, copy unsent events to the spool: pools end their workers without exit handlers."""
        if _is_worker():
            with self._prepare_lock, suppress(OSError):
                self._prepare()
                self._spool()

    def close(self) -> None:
        self._is_closed = True
        self._wakeups.put(True)
        self.flush()

    def _start(self) -> None:
        try:
            threading.Thread(target=self._loop, name="headway-sender", daemon=True).start()
        except RuntimeError:
            self._is_closed = True
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, self.flush, exitpriority=0)

    def _loop(self) -> None:
        while not self._is_closed:
            try:
                with suppress(Empty):
                    if not self._wakeups.get(timeout=self._idle_timeout_s()):
                        self._wakeups.get(timeout=BATCH_DELAY_S)
                self._run_timers()
                self._is_woken = False
                if not self._is_closed:
                    self._send()
            except Exception as error:
                warn_once(f"events could not be sent: {type(error).__name__}")
                time.sleep(BATCH_DELAY_S)

    def _idle_timeout_s(self) -> float | None:
        next_timer = min((due for _, due in self._timers.copy().values()), default=inf) - time.monotonic()
        has_work = self._prepared or self._appender
        timeout_s = min(next_timer, BATCH_DELAY_S if has_work else RETRY_S if self._last_spooled else inf)
        return None if timeout_s == inf else max(timeout_s, 0)

    def _run_timers(self) -> None:
        now = time.monotonic()
        for callback, timer in self._timers.copy().items():
            if timer[1] <= now:
                timer[1] = now + timer[0]
                callback()

    def _send(self) -> None:
        # New events that overtook spooled ones would show as a gap, so give the server time to read the spool.
        if self._has_backlog() or self._cannot_spool:
            self._prepare()
            if time.monotonic() < self._retry_at:
                return
            delivery.resend(self._folder, timeout_s=TIMEOUT_S)
            self._retry_at = time.monotonic() + RETRY_S
        self._deliver(TIMEOUT_S)

    def _has_backlog(self) -> bool:
        if (path := self._last_spooled) and not os.path.exists(path):
            self._last_spooled = None
        return self._last_spooled is not None

    def _prepare(self) -> None:
        with self._prepare_lock:
            for _ in range(len(self._queued)):
                self._fingerprints = self._fingerprints or Fingerprinter(home.key_or_temporary(self._folder))
                try:
                    event = prepare(self._queued.popleft(), self._fingerprints)
                except Exception as error:
                    warn_once(f"an event is not reported: {type(error).__name__}")
                else:
                    self._prepared.append(event)
                    self._unspooled.append(event)

    def _deliver(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        with self._prepare_lock:
            self._prepare()
            batch, copies = self._prepared.copy(), self._close_appender()
        if not (batch or copies):
            return
        sent = 0 if self._has_backlog() else delivery.send(batch, self._folder, timeout_s)
        with self._prepare_lock:
            taken = set(map(id, batch[:sent]))
            self._prepared = [event for event in self._prepared if id(event) not in taken]
            self._unspooled = [event for event in self._unspooled if id(event) not in taken]
            self._cannot_spool = False
            if sent < len(batch):
                self._leave_to_spool(copies)
                return
        for path in copies:
            spool.discard(path)
        delivery.resend(self._folder, timeout_s=deadline - time.monotonic())

    def _leave_to_spool(self, copies: list[str]) -> None:
        """Spool the prepared events, and keep only what a full disk refuses. `copies` already hold some of them."""
        try:
            self._spool()
        except OSError:
            warn_once(f"events may be lost: no server takes them, and {self._folder} cannot be written")
            self._cannot_spool = True
        del self._unspooled[MAX_QUEUED:]
        self._prepared = self._unspooled.copy()
        self._last_spooled = max([*copies, *self._close_appender()], default=self._last_spooled)
        self._retry_at = time.monotonic() + RETRY_S

    def _spool(self) -> None:
        """Write the prepared events that are not on disk yet, or raise OSError."""
        while events := self._unspooled[: spool.EVENTS_PER_FILE]:
            if self._appender is None:
                self._appender = spool.Appender(self._folder, _sender_name(), delivery.writer_token_id(self._folder))
            self._appender.append(_to_ndjson(events), len(events))
            del self._unspooled[: len(events)]

    def _close_appender(self) -> list[str]:
        """Let readers have the files that were spooled since the last call, and return their paths."""
        appender, self._appender = self._appender, None
        if appender is None:
            return []
        appender.close()
        return appender.paths


def _is_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return _forked or bool(multiprocessing and multiprocessing.parent_process())


def _sender_name() -> str:
    """Name this program for the spool. A pool's workers share their parent's room."""
    return spool.sender_name(os.path.basename("".join(sys.argv[:1])), os.getppid() if _is_worker() else os.getpid())


_senders: dict[str, Sender] = {}
_forked = _exiting = False


def shared() -> Sender:
    """Return this process's sender for the current data folder."""
    folder = home.data_folder()
    return _senders.get(folder) or _senders.setdefault(folder, Sender(folder))


@atexit.register
def _at_exit() -> None:
    global _exiting
    _exiting = True
    for sender in list(_senders.values()):
        sender.close()


def _after_fork() -> None:
    """Reset the senders in a child: their threads are gone, their locks may be held, and the parent sends the queue."""
    global _forked
    _forked = True
    for sender in _senders.values():
        sender._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
