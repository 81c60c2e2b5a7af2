"""`headway recover`"""

import sys
from typing import Annotated

import msgspec
import typer

from headway.cli.options import AsJson, fail
from headway.cli.output import print_json
from headway.cli.remote import Data, Server, asking
from headway.engine.explain import printable, state_text
from headway.recovery.actions import facts
from headway.recovery.model import Recovery, marked

DECLINED = 1

recover = typer.Typer(help="See, approve and reject the steps that Headway proposes.", no_args_is_help=True)

Id = Annotated[int, typer.Argument(metavar="ID", min=0, help="A recovery's number.", show_default=False)]


class _Page(msgspec.Struct):
    recoveries: list[Recovery]
    next: str | None


@recover.command("list")
def list_recoveries(
    everything: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """List the recoveries that are proposed or under way."""
    found: list[Recovery] = []
    with asking(server, data) as remote:
        cursor = None
        while True:
            page = remote.ask("GET", "recoveries", _Page, live=None if everything else True, limit=1000, cursor=cursor)
            found += page.recoveries
            if (cursor := page.next) is None:
                break
    if as_json:
        print_json({"recoveries": found})
        return
    for each in reversed(found):
        print(printable(f"{each.id:>4}  {_state(each):<14} {each.action:<8} {each.agent}: {each.why}"))
    if not found:
        print("There is no recovery." if everything else "No recovery is proposed or under way.")


@recover.command()
def show(id: Id, as_json: AsJson = False, server: Server = None, data: Data = None) -> None:
    """Show a recovery's exact action, its limits, and who did what."""
    with asking(server, data) as remote:
        recovery = remote.ask("GET", f"recoveries/{id}", Recovery)
    if as_json:
        print_json(recovery)
        return
    _describe(recovery, recovery.message)
    print()
    for entry in recovery.log:
        at = entry.at.astimezone()
        print(printable(f"  {at:%Y-%m-%d %H:%M:%S}  {state_text(entry.state):<14} {entry.note} ({entry.by})"))


@recover.command()
def approve(
    id: Id,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="Send this in place of the proposed message.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Show the exact action, ask, and approve it. Exits with 1 if you decline, and 2 if it cannot be approved."""
    try:
        edited = None if message is None else marked(message.encode().decode())
    except ValueError as error:
        fail("the message is not UTF-8 text" if isinstance(error, UnicodeError) else str(error))
    with asking(server, data) as remote:
        recovery = remote.ask("GET", f"recoveries/{id}", Recovery)
        if recovery.state == "proposed":
            _describe(recovery, edited or recovery.message)
            if not (yes or _agrees()):
                print("Nothing was approved.")
                raise typer.Exit(DECLINED)
        recovery = remote.ask("POST", f"recoveries/{id}/approve", Recovery, body={"message": edited})
    once = "It will be run once more." if recovery.way.via == "wrapper" else "It will be sent once."
    what_next = "Now give the agent the message above." if recovery.way.via == "paste" else once
    print(f"Approved. {what_next} `headway recover show {id}` says what came of it.")


@recover.command()
def reject(id: Id, server: Server = None, data: Data = None) -> None:
    """Reject a recovery whose delivery has not begun. Its run gets no other of that kind."""
    with asking(server, data) as remote:
        remote.ask("POST", f"recoveries/{id}/reject", Recovery)
    print(f"Rejected recovery {id}.")


def _agrees() -> bool:
    print("\nApprove it? [y/N] ", end="", flush=True)
    if not (answer := sys.stdin.readline()):
        fail("nothing answered, so nothing was approved; give --yes to approve without being asked")
    return answer.strip().lower() in ("y", "yes")


def _state(recovery: Recovery) -> str:
    return "in doubt" if recovery.in_doubt and recovery.state == "delivered" else state_text(recovery.state)


def _describe(recovery: Recovery, message: str) -> None:
    print(printable(f"Recovery {recovery.id}, {_state(recovery)}: {recovery.action} {recovery.agent}"))
    rows = {"Run": f"{recovery.operation}/{recovery.run}", "Why": recovery.why, **facts(recovery)}
    for label, text in rows.items():
        print(printable(f"  {label:<9} {text}"))
    for number, line in enumerate([] if recovery.way.via == "wrapper" else message.splitlines()):
        print(printable(f"  {'' if number else 'Message':<9} {line}"))
