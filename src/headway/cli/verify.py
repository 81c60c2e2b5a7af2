"""`headway verify`: run a run's checks again, or record a person's judgment."""

import os
from typing import Annotated, get_args

import typer

from headway.cli.options import AsJson, RunName
from headway.cli.output import console, fail, finish, print_json, run_title, styled_state
from headway.cli.remote import Data, Server, connected
from headway.config.values import unknown
from headway.model.events import CheckResult
from headway.model.records import Verification
from headway.wrapper import RUN_VARIABLE


def verify(
    name: RunName,
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Run only this check.")] = None,
    result: Annotated[
        str | None, typer.Option(metavar="passed|failed", help="Record your own result for a `judgment` check.")
    ] = None,
    uncertainty: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="0..1", help="How unsure you are of that result.")
    ] = None,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Run a finished run's checks again, or record your judgment.

    Exits with 0 if the run is then verified, 1 if it is not, and 2 if it cannot be checked.
    """
    if result is not None and (result := result.strip().lower()) not in get_args(CheckResult):
        fail(unknown("result", result, get_args(CheckResult)))
    # The server answers when the checks have finished, and each check has its own time limit.
    with connected(server, data, timeout_s=None) as remote:
        run = remote.run_named(name)
        if result and run.run == os.environ.get(RUN_VARIABLE):
            fail("a run cannot judge itself")
        reply = remote.act_on(run, "verify", Verification, check=check, result=result, uncertainty=uncertainty)
    if as_json:
        print_json(reply)
    else:
        out = console()
        out.paragraph(styled_state(reply.run.state), f"  {run_title(reply.run)}: {reply.run.why}")
        for each in reply.checked:
            out.paragraph(f"{each.check}: {each.result}: {each.detail}", indent=2)
    finish(needs_attention=reply.run.state != "verified")
