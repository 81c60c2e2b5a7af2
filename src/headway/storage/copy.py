"""Copy one database into an empty one, of either kind."""

import sqlalchemy as sa

from headway.storage.database import Database, StoreUnavailable

ROWS_AT_ONCE = 5000


def copy(source: Database, target: Database) -> dict[str, int]:
    """As of one moment, and whole or not at all. Return how many rows each table has."""
    counts = {}
    with source.transaction() as reading, target.transaction() as writing:
        if source.is_shared:
            reading.exec_driver_sql("set transaction isolation level repeatable read")
        ours, theirs = sa.MetaData(), sa.MetaData()
        ours.reflect(reading, only=_is_data)
        theirs.reflect(writing, only=_is_data)
        if any(writing.scalar(sa.select(sa.exists().select_from(table))) for table in theirs.sorted_tables):
            raise StoreUnavailable("it is in use already; copy into a new, empty database")
        for table in ours.sorted_tables:
            counts[table.name] = 0
            for rows in (
                reading.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE)).mappings().partitions()
            ):
                writing.execute(theirs.tables[table.name].insert(), [dict(row) for row in rows])
                counts[table.name] += len(rows)
            if target.is_shared and (numbered := theirs.tables[table.name].autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, numbered.name)
                writing.execute(sa.select(sa.func.setval(sequence, sa.func.max(numbered))))
    return counts


def _is_data(name: str, _: sa.MetaData) -> bool:
    return name != "alembic_version"
