"""Open the database, bring its schema up to date, and hide what differs between SQLite and PostgreSQL."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa

if TYPE_CHECKING:
    from sqlalchemy.dialects.sqlite import Insert

MIGRATIONS = Path(__file__).with_name("migrations")
SCHEMA = max(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
"""Each migration's file begins with its revision, so that an ordinary start need not import Alembic."""

_PARAMETERS_AT_ONCE = 5000
_SQLITE_SETTINGS = (
    "journal_mode = wal",
    "synchronous = full",
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 20000000",
    "cache_size = -16000",
)
# A replica whose host has vanished must not keep its locks for the hours that TCP would allow.
_POSTGRES_SETTINGS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "tcp_user_timeout": "20000",
    "options": "-c tcp_keepalives_idle=10 -c tcp_keepalives_interval=3 -c tcp_keepalives_count=3"
    " -c idle_in_transaction_session_timeout=120s",
}
_MIGRATION_LOCK = 0x4857_0001

Item = TypeVar("Item")


class StoreUnavailable(Exception):
    """The database cannot be used just now. Nothing of the transaction was kept."""


class Database:
    def __init__(self, location: Path | str) -> None:
        """`location` is an SQLite file or a PostgreSQL URL."""
        self.is_shared = not isinstance(location, Path)
        if isinstance(location, Path):
            location.touch(mode=0o600)
            self.engine = sa.create_engine(sa.URL.create("sqlite", database=str(location)), hide_parameters=True)
            sa.event.listen(self.engine, "connect", _set_up_sqlite)
            sa.event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("begin"))
        else:
            self.engine = _postgres_engine(location)
        try:
            with self.transaction() as connection:
                _migrate(connection)
        except StoreUnavailable:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise StoreUnavailable(str(error.orig).partition("\n")[0]) from error

    def close(self) -> None:
        self.engine.dispose()


def insert(connection: sa.Connection, table: sa.Table) -> "Insert":
    """An insert with `on_conflict_...`, which both databases spell alike."""
    statement: Insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
    return statement


def chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Few enough for one `IN`."""
    rest = iter(items)
    while chunk := list(islice(rest, _PARAMETERS_AT_ONCE)):
        yield chunk


def _postgres_engine(location: str) -> sa.Engine:
    try:
        url = sa.make_url(location.strip())
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        defaults = {name: value for name, value in _POSTGRES_SETTINGS.items() if name not in url.query}
        url = url.set(drivername="postgresql+psycopg").update_query_dict(defaults)
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True)
    except (sa.exc.ArgumentError, ValueError):
        raise StoreUnavailable("its URL must look like postgresql://user:password@host/name") from None
    except ImportError:
        raise StoreUnavailable("PostgreSQL needs the `postgres` extra: pip install '.[postgres]'") from None


def _set_up_sqlite(connection: Any, _: object) -> None:
    # Left to itself, the driver would commit each change of the schema alone.
    connection.isolation_level = None
    for setting in _SQLITE_SETTINGS:
        connection.execute(f"pragma {setting}")


def _migrate(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    found = None
    if sa.inspect(connection).has_table("alembic_version"):
        found = connection.scalar(sa.text("select version_num from alembic_version"))
    if found and found > SCHEMA:
        raise StoreUnavailable(f"a newer Headway wrote this database (schema {found}); upgrade Headway")
    if found != SCHEMA:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")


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
