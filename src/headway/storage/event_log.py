"""Append to the event log, and read it back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from headway.engine.graphs import connected_components
from headway.engine.judge import linked_operation
from headway.model.events import Event, Instant, MonitorBlind
from headway.storage import key_value
from headway.storage.codec import decode_event, encode_event
from headway.storage.concurrency import locks
from headway.storage.database import chunks, insert, select_in
from headway.storage.schema import UNJUDGED, blind_periods, events, links, operations

Operations = dict[int, str]
"""Operations' names by their row ids."""

_ROWS_A_STATEMENT = 32
_LAST_ROW = sa.select(sa.func.max(events.c.id))
_NAMED = sa.select(operations.c.name, operations.c.id, operations.c.due_at).where(
    operations.c.name.in_(sa.bindparam("names", expanding=True))
)


class Append(NamedTuple):
    events: Sequence[Event]
    derived: bool = False
    """Headway derived the events from a log or from spans. Deriving one again may give it another time or price, so
    a known id is a duplicate. From a sender, a known id with other content would be a conflict."""


class Appended(NamedTuple):
    events: list[Event]  # The events that were not stored before.
    opened: Operations  # The operations that were not known before.
    after_row: int  # The new events' row ids are above this.


def append(connection: sa.Connection, batches: Sequence[Append]) -> Appended:
    """Store the events that are not duplicates, and mark their operations as unjudged."""
    every = [event for batch in batches for event in batch.events]
    pairs = {(event.operation, other) for event in every if (other := linked_operation(event))}
    ids, judged, new = _operation_ids(connection, {event.operation for event in every}.union(*pairs))
    rows, by_key = [], {}
    for batch in batches:
        for event in batch.events:
            body = encode_event(event)
            digest = _digest(event.id.encode() if batch.derived else body)
            if (key := (ids[event.operation], digest)) not in by_key:
                by_key[key] = event
                rows.append((*key, event.observed_at, body))
    before = connection.scalar(_LAST_ROW) or 0
    inserted = _insert_events(connection, rows, by_key, before)
    if both_ways := [{"operation_id": ids[a], "other_id": ids[b]} for p in pairs for a, b in (p, p[::-1]) if a != b]:
        connection.execute(insert(connection, links).on_conflict_do_nothing(), both_ways)
    for chunk in chunks(ids[name] for name in judged.intersection(event.operation for event in inserted)):
        connection.execute(operations.update().where(operations.c.id.in_(chunk)).values(due_at=UNJUDGED))
    if inserted:
        key_value.add_to_total(connection, "events", len(inserted))
    return Appended(inserted, {ids[name]: name for name in new}, before)


def _insert_events(
    connection: sa.Connection,
    rows: list[tuple[int, int, Instant, bytes]],
    by_key: dict[tuple[int, int], Event],
    before: int,
) -> list[Event]:
    """Insert rows, skipping duplicates, and return the events that were new. `before` is the highest row id."""
    # Use the driver directly, with many rows in each statement: SQLAlchemy's work on each row would double the cost.
    marks = "(?, ?, ?, ?)" if connection.dialect.paramstyle == "qmark" else "(%s, %s, %s, %s)"
    sql = "insert into events (operation_id, digest, observed_at, body) values {} on conflict do nothing"
    whole = len(rows) - len(rows) % _ROWS_A_STATEMENT
    groups = [tuple(chain(*rows[at : at + _ROWS_A_STATEMENT])) for at in range(0, whole, _ROWS_A_STATEMENT)]
    many, one = sql.format(", ".join([marks] * _ROWS_A_STATEMENT)), sql.format(marks)
    counts = [connection.exec_driver_sql(*each).rowcount for each in ((many, groups), (one, rows[whole:])) if each[1]]
    if sum(counts) == len(rows):
        return list(by_key.values())
    added = sa.select(events.c.operation_id, events.c.digest).where(events.c.id > before).order_by(events.c.id)
    return [event for id, digest in connection.execute(added) if (event := by_key.get((id, digest)))]


def _operation_ids(connection: sa.Connection, names: set[str]) -> tuple[dict[str, int], set[str], list[str]]:
    """Create and lock operations. Return each name's id, the names not marked as unjudged, and the new names."""

    def look_up(query: sa.Select[str, int, float | None]) -> list[sa.Row[str, int, float | None]]:
        return [row for chunk in chunks(names) for row in connection.execute(query, {"names": chunk}).all()]

    found = look_up(_NAMED)
    while True:
        if new := sorted(names.difference(name for name, _, _ in found)):
            rows = [{"name": name, "due_at": UNJUDGED} for name in new]
            connection.execute(insert(connection, operations).on_conflict_do_nothing(), rows)
        if new or locks.is_shared(connection):
            found = look_up(_NAMED.order_by(operations.c.id).with_for_update())
        # Another replica's retention may have deleted one in between.
        if len(found) == len(names):
            judged = {name for name, _, due_at in found if due_at is None or due_at > UNJUDGED}
            return {name: id for name, id, _ in found}, judged, new


