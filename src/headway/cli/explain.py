"""`headway explain`: show why one run has its verdict."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import asdict
from rich.text import Text

from headway import api
from headway.cli import output
from headway.cli.logs import reading_logs
from headway.cli.options import AsJson, ConfigFile, Now, Paths, RunName, Since, Window, find_run, load_config
from headway.cli.output import Part, ago, dotted, local_time, styled, styled_state
from headway.cli.remote import Data, Remote, Server, try_server
from headway.engine.explain import counted, listing, short_id, state_text
from headway.engine.order import Entry
from headway.engine.timeline import Step, step_of, wording
from headway.model.records import EdgeRecord, OperationRecord, Problem, RunRecord, began
from headway.model.time import duration_text

MAX_WAITS = 20


class _Explanation(NamedTuple):
    now: datetime
    run: RunRecord
    operation: OperationRecord
    related: Sequence[RunRecord]
    """The runs of its operation."""
    evidence: Sequence[Step]


def explain(
    name: RunName,
    paths: Paths = None,
    now: Now = None,
    since: Since = None,
    window: Window = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Show why one run has its verdict.

    It prints the run's receipt, signals, checks, waits, history and evidence. With no path, it asks the server if
    one is running. Exits with 0 if the run needs no attention, 1 if it does, and 2 on bad input.
    """

    def query(remote: Remote) -> _Explanation | None:
        if not (candidates := remote.runs(name=name)):
            return None
        run = find_run(name, candidates)
        # A timeline makes the server read the operation's whole log, and the JSON does not need one.
        timelines = [] if as_json else remote.timeline(run.operation).operations
        evidence = [step for timeline in timelines for step in timeline.events if step.id in run.evidence]
        related = remote.runs(operation=run.operation)
        return _Explanation(datetime.now(UTC), run, remote.operation(run.operation), related, evidence)

    problems: list[Problem] = []
    if not (found := try_server(query, server, data, needs_logs=bool(paths or now or window or config))):
        with reading_logs(paths, now, since, load_config(config)) as (reading, on_progress):
            report = api.judge(reading, api.window_seconds(window), on_progress)
        output.print_problems(problems := report.problems)
        run = find_run(name, report.runs)
        operation = next(each for each in report.operations if each.operation == run.operation)
        related = [other for other in report.runs if other.operation == run.operation]
        cited = (each for each in api.evidence(reading) if each.operation == run.operation and each.id in run.evidence)
        found = _Explanation(report.now, run, operation, related, [step_of(Entry(event)) for event in cited])
    if as_json:
        output.print_json({"now": found.now, "run": found.run, "operation": found.operation})
    else:
        _print(found)
    output.finish(needs_attention=found.run.attention, problems=problems)


def _print(found: _Explanation) -> None:
    out, run, now = output.console(), found.run, found.now
    facts = dotted([f"for {ago(began(run), now)}", f"{run.confidence} confidence", *map(state_text, run.findings)])
    out.row((output.run_title(run), "bold"), ": ", styled_state(run.state), f" / {run.reason}", (f"  {facts}", "dim"))
    if run.title:
        out.paragraph((run.title, "italic"))
    out.paragraph(run.why)
    if run.dismissal:
        out.paragraph((f"{output.dismissed_text(run.dismissal, now)}.", "dim"))
    if run.response:
        out.paragraph((f"→ {run.response}", "bold"))
    sections: dict[str, Iterable[Part]] = {
        "Receipt": _receipt(run),
        "Signals": _signals(run),
        "Checks": _checks(run),
        "Waits": _waits(run, found.operation, {other.run: other for other in found.related}, now),
        "Missing": run.missing,
        "History": _history(run),
        "Evidence": _evidence(run, found.evidence, found.related),
        "Run": _details(run, now),
    }
    for heading, section in sections.items():
        if lines := list(section):
            out.print(Text(f"\n{heading}", "bold"))
            for line in lines:
                out.row("  ", line)


def _receipt(run: RunRecord) -> Iterator[Part]:
    if not (receipt := run.receipt):
        return
    files = (
        counted(receipt.files_changed, "file") if receipt.files_changed else "files" if receipt.edited else "nothing"
    )
    rows = {
        "changed": files + (", documentation only" if receipt.files_changed and not receipt.edited else ""),
        "tests": "stale: not run since the last edit" if receipt.tests == "stale" else state_text(receipt.tests),
        "committed": "yes" if receipt.committed else "no",
        "pushed": "yes" if receipt.pushed else "no",
        "asks you": "yes" if receipt.asks else "no",
        "follow-up": run.follow_up and state_text(run.follow_up),
    }
    yield from (f"{name:<14}{value}" for name, value in rows.items() if value)
    if receipt.partial:
        yield "Some of its work is not in its log, so it may have done more.", "dim"


