"""Track what could not be read of a log, and tell when that is because its runtime has outgrown its reader."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from headway.engine.explain import counted, listing
from headway.model.events import Started
from headway.model.records import Problem
from headway.runtimes.api import Batch, Runtime
from headway.runtimes.coverage import coverage_of, title_of
from headway.runtimes.registry import is_built_in

PROBLEMS_KEPT = 5
# Runtimes add kinds of bookkeeping all the time, and those are a small share of a log.
MANY_UNKNOWN, MANY_UNKNOWN_SHARE = 10, 0.1
# This is enough in a short log, and in one so changed that not even its version could be read.
MOSTLY_UNKNOWN, MOSTLY_UNKNOWN_SHARE = 5, 0.5

_VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9}){0,5}", re.ASCII)


class FormatWarning(Struct, frozen=True):
    """A runtime's logs are of an untested version, and many of their records are unknown."""

    runtime: str
    message: str


class LogHealth:
    """The faults of one log since its reader began at the start."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.problems: dict[tuple[str, str], Problem] = {}
        """The first for each file and cause."""
        self.skipped: Counter[str] = Counter()
        self.records = 0
        self.version: tuple[int, ...] = ()
        """The newest that any of its runs states."""

    def add(self, batch: Batch) -> None:
        for problem in map(without_folder, batch.withdrawn):
            self.problems.pop((problem.file, problem.cause), None)
        for problem in map(without_folder, batch.problems):
            if len(self.problems) < PROBLEMS_KEPT:
                self.problems.setdefault((problem.file, problem.cause), problem)
        self.skipped.update(batch.skipped)
        # A reader that does not count its records gives about one event for each that it knows.
        self.records += max(batch.records or len(batch.events) + batch.skipped.total(), batch.skipped.total())
        stated = (event.versions.get("runtime") for event in batch.events if type(event) is Started and event.versions)
        self.version = max((self.version, *map(_parse_version, filter(None, stated))))

    @property
    def has_untested_format(self) -> bool:
        if not (self.skipped and (coverage := coverage_of(self.runtime))):
            return False
        unknown = self.skipped.total()
        mostly = unknown >= max(MOSTLY_UNKNOWN, MOSTLY_UNKNOWN_SHARE * self.records)
        if not self.version:
            return mostly
        many = unknown >= max(MANY_UNKNOWN, MANY_UNKNOWN_SHARE * self.records)
        return (many or mostly) and _is_newer(self.version, _parse_version(coverage.tested))


def without_folder(problem: Problem) -> Problem:
    """Return the problem under its file's own name. The names of its folders are private."""
    return replace(problem, file=PurePath(problem.file).name)


def format_warnings(logs: Iterable[LogHealth]) -> list[FormatWarning]:
    """Return one warning for each runtime that has logs in an untested format."""
    by_runtime: dict[str, list[LogHealth]] = {}
    for log in logs:
        if log.has_untested_format:
            by_runtime.setdefault(log.runtime.name, []).append(log)
    return [FormatWarning(name, _describe(own)) for name, own in sorted(by_runtime.items())]


def _describe(logs: list[LogHealth]) -> str:
    runtime, skipped = logs[0].runtime, sum((log.skipped for log in logs), Counter[str]())
    title, coverage = title_of(runtime), coverage_of(runtime)
    assert coverage
    if version := ".".join(map(str, max(log.version for log in logs))):
        lead = f"{title} {version} is newer than {coverage.tested}, the newest that was tested."
    else:
        lead = f"{title} may be newer than {coverage.tested}, the newest that was tested: its version is not stated."
    types = listing([name.partition(" ")[2] for name, _ in skipped.most_common()])
    return (
        f"{lead} In {counted(len(logs), 'log')}, {skipped.total():,} of {sum(log.records for log in logs):,} records"
        f" are of unknown types ({types}), so verdicts may be missing or wrong. Look for an upgrade of Headway"
        + ("." if is_built_in(runtime) else " and of this plug-in.")
    )


def _parse_version(text: str) -> tuple[int, ...]:
    """Return the numbers of a version such as `v1.20.0-alpha.3`, without those of a pre-release."""
    return tuple(map(int, found[0].split("."))) if (found := _VERSION.search(text)) else ()


def _is_newer(version: tuple[int, ...], tested: tuple[int, ...]) -> bool:
    # 1.2.0 is not newer than 1.2.
    return version > tested + (0,) * (len(version) - len(tested))
