"""`headway run`: wrap a command in a run."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from headway.cli.options import ConfigFile, load_config
from headway.cli.output import fail
from headway.engine.explain import printable, state_text
from headway.model.parsing import duration

if TYPE_CHECKING:
    from headway.wrapper.plan import Plan
    from headway.wrapper.session import Outcome

# Options after the wrapped command's name belong to that command, even without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The command and its arguments, after `--`.")],
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Apply this task from headway.toml.")] = None,
    expect_file: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="The command must write this file and not leave it blank.")
    ] = None,
    expect_command: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="This shell command must then exit with 0.")
    ] = None,
    expect_url: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="This URL must then answer with a 2xx status.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The agent's name.  [default: its task's, or the command's]")
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long it may go without progress.  [default: its task's, or 5m]"),
    ] = None,
    config: ConfigFile = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print nothing on success.")] = False,
) -> None:
    """Run a command, and check that it did its job.

    Each --expect option can be repeated. Exits with the command's code if that is not 0, with 1 if a check did not
    pass, and otherwise with 0.
    """
    from headway.wrapper.plan import Expectations, plan
    from headway.wrapper.session import WrappedRun

    try:
        planned = plan(
            load_config(config),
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
    outcome = WrappedRun(planned, lambda warning: _report(f"headway: {warning}")).run(command)
    if outcome.exit_code or outcome.record.attention or not quiet:
        _print_outcome(planned, outcome)
    raise typer.Exit(outcome.exit_code)


def _print_outcome(planned: "Plan", outcome: "Outcome") -> None:
    record = outcome.record
    _report(f"headway: {state_text(record.state)}: {record.why} (run {record.run})")
    option_of = {check.title: option for option, check in planned.expected.items()}
    for name in planned.started.checks if record.state not in ("failed", "cancelled") else ():
        if (finding := outcome.findings.get(name)) is None:
            _report(f"  {name}: waits for a person; see `headway verify --help`")
        elif finding.result != "passed" and finding.cause != "nothing_changed":
            _report(f"  {option_of.get(name, name)}: {finding.result}: {finding.detail}")
            for line in finding.output.splitlines():
                _report(f"    | {line.expandtabs()}")
    for name in record.findings:
        _report(f"  finding: {state_text(name)}")


def _report(line: str) -> None:
    """Print to standard error, since standard output is the command's. A closed pipe must not change the exit code."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)
