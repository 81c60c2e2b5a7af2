"""What is wrong with Headway itself, for `headway doctor` and the Sources page."""

import logging
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from threading import Lock
from typing import Literal, get_args

from msgspec import Struct, json

from headway.install.commands import ServerOptions
from headway.model.records import Problem
from headway.runtimes.health import FormatWarning, LogHealth, format_warnings, without_folder

KEPT_PER_TOPIC = 50
SKIPPED_TYPES_LISTED = 20

Topic = Literal["database", "channel", "log", "config", "probe", "sender", "spool", "upstream", "internal"]
"""The part of Headway that a problem belongs to. Problems are listed in this order."""

_log = logging.getLogger(__name__)


class Diagnostics:
    """The current problems, by topic and key. Whoever sets one also clears it. Safe to use from any thread."""

    def __init__(self) -> None:
        self._problems: dict[Topic, dict[Hashable, str]] = {topic: {} for topic in get_args(Topic)}
        self.skipped: dict[str, int] = {}
        """The commonest types of unknown records in the recent logs, with their counts."""
        self.warnings: list[FormatWarning] = []
        self._lock = Lock()

    def set(self, topic: Topic, key: Hashable, message: str | None, *, log: bool = True) -> None:
        """Set a problem's message, or clear the problem with None. Only a change is logged."""
        with self._lock:
            problems = self._problems[topic]
            if problems.get(key) == message:
                return
            if message is None:
                del problems[key]
                return
            problems[key] = message
            if len(problems) > KEPT_PER_TOPIC:
                del problems[next(iter(problems))]
        if log:
            _log.warning(message, exc_info=topic == "internal")

    def clear(self, topic: Topic, key: Hashable) -> None:
        self.set(topic, key, None)

    def report_error(self, key: Hashable, message: str) -> None:
        """Record a bug in Headway. Call it while handling the exception, so that the traceback is logged."""
        self.set("internal", key, message)

    def get(self, topic: Topic, key: Hashable) -> str | None:
        return self._problems[topic].get(key)

    def problems(self, *topics: Topic) -> dict[Hashable, str]:
        """Return the messages of these topics, by key."""
        with self._lock:
            return {key: message for topic in topics for key, message in self._problems[topic].items()}

    def messages(self) -> list[str]:
        with self._lock:
            return [message for problems in self._problems.values() for message in problems.values()]

    def set_logs(self, logs: Collection[LogHealth], others: Iterable[Problem]) -> None:
        """Replace all that is known to be wrong with logs. `others` are the problems that belong to no one log."""
        problems = [*map(without_folder, others), *(problem for log in logs for problem in log.problems.values())]
        messages: dict[Hashable, str] = {(each.file, each.cause): str(each) for each in sorted(problems, key=str)}
        skipped = sum((log.skipped for log in logs), Counter[str]())
        self.skipped, self.warnings = dict(skipped.most_common(SKIPPED_TYPES_LISTED)), format_warnings(logs)
        with self._lock:
            self._problems["log"] = dict(islice(messages.items(), KEPT_PER_TOPIC))


class BlindPeriod(Struct, frozen=True):
    ended_at: datetime
    length_s: float


class SourcesStatus(Struct, frozen=True):
    """The reply of `GET /api/v1/sources`."""

    started_at: datetime
    channels: dict[str, datetime]
    """By source, when its latest evidence was observed."""
    blind: list[BlindPeriod]
    problems: list[str]
    skipped: dict[str, int]
    """Records of unknown types in runtimes' logs, by type."""
    tasks: list[str]
    """The names of the configured tasks."""
    stands_alone: bool
    """Whether the server is neither a collector nor on PostgreSQL."""
    warnings: list[FormatWarning] = []
    options: ServerOptions | None = None
    """Only for the server's own account."""


class ErrorReply(Struct):
    detail: str


def error_detail(body: bytes, default: str = "it gave no reason") -> str:
    """Return the cause in one of the server's error replies."""
    with suppress(ValueError):
        return json.decode(body, type=ErrorReply).detail
    return default
