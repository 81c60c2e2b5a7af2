"""The commands for this machine's set-up: `doctor`, `connect`, `disconnect`, `service` and `uninstall`."""

import os
from contextlib import closing, suppress
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from headway.cli.options import AsJson, ConfigFile, Yes, load_config
from headway.cli.output import EXIT_OK, NEEDS_ATTENTION, console, fail, failing_on, plain, print_json, report_error
from headway.cli.remote import Data, NoServer, NotAllowed, Remote, Server, data_path
from headway.client import home
from headway.engine.explain import printable
from headway.install import InstallError
from headway.runtimes.capabilities import HasHooks
from headway.runtimes.registry import load_runtimes
from headway.server.diagnostics import SourcesStatus

if TYPE_CHECKING:
    from headway.install.change import Change

DECLINED = 1

RuntimeName = Annotated[
    str | None, typer.Argument(metavar="RUNTIME", help="The agent, as `headway doctor` names it.", show_default=False)
]

_STYLES = {"ok": "green", "absent": "dim", "limit": "dim", "blind": "yellow", "broken": "bold red"}

service = typer.Typer(help="Keep `headway serve` running across reboots.", no_args_is_help=True)


def doctor(as_json: AsJson = False, server: Server = None, data: Data = None) -> None:
    """Show what Headway cannot see here, and how to fix that.

    Each line is ok, absent (not used here), limit (what Headway does not see of a runtime), blind (it could see more)
    or broken. Exits with 1 if any is broken.
    """
    from headway.doctor import examine
    from headway.doctor.runtimes import condensed

    url, status, denial = None, None, None
    with suppress(NoServer), closing(Remote(server, data)) as remote:
        url = remote.url
        try:
            status = remote.ask("GET", "sources", SourcesStatus)
        except NotAllowed as error:
            denial = str(error)
    findings = examine(data_path(data), url, status, denial)
    if as_json:
        print_json({"findings": findings})
    else:
        out = console()
        for subject, group in groupby(condensed(findings), key=lambda finding: finding.subject):
            out.print(plain(subject, "bold"))
            for finding in group:
                label = Text(f"{finding.status:<8}", _STYLES[finding.status])
                out.print(Text("  ") + label + plain(finding.detail), soft_wrap=True)
                if finding.mend:
                    out.print(Text(" " * 10) + plain(f"→ {finding.mend}", "bold"), soft_wrap=True)
    raise typer.Exit(NEEDS_ATTENTION if any(finding.status == "broken" for finding in findings) else EXIT_OK)


def connect(runtime: RuntimeName = None, data: Data = None, yes: Yes = False) -> None:
    """Add Headway's hooks to an agent's settings, beside your own.

    Without RUNTIME, it lists the agents that have hooks. The others need no connecting.
    """
    name, chosen = _choose(runtime)
    # Write HEADWAY_DATA into the hook too: the agent may be started from a shell that lacks it.
    folder = data_path(data) if data or os.environ.get("HEADWAY_DATA") else None
    with failing_on(InstallError):
        change = chosen.hook_installer().plan_connect(folder)
        _review_and_apply(change, yes)
    print(f"{chosen.title} is {'' if change.is_needed else 'already '}connected.")
    if change.next_step:
        print(change.next_step)
    print(f"To undo this, run `headway disconnect {name}`.")
    if change.warning:
        report_error(change.warning)
    if not home.server_url(str(data_path(data))):
        print("No server is running, so events will wait on disk. Run `headway serve` or `headway service install`.")


def disconnect(runtime: RuntimeName = None, data: Data = None, yes: Yes = False) -> None:
    """Remove Headway's hooks from an agent's settings.

    Without RUNTIME, it does so for every agent. It removes them whichever data folder they report to.
    """
    for chosen in [_choose(runtime)[1]] if runtime is not None else _runtimes_with_hooks().values():
        with failing_on(InstallError):
            change = chosen.hook_installer().plan_disconnect()
            _review_and_apply(change, yes)
        print(f"{chosen.title} is {'disconnected' if change.is_needed else 'not connected'}.")
        if change.warning:
            report_error(change.warning)


