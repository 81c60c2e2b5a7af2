"""Detect a model that keeps giving the same reply, or none, to a program that keeps making it go on."""

from copy import copy

from msgspec import Struct, field

from headway.detection.fingerprint import TRAITS, samples_of
from headway.detection.loop_detector import FULL_SKETCH, PAUSES, CallHistory, CallMatch, Loop, Thresholds
from headway.detection.normalize import BLANK

REPEATED_REPLIES = 4
REWORDED_REPLIES = 8
_LIMIT = PAUSES  # The score of a loop, so a reply of weight 1 gets the patience of a poll.
_REPEAT, _REWORDING = _LIMIT // REPEATED_REPLIES, _LIMIT // REWORDED_REPLIES
# A reply of fewer word pairs may be a label, which is the right answer to many different requests.
_SENTENCE_SAMPLES = 2
_FAMILIAR = Thresholds().known_output
# The shares of known word pairs from which a reply rewords earlier ones. Long texts on one subject share many anyway.
_REWORDED_IF_SHORT, _REWORDED_IF_LONG = 0.2, 0.45


class ReplyTracker(Struct, eq=False):
    """Scores the replies that one source has reported since the run's last work."""

    source: str
    loop: Loop | None = None
    is_repeating: bool = False
    """The latest reply was a repeat."""
    has_calls: bool = False
    """There were calls between the replies, which only planned or found new numbers."""
    _history: CallHistory = field(default_factory=CallHistory)
    _score: int = 0
    _repeats: int = 0
    _numbers_moved: bool = False

    def observe(self, input: bytes | None, output: bytes) -> None:
        """Score a reply and update `loop`. `input` is what it answered, and a new one starts the count again."""
        match = self._history.add("", input, output)
        if not match.call:
            self._score = self._repeats = 0
        weight = self._weigh(match, input, output) if match.call else 0
        self.is_repeating, self._numbers_moved = weight > 0, False
        self._repeats += self.is_repeating
        self._score = max(0, min(self._score + weight, _LIMIT))
        if self._score >= _LIMIT:
            self.loop = Loop("", f"It has given {self._repeats} repeated or blank replies, with no work between them")
        elif self._score <= _LIMIT // 2:
            self.loop = None

    def add_call(self, *, numbers_moved: bool) -> None:
        """Record a call that may be no work. New numbers in an old result may show progress, or only count attempts."""
        self.has_calls, self._numbers_moved = True, self._numbers_moved or numbers_moved

    def copy(self) -> "ReplyTracker":
        clone = copy(self)
        clone._history = copy(self._history)
        return clone

    def _weigh(self, match: CallMatch, input: bytes | None, output: bytes) -> int:
        if self._numbers_moved:
            # Any other reply may be passing the numbers on.
            return 1 if match.output else -_REPEAT
        samples = len(samples_of(output))
        if output[TRAITS] & BLANK:
            return _REPEAT
        if (match.outline or match.known_output >= _FAMILIAR) and (input or samples >= _SENTENCE_SAMPLES):
            return _REPEAT
        # Without the input, similar replies may be answers to similar requests. A sender's hash has no samples.
        if input is None or not samples:
            return -_REPEAT
        if samples < FULL_SKETCH:
            return _REWORDING if match.known_output >= _REWORDED_IF_SHORT else -1
        return _REWORDING if match.known_output >= _REWORDED_IF_LONG else -_REPEAT
