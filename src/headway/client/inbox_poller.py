"""The SDK's side of recovery: one thread polls the server for the runs that have opened their inbox."""

import os
import threading
import time
from contextlib import suppress

from headway.client import home, inbox
from headway.model.events import MAX_LIST

POLL_INTERVAL_S = 2.0


class RunInbox:
    """Holds one run's messages until the agent takes them."""

    def __init__(self, operation: str, run: str) -> None:
        self.pid = os.getpid()
        self._run = operation, run
        self._messages: list[inbox.Message] = []
        self._changed = threading.Condition()
        self._is_closed = False
        _pollers.setdefault(self.pid, _Poller()).add(self._run, self)

    def take(self, timeout_s: float, wait: str | None = None) -> list[str]:
        """Remove and return all messages, or those about one wait. Block up to `timeout_s` for the first."""
        if not (self._messages or timeout_s > 0):
            return []

        def wanted() -> list[inbox.Message]:
            return [message for message in self._messages if wait in (None, message.wait)]

        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or wanted(), min(timeout_s, threading.TIMEOUT_MAX))
            taken = wanted()
            self._messages = [message for message in self._messages if message not in taken]
        return [message.text for message in taken]

    def put(self, message: inbox.Message) -> bool:
        """Add a message. Return False if the run has ended."""
        with self._changed:
            if not self._is_closed:
                self._messages.append(message)
                self._changed.notify_all()
            return not self._is_closed

    def close(self) -> None:
        _pollers[self.pid].inboxes.pop(self._run, None)
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class _Poller:
    """Fetches the messages of all of a process's runs together."""

    def __init__(self) -> None:
        self.inboxes: dict[tuple[str, str], RunInbox] = {}
        self._started = threading.Lock()

    def add(self, run: tuple[str, str], run_inbox: RunInbox) -> None:
        self._folder, self.inboxes[run] = home.data_folder(), run_inbox
        if self._started.acquire(blocking=False):
            with suppress(RuntimeError):  # The interpreter is exiting.
                threading.Thread(target=self._poll, name="headway-inbox", daemon=True).start()

    def _poll(self) -> None:
        while True:
            runs = list(self.inboxes)
            for start in range(0, len(runs), MAX_LIST):
                with suppress(Exception):
                    response = inbox.fetch(self._folder, "inbox", runs[start : start + MAX_LIST], timeout_s=10)
                    for message in response.messages if response else ():
                        if (run_inbox := self.inboxes.get(message.run)) and run_inbox.put(message):
                            inbox.acknowledge(self._folder, message)
            time.sleep(POLL_INTERVAL_S)


_pollers: dict[int, _Poller] = {}
"""By process id, because a forked process has none of its parent's threads."""
