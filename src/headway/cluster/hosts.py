"""Record collectors' reports, and detect a host that has gone silent. An outage is one run, and one incident."""

import asyncio
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from headway.cluster import repository
from headway.cluster.repository import Host
from headway.engine.explain import HOST_WATCH
from headway.incidents import repository as incidents
from headway.model.events import ClaimedDone, ContactFailed, Event, Instant, Started
from headway.model.records import Terminal
from headway.model.time import as_datetime
from headway.runtimes.registry import load_runtimes
from headway.runtimes.resume import rebuilt
from headway.server.monitor import Monitor
from headway.server.pipeline import Pipeline
from headway.storage import verdicts

SILENT_AFTER_S = 60.0
POLL_S = 5.0


class HostReport(Struct):
    """What a collector posts about its host, once it has sent all its events."""

    terminals: dict[str, Terminal] | None = None
    """By operation. Without them the report only asks for the time, and the collector may still hold events."""


class HostReply(Struct):
    now: Instant
    database: str | None = None
    """The id of the server's database. A new one has nothing that was sent before."""


def checked(terminals: Mapping[str, Terminal]) -> dict[str, Terminal]:
    """Return reported terminals with their resume commands built here, since a person will run those."""
    runtimes = load_runtimes()[0] if terminals else []
    return {name: replace(each, resume=rebuilt(each.resume, runtimes)) for name, each in terminals.items()}


def record_report(pipeline: Pipeline, name: str, writer: str, terminals: Mapping[str, Terminal], now: Instant) -> bool:
    """Record that a host is alive, and end its outage. Return False if another writer reports under its name."""
    with pipeline.database.transaction() as connection:
        before = repository.get_for_update(connection, name)
        if before and before.writer != writer and not before.outage:
            return False
        alive = [operation for operation, terminal in terminals.items() if terminal.alive]
        repository.save(connection, Host(name, writer, now, alive, before.outage if before else None))
        was_quiet = before and now - before.seen_at > repository.QUIET_AFTER_S
        blamed = incidents.active_among(connection, (), [("host", name)]) if was_quiet else []
    with pipeline.database.transaction() as connection:
        verdicts.save_terminals(connection, terminals)
    if before and before.outage:
        pipeline.ingestor.record([_outage_event(before.outage, ClaimedDone, now, reason="it is back")])
        with pipeline.database.transaction() as connection:
            repository.save(connection, Host(name, writer, now, alive))
    # A run that is still silent can no longer be blamed on the host.
    pipeline.evaluator.invalidate({member.operation for incident in blamed for member in incident.runs})
    return True


def detect_outages(pipeline: Pipeline, retention_s: float, now: Instant) -> None:
    pipeline.downtime.tick(now)
    watching_since = pipeline.downtime.watching_since
    with pipeline.database.transaction() as connection:
        known = repository.all_hosts(connection)
    for host in known:
        if host.outage and now - host.seen_at > retention_s:
            with pipeline.database.transaction() as connection:
                repository.delete(connection, host.name)
        elif not host.outage and now - max(host.seen_at, watching_since) > SILENT_AFTER_S:
            _begin_outage(pipeline, host, now)


def _begin_outage(pipeline: Pipeline, host: Host, now: Instant) -> None:
    run = f"host {host.name} since {as_datetime(host.seen_at):%Y-%m-%d %H:%M:%S} UTC"
    start = _outage_event(run, Started, now, agent=f"the host {host.name}", host=host.name, runtime=repository.RUNTIME)
    pipeline.ingestor.record([start, _outage_event(run, ContactFailed, now, depends_on=(start.id,))])
    with pipeline.database.transaction() as connection:
        # If the host has reported meanwhile, its next report ends the outage.
        latest = repository.get_for_update(connection, host.name) or host
        verdicts.mark_terminals_unknown(connection, host.conversations)
        latest.outage = run
        repository.save(connection, latest)


def _outage_event(run: str, kind: type[Event], now: Instant, **fields: object) -> Event:
    return kind(id=kind.__name__, run=run, operation=run, source=HOST_WATCH, observed_at=now, **fields)  # type: ignore[arg-type]


async def watch_hosts(monitor: Monitor) -> None:
    while True:
        await asyncio.sleep(POLL_S)
        await monitor.pipeline.call(lambda pipeline, now: detect_outages(pipeline, monitor.config.retention_s, now))
