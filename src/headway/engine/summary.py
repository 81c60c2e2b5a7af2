"""All that the rules know of one run. Its size follows what is open in the run, not the run's length."""

from collections.abc import Sequence
from copy import copy
from math import inf

from msgspec import Struct, field
from msgspec.structs import replace

from headway.detection.loop_detector import Loop, LoopDetector
from headway.engine.order import UNREAD, Fault, Rank
from headway.model.events import (
    DEFAULT_WINDOW_S,
    Cancelled,
    ClaimedDone,
    Closed,
    ContactFailed,
    Event,
    Failed,
    Instant,
    OutcomeChecked,
    Progress,
    SlotMissed,
    Started,
    ToolFinished,
    ToolStarted,
    Usage,
    WaitStarted,
)
from headway.model.time import Moment

SLICES_PER_WINDOW = 60


class Slice(Struct, frozen=True, gc=False, array_like=True):
    """A short stretch of time. Slices keep the window's cost bounded in size, and good to a sixtieth of it."""

    at: Instant
    usd: float
    unpriced: int
    progress: int


class Spend(Struct):
    """Each sum has a count of the requests in it whose price is unknown."""

    at: Instant | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float = 0.0
    unpriced: int = 0
    usd_since_progress: float = 0.0
    unpriced_since_progress: int = 0
    tokens_since_progress: int = 0
    slices: tuple[Slice, ...] = ()

    def add(self, usage: Usage, counted: Usage | None, window_s: float) -> None:
        """Count a request, less the part that an earlier report of it has `counted`."""
        self.at = max(self.at or 0, usage.observed_at)
        self._count_tokens(usage, 1)
        usd, unpriced = usage.cost_usd or 0.0, int(usage.cost_usd is None)
        if counted:
            self._count_tokens(counted, -1)
            usd -= counted.cost_usd or 0.0
            unpriced -= counted.cost_usd is None
        self.usd += usd
        self.unpriced += unpriced
        self.usd_since_progress += usd
        self.unpriced_since_progress = max(self.unpriced_since_progress + unpriced, 0)
        self._slice(usage.observed_at, usd, unpriced, 0, window_s)

    def progressed(self, at: Instant, window_s: float) -> None:
        self.usd_since_progress, self.unpriced_since_progress, self.tokens_since_progress = 0.0, 0, 0
        self._slice(at, 0.0, 0, 1, window_s)

    def _count_tokens(self, usage: Usage, sign: int) -> None:
        self.input_tokens += sign * usage.input_tokens
        self.output_tokens += sign * usage.output_tokens
        self.cache_read_tokens += sign * usage.cache_read_tokens
        self.cache_write_tokens += sign * usage.cache_write_tokens
        self.tokens_since_progress += sign * (
            usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        )

    def _slice(self, at: Instant, usd: float, unpriced: int, progress: int, window_s: float) -> None:
        slices = self.slices
        if slices and at < (last := slices[-1]).at + window_s / SLICES_PER_WINDOW:
            kept, new = slices[:-1], Slice(last.at, last.usd + usd, last.unpriced + unpriced, last.progress + progress)
        else:
            kept, new = slices[-SLICES_PER_WINDOW:], Slice(at, usd, unpriced, progress)
        self.slices = kept + (new,)  # noqa: RUF005 (unpacking copies it twice)


def fuller_report(one: Usage, other: Usage) -> Usage:
    """Merge two reports of one request. Counts grow while a reply streams, so the larger is the truer."""
    costs = [usage.cost_usd for usage in (one, other) if usage.cost_usd is not None]
    return replace(
        other,
        input_tokens=max(one.input_tokens, other.input_tokens),
        output_tokens=max(one.output_tokens, other.output_tokens),
        cache_read_tokens=max(one.cache_read_tokens, other.cache_read_tokens),
        cache_write_tokens=max(one.cache_write_tokens, other.cache_write_tokens),
        cost_usd=max(costs, default=None),
    )


def whole_sum(usd: float, unpriced: int) -> float | None:
    """None where a price is unknown: a partial sum would read as the whole."""
    return None if unpriced > 0 else round(usd, 8)


def cost_per_progress(slices: Sequence[Slice], since: Instant) -> float | None:
    recent = [each for each in slices if each.at >= since]
    progress = max(sum(each.progress for each in recent), 1)
    return whole_sum(sum(each.usd for each in recent) / progress, sum(each.unpriced for each in recent))


# Past this many unreadable calls, a loop seen before them is no longer "its latest calls".
HIDDEN_CALLS_THAT_END_A_LOOP = 3


class Call(Struct, frozen=True, gc=False):
    event: ToolStarted
    since: Instant


class Wait(Struct, frozen=True, gc=False):
    event: WaitStarted
    since: Instant
    steps_before: int
    renews: bool
    """Its end renews the window. A wait that only repeats an earlier one does not."""

    @property
    def due_at(self) -> Instant | None:
        return None if self.event.due_in_s is None else self.since + self.event.due_in_s


