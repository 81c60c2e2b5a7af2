"""Everything that the rules know about one run. Its size depends on what is open in the run, not on its length."""

from copy import copy
from math import inf

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from headway.detection.loop_detector import Loop, LoopDetector
from headway.detection.replies import ReplyTracker
from headway.detection.rereads import RereadTracker
from headway.engine.attempts import Attempts
from headway.engine.order import UNREAD, Fault, Rank
from headway.engine.spend import Spend
from headway.model import events as ev
from headway.model.events import Instant
from headway.model.time import Moment

# After this many calls with hidden content, an earlier loop no longer describes the run's latest calls.
HIDDEN_CALLS_THAT_END_A_LOOP = 3
# These are shares of the window. A gap may be a slow call, a permission prompt or long thinking, so no single one
# counts for more than `LONG_GAP` of the `STALL` that shows a run to be getting nowhere.
LONG_GAP = 1 / 4
STALL = 3 / 4
GRACE = 1 / 5

_SET_BY_CONTRACT = (
    "task job owner unattended window_s window_steps infer_progress"
    " spend_without_progress_usd spend_without_progress_tokens"
)


class OpenCall(Struct, frozen=True, gc=False):
    event: ev.ToolStarted
    since: Instant
    steps_before: int


class OpenWait(Struct, frozen=True, gc=False):
    event: ev.WaitStarted
    since: Instant
    steps_before: int
    renews: bool  # Its end renews the window. False for a wait that only repeats an earlier one.

    @property
    def due_at(self) -> Instant | None:
        return None if self.event.due_in_s is None else self.since + self.event.due_in_s


class ReportedCheck(Struct, frozen=True, gc=False):
    event: ev.OutcomeChecked
    counts: bool  # It rests on untainted evidence, and came after the run's latest claim and work.

    def counts_as(self, result: ev.CheckResult) -> bool:
        return self.counts and self.event.result == result


