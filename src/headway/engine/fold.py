"""Advance a run's summary by one event, taken in causal order.

One run may be seen through several channels, so an event may only be another copy of a call, wait or request
that is already counted. Telling needs a memory as long as the run. That memory is `seen`, kept apart so that
the summary stays small. Keys are only ever added to it, so going back in time is dropping its newest keys.
"""

from collections.abc import Callable, Container, Mapping
from itertools import count
from math import inf
from typing import Any

from msgspec.structs import asdict, replace

from headway.detection.loop_detector import Yield
from headway.engine.order import Entry
from headway.engine.summary import Call, Check, Metric, Summary, Wait, fuller_report
from headway.model import events as ev
from headway.model.events import ContractBound, Started, has_contract

MAX_OPEN_CALLS = 256
# A look or two at the code between a red test run and "done" does not make the claim any better.
STEPS_THAT_FAILING_TESTS_STAY_FRESH = 2
POLL_WAIT = "(poll)"

Seen = dict[tuple[object, ...], ev.Event]


class Fold:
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
            self._lapse_waits(event.observed_at)
        self._note_presence(event)
        if isinstance(event, ev.OutcomeChecked):
            record(run, event, entry, self.seen)
        elif run.is_wrapped and absorbs(run, event):
            self.seen.setdefault(("claim", event.id), event)
        elif handler := _HANDLERS.get(type(event)):
            handler(self, event)
        if run.checks:
            seal(run)

    def _is_first(self, event: ev.Event, *key: object) -> bool:
        return self.seen.setdefault(key, event) is event

    def _is_own(self, event: ev.Event) -> bool:
        return event.source in self.run.own_sources or not self.run.own_sources

    def _note_presence(self, event: ev.Event) -> None:
        run = self.run
        if event.clock_error_s:
            run.clock_error_s = max(run.clock_error_s, event.clock_error_s)
        if event.trace_id:
            run.trace_id = event.trace_id
        kind = type(event)
        # Finding a process gone, or being dismissed, must not make a week-old run look recent.
        if kind is ev.ContactFailed or kind is ev.Dismissed or kind is ev.ContractBound or kind is ev.CheckIgnored:
            run.evidence_at = max(run.evidence_at, run.began_at)
            return
        if event.observed_at > run.evidence_at:
            run.evidence_at = event.observed_at
        if kind is ev.OutcomeChecked or kind is ev.SlotMissed or (kind is ev.Progress and not self._is_own(event)):
            return
        run.contact_failed = None
        if run.last_life is None or event.observed_at >= run.last_life.observed_at:
            run.last_life = event

    # The run's start and end

    def _started(self, event: ev.Started) -> None:
        run = self.run
        run.own_sources |= {event.source}
        run.is_wrapped |= event.source == ev.WRAPPER
        if not run.started:
            self._renew(event.observed_at)
        run.started = merged(run.started, event) if run.started else event
        run.window_s = run.started.window_s or run.window_s

    def _contract_bound(self, event: ev.ContractBound) -> None:
        run = self.run
        if run.started and self._is_first(event, "contract"):
            run.started = amended(run.started, event)
            run.window_s = run.started.window_s or run.window_s

    def _claimed_done(self, event: ev.ClaimedDone) -> None:
        run = self.run
        run.own_sources |= {event.source}
        standing = run.claim if run.claim and run.claim.source != event.source else event
        if self.seen.setdefault(("claim", event.id), standing) is not event:
            return
        run.claim, run.claimed_after, run.claim_is_tainted = event, self._latest_failure(), self._entry.tainted
        if run.claimed_after == "failing tests":
            # This claim answers for them. If the run is reopened, its next step puts them behind it.
            run.failing_tests_step = run.steps - STEPS_THAT_FAILING_TESTS_STAY_FRESH
        outdate(run)
        self._end_wait(POLL_WAIT, event.observed_at)
        # An exit can overtake the claim that another channel reports.
        if isinstance(run.ending, ev.Closed):
            run.ending = None

    def _latest_failure(self) -> str | None:
        run = self.run
        if run.loop and run.steps_since_progress:
            return "a loop"
        if (red := run.failing_tests_step) is not None and run.steps - red <= STEPS_THAT_FAILING_TESTS_STAY_FRESH:
            return "failing tests"
        if run.last_call and run.last_call.ok is False:
            return "a failed or denied action"
        return None

    def _ended(self, event: ev.Failed | ev.Cancelled | ev.SlotMissed) -> None:
        if not isinstance(self.run.ending, ev.Failed):
            self.run.ending = event

    def _closed(self, event: ev.Closed) -> None:
        run = self.run
        if not run.closed or event.reason == ev.NEXT_PROMPT:
            run.closed = event
        run.calls.clear()
        run.waits.clear()
        if not run.claim and not run.ending:
            run.ending = event

    def _resumed(self, event: ev.Resumed) -> None:
        self.run.ending = self.run.closed = None
        self._worked()
        self._renew(event.observed_at)

    def _contact_failed(self, event: ev.ContactFailed) -> None:
        self.run.contact_failed = self.run.contact_failed or event

    def _worked(self) -> None:
        run = self.run
        # A wrapper checks once, when its command is gone.
        if not (run.is_wrapped and run.closed):
            outdate(run)
            run.worked_at = self._entry.place
        # What a channel reports after the runtime has closed the run can only have happened before.
        if not run.closed:
            run.claim = run.claimed_after = None

    # Progress

    def _renew(self, at: ev.Instant) -> None:
        if at > self.run.renewed_at:
            self.run.renewed_at = at

    def _progressed(self, event: ev.Event, at: ev.Instant) -> None:
        run = self.run
        run.progress, run.steps_since_progress = event, 0
        run.progress_at = max(at, run.progress_at or -inf)
        run.spend.progressed(at, run.window_s)
        self._renew(at)

    def _progress(self, event: ev.Progress) -> None:
        run = self.run
        run.declared = True
        improved = event.value is not None and self._track_value(event, event.value)
        if event.artifact_hash is not None:
            improved = self._is_first(event, "artifact", event.metric, event.artifact_hash)
        if improved:
            self._progressed(event, event.observed_at)
            if self._is_own(event):
                self._worked()

    def _track_value(self, event: ev.Progress, value: float) -> bool:
        """Return whether the value is its metric's best so far."""
        run = self.run
        value = value if event.better == "higher" else -value
        before = run.metrics.get(event.metric, Metric(-inf, -inf))
        run.metrics[event.metric] = Metric(max(before.best, value), value)
        if value < before.latest:
            run.regression = event
        return value > before.best

    def _usage(self, event: ev.Usage) -> None:
        counted = None
        if request := event.request:
            for report in count():
                if (earlier := self.seen.get(("usage", request, report))) is None:
                    event = fuller_report(counted, event) if counted else event
                    self.seen["usage", request, report] = event
                    break
                assert isinstance(earlier, ev.Usage)
                counted = earlier
        self.run.spend.add(event, counted, self.run.window_s)

    # Tool calls

    def _tool_started(self, event: ev.ToolStarted) -> None:
        run = self.run
        if not self._is_first(event, "call", event.call):
            return
        self._worked()
        if run.waits:
            self._end_wait(POLL_WAIT, event.observed_at)
        if not run.closed:
            run.calls[event.call] = Call(event, event.observed_at)
        if len(run.calls) > MAX_OPEN_CALLS:
            del run.calls[next(iter(run.calls))]

    def _tool_finished(self, event: ev.ToolFinished) -> None:
        run = self.run
        call = run.calls.pop(event.call, None)
        opening = self.seen.setdefault(("call", event.call), event)
        assert isinstance(opening, (ev.ToolStarted, ev.ToolFinished))
        if opening is event:
            self._worked()
        first_report = self._is_first(event, "result", event.call)
        if first_report:
            self._count_step(event)
        elif event.ok is False and run.last_call and run.last_call.call == event.call:
            run.last_call = event
        tool = event.tool or opening.tool or "tool"
        if event.output is None and not event.polling:
            if first_report:
                self._hidden_call(event)
        elif self._is_first(event, "content", event.call):
            took = event.elapsed_s or (event.observed_at - call.since if call else 0.0)
            self._read_call(event, tool, event.input or opening.input, took, counted_as_hidden=not first_report)

    def _count_step(self, event: ev.ToolFinished) -> None:
        run = self.run
        run.steps += 1
        run.steps_since_progress += 1
        run.last_call, run.last_call_at = event, max(run.last_call_at, event.observed_at)
        if run.waits:
            for name in [POLL_WAIT, *(name for name, wait in run.waits.items() if wait.event.call == event.call)]:
                self._end_wait(name, event.observed_at)

    def _hidden_call(self, event: ev.ToolFinished) -> None:
        run = self.run
        if not run.hidden_calls:
            run.excused_before = run.excused_at
        run.hidden_calls += 1
        opening = self.seen["call", event.call]
        if run.infers_progress or (event.elapsed_s or event.observed_at - opening.observed_at) > run.window_s:
            run.excused_at = max(run.excused_at, event.observed_at)

    def _read_call(
        self, event: ev.ToolFinished, tool: str, input: bytes | None, took: float, *, counted_as_hidden: bool
    ) -> None:
        run = self.run
        if counted_as_hidden and run.hidden_calls == 1:
            run.excused_at = run.excused_before
        run.hidden_calls = max(run.hidden_calls - 1, 0) if counted_as_hidden else 0
        if event.failing_tests is not None:
            run.failing_tests_step = run.steps if event.failing_tests else None
        yielded = Yield.WAITING
        if event.output is not None and not event.polling:
            yielded = run.repetition.observe(tool, event.ok, input, event.output, event.failing_tests)
        if yielded is Yield.WAITING:
            self._poll(event, tool)
        elif yielded is Yield.NEW:
            if run.infers_progress:
                self._progressed(event, event.observed_at)
            elif took > run.window_s:
                self._renew(event.observed_at)
        elif input is None:
            # An old answer to a hidden question may be the next item of a batch.
            self._hidden_call(event)

    def _poll(self, event: ev.ToolFinished, tool: str) -> None:
        """Asking after something that is alive is a wait on it, until the run does something else."""
        run = self.run
        run.steps_since_progress = max(run.steps_since_progress - 1, 0)
        if run.claim or run.closed:
            return
        wait = ev.WaitStarted(
            id=event.id,
            run=event.run,
            operation=event.operation,
            source=event.source,
            observed_at=event.observed_at,
            wait=POLL_WAIT,
            blocker=f"what it polls with {tool}",
            blocker_type="external",
        )
        run.waits[POLL_WAIT] = Wait(wait, event.observed_at, run.steps, renews=True)

    def _compacted(self, event: ev.Compacted) -> None:
        self.run.repetition.compacted()

    # Waits

    def _wait_started(self, event: ev.WaitStarted) -> None:
        run = self.run
        # The same source naming a finished wait again means a new wait; another source means its own copy.
        first_from_source = self._is_first(event, "wait", event.wait, event.source)
        known = not self._is_first(event, "wait", event.wait)
        if event.wait in run.waits or (known and first_from_source) or run.closed:
            return
        if ("result", event.call) in self.seen or (event.group and self._is_past_quorum(event, event.group)):
            return
        since = event.observed_at
        if isinstance(event, ev.ListedWait):
            since = event.since
            run.declared = True
            self._progressed(event, event.since if event.last_progress_at is None else event.last_progress_at)
        novel = self._is_first(event, "waited", event.blocker, event.reason, run.progress_at)
        run.waits[event.wait] = Wait(event, since, run.steps, renews=novel or event.needs_person)
        if event.lapses:
            run.next_lapse = min(run.next_lapse, since + run.window_s)

    def _wait_ended(self, event: ev.WaitEnded) -> None:
        self.seen.setdefault(("wait", event.wait), event)
        self._end_wait(event.wait, event.observed_at)

    def _end_wait(self, name: str, at: ev.Instant) -> None:
        run = self.run
        wait = run.waits.pop(name, None)
        if wait is None:
            return
        if wait.renews:
            self._renew(at)
        if wait.event.needs_person:
            # A call that was held for approval has only now begun to run.
            run.calls = {key: Call(call.event, max(call.since, at)) for key, call in run.calls.items()}
        if group := wait.event.group:
            run.waits_ended[group] = run.waits_ended.get(group, 0) + 1
            if self._has_quorum(wait.event):
                run.waits = {key: other for key, other in run.waits.items() if other.event.group != group}
                self.seen.setdefault(("quorum", group, run.steps), wait.event)

    def _is_past_quorum(self, wait: ev.WaitStarted, group: str) -> bool:
        """Asking a member again, or a person after more work, begins a new round of the group."""
        asks_again = not self._is_first(wait, "member", group, wait.blocker)
        has_worked = ("quorum", group, self.run.steps) not in self.seen
        if self._has_quorum(wait) and (asks_again or (wait.needs_person and has_worked)):
            del self.run.waits_ended[group]
        return self._has_quorum(wait)

    def _has_quorum(self, wait: ev.WaitStarted) -> bool:
        return bool(wait.group and wait.quorum and self.run.waits_ended.get(wait.group, 0) >= wait.quorum)

    def _lapse_waits(self, now: ev.Instant) -> None:
        run = self.run
        lapses = {name: wait.since + run.window_s for name, wait in run.waits.items() if wait.event.lapses}
        for name, at in lapses.items():
            if at <= now:
                self._end_wait(name, at)
        run.next_lapse = min((at for at in lapses.values() if at > now), default=inf)
        seal(run)


