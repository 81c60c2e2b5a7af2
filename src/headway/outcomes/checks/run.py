"""Test a claim against the world. A check that could not run is inconclusive, never passed or failed."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Annotated, Any

import msgspec

from headway.config import checks as defined
from headway.config.checks import Check
from headway.model.events import CheckResult, ClaimedDone, Instant, OutcomeChecked
from headway.outcomes.checks.command import run_configured
from headway.outcomes.checks.file import check_file, stamps
from headway.outcomes.checks.git import check_git
from headway.outcomes.checks.http import check_http, check_sitemap
from headway.outcomes.checks.junit import check_junit
from headway.outcomes.context import CannotTellError, CheckContext, Finding, Period, Stamp, look, spellings

SOURCE = "headway/check"
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 15.0
HEAD_START_S = 2.0

_READS_THE_FOLDER = (defined.FileCheck, defined.JunitCheck, defined.GitCheck)


class _Judgment(msgspec.Struct):
    result: CheckResult
    uncertainty: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


def _check_command(check: defined.CommandCheck, site: CheckContext) -> Finding:
    ended = run_configured(check, site)
    if ended.code:
        return Finding("failed", f"the command exited with {ended.code}", output=ended.tail)
    printed = ended.stdout + b"\0" + ended.stderr
    if not all(any(form.encode() in printed for form in spellings(text)) for text in check.contains):
        if ended.is_cut:
            raise CannotTellError("the command's output is too long to search")
        return Finding("failed", "the command's output lacks the expected text", output=ended.tail)
    return Finding("passed", "the command exited with 0")


def _ask_evaluator(check: defined.JudgmentCheck, site: CheckContext) -> Finding:
    if defined.asks_a_person(check):
        raise CannotTellError("it waits for a person's judgment")
    ended = run_configured(check, site)
    if ended.code:
        return Finding("inconclusive", f"the evaluator exited with {ended.code}", output=ended.tail)
    for answer in (ended.text, ended.last_line):
        with suppress(msgspec.DecodeError):
            judgment = msgspec.json.decode(answer, type=_Judgment)
            return weighed(check, judgment.result, judgment.uncertainty)
    return Finding("inconclusive", 'the evaluator printed no judgment such as {"result": "passed"}', output=ended.tail)


def weighed(check: defined.JudgmentCheck, result: CheckResult, uncertainty: float | None) -> Finding:
    if check.max_uncertainty is not None and (uncertainty is None or uncertainty > check.max_uncertainty):
        return Finding("inconclusive", "the judgment is not as certain as the check requires", uncertainty)
    return Finding(result, f"it was judged {result}", uncertainty)


_CHECKERS: dict[type, Callable[[Any, CheckContext], Finding]] = {
    defined.FileCheck: check_file,
    defined.CommandCheck: _check_command,
    defined.HttpCheck: check_http,
    defined.SitemapCheck: check_sitemap,
    defined.GitCheck: check_git,
    defined.JunitCheck: check_junit,
    defined.JudgmentCheck: _ask_evaluator,
}


def attempt(check: Check, site: CheckContext) -> Finding:
    try:
        return look(partial(_CHECKERS[type(check)], check), site, check.timeout_s)
    except CannotTellError as cause:
        return Finding("inconclusive", str(cause))


def run_check(check: Check, site: CheckContext, on_attempt: Callable[[], None] = lambda: None) -> Finding:
    """Try again for as long as the check allows. Only the last result is reported: it alone accuses anyone."""
    give_up_at, pause = time.monotonic() + (check.retry_for or 0), FIRST_PAUSE_S
    while True:
        finding = attempt(check, site)
        on_attempt()
        left = give_up_at - time.monotonic()
        if finding.result == "passed" or left <= 0:
            return finding
        if site.called_off.wait(min(pause, left)):
            return Finding("inconclusive", "it was called off")
        pause = min(pause * 2, LONGEST_PAUSE_S)


def start_checks(
    checks: Sequence[tuple[Check, CheckContext]], report: Callable[[Check, Finding], None]
) -> list[Thread]:
    """Each check has a thread, and reports from it.

    What a check writes must not be taken for the agent's work. So commands let the others see the folder first, and
    tell any later look when they ran.
    """
    has_looked = {check.title: Event() for check, _ in checks if isinstance(check, _READS_THE_FOLDER)}

    def work(check: Check, site: CheckContext) -> None:
        report(check, run_check(check, site, has_looked.get(check.title, Event()).set))

    def work_after_the_others(check: Check, site: CheckContext) -> None:
        until = time.monotonic() + HEAD_START_S
        for other in has_looked.values():
            other.wait(max(until - time.monotonic(), 0))
        period = Period(time.time())
        for _, their_site in checks:
            their_site.commands_ran.append(period)
        finding = run_check(check, site)
        period.until = time.time()
        report(check, finding)

    jobs = [partial(work_after_the_others if defined.runs_a_command(c) else work, c, site) for c, site in checks]
    threads = [Thread(target=job, name="headway-check", daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    return threads


def files_before(definitions: Iterable[Check | defined.Probe], site: CheckContext) -> dict[str, dict[Path, Stamp]]:
    before: dict[str, dict[Path, Stamp]] = {}
    for definition in definitions:
        if isinstance(definition, defined.MilestonesProbe):
            before |= files_before(definition.steps, site)
        elif isinstance(definition, defined.FileCheck | defined.JunitCheck):
            with suppress(CannotTellError):
                before[definition.path] = look(partial(stamps, definition.path), site, definition.timeout_s)
    return before


def as_evidence(
    check: Check, finding: Finding, claim: ClaimedDone, *, id: str, at: Instant, source: str = SOURCE
) -> OutcomeChecked:
    doubt = finding.detail if finding.result == "inconclusive" else None
    return OutcomeChecked(
        id=id,
        run=claim.run,
        operation=claim.operation,
        source=source,
        # At the very time of the claim, it would pull the claim ahead of work that was sent along with it.
        observed_at=max(at, claim.observed_at + 0.001),
        event_at=at,
        depends_on=(claim.id,),
        check=check.title,
        result=finding.result,
        version=check.hash,
        rubric=check.rubric if isinstance(check, defined.JudgmentCheck) else None,
        uncertainty=doubt if finding.uncertainty is None else finding.uncertainty,
    )
