"""Turn the dashboard's search words and filters into conditions on runs.

Each run stores its names as one text with case and accents removed, since neither database does that for all scripts.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args
from unicodedata import normalize

import sqlalchemy as sa
from msgspec import Struct

from headway.engine.explain import LONG_ID, state_text
from headway.model.events import RunKey
from headway.model.records import FOLLOW_UPS, RunRecord
from headway.model.verdicts import ON_PERSON, Reason, State
from headway.storage.database import chunks
from headway.storage.queries import decode_terminal
from headway.storage.schema import operations, runs

Condition = sa.ColumnElement[bool]

LABELS = ("runtime", "project", "task")
SHARED_NAMES = (*LABELS, "operation", "worktree", "branch", "job", "host", "owner")
"""The names that a conversation's runs usually have in common."""
ASKING, ASKING_TEXT = "asking", "Asks a person"
"""The dashboard's name for the runs that wait on a person, and its label."""
ALIVE = operations.c.alive == sa.true()

_ACCENTS = re.compile("[\u0300-\u036f]")
# Fewer digits than these occur in some random id by chance.
_PART_OF_AN_ID = re.compile("[0-9a-f-]{4}")


class FleetFilter(Struct, frozen=True, kw_only=True):
    """The dashboard's filters. A field that is not set matches every run."""

    words: Sequence[str] = ()
    titles: Mapping[RunKey, str] = {}
    """Those that the reader may see. Only the ids of the runs that they match reach the database."""
    state: str | None = None
    follow_up: str | None = None
    runtime: str | None = None
    project: str | None = None
    task: str | None = None

    @property
    def is_search(self) -> bool:
        """Whether it looks for single runs, where the other filters choose whole conversations."""
        return bool(self.words or self.state or self.follow_up)


def folded(text: str) -> str:
    """Return text without case, accents or compatibility forms, so that "emile" finds "Émile"."""
    return text.lower() if text.isascii() else normalize("NFC", _ACCENTS.sub("", normalize("NFKD", text).casefold()))


def search_text(names: Iterable[str | None]) -> str:
    """Return the text in which words are looked up. Random ids are left out, and searched separately."""
    return LONG_ID.sub(" ", folded(" ".join(dict.fromkeys(filter(None, names)))))


def searched_names(run: RunRecord) -> list[str | None]:
    shared = (getattr(run, name) for name in SHARED_NAMES)
    return [run.run, run.agent, run.command, *shared, *run.findings]


def conditions(connection: sa.Connection, wanted: FleetFilter) -> list[Condition]:
    found = [runs.c[name] == value for name in ("follow_up", *LABELS) if (value := getattr(wanted, name))]
    if wanted.state:
        found.append(runs.c.reason.in_(ON_PERSON) if wanted.state == ASKING else runs.c.state == wanted.state)
    if not wanted.words:
        return found
    alive = connection.execute(sa.select(operations.c.id, operations.c.terminal).where(ALIVE)).all()
    terminals = {id: folded(decode_terminal(terminal).name or "") for id, terminal in alive}
    titles = {key: folded(title) for key, title in wanted.titles.items()}
    for word in dict.fromkeys(map(folded, wanted.words)):
        matches = [runs.c.search.contains(word, autoescape=True), *_in_verdict(word), *_in_random_id(word)]
        if named := [id for id, name in terminals.items() if word in name]:
            matches.append(runs.c.operation_id.in_(_as_table(connection, named)))
        if titled := row_ids(connection, [key for key, title in titles.items() if word in title]):
            matches.append(runs.c.id.in_(_as_table(connection, titled)))
        found.append(sa.or_(*matches))
    return found


def _in_verdict(word: str) -> Iterable[Condition]:
    """Match the start of a word on a badge, so that "verified" does not find "unverified", or a word of a reason."""

    def begins(label: str) -> bool:
        return any(part.startswith(word) for part in (label, *state_text(label).lower().split()))

    states = [state for state in get_args(State) if begins(state)]
    reasons = list(ON_PERSON) if begins(ASKING_TEXT) else []
    # "failed" means the state, and not `contact_failed`.
    reasons += [] if word in states else [each for each in get_args(Reason) if word in (each, *each.split("_"))]
    for column, values in ((runs.c.state, states), (runs.c.reason, reasons)):
        if values:
            yield column.in_(values)
    if follow_ups := list(filter(begins, FOLLOW_UPS)):
        yield runs.c.follow_up.in_(follow_ups)
    if begins("dismissed"):
        yield runs.c.dismissal.is_not(None)


def _in_random_id(word: str) -> Iterable[Condition]:
    if _PART_OF_AN_ID.search(word):
        owners = sa.select(operations.c.id).where(operations.c.name.icontains(word, autoescape=True))
        yield runs.c.run.icontains(word, autoescape=True)
        yield runs.c.operation_id.in_(owners)


def _as_table(connection: sa.Connection, ids: Sequence[int]) -> sa.Select[int]:
    """Return a query for these numbers that takes one parameter, however many they are."""
    if connection.dialect.name == "postgresql":
        return sa.select(sa.func.unnest(sa.cast(list(ids), sa.ARRAY(sa.BigInteger))))
    return sa.select(sa.func.json_each(json.dumps(ids)).table_valued("value").c.value)


def row_ids(connection: sa.Connection, keys: Iterable[RunKey]) -> list[int]:
    """Return the row ids of those of these runs that are stored."""
    # One row for many ids, since each row makes SQLite wait for the interpreter lock.
    query = sa.select(sa.func.aggregate_strings(sa.cast(runs.c.id, sa.Text), " "))
    query = query.join_from(runs, operations, runs.c.operation_id == operations.c.id)
    whole_name = operations.c.name + "\n" + runs.c.run
    found = (
        connection.scalar(
            query.where(operations.c.name.in_({name for name, _ in chunk}), whole_name.in_(list(map("\n".join, chunk))))
        )
        for chunk in chunks(keys)
    )
    return [int(id) for ids in found if ids for id in ids.split()]
