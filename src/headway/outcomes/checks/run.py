"""Run one check of any type. A check that could not run is inconclusive, never passed or failed."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from threading import Semaphore
from typing import Annotated, Any

import msgspec

from headway.config import checks as defined
from headway.config.checks import Check
from headway.model.events import CheckResult
from headway.outcomes.checks.called import check_called
from headway.outcomes.checks.command import check_command, run_configured
from headway.outcomes.checks.file import check_file, note_files
from headway.outcomes.checks.git import check_git
from headway.outcomes.checks.http import check_http, check_sitemap
from headway.outcomes.checks.junit import check_junit
from headway.outcomes.context import (
    CANCELLED,
    CannotTellError,
    CheckContext,
    CheckReport,
    NotedFiles,
    acquired,
    with_timeout,
)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 15.0
COMMANDS_AT_ONCE = min(max(os.cpu_count() or 1, 4), 16)
REQUESTS_AT_ONCE, READS_AT_ONCE = 32, 8

# Apart, so that a hung server or a slow suite holds up no check of a file.
_COMMAND_SLOTS, _REQUEST_SLOTS, _READ_SLOTS = map(Semaphore, (COMMANDS_AT_ONCE, REQUESTS_AT_ONCE, READS_AT_ONCE))


class _Judgment(msgspec.Struct):
    result: CheckResult
    uncertainty: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


def _ask_evaluator(check: defined.JudgmentCheck, context: CheckContext) -> CheckReport:
    if defined.is_manual(check):
        raise CannotTellError("it waits for a person's judgment")
    ended = run_configured(check, context)
    if ended.code:
        return CheckReport("inconclusive", f"the evaluator exited with {ended.code}", output=ended.tail)
    for answer in (ended.text, ended.last_line):
        with suppress(msgspec.DecodeError):
            judgment = msgspec.json.decode(answer, type=_Judgment)
            return judgment_report(check, judgment.result, judgment.uncertainty)
    return CheckReport(
        "inconclusive", 'the evaluator printed no judgment such as {"result": "passed"}', output=ended.tail
    )


def judgment_report(check: defined.JudgmentCheck, result: CheckResult, uncertainty: float | None) -> CheckReport:
    """Return the report of a judgment, which is inconclusive if it is less certain than the check requires."""
    if check.max_uncertainty is not None and (uncertainty is None or uncertainty > check.max_uncertainty):
        return CheckReport("inconclusive", "the judgment is not as certain as the check requires", uncertainty)
    return CheckReport(result, f"it was judged {result}", uncertainty, cause=None if result == "passed" else "judged")


_CHECKERS: dict[type, Callable[[Any, CheckContext], CheckReport]] = {
    defined.FileCheck: check_file,
    defined.CommandCheck: check_command,
    defined.HttpCheck: check_http,
    defined.SitemapCheck: check_sitemap,
    defined.GitCheck: check_git,
    defined.JunitCheck: check_junit,
    defined.CalledCheck: check_called,
    defined.JudgmentCheck: _ask_evaluator,
}


def attempt(check: Check, context: CheckContext) -> CheckReport:
    """Run the check once. Its time limit starts when it gets a slot."""
    slots = (
        _COMMAND_SLOTS if defined.runs_a_command(check) else _REQUEST_SLOTS if hasattr(check, "url") else _READ_SLOTS
    )
    try:
        with acquired(slots, context):
            return with_timeout(partial(_CHECKERS[type(check)], check), context, check.timeout_s)
    except CannotTellError as cause:
        return cause.report


def run_check(check: Check, context: CheckContext, on_attempt: Callable[[], None] = lambda: None) -> CheckReport:
    """Run the check until it passes or its `retry_for` is over, and return the last report."""
    give_up_at, pause = time.monotonic() + (check.retry_for or 0), FIRST_PAUSE_S
    while True:
        report = attempt(check, context)
        on_attempt()
        left = give_up_at - time.monotonic()
        if report.result == "passed" or left <= 0:
            return report
        if context.cancelled.wait(min(pause, left)):
            return CheckReport("inconclusive", CANCELLED)
        pause = min(pause * 2, LONGEST_PAUSE_S)


def files_before(definitions: Iterable[Check | defined.Probe], context: CheckContext) -> dict[str, NotedFiles]:
    """Return, by path, the files that these checks and probes match now, before the run begins."""
    before: dict[str, NotedFiles] = {}
    for definition in definitions:
        if isinstance(definition, defined.MilestonesProbe):
            before |= files_before(definition.steps, context)
        elif isinstance(definition, defined.FileCheck | defined.JunitCheck):
            with suppress(CannotTellError):
                before[definition.path] = with_timeout(
                    partial(note_files, definition.path), context, definition.timeout_s
                )
    return before
