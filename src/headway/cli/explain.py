"""`headway explain`"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import typer
from msgspec.structs import asdict
from rich.console import Console
from rich.text import Text

from headway import api
from headway.cli.choosing import RunName, find_run, from_server
from headway.cli.options import AsJson, ConfigFile, Now, Paths, Since, Window, load_config, reading_logs
from headway.cli.output import (
    ALL_QUIET,
    BAD_INPUT,
    NEEDS_ATTENTION,
    ago,
    clock_time,
    console,
    dotted,
    indented,
    plain,
    print_json,
    print_problems,
    styled_state,
    title,
    way_back,
)
from headway.cli.remote import Data, Remote, Server, segment
from headway.engine.explain import counted, listing, short_id, state_text
from headway.engine.order import Entry
from headway.engine.timeline import Step, Timeline, step_of
from headway.model.records import EdgeRecord, OperationRecord, Problem, RunRecord
from headway.model.time import duration_text

EDGES_SHOWN = 20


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

    That is its five signals, its checks and waits, its history and the evidence. With no path it asks the server, if
    one is running. Exits as `headway check` does.
    """
    problems: list[Problem] = []
    ask = partial(_ask, name, with_events=not as_json)
    if answer := from_server(ask, server, data, needs_logs=bool(paths or now or window or config)):
        (run, operation, others, events), at = answer, datetime.now(UTC)
    else:
        with reading_logs(paths, now, since, load_config(config)) as (reading, on_progress):
            report = api.judge(reading, api.window_seconds(window), on_progress)
        print_problems(problems := report.problems)
        run, others, at = find_run(name, report.runs), report.runs, report.now
        operation = next(each for each in report.operations if each.operation == run.operation)
        cited = (each for each in api.evidence(reading) if each.operation == run.operation and each.id in run.evidence)
        events = [step_of(Entry(each)) for each in cited]
    if as_json:
        print_json({"now": at, "run": run, "operation": operation})
    else:
        print_explanation(console(), run, operation, others, at, events)
    raise typer.Exit(BAD_INPUT if problems else NEEDS_ATTENTION if run.attention else ALL_QUIET)


def _ask(
    name: str, remote: Remote, *, with_events: bool
) -> tuple[RunRecord, OperationRecord, list[RunRecord], list[Step]] | None:
    if not (candidates := remote.runs(name=name)):
        return None
    run = find_run(name, candidates)
    cited = _cited(run, remote) if with_events else []
    return run, remote.operation(run.operation), remote.runs(operation=run.operation), cited


def _cited(run: RunRecord, remote: Remote) -> list[Step]:
    """The server reads the operation's whole log for this."""
    timeline = remote.ask("GET", f"operations/{segment(run.operation)}/timeline", Timeline)
    return [step for each in timeline.operations for step in each.events if step.id in run.evidence]


def print_explanation(
    out: Console,
    run: RunRecord,
    operation: OperationRecord,
    others: Sequence[RunRecord],
    now: datetime,
    events: Iterable[Step] = (),
) -> None:
    verdict = styled_state(run.state) + plain(f" / {run.reason}")
    facts = dotted([f"for {ago(run.since, now)}", f"{run.confidence} confidence", *map(state_text, run.findings)])
    out.print(plain(title(run), "bold") + Text(": ") + verdict + plain(f"  {facts}", "dim"), soft_wrap=True)
    indented(out, plain(run.why), 0)
    if run.response:
        indented(out, plain(f"→ {run.response}", "bold"), 0)
    family = {other.run: other for other in others if other.operation == run.operation}
    sections = {
        "Signals": _signals(run),
        "Checks": _checks(run),
        "Waits": _waits(run, operation, family, now),
        "Missing": map(plain, run.missing),
        "History": _history(run),
        "Evidence": _evidence(run, events),
        "Run": _particulars(run, now),
    }
    for heading, rows in sections.items():
        if lines := list(rows):
            out.print(Text(f"\n{heading}", "bold"))
            for line in lines:
                out.print(Text("  ") + line, soft_wrap=True)


