"""Update a run's summary with each of its events, in causal order.

Several sources may report on one run, so an event may be a second report of a call, wait or request that is already
counted. Recognising that takes a memory as long as the run. That memory is `seen`, which is kept outside the summary so
that the summary stays small. Keys are only ever added to it, so rewinding means dropping its newest keys.
"""

from collections.abc import Callable
from itertools import count
from math import inf
from typing import Any

from msgspec.structs import replace

from headway.engine import calls
from headway.engine.calls import POLL_WAIT
from headway.engine.order import Entry, is_later
from headway.engine.spend import merge_usage
from headway.engine.summary import OpenCall, OpenWait, ReportedCheck, Summary
from headway.model import events as ev

MAX_OPEN_CALLS = 256
# A look or two at the code between a failing test run and "done" does not make the claim any better.
STEPS_THAT_FAILING_TESTS_STAY_FRESH = 2

_WORK = (ev.ToolStarted, ev.ToolFinished, ev.Progress)
_NOT_ACTIVITY = frozenset(
    {
        ev.ContactFailed,
        ev.Dismissed,
        ev.ContractBound,
        ev.CheckIgnored,
        ev.Acted,
        ev.ClosingMessage,
        ev.Moved,
        ev.ClaimRefuted,
    }
)
_LIFECYCLE = (ev.ClaimedDone, ev.Failed, ev.Cancelled, ev.Closed, ev.Resumed, ev.ContactFailed)
_LEAVING_WORK = "starting background work that it never saw finish"

Seen = dict[tuple[object, ...], ev.Event]


