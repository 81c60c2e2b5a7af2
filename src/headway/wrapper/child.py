"""Run the command as if no wrapper were there: the same streams, process group and signals."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil

_TERMINATING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_TERMINATING, signal.SIGUSR1, signal.SIGUSR2)
_SIGNAL_POLL_S = 0.1
_WAITS_AFTER_S = 1.0


class Child:
    def __init__(self) -> None:
        self.interrupted = Event()
        """Set when a terminating signal arrives while no command is running."""
        self.interrupted_by = 0
        self.only_waited = False
        """The last command took a while, and neither it nor its children made one write, to any file or stream."""
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @contextmanager
    def passing_signals(self) -> Iterator[None]:
        # A signal that `nohup` or a shell's `&` ignores stays ignored, for the command too.
        handled = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._on_signal) for number in handled}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _: object) -> None:
        if self._process is None or self._process.returncode is not None:
            if number in _TERMINATING:
                self.interrupted_by = number
                self.interrupted.set()
        # The terminal has sent it to the command already, and many agents quit on a second Ctrl-C.
        elif not (number in _FROM_KEYBOARD and _is_in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def run(self, argv: Sequence[str], environment: Mapping[str, str]) -> int:
        """Return the exit code, or minus the signal that ended it. Raise OSError if it cannot be started."""
        if self.interrupted_by:
            return -self.interrupted_by
        self._process = subprocess.Popen(argv, env=environment, close_fds=False)
        if self.interrupted_by:
            self._process.send_signal(self.interrupted_by)
        # Poll, because only this thread runs signal handlers, and a signal sent to another thread does not wake it.
        waiting = Thread(target=self._wait, args=(self._process,), name="headway-wait", daemon=True)
        waiting.start()
        while waiting.is_alive():
            waiting.join(_SIGNAL_POLL_S)
        return self._process.returncode

    def _wait(self, process: subprocess.Popen[bytes]) -> None:
        """Linux adds a child's counts of reads and writes to its parent's when that reaps it."""
        began_at, self.only_waited = time.monotonic(), False
        with suppress(OSError, AttributeError):
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            before = psutil.Process().io_counters()
            process.wait()
            after = psutil.Process().io_counters()
            is_counted = after.read_count > before.read_count
            # A quick command may well have only moved, linked or cloned a file.
            is_slow = time.monotonic() - began_at >= _WAITS_AFTER_S
            self.only_waited = is_counted and is_slow and after.write_count == before.write_count
        process.wait()


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
