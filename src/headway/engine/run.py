"""One run's state: its events in causal order, their summary, its verdicts so far, and whether it needs attention."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from math import inf

from msgspec import Struct

from headway.engine import attention
from headway.engine.fold import Fold, Seen
from headway.engine.order import Entry
from headway.engine.receipt import Work, preferred
from headway.engine.summary import Summary
from headway.model.activity import Charges, Span, record_span
from headway.model.events import (
    COMMAND,
    NEXT_PROMPT,
    Acted,
    Claim,
    ClosingMessage,
    Dismissed,
    Event,
    Instant,
    MonitorBlind,
    RunKey,
    Usage,
)
from headway.model.records import Receipt
from headway.model.time import Moment
from headway.model.verdicts import ENDED, TROUBLED, Finding, Verdict

CHECKPOINT_EVERY = 128
MAX_HISTORY = 100
ATTENTION_EXPIRES_S = 24 * 3600.0

_ROUNDING_S = 0.001
_RECEIPT_EVENTS = (Acted, ClosingMessage)
# A person who attends a run sees these for themselves.
_UNSEEN_FINDINGS = frozenset({"ended_on_failure", "ended_on_question", "tests_removed"})


class HistoryEntry(Struct, frozen=True, gc=False):
    at: Instant
    verdict: Verdict
    steps: int


class RunState:
    def __init__(self, first: Event, window_s: float) -> None:
        self.operation, self.id = first.operation, first.run
        self.key: RunKey = (first.operation, first.run)
        self.summary = Summary(first.observed_at, window_s)
        self.entries: list[Entry] = []
        self.own = Verdict("working", "starting")  # The rules' verdict, before the wait graph refines it.
        self.due: Instant = inf  # No later than when time alone could change `own`.
        self.root_cause: RunState | None = None
        self.dismissed_at: Instant | None = None  # When a person dismissed the verdict, or moved on from it.
        self.dismissal: Dismissed | None = None  # The event, if they dismissed it.
        self.restored_at: Instant | None = None  # When they last took a dismissal back.
        self.latest: HistoryEntry | None = None  # The last recorded verdict.
        self.parent: RunState | None = None
        self.children: dict[RunState, None] = {}
        self._accounts: dict[str, Work] = {}  # By source. A rewind leaves them, since repeats do not matter to them.
        self._work: Work | None = None
        self.charges = Charges()
        self.spans: list[Span] = []  # Unlike the history, they cover all of its time.
        self.handed_down: object = None  # What its subagents' ledgers last took from it.
        self._evidence_at = -inf  # As of the last verdict.
        self._stalled_after: Instant | None = inf  # The progress after which it last got stuck or overspent.
        self._history: list[HistoryEntry] = []
        self._default_window_s = window_s
        self._seen: Seen = {}
        self._checkpoints: list[tuple[Summary, int]] = []  # Each with the size that `_seen` had then.

    @property
    def agent(self) -> str:
        if not (started := self.summary.started):
            return self.id
        # Tasks match the command's name, so that stays in the event.
        is_command = started.versions and started.versions.get(COMMAND) == started.agent
        return (is_command and started.task) or started.agent or self.id

    @property
    def verdict(self) -> Verdict:
        return self.latest.verdict if self.latest else self.own

    @property
    def history(self) -> list[HistoryEntry]:
        is_unlisted = self.latest and self.latest.verdict.reason != self._history[-1].verdict.reason
        return [*self._history, self.latest] if self.latest and is_unlisted else self._history

    @property
    def since(self) -> Instant:
        """When the verdict began. Consecutive `working` verdicts count as one."""
        working = list(takewhile(lambda entry: entry.verdict.state == "working", reversed(self._history)))
        return (working or self._history)[-1].at

    @property
    def condition_since(self) -> Instant:
        """When its present condition began: the question that it asks, or its state, leaving out flickers."""
        verdict = self.verdict
        if verdict.needs_person:
            asked = (wait.since for wait in self.summary.waits.values() if wait.event.needs_person)
            return min(asked, default=self.since)
        return self.since if verdict.state == "working" else self._first_of_condition().at

    def _first_of_condition(self) -> HistoryEntry:
        verdict, first, is_unbroken = self.verdict, self._history[-1], True
        clear_at = attention.last_clear_at(self.summary, verdict)
        for entry in takewhile(lambda entry: entry.at >= clear_at, reversed(self._history)):
            is_alike = entry.verdict.state == verdict.state and not entry.verdict.needs_person
            is_unbroken &= is_alike
            # Doubts have many causes, so an earlier one counts only if it is the same or led straight to this.
            if is_alike and (verdict.state != "uncertain" or is_unbroken or entry.verdict.reason == verdict.reason):
                first = entry
        return first

    @property
    def work(self) -> Work | None:
        """What the run and its subagents did, if a source reports that."""
        if self._work is None and (own := preferred(self._accounts)):
            self._work = self._roll_up(own) if self.children or own.delegations else own
        return self._work

    def _roll_up(self, own: Work) -> Work:
        total, unvisited = Work(), [self]
        total.closing = own.closing
        while unvisited:
            run = unvisited.pop()
            if account := preferred(run._accounts):
                total.include(account)
                unvisited += run.children
                if len(account.delegations) > sum(child.has_receipt for child in run.children):
                    total.mark_unknown(max(account.delegations))
        return total

    def lineage(self) -> Iterator["RunState"]:
        """Yield the run, its parent, and so on."""
        run: RunState | None = self
        while run:
            yield run
            run = run.parent

    @property
    def has_receipt(self) -> bool:
        return bool(self._accounts)

    def forget_work(self) -> None:
        self._work = None

    @property
    def claims(self) -> tuple[Claim, ...]:
        """What the closing message claims, while the run says that it is done."""
        closing = self.work.closing if self.summary.claim and self.work else None
        return closing.claims if closing else ()

    @property
    def contradicted(self) -> list[Claim]:
        return [claim for claim in self.claims if self.work and self.work.contradicts(claim)]

    @property
    def receipt(self) -> Receipt | None:
        return self.work.receipt(has_claimed=self.summary.claim is not None) if self.work else None

    def extend(self, entries: list[Entry], removed: int = 0) -> None:
        """Replace the last `removed` entries with these, and update the summary."""
        proof = self.summary.proof
        if removed:
            entries = self._rewind(len(self.entries) - removed) + entries
        if not self.entries:
            self.summary = Summary(entries[0].event.observed_at, self._default_window_s)
        fold = Fold(self.summary, self._seen)
        for entry in entries:
            fold.apply(entry)
            if isinstance(event := entry.event, _RECEIPT_EVENTS) and not entry.rejected:
                (self._accounts.get(event.source) or self._accounts.setdefault(event.source, Work())).add(event)
                self._work = None
            elif type(event) is Usage and not entry.rejected:
                self.charges.add(event)
            self.entries.append(entry)
            if len(self.entries) % CHECKPOINT_EVERY == 0:
                self._checkpoints.append((self.summary.copy(), len(self._seen)))
        # `verified` stays final, even if late events belong before the checks.
        self.summary.proof = proof or self.summary.proof

    def _rewind(self, keep: int) -> list[Entry]:
        """Restore the last checkpoint within the first `keep` entries, and return those of them to fold again."""
        del self._checkpoints[keep // CHECKPOINT_EVERY :]
        restart = len(self._checkpoints) * CHECKPOINT_EVERY
        again = self.entries[restart:keep]
        del self.entries[restart:]
        if self._checkpoints:
            summary, seen = self._checkpoints[-1]
            self.summary = summary.copy()
            while len(self._seen) > seen:
                self._seen.popitem()
        else:
            self._seen.clear()
        return again

    def dismiss(self, event: Dismissed, at: Instant) -> None:
        """Apply a dismissal or its undoing. In a replay, late evidence may have changed the verdict that was seen."""
        if event.undo:
            if self.dismissal:
                self.dismissed_at, self.dismissal, self.restored_at = None, None, at
            return
        seen = [event.seen_reason or self.verdict.reason]
        if not attention.ends_dismissal(self.summary, self.verdict, seen, at, _seen_until(event, at)):
            self.dismissed_at, self.dismissal = at, event

    def record_verdict(self, new: Verdict, at: Instant) -> bool:
        """Make this the run's verdict, update the history, and return whether it differs from the last one."""
        self._record_activity(new, at)
        old = self.latest
        if self.dismissed_at is not None:
            earlier = (entry.verdict.reason for entry in reversed(self.history))
            seen_until = _seen_until(self.dismissal, self.dismissed_at)
            if attention.ends_dismissal(self.summary, new, earlier, self.dismissed_at, seen_until):
                self.dismissed_at = self.dismissal = old = None
        if old and old.verdict == new:
            return False
        if old and old.verdict.reason == new.reason:
            self.latest = HistoryEntry(old.at, new, old.steps)
            return True
        self.latest = HistoryEntry(at, new, self.summary.steps)
        # Every call takes a healthy run from `progress` to `tool_running` and back. List each once while it works.
        for entry in reversed(self._history):
            if entry.verdict.state != "working":
                break
            if entry.verdict.reason == new.reason:
                return True
        self._history.append(self.latest)
        if len(self._history) > MAX_HISTORY:
            self._drop_oldest_repeat()
        return True

    def _record_activity(self, verdict: Verdict, at: Instant) -> None:
        """Extend the spans. Once the run is stuck or overspends, mark its cost as stalled until it progresses."""
        summary = self.summary
        # Evidence that arrives late has its own time, unlike the verdict that it brings.
        record_span(self.spans, verdict, summary.evidence_at if summary.evidence_at > self._evidence_at else at)
        self._evidence_at = summary.evidence_at
        if verdict.state == "stuck" or overspends(summary):
            self._stalled_after = summary.progress_at
        is_stalled = self._stalled_after == summary.progress_at
        self.charges.mark_stalled(summary.spend.usd_since_progress if is_stalled else 0.0)

    def _drop_oldest_repeat(self) -> None:
        """Shorten the history by one entry, keeping the first appearance of each reason, and of a lasting trouble."""
        reasons, troubles = set(), set[str]()
        for index, entry in enumerate(self._history):
            verdict = entry.verdict
            is_lasting = verdict.state != "working" and entry.at >= attention.last_clear_at(self.summary, verdict)
            if is_lasting and verdict.reason not in troubles:
                troubles.add(verdict.reason)
            elif verdict.reason in reasons:
                del self._history[index]
                return
            reasons.add(verdict.reason)


