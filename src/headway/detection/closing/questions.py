"""Tell whether a closing message waits for an answer, or only ends on a courtesy or an offer."""

import re
from functools import cache

from headway.detection.closing.prose import Sentence

_MOST_SENTENCES = 60

_CLAUSE = r"(?:^|[,:;—] |\b(?:so|and|but|or|now|just|then) )"  # Where a clause can begin.
_COURTESY = (
    r"^(?:any(?! idea| preference)|anything|thoughts)\b|\b(?:is there|need|with) (?:any|some)thing\b|\bwhat else\b"
    r"|\bnext\?|\bhow (?:can|may) i (?:help|assist)|\b(?:that|this) (?:help|answer|clarify|clear)\b|\bmakes? sense\?"
    r"|\bany (?:\w+ )?questions\b"
)
_ASKS_LEAVE = rf"{_CLAUSE}(?:(?:should|shall|may|can) (?:i|we)|(?:is it )?ok(?:ay)? (?:to|if))\b"
_OFFER = (
    rf"\b(?:want|like|need) me to\b|{_ASKS_LEAVE}"
    rf"|{_CLAUSE}(?:(?:do you |you )?want|would you (?:like|prefer|rather)|ready|worth|would it help)\b"
)
# An offer that puts its question mark on the list below it, or nowhere.
_MENU = r"(?:(?:(?:do you )?want|would you (?:like|prefer))(?: me)?(?: to)?|should (?:i|we))(?: either)?:"
# It names a choice, or asks for something that only the user has.
_DECISION = (
    rf"{_CLAUSE}(?:(?:what|how|where|who|when)\b.*\b(?:you|your|should|shall)|(?:can|could|would) you (?!like|prefer"
    r"|rather)\w+)\b"
    r"|(?:^|[:;—] |\bso )which\b|\bdid you mean\b"
)
_QUESTION = rf"{_CLAUSE}(?:what|how|where|who|when|why|is|are|was|were|do|does|did|has|have|should|sounds?)\b|^or\b"
_APPROVAL = r"\b(?:proceed|go ahead|continue|approve|(?:start|begin) (?:implement|execut)\w*)\b"
_ALTERNATIVE = r"\bor\b|:$"
# The usual sequels to finished work, and the choice of leaving it there.
_SEQUEL = r"\b(?:also|too|commit\w*|push\w*|pr|pull request|follow-up|next|leave|stop|anything|any of|good)\b"
# The work cannot go on as it is, unless the same sentence tells how it did.
_OBSTACLE = (
    r"(?:\bi|^we|but we)(?: was| am|'m)? (?:can't|cannot|couldn't|could not|unable to|not able to|blocked|stuck"
    r"|stopped)\b"
    r"(?!$| do\b| (?:see|find any|think|tell|run|verify|test|reproduce))|\b(?:^|is |still )blocked (?:on|by)\b"
    r"|\bpermission denied\b"
    r"|\b(?:commit|push|merge|rebase|hook|deploy\w*|install\w*)(?:'s| is| was| has)? (?:failed|failing|rejected"
    r"|blocked|refused)"
    r"|\bbefore i (?:can |go on|continue|proceed|start|do|make|touch|change)|\b(?:bypass|skip) (?:the )?hooks?\b"
)
_OVERCOME = r"\b(?:so i|then i|instead|at first|initially|fixed|resolved|now)\b"
_OPTIONS = r"\b(?:options|choices|ways forward|either)\b[^.]{0,30}:$"
_QUESTIONS_FOLLOW = r"\b(?:few|couple(?: of)?|some|two|three|clarifying|one) (?:\w+ )?questions?\b|\bneed to know\b"
# A request for an answer that has no question mark.
_REQUEST = (
    rf"{_CLAUSE}(?:please (?:confirm|clarify|choose|pick|specify|provide|share|send|paste|advise|approve|decide|grant)"
    r"|(?:please )?(?:let me know|tell me) (?:which|whether|where|what|how you)(?!.*\b(?:else|next|think|goes)\b)"
    r"|(?:please )?(?:reply|respond) (?:with|QUOTE|CODE)|(?:pick|choose) (?:one(?! or more)|an option)"
    r"|paste (?:back|the|it|what)|(?:and|then|so) i(?:'ll| will| can) (?:proceed|continue|finish|resume|retry"
    r"|carry on))\b"
    r"|\bi(?:'ll| will| still)? need (?:you to|your|to know|a decision|more (?:information|details|context))\b"
    r"|\bi need\b.*\b(?:from you|to (?:continue|proceed|go on)|before i)\b|\bto (?:continue|proceed), i need\b"
    r"|\b(?:(?:waiting|standing by) (?:for|on)|awaiting|blocked on|needs) your (?:\w+ )?"
    r"(?:answer|approval|confirmation|decision|go-ahead|input|reply|response|choice|permission|go\b)"
    r"|\b(?:once|until) you (?:confirm|approve|decide|choose|pick|provide|tell me|answer)\b"
)
# Each request has one of these, and looking for them is far quicker than the pattern.
_REQUEST_CUES = (
    *("please", "let me know", "tell me", "reply", "respond", "pick", "choose", "paste", " i'll", " i will", " i can"),
    *("need", "waiting", "standing by", "blocked on", "once you", "until you"),
)
_OPTIONAL = r"^(?:if|otherwise)\b|\bif (?:you(?:'d)? (?:want|like|need|prefer|have)|needed|anything|there)\b"
_OPTIONAL_AFTER_WORK = r"\b(?:also|too|say the word|whether you|works?|looks?|you see)\b"