def _signals(run: RunRecord) -> Iterator[Text]:
    for name, signal in asdict(run.signals).items():
        age = "" if signal.age_s is None else f"  ({duration_text(signal.age_s)} ago)"
        yield plain(f"{name:<14}{signal.status:<10}{signal.detail}") + Text(age, "dim")


def _checks(run: RunRecord) -> Iterator[Text]:
    for check in run.checks:
        by = f" by {check.source}" if check.source else ""
        void = " (does not count: its own word, or made before later work or on damaged evidence)"
        yield plain(
            f"{check.check}: {check.result or 'not reported'}{by}{void if check.result and not check.counts else ''}"
        )


def _waits(run: RunRecord, operation: OperationRecord, runs: dict[str, RunRecord], now: datetime) -> Iterator[Text]:
    edges: dict[str, list[EdgeRecord]] = {}
    for edge in operation.edges:
        edges.setdefault(edge.waiter, []).append(edge)

    def name(of: str) -> str:
        return short_id(runs[of].agent if of in runs else of)

    chain, reached = list(edges.get(run.run, ())), {run.run}
    for edge in chain:
        if edge.blocker not in reached:
            reached.add(edge.blocker)
            chain += edges.get(edge.blocker, ())
    for edge in chain[:EDGES_SHOWN]:
        blocker = runs.get(edge.blocker) if edge.blocker_type == "agent" else None
        what = f"{state_text(blocker.state)} / {blocker.reason}" if blocker else edge.blocker_type
        facts = dotted([edge.reason, edge.authority and f"needs {edge.authority}", f"for {ago(edge.since, now)}"])
        yield plain(f"{name(edge.waiter)} → {name(edge.blocker)} ({what})") + plain(f"  {facts}", "dim")
    if len(chain) > EDGES_SHOWN:
        yield Text(f"and {len(chain) - EDGES_SHOWN:,} more", "dim")
    for cycle in operation.cycles:
        if reached.intersection(cycle):
            yield plain(f"a cycle of {counted(len(cycle), 'run')}: {listing([name(member) for member in cycle])}")
    if behind := [name(edge.waiter) for edge in operation.edges if edge.blocker == run.run]:
        yield plain(f"waiting on it: {listing(behind)}")


def _history(run: RunRecord) -> Iterator[Text]:
    for change in run.history:
        after = f"  after {counted(change.steps, 'call')}" if change.steps else ""
        when = Text(f"{clock_time(change.at)}  ", "dim")
        yield Text() + when + styled_state(change.state) + Text(f" / {change.reason}") + Text(after, "dim")


def _evidence(run: RunRecord, events: Iterable[Step]) -> Iterator[Text]:
    """What each cited event was, where it is at hand, and else only its id."""
    known: dict[str, Step] = {}
    for event in events:
        known.setdefault(event.id, event)
    for event in known.values():
        what = f"{state_text(event.kind)} {event.detail}".rstrip()
        when = Text(f"{clock_time(event.observed_at)}  ", "dim")
        yield Text() + when + plain(what) + plain(f"  {event.id}", "dim")
    yield from (plain(id) for id in run.evidence if id not in known)


def _particulars(run: RunRecord, now: datetime) -> Iterator[Text]:
    versions = run.versions
    checks = [f"check {name} {version}" for name, version in versions.checks.items() if version]
    rows = {
        "id": run.run,
        "operation": run.operation,
        "parent": run.parent,
        "runtime": run.runtime,
        "job": run.job,
        "trace": run.trace_id,
        "terminal": way_back(run),
        "versions": dotted([versions.adapter, f"progress {versions.progress}", *checks, f"rules {versions.rules}"]),
        "judged at": clock_time(now),
    }
    return (plain(f"{name:<14}{value}") for name, value in rows.items() if value)
