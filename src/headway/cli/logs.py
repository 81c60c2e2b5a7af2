"""Read logs for a command, with a progress bar if that takes long."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from headway.cli.output import failing_on, report_error
from headway.config import Config
from headway.engine.explain import counted, listing
from headway.parallel import Pool
from headway.reading import OnProgress, Reading, read
from headway.spooled import Spool

if TYPE_CHECKING:
    from rich.progress import Progress

PROGRESS_BAR_DELAY_S = 0.7


@contextmanager
def reading_logs(
    paths: list[str] | None, now: str | None, since: str | None, config: Config | None = None
) -> Iterator[tuple[Reading, OnProgress]]:
    """Yield what was read, and a callback that keeps the progress bar moving while the caller judges it."""
    # Events are millions of small, long-lived objects, which the garbage collector would scan again and again.
    gc.set_threshold(50_000, 20, 100)
    show_at, on_terminal = time.monotonic() + PROGRESS_BAR_DELAY_S, sys.stderr.isatty()

    @cache
    def bar() -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        progress = cleanup.enter_context(Progress(console=Console(stderr=True), transient=True))
        progress.add_task("")
        return progress

    def on_progress(stage: str, done: int, total: int) -> None:
        if on_terminal and time.monotonic() >= show_at:
            bar().update(bar().task_ids[0], description=stage, completed=done, total=total)

    with ExitStack() as cleanup, Pool() as pool:
        with failing_on(ValueError, prefix="--since: "):
            spool = None if paths else Spool()
            reading = read(
                paths or (), now=now, since=since, config=config, on_progress=on_progress, backlog=spool, pool=pool
            )
        yield reading, on_progress
    for warning in reading.warnings:
        report_error(warning.message)


def no_runs_notes(command: str, reading: Reading) -> list[str]:
    if not reading.looked_in:
        return ["No runs found."]
    return [
        f"No recent runs in {listing([str(folder) for folder in reading.looked_in])}.",
        f"Look further back with `headway {command} --since 7d`, or name a log: `headway {command} PATH`.",
        f"To see Headway at work, try the examples in its repository: `headway {command} examples --now last`.",
    ]


def later_events_note(count: int) -> str:
    return f"Left out {counted(count, 'event')} dated after the time of judging. Pass `--now last` to include all."
