"""Read `sessions/<pid>.json`, in which each Claude Code process says whether it is busy, waiting or idle."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec

from headway.model.parsing import label
from headway.model.records import Process
from headway.runtimes.tail import Signature, decode, signature

_LISTING_SHARED_FOR_S = 0.1

_Milliseconds = Annotated[float, msgspec.Meta(ge=0, lt=1e14)]


class Status(msgspec.Struct, rename="camel", frozen=True):
    pid: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    session_id: str
    proc_start: Any = None
    pid_domain: Any = None
    started_at: _Milliseconds = 0
    name: Any = None
    name_source: Any = None
    status: Any = None
    waiting_for: Any = None
    status_updated_at: _Milliseconds = 0

    @property
    def title(self) -> str | None:
        """The name, if a person or a model wrote it. It is then content, unlike one made from the folder's name."""
        return self.name if isinstance(self.name, str) and self.name_source != "derived" else None

    @property
    def process(self) -> Process:
        start = None if self.proc_start is None else str(self.proc_start)
        return Process(self.pid, start, self.started_at / 1000 or None, label(self.pid_domain))


_decode_status = msgspec.json.Decoder(Status, strict=False).decode


class StatusFiles:
    """A cache of status files. Each is parsed again only when it has changed."""

    def __init__(self) -> None:
        self._cache: dict[Path, tuple[Signature, Status]] = {}
        self._listed: dict[Path, tuple[int | None, float, list[Status]]] = {}

    def in_folder(self, folder: Path, round: int | None = None) -> list[Status]:
        """Every conversation asks, so those of one round of reading share an answer for a moment."""
        listed_in, at, statuses = self._listed.get(folder, (None, 0.0, []))
        if round is None or round != listed_in or time.monotonic() > at + _LISTING_SHARED_FOR_S:
            # The folder also holds key files, which must not be read.
            statuses = [status for path in folder.glob("*.json") if (status := self.of(path))]
            self._listed[folder] = round, time.monotonic(), statuses
        return statuses

    def of(self, path: Path) -> Status | None:
        if (current := signature(path)) is None:
            self._cache.pop(path, None)
        elif path not in self._cache or self._cache[path][0] != current:
            # A file caught while it is being rewritten keeps its last value.
            with suppress(OSError, ValueError):
                self._cache[path] = current, decode(path.read_bytes(), _decode_status)
        return self._cache[path][1] if path in self._cache else None
