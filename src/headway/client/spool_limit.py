"""Keep the spool within its size, and record what that dropped for `headway doctor`.

Room is shared fairly: the program that holds the most loses first, and within it the largest instance, such as a
process or a conversation. That sender's files lose, oldest first: their activity; then the runs that did not fail;
then the rest. A file's name records how many of those stages it has been through.
"""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from headway.client import JsonObject, home, spool

REPORTED_FOR_S = 7 * 86400.0

_TRIMMED_TO = 0.9
_ENDINGS = ("claimed_done", "failed", "cancelled", "closed", "outcome_checked")
_LIFECYCLE = (*_ENDINGS, "started", "contract_bound", "joined", "resumed", "wait_started", "wait_ended")
_NAME = re.compile(r"(?P<id>[^-.]*-[^-.~]*)(?:-(?P<program>\w*)-(?P<instance>\w*))?")
_STAGE_MARK = "+"


class Dropped(NamedTuple):
    """What one program has lost."""

    events: int
    endings: int
    last_at: float


class _File(NamedTuple):
    path: str
    size: int
    stage: int
    program: str
    instance: str


def record_path(folder: str) -> str:
    return os.path.join(folder, "spool-dropped")


def dropped(folder: str) -> dict[str, Dropped]:
    """Return the recent losses, by program."""
    with suppress(ValueError, TypeError, AttributeError):
        losses = {name: Dropped(*each) for name, each in json.loads(home.read_text(record_path(folder)) or "").items()}
        return {name: each for name, each in losses.items() if time.time() - each.last_at < REPORTED_FOR_S}
    return {}


def trim(folder: str) -> None:
    """Drop events if the spool is too large, unless another process is doing so."""
    with suppress(OSError):
        descriptor = os.open(os.path.join(folder, "spool"), os.O_RDONLY)
        try:
            if spool.try_lock(descriptor):
                _trim(folder)
        finally:
            os.close(descriptor)


def _trim(folder: str) -> None:
    files = list(filter(None, map(_describe, spool.files(folder, suffix=""))))
    if sum(file.size for file in files) <= spool.MAX_BYTES:
        return
    losses, room = dropped(folder), _TRIMMED_TO * spool.MAX_BYTES
    try:
        while excess := {file for file in _beyond(files, room) if not spool.is_growing(file.path)}:
            files = [file for file in files if file not in excess]
            for file in excess:
                smaller, lost = _thin(file)
                files += [smaller] if smaller else []
                if lost:
                    events, endings, _ = losses.get(file.program, (0, 0, 0))
                    endings += sum(event.get("kind") in _ENDINGS for event in lost)
                    losses[file.program] = Dropped(events + len(lost), endings, time.time())
    finally:
        spool.store(record_path(folder), json.dumps(losses).encode())


def _describe(path: str) -> _File | None:
    """Return None for a file that is gone, unfinished, or not named as the spool names them."""
    with suppress(FileNotFoundError):
        if (name := _NAME.match(os.path.basename(path))) and not path.endswith(spool.PARTIAL):
            size, stage = max(os.stat(path).st_size, spool.BLOCK_BYTES), name["id"].count(_STAGE_MARK)
            return _File(path, size, stage, name["program"] or "unknown", name["instance"] or "")
    return None


def _beyond(files: list[_File], room: float) -> list[_File]:
    """Return the files that do not fit when the room is shared fairly."""
    ranked = sorted(files, key=lambda file: (file.stage, file.path), reverse=True)
    ranked = _interleaved(ranked, lambda file: (file.program, file.instance))
    ranked = _interleaved(ranked, lambda file: file.program)
    return [file for file in ranked if (room := room - file.size) < 0]


def _interleaved(files: list[_File], group_of: Callable[[_File], object]) -> list[_File]:
    """Order files so that their groups grow at the same rate. Each group keeps its own order."""
    sizes, reached = Counter[object](), {}
    for file in files:
        sizes[group := group_of(file)] += file.size
        reached[file.path] = sizes[group]
    return sorted(files, key=lambda file: reached[file.path])


def _thin(file: _File) -> tuple[_File | None, list[JsonObject]]:
    """Take a file to its next stage. Return what is left of it, and the events that it lost."""
    events, kept = spool.read(file.path), list[JsonObject]()
    if file.stage == 0:
        kept = [event for event in events if event.get("kind") in _LIFECYCLE]
    elif file.stage == 1:
        failed = [event.get("run") for event in events if event.get("kind") == "failed"]
        kept = [event for event in events if event.get("run") in failed]
    folder, name = os.path.split(file.path)
    path = os.path.join(folder, name.replace("-", "-" + _STAGE_MARK, 1))
    if kept:
        spool.store(path, spool.to_ndjson(kept))
    # A file that is already gone was taken by the server, whole.
    kept_ids = set(map(id, kept)) if spool.discard(file.path) else set(map(id, events))
    return _describe(path), [event for event in events if id(event) not in kept_ids]
