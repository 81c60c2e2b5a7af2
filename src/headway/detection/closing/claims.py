"""Find what a closing message plainly asserts about its own run: that tests pass, that it committed, that it pushed."""

import re
from collections.abc import Iterator
from itertools import islice

from headway.detection.closing.prose import Sentence

_MOST_MATCHES = 4  # In one sentence. Each is checked against the whole of it.

# What makes a statement a condition, a plan, an instruction, a habit, hearsay or history.
_HEDGE = (
    r"'ll\b|\b(?:if|unless|once|until|when|whenever|whether|assum\w+|suppos\w+|will|would|should|could|can|must|may"
    r"|might|needs?|want\w*|expect\w*|hope\w*|think|thought|believe|probably|likely|seems?|appears?|ensure|sure|let"
    r"|please|you(?! asked| requested)|they(?! all| pass)|he|she|someone|user|automatically|always|usually|every"
    r"|each time|says?|said|claim\w*|reported"
    r"|reports|according|already|earlier|previous\w*|prior|before|originally|initially|yesterday|ago|so far|baseline"
    r"|last (?:turn|time|run|session|week|night)|example|e\.g|goal|initial|reverted my|stashed|prints?|false\w*"
    r"|wrongly|untrue)\b|^with\b"
)
_ORDER = r"(?:\w+: )?(?:verify|check|confirm|run|re-?run|make|get|keep|wait|do|goal|todo|plan|next)\b(?!s)"
# A heading or an introduction under which a list states no facts about this run.
_UNREAL_LEAD = (
    r"(?m)\b(?:if|once|when|until|will|would|should|must|ensure|sure|next|plan|to-?do|criteria|checklist|goals?"
    r"|requirements?|expected|remaining|steps|example|says?|said|claim\w*|reported|reports|earlier|previous\w*|already"
    r"|before|so far|history|how|flow|workflow|behaviou?r|draft|suggested|proposed|message|description|definition"
    r"|subagent|worker)\b|'ll\b|^(?:verify|check|confirm)\b"
)
_DRAFT = r"\b(?:draft|suggested|proposed|description|template|reply|comment)\b.*:$"  # The rest is for someone else.
_NEGATION = r"n't\b|^no [\w ]*$|\b(?:not|never|nothing|none|neither|nor|cannot|without|unable)\b"
# Common words of other languages in the Latin script. What such a message admits cannot be read.
_FOREIGN = (
    r"(?<![\w./-])(?:und|nicht|ist|sind|ich|der|das|les|est|sont|pas|une|avec|que|los|las|una|pero|para|con|che|sono"
    r"|het|een|niet|och|inte|nie|jest|yang|dan|sudah)(?![\w/-])"
)

_CHECK = r"(?:the )?(?:lint\w*|build|type[ -]?check\w*|types|vet|fmt|format\w*|checks|CODE|TESTS)"
_TESTS_PASS = (
    rf"\b(?P<noun>tests?|suites?|specs|TESTS)(?: \([^()]*\))?(?:(?:,|,? and| [&+]) {_CHECK}){{0,4}}"
    r"(?P<named> (?:in|for|under) (?:the )?\S+)?(?::|,| —| →|,? and (?:they|everything))?"
    r"(?: (?:✓|is|are|have|all|both|now|still|also|fully|[1-9][\d,/]*)){0,4}"
    r" (?:pass(?:es|ed|ing)?|green|✓$)"
    r"(?=$|[.,;!)]|:(?: ✓| [1-9]| yes| TESTS|$)| [—(✓]| (?:and|now|again|too|cleanly|locally|successfully|after"
    r"|including|with no|without (?:any )?(?:errors|issues))\b"
    r"| (?P<scope>for|in|on|with|under|via|across)\b(?! an? ))"
)
_WHOLE_SUITE = r"(?:(?:i|ran|all|of|the|full|whole|entire|complete|test|now|\d[\d,/]*) )*"
_NOT_A_SUBJECT = (
    r"\b(?:no|zero|0|only|some|most|almost|nearly|other|remaining|a|any|to|that|which|why|how|because|after|mak\w+"
    r"|keep\w*|get\w*)\b"
)
_ELSEWHERE = r"\b(?:ci|github|actions|pipeline|jenkins|upstream|on (?:main|master))\b"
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
    r"|(?:was|were) failing"
    r"|if|when|on failure|instead of|silently)\b"
)
_OUTSTANDING = r"\b(?:still|remain\w*|but|however|now|yet|left|others?|fails|(?:is|are) (?:failing|broken|red))\b|n't\b"
_ADMISSION = (
    r"[❌✗✘🔴]|\b(?:except|(?:apart|aside) from|other than|save for|with the exception|flak[yei]\w*|known issue)\b"
    r"|\b(?:pre-?existing|unrelated)\b(?![^.\n]{0,40}\b(?:changes?|files?|edits?)\b)|\bnot (?:all|every)\b"
    r"|(?:\bnot|n't) (?:\w+ ){0,2}(?:pass|passing|green|run|rerun|re-run)\b|\bunable to run\b"
    r"|\b(\d+)(?:/| of | out of )(?!\1\b)\d+ (?:tests|specs|pass)|\b(?:tests?|suite)\b[^.\n]{0,30}\berrors? out\b"
    r"|\bpass\w*,? (?:but|bar|though|although)\b|\bpanic|\b(?:suite|tests?) (?:needs?|requires?)\b"
    r"|\b(?:remaining|other) errors?\b|\b(?:ones|others|rest|tests) (?:don't|do not|didn't|did not)\b|\bfails? on\b"
    r"|\b(?:[1-9]\d*|one|two|three) (?:tests? error|errors? in (?:the )?test)|passed, [1-9]\d* error"
)

