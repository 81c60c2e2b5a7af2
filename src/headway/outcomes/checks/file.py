"""Check the files that a run should have written."""

import glob
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NoReturn

from headway.config.checks import FileCheck
from headway.outcomes.checks import writes
from headway.outcomes.checks.blank import holds_nothing
from headway.outcomes.context import (
    CannotTellError,
    CheckContext,
    CheckReport,
    NotedFile,
    NotedFiles,
    failed,
    passed,
    unicode_forms,
)

MAX_PARSED = 64 << 20
BYTES_NOTED, FILES_WATCHED = 8 << 20, 64
_CHUNK = 1 << 20
# The resolution of file times, which is two seconds on some file systems.
_TICK_S, _COARSE_TICK_S = 0.01, 2.0


def matching(pattern: str, context: CheckContext) -> list[Path]:
    """Return the matching files, newest first. A folder stands for the files in it.

    Only `*` is a wildcard, since `[` and `?` are common in names.
    """
    base, pattern = _located(pattern, context)
    names = [pattern]
    if "*" in pattern:
        names = glob.glob(glob.escape(pattern).replace("[*]", "*"), root_dir=base, recursive=True)
    times = {}
    for path in (path for name in names for path in _with_contents(base / name, context)):
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.stat()
            if stat.S_ISREG(status.st_mode):
                times[path] = status.st_mtime
            elif path == base / pattern:
                raise CannotTellError("its path names a pipe or a device, not a file")
    return sorted(times, key=times.__getitem__, reverse=True)


def _located(pattern: str, context: CheckContext) -> tuple[Path, str]:
    pattern = os.path.expanduser(pattern)
    return Path("/") if os.path.isabs(pattern) else context.require_folder(), pattern


def _with_contents(path: Path, context: CheckContext) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
    for folder, _, names in os.walk(path):
        context.time_left()
        yield from (Path(folder, name) for name in names)


def note_files(pattern: str, context: CheckContext) -> NotedFiles:
    """Note the matching files before a run, and watch the newest of them for writes."""
    noted, budget = {}, BYTES_NOTED
    for index, path in enumerate(matching(pattern, context)):
        watch, status = writes.watch(path) if index < FILES_WATCHED else None, path.stat()
        budget -= max(status.st_size, BYTES_NOTED // FILES_WATCHED)
        noted[path] = NotedFile(_stamp(status), sha256(path, context) if budget >= 0 else None, watch)
    return noted


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def has_changed(path: Path, pattern: str, context: CheckContext) -> bool:
    return _change(path, pattern, context) in ("written", "rewritten")


def _change(path: Path, pattern: str, context: CheckContext) -> Literal["none", "touched", "rewritten", "written"]:
    """Say what happened to a file during the run. `rewritten` is a real write of the same bytes."""
    status, before = path.stat(), context.before.get(pattern)
    if before is None:
        if not _is_dated_within_run(status, context):
            return "none"
        if writes.looks_touched(status) and (writes.created_at(path) or context.began_at) < context.began_at - _TICK_S:
            return "touched"
    # A file that was only renamed, as by a rotation of reports, keeps its stamp.
    elif any(noted.stamp == _stamp(status) for noted in before.values()):
        return "none"
    if any(period.since - _TICK_S <= status.st_ctime <= period.until for period in context.commands_ran):
        raise CannotTellError("the file was written while another check's command ran, so that may have written it")
    noted = before.get(path) if before else None
    if not noted or noted.stamp[1] != status.st_size or (noted.sha256 and noted.sha256 != sha256(path, context)):
        return "written"
    was_written = not writes.looks_touched(status) if noted.watch is None else writes.was_written(noted.watch)
    if noted.stamp[0] == status.st_ino and not was_written:
        return "touched"
    return "rewritten" if noted.sha256 else "written"


def _is_dated_within_run(status: os.stat_result, context: CheckContext) -> bool:
    # Anyone can set mtime, even to the future, but nobody can set ctime.
    written_at = min(status.st_mtime, status.st_ctime)
    if written_at >= context.began_at:
        if status.st_mtime > status.st_ctime + _COARSE_TICK_S:
            raise CannotTellError("the file's modification time is in the future")
        return True
    if written_at + (_TICK_S if status.st_mtime_ns % 10**9 else _COARSE_TICK_S) > context.began_at:
        raise CannotTellError("the file was written too close to the run's start to tell which came first")
    if status.st_ctime >= context.began_at:
        raise CannotTellError("the file was moved, copied or had its mode changed in this run, but is dated earlier")
    return False


def check_file(check: FileCheck, context: CheckContext) -> CheckReport:
    """Pass if any file that matches the pattern passes."""
    reports = []
    for path in matching(check.path, context):
        context.time_left()
        try:
            reports.append(_check_one(path, check, context))
        except CannotTellError as cause:
            reports.append(cause.report)
        if reports[-1].result == "passed":
            return reports[-1]
    inconclusive = [report for report in reports if report.result == "inconclusive"]
    return next(iter(inconclusive or reports), failed("missing", "the file does not exist"))


def _check_one(path: Path, check: FileCheck, context: CheckContext) -> CheckReport:
    change = _change(path, check.path, context) if check.changed else None
    if change == "none":
        return failed("unchanged", "the file has not changed during this run")
    if change == "touched":
        return failed("unchanged", "the file was only touched, not written")
    with writes.open_quietly(path) as file:
        if not check.allow_empty and holds_nothing(file, context):
            return failed("blank", "the file is blank, or an archive that holds nothing")
    if check.sha256 and sha256(path, context) != check.sha256.lower():
        return failed("wrong_content", "the file has another hash")
    if check.valid_json and not _is_json(path):
        return failed("wrong_content", "the file is not valid JSON")
    if check.contains and not _contains(path, check.contains, context):
        return failed("wrong_content", "the file lacks the expected text")
    if change is None:
        return passed("the file is as expected")
    if not is_own(path, check.path, context):
        return failed("unchanged", "another run wrote the file")
    return passed(
        "the file was written " + ("again, with the same bytes" if change == "rewritten" else "during this run")
    )


def is_own(path: Path, pattern: str, context: CheckContext) -> bool:
    """Return whether it was this run that wrote the file. Raise if it may have been another."""
    return not context.inspection or context.inspection.is_own_file(path, Path(*_located(pattern, context)))


def sha256(path: Path, context: CheckContext) -> str:
    digest = hashlib.sha256()
    with writes.open_quietly(path) as file:
        while chunk := file.read(_CHUNK):
            context.time_left()
            digest.update(chunk)
    return digest.hexdigest()


def read_whole(path: Path) -> bytes:
    if path.stat().st_size > MAX_PARSED:
        raise CannotTellError(f"the file is too large to parse (over {MAX_PARSED >> 20} MB)")
    return path.read_bytes()


def _is_json(path: Path) -> bool:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    try:
        json.loads(read_whole(path), parse_constant=refuse, parse_int=str)
    except ValueError:
        return False
    return True


def _contains(path: Path, texts: Iterable[str], context: CheckContext) -> bool:
    unseen = [unicode_forms(text.replace("\r\n", "\n")) for text in texts]
    overlap, window, is_garbled = max(len(form) for forms in unseen for form in forms), "", False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while unseen and (chunk := file.read(_CHUNK)):
            context.time_left()
            window = window[-overlap:] + chunk
            is_garbled |= "\ufffd" in chunk
            unseen = [forms for forms in unseen if not any(form in window for form in forms)]
    if unseen and is_garbled:
        raise CannotTellError("the file is not UTF-8 text, so it may hold the expected text in another encoding")
    return not unseen
