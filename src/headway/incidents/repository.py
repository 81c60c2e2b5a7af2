"""Store and query incidents.

A replica locks an incident's row to change it or its entries in the outbox, and a cause to give it an active incident.
"""

from collections.abc import Collection, Iterable, Sequence

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_128_hexdigest

from headway.incidents.model import Cause, Incident
from headway.model.events import Instant
from headway.storage.concurrency import locks
from headway.storage.database import chunks, insert, select_in
from headway.storage.schema import incident_operations, incidents, outbox
from headway.storage.time_shift import ClockStep, shifted

_decode = msgspec.msgpack.Decoder(Incident).decode
_RECORDS = sa.select(incidents.c.record)
_ACTIVE = incidents.c.closed_at.is_(None)


def find_incidents(
    connection: sa.Connection,
    *,
    active: bool | None = None,
    operation: str | None = None,
    limit: int = 100,
    before: int | None = None,
) -> list[Incident]:
    """Return the matching incidents, the newest first."""
    query = _RECORDS.order_by(incidents.c.id.desc()).limit(limit)
    if active is not None:
        query = query.where(_ACTIVE if active else ~_ACTIVE)
    if operation is not None:
        query = query.where(incidents.c.id.in_(_ids_of([operation])))
    if before is not None:
        query = query.where(incidents.c.id < before)
    return list(map(_decode, connection.scalars(query)))


def get_incident(connection: sa.Connection, id: int) -> Incident | None:
    return get_incidents(connection, [id]).get(id)


def get_incidents(connection: sa.Connection, ids: Iterable[int]) -> dict[int, Incident]:
    return {each.id: each for each in (_decode(row[0]) for row in select_in(connection, _RECORDS, incidents.c.id, ids))}


def lock(connection: sa.Connection, ids: Iterable[int]) -> None:
    if locks.is_shared(connection) and (ids := set(ids)):
        locks.lock(connection)
        locks.lock_rows(connection, incidents, ids)


def try_lock(connection: sa.Connection, ids: Iterable[int]) -> set[int]:
    """Lock those of these incidents that no other replica has locked, and return their ids."""
    return locks.lock_rows(connection, incidents, ids, wait=False) if locks.try_lock(connection) else set()


def get_for_update(connection: sa.Connection, id: int) -> Incident | None:
    lock(connection, [id])
    return get_incident(connection, id)


def active_for_update(
    connection: sa.Connection, operations: Collection[str], causes: Collection[Cause], series: Collection[Cause]
) -> list[Incident]:
    """Lock these causes and what `active_among` finds, and return that as it is once locked."""
    if causes:
        locks.lock(connection, *causes)
    locked: set[int] = set()
    while True:
        found = active_among(connection, operations, causes, series)
        if not (locks.is_shared(connection) and (new := {each.id for each in found} - locked)):
            return found
        lock(connection, new)
        locked |= new


def active_among(
    connection: sa.Connection, operations: Iterable[str], causes: Iterable[Cause], series: Iterable[Cause] = ()
) -> list[Incident]:
    """Return the active incidents that involve one of these operations or have one of these causes.

    With them come the incidents, active or expired, that a success of one of these jobs or services can resolve.
    """
    is_active = incidents.c.active_cause.is_not(None)
    conditions = [
        *(sa.and_(is_active, incidents.c.id.in_(_ids_of(chunk))) for chunk in chunks(operations)),
        *(incidents.c.active_cause.in_(chunk) for chunk in chunks(map(_cause_hash, causes))),
        *(incidents.c.awaits_success.in_(chunk) for chunk in chunks(map(_cause_hash, series))),
    ]
    query = sa.select(incidents.c.id, incidents.c.record)
    found = {id: record for condition in conditions for id, record in connection.execute(query.where(condition)).all()}
    return list(map(_decode, found.values()))


