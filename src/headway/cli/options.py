"""The arguments that several commands share, and the reading of logs that they ask for."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from headway.cli.output import BAD_INPUT, complain
from headway.cli.progress import progress_bar
from headway.config import Config, load_usual
from headway.engine.explain import listing
from headway.model.parsing import duration, instant
from headway.reading import OnProgress, Reading, read


def _checked(parse: Callable[[str], object]) -> Callable[[str | None], str | None]:
    def check(text: str | None) -> str | None:
        try:
            if text is not None:
                parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        return text

    return check


Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PATH",
        help="Files, folders, .gz files, or - for standard input. With none, the last day's runs in the usual places.",
        show_default=False,
    ),
]
Now = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help="Judge as of this time, such as 2026-07-24T18:30:00Z, or `last` for the input's last time.",
        callback=_checked(lambda text: text.strip().lower() == "last" or instant(text)),
    ),
]
Since = Annotated[
    str | None,
    typer.Option(metavar="AGE|TIME", help="Leave out the runs with no evidence since then, such as 2h or 7d."),
]
Window = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION",
        help="How long a run that states no window may go without progress.  [default: 5m]",
        callback=_checked(duration),
    ),
]
ConfigFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A headway.toml.  [default: the one in your config folder]")
]
Everything = Annotated[bool, typer.Option("--all", help="Fold nothing away.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def fail(message: str) -> NoReturn:
    complain(message)
    raise typer.Exit(BAD_INPUT)


def nothing_found(command: str, reading: Reading) -> list[str]:
    if not reading.looked_in:
        return ["No runs found."]
    return [
        f"No recent runs in {listing([str(folder) for folder in reading.looked_in])}.",
        f"Look further back with `headway {command} --since 7d`, or name a log: `headway {command} PATH`.",
        f"To see Headway at work, try the examples in its repository: `headway {command} examples --now last`.",
    ]


def load_config(path: Path | None) -> Config:
    try:
        return load_usual(path)
    except ValueError as error:
        fail(str(error))


@contextmanager
def reading_logs(
    paths: list[str] | None, now: str | None, since: str | None, config: Config | None = None
) -> Iterator[tuple[Reading, OnProgress]]:
    # Evidence is millions of small objects that all stay alive, and the collector would walk them over and over.
    gc.set_threshold(50_000, 20, 100)
    with progress_bar() as on_progress:
        try:
            reading = read(paths or (), now=now, since=since, config=config, on_progress=on_progress)
        except ValueError as error:
            fail(f"--since: {error}")
        yield reading, on_progress
