"""Delete old operations, with all their events and verdicts."""

import sqlalchemy as sa

from headway.model.events import Instant
from headway.storage import event_log, key_value
from headway.storage.database import chunks
from headway.storage.event_log import Operations
from headway.storage.schema import UNJUDGED, blind_periods, events, ledgers, links, operations, runs


def expired(connection: sa.Connection, before: Instant) -> Operations:
    """Lock and return the operations with no events since then, and no run that is live or needs attention."""
    live = sa.exists().where(
        runs.c.operation_id == operations.c.id, sa.or_(runs.c.attention, runs.c.state.in_(["working", "waiting"]))
    )
    query = sa.select(operations.c.id, operations.c.name).where(
        operations.c.last_evidence_at < before,
        sa.or_(operations.c.due_at.is_(None), operations.c.due_at > UNJUDGED),
        operations.c.alive.is_not(True),
        ~live,
    )
    return dict(connection.execute(query.with_for_update(skip_locked=True)).all())


def drop_expired(connection: sa.Connection, before: Instant, about: int) -> list[str]:
    """Delete roughly `about` expired operations, and return their names. Linked ones go together or not at all."""
    old = expired(connection, before)
    dropping: Operations = {}
    for group in event_log.linked_groups(connection, old):
        if len(dropping) < about and group.keys() <= old.keys():
            dropping |= group
    for chunk in chunks(dropping):
        dropped = connection.execute(events.delete().where(events.c.operation_id.in_(chunk))).rowcount
        key_value.add_to_total(connection, "events", -dropped)
        for column in (runs.c.operation_id, ledgers.c.operation_id, links.c.operation_id, operations.c.id):
            connection.execute(sa.delete(column.table).where(column.in_(chunk)))
    # A period of downtime is needed to explain the history of any run that lived through it.
    oldest = sa.select(sa.func.coalesce(sa.func.min(runs.c.started_at), before)).scalar_subquery()
    connection.execute(
        blind_periods.delete().where(blind_periods.c.ended_at < before, blind_periods.c.ended_at < oldest)
    )
    return list(dropping.values())
