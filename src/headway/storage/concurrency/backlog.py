"""Remember the operations that this replica must evaluate itself, whoever's share they are in."""

from collections.abc import Iterable
from math import inf

import sqlalchemy as sa

from headway.model.events import Instant
from headway.storage import event_log, verdicts
from headway.storage.database import Database
from headway.storage.event_log import Operations


class OwnBacklog:
    """Another replica's evaluation is no substitute for these: it has its own judges, and its own subscribers."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._due_at: dict[str, Instant] = {}

    def add(self, names: Iterable[str], at: Instant = -inf) -> None:
        for name in names if self._database.is_shared else ():
            self._due_at[name] = min(at, self._due_at.get(name, inf))

    def remove(self, names: Iterable[str]) -> None:
        for name in names if self._due_at else ():
            self._due_at.pop(name, None)

    def due(self, now: Instant) -> Operations:
        if not (names := {name for name, at in self._due_at.items() if at <= now}):
            return {}
        with self._database.transaction() as connection:
            stored = event_log.named(connection, names)
        self.remove(names.difference(stored.values()))
        return stored

    def make_due(self, connection: sa.Connection, piece: Operations) -> None:
        """Make those among these operations due again, since another replica may have judged them meanwhile."""
        if self._due_at:
            verdicts.set_unjudged(connection, [id for id, name in piece.items() if name in self._due_at])
