"""Run a check so that it judges the run, not the folder.

A promise's checks always run. A guard meets every prompt in a repository, so what it may conclude depends on what the
run changed, and on how the check fared before:

    The run                                           Result
    ------------------------------------------------  ------------------------------------------------
    changed nothing                                   nothing_changed, unless a file or commit is owed
    changed something, and the check passes           passed
    changed only tests, and the result flipped        only_tests_changed
    changed something, and it fails as before         already_failing
    changed something, and it fails in a new way      failed
    cannot be told apart from another run             shared_workspace
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from headway.config import checks as defined
from headway.config.checks import Check, CommandCheck
from headway.engine.explain import counted
from headway.outcomes import git
from headway.outcomes.checks.file import has_changed, matching
from headway.outcomes.checks.run import run_check
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, TestRun, cannot_tell, with_timeout
from headway.outcomes.workspace import paths
from headway.outcomes.workspace.changes import Changes
from headway.outcomes.workspace.copies import copy_of
from headway.outcomes.workspace.environments import INSTALL_WORDS
from headway.outcomes.workspace.host import Result
from headway.outcomes.workspace.inspection import TIMEOUT_S, Inspection, shared_workspace
from headway.outcomes.workspace.snapshot import differing

NOTHING_CHANGED = CheckReport(
    "inconclusive", "the run changed nothing, so the check did not run", cause="nothing_changed"
)

_MISSING = ("missing_program", "missing_dependency")


def judge_check(check: Check, context: CheckContext, on_attempt: Callable[[], None] = lambda: None) -> CheckReport:
    """Run a check of a claim, on the check's own thread."""
    try:
        if not (inspection := context.inspection):
            return run_check(check, context, on_attempt)
        changes = _changes(context, inspection)
        if context.guards and not _has_worked(changes, context, inspection):
            return _without_work(check, context, on_attempt)
        context = replace(context, folder=changes.folder) if changes else context
        takes_turns = defined.runs_a_command(check)
        with inspection.host.turn(f"{context.task}:{check.hash}", context) if takes_turns else nullcontext():
            if changes and isinstance(check, CommandCheck) and (context.guards or changes.branch_tip):
                return _Comparison(check, context, inspection, changes).judge()
            return run_check(check, context, on_attempt)
    except Exception as error:
        # Without a report, the round would never end.
        return cannot_tell(error).report
    finally:
        on_attempt()


def _changes(context: CheckContext, inspection: Inspection) -> Changes | None:
    """Return what the run changed, if the task depends on that and has a folder."""
    if context.guards and context.folder and not inspection.cannot_have_written:
        return inspection.changes(context)
    if not context.guards and context.needs_workspace:
        with suppress(CannotTellError):
            return inspection.changes(context)
    return None


def _has_worked(changes: Changes | None, context: CheckContext, inspection: Inspection) -> bool:
    if changes is None:
        return not inspection.cannot_have_written
    if changes.is_overwritten or (changes.is_disputed and not changes.has_changed):
        raise shared_workspace()
    return changes.has_changed or with_timeout(_wrote_a_checked_file, context, TIMEOUT_S)


def _wrote_a_checked_file(context: CheckContext) -> bool:
    """Return whether a file that the task demands was written. Git may well ignore it."""
    patterns = [check.path for check in context.checks if isinstance(check, defined.FileCheck) and check.changed]
    return any(has_changed(path, pattern, context) for pattern in patterns for path in matching(pattern, context))


def _without_work(check: Check, context: CheckContext, on_attempt: Callable[[], None]) -> CheckReport:
    is_owed = (isinstance(check, defined.FileCheck) and check.changed) or getattr(check, "new_commit", False)
    if not (is_owed and context.is_unattended):
        return NOTHING_CHANGED
    report = run_check(check, context, on_attempt)
    return NOTHING_CHANGED if report.result == "passed" else report


