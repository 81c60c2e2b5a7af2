"""Judge a whole body of evidence as of one time."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from math import inf
from typing import get_args

from msgspec import Struct
from msgspec.structs import astuple, replace

from headway.detection import fingerprint, loop_detector
from headway.engine.explain import signals, why
from headway.engine.judge import Judge, joined_operations
from headway.engine.run import RunState, findings, needs_attention
from headway.engine.summary import Slice, Summary, cost_per_progress, whole_sum
from headway.engine.waits import Edge
from headway.model.events import DEFAULT_WINDOW_S, Event, Instant, MonitorBlind, Started
from headway.model.records import (
    Change,
    CheckRecord,
    Diagnosis,
    EdgeRecord,
    OperationRecord,
    Report,
    RunRecord,
    Signal,
    Signals,
    Terminal,
    Tokens,
    Versions,
)
from headway.model.time import Moment, as_datetime
from headway.model.verdicts import ENDED, MEANINGS, RULES_VERSION, Confidence, Finding

MAX_EVIDENCE = 20

_NO_START = Started(id="-", run="-", operation="-", source="-", observed_at=0)
_FINDING_RESPONSES = {
    "ended_on_failure": "Check its result before you rely on it.",
    "spend_without_progress": "See what it is spending on.",
}


class Assessment(Struct, frozen=True):
    """A run's record, less what depends on when and where it is read. It holds until `due`."""

    record: RunRecord
    slices: tuple[Slice, ...]
    due: Instant

    def as_of(self, now: Instant, terminal: Terminal | None = None) -> RunRecord:
        record = self.record
        alive = terminal.alive if terminal else None
        if record.reason == "tool_running" and not alive and "a heartbeat" in record.missing:
            record = replace(record, why=f"{record.why[:-1]}; nothing yet tells a slow call from a killed process.")
        per_progress = cost_per_progress(self.slices, now - record.window_s)
        conversing = alive and not (record.closed or record.parent or record.unattended)
        return replace(
            record,
            signals=Signals(*(_aged(signal, now) for signal in astuple(record.signals))),
            # An empty window must not make a run of unknown price look free.
            cost_per_progress_usd=None if record.cost_usd is None and not per_progress else per_progress,
            terminal=terminal,
            your_turn=bool(conversing) and record.state in ENDED,
        )


def _aged(signal: Signal, now: Instant) -> Signal:
    return replace(signal, age_s=round(now - signal.at.timestamp(), 3)) if signal.at else signal


def assess(judge: Judge, run: RunState) -> Assessment:
    summary, verdict, spend = run.summary, run.verdict, run.summary.spend
    started = summary.started or _NO_START
    edges = judge.graph.edges.get(run, [])
    now = Moment(judge.clock)
    found = findings(run)
    attention = needs_attention(run, now)
    priced = spend.at is not None
    record = RunRecord(
        run=run.id,
        operation=run.operation,
        agent=run.agent,
        state=verdict.state,
        reason=verdict.reason,
        since=as_datetime(run.since),
        attention=attention,
        your_turn=False,
        confidence=_confidence(run),
        why=why(run, judge.graph),
        response=_response(run, found),
        leaning=verdict.leaning,
        root_cause=run.root_cause.id if run.root_cause else None,
        findings=found,
        missing=_missing(judge, run),
        evidence=_evidence(summary, edges),
        signals=signals(run, edges),
        checks=_checks(summary),
        history=[Change(as_datetime(c.at), c.verdict.state, c.verdict.reason, c.steps) for c in run.history],
        versions=_versions(summary, started),
        started_at=as_datetime(summary.began_at),
        last_evidence_at=as_datetime(summary.evidence_at),
        closed=summary.closed is not None,
        steps=summary.steps,
        window_s=summary.window_s,
        tokens=Tokens(spend.input_tokens, spend.output_tokens, spend.cache_read_tokens, spend.cache_write_tokens),
        cost_usd=whole_sum(spend.usd, spend.unpriced) if priced else None,
        cost_since_progress_usd=whole_sum(spend.usd_since_progress, spend.unpriced_since_progress) if priced else None,
        cost_per_progress_usd=None,
        parent=_parent(judge, run, started),
        unattended=started.unattended,
        runtime=started.runtime,
        project=started.project,
        worktree=started.worktree,
        branch=started.branch,
        job=started.job,
        task=started.task,
        owner=started.owner,
        host=started.host,
        trace_id=summary.trace_id,
        terminal=None,
    )
    due = min(run.due, now.next_change, judge.graph_due if edges else inf)
    return Assessment(record, spend.slices if priced else (), due)


