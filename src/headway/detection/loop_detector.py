"""Detect loops in a run's tool calls, from their fingerprints alone.

Healthy runs repeat themselves all the time: they rerun the tests, reread a file, retry once. A loop is repetition that
new results no longer outweigh. So each call is put in a `Category`, each category has a weight, and the weights add up
to a *score* that never falls below zero (a CUSUM, as in process control). A run is looping from when its score reaches
a limit until it falls to half of that, so that the verdict does not flap. A loop that returns soon is harder to leave.

Two patterns go straight to the limit: three identical calls in a row, and a test run that keeps failing in the same
way. Sleeps and rate limits are not scored at all, up to a bounded number of pauses. The calls of one attempt raise the
score only once. `replies` and `rereads` find the loops that no sequence of calls shows.
"""

import copy
import re
from enum import Enum

from msgspec import Struct, field
from xxhash import xxh3_64_digest

from headway.detection.fingerprint import FAMILY, IDENTITY, OUTLINE, TRAITS, samples_of
from headway.detection.normalize import BLANK, FAILURE, PACED, SLEEP, THROTTLED

RULE_VERSION = 2

IDENTICAL_CALLS = 3
IDENTICAL_TEST_FAILURES = 8
PAUSES = 40
CHECKS_PER_POLL = 3
BAD_ITEMS = 8
CALLS_KEPT = 48
FULL_SKETCH = 24  # The samples of a text with more words than a one-line error has.
_HISTORY_MASK = (2 << CALLS_KEPT) - 1
_INPUT_SAMPLES_KEPT = 256
_OUTPUT_SAMPLES_KEPT = 512
_RECORD = 6 * 8  # The bytes of one call in the history: six hashes.
_FILE_TOOL = re.compile("read|view|grep|edit|write|patch|replace|file|symbol|definition", re.IGNORECASE)
# Their status is always right, and they answer with the edited code.
_EDIT_TOOLS = frozenset({"Edit", "MultiEdit", "NotebookEdit", "Write"})
_SLEEP_TOOLS = frozenset({"sleep", "wait", "pause"})


class CallMatch(Struct, gc=False):
    """How many calls ago each part of a call was last seen: 1 for the previous call, 0 for never."""

    call: int  # The same tool and input.
    call_and_output: int
    call_and_outline: int
    output: int
    outline: int
    input_outline: int
    # The shares of this call's samples that recent calls also had.
    known_input: float
    known_output: float