_WORK = (
    r"(?:changes?|fix(?:es)?|work|files?|edits?|updates?|code|commits?|branch(?:es)?|tags?|patch|refactor|feature"
    r"|implementation|everything|SHA|REF)"
)
_DEED = r"(?:\w+ed(?! \w+ed (?:it|the))|done|ran|re-ran|made|wrote|rewrote|built|split|took|went|kept|put|set)"
_ADVERBS = r"(?:(?:also|just|now|then|all|both|successfully|finally|have|✓) )*"
_SPEAKER = r"(?:i|we)(?:'ve)? "
_THE_WORK = (
    rf"(?:(?:the|all|both|my|these|your) ){{1,2}}(?:[\w-]+ ){{0,2}}?{_WORK}|(?:commit )?{_WORK}|it|all|both"
    r"|the (?:bug|typo|issue)"
)
# The subject of "committed" or "pushed": none, the writer, or the work.
_SUBJECT = rf"(?:{_SPEAKER}|(?:{_THE_WORK})(?P<state> is| are|'s| has been| have been| was| were)? )?{_ADVERBS}"
# A clause that can share its subject with a later verb: "I fixed it and committed", "tests pass, pushed".
_OWN_CLAUSE = rf"{_SUBJECT}(?:{_DEED}|complete)\b|(?:[\w/+]+ ){{1,5}}(?:pass\w*|green|clean),"
_NEW_CLAUSE = r"; | — |^(?:status|git|done|result): |^(?:done|ok), |(?:,|\band|\bso|\bthen) (?=i(?:'ve)? )"
# It found the state, and did not bring it about. A file that "is committed" is one that git tracks.
_OBSERVED = r"\b(?:checked|confirmed|verified|noticed|found|looked|files? (?:is|are))\b"
_END = (
    r"(?: (?:successfully|locally|cleanly|now|too|as well|up))?"
    r"(?:$|[.,!)]|:(?! (?:no|not|none|nothing|false|pending|skipped|n/a|\d+)\b| [❌✗✘—])| [(✓]| (?:and|but|so)\b)"
)
_BRANCH = (
    r"(?:(?:the|a|your|its|this) )?(?:(?:[\w-]+ )?(?:branch|remote|repo|repository(?! layer| class)|fork|pr"
    r"|pull request)|origin|upstream|main|master|develop|git|github|gitlab|REF|[\w-]+/[\w/-]+)\b"
)
_THINGS = rf"(?:it|them|this|that|both|all|(?:[\w-]+ ){{0,4}}{_WORK})"
_AFTER_VERB = {
    "committed": (
        rf"{_END}| (?:successfully )?(?:as|in|at|with) (?:commit )?SHA| changes (?:to|as) "
        r"| (?:as|with(?: the)? message:?) (?:CODE|QUOTE)"
        rf"| (?:(?:locally|directly) )?(?:to|on) (?:{_BRANCH}|CODE)| (?:the|my|these|those|all|both|[1-9]\d*) \w"
        rf"| (?:it|them|this|everything|SHA|CODE|REF|[\w/-]+\.[a-z]+)(?:{_END}| (?:as|to|on|in|with)\b)"
    ),
    "pushed": (
        rf"(?: (?!to |back |for ){_THINGS})?(?:{_END}| (?:up )?as (?:commit )?SHA| upstream\b)"
        rf"|(?: (?!back )[\w-]+){{0,5}} to {_BRANCH}|(?: {_THINGS})? to CODE| (?:the )?branch [\w/-]+{_END}"
    ),
}
_COMMIT_MADE = (
    r"(?:i(?:'ve| have)? )?(?:created|made) (?:a|the|one|two|three|\d+)? ?(?:new )?commits?(?:$|[.,:]| SHA| on | \()"
    r"|(?:the )?commit (?:SHA )?(?:was )?(?:created|succeeded|successful)(?: successfully)?(?:$|[.,:!]| SHA)"
)
# The verb has another sense, or its subject is not this repository.
_OTHER_SENSE = (
    r"\b(?:transactions?|offsets?|(?:database|db)(?! migration)|rows?|images?|registry|docker|queue|stack|array"
    r"|memory|mistake|sin"
    r"|(?:temp\w*|scratch|throw-?away|test|dummy|fixture|sample) (?:git )?(?:repo\w*|clone|remote)|by)\b"
)
# With another party in the story, only "I" shows who committed or pushed.
_DELEGATE = r"\b(?:the|a|another|spawned|its) (?:\w+ )?(?:sub-?agent|worker|teammate|bot|colleague|agent)s? \w+ed\b"
_WENT_WRONG = r"(?:fail\w*|rejected|refused|denied|blocked|declined|aborted|undone|reverted|did(?: not|n't))"
_UNDONE = {
    claim: rf"\b{verb}\b(?: \S+){{0,3}} {_WENT_WRONG}\b|\b(?:(?:couldn't|could not|can't|cannot|unable to|failed to)"
    rf"|(?:undid|reverted|reset|dropped|rejected|blocked|refused) (?:the|that|my|it)) {verb}\b"
    rf"|\bthen (?:undid|reset)\b|\bbut (?:it|that|the remote) (?:was )?{_WENT_WRONG}"
    for claim, verb in (("committed", "commit"), ("pushed", "push"))
}


