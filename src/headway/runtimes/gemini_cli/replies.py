"""Tell whether a reply came with a tool call that is not written yet.

A reply's output tokens include those of its calls, so they exceed what its text alone can account for.
"""

import re

# The shortest calls take about 20 tokens, and the estimate is seldom more than 4 too low.
_SPARE_TOKENS = 10
# A token is seldom shorter than a match. Words of other languages split into shorter tokens.
_ENGLISH_TOKEN = re.compile(r"[A-Z]?[a-z]{1,6}|\n+| {2,}|[^ ]")
_OTHER_TOKEN = re.compile(r"[A-Z]?[a-z]{1,3}|\n+| {2,}|[^ ]")
_ENGLISH = re.compile(r"(?i)\b(?:the|and|now|that|this|with|will|let me|I['\u2019](?:ll|m|ve))\b")
_INTENT = re.compile(r"\b(?:I(?: will|['\u2019]ll|(?: am|['\u2019]m) going to| need to)|Let(?: me|['\u2019]s))\b|:$")
_ADDRESSES_USER = re.compile(r"(?i)\?|\b(?:you|let me know|wait for|await|stand by)\b")
_LONGEST_ANNOUNCEMENT = 400


def may_have_call(text: str, output_tokens: int | None) -> bool:
    if not output_tokens:
        return _announces_work(text)
    spare = output_tokens - _most_tokens(text)
    return spare > _SPARE_TOKENS or (spare > 0 and _announces_work(text))


def _most_tokens(text: str) -> int:
    """Estimate a text's tokens from above."""
    is_english = _ENGLISH.search(text) and not any(letter.isalpha() for letter in set(text) if not letter.isascii())
    return len((_ENGLISH_TOKEN if is_english else _OTHER_TOKEN).findall(text))


def _announces_work(text: str) -> bool:
    """Return whether a reply ends by saying what the model does next, as it is told to before a tool call."""
    last = text.strip().rpartition("\n\n")[2]
    return len(last) <= _LONGEST_ANNOUNCEMENT and bool(_INTENT.search(last)) and not _ADDRESSES_USER.search(last)
