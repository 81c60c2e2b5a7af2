"""Split lower-case Markdown into the sentences that its writer says in their own voice.

Code blocks, block quotes and unticked boxes are dropped. Inline code and quotations become one upper-case word, which
the text itself cannot contain: SHA, REF (a branch), TESTS (a test command), CODE or QUOTE.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST = 700  # A longer sentence is data. The limit also bounds the work of every pattern that reads a sentence.
_ITEM = r"(?:[-*+•]|\(?(?:\d{1,3}|[a-z])[.)]) +"
_FENCE = rf"(?:{_ITEM})?(`{{3,}}+(?!.*`)|~{{3,}})"
_QUOTATION = r""""[^"]*"|“[^“”]*”|(?<!\w)'[^']{1,200}'(?!\w)"""
_LINK = r"\[([^\[\]]*)\]\([^()\s]*\)"
_TICKS = "✅✓✔☑🟢"
_EMOJI = r"\ufe0f\ufeff\U0001f300-\U0001faff"
_TICK, _SYMBOL = f"[{_TICKS}]", f"[{_TICKS}{_EMOJI}]"
_DECORATION = rf"\*+|(?<!\w)_++|(?<!_)_++(?!\w)|\[x\]|[{_EMOJI}]"
_TEST_COMMAND = r"(?:^| )(?:pytest|jest|vitest|rspec|phpunit|tox|ctest|unittest)(?: |$)|\w (?:next)?test(?:[ :]|$)"
_BRANCH = r"main|master|origin|upstream|(?![./~])[\w-]+/[\w/-]+"


class Sentence(NamedTuple):
    text: str
    lead: str  # The heading, the introduction and the outer list item that it stands under.
    paragraph: int  # A list counts as part of the paragraph before it.
    listed: bool


def split_sentences(text: str) -> list[Sentence]:
    sentences: list[Sentence] = []
    heading = introduction = outer = previous = ""
    paragraph = 0
    for raw in _unquoted_lines(text):
        line = raw.strip()
        item = re.match(_ITEM, line)
        nested = raw.startswith(("  ", "\t"))
        listed = bool(item) or nested or line.startswith(("|", "✅", "✓", "✔"))
        is_heading = not listed and bool(re.fullmatch(r"#+ .*|\*\*[^*]*[^*.?!]\*\*:?", line))
        line = _plain(line[item.end() :] if item else line.lstrip("#"))
        if not line or line.startswith("[ ]"):
            continue
        if is_heading:
            heading = introduction = ""
        elif not listed:
            introduction = previous if previous.endswith(":") else ""
        paragraph += not listed
        lead = f"{heading}\n{introduction}\n{outer if nested else ''}"
        parts = [part for part in re.split(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.) ", line) if len(part) <= _LONGEST]
        sentences += (Sentence(part, lead, paragraph, listed) for part in parts)
        previous = parts[-1] if parts else ""
        if is_heading:
            heading = previous
        elif not listed:
            introduction, outer = previous, ""
        elif not nested:
            outer = previous
    return sentences


def _unquoted_lines(text: str) -> Iterator[str]:
    fence = ""
    indented_code = False
    previous = ""
    for raw in text.splitlines():
        line = raw.strip()
        indented = raw.startswith(("    ", "\t")) and not re.match(_ITEM, line)
        indented_code = indented and (indented_code or not previous)
        previous = line
        if fence:
            if line.startswith(fence) and not line.strip(fence[0]):
                fence = ""
        elif opening := re.match(_FENCE, line):
            fence = opening[1]
        elif not indented_code and not line.startswith(">") and line.strip("-=*_|: "):
            yield raw


def _plain(line: str) -> str:
    """Remove a line's markup. A table row reads as "label: value"."""
    # Most lines have none of a pattern's characters, and looking for those is far quicker than the pattern.
    if "`" in line:
        line = re.sub(r"`++([^`]*+)`*+", _name_code, line)
    if "](" in line:
        line = re.sub(_LINK, r"\1", line)
    if '"' in line or "'" in line or "“" in line or "~~" in line:
        line = re.sub(_QUOTATION + r"|~~[^~]*~~", "QUOTE", line)
    if "://" in line:
        line = re.sub(r"https?://\S*[^\s.,?)]", "CODE", line)
    if re.search("[0-9a-f][0-9a-f]{6}", line):
        line = re.sub(r"\b(?=[a-f]{0,39}\d)[0-9a-f]{7,40}\b", "SHA", line)
    if line.startswith("|"):
        line = ": ".join(cell.strip() for cell in line.strip("|").split("|"))
    if "_" in line or "[x]" in line or (not line.isascii() and re.search(_SYMBOL, line)):
        line = re.sub(_DECORATION, "", re.sub(_TICK, " ✓ ", line))
    line = " ".join(line.replace("*", "").split())
    return line.removeprefix("✓ ").replace(" \u2013 ", " — ").replace(" - ", " — ")


def _name_code(match: re.Match[str]) -> str:
    code = match[1]
    if re.match(r"[0-9a-f]{7,40}\b", code):
        return "SHA"
    if re.search(_TEST_COMMAND, code):
        return "TESTS"
    return "REF" if re.fullmatch(_BRANCH, code) else "CODE"