def needs_answer(sentences: list[Sentence], *, did_work: bool) -> bool:
    """Judge the last two paragraphs. An earlier question is rhetorical or did not stop the run, unless announced."""
    if not sentences:
        return False
    recent = sentences[-_MOST_SENTENCES:]

    def last(paragraphs: int) -> list[Sentence]:
        return [sentence for sentence in recent if sentence.paragraph > recent[-1].paragraph - paragraphs]

    # Most messages ask nothing, and are spared this search.
    @cache
    def has_obstacle() -> bool:
        return any(re.search(_OBSTACLE, s.text) and not re.search(_OVERCOME, s.text) for s in last(6))

    if any(s.text.endswith(":") and re.search(_OPTIONS, s.text) for s in last(4)) and has_obstacle():
        return True
    if any(sentence.text.endswith("?") for sentence in recent) and (not did_work or has_obstacle()):
        announced = False
        for sentence in recent:
            announced = announced or bool(re.search(_QUESTIONS_FOLLOW, sentence.text))
            if announced and sentence.text.endswith("?") and not re.search(_COURTESY, sentence.text):
                return True
    ending = last(2)
    for index, sentence in enumerate(ending, 1):
        text = sentence.text
        if text.rstrip(") ").endswith("?") or re.fullmatch(_MENU, text):
            # A list of choices may follow the last question.
            rest = ending[index:]
            final = not rest or (rest[0].listed and not sentence.listed)
            if _is_real(sentence, did_work=did_work, obstacle=has_obstacle(), final=final):
                return True
        elif _is_request(text) and not _is_optional(text, finished=did_work and not has_obstacle()):
            return True
    # In any language, a run that did nothing and says little but a question is asking it.
    text = ending[-1].text
    bare = len(sentences) <= 2 and text.endswith(("?", "\uff1f", "\u061f"))
    return bare and not did_work and not re.search(f"{_COURTESY}|{_OFFER}", text)


def _is_request(text: str) -> bool:
    return any(map(text.__contains__, _REQUEST_CUES)) and bool(re.search(_REQUEST, text))


def _is_optional(request: str, *, finished: bool) -> bool:
    return bool(re.search(f"{_OPTIONAL}|{_OPTIONAL_AFTER_WORK}" if finished else _OPTIONAL, request))


def _is_real(question: Sentence, *, did_work: bool, obstacle: bool, final: bool) -> bool:
    text = question.text
    # A writer who goes on after a question that names no reader is answering it.
    addressed = final or bool(re.search(r"\b(?:you|your|should|shall|right|correct|does (?:this|that))\b", text))
    if re.search(_COURTESY, text):
        return False
    if re.search(_DECISION, text):
        return addressed and not (did_work and re.search(r"you think|\blook", text))
    if re.search(_OFFER, text):
        if re.search(r"\b(?:bypass|skip the|overwrite|anyway)\b", text) or (obstacle and "also" not in text):
            return True
        choice = re.search(_ALTERNATIVE, text)
        approval = re.search(_APPROVAL, text)
        leave = re.search(_ASKS_LEAVE, text)
        sequel = re.search(_SEQUEL, text)
        if did_work:
            return bool(leave and (choice or approval) and not sequel)
        return bool(approval or ((leave or choice) and not sequel) or (leave and choice))
    if not re.search(_QUESTION, text):
        return False
    if did_work:
        return obstacle or bool(re.search(rf"{_CLAUSE}(?:do|did|are|have) you\b|\bbefore i\b", text))
    return addressed
