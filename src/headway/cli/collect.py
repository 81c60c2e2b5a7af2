"""`headway collect`"""

import os
import socket
from typing import Annotated

import typer

from headway.cli.options import ConfigFile, load_config
from headway.cli.output import fail
from headway.cli.remote import Data, data_path
from headway.client import credentials


def collect(
    server: Annotated[str, typer.Option(metavar="URL", help="The central server. Its token is in HEADWAY_TOKEN.")],
    name: Annotated[str | None, typer.Option(help="What to call this host.  [default: its hostname]")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The loopback port for this host's agents.")] = 4318,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Watch this host for a central server. It runs this host's checks, and sends the evidence without content."""
    from headway.cluster.forwarder import Upstream
    from headway.config import default_path
    from headway.web import server as serving

    if not server.lower().startswith(("http://", "https://")):
        fail("--server must begin with https:// or http://")
    loaded = load_config(config)
    upstream = Upstream(server.rstrip("/"), credentials.env_token(), name or socket.gethostname())
    # Checks run the agents' own code, which must not inherit the right to verify.
    os.environ.pop(credentials.TOKEN_VARIABLE, None)

    def announce(url: str, _: str | None) -> None:
        print(f"Headway is listening on {url}, and reports to {upstream.url} as {upstream.host}.", flush=True)

    path = config.expanduser() if config else default_path()
    try:
        serving.serve("127.0.0.1", port, data_path(data), loaded, path, None, announce, upstream=upstream)
    except serving.CannotServe as error:
        fail(str(error).replace("--host and ", ""))
    except KeyboardInterrupt:
        pass
