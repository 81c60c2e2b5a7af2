"""Derive runs' ledgers from a judge's state."""

from collections.abc import Iterator, Mapping
from math import inf
from zlib import crc32

from headway.engine.judge import Judge
from headway.engine.report import assess
from headway.engine.run import ATTENTION_EXPIRES_S, RunState, warrants_attention
from headway.model.activity import Span
from headway.model.events import NEXT_PROMPT, Instant
from headway.model.ledger import NOT_ENDED, Concern, Labels, Ledger, Outcome, Sample
from headway.model.records import RunRecord
from headway.model.verdicts import ENDED

ANSWERED_WITHIN_S = ATTENTION_EXPIRES_S
"""A prompt that comes later after a closing question is a return to the conversation, and no answer."""

_FAILED = ("failed", "unreachable", "missed")


def ledgers_of(judge: Judge, changed: Mapping[RunState, RunRecord]) -> list[Ledger]:
    """Return the ledgers of the runs that changed, and of those that cover their cost or take their labels."""
    related: dict[RunState, None] = {}
    for run in changed:
        if run.parent and run.summary.spend.at is not None:
            related |= dict.fromkeys(run.lineage())
        if run.children and run.handed_down != (handed_down := (run.summary.started, _has_checks(run), run.parent)):
            run.handed_down = handed_down
            related |= dict.fromkeys(_family(run))
    records = {run: assess(judge, run).record for run in related if run not in changed}
    return [_ledger_of(run, record) for run, record in (records | dict(changed)).items()]


def _family(run: RunState) -> Iterator[RunState]:
    unvisited = [run]
    while unvisited:
        yield (member := unvisited.pop())
        unvisited += member.children


def _ledger_of(run: RunState, record: RunRecord) -> Ledger:
    charges, spans, labels = run.charges.in_order(), _spans(run, record), _labels(run)
    began_at = min(run.summary.began_at, charges[0].at if charges else inf)
    ended_at = max(_ended_at(run, record), began_at, charges[-1].at if charges else -inf)
    spends = [member.summary.spend for member in _family(run) if member.summary.spend.at is not None]
    usd, unpriced = sum(spend.usd for spend in spends), sum(spend.unpriced for spend in spends)
    was_stuck = any(span.kind == "stuck" for span in spans) or any(charge.stalled_usd for charge in charges)
    sample = None
    if labels.task and ended_at < NOT_ENDED and not (run.parent and _labels(run.parent).task == labels.task):
        sample = _sample(run, record, spans, usd if spends and not unpriced else None, was_stuck)
    return Ledger(
        operation=run.operation,
        run=run.id,
        labels=labels,
        outcome=_outcome(run, record),
        began_at=began_at,
        ended_at=ended_at,
        charges=charges,
        spans=spans,
        waited_until=max(_wait_ends(spans), default=None),
        family_usd=usd,
        family_unpriced=unpriced,
        concern=_concern(run, record, was_stuck),
        series=(labels.task, None if record.task else labels.project) if sample and labels.task else None,
        sample=sample,
    )


def _labels(run: RunState) -> Labels:
    runtime = project = task = job = owner = None
    for each in run.lineage():
        if started := each.summary.started:
            runtime, project = runtime or started.runtime, project or started.project
            task, job, owner = task or started.task, job or started.job, owner or started.owner
    return Labels(run.agent, runtime, project, task or job, job, owner)


def _goes_on(run: RunState, record: RunRecord) -> bool:
    return record.state == "working" or (record.attention and (record.state == "stuck" or run.verdict.needs_person))


def _ended_at(run: RunState, record: RunRecord) -> Instant:
    """Return when the run ended. Its last evidence may be much later: the next prompt, or a check by a person."""
    if _goes_on(run, record):
        return NOT_ENDED
    end = run.summary.ending or run.summary.claim
    return end.observed_at if end and record.state != "waiting" else run.summary.evidence_at


def _has_checks(run: RunState) -> bool:
    return bool(run.summary.promised_checks or run.summary.checks)


def _outcome(run: RunState, record: RunRecord) -> Outcome:
    is_over = record.reason != "nothing_changed" and (record.state in ENDED or record.state == "unreachable")
    is_attempt = is_over and _has_checks(run) and not (run.parent and any(map(_has_checks, run.parent.lineage())))
    counted = record.state, record.parent is not None, run.summary.spend.at is not None, is_attempt
    if run.parent or not (receipt := record.receipt):
        return Outcome(*counted)
    return Outcome(*counted, receipt.tests, receipt.edited, receipt.committed, receipt.pushed, receipt.asks)


