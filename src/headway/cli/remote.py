"""Ask a running server."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import msgspec
import typer

from headway.cli.options import fail
from headway.client import credentials, home
from headway.model.records import OperationRecord, RunRecord

TIMEOUT_S = 30.0

Reply = TypeVar("Reply")

Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Headway's data folder.  [default: HEADWAY_DATA, or your user data folder]"),
]
Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The server to ask.  [default: HEADWAY_URL, or the one running on the data folder]"
    ),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="HEADWAY_DATABASE",
        help="A postgresql:// URL, which several servers can share.  [default: SQLite in the data folder]",
    ),
]


class NoServer(Exception):
    pass


class NotAllowed(NoServer):
    """A server answers, but it and this caller do not trust each other."""


class _Page(msgspec.Struct):
    runs: list[RunRecord]
    next: str | None


class _Refusal(msgspec.Struct):
    detail: str


def data_path(data: Path | None) -> Path:
    return data.expanduser().absolute() if data else Path(home.data_folder())


def refuse_if_on_postgresql(folder: Path) -> None:
    from headway.storage.folder_lock import USES_POSTGRESQL

    if (note := folder / USES_POSTGRESQL).exists():
        fail(f"this data folder's server uses PostgreSQL; give --database, or delete {note} if it no longer does")


def segment(name: str) -> str:
    """A name as one part of a URL's path. Dots too, or a run called `..` would climb out of it."""
    return quote(name, safe="").replace(".", "%2E")


class Remote:
    def __init__(self, server: str | None = None, data: Path | None = None) -> None:
        import ssl

        import httpx

        url = server or home.server_url(str(data_path(data)))
        if url is None:
            raise NoServer("no server is running. Start one with `headway serve`, or read logs with `headway check`.")
        self.url = url.rstrip("/") if "://" in url else f"http://{url.rstrip('/')}"
        token = credentials.token_for("operator", str(data_path(data)), self.url)
        self._client = httpx.Client(
            timeout=TIMEOUT_S,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            # The system's authorities and SSL_CERT_FILE, as for the SDK and the hook.
            verify=ssl.create_default_context() if self.url.lower().startswith("https:") else True,
            # A proxy from the environment has no business between a command and a server on this host.
            trust_env=False,
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, method: str, path: str, kind: type[Reply], *, body: object = None, **query: Any) -> Reply:
        import httpx

        params = {name: value for name, value in query.items() if value is not None}
        try:
            reply = self._client.request(method, f"{self.url}/api/v1/{path}", params=params, json=body)
            if reply.is_success:
                return msgspec.json.decode(reply.content, type=kind)
            cause = msgspec.json.decode(reply.content, type=_Refusal).detail
            if reply.status_code in (401, 403):
                raise NotAllowed(cause)
            fail(cause)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                advice = "set SSL_CERT_FILE to its authority's file, and call it by a name that it lists"
                raise NotAllowed(f"the server's certificate is not trusted ({error}); {advice}") from None
            raise NoServer(f"no answer from {self.url} ({error}). Is `headway serve` running?") from None
        except msgspec.DecodeError:
            raise NoServer(f"what answers at {self.url} is not this version of Headway") from None

    def runs(self, **filters: Any) -> list[RunRecord]:
        found: list[RunRecord] = []
        cursor = None
        while True:
            page = self.ask("GET", "runs", _Page, limit=1000, cursor=cursor, **filters)
            found += page.runs
            if (cursor := page.next) is None:
                return found[::-1]

    def operation(self, name: str) -> OperationRecord:
        return self.ask("GET", f"operations/{segment(name)}", OperationRecord)


@contextmanager
def asking(server: str | None, data: Path | None) -> Iterator[Remote]:
    try:
        remote = Remote(server, data)
        try:
            yield remote
        finally:
            remote.close()
    except NoServer as error:
        fail(str(error))
