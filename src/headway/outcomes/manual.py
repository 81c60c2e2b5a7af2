"""What a person asks for: to check a run again, or to record their own judgment. It runs on the desk's thread."""

import os

from headway.config.checks import JudgmentCheck, asks_a_person
from headway.config.values import unknown
from headway.engine.explain import state_text
from headway.engine.run import FORGOTTEN_AFTER_S, RunState
from headway.model.events import CheckResult, ClaimedDone, Instant
from headway.outcomes.binding import Binding, ready_at
from headway.outcomes.check_runner import OVERTAKEN, Round, checkable_claim
from headway.outcomes.checks.run import as_evidence, weighed
from headway.outcomes.context import Finding
from headway.outcomes.contracts import Contracts
from headway.storage.event_log import Append

PERSON = "headway/person"


class CannotVerifyError(Exception):
    pass


def check_again(contracts: Contracts, operation: str, name: str, only: str | None, now: Instant) -> Round | None:
    """Return None for a run that is verified for good."""
    run = _current(contracts, operation, name, now)
    if run.summary.proof:
        return None
    claim, binding = _claim_and_terms(contracts, run, now)
    checks = [check for check in binding.task.checks if not asks_a_person(check)]
    if only is not None and not (checks := [check for check in checks if check.title == only]):
        raise CannotVerifyError(unknown("check", only, [c.title for c in binding.task.checks if not asks_a_person(c)]))
    if not checks:
        people = any(map(asks_a_person, binding.task.checks))
        raise CannotVerifyError("its checks are a person's: give a result" if people else _NOTHING_TO_RUN)
    if now - ready_at(run, claim) > FORGOTTEN_AFTER_S:
        raise CannotVerifyError("it ended over a day ago, and today's files say nothing of it")
    if contracts.checker.is_overtaken(run, claim, binding, now):
        raise CannotVerifyError(OVERTAKEN)
    if under_way := contracts.checker.rounds.get(run.key):
        # Starting afresh calls these off, and they are still owed.
        checks += [check for check in under_way.checks if check.title not in under_way.findings and check not in checks]
    return contracts.checker.begin(run, claim, binding, checks)


def record_judgment(
    contracts: Contracts,
    operation: str,
    name: str,
    only: str | None,
    result: CheckResult,
    uncertainty: float | None,
    now: Instant,
) -> dict[str, Finding]:
    run = _current(contracts, operation, name, now)
    if run.summary.proof:
        raise CannotVerifyError("it is verified already, and that is final")
    claim, binding = _claim_and_terms(contracts, run, now)
    theirs = {c.title: c for c in binding.task.checks if isinstance(c, JudgmentCheck) and asks_a_person(c)}
    if not theirs or (only in run.summary.promised_checks and only not in theirs):
        raise CannotVerifyError("a person can give a result only for a `judgment` check that has no command")
    if only is None and len(theirs) > 1:
        raise CannotVerifyError(f"name the check: {', '.join(theirs)}")
    if (check := theirs.get(only or next(iter(theirs)))) is None:
        raise CannotVerifyError(unknown("check", only, theirs))
    finding = weighed(check, result, uncertainty)
    event = as_evidence(check, finding, claim, id=f"judgment:{os.urandom(8).hex()}", at=now, source=PERSON)
    contracts.desk.store([Append([event], derived=True)])
    return {check.title: finding}


_NOTHING_TO_RUN = (
    "the server has no check for it. It knows only those of the task that the run began under, as they were then:"
    " not those of `headway run --expect-...`, nor any that was edited before a restart"
)


def _current(contracts: Contracts, operation: str, name: str, now: Instant) -> RunState:
    if (run := contracts.desk.current(operation, name, now)) is None:
        raise CannotVerifyError("it is no longer stored")
    return run


def _claim_and_terms(contracts: Contracts, run: RunState, now: Instant) -> tuple[ClaimedDone, Binding]:
    if (claim := checkable_claim(run, now)) is None:
        raise CannotVerifyError(f"it is {state_text(run.verdict.state)}; checks need a standing claim and no open wait")
    if host := run.summary.started and run.summary.started.host:
        raise CannotVerifyError(f"its checks are its collector's: run `headway verify` on the host {host}")
    if (binding := contracts.binder.binding(run)) is None:
        raise CannotVerifyError(_NOTHING_TO_RUN)
    return claim, binding
