"""`headway config check`: validate headway.toml, and show what its tasks match."""

import os
import time
from collections import defaultdict
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from headway import api
from headway.cli.logs import reading_logs
from headway.cli.options import CONFIG_DEFAULT, Since, load_config
from headway.cli.output import Output, ago, console, fail, finish, local_time, print_problems, run_title
from headway.cli.remote import Data, NoServer, Remote, Server
from headway.config import Config, Task, default_path, review
from headway.config.schedule import slots_after
from headway.engine.explain import counted, short_id, state_text
from headway.model.events import DEFAULT_WINDOW_S
from headway.model.records import RunRecord
from headway.model.time import as_datetime, duration_text
from headway.outcomes.matching import task_for

MAX_RUNS = 5

config = typer.Typer(help="Validate headway.toml.", no_args_is_help=True)

File = Annotated[Path | None, typer.Argument(metavar="FILE", help=CONFIG_DEFAULT)]


@config.command()
def check(
    file: File = None,
    file_option: Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The same as FILE.")] = None,
    logs: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Match the runs in these logs.  [default: recent logs and the server]"),
    ] = None,
    since: Since = None,
    server: Server = None,
    data: Data = None,
) -> None:
    """Validate headway.toml, and show the runs that each task matches.

    It runs no checks or probes. Exits with 0 if the file is valid, and 2 if not.
    """
    path = file or file_option or default_path()
    if not (file or file_option or os.path.exists(path)):
        hint = "to use the one in this folder, name it" if os.path.exists(path.name) else "`headway init` writes one"
        fail(f"there is no {path}; {hint}")
    out, tasks = console(), load_config(path).tasks
    out.paragraph(f"{path} is valid: {counted(len(tasks), 'task')}.")
    if not tasks:
        return
    with reading_logs(logs, None, since) as (reading, on_progress):
        report = api.judge(replace(reading, config=Config()), DEFAULT_WINDOW_S, on_progress)
    print_problems(report.problems)
    runs = {run.key: run for run in report.runs}
    if not logs:
        with suppress(NoServer), closing(Remote(server, data)) as remote:
            runs |= {run.key: run for run in remote.runs(since=since or "1d")}
    runs_by_task: dict[str | None, list[RunRecord]] = defaultdict(list)
    for run in sorted(runs.values(), key=lambda run: run.started_at, reverse=True):
        task = task_for(tasks, run, reading.batch.folders.get(run.key))
        runs_by_task[task.name if task else None].append(run)
    for task in tasks:
        _print_task(out, task, runs_by_task[task.name])
    if unmatched := runs_by_task[None]:
        out.print()
        out.paragraph(f"No task matches {counted(len(unmatched), 'recent run')}. Their labels:")
        for labels in list(dict.fromkeys(map(_labels, unmatched)))[:MAX_RUNS]:
            out.paragraph(labels, indent=2)
    finish(needs_attention=False, problems=report.problems if logs else ())


def _print_task(out: Output, task: Task, runs: list[RunRecord]) -> None:
    out.print()
    out.paragraph((task.name, "bold"), (f"  version {task.hash}", "dim"))
    if task.window:
        out.paragraph(f"window: {duration_text(task.window)}", indent=2)
    if task.schedule and (slot := next(slots_after(task.schedule, time.time()), None)):
        out.paragraph(f"next slot: {local_time(as_datetime(slot.at))}", indent=2)
    for heading, definitions in (("progress", task.progress), ("checks", task.checks)):
        if definitions:
            out.paragraph(f"{heading}: " + ", ".join(f"{each.title} ({each.hash})" for each in definitions), indent=2)
    for caution in review.task_warnings(task):
        out.paragraph((f"caution: {caution}", "yellow"), indent=2)
    out.paragraph(f"matches {counted(len(runs), 'recent run')}", indent=2)
    for run in runs[:MAX_RUNS]:
        age = ago(run.started_at, datetime.now(UTC))
        out.paragraph(f"{short_id(run.run)}  {run_title(run)}, {age} ago: {state_text(run.state)}", indent=4)


def _labels(run: RunRecord) -> str:
    keys = ("agent", "runtime", "project", "job", "task")
    return ", ".join(f'{key} = "{value}"' for key in keys if (value := getattr(run, key)))
