"""Check the files that a run should have written."""

import glob
import hashlib
import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from headway.config.checks import FileCheck
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, Stamps, failed, passed, unicode_forms
from headway.runtimes.tail import without_bom

MAX_PARSED = 64 << 20
_CHUNK = 1 << 20
# The resolution of file times, which is two seconds on some file systems.
_TICK_S, _COARSE_TICK_S = 0.01, 2.0


def matching(pattern: str, context: CheckContext) -> list[Path]:
    """Return the matching files, newest first. Only `*` is a wildcard, since `[` and `?` are common in names."""
    pattern = os.path.expanduser(pattern)
    base = Path("/") if os.path.isabs(pattern) else context.require_folder()
    names = [pattern]
    if "*" in pattern:
        names = glob.glob(glob.escape(pattern).replace("[*]", "*"), root_dir=base, recursive=True)
    times = {}
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = (base / name).stat()
            if stat.S_ISREG(status.st_mode):
                times[base / name] = status.st_mtime
            elif "*" not in pattern:
                raise CannotTellError("its path names a folder or a device, not a file")
    return sorted(times, key=times.__getitem__, reverse=True)


def stamps(pattern: str, context: CheckContext) -> Stamps:
    return {path: _stamp(path.stat()) for path in matching(pattern, context)}


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def has_changed(path: Path, pattern: str, context: CheckContext) -> bool:
    status, before = path.stat(), context.before.get(pattern)
    # A file that was only renamed, as by a rotation of reports, keeps its stamp.
    if not (_is_dated_within_run(status, context) if before is None else _stamp(status) not in before.values()):
        return False
    if any(period.since - _TICK_S <= status.st_ctime <= period.until for period in context.commands_ran):
        raise CannotTellError("the file was written while another check's command ran, so that may have written it")
    return True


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
            reports.append(CheckReport("inconclusive", str(cause)))
        if reports[-1].result == "passed":
            return reports[-1]
    inconclusive = [report for report in reports if report.result == "inconclusive"]
    return next(iter(inconclusive or reports), failed("the file does not exist"))


def _check_one(path: Path, check: FileCheck, context: CheckContext) -> CheckReport:
    if check.changed and not has_changed(path, check.path, context):
        return failed("the file has not changed during this run")
    if not check.allow_empty and _is_blank(path):
        return failed("the file is empty")
    if check.sha256 and sha256(path, context) != check.sha256.lower():
        return failed("the file has another hash")
    if check.valid_json and not _is_json(path):
        return failed("the file is not valid JSON")
    if check.contains and not _contains(path, check.contains, context):
        return failed("the file lacks the expected text")
    return passed("the file was written during this run" if check.changed else "the file is as expected")


def _is_blank(path: Path) -> bool:
    """Return whether the file holds only white space, as after `echo "$nothing" > report`."""
    with path.open("rb") as file:
        return not without_bom(file.read(_CHUNK)).strip() and not file.read(1)


def sha256(path: Path, context: CheckContext) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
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
