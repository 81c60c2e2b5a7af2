"""`headway emit`"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from headway.cli.options import fail
from headway.cli.output import complain
from headway.model.parsing import duration, quoted, snake_case
from headway.wrapper import RUN_VARIABLE

_KINDS = {
    "start": "started",
    "heartbeat": "heartbeat",
    "progress": "progress",
    "wait": "wait_started",
    "wait_ended": "wait_ended",
    "done": "claimed_done",
    "failed": "failed",
    "cancelled": "cancelled",
}
_OPTIONS = {
    "started": ("agent", "task", "job", "window"),
    "heartbeat": (),
    "progress": ("metric", "value", "better", "file"),
    "wait_started": ("on", "type", "reason", "owner", "due", "parked"),
    "wait_ended": ("on",),
    "claimed_done": ("reason",),
    "failed": ("reason",),
    "cancelled": ("reason",),
}


def _text(metavar: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **more)


def emit(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=", ".join(_KINDS).replace("_", "-") + ".")],
    run: Annotated[str | None, _text("ID", "The run.  [default: HEADWAY_RUN, as `headway run` sets it]")] = None,
    operation: Annotated[str | None, _text("ID", "The runs that it works with.  [default: the run]")] = None,
    agent: Annotated[str | None, _text("NAME", "start: who it is.")] = None,
    task: Annotated[str | None, _text("NAME", "start: its task in headway.toml.")] = None,
    job: Annotated[str | None, _text("NAME", "start: the recurring job that it is a run of.")] = None,
    window: Annotated[str | None, _text("DURATION", "start: how long it may go without progress.")] = None,
    metric: Annotated[str | None, _text("NAME", "progress: what is measured.")] = None,
    value: Annotated[float | None, _text("NUMBER", "progress: counts if it is the best so far.")] = None,
    better: Annotated[str | None, _text("higher|lower", "progress: which way is better.  [default: higher]")] = None,
    file: Annotated[Path | None, _text("FILE", "progress: counts if this file's content is new.", "--file")] = None,
    on: Annotated[str | None, _text("NAME", "wait, wait-ended: who or what it waits on.")] = None,
    type: Annotated[str | None, _text("human|agent|external", "wait: what that is.  [default: external]")] = None,
    reason: Annotated[str | None, _text("TEXT", "wait, done, failed, cancelled: a few words, which are kept.")] = None,
    owner: Annotated[str | None, _text("NAME", "wait: who should be told.")] = None,
    due: Annotated[str | None, _text("DURATION", "wait: when it is overdue.")] = None,
    parked: Annotated[bool, typer.Option("--parked", help="wait: the script may exit in the meantime.")] = False,
) -> None:
    """Report progress, a wait or a claim from a shell script. With no server running, the event is spooled.

    Outside `headway run`, begin with: export HEADWAY_RUN=$(headway emit start --agent NAME)
    """
    stated = {name: value for name, value in locals().items() if value is not None and value is not False}
    from headway.config.values import unknown
    from headway.wrapper.emitting import send

    native = _KINDS.get(snake_case(kind), snake_case(kind))
    if native not in _OPTIONS:
        fail(unknown("kind", kind, [name.replace("_", "-") for name in _KINDS]))
    if strays := sorted(stated.keys() - {"kind", "run", "operation", *_OPTIONS[native]}):
        fail(f"--{strays[0]} does not go with `{kind}`")
    if blank := [name for name, value in stated.items() if isinstance(value, str) and not value.strip()]:
        fail(f"--{blank[0]} is empty; is a shell variable unset?")
    if native == "started":
        run = run or os.urandom(8).hex()
    elif not (run := run or os.environ.get(RUN_VARIABLE)):
        fail("which run? Give --run, or use `headway run`, or: export HEADWAY_RUN=$(headway emit start)")
    try:
        fields = {"kind": native, "run": run, "operation": operation, **_fields(native, stated)}
        if not send(fields, artifact=file):
            complain("the event was lost: no server took it, and the data folder cannot be written to")
    except ValueError as error:
        fail(str(error))
    if native == "started":
        print(run)
        if operation:
            complain("give the same --operation to each later `headway emit` of this run")
        if task:
            _warn_of_a_slip(task)


def _warn_of_a_slip(name: str) -> None:
    """A task that the file does not define is only a label, so the run would go unchecked."""
    from headway.config import load_usual
    from headway.config.values import nearest
    from headway.outcomes.matching import is_named

    with suppress(ValueError):
        tasks = load_usual().tasks
        if not any(is_named(task, name) for task in tasks) and (close := nearest(name, [t.name for t in tasks])):
            complain(f"there is no task {quoted(name)}; did you mean {close!r}?")


def _fields(kind: str, stated: dict[str, Any]) -> dict[str, Any]:
    fields = {name: stated[name] for name in _OPTIONS[kind] if name in stated and name != "file"}
    if kind == "progress" and not stated.keys() & {"value", "file"}:
        raise ValueError("progress needs --value or --file; a sign of life alone is `headway emit heartbeat`")
    if "on" in _OPTIONS[kind]:
        if "on" not in fields:
            raise ValueError("name who or what is waited on, with --on")
        fields["wait"] = fields.pop("on")
    if kind == "wait_started":
        fields |= {"blocker": fields["wait"], "blocker_type": fields.pop("type", "external")}
    for option, name in (("window", "window_s"), ("due", "due_in_s")):
        if option in fields:
            fields[name] = duration(fields.pop(option))
    return fields
