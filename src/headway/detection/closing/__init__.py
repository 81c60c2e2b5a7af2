"""Read a run's closing message: whether it asks for an answer, and what it claims.

Either result can page a person, so the rules accept known forms of English and give nothing when in doubt. The hook
imports this package at every stop, so a pattern is compiled only when it is first used.
"""

from typing import NamedTuple

from headway.detection.closing.assertions import is_english, statements
from headway.detection.closing.git_claims import git_claims
from headway.detection.closing.prose import split_sentences
from headway.detection.closing.questions import needs_answer
from headway.detection.closing.suite_claims import suite_claims

_LONGEST = 200_000  # Characters. Anything longer is a dump, and reading a part could miss what qualifies a claim.


class Closing(NamedTuple):
    asks: bool  # It stopped because it needs an answer to go on. An offer after finished work is not that.
    claims: tuple[str, ...]  # Of "tests_pass" or the narrower "some_tests_pass", "committed" and "pushed".


def read_closing(message: str, *, did_work: bool) -> Closing:
    """Reduce a closing message to flags. `did_work` says that the run edited, committed or pushed."""
    if len(message) > _LONGEST:
        return Closing(False, ())
    text = message.lower().replace("\u2019", "'")
    sentences = split_sentences(text)
    prose = " ".join(sentence.text for sentence in sentences)
    stated = statements(sentences)
    claims = (*suite_claims(stated, text), *git_claims(stated, prose, did_work=did_work))
    return Closing(needs_answer(sentences, did_work=did_work), claims if claims and is_english(prose) else ())
