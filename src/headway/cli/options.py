"""The arguments and options that several commands share."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from headway.cli.output import fail, failing_on
from headway.config import Config, load_or_default
from headway.engine.explain import printable, short_id
from headway.model.parsing import duration, instant
from headway.model.records import FOLLOW_UPS, RunRecord

MAX_CANDIDATES = 10
RUN_HELP = "A run's id or the start of it, OPERATION/RUN, or an agent's name."


def _validator(parse: Callable[[str], object]) -> Callable[[str | None], str | None]:
    """Return an option callback that rejects text on which `parse` raises ValueError."""

    def validate(text: str | None) -> str | None:
        try:
            if text is not None:
                parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        return text

    return validate


RunName = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PATH",
        help="Log files, folders, .gz files, or - for standard input.  [default: this machine's recent agent logs]",
    ),
]
Now = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help="Judge as of this time, such as 2026-07-24T18:30:00Z, or `last` for the last time in the input.",
        callback=_validator(lambda text: text.strip().lower() == "last" or instant(text)),
    ),
]
Since = Annotated[
    str | None, typer.Option(metavar="AGE|TIME", help="Leave out runs with no events since then, such as 2h or 7d.")
]
Window = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION",
        help="How long a run may go without progress, unless it sets its own window.  [default: 5m]",
        callback=_validator(duration),
    ),
]
CONFIG_DEFAULT = "[default: HEADWAY_CONFIG, or headway.toml in your config folder]"
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help=f"The configuration file.  {CONFIG_DEFAULT}")]
ShowAll = Annotated[bool, typer.Option("--all", help="List everything instead of summarising.")]
_FollowUp = StrEnum("_FollowUp", FOLLOW_UPS)  # type: ignore[misc]
FollowUps = Annotated[
    list[_FollowUp] | None,
    typer.Option("--follow-up", help="List only the finished runs that leave this to do. Repeat it for several."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_config(path: Path | None) -> Config:
    with failing_on(ValueError):
        return load_or_default(path)


def find_run(name: str, runs: Sequence[RunRecord]) -> RunRecord:
    """Return the one run that a RUN argument names, or exit with an error."""
    matches = (
        [run for run in runs if name in (run.run, f"{run.operation}/{run.run}")]
        or [run for run in runs if name in (run.agent, run.command)]
        or [run for run in runs if run.run.startswith(name) or short_id(run.run) == name]
        or [run for run in runs if run.operation.startswith(name)]
    )
    if not matches:
        fail(f"no run is called {name!r}. To list the runs, pass --all to `headway status` or `headway check`.")
    if len(matches) > 1:
        choices = [f"{run.operation}/{run.run}  ({run.agent}, {run.state})" for run in matches[:MAX_CANDIDATES]]
        fail("\n  ".join([f"{name!r} matches {len(matches):,} runs. Name one:", *map(printable, choices)]))
    return matches[0]
