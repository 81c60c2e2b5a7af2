"""Print for people and for programs. Names that come from agents are always printed as plain text."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NoReturn

import msgspec
import typer
from rich.console import Console
from rich.text import Text

from headway.engine.explain import counted, place_text, printable, short_id, state_text
from headway.model.records import Dismissal, Problem, RunRecord
from headway.model.time import duration_text
from headway.model.verdicts import State

EXIT_OK, NEEDS_ATTENTION, BAD_INPUT = 0, 1, 2
MAX_PROBLEMS = 50

_STYLES: dict[State, str] = {
    "working": "cyan",
    "waiting": "blue",
    "stuck": "bold red",
    "unreachable": "bold red",
    "false_success": "bold red",
    "failed": "red",
    "missed": "red",
    "uncertain": "yellow",
    "verified": "green",
    "unverified": "",
    "cancelled": "dim",
}

Part = str | tuple[str, str] | Text
"""A piece of a line: text, text with its style, or text that is already styled."""


def plain(text: str, style: str = "") -> Text:
    """Return text with its control characters escaped."""
    return Text(printable(text), style)


def styled(*parts: Part) -> Text:
    """Join the parts of a line, escaping control characters."""
    return Text().join(
        part if isinstance(part, Text) else plain(part) if isinstance(part, str) else plain(*part) for part in parts
    )


class Output(Console):
    def row(self, *parts: Part) -> None:
        """Print one line without wrapping it, so that ids and commands can be copied."""
        self.print(styled(*parts), soft_wrap=True)

    def paragraph(self, *parts: Part, indent: int = 0) -> None:
        """Print wrapped and indented text, without the trailing spaces that Rich's padding adds."""
        for line in styled(*parts).wrap(self, max(self.width - indent, 20)):
            line.rstrip()
            self.row(" " * indent, line)

    def omitted(self, count: int) -> None:
        """Say how many items were cut from a list, if any."""
        if count > 0:
            self.row((f"  and {count:,} more; --all lists them", "dim"))


def console() -> Output:
    return Output(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 120)


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def report_error(message: str) -> None:
    """Print a warning or an error to standard error. Only a line break followed by two spaces starts a new line."""
    print("headway:", "\n  ".join(map(printable, message.split("\n  "))), file=sys.stderr)


def fail(message: str) -> NoReturn:
    """Print an error and exit with code 2."""
    report_error(message)
    raise typer.Exit(BAD_INPUT)


@contextmanager
def failing_on(*errors: type[Exception], prefix: str = "") -> Iterator[None]:
    """Report these exceptions as an error message, and exit with code 2."""
    try:
        yield
    except errors as error:
        fail(f"{prefix}{error}")


def finish(*, needs_attention: bool, problems: Sequence[Problem] = ()) -> NoReturn:
    """Exit with 2 if some input was bad, with 1 if something needs attention, and otherwise with 0."""
    raise typer.Exit(BAD_INPUT if problems else NEEDS_ATTENTION if needs_attention else EXIT_OK)


def print_problems(problems: Sequence[Problem]) -> None:
    for problem in problems[:MAX_PROBLEMS]:
        print(printable(str(problem)), file=sys.stderr)
    if len(problems) > MAX_PROBLEMS:
        print(f"... and {counted(len(problems) - MAX_PROBLEMS, 'more problem')}; --json lists all", file=sys.stderr)


def styled_state(state: State) -> Text:
    return Text(state_text(state), _STYLES[state])


def ago(at: datetime, now: datetime) -> str:
    return duration_text((now - at).total_seconds())


def local_time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def dotted(parts: Iterable[str | None]) -> str:
    return " · ".join(filter(None, parts))


def run_title(run: RunRecord) -> str:
    """Name a run by its agent and where it works, so that a person can find its terminal."""
    parts = [
        short_id(run.agent),
        f"({run.task})" if run.task and run.task != run.agent else None,
        place_text(run),
        f'"{run.terminal.name}"' if run.terminal and run.terminal.name else None,
    ]
    return " ".join(filter(None, parts))


def dismissed_text(dismissal: Dismissal, now: datetime) -> str:
    return f"Dismissed{f' by {dismissal.by}' if dismissal.by else ''} {ago(dismissal.at, now)} ago"


def terminal_hint(run: RunRecord) -> str:
    """Return the run's process id and the command that resumes it, where they are known."""
    if not (terminal := run.terminal):
        return ""
    gone = " (gone)" if terminal.alive is False else ""
    return dotted([f"pid {terminal.pid}{gone}" if terminal.pid else None, terminal.resume])
