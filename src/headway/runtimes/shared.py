"""What the reader of one log learns that the reader of another needs, such as the prompts that a fork has copied.

Each log's use of it is recorded. So a log can be read apart from the others, and be checked against them afterwards.
"""

from collections.abc import Hashable, Iterable, Set
from itertools import islice
from typing import Literal

FIRSTS_KEPT, NOTES_KEPT = 50_000, 10_000

Use = tuple[Literal["first", "note"], Hashable, str]


class SharedFacts:
    def __init__(self) -> None:
        self.uses: list[Use] = []
        """Those of the log that is being read."""
        self._firsts: dict[Hashable, str] = {}
        self._notes: dict[Hashable, tuple[int, str]] = {}
        self._notes_added = 0

    def first(self, key: Hashable, value: str) -> str:
        """Return the first value that any log gave for this key. The oldest are forgotten, to bound memory."""
        first = self._firsts.setdefault(key, value)
        self.uses.append(("first", key, first))
        if len(self._firsts) > FIRSTS_KEPT:
            for old in list(islice(self._firsts, len(self._firsts) // 10 or 1)):
                del self._firsts[old]
        return first

    def note(self, key: Hashable, text: str) -> None:
        self._notes_added += 1
        self._notes[key] = self._notes_added, text
        self.uses.append(("note", key, text))
        if len(self._notes) > NOTES_KEPT:
            del self._notes[next(iter(self._notes))]

    def latest_note(self, keys: Set[Hashable]) -> str | None:
        """Return the latest note under any of these keys. Ask only in `settle`, when every log has been read."""
        return max((self._notes[key] for key in self._notes.keys() & keys), default=(0, None))[1]

    def agrees_with(self, uses: Iterable[Use]) -> bool:
        """Return whether a log that was read apart was given the answers that it would get here."""
        return all(kind == "note" or self._firsts.get(key, value) == value for kind, key, value in uses)

    def repeat(self, uses: Iterable[Use]) -> None:
        """Learn what a log that was read elsewhere has to tell."""
        self.uses = []
        for kind, key, value in uses:
            (self.first if kind == "first" else self.note)(key, value)
