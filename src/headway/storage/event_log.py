"""Add to the evidence log, and read it back."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from headway.engine.graphs import connected_components
from headway.engine.judge import linked_operation
from headway.model.events import Event, Instant, MonitorBlind
from headway.storage import key_value
from headway.storage.codec import decode_event, encode_event
from headway.storage.database import chunks, insert
from headway.storage.schema import UNJUDGED, blind_periods, events, links, operations

Operations = dict[int, str]
"""Names by row id."""

_ROWS_A_STATEMENT = 32
_NAMED = sa.select(operations.c.name, operations.c.id, operations.c.due_at).where(
    operations.c.name.in_(sa.bindparam("names", expanding=True))
)


class Append(NamedTuple):
    events: Sequence[Event]
    derived: bool = False
    """Headway made them itself, from a log or from spans. Making one again can give it another time or price, which
    is no contradiction by the agent. So a used id is a repeat, where from a sender it would be a conflict."""


class Appended(NamedTuple):
    events: list[Event]
    """Those that were not stored before."""
    opened: Operations
    """Those that were not known before."""


def append(connection: sa.Connection, batches: Sequence[Append]) -> Appended:
    """Store events and mark their operations unjudged."""
    every = [event for batch in batches for event in batch.events]
    pairs = {(event.operation, other) for event in every if (other := linked_operation(event))}
    ids, judged, new = _operation_ids(connection, {event.operation for event in every}.union(*pairs))
    rows, by_key = [], {}
    for batch in batches:
        for event in batch.events:
            body = encode_event(event)
            digest = xxh3_64_intdigest(event.id.encode() if batch.derived else body) - 2**63
            if (key := (ids[event.operation], digest)) not in by_key:
                by_key[key] = event
                rows.append((*key, event.observed_at, body))
    fresh = _insert_events(connection, rows, by_key)
    if both_ways := [{"operation_id": ids[a], "other_id": ids[b]} for p in pairs for a, b in (p, p[::-1]) if a != b]:
        connection.execute(insert(connection, links).on_conflict_do_nothing(), both_ways)
    for chunk in chunks(ids[name] for name in judged.intersection(event.operation for event in fresh)):
        connection.execute(operations.update().where(operations.c.id.in_(chunk)).values(due_at=UNJUDGED))
    if fresh:
        key_value.count(connection, "events", len(fresh))
    return Appended(fresh, {ids[name]: name for name in new})


def _insert_events(
    connection: sa.Connection, rows: list[tuple[int, int, Instant, bytes]], by_key: dict[tuple[int, int], Event]
) -> list[Event]:
    if not rows:
        return []
    before = connection.scalar(sa.select(sa.func.max(events.c.id))) or 0
    # Straight to the driver, and many rows to a statement: the work on each row would double the cost.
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
    """Each name's id, the names that are not marked unjudged, and the names that are new."""

    def look_up(query: sa.Select[str, int, float | None]) -> list[sa.Row[str, int, float | None]]:
        return [row for chunk in chunks(names) for row in connection.execute(query, {"names": chunk}).all()]

    found = look_up(_NAMED)
    while True:
        if new := sorted(names.difference(name for name, _, _ in found)):
            rows = [{"name": name, "due_at": UNJUDGED} for name in new]
            connection.execute(insert(connection, operations).on_conflict_do_nothing(), rows)
        if new or connection.dialect.name == "postgresql":
            found = look_up(_NAMED.order_by(operations.c.id).with_for_update())
        # Another replica's retention may have taken one in between.
        if len(found) == len(names):
            judged = {name for name, _, due_at in found if due_at is None or due_at > UNJUDGED}
            return {name: id for name, id, _ in found}, judged, new


def named(connection: sa.Connection, names: Iterable[str]) -> Operations:
    return {id: name for chunk in chunks(names) for name, id, _ in connection.execute(_NAMED, {"names": chunk})}


def joined(connection: sa.Connection, some: Operations) -> list[Operations]:
    """The groups that these operations are judged in."""
    names = dict(some)
    others: dict[int, list[int]] = {id: [] for id in some}
    linked = sa.select(links.c.operation_id, operations.c.id, operations.c.name).join_from(
        links, operations, links.c.other_id == operations.c.id
    )
    unvisited = list(some)
    while unvisited:
        visiting, unvisited = unvisited, []
        for chunk in chunks(visiting):
            for id, other, name in connection.execute(linked.where(links.c.operation_id.in_(chunk))):
                others[id].append(other)
                if other not in names:
                    names[other], others[other] = name, []
                    unvisited.append(other)
    return [{id: names[id] for id in island} for island in connected_components(others)]


def load(connection: sa.Connection, wanted: Operations) -> dict[str, list[Event]]:
    """Each operation's events, in the order of their arrival."""
    found: dict[str, list[Event]] = {name: [] for name in wanted.values()}
    query = sa.select(events.c.operation_id, events.c.observed_at, events.c.body).order_by(events.c.id)
    for chunk in chunks(wanted):
        for id, observed_at, body in connection.execute(query.where(events.c.operation_id.in_(chunk))).all():
            found[wanted[id]].append(decode_event(body, wanted[id], observed_at))
    return found


def add_blind_period(connection: sa.Connection, ended_at: Instant, length_s: float) -> None:
    row = insert(connection, blind_periods).values(ended_at=ended_at, length_s=length_s)
    connection.execute(row.on_conflict_do_nothing())


def load_blind_periods(connection: sa.Connection) -> list[MonitorBlind]:
    return [_blind(*row) for row in connection.execute(blind_periods.select().order_by(blind_periods.c.ended_at))]


def _blind(ended_at: Instant, length_s: float) -> MonitorBlind:
    me = "headway"
    return MonitorBlind(
        id=f"blind:{ended_at}", run=me, operation=me, source=me, observed_at=ended_at, elapsed_s=length_s
    )
