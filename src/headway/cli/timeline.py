"""`headway timeline`"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated

import typer
from msgspec.structs import replace
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headway import api
from headway.cli.choosing import find_run, from_server
from headway.cli.options import AsJson, Everything, Now, Paths, Since, nothing_found, reading_logs
from headway.cli.output import (
    ALL_QUIET,
    BAD_INPUT,
    NEEDS_ATTENTION,
    clock_time,
    console,
    indented,
    plain,
    print_json,
    print_problems,
)
from headway.cli.remote import Data, Remote, Server, segment
from headway.engine.explain import counted, short_id, state_text
from headway.engine.timeline import OperationTimeline, Step, Timeline, summarised
from headway.model.time import duration_text

LANE_WIDTH = 24
STEPS_SHOWN = 200
EVENTS_SHOWN_IN_A_CELL = 10
NOTES_SHOWN = 20


def timeline(
    paths: Paths = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Only the operation of this run, named as for explain.")
    ] = None,
    now: Now = None,
    since: Since = None,
    everything: Everything = False,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Show each operation's events in causal order.

    Concurrent events stand side by side, and clocks that ran backwards are named. With no path it asks the server, if
    one is running. Exits with 0 if every order could be rebuilt, 1 if one is uncertain, and 2 on bad input.
    """
    notes: Iterable[str] = ()
    found = from_server(partial(_ask, run, since), server, data, needs_logs=bool(paths or now))
    if found is None:
        with reading_logs(paths, now, since) as (reading, _):
            found, notes = api.timeline(reading), nothing_found("timeline", reading)
        print_problems(reading.batch.problems)
        if run:
            operation = find_run(run, api.judge(reading, api.window_seconds(None)).runs).operation
            found = summarised([each for each in found.operations if each.operation == operation])
        found = replace(found, problems=reading.batch.problems)
    if as_json:
        print_json(found)
    elif found.operations:
        print_timeline(console(), found, everything=everything)
    else:
        for note in notes:
            indented(console(), plain(note), 0)
    raise typer.Exit(BAD_INPUT if found.problems else NEEDS_ATTENTION if found.summary.uncertain else ALL_QUIET)


def _ask(name: str | None, since: str | None, remote: Remote) -> Timeline | None:
    if not (runs := remote.runs(name=name) if name else remote.runs(since=since or "24h")):
        return None
    operations = sorted({run.operation for run in ([find_run(name, runs)] if name else runs)})
    answers = [remote.ask("GET", f"operations/{segment(each)}/timeline", Timeline) for each in operations]
    return summarised([operation for answer in answers for operation in answer.operations])


def print_timeline(out: Console, found: Timeline, *, everything: bool) -> None:
    for operation in found.operations:
        status = Text(operation.status, "yellow" if operation.faults else "green")
        began = Text(f"  from {clock_time(min(step.observed_at for step in operation.events))}", "dim")
        out.print(Text() + plain(operation.operation, "bold") + Text(": ") + status + began, soft_wrap=True)
        first = 0 if everything else max(len(operation.order) - STEPS_SHOWN, 0)
        if first:
            out.print(Text(f"  The first {counted(first, 'step')} are left out; --all shows them.", "dim"))
        table = _lanes(operation, first, most=max((out.width - 20) // LANE_WIDTH, 1), everything=everything)
        for segments in out.render_lines(table, pad=False):
            row = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            row.rstrip()
            out.print(row, soft_wrap=True)
        notes = list(_notes(operation))
        for note in notes if everything else notes[:NOTES_SHOWN]:
            indented(out, plain(note), 2)
        if len(notes) > NOTES_SHOWN and not everything:
            out.print(Text(f"  and {len(notes) - NOTES_SHOWN:,} more; --all shows them", "dim"))
        out.print()
    summary = found.summary
    line = (
        f"{counted(summary.events, 'event')}; {counted(summary.reconstructed, 'operation')} reconstructed,"
        f" {summary.uncertain:,} uncertain; {counted(summary.source_inversions, 'source clock inversion')},"
        f" {counted(summary.collector_inversions, 'delivery inversion')}."
    )
    indented(out, Text(line), 0)


def _lanes(operation: OperationTimeline, first: int, most: int, everything: bool) -> Table:
    """A row for each group of concurrent events, and a column for each agent or source while they fit."""
    steps = {step.id: step for step in operation.events}
    rows = [[steps[id] for id in group] for group in operation.order[first:]]
    by_agent = len({step.run for step in operation.events}) > 1

    def lane(step: Step) -> str:
        return short_id(operation.agents.get(step.run, step.run)) if by_agent else step.source

    lanes = list(dict.fromkeys(lane(step) for row in rows for step in row))
    columns = {name: min(index, most - 1) for index, name in enumerate(lanes)}
    shared = set(lanes[most - 1 :] if len(lanes) > most else ())
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("#", justify="right", style="dim")
    table.add_column("observed", style="dim", no_wrap=True)
    for name in lanes[:most]:
        table.add_column(plain("others" if name in shared else name), overflow="fold")
    faulty = {fault.event for fault in operation.faults}
    for number, row in enumerate(rows, first + 1):
        cells: list[list[Text]] = [[] for _ in lanes[:most]]
        for step in row:
            who = f"{lane(step)}: " if lane(step) in shared else ""
            text = plain(f"{who}{_what(step, operation)}")
            text += plain(f" [{step.id}]" if len(step.id) <= 12 else "", "dim")
            cells[columns[lane(step)]].append(text + Text(" !" if step.id in faulty else "", "bold yellow"))
        for cell in cells:
            if len(cell) > EVENTS_SHOWN_IN_A_CELL and not everything:
                cell[EVENTS_SHOWN_IN_A_CELL:] = [Text(f"and {len(cell) - EVENTS_SHOWN_IN_A_CELL:,} more", "dim")]
        observed = min(step.observed_at for step in row).astimezone()
        table.add_row(str(number), f"{observed:%H:%M:%S}", *map(Text("\n").join, cells))
    return table


def _what(step: Step, operation: OperationTimeline) -> str:
    if step.kind in ("wait_started", "listed_wait"):
        blocker = step.detail.removeprefix("on ")
        return f"waits on {short_id(operation.agents.get(blocker, blocker))}"
    return f"{state_text(step.kind)} {step.detail}".rstrip()


def _notes(operation: OperationTimeline) -> Iterator[str]:
    for fault in operation.faults:
        yield f"! {state_text(fault.fault)} at {fault.event}, in run {fault.run}"
    for inversion in operation.inversions:
        gap = duration_text(inversion.seconds) if inversion.seconds >= 1 else f"{inversion.seconds * 1000:.0f}ms"
        if inversion.kind == "source_inversion":
            yield f"clock: {inversion.effect} is stamped {gap} before its cause {inversion.cause}"
        else:
            yield f"delivery: {inversion.effect} arrived {gap} before its cause {inversion.cause}"
    if operation.terminal_before_start:
        yield "Sorting by the sources' clocks would put a run's end before its start."
