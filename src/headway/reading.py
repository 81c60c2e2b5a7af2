"""Read logs once, as of one time."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, Protocol

from msgspec import Struct

from headway.config import Config, load_or_default
from headway.model.events import Instant
from headway.model.parsing import instant, time_or_age
from headway.model.records import Problem, Process
from headway.parallel import Pool, SharedReading
from headway.runtimes.api import Batch, Environment, File
from headway.runtimes.health import FormatWarning, format_warnings
from headway.runtimes.logs import Logs
from headway.runtimes.processes import is_alive
from headway.runtimes.tail import cause_of

RECENT_S = 24 * 3600.0

PathName = str | os.PathLike[str]
OnProgress = Callable[[str, int, int], None]
"""Called with the stage of the work, how much of it is done, and its total."""


class Backlog(Protocol):
    """Events that wait for a server, such as the spool's."""

    @property
    def key(self) -> bytes: ...

    def add_to(self, found: Batch, environment: Environment, now: Instant) -> int: ...


class Reading(Struct, frozen=True):
    batch: Batch
    """All that the logs gave."""
    now: Instant
    since: Instant | None
    looked_in: list[Path]
    """The usual folders, when no path was given."""
    config: Config
    is_present: bool
    """`now` is the real time, so repositories may be read as they are."""
    key: bytes = b""
    """The key of the fingerprints."""
    begun_on_server: int = 0
    """The spooled runs that were left out, since only a server has their start."""
    warnings: list[FormatWarning] = []
    pool: Pool | None = None
    """The workers that read it. They help to judge it too, until the pool is closed."""


def read(
    paths: Iterable[PathName],
    *,
    now: datetime | str | None = None,
    since: datetime | timedelta | str | None = None,
    config: Config | None = None,
    on_progress: OnProgress | None = None,
    backlog: Backlog | None = None,
    pool: Pool | None = None,
) -> Reading:
    """Read the given files and folders, or with none, the runtimes' recent logs.

    Raise ValueError for a bad time. What is wrong with the input itself is listed in `batch.problems`.
    """
    paths, clock = list(paths), time.time()
    at_last = isinstance(now, str) and now.strip().lower() == "last"
    at = clock if now is None or at_last else _instant(now)
    cutoff = _cutoff(since, at) if paths else _cutoff(since, at) or at - RECENT_S
    found, followed = Batch(), set[str]()
    hash_key = backlog.key if backlog else b""
    environment = Environment(
        key=hash_key, is_alive=_was_alive if at_last or at < clock else is_alive, followed=followed
    )
    config = config or _default_config(found)
    environment.prices.own, environment.round = config.rates, 0
    logs = Logs(environment, only_runtimes=not paths, on_size=partial(pool.expect, environment) if pool else None)
    shared, done = SharedReading(logs, pool or Pool()), 0

    def on_bytes(more: int) -> None:
        nonlocal done
        done += more
        if on_progress:
            on_progress("Reading", done, max(logs.size, done))

    with ExitStack() as cleanup:
        for recent in () if paths else logs.log_paths(cutoff or 0):
            logs.add(File(recent, str(recent)))
        for path in paths:
            try:
                logs.add_named(_as_file(os.fspath(path), cleanup))
            except OSError as error:
                found.problems += [*logs.take_problems(), Problem(os.fspath(path), None, cause_of(error))]
        found.problems += logs.take_problems()
        for batch in shared.read(on_bytes):
            found.extend(batch)
        followed.update(operation for operation, _ in found.folders)
        left_out = backlog.add_to(found, environment, time.time()) if backlog else 0
        if at_last:
            last = max(found.latest, max((event.observed_at for event in found.events), default=0))
            at = last if last > 0 else clock
            cutoff = _cutoff(since, at)
        elif now is None:
            # What was written while it was being read is not in the future.
            at = time.time()
        for batch in shared.settle(at):
            found.extend(batch)
    looked_in = [] if paths else [folder for runtime in logs.runtimes for folder in runtime.folders()[:1]]
    warnings = format_warnings(logs.health.values())
    return Reading(found, at, cutoff, looked_in, config, now is None, hash_key, left_out, warnings, pool)


def _default_config(found: Batch) -> Config:
    try:
        return load_or_default()
    except ValueError as error:
        place, _, cause = str(error).partition(": ")
        found.problems.append(Problem(place, None, cause))
        return Config()


def _was_alive(process: Process) -> bool | None:
    """Return None for a dead process: it may still have been alive at a past time."""
    return is_alive(process) or None


def _instant(value: datetime | str) -> Instant:
    return instant(value.isoformat() if isinstance(value, datetime) else value)


def _cutoff(since: datetime | timedelta | str | None, now: Instant) -> Instant | None:
    if isinstance(since, timedelta):
        return now - since.total_seconds()
    if isinstance(since, str):
        return time_or_age(since, now)
    return None if since is None else _instant(since)


def _as_file(name: str, cleanup: ExitStack) -> File:
    path = Path(os.path.expanduser(name))
    if name == "-":
        return File(_copy_of(sys.stdin.buffer, cleanup), "<stdin>")
    if path.is_file() or path.is_dir():
        return File(path, name)
    with path.open("rb") as pipe:
        return File(_copy_of(pipe, cleanup), name)


def _copy_of(pipe: BinaryIO, cleanup: ExitStack) -> Path:
    """Copy a pipe to a temporary file, because detecting its format reads it a first time."""
    copy = cleanup.enter_context(NamedTemporaryFile(prefix="headway-"))  # noqa: SIM115
    shutil.copyfileobj(pipe, copy)
    copy.flush()
    return Path(copy.name)
