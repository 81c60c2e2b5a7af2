"""Number the changes of runs, so that a reader who has seen one revision has seen all those below it.

On SQLite the verdicts' transaction takes the numbers. A replica would hold the counter until it commits, so it stores
changed runs as `UNNUMBERED`, and numbers them afterwards.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from headway.storage import key_value
from headway.storage.concurrency import locks
from headway.storage.database import Database, insert
from headway.storage.schema import counters, runs

UNNUMBERED = 2**62
"""Above every revision, since the change is newer than any that a reader has seen."""

_COUNTER = "revision"
# One statement that commits by itself, so that not even a frozen replica can keep the counter locked.
_NUMBER = sa.text(f"""
    with counter as (
        select value from counters
        where name = '{_COUNTER}' and (:at_least > 0 or exists (select from runs where revision = {UNNUMBERED}))
        for update skip locked
    ), changed as (
        select id from runs where revision = {UNNUMBERED} and exists (select from counter) for update skip locked
    ), numbered as (
        update runs set revision = counter.value + ranked.place
        from counter, (select id, row_number() over (order by id) as place from changed) as ranked
        where runs.id = ranked.id
        returning 1
    )
    update counters set value = counter.value + greatest((select count(*) from numbered), :at_least)
    from counter where name = '{_COUNTER}'
""")


def take(connection: sa.Connection, count: int) -> Sequence[int]:
    """Return the revisions to store with this many changed runs."""
    if locks.is_shared(connection):
        return [UNNUMBERED] * count
    last = key_value.increment(connection, _COUNTER, count)
    return range(last - count + 1, last + 1)


class Numbering:
    """Numbers the changes that any replica has committed. It never waits: what is locked is left for the next call."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._has_saved = False
        if database.is_shared:
            with database.autocommit() as connection:
                connection.execute(insert(connection, counters).values(name=_COUNTER, value=0).on_conflict_do_nothing())
            return
        # A backup of a shared database may have caught some.
        with database.transaction() as connection:
            if ids := connection.scalars(sa.select(runs.c.id).where(runs.c.revision == UNNUMBERED)).all():
                rows = [{"row": id, "revision": n} for id, n in zip(ids, take(connection, len(ids)), strict=True)]
                connection.execute(runs.update().where(runs.c.id == sa.bindparam("row")), rows)

    def catch_up(self, *, has_saved: bool = False) -> None:
        """Saved runs move the counter even if no verdict changed, since pages refresh their counts by it."""
        if self._database.is_shared:
            self._has_saved |= has_saved
            with self._database.autocommit() as connection:
                if connection.execute(_NUMBER, {"at_least": int(self._has_saved)}).rowcount:
                    self._has_saved = False
