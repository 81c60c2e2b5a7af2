"""Store and query recoveries. A recovery's log is append-only."""

from collections.abc import Iterable, Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from headway.model.events import Instant
from headway.model.records import AddressedTerminal
from headway.recovery.model import LogEntry, Recovery
from headway.storage.database import chunks, insert, select_in
from headway.storage.schema import operations, recoveries, recovery_log
from headway.storage.time_shift import ClockStep, shifted

RATE_PERIOD_S = 3600.0

_decode = msgspec.msgpack.Decoder(Recovery).decode
_decode_entry = msgspec.msgpack.Decoder(LogEntry).decode
_RECORDS = sa.select(recoveries.c.record)
_ENTRIES = sa.select(recovery_log.c.recovery_id, recovery_log.c.entry).order_by(recovery_log.c.number)
_LIVE = recoveries.c.due_at.is_not(None)
_OF_OPERATIONS = _RECORDS.where(recoveries.c.operation.in_(sa.bindparam("names", expanding=True)))
_LIVE_OF_OPERATIONS = _OF_OPERATIONS.where(_LIVE)
_READY = sa.select(recoveries.c.id, recoveries.c.operation).where(
    recoveries.c.ready_via.in_(sa.bindparam("vias", expanding=True))
)


def _with_logs(connection: sa.Connection, records: Iterable[bytes]) -> list[Recovery]:
    found = {each.id: each for each in map(_decode, records)}
    for id, entry in select_in(connection, _ENTRIES, recovery_log.c.recovery_id, found):
        found[id].log.append(_decode_entry(entry))
    return list(found.values())


def get_recovery(connection: sa.Connection, id: int) -> Recovery | None:
    return next(iter(_with_logs(connection, connection.scalars(_RECORDS.where(recoveries.c.id == id)))), None)


def find_recoveries(
    connection: sa.Connection,
    *,
    live: bool | None = None,
    states: Sequence[str] = (),
    incident: int | None = None,
    operation: str | None = None,
    limit: int = 100,
    before: int | None = None,
) -> list[Recovery]:
    """Return the matching recoveries, the newest first."""
    query = _RECORDS.order_by(recoveries.c.id.desc()).limit(limit)
    if live is not None:
        query = query.where(_LIVE if live else ~_LIVE)
    if states:
        query = query.where(recoveries.c.state.in_(states))
    if incident is not None:
        query = query.where(recoveries.c.incident_id == incident)
    if operation is not None:
        query = query.where(recoveries.c.operation == operation)
    if before is not None:
        query = query.where(recoveries.c.id < before)
    return _with_logs(connection, connection.scalars(query))


def of_operations(connection: sa.Connection, names: Iterable[str], *, only_live: bool = False) -> list[Recovery]:
    query = _LIVE_OF_OPERATIONS if only_live else _OF_OPERATIONS
    records = [row for chunk in chunks(names) for row in connection.scalars(query, {"names": chunk})]
    return _with_logs(connection, records)


def proposals(connection: sa.Connection, incident_ids: Iterable[int]) -> dict[int, Recovery]:
    """Return the latest recovery that awaits approval, for each of these incidents that has one."""
    query = _RECORDS.where(recoveries.c.state == "proposed").order_by(recoveries.c.id)
    records = [record for (record,) in select_in(connection, query, recoveries.c.incident_id, incident_ids)]
    return {each.incident: each for each in _with_logs(connection, records)}


def due(connection: sa.Connection, now: Instant) -> list[Recovery]:
    return _with_logs(connection, connection.scalars(_RECORDS.where(recoveries.c.due_at <= now)))


def ready(connection: sa.Connection, vias: Sequence[str]) -> dict[int, str]:
    """Return the operation of each recovery that is ready for delivery on these routes, by the recovery's id."""
    return dict(sorted(connection.execute(_READY, {"vias": vias}).tuples()))


def count_recently_sent(connection: sa.Connection, now: Instant) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(recoveries.c.sent_at > now - RATE_PERIOD_S)) or 0


def addresses(connection: sa.Connection, names: Iterable[str]) -> dict[str, str | None]:
    """Return the address that a log reader on the server stated for each of these operations."""
    query = sa.select(operations.c.name, operations.c.terminal).where(operations.c.terminal.is_not(None))
    rows = select_in(connection, query, operations.c.name, names)
    return {name: msgspec.msgpack.decode(terminal, type=AddressedTerminal).address for name, terminal in rows}


def save(connection: sa.Connection, changed: Sequence[Recovery]) -> None:
    if not changed:
        return
    rows = [
        {
            "id": each.id,
            "incident_id": each.incident,
            "operation": each.operation,
            "state": each.state,
            "due_at": each.due_at and each.due_at.timestamp(),
            "ready_via": each.route.via if each.is_ready else None,
            "sent_at": each.baseline.at.timestamp() if each.baseline and each.route.via != "paste" else None,
            "record": msgspec.msgpack.encode(replace(each, log=[])),
        }
        for each in changed
    ]
    statement = insert(connection, recoveries)
    values = {name: statement.excluded[name] for name in ("state", "due_at", "ready_via", "sent_at", "record")}
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values), rows)
    entries = [
        {"recovery_id": each.id, "number": number, "entry": msgspec.msgpack.encode(entry)}
        for each in changed
        for number, entry in enumerate(each.log)
    ]
    connection.execute(insert(connection, recovery_log).on_conflict_do_nothing(), entries)


def shift(connection: sa.Connection, step: ClockStep) -> None:
    """Move the times that limits are counted from. The log keeps those that it was written with."""
    recent = sa.select(operations.c.name).where(step.covers(operations.c.last_evidence_at))
    records = connection.scalars(_RECORDS.where(sa.or_(_LIVE, recoveries.c.operation.in_(recent)))).all()
    save(connection, [shifted(each, step.by_s) for each in _with_logs(connection, records)])


def drop_orphans(connection: sa.Connection, before: Instant) -> None:
    """Delete old recoveries whose operation is gone. Until then they count against their run's attempts."""
    is_stored = sa.exists().where(operations.c.name == recoveries.c.operation)
    is_old = sa.func.coalesce(recoveries.c.sent_at, 0) < before - RATE_PERIOD_S
    for chunk in chunks(connection.scalars(sa.select(recoveries.c.id).where(~_LIVE, is_old, ~is_stored)).all()):
        for column in (recovery_log.c.recovery_id, recoveries.c.id):
            connection.execute(sa.delete(column.table).where(column.in_(chunk)))
