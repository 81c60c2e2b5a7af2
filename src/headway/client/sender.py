"""Send an agent's events from a background thread, so that the agent pays only for adding one to a queue.

`shared().put(event)` takes a native event as a dict with an `observed_at` of `time.time()`. It may hold raw `input`,
`output` and `artifact`, passed through `outgoing.snapshot`: they are fingerprinted on the thread, and dropped.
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

from headway.client import home, spool
from headway.client.delivery import deliver, resend
from headway.client.outgoing import Fields, prepared, warn_once
from headway.detection.fingerprint import Fingerprinter

GATHER_S = 0.1
TIMEOUT_S = 2.0
EXIT_TIMEOUT_S = 0.5
RETRY_S = 2.0
MAX_QUEUED = 100_000

Pulse = Callable[[], None]


class Sender:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._fingerprints: Fingerprinter | None = None
        self._reset()

    def _reset(self) -> None:
        self.numbering = threading.RLock()
        """Hold it to number an event and queue it as one step. It is a new object in a forked process."""
        self._queued: deque[Fields] = deque()
        self._ready: list[Fields] = []
        """Prepared, and not yet known to be with the server or in the spool."""
        self._preparing = threading.RLock()
        self._bell: SimpleQueue[bool] = SimpleQueue()  # Unlike an Event, it is safe to ring in a signal handler.
        self._rung = self._started = False
        self._closed = _exiting
        self._id_prefix, self._ids = os.urandom(8).hex(), count()
        self._pulses: dict[Pulse, list[float]] = {}
        self._backlog: str | None = None
        """The last file in the spool when this sender last wrote to it."""
        self._retry_at = 0.0

    def put(self, event: Fields) -> None:
        # Past the bound an event is lost, and the hole in its run's numbering says so.
        if len(self._queued) < MAX_QUEUED:
            self._queued.append(event)
        if not self._rung:
            self._ring(hurry=False)

    def new_id(self) -> str:
        """Unique across processes, without a system call."""
        return f"{self._id_prefix}.{next(self._ids)}"

    def hurry(self) -> None:
        """Send what is queued without waiting for more."""
        self._ring(hurry=True)

    def every(self, seconds: float, pulse: Pulse) -> None:
        """Call `pulse` on the sender's thread until it is cancelled. A forked process does not inherit it."""
        self._pulses[pulse] = [seconds, time.monotonic() + seconds]
        if not self._rung:
            self._ring(hurry=False)

    def cancel(self, pulse: Pulse) -> None:
        self._pulses.pop(pulse, None)

    def flush(self, timeout_s: float = EXIT_TIMEOUT_S) -> None:
        """Return within about `timeout_s`, with every event so far sent or spooled."""
        # The thread may be sending the same events. Twice is harmless, and waiting for it is not.
        if batch := self._prepare():
            self._deliver(batch, 0 if self._is_behind() else timeout_s)

    def secure(self) -> None:
        """In a worker process, copy what is unsent to the spool: pools end their workers with no exit handlers."""
        workers = sys.modules.get("multiprocessing")
        if (_forked or (workers and workers.parent_process())) and (batch := self._prepare()):
            deliver(batch, folder=self._folder, timeout_s=0)

    def close(self) -> None:
        self._closed = True
        self._bell.put(True)
        self.flush()

    def _ring(self, *, hurry: bool) -> None:
        self._rung = True
        self._bell.put(hurry)
        if not self._started and not self._closed:
            with self.numbering:
                started, self._started = self._started, True
            if not started:
                self._start()
        if self._closed:
            self._rung = False
            self.flush()  # A later exit handler is still reporting.

    def _start(self) -> None:
        try:
            threading.Thread(target=self._work, name="headway-sender", daemon=True).start()
        except RuntimeError:
            self._closed = True
        if workers := sys.modules.get("multiprocessing.util"):
            workers.Finalize(None, self.flush, exitpriority=0)

    def _work(self) -> None:
        while not self._closed:
            try:
                if self._await_bell(self._idle_s()) is False:
                    self._await_bell(GATHER_S)
                self._beat()
                self._rung = False
                if not self._closed:
                    self._send()
            except Exception as error:
                warn_once(f"events could not be sent: {type(error).__name__}")
                time.sleep(GATHER_S)

    def _await_bell(self, timeout_s: float) -> bool | None:
        with suppress(Empty):
            return self._bell.get(timeout=None if timeout_s == inf else max(timeout_s, 0))
        return None

    def _idle_s(self) -> float:
        next_pulse = min((due for _, due in self._pulses.copy().values()), default=inf) - time.monotonic()
        return min(next_pulse, GATHER_S if self._ready else RETRY_S if self._backlog else inf)

    def _beat(self) -> None:
        now = time.monotonic()
        for pulse, timing in self._pulses.copy().items():
            if timing[1] <= now:
                timing[1] = now + timing[0]
                pulse()

    def _send(self) -> None:
        batch = self._prepare()
        # Overtaking its own spooled events would show as a hole, so it gives the server time to take them in.
        if self._is_behind():
            if time.monotonic() < self._retry_at:
                return
            resend(self._folder, timeout_s=TIMEOUT_S)
            self._retry_at = time.monotonic() + RETRY_S
        if batch:
            self._deliver(batch, 0 if self._is_behind() else TIMEOUT_S)

    def _is_behind(self) -> bool:
        if (backlog := self._backlog) and not os.path.exists(backlog):
            self._backlog = None
        return self._backlog is not None

    def _prepare(self) -> list[Fields]:
        with self._preparing:
            if self._queued and not self._fingerprints:
                self._fingerprints = Fingerprinter(_key(self._folder))
            for _ in range(len(self._queued)):
                assert self._fingerprints
                try:
                    self._ready.append(prepared(self._queued.popleft(), self._fingerprints))
                except Exception as error:
                    warn_once(f"an event is not reported: {type(error).__name__}")
            return self._ready.copy()

    def _deliver(self, batch: list[Fields], timeout_s: float) -> None:
        fate = deliver(batch, folder=self._folder, timeout_s=timeout_s)
        if fate == "spooled":
            self._backlog = max(spool.files(self._folder), default=None)
            self._retry_at = time.monotonic() + RETRY_S
        elif fate == "lost":
            warn_once(f"events are being lost: no server answers, and {self._folder} cannot be written")
        with self._preparing:
            delivered = set(map(id, batch))
            self._ready = [event for event in self._ready if id(event) not in delivered]


_senders: dict[str, Sender] = {}
_forked = _exiting = False


def shared() -> Sender:
    """This process's sender."""
    folder = home.data_folder()
    return _senders.get(folder) or _senders.setdefault(folder, Sender(folder))


@atexit.register
def _at_exit() -> None:
    global _exiting
    _exiting = True
    for sender in list(_senders.values()):
        sender.close()


def _after_fork() -> None:
    """The thread is gone, its locks may be held, and what is queued is the parent's to send."""
    global _forked
    _forked = True
    for sender in _senders.values():
        sender._reset()


def _key(folder: str) -> bytes:
    try:
        return home.key(folder)
    except OSError:
        return os.urandom(32)  # Calls are compared only within a run, so a key that is not kept will do.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
