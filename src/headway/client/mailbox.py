"""The SDK's side of recovery. A thread fetches for the runs that have looked into their inbox, and for no others."""

import os
import threading
import time
from contextlib import suppress

from headway.client import home, inbox
from headway.model.events import MAX_LIST

ASKS_EVERY_S = 2.0

Key = tuple[str, str]


class Mailbox:
    def __init__(self, operation: str, run: str) -> None:
        self._key = operation, run
        self._letters: list[tuple[str | None, str]] = []
        """Each with the wait that it is about."""
        self._changed = threading.Condition()
        self._is_closed = False
        self.pid = os.getpid()
        _open_boxes.setdefault(self.pid, _Round(home.data_folder())).add(self._key, self)

    def take(self, timeout_s: float, wait: str | None = None) -> list[str]:
        """All of them, or those about one wait."""
        if not (self._letters or timeout_s > 0):
            return []

        def wanted() -> list[tuple[str | None, str]]:
            return [letter for letter in self._letters if wait in (None, letter[0])]

        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or wanted(), min(timeout_s, threading.TIMEOUT_MAX))
            taken = wanted()
            self._letters = [letter for letter in self._letters if letter not in taken]
        return [message for _, message in taken]

    def put(self, wait: str | None, message: str) -> bool:
        with self._changed:
            if not self._is_closed:
                self._letters.append((wait, message))
                self._changed.notify_all()
            return not self._is_closed

    def close(self) -> None:
        _open_boxes[self.pid].boxes.pop(self._key, None)
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class _Round:
    """One request serves every run of the process."""

    def __init__(self, folder: str) -> None:
        self.boxes: dict[Key, Mailbox] = {}
        self._folder = folder
        self._starting = threading.Lock()

    def add(self, key: Key, box: Mailbox) -> None:
        self.boxes[key], self._folder = box, home.data_folder()
        if self._starting.acquire(blocking=False):
            with suppress(RuntimeError):  # The interpreter is exiting.
                threading.Thread(target=self._work, name="headway-inbox", daemon=True).start()

    def _work(self) -> None:
        while True:
            keys = list(self.boxes)
            for start in range(0, len(keys), MAX_LIST):
                with suppress(Exception):
                    self._fetch(keys[start : start + MAX_LIST])
            time.sleep(ASKS_EVERY_S)

    def _fetch(self, keys: list[Key]) -> None:
        mail = inbox.ask(self._folder, "inbox", keys, timeout_s=10)
        for letter in mail["letters"] if mail else ():
            box = self.boxes.get((letter["operation"], letter["run"]))
            if box and box.put(letter["wait"], letter["message"]):
                inbox.confirm(self._folder, letter)


_open_boxes: dict[int, _Round] = {}
"""By process: a forked one has none of its parent's threads."""