class Summary(Struct):
    began_at: Instant
    window_s: float = ev.DEFAULT_WINDOW_S
    started: ev.Started | None = None  # All of its start events and its contract, merged.
    own_sources: frozenset[str] = frozenset()  # The sources that speak for the run, and so cannot verify it.
    faults: dict[Fault, ev.Event] = {}  # The first event with each fault.
    clock_error_s: float = 0.0
    trace_id: str | None = None
    evidence_at: Instant = -inf

    last_sign_of_life: ev.Event | None = None
    contact_failed: ev.ContactFailed | None = None
    last_busy: ev.Heartbeat | None = None

    calls: dict[str, OpenCall] = {}
    steps: int = 0  # Finished tool calls.
    last_call: ev.ToolFinished | None = None
    last_call_at: Instant = -inf
    failing_tests_step: int | None = None  # The step of the latest test run, if it failed.
    detector: LoopDetector = field(default_factory=LoopDetector)
    hidden_calls: int = 0  # How many of the latest calls in a row had no content.
    attempts: Attempts = field(default_factory=Attempts)
    rereads: RereadTracker | None = None  # From its first compaction.
    replies: ReplyTracker | None = None  # Since its last work.
    reply_count: int = 0
    replied_at: Instant = -inf

    has_reported_progress: bool = False
    progress: ev.Event | None = None
    progress_at: Instant | None = None
    steps_since_progress: int = 0
    renewed_at: Instant = -inf
    # A call with no content renews the window provisionally: if its content arrives later, the renewal is undone.
    hidden_renewal_at: Instant = -inf
    previous_hidden_renewal_at: Instant = -inf
    stall_s: float = 0.0  # The time that calls with nothing new have taken since the window began,
    stall_at: Instant = -inf  # and when the last of them finished.
    grace_until: Instant = -inf
    metrics: dict[str, tuple[float, float]] = {}  # The best and the latest value, signed so that higher is better.
    regression: ev.Progress | None = None

    waits: dict[str, OpenWait] = {}
    next_lapse: Instant = inf  # When the first wait that ends by itself will do so.
    waits_ended: dict[str, int] = {}  # By group, towards its quorum.

    worked_at: Rank | None = None  # The position of its latest work in the causal order.
    claim: ev.ClaimedDone | None = None
    claim_is_tainted: bool = False
    claimed_after: str | None = None  # The failure that came just before the claim.
    refutation: tuple[ev.ClaimedDone, ev.ClaimRefuted] | None = None  # With the claim that it refutes.
    moved: ev.Moved | None = None
    ending: ev.Failed | ev.Cancelled | ev.Closed | ev.SlotMissed | None = None
    closed: ev.Closed | None = None
    left_work: bool = False  # Its process exited before its background work had finished.
    is_wrapped: bool = False  # It was started by `headway run`.
    inner_failure: ev.Failed | None = None  # A runtime inside the wrapper failed, and no claim has followed.
    checks: dict[tuple[str, str], ReportedCheck] = {}  # By name and source, in the order of their latest results.
    proof: tuple[ev.Event, ...] = ()  # The claim and the checks that made `verified` final.

    spend: Spend = field(default_factory=Spend)

    def copy(self) -> "Summary":
        """Return a copy that shares nothing mutable with this summary."""
        clone = copy(self)
        for name in ("faults", "calls", "metrics", "waits", "waits_ended", "checks", "spend", "attempts", "rereads"):
            setattr(clone, name, copy(getattr(self, name)))
        clone.detector, clone.replies = self.detector.copy(), self.replies and self.replies.copy()
        return clone

    def add_start(self, event: ev.Started) -> None:
        self.started = merge_starts(self.started, event) if self.started else event
        self.window_s = self.started.window_s or self.window_s
        if self.moved:
            self.add_move(self.moved)

    def add_move(self, event: ev.Moved) -> None:
        """Relabel the run with its latest workspace."""
        if not self.moved or (event.observed_at, event.number) >= (self.moved.observed_at, self.moved.number):
            self.moved = event
            if self.started:
                self.started = replace(
                    self.started, project=event.project, worktree=event.worktree, branch=event.branch
                )

    def add_contract(self, contract: ev.ContractBound) -> None:
        if self.started:
            self.started = with_contract(self.started, contract)
            self.window_s = self.started.window_s or self.window_s

    def renew_window(self, at: Instant) -> None:
        if at > self.renewed_at:
            self.renewed_at = at

    def record_progress(self, event: ev.Event, at: Instant) -> None:
        self.progress, self.steps_since_progress, self.replies = event, 0, None
        self.progress_at = max(at, self.progress_at or -inf)
        self.spend.add_progress(at, self.window_s)
        self.renew_window(at)

    def add_fruitless_call(self, at: Instant) -> None:
        began_at = self.window_began_at
        so_far, since = (self.stall_s, self.stall_at) if self.stall_at > began_at else (0.0, began_at)
        if at > since:
            self.stall_s, self.stall_at = so_far + min(at - since, LONG_GAP * self.window_s), at

    def end_gap(self, at: Instant, length_s: float) -> None:
        """After a long call or silence, allow a moment for progress to be reported. Each window has one such grace."""
        due = self.window_began_at + self.window_s
        if length_s >= LONG_GAP * self.window_s and self.grace_until <= due:
            self.grace_until = at + GRACE * self.window_s

    def invalidate_checks(self) -> None:
        """Mark every result so far as no longer counting."""
        if self.checks:
            self.checks = {key: ReportedCheck(check.event, counts=False) for key, check in self.checks.items()}

    def finalize_if_verified(self) -> None:
        """Set `proof` if the run claims to be done, waits for nothing, and has passed every promised check."""
        is_settled = (
            self.claim and self.promised_checks and not (self.proof or self.ending or self.waits or self.refuted)
        )
        if is_settled and self.claim and (passed := self.passed_checks()):
            self.proof = (self.claim, *passed)

    @property
    def refuted(self) -> ev.ClaimRefuted | None:
        """The refutation of the current claim, if it has one."""
        return self.refutation[1] if self.refutation and self.refutation[0] is self.claim else None

    @property
    def alive_at(self) -> Instant:
        return self.last_sign_of_life.observed_at if self.last_sign_of_life else -inf

    @property
    def unreadable_input(self) -> str | None:
        """What a source could not read, if that is why an event's cause is missing."""
        causes = orphan.depends_on if (orphan := self.faults.get("missing_predecessor")) else ()
        return next((id.removeprefix(UNREAD).partition(": ")[0] for id in causes if id.startswith(UNREAD)), None)

    @property
    def heartbeat_s(self) -> float | None:
        return self.started.heartbeat_s if self.started else None

    @property
    def promised_checks(self) -> tuple[str, ...]:
        return self.started.checks if self.started else ()

    @property
    def declares_progress(self) -> bool:
        return self.has_reported_progress or bool(self.started and self.started.metrics)

    @property
    def infers_progress(self) -> bool:
        return not self.declares_progress or bool(self.started and self.started.infer_progress)

    @property
    def loop(self) -> Loop | None:
        # An open call may be the work that ends a loop of replies, unless calls are part of that loop.
        if self.replies and self.replies.loop and (self.replies.has_calls or not self.calls):
            return self.replies.loop
        of_calls = self.detector.loop or (self.rereads.loop if self.rereads else None)
        return of_calls if self.hidden_calls < HIDDEN_CALLS_THAT_END_A_LOOP else None

    @property
    def is_looping(self) -> bool:
        """Whether it has a loop, and its latest call or reply is part of that."""
        if self.replies and self.replies.loop:
            return self.replies.is_repeating
        return bool(self.loop and self.steps_since_progress)

    @property
    def window_began_at(self) -> Instant:
        return max(self.began_at, self.renewed_at, self.hidden_renewal_at)

    @property
    def out_of_steps(self) -> bool:
        """Whether a loop, or the number of calls since progress, has used up the window regardless of the time."""
        if self.loop and not self.declares_progress:
            return True
        limit = self.started.window_steps if self.started else None
        return limit is not None and self.steps_since_progress >= limit

    @property
    def window_ends_at(self) -> Instant:
        """When the window is used up. That is put off while the evidence against the run is only a moment's."""
        began_at, window_s = self.window_began_at, self.window_s
        if self.stall_at > began_at and self.infers_progress:
            return (began_at if self.stall_s >= STALL * window_s else self.stall_at) + window_s
        if not self.declares_progress:
            return began_at + window_s
        # A run that fell silent just after its last progress would be stuck for seconds, and then silent.
        fell_silent = began_at < self.alive_at < began_at + GRACE * window_s
        return max((self.alive_at if fell_silent else began_at) + window_s, self.grace_until)

    def window_used_up(self, now: Moment) -> bool:
        return self.out_of_steps or now.reached(self.window_ends_at)

    def within_window(self, at: Instant, now: Moment) -> bool:
        return not now.reached(at + self.window_s)

    def is_open(self, wait: OpenWait, now: Moment) -> bool:
        return not wait.event.lapses or self.within_window(wait.since, now)

    def open_waits(self, now: Moment) -> list[OpenWait]:
        return [wait for wait in self.waits.values() if self.is_open(wait, now)]

    def independent_checks(self) -> dict[str, ReportedCheck]:
        """Return each check's latest result from a source other than the run's own: an agent cannot verify itself."""
        latest: dict[str, ReportedCheck] = {}
        for (name, source), check in self.checks.items():
            # Only the source that reported a failure can withdraw it.
            if source not in self.own_sources and not (name in latest and latest[name].counts_as("failed")):
                latest[name] = check
        return latest

    def passed_checks(self) -> list[ev.OutcomeChecked]:
        """Return the results of the required checks if all of them passed, and otherwise an empty list.

        A guard's checks are not required of a run that changed nothing, if it promised something else.
        """
        checks = self.independent_checks()
        if any(not check or check.cause != "nothing_changed" for check in self.unconfirmed_checks().values()):
            return []
        return [checks[name].event for name in self.promised_checks or checks if checks[name].counts_as("passed")]

    def unconfirmed_checks(self) -> dict[str, ev.OutcomeChecked | None]:
        """Return the required checks that have not passed, each with its result if that is inconclusive."""
        checks = self.independent_checks()
        required = {name: checks.get(name) for name in self.promised_checks or checks}
        return {
            name: check.event if check and check.counts_as("inconclusive") else None
            for name, check in required.items()
            if not (check and check.counts_as("passed"))
        }

    @property
    def tests_removed(self) -> int:
        return max(
            (check.event.tests_removed for check in self.independent_checks().values() if check.counts), default=0
        )


def merge_starts(first: ev.Started, other: ev.Started) -> ev.Started:
    """Merge two start events of one run. Each source knows some of the labels, and the first to state one wins."""
    labels = {name: value for name, value in asdict(other).items() if not getattr(first, name)}
    return replace(first, **labels | _all_promises(first, other))


def with_contract(own: ev.Started, contract: ev.ContractBound) -> ev.Started:
    """Override a run's own settings with a contract's. A run keeps its first contract, unless this completes that."""
    before, stated = own.versions or {}, contract.versions or {}
    if ev.has_contract(own) and stated.get(ev.COMPLETES) != before[ev.CONTRACT]:
        return own
    settings = {name: value for name in _SET_BY_CONTRACT.split() if (value := getattr(contract, name))}
    return replace(own, versions=before | stated, **settings, **_all_promises(own, contract))


def _all_promises(one: ev.Started, other: ev.Started) -> dict[str, tuple[str, ...]]:
    """Return the checks and metrics that either event promises. A promise is never dropped."""
    return {name: tuple(dict.fromkeys(getattr(one, name) + getattr(other, name))) for name in ("checks", "metrics")}