def _parent(judge: Judge, run: RunState, started: Started) -> str | None:
    parent = started.parent and judge.aliases.true_name(run.operation, started.parent)[1]
    return None if parent == run.id else parent


def _response(run: RunState, found: list[Finding]) -> str | None:
    if run.verdict.reason == "missing_predecessor" and run.summary.unread:
        return "`headway doctor` says what is wrong with it."
    return MEANINGS[run.verdict.reason].response or (_FINDING_RESPONSES[found[0]] if found else None)


def _confidence(run: RunState) -> Confidence:
    if run.verdict.reason in ("progress", "loop", "no_progress") and run.summary.infers_progress:
        return "low" if run.summary.hidden_calls else "medium"
    return MEANINGS[run.verdict.reason].confidence


def _missing(judge: Judge, run: RunState) -> list[str]:
    summary, reason = run.summary, run.verdict.reason
    missing = [name] if (name := MEANINGS[reason].missing) else []
    if orphan := summary.faults.get("missing_predecessor"):
        missing += [f"event {name}" for name in orphan.depends_on if name not in judge.orders[run.operation].by_id]
    if after_gap := summary.faults.get("sequence_gap"):
        missing.append(f"what {after_gap.source} sent before number {after_gap.source_seq}")
    if summary.started is None:
        missing.append("its start")
    if reason in ("tool_running", "tool_silent", "silent") and not (summary.started and summary.started.heartbeat_s):
        missing.append("a heartbeat")
    return missing


def _evidence(run: Summary, edges: list[Edge]) -> list[str]:
    events: list[Event | None] = [
        *run.proof,
        *run.faults.values(),
        run.ending,
        run.claim,
        run.contact_failed,
        *(check.event for check in run.checks.values()),
        *(edge.wait.event for edge in edges[:MAX_EVIDENCE]),
        *(call.event for call in run.calls.values()),
        run.progress,
        run.regression,
        run.last_call,
        run.last_life,
        run.started,
    ]
    return list(dict.fromkeys(event.id for event in events if event))[:MAX_EVIDENCE]


def _checks(run: Summary) -> list[CheckRecord]:
    reported = [
        CheckRecord(
            name,
            check.event.result,
            check.counts and source not in run.own_sources,
            source,
            as_datetime(check.event.observed_at),
            check.event.rubric,
            check.event.uncertainty,
        )
        for (name, source), check in run.checks.items()
    ]
    names = {record.check for record in reported}
    return reported + [CheckRecord(name, None, counts=False) for name in run.promised_checks if name not in names]


def _versions(run: Summary, started: Started) -> Versions:
    stated = started.versions or {}
    inferred = f"inferred/{fingerprint.SCHEME}.{loop_detector.RULE_VERSION}"
    checks = {name: stated.get(f"check:{name}") for name in run.promised_checks}
    checks |= {name: check.event.version for name, check in run.independent_checks().items() if check.event.version}
    steps = f" steps={started.window_steps}" if started.window_steps else ""
    return Versions(
        adapter=stated.get("adapter", "native/1"),
        progress=stated.get("progress", "declared" if run.declares_progress else inferred),
        checks=checks,
        rules=f"{RULES_VERSION}.{loop_detector.RULE_VERSION} window={run.window_s:g}s{steps}",
    )


