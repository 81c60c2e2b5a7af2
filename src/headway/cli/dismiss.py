"""`headway dismiss`"""

from typing import Annotated

import typer

from headway.cli.choosing import find_run
from headway.cli.options import fail
from headway.cli.output import console, plain, title
from headway.cli.remote import Data, Server, asking, segment
from headway.engine.explain import state_text
from headway.model.records import RunRecord


def dismiss(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="A run's id or its beginning, OPERATION/RUN, or an agent's name."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every run that needs attention now.")] = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Say that you have seen a run. It keeps its verdict, and needs attention again only if that changes."""
    if bool(names) == everything:
        fail("name the runs to dismiss, or give --all")
    with asking(server, data) as remote:
        if names:
            runs = [find_run(name, remote.runs(name=name, attention=True) or remote.runs(name=name)) for name in names]
        else:
            runs = remote.runs(attention=True)
        out = console()
        for run in runs:
            if run.attention:
                remote.ask("POST", f"runs/{segment(run.run)}/dismiss", RunRecord, operation=run.operation)
            said = "Dismissed" if run.attention else "Nothing to dismiss for"
            out.print(plain(f"{said} {title(run)}: {state_text(run.state)}."), soft_wrap=True)
        if not runs:
            out.print("Nothing needs attention.")
