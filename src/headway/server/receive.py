"""Turn what a sender posts or spools into the evidence that it is allowed to add."""

from collections.abc import Sequence
from functools import partial

from headway.auth import ownership
from headway.auth.authorize import Authorizer, Sender
from headway.auth.tokens import LOCAL
from headway.model.events import Event, Instant, WaitStarted
from headway.otlp.export import Signal
from headway.otlp.receiver import Receiver
from headway.runtimes.api import Environment
from headway.runtimes.body_limits import TooLarge
from headway.server import clock
from headway.server.ingest import IngestQueue
from headway.server.parse_events import Receipt, parse_events
from headway.server.pipeline import Pipeline
from headway.storage.event_log import Append
from headway.storage.queries import Filter, find_runs

PAUSED_RUNS_RECALLED_AT_MOST = 2000


class EvidenceReceiver:
    """Its public methods are for the event loop, and return once the evidence is committed."""

    def __init__(self, queue: IngestQueue, pipeline: Pipeline, environment: Environment) -> None:
        self._queue, self._pipeline, self._environment = queue, pipeline, environment
        self._authorizer = Authorizer(pipeline.database)
        # One for each writer, so that one's spans cannot change how another's are read.
        self._receivers: dict[str, Receiver] = {}

    async def add_events(self, sender: Sender, body: bytes, behind_s: float | None) -> Receipt:
        """Add native events. With `behind_s` they keep their `observed_at`, read from a clock that far behind."""
        return await self._queue.submit(partial(self._parse_events, sender, body, clock.now(), behind_s), len(body))

    async def add_spooled(self, files: Sequence[tuple[Sender, bytes]], behind_s: float) -> list[Receipt | TooLarge]:
        """Add files of native events in one commit, so that no verdict rests on half of what a run spooled."""

        def parse() -> tuple[list[Receipt | TooLarge], Append]:
            receipts, events = list[Receipt | TooLarge](), list[Event]()
            for sender, body in files:
                try:
                    receipt, batch = self._parse_events(sender, body, clock.now(), behind_s)
                except TooLarge as error:
                    receipts.append(error)
                else:
                    receipts.append(receipt)
                    events += batch.events
            return receipts, Append(events)

        return await self._queue.submit(parse)

    async def add_export(
        self, sender: Sender, signal: Signal, body: bytes, *, is_json: bool
    ) -> tuple[bytes, str | None]:
        """Add an OTLP export. Return the reply, and why some of the export was refused, if it was."""
        return await self._queue.submit(
            partial(self._parse_export, sender, signal, body, is_json, clock.now()), len(body)
        )

    def _parse_events(
        self, sender: Sender, body: bytes, now: Instant, behind_s: float | None
    ) -> tuple[Receipt, Append]:
        self._environment.prices.own = self._pipeline.configs.latest.rates
        authorize = partial(self._authorizer.admit, sender, now=now)
        receipt, events = parse_events(body, self._environment, now, authorize, behind_s=behind_s)
        for first in receipt.forbidden[:1]:
            self._report(sender, "evidence", f"was refused: {first.cause}")
        for first in receipt.not_counted[:1]:
            self._report(sender, "a check", f"was not counted: {first.cause}")
        return receipt, Append(events)

    def _parse_export(
        self, sender: Sender, signal: Signal, body: bytes, is_json: bool, now: Instant
    ) -> tuple[tuple[bytes, str | None], Append]:
        self._environment.prices.own = self._pipeline.configs.latest.rates
        if (writer := sender.principal.name) not in self._receivers:
            receiver = Receiver(self._environment, self._pipeline.followed)
            receiver.recall(self._open_pauses(writer, now))
            self._receivers[writer] = receiver
        reply, events = self._receivers[writer].receive(signal, body, is_json=is_json, received_at=now)
        admitted, refused, _ = self._authorizer.admit(sender, events, now)
        if cause := next(iter(refused.values()), None):
            self._report(sender, "telemetry", f"was refused: {cause}")
        return (reply, cause), Append(admitted, derived=True)

    def _open_pauses(self, writer: str, now: Instant) -> list[WaitStarted]:
        """Return the stored waits of a writer's paused traces. A span can end one only if its receiver knows of it."""
        with self._pipeline.database.transaction() as connection:
            paused = [
                run.key
                for reason in ("needs_human", "human_overdue")
                for run in find_runs(connection, Filter(reason=reason), now, PAUSED_RUNS_RECALLED_AT_MOST).runs
                if "otlp" in run.versions.adapter
                and (writer == LOCAL or ownership.writer_of(connection, *run.key) == writer)
            ]
        runs = filter(None, (self._pipeline.evaluator.read_run(key, now) for key in paused))
        return [wait.event for run in runs for wait in run.summary.waits.values()]

    def _report(self, sender: Sender, what: str, fate: str) -> None:
        # Hooks and exporters show nobody the reply, so `headway doctor` does: the first of each kind from a sender.
        diagnostics, key = self._pipeline.diagnostics, (sender.principal.name, what)
        diagnostics.set("sender", key, diagnostics.get("sender", key) or f"{what} from {key[0]!r} {fate}")
