"""Run a check's command, and tell a failure of the work from a failure of the environment."""

import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from headway.config.checks import CommandCheck, CommandProbe, JudgmentCheck
from headway.detection import test_report
from headway.detection.test_output import count_failing_tests
from headway.engine.explain import counted
from headway.outcomes import git
from headway.outcomes.checks import pipes
from headway.outcomes.checks.imports import ImportWatch
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, TestRun, unicode_forms
from headway.outcomes.process import Exit, supervise
from headway.outcomes.workspace.snapshot import top_of

ANOTHER_TREE = "it imports the project from another worktree, as through an editable install"

_SHELL_COULD_NOT_RUN = (126, 127)
_KILLED_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_OBSTACLES = {
    "missing_program": "a program that it needs is not installed",
    "missing_dependency": "a dependency is not installed",
    "port_in_use": "a port that it needs is in use",
    "no_resources": "the host is out of disk space or open files",
}
# Any other name is content, and stays out of evidence.
_WELL_KNOWN = re.compile(r"pytest|python3?|tox|uv|poetry|node|p?npm|yarn|bun|jest|vitest|mocha|go|cargo|make|just|mise")


def check_command(check: CommandCheck, context: CheckContext) -> CheckReport:
    _require_permission(context)
    with TemporaryDirectory(prefix="headway-check-") as scratch:
        imports, codes_file = ImportWatch(context, Path(scratch)), Path(scratch, "pipes")
        ended = _run(check, context, imports.variables, codes_file)
        hidden = None if ended.code else pipes.hidden_failure(check.shell or "", codes_file, ended)
        if imports.ran_other_code(ended):
            return CheckReport("inconclusive", ANOTHER_TREE, cause="another_worktree", output=ended.tail)
    lines = test_report.clean_lines(_without_place(ended.both, context))
    if code := ended.code or hidden:
        return _failure(code, ended, lines, context)
    printed = ended.stdout + b"\0" + ended.stderr
    if not all(any(form.encode() in printed for form in unicode_forms(text)) for text in check.contains):
        if ended.is_cut:
            raise CannotTellError("the command's output is too long to search")
        detail = "the command's output lacks the expected text"
        return CheckReport("failed", detail, cause="wrong_content", output=ended.tail)
    return CheckReport("passed", "the command exited with 0", tests=TestRun(test_report.count_tests(lines, 0)))


def _without_place(output: str, context: CheckContext) -> str:
    """Make the output's paths relative, so that a failure reads the same in a copy and in any worktree."""
    tops = [context.copy.top, context.copy.original] if context.copy else [top_of(context.require_folder())]
    names = {name for top in tops for name in (str(top), os.path.realpath(top))} - {os.sep}
    for name in sorted(names, key=len, reverse=True):
        output = output.replace(name, ".")
    return output


def _failure(code: int, ended: Exit, lines: list[str], context: CheckContext) -> CheckReport:
    names = test_report.failing_tests(lines)
    failing = count_failing_tests(ended.both) or len(names)
    signs = names or [f"exit code {code}", *test_report.error_lines(lines)]
    tests = TestRun(test_report.count_tests(lines, failing), failing, frozenset(signs))
    blocked = _obstacle(lines, tests, context)
    if blocked or code in _SHELL_COULD_NOT_RUN:
        cause, name = blocked or ("missing_program", None)
        detail = f"{name} is not installed" if _WELL_KNOWN.fullmatch(name or "") else _OBSTACLES[cause]
        detail = detail if blocked else _not_run(code)
        return CheckReport("inconclusive", detail, cause=cause, output=ended.tail, names=(name,) if name else ())
    cause_code, detail = "exit_code", f"{'the command' if ended.code else 'a stage of its pipe'} exited with {code}"
    if failing:
        cause_code, detail = "tests_failing", f"{counted(failing, 'test')} failing, exit code {code}"
    return CheckReport("failed", detail, cause=cause_code, output=ended.tail, tests=tests, names=tuple(names))


def _obstacle(lines: list[str], tests: TestRun, context: CheckContext) -> test_report.Blocked | None:
    some_passed = (tests.total or 0) > tests.failing
    for found in test_report.obstacles(lines):
        if found.obstacle == "missing_program" and some_passed:
            continue
        # A missing module of the project's own is a fault in the work.
        if not (found.obstacle == "missing_dependency" and found.name and _is_own_module(found.name, context)):
            return found
    return None


def _is_own_module(name: str, context: CheckContext) -> bool:
    folder = context.require_folder()
    paths = [path.name for each in (folder, folder / "src") if each.is_dir() for path in each.iterdir()]
    with suppress(CannotTellError):
        paths += git.tracked_paths(context)
    return any(part == name or part.startswith(f"{name}.py") for path in paths for part in path.split("/")[:2])


def run_configured(command: CommandProbe | JudgmentCheck, context: CheckContext) -> Exit:
    """Run a probe's or an evaluator's command. Raise if it could not run to its end."""
    _require_permission(context)
    ended = _run(command, context, {}, None)
    if ended.code in _SHELL_COULD_NOT_RUN:
        raise CannotTellError(_not_run(ended.code), "missing_program")
    return ended


def _not_run(code: int) -> str:
    return "its program was not found" if code == 127 else "its program could not be run"


def _require_permission(context: CheckContext) -> None:
    context.require_folder()
    if not context.allows_commands:
        raise CannotTellError("commands run only in a folder that the task names; give it a `folder`")


def _run(
    command: CommandCheck | CommandProbe | JudgmentCheck,
    context: CheckContext,
    variables: Mapping[str, str],
    codes_file: Path | None,
) -> Exit:
    if command.shell:
        argv = pipes.shell_argv(command.shell, codes_file)
    else:
        argv = [os.path.expanduser(command.argv[0]), *command.argv[1:]]
    if copy := context.copy:
        original = re.compile(re.escape(str(copy.original)) + r"(?![\w.-])")
        argv = [original.sub(lambda _: str(copy.top), word) for word in argv]
        variables = {**variables, **copy.variables}
    ended = supervise(argv, context, context.require_folder(), variables)
    for number in _KILLED_FROM_OUTSIDE:
        if ended.code in (-number, 128 + number):
            raise CannotTellError(f"its program was ended by {number.name}")
    return ended
