"""Commands that can read logs or ask a server: which to do, and which run a name means."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from headway.cli.options import fail
from headway.cli.remote import NoServer, Remote, asking, data_path
from headway.client import home
from headway.engine.explain import printable, short_id
from headway.model.records import RunRecord

CANDIDATES_SHOWN = 10

Answer = TypeVar("Answer")

RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id or its beginning, OPERATION/RUN, or an agent's name.")
]


def from_server(
    ask: Callable[[Remote], Answer | None], server: str | None, data: Path | None, *, needs_logs: bool
) -> Answer | None:
    """None means that logs are to be read: no server was named, and none that is running has an answer."""
    if server or data:
        if needs_logs:
            fail("paths, --now, --window and --config are for reading logs, so they do not go with --server or --data")
        with asking(server, data) as remote:
            return ask(remote) or fail("the server has no such run")
    if not needs_logs and home.server_url(str(data_path(None))):
        with suppress(NoServer), closing(Remote()) as remote:
            return ask(remote)
    return None


def find_run(name: str, runs: Sequence[RunRecord]) -> RunRecord:
    found = (
        [run for run in runs if name in (run.run, f"{run.operation}/{run.run}")]
        or [run for run in runs if name == run.agent]
        or [run for run in runs if run.run.startswith(name) or short_id(run.run) == name]
        or [run for run in runs if run.operation.startswith(name)]
    )
    if not found:
        fail(
            f"no run is called {name!r}. Give the same paths and times as to `headway check`; its --all lists the runs."
        )
    if len(found) > 1:
        choices = [f"{run.operation}/{run.run}  ({run.agent}, {run.state})" for run in found[:CANDIDATES_SHOWN]]
        fail("\n  ".join([f"{name!r} fits {len(found):,} runs. Name one:", *map(printable, choices)]))
    return found[0]
