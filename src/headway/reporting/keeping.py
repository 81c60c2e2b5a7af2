"""Keep the stored ledgers up to date on a server, and derive those of the runs that were stored without one."""

import logging
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from headway.model.events import Instant
from headway.model.ledger import Ledger
from headway.reporting.ledger import ledgers_of
from headway.server import clock
from headway.server.cached_judge import CachedJudge, Transitions
from headway.server.monitor import Monitor
from headway.storage import event_log, ledgers
from headway.storage.event_log import Operations

OPERATIONS_AT_ONCE = 200

_log = logging.getLogger(__name__)


def on_verdicts(connection: sa.Connection, transitions: Sequence[Transitions], _: Instant) -> None:
    ledgers.save(connection, (each for changes in transitions for each in _ledgers(changes)))


def _ledgers(changes: Transitions) -> Iterator[tuple[int, Ledger]]:
    ids = {name: id for id, name in changes.operations.items()}
    return ((ids[ledger.operation], ledger) for ledger in ledgers_of(changes.judge, changes.runs))


async def derive_all_missing(monitor: Monitor) -> None:
    """Derive the ledgers of earlier operations, the latest first. The writer only stores them, so ingest goes on."""
    await monitor.write(ledgers.note_start, monitor.started_at)
    while operations := await monitor.query(ledgers.missing, OPERATIONS_AT_ONCE):
        found = await monitor.query(derive, operations, clock.now())
        await monitor.write(ledgers.save_missing, operations, found)


def derive(connection: sa.Connection, operations: Operations, now: Instant) -> list[tuple[int, Ledger]]:
    """Judge operations from their events. No verdict is stored and no subscriber called, so nothing alerts again."""
    blind, found = event_log.load_blind_periods(connection), list[tuple[int, Ledger]]()
    for group in event_log.linked_groups(connection, operations):
        cached = CachedJudge(group, [event for _, event in event_log.events_after(connection, group, 0)], blind)
        try:
            cached.advance(now)
            found += _ledgers(cached.take_changes()[0])
        except Exception:
            _log.exception("The operation %r could not be judged, so reports leave it out", cached.name)
    return found
