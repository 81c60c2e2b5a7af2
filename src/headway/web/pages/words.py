"""How names, times and links are written on a page."""

from typing import Protocol
from urllib.parse import quote, urlencode

from xxhash import xxh3_64_hexdigest

from headway.engine.explain import printable
from headway.model.records import RunRecord


def clipped(text: str, length: int) -> str:
    """For SVG, where text does not wrap."""
    return text if len(text := printable(text)) <= length else text[: length - 1] + "…"


class Judged(Protocol):
    @property
    def state(self) -> str: ...
    @property
    def reason(self) -> str: ...


def look_of(judged: Judged) -> str:
    """Its state, but that a wait on a person stands apart from other waits."""
    return "asking" if judged.reason in ("needs_human", "human_overdue") else judged.state


def look_text(look: str) -> str:
    return "Asks a person" if look == "asking" else look.replace("_", " ").capitalize()


def place_of(run: RunRecord) -> list[str]:
    """What a person would look for among their terminals."""
    parts = [
        run.terminal.name if run.terminal and not run.parent else None,
        "/".join(filter(None, (run.project, run.worktree))),
        run.branch if run.branch != run.worktree else None,
        run.task or run.job,
        run.runtime,
        run.host if run.host and run.host not in run.agent else None,
    ]
    return [part for part in dict.fromkeys(parts) if part and part != run.agent]


def element_id(*names: object) -> str:
    """The same at every rendering, which is how the script knows a row again."""
    return "e" + xxh3_64_hexdigest(ascii(names).encode())


def link(path: str, **query: object) -> str:
    stated = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(stated)}" if stated else path


def _named(folder: str, name: str, **query: object) -> str:
    # A browser takes these for steps between folders, however they are encoded.
    if name in (".", ".."):
        return link(f"{folder}/-", name=name, **query)
    return link(f"{folder}/{quote(name, safe='')}", **query)


def run_link(run: str, operation: str) -> str:
    return _named("/runs", run, operation=operation)


def operation_link(operation: str, **query: object) -> str:
    return _named("/operations", operation, **query)


def dismiss_link(run: RunRecord) -> str:
    return link(f"/api/v1/runs/{quote(run.run, safe='')}/dismiss", operation=run.operation)
