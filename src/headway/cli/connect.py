"""`headway connect` and `headway disconnect`"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from headway.cli.output import fail, report_error
from headway.cli.remote import Data, data_path
from headway.client import home
from headway.engine.explain import printable
from headway.install import InstallError
from headway.runtimes.capabilities import HasHooks
from headway.runtimes.registry import load_runtimes

if TYPE_CHECKING:
    from headway.install.change import Change

DECLINED = 1

RuntimeName = Annotated[
    str | None, typer.Argument(metavar="RUNTIME", help="The agent, as `headway doctor` names it.", show_default=False)
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def connect(runtime: RuntimeName = None, data: Data = None, yes: Yes = False) -> None:
    """Add Headway's hooks to an agent's settings, beside your own.

    Without RUNTIME, it lists the agents that have hooks. The others need no connecting.
    """
    name, chosen = _choose(runtime)
    # Write HEADWAY_DATA into the hook too: the agent may be started from a shell that lacks it.
    folder = data_path(data) if data or os.environ.get("HEADWAY_DATA") else None
    with exit_on_install_error():
        change = chosen.hook_installer().plan_connect(folder)
        _review_and_apply(change, yes)
    print(f"{chosen.title} is {'' if change.is_needed else 'already '}connected.")
    print(f"To undo this, run `headway disconnect {name}`.")
    if change.warning:
        report_error(change.warning)
    if not home.server_url(str(data_path(data))):
        print("No server is running, so events will wait on disk. Run `headway serve` or `headway service install`.")


def disconnect(runtime: RuntimeName = None, data: Data = None, yes: Yes = False) -> None:
    """Remove Headway's hooks from an agent's settings, or from every agent's.

    It removes them whichever data folder they report to.
    """
    for chosen in [_choose(runtime)[1]] if runtime is not None else runtimes_with_hooks().values():
        with exit_on_install_error():
            change = chosen.hook_installer().plan_disconnect()
            _review_and_apply(change, yes)
        print(f"{chosen.title} is {'disconnected' if change.is_needed else 'not connected'}.")


def runtimes_with_hooks() -> dict[str, HasHooks]:
    return {runtime.name: runtime for runtime in load_runtimes()[0] if isinstance(runtime, HasHooks)}


def _choose(typed: str | None) -> tuple[str, HasHooks]:
    runtimes = runtimes_with_hooks()
    name = next((name for name in runtimes if name.lower() == (typed or "").lower()), None)
    if name is None:
        problem = f"there are no hooks for {typed!r}" if typed else "name a runtime"
        fail(f"{problem}. Choose from: {', '.join(runtimes)}. Headway reads the other runtimes' logs without hooks")
    return name, runtimes[name]


def _review_and_apply(change: "Change", yes: bool) -> None:
    if change.is_needed:
        show(change)
        confirm("Make this change?", yes)
        change.apply()


def show(change: "Change") -> None:
    for line in change.diff():
        print(printable(line.expandtabs(4)))


def confirm(question: str, yes: bool) -> None:
    """Exit unless the user agrees."""
    try:
        if yes or typer.confirm(question):
            return
    except typer.Abort:
        print(flush=True)
        report_error("there was no answer; pass --yes to skip the question")
    print("Nothing was changed.")
    raise typer.Exit(DECLINED)


@contextmanager
def exit_on_install_error() -> Iterator[None]:
    try:
        yield
    except InstallError as error:
        fail(str(error))
