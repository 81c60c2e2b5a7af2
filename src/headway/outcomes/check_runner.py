"""Run the checks of a claim on threads, and record each result. The server and `headway run` both use this."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from threading import Event as Flag
from threading import Thread

from headway.config import checks as defined
from headway.config.checks import Check
from headway.model.events import ClaimedDone, Event, Instant, OutcomeChecked, RunKey
from headway.model.verdicts import EXPLAINED
from headway.outcomes.context import CallSoon, CheckContext, CheckReport, Period
from headway.outcomes.guard import judge_check

SOURCE = "headway/check"
ROUNDS_AT_ONCE = 256
HEAD_START_S = 2.0

_READS_THE_FOLDER = (defined.FileCheck, defined.JunitCheck, defined.GitCheck)

Review = Callable[["Round", Check, CheckReport, Instant], CheckReport | None]
"""Returns the report to record in place of a check's own, or None to cancel the round."""


class Round:
    """Some checks of one claim, which run together."""

    def __init__(self, claim: ClaimedDone, checks: Sequence[tuple[Check, CheckContext]], review: Review | None) -> None:
        self.key: RunKey = (claim.operation, claim.run)
        self.claim, self.checks, self.review = claim, checks, review
        self.reports: dict[str, CheckReport] = {}
        """By the check's name, those recorded so far."""
        self.done: Future[dict[str, CheckReport]] = Future()
        self.done.set_running_or_notify_cancel()


class CheckRunner:
    """Keeps at most one round for each run. Only its owner calls it: results come back through `call_soon`."""

    def __init__(self, record: Callable[[list[Event]], object], call_soon: CallSoon) -> None:
        self.rounds: dict[RunKey, Round] = {}
        self._record, self._call_soon = record, call_soon
        self._queued: deque[Round] = deque()
        self._running: set[Round] = set()

    def start(
        self, claim: ClaimedDone, checks: Sequence[tuple[Check, CheckContext]], review: Review | None = None
    ) -> Round:
        """Queue a round of at least one check, and cancel the run's earlier round."""
        round = Round(claim, checks, review)
        self.cancel(round.key)
        self.rounds[round.key] = round
        self._queued.append(round)
        self._start_queued()
        return round

    def cancel(self, key: RunKey) -> None:
        """End the run's round, if it has one. Checks that are still running record nothing."""
        if round := self.rounds.get(key):
            for _, context in round.checks:
                context.cancelled.set()
            self._finish(round)

    def cancel_all(self) -> None:
        self._queued.clear()
        for key in list(self.rounds):
            self.cancel(key)

    def _finish(self, round: Round) -> None:
        del self.rounds[round.key]
        round.done.set_result(round.reports)
        self._running.discard(round)
        self._start_queued()

    def _start_queued(self) -> None:
        while self._queued and len(self._running) < ROUNDS_AT_ONCE:
            if not (round := self._queued.popleft()).done.done():
                self._running.add(round)
                has_read = {check.title: Flag() for check, _ in round.checks if isinstance(check, _READS_THE_FOLDER)}
                for check, context in round.checks:
                    work = partial(self._run, round, check, context, has_read)
                    Thread(target=work, name="headway-check", daemon=True).start()

    def _run(self, round: Round, check: Check, context: CheckContext, has_read: dict[str, Flag]) -> None:
        """Run one check, on its own thread.

        What a command writes must not be taken for the agent's work. So it lets the other checks read the folder
        first, and tells their later attempts when it ran.
        """
        if defined.runs_a_command(check):
            until = time.monotonic() + HEAD_START_S
            for other in has_read.values():
                other.wait(max(until - time.monotonic(), 0))
            period = Period(time.time())
            for _, each in round.checks:
                each.commands_ran.append(period)
            report = judge_check(check, context)
            period.until = time.time()
        else:
            report = judge_check(check, context, has_read.get(check.title, Flag()).set)
        if not round.done.done():
            self._call_soon(partial(self._on_report, round, check, report))

    def _on_report(self, round: Round, check: Check, report: CheckReport, now: Instant) -> None:
        if round.done.done():
            return
        if (reviewed := round.review(round, check, report, now) if round.review else report) is None:
            self.cancel(round.key)
            return
        self._record([result_event(check, reviewed, round.claim, now)])
        round.reports[check.title] = reviewed
        if len(round.reports) == len(round.checks):
            self._finish(round)


def result_event(
    check: Check, report: CheckReport, claim: ClaimedDone, at: Instant, *, id: str = "", source: str = SOURCE
) -> OutcomeChecked:
    doubt = report.detail if report.result == "inconclusive" and report.cause not in EXPLAINED else None
    return OutcomeChecked(
        id=id or f"check:{os.urandom(8).hex()}",
        run=claim.run,
        operation=claim.operation,
        source=source,
        # At the very time of the claim, it would pull the claim ahead of work that was sent along with it.
        observed_at=max(at, claim.observed_at + 0.001),
        event_at=at,
        depends_on=(claim.id,),
        check=check.title,
        result=report.result,
        version=check.hash,
        rubric=check.rubric if isinstance(check, defined.JudgmentCheck) else None,
        uncertainty=doubt if report.uncertainty is None else report.uncertainty,
        cause=report.cause,
        detail=report.detail,
        tests_removed=report.tests_removed,
    )
