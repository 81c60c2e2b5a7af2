"""Measure a run's progress from outside it."""

import hashlib
import math
from typing import Literal, assert_never

from msgspec import Struct

from headway.config import checks as defined
from headway.config.checks import Probe
from headway.model.events import Instant, Progress
from headway.outcomes.checks import file, git, http, junit
from headway.outcomes.checks.command import run_configured
from headway.outcomes.checks.run import attempt
from headway.outcomes.context import CannotTellError, CheckContext, look

SOURCE = "headway/probe"
LOOKS_PER_WINDOW = 10
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30.0


class Reading(Struct, frozen=True):
    """With neither a hash nor a value, there is nothing there yet."""

    artifact: str | None = None
    value: float | None = None
    better: Literal["higher", "lower"] = "higher"

    def beats(self, other: "Reading") -> bool:
        if self.value is None or other.value is None:
            return self != other
        return self.value > other.value if self.better == "higher" else self.value < other.value


_NOTHING = Reading()


class ProbeReader:
    """One probe on one run. Its first reading is how the run found things, and no work of the run's."""

    def __init__(self, probe: Probe, site: CheckContext, window_s: float, key: bytes) -> None:
        self.probe = probe
        self.pause_s = probe.every or min(max(window_s / LOOKS_PER_WINDOW, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)
        self.trouble: str | None = None
        """Why the latest look gave no reading."""
        self._site, self._key = site, key
        self._first: Reading | None = None
        self._reported: Reading | None = None
        self._milestones = 0

    def read(self) -> Reading | None:
        """Look, and return what is worth reporting."""
        try:
            reading = look(self._measure, self._site, self._timeout_s())
        except CannotTellError as cause:
            self.trouble = str(cause)
            return None
        self.trouble = None
        self._first = self._first or reading
        if reading in (_NOTHING, self._reported):
            return None
        # The judge counts any first value and any unseen hash, so it hears nothing until the start is bettered.
        if not reading.beats(self._first) and (self._reported is None or reading.value is None):
            return None
        self._reported = reading
        return reading

    def as_evidence(self, reading: Reading, *, operation: str, run: str, id: str, at: Instant) -> Progress:
        # Keyed: the plain hash of a short file gives its content away.
        keyed = reading.artifact and hashlib.blake2b(reading.artifact.encode(), key=self._key[:64], digest_size=12)
        return Progress(
            id=id,
            run=run,
            operation=operation,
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

    def _measure(self, site: CheckContext) -> Reading:
        match probe := self.probe:
            case defined.CommitsProbe():
                return Reading(git.head_tree(site))
            case defined.TreeProbe():
                return Reading(git.tree_content(site))
            case defined.FileProbe():
                hashes = sorted(file.sha256(path, site) for path in file.matching(probe.path, site))
                return Reading(" ".join(hashes) or None)
            case defined.JunitProbe():
                return _failing_tests(probe, site)
            case defined.CommandProbe():
                return Reading(value=_printed_number(probe, site), better=probe.better)
            case defined.HttpProbe():
                return Reading(value=_served_number(probe, site), better=probe.better)
            case defined.MilestonesProbe():
                return self._milestones_reached(probe, site)
            case _:
                assert_never(probe)

    def _milestones_reached(self, probe: defined.MilestonesProbe, site: CheckContext) -> Reading:
        """A milestone stays reached: publishing a draft may well remove it."""
        for step in probe.steps[self._milestones :]:
            if attempt(step, site).result != "passed":
                break
            self._milestones += 1
        return Reading(value=self._milestones)


def _failing_tests(probe: defined.JunitProbe, site: CheckContext) -> Reading:
    if not (reports := file.matching(probe.path, site)):
        return _NOTHING
    found = junit.tally(reports, site)
    # A suite that cannot even be loaded reports one error, which is no improvement on ten failures.
    if not found.passed and not found.failures:
        raise CannotTellError("no test ran")
    if found.was_cut_short:
        raise CannotTellError("the tests were interrupted before their end")
    return Reading(value=found.failing, better="lower")


def _printed_number(probe: defined.CommandProbe, site: CheckContext) -> float:
    ended = run_configured(probe, site)
    # `grep -c` exits with 1 when its count is 0.
    if ended.code and (ended.code, ended.last_line, ended.stderr) != (1, "0", b""):
        raise CannotTellError(f"the command exited with {ended.code}")
    return _number(ended.last_line, "the command's last line")


def _served_number(probe: defined.HttpProbe, site: CheckContext) -> float:
    page = http.fetch(http.expanded(probe.url), probe.headers, site, anywhere_on_host=True)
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
