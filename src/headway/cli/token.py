"""`headway token` and `headway login`"""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from unicodedata import normalize

import msgspec
import typer

from headway.cli.options import AsJson, fail
from headway.cli.output import clock_time, console, plain, print_json
from headway.cli.remote import Data, DatabaseUrl, Server, asking, data_path, refuse_if_on_postgresql
from headway.client import credentials
from headway.engine.explain import counted, printable
from headway.model.time import as_datetime

if TYPE_CHECKING:
    import sqlalchemy as sa

    from headway.auth.tokens import Token

token = typer.Typer(help="Say who may send evidence, verify, read and approve.", no_args_is_help=True)


@token.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who holds it. Tokens of one name are one caller.")],
    role: Annotated[
        list[str],
        typer.Option("--role", metavar="ROLE", help="writer, verifier, viewer or operator. Repeat it for several."),
    ],
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="A source that it may send as, such as 'claude-code/*'.  [default: any]"),
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
    database: DatabaseUrl = None,
) -> None:
    """Make a token and print it, this once. Its holder puts it in HEADWAY_TOKEN."""
    from headway.auth import tokens
    from headway.config.values import unknown

    stated = [each.lower() for each in _parts(role, "--role")]
    if strays := [each for each in stated if each not in tokens.ROLES]:
        fail(unknown("role", strays[0], tokens.ROLES))
    roles = [each for each in tokens.ROLES if each in stated]
    if source and not {"writer", "verifier"}.intersection(roles):
        fail("--source goes with a writer or a verifier")
    sources = _parts(source or ["*"], "--source")
    with _opened(data, database, may_create=True) as connection:
        try:
            made, secret = tokens.create(connection, _typed(name), roles, sources, time.time())
        except ValueError as error:
            fail(str(error))
    if as_json:
        print_json({**_described(made), "token": secret})
    else:
        print(secret)
        print(f"Made {made.id} for {made.name}: {_rights(made)}. It cannot be shown again.", file=sys.stderr)


@token.command("list")
def list_tokens(as_json: AsJson = False, data: Data = None, database: DatabaseUrl = None) -> None:
    """List the tokens, without their secrets."""
    from headway.auth import tokens

    with _opened(data, database) as connection:
        found = tokens.every(connection)
    if as_json:
        return print_json({"tokens": [_described(each) for each in found]})
    out, width = console(), max((len(each.name) for each in found), default=0)
    for each in found:
        when = (
            f"{'revoked' if each.revoked_at else 'made'} {clock_time(as_datetime(each.revoked_at or each.created_at))}"
        )
        line = f"{each.id}  {each.name:<{width}}  {_rights(each)}; {when}"
        out.print(plain(line, "dim" if each.revoked_at else ""), soft_wrap=True)
    if not found:
        print("No tokens. On loopback none is needed; `headway token create` makes one.")
    return None


@token.command()
def revoke(
    which: Annotated[
        str, typer.Argument(metavar="ID|NAME", help="One token, all of a name, or `local` for this host's logins.")
    ],
    data: Data = None,
    database: DatabaseUrl = None,
) -> None:
    """End a token and its sessions. Every server heeds it within seconds."""
    from headway.auth import tokens

    wanted = credentials.id_of(_typed(which)) or _typed(which)
    with _opened(data, database) as connection:
        if wanted == tokens.LOCAL:
            print(f"Ended {counted(tokens.close_local_sessions(connection), 'login')} of the local operator.")
            return
        if not (found := [each for each in tokens.every(connection) if wanted in (each.id, each.name)]):
            fail(f"no token has the id or name {wanted!r}; `headway token list` shows them")
        tokens.revoke(connection, [each.id for each in found], time.time())
    for each in found:
        print(f"{each.id} of {each.name} {'was already' if each.revoked_at else 'is'} revoked.")


class _Link(msgspec.Struct):
    path: str


def login(server: Server = None, data: Data = None) -> None:
    """Print a link that logs one browser in to the pages: as the operator, or as the holder of HEADWAY_TOKEN."""
    with asking(server, data) as remote:
        print(remote.url + remote.ask("POST", "logins", _Link).path)
    print("Open it within 5 minutes. It works once.", file=sys.stderr)


def _typed(text: str) -> str:
    return normalize("NFC", printable(text.strip()))


def _parts(values: list[str], flag: str) -> list[str]:
    parts = [_typed(part) for value in values for part in value.split(",")]
    if not all(parts):
        fail(f"{flag} is empty; is a shell variable unset?")
    return list(dict.fromkeys(parts))


def _rights(token: "Token") -> str:
    if {"writer", "verifier"}.isdisjoint(token.roles):
        return " and ".join(token.roles)
    return f"{' and '.join(token.roles)}, as {'any source' if '*' in token.sources else ', '.join(token.sources)}"


def _described(token: "Token") -> dict[str, object]:
    times = {
        "created_at": as_datetime(token.created_at),
        "revoked_at": token.revoked_at and as_datetime(token.revoked_at),
    }
    return {"id": token.id, "name": token.name, "roles": token.roles, "sources": token.sources, **times}


@contextmanager
def _opened(data: Path | None, url: str | None, *, may_create: bool = False) -> Iterator["sa.Connection"]:
    from headway.storage.database import Database, StoreUnavailable

    folder = data_path(data)
    if not url:
        refuse_if_on_postgresql(folder)
    try:
        if not url and may_create:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        elif not url and not (folder / "headway.db").exists():
            fail(f"there is no database in {folder}; name the server's with --data or --database")
        with closing(Database(url or folder / "headway.db")) as database, database.transaction() as connection:
            if not url:
                # SQLite waits for a running server only if a transaction writes before it reads.
                connection.exec_driver_sql("delete from sessions where 0")
            yield connection
    except StoreUnavailable as error:
        fail(f"cannot use the database: {error}")
    except OSError as error:
        fail(f"cannot use the data folder {folder}: {error.strerror}")
