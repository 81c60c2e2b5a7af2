"""`headway verify`"""

import os
from contextlib import closing
from pathlib import Path
from typing import Annotated, get_args

import typer

from headway.cli.choosing import find_run
from headway.cli.options import AsJson, fail
from headway.cli.output import ALL_QUIET, NEEDS_ATTENTION, console, indented, plain, print_json, styled_state, title
from headway.cli.remote import Data, NoServer, Remote, Server, segment
from headway.model.events import CheckResult
from headway.outcomes.verification import Verification
from headway.wrapper import RUN_VARIABLE


class _PatientRemote(Remote):
    """The server answers when the checks have ended, and each has a time limit of its own."""

    def __init__(self, server: str | None, data: Path | None) -> None:
        import httpx

        super().__init__(server, data)
        self._client.timeout = httpx.Timeout(self._client.timeout.connect, read=None)


def verify(
    name: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's id or its beginning, OPERATION/RUN, or an agent's name.")
    ],
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Only this check.")] = None,
    result: Annotated[
        str | None, typer.Option(metavar="passed|failed", help="Record your own judgment, for a `judgment` check.")
    ] = None,
    uncertainty: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="0..1", help="How unsure you are of that judgment.")
    ] = None,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Have the server run a finished run's checks again now, or record your own judgment of it.

    Exits with 0 if the run is then verified, 1 if it is not, and 2 if it cannot be checked.
    """
    from headway.config.values import unknown

    if result is not None and (result := result.strip().lower()) not in get_args(CheckResult):
        fail(unknown("result", result, get_args(CheckResult)))
    try:
        with closing(_PatientRemote(server, data)) as remote:
            run = find_run(name, remote.runs(name=name, attention=True) or remote.runs(name=name))
            if result and run.run == os.environ.get(RUN_VARIABLE):
                fail("a run cannot judge itself")
            asked = {"operation": run.operation, "check": check, "result": result, "uncertainty": uncertainty}
            found = remote.ask("POST", f"runs/{segment(run.run)}/verify", Verification, **asked)
    except NoServer as error:
        fail(str(error))
    if as_json:
        print_json(found)
    else:
        out = console()
        indented(out, styled_state(found.run.state) + plain(f"  {title(found.run)}: {found.run.why}"), 0)
        for each in found.checked:
            indented(out, plain(f"{each.check}: {each.result}: {each.detail}"), 2)
    raise typer.Exit(ALL_QUIET if found.run.state == "verified" else NEEDS_ATTENTION)