_HANDLERS: dict[type[ev.Event], Callable[[Fold, Any], None]] = {
    ev.Started: Fold._started,
    ev.ContractBound: Fold._contract_bound,
    ev.ContactFailed: Fold._contact_failed,
    ev.ToolStarted: Fold._tool_started,
    ev.ToolFinished: Fold._tool_finished,
    ev.Compacted: Fold._compacted,
    ev.Usage: Fold._usage,
    ev.Progress: Fold._progress,
    ev.WaitStarted: Fold._wait_started,
    ev.ListedWait: Fold._wait_started,
    ev.WaitEnded: Fold._wait_ended,
    ev.ClaimedDone: Fold._claimed_done,
    ev.Failed: Fold._ended,
    ev.Cancelled: Fold._ended,
    ev.SlotMissed: Fold._ended,
    ev.Closed: Fold._closed,
    ev.Resumed: Fold._resumed,
}


_WORK = (ev.ToolStarted, ev.ToolFinished, ev.Progress)


def record(run: Summary, event: ev.OutcomeChecked, entry: Entry, seen: Mapping[tuple[object, ...], ev.Event]) -> None:
    # A check that names no cause rests on all that was observed before it.
    sound = not entry.tainted and bool(event.depends_on or not run.faults) and not (run.claim and run.claim_is_tainted)
    # Work that followed while it ran has undone what it tested.
    claims = [claim for cause in event.depends_on if (claim := seen.get(("claim", cause)))]
    is_stale = run.claim not in claims if claims else _tested_earlier_work(run, entry, event.depends_on)
    if not (is_stale and (event.check, event.source) in run.checks):
        run.checks.pop((event.check, event.source), None)
        run.checks[event.check, event.source] = Check(event, counts=sound and not is_stale)