def _seen_until(dismissal: Dismissed | None, at: Instant) -> Instant:
    return dismissal.observed_at - dismissal.quiet_s + _ROUNDING_S if dismissal and dismissal.quiet_s else at


def overspends(run: Summary) -> bool:
    """Return whether the run has spent more since its last progress than its limits allow."""
    return (limits := run.started) is not None and (
        run.spend.usd_since_progress > (limits.spend_without_progress_usd or inf)
        or run.spend.tokens_since_progress > (limits.spend_without_progress_tokens or inf)
    )


def findings(run: RunState) -> list[Finding]:
    """Return the warnings that accompany the run's verdict without changing it."""
    found: list[Finding] = ["tests_removed"] if run.summary.checks and run.summary.tests_removed else []
    if run.verdict.state == "verified":
        return found
    if run.contradicted:
        found.append("claim_contradicted")
    # A person who attends a run reads its receipt. Nobody reads an unattended run's.
    is_unattended = run.summary.started and run.summary.started.unattended
    receipt = run.receipt if is_unattended and run.summary.claim else None
    if run.summary.claimed_after or (receipt and receipt.tests == "failed"):
        found.append("ended_on_failure")
    if receipt and receipt.asks:
        found.append("ended_on_question")
    if overspends(run.summary):
        found.append("spend_without_progress")
    return found


