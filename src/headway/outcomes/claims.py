"""Decide when the server checks a claim: once it stands with no wait open, and again when a person asks or a
shared workspace is quiet.
"""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from headway.config.checks import Check, JudgmentCheck, is_manual, runs_a_command
from headway.config.values import unknown
from headway.engine.explain import printable, state_text
from headway.engine.judge import Judge
from headway.engine.run import ATTENTION_EXPIRES_S, RunState
from headway.model.events import Acted, CheckResult, ClaimedDone, Event, Instant, OutcomeChecked, RunKey, is_hook
from headway.model.time import Moment
from headway.outcomes.binder import FRESH_S, Binder, Binding, checkable_since, is_fresh
from headway.outcomes.binding import ANOTHER_WORKTREE
from headway.outcomes.check_runner import SOURCE, CheckRunner, Round, result_event
from headway.outcomes.checks.called import calls_of
from headway.outcomes.checks.run import judgment_report
from headway.outcomes.context import CallSoon, CheckContext, CheckReport, Period
from headway.outcomes.matching import folder_for
from headway.outcomes.neighbours import Neighbourhood
from headway.outcomes.schedules import is_slot
from headway.outcomes.starts import Starts, can_check
from headway.outcomes.workspace.host import Host
from headway.outcomes.workspace.inspection import Inspection
from headway.outcomes.workspace.parties import party_of
from headway.server.pipeline import Pipeline
from headway.storage.queries import began_between

PERSON = "headway/person"
# A run that was queued behind another begins at once, but needs a model's answer before it can touch anything.
HARMLESS_AT_FIRST_S = 3.0
OVERTAKEN = "a later run of its task has begun, and may have changed the result"

_TOO_LATE = CheckReport("inconclusive", "Headway saw the claim too late to test it; `headway verify` does so now")
_NOTHING_TO_RUN = (
    "the server has no check for it. It knows only those of the task that the run began under, as they were then:"
    " not those of `headway run --expect-...`, nor any that was edited before a restart"
)

_log = logging.getLogger(__name__)


class CannotVerifyError(Exception):
    pass


