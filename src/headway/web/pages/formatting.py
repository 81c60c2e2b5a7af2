"""The functions that templates use to format names, states and links."""

import json
from collections.abc import Callable
from datetime import datetime
from urllib.parse import quote, urlencode

from xxhash import xxh3_64_hexdigest

from headway.engine.explain import cost_text, counted, dollars, printable, receipt_beside, short_id, state_text
from headway.engine.titles import SEPARATOR
from headway.incidents.model import Incident
from headway.model.records import Change, RunRecord, began
from headway.model.time import duration_text
from headway.model.verdicts import ON_PERSON
from headway.reporting.wording import story
from headway.server import clock
from headway.storage.search import ASKING, ASKING_TEXT


def clipped(text: str, length: int) -> str:
    """Shorten text for places where it cannot wrap, such as SVG."""
    return text if len(text := printable(text)) <= length else text[: length - 1] + "…"


class Lines(str):
    """Text whose control characters are escaped already, except for its line breaks and tabs."""


def multiline(text: str) -> Lines:
    return Lines("\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n")))


def ago(at: datetime) -> str:
    return duration_text(abs(clock.now() - at.timestamp()))


def badge_of(record: RunRecord | Change | Incident) -> str:
    """Return the name of a verdict's badge: its state, or "asking" for a wait on a person."""
    return ASKING if record.reason in ON_PERSON else record.state


def badge_text(badge: str) -> str:
    return ASKING_TEXT if badge == ASKING else badge.replace("_", " ").capitalize()


def place_of(run: RunRecord, title: str | None = None) -> list[str]:
    """Return the labels that help a person find the run's terminal. A title displaces the agent's name to here."""
    parts = [
        run.terminal.name if run.terminal and not run.parent else None,
        "/".join(filter(None, (run.project, run.worktree))),
        run.branch if run.branch != run.worktree else None,
        run.task or run.job,
        run.runtime,
        run.host if run.host and run.host not in run.agent else None,
    ]
    if title and not (run.runtime or "").startswith(run.agent):
        parts.append(short_id(run.agent))
    return [part for part in dict.fromkeys(parts) if part and part != (title or run.agent)]


def title_under(title: str | None, above: str | None) -> str | None:
    """Return a run's title without its conversation's, if the row above it shows that."""
    return title.removeprefix(above.partition(SEPARATOR)[0] + SEPARATOR) if title and above else title


def element_id(*names: object) -> str:
    """Return an id that is the same in every rendering, so that a refresh can match the element."""
    return "e" + xxh3_64_hexdigest(ascii(names).encode())


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _link_by_name(prefix: str, name: str, **query: object) -> str:
    # A browser treats these as relative paths, however they are encoded.
    if name in (".", ".."):
        return link(f"{prefix}/-", name=name, **query)
    return link(f"{prefix}/{quote(name, safe='')}", **query)


def run_link(run: str, operation: str) -> str:
    return _link_by_name("/runs", run, operation=operation)


def operation_link(operation: str, **query: object) -> str:
    return _link_by_name("/operations", operation, **query)


def dismiss_body(run: RunRecord, revision: int, with_group: bool) -> str:
    """Return the request that dismisses a run as the page shows it. It is ASCII, so the page escapes nothing in it."""
    body = json.dumps({"runs": [run.key], "revision": revision, "groups": with_group})
    return body.replace("\x7f", "\\u007f")


FILTERS: dict[str, Callable[..., object]] = {
    "duration": duration_text,
    "spaced": state_text,
    "number": "{:,}".format,
    "multiline": multiline,
    "story": story,
}
FILTERS |= {
    each.__name__: each
    for each in (ago, badge_of, badge_text, began, clipped, cost_text, counted, dollars, receipt_beside, short_id)
}
GLOBALS = {
    each.__name__: each for each in (link, run_link, operation_link, dismiss_body, element_id, place_of, title_under)
}
