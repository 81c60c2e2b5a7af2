"""`headway demo`: show the dashboard with scripted agents."""

from typing import Annotated

import typer

from headway.cli.output import fail


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, or 0 for any free port.")] = 0,
) -> None:
    """Show the dashboard with scripted agents in every state.

    It reads none of your logs or settings, and deletes its data when you stop it.
    """
    from headway.demo.runner import run_demo
    from headway.web.server import CannotServe

    def announce(url: str) -> None:
        print(f"The demo is at {url}")
        print("Its agents are scripted, and reach every state within a minute. Ctrl-C stops it.", flush=True)

    try:
        run_demo(port, announce)
    except CannotServe as error:
        fail(str(error).replace("--host and ", ""))
    except KeyboardInterrupt:
        pass