class ClaimChecker:
    def __init__(self, pipeline: Pipeline, binder: Binder, call_soon: CallSoon, host: Host) -> None:
        self.starts, self._host, self._neighbourhood = Starts(host), host, Neighbourhood(pipeline, host, call_soon)
        self.runner = CheckRunner(pipeline.ingestor.record, call_soon)
        self._pipeline, self._binder = pipeline, binder
        self._commands_ran: WeakKeyDictionary[RunState, list[Period]] = WeakKeyDictionary()
        self._tried: WeakKeyDictionary[RunState, tuple[str, object, Path | None]] = WeakKeyDictionary()

    def on_verdict(self, run: RunState, judge: Judge, binding: Binding, now: Instant) -> list[Event]:
        """Start or cancel the run's checks. Return the results of those that it is too late to run."""
        summary, claim, folder = run.summary, _checkable_claim(run, now), binding.context.folder
        if summary.proof:
            self.starts.forget(_start_id(run, binding))
        elif (
            binding.task.checks and not (summary.claim or summary.ending or binding.is_wrappers) and is_fresh(run, now)
        ):
            self.starts.note(_start_id(run, binding), binding.new_context(summary.began_at))
        if round := self.runner.rounds.get(run.key):
            if _still_stands(run, round.claim, now) and self._tried.get(run, (None, None, folder))[2] == folder:
                return []
            self._cancel(run)
        work = summary.steps, run.has_receipt
        if claim is None or binding.is_wrappers or self._tried.get(run) == (claim.id, work, folder):
            return []
        if _is_ahead_of_its_log(run, claim):
            return []
        # The same claim is tried again when its folder, or more of the work before it, has become known.
        knows_more = run in self._tried and (self._tried[run][0] == claim.id or self._tried[run][2] != folder)
        self._tried[run] = claim.id, work, folder

        def is_due(check: Check) -> bool:
            last = summary.checks.get((check.title, SOURCE))
            return not (last and last.counts) or (knows_more and last.event.result == "inconclusive")

        due = [
            check for check in binding.task.checks if is_due(check) and (binding.context.guards or not is_manual(check))
        ]
        if now - checkable_since(run, claim) >= FRESH_S:
            return [result_event(c, _TOO_LATE, claim, now, id=f"late:{c.hash}:{claim.id[-400:]}") for c in due]
        if due:
            self._start(run, judge, claim, binding, due, now)
        return []

    def tick(self, now: Instant) -> None:
        """Look again at the claims whose neighbours have stopped."""
        for key in self._neighbourhood.take_quiet(now):
            with suppress(CannotVerifyError):
                if key not in self.runner.rounds and (found := self._find_claim(key, now)):
                    run, judge, claim, binding = found
                    results = run.summary.unconfirmed_checks()
                    shared = [name for name, last in results.items() if last and last.cause == "shared_workspace"]
                    if checks := [check for check in binding.task.checks if check.title in shared]:
                        self._start(run, judge, claim, binding, checks, now)

    def _cancel(self, run: RunState) -> None:
        """Cancel the run's round. Its checks are due again if the same claim stands later, as after a wait."""
        self.runner.cancel(run.key)
        if run in self._tried:
            self._tried[run] = "", 0, self._tried[run][2]

    def check_again(self, key: RunKey, only: str | None, now: Instant) -> Round | None:
        """Start the run's checks, or only the named one. Return None if the run is verified already."""
        if (found := self._find_claim(key, now)) is None:
            return None
        run, judge, claim, binding = found
        automatic = [check for check in binding.task.checks if not is_manual(check)]
        checks = [check for check in automatic if only in (None, check.title)]
        if only is not None and not checks:
            raise CannotVerifyError(unknown("check", only, [check.title for check in automatic]))
        if not checks:
            raise CannotVerifyError("its checks are manual. Pass --result" if binding.task.checks else _NOTHING_TO_RUN)
        if now - checkable_since(run, claim) > ATTENTION_EXPIRES_S:
            raise CannotVerifyError("it ended over a day ago, and today's files say nothing of it")
        if self._is_overtaken(run.key, claim, binding, now):
            raise CannotVerifyError(OVERTAKEN)
        if running := self.runner.rounds.get(run.key):
            # The new round cancels these, and they are still due.
            checks += [
                check for check, _ in running.checks if check.title not in running.reports and check not in checks
            ]
        return self._start(run, judge, claim, binding, checks, now, reuses_results=False)

    def record_judgment(
        self, key: RunKey, only: str | None, result: CheckResult, uncertainty: float | None, now: Instant
    ) -> dict[str, CheckReport]:
        """Record a person's result for a manual check, and return it by the check's name."""
        if (found := self._find_claim(key, now)) is None:
            raise CannotVerifyError("it is verified already, and that is final")
        run, _, claim, binding = found
        manual = {c.title: c for c in binding.task.checks if isinstance(c, JudgmentCheck) and is_manual(c)}
        if not manual or (only in run.summary.promised_checks and only not in manual):
            raise CannotVerifyError("a person can give a result only for a `judgment` check that has no command")
        if only is None and len(manual) > 1:
            raise CannotVerifyError(f"name the check: {', '.join(manual)}")
        if (check := manual.get(only or next(iter(manual)))) is None:
            raise CannotVerifyError(unknown("check", only, manual))
        report, id = judgment_report(check, result, uncertainty), f"judgment:{os.urandom(8).hex()}"
        self._pipeline.ingestor.record([result_event(check, report, claim, now, id=id, source=PERSON)])
        return {check.title: report}

    def _find_claim(self, key: RunKey, now: Instant) -> tuple[RunState, Judge, ClaimedDone, Binding] | None:
        """Return what is needed to check the run, or None if it is verified. Raise if it cannot be checked."""
        judge = self._pipeline.evaluator.read_judge(key[0], now)
        if not (judge and (run := judge.runs.get(judge.aliases.true_name(*key)))):
            raise CannotVerifyError("it is no longer stored")
        if run.summary.proof:
            return None
        if (claim := _checkable_claim(run, now)) is None:
            state = state_text(run.verdict.state)
            raise CannotVerifyError(f"it is {state}; checks need a standing claim and no open wait")
        if host := run.summary.started and run.summary.started.host:
            raise CannotVerifyError(f"its collector runs its checks: run `headway verify` on the host {host}")
        if (binding := self._binder.binding(run, judge.aliases)) is None:
            raise CannotVerifyError(_NOTHING_TO_RUN)
        return run, judge, claim, binding

    def _context(
        self, run: RunState, judge: Judge, claim: ClaimedDone, binding: Binding, now: Instant, reuses: bool
    ) -> CheckContext:
        """Return the context for a round, with all that is known of the run's work."""
        start, like = self.starts.of(_start_id(run, binding)), binding.context
        visited = [each for each in reversed(start.contexts.values()) if each.folder] if like.guards else []
        has_left = not (like.folder and can_check(like)) and like.no_folder_because != ANOTHER_WORKTREE
        # A guard stays with its repository when the run goes to another.
        context = binding.new_context(_began_at(run, claim), visited[0] if visited and has_left else None)
        is_first_claim = start.claim is None or start.claim[0] == claim.id
        if not (start.claim and is_first_claim and reuses):
            start.claim = claim.id, max(now, time.time())
        party = replace(party_of(run, judge, now), began_at=context.began_at)
        inspection = Inspection(
            self._host,
            party if party.has_log else replace(party, spans=((context.began_at, start.claim[1]),)),
            self._neighbourhood.asker(run.key, context),
            starts=start.workspaces,
            calls=calls_of(run),
            fallbacks=[each.folder for each in visited if each.folder],
            # A run that claims again may have mended something that is not content, such as its dependencies.
            reuses_results=reuses and is_first_claim,
        )
        return replace(context, inspection=inspection, before=start.files.get(context.folder, {}))

    def _start(
        self,
        run: RunState,
        judge: Judge,
        claim: ClaimedDone,
        binding: Binding,
        checks: Sequence[Check],
        now: Instant,
        *,
        reuses_results: bool = True,
    ) -> Round:
        context = self._context(run, judge, claim, binding, now, reuses_results)
        periods = context.commands_ran
        periods += _commands_in_log(run, binding)
        # A cancelled command left no result in the log, but may have left files.
        periods += [period for period in self._commands_ran.get(run, ()) if period not in periods]
        self._commands_ran[run] = periods

        def has_passed(check: Check) -> bool:
            last = run.summary.checks.get((check.title, SOURCE))
            return last is not None and last.event.result == "passed"

        # A file that has passed is known to be the agent's, even if a command has rewritten it since.
        placed = [(check, replace(context, commands_ran=[]) if has_passed(check) else context) for check in checks]
        return self.runner.start(claim, placed, partial(self._review, binding))

    def _review(
        self, binding: Binding, round: Round, check: Check, report: CheckReport, now: Instant
    ) -> CheckReport | None:
        """Discard a result if the run has moved on since its claim, and doubt it if a later run has begun."""
        run = self._pipeline.evaluator.read_run(round.key, now)
        if run is None or run.key != round.key:
            return None
        if not _still_stands(run, round.claim, now):
            self._cancel(run)
            return None
        # A guard tells a later run's changes from this one's by itself.
        may_be_overtaken = report.result != "inconclusive" and not (binding.context.guards and binding.context.folder)
        if may_be_overtaken and self._is_overtaken(run.key, round.claim, binding, now):
            report = CheckReport("inconclusive", OVERTAKEN)
        if report.cause == "shared_workspace" and (inspection := round.checks[0][1].inspection):
            self._neighbourhood.await_quiet(run.key, inspection.awaited, now)
        self._pipeline.titles.name_failures(run.key, check.title, [printable(name) for name in report.names])
        if report.result != "passed":
            _log.info("A check of the run %r is %s: %s", run.id, report.result, report.detail)
        return report

    def _is_overtaken(self, key: RunKey, claim: ClaimedDone, binding: Binding, now: Instant) -> bool:
        """Return whether a later run of the task works in the same folder: tonight's report is not last night's."""
        with self._pipeline.database.transaction() as connection:
            later = began_between(connection, claim.observed_at, inf, binding.task.name)
        return any(
            folder_for(binding.task, self._pipeline.folders.get(other.key)) in (binding.context.folder, None)
            and (other.reason != "starting" or other.steps or now - other.started_at.timestamp() > HARMLESS_AT_FIRST_S)
            for other in later
            if other.key != key and not other.parent and not is_slot(other)
        )


