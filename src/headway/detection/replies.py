"""Detect a model that keeps giving the same reply, or none, to a program that keeps making it go on."""

from copy import copy

from msgspec import Struct, field

from headway.detection.fingerprint import TRAITS, samples_of
from headway.detection.loop_detector import CallHistory, Loop, Thresholds
from headway.detection.normalize import BLANK

REPEATED_REPLIES = 4
# A reply of fewer word pairs may be a label, which is the right answer to many different requests.
_SENTENCE_SAMPLES = 2
_FAMILIAR = Thresholds().known_output


class ReplyTracker(Struct, eq=False):
    """Scores the replies that one source has reported since the run's last work."""

    source: str
    loop: Loop | None = None
    is_repeating: bool = False
    """The latest reply was a repeat."""
    _history: CallHistory = field(default_factory=CallHistory)
    _score: int = 0
    _repeats: int = 0

    def observe(self, input: bytes | None, output: bytes) -> None:
        """Score a reply and update `loop`. `input` is what it answered, and a new one starts the count again."""
        match = self._history.add("", input, output)
        if not match.call:
            self._score = self._repeats = 0
        is_familiar = bool(match.outline) or match.known_output >= _FAMILIAR
        may_be_label = input is None and len(samples_of(output)) < _SENTENCE_SAMPLES
        self.is_repeating = bool(match.call and (output[TRAITS] & BLANK or (is_familiar and not may_be_label)))
        self._repeats += self.is_repeating
        self._score = min(self._score + 1, REPEATED_REPLIES) if self.is_repeating else max(self._score - 1, 0)
        if self._score >= REPEATED_REPLIES:
            self.loop = Loop("", f"It has given {self._repeats} repeated or blank replies, with no work between them")
        elif self._score <= REPEATED_REPLIES // 2:
            self.loop = None

    def copy(self) -> "ReplyTracker":
        clone = copy(self)
        clone._history = copy(self._history)
        return clone
