"""Find a conversation's own title, and the words of a prompt that a person would know it by."""

import re

from headway.runtimes.claude_code.rows import Row
from headway.runtimes.shared import SharedFacts
from headway.runtimes.tail import text_hash
from headway.runtimes.titles import opening_words

TITLE_TYPES = frozenset({"custom-title", "ai-title", "summary"})

_COMMAND = re.compile(r"<(command-name|command-args|bash-input|user-memory-input)>([^<]*)")
_PLAN = re.compile(r"Implement the following plan:\s*(?:#+ *(?:Plan\b *[:-] *)?([^\n]+))?")
_TEAMMATE = re.compile(r"<teammate-message[^>]*>")


def note_summary(row: Row, facts: SharedFacts) -> None:
    """Share a summary under the last row that it covers, which is often in another file."""
    if isinstance(row.leaf_uuid, str) and (text := opening_words(row.summary)):
        facts.note(text_hash(row.leaf_uuid), text)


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
