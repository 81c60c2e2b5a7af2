"""`headway db`"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from headway.cli.options import fail
from headway.cli.remote import Data, DatabaseUrl, data_path, refuse_if_on_postgresql
from headway.client import home

db = typer.Typer(help="Back the database up, or move it to PostgreSQL.", no_args_is_help=True, rich_markup_mode=None)


@db.command()
def backup(
    file: Annotated[Path, typer.Argument(help="A new file.")], data: Data = None, database: DatabaseUrl = None
) -> None:
    """Write the whole database to an SQLite file, also while servers run.

    To restore it, put it in an empty data folder as headway.db.
    """
    file = file.expanduser()
    draft = file.with_name(f"{file.name}.part")
    if taken := next((path for path in (file, draft) if path.exists()), None):
        fail(f"{taken} exists already")
    if not database:
        refuse_if_on_postgresql(data_path(data))
    source = database or _own_database(data)
    try:
        said = _copy(source, draft)
        draft.rename(file)
    finally:
        draft.unlink(missing_ok=True)
    print(f"Backed up {said} to {file}.")


@db.command()
def copy(url: Annotated[str, typer.Argument(help="An empty database: postgresql://...")], data: Data = None) -> None:
    """Copy the data folder's SQLite database to PostgreSQL. Stop the server first. The original is left as it is."""
    from headway.storage import replicas
    from headway.storage.database import Database
    from headway.storage.folder_lock import FolderInUse, claimed

    source = _own_database(data)
    try:
        with claimed(source.parent):
            said = _copy(source, url)
    except FolderInUse:
        fail("stop the server first: what it took in meanwhile would not be copied")
    with closing(Database(url)) as target, target.transaction() as connection:
        replicas.agree_on_key(connection, home.key(str(source.parent)))
    print(f"Copied {said}. Now give `headway serve` the same URL with --database.")


def _own_database(data: Path | None) -> Path:
    if not (path := data_path(data) / "headway.db").is_file():
        fail(f"there is no database in {path.parent}; name the data folder with --data")
    return path


def _copy(source: Path | str, target: Path | str) -> str:
    from headway.engine.explain import counted
    from headway.storage.database import Database, StoreUnavailable, copy

    try:
        with closing(Database(source)) as ours, closing(Database(target)) as theirs:
            counts = copy(ours, theirs)
    except StoreUnavailable as error:
        fail(f"nothing was copied: {error}")
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}")
    return f"{counted(counts['runs'], 'run')} and {counted(counts['events'], 'event')}"
