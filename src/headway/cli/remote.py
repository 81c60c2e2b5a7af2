"""Find a running server and query its HTTP API."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import msgspec
import typer

from headway.cli.options import find_run
from headway.cli.output import fail, failing_on, report_error
from headway.client import credentials, home
from headway.engine.timeline import Timeline
from headway.model.records import OperationRecord, RunRecord

TIMEOUT_S = 30.0

Reply = TypeVar("Reply")
AnyPage = TypeVar("AnyPage", bound="Page")

Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Headway's data folder.  [default: HEADWAY_DATA, or your user data folder]"),
]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The server's address.  [default: HEADWAY_URL, or the data folder's server]"),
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
    """No Headway server answers."""


class NotAllowed(NoServer):
    """The server refused this caller, or its certificate is not trusted."""


class Page(msgspec.Struct):
    """One page of a list. Subclasses add the field that holds the items."""

    next: str | None


class _RunPage(Page):
    runs: list[RunRecord]


class _ErrorReply(msgspec.Struct):
    detail: str


def data_path(data: Path | None) -> Path:
    return data.expanduser().absolute() if data else Path(home.data_folder())


def _path_segment(name: str) -> str:
    """Percent-encode a name for a URL path. Dots are encoded too, or a run called `..` would change the path."""
    return quote(name, safe="").replace(".", "%2E")


class Remote:
    """A client of the HTTP API. On the server's own host it uses the local operator's token."""

    def __init__(self, server: str | None = None, data: Path | None = None, timeout_s: float | None = TIMEOUT_S):
        import ssl

        import httpx

        url = server or home.server_url(str(data_path(data)))
        if url is None:
            raise NoServer("no server is running. Start one with `headway serve`, or read logs with `headway check`.")
        self.url = url.rstrip("/") if "://" in url else f"http://{url.rstrip('/')}"
        token = credentials.token_for("operator", str(data_path(data)), self.url)
        self._client = httpx.Client(
            timeout=httpx.Timeout(TIMEOUT_S, read=timeout_s),
            headers={"Authorization": f"Bearer {token}"} if token else None,
            # Trust the system's authorities and SSL_CERT_FILE, as the SDK and the hook do.
            verify=ssl.create_default_context() if self.url.lower().startswith("https:") else True,
            trust_env=False,  # Requests to a local server must not go through a proxy from the environment.
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, method: str, path: str, reply_type: type[Reply], *, body: object = None, **query: Any) -> Reply:
        """Send a request to a path under /api/v1, and decode the reply. An error reply ends the command."""
        import httpx

        params = {name: value for name, value in query.items() if value is not None}
        try:
            reply = self._client.request(method, f"{self.url}/api/v1/{path}", params=params, json=body)
            if reply.is_success:
                return msgspec.json.decode(reply.content, type=reply_type)
            cause = msgspec.json.decode(reply.content, type=_ErrorReply).detail
            if reply.status_code in (401, 403):
                raise NotAllowed(cause)
            fail(cause)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                advice = "set SSL_CERT_FILE to its authority's certificate, and use a host name that it lists"
                raise NotAllowed(f"the server's certificate is not trusted ({error}); {advice}") from None
            raise NoServer(f"no answer from {self.url} ({error}). Is `headway serve` running?") from None
        except msgspec.DecodeError:
            raise NoServer(f"the server at {self.url} is not this version of Headway") from None

    def fault(self) -> str | None:
        """Return why the server's verdicts may be out of date although it answers."""
        import httpx

        with suppress(httpx.HTTPError, msgspec.DecodeError):
            if (reply := self._client.get(f"{self.url}/healthz")).status_code == 503:
                cause = msgspec.json.decode(reply.content, type=_ErrorReply).detail
                return f"the server {cause}, so its verdicts may be out of date"
        return None

    def pages(self, path: str, page_type: type[AnyPage], **filters: Any) -> Iterator[AnyPage]:
        yield (page := self.ask("GET", path, page_type, limit=1000, **filters))
        while page.next is not None:
            yield (page := self.ask("GET", path, page_type, limit=1000, cursor=page.next, **filters))

    def runs(self, **filters: Any) -> list[RunRecord]:
        """Return all the runs that match, oldest first."""
        return [run for page in self.pages("runs", _RunPage, **filters) for run in page.runs][::-1]

    def run_named(self, name: str) -> RunRecord:
        """Resolve a RUN argument, preferring runs that need attention."""
        return find_run(name, self.runs(name=name, attention=True) or self.runs(name=name))

    def act_on(self, run: RunRecord, action: str, reply_type: type[Reply], **query: Any) -> Reply:
        return self.ask("POST", f"runs/{_path_segment(run.run)}/{action}", reply_type, operation=run.operation, **query)

    def operation(self, name: str) -> OperationRecord:
        return self.ask("GET", f"operations/{_path_segment(name)}", OperationRecord)

    def timeline(self, operation: str) -> Timeline:
        return self.ask("GET", f"operations/{_path_segment(operation)}/timeline", Timeline)


@contextmanager
def connected(server: str | None, data: Path | None, timeout_s: float | None = TIMEOUT_S) -> Iterator[Remote]:
    """Yield a client, and exit with an error if the server cannot be used."""
    with failing_on(NoServer), closing(Remote(server, data, timeout_s)) as remote:
        yield remote


def try_server(
    query: Callable[[Remote], Reply | None], server: str | None, data: Path | None, *, needs_logs: bool
) -> Reply | None:
    """Run a query that logs could also answer. None means that the caller should read the logs.

    A server that the user named must answer. One that merely happens to be running need not.
    """
    if server or data:
        if needs_logs:
            fail("--server and --data cannot be combined with a path, --now, --window or --config, which read logs")
        with connected(server, data) as remote:
            return _warning_if_stale(remote, query(remote)) or fail("the server has no such run")
    if not needs_logs:
        with suppress(NoServer), closing(Remote()) as remote:
            return _warning_if_stale(remote, query(remote))
    return None


def _warning_if_stale(remote: Remote, reply: Reply) -> Reply:
    if fault := remote.fault():
        report_error(fault)
    return reply
