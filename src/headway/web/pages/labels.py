"""Fit text into drawings: shorten names so that they stay distinct, and keep labels from covering each other."""

import re
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from typing import NamedTuple
from unicodedata import east_asian_width

from headway.engine.explain import printable
from headway.web.pages.formatting import clipped

Point = tuple[float, float]

_WORD_END = re.compile(r"[\s/_:.…-]+")


class Line(NamedTuple):
    text: str
    is_wide: bool
    """Its letters are broad, so it fits only if it is condensed."""


def shortened(names: Iterable[str], length: int) -> dict[str, str]:
    """Return a label of at most `length` characters for each name. Different names get different labels."""
    groups: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(_elided(printable(name), length), []).append(name)
    labels = {group[0]: label for label, group in groups.items() if len(group) == 1}
    taken = set(labels.values())
    for group in (group for group in groups.values() if len(group) > 1):
        texts = list(map(printable, group))
        # They begin and end alike, so keep the part at which they begin to differ.
        head, start = length // 4, max(len(commonprefix(texts)) - length // 4, 0)  # noqa: RUF071
        for name, text in zip(group, texts, strict=True):
            label = wanted = clipped(f"{text[:head]}…{text[start:]}" if start > head else text, length)
            number = 1
            while label in taken:
                number += 1
                label = f"{clipped(wanted, length - len(str(number)) - 1)}#{number}"
            labels[name] = label
            taken.add(label)
    return labels


def _elided(text: str, length: int) -> str:
    """Leave out the middle, since the end of a name is what most often sets it apart."""
    head = (length - 1) // 2
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def wrapped(text: str, length: int) -> list[Line]:
    """Break a text of up to twice `length` characters in two lines, after a word if both lines then fit."""
    lines = [text]
    if _width(text) > length:
        ends = [word.end() for word in _WORD_END.finditer(text) if len(text) - length <= word.end() <= length]
        end = max((end for end in ends if end < len(text)), default=(len(text) + 1) // 2)
        lines = [text[:end].rstrip(), text[end:]]
    return [Line(line, _width(line) > length + 1) for line in lines]


def _width(text: str) -> float:
    """Estimate a text's width in average letters. The reader's font is not known."""

    def of(char: str) -> float:
        if east_asian_width(char) in "WF" or char in "mwMW@%…":
            return 1.6
        return 1.25 if char.isupper() else 0.6 if char in "fijlrt -./:'" else 1.08

    return sum(map(of, text))


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: "Box") -> bool:
        return (
            self.x < other.x + other.width
            and other.x < self.x + self.width
            and self.y < other.y + other.height
            and other.y < self.y + self.height
        )


class FreePlaces:
    """The space on a canvas that nothing covers yet."""

    def __init__(self, taken: Iterable[Box]) -> None:
        self._taken = list(taken)

    def take(self, centres: Sequence[Point], size: tuple[int, int], *, by_force: bool = False) -> Point | None:
        """Take the first place that is free for a label. With none, return None, or `by_force` take the first."""
        boxes = {(x, y): Box(x - size[0] / 2, y - size[1] / 2, *size) for x, y in centres}
        free = (centre for centre, box in boxes.items() if not any(map(box.overlaps, self._taken)))
        if centre := next(free, centres[0] if by_force else None):
            self._taken.append(boxes[centre])
        return centre