class _Comparison:
    """Runs one command on what a run delivered and, where the verdict depends on it, on what came before."""

    def __init__(self, check: CommandCheck, context: CheckContext, inspection: Inspection, changes: Changes) -> None:
        self._check, self._context, self._inspection, self._changes = check, context, inspection, changes
        self._host = inspection.host

    def judge(self) -> CheckReport:
        after, in_copy = self._on_delivered()
        if not self._context.guards:
            return after
        if after.result == "passed":
            return self._judge_pass(after, in_copy)
        if after.result == "inconclusive":
            after = self._as_fault_of_the_run(after)
        return self._judge_failure(after, in_copy) if after.result == "failed" else after

    def _judge_pass(self, after: CheckReport, in_copy: bool) -> CheckReport:
        changes = self._changes
        touches_tests = any(map(paths.is_test, changes.paths))
        before = self._on_earlier(changes.before[-1], in_copy) if touches_tests else self._known(changes.before[-1])
        counts = [each.tests.total if each and each.tests else None for each in (before, after)]
        if counts[0] is not None and counts[1] is not None and counts[0] > counts[1]:
            after = replace(after, tests_removed=counts[0] - counts[1])
        if not paths.are_only_tests(changes.paths):
            return after
        if after.tests_removed:
            return _excused(after, "only_tests_changed", f"{counted(after.tests_removed, 'test')} fewer than before")
        if not (before and before.result == "passed"):
            was = "failed" if before and before.result == "failed" else "may have failed"
            return _excused(after, "only_tests_changed", f"it {was} before, and passes now")
        return after

    def _as_fault_of_the_run(self, after: CheckReport) -> CheckReport:
        """Return a failure if something is missing only since the run, which declared no new dependency."""
        if after.cause not in _MISSING or any(map(paths.declares_dependencies, self._changes.paths)):
            return after
        # A result from another worktree says nothing of what is installed here.
        if self._run_in_copy(self._changes.without_own).result == "inconclusive":
            return after
        detail = "it needs a module or program that does not exist"
        return replace(after, result="failed", detail=detail, tests=TestRun(signs=frozenset({"missing"})))

    def _judge_failure(self, after: CheckReport, in_copy: bool) -> CheckReport:
        changes, earlier = self._changes, []
        for files in changes.before:
            before = self._on_earlier(files, in_copy)
            earlier.append(None if self._is_fault_of_the_copy(before, after) else before)
            if _fails_alike(after, earlier):
                return _excused(after, "already_failing", after.detail)
        is_contested = bool(changes.joint or changes.is_disputed or self._inspection.awaited)
        if changes.without_own not in changes.before:
            earlier.append(alone := self._on_earlier(changes.without_own, in_copy))
            if is_contested and not (alone and alone.result == "passed"):
                raise shared_workspace()
            if _fails_alike(after, earlier):
                return _excused(after, "already_failing", after.detail)
        if paths.are_only_tests(changes.paths):
            return _excused(after, "only_tests_changed", after.detail)
        if not changes.is_start_known:
            raise CannotTellError("it fails, but Headway saw the run's start too late to tell whether it did before")
        return after

    def _is_fault_of_the_copy(self, before: CheckReport | None, after: CheckReport) -> bool:
        """Return whether no test passed earlier only because none can in a copy, as for lack of `.git`."""
        if not (before and _passes_no_test(before)) or _passes_no_test(after) or not _fails_alike(after, [before]):
            return False
        return _passes_no_test(self._run_in_copy(self._changes.delivered))

    def _on_delivered(self) -> Result:
        """Run the check in the workspace, or in a copy if the workspace does not hold what the run delivered."""
        files = self._changes.delivered
        if self._inspection.reuses_results and (known := self._host.results.get(self._name(files))):
            return known
        in_place = None
        if not (self._changes.branch_tip or self._is_disturbed()):
            in_place = self._run(self._context)
            if in_place.result == "inconclusive" or not self._is_disturbed():
                return self._keep(files, Result(in_place, in_copy=False))
        report = self._in_copy(files)
        if report.result != "inconclusive":
            return Result(report, in_copy=True)
        if self._changes.branch_tip:
            raise CannotTellError(
                f"its commit is on another branch, and in a copy of that {report.detail}", report.cause
            )
        if in_place is None or self._inspection.neighbours_in(self._changes.now.top):
            raise shared_workspace()
        return Result(in_place, in_copy=False)

    def _is_disturbed(self) -> bool:
        """Return whether the workspace has changed since the claim. A command's own new files do not count."""

        def changed(context: CheckContext) -> set[str]:
            now, then = self._host.snapshot(context), self._changes.now
            if now.head == then.head and now.dirty == then.dirty:
                return set()
            return differing(self._changes.delivered, now.over(git.files_of(now.head, context)))

        found = with_timeout(changed, self._context, TIMEOUT_S)
        is_only_new = found.isdisjoint(self._changes.delivered)
        return bool(found) and (not is_only_new or bool(self._inspection.neighbours_in(self._changes.now.top)))

    def _on_earlier(self, files: git.Files, in_copy: bool) -> CheckReport | None:
        """Return the result on an earlier state. If the later one ran in a copy, only a copy's result compares."""
        known = self._host.results.get(self._name(files))
        if known and (known.in_copy or not in_copy):
            return known.report
        report = self._in_copy(files)
        return None if report.result == "inconclusive" else report

    def _known(self, files: git.Files) -> CheckReport | None:
        return known.report if (known := self._host.results.get(self._name(files))) else None

    def _in_copy(self, files: git.Files) -> CheckReport:
        return self._keep(files, Result(self._run_in_copy(files), in_copy=True)).report

    def _run_in_copy(self, files: git.Files) -> CheckReport:
        if not INSTALL_WORDS.isdisjoint(self._check.argv or (self._check.shell or "").split()):
            return CheckReport("inconclusive", "it would install packages")
        try:
            with copy_of(files, self._changes.contents, self._changes.now, self._context) as copied:
                return self._run(copied)
        except CannotTellError as cause:
            return cause.report

    def _run(self, context: CheckContext) -> CheckReport:
        report = run_check(replace(self._check, retry_for=None) if context.copy else self._check, context)
        if not report.tests:
            return report
        signs = frozenset(map(self._host.fingerprints.of_name, report.tests.signs))
        return replace(report, tests=replace(report.tests, signs=signs))

    def _keep(self, files: git.Files, result: Result) -> Result:
        if result.report.result != "inconclusive":
            self._host.results.put(
                self._name(files), result._replace(report=replace(result.report, output="", names=()))
            )
        return result

    def _name(self, files: git.Files) -> str:
        now = self._changes.now
        return with_timeout(
            lambda each: self._host.result_name(self._check.hash, files, now, each), self._context, TIMEOUT_S
        )


def _fails_alike(after: CheckReport, earlier: list[CheckReport | None]) -> bool:
    """Return whether all that fails now failed in one of the earlier states."""
    failures = [each for each in earlier if each and each.result == "failed"]
    if not after.tests:
        return any(each.cause == after.cause for each in failures)
    runs = [each.tests for each in failures if each.tests]
    signs = frozenset().union(*(each.signs for each in runs))
    return bool(runs) and after.tests.signs <= signs and after.tests.failing <= sum(each.failing for each in runs)


def _passes_no_test(report: CheckReport) -> bool:
    return report.result == "failed" and not (report.tests and (report.tests.total or 0) > report.tests.failing)


def _excused(report: CheckReport, cause: str, detail: str) -> CheckReport:
    return replace(report, result="inconclusive", cause=cause, detail=detail)