class CallHistory(Struct, gc=False):
    """A bounded history of a run's latest calls.

    It is kept in flat bytes and text, which are far smaller than sets, are searched in C, and need no deep copy.
    """

    records: bytes = b""
    family: bytes = b""
    input_samples: str = ""
    output_samples: str = ""

    def add(self, tool: str, input: bytes | None, output: bytes) -> CallMatch:
        """Add a call to the history, and return how it compares with the earlier ones."""
        call = xxh3_64_digest(tool.encode(errors="surrogatepass") + (input[IDENTITY] if input else b""))
        # Hashed again, or an opaque output's digest and outline, which are equal, would be found in each other's place.
        result, outline = xxh3_64_digest(output[IDENTITY]), output[OUTLINE]
        shape = xxh3_64_digest(input[OUTLINE] if input else b"input")
        keys = (call, xxh3_64_digest(call + result), xxh3_64_digest(call + outline), result, outline, shape)
        records = self.records
        last = len(records) // _RECORD
        ages = [0 if (at := records.rfind(key)) < 0 else last - at // _RECORD for key in keys]
        self.records = records[-_RECORD * (CALLS_KEPT - 1) :] + b"".join(keys)
        match = CallMatch(ages[0], ages[1], ages[2], ages[3], ages[4], ages[5], 1.0, 1.0)
        if not match.call:
            samples = self._comparable_samples(input) if input else ""
            match.known_input = share_known(samples, self.input_samples)
            self.input_samples = (self.input_samples + samples)[-_INPUT_SAMPLES_KEPT:]
        if not match.output:
            samples = self._comparable_samples(output)
            match.known_output = share_known(samples, self.output_samples)
            self.output_samples = (self.output_samples + samples)[-_OUTPUT_SAMPLES_KEPT:]
        return match

    def _comparable_samples(self, fingerprint: bytes) -> str:
        """Return the fingerprint's samples. If its key or scheme is new, drop the samples kept so far."""
        samples = samples_of(fingerprint)
        if samples and fingerprint[FAMILY] != self.family:
            self.family, self.input_samples, self.output_samples = fingerprint[FAMILY], "", ""
        return samples


def share_known(samples: str, known: str) -> float:
    """Return the share of a sketch's samples that are among the known ones."""
    return len([sample for sample in samples if sample in known]) / len(samples) if samples else 0.0


class Yield(Enum):
    """What a call gave the run."""

    NEW = "new"
    NOTHING = "nothing"
    WAITING = "waiting"


class Loop(Struct, frozen=True):
    tool: str
    sentence: str


class Thresholds(Struct, frozen=True):
    """The detector's parameters. Only the benchmark changes them."""

    limit: int = 16
    known_output: float = 0.7  # An output is familiar once this share of it was seen lately,
    known_input: float = 0.6  # and an input is a variation.


class Category(Struct, frozen=True, eq=False):
    weight: int
    yields: Yield
    is_work: bool = False  # It may have changed things, so a second look afterwards is reasonable.


# fmt: off
DISCOVERY     = Category(-4, Yield.NEW, is_work=True)  # An unfamiliar success.
NEW_ERROR     = Category(-2, Yield.NEW, is_work=True)  # An unfamiliar error: something learned, nothing gained.
ROUTINE       = Category(-1, Yield.NEW, is_work=True)  # A new call with a familiar success: an edit, a batch item.
CHANGE        = Category(0, Yield.NEW)                 # An old call whose result changed in its numbers, or after work.
REREAD        = Category(0, Yield.NEW)                 # An old success, seen for the first time since a compaction.
RECHECK       = Category(0, Yield.NOTHING)             # An old result after work, or an old error met in passing.
DRIFT         = Category(1, Yield.NEW)                 # An old call with nearly its old success, and no work between.
SIMILAR_ERROR = Category(2, Yield.NOTHING)             # A familiar error, though something else was tried.
SAME_ERROR    = Category(4, Yield.NOTHING)             # A familiar error from the same call, or a variation of it.
REPEAT        = Category(4, Yield.NOTHING)             # An old call with its old success, and no work between.
# fmt: on


class LoopDetector(Struct, eq=False):
    """Scores one run's finished calls. Its size is bounded, however long the run."""

    thresholds: Thresholds = Thresholds()
    loop: Loop | None = None
    only_numbers_moved: bool = False
    """The latest call was an old one, and its result differed from an old one in nothing but numbers."""
    _history: CallHistory = field(default_factory=CallHistory)
    _score: int = 0
    _ceiling: int = 0  # The most that scoring calls can raise the score to, if that is above the limit.
    _calls_scored: int = 0  # Since the score was last zero,
    _calls_penalised: int = 0  # and how many of them raised it.
    # These count calls ago, as a `CallMatch` does.
    _since_work: int = CALLS_KEPT + 1
    _since_compaction: int = CALLS_KEPT + 1
    _since_loop: int = CALLS_KEPT + 1
    # In these, bit n stands for the call n ago.
    _failed_bits: int = 0
    _penalised_bits: int = 0
    # These describe the previous call.
    _after_success: bool = False
    _after_changed_numbers: bool = False
    _after_pause: bool = False
    _last_input_outline: bytes = b""

    _attempt_is_penalised: bool = False
    _identical_calls: int = 0
    _good_items: int = 0
    _pauses: int = 0
    _checks_left: int = 0  # How many more calls the latest poll excuses.
    _fewest_failing: int = 0
    _last_test_failure: bytes = b""
    _last_failing: int = 0
    _identical_failures: int = 0

    def observe(
        self,
        tool: str,
        ok: bool | None,
        input: bytes | None,
        output: bytes,
        failing: int | None,
        *,
        reads: bool = False,
        same_attempt: bool = False,
        was_paused: bool | None = None,
    ) -> Yield:
        """Score a finished call, update `loop`, and return its yield.

        `failing` counts a test run's failures. `reads` says that the call only read files, `same_attempt` that it was
        sent along with the call before, and `was_paused` whether a gap before it, if there was one, was a sleep.
        """
        match = self._history.add(tool, input, output)
        self.only_numbers_moved = bool(input and match.call_and_outline and not match.call_and_output)
        self._since_work += 1
        self._since_compaction += 1
        self._since_loop += 1
        is_page = self._track_paging(match, input, output)
        is_content = ok and (reads or is_page or tool in _EDIT_TOOLS or _shows_a_file(tool, match, output))
        failed = ok is False or bool(failing or (output[TRAITS] & FAILURE and not is_content))
        if was_paused and match.call:
            self._count_poll()
        elif was_paused is False:
            self._checks_left = 0
        self._failed_bits = (self._failed_bits << 1 | failed) & _HISTORY_MASK
        self._penalised_bits = self._penalised_bits << 1 & _HISTORY_MASK
        category = self._classify(match, failed, failing is not None, output) if input else _classify_by_output(match)
        if self._track_batch(match, failed) and category is not NEW_ERROR and input:
            category = RECHECK
        self._after_changed_numbers = category is CHANGE and not failed and bool(match.call_and_outline)
        if not failed and category in (CHANGE, DRIFT):
            self._pauses = 0  # What it polls is alive.
        if failing is not None and self._track_tests(output, failing) and category is not REPEAT:
            category, self._score = DISCOVERY, 0
        elif self.loop and input and self._penalised_bits >> match.call_and_output & 1:
            category = SAME_ERROR if failed else REPEAT  # A trivial write does not excuse a step of the loop.
        elif failing is None and self._track_pause(tool, ok, input, output, category):
            self._identical_calls = 0
            return Yield.WAITING

        if same_attempt and self._attempt_is_penalised and category.weight > 0:
            return Yield.NOTHING if self.loop else category.yields
        self._attempt_is_penalised = category.weight > 0 or (same_attempt and self._attempt_is_penalised)
        if category.is_work:
            self._since_work = self._pauses = self._checks_left = 0
            # One test that keeps failing is often a known one. With more, changing only a number is still guessing.
            if not (failed or reads) and failing is None and (self._last_failing == 1 or not match.input_outline):
                self._identical_failures = 0
        self._after_success = category.is_work and not failed
        is_identical = match.call_and_output == 1 and input
        self._identical_calls = self._identical_calls + (not same_attempt) if is_identical else 1
        self._add_to_score(category)
        self._update_loop(tool, category, is_test_failure=bool(failing and input))
        return Yield.NOTHING if self.loop and category.weight > 0 else category.yields

    def polled(self) -> Yield:
        """Record a poll of something that is known to be alive. It excuses the few checks that follow."""
        self._identical_calls = 0
        self._count_poll()
        return Yield.WAITING

    def compacted(self) -> None:
        """Allow the run to reread things, because its context was summarised.

        A run that only rereads until its next compaction gets no second allowance.
        """
        if self._since_work < self._since_compaction:
            self._since_compaction = 0

    def copy(self) -> "LoopDetector":
        clone = copy.copy(self)
        clone._history = copy.copy(self._history)
        return clone

    def _classify(self, match: CallMatch, failed: bool, is_test: bool, output: bytes) -> Category:
        if match.call_and_output:
            if failed:
                # Running the tests again after an edit is the job. `IDENTICAL_TEST_FAILURES` bounds it.
                return RECHECK if is_test and match.call_and_output > self._since_work else SAME_ERROR
            if match.call_and_output >= self._since_compaction:
                return REREAD
            # A call after a changing result may be the other half of its step, as an `ack` follows a `next`.
            return RECHECK if match.call_and_output > self._since_work or self._after_changed_numbers else REPEAT
        if match.known_output < self.thresholds.known_output and not (failed and match.outline):
            return NEW_ERROR if failed else DISCOVERY
        if not failed and self._failed_bits >> match.call & 1 and (match.call == 1 or self._after_pause):
            return DISCOVERY  # A retry went through.
        if match.call > self._since_work:
            return CHANGE
        if not failed:
            if not match.call:
                return ROUTINE
            return CHANGE if match.call_and_outline else DRIFT
        # A silent failure is often an answer: a search that found nothing.
        if output[TRAITS] & BLANK and not match.call:
            return RECHECK
        is_variation = match.known_input >= self.thresholds.known_input and not output[TRAITS] & BLANK
        if self._after_success:
            return SIMILAR_ERROR if is_variation else RECHECK
        return SAME_ERROR if is_variation else SIMILAR_ERROR

    def _track_paging(self, match: CallMatch, input: bytes | None, output: bytes) -> bool:
        """Record the input's outline, and return whether the call repeats the last with new numbers and long output.

        Such a page may mention errors without being one.
        """
        before, self._last_input_outline = self._last_input_outline, input[OUTLINE] if input else b""
        is_next = bool(before) and before == self._last_input_outline and not (match.call or match.output)
        return is_next and len(samples_of(output)) >= FULL_SKETCH

    def _track_batch(self, match: CallMatch, failed: bool) -> bool:
        """Track a batch of similar new calls, and return whether this is a failure that an earlier success offsets."""
        if match.call or match.known_input < self.thresholds.known_input:
            self._good_items = 0
        elif not failed:
            self._good_items = min(self._good_items + 1, BAD_ITEMS)
        elif self._good_items:
            self._good_items -= 1
            return True
        return False

    def _track_tests(self, output: bytes, failing: int) -> bool:
        """Record a test run, and return whether it has the fewest failures since the tests last passed."""
        failure = output[IDENTITY] if failing else b""
        self._identical_failures = self._identical_failures + 1 if failure == self._last_test_failure else 1
        self._last_test_failure, self._last_failing = failure, failing
        improved = failing < self._fewest_failing
        if improved or not self._fewest_failing:
            self._fewest_failing = failing
        return improved

    def _track_pause(self, tool: str, ok: bool | None, input: bytes | None, output: bytes, category: Category) -> bool:
        """Count a pause, and return whether the call is one or the check that follows one, up to `PAUSES` of them."""
        after_pause = self._after_pause or self._checks_left > 0
        self._after_pause, self._checks_left = False, max(self._checks_left - 1, 0)
        if self.loop or self._pauses >= PAUSES:
            return False
        traits = output[TRAITS] | (input[TRAITS] if input else 0)
        learned_nothing = category.weight > 0 or category.yields is Yield.NOTHING
        # A call that succeeded may only have read about rate limits, so it counts only when repeated.
        throttled = traits & THROTTLED and (ok is False or learned_nothing)
        sleeps = traits & SLEEP or (tool.lower() in _SLEEP_TOOLS and (learned_nothing or category is ROUTINE))
        if throttled or sleeps or (traits & PACED and learned_nothing):
            self._pauses += 1
            self._after_pause = True
            return True
        return after_pause and learned_nothing

    def _count_poll(self) -> None:
        """Count a pause that was no scored call. Several in a row are one."""
        self._pauses += not self._after_pause
        self._after_pause, self._checks_left = True, CHECKS_PER_POLL

    def _add_to_score(self, category: Category) -> None:
        # Any work counts in full towards leaving a loop, or a series of edits would stay stuck for long.
        weight = DISCOVERY.weight if self.loop and category.is_work else category.weight
        self._score = max(0, min(self._score + weight, max(self._score, self._ceiling, self.thresholds.limit)))
        self._penalised_bits |= weight > 0
        if self._score:
            self._calls_scored += 1
            self._calls_penalised += weight > 0
        else:
            self._calls_scored = self._calls_penalised = 0

    def _update_loop(self, tool: str, category: Category, is_test_failure: bool) -> None:
        """Set or clear `loop`, and raise the score of a run that is looping."""
        limit = self.thresholds.limit
        if self._identical_calls >= IDENTICAL_CALLS:
            sentence = f"It made the same {tool} call {self._identical_calls} times in a row, with the same result"
        elif is_test_failure and self._identical_failures >= IDENTICAL_TEST_FAILURES:
            # Past the limit, so that the few edits before the next test run do not clear it.
            self._score = 2 * limit
            sentence = f"It ran the tests with {tool} {self._identical_failures} times and they failed the same way"
        elif self._score >= limit and category.weight > 0:
            what = "getting the same error from" if category in (SAME_ERROR, SIMILAR_ERROR) else "repeating calls to"
            tally = f"{self._calls_penalised} of its last {self._calls_scored} calls"
            sentence = f"It keeps {what} {tool}, with nothing new in {tally}"
        else:
            if self._score <= limit // 2:
                self.loop = None
            return
        if not self.loop:
            self._ceiling = 2 * limit if self._since_loop <= CALLS_KEPT else limit
            self._score = max(self._score, self._ceiling)
        self._score = max(self._score, limit)
        self._since_loop = 0
        self.loop = Loop(tool, sentence)


def _shows_a_file(tool: str, match: CallMatch, output: bytes) -> bool:
    """Return whether a tool for files gave a long text of its own. Its error messages are short, or all alike."""
    return not match.outline and len(samples_of(output)) >= FULL_SKETCH and bool(_FILE_TOOL.search(tool))


def _classify_by_output(match: CallMatch) -> Category:
    """Classify a call whose input is hidden. It can show progress, but never a loop."""
    return RECHECK if match.output else DISCOVERY
