"""One run: its events in causal order, their summary, and the verdicts that it has had."""

from math import inf

from msgspec import Struct

from headway.engine.fold import Fold, Seen
from headway.engine.order import Entry
from headway.engine.summary import Spend, Summary
from headway.model.events import NEXT_PROMPT, Event, Instant, Started
from headway.model.time import Moment
from headway.model.verdicts import ENDED, TROUBLED, Finding, Verdict

CHECKPOINT_EVERY = 128
MAX_HISTORY = 100


class Change(Struct, frozen=True, gc=False):
    at: Instant
    verdict: Verdict
    steps: int


class _Checkpoint(Struct, frozen=True):
    summary: Summary
    seen: int


class RunState:
    def __init__(self, first: Event, window_s: float) -> None:
        self.operation = first.operation
        self.id = first.run
        self.summary = Summary(first.observed_at, window_s)
        self.entries: list[Entry] = []
        self.own: Verdict = Verdict("working", "starting")
        """What the rules say of it alone, before the wait graph is asked."""
        self.due: Instant = inf
        """No later than when `own` could change by time alone."""
        self.root_cause: RunState | None = None
        self.quiet_since: Instant | None = None
        """When a person dismissed its verdict or moved on from it."""
        self._default_window_s = window_s
        self._seen: Seen = {}
        self._checkpoints: list[_Checkpoint] = []
        self._history: list[Change] = []
        self._latest: Change | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.operation, self.id

    @property
    def agent(self) -> str:
        started = self.summary.started
        return (started and started.agent) or self.id

    def extend(self, entries: list[Entry], undone: int = 0) -> None:
        """Put entries in the place of the last `undone` ones."""
        proof = self.summary.proof
        if undone:
            entries = self._rewind(len(self.entries) - undone) + entries
        if not self.entries:
            self.summary = Summary(entries[0].event.observed_at, self._default_window_s)
        fold = Fold(self.summary, self._seen)
        for entry in entries:
            fold.apply(entry)
            self.entries.append(entry)
            if len(self.entries) % CHECKPOINT_EVERY == 0:
                self._checkpoints.append(_Checkpoint(self.summary.copy(), len(self._seen)))
        # Final means final, even against late evidence that belongs before the checks.
        self.summary.proof = proof or self.summary.proof

    def _rewind(self, keep: int) -> list[Entry]:
        """Go back to the last checkpoint within `keep` entries, and return the kept ones that follow it."""
        del self._checkpoints[keep // CHECKPOINT_EVERY :]
        restart = len(self._checkpoints) * CHECKPOINT_EVERY
        again = self.entries[restart:keep]
        del self.entries[restart:]
        if self._checkpoints:
            self.summary = self._checkpoints[-1].summary.copy()
            while len(self._seen) > self._checkpoints[-1].seen:
                self._seen.popitem()
        else:
            self._seen.clear()
        return again

    @property
    def concluded(self) -> Verdict | None:
        return self._latest.verdict if self._latest else None

    @property
    def verdict(self) -> Verdict:
        return self.concluded or self.own

    @property
    def history(self) -> list[Change]:
        unlisted = self._latest and self._latest.verdict.reason != self._history[-1].verdict.reason
        return [*self._history, self._latest] if self._latest and unlisted else self._history

    @property
    def since(self) -> Instant:
        """When the verdict began. A stretch of work is one verdict, whatever it is doing just now."""
        return (self._stretch_of_work() or self._history[-1:])[0].at

    def conclude(self, new: Verdict, at: Instant) -> bool:
        """Record a verdict, and return whether it differs from the last."""
        old = self._latest
        if old and old.verdict == new:
            return False
        if old and old.verdict.reason == new.reason:
            self._latest = Change(old.at, new, old.steps)
            return True
        self._latest = Change(at, new, self.summary.steps)
        if self.quiet_since is not None and self.summary.evidence_at > self.quiet_since:
            self.quiet_since = None
        # Every call takes a healthy run from `progress` to `tool_running` and back. Once is enough to list.
        if not self._stretch_lists(new.reason):
            self._history.append(self._latest)
            if len(self._history) > MAX_HISTORY:
                self._forget_a_repeat()
        return True

    def _stretch_lists(self, reason: str) -> bool:
        for change in reversed(self._history):
            if change.verdict.state != "working" or change.verdict.reason == reason:
                return change.verdict.state == "working"
        return False

    def _stretch_of_work(self) -> list[Change]:
        start = len(self._history)
        while start and self._history[start - 1].verdict.state == "working":
            start -= 1
        return self._history[start:]

    def _forget_a_repeat(self) -> None:
        """Drop the oldest change whose verdict an earlier one shows, so that each keeps its first appearance."""
        reasons = set()
        for index, change in enumerate(self._history):
            if change.verdict.reason in reasons:
                del self._history[index]
                return
            reasons.add(change.verdict.reason)


FORGOTTEN_AFTER_S = 24 * 3600.0


def findings(run: RunState) -> list[Finding]:
    summary, state = run.summary, run.verdict.state
    found: list[Finding] = []
    if summary.claimed_after and state != "verified":
        found.append("ended_on_failure")
    if summary.started and state != "verified" and _has_overspent(summary.started, summary.spend):
        found.append("spend_without_progress")
    return found


def _has_overspent(limits: Started, spend: Spend) -> bool:
    usd, tokens = limits.spend_without_progress_usd or inf, limits.spend_without_progress_tokens or inf
    return spend.usd_since_progress > usd or spend.tokens_since_progress > tokens


def is_unattended(run: RunState) -> bool:
    return bool(run.summary.started and run.summary.started.unattended)


def has_news(run: RunState) -> bool:
    """It would need attention if nobody had seen it yet."""
    if run.verdict.state in TROUBLED or run.verdict.needs_person:
        return True
    found = findings(run)
    # Until a run has ended, what it waits on may yet mend the failure.
    failed_unseen = "ended_on_failure" in found and is_unattended(run) and run.verdict.state in ENDED
    return failed_unseen or "spend_without_progress" in found


def needs_attention(run: RunState, now: Moment) -> bool:
    summary = run.summary
    if not has_news(run) or run.quiet_since is not None or (summary.closed and summary.closed.reason == NEXT_PROMPT):
        return False
    # A parked run has nothing to say until its person answers, however long that takes.
    if run.verdict.needs_person and any(w.event.parked and w.event.needs_person for w in summary.waits.values()):
        return True
    return not now.reached(summary.evidence_at + FORGOTTEN_AFTER_S)
