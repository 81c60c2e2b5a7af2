"""Describe an operation's causal order, and the faults and clock inversions in it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct

from headway.engine.explain import short_id, state_text
from headway.engine.order import CausalOrder, Entry, Fault
from headway.model import events as ev
from headway.model.records import Problem
from headway.model.time import as_datetime

_TERMINAL = (ev.ClaimedDone, ev.Failed, ev.Cancelled, ev.Closed, ev.OutcomeChecked)
_WAITS = ("wait_started", "listed_wait")


class Step(Struct, frozen=True):
    id: str
    run: str
    source: str
    kind: str
    detail: str
    observed_at: datetime
    event_at: datetime | None
    causes: list[str]


class FaultRecord(Struct, frozen=True):
    fault: Fault
    event: str
    run: str


class Inversion(Struct, frozen=True):
    """A cause that a clock dates after its effect. It is reported, and reorders nothing."""

    kind: Literal["source_inversion", "collector_inversion"]
    cause: str
    effect: str
    seconds: float


class OperationTimeline(Struct, frozen=True):
    operation: str
    status: Literal["reconstructed", "uncertain"]
    order: list[list[str]]  # Event ids. Those in one list are concurrent.
    faults: list[FaultRecord]
    inversions: list[Inversion]
    terminal_before_start: bool  # By the sources' clocks, a run's end, claim or check comes before its start.
    events: list[Step]
    agents: dict[str, str]


class TimelineSummary(Struct, frozen=True):
    events: int
    reconstructed: int
    uncertain: int
    source_inversions: int
    collector_inversions: int
    terminal_before_start: int


class Timeline(Struct, frozen=True):
    summary: TimelineSummary
    operations: list[OperationTimeline]
    problems: list[Problem] = []


def timeline_of(by_operation: Mapping[str, Iterable[ev.Event]]) -> Timeline:
    return summarised([_operation_timeline(name, by_operation[name]) for name in sorted(by_operation)])


def summarised(operations: list[OperationTimeline]) -> Timeline:
    """Return a timeline of these operations, with their totals."""
    inversions = [inversion.kind for each in operations for inversion in each.inversions]
    statuses = [each.status for each in operations]
    summary = TimelineSummary(
        events=sum(len(each.events) for each in operations),
        reconstructed=statuses.count("reconstructed"),
        uncertain=statuses.count("uncertain"),
        source_inversions=inversions.count("source_inversion"),
        collector_inversions=inversions.count("collector_inversion"),
        terminal_before_start=sum(each.terminal_before_start for each in operations),
    )
    return Timeline(summary, operations)


def _operation_timeline(name: str, events: Iterable[ev.Event]) -> OperationTimeline:
    order = CausalOrder()
    order.add(events)
    entries = [entry for entry in order.entries if not entry.rejected]
    faults = dict.fromkeys(FaultRecord(f, e.event.id, e.event.run) for e in order.entries for f in e.faults)
    return OperationTimeline(
        operation=name,
        status="uncertain" if faults else "reconstructed",
        order=_generations(entries),
        faults=list(faults),
        inversions=[inversion for entry in entries for inversion in _inversions(entry)],
        terminal_before_start=_ends_before_it_starts([entry.event for entry in entries]),
        events=[step_of(entry) for entry in entries],
        agents=agents_of(entry.event for entry in entries),
    )


def _generations(entries: list[Entry]) -> list[list[str]]:
    """Group event ids by the length of their longest chain of causes. No event causes another in its group."""
    depth: dict[Entry, int] = {}
    generations: list[list[str]] = []
    for entry in entries:
        depth[entry] = max((depth[cause] + 1 for cause in entry.causes if cause in depth), default=0)
        if depth[entry] == len(generations):
            generations.append([])
        generations[depth[entry]].append(entry.event.id)
    return generations


def _inversions(entry: Entry) -> Iterable[Inversion]:
    effect = entry.event
    for cause in (cause.event for cause in entry.causes):
        if cause.event_at is not None and effect.event_at is not None and cause.event_at > effect.event_at:
            yield Inversion("source_inversion", cause.id, effect.id, round(cause.event_at - effect.event_at, 6))
        if cause.observed_at > effect.observed_at:
            late_s = round(cause.observed_at - effect.observed_at, 6)
            yield Inversion("collector_inversion", cause.id, effect.id, late_s)


def _ends_before_it_starts(events: list[ev.Event]) -> bool:
    starts = {e.run: e.event_at for e in reversed(events) if isinstance(e, ev.Started) and e.event_at is not None}
    ends = ((e.run, e.event_at) for e in events if isinstance(e, _TERMINAL) and e.event_at is not None)
    return any(at < starts.get(run, at) for run, at in ends)


def agents_of(events: Iterable[ev.Event]) -> dict[str, str]:
    """Return each run's agent. As in a verdict, the first source to name it wins."""
    agents: dict[str, str] = {}
    for event in events:
        if isinstance(event, ev.Started) and event.agent:
            agents.setdefault(event.run, event.agent)
    return agents


def names_of(timeline: OperationTimeline) -> dict[str, str]:
    """Return what to call each run: its agent, with a number if a wait could mean another run of that agent."""
    names = {step.run: short_id(timeline.agents.get(step.run, step.run)) for step in timeline.events}
    awaited = {names.get(step.detail.removeprefix("on ")) for step in timeline.events if step.kind in _WAITS}
    totals, numbers = Counter(names.values()), Counter[str]()
    for run, name in names.items():
        if name in awaited and totals[name] > 1:
            numbers[name] += 1
            names[run] = f"{name} #{numbers[name]}"
    return names


def wording(kind: str, detail: str, names: Mapping[str, str]) -> tuple[str, str]:
    """Return an event's kind and detail for a person to read, with a blocker's name in the place of its id."""
    if kind in _WAITS:
        blocker = detail.removeprefix("on ")
        return "waits on", names.get(blocker) or short_id(blocker)
    return state_text(kind), detail


def step_of(entry: Entry) -> Step:
    event = entry.event
    return Step(
        id=event.id,
        run=event.run,
        source=event.source,
        kind=event.kind,
        detail=detail_of(event),
        observed_at=as_datetime(event.observed_at),
        event_at=None if event.event_at is None else as_datetime(event.event_at),
        causes=[cause.event.id for cause in entry.causes],
    )


def detail_of(event: ev.Event) -> str:
    match event:
        case ev.ToolStarted():
            return event.tool or ""
        case ev.ToolFinished():
            return f"{event.tool or ''}{' failed' if event.ok is False else ''}".strip()
        case ev.Progress():
            return event.metric if event.value is None else f"{event.metric} = {event.value:g}"
        case ev.WaitStarted():
            return f"on {event.blocker}"
        case ev.OutcomeChecked():
            return f"{event.check} {event.result}"
        case ev.CheckIgnored():
            return f"{event.check}, not from a verifier"
        case ev.Acted():
            return event.action.replace("_", " ") + (
                f" {event.result}" if event.action == "test" or event.result != "passed" else ""
            )
        case ev.ClosingMessage():
            return ", ".join(["asks"] * event.asks + [claim.replace("_", " ") for claim in event.claims])
        case ev.Moved():
            return " ".join(filter(None, (event.project, event.worktree, event.branch)))
        case ev.Dismissed():
            return " ".join(filter(None, ("undone" if event.undo else None, event.by and f"by {event.by}")))
        case ev.ClaimRefuted():
            return event.claim
        case ev.Usage():
            return event.model or ""
        case ev.ClaimedDone() | ev.Failed() | ev.Cancelled() | ev.Closed():
            return event.reason or ""
    return ""
