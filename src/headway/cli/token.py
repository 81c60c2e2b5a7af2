"""`headway token` and `headway login`: manage tokens, and log a browser in."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from unicodedata import normalize

import msgspec
import typer

from headway.cli.db import sqlite_file
from headway.cli.options import AsJson
from headway.cli.output import console, fail, failing_on, local_time, print_json
from headway.cli.remote import Data, DatabaseUrl, Server, connected, data_path
from headway.client import credentials
from headway.config.values import unknown
from headway.engine.explain import counted, printable
from headway.model.time import as_datetime

if TYPE_CHECKING:
    import sqlalchemy as sa

    from headway.auth.tokens import Token

token = typer.Typer(help="Create, list and revoke access tokens.", no_args_is_help=True)


@token.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its holder. Tokens with one name are one caller.")],
    role: Annotated[
        list[str],
        typer.Option("--role", metavar="ROLE", help="writer, verifier, viewer or operator. Repeat it for several."),
    ],
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="A source that it may send as, such as 'build/*'.  [default: any]"),
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
    database: DatabaseUrl = None,
) -> None:
    """Create a token and print it once. Its holder puts it in HEADWAY_TOKEN."""
    from headway.auth import tokens

    requested = [each.lower() for each in _split_values(role, "--role")]
    if unknown_roles := [each for each in requested if each not in tokens.ROLES]:
        fail(unknown("role", unknown_roles[0], tokens.ROLES))
    roles = [each for each in tokens.ROLES if each in requested]
    if source and not {"writer", "verifier"}.intersection(roles):
        fail("--source applies only to a writer or a verifier")
    sources = _split_values(source or ["*"], "--source")
    with _transaction(data, database, may_create=True) as connection, failing_on(ValueError):
        new, secret = tokens.create(connection, _normalize(name), roles, sources, time.time())
    if as_json:
        print_json({**_as_record(new), "token": secret})
    else:
        print(secret)
        print(f"Created {new.id} for {new.name}: {_permissions(new)}. It cannot be shown again.", file=sys.stderr)


@token.command("list")
def list_tokens(as_json: AsJson = False, data: Data = None, database: DatabaseUrl = None) -> None:
    """List the tokens, without their secrets."""
    from headway.auth import tokens

    with _transaction(data, database) as connection:
        found = tokens.list_tokens(connection)
    if as_json:
        print_json({"tokens": [_as_record(each) for each in found]})
        return
    out, width = console(), max((len(each.name) for each in found), default=0)
    for each in found:
        status, style = ("revoked", "dim") if each.revoked_at else ("created", "")
        when = local_time(as_datetime(each.revoked_at or each.created_at))
        out.row((f"{each.id}  {each.name:<{width}}  {_permissions(each)}; {status} {when}", style))
    if not found:
        print("No tokens. None is needed on loopback; `headway token create` makes one.")


@token.command()
def revoke(
    id_or_name: Annotated[
        str, typer.Argument(metavar="ID|NAME", help="A token's id, a holder's name, or `local` for local logins.")
    ],
    data: Data = None,
    database: DatabaseUrl = None,
) -> None:
    """Revoke a token and its logins, on every server within seconds."""
    from headway.auth import tokens

    wanted = credentials.id_of(_normalize(id_or_name)) or _normalize(id_or_name)
    with _transaction(data, database) as connection:
        if wanted == tokens.LOCAL:
            print(f"Ended {counted(tokens.close_local_sessions(connection), 'login')} of the local operator.")
            return
        if not (found := [each for each in tokens.list_tokens(connection) if wanted in (each.id, each.name)]):
            fail(f"no token has the id or name {wanted!r}; `headway token list` shows them")
        tokens.revoke(connection, [each.id for each in found], time.time())
    for each in found:
        print(f"{each.id} of {each.name} {'was already' if each.revoked_at else 'is'} revoked.")


class _LoginReply(msgspec.Struct):
    path: str


def login(server: Server = None, data: Data = None) -> None:
    """Print a link that logs a browser in. It acts as the operator, or as the holder of HEADWAY_TOKEN."""
    with connected(server, data) as remote:
        print(remote.url + remote.ask("POST", "logins", _LoginReply).path)
    print("Open it within 5 minutes. It works once.", file=sys.stderr)


def _normalize(text: str) -> str:
    return normalize("NFC", printable(text.strip()))


def _split_values(values: list[str], flag: str) -> list[str]:
    """Return the distinct values of an option that can be repeated or comma-separated."""
    parts = [_normalize(part) for value in values for part in value.split(",")]
    if not all(parts):
        fail(f"{flag} is empty; is a shell variable unset?")
    return list(dict.fromkeys(parts))


def _permissions(token: "Token") -> str:
    if {"writer", "verifier"}.isdisjoint(token.roles):
        return " and ".join(token.roles)
    return f"{' and '.join(token.roles)}, as {'any source' if '*' in token.sources else ', '.join(token.sources)}"


def _as_record(token: "Token") -> dict[str, object]:
    record = {name: getattr(token, name) for name in ("id", "name", "roles", "sources")}
    revoked_at = token.revoked_at and as_datetime(token.revoked_at)
    return record | {"created_at": as_datetime(token.created_at), "revoked_at": revoked_at}


@contextmanager
def _transaction(data: Path | None, url: str | None, *, may_create: bool = False) -> Iterator["sa.Connection"]:
    from headway.storage.database import Database, StoreUnavailable

    folder = data_path(data)
    try:
        if not url and may_create:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        location = url or sqlite_file(data, must_exist=not may_create)
        with closing(Database(location)) as database, database.transaction() as connection:
            if not url:
                # SQLite waits for a running server only if a transaction writes before it reads.
                connection.exec_driver_sql("delete from sessions where 0")
            yield connection
    except StoreUnavailable as error:
        fail(f"cannot use the database: {error}")
    except OSError as error:
        fail(f"cannot use the data folder {folder}: {error.strerror}")
