"""`headway run`"""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headway.cli.options import fail
from headway.engine.explain import printable, state_text
from headway.model.parsing import duration

if TYPE_CHECKING:
    from headway.wrapper.plan import Plan
    from headway.wrapper.session import Outcome

# Whatever follows the command's name is the command's own, with or without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARGUMENT]...", show_default=False)],
    task: Annotated[str | None, typer.Option(metavar="NAME", help="A task of headway.toml.")] = None,
    expect_file: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="It must write this file, and not leave it empty.")
    ] = None,
    expect_command: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="This shell command must then exit with 0.")
    ] = None,
    expect_url: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="This page must then answer with a 2xx status.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to call it.  [default: the command's name]")
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long it may go without progress.  [default: its task's, or 5m]"),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A headway.toml.  [default: the one in your config folder]")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Say nothing if all is well.")] = False,
) -> None:
    """Run a command with heartbeats, probes and checks. Each --expect option may be repeated.

    Exits with the command's code if that is not 0, and else with 1 unless every check passed.
    """
    from headway.config import load_usual
    from headway.wrapper.plan import Expectations, plan
    from headway.wrapper.session import WrappedRun

    try:
        planned = plan(
            load_usual(config),
            command=command[0],
            task_name=task,
            agent=agent,
            expectations=Expectations(expect_file or (), expect_command or (), expect_url or ()),
            window_s=None if window is None else duration(window),
            unattended=not (sys.stdin and sys.stdin.isatty()),
            now=time.time(),
        )
    except ValueError as error:
        fail(str(error))
    except FileNotFoundError:
        fail("the current folder no longer exists")
    outcome = WrappedRun(planned, lambda warning: _say(f"headway: {warning}")).run(command)
    if outcome.exit_code or outcome.record.attention or not quiet:
        _print_outcome(planned, outcome)
    raise typer.Exit(outcome.exit_code)


def _print_outcome(planned: "Plan", outcome: "Outcome") -> None:
    record = outcome.record
    _say(f"headway: {state_text(record.state)}: {record.why} (run {record.run})")
    spelling = {check.title: words for words, check in planned.expected.items()}
    for name in planned.started.checks if outcome.record.state not in ("failed", "cancelled") else ():
        if (finding := outcome.findings.get(name)) is None:
            _say(f"  {name}: waits for a person; see `headway verify --help`")
        elif finding.result != "passed":
            _say(f"  {spelling.get(name, name)}: {finding.result}: {finding.detail}")
            for line in finding.output.splitlines():
                _say(f"    | {line.expandtabs()}")
    for name in record.findings:
        _say(f"  finding: {state_text(name)}")


def _say(line: str) -> None:
    """On standard error, for standard output is the command's. A closed pipe must not change the exit code."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)
