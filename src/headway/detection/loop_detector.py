"""Tell, from fingerprints alone, whether a run's calls still yield anything new.

Healthy runs repeat themselves all the time: they run the tests again, read a file again, retry once. What marks a
loop is repetition that new results no longer outweigh. So each call is given a `Kind`, each kind has a weight, and
the weights add up to a *suspicion* that never falls below zero (a CUSUM, as in process control). The run is looping
once suspicion reaches a limit, and until it is back down to half of that, so that the verdict does not flap.
A loop that comes back soon is harder to leave.

Two patterns need no weighing and go straight to the limit: three identical calls in a row, and a test run that
fails the same way time after time. Honest waiting is not weighed at all, for a bounded number of pauses.
"""

import copy
from enum import Enum

from msgspec import Struct
from xxhash import xxh3_64_digest

from headway.detection.fingerprint import FAMILY, IDENTITY, OUTLINE, TRAITS, samples_of
from headway.detection.normalize import BLANK, FAILURE, PACED, SLEEP, THROTTLED

CALLS_KEPT = 48
_INPUT_SAMPLES_KEPT = 256
_OUTPUT_SAMPLES_KEPT = 512
_RECORD = 5 * 8


class Match(Struct, gc=False):
    """How many calls ago each likeness was last seen: 1 for the call before, 0 for never."""

    call: int  # The same tool and input.
    call_and_output: int
    call_and_outline: int
    output: int
    outline: int
    # The shares of this call's samples that recent calls also had.
    known_input: float
    known_output: float


