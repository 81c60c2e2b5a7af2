"""`headway serve`"""

from pathlib import Path
from typing import Annotated

import typer

from headway.cli.options import ConfigFile, load_config
from headway.cli.output import fail, report_error
from headway.cli.remote import Data, DatabaseUrl, data_path


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, tokens are required.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, or 0 for any that is free.")] = 4318,
    grpc_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="For OTLP/gRPC, with the grpc extra.  [default: 4317 beside 4318]"),
    ] = None,
    data: Data = None,
    config: ConfigFile = None,
    database: DatabaseUrl = None,
    require_token: Annotated[
        bool, typer.Option("--require-token", help="Require tokens on loopback too. Use this behind a proxy.")
    ] = False,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this certificate.")] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's key, if it is separate.")
    ] = None,
) -> None:
    """Watch your agents live. It follows their logs, takes in events and OTLP, and keeps every verdict current."""
    from headway.config import default_path
    from headway.runtimes.registry import load_runtimes
    from headway.web import server
    from headway.web.access import is_loopback

    loaded = load_config(config)
    folder = data_path(data)
    config_path = config.expanduser() if config else default_path()
    options = server.ListenOptions(require_token, tls_cert, tls_key, grpc_port)

    def announce(url: str, grpc: str | None) -> None:
        also = f" and for OTLP/gRPC on {grpc}," if grpc else ""
        print(f"Headway is listening on {url},{also} with its data in {folder}.")
        if not any(path.is_dir() for runtime in load_runtimes()[0] for path in runtime.folders()):
            print("No agent's logs were found here. To see Headway at work, try `headway demo`.")
        print("`headway status` shows the runs, and `headway doctor` what it can and cannot see.", flush=True)
        if not (is_loopback(host) or tls_cert):
            report_error("tokens cross the network unencrypted: give --tls-cert, or put a proxy with TLS in front")

    try:
        server.serve(host, port, folder, loaded, config_path, database, announce, options)
    except server.CannotServe as error:
        fail(str(error))
    except KeyboardInterrupt:
        pass
