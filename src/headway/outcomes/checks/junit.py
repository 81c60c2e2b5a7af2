"""Count the tests in JUnit XML reports."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from msgspec import Struct

from headway.config.checks import JunitCheck
from headway.engine.explain import counted
from headway.outcomes.checks.file import has_changed, matching, read_whole
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, failed, passed

_SUITES = ("testsuite", "testsuites")


class Tally(Struct):
    passed: int = 0
    failures: int = 0
    errors: int = 0
    was_cut_short: bool = False

    @property
    def failing(self) -> int:
        return self.failures + self.errors


def tally(paths: Iterable[Path], context: CheckContext) -> Tally:
    total = Tally()
    for path in paths:
        context.time_left()
        one = _tally_of(path)
        counts = total.passed + one.passed, total.failures + one.failures, total.errors + one.errors
        total = Tally(*counts, total.was_cut_short or one.was_cut_short)
    return total


def _tally_of(path: Path) -> Tally:
    try:
        root = ElementTree.fromstring(read_whole(path))
    except ElementTree.ParseError:
        raise CannotTellError("the report is not well-formed XML") from None
    except (ValueError, LookupError):
        raise CannotTellError("the report's encoding cannot be read; have it written as UTF-8") from None
    if _tag(root) not in _SUITES:
        raise CannotTellError("the report is not JUnit XML")
    found = Tally()
    for case in root.iterfind(".//{*}testcase"):
        marks = {_tag(child) for child in case} | {case.get("status", "").lower()}
        if marks & {"failure", "failed", "fail"}:
            found.failures += 1
        elif "error" in marks:
            found.errors += 1
        elif "name" not in case.attrib:
            # pytest leaves a nameless case for the test that it was interrupted in.
            found.was_cut_short = True
        elif not marks & {"notrun", "disabled", "skipped"}:
            found.passed += 1
    # A failure outside the test cases shows only in the suite's totals or its own child elements.
    for suite in root.iter():
        if _tag(suite) in _SUITES:
            stated = sum(int(count) for key in ("failures", "errors") if (count := suite.get(key, "")).isdecimal())
            marked = sum(_tag(child) in ("failure", "error") for child in suite)
            found.errors += max(stated - found.failing, marked - found.failing, 0)
    return found


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def check_junit(check: JunitCheck, context: CheckContext) -> CheckReport:
    reports = matching(check.path, context)
    if not reports:
        return failed("there is no report")
    fresh = [path for path in reports if not check.changed or has_changed(path, check.path, context)]
    if not fresh:
        return failed("the report has not changed during this run")
    found = tally(fresh, context)
    if found.failing:
        return failed(f"{found.failing:,} of {counted(found.failing + found.passed, 'test')} failed")
    if found.was_cut_short:
        raise CannotTellError("the tests were interrupted before their end")
    # Running one file of a failing suite again does not make the suite pass.
    if tally(set(reports) - set(fresh), context).failing:
        raise CannotTellError("a report from before this run still lists failing tests")
    if found.passed < check.min_tests:
        return failed(f"{counted(found.passed, 'test')} ran, and at least {check.min_tests:,} must")
    return passed(f"{counted(found.passed, 'test')} passed")
