"""Make the titles of a conversation's runs, from its own title and the opening words of its prompts."""

import re
import unicodedata

from headway.engine.titles import SEPARATOR
from headway.model.events import RunKey
from headway.runtimes.api import BatchBuilder

MAX_LENGTH = 60

_READ = 2000
_ELEMENT_START = re.compile(r"\s*<([a-z]+[_-][\w-]+)[^<>]{0,500}>")
_NOISE = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|\[(?:Image|Pasted text) ?#\d+[^\]]{0,40}\]|^\s*(?:#+ |```\w*)", re.MULTILINE
)
_JOINERS = "\u200c\u200d"  # Part of the spelling of some languages, and of some emoji.


def opening_words(text: object) -> str:
    """Return the start of a text on one line, without the elements that a harness puts before a prompt."""
    if not isinstance(text, str):
        return ""
    text, start = text.removeprefix("\ufeff"), 0
    while (tag := _ELEMENT_START.match(text, start)) and (end := text.find(f"</{tag[1]}>", tag.end())) >= 0:
        start = end + len(tag[1]) + 3
    opening = _NOISE.sub(" ", text[start:].lstrip()[:_READ])
    line = " ".join(opening.split())[: 2 * MAX_LENGTH]
    if not line.isprintable():
        line = "".join(c for c in line if c in _JOINERS or unicodedata.category(c) not in ("Cc", "Cf", "Cs"))
    line = line.replace(SEPARATOR.strip(), ">").strip()
    if len(line) <= MAX_LENGTH:
        return line
    whole_words = line[:MAX_LENGTH].rpartition(" ")[0]
    return (whole_words if len(whole_words) > MAX_LENGTH // 2 else line[: MAX_LENGTH - 1]).rstrip(" ,.:;") + "…"


class ConversationTitles:
    """The first run takes the conversation's title, or else its own prompt. A later run adds its prompt to that."""

    def __init__(self, batch: BatchBuilder) -> None:
        self._batch = batch
        self._title = ""
        self._prompts: dict[RunKey, str] = {}

    def set_title(self, text: object) -> None:
        """State the runtime's own title for the conversation."""
        if (title := opening_words(text)) and title != self._title:
            self._title = title
            for key in self._prompts:
                self._publish(key)

    def add_prompt(self, key: RunKey, text: object) -> None:
        """State a run's prompt. Only the first that has any words counts."""
        if not self._prompts.get(key):
            self._prompts[key] = opening_words(text)
            self._publish(key)

    def _publish(self, key: RunKey) -> None:
        first, opening = next((each for each in self._prompts.items() if each[1]), (key, ""))
        parts = [self._title or opening, "" if key == first else self._prompts[key]]
        if parts[0]:
            self._batch.titles[key] = SEPARATOR.join(dict.fromkeys(filter(None, parts)))
