"""Run the server: one process for one data folder."""

import gc
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

import uvicorn

from headway.auth import tokens
from headway.cluster.forwarder import Upstream
from headway.config import Config, default_path
from headway.install.commands import ServerOptions
from headway.server.app import App
from headway.server.monitor import Monitor
from headway.storage.database import StoreUnavailable
from headway.storage.folder_lock import FolderInUse, claimed, mark_database_kind
from headway.web.access import is_loopback
from headway.web.app import create_app

if TYPE_CHECKING:
    from headway.web.otlp_grpc import GrpcPort

OTLP_HTTP_PORT, OTLP_GRPC_PORT = 4318, 4317


class CannotServe(Exception):
    """The server cannot start. The message says why, and what to do."""


class ListenOptions(NamedTuple):
    require_token: bool = False
    certificate: Path | None = None
    key: Path | None = None
    grpc_port: int | None = None


class _Server(uvicorn.Server):
    monitor: Monitor

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Streams of changes never end by themselves, and uvicorn waits for them.
        self.monitor.stopping = True
        super().handle_exit(sig, frame)


def serve(
    host: str,
    port: int,
    data: Path,
    config: Config,
    config_path: Path,
    database: str | None,
    on_ready: Callable[[str, str | None], None],
    options: ListenOptions | None = None,
    upstream: Upstream | None = None,
) -> None:
    """Serve until stopped. `on_ready` gets the server's URL, and the OTLP/gRPC address if there is one."""
    options = options or ListenOptions()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    _check_certificate(options)
    with ExitStack() as stack:
        try:
            stack.enter_context(claimed(data))
            listener = stack.enter_context(_listening(host, port))
            grpc = _grpc_port(host, port, options)
            parts = App(data, config, config_path, database, upstream)
            monitor = parts.monitor
            mark_database_kind(data, is_shared=monitor.database.is_shared)
            if require_token := options.require_token or not is_loopback(host):
                _require_a_token(monitor, "with --require-token" if is_loopback(host) else "beyond loopback")
            monitor.options = _options_of(host, listener.getsockname()[1], data, config_path, options)
            app = create_app(parts, require_token=require_token)
            if grpc:
                parts.jobs["OTLP/gRPC"] = partial(grpc.serve, app)
            # uvicorn raises the signal again once it has stopped, and the default handler would skip the cleanup.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            monitor.url = url = stack.enter_context(_published_url(data, listener, options))
        except FolderInUse:
            advice = "`headway status` asks it, and another needs its own --data"
            raise CannotServe(f"a server is already running on {data}; {advice}") from None
        except StoreUnavailable as error:
            raise CannotServe(f"cannot use the database: {error}") from None
        except OSError as error:
            raise CannotServe(f"cannot use the data folder {data}: {error.strerror}") from None
        settings = uvicorn.Config(
            app,
            lifespan="on",
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=5,
            proxy_headers=False,
            ssl_certfile=options.certificate,
            ssl_keyfile=options.key,
        )
        server = _Server(settings)
        server.monitor = monitor
        _tune_interpreter()
        on_ready(url, grpc.address if grpc else None)
        server.run([listener])


def _options_of(host: str, port: int, data: Path, config_path: Path, options: ListenOptions) -> ServerOptions:
    is_default = config_path == default_path() and not os.environ.get("HEADWAY_CONFIG")
    others = {
        "--require-token": options.require_token and is_loopback(host),
        "--tls-cert": options.certificate,
        "--grpc-port": options.grpc_port is not None,
    }
    config = None if is_default else str(config_path.absolute())
    return ServerOptions(str(data), config, host, port, [name for name, is_given in others.items() if is_given])


def _grpc_port(host: str, http_port: int, options: ListenOptions) -> "GrpcPort | None":
    """Bind the gRPC port. Unless it is requested, that takes the installed extra and OTLP's usual ports."""
    is_requested = options.grpc_port is not None
    if not (is_requested or http_port == OTLP_HTTP_PORT):
        return None
    port = OTLP_GRPC_PORT if options.grpc_port is None else options.grpc_port
    try:
        from headway.web.otlp_grpc import GrpcPort

        return GrpcPort(host, port, options.certificate, options.key)
    except ImportError:
        if is_requested:
            raise CannotServe("--grpc-port needs the extra: pip install '.[grpc]' in Headway's checkout") from None
    except RuntimeError:
        problem = f"cannot listen for OTLP/gRPC on port {port}; choose with --grpc-port"
        if is_requested:
            raise CannotServe(problem) from None
        logging.warning(problem)
    return None


def _require_a_token(monitor: Monitor, where: str) -> None:
    with monitor.database.transaction() as connection:
        if any(token.revoked_at is None for token in tokens.list_tokens(connection)):
            return
    monitor.database.close()
    raise CannotServe(
        f"{where} every caller needs a token, and there is none yet.\n"
        "  Make one, with the same --data and --database: headway token create NAME --role operator"
    )


def _check_certificate(options: ListenOptions) -> None:
    if options.certificate is None:
        if options.key:
            raise CannotServe("--tls-key goes with --tls-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(options.certificate, options.key, password="")
    except ssl.SSLError:
        raise CannotServe("--tls-cert and --tls-key must be a certificate and its unencrypted key, as PEM") from None
    except OSError as error:
        raise CannotServe(f"cannot read --tls-cert or --tls-key: {error.strerror}") from None


def _tune_interpreter() -> None:
    # Judges are many small objects that stay alive, and the garbage collector would walk them over and over.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    # A reader gives up the interpreter lock at every row, and by default waits 5 ms to get it back from the writer.
    sys.setswitchinterval(0.001)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise CannotServe(f"cannot listen on {host} port {port}: {cause}; choose with --host and --port") from None


@contextmanager
def _published_url(data: Path, listener: socket.socket, options: ListenOptions) -> Iterator[str]:
    """Keep the server's URL in the data folder while it runs, where hooks and commands on this host find it."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if options.certificate else "http"
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    (data / "url").touch(0o600)
    (data / "url").write_text(url + "\n")
    try:
        yield url
    finally:
        (data / "url").unlink(missing_ok=True)