def _start_id(run: RunState, binding: Binding) -> str:
    """Return a name for the run that outlasts a renaming. Under `headway run` it has no contract event."""
    return next(iter(binding.contract_ids), run.id)


def _checkable_claim(run: RunState, now: Instant) -> ClaimedDone | None:
    summary = run.summary
    return None if summary.proof or summary.ending or summary.open_waits(Moment(now)) else summary.claim


def _is_ahead_of_its_log(run: RunState, claim: ClaimedDone) -> bool:
    """Return whether a hook made the claim, and the run's work is known only from a log that is not read that far."""
    if not (is_hook(claim.source) and claim.event_at):
        return False
    events = [entry.event for entry in run.entries]
    sources = {event.source for event in events if isinstance(event, Acted)}
    return bool(sources) and not any(e.source in sources and (e.event_at or 0) >= claim.event_at for e in events)


def _still_stands(run: RunState, claim: ClaimedDone, now: Instant) -> bool:
    """Return whether this is still the claim to check. Another channel's late copy of it changes nothing."""
    if (current := _checkable_claim(run, now)) is None:
        return False
    ids = (entry.event.id for entry in reversed(run.entries))
    return next((id for id in ids if id in (claim.id, current.id)), None) == claim.id


def _commands_in_log(run: RunState, binding: Binding) -> Iterator[Period]:
    """Yield the time from each claim until the result of a command that checked it."""
    commands = {check.title for check in binding.task.checks if runs_a_command(check)}
    for entry in run.entries if commands else ():
        if isinstance(result := entry.event, OutcomeChecked) and result.source == SOURCE and result.check in commands:
            yield from (Period(claim.event.observed_at, result.observed_at) for claim in entry.causes)


def _began_at(run: RunState, claim: ClaimedDone) -> Instant:
    """Return when the run began. A start sent with the claim is observed late, but its source's clock has the gap."""
    started, began_at = run.summary.started, run.summary.began_at
    if started and started.event_at and claim.event_at and started.source == claim.source:
        return min(began_at, claim.observed_at - (claim.event_at - started.event_at))
    return began_at
