"""Decide how a test command went, from its exit status and as much of its output as can be seen."""

from __future__ import annotations

import re

from headway.detection.commands.runner_output import EMPTY, ERROR, GREEN, PART, RED, START, Report
from headway.detection.commands.steps import Step
from headway.detection.commands.test_commands import TestCommand
from headway.detection.commands.wrappers import split_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from headway.detection.commands.action import Result

_NEVER_STARTED = (
    r"(?im)command not found|: not found$|is not recognized as|^\S*sh:.{0,200}(?:no such file|permission denied)|"
    r"unrecognized (?:subcommand|arguments|option)|unknown (?:option|command|flag)|flag provided but not defined|"
    r"unexpected argument '|missing script|script not found|no tasks? (?:defined|\S+ found)|no rule to make target|"
    r"does not contain recipe|(?:task|command) \S+ (?:does not exist|not found)|no module named '?(?:pytest|tox|nose)|"
    r"can't open file|directory not found|could not find `cargo\.toml|could not read package\.json|failed to spawn|"
    r"go\.mod file not found|does not contain main module|updates to go\.mod needed|no go files in|"
    r"matched no packages|cannot connect to the docker daemon"
)
_FAILURE = r"(?m)\bFAIL(?:ED|URE)?\b|Assertion|[✗✘❌]|(?i:\btests? failed)|^Traceback"
_SUCCESS = r"\b(?:PASS(?:ED)?|OK|[Pp]assed|SUCCESS)\b|[✓✔✅]"
_BUILD_FAILED = r"(?m)^(?:error: could not compile|(?:\[INFO\] )?BUILD FAIL|Build FAILED|# \S+ \[\S+\.test\]$)"
_BUILD_PASSED = r"(?m)^(?:\[INFO\] )?BUILD SUCCESS|^ *congratulations :\)"
_TRUNCATED = r"(?i)truncated|\[cut |lines omitted|<persisted-output>"
# What a short `tail` leaves of a summary that counts failures on an earlier line: Jest's and Vitest's, Playwright's.
_END_OF_SUMMARY = r"\s*Tests:? +\d(?!.*assertions)|\n(?:.+\n)*? *\d+ passed \("
_SEARCHERS = ("grep", "egrep", "rg")
_COPIERS = ("tee", "cat", "tail", "head", "sort", "uniq", "tr", "cut", "less", "xcpretty", "xcbeautify")
# The words that a search must look for to show a family's failures.
_FAILURE_LINES = {
    "go": "--- FAIL: ",
    "cargo": "test result: FAILED. passed; failed",
    "js": " failing failed",
    "jvm": "Tests run: Failures: FAILED FAILURE",
    "dotnet": "Failed! Failed: Passed: Total",
    "swift": "Executed tests, with failures failed FAILED",
    "tap": "not ok ",
}


def read_result(
    test: TestCommand, step: Step, output: str, reports: list[Report], others: list[TestCommand], has_ended: bool
) -> Result | None:
    """Return None if no test ran. `others` are the test commands whose reports may be in the same output."""
    foreign = {other.runner for other in others} - {test.runner} if test.kind == "runner" else ()
    reports = [report for report in reports if report[0] not in foreign]
    seen = {meaning for _, meaning in reports}
    if test.kind == "maybe" and seen <= {EMPTY, ERROR}:
        return None
    ok = step.ok
    if ok and "rtk" in step.wrappers and (seen or re.search(_FAILURE, output)):
        ok = None  # The proxy does not always pass the exit status on.
    if ok is None and ERROR in seen and not others:
        ok = False
    if RED in seen:
        # A script or a task may swallow its runner's exit status. A runner's own may follow a retry that passed.
        is_overruled = others or (test.kind == "runner" and reports[-1][1] in (GREEN, PART))
        return "passed" if ok and is_overruled else "failed"
    if not has_ended:
        return "unclear" if step.has_run or seen else None
    if GREEN in seen or PART in seen:
        return _read_green(test, step, output, reports, ok, bool(others))
    if not ok and seen <= {EMPTY, ERROR} and re.search(_NEVER_STARTED, output[:2000] + output[-2000:]):
        return None
    if EMPTY in seen and not _may_hide_tests(step, output, reports, ok):
        return _read_empty(test, step, output, reports, ok)
    if not step.has_run:
        return "unclear" if seen or step.writes or re.search(_FAILURE, output) else None
    if test.kind == "script":
        return _read_script(test, output, ok)
    if ok is False:
        is_tests = test.kind == "runner" or START in seen or not output.strip() or re.search(_FAILURE, output)
        return "failed" if is_tests else "unclear"
    if ok:
        return "passed"
    if re.search(_BUILD_FAILED, output):
        return "failed"
    return "passed" if re.search(_BUILD_PASSED, output) or _is_silent_go(test, step, output) else "unclear"


