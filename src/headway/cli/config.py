"""`headway config`"""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from headway.cli.options import Since, fail, reading_logs
from headway.cli.output import BAD_INPUT, ago, clock_time, console, indented, plain, print_problems, title
from headway.cli.remote import Data, NoServer, Remote, Server
from headway.engine.explain import counted, short_id, state_text
from headway.model.events import DEFAULT_WINDOW_S
from headway.model.records import RunRecord
from headway.model.time import as_datetime, duration_text

if TYPE_CHECKING:
    from headway.config import Task

RUNS_SHOWN = 5

config = typer.Typer(help="Work with headway.toml.", no_args_is_help=True, rich_markup_mode=None)


@config.command()
def check(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="[default: HEADWAY_CONFIG, or the one in your config folder]"),
    ] = None,
    named: Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The same as FILE.")] = None,
    logs: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Match the runs in these logs.  [default: the usual places and the server]"),
    ] = None,
    since: Since = None,
    server: Server = None,
    data: Data = None,
) -> None:
    """Validate headway.toml, and show which recent runs each task matches. No check or probe is run.

    Exits with 0 if it is valid, and 2 if not.
    """
    from headway import api
    from headway.config import Config, default_path, load
    from headway.config.review import cautions
    from headway.outcomes.matching import task_for

    path = file or named or default_path()
    if not (file or named or os.path.exists(path)):
        here = (
            "; to use the one in this folder, name it" if os.path.exists(path.name) else "; `headway init` writes one"
        )
        fail(f"there is no {path}{here}")
    try:
        loaded = load(path)
    except ValueError as error:
        fail(str(error))
    out = console()
    indented(out, plain(f"{path} is valid: {counted(len(loaded.tasks), 'task')}."), 0)
    if not loaded.tasks:
        return
    with reading_logs(logs, None, since) as (reading, on_progress):
        report = api.judge(replace(reading, config=Config()), DEFAULT_WINDOW_S, on_progress)
    print_problems(report.problems)
    runs = {(run.operation, run.run): run for run in report.runs}
    if not logs:
        with suppress(NoServer), closing(Remote(server, data)) as remote:
            runs |= {(run.operation, run.run): run for run in remote.runs(since=since or "1d")}
    matched: dict[str | None, list[RunRecord]] = {}
    for key, run in sorted(runs.items(), key=lambda item: item[1].started_at, reverse=True):
        task = task_for(loaded.tasks, run, reading.batch.folders.get(key))
        matched.setdefault(task.name if task else None, []).append(run)
    for task in loaded.tasks:
        out.print()
        indented(out, plain(task.name, "bold") + plain(f"  version {task.hash}", "dim"), 0)
        for line in _terms(task):
            indented(out, plain(line), 2)
        for caution in cautions(task):
            indented(out, plain(f"caution: {caution}", "yellow"), 2)
        own = matched.get(task.name, [])
        indented(out, plain(f"matches {counted(len(own), 'recent run')}"), 2)
        for run in own[:RUNS_SHOWN]:
            indented(out, plain(_line(run)), 4)
    if others := matched.get(None):
        out.print()
        indented(out, plain(f"No task matches {counted(len(others), 'recent run')}. Their labels:"), 0)
        for labels in list(dict.fromkeys(map(_labels, others)))[:RUNS_SHOWN]:
            indented(out, plain(labels), 2)
    if logs and report.problems:
        raise typer.Exit(BAD_INPUT)


def _terms(task: "Task") -> Iterator[str]:
    from headway.config.schedule import slots_after

    if task.window:
        yield f"window: {duration_text(task.window)}"
    if task.schedule and (slot := next(slots_after(task.schedule, time.time()), None)):
        yield f"next slot: {clock_time(as_datetime(slot.at))}"
    for heading, definitions in (("progress", task.progress), ("checks", task.checks)):
        if definitions:
            yield f"{heading}: " + ", ".join(f"{each.title} ({each.hash})" for each in definitions)


def _line(run: RunRecord) -> str:
    age = ago(run.started_at, as_datetime(time.time()))
    return f"{short_id(run.run)}  {title(run)}, {age} ago: {state_text(run.state)}"


def _labels(run: RunRecord) -> str:
    keys = ("agent", "runtime", "project", "job", "task")
    return ", ".join(f'{key} = "{value}"' for key in keys if (value := getattr(run, key)))
