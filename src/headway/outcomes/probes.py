"""Read one probe, which measures a run's progress from outside it."""

import hashlib
import math
import os
from typing import Literal, assert_never

from msgspec import Struct

from headway.config import checks as defined
from headway.config.checks import Probe
from headway.model.events import Instant, Progress, RunKey
from headway.outcomes import git
from headway.outcomes.checks import file, http, junit
from headway.outcomes.checks.command import run_configured
from headway.outcomes.checks.run import attempt
from headway.outcomes.context import CannotTellError, CheckContext, with_timeout
from headway.outcomes.workspace.snapshot import take_snapshot

SOURCE = "headway/probe"
READINGS_PER_WINDOW = 10
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30.0


class Reading(Struct, frozen=True):
    """A hash or a number. It has neither while there is nothing to measure."""

    artifact: str | None = None
    value: float | None = None
    better: Literal["higher", "lower"] = "higher"

    def beats(self, other: "Reading") -> bool:
        if self.value is None or other.value is None:
            return self != other
        return self.value > other.value if self.better == "higher" else self.value < other.value


_NOTHING = Reading()


class ProbeReader:
    """Reads one probe for one run. The first reading is the baseline, and does not count as the run's work."""

    def __init__(self, probe: Probe, context: CheckContext, window_s: float, hash_key: bytes) -> None:
        self.probe = probe
        self.pause_s = probe.every or min(max(window_s / READINGS_PER_WINDOW, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)
        self.problem: str | None = None
        """Why the latest attempt gave no reading."""
        self._context, self._hash_key = context, hash_key
        self._first: Reading | None = None
        self._reported: Reading | None = None
        self._milestones = 0

    def read(self) -> Reading | None:
        """Take a reading, and return it if it is news."""
        try:
            reading = with_timeout(self._measure, self._context, self._timeout_s())
        except CannotTellError as cause:
            self.problem = str(cause)
            return None
        self.problem = None
        self._first = self._first or reading
        if reading in (_NOTHING, self._reported):
            return None
        # The judge counts any first value and any unseen hash, so nothing is reported until the baseline is beaten.
        if not reading.beats(self._first) and (self._reported is None or reading.value is None):
            return None
        self._reported = reading
        return reading

    def to_event(self, reading: Reading, key: RunKey, at: Instant) -> Progress:
        # Keyed: the plain hash of a short file gives its content away.
        keyed = reading.artifact and hashlib.blake2b(reading.artifact.encode(), key=self._hash_key[:64], digest_size=12)
        return Progress(
            id=f"probe:{os.urandom(8).hex()}",
            run=key[1],
            operation=key[0],
            source=SOURCE,
            observed_at=at,
            event_at=at,
            metric=self.probe.title,
            artifact_hash=keyed.hexdigest() if keyed else None,
            value=reading.value,
            better=reading.better,
        )

    def _timeout_s(self) -> float:
        if isinstance(self.probe, defined.MilestonesProbe) and not self.probe.timeout:
            return sum(step.timeout_s + 1 for step in self.probe.steps)
        return self.probe.timeout_s

    def _measure(self, context: CheckContext) -> Reading:
        match probe := self.probe:
            case defined.CommitsProbe():
                return Reading(git.head_tree(context))
            case defined.TreeProbe():
                return Reading(tree_content(context))
            case defined.FileProbe():
                hashes = sorted(file.sha256(path, context) for path in file.matching(probe.path, context))
                return Reading(" ".join(hashes) or None)
            case defined.JunitProbe():
                return _failing_tests(probe, context)
            case defined.CommandProbe():
                return Reading(value=_printed_number(probe, context), better=probe.better)
            case defined.HttpProbe():
                return Reading(value=_served_number(probe, context), better=probe.better)
            case defined.MilestonesProbe():
                return self._milestones_reached(probe, context)
            case _:
                assert_never(probe)

    def _milestones_reached(self, probe: defined.MilestonesProbe, context: CheckContext) -> Reading:
        """Count the milestones reached. Each stays reached, since publishing a draft may well remove it."""
        for step in probe.steps[self._milestones :]:
            if attempt(step, context).result != "passed":
                break
            self._milestones += 1
        return Reading(value=self._milestones)


def tree_content(context: CheckContext) -> str:
    tree, dirty = git.head_tree(context), take_snapshot(context).dirty
    return hashlib.sha256(
        ascii([tree, sorted((path, each.entry) for path, each in dirty.items())]).encode()
    ).hexdigest()


def _failing_tests(probe: defined.JunitProbe, context: CheckContext) -> Reading:
    if not (reports := file.matching(probe.path, context)):
        return _NOTHING
    found = junit.tally(reports, context)
    # A suite that cannot even be loaded reports one error, which is no improvement on ten failures.
    if not found.passed and not found.failures:
        raise CannotTellError("no test ran")
    if found.was_cut_short:
        raise CannotTellError("the tests were interrupted before their end")
    return Reading(value=found.failing, better="lower")


def _printed_number(probe: defined.CommandProbe, context: CheckContext) -> float:
    ended = run_configured(probe, context)
    # `grep -c` exits with 1 when its count is 0.
    if ended.code and (ended.code, ended.last_line, ended.stderr) != (1, "0", b""):
        raise CannotTellError(f"the command exited with {ended.code}")
    return _number(ended.last_line, "the command's last line")


def _served_number(probe: defined.HttpProbe, context: CheckContext) -> float:
    page = http.fetch(http.expanded(probe.url), probe.headers, context, anywhere_on_host=True)
    if not page.is_ok:
        raise CannotTellError(f"the server answered with status {page.status}")
    if probe.json:
        return _number(http.value_at(http.parsed(page), probe.json), "the JSON value")
    return _number(page.text, "the answer")


def _number(found: object, what: str) -> float:
    try:
        number = float(str(found).strip().removeprefix("\ufeff").removesuffix("%"))
    except ValueError:
        number = math.nan
    if not abs(number) <= 1e308:
        raise CannotTellError(f"{what} is not a number")
    return number
