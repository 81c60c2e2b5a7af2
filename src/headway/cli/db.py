"""`headway db`: back up the database, or copy it to PostgreSQL."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from headway.cli.output import fail, failing_on
from headway.cli.remote import Data, DatabaseUrl, data_path
from headway.client import home
from headway.engine.explain import counted

db = typer.Typer(help="Back up the database, or copy it to PostgreSQL.", no_args_is_help=True)


@db.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to create.")], data: Data = None, database: DatabaseUrl = None
) -> None:
    """Write the whole database to a new SQLite file.

    Servers can keep running. To restore the backup, put it in an empty data folder as headway.db.
    """
    file = file.expanduser()
    partial = file.with_name(f"{file.name}.part")
    if existing := next((path for path in (file, partial) if path.exists()), None):
        fail(f"{existing} already exists")
    try:
        summary = _copy(database or sqlite_file(data), partial)
        partial.rename(file)
    finally:
        partial.unlink(missing_ok=True)
    print(f"Backed up {summary} to {file}.")


@db.command()
def copy(url: Annotated[str, typer.Argument(help="An empty database: postgresql://...")], data: Data = None) -> None:
    """Copy the data folder's SQLite database to PostgreSQL.

    Stop the server first. The original is not changed.
    """
    from headway.storage import replicas
    from headway.storage.database import Database
    from headway.storage.folder_lock import FolderInUse, claimed

    source = sqlite_file(data, allow_stale=True)
    try:
        with claimed(source.parent):
            summary = _copy(source, url)
    except FolderInUse:
        fail("stop the server first, or the events that it receives during the copy would be lost")
    with closing(Database(url)) as target, target.transaction() as connection:
        replicas.agree_on_key(connection, home.key(str(source.parent)))
    print(f"Copied {summary}. Now pass the same URL to `headway serve --database`.")


def sqlite_file(data: Path | None, *, must_exist: bool = True, allow_stale: bool = False) -> Path:
    """Return the data folder's database file. It is stale if the folder's server now uses PostgreSQL."""
    from headway.storage.folder_lock import USES_POSTGRESQL

    folder = data_path(data)
    if not allow_stale and (marker := folder / USES_POSTGRESQL).exists():
        fail(f"this data folder's server uses PostgreSQL; pass --database, or delete {marker} if it no longer does")
    if must_exist and not (folder / "headway.db").is_file():
        fail(f"there is no database in {folder}; pass the server's data folder with --data")
    return folder / "headway.db"


def _copy(source: Path | str, target: Path | str) -> str:
    """Copy one database to another, and return a summary of what was copied."""
    from headway.storage.database import Database, StoreUnavailable, copy

    try:
        with (
            failing_on(StoreUnavailable, prefix="nothing was copied: "),
            closing(Database(source)) as original,
            closing(Database(target)) as duplicate,
        ):
            counts = copy(original, duplicate)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}")
    return f"{counted(counts['runs'], 'run')} and {counted(counts['events'], 'event')}"
