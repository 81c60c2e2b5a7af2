"""Keep and find recoveries. Their log is only ever added to."""

from collections.abc import Iterable, Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from headway.model.events import Instant
from headway.recovery.model import Entry, Recovery, Via
from headway.storage.database import chunks, insert
from headway.storage.schema import operations, recoveries, recovery_log

RATE_IS_OVER_S = 3600.0

_decode = msgspec.msgpack.Decoder(Recovery).decode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_RECORDS = sa.select(recoveries.c.record)
_LIVE = recoveries.c.due_at.is_not(None)
_OF_OPERATIONS = _RECORDS.where(recoveries.c.operation.in_(sa.bindparam("names", expanding=True)))
_LIVE_OF_OPERATIONS = _OF_OPERATIONS.where(_LIVE)
_READY = sa.select(recoveries.c.id, recoveries.c.operation).where(
    recoveries.c.ready_via.in_(sa.bindparam("vias", expanding=True))
)


def _with_logs(connection: sa.Connection, records: Iterable[bytes]) -> list[Recovery]:
    found = {each.id: each for each in map(_decode, records)}
    for chunk in chunks(found):
        entries = sa.select(recovery_log.c.recovery_id, recovery_log.c.entry).order_by(recovery_log.c.number)
        for id, entry in connection.execute(entries.where(recovery_log.c.recovery_id.in_(chunk))):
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
    """The newest first."""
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
    return _with_logs(
        connection, [row for chunk in chunks(names) for row in connection.scalars(query, {"names": chunk})]
    )


def due(connection: sa.Connection, now: Instant) -> list[Recovery]:
    return _with_logs(connection, connection.scalars(_RECORDS.where(recoveries.c.due_at <= now)))


def ready(connection: sa.Connection, vias: Sequence[Via]) -> dict[int, str]:
    """By id, the operation of each that is approved and has not begun."""
    return dict(sorted(connection.execute(_READY, {"vias": vias}).tuples()))


def sent_lately(connection: sa.Connection, now: Instant) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(recoveries.c.sent_at > now - RATE_IS_OVER_S)) or 0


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
            "ready_via": each.way.via if each.is_ready else None,
            "sent_at": each.baseline.at.timestamp() if each.baseline and each.way.via != "paste" else None,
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


def drop_orphans(connection: sa.Connection, before: Instant) -> None:
    """A recovery counts against its run's attempts, so it stays for as long as the run does."""
    is_stored = sa.exists().where(operations.c.name == recoveries.c.operation)
    is_old = sa.func.coalesce(recoveries.c.sent_at, 0) < before - RATE_IS_OVER_S
    for chunk in chunks(connection.scalars(sa.select(recoveries.c.id).where(~_LIVE, is_old, ~is_stored)).all()):
        for column in (recovery_log.c.recovery_id, recoveries.c.id):
            connection.execute(sa.delete(column.table).where(column.in_(chunk)))