def _signals(run: RunRecord) -> Iterator[Part]:
    for name, signal in asdict(run.signals).items():
        age = "" if signal.age_s is None else f"  ({duration_text(signal.age_s)} ago)"
        yield styled(f"{name:<14}{signal.status:<10}{signal.detail}", (age, "dim"))


def _checks(run: RunRecord) -> Iterator[Part]:
    for check in run.checks:
        line = f"{check.check}: {check.result or 'not reported'}" + (f" by {check.source}" if check.source else "")
        line += f": {check.detail}" if check.detail else ""
        if check.result and not check.counts:
            line += " (does not count: it is self-reported, stale or based on damaged evidence)"
        yield line
        yield from (f"  {name}" for name in check.names)


def _waits(run: RunRecord, operation: OperationRecord, runs: dict[str, RunRecord], now: datetime) -> Iterator[Part]:
    """Yield the waits that lead from this run, the cycles that they reach, and the runs that wait on it."""
    edges: dict[str, list[EdgeRecord]] = {}
    for edge in operation.edges:
        edges.setdefault(edge.waiter, []).append(edge)

    def name(run_id: str) -> str:
        return short_id(runs[run_id].agent if run_id in runs else run_id)

    chain, reached = list(edges.get(run.run, ())), {run.run}
    for edge in chain:
        if edge.blocker not in reached:
            reached.add(edge.blocker)
            chain += edges.get(edge.blocker, ())
    for edge in chain[:MAX_WAITS]:
        blocker = runs.get(edge.blocker) if edge.blocker_type == "agent" else None
        status = f"{state_text(blocker.state)} / {blocker.reason}" if blocker else edge.blocker_type
        facts = dotted([edge.reason, edge.authority and f"needs {edge.authority}", f"for {ago(edge.since, now)}"])
        yield styled(f"{name(edge.waiter)} → {name(edge.blocker)} ({status})", (f"  {facts}", "dim"))
    if len(chain) > MAX_WAITS:
        yield f"and {len(chain) - MAX_WAITS:,} more", "dim"
    for cycle in operation.cycles:
        if reached.intersection(cycle):
            yield f"a cycle of {counted(len(cycle), 'run')}: {listing([name(member) for member in cycle])}"
    if waiters := [name(edge.waiter) for edge in operation.edges if edge.blocker == run.run]:
        yield f"waiting on it: {listing(waiters)}"


def _history(run: RunRecord) -> Iterator[Part]:
    for change in run.history:
        calls = f"  after {counted(change.steps, 'call')}" if change.steps else ""
        when = f"{local_time(change.at)}  "
        yield styled((when, "dim"), styled_state(change.state), f" / {change.reason}", (calls, "dim"))


def _evidence(run: RunRecord, events: Iterable[Step], related: Iterable[RunRecord]) -> Iterator[Part]:
    """Describe each cited event once. For one that is not available, yield only its id."""
    by_id: dict[str, Step] = {}
    agents = {other.run: other.agent for other in related}
    for event in events:
        if by_id.setdefault(event.id, event) is event:
            summary = " ".join(wording(event.kind, event.detail, agents)).rstrip()
            yield styled((f"{local_time(event.observed_at)}  ", "dim"), summary, (f"  {event.id}", "dim"))
    yield from (id for id in run.evidence if id not in by_id)


def _details(run: RunRecord, now: datetime) -> Iterator[Part]:
    versions = run.versions
    checks = [f"check {name} {version}" for name, version in versions.checks.items() if version]
    rows = {
        "id": run.run,
        "operation": run.operation,
        "parent": run.parent,
        "runtime": run.runtime,
        "command": run.command,
        "job": run.job,
        "trace": run.trace_id,
        "terminal": output.terminal_hint(run),
        "versions": dotted([versions.adapter, f"progress {versions.progress}", *checks, f"rules {versions.rules}"]),
        "judged at": local_time(now),
    }
    return (f"{name:<14}{value}" for name, value in rows.items() if value)
