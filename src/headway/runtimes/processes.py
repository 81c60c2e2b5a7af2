"""Tell whether a process that a runtime's file names is still running."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headway.model.records import Process

# The boot time that a process's age is measured from drifts as the clock is adjusted.
_CLOCK_SLACK_S = 60.0

LOCK_TABLE = Path("/proc/locks")
# The table is read a page at a time, so a lock is missed if an earlier one is released between two pages.
_READINGS = 3


def is_alive(process: Process) -> bool | None:
    """Return None if this host cannot tell. The start time is compared too, because process ids are reused."""
    found = _is_running(process)
    if _is_in_another_namespace(process) and not (found and process.start):
        return None
    return found


def flock_holders(path: Path) -> Iterator[int]:
    """Yield the processes that Linux lists with an `flock` on the file's inode. This takes no lock."""
    with suppress(OSError):
        # Devices are not compared: btrfs and overlays give `stat` another than the table.
        entry = re.compile(rf"^\d+: FLOCK +\w+ +\w+ +([1-9]\d*) \w+:\w+:{path.stat().st_ino} ", re.MULTILINE)
        for _ in range(_READINGS):
            yield from map(int, entry.findall(LOCK_TABLE.read_text()))


def _is_running(process: Process) -> bool | None:
    # Imported late: a check of finished logs looks at no process.
    import psutil

    try:
        running = psutil.Process(process.pid)
        if running.status() == psutil.STATUS_ZOMBIE:
            return False
        if process.start and process.start.isdecimal() and (ticks := _start_ticks(process.pid)):
            return ticks == process.start
        return process.seen_at is None or running.create_time() <= process.seen_at + _CLOCK_SLACK_S
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def _start_ticks(pid: int) -> str | None:
    """Return the process's start in Linux's clock ticks, which no change of the clock affects."""
    with suppress(OSError):
        # The second field is the program's name, which may hold spaces and brackets.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    return None


def _is_in_another_namespace(process: Process) -> bool:
    """Return whether the process is in a container, where its id means something else than here."""
    if not process.namespace or "pid:[" not in process.namespace:
        return False
    with suppress(OSError):
        return not process.namespace.endswith(os.readlink("/proc/self/ns/pid"))
    return True
