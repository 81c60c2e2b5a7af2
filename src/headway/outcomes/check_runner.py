"""Run a task's checks when a claim stands and no wait is open. All but the looking is on the desk's thread."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from math import inf
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from headway.config.checks import Check, asks_a_person, runs_a_command
from headway.engine.run import RunState
from headway.model.events import ClaimedDone, Event, Instant, OutcomeChecked
from headway.model.time import Moment
from headway.outcomes.binding import FRESH_S, Binding, Folders, ready_at
from headway.outcomes.checks.run import SOURCE, as_evidence, start_checks
from headway.outcomes.context import CheckContext, Finding, Period
from headway.outcomes.matching import folder_for
from headway.outcomes.schedules import is_slot
from headway.server.evaluator import Evaluator
from headway.storage.event_log import Append
from headway.storage.queries import began_between

ROUNDS_AT_ONCE = 64
# A run that was queued behind another begins at once, but needs a model's answer before it can touch anything.
HARMLESS_AT_FIRST_S = 3.0
OVERTAKEN = "a later run of its task has begun, and may have changed the result"

Key = tuple[str, str]
OnDesk = Callable[[Callable[[Instant], None]], None]
"""From any thread, have a function called on the desk's, with the time."""

_log = logging.getLogger(__name__)


class Round:
    """Some checks of one claim."""

    def __init__(self, run: RunState, claim: ClaimedDone, binding: Binding, checks: Sequence[Check]) -> None:
        self.key, self.claim, self.binding, self.checks = run.key, claim, binding, checks
        self.site = binding.site(_began_at(run, claim))
        self.site.commands_ran.extend(_commands_ran(run, binding))
        last = {check.title: run.summary.checks.get((check.title, SOURCE)) for check in checks}
        self._has_passed = {title for title, result in last.items() if result and result.event.result == "passed"}
        self.findings: dict[str, Finding] = {}
        self.done: Future[dict[str, Finding]] = Future()
        self.done.set_running_or_notify_cancel()

    def site_for(self, check: Check) -> CheckContext:
        """A file that has passed is known to be the agent's, even if a command has rewritten it since."""
        return replace(self.site, commands_ran=[]) if check.title in self._has_passed else self.site


