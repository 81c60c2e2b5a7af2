"""Find a closing message's claims that its run committed or pushed."""

import re
from collections.abc import Iterator
from itertools import islice

from headway.detection.closing.assertions import MOST_MATCHES, is_asserted
from headway.detection.closing.prose import Sentence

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
# Nothing follows that changes the sense of the verb, or answers "no" to it.
_END = (
    r"(?: (?:successfully|locally|cleanly|now|too|as well|up))?"
    r"(?:$|[.,!)]|:(?! (?:no|not|none|nothing|false|pending|skipped|n/a|\d+)\b| [❌✗✘—])| [(✓]| (?:and|but|so)\b)"
)
_BRANCH = (
    r"(?:(?:the|a|your|its|this) )?(?:(?:[\w-]+ )?(?:branch|remote|repo|repository(?! layer| class)|fork|pr"
    r"|pull request)|origin|upstream|main|master|develop|git|github|gitlab|REF|[\w-]+/[\w/-]+)\b"
)
_THINGS = rf"(?:it|them|this|that|both|all|(?:[\w-]+ ){{0,4}}{_WORK})"
# The objects and destinations that belong to git.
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
# "Created commit abc1234", "the commit succeeded".
_COMMIT_MADE = (
    r"(?:i(?:'ve| have)? )?(?:created|made) (?:a|the|one|two|three|\d+)? ?(?:new )?commits?(?:$|[.,:]| SHA| on | \()"
    r"|(?:the )?commit (?:SHA )?(?:was )?(?:created|succeeded|successful)(?: successfully)?(?:$|[.,:!]| SHA)"
)
# The verb has another sense, or its subject is not this repository.
_OTHER_SENSE = (
    r"\b(?:transactions?|offsets?|(?:database|db)(?! migration)|rows?|images?|registry|docker|queue|stack|array"
    r"|memory|mistake|sin|(?:temp\w*|scratch|throw-?away|test|dummy|fixture|sample) (?:git )?(?:repo\w*|clone"
    r"|remote)|by)\b"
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


def git_claims(statements: list[Sentence], prose: str, *, did_work: bool) -> list[str]:
    """Return the claims in these statements that the message's whole `prose` does not take back."""
    texts = [sentence.text for sentence in statements if "commit" in sentence.text or "pushed" in sentence.text]
    if texts and re.search(_DELEGATE, prose):
        texts = [text for text in texts if re.match(r"i\b", text)]
    found = {claim for text in texts for claim in _claims_in(text, did_work=did_work)}
    return [claim for claim, undone in _UNDONE.items() if claim in found and not re.search(undone, prose)]


def _claims_in(text: str, *, did_work: bool) -> Iterator[str]:
    # A run that changed nothing and says "yes" is telling what an earlier one did.
    if re.search(_OTHER_SENSE, text) or (not did_work and re.match(r"(?:yes|yep|correct|right)\b", text)):
        return
    if (made := re.match(_COMMIT_MADE, text.removeprefix("done — "))) and is_asserted(text, *made.span()):
        yield "committed"
    for verb in islice(re.finditer(r"\b(?:committed|pushed)\b", text), MOST_MATCHES):
        rest = re.split(r"; | — ", text[verb.end() :])[0]
        if (
            re.match(_AFTER_VERB[verb[0]], rest)
            and _is_own_deed(text[: verb.start()].removesuffix("force-"), did_work=did_work)
            and is_asserted(text, *verb.span())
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