def _read_green(
    test: TestCommand, step: Step, output: str, reports: list[Report], ok: bool | None, is_shared: bool
) -> Result:
    """Judge a run that shows passes and no failures."""
    has_summary = any(meaning == GREEN for _, meaning in reports)
    if ok:
        return "passed"
    if is_shared and not step.has_run:
        return "unclear"
    if ok is False:
        # A general task also runs linters. A test task that fails may have met a second, unknown runner.
        return "passed" if test.kind == "maybe" and has_summary else "unclear"
    if _filters(step, "tail") and re.match(_END_OF_SUMMARY, output) and reports[0][0] == "js":
        return "unclear"
    if has_summary and test.kind == "runner":
        return "passed"
    family = next(family for family, meaning in reports if meaning in (GREEN, PART))
    if family == "tap" and _filters(step, "tail") and "\n1.." not in output and not has_summary:
        return "unclear"  # Plain TAP has no summary.
    is_whole = _is_whole(step, output) and not step.is_background
    return "passed" if is_whole and (has_summary or _shows_failures(step, family)) else "unclear"


def _may_hide_tests(step: Step, output: str, reports: list[Report], ok: bool | None) -> bool:
    """Say whether tests may have run although a line says that none was found."""
    if ok is False:
        return bool(re.search(_FAILURE, output))
    return ("go", START) in reports or ("jvm", START) in reports or bool(_filters(step, *_SEARCHERS))


def _read_empty(test: TestCommand, step: Step, output: str, reports: list[Report], ok: bool | None) -> Result | None:
    """Judge a run that found no test. Go and Cargo say that of each package, so all of the output must be seen."""
    is_cut = _is_cut_by(step, output, "tail", "head") or re.search(_TRUNCATED, output)
    if ok is False or not is_cut or reports[-1][0] not in ("go", "cargo"):
        return None
    # Both end with a line about any failure.
    return "passed" if not test.scope and _is_whole(step, output) and step.has_run else "unclear"


def _read_script(test: TestCommand, output: str, ok: bool | None) -> Result:
    """Judge a script that is no known runner. Many print a failure and exit with 0, or define tests and run none."""
    if ok is False or re.search(r"(?m)^\W{0,9}FAIL(?:ED)?\b", output):
        return "failed"
    is_suite = not test.scope and (test.runner.endswith(".sh") or "." not in test.runner)
    if ok and not re.search(_FAILURE, output) and (is_suite or re.search(_SUCCESS, output)):
        return "passed"
    return "unclear"


def _is_silent_go(test: TestCommand, step: Step, output: str) -> bool:
    """Say whether a search would have shown Go's FAIL, which it prints for every kind of failure."""
    patterns = " ".join(word for stage in _filters(step, *_SEARCHERS) for word in stage.words)
    is_go = test.runner == "go" or (test.kind == "task" and re.search(r"\^\(?ok|---|no test files", patterns))
    return bool(patterns and is_go) and _is_whole(step, output) and _shows_failures(step, "go")


def _filters(step: Step, *names: str) -> list[Step]:
    return [stage for stage in step.filters if stage.name in names]


def _shows_failures(step: Step, family: str) -> bool:
    """Say whether a line that reports a failure would get through the step's filters."""
    for stage in step.filters:
        if stage.name in _SEARCHERS:
            options, operands = split_options(stage.words[1:], ("-e", "-A", "-B", "-C", "-m"))
            flags = "".join(option for option, _ in options if not option.startswith("--"))
            pattern = "|".join([value for option, value in options if option == "-e"] or operands[:1])
            line = _FAILURE_LINES.get(family, "FAILED failed")
            if "i" in flags:
                pattern, line = pattern.lower(), line.lower()
            # The pattern is the agent's, so it is compared as words and never run.
            terms = [re.sub(r"\\.|[\^$()*+]|\[[^\]]{0,20}\]", "", term).strip("\\ ") for term in pattern.split("|")]
            if any(term and term in line for term in terms) == ("v" in flags) or not set(flags).isdisjoint("cqlm"):
                return False
        elif stage.name not in _COPIERS:
            return False
    return True


def _is_whole(step: Step, output: str) -> bool:
    """Say whether the output reaches the run's end."""
    return not _is_cut_by(step, output, "head") and "<persisted-output>" not in output


def _is_cut_by(step: Step, output: str, *names: str) -> bool:
    """Say whether `head` or `tail` may have reached its limit."""
    for stage in _filters(step, *names):
        limit = re.search(r"\d{1,9}", arguments := " ".join(stage.words[1:]))
        if "-c" in arguments or output.count("\n") - 1 >= (int(limit[0]) if limit else 10):
            return True
    return False
