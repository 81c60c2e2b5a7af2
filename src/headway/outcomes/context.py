"""Where and for how long a check or probe may look, and what it finds."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from threading import Event, Thread
from typing import TypeVar
from unicodedata import normalize

from msgspec import Struct, field
from msgspec.structs import replace

from headway.model.events import CheckResult, Instant
from headway.model.time import duration_text

Seen = TypeVar("Seen")
Stamp = tuple[int, int, int]
"""A file's inode, size and time of change."""

NO_FOLDER = "the run's folder is not known; give its task a `folder`"

_WIND_DOWN_S = 1.0


class CannotTellError(Exception):
    """The look could not be taken. The message may become evidence, so it holds no path, URL or output."""


class Finding(Struct, frozen=True):
    result: CheckResult
    detail: str
    """In Headway's own words and numbers, so that it is safe in a reply."""
    uncertainty: float | None = None
    output: str = ""
    """The end of a command's output, for the terminal of the person who ran it and nowhere else."""


class Period(Struct):
    since: Instant
    until: Instant = float("inf")


class CheckContext(Struct, frozen=True, kw_only=True):
    folder: Path | None
    began_at: Instant
    allows_commands: bool = True
    no_folder_because: str = NO_FOLDER
    before: Mapping[str, Mapping[Path, Stamp]] = field(default_factory=dict)
    """By a check's path, the files that it named before the run began. Only a wrapper is there in time to look."""
    commands_ran: list[Period] = field(default_factory=list)
    """When the run's own checks were running commands. What was written then may not be the agent's work."""
    called_off: Event = field(default_factory=Event)
    deadline: float = float("inf")
    """On the monotonic clock."""

    def require_folder(self) -> Path:
        if self.folder is None:
            raise CannotTellError(self.no_folder_because)
        if not os.path.isdir(self.folder):
            raise CannotTellError("its folder does not exist")
        return self.folder

    def time_left(self) -> float:
        if self.called_off.is_set():
            raise CannotTellError("it was called off")
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left


def passed(detail: str) -> Finding:
    return Finding("passed", detail)


def failed(detail: str) -> Finding:
    return Finding("failed", detail)


def spellings(text: str) -> set[str]:
    """An accented letter can be written in two ways that look alike."""
    return {text, normalize("NFC", text), normalize("NFD", text)}


def look(at: Callable[[CheckContext], Seen], site: CheckContext, timeout_s: float) -> Seen:
    """Raise CannotTellError for whatever goes wrong. A dead mount or name server can block past any timeout."""
    limited = replace(site, deadline=min(site.deadline, time.monotonic() + timeout_s))
    seen: Future[Seen] = Future()

    def work() -> None:
        try:
            seen.set_result(at(limited))
        except Exception as error:
            seen.set_exception(error)

    Thread(target=work, name="headway-look", daemon=True).start()
    try:
        return seen.result(timeout_s + _WIND_DOWN_S)
    except CannotTellError:
        raise
    except TimeoutError:
        raise CannotTellError(f"it ran past its time limit of {_limit_text(timeout_s)}") from None
    except OSError as error:
        raise CannotTellError(f"the system said: {error.strerror or type(error).__name__}") from None
    except Exception as error:
        raise CannotTellError(f"it broke off with {type(error).__name__}") from error


def _limit_text(seconds: float) -> str:
    return f"{seconds:g}s" if seconds < 60 else duration_text(seconds)
