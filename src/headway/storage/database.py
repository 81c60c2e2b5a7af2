"""Open, migrate and copy databases, and hide the differences between SQLite and PostgreSQL."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, TypeVarTuple, cast

import sqlalchemy as sa

if TYPE_CHECKING:
    from sqlalchemy.dialects.sqlite import Insert

MIGRATIONS = Path(__file__).with_name("migrations")
SCHEMA = max(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
"""The latest revision. It is read from the file names, so that an ordinary start need not import Alembic."""

_PARAMETERS_AT_ONCE = 5000
_ROWS_AT_ONCE = 5000
_SQLITE_SETTINGS = (
    "journal_mode = wal",
    "synchronous = full",
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 20000000",
    "cache_size = -16000",
)
_POSTGRES_CLIENT_SETTINGS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "20000"}
# A replica whose host has vanished must not keep its locks for the hours that TCP would allow.
_POSTGRES_SESSION_SETTINGS = {
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "3",
    "tcp_keepalives_count": "3",
    "idle_in_transaction_session_timeout": "120s",
    # Compiling a search of the fleet takes several times as long as running it.
    "jit": "off",
}
_MIGRATION_LOCK = 0x4857_0001
_DEADLOCK, _LOCK_TIMEOUT = "40P01", "55P03"
_ATTEMPTS = 5

Item = TypeVar("Item")
Columns = TypeVarTuple("Columns")
Args = ParamSpec("Args")


class StoreUnavailable(Exception):
    """The database cannot be used right now. The transaction was rolled back."""


class Contended(StoreUnavailable):
    """The transaction was in a deadlock with another replica's, or gave up waiting for it. It was rolled back."""


def retried(work: Callable[Args, Item]) -> Callable[Args, Item]:
    """Have a function called again if it ends in `Contended`. Up to there, it must be safe to repeat."""

    @wraps(work)
    def attempt(*args: Args.args, **kwargs: Args.kwargs) -> Item:
        for _ in range(_ATTEMPTS - 1):
            with suppress(Contended):
                return work(*args, **kwargs)
        return work(*args, **kwargs)

    return attempt


class Database:
    def __init__(self, location: Path | str) -> None:
        """Open an SQLite file or a PostgreSQL URL, and migrate it to the latest schema."""
        self.is_shared = not isinstance(location, Path)
        self.before_close: list[Callable[[], None]] = []
        self._file: tuple[Path, os.stat_result] | None = None
        if isinstance(location, Path):
            location.touch(mode=0o600)
            self._file = location, location.stat()
            self.engine = sa.create_engine(sa.URL.create("sqlite", database=str(location)), hide_parameters=True)
            sa.event.listen(self.engine, "connect", _set_up_sqlite)
            sa.event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("begin"))
        else:
            self.engine = _postgres_engine(location)
            sa.event.listen(self.engine, "connect", _set_up_postgres)
        try:
            with self.transaction() as connection:
                _migrate(connection)
        except StoreUnavailable:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        self._require_same_file()
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise _unavailable(error) from error

    @contextmanager
    def autocommit(self) -> Iterator[sa.Connection]:
        """Yield a connection to a shared database on which each statement commits by itself."""
        try:
            with self.engine.connect() as connection:
                yield connection.execution_options(isolation_level="AUTOCOMMIT")
        except sa.exc.DBAPIError as error:
            raise _unavailable(error) from error

    def free_caches(self) -> None:
        """Have the idle SQLite connections give up their cached pages. The pool hands them out in turn."""
        for _ in () if self.is_shared else range(cast(sa.QueuePool, self.engine.pool).checkedin()):
            with self.transaction() as connection:
                connection.exec_driver_sql("pragma shrink_memory")

    def _require_same_file(self) -> None:
        """SQLite goes on writing to a file that has been deleted, and all of that is lost when it is closed."""
        if self._file:
            path, opened = self._file
            with suppress(OSError):
                if os.path.samestat(opened, path.stat()):
                    return
            raise StoreUnavailable(f"{path.name} was deleted or replaced while in use; restart the server")

    def close(self) -> None:
        for release in self.before_close:
            release()
        self.engine.dispose()


def _unavailable(error: sa.exc.DBAPIError) -> StoreUnavailable:
    is_contended = getattr(error.orig, "sqlstate", None) in (_DEADLOCK, _LOCK_TIMEOUT)
    return (Contended if is_contended else StoreUnavailable)(str(error.orig).partition("\n")[0])


def insert(connection: sa.Connection, table: sa.Table) -> "Insert":
    """Return the dialect's own insert, for the `on_conflict_...` methods that both databases share."""
    return insert_in(connection.dialect.name, table)


def insert_in(dialect: str, table: sa.Table) -> "Insert":
    statement: Insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    return statement


def chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Split items into lists that are short enough for one `IN` clause."""
    rest = iter(items)
    while chunk := list(islice(rest, _PARAMETERS_AT_ONCE)):
        yield chunk


def select_in(
    connection: sa.Connection, query: sa.Select[*Columns], column: sa.ColumnElement[Any], values: Iterable[object]
) -> Iterator[sa.Row[*Columns]]:
    """Yield the query's rows in which the column has one of any number of values. Rows are ordered within a chunk."""
    for chunk in chunks(values):
        yield from connection.execute(query.where(column.in_(chunk))).all()


def _postgres_engine(location: str) -> sa.Engine:
    try:
        url = sa.make_url(location.strip())
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        defaults = {name: value for name, value in _POSTGRES_CLIENT_SETTINGS.items() if name not in url.query}
        url = url.set(drivername="postgresql+psycopg").update_query_dict(defaults)
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True)
    except (sa.exc.ArgumentError, ValueError):
        raise StoreUnavailable("its URL must look like postgresql://user:password@host/name") from None
    except ImportError:
        raise StoreUnavailable("PostgreSQL needs the `postgres` extra: pip install '.[postgres]'") from None


def _set_up_postgres(connection: Any, _: object) -> None:
    """Apply the settings that the URL's `options` leave open. PgBouncer refuses a client that starts with `options`."""
    connection.execute(
        "select set_config(name, value, false) from unnest(%s::text[], %s::text[]) as wanted (name, value)"
        " join pg_settings using (name) where source <> 'client'",
        [list(_POSTGRES_SESSION_SETTINGS), list(_POSTGRES_SESSION_SETTINGS.values())],
    )
    connection.commit()


def _set_up_sqlite(connection: Any, _: object) -> None:
    # By default, the driver would commit each schema change on its own.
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


def copy(source: Database, target: Database) -> dict[str, int]:
    """Copy a snapshot of one database into an empty one, atomically. Return the number of rows in each table."""
    counts = {}
    with source.transaction() as reading, target.transaction() as writing:
        if source.is_shared:
            reading.exec_driver_sql("set transaction isolation level repeatable read")
        sources, targets = sa.MetaData(), sa.MetaData()
        for tables, connection in ((sources, reading), (targets, writing)):
            tables.reflect(connection, only=lambda name, _: name != "alembic_version")
        if any(writing.scalar(sa.select(sa.exists().select_from(table))) for table in targets.sorted_tables):
            raise StoreUnavailable("it is in use already; copy into a new, empty database")
        for table in sources.sorted_tables:
            counts[table.name], query = 0, table.select().execution_options(yield_per=_ROWS_AT_ONCE)
            for rows in reading.execute(query).mappings().partitions():
                writing.execute(targets.tables[table.name].insert(), [dict(row) for row in rows])
                counts[table.name] += len(rows)
            if target.is_shared and (serial := targets.tables[table.name].autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                writing.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    return counts
