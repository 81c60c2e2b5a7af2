"""Turn what a sender posts into the evidence that it may add. All of it runs inside `monitor.take_in`."""

import logging

from headway.auth import ownership
from headway.auth.authorize import Authorizer, Sender
from headway.auth.tokens import LOCAL
from headway.model.events import Instant
from headway.otlp.export import Signal
from headway.otlp.receiver import Receiver
from headway.server.monitor import Monitor
from headway.server.parse_events import Receipt, read_events
from headway.server.pauses import open_pauses

_log = logging.getLogger(__name__)


class Door:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._gate = Authorizer(monitor.database)
        # Each writer has a receiver of its own, so that its spans cannot change how another's are read.
        self._receivers = {LOCAL: monitor.receiver}
        self._told: dict[tuple[str, str], str] = {}

    def take_events(self, sender: Sender, body: bytes, now: Instant, spooled_ahead_s: float | None = None) -> Receipt:
        receipt, admitted = read_events(
            body,
            self._monitor.environment,
            now,
            lambda events: self._gate.admit(sender, events, now),
            spooled_ahead_s=spooled_ahead_s,
        )
        self._monitor.pending += admitted
        for first in receipt.forbidden[:1]:
            self._tell(sender, "evidence", f"was refused: {first.cause}")
        for first in receipt.not_counted[:1]:
            self._tell(sender, "a check", f"was not counted: {first.cause}")
        return receipt

    def take_export(
        self, sender: Sender, signal: Signal, body: bytes, now: Instant, *, is_json: bool
    ) -> tuple[bytes, str | None]:
        """Return the reply, and why some of the export was refused, if it was."""
        reply, events = self._receiver(sender.caller.name).receive(signal, body, is_json=is_json, received_at=now)
        admitted, refused, _ = self._gate.admit(sender, events, now)
        self._monitor.pending += admitted
        if cause := next(iter(refused.values()), None):
            self._tell(sender, "telemetry", f"was refused: {cause}")
        return reply, cause

    def _receiver(self, writer: str) -> Receiver:
        if writer not in self._receivers:
            receiver, waits = Receiver(self._monitor.environment, self._monitor.followed), open_pauses(self._monitor)
            with self._monitor.database.transaction() as connection:
                receiver.recall([w for w in waits if ownership.writer_of(connection, w.operation, w.run) == writer])
            self._receivers[writer] = receiver
        return self._receivers[writer]

    def _tell(self, sender: Sender, what: str, fate: str) -> None:
        """Hooks and exporters show nobody the reply, so `headway doctor` does. One line a sender is enough."""
        problems, key = self._monitor.desk.problems, (sender.caller.name, what)
        if self._told.get(key) not in problems:
            self._told[key] = problem = f"{what} from {sender.caller.name!r} {fate}"
            _log.warning(problem)
            problems.append(problem)
