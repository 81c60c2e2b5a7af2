"""Send an agent's events from a background thread, so that reporting one only adds it to a queue.

`shared().put(event)` takes a native event as a dict, with `observed_at` from `time.time()`. It may hold raw `input`,
`output` and `artifact`, copied with `outgoing.snapshot`: the thread fingerprints them and drops the content.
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

from headway.client import JsonObject, home, spool
from headway.client.delivery import deliver, resend
from headway.client.outgoing import prepare, warn_once
from headway.detection.fingerprint import Fingerprinter

HEARTBEAT_S = 10.0
MIN_HEARTBEAT_S = 0.5
BATCH_DELAY_S = 0.1
TIMEOUT_S = 2.0
EXIT_TIMEOUT_S = 0.5
RETRY_S = 2.0
MAX_QUEUED = 100_000


class Sender:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._fingerprints: Fingerprinter | None = None
        self._reset()

    def _reset(self) -> None:
        self.sequence_lock = threading.RLock()
        """Held to number an event and queue it in one step. A forked process gets a new one."""
        self._queued: deque[JsonObject] = deque()
        self._prepared: list[JsonObject] = []
        """Events that are ready to send, and not yet known to be with the server or in the spool."""
        self._prepare_lock = threading.RLock()
        # True means "send now". Unlike a threading.Event, a SimpleQueue is safe to use in a signal handler.
        self._wakeups: SimpleQueue[bool] = SimpleQueue()
        self._is_woken = self._is_started = False
        self._is_closed = _exiting
        self._id_prefix, self._ids = os.urandom(8).hex(), count()
        self._timers: dict[Callable[[], None], list[float]] = {}
        """Each callback's interval, and the time at which it is next due."""
        self._last_spooled: str | None = None
        """The newest file in the spool when this sender last wrote to it."""
        self._retry_at = 0.0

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
        self._deliver(self._prepare(), timeout_s)

    def spool_if_worker(self) -> None:
        """In a worker process, copy unsent events to the spool: pools end their workers without exit handlers."""
        multiprocessing = sys.modules.get("multiprocessing")
        if (_forked or (multiprocessing and multiprocessing.parent_process())) and (batch := self._prepare()):
            deliver(batch, folder=self._folder, timeout_s=0)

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
        timeout_s = min(next_timer, BATCH_DELAY_S if self._prepared else RETRY_S if self._last_spooled else inf)
        return None if timeout_s == inf else max(timeout_s, 0)

    def _run_timers(self) -> None:
        now = time.monotonic()
        for callback, timer in self._timers.copy().items():
            if timer[1] <= now:
                timer[1] = now + timer[0]
                callback()

    def _send(self) -> None:
        batch = self._prepare()
        # New events that overtook spooled ones would show as a gap, so give the server time to read the spool.
        if self._has_backlog():
            if time.monotonic() < self._retry_at:
                return
            resend(self._folder, timeout_s=TIMEOUT_S)
            self._retry_at = time.monotonic() + RETRY_S
        self._deliver(batch, TIMEOUT_S)

    def _has_backlog(self) -> bool:
        if (path := self._last_spooled) and not os.path.exists(path):
            self._last_spooled = None
        return self._last_spooled is not None

    def _prepare(self) -> list[JsonObject]:
        """Prepare the queued events, and return all that are still undelivered."""
        with self._prepare_lock:
            for _ in range(len(self._queued)):
                self._fingerprints = self._fingerprints or Fingerprinter(home.key_or_temporary(self._folder))
                try:
                    self._prepared.append(prepare(self._queued.popleft(), self._fingerprints))
                except Exception as error:
                    warn_once(f"an event is not reported: {type(error).__name__}")
            return self._prepared.copy()

    def _deliver(self, batch: list[JsonObject], timeout_s: float) -> None:
        if not batch:
            return
        result = deliver(batch, folder=self._folder, timeout_s=0 if self._has_backlog() else timeout_s)
        if result == "spooled":
            self._last_spooled = max(spool.files(self._folder), default=None)
            self._retry_at = time.monotonic() + RETRY_S
        elif result == "lost":
            warn_once(f"events are being lost: no server answers, and {self._folder} cannot be written")
        with self._prepare_lock:
            delivered = set(map(id, batch))
            self._prepared = [event for event in self._prepared if id(event) not in delivered]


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
