"""Decide how a test command went, from its exit status and as much of its output as can be seen."""

from __future__ import annotations

import re

from headway.detection.commands.runner_output import EMPTY, GREEN, PART, RED, find_reports
from headway.detection.commands.steps import Step
from headway.detection.commands.test_commands import TestCommand
from headway.detection.commands.wrappers import split_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from headway.detection.commands.action import Result

_NEVER_STARTED = (
    r"(?i)command not found|: not found$|unrecognized (?:subcommand|arguments|option)|"
    r"unknown (?:option|command|flag)|"
    r"flag provided but not defined|unexpected argument|missing script|script not found|"
    r"no tasks? (?:defined|\S+ found)|"
    r"no rule to make target|does not contain recipe|task \S+ (?:does not exist|not found)|command \S+ not found|"
    r"no module named '?(?:pytest|tox|nose)|can't open file|file or directory not found|could not find `cargo\.toml|"
    r"go\.mod file not found|does not contain main module|directory not found|no go files in|matched no packages|"
    r"could not read package\.json|failed to spawn|^\S*sh:.{0,200}(?:no such file|permission denied)|"
    r"cannot connect to the docker daemon|is not recognized as"
)
_TROUBLE = r"(?im)\b(?:error|fail|panic|fatal|exception|traceback|killed|timed out|cannot|denied|not permitted)"
_FAILURE = r"(?m)\bFAIL(?:ED|URE)?\b|Assertion|[✗✘❌]|(?i:\btests? failed)|^Traceback"
_SUCCESS = r"\b(?:PASS(?:ED)?|OK|[Pp]assed|SUCCESS|[Ss]uccess(?:ful)?)\b|[✓✔✅]"
_SEARCHERS = ("grep", "egrep", "rg")
_COPIERS = ("tee", "cat", "tail", "head", "sort", "uniq", "tr", "cut", "less", "xcpretty", "xcbeautify")


def read_result(test: TestCommand, step: Step, output: str, is_shared: bool, is_cut_short: bool) -> Result | None:
    """Return None if no test ran. `is_shared` says that the output holds other test commands' reports too."""
    reports = [meaning for _, meaning in find_reports(output)]
    seen = set(reports)
    if test.kind == "maybe" and seen <= {EMPTY}:
        return None
    # A script, a task or a proxy may swallow its runner's exit status.
    ok = None if step.ok and "rtk" in step.wrappers and (seen or re.search(_TROUBLE, output)) else step.ok
    if RED in seen:
        is_overruled = is_shared or (test.kind == "runner" and reports[-1] in (GREEN, PART))
        return "passed" if ok and is_overruled else "failed"
    if is_cut_short:
        return "unclear" if step.has_run or seen else None
    is_green = GREEN in seen or PART in seen
    if not is_green and not ok and re.search(_NEVER_STARTED, output[:2000] + output[-2000:], re.M) and seen <= {EMPTY}:
        return None
    shows_failures = _shows_failures(test, step)
    is_whole = "<persisted-output>" not in output and not any(_may_have_cut(f, output) for f in step.filters)
    if not is_green and EMPTY in seen and not any(f.name in _SEARCHERS for f in step.filters) and is_whole:
        is_tail = any(f.name == "tail" for f in step.filters) and "[no test" in output
        if ok is not False and not is_tail:
            return None
        if ok is False and not re.search(_FAILURE, output):
            return None
    if test.kind == "script" and not is_green:
        return _read_script(step, output) if step.has_run else None
    if ok:
        return "passed"
    if ok is False:
        if is_green:
            return "passed" if test.kind == "maybe" and GREEN in seen else "unclear"
        return "failed" if test.kind == "runner" or not output.strip() or re.search(_FAILURE, output) else "unclear"
    if step.is_background and GREEN not in seen:
        return "unclear"
    if is_green:
        # One runner's summary speaks for its whole run. A task may go on to run another.
        is_final = GREEN in seen and test.kind == "runner" and test.runner != "js"
        return "passed" if is_final or (is_whole and (shows_failures or GREEN in seen)) else "unclear"
    if not step.has_run:
        return "unclear" if seen or step.writes or re.search(_FAILURE, output) else None
    if re.search(r"(?m)^(?:error: could not compile|BUILD FAILED|\[INFO\] BUILD FAILURE|Build FAILED)", output):
        return "failed"
    if re.search(r"(?m)^(?:BUILD SUCCESSFUL|\[INFO\] BUILD SUCCESS)", output):
        return "passed"
    is_filtered = any(f.name in _SEARCHERS for f in step.filters)
    if is_filtered and shows_failures and is_whole and test.runner == "go" and not step.writes:
        return "passed"  # Go prints FAIL for every kind of failure, and the filter would have let it through.
    return "unclear"


def _read_script(step: Step, output: str) -> Result:
    """Judge a script that is no known runner. Many print a failure and exit with 0, or define tests and run none."""
    if step.ok is False or re.search(r"(?m)^\W{0,9}FAIL(?:ED)?\b", output):
        return "failed"
    return "passed" if step.ok and re.search(_SUCCESS, output) and not re.search(_FAILURE, output) else "unclear"


def _shows_failures(test: TestCommand, step: Step) -> bool:
    """Say whether a line that reports a failure would get through the step's filters."""
    for stage in step.filters:
        if stage.name in _SEARCHERS:
            options, operands = split_options(stage.words[1:], ("-e", "-A", "-B", "-C", "-m"))
            flags = "".join(option for option, _ in options if not option.startswith("--"))
            pattern = "|".join([value for option, value in options if option == "-e"] or operands[:1])
            names_failure = "FAIL" in (pattern.upper() if "i" in flags else pattern)
            if names_failure == ("v" in flags) or not set(flags).isdisjoint("cqlm"):
                return False
        elif stage.name not in _COPIERS:
            return False
    return True


def _may_have_cut(stage: Step, output: str) -> bool:
    """Say whether a filter may have dropped the end of the output."""
    if stage.name != "head":
        return False
    limit = re.search(r"\d{1,9}", " ".join(stage.words[1:]))
    return "-c" in stage.words or output.strip("\n").count("\n") + 1 >= (int(limit[0]) if limit else 10) - 1
