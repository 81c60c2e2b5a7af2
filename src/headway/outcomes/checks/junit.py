"""Count the tests in JUnit XML reports."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from msgspec import Struct

from headway.config.checks import JunitCheck
from headway.engine.explain import counted
from headway.outcomes.checks.file import has_changed, is_own, matching, read_whole
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, failed, passed

_SUITES = ("testsuite", "testsuites")


class Tally(Struct):
    passed: int = 0
    failures: int = 0
    errors: int = 0
    was_cut_short: bool = False
    names: list[str] = []

    @property
    def failing(self) -> int:
        return self.failures + self.errors


def tally(paths: Iterable[Path], context: CheckContext) -> Tally:
    total = Tally()
    for path in paths:
        context.time_left()
        one = _tally_of(path)
        counts = total.passed + one.passed, total.failures + one.failures, total.errors + one.errors
        total = Tally(*counts, total.was_cut_short or one.was_cut_short, total.names + one.names)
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
    found, expected = Tally(), 0
    for case in root.iterfind(".//{*}testcase"):
        marks = {_tag(child) for child in case} | {case.get("status", "").lower()}
        is_failure = bool(marks & {"failure", "failed", "fail"})
        # Node marks a `todo` test as skipped, and as failed too if it does.
        if is_failure and any(_tag(child) == "skipped" and child.get("type") == "todo" for child in case):
            expected += 1
            continue
        found.names += [case.get("name", "")] if is_failure or "error" in marks else []
        if is_failure:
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
            found.errors += max(stated - expected - found.failing, marked - found.failing, 0)
    return found


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def check_junit(check: JunitCheck, context: CheckContext) -> CheckReport:
    reports = matching(check.path, context)
    if not reports:
        return failed("missing", "there is no report")
    fresh = [path for path in reports if not check.changed or has_changed(path, check.path, context)]
    if not fresh:
        return failed("unchanged", "the report has not changed during this run")
    if check.changed and not is_own(fresh[0], check.path, context):
        return failed("unchanged", "another run wrote the report")
    found = tally(fresh, context)
    if found.failing:
        return failed(
            "tests_failing", f"{found.failing:,} of {counted(found.failing + found.passed, 'test')} failed", found.names
        )
    if found.was_cut_short:
        raise CannotTellError("the tests were interrupted before their end")
    # Running one file of a failing suite again does not make the suite pass.
    if tally(set(reports) - set(fresh), context).failing:
        raise CannotTellError("a report from before this run still lists failing tests")
    if found.passed < check.min_tests:
        return failed("too_few_tests", f"{counted(found.passed, 'test')} ran, and at least {check.min_tests:,} must")
    return passed(f"{counted(found.passed, 'test')} passed")
