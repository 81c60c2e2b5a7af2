"""Whose each run is: the first writer's to name it.

Operations that `joined` has made one are a *family*, within which a run's id is unique.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from headway.auth.tokens import LOCAL
from headway.engine.aliases import Aliases
from headway.model.events import Event, Instant, Joined, OutcomeChecked, Resumed
from headway.storage import event_log
from headway.storage.codec import decode_event
from headway.storage.database import chunks, insert
from headway.storage.event_log import Operations
from headway.storage.schema import events, operation_writers, operations, run_writers

_BY_OPERATION = (
    sa.select(operation_writers.c.operation, operation_writers.c.family, operation_writers.c.sole_writer)
    .where(operation_writers.c.operation.in_(sa.bindparam("names", expanding=True)))
    .order_by(operation_writers.c.operation)
    .with_for_update()
)
_BY_RUN = run_writers.select().where(
    run_writers.c.family.in_(sa.bindparam("families", expanding=True)),
    run_writers.c.run.in_(sa.bindparam("runs", expanding=True)),
)
_RUNS_AT_ONCE = 200

Key = tuple[str, str]
"""A family and a run."""


class Family(NamedTuple):
    name: str
    sole_writer: str | None
    """None once several have written to it."""


def runs_named_by(event: Event) -> tuple[str, ...]:
    """The runs that an event speaks for. A check speaks about one, and a link between operations about none."""
    if isinstance(event, Joined | Resumed) and event.alias:
        return event.run, event.alias
    return () if isinstance(event, Joined | OutcomeChecked) else (event.run,)


def claim_operations(connection: sa.Connection, names: set[str], writer: str, now: Instant) -> dict[str, Family]:
    """Each operation's family, which no other replica can change until the transaction ends."""
    found = _families(connection, names)
    if new := names - found.keys():
        _adopt(connection, new, now)
        rows = [{"operation": name, "family": name, "sole_writer": writer, "claimed_at": now} for name in sorted(new)]
        connection.execute(insert(connection, operation_writers).on_conflict_do_nothing(), rows)
        found |= _families(connection, new)
    return found


def _families(connection: sa.Connection, names: Iterable[str]) -> dict[str, Family]:
    rows = (row for chunk in chunks(sorted(names)) for row in connection.execute(_BY_OPERATION, {"names": chunk}))
    return {operation: Family(family, writer) for operation, family, writer in rows}


def _adopt(connection: sa.Connection, names: set[str], now: Instant) -> None:
    """What was stored in no writer's name is this host's: its logs, and all from before the first token."""
    if not (stored := event_log.named(connection, names)):
        return
    for group in event_log.joined(connection, stored):
        logs, known = event_log.load(connection, group), _families(connection, group.values())
        aliases = Aliases()
        aliases.learn(event for log in logs.values() for event in log)
        unknown = {name: aliases.true_name(name, "")[0] for name in logs if name not in known}
        keys = {(unknown[name], run) for name in unknown for event in logs[name] for run in runs_named_by(event)}
        if keys:
            in_use = {family for family, _ in keys}
            rows = [
                {"operation": name, "family": family, "sole_writer": LOCAL, "claimed_at": now}
                for name, family in sorted(unknown.items())
                if family in in_use
            ]
            connection.execute(insert(connection, operation_writers).on_conflict_do_nothing(), rows)
            claim_runs(connection, keys, LOCAL)


def claim_runs(connection: sa.Connection, keys: set[Key], writer: str) -> dict[Key, str]:
    """Give the writer those that are nobody's, and return whose each is."""
    found = writers_of(connection, keys)
    if new := keys - found.keys():
        rows = [{"family": family, "run": run, "writer": writer} for family, run in sorted(new)]
        connection.execute(insert(connection, run_writers).on_conflict_do_nothing(), rows)
        found |= writers_of(connection, new)
    return found


def writers_of(connection: sa.Connection, keys: Collection[Key]) -> dict[Key, str]:
    found, ordered = dict[Key, str](), sorted(keys)
    # The database tries every family with every run, so the lists are kept short.
    for start in range(0, len(ordered), _RUNS_AT_ONCE):
        families, runs = zip(*ordered[start : start + _RUNS_AT_ONCE], strict=True)
        rows = connection.execute(_BY_RUN, {"families": list(set(families)), "runs": list(set(runs))})
        found |= {(family, run): writer for family, run, writer in rows}
    return found


def writer_of(connection: sa.Connection, operation: str, run: str) -> str | None:
    family = sa.select(operation_writers.c.family).where(operation_writers.c.operation == operation).scalar_subquery()
    query = sa.select(run_writers.c.writer).where(run_writers.c.family == family, run_writers.c.run == run)
    writer: str | None = connection.scalar(query)
    return writer


def runs_of(connection: sa.Connection, family: str) -> dict[str, str]:
    query = sa.select(run_writers.c.run, run_writers.c.writer).where(run_writers.c.family == family)
    return dict(connection.execute(query).all())


def members(connection: sa.Connection, family: str) -> list[str]:
    return list(
        connection.scalars(sa.select(operation_writers.c.operation).where(operation_writers.c.family == family))
    )


def events_after(connection: sa.Connection, wanted: Operations, read_up_to: dict[int, int]) -> Iterator[Event]:
    """`read_up_to` holds the last row of each operation that the caller has seen, and is moved on."""
    query = sa.select(events.c.id, events.c.operation_id, events.c.observed_at, events.c.body).order_by(events.c.id)
    seen = wanted.keys() & read_up_to.keys()
    for ids in (*chunks(seen), *chunks(wanted.keys() - seen)):
        after = min(read_up_to.get(id, 0) for id in ids)
        rows = connection.execute(query.where(events.c.operation_id.in_(ids), events.c.id > after)).all()
        read_up_to.update(dict.fromkeys(ids, rows[-1].id if rows else after))
        yield from (decode_event(body, wanted[id], observed_at) for _, id, observed_at, body in rows)


def share(connection: sa.Connection, family: str) -> None:
    connection.execute(operation_writers.update().where(operation_writers.c.family == family).values(sole_writer=None))


def merge(connection: sa.Connection, family: str, into: Family) -> None:
    moved = sa.select(sa.literal(into.name, run_writers.c.family.type), run_writers.c.run, run_writers.c.writer)
    copy = insert(connection, run_writers).from_select(list(run_writers.c), moved.where(run_writers.c.family == family))
    connection.execute(copy.on_conflict_do_nothing())
    connection.execute(run_writers.delete().where(run_writers.c.family == family))
    rename = operation_writers.update().where(operation_writers.c.family == family)
    connection.execute(rename.values(family=into.name, sole_writer=into.sole_writer))


def drop_unused(connection: sa.Connection, claimed_before: Instant) -> None:
    """Forget the families whose evidence has all been dropped."""
    kin = operation_writers.alias()
    is_stored = sa.exists().where(operations.c.name == kin.c.operation)
    in_use = sa.exists().where(
        kin.c.family == operation_writers.c.family, is_stored | (kin.c.claimed_at > claimed_before)
    )
    if connection.execute(operation_writers.delete().where(~in_use)).rowcount:
        has_members = sa.exists().where(operation_writers.c.family == run_writers.c.family)
        connection.execute(run_writers.delete().where(~has_members))


def owned_by(connection: sa.Connection, writer: str, names: list[str]) -> list[str]:
    """Those of the operations that only this writer has written to."""
    query = sa.select(operation_writers.c.operation).where(operation_writers.c.sole_writer == writer)
    found = (connection.scalars(query.where(operation_writers.c.operation.in_(chunk))) for chunk in chunks(names))
    return [name for each in found for name in each]