class Fold:
    """Applies entries to a summary. Its methods mutate `run` and `seen`."""

    def __init__(self, run: Summary, seen: Seen) -> None:
        self.run = run
        self.seen = seen
        self._entry: Entry

    def apply(self, entry: Entry) -> None:
        run, event, self._entry = self.run, entry.event, entry
        for fault in entry.faults:
            run.faults.setdefault(fault, event)
        if entry.rejected:
            run.evidence_at = max(run.evidence_at, event.observed_at)
            return
        if event.observed_at >= run.next_lapse:
            self._end_lapsed_waits(event.observed_at)
        self._update_liveness(event)
        if run.is_wrapped and event.source != ev.WRAPPER and isinstance(event, _LIFECYCLE):
            self._on_inner_lifecycle(event)
        elif handler := _HANDLERS.get(type(event)):
            handler(self, event)
        if run.checks:
            run.finalize_if_verified()

    def _mark_seen(self, event: ev.Event, *key: object) -> bool:
        """Record the event under a key unless another is there, and return whether it was the first."""
        return self.seen.setdefault(key, event) is event

    def _is_own(self, event: ev.Event) -> bool:
        return event.source in self.run.own_sources or not self.run.own_sources

    def _update_liveness(self, event: ev.Event) -> None:
        run = self.run
        if event.clock_error_s:
            run.clock_error_s = max(run.clock_error_s, event.clock_error_s)
        if event.trace_id:
            run.trace_id = event.trace_id
        kind = type(event)
        # Finding a process gone, or dismissing a verdict, must not make a week-old run look recent.
        if kind in _NOT_ACTIVITY:
            run.evidence_at = max(run.evidence_at, run.began_at)
            return
        if event.observed_at > run.evidence_at:
            run.evidence_at = event.observed_at
        # What an outside observer reports does not show that the run is alive.
        if kind is ev.OutcomeChecked or kind is ev.SlotMissed or (kind is ev.Progress and not self._is_own(event)):
            return
        run.contact_failed = None
        if (kind is ev.Usage or kind is ev.ToolStarted) and run.declares_progress:
            run.end_gap(event.observed_at, event.observed_at - max(run.alive_at, run.began_at))
        if run.last_sign_of_life is None or event.observed_at >= run.last_sign_of_life.observed_at:
            run.last_sign_of_life = event

    # The run's start and end

    def _on_started(self, event: ev.Started) -> None:
        run = self.run
        run.own_sources |= {event.source}
        run.is_wrapped |= event.source == ev.WRAPPER
        if not run.started:
            run.renew_window(event.observed_at)
        run.add_start(event)

    def _on_contract_bound(self, event: ev.ContractBound) -> None:
        if self.run.started and self._mark_seen(event, "contract", ev.COMPLETES in (event.versions or ())):
            self.run.add_contract(event)

    def _on_claimed_done(self, event: ev.ClaimedDone) -> None:
        run = self.run
        run.own_sources |= {event.source}
        run.ending = run.ending or run.inner_failure
        current = run.claim if run.claim and _is_same_claim(run.claim, event) else event
        if self.seen.setdefault(("claim", event.id), current) is not event:
            return
        run.claim, run.claimed_after, run.claim_is_tainted = event, self._latest_failure(), self._entry.tainted
        if run.claimed_after == "failing tests":
            # Only this claim is blamed for them. If the run is reopened, they are stale after its next step.
            run.failing_tests_step = run.steps - STEPS_THAT_FAILING_TESTS_STAY_FRESH
        run.invalidate_checks()
        self._end_wait(POLL_WAIT, event.observed_at)
        # An exit can arrive before the claim that another source reports.
        if isinstance(run.ending, ev.Closed):
            run.ending = None

    def _on_claim_refuted(self, event: ev.ClaimRefuted) -> None:
        if (claim := self.run.claim) and any(self.seen.get(("claim", cause)) is claim for cause in event.depends_on):
            self.run.refutation = claim, event

    def _latest_failure(self) -> str | None:
        run = self.run
        if run.is_looping:
            return "a loop"
        if run.left_work:
            return _LEAVING_WORK
        if (step := run.failing_tests_step) is not None and run.steps - step <= STEPS_THAT_FAILING_TESTS_STAY_FRESH:
            return "failing tests"
        if run.last_call and run.last_call.ok is False:
            return "a failed or denied action"
        return None

    def _on_ended(self, event: ev.Failed | ev.Cancelled | ev.SlotMissed) -> None:
        if not isinstance(self.run.ending, ev.Failed):
            self.run.ending = event

    def _on_closed(self, event: ev.Closed) -> None:
        run = self.run
        if not run.closed or event.reason == ev.NEXT_PROMPT:
            run.closed = event
        self._on_process_ended(event)
        if not run.claim and not run.ending:
            run.ending = event

    def _on_process_ended(self, event: ev.Closed | ev.ContactFailed) -> None:
        run = self.run
        run.calls.clear()
        run.waits.clear()
        if isinstance(event, ev.Closed) and event.reason == ev.LEFT_WORK:
            run.left_work = True
            run.claimed_after = run.claimed_after or (_LEAVING_WORK if run.claim else None)

    def _on_resumed(self, event: ev.Resumed) -> None:
        run = self.run
        run.ending = run.closed = None
        self._record_work()
        # Forcing one more turn out of a run that loops buys it no time.
        if not (run.reply_count and run.is_looping):
            run.renew_window(event.observed_at)

    def _on_heartbeat(self, event: ev.Heartbeat) -> None:
        if event.busy:
            self.run.last_busy = event

    def _on_contact_failed(self, event: ev.ContactFailed) -> None:
        self.run.contact_failed = self.run.contact_failed or event

    def _on_inner_lifecycle(self, event: ev.Event) -> None:
        """Apply a claim, ending or resumption that a runtime inside `headway run` reports.

        It ends only one step of the command, which may take another: the run ends when the command exits. But a failure
        with no claim after it is remembered, and overrides the wrapper's own claim.
        """
        run = self.run
        self.seen.setdefault(("claim", event.id), event)
        if isinstance(event, ev.ClaimedDone):
            run.own_sources |= {event.source}
            run.inner_failure = None
        elif isinstance(event, ev.Failed):
            run.inner_failure = event
            run.ending = run.ending or (event if run.closed else None)
        elif isinstance(event, ev.Closed | ev.ContactFailed):
            self._on_process_ended(event)

    # Checks

    def _on_outcome_checked(self, event: ev.OutcomeChecked) -> None:
        run, key = self.run, (event.check, event.source)
        # A check that names no cause depends on everything observed before it.
        tainted = self._entry.tainted or (run.faults and not event.depends_on) or (run.claim and run.claim_is_tainted)
        # A check is stale if the run claimed or worked again after what the check names.
        claims = [claim for cause in event.depends_on if (claim := self.seen.get(("claim", cause)))]
        is_stale = run.claim not in claims if claims else self._names_only_earlier_work(event)
        if not (is_stale and key in run.checks):
            run.checks.pop(key, None)
            run.checks[key] = ReportedCheck(event, counts=not (tainted or is_stale))

    def _names_only_earlier_work(self, check: ev.OutcomeChecked) -> bool:
        causes, latest = (
            [cause for cause in self._entry.causes if cause.event.id in check.depends_on],
            self.run.worked_at,
        )
        names_work = any(isinstance(cause.event, _WORK) and cause.event.run == check.run for cause in causes)
        return names_work and all(cause.position and latest and cause.position < latest for cause in causes)

    def _record_work(self) -> None:
        """Invalidate the run's checks and its claim, since it has done more work."""
        run = self.run
        # A wrapper checks only once, after its command has exited.
        if not (run.is_wrapped and run.closed):
            run.invalidate_checks()
            run.worked_at = self._entry.position
        # Work that is reported after the runtime closed the run must have happened before.
        if not run.closed:
            run.claim, run.claimed_after, run.left_work = None, None, False

    # Progress and cost

    def _on_progress(self, event: ev.Progress) -> None:
        run = self.run
        run.has_reported_progress, improved = True, False
        if event.value is not None:
            value = event.value if event.better == "higher" else -event.value
            best, latest = run.metrics.get(event.metric, (-inf, -inf))
            run.metrics[event.metric], improved = (max(best, value), value), value > best
            if value < latest:
                run.regression = event
        if event.artifact_hash is not None:
            improved = self._mark_seen(event, "artifact", event.metric, event.artifact_hash)
        if improved:
            run.record_progress(event, event.observed_at)
            if self._is_own(event):
                self._record_work()

    def _on_usage(self, event: ev.Usage) -> None:
        counted = None
        if request := event.request:
            # Each report of a request gets its own key, since `seen` is append-only.
            for report in count():
                if (earlier := self.seen.get(("usage", request, report))) is None:
                    event = self.seen["usage", request, report] = merge_usage(counted, event) if counted else event
                    break
                assert isinstance(earlier, ev.Usage)
                counted = earlier
        self.run.attempts.has_new_request |= counted is None
        self.run.spend.add(event, counted, self.run.window_s)

    # Tool calls

    def _on_tool_started(self, event: ev.ToolStarted) -> None:
        run = self.run
        if not self._mark_seen(event, "call", event.call):
            return
        self._record_work()
        if run.waits:
            self._end_wait(POLL_WAIT, event.observed_at)
        if not run.closed:
            run.calls[event.call] = OpenCall(event, event.observed_at, run.steps)
        if len(run.calls) > MAX_OPEN_CALLS:
            del run.calls[next(iter(run.calls))]

    def _on_tool_finished(self, event: ev.ToolFinished) -> None:
        run = self.run
        call = run.calls.pop(event.call, None)
        start = self.seen.setdefault(("call", event.call), event)
        assert isinstance(start, (ev.ToolStarted, ev.ToolFinished))
        if start is event:
            self._record_work()
        if is_first_report := self._mark_seen(event, "result", event.call):
            self._count_step(event)
            if run.declares_progress:
                run.end_gap(event.observed_at, event.elapsed_s or event.observed_at - start.observed_at)
        elif event.ok is False and run.last_call and run.last_call.call == event.call:
            run.last_call = event
        if event.output is None and not event.polling:
            if is_first_report:
                calls.count_hidden_call(run, event, start)
        elif self._mark_seen(event, "content", event.call):
            # If an earlier report had no content, take back what was assumed for it.
            if not is_first_report and run.hidden_calls == 1:
                run.hidden_renewal_at = run.previous_hidden_renewal_at
            run.hidden_calls = 0 if is_first_report else max(run.hidden_calls - 1, 0)
            same_reply = event.reply is not None and not self._mark_seen(event, "reply", event.source, event.reply)
            calls.apply_content(run, event, start, call, same_reply)

    def _count_step(self, event: ev.ToolFinished) -> None:
        run = self.run
        run.steps += 1
        run.steps_since_progress += 1
        run.last_call, run.last_call_at = event, max(run.last_call_at, event.observed_at)
        if run.waits:
            for name in [POLL_WAIT, *(name for name, wait in run.waits.items() if wait.event.call == event.call)]:
                self._end_wait(name, event.observed_at)

    def _on_replied(self, event: ev.Replied) -> None:
        # A log that is read again after a price has changed gives the same reply another id.
        if event.event_at is None or self._mark_seen(event, "replied", event.source, event.event_at, event.output):
            calls.apply_reply(self.run, event)

    # Waits

    def _on_wait_started(self, event: ev.WaitStarted) -> None:
        run = self.run
        # A finished wait's name starts a new wait if the same source reuses it. From another source, it is a duplicate.
        is_first_from_source = self._mark_seen(event, "wait", event.wait, event.source)
        is_known = not self._mark_seen(event, "wait", event.wait) or self._was_overtaken(event)
        if event.wait in run.waits or (is_known and is_first_from_source) or run.closed:
            return
        if ("result", event.call) in self.seen or (event.group and not self._join_group(event, event.group)):
            return
        since = event.observed_at
        if isinstance(event, ev.ListedWait):
            since, run.has_reported_progress = event.since, True
            run.record_progress(event, event.since if event.last_progress_at is None else event.last_progress_at)
        is_novel = self._mark_seen(event, "waited", event.blocker, event.reason, run.progress_at)
        run.waits[event.wait] = OpenWait(event, since, run.steps, renews=is_novel or event.needs_person)
        if event.lapses:
            run.next_lapse = min(run.next_lapse, since + run.window_s)

    def _was_overtaken(self, start: ev.WaitStarted) -> bool:
        """Return whether an end of this wait came first, and the start may have happened before it."""
        end = self.seen.get(("wait ended", start.wait))
        return end is not None and not is_later(self._entry, end, self.run.window_s)

    def _on_wait_ended(self, event: ev.WaitEnded) -> None:
        self.seen.setdefault(("wait ended", event.wait), event)
        self._end_wait(event.wait, event.observed_at)

    def _end_wait(self, name: str, at: ev.Instant) -> None:
        run = self.run
        if (wait := run.waits.pop(name, None)) is None:
            return
        if wait.renews:
            run.renew_window(at)
        if wait.event.needs_person:
            # A call that was held for approval starts to run only now.
            run.calls = {key: replace(call, since=max(call.since, at)) for key, call in run.calls.items()}
        if group := wait.event.group:
            run.waits_ended[group] = run.waits_ended.get(group, 0) + 1
            if self._has_quorum(wait.event):
                run.waits = {key: other for key, other in run.waits.items() if other.event.group != group}
                self.seen.setdefault(("quorum", group, run.steps), wait.event)

    def _join_group(self, wait: ev.WaitStarted, group: str) -> bool:
        """Add a wait to its group, and return whether the group is still short of its quorum.

        Asking a member again, or asking a person after more work, starts a new round of the group.
        """
        asks_again = not self._mark_seen(wait, "member", group, wait.blocker)
        has_worked = ("quorum", group, self.run.steps) not in self.seen
        if self._has_quorum(wait) and (asks_again or (wait.needs_person and has_worked)):
            del self.run.waits_ended[group]
        return not self._has_quorum(wait)

    def _has_quorum(self, wait: ev.WaitStarted) -> bool:
        return bool(wait.group and wait.quorum and self.run.waits_ended.get(wait.group, 0) >= wait.quorum)

    def _end_lapsed_waits(self, now: ev.Instant) -> None:
        run = self.run
        lapses = {name: wait.since + run.window_s for name, wait in run.waits.items() if wait.event.lapses}
        for name, at in lapses.items():
            if at <= now:
                self._end_wait(name, at)
        run.next_lapse = min((at for at in lapses.values() if at > now), default=inf)
        run.finalize_if_verified()