def warrants_attention(run: RunState) -> bool:
    """Return whether the verdict or the findings call for attention, whether or not anyone has seen them."""
    is_troubled = run.verdict.state in TROUBLED and not attention.is_harmless_gap(run.summary, run.verdict)
    if is_troubled or run.verdict.needs_person:
        return True
    found, started = findings(run), run.summary.started
    # Until the run has ended, what it waits on may still fix the failure.
    if started and run.verdict.state in ENDED:
        # A subagent reports to its parent, whose own closing message is tested too.
        if "claim_contradicted" in found and not started.parent:
            return True
        if started.unattended and (run.verdict.reason == "nothing_changed" or not _UNSEEN_FINDINGS.isdisjoint(found)):
            return True
    return "spend_without_progress" in found


def needs_attention(run: RunState, now: Moment, blind: Sequence[MonitorBlind] = ()) -> bool:
    """Return whether a person should look at the run now. A verdict is permanent, but attention expires."""
    summary = run.summary
    if (
        not warrants_attention(run)
        or run.dismissed_at is not None
        or (summary.closed and summary.closed.reason == NEXT_PROMPT)
    ):
        return False
    # A parked run sends nothing until the person answers, however long that takes.
    if run.verdict.needs_person and any(w.event.parked and w.event.needs_person for w in summary.waits.values()):
        return True
    return not now.reached(attention.expires_at(summary, run.verdict, run.since, blind, ATTENTION_EXPIRES_S))
