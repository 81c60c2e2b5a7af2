"""Check that a run committed or pushed its work."""

from headway.config.checks import GitCheck
from headway.engine.explain import counted
from headway.outcomes import git
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, failed, passed
from headway.outcomes.workspace import history
from headway.outcomes.workspace.changes import Changes
from headway.outcomes.workspace.inspection import shared_workspace
from headway.outcomes.workspace.paths import is_cache

_UNSEEN_PUSH = "this shallow or single-branch clone keeps no record of a push; `git remote set-branches` mends that"


def check_git(check: GitCheck, context: CheckContext) -> CheckReport:
    if git.head_tree(context) is None and (check.new_commit or check.pushed):
        return failed("no_commit", "the repository has no commit")
    changes = context.inspection.changes(context) if context.inspection else None
    if check.new_commit and (report := _lacks_new_commit(changes, context)):
        return report
    if changes and (left := changes.uncommitted):
        return failed("uncommitted", f"the run left its changes to {counted(len(left), 'file')} uncommitted", left)
    if check.pushed and (ahead := history.unpushed_commit_times(context, (changes and changes.branch_tip) or "HEAD")):
        if history.pushes_unseen(context):
            raise CannotTellError(_UNSEEN_PUSH)
        return failed("unpushed", f"it has {counted(len(ahead), 'commit')} that no remote has")
    if check.clean and (paths := [path for path in git.uncommitted(context) if not is_cache(path)]):
        report = failed("uncommitted", f"the working tree has {counted(len(paths), 'uncommitted file')}", paths)
        if context.guards and changes and (changes.own | changes.joint).isdisjoint(paths):
            return CheckReport("inconclusive", report.detail, cause="already_failing", names=report.names)
        return report
    found = {"a new commit": check.new_commit, "a clean tree": check.clean, "everything pushed": check.pushed}
    return passed(", ".join(words for words, is_required in found.items() if is_required))


def _lacks_new_commit(changes: Changes | None, context: CheckContext) -> CheckReport | None:
    if changes and changes.commits["own"]:
        return None
    if changes and changes.commits["disputed"]:
        raise shared_workspace()
    if changes and changes.commits["other"]:
        return failed("no_commit", "the new commits are not this run's")
    made, on_head = history.commits_since(context), history.reachable(context, "HEAD")
    # Changes are found once, but a check that is retried may see a later commit.
    since = changes.now.taken_at if changes else context.began_at
    if any(commit.has_content and commit.at >= since for commit in made.values() if commit.id in on_head):
        return None
    if history.has_unexplained_commit(context, made):
        raise CannotTellError("there are new commits, but git's reflog does not show that this run made them")
    if any(commit.is_here and not commit.has_content for commit in made.values() if commit.id in on_head):
        return failed("empty_commit", "its only commit is empty, or only changes a message")
    return failed("no_commit", "no commit was made during this run")
