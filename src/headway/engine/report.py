"""Turn the judge's state into records, and report on a whole set of events as of one time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import astuple, replace

from headway.detection import fingerprint, loop_detector
from headway.engine.aliases import Aliases
from headway.engine.attention import group_of, job_name
from headway.engine.explain import signals, why
from headway.engine.follow_up import follow_up_of, rank
from headway.engine.graphs import connected_components
from headway.engine.judge import LINKING, Judge, linked_operation
from headway.engine.run import RunState, findings, needs_attention
from headway.engine.spend import Slice, cost_per_progress, total_usd
from headway.engine.summary import Summary
from headway.engine.titles import Titles
from headway.engine.waits import Edge
from headway.model import records as rec
from headway.model.events import DEFAULT_WINDOW_S, Event, Instant, MonitorBlind, Started
from headway.model.records import RunRecord
from headway.model.time import Moment, as_datetime
from headway.model.verdicts import ENDED, MEANINGS, RULES_VERSION, Confidence, Finding, State

MAX_EVIDENCE = 20

Successes = dict[tuple[str, ...], dict[str | None, Instant]]
"""By `job_name` and then by project, when the latest run that succeeded started."""

_NO_START = Started(id="-", run="-", operation="-", source="-", observed_at=0)
_FINDING_RESPONSES = {
    "claim_contradicted": "Do not rely on its summary: look at its last commands.",
    "ended_on_question": "Resume it with an answer, or put the answer in its instructions.",
    "ended_on_failure": "Check its result before you rely on it.",
    "tests_removed": "Look at which tests it removed or skipped.",
    "spend_without_progress": "See what it is spending on.",
}


class Judgment(NamedTuple):
    """All that a report needs of one judge."""

    runs: list[RunRecord]
    operations: list[rec.OperationRecord]
    aliases: Aliases


def judge_all(events: Iterable[Event], now: Instant, window_s: float = DEFAULT_WINDOW_S) -> Iterator[Judge]:
    """Yield a judge for each group of linked operations, one at a time so that only one is in memory."""
    downtime, groups = group_events(events, now)
    for group in groups:
        yield judge_group(group, now, window_s, downtime)


def judge_group(group: list[Event], now: Instant, window_s: float, downtime: list[MonitorBlind]) -> Judge:
    judge = Judge(window_s=window_s, blind=downtime)
    judge.advance(group, now)
    return judge


def group_events(events: Iterable[Event], now: Instant) -> tuple[list[MonitorBlind], list[list[Event]]]:
    """Return the blind periods, and the other events observed by `now` in the groups that are judged together."""
    downtime: list[MonitorBlind] = []
    by_operation: dict[str, list[Event]] = defaultdict(list)
    links: dict[str, set[str]] = {}
    for event in events:
        if event.observed_at <= now:
            if type(event) is MonitorBlind:
                downtime.append(event)
            else:
                by_operation[event.operation].append(event)
    for name, its in by_operation.items():
        links[name] = set(filter(None, (linked_operation(event) for event in its if type(event) in LINKING)))
    groups = connected_components(links)
    return downtime, [[event for operation in group for event in by_operation.pop(operation)] for group in groups]


def judgment_of(judge: Judge, now: Instant, terminals: Mapping[str, rec.Terminal]) -> Judgment:
    runs = [assess(judge, run).as_of(now, terminals.get(run.operation)) for run in judge.runs.values()]
    return Judgment(runs, describe_operations(judge, judge.orders), judge.aliases)


def report(judges: Iterable[Judge], now: Instant, terminals: Mapping[str, rec.Terminal]) -> rec.Report:
    return combine((judgment_of(judge, now, terminals) for judge in judges), now)


def combine(judgments: Iterable[Judgment], now: Instant, titles: Titles | None = None) -> rec.Report:
    """Return the records of all the runs and operations, in the order of `report_order`."""
    runs: list[RunRecord] = []
    operations: list[rec.OperationRecord] = []
    for each in judgments:
        if titles:
            titles.learn_aliases(each.aliases)
        runs += map(titles.add_to, each.runs) if titles else each.runs
        operations += each.operations
    successes = latest_successes(runs)
    for index, run in enumerate(runs):
        latest = successes.get(job_name(run.job, run.task)) if run.job else None
        if latest and is_cleared(run.started_at.timestamp(), run.project, run.state, latest):
            runs[index] = replace(run, attention=False)
    runs.sort(key=report_order)
    return rec.Report(as_datetime(now), runs, sorted(operations, key=lambda operation: operation.operation))


def report_order(run: RunRecord) -> tuple[object, ...]:
    """Return a sort key: runs that need attention, then those with a follow-up by rank, then the rest by start."""
    place = () if run.attention else rank(run) if run.follow_up else (inf,)
    return place, run.started_at, run.key


def succeeded(run: RunRecord) -> bool:
    return run.reason in ("checks_passed", "no_check_declared") and not run.findings


def latest_successes(runs: Iterable[RunRecord]) -> Successes:
    found: Successes = {}
    for run in runs:
        if run.job and succeeded(run):
            latest = found.setdefault(job_name(run.job, run.task), {})
            latest[run.project] = max(latest.get(run.project, -inf), run.started_at.timestamp())
    return found


def is_cleared(started_at: Instant, project: str | None, state: State, successes: Mapping[str | None, Instant]) -> bool:
    """Return whether a successful run of a job takes another run of that job out of attention.

    It clears the runs of its project that started earlier, but none that is waiting: a question stands until it is
    answered. The slot of a job that has never run may have no project, and then any clears it.
    """
    is_unplaced = project is None and state == "missed"
    latest = max(successes.values(), default=-inf) if is_unplaced else successes.get(project, -inf)
    return started_at < latest and state != "waiting"


class Assessment(Struct, frozen=True):
    """A run's stored record, without the parts that depend on when and where it is read.

    It holds until `due`, unless the wait graph changes first.
    """

    record: RunRecord
    slices: tuple[Slice, ...]
    due: Instant

    def as_of(self, now: Instant, terminal: rec.Terminal | None = None) -> RunRecord:
        """Return the complete record: with ages, the cost within the window, and the state of its terminal."""
        record = self.record
        alive = terminal.alive if terminal else None
        if record.reason == "tool_running" and not alive and "a heartbeat" in record.missing:
            record = replace(record, why=f"{record.why[:-1]}; nothing yet tells a slow call from a killed process.")
        # A loop's first call was new, but what it spends buys no progress.
        per_progress = None if record.state == "stuck" else cost_per_progress(self.slices, now - record.window_s)
        return replace(
            record,
            signals=rec.Signals(*(_with_age(signal, now) for signal in astuple(record.signals))),
            # An empty window must not make a run of unknown price look free.
            cost_per_progress_usd=None if record.cost_usd is None and not per_progress else per_progress,
            terminal=terminal,
            your_turn=bool(alive) and awaits_prompt(record),
        )


def awaits_prompt(run: RunRecord) -> bool:
    """Return whether the run is the ended last turn of a conversation that a person can continue."""
    return run.state in ENDED and not (run.closed or run.parent or run.unattended)


def _with_age(signal: rec.Signal, now: Instant) -> rec.Signal:
    return replace(signal, age_s=round(now - signal.at.timestamp(), 3)) if signal.at else signal


def assess(judge: Judge, run: RunState) -> Assessment:
    """Return the run's assessment as of the judge's clock."""
    summary, verdict, spend = run.summary, run.verdict, run.summary.spend
    started, edges, found = summary.started or _NO_START, judge.graph.edges.get(run, []), findings(run)
    now, priced = Moment(judge.clock), spend.at is not None
    parent = started.parent and judge.aliases.true_name(run.operation, started.parent)[1]
    attention = needs_attention(run, now, judge.blind)
    record = RunRecord(
        run=run.id,
        operation=run.operation,
        agent=run.agent,
        state=verdict.state,
        reason=verdict.reason,
        since=as_datetime(run.condition_since),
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
        history=[rec.Change(as_datetime(c.at), c.verdict.state, c.verdict.reason, c.steps) for c in run.history],
        versions=_versions(summary, started),
        started_at=as_datetime(summary.began_at),
        last_evidence_at=as_datetime(summary.evidence_at),
        closed=summary.closed is not None,
        steps=summary.steps,
        window_s=summary.window_s,
        tokens=rec.Tokens(spend.input_tokens, spend.output_tokens, spend.cache_read_tokens, spend.cache_write_tokens),
        cost_usd=total_usd(spend.usd, spend.unpriced) if priced else None,
        cost_since_progress_usd=total_usd(spend.usd_since_progress, spend.unpriced_since_progress) if priced else None,
        cost_per_progress_usd=None,
        unpriced_requests=max(spend.unpriced, 0),
        parent=None if parent == run.id else parent,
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
        receipt=run.receipt,
        follow_up=follow_up_of(run),
        command=started.agent if started.agent and started.agent != run.agent else None,
        group=_group(judge, run) if attention else None,
        dismissal=_dismissal(run),
    )
    return Assessment(record, spend.slices if priced else (), min(run.due, now.next_change))


def _group(judge: Judge, run: RunState) -> str | None:
    cycle = judge.graph.cycle_of.get(run)
    return group_of(run.summary, run.verdict, cycle.members[0].key if cycle else None, has_receipt=run.has_receipt)


def _dismissal(run: RunState) -> rec.Dismissal | None:
    event = run.dismissal
    return rec.Dismissal(event.dismissal or None, event.by, as_datetime(event.observed_at)) if event else None


def _response(run: RunState, found: list[Finding]) -> str | None:
    if run.verdict.reason == "missing_predecessor" and run.summary.unreadable_input:
        return "`headway doctor` says what is wrong with it."
    if run.verdict.reason == "nothing_changed" and run.summary.started and run.summary.started.unattended:
        return "Read its last message to see why it did nothing."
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
    if reason in ("tool_running", "tool_silent", "silent") and not summary.heartbeat_s:
        missing.append("a heartbeat")
    return missing


def _evidence(run: Summary, edges: list[Edge]) -> list[str]:
    """Return the ids of the events behind the verdict, the most decisive first."""
    events: list[Event | None] = [
        *run.proof,
        *run.faults.values(),
        run.refuted,
        run.ending,
        run.claim,
        run.contact_failed,
        *(check.event for check in run.checks.values()),
        *(edge.wait.event for edge in edges[:MAX_EVIDENCE]),
        *(call.event for call in run.calls.values()),
        run.progress,
        run.regression,
        run.last_call,
        run.last_sign_of_life,
        run.started,
    ]
    return list(dict.fromkeys(event.id for event in events if event))[:MAX_EVIDENCE]


def _checks(run: Summary) -> list[rec.CheckRecord]:
    reported = [
        rec.CheckRecord(
            name,
            check.event.result,
            check.counts and source not in run.own_sources,
            source,
            as_datetime(check.event.observed_at),
            check.event.rubric,
            check.event.uncertainty,
            check.event.cause,
            check.event.detail,
        )
        for (name, source), check in run.checks.items()
    ]
    names = {record.check for record in reported}
    return reported + [rec.CheckRecord(name, None, counts=False) for name in run.promised_checks if name not in names]


def _versions(run: Summary, started: Started) -> rec.Versions:
    stated = started.versions or {}
    inferred = f"inferred/{fingerprint.SCHEME}.{loop_detector.RULE_VERSION}"
    checks = {name: stated.get(f"check:{name}") for name in run.promised_checks}
    checks |= {name: check.event.version for name, check in run.independent_checks().items() if check.event.version}
    steps = f" steps={started.window_steps}" if started.window_steps else ""
    return rec.Versions(
        adapter=stated.get("adapter", "native/1"),
        progress=stated.get("progress", "declared" if run.declares_progress else inferred),
        checks=checks,
        rules=f"{RULES_VERSION}.{loop_detector.RULE_VERSION} window={run.window_s:g}s{steps}",
    )


def describe_operations(judge: Judge, operations: Iterable[str]) -> list[rec.OperationRecord]:
    """Return each operation's open waits, its cycles, and their diagnoses with the most urgent first."""
    found = {operation: rec.OperationRecord(operation, "no_wait", [], [], []) for operation in operations}
    for run, edges in judge.graph.edges.items():
        if record := found.get(run.operation):
            record.edges.extend(edge_record(run, edge) for edge in edges)
            if any(edge.wait.event.needs_person for edge in edges):
                record.diagnoses.append("needs_human")
            if any(edge.on_external for edge in edges):
                record.diagnoses.append("external_wait")
            if run.verdict.reason in ("blocker_ended", "wait_overdue"):
                record.diagnoses.append("broken_wait")
    for cycle in judge.graph.cycles:
        members = [member.id for member in cycle.members]
        is_stale = all(member.verdict.reason == "stale_cycle" for member in cycle.members)
        for operation in found.keys() & {member.operation for member in cycle.members}:
            found[operation].diagnoses.append("stale_cycle" if is_stale else "uncertain_cycle")
            found[operation].cycles.append(members)
    return [_with_ranked_diagnoses(record) for record in found.values()]


def _with_ranked_diagnoses(record: rec.OperationRecord) -> rec.OperationRecord:
    ranked = [each for each in get_args(rec.Diagnosis) if each in record.diagnoses]
    ranked = ranked or ["normal_wait" if record.edges else "no_wait"]
    return replace(record, diagnosis=ranked[0], diagnoses=ranked)


def edge_record(run: RunState, edge: Edge) -> rec.EdgeRecord:
    event, progress_at, due_at = edge.wait.event, run.summary.progress_at, edge.wait.due_at
    return rec.EdgeRecord(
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
        wait=event.wait,
    )