class CheckRunner:
    def __init__(self, desk: Evaluator, folders: Folders, on_desk: OnDesk) -> None:
        self.rounds: dict[Key, Round] = {}
        self._desk, self._folders, self._on_desk = desk, folders, on_desk
        self._queued: list[Round] = []
        self._running: set[Round] = set()
        self._last_site: WeakKeyDictionary[RunState, CheckContext] = WeakKeyDictionary()
        self._tried: WeakKeyDictionary[RunState, tuple[str, int, Path | None]] = WeakKeyDictionary()

    def hear(self, run: RunState, binding: Binding, now: Instant) -> Iterable[Event]:
        summary, claim = run.summary, checkable_claim(run, now)
        if round := self.rounds.get(run.key):
            if claim and _still_stands(run, round.claim) and round.binding.folder == binding.folder:
                return ()
            self._call_off(round)
        if claim is None or not binding.is_ours or self._tried.get(run) == (claim.id, summary.steps, binding.folder):
            return ()
        has_found_its_folder = run in self._tried and self._tried[run][2] != binding.folder
        self._tried[run] = claim.id, summary.steps, binding.folder

        def is_owed(check: Check) -> bool:
            last = summary.checks.get((check.title, SOURCE))
            return not (last and last.counts) or (has_found_its_folder and last.event.result == "inconclusive")

        owed = [check for check in binding.task.checks if is_owed(check) and not asks_a_person(check)]
        if now - ready_at(run, claim) >= FRESH_S:
            late = Finding("inconclusive", "Headway saw the claim too late to test it; `headway verify` does so now")
            return [as_evidence(c, late, claim, id=f"late:{c.hash}:{claim.id[-400:]}", at=now) for c in owed]
        if owed:
            self.begin(run, claim, binding, owed)
        return ()

    def begin(self, run: RunState, claim: ClaimedDone, binding: Binding, checks: Sequence[Check]) -> Round:
        if earlier := self.rounds.get(run.key):
            self._call_off(earlier)
        round = self.rounds[run.key] = Round(run, claim, binding, checks)
        # A command that was called off left no result in the log, but may have left files.
        if last_site := self._last_site.get(run):
            periods = round.site.commands_ran
            periods += [period for period in last_site.commands_ran if period not in periods]
        self._last_site[run] = round.site
        self._queued.append(round)
        self._start_queued()
        return round

    def call_off_all(self) -> None:
        self._queued.clear()
        for round in list(self.rounds.values()):
            self._call_off(round)

    def _start_queued(self) -> None:
        while self._queued and len(self._running) < ROUNDS_AT_ONCE:
            round = self._queued.pop(0)
            if not round.done.done():
                self._running.add(round)
                placed = [(check, round.site_for(check)) for check in round.checks]
                start_checks(placed, partial(self._found, round))

    def _call_off(self, round: Round) -> None:
        round.site.called_off.set()
        self._finish(round)

    def _finish(self, round: Round) -> None:
        if self.rounds.get(round.key) is round:
            del self.rounds[round.key]
        if not round.done.done():
            round.done.set_result(round.findings)
        self._running.discard(round)
        self._start_queued()

    def _found(self, round: Round, check: Check, finding: Finding) -> None:
        if not round.site.called_off.is_set():
            self._on_desk(partial(self._record, round, check, finding))

    def _record(self, round: Round, check: Check, finding: Finding, now: Instant) -> None:
        # Judging all that is stored calls the round off, if work has followed the claim.
        run = self._desk.current(*round.key, now)
        if round.done.done():
            return
        if run is None or run.key != round.key:
            self._call_off(round)
            return
        if finding.result != "inconclusive" and self.is_overtaken(run, round.claim, round.binding, now):
            finding = Finding("inconclusive", OVERTAKEN)
        event = as_evidence(check, finding, round.claim, id=f"check:{os.urandom(8).hex()}", at=now)
        self._desk.store([Append([event], derived=True)])
        if finding.result != "passed":
            _log.info("Run %r, check %r: %s: %s", run.id, check.title, finding.result, finding.detail)
        round.findings[check.title] = finding
        if len(round.findings) == len(round.checks):
            self._finish(round)

    def is_overtaken(self, run: RunState, claim: ClaimedDone, binding: Binding, now: Instant) -> bool:
        """Tonight's report does not verify last night's run."""
        with self._desk.database.transaction() as connection:
            later = began_between(connection, claim.observed_at, inf, binding.task.name)
        return any(
            folder_for(binding.task, self._folders.get((other.operation, other.run))) in (binding.folder, None)
            and (other.reason != "starting" or other.steps or now - other.started_at.timestamp() > HARMLESS_AT_FIRST_S)
            for other in later
            if (other.operation, other.run) != run.key and not other.parent and not is_slot(other)
        )


def checkable_claim(run: RunState, now: Instant) -> ClaimedDone | None:
    summary = run.summary
    return None if summary.proof or summary.ending or summary.open_waits(Moment(now)) else summary.claim


def _still_stands(run: RunState, claim: ClaimedDone) -> bool:
    """Another channel's copy of the claim may have come late, and taken its place."""
    either = (claim.id, run.summary.claim and run.summary.claim.id)
    return next((entry.event.id for entry in reversed(run.entries) if entry.event.id in either), None) == claim.id


def _commands_ran(run: RunState, binding: Binding) -> Iterator[Period]:
    """From each claim until the result of a command that tested it."""
    commands = {check.title for check in binding.task.checks if runs_a_command(check)}
    for entry in run.entries if commands else ():
        if isinstance(result := entry.event, OutcomeChecked) and result.source == SOURCE and result.check in commands:
            yield from (Period(claim.event.observed_at, result.observed_at) for claim in entry.causes)


def _began_at(run: RunState, claim: ClaimedDone) -> Instant:
    """A start that is sent along with the claim is observed late. One source's clock still gives the run's length."""
    started, began_at = run.summary.started, run.summary.began_at
    if started and started.event_at and claim.event_at and started.source == claim.source:
        return min(began_at, claim.observed_at - (claim.event_at - started.event_at))
    return began_at
