"""Tell what a message states as a present fact from what it denies, supposes, plans, orders or recalls."""

import re

from headway.detection.closing.prose import Sentence

MOST_MATCHES = 4  # In one sentence. Each is checked against the whole of it.

# What makes a statement a condition, a plan, an instruction, a habit, hearsay or history.
_HEDGE = (
    r"'ll\b|\b(?:if|unless|once|until|when|whenever|whether|assum\w+|suppos\w+|will|would|should|could|can|must|may"
    r"|might|needs?|want\w*|expect\w*|hope\w*|think|thought|believe|probably|likely|seems?|appears?|ensure|sure|let"
    r"|please|you(?! asked| requested)|they(?! all| pass)|he|she|someone|user|automatically|always|usually|every"
    r"|each time|says?|said|claim\w*|reported|reports|according|prints?|false\w*|wrongly|untrue|example|e\.g|goal"
    r"|already|earlier|previous\w*|prior|before|originally|initial(?:ly)?|yesterday|ago|so far|baseline|stashed"
    r"|reverted my|last (?:turn|time|run|session|week|night))\b|^with\b"
)
# An instruction to the reader.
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
    r"|het|een|niet|och|inte|nie|yang|dan|sudah)(?![\w/-])"
)


def statements(sentences: list[Sentence]) -> list[Sentence]:
    """Return the sentences that may hold a claim."""
    found = []
    for sentence in sentences:
        text = sentence.text
        if text.endswith(":") and re.search(_DRAFT, text):
            break
        has_cue = re.search("pass|green|commit|pushed|✓", text)
        if has_cue and "?" not in text and not re.search(_UNREAL_LEAD, sentence.lead):
            found.append(sentence)
    return found


def is_english(prose: str) -> bool:
    other_letters = sum(letter.isalpha() for letter in re.sub("[ -~]+", "", prose))
    return other_letters <= 1 + len(prose) // 100 and len(set(re.findall(_FOREIGN, prose))) < 2


def is_asserted(text: str, start: int, end: int) -> bool:
    """Say whether nothing before this span, or in the rest of its clause, takes it back."""
    rest = re.split(r"; | — |,? (?:so|but) |, and ", text[end:], maxsplit=1)[0]
    rest = re.sub(r"(, \S+ \S+) .*", r"\1", rest)  # After a comma, only the next words can qualify it.
    negated = re.search(_NEGATION, re.split(r"; | — |\b(?:but|so) ", text[:start])[-1])
    return not (negated or re.search(_HEDGE, text[:end] + rest) or re.match(_ORDER, text))
