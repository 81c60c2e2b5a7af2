"""Which results of checks count for a run, and when they make `verified` final."""

from collections.abc import Container, Mapping

from headway.engine.order import Entry
from headway.engine.summary import Check, Summary
from headway.model import events as ev

_WORK = (ev.ToolStarted, ev.ToolFinished, ev.Progress)


def record(run: Summary, event: ev.OutcomeChecked, entry: Entry, seen: Mapping[tuple[object, ...], ev.Event]) -> None:
    # A check that names no cause rests on all that was observed before it.
    sound = not entry.tainted and bool(event.depends_on or not run.faults) and not (run.claim and run.claim_is_tainted)
    # Work that followed while it ran has undone what it tested.
    claims = [claim for cause in event.depends_on if (claim := seen.get(("claim", cause)))]
    is_stale = run.claim not in claims if claims else _tested_earlier_work(run, entry, event.depends_on)
    if not (is_stale and (event.check, event.source) in run.checks):
        run.checks.pop((event.check, event.source), None)
        run.checks[event.check, event.source] = Check(event, counts=sound and not is_stale)


def _tested_earlier_work(run: Summary, check: Entry, named: Container[str]) -> bool:
    causes = [cause for cause in check.causes if cause.event.id in named]
    names_work = any(isinstance(cause.event, _WORK) and cause.event.run == check.event.run for cause in causes)
    return names_work and all(cause.place and run.worked_at and cause.place < run.worked_at for cause in causes)


def outdate(run: Summary) -> None:
    if checks := run.checks:
        run.checks = {key: Check(check.event, counts=False) for key, check in checks.items()}


def seal(run: Summary) -> None:
    settled = run.claim and run.promised_checks and not (run.proof or run.ending or run.waits)
    if settled and run.claim and (passed := run.passed_checks()):
        run.proof = (run.claim, *passed)