@service.command()
def install(
    host: Annotated[str | None, typer.Option(help="The address to listen on.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The port.  [default: 4318]")] = None,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Start the server now and at every login. It uses systemd or launchd. Run it again to change the options."""
    from headway.install import service as system

    load_config(config)  # Fail now: a service that cannot start would report that only in its log.
    chosen = {"--host": host, "--port": port, "--config": config and config.expanduser().absolute()}
    options = [word for flag, value in chosen.items() if value is not None for word in (flag, str(value))]
    with failing_on(InstallError):
        manager = system.install(data_path(data), options)
    print(f"The service is installed in {manager.path}.\n{manager.advice}")


@service.command()
def remove() -> None:
    """Stop the service and remove it. The data is kept."""
    from headway.install import service as system

    with failing_on(InstallError):
        print("The service is removed." if system.remove() else "No service is installed.")


def uninstall(
    delete_data: Annotated[bool, typer.Option("--delete-data", help="Also delete stored runs and the key.")] = False,
    data: Data = None,
    yes: Yes = False,
) -> None:
    """Remove Headway's hooks and service. Its data is kept unless you pass --delete-data."""
    from headway.install import service as system
    from headway.install.data import delete, require_no_server, stored_files

    with failing_on(InstallError):
        changes, in_use = [], {system.data_folder()}
        for installer in (runtime.hook_installer() for runtime in _runtimes_with_hooks().values()):
            if (change := installer.plan_disconnect()).is_needed:
                changes.append(change)
                in_use |= installer.data_folders()
        folders = [data_path(data)] if data else sorted(filter(None, in_use)) or [data_path(None)]
        folders = [folder for folder in folders if stored_files(folder)]
        to_delete = folders if delete_data else []
        for change in changes:
            _show(change)
        if manager := system.installed():
            print(f"The service in {manager.path} will be stopped and removed.")
        for folder in to_delete:
            names = ", ".join(str(path.relative_to(folder)) for path in stored_files(folder))
            print(f"These will be deleted from {folder}: {names}.")
        if changes or manager or to_delete:
            _confirm("Continue?", yes)
            # Check first: if this fails, the hooks and the service must still name the folder for the next try.
            for folder in set(to_delete) - {system.data_folder()}:
                require_no_server(folder)
            system.remove()
            for folder in to_delete:
                require_no_server(folder)
            for change in changes:
                change.apply()
                if change.warning:
                    report_error(change.warning)
            for folder in to_delete:
                delete(folder)
    print("Headway has no hooks or service left. To remove the program, use the tool that installed it.")
    for folder in folders:
        print(f"The data in {folder} is " + ("deleted." if delete_data else "kept. To delete it, pass --delete-data."))


def _runtimes_with_hooks() -> dict[str, HasHooks]:
    return {runtime.name: runtime for runtime in load_runtimes()[0] if isinstance(runtime, HasHooks)}


def _choose(typed: str | None) -> tuple[str, HasHooks]:
    runtimes = _runtimes_with_hooks()
    name = next((name for name in runtimes if name.lower() == (typed or "").lower()), None)
    if name is None:
        problem = f"there are no hooks for {typed!r}" if typed else "name a runtime"
        fail(f"{problem}. Choose from: {', '.join(runtimes)}. Headway reads the other runtimes' logs without hooks")
    return name, runtimes[name]


def _review_and_apply(change: "Change", yes: bool) -> None:
    if change.is_needed:
        _show(change)
        _confirm("Make this change?", yes)
        change.apply()


def _show(change: "Change") -> None:
    for line in change.diff():
        print(printable(line.expandtabs(4)))


def _confirm(question: str, yes: bool) -> None:
    """Exit unless the user agrees."""
    try:
        if yes or typer.confirm(question):
            return
    except typer.Abort:
        print(flush=True)
        report_error("there was no answer; pass --yes to skip the question")
    print("Nothing was changed.")
    raise typer.Exit(DECLINED)
