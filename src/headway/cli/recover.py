"""`headway recover`: list, show, approve and reject recoveries."""

import sys
from typing import Annotated

import typer

from headway.cli.options import AsJson, Yes
from headway.cli.output import fail, print_json
from headway.cli.remote import Data, Page, Server, connected
from headway.engine.explain import printable, state_text
from headway.recovery.actions import facts
from headway.recovery.model import Recovery, marked_message

DECLINED = 1

recover = typer.Typer(help="List, approve and reject proposed recoveries.", no_args_is_help=True)

Id = Annotated[int, typer.Argument(metavar="ID", min=0, help="The recovery's number, from `headway recover list`.")]


class RecoveryPage(Page):
    recoveries: list[Recovery]


@recover.command("list")
def list_recoveries(
    show_all: Annotated[bool, typer.Option("--all", help="Include recoveries that have ended.")] = False,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """List the recoveries that are proposed or under way."""
    with connected(server, data) as remote:
        pages = remote.pages("recoveries", RecoveryPage, live=None if show_all else True)
        found = [recovery for page in pages for recovery in page.recoveries]
    if as_json:
        print_json({"recoveries": found})
        return
    for each in reversed(found):
        print(printable(f"{each.id:>4}  {_state(each):<14} {each.action:<8} {each.agent}: {each.why}"))
    if not found:
        print("There are no recoveries." if show_all else "No recovery is proposed or under way.")


@recover.command()
def show(id: Id, as_json: AsJson = False, server: Server = None, data: Data = None) -> None:
    """Show a recovery's exact action, its limits and its log."""
    with connected(server, data) as remote:
        recovery = remote.ask("GET", f"recoveries/{id}", Recovery)
    if as_json:
        print_json(recovery)
        return
    _print_recovery(recovery, recovery.message)
    print()
    for entry in recovery.log:
        at = entry.at.astimezone()
        print(printable(f"  {at:%Y-%m-%d %H:%M:%S}  {state_text(entry.state):<14} {entry.note} ({entry.by})"))


@recover.command()
def approve(
    id: Id,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="Send this instead of the proposed message.")
    ] = None,
    yes: Yes = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Show a recovery and approve it. Exits with 1 if you decline, and 2 if it cannot be approved."""
    try:
        edited = None if message is None else marked_message(message.encode().decode())
    except ValueError as error:
        fail("the message is not UTF-8 text" if isinstance(error, UnicodeError) else str(error))
    with connected(server, data) as remote:
        recovery = remote.ask("GET", f"recoveries/{id}", Recovery)
        if recovery.state == "proposed":
            _print_recovery(recovery, edited or recovery.message)
            if not (yes or _confirm()):
                print("Nothing was approved.")
                raise typer.Exit(DECLINED)
        recovery = remote.ask("POST", f"recoveries/{id}/approve", Recovery, body={"message": edited})
    once = "It will be run once more." if recovery.route.via == "wrapper" else "It will be sent once."
    next_step = "Now give the agent the message above." if recovery.route.via == "paste" else once
    print(f"Approved. {next_step} `headway recover show {id}` shows the result.")


@recover.command()
def reject(id: Id, server: Server = None, data: Data = None) -> None:
    """Reject a recovery before its delivery starts. That action is not proposed for the run again."""
    with connected(server, data) as remote:
        remote.ask("POST", f"recoveries/{id}/reject", Recovery)
    print(f"Rejected recovery {id}.")


def _confirm() -> bool:
    print("\nApprove it? [y/N] ", end="", flush=True)
    if not (answer := sys.stdin.readline()):
        fail("there was no answer, so nothing was approved; pass --yes to approve without confirmation")
    return answer.strip().lower() in ("y", "yes")


def _state(recovery: Recovery) -> str:
    return "in doubt" if recovery.in_doubt and recovery.state == "delivered" else state_text(recovery.state)


def _print_recovery(recovery: Recovery, message: str) -> None:
    print(printable(f"Recovery {recovery.id}, {_state(recovery)}: {recovery.action} {recovery.agent}"))
    rows = {"Run": f"{recovery.operation}/{recovery.run}", "Why": recovery.why, **facts(recovery)}
    for label, text in rows.items():
        print(printable(f"  {label:<9} {text}"))
    for number, line in enumerate([] if recovery.route.via == "wrapper" else message.splitlines()):
        print(printable(f"  {'' if number else 'Message':<9} {line}"))
