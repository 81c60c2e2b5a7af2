"""Find a closing message's claim that tests pass."""

import re
from collections.abc import Iterator
from itertools import islice

from headway.detection.closing.assertions import MOST_MATCHES, is_asserted
from headway.detection.closing.prose import Sentence

_CHECK = r"(?:the )?(?:lint\w*|build|type[ -]?check\w*|types|vet|fmt|format\w*|checks|CODE|TESTS)"
# The tests, any checks listed with them, and a verb that takes no object: not "tests pass a clock to it".
_TESTS_PASS = (
    rf"\b(?P<noun>tests?|suites?|specs|TESTS)(?: \([^()]*\))?(?:(?:,|,? and| [&+]) {_CHECK}){{0,4}}"
    r"(?P<named> (?:in|for|under) (?:the )?\S+)?(?::|,| —| →|,? and (?:they|everything))?"
    r"(?: (?:✓|is|are|have|all|both|now|still|also|fully|[1-9][\d,/]*)){0,4}"
    r" (?:pass(?:es|ed|ing)?|green|✓$)"
    r"(?=$|[.,;!)]|:(?: ✓| [1-9]| yes| TESTS|$)| [—(✓]| (?:and|now|again|too|cleanly|locally|successfully|after"
    r"|including|with no|without (?:any )?(?:errors|issues))\b"
    r"| (?P<scope>for|in|on|with|under|via|across)\b(?! an? ))"
)
# The words before "tests" that leave none out.
_WHOLE_SUITE = r"(?:(?:i|ran|all|of|the|full|whole|entire|complete|test|now|\d[\d,/]*) )*"
_NOT_A_SUBJECT = (
    r"\b(?:no|zero|0|only|some|most|almost|nearly|other|remaining|a|any|to|that|which|why|how|because|after|mak\w+"
    r"|keep\w*|get\w*)\b"
)
_ELSEWHERE = r"\b(?:ci|github|actions|pipeline|jenkins|upstream|on (?:main|master))\b"
# A name in the sentence, or a label before it, may limit the claim to a part of the suite.
_PART = r"\b(?:CODE|REF|TESTS|only|new|added|wrote|related|relevant|affected|targeted|package|module)\b|\w[/_][a-z]"
_LABEL = r"(?!(?:verifi\w+|validation|status|results?|summary|done|checks|tests?|testing|lint):)[\w -]+: "
# "All tests pass" means all of some, beside a command that picks tests or a count of new ones.
_SELECTION = (
    r"(?:test|rspec|jest) [^`\n]{0,80}(?:\w/\w|\./\w|\.(?:py|[jt]sx?|rb)\b|(?<= )-(?:k|t|p|run) )[^`\n]{0,200}`"
    r"|\b(?:added|wrote|with) (\d{1,4}) (?:\w+ )?test(?s:.{0,600}?)\ball \1 "
)

_FAILURE = r"\bfail(?:s|ed|ing|ures?)?\b|\b(?:red|broken|breaks?|crash\w*|timed out|times out|hangs?|errored)\b"
_NO_FAILURE = (
    r"\b(?:0|no|zero|without(?: any)?) (?:tests? )?(?:fail\w*|errors?)|\b(?:fail\w*|errors)[:=] ?0\b"
    r"|\bfailing (?=\w+ now pass)"
)
# What shows that a failure is a test's, and not a case that the code handles.
_OF_A_TEST = (
    r"test|\b(?:spec|suite|case|check|assert|e2e|integration|snapshot|run|still|remain|other|\d+ |one |two |three "
    r"|some |few |several |it |they |there )|^\W*fail(?:ed|ing|ures?|s)?(?::| \S*[/.:]|$)|[`:|] ?(?:is )?fail"
)
# A failure that was mended, or is only supposed.
_SET_ASIDE = (
    r"\b(?:fix(?:ed|es)|(?:failure|cause) was|resolved|repaired|corrected|previously|no longer|used to|caused"
    r"|(?:was|were) failing|if|when|on failure|instead of|silently)\b"
)
_OUTSTANDING = r"\b(?:still|remain\w*|but|however|now|yet|left|others?|fails|(?:is|are) (?:failing|broken|red))\b|n't\b"
# An exception that needs no word for failure.
_ADMISSION = (
    r"[❌✗✘🔴]|\b(?:except|(?:apart|aside) from|other than|save for|with the exception|flak[yei]\w*|known issue)\b"
    r"|\b(?:pre-?existing|unrelated)\b(?![^.\n]{0,40}\b(?:changes?|files?|edits?)\b)|\bnot (?:all|every)\b"
    r"|(?:\bnot|n't) (?:\w+ ){0,2}(?:pass|passing|green|run|rerun|re-run)\b|\bunable to run\b"
    r"|\b(\d+)(?:/| of | out of )(?!\1\b)\d+ (?:tests|specs|pass)|\b(?:tests?|suite)\b[^.\n]{0,30}\berrors? out\b"
    r"|\bpass\w*,? (?:but|bar|though|although)\b|\bpanic|\b(?:suite|tests?) (?:needs?|requires?)\b"
    r"|\b(?:remaining|other) errors?\b|\b(?:ones|others|rest|tests) (?:don't|do not|didn't|did not)\b|\bfails? on\b"
    r"|\b(?:[1-9]\d*|one|two|three) (?:tests? error|errors? in (?:the )?test)|passed, [1-9]\d* error"
)


def suite_claims(statements: list[Sentence], text: str) -> list[str]:
    """Return the widest claim in these statements, or none if the whole `text` admits a failure."""
    found = {claim for sentence in statements for claim in _claims_in(sentence)}
    if not found or _admits_failure(text):
        return []
    return ["tests_pass" if "tests_pass" in found and not re.search(_SELECTION, text) else "some_tests_pass"]


def _claims_in(sentence: Sentence) -> Iterator[str]:
    text = sentence.text
    if not re.search("pass|green|✓", text) or re.search(_ELSEWHERE, f"{sentence.lead} {text}"):
        return
    for match in islice(re.finditer(_TESTS_PASS, text), MOST_MATCHES):
        subject = re.split(r"[,;:—(✓+&] |\(|\b(?:and|so|but|confirmed that|verified that) ", text[: match.start()])[-1]
        if re.search(_NOT_A_SUBJECT, subject) or not is_asserted(text, *match.span()):
            continue
        whole = re.fullmatch(_WHOLE_SUITE, subject) and match["noun"] != "test"
        counted = re.search(r"\d", subject) and "all" not in subject
        # Code named as what was fixed does not limit the claim.
        context = f"{sentence.lead} {text[match.start() :] if re.match('(?:i )?fixed ', text) else text}"
        limited = match["scope"] or match["named"] or re.match(_LABEL, text) or re.search(_PART, context)
        narrow = not whole or counted or limited
        yield "some_tests_pass" if narrow else "tests_pass"


def _admits_failure(text: str) -> bool:
    """Search the whole message, since a failure may be shown in a code block or a quotation."""
    text = re.sub(_NO_FAILURE, "", text.replace("*", ""))
    return bool(re.search(_ADMISSION, text)) or any(
        re.search(_FAILURE, part)
        and re.search(_OF_A_TEST, part)
        and (re.search(_OUTSTANDING, part) or not re.search(_SET_ASIDE, part))
        for part in re.split(r"\n|[.!;] ", text)
    )
