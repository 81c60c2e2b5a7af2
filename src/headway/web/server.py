"""Run the server: one process for one data folder."""

import gc
import logging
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
from headway.config import Config
from headway.server.app import App
from headway.server.monitor import Monitor
from headway.storage.database import StoreUnavailable
from headway.storage.folder_lock import FolderInUse, claimed, note_database
from headway.web.app import create_app
from headway.web.middleware import is_loopback

if TYPE_CHECKING:
    from headway.web.otlp_grpc import GrpcPort

OTLP_HTTP_PORT, OTLP_GRPC_PORT = 4318, 4317


class CannotServe(Exception):
    pass


class Exposure(NamedTuple):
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
    exposure: Exposure | None = None,
    upstream: Upstream | None = None,
) -> None:
    """`on_ready` is given the server's URL, and the address for OTLP/gRPC if that is served."""
    exposure = exposure or Exposure()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    _check_certificate(exposure)
    with _claimed(data), _listening(host, port) as listener:
        grpc = _grpc_port(host, port, exposure)
        try:
            parts = App(data, config, config_path, database, upstream)
            monitor = parts.monitor
            note_database(data, is_shared=monitor.database.is_shared)
            if require_token := exposure.require_token or not is_loopback(host):
                _check_for_a_token(monitor, "with --require-token" if is_loopback(host) else "beyond loopback")
            app = create_app(parts, require_token=require_token)
            if grpc:
                parts.jobs["OTLP/gRPC"] = partial(grpc.serve, app)
        except StoreUnavailable as error:
            raise CannotServe(f"cannot use the database: {error}") from None
        except OSError as error:
            raise CannotServe(f"cannot use the data folder {data}: {error.strerror}") from None
        server = _Server(
            uvicorn.Config(
                app,
                lifespan="on",
                log_config=None,
                access_log=False,
                ws="none",
                timeout_graceful_shutdown=5,
                proxy_headers=False,
                ssl_certfile=exposure.certificate,
                ssl_keyfile=exposure.key,
            )
        )
        server.monitor = monitor
        _tune_interpreter()
        # uvicorn sends the signal again once it has stopped, and the default would skip the cleaning up.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with _announced(data, listener, "https" if exposure.certificate else "http") as url:
            monitor.url = url
            on_ready(url, grpc.address if grpc else None)
            server.run([listener])


def _grpc_port(host: str, http_port: int, exposure: Exposure) -> "GrpcPort | None":
    """Unless it is asked for, it is served only where the extra is installed and OTLP's usual ports are to be had."""
    is_asked_for = exposure.grpc_port is not None
    if not (is_asked_for or http_port == OTLP_HTTP_PORT):
        return None
    port = OTLP_GRPC_PORT if exposure.grpc_port is None else exposure.grpc_port
    try:
        from headway.web.otlp_grpc import GrpcPort

        return GrpcPort(host, port, exposure.certificate, exposure.key)
    except ImportError:
        if is_asked_for:
            raise CannotServe("--grpc-port needs the extra: pip install '.[grpc]' in Headway's checkout") from None
    except RuntimeError:
        complaint = f"cannot listen for OTLP/gRPC on port {port}; choose with --grpc-port"
        if is_asked_for:
            raise CannotServe(complaint) from None
        logging.warning(complaint)
    return None


def _check_for_a_token(monitor: Monitor, where: str) -> None:
    with monitor.database.transaction() as connection:
        if any(token.revoked_at is None for token in tokens.every(connection)):
            return
    monitor.database.close()
    raise CannotServe(
        f"{where} every caller needs a token, and there is none yet.\n"
        "  Make one, with the same --data and --database: headway token create NAME --role operator"
    )


def _check_certificate(exposure: Exposure) -> None:
    if exposure.certificate is None:
        if exposure.key:
            raise CannotServe("--tls-key goes with --tls-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(exposure.certificate, exposure.key, password="")
    except ssl.SSLError:
        raise CannotServe("--tls-cert and --tls-key must be a certificate and its unencrypted key, as PEM") from None
    except OSError as error:
        raise CannotServe(f"cannot read --tls-cert or --tls-key: {error.strerror}") from None


def _tune_interpreter() -> None:
    # Judges are many small objects that stay alive, and the collector would walk them over and over.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    # A reader gives up the interpreter lock at every row, and by default waits 5 ms to get it back from the writer.
    sys.setswitchinterval(0.001)


@contextmanager
def _claimed(data: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(claimed(data))
        except FolderInUse:
            raise CannotServe(
                f"a server is already running on {data}; `headway status` asks it, and another needs its own --data"
            ) from None
        except OSError as error:
            raise CannotServe(f"cannot use the data folder {data}: {error.strerror}") from None
        yield


def _listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise CannotServe(f"cannot listen on {host} port {port}: {cause}; choose with --host and --port") from None


@contextmanager
def _announced(data: Path, listener: socket.socket, scheme: str) -> Iterator[str]:
    """Hooks and commands on this host find the server through its data folder."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    try:
        (data / "url").touch(0o600)
        (data / "url").write_text(url + "\n")
    except OSError as error:
        raise CannotServe(f"cannot use the data folder {data}: {error.strerror}") from None
    try:
        yield url
    finally:
        (data / "url").unlink(missing_ok=True)
