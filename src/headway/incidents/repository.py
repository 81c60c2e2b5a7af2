"""Store and query incidents."""

from collections.abc import Iterable, Sequence

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_128_hexdigest

from headway.incidents.model import Incident
from headway.model.events import Instant
from headway.storage.database import chunks, insert
from headway.storage.schema import incident_operations, incidents, outbox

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
    record = connection.scalar(_RECORDS.where(incidents.c.id == id))
    return None if record is None else _decode(record)


def active_among(
    connection: sa.Connection, operations: Iterable[str], causes: Iterable[Sequence[str]]
) -> list[Incident]:
    """Return the active incidents that involve one of these operations or have one of these causes."""
    conditions = [
        *(incidents.c.id.in_(_ids_of(chunk)) for chunk in chunks(operations)),
        *(incidents.c.active_cause.in_(chunk) for chunk in chunks(map(_cause_hash, causes))),
    ]
    query = sa.select(incidents.c.id, incidents.c.record).where(incidents.c.active_cause.is_not(None))
    found = {id: record for condition in conditions for id, record in connection.execute(query.where(condition)).all()}
    return list(map(_decode, found.values()))


def _ids_of(operations: list[str]) -> sa.Select[int]:
    return sa.select(incident_operations.c.incident_id).where(incident_operations.c.operation.in_(operations))


def _cause_hash(cause: Sequence[str]) -> str:
    # Hashed, because two long names exceed the size that PostgreSQL can index.
    return xxh3_128_hexdigest(msgspec.msgpack.encode(cause))


def save(connection: sa.Connection, changed: Sequence[Incident]) -> None:
    if not changed:
        return
    statement = insert(connection, incidents)
    values = {name: statement.excluded[name] for name in ("active_cause", "closed_at", "record")}
    rows = [
        {
            "id": each.id,
            "active_cause": _cause_hash(each.cause) if each.is_active else None,
            "closed_at": each.closed_at and each.closed_at.timestamp(),
            "record": msgspec.msgpack.encode(each),
        }
        for each in changed
    ]
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values), rows)
    touched = {(run.operation, each.id) for each in changed for run in each.runs}
    connection.execute(
        insert(connection, incident_operations).on_conflict_do_nothing(),
        [{"operation": operation, "incident_id": id} for operation, id in touched],
    )


def drop(connection: sa.Connection, ids: Iterable[int]) -> None:
    for chunk in chunks(ids):
        for column in (outbox.c.incident_id, incident_operations.c.incident_id, incidents.c.id):
            connection.execute(sa.delete(column.table).where(column.in_(chunk)))


def drop_closed(connection: sa.Connection, before: Instant) -> None:
    drop(connection, connection.scalars(sa.select(incidents.c.id).where(incidents.c.closed_at < before)).all())
    connection.execute(outbox.delete().where(outbox.c.sent_at < before, outbox.c.kind.startswith("digest")))


def count_closed(connection: sa.Connection, since: Instant) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(incidents.c.closed_at >= since)) or 0
