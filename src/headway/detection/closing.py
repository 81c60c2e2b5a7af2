"""Read a run's closing message: whether it asks for an answer, and what it claims."""

import re
from typing import NamedTuple


class Closing(NamedTuple):
    asks: bool  # It stopped because it needs an answer to go on. An offer after finished work is not that.
    claims: tuple[str, ...]  # Of "tests_pass", "some_tests_pass", "committed" and "pushed".


_START = r"(?im)(?:^|[.!] )(?:i |i've |changes )?"
_CLAIMS = {
    "tests_pass": _START + r"all (?:\d+ )?tests pass(?:ed)?\.",
    "committed": _START + r"committed(?: the fix\.| and pushed| as |\.)",
    "pushed": _START + r"(?:committed and )?pushed(?: to origin|\.)",
}


def read_closing(message: str, *, did_work: bool) -> Closing:
    """Reduce a closing message to flags. `did_work` says that the run edited, committed or pushed."""
    text = message[-8000:].strip()
    claims = tuple(claim for claim, pattern in _CLAIMS.items() if re.search(pattern, text))
    return Closing(asks=text.endswith("?") and not did_work, claims=claims)
