"""Tell how a finished call relates to the one before: sent along with it, or repeated after a pause.

The calls of one model reply are one *attempt*. The model had seen none of their results, so it ignored none.
"""

import re
from math import inf

from msgspec import Struct

from headway.detection.fingerprint import TRAITS
from headway.detection.normalize import BLANK, FAILURE
from headway.model import events as ev

NO_TIME_FOR_A_REPLY_S = 2.0
PAUSE_S = 1.0
LONG_PAUSE_S = 20.0  # Longer than a model takes to repeat a call.
TIMER_ERROR = 0.05

# What a tool's name says. A probe is expected to fail or be empty until its target is there.
_PROBE = re.compile(r"poll|health|(?<![a-z])(?:wait|ping|ready)", re.IGNORECASE)
_STATUS = re.compile("status|state|progress|job", re.IGNORECASE)
_LOOKUP = re.compile("search|find|grep|look|(?<![a-z])read", re.IGNORECASE)


class Attempts(Struct):
    """The run's latest attempt. Times are by the clock of its source, and are compared with no other source's."""

    source: str | None = None
    first_step: int = 0
    first_ended_at: ev.Instant = -inf
    last_ended_at: ev.Instant = -inf
    last_input: bytes | None = None
    last_gap_s: float = 0.0
    follows_request: bool = False
    has_new_request: bool = False
    """A model request has been reported since the last call."""

    def track_pause(self, call: ev.ToolFinished, tool: str, took_s: float) -> bool | None:
        """Return whether the gap before the call was a poll's sleep, or None if there was no gap that could be.

        Only the SDK's calls come from code that can sleep. A model's reply leaves the same gap, and may go unreported,
        so the call or its timing must suggest a poll too.
        """
        gap_s = _ended_at(call) - took_s - self.last_ended_at
        if call.source != ev.SDK or call.source != self.source or gap_s < PAUSE_S:
            return None
        before_s, self.last_gap_s = self.last_gap_s or gap_s, gap_s
        if self.has_new_request:
            return call.ok is not False and gap_s >= LONG_PAUSE_S
        if _PROBE.search(tool):
            return True
        is_timed = abs(gap_s - before_s) <= TIMER_ERROR * before_s
        if gap_s >= LONG_PAUSE_S:
            return call.ok is not False or is_timed
        if call.ok is False or (call.output and call.output[TRAITS] & (FAILURE | BLANK)):
            return False
        return bool(_STATUS.search(tool)) or (is_timed and not _LOOKUP.search(tool))

    def includes(self, call: ev.ToolFinished, input: bytes | None, steps_at_start: int | None) -> bool:
        """Return whether a call that names no reply belongs to the latest attempt."""
        if steps_at_start is not None and steps_at_start < self.first_step:
            return True
        # Events that were delivered together share a time of receipt, which says nothing of when the calls ran.
        if call.source != self.source or (call.event_at is None and call.observed_at <= self.last_ended_at):
            return False
        began_at = _ended_at(call) - (call.elapsed_s or 0.0)
        if steps_at_start is None and call.elapsed_s and began_at < self.first_ended_at:
            return True
        # A framework may run a reply's calls one by one. An exact repeat is more likely its own retry.
        is_next = self.follows_request and not self.has_new_request and input != self.last_input
        return is_next and began_at < self.last_ended_at + NO_TIME_FOR_A_REPLY_S

    def add(self, call: ev.ToolFinished, input: bytes | None, step: int, *, is_included: bool) -> None:
        self.source, self.last_ended_at, self.last_input = call.source, _ended_at(call), input
        if not is_included:
            self.first_step, self.first_ended_at, self.follows_request = step, self.last_ended_at, self.has_new_request
        self.has_new_request = False


def _ended_at(call: ev.ToolFinished) -> ev.Instant:
    return call.event_at or call.observed_at
