"""`headway emit`: send one event from a shell script."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from headway.cli.output import fail, failing_on, report_error
from headway.config import load_or_default
from headway.config.values import nearest, unknown
from headway.model.parsing import duration, quoted, snake_case
from headway.outcomes.matching import is_named
from headway.wrapper import RUN_VARIABLE

# Each KIND argument, with its event kind and the options that it takes.
_KINDS = {
    "start": ("started", ("agent", "task", "job", "window")),
    "heartbeat": ("heartbeat", ()),
    "progress": ("progress", ("metric", "value", "better", "file")),
    "wait": ("wait_started", ("on", "type", "reason", "owner", "due", "parked")),
    "wait-ended": ("wait_ended", ("on",)),
    "done": ("claimed_done", ("reason",)),
    "failed": ("failed", ("reason",)),
    "cancelled": ("cancelled", ("reason",)),
}
_OPTIONS_OF = dict(_KINDS.values())


def _opt(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def emit(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=f"One of: {', '.join(_KINDS)}.")],
    run: Annotated[str | None, _opt("ID", "The run.  [default: HEADWAY_RUN, set by `headway run`]")] = None,
    operation: Annotated[str | None, _opt("ID", "The run's operation.  [default: the run's id]")] = None,
    agent: Annotated[str | None, _opt("NAME", "start: the agent's name.")] = None,
    task: Annotated[str | None, _opt("NAME", "start: its task in headway.toml.")] = None,
    job: Annotated[str | None, _opt("NAME", "start: the recurring job that it belongs to.")] = None,
    window: Annotated[str | None, _opt("DURATION", "start: how long it may go without progress.")] = None,
    metric: Annotated[str | None, _opt("NAME", "progress: what is measured.")] = None,
    value: Annotated[float | None, _opt("NUMBER", "progress: counts if it is the best so far.")] = None,
    better: Annotated[str | None, _opt("higher|lower", "progress: which way is better.  [default: higher]")] = None,
    file: Annotated[Path | None, _opt("FILE", "progress: counts if this file's content is new.", "--file")] = None,
    on: Annotated[str | None, _opt("NAME", "wait, wait-ended: who or what it waits on.")] = None,
    type: Annotated[str | None, _opt("human|agent|external", "wait: the blocker's type.  [default: external]")] = None,
    reason: Annotated[str | None, _opt("TEXT", "wait, done, failed, cancelled: why. It is stored as typed.")] = None,
    owner: Annotated[str | None, _opt("NAME", "wait: whom to alert.")] = None,
    due: Annotated[str | None, _opt("DURATION", "wait: how long until it is overdue.")] = None,
    parked: Annotated[bool, typer.Option("--parked", help="wait: the script may exit while it waits.")] = False,
) -> None:
    """Report progress, a wait or a result from a shell script.

    If no server is running, the event waits on disk. Outside `headway run`, start with:
    export HEADWAY_RUN=$(headway emit start --agent NAME)
    """
    given = {name: value for name, value in locals().items() if value is not None and value is not False}
    from headway.wrapper.emitting import send

    name = snake_case(kind)
    event_kind = _KINDS.get(name.replace("_", "-"), (name,))[0]
    if event_kind not in _OPTIONS_OF:
        fail(unknown("kind", kind, list(_KINDS)))
    if unexpected := sorted(given.keys() - {"kind", "run", "operation", *_OPTIONS_OF[event_kind]}):
        fail(f"--{unexpected[0]} cannot be used with `{kind}`")
    if blank := [name for name, value in given.items() if isinstance(value, str) and not value.strip()]:
        fail(f"--{blank[0]} is empty; is a shell variable unset?")
    if event_kind == "started":
        run = run or os.urandom(8).hex()
    elif not (run := run or os.environ.get(RUN_VARIABLE)):
        fail("no run was named. Pass --run, use `headway run`, or start one: export HEADWAY_RUN=$(headway emit start)")
    with failing_on(ValueError):
        fields = {"kind": event_kind, "run": run, "operation": operation, **_fields(event_kind, given)}
        if not send(fields, artifact=file):
            report_error("the event was lost: no server accepted it, and the data folder is not writable")
    if event_kind == "started":
        print(run)
        if operation:
            report_error("pass the same --operation to each later `headway emit` of this run")
        if task:
            _warn_if_misspelt(task)


def _warn_if_misspelt(name: str) -> None:
    """Warn about a likely typo. An unknown task name is only a label, so the run would go unchecked."""
    with suppress(ValueError):
        tasks = load_or_default().tasks
        if not any(is_named(task, name) for task in tasks) and (close := nearest(name, [t.name for t in tasks])):
            report_error(f"there is no task {quoted(name)}; did you mean {close!r}?")


def _fields(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    """Translate the options into the event's fields."""
    fields = {name: given[name] for name in _OPTIONS_OF[kind] if name in given and name != "file"}
    if kind == "progress" and not given.keys() & {"value", "file"}:
        raise ValueError("progress needs --value or --file; to report only that the run is alive, use `heartbeat`")
    if "on" in _OPTIONS_OF[kind]:
        if "on" not in fields:
            raise ValueError("pass --on to name who or what the run waits on")
        fields["wait"] = fields.pop("on")
    if kind == "wait_started":
        fields |= {"blocker": fields["wait"], "blocker_type": fields.pop("type", "external")}
    for option, name in (("window", "window_s"), ("due", "due_in_s")):
        if option in fields:
            fields[name] = duration(fields.pop(option))
    return fields
