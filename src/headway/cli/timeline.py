"""`headway timeline`: show events in causal order."""

from collections.abc import Iterator
from typing import Annotated

import typer
from msgspec.structs import replace
from rich import box
from rich.table import Table
from rich.text import Text

from headway import api
from headway.cli.logs import no_runs_notes, reading_logs
from headway.cli.options import RUN_HELP, AsJson, Now, Paths, ShowAll, Since, find_run
from headway.cli.output import Output, console, finish, local_time, plain, print_json, print_problems, styled
from headway.cli.remote import Data, Remote, Server, try_server
from headway.engine.explain import counted, state_text
from headway.engine.timeline import OperationTimeline, Step, Timeline, names_of, summarised, wording
from headway.model.time import duration_text

COLUMN_WIDTH = 24
MAX_ROWS = 200
MAX_EVENTS_PER_CELL = 10
MAX_NOTES = 20
MAX_ID_SHOWN = 12


def timeline(
    paths: Paths = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help=f"Show only this run's operation. {RUN_HELP}")
    ] = None,
    now: Now = None,
    since: Since = None,
    show_all: ShowAll = False,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Show each operation's events in causal order.

    Concurrent events share a row, and clocks that ran backwards are noted. With no path, it asks the server if one is
    running. Exits with 0 if every order could be reconstructed, 1 if one is uncertain, and 2 on bad input.
    """

    def query(remote: Remote) -> Timeline | None:
        if not (runs := remote.runs(name=run) if run else remote.runs(since=since or "24h")):
            return None
        names = sorted({each.operation for each in ([find_run(run, runs)] if run else runs)})
        return summarised([operation for name in names for operation in remote.timeline(name).operations])

    out, notes = console(), []
    if not (found := try_server(query, server, data, needs_logs=bool(paths or now))):
        with reading_logs(paths, now, since) as (reading, _):
            found, notes = api.timeline(reading), no_runs_notes("timeline", reading)
        print_problems(reading.batch.problems)
        if run:
            name = find_run(run, api.judge(reading, api.window_seconds(None)).runs).operation
            found = summarised([each for each in found.operations if each.operation == name])
        found = replace(found, problems=reading.batch.problems)
    if as_json:
        print_json(found)
    elif found.operations:
        for operation in found.operations:
            _print_operation(out, operation, show_all)
        totals = found.summary
        out.paragraph(
            f"{counted(totals.events, 'event')}; {counted(totals.reconstructed, 'operation')} reconstructed,"
            f" {totals.uncertain:,} uncertain; {counted(totals.source_inversions, 'source clock inversion')},"
            f" {counted(totals.collector_inversions, 'delivery inversion')}."
        )
    else:
        for note in notes:
            out.paragraph(note)
    finish(needs_attention=found.summary.uncertain > 0, problems=found.problems)


def _print_operation(out: Output, operation: OperationTimeline, show_all: bool) -> None:
    status = (operation.status, "yellow" if operation.faults else "green")
    start = local_time(min(step.observed_at for step in operation.events))
    out.row((operation.operation, "bold"), ": ", status, (f"  from {start}", "dim"))
    skipped = 0 if show_all else max(len(operation.order) - MAX_ROWS, 0)
    if skipped:
        out.row((f"  The first {counted(skipped, 'step')} are left out; --all shows them.", "dim"))
    names = names_of(operation)
    table = _table(operation, names, skipped, max((out.width - 20) // COLUMN_WIDTH, 1), show_all)
    for segments in out.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.row(line)
    notes = list(_notes(operation, names))
    shown = notes if show_all else notes[:MAX_NOTES]
    for note, *events in shown:
        out.paragraph(note, indent=2)
        for event in events:
            out.paragraph((event, "dim"), indent=4)
    out.omitted(len(notes) - len(shown))
    out.print()


def _table(
    operation: OperationTimeline, names: dict[str, str], skipped: int, max_columns: int, show_all: bool
) -> Table:
    """Make a row for each group of concurrent events, and a column for each agent, or each source of a lone run."""
    steps = {step.id: step for step in operation.events}
    rows = [[steps[id] for id in group] for group in operation.order[skipped:]]
    by_agent = len({step.run for step in operation.events}) > 1

    def lane(step: Step) -> str:
        return names[step.run] if by_agent else step.source

    lanes = list(dict.fromkeys(lane(step) for row in rows for step in row))
    column_of = {name: min(index, max_columns - 1) for index, name in enumerate(lanes)}
    overflow = set(lanes[max_columns - 1 :] if len(lanes) > max_columns else ())
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("#", justify="right", style="dim")
    table.add_column("observed", style="dim", no_wrap=True)
    for name in lanes[:max_columns]:
        table.add_column(plain("others" if name in overflow else name), overflow="fold")
    faulty = {fault.event for fault in operation.faults}
    for number, row in enumerate(rows, skipped + 1):
        cells: list[list[Text]] = [[] for _ in lanes[:max_columns]]
        for step in row:
            label = (f"{lane(step)}: " if lane(step) in overflow else "") + _describe(step, names)
            id, mark = f" [{step.id}]" if len(step.id) <= MAX_ID_SHOWN else "", " !" if step.id in faulty else ""
            cells[column_of[lane(step)]].append(styled(label, (id, "dim"), (mark, "bold yellow")))
        for cell in cells:
            if len(cell) > MAX_EVENTS_PER_CELL and not show_all:
                cell[MAX_EVENTS_PER_CELL:] = [Text(f"and {len(cell) - MAX_EVENTS_PER_CELL:,} more", "dim")]
        observed = min(step.observed_at for step in row).astimezone()
        table.add_row(str(number), f"{observed:%H:%M:%S}", *map(Text("\n").join, cells))
    return table


def _describe(step: Step, names: dict[str, str]) -> str:
    return " ".join(wording(step.kind, step.detail, names)).rstrip()


def _notes(operation: OperationTimeline, names: dict[str, str]) -> Iterator[list[str]]:
    """Yield each fault and inversion, followed by the events that it speaks of."""
    steps = {step.id: step for step in operation.events}
    numbers = {id: number for number, group in enumerate(operation.order, 1) for id in group}

    def as_shown(id: str) -> str:
        return id if len(id) <= MAX_ID_SHOWN or id not in numbers else f"step {numbers[id]}"

    def described(*ids: str) -> list[str]:
        return [
            f"step {numbers[id]}, {names[steps[id].run]}: {_describe(steps[id], names)}" for id in ids if id in steps
        ]

    for fault in operation.faults:
        place = f"at {as_shown(fault.event)}, in run {names.get(fault.run, fault.run)}"
        yield [f"! {state_text(fault.fault)} {place}", *described(fault.event)]
    for inversion in operation.inversions:
        gap = duration_text(inversion.seconds) if inversion.seconds >= 1 else f"{inversion.seconds * 1000:.0f}ms"
        topic, verb = ("clock", "is stamped") if inversion.kind == "source_inversion" else ("delivery", "arrived")
        note = f"{topic}: {as_shown(inversion.effect)} {verb} {gap} before its cause {as_shown(inversion.cause)}"
        yield [note, *described(inversion.effect, inversion.cause)]
    if operation.terminal_before_start:
        yield ["Sorting by the sources' clocks would put a run's end before its start."]