def named(connection: sa.Connection, names: Iterable[str]) -> Operations:
    """Look up operations by name, leaving out those that are not stored."""
    return {id: name for chunk in chunks(names) for name, id, _ in connection.execute(_NAMED, {"names": chunk})}


def linked_groups(connection: sa.Connection, some: Operations) -> list[Operations]:
    """Return these operations and all that are linked to them, in the groups that are judged together."""
    names = dict(some)
    others: dict[int, list[int]] = {id: [] for id in some}
    linked = sa.select(links.c.operation_id, operations.c.id, operations.c.name).join_from(
        links, operations, links.c.other_id == operations.c.id
    )
    unvisited = list(some)
    while unvisited:
        visiting, unvisited = unvisited, []
        for id, other, name in select_in(connection, linked, links.c.operation_id, visiting):
            others[id].append(other)
            if other not in names:
                names[other], others[other] = name, []
                unvisited.append(other)
    return [{id: names[id] for id in group} for group in connected_components(others)]


def load(connection: sa.Connection, wanted: Operations) -> dict[str, list[Event]]:
    """Return each operation's events in the order of their arrival, without its blind periods."""
    found: dict[str, list[Event]] = {name: [] for name in wanted.values()}
    for _, event in events_after(connection, wanted, 0):
        if type(event) is not MonitorBlind:
            found[event.operation].append(event)
    return found


def events_after(connection: sa.Connection, wanted: Operations, after: int) -> Iterator[tuple[int, Event]]:
    """Yield the operations' events whose row ids are above `after`, each with its row id."""
    query = sa.select(events.c.id, events.c.operation_id, events.c.observed_at, events.c.body).order_by(events.c.id)
    query = query.where(events.c.id > after) if after else query
    for row_id, id, observed_at, body in select_in(connection, query, events.c.operation_id, wanted):
        yield row_id, decode_event(body, wanted[id], observed_at)


def has_derived(connection: sa.Connection, ids: Mapping[str, str]) -> bool:
    """Return whether each of these operations has the derived event with that id."""
    query = sa.select(events.c.id).join_from(events, operations, events.c.operation_id == operations.c.id)
    return all(
        connection.scalar(query.where(operations.c.name == name, events.c.digest == _digest(id.encode())))
        for name, id in ids.items()
    )


def _digest(data: bytes) -> int:
    return xxh3_64_intdigest(data) - 2**63


def count_events(connection: sa.Connection, ids: Iterable[int]) -> dict[int, int]:
    query = sa.select(events.c.operation_id, sa.func.count()).group_by(events.c.operation_id)
    return {row[0]: row[1] for row in select_in(connection, query, events.c.operation_id, ids)}


def last_row(connection: sa.Connection, id: int) -> int:
    """Return the row id of an operation's latest event."""
    return connection.scalar(sa.select(sa.func.max(events.c.id + 0)).where(events.c.operation_id == id)) or 0


def outline(connection: sa.Connection, id: int, up_to: int) -> tuple[object, ...]:
    """Return figures that tell an operation's events up to a row id from any others."""
    # A step of the clock moves all of an operation's earlier events, so one time is enough. The rest is in the index.
    last_at = connection.scalar(sa.select(events.c.observed_at).where(events.c.id == up_to))
    query = sa.select(sa.func.count(), sa.func.sum(events.c.id), sa.func.sum(events.c.digest % (1 << 30)))
    return last_at, *connection.execute(query.where(events.c.operation_id == id, events.c.id + 0 <= up_to)).one()


def add_blind_period(connection: sa.Connection, ended_at: Instant, length_s: float) -> None:
    row = insert(connection, blind_periods).values(ended_at=ended_at, length_s=length_s)
    connection.execute(row.on_conflict_do_nothing())


def load_blind_periods(connection: sa.Connection) -> list[MonitorBlind]:
    """Return the periods in which Headway was down, the oldest first."""
    me, rows = "headway", connection.execute(blind_periods.select().order_by(blind_periods.c.ended_at))
    return [MonitorBlind(id=f"blind:{t}", run=me, operation=me, source=me, observed_at=t, elapsed_s=s) for t, s in rows]
