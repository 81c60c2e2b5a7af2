"""Tell a file that was written again from one that was only touched. Its size and times cannot."""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from functools import cache
from io import BufferedReader
from pathlib import Path
from threading import Lock
from typing import Any

_IN_MODIFY, _IN_OVERFLOW, _IN_ONESHOT = 0x2, 0x4000, 0x80000000
_EVENT = struct.Struct("iIII")
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = -100, 0x800, 256, 80


class _Watcher:
    """One inotify instance for the whole process, since a user may have only a few."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._unwritten: set[int] = set()
        self._lock = Lock()

    def watch(self, path: Path) -> int | None:
        with self._lock:
            self._read_events()
            mask = ctypes.c_uint32(_IN_MODIFY | _IN_ONESHOT)
            if (watch := self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)) < 0:
                return None
            self._unwritten.add(watch)
            return int(watch)

    def was_written(self, watch: int) -> bool:
        with self._lock:
            self._read_events()
            return watch not in self._unwritten

    def _read_events(self) -> None:
        with suppress(OSError):
            while events := os.read(self._descriptor, 1 << 16):
                for watch, mask, _, _ in _EVENT.iter_unpack(events):
                    self._unwritten -= set(self._unwritten) if mask & _IN_OVERFLOW else {watch}


@cache
def _watcher() -> _Watcher:
    return _Watcher()


_watcher_lock = Lock()


def watch(path: Path) -> int | None:
    """Start watching a file for writes, where the system can."""
    with _watcher_lock:
        return _watcher().watch(path) if sys.platform == "linux" else None


def was_written(watch: int) -> bool:
    return _watcher().was_written(watch)


def looks_touched(status: os.stat_result) -> bool:
    """Return whether both of the file's times were set at once, as `touch` does and a write does not."""
    return status.st_atime_ns == status.st_mtime_ns == status.st_ctime_ns


def created_at(path: Path) -> float | None:
    """Return when the file was created, where the file system records that."""
    if sys.platform != "linux":
        return getattr(path.stat(), "st_birthtime", None)
    found, statx = ctypes.create_string_buffer(_STATX_SIZE), getattr(ctypes.CDLL(None), "statx", None)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found):
        return None
    seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
    return seconds + nanoseconds / 1e9 if struct.unpack_from("I", found)[0] & _STATX_BTIME else None


def open_quietly(path: Path) -> "BufferedReader[Any]":
    """Open a file without changing its access time, which only its owner may do."""
    is_owner = path.stat().st_uid == os.geteuid()
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NOATIME", 0) * is_owner))