def describe_operations(judge: Judge, operations: Iterable[str]) -> list[OperationRecord]:
    found: dict[str, tuple[set[Diagnosis], list[EdgeRecord], list[list[str]]]] = {
        operation: (set(), [], []) for operation in operations
    }
    for run, edges in judge.graph.edges.items():
        if run.operation in found:
            diagnoses, records, _ = found[run.operation]
            records += [edge_record(run, edge) for edge in edges]
            if any(edge.wait.event.needs_person for edge in edges):
                diagnoses.add("needs_human")
            if any(edge.on_external for edge in edges):
                diagnoses.add("external_wait")
            if run.verdict.reason in ("blocker_ended", "wait_overdue"):
                diagnoses.add("broken_wait")
    for cycle in judge.graph.cycles:
        members = [member.id for member in cycle.members]
        stale = all(member.verdict.reason == "stale_cycle" for member in cycle.members)
        for operation in found.keys() & {member.operation for member in cycle.members}:
            diagnoses, _, cycles = found[operation]
            diagnoses.add("stale_cycle" if stale else "uncertain_cycle")
            cycles.append(members)
    described = []
    for operation, (diagnoses, records, cycles) in found.items():
        ranked = sorted(diagnoses, key=get_args(Diagnosis).index) or ["normal_wait" if records else "no_wait"]
        described.append(OperationRecord(operation, ranked[0], ranked, records, cycles))
    return described


def edge_record(run: RunState, edge: Edge) -> EdgeRecord:
    event, progress_at, due_at = edge.wait.event, run.summary.progress_at, edge.wait.due_at
    return EdgeRecord(
        operation_id=run.operation,
        waiter=run.id,
        blocker=edge.blocker.id if edge.blocker else event.blocker,
        blocker_type=event.blocker_type,
        since=as_datetime(edge.wait.since),
        last_progress_at=None if progress_at is None else as_datetime(progress_at),
        reason=event.reason,
        authority=event.authority,
        blocker_operation=event.blocker_operation,
        owner=event.owner,
        due_at=None if due_at is None else as_datetime(due_at),
    )


def judge_all(events: Iterable[Event], now: Instant, window_s: float = DEFAULT_WINDOW_S) -> Iterator[Judge]:
    """One judge at a time, so that only the operations that belong together are held at once."""
    seen = [event for event in events if event.observed_at <= now]
    blind = [event for event in seen if isinstance(event, MonitorBlind)]
    for part in joined_operations(event for event in seen if not isinstance(event, MonitorBlind)):
        judge = Judge(window_s=window_s, blind=blind)
        judge.advance(part, now)
        yield judge


def report(judges: Iterable[Judge], now: Instant, terminals: Mapping[str, Terminal]) -> Report:
    runs: list[RunRecord] = []
    operations: list[OperationRecord] = []
    for judge in judges:
        runs += [assess(judge, run).as_of(now, terminals.get(run.operation)) for run in judge.runs.values()]
        operations += describe_operations(judge, judge.orders)
    runs = sorted(_forgive_mended_jobs(runs), key=lambda r: (not r.attention, r.started_at, r.operation, r.run))
    return Report(as_datetime(now), runs, sorted(operations, key=lambda operation: operation.operation))


def succeeded(run: RunRecord) -> bool:
    return run.state in ("verified", "unverified") and not run.findings


def _forgive_mended_jobs(runs: list[RunRecord]) -> Iterator[RunRecord]:
    """A job's trouble leaves attention once a later run of that job succeeds."""
    mended: dict[str, datetime] = {}
    for run in runs:
        if run.job and succeeded(run):
            mended[run.job] = max(run.started_at, mended.get(run.job, run.started_at))
    for run in runs:
        yield replace(run, attention=False) if run.job in mended and is_mended(run, mended[run.job]) else run


def is_mended(run: RunRecord, success_started_at: datetime) -> bool:
    # A question to a person stands until it is answered, whatever later runs do.
    return run.started_at < success_started_at and run.state != "waiting"
