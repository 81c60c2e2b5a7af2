"""Build the commands that a person copies to resume a conversation, from a runtime's own words and a checked id."""

import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Protocol, runtime_checkable

# No id may read as a flag, or hold what some shell still expands between quotes.
_ID = re.compile(r"\w[\w.:@+=/#!,~ -]{0,511}")


@runtime_checkable
class HasResumeCommands(Protocol):
    """The runtime's resume commands are shown for runs that a collector reports."""

    resume_commands: Sequence[Sequence[str]]
    """For each command, the words that come before the id."""


def resume_command(words: Sequence[str], id: str | None) -> str | None:
    """Return the command as text for a shell, or None if the id is not safe in one."""
    return shlex.join([*words, id]) if id and _ID.fullmatch(id) else None


def rebuilt(command: str | None, runtimes: Iterable[object]) -> str | None:
    """Build a command from another host anew, or return None unless it is one of these runtimes' with an id."""
    with suppress(ValueError):
        *words, id = shlex.split(command or "")
        known = (
            each for runtime in runtimes if isinstance(runtime, HasResumeCommands) for each in runtime.resume_commands
        )
        if words in map(list, known):
            return resume_command(words, id)
    return None