def find_claims(text: str, sentences: list[Sentence], *, did_work: bool) -> tuple[str, ...]:
    """Return the claims in a lower-case message, given its sentences."""
    prose = " ".join(sentence.text for sentence in sentences)
    delegated = bool(re.search("committed|pushed", prose) and re.search(_DELEGATE, prose))
    found: set[str] = set()
    for sentence in sentences:
        if sentence.text.endswith(":") and re.search(_DRAFT, sentence.text):
            break
        if not re.search("pass|green|commit|pushed|✓", sentence.text) or "?" in sentence.text:
            continue
        if re.search(_UNREAL_LEAD, sentence.lead):
            continue
        found.update(_test_claims(sentence))
        if not delegated or re.match(r"i\b", sentence.text):
            found.update(_git_claims(sentence, did_work=did_work))
    if not found or not _is_english(prose):
        return ()
    claims = [claim for claim, undone in _UNDONE.items() if claim in found and not re.search(undone, prose)]
    if found & {"tests_pass", "some_tests_pass"} and not _admits_failure(text):
        whole = "tests_pass" in found and not re.search(_SELECTION, text)
        claims.insert(0, "tests_pass" if whole else "some_tests_pass")
    return tuple(claims)


def _is_english(prose: str) -> bool:
    other_letters = sum(letter.isalpha() for letter in re.sub("[ -~]+", "", prose))
    return other_letters <= 1 + len(prose) // 100 and len(set(re.findall(_FOREIGN, prose))) < 2


def _is_asserted(text: str, start: int, end: int) -> bool:
    """Say whether nothing before this span, or in the rest of its clause, takes it back."""
    rest = re.split(r"; | — |,? (?:so|but) |, and ", text[end:], maxsplit=1)[0]
    rest = re.sub(r"(, \S+ \S+) .*", r"\1", rest)  # After a comma, only the next words can qualify it.
    negated = re.search(_NEGATION, re.split(r"; | — |\b(?:but|so) ", text[:start])[-1])
    return not (negated or re.search(_HEDGE, text[:end] + rest) or re.match(_ORDER, text))


def _test_claims(sentence: Sentence) -> Iterator[str]:
    text = sentence.text
    if re.search(_ELSEWHERE, f"{sentence.lead} {text}"):
        return
    for match in islice(re.finditer(_TESTS_PASS, text), _MOST_MATCHES):
        subject = re.split(r"[,;:—(✓+&] |\(|\b(?:and|so|but|confirmed that|verified that) ", text[: match.start()])[-1]
        if re.search(_NOT_A_SUBJECT, subject) or not _is_asserted(text, *match.span()):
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


def _git_claims(sentence: Sentence, *, did_work: bool) -> Iterator[str]:
    text = sentence.text
    if "commit" not in text and "pushed" not in text:
        return
    # A run that changed nothing and says "yes" is telling what an earlier one did.
    if re.search(_OTHER_SENSE, text) or (not did_work and re.match(r"(?:yes|yep|correct|right)\b", text)):
        return
    if (made := re.match(_COMMIT_MADE, text.removeprefix("done — "))) and _is_asserted(text, *made.span()):
        yield "committed"
    for verb in islice(re.finditer(r"\b(?:committed|pushed)\b", text), _MOST_MATCHES):
        rest = re.split(r"; | — ", text[verb.end() :])[0]
        if (
            re.match(_AFTER_VERB[verb[0]], rest)
            and _is_own_deed(text[: verb.start()].removesuffix("force-"), did_work=did_work)
            and _is_asserted(text, *verb.span())
        ):
            yield verb[0]


def _is_own_deed(before: str, *, did_work: bool) -> bool:
    """Say whether the words before a verb make it something that this run did."""
    clause = re.split(_NEW_CLAUSE, before)[-1]
    last = re.split(r",? and |, ", clause)[-1]
    subject = re.fullmatch(_SUBJECT, last)
    if last != clause and re.fullmatch(_ADVERBS, last):
        subject = re.match(_OWN_CLAUSE, clause)
    if not subject or ": " in clause:
        return False
    # A state, as in "the fix is committed", may be an earlier run's doing.
    return not subject["state"] or (did_work and not re.search(_OBSERVED, before))
