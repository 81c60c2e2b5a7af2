"""Turn what a sender posts or spools into the evidence that it is allowed to add."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from headway.auth import ownership, tokens
from headway.auth.authorize import Sender, admit
from headway.auth.tokens import LOCAL, LOCAL_VERIFIER, LOCAL_WRITER, Principal, Principals
from headway.client import credentials, spool
from headway.model.events import Event, Instant, WaitStarted
from headway.otlp.export import Signal
from headway.otlp.receiver import FrameworkReceiver, Mapped, Request, RuntimeReceiver, decode, receive_from
from headway.runtimes.api import Environment
from headway.runtimes.body_limits import TooLarge
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.offload import Offloaded
from headway.server.parse_events import Receipt, parse_events
from headway.server.pipeline import Pipeline
from headway.storage.event_log import Append
from headway.storage.queries import Filter, find_runs

PAUSED_RUNS_RECALLED_AT_MOST = 2000
SPOOL_POLL_S = 1.0
SPOOLED_FILES_AT_ONCE = 200

_WORKER_MODULES = ("headway.otlp.receiver", "genai_prices.data")


class EvidenceReceiver:
    """Its public methods are for the event loop, and return once the evidence is committed."""

    def __init__(self, monitor: Monitor, pipeline: Pipeline, environment: Environment) -> None:
        self._monitor, self._queue, self._pipeline, self._environment = monitor, monitor.ingest, pipeline, environment
        self._ownership = ownership.Ownership(pipeline.database)
        # One for each writer, so that one's spans cannot change how another's are read.
        self._runtimes: dict[str, RuntimeReceiver] = {}
        self.frameworks = Offloaded(dict[str, FrameworkReceiver], "mapper", modules=_WORKER_MODULES)

    async def add_events(self, sender: Sender, body: bytes, behind_s: float | None) -> Receipt:
        """Add native events. With `behind_s` they keep their `observed_at`, read from a clock that far behind."""
        with self._queue.admitting(len(body)):
            return await self._queue.submit(partial(self._parse_events, sender, body, clock.now(), behind_s))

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
        now, writer = clock.now(), sender.principal.name

        def parse() -> tuple[tuple[bytes, str | None], Append]:
            self._environment.prices.own = self._pipeline.configs.latest.rates
            runtimes = self._runtime_receiver(writer)
            export, events = mapped or (decode(signal, body, is_json, runtimes.tables), [])
            reply, more = runtimes.receive(signal, export, is_json, now)
            admitted, refused, _ = admit(self._ownership, sender, events + more, now)
            if cause := next(iter(refused.values()), None):
                self._report(sender, "telemetry", f"was refused: {cause}")
            return (reply, cause), Append(admitted, derived=True)

        with self._queue.admitting(len(body)):
            # Only runtimes send logs.
            mapped = None if signal == "logs" else await self._map_frameworks(writer, (signal, body, is_json, now))
            return await self._queue.submit(parse)

    async def _map_frameworks(self, writer: str, request: Request) -> Mapped:
        rates, new = self._monitor.config.rates, None
        while not (mapped := await self.frameworks.call(receive_from, writer, request, rates, new)):
            new = await self._monitor.pipeline.call(lambda _, now: self._framework_receiver(writer, now))
        return mapped

    def _runtime_receiver(self, writer: str) -> RuntimeReceiver:
        if writer not in self._runtimes:
            self._runtimes[writer] = RuntimeReceiver(self._environment, self._pipeline.followed)
        return self._runtimes[writer]

    def _framework_receiver(self, writer: str, now: Instant) -> FrameworkReceiver:
        tables = self._runtime_receiver(writer).tables
        return FrameworkReceiver(self._environment.fingerprints.key, tables, self._open_pauses(writer, now))

    def _parse_events(
        self, sender: Sender, body: bytes, now: Instant, behind_s: float | None
    ) -> tuple[Receipt, Append]:
        self._environment.prices.own = self._pipeline.configs.latest.rates
        authorize = partial(admit, self._ownership, sender, now=now)
        receipt, events = parse_events(body, self._environment, now, authorize, behind_s=behind_s)
        for first in receipt.forbidden[:1]:
            self._report(sender, "evidence", f"was refused: {first.cause}")
        for first in receipt.not_counted[:1]:
            self._report(sender, "a check", f"was not counted: {first.cause}")
        return receipt, Append(events)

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


async def drain_spool(monitor: Monitor, receiver: EvidenceReceiver) -> None:
    """Ingest what hooks, the SDK and `headway run` left on disk while the server was down or slow."""
    private = Path(credentials.private_folder(str(monitor.data)))
    while True:
        # Listed first and read last, so that no check overtakes the claim that it tests.
        checks = sorted(private.glob("spool/*.ndjson"))
        waiting = sorted(monitor.data.glob("spool/*.ndjson")) + checks
        for start in range(0, len(waiting), SPOOLED_FILES_AT_ONCE):
            principals = Principals(await monitor.query(tokens.list_tokens))
            files = waiting[start : start + SPOOLED_FILES_AT_ONCE]
            senders = {path: Sender(_spooled_by(path, private, principals), principals) for path in files}
            await _ingest_files(monitor, receiver, senders)
        for name in monitor.diagnostics.problems("spool"):
            files = [folder / "spool" / str(name) for folder in (monitor.data, private)]
            if not any(path.exists() or path.with_suffix(".bad").exists() for path in files):
                monitor.diagnostics.clear("spool", name)
        await asyncio.sleep(SPOOL_POLL_S)


def _spooled_by(path: Path, private: Path, principals: Principals) -> Principal:
    """Return who spooled a file, so that a run keeps its owner. A file's name proves too little to verify by."""
    if path.is_relative_to(private):
        return LOCAL_VERIFIER
    holder = principals.by_id.get(spool.token_id(path.name))
    return replace(holder, roles=LOCAL_WRITER.roles) if holder and "writer" in holder.roles else LOCAL_WRITER


async def _ingest_files(monitor: Monitor, receiver: EvidenceReceiver, senders: dict[Path, Sender]) -> None:
    """Commit the files together. Delete each that was read whole, and set aside one with a bad line."""
    bodies, causes = {}, {}
    for path in senders:
        if spool.is_growing(str(path)):
            continue
        try:
            bodies[path] = path.read_bytes()
        except FileNotFoundError:
            continue
        except OSError as error:
            causes[path] = error.strerror
    receipts = await receiver.add_spooled([(senders[path], body) for path, body in bodies.items()], clock.offset_s())
    for path, receipt in zip(bodies, receipts, strict=True):
        if isinstance(receipt, TooLarge):
            causes[path] = str(receipt)
        elif first := min(receipt.rejected + receipt.forbidden, default=None):
            causes[path] = f"line {first.line}: {first.cause}"
        else:
            path.unlink(missing_ok=True)
    for path, cause in causes.items():
        monitor.diagnostics.set("spool", path.name, f"the spooled file {path.name} is kept as {path.stem}.bad: {cause}")
        with suppress(OSError):
            path.rename(path.with_suffix(".bad"))
