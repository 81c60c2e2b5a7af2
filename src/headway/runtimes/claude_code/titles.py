"""Find a conversation's own title, and the words of a prompt that a person would know it by."""

import re
from collections.abc import Set

from headway.runtimes.claude_code.rows import Row
from headway.runtimes.titles import opening_words

TITLE_TYPES = frozenset({"custom-title", "ai-title", "summary"})
SUMMARIES_REMEMBERED = 10_000

_COMMAND = re.compile(r"<(command-name|command-args|bash-input|user-memory-input)>([^<]*)")
_PLAN = re.compile(r"Implement the following plan:\s*(?:#+ *(?:Plan\b *[:-] *)?([^\n]+))?")
_TEAMMATE = re.compile(r"<teammate-message[^>]*>")


class Summaries:
    """The summaries of all transcripts. Each names the last row that it covers, which is often in another file."""

    def __init__(self) -> None:
        self._by_row: dict[int, tuple[int, str]] = {}
        self._count = 0

    def add(self, row: Row) -> None:
        if isinstance(row.leaf_uuid, str) and (text := opening_words(row.summary)):
            self._count += 1
            self._by_row[hash(row.leaf_uuid)] = self._count, text
            if len(self._by_row) > SUMMARIES_REMEMBERED:
                del self._by_row[next(iter(self._by_row))]

    def latest_of(self, rows: Set[int]) -> str | None:
        """Return the latest summary of a conversation, given the hashes of its rows' ids."""
        return max((self._by_row[row] for row in self._by_row.keys() & rows), default=(0, None))[1]


def prompt_text(row: Row) -> str:
    """Return what the person asked for: a slash command as it was typed, and an accepted plan by its heading."""
    text = row.text if row.type == "user" else ""
    if text.startswith("<") and (parts := _COMMAND.findall(text)):
        return " ".join(words for _, words in parts)
    if plan := _PLAN.match(text):
        return plan[1] or text[plan.end() :]
    if tag := _TEAMMATE.match(text):
        return text[tag.end() :].partition("</teammate-message>")[0]
    return text