def _tested_earlier_work(run: Summary, check: Entry, named: Container[str]) -> bool:
    causes = [cause for cause in check.causes if cause.event.id in named]
    names_work = any(isinstance(cause.event, _WORK) and cause.event.run == check.event.run for cause in causes)
    return names_work and all(cause.place and run.worked_at and cause.place < run.worked_at for cause in causes)


def outdate(run: Summary) -> None:
    if checks := run.checks:
        run.checks = {key: Check(check.event, counts=False) for key, check in checks.items()}


def seal(run: Summary) -> None:
    settled = run.claim and run.promised_checks and not (run.proof or run.ending or run.waits)
    if settled and run.claim and (passed := run.passed_checks()):
        run.proof = (run.claim, *passed)


_ENDS_AND_BEGINNINGS = (ev.ClaimedDone, ev.Failed, ev.Cancelled, ev.Closed, ev.Resumed, ev.ContactFailed)


def absorbs(run: Summary, event: ev.Event) -> bool:
    """Take an event of a wrapped run, and return whether that is all there is to it."""
    if event.source == ev.WRAPPER:
        if isinstance(event, ev.ClaimedDone):
            run.ending = run.ending or run.inner_failure
        return False
    if not isinstance(event, _ENDS_AND_BEGINNINGS):
        return False
    if isinstance(event, ev.ClaimedDone):
        run.own_sources |= {event.source}
        run.inner_failure = None
    elif isinstance(event, ev.Failed):
        run.inner_failure = event
        run.ending = run.ending or (event if run.closed else None)
    elif isinstance(event, ev.Closed | ev.ContactFailed):
        run.calls.clear()
        run.waits.clear()
    return True


_OVERRULED_BY_CONTRACT = (
    "task",
    "job",
    "owner",
    "unattended",
    "window_s",
    "window_steps",
    "infer_progress",
    "spend_without_progress_usd",
    "spend_without_progress_tokens",
)


def merged(first: Started, other: Started) -> Started:
    """Each channel knows some of the labels; the first to state one keeps it. Every promise holds."""
    labels = {name: value for name, value in asdict(other).items() if not getattr(first, name)}
    return replace(first, **labels | _promises(first, other))


def amended(own: Started, contract: ContractBound) -> Started:
    """A run keeps the contract that it started with, also one that its wrapper applied."""
    if has_contract(own):
        return own
    return replace(
        own,
        versions={**(own.versions or {}), **(contract.versions or {})},
        **{name: value for name in _OVERRULED_BY_CONTRACT if (value := getattr(contract, name))},
        **_promises(own, contract),
    )


def _promises(one: Started, other: Started | ContractBound) -> dict[str, tuple[str, ...]]:
    return {name: tuple(dict.fromkeys(getattr(one, name) + getattr(other, name))) for name in ("checks", "metrics")}
