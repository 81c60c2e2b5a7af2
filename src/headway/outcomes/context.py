"""What every check and probe is given, and what a check returns."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock, Semaphore, Thread
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from unicodedata import normalize

from msgspec import Struct, field
from msgspec.structs import replace

from headway.config.checks import Check, GitCheck
from headway.model.events import CheckResult, Instant
from headway.model.time import duration_text

if TYPE_CHECKING:
    from headway.outcomes.workspace.inspection import Inspection

Result = TypeVar("Result")
CallSoon = Callable[[Callable[[Instant], None]], None]
"""Passes a function from a worker thread to a runner's owner, which calls it with the time, one call at a time."""

NO_FOLDER = "the run's folder is not known; give its task a `folder`"
CANCELLED = "it was cancelled"

_WIND_DOWN_S = 1.0
_POLL_S = 0.05


class TestRun(Struct, frozen=True):
    """What a command's output says of its tests."""

    total: int | None = None
    failing: int = 0
    signs: frozenset[str] = frozenset()
    """What tells this failure from another: the failing tests' names, or else the error lines."""


class CheckReport(Struct, frozen=True):
    result: CheckResult
    detail: str
    """Only Headway's own words and numbers, so that it is safe in evidence and alerts."""
    uncertainty: float | None = None
    cause: str | None = None
    """Why it did not pass, as a code."""
    tests: TestRun | None = None
    tests_removed: int = 0
    names: tuple[str, ...] = ()
    """The failing tests or the files concerned. They are content, and are shown only on this host."""
    output: str = ""
    """The end of a command's output. It is shown only in the terminal of the person who ran the command."""


class CannotTellError(Exception):
    """A check or probe has no answer. The message may become evidence, so it holds no path, URL or output."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.report = CheckReport("inconclusive", message, cause=cause)


class NotedFile(NamedTuple):
    """A checked file before the run."""

    stamp: tuple[int, int, int]
    """Its inode, size and modification time."""
    sha256: str | None
    watch: int | None


NotedFiles = dict[Path, NotedFile]


class Copy(NamedTuple):
    original: Path
    top: Path
    variables: Mapping[str, str]
    """To add to the environment of a command that runs there."""


class Period(Struct):
    since: Instant
    until: Instant = float("inf")


class CheckContext(Struct, frozen=True, kw_only=True):
    """Where a check or probe runs, and which changes it may credit to the run."""

    folder: Path | None
    began_at: Instant
    allows_commands: bool = True
    no_folder_because: str = NO_FOLDER
    names_folder: bool = False
    """The task names the folder, so changes outside it are not its concern."""
    task: str = ""
    checks: tuple[Check, ...] = ()
    """All of the task's checks."""
    guards: bool = False
    """The task matches the run only by its place, and promises nothing."""
    is_unattended: bool = False
    inspection: "Inspection | None" = None
    copy: Copy | None = None
    """The folder lies in this copy of the workspace."""
    before: Mapping[str, NotedFiles] = field(default_factory=dict)
    """By a check's path, the files that it matched before the run began, if Headway looked in time."""
    commands_ran: list[Period] = field(default_factory=list)
    """When the run's own checks were running commands. What was written then may not be the agent's work."""
    cancelled: Event = field(default_factory=Event)
    deadline: float = float("inf")
    """On the monotonic clock."""

    @property
    def needs_workspace(self) -> bool:
        """Whether the task's results depend on what the run changed."""
        return bool(self.checks) and (self.guards or any(isinstance(check, GitCheck) for check in self.checks))

    def require_folder(self) -> Path:
        if self.folder is None:
            raise CannotTellError(self.no_folder_because)
        if not os.path.isdir(self.folder):
            raise CannotTellError("its folder does not exist")
        return self.folder

    def time_left(self) -> float:
        """Return the seconds until the deadline. Raise if it has passed, or if the work was cancelled."""
        if self.cancelled.is_set():
            raise CannotTellError(CANCELLED)
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left


def passed(detail: str) -> CheckReport:
    return CheckReport("passed", detail)


def failed(cause: str, detail: str, names: Iterable[str] = ()) -> CheckReport:
    return CheckReport("failed", detail, cause=cause, names=tuple(names))


@contextmanager
def acquired(lock: "Lock | Semaphore", context: CheckContext) -> Iterator[None]:
    """Hold a lock. Raise if the work is cancelled while it waits."""
    while not lock.acquire(timeout=_POLL_S):
        context.time_left()
    try:
        yield
    finally:
        lock.release()


def unicode_forms(text: str) -> set[str]:
    """Return the text with its accents as they are, composed, and decomposed."""
    return {text, normalize("NFC", text), normalize("NFD", text)}


def with_timeout(work: Callable[[CheckContext], Result], context: CheckContext, timeout_s: float) -> Result:
    """Run `work` within a time limit, and turn any failure into CannotTellError.

    It has a thread of its own, because a dead mount or name server can block past any deadline.
    """
    limited = replace(context, deadline=min(context.deadline, time.monotonic() + timeout_s))
    result: Future[Result] = Future()

    def run() -> None:
        try:
            result.set_result(work(limited))
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, name="headway-attempt", daemon=True).start()
    try:
        return result.result(timeout_s + _WIND_DOWN_S)
    except TimeoutError:
        limit = f"{timeout_s:g}s" if timeout_s < 60 else duration_text(timeout_s)
        raise CannotTellError(f"it ran past its time limit of {limit}", "timeout") from None
    except Exception as error:
        raise cannot_tell(error) from None


def cannot_tell(error: Exception) -> CannotTellError:
    """Return any error as one whose message holds no content."""
    if isinstance(error, CannotTellError):
        return error
    if isinstance(error, OSError):
        return CannotTellError(f"the system said: {error.strerror or type(error).__name__}")
    return CannotTellError(f"it stopped with {type(error).__name__}")
