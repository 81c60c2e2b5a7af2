"""Print for people and for programs. Names that come from agents stay plain text."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
from rich.console import Console
from rich.text import Text

from headway.engine.explain import counted, printable, short_id, state_text
from headway.model.records import Problem, RunRecord
from headway.model.time import duration_text
from headway.model.verdicts import State

ALL_QUIET, NEEDS_ATTENTION, BAD_INPUT = 0, 1, 2
PROBLEMS_SHOWN = 50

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


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 120)


def indented(out: Console, text: Text, by: int) -> None:
    """Wrap under the indent, without the trailing spaces that padding would leave."""
    for line in text.wrap(out, max(out.width - by, 20)):
        line.rstrip()
        out.print(Text(" " * by) + line, soft_wrap=True)


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(value))
    sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def complain(message: str) -> None:
    for line in message.split("\n  "):
        print("headway:" if message.startswith(line) else " ", printable(line), file=sys.stderr)


def print_problems(problems: Sequence[Problem]) -> None:
    for problem in problems[:PROBLEMS_SHOWN]:
        print(printable(str(problem)), file=sys.stderr)
    if len(problems) > PROBLEMS_SHOWN:
        print(f"... and {counted(len(problems) - PROBLEMS_SHOWN, 'more problem')}; --json lists all", file=sys.stderr)


def state_label(run: RunRecord) -> Text:
    if run.reason in ("needs_human", "human_overdue"):
        return Text("needs you", "bold magenta")
    return styled_state(run.state)


def styled_state(state: State) -> Text:
    return Text(state_text(state), _STYLES[state])


def ago(at: datetime, now: datetime) -> str:
    return duration_text((now - at).total_seconds())


def clock_time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def dotted(parts: Iterable[str | None]) -> str:
    return " · ".join(filter(None, parts))


def title(run: RunRecord) -> str:
    """Who it is and where it works, as a person would look for its terminal."""
    place = "/".join(filter(None, (run.project, run.worktree)))
    branch = run.branch if run.branch != run.worktree else None
    name = run.terminal.name if run.terminal else None
    where = (f" in {place}" if place else "") + (f" on {branch}" if branch else "")
    where += f" at {run.host}" if run.host and run.host not in run.agent else ""
    return short_id(run.agent) + (f" ({run.task})" if run.task else "") + where + (f' "{name}"' if name else "")


def way_back(run: RunRecord) -> str:
    terminal = run.terminal
    if terminal is None:
        return ""
    gone = " (gone)" if terminal.alive is False else ""
    return dotted([(terminal.pid and f"pid {terminal.pid}{gone}") or None, terminal.resume])