class CallHistory(Struct, gc=False):
    """Flat bytes and text: far smaller than sets, searched in C, and immutable, so a shallow copy is enough."""

    records: bytes = b""
    family: bytes = b""
    input_samples: str = ""
    output_samples: str = ""

    def add(self, tool: str, input: bytes | None, output: bytes) -> Match:
        """Compare a call with the earlier ones, then remember it."""
        call = xxh3_64_digest(tool.encode(errors="surrogatepass") + (input[IDENTITY] if input else b""))
        # Hashed again, or an opaque output's digest and outline, which are equal, would be found in each other's place.
        result, outline = xxh3_64_digest(output[IDENTITY]), output[OUTLINE]
        keys = (call, xxh3_64_digest(call + result), xxh3_64_digest(call + outline), result, outline)
        records = self.records
        last = len(records) // _RECORD
        ages = [0 if (at := records.rfind(key)) < 0 else last - at // _RECORD for key in keys]
        self.records = records[-_RECORD * (CALLS_KEPT - 1) :] + b"".join(keys)
        match = Match(ages[0], ages[1], ages[2], ages[3], ages[4], 1.0, 1.0)
        if not match.call:
            samples = self._comparable_samples(input) if input else ""
            match.known_input = _share_known(samples, self.input_samples)
            self.input_samples = (self.input_samples + samples)[-_INPUT_SAMPLES_KEPT:]
        if not match.output:
            samples = self._comparable_samples(output)
            match.known_output = _share_known(samples, self.output_samples)
            self.output_samples = (self.output_samples + samples)[-_OUTPUT_SAMPLES_KEPT:]
        return match

    def _comparable_samples(self, fingerprint: bytes) -> str:
        samples = samples_of(fingerprint)
        if samples and fingerprint[FAMILY] != self.family:
            self.family, self.input_samples, self.output_samples = fingerprint[FAMILY], "", ""
        return samples


def _share_known(samples: str, known: str) -> float:
    return len([sample for sample in samples if sample in known]) / len(samples) if samples else 0.0


RULE_VERSION = 1

IDENTICAL_CALLS = 3
IDENTICAL_TEST_FAILURES = 8
PAUSES = 40
BAD_ITEMS = 8
_PAGE_SAMPLES = 24  # A full sketch: more words than a one-line error has.
_KEPT = (2 << CALLS_KEPT) - 1
_SLEEP_TOOLS = frozenset({"sleep", "wait", "pause"})


class Yield(Enum):
    NEW = "new"
    NOTHING = "nothing"
    WAITING = "waiting"


class Loop(Struct, frozen=True):
    tool: str
    sentence: str


class Thresholds(Struct, frozen=True):
    """What the benchmark varies. The defaults are the rule."""

    limit: int = 16
    known_output: float = 0.7  # An output is familiar once this share of it was seen lately,
    known_input: float = 0.6  # and an input is a variation.


class Kind(Struct, frozen=True, eq=False):
    weight: int
    yields: Yield
    is_work: bool = False  # It may have changed things, so a second look afterwards is reasonable.


# fmt: off
DISCOVERY     = Kind(-4, Yield.NEW, is_work=True)  # An unfamiliar success.
NEW_ERROR     = Kind(-2, Yield.NEW, is_work=True)  # An unfamiliar error: something learned, nothing gained.
ROUTINE       = Kind(-1, Yield.NEW, is_work=True)  # A new call with a familiar success: an edit, an item of a batch.
CHANGE        = Kind(0, Yield.NEW)                 # An old call whose result moved in its numbers, or after work.
REREAD        = Kind(0, Yield.NEW)                 # An old success, seen for the first time since a compaction.
RECHECK       = Kind(0, Yield.NOTHING)             # An old result after work, or an old error met in passing.
DRIFT         = Kind(1, Yield.NEW)                 # An old call with nearly its old success, and no work between.
SIMILAR_ERROR = Kind(2, Yield.NOTHING)             # A familiar error, though something else was tried.
SAME_ERROR    = Kind(4, Yield.NOTHING)             # A familiar error from the same call, or a variation of it.
REPEAT        = Kind(4, Yield.NOTHING)             # An old call with its old success, and no work between.
# fmt: on


class LoopDetector:
    """Follows one run's finished calls. Its size is bounded, however long the run."""

    __slots__ = (
        "_after_move",
        "_after_pause",
        "_after_success",
        "_ceiling",
        "_failures",
        "_fewest_failing",
        "_good_items",
        "_identical_calls",
        "_identical_failures",
        "_last_input_outline",
        "_last_test_failure",
        "_pauses",
        "_recall",
        "_since_compaction",
        "_since_loop",
        "_since_work",
        "_suspect_calls",
        "_suspect_repeats",
        "_suspects",
        "_suspicion",
        "_thresholds",
        "loop",
    )

    def __init__(self, thresholds: Thresholds = Thresholds()) -> None:  # noqa: B008 (frozen)
        self.loop: Loop | None = None
        self._thresholds = thresholds
        self._recall = CallHistory()
        # These say how many calls ago, so that they compare with a `Match`,
        self._since_work = self._since_compaction = self._since_loop = CALLS_KEPT + 1
        # and in these, bit n stands for the call n ago: it failed; it added to suspicion.
        self._failures = self._suspects = 0
        self._after_success = self._after_move = False
        self._last_input_outline = b""
        self._good_items = 0
        self._suspicion = 0
        self._ceiling = thresholds.limit
        self._suspect_calls = self._suspect_repeats = 0  # Since suspicion was last zero.
        self._identical_calls = 0
        self._fewest_failing = 0
        self._last_test_failure = b""
        self._identical_failures = 0
        self._pauses = 0
        self._after_pause = False

    def observe(self, tool: str, ok: bool | None, input: bytes | None, output: bytes, failing: int | None) -> Yield:
        """Take in a finished call. `failing` is its count of failing tests, if it was a test run."""
        match = self._recall.add(tool, input, output)
        self._since_work += 1
        self._since_compaction += 1
        self._since_loop += 1
        is_page = self._is_next_page(match, input, output) and ok
        failed = ok is False or bool(failing or (output[TRAITS] & FAILURE and not is_page))
        self._failures = (self._failures << 1 | failed) & _KEPT
        self._suspects = self._suspects << 1 & _KEPT
        kind = self._kind(match, failed, failing is not None, output) if input else _kind_by_output(match)
        if self._is_bad_item(match, failed) and kind is not NEW_ERROR and input:
            kind = RECHECK
        self._after_move = kind is CHANGE and not failed and bool(match.call_and_outline)
        if not failed and kind in (CHANGE, DRIFT):
            self._pauses = 0  # What it polls is alive.
        if failing is not None and self._tests_improved(output, failing) and kind is not REPEAT:
            kind, self._suspicion = DISCOVERY, 0
        elif self.loop and input and self._suspects >> match.call_and_output & 1:
            kind = SAME_ERROR if failed else REPEAT  # A trivial write does not excuse a step of the loop.
        elif failing is None and self._waits(tool, ok, input, output, kind):
            self._identical_calls = 0
            return Yield.WAITING

        if kind.is_work:
            self._since_work = self._pauses = 0
        self._after_success = kind.is_work and not failed
        self._identical_calls = self._identical_calls + 1 if match.call_and_output == 1 and input else 1
        self._weigh(kind)
        self._judge(tool, kind, is_test_failure=bool(failing and input))
        return Yield.NOTHING if self.loop and kind.weight > 0 else kind.yields

    def compacted(self) -> None:
        """The agent's context was summarised, so it may need to read things again.

        A run that only reads again until its next compaction gets no second allowance.
        """
        if self._since_work < self._since_compaction:
            self._since_compaction = 0

    def copy(self) -> "LoopDetector":
        twin = copy.copy(self)
        twin._recall = copy.copy(self._recall)
        return twin

    def _kind(self, match: Match, failed: bool, is_test: bool, output: bytes) -> Kind:
        if match.call_and_output:
            if failed:
                # Running the tests again after an edit is the job. `IDENTICAL_TEST_FAILURES` bounds it.
                return RECHECK if is_test and match.call_and_output > self._since_work else SAME_ERROR
            if match.call_and_output >= self._since_compaction:
                return REREAD
            # What follows a moving result may be the other half of its step, as an `ack` follows a `next`.
            return RECHECK if match.call_and_output > self._since_work or self._after_move else REPEAT
        if match.known_output < self._thresholds.known_output and not (failed and match.outline):
            return NEW_ERROR if failed else DISCOVERY
        if not failed and self._failures >> match.call & 1 and (match.call == 1 or self._after_pause):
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
        is_variation = match.known_input >= self._thresholds.known_input and not output[TRAITS] & BLANK
        if self._after_success:
            return SIMILAR_ERROR if is_variation else RECHECK
        return SAME_ERROR if is_variation else SIMILAR_ERROR

    def _is_next_page(self, match: Match, input: bytes | None, output: bytes) -> bool:
        """The last call with other numbers, and a long new answer. It may speak of errors without being one."""
        before, self._last_input_outline = self._last_input_outline, input[OUTLINE] if input else b""
        is_next = bool(before) and before == self._last_input_outline and not (match.call or match.output)
        return is_next and len(samples_of(output)) >= _PAGE_SAMPLES

    def _is_bad_item(self, match: Match, failed: bool) -> bool:
        """Follow a batch, an unbroken row of new calls that are alike. Each good item excuses a bad one."""
        if match.call or match.known_input < self._thresholds.known_input:
            self._good_items = 0
        elif not failed:
            self._good_items = min(self._good_items + 1, BAD_ITEMS)
        elif self._good_items:
            self._good_items -= 1
            return True
        return False

    def _tests_improved(self, output: bytes, failing: int) -> bool:
        """Follow the test runs, and say whether this one has the fewest failures since they last passed."""
        failure = output[IDENTITY] if failing else b""
        self._identical_failures = self._identical_failures + 1 if failure == self._last_test_failure else 1
        self._last_test_failure = failure
        improved = failing < self._fewest_failing
        if improved or not self._fewest_failing:
            self._fewest_failing = failing
        return improved

    def _waits(self, tool: str, ok: bool | None, input: bytes | None, output: bytes, kind: Kind) -> bool:
        """Whether the call is a pause, or the look that follows one, while patience lasts."""
        after_pause, self._after_pause = self._after_pause, False
        if self.loop or self._pauses >= PAUSES:
            return False
        traits = output[TRAITS] | (input[TRAITS] if input else 0)
        learned_nothing = kind.weight > 0 or kind.yields is Yield.NOTHING
        # A call that succeeded may only have read about rate limits, so it is believed the second time.
        throttled = traits & THROTTLED and (ok is False or learned_nothing)
        sleeps = traits & SLEEP or (tool.lower() in _SLEEP_TOOLS and (learned_nothing or kind is ROUTINE))
        if throttled or sleeps or (traits & PACED and learned_nothing):
            self._pauses += 1
            self._after_pause = True
            return True
        return after_pause and learned_nothing

    def _weigh(self, kind: Kind) -> None:
        # Any work counts in full towards leaving a loop, or a run of edits would stay stuck for long.
        weight = DISCOVERY.weight if self.loop and kind.is_work else kind.weight
        self._suspicion = max(0, min(self._suspicion + weight, max(self._suspicion, self._ceiling)))
        self._suspects |= weight > 0
        if self._suspicion:
            self._suspect_calls += 1
            self._suspect_repeats += weight > 0
        else:
            self._suspect_calls = self._suspect_repeats = 0

    def _judge(self, tool: str, kind: Kind, is_test_failure: bool) -> None:
        limit = self._thresholds.limit
        if self._identical_calls >= IDENTICAL_CALLS:
            sentence = f"It made the same {tool} call {self._identical_calls} times in a row, with the same result"
        elif is_test_failure and self._identical_failures >= IDENTICAL_TEST_FAILURES:
            # Past the limit, so that the few edits before the next test run do not clear it.
            self._suspicion = 2 * limit
            sentence = f"It ran the tests with {tool} {self._identical_failures} times and they failed the same way"
        elif self._suspicion >= limit and kind.weight > 0:
            what = "getting the same error from" if kind in (SAME_ERROR, SIMILAR_ERROR) else "repeating calls to"
            tally = f"{self._suspect_repeats} of its last {self._suspect_calls} calls"
            sentence = f"It keeps {what} {tool}, with nothing new in {tally}"
        else:
            if self._suspicion <= limit // 2:
                self.loop = None
            return
        if not self.loop:
            self._ceiling = 2 * limit if self._since_loop <= CALLS_KEPT else limit
            self._suspicion = max(self._suspicion, self._ceiling)
        self._suspicion = max(self._suspicion, limit)
        self._since_loop = 0
        self.loop = Loop(tool, sentence)


def _kind_by_output(match: Match) -> Kind:
    """With its input hidden, a call can show progress but never a loop."""
    return RECHECK if match.output else DISCOVERY
