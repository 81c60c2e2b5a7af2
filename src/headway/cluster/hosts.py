"""Notice a host whose collector has gone silent. Its silence is one run of its own, which leads one incident."""

import asyncio
from collections.abc import Mapping

from headway.cluster import repository
from headway.cluster.repository import Host
from headway.engine.explain import HOST_WATCH
from headway.incidents import repository as incidents
from headway.model.events import ClaimedDone, ContactFailed, Event, Instant, Started
from headway.model.records import Terminal
from headway.model.time import as_datetime
from headway.server import clock
from headway.server.evaluator import Evaluator
from headway.server.monitor import Monitor
from headway.storage import key_value, verdicts
from headway.storage.event_log import Append

SILENT_AFTER_S = 60.0
LOOK_EVERY_S = 5.0


class AnothersHost(Exception):
    pass


def hear_from(desk: Evaluator, name: str, writer: str, terminals: Mapping[str, Terminal], now: Instant) -> None:
    """A collector says so only once it has sent all that it holds."""
    with desk.database.transaction() as connection:
        key_value.lock(connection)
        before = repository.get(connection, name)
        if before and before.writer != writer and not before.outage:
            raise AnothersHost
        alive = [operation for operation, terminal in terminals.items() if terminal.alive]
        repository.save(connection, Host(name, writer, now, alive, before.outage if before else None))
        was_quiet = before and now - before.seen_at > repository.QUIET_AFTER_S
        blamed = incidents.active_among(connection, (), [("host", name)]) if was_quiet else []
    with desk.database.transaction() as connection:
        verdicts.save_terminals(connection, terminals)
    if before and before.outage:
        desk.store([Append([_about(before.outage, ClaimedDone, now, reason="it is back")], derived=True)])
        with desk.database.transaction() as connection:
            repository.save(connection, Host(name, writer, now, alive))
    # Whatever is still silent now has a trouble of its own.
    desk.judge_again({member.operation for incident in blamed for member in incident.runs})


def notice_silence(desk: Evaluator, retention_s: float, now: Instant) -> None:
    desk.be_present(now)
    watching_since = max((gap.observed_at for gap in desk.blind), default=0)
    with desk.database.transaction() as connection:
        known = repository.every(connection)
    for host in known:
        if host.outage and now - host.seen_at > retention_s:
            with desk.database.transaction() as connection:
                repository.forget(connection, host.name)
        elif not host.outage and now - max(host.seen_at, watching_since) > SILENT_AFTER_S:
            _declare_silent(desk, host, now)


def _declare_silent(desk: Evaluator, host: Host, now: Instant) -> None:
    run = f"host {host.name} since {as_datetime(host.seen_at):%Y-%m-%d %H:%M:%S} UTC"
    start = _about(run, Started, now, agent=f"the host {host.name}", host=host.name, runtime=repository.RUNTIME)
    desk.store([Append([start, _about(run, ContactFailed, now, depends_on=(start.id,))], derived=True)])
    with desk.database.transaction() as connection:
        verdicts.doubt_terminals(connection, host.conversations)
        key_value.lock(connection)
        # If it spoke meanwhile, its next word ends the outage.
        latest = repository.get(connection, host.name) or host
        latest.outage = run
        repository.save(connection, latest)


def _about(run: str, kind: type[Event], now: Instant, **fields: object) -> Event:
    return kind(id=kind.__name__, run=run, operation=run, source=HOST_WATCH, observed_at=now, **fields)  # type: ignore[arg-type]


async def watch_hosts(monitor: Monitor) -> None:
    while True:
        await asyncio.sleep(LOOK_EVERY_S)
        await monitor.at_desk(lambda: notice_silence(monitor.desk, monitor.config.retention_s, clock.now()))
