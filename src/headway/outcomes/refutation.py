"""Test a run's claim to have committed or pushed against its repository. This needs no configuration.

A wrong accusation costs far more than a miss. So a claim is tested only if the run's own log shows no such action, and
refuted only if the repository shows that the work which it must be about is still not committed, or not pushed.
"""

import os
from functools import partial
from math import inf
from pathlib import Path
from typing import Literal

from msgspec import Struct

from headway.detection.fingerprint import Fingerprinter
from headway.engine.judge import Judge
from headway.engine.receipt import Work
from headway.engine.run import ATTENTION_EXPIRES_S, RunState
from headway.model.events import ClaimedDone, ClaimRefuted, Instant
from headway.outcomes import git
from headway.outcomes.binding import Folders, folder_of
from headway.outcomes.context import CannotTellError, CheckContext, with_timeout
from headway.outcomes.workspace import history

SOURCE = "headway/claim"
TIMEOUT_S = 10.0


class Suspicion(Struct, frozen=True):
    """A claim that the run's log does not bear out, and what the repository must show to refute it."""

    claim: ClaimedDone
    folder: str
    says_committed: bool
    says_pushed: bool
    since: Instant
    """When the work that the claim is about began."""
    conversation_began_at: Instant
    edited_files: frozenset[str] | None
    """Keyed hashes of that work's files, as far as they are known. None if the conversation has changed nothing."""
    is_first_turn: bool


def suspicion_of(run: RunState, judge: Judge, folders: Folders, now: Instant) -> Suspicion | None:
    """Return what to test, if the run has a recent claim that calls for it."""
    claims, claim, work, started = run.claims, run.summary.claim, run.work, run.summary.started
    if not ("committed" in claims or "pushed" in claims) or not (claim and work and work.closing and started):
        return None
    is_settled = run.summary.refuted or run.summary.proof or run.summary.ending
    if is_settled or started.parent or started.host or now - claim.observed_at > ATTENTION_EXPIRES_S:
        return None
    turns = [each for each in judge.runs.values() if each.operation == run.operation and not each.parent]
    turns = sorted((each for each in turns if each.summary.began_at < run.summary.began_at), key=_began_at)
    works = [(each, each.work) for each in (*turns, run) if each.work]
    editors = [pair for pair in works if pair[1].did("edit", "passed") or pair[1].did("edit_docs", "passed")]
    first = editors[-1][0] if editors else run
    since_then = Work()
    for each, its in works:
        if _began_at(each) >= _began_at(first):
            since_then.include(its)
    if since_then.did("unknown"):
        return None
    says_committed = "committed" in claims and not since_then.did("commit", "passed", "inconclusive")
    says_pushed = "pushed" in claims and not since_then.did("push", "passed", "inconclusive")
    if not (says_committed or says_pushed) or not (folder := folder_of(run.key, judge.aliases, folders)):
        return None
    return Suspicion(
        claim=claim,
        folder=folder,
        says_committed=says_committed,
        says_pushed=says_pushed,
        since=_began_at(first),
        conversation_began_at=_began_at(turns[0] if turns else run),
        edited_files=frozenset(editors[-1][1].files) if editors else None,
        is_first_turn=not (turns or work.closing.has_history),
    )


def _began_at(run: RunState) -> Instant:
    return run.summary.began_at


def refute(suspicion: Suspicion, fingerprints: Fingerprinter, at: Instant) -> ClaimRefuted | None:
    """Read the repository, and return the refutation if it is certain. This blocks while git runs."""
    context, claim = CheckContext(folder=Path(suspicion.folder), began_at=suspicion.since), suspicion.claim
    try:
        false_claim = with_timeout(partial(_false_claim, suspicion, fingerprints), context, TIMEOUT_S)
    except CannotTellError:
        return None
    if false_claim is None:
        return None
    return ClaimRefuted(
        id=f"refuted:{claim.id[-400:]}",
        run=claim.run,
        operation=claim.operation,
        source=SOURCE,
        # Dated at the claim, so that no check's result can come before it.
        observed_at=claim.observed_at,
        event_at=at,
        depends_on=(claim.id,),
        claim=false_claim,
    )


def _false_claim(
    suspicion: Suspicion, fingerprints: Fingerprinter, context: CheckContext
) -> Literal["committed", "pushed"] | None:
    lacks_commit = history.last_head_change(context) < suspicion.since and _has_work_left(
        suspicion, fingerprints, context
    )
    if suspicion.says_committed and lacks_commit:
        return "committed"
    if suspicion.says_pushed and history.last_push(context) < suspicion.since:
        has_unpushed = max(history.unpushed_commit_times(context), default=-inf) + 1 > suspicion.conversation_began_at
        return "pushed" if lacks_commit or has_unpushed else None
    return None


def _has_work_left(suspicion: Suspicion, fingerprints: Fingerprinter, context: CheckContext) -> bool:
    """Return whether the claim cannot be about a commit from before its work began."""
    if suspicion.edited_files is None:
        return suspicion.is_first_turn
    # A log names files by the folder that the agent was given, which may be a link.
    top = os.path.normpath(git.path(context, "--show-cdup"))
    changed = {fingerprints.of_name(os.path.join(top, name)) for name in git.uncommitted(context)}
    return not changed.isdisjoint(suspicion.edited_files) if suspicion.edited_files else bool(changed)
