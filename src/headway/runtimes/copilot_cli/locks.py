"""Find the processes that have a session open.

Each keeps `inuse.<pid>.lock` in the session's folder and deletes it when it exits, so a killed one leaves it behind.
"""

import re
from pathlib import Path
from typing import NamedTuple

from headway.model.records import Process
from headway.runtimes.copilot_cli import LOG_NAME
from headway.runtimes.processes import flock_holders
from headway.runtimes.tail import signature

_NAME = re.compile(r"inuse\.([1-9]\d{0,8})\.lock", re.ASCII)


class Lock(NamedTuple):
    path: Path
    process: Process

    @property
    def log(self) -> Path:
        return self.path.with_name(LOG_NAME)

    def is_held(self) -> bool:
        """Return whether Linux lists the `flock` that newer versions hold beside this file, even from a container."""
        return any(flock_holders(self.path.with_suffix(".hold")))


def locks_in(folder: Path, subfolders: str = "") -> list[Lock]:
    """Return the locks in a folder, or in the subfolders that match a pattern, oldest first."""
    found = [
        Lock(path, Process(int(name[1]), seen_at=status[0] / 1e9))
        for path in folder.glob(f"{subfolders}inuse.*.lock")
        if (name := _NAME.fullmatch(path.name)) and (status := signature(path))
    ]
    return sorted(found, key=lambda lock: lock.process.seen_at or 0)
