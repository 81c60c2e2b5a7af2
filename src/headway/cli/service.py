"""`headway service install` and `headway service remove`"""

from typing import Annotated

import typer

from headway.cli.connect import exit_on_install_error
from headway.cli.options import ConfigFile, load_config
from headway.cli.remote import Data, data_path

service = typer.Typer(
    help="Keep `headway serve` running across reboots, under systemd or launchd.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@service.command()
def install(
    host: Annotated[str | None, typer.Option(help="The address to listen on.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The port.  [default: 4318]")] = None,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Start the server now, and whenever you log in. Run it again to change the options."""
    from headway.install import service as system

    load_config(config)  # Fail now: a service that cannot start would report that only in its log.
    chosen = {"--host": host, "--port": port, "--config": config and config.expanduser().absolute()}
    options = [word for flag, value in chosen.items() if value is not None for word in (flag, str(value))]
    with exit_on_install_error():
        manager = system.install(data_path(data), options)
    print(f"The service is installed in {manager.path}.\n{manager.advice}")


@service.command()
def remove() -> None:
    """Stop the service and remove it. The data is kept."""
    from headway.install import service as system

    with exit_on_install_error():
        print("The service is removed." if system.remove() else "No service is installed.")
