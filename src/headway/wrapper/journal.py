"""Keep a wrapped run's events for the wrapper's own verdict, and send them to the server if there is one."""

import os
import time
from collections.abc import Callable, Iterable
from itertools import count
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

import msgspec

from headway.client import credentials
from headway.client.delivery import TIMEOUT_S, deliver, deliver_checks
from headway.model.events import Event, Heartbeat, OutcomeChecked, Started

Kind = TypeVar("Kind", bound=Event)


class Journal:
    """Sends events on its own thread, so that a slow server delays neither the command nor its checks."""

    def __init__(self, started: Started, warn: Callable[[str], None]) -> None:
        self.started = started
        self._warn = warn
        self._verifier_token = credentials.env_token(credentials.VERIFIER_VARIABLE)
        # The command must not inherit the token, nor may a check, which often runs the command's code.
        os.environ.pop(credentials.VERIFIER_VARIABLE, None)
        self.events: list[Event] = []
        self._numbers = count(1)
        self._queue: SimpleQueue[Event | None] = SimpleQueue()
        self._start_sending()
        self.add([started])

    def _start_sending(self) -> None:
        self._sender = Thread(target=self._send, name="headway-send", daemon=True)
        self._sender.start()

    def next_id(self) -> str:
        return f"{self.started.run}:{next(self._numbers):06}"

    def make(self, kind: type[Kind], *, after: Event | None = None, **fields: Any) -> Kind:
        """Build an event. It has no sequence number: a full spool drops old heartbeats, which would leave a gap."""
        own, now, cause = self.started, time.time(), after or self.started
        return kind(
            id=self.next_id(),
            run=own.run,
            operation=own.operation,
            source=own.source,
            observed_at=max(now, cause.observed_at),
            event_at=now,
            depends_on=() if kind is Heartbeat else (cause.id,),
            **fields,
        )

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self.events.append(event)
            self._queue.put(event)

    def flush(self) -> None:
        self.close()
        self._start_sending()

    def close(self) -> None:
        self._queue.put(None)
        self._sender.join()

    def _send(self) -> None:
        is_behind = has_warned = False
        while True:
            batch = [self._queue.get()]
            while not self._queue.empty():
                batch.append(self._queue.get())
            if events := [_native(event) for event in batch if event and not isinstance(event, OutcomeChecked)]:
                is_behind = deliver(events) == "spooled"
            if checks := [_native(event) for event in batch if isinstance(event, OutcomeChecked)]:
                # A check must not overtake the claim that it tests.
                fate = deliver_checks(checks, self._verifier_token, timeout_s=0 if is_behind else TIMEOUT_S)
                if fate == "refused" and not has_warned:
                    has_warned = True
                    self._warn(f"the server does not count these checks; set {credentials.VERIFIER_VARIABLE}")
            if None in batch:
                return


def _native(event: Event) -> dict[str, Any]:
    return {name: value for name, value in msgspec.to_builtins(event).items() if value not in (None, ())}