def _spans(run: RunState, record: RunRecord) -> list[Span]:
    """Return how the run spent its time. A span stays open only while something shows that it goes on."""
    spans = [] if record.state == "missed" else [span for span in run.spans if span.kind != "ended"]
    if spans and (last := spans[-1]).end == inf and not _goes_on(run, record):
        if last.kind == "asking" and run.dismissed_at is None:
            spans[-1] = Span("unanswered", last.start, last.start)
        else:
            end = (last.kind == "asking" and run.dismissed_at) or run.summary.evidence_at
            spans[-1] = Span(last.kind, last.start, max(last.start, end))
        # Nothing tells how long a run that was found gone had really waited.
        if record.state == "unreachable" and len(spans) > 1 and spans[-2].kind == "asking":
            spans[-2] = Span("unanswered", spans[-2].start, spans[-2].start)
    if record.receipt and record.receipt.asks and record.state in ENDED and not (record.parent or record.unattended):
        spans.append(_question(run, _ended_at(run, record)))
    return spans


def _question(run: RunState, asked_at: Instant) -> Span:
    closed = run.summary.closed
    ends = [closed.observed_at] if closed and closed.reason == NEXT_PROMPT else []
    ends += [] if run.dismissed_at is None else [run.dismissed_at]
    if not (ends or closed):
        return Span("question", asked_at)
    if ends and min(ends) - asked_at <= ANSWERED_WITHIN_S:
        return Span("question", asked_at, max(min(ends), asked_at))
    return Span("unanswered", asked_at, asked_at)


def _wait_ends(spans: list[Span]) -> Iterator[Instant]:
    for span in spans:
        if span.kind == "question":
            yield min(span.end, span.start + ANSWERED_WITHIN_S)
        elif span.kind in ("asking", "unanswered"):
            yield span.end


def as_of(span: Span, now: Instant) -> Span:
    """Return a span with an end. A closing question that has been open for too long becomes `unanswered`."""
    if span.end < inf:
        return span
    if span.kind == "question" and now - span.start > ANSWERED_WITHIN_S:
        return Span("unanswered", span.start, span.start)
    return Span(span.kind, span.start, max(now, span.start))


def _concern(run: RunState, record: RunRecord, was_stuck: bool) -> Concern | None:
    if record.state == "false_success" or ("claim_contradicted" in record.findings and not record.parent):
        return "false_claim"
    if was_stuck:
        return "stuck"
    if record.state in _FAILED and (record.attention or not record.parent):
        return "failed"
    if record.attention or (record.state in ENDED and not record.parent and warrants_attention(run)):
        return "needs_attention"
    return "tests_failed" if record.follow_up == "tests_failed" else None


def _sample(run: RunState, record: RunRecord, spans: list[Span], usd: float | None, was_stuck: bool) -> Sample | None:
    """Return the run as a point in a trend, unless its verdict says nothing for or against the task."""
    has_failed = record.state in ("unreachable", "stuck") or (record.state in ENDED and warrants_attention(run))
    has_failed |= record.state == "cancelled" and was_stuck
    if not (has_failed or record.reason in ("checks_passed", "no_check_declared")):
        return None
    ended_at = _ended_at(run, record)
    waited_s = sum(span.end - span.start for span in spans if span.kind == "asking")
    return Sample(
        at=ended_at,
        succeeded=not has_failed,
        duration_s=None if record.state == "missed" else max(ended_at - run.summary.began_at - waited_s, 0.0),
        usd=usd,
        versions=tuple(None if each is None else crc32(each.encode()) for each in _versions(run, record)),
        is_conversation=record.receipt is not None and not record.unattended,
    )


def _versions(run: RunState, record: RunRecord) -> tuple[str | None, ...]:
    """Return the run's four versions. Those of a run that failed early must not look like a change."""
    versions, summary = record.versions, run.summary
    if record.state == "missed" or not summary.started:
        return None, None, None, None
    checks = " ".join(f"{name}={version}" for name, version in sorted(versions.checks.items()))
    knows_checks = summary.claim or (versions.checks and all(versions.checks.values()))
    knows_progress = summary.claim or not versions.progress.startswith("inferred")
    return (
        versions.adapter,
        versions.progress if knows_progress else None,
        checks if knows_checks else None,
        versions.rules,
    )
