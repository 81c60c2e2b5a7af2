"""Tell whether a wrapped command is busy, and how long its earlier runs took."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from headway.config.checks import Check, FileCheck, JunitCheck
from headway.outcomes.checks.file import matching
from headway.outcomes.context import CannotTellError, CheckContext, with_timeout
from headway.outcomes.workspace.host import RecordFolder

BUSY_SHARE_OF_A_CORE = 0.01
DURATIONS_KEPT, DURATIONS_NEEDED = 10, 2
DURATIONS_KEPT_S = 90 * 86400.0

# An idle event loop wakes itself with writes of this size.
_WAKE_UP_BYTES = 8
_FILES_WITHIN_S = 2.0


class _Totals(NamedTuple):
    at: float
    cpu_s: float
    written: int
    checked_bytes: int


class Activity:
    def __init__(self, checks: Sequence[tuple[Check, CheckContext]]) -> None:
        self._files = [(check.path, each) for check, each in checks if isinstance(check, FileCheck | JunitCheck)]
        self._last: _Totals | None = None

    def is_busy(self, pid: int | None) -> bool:
        """Return whether the command's processes have computed or written, or a checked file has grown, since last."""
        last, now = self._last, _Totals(time.monotonic(), *_usage(pid), self._checked_bytes())
        self._last = now
        return last is not None and (
            now.cpu_s - last.cpu_s > BUSY_SHARE_OF_A_CORE * (now.at - last.at) + 0.01
            or now.written > last.written
            or now.checked_bytes > last.checked_bytes
        )

    def _checked_bytes(self) -> int:
        total = 0
        for pattern, context in self._files:
            with suppress(CannotTellError):
                total += with_timeout(partial(_size, pattern), context, _FILES_WITHIN_S)
        return total


def _size(pattern: str, context: CheckContext) -> int:
    return sum(path.stat().st_size for path in matching(pattern, context))


def _usage(pid: int | None) -> tuple[float, int]:
    """Return the processor time and the bytes written of a process and its descendants, living or reaped."""
    cpu_s, written, processes = 0.0, 0, []
    with suppress(psutil.Error):
        processes = [top := psutil.Process(pid), *top.children(recursive=True)] if pid else []
    for process in processes:
        with suppress(psutil.Error, AttributeError):
            cpu_s += sum(process.cpu_times()[:4])
            counts = process.io_counters()
            written += max(counts.write_chars - _WAKE_UP_BYTES * counts.write_count, 0)
    return cpu_s, written


class Durations:
    """How long the latest successful runs of one job took on this host. `name` is a keyed hash."""

    def __init__(self, data: Path, name: str) -> None:
        self._folder, self._name = RecordFolder(data / "durations", list[float], DURATIONS_KEPT_S), name
        self._earlier = self._folder.get(name) or []

    @property
    def longest_s(self) -> float | None:
        return max(self._earlier) if len(self._earlier) >= DURATIONS_NEEDED else None

    def add(self, took_s: float) -> None:
        self._folder.put(self._name, [*self._earlier, took_s][-DURATIONS_KEPT:])