def latest_closed(connection: sa.Connection, causes: Iterable[Cause]) -> dict[Cause, Incident]:
    """Lock and return the latest closed incident of each of these causes that has had one."""
    latest = sa.select(sa.func.max(incidents.c.id)).where(~_ACTIVE).group_by(incidents.c.cause)
    ids = [id for (id,) in select_in(connection, latest, incidents.c.cause, map(_cause_hash, causes))]
    lock(connection, ids)
    return {tuple(each.cause): each for each in get_incidents(connection, ids).values()}


def of_operations(connection: sa.Connection, names: Iterable[str]) -> list[tuple[str, Incident]]:
    """Return each of these operations with each incident that it has been part of, the oldest first."""
    links = sa.select(incident_operations).order_by(incident_operations.c.incident_id)
    pairs = list(select_in(connection, links, incident_operations.c.operation, names))
    found = get_incidents(connection, {id for _, id in pairs})
    return [(operation, found[id]) for operation, id in pairs if id in found]


def unsettled(connection: sa.Connection, among: Iterable[int] | None = None) -> set[int]:
    """Return the ids of the incidents that are active, or have an alert that is not sent."""
    unsent = sa.select(outbox.c.incident_id).where(outbox.c.sent_at.is_(None))
    query = sa.select(incidents.c.id).where(sa.or_(_ACTIVE, incidents.c.id.in_(unsent)))
    rows = connection.execute(query) if among is None else select_in(connection, query, incidents.c.id, among)
    return {row.id for row in rows}


def _ids_of(operations: list[str]) -> sa.Select[int]:
    return sa.select(incident_operations.c.incident_id).where(incident_operations.c.operation.in_(operations))


def _cause_hash(cause: Sequence[str]) -> str:
    # Hashed, because two long names exceed the size that PostgreSQL can index.
    return xxh3_128_hexdigest(msgspec.msgpack.encode(cause))


def save(connection: sa.Connection, changed: Sequence[Incident]) -> None:
    if not changed:
        return
    statement = insert(connection, incidents)
    values = {name: statement.excluded[name] for name in ("active_cause", "awaits_success", "closed_at", "record")}
    rows = [
        {
            "id": each.id,
            "active_cause": _cause_hash(each.cause) if each.is_active else None,
            "awaits_success": _cause_hash(each.series)
            if each.series and (each.is_active or each.has_expired)
            else None,
            "cause": _cause_hash(each.cause),
            "closed_at": each.closed_at and each.closed_at.timestamp(),
            "record": msgspec.msgpack.encode(each),
        }
        # A cause's old incident gives it up before its new one takes it.
        for each in sorted(changed, key=lambda each: each.is_active)
    ]
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values), rows)
    touched = {(run.operation, each.id) for each in changed for run in each.runs}
    connection.execute(
        insert(connection, incident_operations).on_conflict_do_nothing(),
        [{"operation": operation, "incident_id": id} for operation, id in touched],
    )


def shift(connection: sa.Connection, step: ClockStep) -> None:
    recent = connection.scalars(_RECORDS.where(sa.or_(_ACTIVE, step.covers(incidents.c.closed_at)))).all()
    save(connection, [shifted(_decode(record), step.by_s) for record in recent])


def drop(connection: sa.Connection, ids: Iterable[int]) -> None:
    for chunk in chunks(ids):
        for column in (outbox.c.incident_id, incident_operations.c.incident_id, incidents.c.id):
            connection.execute(sa.delete(column.table).where(column.in_(chunk)))


def drop_closed(connection: sa.Connection, before: Instant) -> None:
    old = sa.select(incidents.c.id).where(incidents.c.closed_at < before).with_for_update(skip_locked=True)
    drop(connection, connection.scalars(old).all())
    connection.execute(outbox.delete().where(outbox.c.due_at < before, outbox.c.kind.startswith("digest")))


def count_closed(connection: sa.Connection, since: Instant) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(incidents.c.closed_at >= since)) or 0