def _is_same_claim(claim: ev.ClaimedDone, other: ev.ClaimedDone) -> bool:
    """Return whether a claim only reports the standing one again: from another source, or from a log read again."""
    return claim.source != other.source or (other.source_seq is None and claim.event_at == (other.event_at or inf))


_HANDLERS: dict[type[ev.Event], Callable[[Fold, Any], None]] = {
    ev.Started: Fold._on_started,
    ev.ContractBound: Fold._on_contract_bound,
    ev.Heartbeat: Fold._on_heartbeat,
    ev.ContactFailed: Fold._on_contact_failed,
    ev.ToolStarted: Fold._on_tool_started,
    ev.ToolFinished: Fold._on_tool_finished,
    ev.Compacted: lambda fold, _: calls.apply_compaction(fold.run),
    ev.Replied: Fold._on_replied,
    ev.Usage: Fold._on_usage,
    ev.Progress: Fold._on_progress,
    ev.WaitStarted: Fold._on_wait_started,
    ev.ListedWait: Fold._on_wait_started,
    ev.WaitEnded: Fold._on_wait_ended,
    ev.ClaimedDone: Fold._on_claimed_done,
    ev.ClaimRefuted: Fold._on_claim_refuted,
    ev.Moved: lambda fold, event: fold.run.add_move(event),
    ev.OutcomeChecked: Fold._on_outcome_checked,
    ev.Failed: Fold._on_ended,
    ev.Cancelled: Fold._on_ended,
    ev.SlotMissed: Fold._on_ended,
    ev.Closed: Fold._on_closed,
    ev.Resumed: Fold._on_resumed,
}