class Check(Struct, frozen=True, gc=False):
    event: OutcomeChecked
    counts: bool
    """It was made on sound evidence, after the run's latest claim and work."""

    @property
    def accuses(self) -> bool:
        return self.counts and self.event.result == "failed"


class Metric(Struct, frozen=True, gc=False):
    """Values are signed so that higher is better."""

    best: float
    latest: float


class Summary(Struct):
    began_at: Instant
    window_s: float = DEFAULT_WINDOW_S
    started: Started | None = None
    own_sources: frozenset[str] = frozenset()
    faults: dict[Fault, Event] = {}
    clock_error_s: float = 0.0
    trace_id: str | None = None
    evidence_at: Instant = -inf

    last_life: Event | None = None
    contact_failed: ContactFailed | None = None

    calls: dict[str, Call] = {}
    steps: int = 0
    last_call: ToolFinished | None = None
    last_call_at: Instant = -inf
    failing_tests_step: int | None = None
    repetition: LoopDetector = field(default_factory=LoopDetector)
    hidden_calls: int = 0
    """How many of the latest calls in a row had no content."""

    declared: bool = False
    progress: Event | None = None
    progress_at: Instant | None = None
    steps_since_progress: int = 0
    renewed_at: Instant = -inf
    excused_at: Instant = -inf
    """When a call with no content last renewed the window, which is taken back if the content comes after all."""
    excused_before: Instant = -inf
    metrics: dict[str, Metric] = {}
    regression: Progress | None = None

    waits: dict[str, Wait] = {}
    next_lapse: Instant = inf
    waits_ended: dict[str, int] = {}
    """By group, towards its quorum."""

    worked_at: Rank | None = None
    """The place of its latest work in the causal order."""
    claim: ClaimedDone | None = None
    claim_is_tainted: bool = False
    claimed_after: str | None = None
    """The failure that the standing claim came straight after."""
    ending: Failed | Cancelled | Closed | SlotMissed | None = None
    closed: Closed | None = None
    is_wrapped: bool = False
    inner_failure: Failed | None = None
    """Of a runtime inside a wrapper, with no claim after it."""
    checks: dict[tuple[str, str], Check] = {}
    """By name and source, in the order of their latest results."""
    proof: tuple[Event, ...] = ()
    """The claim and checks that made `verified` final."""

    spend: Spend = field(default_factory=Spend)

    def copy(self) -> "Summary":
        twin = copy(self)
        for name in ("faults", "calls", "metrics", "waits", "waits_ended", "checks", "spend"):
            setattr(twin, name, copy(getattr(self, name)))
        twin.repetition = self.repetition.copy()
        return twin

    @property
    def life_at(self) -> Instant:
        return self.last_life.observed_at if self.last_life else -inf

    @property
    def unread(self) -> str | None:
        """What a source could not read, if that is what is missing."""
        causes = orphan.depends_on if (orphan := self.faults.get("missing_predecessor")) else ()
        return next((id.removeprefix(UNREAD).partition(": ")[0] for id in causes if id.startswith(UNREAD)), None)

    @property
    def promised_checks(self) -> tuple[str, ...]:
        return self.started.checks if self.started else ()

    @property
    def declares_progress(self) -> bool:
        return self.declared or bool(self.started and self.started.metrics)

    @property
    def infers_progress(self) -> bool:
        return not self.declares_progress or bool(self.started and self.started.infer_progress)

    @property
    def loop(self) -> Loop | None:
        return self.repetition.loop if self.hidden_calls < HIDDEN_CALLS_THAT_END_A_LOOP else None

    @property
    def window_began_at(self) -> Instant:
        return max(self.began_at, self.renewed_at, self.excused_at)

    @property
    def out_of_steps(self) -> bool:
        """Its calls have used the window up, whatever the time."""
        if self.repetition.loop and self.loop and not self.declares_progress:
            return True
        limit = self.started.window_steps if self.started else None
        return limit is not None and self.steps_since_progress >= limit

    def window_used_up(self, now: Moment) -> bool:
        return self.out_of_steps or now.reached(self.window_began_at + self.window_s)

    def within_window(self, at: Instant, now: Moment) -> bool:
        return not now.reached(at + self.window_s)

    def holds(self, wait: Wait, now: Moment) -> bool:
        return not wait.event.lapses or self.within_window(wait.since, now)

    def open_waits(self, now: Moment) -> list[Wait]:
        return [wait for wait in self.waits.values() if self.holds(wait, now)]

    def independent_checks(self) -> dict[str, Check]:
        """The latest result of each check. An agent cannot verify itself."""
        latest: dict[str, Check] = {}
        for (name, source), check in self.checks.items():
            # Only the source that found a failure can take it back.
            if source not in self.own_sources and not (name in latest and latest[name].accuses):
                latest[name] = check
        return latest

    def passed_checks(self) -> list[OutcomeChecked]:
        """The results that verify the outcome, or none unless every one that is needed has passed."""
        checks = self.independent_checks()
        needed = [checks.get(name) for name in self.promised_checks or checks]
        passed = [check.event for check in needed if check and check.counts and check.event.result == "passed"]
        return passed if len(passed) == len(needed) else []
